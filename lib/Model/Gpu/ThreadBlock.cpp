//===- ThreadBlock.cpp - What fits a multiprocessor -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuModel.h"

#include "llvm/Support/FormatVariadic.h"

using namespace braid::model;
using llvm::ArrayRef;
using Kind = Step::Kind;

/// Each of a multiprocessor's four schedulers has its own registers.
constexpr int64_t kSchedulers = 4, kSchedulerRegisters = 16384;
constexpr int64_t kMostRegisters = 255, kMostResident = 16;
/// The driver keeps this much shared memory for each block.
constexpr int64_t kReservedBytes = 1024;
/// One wgmma must fit the registers that a thread has at the kernel's entry.
constexpr int64_t kWidestOfThreeGroups = 192;
/// Registers for addresses, counters and operands in flight.
constexpr int64_t kWgmmaSpare = 32, kMmaSpare = 64, kLoadSpare = 32,
                  kExtentSpare = 6, kStatisticsSpare = 12;
/// The most dimensions of a tensor map, less the one that finds the matrix.
constexpr int64_t kMostBoxDimensions = 4, kLongestBoxStep = 8;

int64_t braid::model::getConsumerRegisters(int64_t groups) {
  return groups == 1 ? kMostRegisters : groups == 2 ? 232 : 160;
}

int64_t braid::model::getProducerRegisters(int64_t groups) {
  return groups == 2 ? 40 : 32;
}

int64_t braid::model::countTileBytes(const Buffer &buffer) {
  const Residence &own = buffer.residence;
  if (!own.swizzle)
    return llvm::alignTo(own.rows * own.pitch, kVectorBytes);
  return llvm::alignTo(own.rows * buffer.sizes.back() * buffer.element.bytes(),
                       kSwizzleRows * kWidestSwizzle);
}

/// Whether the copy engine can move the blocks of `tile` to or from `memory`.
static bool fitsCopyEngine(const Chain &chain, const Buffer &memory,
                           const Buffer &tile, const Step &copy) {
  int64_t sides = 0;
  for (auto [index, size, step] :
       llvm::zip(tile.dims, tile.sizes, tile.residence.steps)) {
    if ((size - 1) * step >= kWidestBox || step > kLongestBoxStep)
      return false;
    sides += size > 1 || !index.asLoop();
  }
  return sides + chain.perSegment <= kMostBoxDimensions &&
         memory.kind == Buffer::Kind::External && memory.element.bits == 16 &&
         memory.element.isFloat() && readsAlongRows(copy) &&
         tile.dims.back().asLoop() && memory.sizes.back() != kDynamic &&
         memory.sizes.back() * memory.element.bytes() % kVectorBytes == 0;
}

static bool fetches(const Nest &nest, const Step &loop) {
  return llvm::any_of(loop.body, [&](const Step &step) {
    return isFetch(nest, step) || fetches(nest, step);
  });
}

/// Only a loop with no fetches in loops inside it has rings of all stages.
static void sizeRings(Nest &nest, ArrayRef<Step> steps, bool inLoop,
                      const ThreadBlock &block, int64_t stages) {
  bool isInnermost = llvm::none_of(
      steps, [&](const Step &step) { return fetches(nest, step); });
  for (const Step &step : steps) {
    sizeRings(nest, step.body, /*inLoop=*/true, block, stages);
    if (isFetch(nest, step))
      nest.buffers[step.output.buffer].residence.ring =
          isInnermost && (inLoop || block.hasProducer) ? stages
          : inLoop && block.hasProducer                ? 2
                                                       : 1;
  }
}

namespace {
/// Finds the most registers that the matrices of a phase need at once.
class Pressure {
public:
  Pressure(const Nest &nest, const Phase &phase, bool isWgmma)
      : first(nest.buffers.size(), kNever), last(nest.buffers.size(), 0) {
    visit(phase.steps);
    llvm::SmallVector<int64_t> live(time + 1, 0);
    int64_t threads =
        phase.block.rowWarps * phase.block.columnWarps * kWarpThreads;
    for (auto [id, buffer] : llvm::enumerate(nest.buffers)) {
      if (buffer.residence.space != Residence::Space::Matrix ||
          first[id] == kNever)
        continue;
      // Weights take the place of their scores, unless wgmma still reads them
      // while it computes the next scores.
      size_t begin = first[id], end = last[id];
      if (buffer.residence.isFactor && isWgmma)
        begin = loopStarts[begin];
      else if (buffer.residence.isFactor)
        ++begin;
      int64_t bytes = countPaddedRows(buffer, phase.block.rowWarps) *
                      buffer.sizes.back() *
                      std::max<int64_t>(buffer.element.bytes(), 2);
      for (size_t at = begin; at <= end; ++at)
        live[at] += bytes / threads / 4;
    }
    peak = *llvm::max_element(live);
  }

  int64_t peak;

private:
  void visit(ArrayRef<Step> steps) {
    size_t start = time;
    for (const Step &step : steps) {
      if (step.kind == Kind::Loop) {
        size_t entry = time;
        visit(step.body);
        for (auto [begin, end] : llvm::zip_equal(first, last))
          if (begin < entry && end >= entry)
            end = time - 1;
      } else if (step.kind != Kind::Place) {
        first[step.output.buffer] = std::min(first[step.output.buffer], time);
        last[step.output.buffer] = time;
        for (const View &input : step.inputs)
          last[input.buffer] = time;
        loopStarts.push_back(start);
        ++time;
      }
    }
  }

  static constexpr size_t kNever = SIZE_MAX;
  llvm::SmallVector<size_t, 16> first, last, loopStarts;
  size_t time = 0;
};
} // namespace

/// What a thread that multiplies is expected to need.
static int64_t countRegisters(const Chain &chain, const Schedule &schedule,
                              const Nest &nest, const Phase &phase) {
  const ThreadBlock &block = phase.block;
  bool isWgmma = schedule.block.engine == Engine::Wgmma;
  int64_t copied = 0;
  bool loads = false, isSlow = false;
  for (const Step &top : phase.steps)
    forEachStep(top.body, [&](const Step &step) {
      const Buffer &out = nest.buffers[step.output.buffer];
      if (isFetch(nest, step)) {
        copied += countTileBytes(out);
        // Rows of unknown length are copied in two ways, aligned and not.
        isSlow |= nest.buffers[step.inputs[0].buffer].sizes.back() == kDynamic;
      }
      if (step.kind == Kind::Map)
        for (const View &input : step.inputs) {
          const Buffer &in = nest.buffers[input.buffer];
          loads |= !in.residence.inRegisters();
          // Each element of a row of unknown length has its own address.
          isSlow |= !in.sizes.empty() && in.sizes.back() == kDynamic;
        }
      if (step.kind == Kind::Product)
        isSlow |= step.engine == Engine::Fma ||
                  (isWgmma && llvm::any_of(step.inputs, [&](const View &input) {
                     const Residence &own =
                         nest.buffers[input.buffer].residence;
                     return !own.inRegisters() && !own.swizzle;
                   }));
    });
  // What follows the last product works on all of its sums.
  int64_t sums = 0;
  for (const Step &step : phase.steps)
    if (step.kind == Kind::Map &&
        (step.inputs.size() > 1 || chain.stages[step.stage].body.callsMath))
      sums = countPaddedRows(nest.buffers[step.output.buffer], block.rowWarps) *
             nest.buffers[step.output.buffer].sizes.back() /
             (block.rowWarps * block.columnWarps * kWarpThreads);
  int64_t registers =
      Pressure(nest, phase, isWgmma).peak + (loads + isSlow) * kLoadSpare;
  // Whoever computes addresses keeps the extents and strides that they need.
  if (loads || !block.hasProducer)
    registers +=
        kExtentSpare * llvm::count_if(chain.loops, [](const Loop &loop) {
          return loop.extent == kDynamic;
        });
  if (block.hasProducer)
    return std::max(registers, sums + kLoadSpare) + kWgmmaSpare;
  if (chain.has(Stage::Kind::Softmax))
    registers += kStatisticsSpare;
  // Each copy that a thread makes in a step keeps an address.
  return registers + kMmaSpare * std::max<int64_t>(chain.element.bits / 32, 1) +
         2 * copied / kVectorBytes / block.threads;
}

/// Marks the fetches that two neighbouring items have in common.
static const char *formCluster(const Chain &chain, Nest &nest,
                               const Phase &phase) {
  if (!phase.block.hasProducer || !phase.block.neighbours || chain.perSegment)
    return "a cluster needs dense operands that the copy engine can read";
  Tile level = phase.parallel[*phase.block.neighbours];
  int64_t extent = chain.loops[level.loop].extent;
  if (extent == kDynamic || ceilDiv(extent, level.size) % 2)
    return "a cluster needs an even number of tiles";
  bool shares = false, skips = false;
  forEachStep(phase.steps, [&](const Step &step) {
    skips |= step.skipIfMasked.has_value();
    if (isFetch(nest, step) &&
        !chain.loopsOf(step.output.indices).test(level.loop))
      shares = nest.buffers[step.output.buffer].residence.multicast = true;
  });
  return shares && !skips
             ? nullptr
             : "the blocks of a cluster must share their steps and an operand";
}

static std::optional<std::string> fit(const Chain &chain,
                                      const Schedule &schedule, const Gpu &gpu,
                                      Nest &nest, Phase &phase) {
  const BlockSchedule &wanted = schedule.block;
  ThreadBlock &block = phase.block;
  llvm::SmallVector<const Step *, 32> steps;
  forEachStep(phase.steps, [&](const Step &step) { steps.push_back(&step); });
  auto has = [&](Kind kind) {
    return llvm::any_of(steps,
                        [&](const Step *step) { return step->kind == kind; });
  };
  bool isWgmma = has(Kind::Product) && wanted.engine == Engine::Wgmma;

  // 1. Find who copies, and what.
  block.hasProducer = isWgmma;
  bool anyFetch = false, stagesResults = false;
  for (const Step *step : steps) {
    if (step->kind == Kind::Loop)
      continue;
    Buffer &out = nest.buffers[step->output.buffer];
    if (step->kind == Kind::Product && isWgmma &&
        out.sizes.back() > (block.rowWarps > 2 * kGroupWarps
                                ? kWidestOfThreeGroups
                                : kWidestBox))
      return "wgmma takes at most 256 columns, and 192 on three warpgroups";
    if (step->kind != Kind::Copy)
      continue;
    const Buffer &in = nest.buffers[step->inputs[0].buffer];
    out.residence.multicast = false;
    if (isFetch(nest, *step)) {
      anyFetch = true;
      block.hasProducer &= out.residence.swizzle && in.element == out.element &&
                           fitsCopyEngine(chain, in, out, *step);
    } else if (in.residence.inRegisters() && !chain.perSegment) {
      stagesResults |= fitsCopyEngine(chain, out, in, *step);
    }
  }
  block.hasProducer &= anyFetch;
  sizeRings(nest, phase.steps, /*inLoop=*/false, block, wanted.stages);
  if (has(Kind::Product) && !phase.parallel.empty()) {
    size_t last = phase.parallel.size() - 1;
    block.neighbours = last - (last > 0 && phase.parallel[last].loop ==
                                               schedule.products.back().lanes);
  }
  if (isWgmma && wanted.cluster > 1)
    if (const char *fault = formCluster(chain, nest, phase))
      return fault;
  bool alternates = isWgmma && wanted.alternates;

  // 2. Count threads and shared memory.
  int64_t warps = block.rowWarps * block.columnWarps * (alternates ? 2 : 1);
  int64_t groups = warps / kGroupWarps;
  // Registers can only be handed over by a whole warpgroup.
  block.threads = kWarpThreads * (warps + (!block.hasProducer ? 0
                                           : groups == 1      ? 1
                                                              : kGroupWarps));
  block.sharedBytes = has(Kind::Reduce) ? kExchangeBytes : 0;
  if (block.hasProducer || (chain.perSegment && has(Kind::Product)))
    block.sharedBytes += kControlBytes;
  for (const Step *step : steps) {
    if (step->kind != Kind::Place)
      continue;
    const Buffer &buffer = nest.buffers[step->output.buffer];
    if (buffer.residence.inRegisters())
      continue;
    block.sharedBytes +=
        std::max<int64_t>(buffer.residence.ring, 1) * countTileBytes(buffer);
    if (alternates && !(block.hasProducer && buffer.residence.ring))
      return "warpgroups alternate only if the copy engine fills all tiles";
  }
  if (block.sharedBytes > gpu.sharedBytesPerBlock)
    return llvm::formatv(
        "its tiles take {0} bytes of shared memory, but a block has {1}",
        block.sharedBytes, gpu.sharedBytesPerBlock);

  // 3. Count registers, and the blocks that fit.
  int64_t registers = has(Kind::Product)
                          ? countRegisters(chain, schedule, nest, phase)
                          : kLoadSpare;
  int64_t budget =
      block.hasProducer
          ? getConsumerRegisters(groups)
          : std::min(kMostRegisters, kSchedulerRegisters / kWarpThreads /
                                         ceilDiv(warps, kSchedulers));
  if (registers > budget)
    return llvm::formatv(
        "its tiles take about {0} registers, but a thread has {1}", registers,
        budget);
  int64_t byRegisters = kSchedulerRegisters /
                        (kWarpThreads * llvm::alignTo(registers, 8)) *
                        kSchedulers * kWarpThreads / block.threads;
  block.resident = std::clamp<int64_t>(
      std::min(gpu.sharedBytesPerProcessor /
                   (block.sharedBytes + kReservedBytes),
               byRegisters),
      1, block.hasProducer && groups > 1 ? 1 : kMostResident);

  // 4. What is left takes results to the copy engine.
  int64_t room =
      std::min(gpu.sharedBytesPerBlock,
               gpu.sharedBytesPerProcessor / block.resident - kReservedBytes) -
      block.sharedBytes;
  block.staging =
      block.hasProducer && stagesResults
          ? std::clamp<int64_t>(room / (warps * kStagingBytes), 0, 2)
          : 0;
  block.sharedBytes += block.staging * warps * kStagingBytes;
  return std::nullopt;
}

std::optional<Illegal> braid::model::fitThreadBlocks(const Chain &chain,
                                                     const Schedule &schedule,
                                                     const Gpu &gpu,
                                                     Nest &nest) {
  for (Phase &phase : nest.phases)
    if (std::optional<std::string> fault =
            fit(chain, schedule, gpu, nest, phase))
      return Illegal{*fault, "", chain.root()};
  return std::nullopt;
}
