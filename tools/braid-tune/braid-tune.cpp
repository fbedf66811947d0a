//===- braid-tune.cpp - Measures the best few schedules -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../braid-run/Bench.h"
#include "Search.h"
#include "Subject.h"
#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Execution/OutputFile.h"
#include "braid/Execution/Source.h"
#include "braid/Pipelines/Pipelines.h"
#include "braid/Transforms/Planning/PlanChain.h"
#include "braid/Transforms/Planning/Records.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using namespace braid;
namespace cl = llvm::cl;
using llvm::formatv;

namespace {
constexpr int64_t kDefaultSize = 256;
/// Marks the chains whose schedule the user wrote.
constexpr StringLiteral kGivenName = "braid.given";
/// A first race of a candidate with the leader, and the one that confirms a
/// win.
constexpr double kHeatSeconds = 0.05, kFinalSeconds = 0.3;
/// The leader keeps its place against a smaller gain, which may be noise.
constexpr double kLeastGain = 0.005;

struct Options : CommonOptions {
  cl::opt<std::string> output{
      "o", cl::Required, cl::value_desc("RECORDS"), shown,
      cl::desc("The file of records to write, or to add to")};
  cl::opt<std::string> entry{"entry", cl::value_desc("NAME"), shown,
                             cl::desc("The function to tune")};
  cl::opt<double> budget{"budget", cl::value_desc("SECONDS"), cl::init(60),
                         shown,
                         cl::desc("The time to spend at most (default: 60)")};
  cl::opt<unsigned> percent{
      "percent", cl::value_desc("N"), cl::init(10), shown,
      cl::desc("The share of each chain's candidates to measure at most "
               "(default: 10)")};
  cl::list<std::string> inputs{
      "input", cl::value_desc("X.npy"), shown,
      cl::desc("Each input, for chains of dynamic size (default: random)")};
  cl::list<int64_t> sizes{
      "sizes", cl::value_desc("N,..."), cl::CommaSeparated, shown,
      cl::desc("The dynamic sizes of random inputs (default: 256)")};
};

/// Equal chains, which share one record.
struct Task {
  SmallVector<ChainOp> chains;
  Record record;
  std::vector<model::Candidate> candidates;

  double weight() const { return candidates.front().cycles * chains.size(); }
};

/// A challenger's time as a multiple of the leader's, and that in seconds.
struct Race {
  double ratio, seconds;
};

class Tuner {
public:
  explicit Tuner(const Options &options) : options(options) {}
  LogicalResult run();

private:
  LogicalResult load();
  LogicalResult collectTasks();
  LogicalResult tune(Task &task, double deadline);
  LogicalResult save(const Record &record);
  size_t quota(const Task &task) const {
    return std::max<size_t>(task.candidates.size() * options.percent / 100, 1);
  }
  void showProgress();

  const Options &options;
  Session session;
  OwningOpRef<ModuleOp> module;
  func::FuncOp entry;
  Records known;
  std::vector<Task> tasks;
  Stopwatch clock;
  size_t done = 0, planned = 0;
  double lastShown = 0;
};
} // namespace

static double median(std::vector<double> values) {
  llvm::sort(values);
  return values[values.size() / 2];
}

/// Times two calls in turns, so that other load on the machine hits both.
static llvm::Expected<Race> race(Invocation &challenger, Invocation &leader,
                                 double seconds) {
  constexpr size_t kLeastTurns = 3;
  // A turn is long against the clock's cost, and against refilling the caches.
  constexpr double kTurnSeconds = 1e-3;
  std::vector<double> ratios, times;
  for (Stopwatch total;
       ratios.size() < kLeastTurns || total.getSeconds() < seconds;) {
    std::array<double, 2> turn;
    for (unsigned place : {0U, 1U}) {
      unsigned who = (place + ratios.size()) % 2;
      Stopwatch watch;
      int64_t calls = 0;
      for (int64_t batch = 1; watch.getSeconds() < kTurnSeconds || !calls;
           batch = calls)
        for (int64_t end = calls + batch; calls < end; ++calls)
          if (llvm::Error error = (who ? leader : challenger).run())
            return error;
      turn[who] = watch.getSeconds() / calls;
    }
    ratios.push_back(turn[0] / turn[1]);
    times.push_back(turn[1]);
  }
  return Race{median(ratios), median(times)};
}

static llvm::Expected<Records> readIfPresent(StringRef path) {
  uint64_t bytes = 0;
  bool isNew = llvm::sys::fs::file_size(path, bytes) || bytes == 0;
  return isNew ? Records() : Records::read(path);
}

LogicalResult Tuner::load() {
  if (!(options.budget > 0) || options.percent < 1 || options.percent > 100)
    return reject("--budget must be positive, and --percent from 1 to 100");
  if (OutputFile::isStream(options.output))
    return reject("-o must name a file, which is rewritten after each gain");
  if (!options.inputs.empty() && !options.sizes.empty())
    return reject("--sizes is for random inputs, and cannot go with --input");
  if (failed(report(readIfPresent(options.output).moveInto(known))) ||
      failed(report(OutputFile::open(options.output).takeError())))
    return failure();
  module = loadModule(options.file, session.getContext());
  if (!module)
    return failure();
  FailureOr<func::FuncOp> function = selectEntry(*module, options.entry);
  if (failed(function) || failed(getSignature(*function)))
    return failure();
  std::string name = function->getName().str();
  seedWeights(*module, /*seed=*/0, /*includeSplats=*/false);
  module->walk([](ChainOp chain) {
    if (chain.getSchedule())
      chain->setAttr(kGivenName, UnitAttr::get(chain.getContext()));
  });

  PipelineOptions pipeline;
  options.fill(pipeline);
  PassManager pm(session.getContext());
  buildPlanningPipeline(pm, pipeline);
  if (failed(pm.run(*module)))
    return failure();
  entry = module->lookupSymbol<func::FuncOp>(name);
  return success();
}

LogicalResult Tuner::collectTasks() {
  SmallVector<ChainOp> chains;
  module->walk([&](ChainOp chain) {
    if (chain.getSchedule() && !chain->removeAttr(kGivenName) &&
        !chain.getScheduleAttr().getProducts().empty())
      chains.push_back(chain);
  });
  llvm::StringMap<size_t> positions;
  for (ChainOp chain : chains) {
    llvm::Expected<AnalyzedChain> analyzed = analyzeChain(chain);
    if (!analyzed)
      return report(analyzed.takeError());
    FailureOr<Record> record = describeForRecord(*analyzed);
    if (failed(record))
      return failure();
    auto [position, fresh] = positions.try_emplace(record->chain, tasks.size());
    if (fresh) {
      tasks.push_back(
          {{},
           *record,
           model::rankCandidates(analyzed->chain, *getPlanningMachine(chain))});
      planned += quota(tasks.back());
    }
    tasks[position->second].chains.push_back(chain);
  }
  llvm::sort(tasks, [](const Task &a, const Task &b) {
    return std::pair(a.weight(), a.record.chain) >
           std::pair(b.weight(), b.record.chain);
  });
  return success();
}

/// Reads the file anew, as another run may be adding to it.
LogicalResult Tuner::save(const Record &record) {
  Records records;
  std::unique_ptr<OutputFile> file;
  if (failed(report(readIfPresent(options.output).moveInto(records))) ||
      failed(report(OutputFile::open(options.output).moveInto(file))))
    return failure();
  records.set(record);
  records.write(file->os());
  return report(file->commit());
}

/// A terminal's line is rewritten after each candidate; a log gets a few lines.
void Tuner::showProgress() {
  constexpr int kWidth = 30;
  constexpr double kLogSeconds = 10;
  double seconds = clock.getSeconds();
  bool isTerminal = llvm::errs().is_displayed();
  if (!isTerminal && done > 1 && seconds < lastShown + kLogSeconds)
    return;
  lastShown = seconds;
  double share = std::max(double(done) / planned, seconds / options.budget);
  llvm::errs() << formatv(
      "[{0,-30}] {1} of {2} schedules, {3:F0} of {4:F0} s{5}",
      std::string(size_t(kWidth * std::min(share, 1.0)), '#'), done, planned,
      seconds, options.budget.getValue(), isTerminal ? "\033[K\r" : "\n");
}

LogicalResult Tuner::tune(Task &task, double deadline) {
  ChainOp chain = task.chains.front();
  AnalyzedChain analyzed = llvm::cantFail(analyzeChain(chain));
  ScheduleAttr original = chain.getScheduleAttr();
  Subject subject(entry, task.chains, options);
  ArrayRef<int64_t> sizes = options.sizes;
  if (failed(report(subject.makeInputs(
          options.inputs, sizes.empty() ? ArrayRef(kDefaultSize) : sizes))))
    return failure();
  std::shared_ptr<Trial> reference = subject.prepare(original),
                         leader = reference;
  if (!reference)
    return failure();

  Record &record = task.record;
  record.candidates = task.candidates.size();
  double lead = 1;
  auto count = [&](double leaderSeconds, bool isNews) {
    ++record.measured, ++done;
    showProgress();
    record.schedule = formatv("{0}", leader->schedule);
    record.seconds = leaderSeconds;
    record.plannedSeconds = leaderSeconds / lead;
    return isNews ? save(record) : success();
  };
  // Returns the time of `schedule` as a multiple of the planner's.
  auto challenge = [&](ScheduleAttr schedule,
                       bool mustSave) -> FailureOr<double> {
    std::shared_ptr<Trial> trial = subject.prepare(schedule);
    if (!trial)
      return failure();
    if (llvm::Error error = subject.check(*trial, *reference))
      return reject(formatv(
          "{0} computes something else than the planner's schedule: {1}",
          schedule, toString(std::move(error))));
    Race result{};
    for (double seconds : {kHeatSeconds, kFinalSeconds})
      if (result.ratio < 1 + kLeastGain &&
          failed(report(
              race(trial->call, leader->call, seconds).moveInto(result))))
        return failure();
    double ratio = result.ratio * lead;
    bool wins = result.ratio < 1 - kLeastGain;
    if (wins) {
      leader = trial;
      lead = ratio;
    }
    if (failed(count(result.seconds * (wins ? result.ratio : 1),
                     wins || mustSave)))
      return failure();
    return ratio;
  };

  // What an earlier run found is not lost unless something beats it.
  FailureOr<bool> recorded = known.apply(analyzed, *getPlanningMachine(chain));
  Timing timing;
  if (failed(recorded) ||
      failed(report(measure(reference->call, kHeatSeconds).moveInto(timing))) ||
      failed(count(timing.medianSeconds, !*recorded)))
    return failure();
  if (chain.getScheduleAttr() != original &&
      failed(challenge(chain.getScheduleAttr(), true)))
    return failure();

  Search search(task.candidates);
  while (size_t(record.measured) < quota(task) &&
         clock.getSeconds() < deadline) {
    std::optional<size_t> next = search.next();
    if (!next)
      break;
    setSchedule(analyzed, task.candidates[*next].schedule);
    FailureOr<double> ratio = challenge(chain.getScheduleAttr(), false);
    if (failed(ratio))
      return failure();
    search.learn(*next, *ratio);
  }
  for (ChainOp equal : task.chains)
    equal.setScheduleAttr(leader->schedule);
  return save(record);
}

LogicalResult Tuner::run() {
  if (failed(load()) || failed(collectTasks()))
    return failure();
  if (tasks.empty())
    return reject("@" + entry.getName() +
                  " has no chain without a schedule to tune");
  double weight = 0;
  for (const Task &task : tasks)
    weight += task.weight();
  for (auto [number, task] : llvm::enumerate(tasks)) {
    double now = clock.getSeconds(), left = options.budget - now;
    if (left <= 0 && number > 0) {
      llvm::WithColor::warning()
          << "the budget is spent, with " << tasks.size() - number
          << " chains not tuned\n";
      break;
    }
    // Each chain gets its share of the predicted time, and what others leave.
    if (failed(tune(task, now + left * task.weight() / weight)))
      return failure();
    weight -= task.weight();
    if (llvm::errs().is_displayed())
      llvm::errs() << "\033[K";
    const Record &record = task.record;
    llvm::outs() << formatv(
        "{0}\n  {1:F2}x the planner's speed, after {2} of {3} candidates\n  "
        "{4}\n",
        record.description, record.plannedSeconds / record.seconds,
        record.measured, record.candidates, record.schedule);
    llvm::outs().flush();
  }
  return success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  // It plans without them, and reads the ones that it adds to.
  options.records.removeArgument();
  options.explain.removeArgument();
  return failed(
             options.parse(argc, argv,
                           "Measures the best few schedules of each chain, and "
                           "records the fastest\n")) ||
         failed(Tuner(options).run());
}
