//===- GpuSweep.cpp - Chains without a product, on a GPU ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// These are bound by memory, so all that matters is that neighbouring threads
// read neighbouring elements, and that there are enough of them. A *row* is a
// point of the loops that all reductions keep. A thread, a warp or a block
// takes one, by its length.
//
//===----------------------------------------------------------------------===//

#include "GpuModel.h"

#include <random>

using namespace braid::model;

/// A row is worth a block from this length on, if rows are few, and always from
/// the next.
constexpr double kBlockLength = 1024, kLongLength = 8192;
/// The elements that a thread takes of a pointwise chain.
constexpr int64_t kMostPerThread = 8;

/// How many rows a block should take.
static int64_t chooseRows(const Chain &sized, double rows, const Gpu &gpu) {
  double length = 1;
  bool isContiguous = false, isOrdered = false;
  for (const Stage &stage : sized.stages) {
    if (stage.reductions.empty())
      continue;
    double own = 1;
    for (LoopId loop : stage.reductions)
      own *= sized.loops[loop].extent;
    length = std::max(length, own);
    isOrdered |= !stage.body.reorderable;
    for (const Access &input : stage.inputs)
      if (const Index *along = findInnermost(sized, input.indices))
        isContiguous |= along->stepOf(stage.reductions.back()) == 1;
  }
  double blocks = gpu.processors;
  if (length == 1)
    return kSweepThreads *
           std::clamp<int64_t>(
               llvm::bit_floor(uint64_t(rows / kSweepThreads / blocks)), 1,
               kMostPerThread);
  if (isOrdered || length < kWarpThreads ||
      (!isContiguous && rows >= blocks * kSweepThreads))
    return kSweepThreads;
  if (!isContiguous)
    return rows >= blocks * kWarpThreads ? kWarpThreads : kWarpThreads / 4;
  return length >= kLongLength || (length >= kBlockLength && rows < blocks)
             ? 1
             : kSweepThreads / kWarpThreads;
}

/// Tiles of `loops` with at most `rows` points, the last loop's first.
static Schedule cover(const Chain &chain, const Chain &sized,
                      llvm::ArrayRef<LoopId> loops, int64_t rows) {
  Schedule schedule;
  for (LoopId loop : llvm::reverse(loops)) {
    int64_t extent = sized.loops[loop].extent, size = std::min(rows, extent);
    if (chain.loops[loop].extent == kDynamic && loop == loops.front())
      size = rows;
    // Equal tiles of whole vectors leave the fewest threads idle.
    else if (chain.loops[loop].extent != kDynamic && size < extent &&
             size >= kSweepThreads)
      size =
          llvm::alignTo(ceilDiv(extent, ceilDiv(extent, size)), kMostPerThread);
    schedule.parallel.insert(schedule.parallel.begin(), {loop, size});
    rows = std::max<int64_t>(rows / size, 1);
  }
  return schedule;
}

std::variant<Plan, Illegal> braid::model::solveGpuSweep(const Chain &chain,
                                                        const Machine &machine,
                                                        uint64_t seed) {
  Chain sized = withNominalSizes(chain, Nominal::Long);
  llvm::SmallVector<LoopId> loops;
  double points = 1;
  for (LoopId loop : chain.stages.back().loops) {
    // Tiles of any other loop would repeat a reduction, or a result.
    auto needsWhole = [&](const Stage &stage) {
      return (stage.kind == Stage::Kind::Reduction ||
              llvm::is_contained(chain.results, stage.result)) &&
             !llvm::is_contained(stage.loops, loop);
    };
    if (chain.loops[loop].extent == 1 || llvm::any_of(chain.stages, needsWhole))
      continue;
    loops.push_back(loop);
    points *= sized.loops[loop].extent;
  }
  int64_t rows = seed ? 1 + std::mt19937_64(seed)() % (2 * kSweepThreads)
                      : chooseRows(sized, points, *machine.gpu);
  // Fewer rows need less shared memory.
  for (;; rows /= 2) {
    Schedule schedule = cover(chain, sized, loops, rows);
    std::variant<Nest, Illegal> nest = buildNest(chain, schedule, machine);
    if (const Nest *built = std::get_if<Nest>(&nest))
      return Plan{schedule, estimateCost(sized, schedule, *built, machine)};
    if (rows == 1)
      return std::get<Illegal>(nest);
  }
}
