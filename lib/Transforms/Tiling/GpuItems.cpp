//===- GpuItems.cpp - Which block of threads takes which tile -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuItems.h"

#include "braid/Dialect/Gpu.h"
#include "braid/Gpu/DeviceBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// Blocks that run at the same time cover about this many rows, so that what
/// they read of both operands stays in L2.
constexpr int64_t kBandRows = 2048;
constexpr int64_t kMostPositions = int64_t{1} << 30;

static bool skipsSteps(const model::Phase &phase) {
  return llvm::any_of(
      phase.steps, [](const model::Step &step) { return step.skipIfMasked; });
}

void braid::addLaunch(IndexBuilder &outer, WorkOp work,
                      const AnalyzedChain &analyzed,
                      const model::Schedule &schedule,
                      const model::Phase &phase, ArrayRef<Value> extents) {
  DeviceBuilder b(outer.getLoc(), work.getOperation());
  const model::ThreadBlock &block = phase.block;
  bool multiplies = !schedule.products.empty(),
       isRagged = analyzed.chain.perSegment;
  Int longest = b.of(work.getItems());
  for (Value extent : multiplies ? extents : ArrayRef<Value>())
    longest = longest.max(b.of(extent));
  if (Int fits = longest <= kMostPositions; !fits.is(1))
    cf::AssertOp::create(
        b, fits,
        "a GPU kernel takes at most 2^30 rows, columns, terms and tiles");

  // Under a causal mask, a long and a short row of tiles together always take
  // the same time.
  unsigned run = !block.hasProducer               ? 0
                 : skipsSteps(phase) && !isRagged ? 2
                                                  : 1;
  work->setAttr(
      kLaunchName,
      LaunchAttr::get(b.getContext(),
                      block.rowWarps * block.columnWarps * model::kWarpThreads,
                      /*shared=*/0, block.resident, run, /*cluster=*/1,
                      /*deals=*/multiplies && isRagged));
  work->setAttr(
      kPipelineName,
      PipelineAttr::get(b.getContext(), block.hasProducer,
                        block.hasProducer ? schedule.block.cluster : 1,
                        block.hasProducer && schedule.block.alternates,
                        block.staging));
}

SmallVector<Value> braid::locateBlock(IndexBuilder &outer, WorkOp work,
                                      const model::Phase &phase,
                                      ArrayRef<Value> counts) {
  DeviceBuilder b(outer.getLoc(), outer);
  auto tiles = llvm::map_to_vector(
      counts, [&](Value count) { return b.of(count).narrow(); });
  Int item = b.of(Value(work.getItem())).narrow();
  SmallVector<Int> at = delinearize(item, tiles);
  std::optional<size_t> down = phase.block.neighbours;
  if (down && *down + 1 < at.size()) {
    // Items run down a band of rows, and then across. A band has an even
    // height, so that the two items of a cluster have the same columns.
    auto band = int64_t(llvm::alignTo(
        std::max<int64_t>(kBandRows / phase.parallel[*down].size, 1), 2));
    Int number = at[*down] * tiles.back() + at.back();
    Int first = number / (tiles.back() * band) * band,
        within = number % (tiles.back() * band);
    Int height = (tiles[*down] - first).min(band);
    at[*down] = first + within % height;
    at.back() = within / height;
  }
  if (down && skipsSteps(phase)) {
    // Later rows have more steps, and so come first.
    Int own = at[*down], last = tiles[*down] - 1;
    at[*down] = getLaunch(work).getRun() == 2
                    ? (own % 2).equals(1).select(own / 2, last - own / 2)
                    : last - own;
  }
  return llvm::map_to_vector(
      at, [](Int position) { return Value(position.wide()); });
}
