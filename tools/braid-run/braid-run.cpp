//===- braid-run.cpp - Compiles and runs one function ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../common/Common.h"
#include "../common/Progress.h"
#include "Bench.h"
#include "Inputs.h"
#include "Layouts.h"

#include "braid/Execution/Check.h"
#include "braid/Execution/Npy.h"
#include "braid/Execution/OutputFile.h"
#include "braid/Execution/Profile.h"
#include "braid/Execution/Source.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Runtime/Threads.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/JSON.h"

#include <cstdio>
#include <unistd.h>

using namespace mlir;
using namespace braid;
namespace cl = llvm::cl;

namespace {
enum class Weights : uint8_t { Given, Elided, All };

constexpr int64_t kDefaultSize = 64;
constexpr StringLiteral kPrefix = "braid_";

struct Options : CommonOptions {
  cl::opt<std::string> entry{"entry", cl::value_desc("NAME"), shown,
                             cl::desc("The function to run")};
  cl::list<std::string> inputs{
      "input", cl::value_desc("X.npy"), shown,
      cl::desc("Each input, in order (default: seeded random values)")};
  cl::list<std::string> outputs{"output", cl::value_desc("Y.npy"), shown,
                                cl::desc("Where to write each output")};
  cl::list<int64_t> sizes{
      "sizes", cl::value_desc("N,..."), cl::CommaSeparated, shown,
      cl::desc("The dynamic sizes of random inputs, in order, or one for all "
               "(default: 64)")};
  cl::opt<uint64_t> seed{"seed", cl::value_desc("N"), shown,
                         cl::desc("The seed of random inputs and weights")};
  cl::opt<Weights> seedWeights{
      "seed-weights",
      cl::ValueOptional,
      cl::init(Weights::Given),
      shown,
      cl::desc("Give seeded values to elided weights"),
      cl::values(clEnumValN(Weights::Elided, "", ""),
                 clEnumValN(Weights::All, "all", "And to splat ones"))};
  cl::opt<bool> check{"check", cl::desc("Compare with the unfused reference"),
                      shown};
  cl::opt<bool> bench{"bench", cl::desc("Time the call"), shown};
  cl::opt<bool> profile{"profile", cl::desc("Time each kernel"), shown};
  cl::opt<std::string> trace{
      "trace", cl::value_desc("FILE"), shown,
      cl::desc("Write the times of the kernels as a Chrome trace")};
  cl::opt<double> benchSeconds{
      "bench-seconds", cl::value_desc("S"), cl::init(1), shown,
      cl::desc("How long to repeat the call for (default: 1)")};
  cl::opt<bool> json{"json", cl::desc("Report as one JSON object"), shown};

  bool timesKernels() const { return profile || trace.getNumOccurrences(); }
};

/// The steps of one run, each of which reports its own failure.
class Runner {
public:
  explicit Runner(const Options &options) : options(options) {}
  LogicalResult run();

private:
  LogicalResult load();
  LogicalResult openFiles();
  std::unique_ptr<Executable> compile(ModuleOp module, bool isReference);
  LogicalResult bench();
  LogicalResult profile();
  LogicalResult check();
  LogicalResult writeOutputs();
  void printOutputs();

  const Options &options;
  Session session;
  OwningOpRef<ModuleOp> module, reference;
  /// The entry, until it is compiled.
  func::FuncOp original;
  std::string entry;
  Signature signature;
  /// The outputs that the source has, without those that --check adds.
  size_t numOutputs = 0;
  std::vector<Array> inputs;
  std::vector<std::unique_ptr<OutputFile>> files;
  std::unique_ptr<OutputFile> traceFile;
  Invocation call;
  double compileSeconds = 0;
  llvm::json::Object summary;
};
} // namespace

LogicalResult Runner::load() {
  Progress progress("reading");
  Stopwatch stopwatch;
  module = loadModule(options.file, session.getContext());
  if (!module)
    return failure();
  FailureOr<func::FuncOp> function = selectEntry(*module, options.entry);
  if (failed(function) || failed(getSignature(*function)))
    return failure();
  compileSeconds = stopwatch.getSeconds();
  original = *function;
  entry = getEntryName(kPrefix, function->getName());
  if (options.seedWeights != Weights::Given)
    seedWeights(*module, options.seed, options.seedWeights == Weights::All);

  numOutputs = getSignature(*function)->outputs.size();
  if (options.check && numOutputs == 0)
    returnPrintedTensors(*function);
  signature = *getSignature(*function);
  if (!options.check)
    return success();
  if (signature.outputs.empty())
    return reject("--check has nothing to compare: @" + function->getName() +
                  " has no outputs; choose another function with --entry");
  reference = module->clone();
  silence(*reference);
  return success();
}

/// Comes before compiling, so that a wrong name costs no wait.
LogicalResult Runner::openFiles() {
  if (!options.outputs.empty() && options.outputs.size() != numOutputs)
    return reject(llvm::formatv(
        "the function has {0} output{1}, but --output names {2}", numOutputs,
        numOutputs == 1 ? "" : "s", options.outputs.size()));
  SmallVector<std::string> paths(options.outputs.begin(),
                                 options.outputs.end());
  if (options.trace.getNumOccurrences())
    paths.push_back(options.trace);
  for (const std::string &path : paths) {
    if (llvm::sys::fs::equivalent(path, options.file))
      return reject("the output '" + path + "' is the source");
    if (llvm::count(options.outputs, path) > 1 && !OutputFile::isStream(path))
      return reject("--output names '" + path + "' twice");
    if (llvm::count(paths, path) > 1 && !OutputFile::isStream(path))
      return reject("--output and --trace both name '" + path + "'");
    if (failed(report(OutputFile::open(path).moveInto(files.emplace_back()))))
      return failure();
  }
  if (options.trace.getNumOccurrences()) {
    traceFile = std::move(files.back());
    files.pop_back();
  }

  Progress progress("preparing inputs");
  if (!options.inputs.empty() && !options.sizes.empty())
    return reject("--sizes is for random inputs, and cannot go with --input");
  if (!options.inputs.empty())
    return report(
        readInputs(signature.inputs, options.inputs).moveInto(inputs));
  ArrayRef<int64_t> sizes = options.sizes;
  if (failed(report(drawInputs(signature.inputs,
                               sizes.empty() ? ArrayRef(kDefaultSize) : sizes,
                               options.seed)
                        .moveInto(inputs))))
    return failure();
  drawLayouts(original, inputs, options.seed);
  return success();
}

std::unique_ptr<Executable> Runner::compile(ModuleOp source, bool isReference) {
  Progress progress(isReference ? "compiling the reference" : "compiling");
  if (failed(options.lower(source, kPrefix, isReference)))
    return nullptr;
  return Executable::load(source, entry, signature, options.links);
}

LogicalResult Runner::check() {
  double tolerance = getTolerance(*reference);
  std::optional<UndefinedRead> undefined = findUndefinedRead(*reference);
  std::unique_ptr<Executable> executable =
      compile(*reference, /*isReference=*/true);
  if (!executable)
    return failure();
  Progress progress("running the reference");
  CheckReport result;
  llvm::Error error =
      checkOutputs(*executable, inputs, call.getOutputs(), tolerance)
          .moveInto(result);
  if (error && undefined)
    undefined->report();
  if (failed(report(std::move(error))))
    return failure();
  summary["check"] = llvm::json::Object{{"largest_error", result.largestError},
                                        {"tolerance", result.tolerance},
                                        {"within_noise", result.withinNoise},
                                        {"not_finite", result.nonFinite},
                                        {"values", result.total}};
  if (options.json)
    return success();
  llvm::outs() << llvm::format(
      "check passed: largest error %.1e, tolerance %.1e\n", result.largestError,
      result.tolerance);
  if (result.withinNoise)
    llvm::outs() << "  " << result.withinNoise << " of " << result.total
                 << " values pass only because the reference moves as much "
                    "when its inputs change in their last bit\n";
  if (result.nonFinite)
    llvm::outs() << "  " << result.nonFinite << " of " << result.total
                 << " values are NaN or infinite, as in the reference\n";
  return success();
}

LogicalResult Runner::bench() {
  Progress progress("timing");
  Timing timing;
  if (failed(report(measure(call, options.benchSeconds).moveInto(timing))))
    return failure();
  summary["min_seconds"] = timing.minSeconds;
  summary["median_seconds"] = timing.medianSeconds;
  summary["runs"] = timing.runs;
  if (!options.json)
    llvm::outs() << llvm::format(
        "median %.4g ms, minimum %.4g ms over %zu runs; compiled in %.2f s\n",
        1e3 * timing.medianSeconds, 1e3 * timing.minSeconds, timing.runs,
        compileSeconds);
  return success();
}

LogicalResult Runner::profile() {
  // More calls would only make the trace long.
  constexpr size_t kMostCalls = 200;
  Progress progress("profiling");
  Profile kernels;
  call.setProfile(&kernels);
  llvm::Error error =
      measure(call, options.benchSeconds, kMostCalls).takeError();
  call.setProfile(nullptr);
  if (failed(report(std::move(error))))
    return failure();
  if (traceFile) {
    kernels.writeTrace(traceFile->os());
    if (failed(report(traceFile->finish())) ||
        failed(report(traceFile->commit())))
      return failure();
  }
  if (options.profile && options.json)
    summary["profile"] = kernels.summarize();
  else if (options.profile)
    kernels.printTable(llvm::outs());
  return success();
}

LogicalResult Runner::writeOutputs() {
  for (auto [file, output] : llvm::zip(files, call.getOutputs())) {
    writeNpy(output, file->os());
    if (failed(report(file->finish())))
      return failure();
  }
  return success(llvm::all_of(
      files, [](auto &file) { return succeeded(report(file->commit())); }));
}

void Runner::printOutputs() {
  constexpr int64_t kShown = 8;
  for (auto [index, output] : llvm::enumerate(call.getOutputs())) {
    llvm::outs() << "output " << index << ": " << output.getParameter().str()
                 << " [";
    llvm::ListSeparator comma;
    for (int64_t i = 0; i < std::min(output.size(), kShown); ++i) {
      if (output.isFloat())
        llvm::outs() << comma << llvm::format("%g", output.get(i));
      else
        llvm::outs() << comma << output.getInteger(i);
    }
    llvm::outs() << (output.size() > kShown ? ", ...]\n" : "]\n");
  }
}

LogicalResult Runner::run() {
  if (failed(load()) || failed(openFiles()))
    return failure();
  // The JSON object has stdout to itself. Plans and prints go to stderr.
  int jsonStream = options.json ? dup(STDOUT_FILENO) : -1;
  if (options.json)
    dup2(STDERR_FILENO, STDOUT_FILENO);
  Stopwatch stopwatch;
  std::unique_ptr<Executable> executable =
      compile(*module, /*isReference=*/false);
  if (!executable)
    return failure();
  compileSeconds += stopwatch.getSeconds();
  if (options.timesKernels() && executable->isForGpu())
    return reject("--profile and --trace are for CPUs; on a GPU, use NVIDIA's "
                  "profilers");

  {
    // Compiled code prints through C's buffer, which is not LLVM's.
    Progress progress("running");
    llvm::outs().flush();
    if (failed(report(Invocation::prepare(*executable, inputs, options.threads)
                          .moveInto(call))) ||
        failed(report(call.run())))
      return failure();
    std::fflush(stdout);
  }
  // Timing comes last: with mutable globals, only the first call is comparable.
  if ((options.check && failed(check())) || failed(writeOutputs()) ||
      (options.bench && failed(bench())) ||
      (options.timesKernels() && failed(profile())))
    return failure();

  if (options.json) {
    summary["compile_seconds"] = compileSeconds;
    summary["scratch_bytes"] = call.getScratchBytes();
    summary["threads"] =
        options.threads ? static_cast<int>(options.threads)
                        : runtime::prepareOpenMp(runtime::getAvailableCores(),
                                                 /*isDefault=*/true);
    llvm::raw_fd_ostream(jsonStream, /*shouldClose=*/true)
        << llvm::json::Value(std::move(summary)) << "\n";
  } else if (files.empty() && !options.check && !options.bench &&
             !options.timesKernels()) {
    printOutputs();
  }
  return success();
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  return failed(options.parse(
             argc, argv, "Compiles and runs one function of linalg IR\n")) ||
         failed(Runner(options).run());
}
