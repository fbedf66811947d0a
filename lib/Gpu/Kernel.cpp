//===- Kernel.cpp - Which block takes which tile --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "braid/Analysis/Extents.h"
#include "braid/Gpu/Chains.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

/// Blocks that run at the same time cover about this many rows, so that what
/// they read of both operands stays in L2.
constexpr int64_t kBandRows = 2048;
constexpr int64_t kMostPositions = int64_t{1} << 30;

Fragment::Fragment(DeviceBuilder &b, Type type, Int row, Int column,
                   int64_t rows, int64_t columns)
    : row(row), column(column), rows(rows), columns(columns),
      values(rows * columns / kWarpThreads, b.real(type, 0)) {}

void Fragment::scale(DeviceBuilder &b, ValueRange factors) {
  for (auto [i, factor] : llvm::enumerate(factors))
    for (int64_t j = 0; j < ownColumns(); ++j)
      at(i, j) = b.times(at(i, j), factor);
}

Values Fragment::pack(DeviceBuilder &b, Type type) const {
  Values pairs;
  for (size_t i = 0; i < values.size(); i += 2)
    pairs.push_back(b.pack(values[i], values[i + 1], type));
  return pairs;
}

Kernel::Kernel(DeviceBuilder &b, const Roles &roles, ValueRange extents,
               const GpuTiling &tiling, const GpuFootprint &footprint)
    : KernelScope(b, roles, extents), tiling(tiling), footprint(footprint),
      accumulator(roles.analyzed->computeType) {
  bypassScale();
}

static bool isMasked(const Roles &roles) {
  return roles.softmax && roles.getChain().stages[*roles.softmax].masked;
}

WorkOp Kernel::begin(bool persists) {
  Int parts = b.wide(1), batches = count(roles.batch), rows = count(roles.m),
      columns = count(roles.n);
  if (tiling.part) {
    parts =
        count(roles.isChain() ? roles.l : roles.k).ceilDiv(tiling.part).max(1);
    auto allocate = [&](Int width) {
      SmallVector<int64_t> shape = {
          ShapedType::kDynamic, ShapedType::kDynamic, ShapedType::kDynamic,
          width.getConstant().value_or(ShapedType::kDynamic)};
      return &work.write(RankedTensorType::get(shape, accumulator),
                         {parts, batches, rows, width});
    };
    partSums = allocate(columns);
    partStatistics = roles.softmax ? allocate(b.wide(2)) : nullptr;
  } else {
    addResults();
  }
  Int items =
      batches * parts * rows.ceilDiv(tiling.m) * columns.ceilDiv(tiling.n);
  Int fits =
      items.max(rows).max(columns).max(count(roles.k)).max(count(roles.l)) <=
      kMostPositions;
  if (!fits.is(1))
    cf::AssertOp::create(
        b, fits,
        "a GPU kernel takes at most 2^30 rows, columns, terms and tiles");

  // Under a causal mask, a long and a short row of tiles together always take
  // the same time.
  unsigned run = !persists                                         ? 0
                 : isMasked(roles) && !roles.getChain().perSegment ? 2
                                                                   : 1;
  WorkOp op = enter(items, LaunchAttr::get(b.getContext(), footprint.threads,
                                           footprint.sharedBytes,
                                           footprint.resident, run));
  locateItem(b.of(Value(op.getItem())).narrow());
  if (isMasked(roles)) {
    Int tiles = m.extent.ceilDiv(tiling.m), tile = firstRow / tiling.m;
    firstRow =
        (run == 2 ? (tile % 2).equals(1).select(tile / 2, tiles - 1 - tile / 2)
                  : tiles - 1 - tile) *
        tiling.m;
    skipMaskedSteps();
  }
  return op;
}

void Kernel::locateItem(Int item) {
  Int summed = roles.isChain() ? l.extent : k.extent;
  int64_t step = roles.isChain() ? tiling.l : tiling.k;
  Int rowTiles = m.extent.ceilDiv(tiling.m).max(1),
      columnTiles = n.extent.ceilDiv(tiling.n).max(1);
  SmallVector<Int> at =
      delinearize(item, {batch.extent,
                         tiling.part ? summed.ceilDiv(tiling.part) : b.small(1),
                         rowTiles * columnTiles});
  batchIndex = at[0];
  part = at[1];
  batch.place(batchIndex, origin);

  Int row = at[2] / columnTiles, column = at[2] % columnTiles;
  if (!roles.isChain() && !columnTiles.is(1)) {
    int64_t band = kBandRows / tiling.m;
    Int first = at[2] / (columnTiles * band) * band,
        within = at[2] % (columnTiles * band);
    Int height = (rowTiles - first).min(band);
    row = first + within % height;
    column = within / height;
  }
  firstRow = row * tiling.m;
  firstColumn = column * tiling.n;
  firstStep = part * (tiling.part / step);
  endStep = summed.ceilDiv(step);
  if (tiling.part)
    endStep = endStep.min(firstStep + tiling.part / step);
}

/// The bounds of `loops` in the item's tile of the intermediate at `step`.
SmallVector<IndexBounds> Kernel::getBlock(ArrayRef<LoopId> loops, Int step) {
  Point first = origin, last = origin;
  auto cover = [&](const Axis &axis, Int start, int64_t tile) {
    axis.place(start, first);
    axis.place((start + tile).min(axis.extent) - 1, last);
    for (size_t i = 1; i < axis.loops.size(); ++i) {
      first[axis.loops[i]] = b.small(0);
      last[axis.loops[i]] = axis.extents[i] - 1;
    }
  };
  cover(m, firstRow, tiling.m);
  cover(l, step * tiling.l, tiling.l);
  return llvm::map_to_vector(loops, [&](LoopId loop) {
    return IndexBounds{first[loop].wide(), last[loop].wide()};
  });
}

/// Narrows the steps to those from the first to the last that a mask may leave
/// something of. Each lane tests one step.
void Kernel::skipMaskedSteps() {
  auto softmax = cast<SoftmaxOp>(roles.analyzed->stages[*roles.softmax]);
  ArrayRef<LoopId> loops = roles.getChain().stages[*roles.softmax].loops;
  Values range = b.iterate(
      firstStep, endStep, kWarpThreads, {endStep, firstStep},
      [&](Int base, const Values &known) -> Values {
        Int step = base + b.lane();
        Int open =
            b.ballot((step < endStep) &
                     !b.of(buildIsMasked(b, softmax, getBlock(loops, step))));
        Int lowest =
            b.of(Value(math::CountTrailingZerosOp::create(b, Value(open))));
        Int above =
            b.of(Value(math::CountLeadingZerosOp::create(b, Value(open))));
        Int first = b.of(known[0]), end = b.of(known[1]);
        return {(!open).select(first, first.min(base + lowest)),
                (!open).select(end, base + kWarpThreads - above)};
      });
  endStep = b.of(range[1]);
  firstStep = b.of(range[0]).min(endStep);
}

LogicalResult device::tileChain(RewriterBase &rewriter, ChainOp chain,
                                const Gpu &gpu) {
  llvm::Expected<AnalyzedChain> analyzed = analyzeChain(chain);
  if (!analyzed)
    return emitError(chain.getLoc(), "this chain cannot take a schedule: ")
           << toString(analyzed.takeError());
  FailureOr<GpuPlan> plan = getSchedule(*analyzed, gpu);
  if (failed(plan))
    return failure();
  bool isWgmma = plan->tiling.engine == Engine::Wgmma;
  Roles roles = llvm::cantFail(findRoles(*analyzed));
  if (isWgmma)
    roles = llvm::cantFail(findWgmmaRoles(roles));

  DeviceBuilder b(chain.getLoc(), rewriter);
  b.setInsertionPoint(chain);
  SmallVector<Value> extents = buildExtents(b, *analyzed);
  Kernel kernel(b, roles, extents, plan->tiling, plan->footprint);
  WorkOp work = isWgmma ? emitWgmma(kernel) : emitMma(kernel);
  if (plan->tiling.part)
    work = kernel.merge(work, extents);
  rewriter.replaceOp(chain, work.getResults());
  return success();
}
