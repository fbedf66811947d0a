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
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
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
  cl::opt<unsigned> candidates{
      "candidates", cl::value_desc("N"), shown,
      cl::desc("Measure nothing, but write the heaviest chain's best N "
               "schedules into the folder that -o names")};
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
  model::Machine machine;
  std::vector<model::Candidate> candidates;
  /// A chain of dynamic size has copies with these plans for smaller
  /// sizes. A record replaces them all.
  SetVector<ScheduleAttr> smallerPlans;
  /// The chains that are no such copy.
  int64_t uses = 0;

  double weight() const { return candidates.front().cycles * uses; }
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
  LogicalResult checkOptions();
  LogicalResult load();
  FailureOr<model::Machine> getMachine(ChainOp chain);
  LogicalResult collectTasks();
  LogicalResult writeCandidates(const Task &task);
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
  // A turn is long against the clock's cost, refilling the caches, and the wait
  // for a GPU.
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
           calls += batch, batch = calls)
        if (llvm::Error error = (who ? leader : challenger).repeat(batch))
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

static LogicalResult write(const Records &records, StringRef path) {
  std::unique_ptr<OutputFile> file;
  if (failed(report(OutputFile::open(path).moveInto(file))))
    return failure();
  records.write(file->os());
  return report(file->commit());
}

LogicalResult Tuner::checkOptions() {
  if (options.candidates.getNumOccurrences()) {
    if (options.candidates == 0)
      return reject("--candidates must be positive");
    if (options.budget.getNumOccurrences() ||
        options.percent.getNumOccurrences() || !options.inputs.empty() ||
        !options.sizes.empty())
      return reject("--candidates measures nothing, so it cannot go with "
                    "--budget, --percent, --input or --sizes");
    if (options.output == "-" || (llvm::sys::fs::exists(options.output) &&
                                  !llvm::sys::fs::is_directory(options.output)))
      return reject("with --candidates, -o must name a folder");
    return success();
  }
  if (!(options.budget > 0) || options.percent < 1 || options.percent > 100)
    return reject("--budget must be positive, and --percent from 1 to 100");
  if (OutputFile::isStream(options.output))
    return reject("-o must name a file, which is rewritten after each gain");
  if (!options.inputs.empty() && !options.sizes.empty())
    return reject("--sizes is for random inputs, and cannot go with --input");
  if (failed(report(readIfPresent(options.output).moveInto(known))))
    return failure();
  return report(OutputFile::open(options.output).takeError());
}

LogicalResult Tuner::load() {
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

/// The candidates keep to what the options ask of the planner.
FailureOr<model::Machine> Tuner::getMachine(ChainOp chain) {
  FailureOr<model::Machine> machine = getPlanningMachine(chain);
  FailureOr<Attribute> provider =
      parseProvider(options.provider, chain.getContext());
  if (failed(machine) || failed(provider))
    return failure();
  if (machine->gpu) {
    machine->gpu->tf32 = options.tf32;
    if (*provider)
      machine->gpu->engine = cast<Provider>(*provider).getEngine();
  }
  return machine;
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
    FailureOr<model::Machine> machine = getMachine(chain);
    if (failed(record) || failed(machine))
      return failure();
    auto [position, fresh] = positions.try_emplace(record->chain, tasks.size());
    if (fresh) {
      Task &task = tasks.emplace_back();
      task.record = *record;
      task.machine = *machine;
      task.candidates = model::rankCandidates(analyzed->chain, *machine);
      task.record.candidates = task.candidates.size();
      planned += quota(task);
    }
    Task &task = tasks[position->second];
    task.chains.push_back(chain);
    if (llvm::any_of(analyzed->chain.loops,
                     [](const model::Loop &loop) {
                       return loop.extent == model::kDynamic;
                     }) &&
        chain.getScheduleAttr() != task.chains.front().getScheduleAttr())
      task.smallerPlans.insert(chain.getScheduleAttr());
    else
      ++task.uses;
  }
  llvm::sort(tasks, [](const Task &a, const Task &b) {
    return std::pair(a.weight(), a.record.chain) >
           std::pair(b.weight(), b.record.chain);
  });
  return success();
}

/// Writes a file of one record for each candidate, with its predicted time.
LogicalResult Tuner::writeCandidates(const Task &task) {
  if (std::error_code code = llvm::sys::fs::create_directories(options.output))
    return reject("cannot make the folder '" + options.output +
                  "': " + code.message());
  if (task.candidates.size() < options.candidates)
    llvm::WithColor::warning()
        << "the chain has only " << task.candidates.size() << " candidates\n";
  ChainOp chain = task.chains.front();
  AnalyzedChain analyzed = llvm::cantFail(analyzeChain(chain));
  double hertz = 1e9 * (task.machine.gpu ? task.machine.gpu->gigahertz
                                         : task.machine.gigahertz);
  Record record = task.record;
  record.plannedSeconds = task.candidates.front().cycles / hertz;
  for (auto [number, candidate] : llvm::enumerate(
           ArrayRef(task.candidates).take_front(options.candidates))) {
    // The chain comes with the planner's schedule.
    if (number > 0)
      setSchedule(analyzed, candidate.schedule);
    record.schedule = formatv("{0}", chain.getScheduleAttr());
    record.seconds = candidate.cycles / hertz;
    Records records;
    records.set(record);
    SmallString<0> path(options.output);
    llvm::sys::path::append(path, Twine(number) + ".json");
    if (failed(write(records, path)))
      return failure();
  }
  return success();
}

/// Reads the file anew, as another run may be adding to it.
LogicalResult Tuner::save(const Record &record) {
  Records records;
  if (failed(report(readIfPresent(options.output).moveInto(records))))
    return failure();
  records.set(record);
  return write(records, options.output);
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
  // The times of the leader and of the planner's best plan, as multiples of the
  // reference's.
  double lead = 1, plannerLead = 1;
  auto count = [&](double leaderSeconds, bool isNews) {
    ++record.measured, ++done;
    showProgress();
    record.schedule = formatv("{0}", leader->schedule);
    record.seconds = leaderSeconds;
    record.plannedSeconds = leaderSeconds * plannerLead / lead;
    return isNews ? save(record) : success();
  };
  // Returns the time of `schedule` as a multiple of the reference's.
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
  FailureOr<bool> recorded = known.apply(analyzed, task.machine);
  Timing timing;
  if (failed(recorded) ||
      failed(report(measure(reference->call, kHeatSeconds).moveInto(timing))) ||
      failed(count(timing.medianSeconds, !*recorded)))
    return failure();
  if (chain.getScheduleAttr() != original &&
      failed(challenge(chain.getScheduleAttr(), true)))
    return failure();
  for (ScheduleAttr schedule : task.smallerPlans) {
    ++planned;
    FailureOr<double> ratio = challenge(schedule, false);
    if (failed(ratio))
      return failure();
    plannerLead = std::max(std::min(plannerLead, *ratio), lead);
    record.plannedSeconds = record.seconds * plannerLead / lead;
  }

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
  if (failed(checkOptions()) || failed(load()) || failed(collectTasks()))
    return failure();
  if (tasks.empty())
    return reject("@" + entry.getName() +
                  " has no chain without a schedule to tune");
  if (options.candidates)
    return writeCandidates(tasks.front());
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
