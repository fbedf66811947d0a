//===- Report.cpp - Telling the user what was planned ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Report.h"

#include "mlir/IR/Remarks.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace braid;
using llvm::formatv;

/// `value` to three digits, in the largest of `units` that leaves it above one.
static std::string inUnits(double value, double ratio,
                           ArrayRef<StringRef> units) {
  while (value >= 1000 && units.size() > 1) {
    value /= ratio;
    units = units.drop_front();
  }
  std::string text;
  llvm::raw_string_ostream(text) << llvm::format("%.*f ",
                                                 value >= 100  ? 0
                                                 : value >= 10 ? 1
                                                               : 2,
                                                 value)
                                 << units.front();
  return text;
}

std::string braid::formatTime(double cycles, const model::Machine &machine) {
  return inUnits(cycles /
                     (machine.gpu ? machine.gpu->gigahertz : machine.gigahertz),
                 1000, {"ns", "us", "ms", "s"});
}

static std::string formatBytes(double bytes) {
  return inUnits(bytes, 1024, {"B", "KiB", "MiB", "GiB", "TiB"});
}

static StringRef nameOf(const model::Nest &nest, const model::Step &step) {
  using Kind = model::Step::Kind;
  switch (step.kind) {
  case Kind::Loop:
  case Kind::Place:
    return "";
  case Kind::FillZero:
  case Kind::FillLowest:
  case Kind::ClearPadding:
  case Kind::ClearTail:
    return "fill";
  case Kind::Copy:
    if (nest.buffers[step.output.buffer].residence.ring)
      return "fetch";
    if (nest.buffers[step.inputs[0].buffer].residence.inRegisters() &&
        nest.buffers[step.output.buffer].kind != model::Buffer::Kind::Scratch)
      return "store";
    return "pack";
  case Kind::Slide:
    return "pack";
  case Kind::Product:
    if (!step.decoding.empty())
      return step.body.empty() ? "decode+gemm" : "decode+gemm+epilogue";
    return step.body.empty() ? "gemm" : "gemm+epilogue";
  case Kind::Map:
  case Kind::Rescale:
    return "map";
  case Kind::Reduce:
    return "reduce";
  case Kind::Softmax:
    return "softmax";
  case Kind::Normalize:
    return "normalize";
  case Kind::Merge:
    return "merge";
  }
  llvm_unreachable("an unknown step");
}

static std::string describeSteps(const model::Chain &chain,
                                 const model::Nest &nest,
                                 ArrayRef<model::Step> steps) {
  SmallVector<std::string> parts;
  for (const model::Step &step : steps) {
    if (step.kind == model::Step::Kind::Loop)
      parts.push_back(formatv("for {0} ({1})", chain.loops[step.tile.loop].name,
                              describeSteps(chain, nest, step.body)));
    else if (!nameOf(nest, step).empty())
      parts.push_back(nameOf(nest, step).str());
  }
  return llvm::join(parts, ", ");
}

std::string braid::describeLoops(const model::Chain &chain) {
  model::Chain sized = model::withNominalSizes(chain, model::Nominal::Long);
  SmallVector<std::string> loops;
  for (auto [loop, nominal] : llvm::zip_equal(chain.loops, sized.loops))
    loops.push_back(formatv(loop.extent == model::kDynamic ? "{0} = ? (say {1})"
                                                           : "{0} = {1}",
                            loop.name, nominal.extent));
  return llvm::join(loops, ", ");
}

static remark::RemarkOpts remarkFor(Operation *op, StringRef name) {
  auto function = isa<FunctionOpInterface>(op)
                      ? cast<FunctionOpInterface>(op)
                      : op->getParentOfType<FunctionOpInterface>();
  return remark::RemarkOpts::name(name)
      .category("braid-plan")
      .function(function ? function.getName() : "");
}

void Reporter::planned(const AnalyzedChain &analyzed, const model::Nest &nest,
                       const model::Cost &cost,
                       const std::optional<model::Cost> &unfused) {
  if (machine.gpu)
    return plannedForGpu(analyzed, nest, cost, unfused);
  ChainOp op = analyzed.op;
  size_t levels = std::min<size_t>(machine.caches.size(), model::kMaxLevels);
  if (auto remark = remark::passed(op.getLoc(), remarkFor(op, "Planned"))) {
    auto addCost = [&](StringRef prefix, const model::Cost &cost) {
      remark << remark::metric((prefix + "Nanoseconds").str(),
                               std::llround(cost.cycles / machine.gigahertz));
      for (size_t level = 0; level < levels; ++level)
        remark << remark::metric(
            formatv("{0}BytesIntoL{1}", prefix, level + 1).str(),
            std::llround(cost.traffic.filled[level]));
    };
    remark << remark::metric("Schedule",
                             formatv("{0}", op.getScheduleAttr()).str());
    addCost("", cost);
    if (unfused)
      addCost("Unfused", *unfused);
    remark << remark::metric("Stages", describeStages(analyzed.chain))
           << remark::metric("Flops", std::llround(2 * cost.multiplyAdds));

    if (isVariant)
      remark << remark::metric("Variant", "yes");
    if (ConstantAnalysis().isConstant(op.getOperation()))
      remark << remark::metric("Once", "yes");

    // The roofs that this chain is under.
    double rate = static_cast<double>(machine.threads) * machine.gigahertz;
    int64_t lanes = machine.vectorBytes / analyzed.chain.element.bytes();
    remark << remark::metric("PeakFlopsPerNanosecond",
                             2 * machine.fmasPerCycle * lanes * rate);
    for (size_t level = 0; level < levels; ++level)
      remark << remark::metric(
          formatv("PeakBytesPerNanosecondIntoL{0}", level + 1).str(),
          rate * (level + 1 < machine.caches.size()
                      ? machine.caches[level + 1].bytesPerCycle
                      : machine.memoryBytesPerCycle));
  }
  if (!os)
    return;

  auto describe = [&](const model::Cost &cost) {
    std::string text = formatTime(cost.cycles, machine);
    for (size_t level = 0; level < levels; ++level)
      text += formatv("{0} {1} into L{2}", level ? "," : ";",
                      formatBytes(cost.traffic.filled[level]), level + 1);
    return text;
  };
  printChain(analyzed, nest);
  if (isVariant)
    return;
  int64_t threads = op.getScheduleAttr().getSerial() ? 1 : machine.threads;
  printLine(
      "work",
      formatv("{0} item{1} on {2} thread{3}, the busiest {4:F0} % over the "
              "mean; {5} of scratch each",
              cost.items, cost.items == 1 ? "" : "s", threads,
              threads == 1 ? "" : "s", 100 * cost.imbalance,
              formatBytes(cost.scratchBytes)));
  printLine("predicted", describe(cost));
  if (unfused)
    printLine("unfused", describe(*unfused));
}

/// The engine of the last product of `steps`.
static std::optional<model::Engine> findEngine(ArrayRef<model::Step> steps) {
  for (const model::Step &step : llvm::reverse(steps))
    if (std::optional<model::Engine> engine =
            step.kind == model::Step::Kind::Product ? step.engine
                                                    : findEngine(step.body))
      return engine;
  return std::nullopt;
}

void Reporter::plannedForGpu(const AnalyzedChain &analyzed,
                             const model::Nest &nest, const model::Cost &cost,
                             const std::optional<model::Cost> &unfused) {
  ChainOp op = analyzed.op;
  const model::Gpu &gpu = *machine.gpu;
  const model::ThreadBlock &block = nest.phases.front().block;
  std::optional<model::Engine> engine = findEngine(nest.phases.front().steps);
  auto [intoShared, intoL2] =
      std::pair(cost.traffic.filled[0], cost.traffic.filled[1]);
  if (auto remark = remark::passed(op.getLoc(), remarkFor(op, "Planned"))) {
    auto add = [&](StringRef name, double value) {
      remark << remark::metric(name, std::llround(value));
    };
    remark << remark::metric("Schedule",
                             formatv("{0}", op.getScheduleAttr()).str())
           << remark::metric("Stages", describeStages(analyzed.chain));
    add("Nanoseconds", cost.cycles / gpu.gigahertz);
    if (unfused)
      add("UnfusedNanoseconds", unfused->cycles / gpu.gigahertz);
    add("Flops", 2 * cost.multiplyAdds);
    add("PeakFlopsPerNanosecond",
        2 * gpu.processors * gpu.gigahertz *
            model::getGpuRate(engine.value_or(model::Engine::Fma),
                              analyzed.chain.element, gpu));
    add("BytesIntoShared", intoShared);
    add("PeakBytesPerNanosecondIntoShared",
        gpu.l2BytesPerCycle * gpu.gigahertz);
    add("BytesIntoL2", intoL2);
    add("PeakBytesPerNanosecondIntoL2",
        gpu.memoryBytesPerCycle * gpu.gigahertz);
  }
  StringRef declined;
  if (gpu.hasWgmma() && engine == model::Engine::Mma && !gpu.engine) {
    declined = "the model expects it to be slower, or another product is not "
               "of 16 bits";
    remark::missed(op.getLoc(), remarkFor(op, "NoWgmma"))
        << remark::reason("{0}", declined);
  }
  if (!os)
    return;
  printChain(analyzed, nest);
  if (!declined.empty())
    printLine("no wgmma", declined);
  if (engine)
    printLine("copies", !block.hasProducer ? "by all threads"
                        : block.staging    ? "by the copy engine, results too"
                                           : "by the copy engine");
  printLine("work",
            formatv("{0} item{1} in {2:F2} waves; {3} threads and {4} "
                    "a block, {5} to a multiprocessor",
                    cost.items, cost.items == 1 ? "" : "s",
                    double(cost.items) / (gpu.processors * block.resident),
                    block.threads, formatBytes(block.sharedBytes),
                    block.resident));
  printLine("predicted", formatv("{0}; {1} into shared memory, {2} into L2",
                                 formatTime(cost.cycles, machine),
                                 formatBytes(intoShared), formatBytes(intoL2)));
  if (unfused)
    printLine("unfused", formatTime(unfused->cycles, machine));
}

void Reporter::printLine(StringRef label, const Twine &text) {
  *os << formatv("  {0,-10}{1}\n", label, text.str());
}

void Reporter::printChain(const AnalyzedChain &analyzed,
                          const model::Nest &nest) {
  ChainOp op = analyzed.op;
  *os << describeLocation(op.getLoc()) << ": chain of "
      << describeStages(analyzed.chain) << "\n";
  // A variant has other sizes in mind, which its last line gives.
  if (!isVariant || machine.gpu)
    printLine("loops", describeLoops(analyzed.chain));
  printLine("schedule", formatv("{0}", op.getScheduleAttr()));
  printLine("steps", llvm::join(llvm::map_to_vector(
                                    nest.phases,
                                    [&](const model::Phase &phase) {
                                      return describeSteps(analyzed.chain, nest,
                                                           phase.steps);
                                    }),
                                "; then "));
}

/// Such as `m <= 4 and 9 <= n * n2`.
static std::string describeRegion(const model::Chain &chain,
                                  const model::SizeRegion &region) {
  SmallVector<std::string> parts;
  for (const model::SizeRange &range : region) {
    std::string text =
        llvm::join(llvm::map_range(
                       range.tiles,
                       [&](model::Tile x) { return chain.loops[x.loop].name; }),
                   " * ");
    if (range.least)
      text = formatv("{0} <= {1}", *range.least, text);
    if (range.most)
      text = formatv("{0} <= {1}", text, *range.most);
    parts.push_back(text);
  }
  return llvm::join(parts, " and ");
}

void Reporter::plannedVariant(const AnalyzedChain &analyzed,
                              const model::Nest &nest,
                              const model::Variant &variant) {
  llvm::SaveAndRestore marked(isVariant, true);
  planned(analyzed, nest, variant.plan.cost, std::nullopt);
  if (!os)
    return;
  if (machine.gpu)
    return printLine("runs",
                     "where the plan above would leave half of the chip idle");
  for (auto [number, region] : llvm::enumerate(variant.regions))
    printLine(number ? "" : "runs", (number ? "or where " : "where ") +
                                        describeRegion(analyzed.chain, region));
}

void Reporter::lookedUp(bool isTuned) {
  if (os)
    *os << "  tuned     "
        << (isTuned
                ? "yes\n"
                : "no: no record is for this chain, CPU and thread count\n");
}

void Reporter::notFused(Operation *scope, Location at, StringRef reason) {
  remark::missed(at, remarkFor(scope, "NotFused"))
      << remark::reason("{0}", reason);
  if (os)
    *os << describeLocation(at) << ": not fused: " << reason << "\n";
}
