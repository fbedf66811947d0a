//===- Reduce.cpp - Reductions of blocks ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With the lanes along a loop of the output, each lane folds its own elements
// in their order. Along a folded loop, each keeps a partial result, and these
// are combined once at the end.
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "braid/Analysis/Stages.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

/// This many registers of results hide the latency of a step.
constexpr int64_t kRegisters = 2;

namespace {
/// Where the loops stand: in each input, then in each output and each start.
struct Place {
  SmallVector<Cursor, 4> cursors;
  Values indices;
};

class ReduceEmitter {
public:
  ReduceEmitter(KernelBuilder &b, ReduceOp op)
      : b(b), op(op), body(op.getRegion().front()), laneLoop(*op.getLanes()),
        count(op.getOuts().size()) {}
  LogicalResult emit();

private:
  Place moved(Place at, unsigned loop, Value steps);
  Values loadStarts(const Place &at, Value mask);
  Values fold(const Place &at, ArrayRef<unsigned> loops, ValueRange carried,
              Value mask);
  Values foldLanes(const Place &at, ValueRange carried);
  void emitAlongOutput(const Place &at);
  void emitAcrossLanes(const Place &at);
  const Cursor &outOf(const Place &at, size_t result) {
    return at.cursors[op.getInputs().size() + result];
  }

  KernelBuilder &b;
  ReduceOp op;
  Block &body;
  unsigned laneLoop;
  size_t count;
  Values extents;
  /// The loops that are folded, other than `laneLoop`.
  SmallVector<unsigned> folded;
};
} // namespace

Place ReduceEmitter::moved(Place at, unsigned loop, Value steps) {
  for (Cursor &cursor : at.cursors)
    cursor = b.advance(cursor, loop, steps);
  at.indices[loop] = steps;
  return at;
}

Values ReduceEmitter::loadStarts(const Place &at, Value mask) {
  Values starts = op.getStarts();
  size_t next = count;
  for (Value &start : starts)
    if (isa<MemRefType>(start.getType()))
      start = b.load(outOf(at, next++), laneLoop, mask);
  return starts;
}

/// Runs `loops` around one step of all lanes. `laneLoop` may be the last.
Values ReduceEmitter::fold(const Place &at, ArrayRef<unsigned> loops,
                           ValueRange carried, Value mask) {
  if (loops.empty()) {
    Values arguments = at.indices;
    for (const Cursor &input :
         ArrayRef(at.cursors).take_front(op.getInputs().size()))
      arguments.push_back(b.load(input, laneLoop, mask));
    llvm::append_range(arguments, carried);
    return llvm::map_to_vector(b.evaluate(body, arguments, mask, laneLoop),
                               [&](Value next) { return b.splat(next); });
  }
  if (loops.front() == laneLoop)
    return foldLanes(at, carried);
  return b.fold(b.index(0), extents[loops.front()], 1, carried,
                [&](Value step, ValueRange sofar) {
                  return fold(moved(at, loops.front(), step),
                              loops.drop_front(), sofar, mask);
                });
}

Values ReduceEmitter::foldLanes(const Place &at, ValueRange carried) {
  Value size = extents[laneLoop];
  Value rest = b.rem(size, b.index(b.lanes)), end = b.sub(size, rest);
  Values partial = b.fold(
      b.index(0), end, b.lanes, carried, [&](Value lane, ValueRange sofar) {
        return fold(moved(at, laneLoop, lane), {}, sofar, nullptr);
      });
  if (isZeroInteger(rest))
    return partial;
  return b.fold(end, size, b.lanes, partial, [&](Value lane, ValueRange sofar) {
    Value mask = b.maskOfFirst(rest);
    Values next = fold(moved(at, laneLoop, lane), {}, sofar, mask);
    for (auto [now, before] : llvm::zip_equal(next, sofar))
      now = b.select(mask, now, before);
    return next;
  });
}

void ReduceEmitter::emitAlongOutput(const Place &row) {
  b.forEachPanel(extents[laneLoop], 1, [&](const Panel &panel) {
    Place at = moved(row, laneLoop, panel.offset);
    Values starts = llvm::map_to_vector(loadStarts(at, panel.lastMask),
                                        [&](Value x) { return b.splat(x); });
    for (auto [result, value] :
         llvm::enumerate(fold(at, folded, starts, panel.lastMask)))
      b.store(value, outOf(at, result), laneLoop, panel.lastMask);
  });
}

void ReduceEmitter::emitAcrossLanes(const Place &at) {
  Values starts = loadStarts(at, nullptr), partial;
  for (size_t result = 0; result < count; ++result)
    partial.push_back(b.splat(
        b.materialize(*arith::getNeutralElement(getCombiner(body, result)))));
  SmallVector<unsigned> loops = folded;
  loops.push_back(laneLoop);
  for (auto [result, lanes] :
       llvm::enumerate(fold(at, loops, partial, nullptr)))
    b.storeScalar(vector::ReductionOp::create(
                      b, *linalg::getCombinerOpKind(getCombiner(body, result)),
                      lanes, starts[result], arith::FastMathFlags::reassoc),
                  outOf(at, result));
}

LogicalResult ReduceEmitter::emit() {
  unsigned rank = op.getRank(), loops = rank + op.getSizes().size();
  Values blocks = op.getInputs();
  llvm::append_range(blocks, op.getOuts());
  for (Value start : op.getStarts())
    if (isa<MemRefType>(start.getType()))
      blocks.push_back(start);
  SmallVector<AffineMap> maps(
      op.getIndexingMaps().getAsValueRange<AffineMapAttr>());
  maps.resize(blocks.size(),
              b.getMultiDimIdentityMap(loops).getSliceMap(0, rank));
  for (auto [block, map] : llvm::zip_equal(blocks, maps))
    if (!KernelBuilder::isAddressable(block, map))
      return failure();
  if (!KernelBuilder::isVectorizable(body) ||
      (laneLoop >= rank && !llvm::all_of(llvm::seq(count), [&](size_t result) {
         return getCombiner(body, result);
       })))
    return failure();

  SmallVector<unsigned> outer;
  for (unsigned loop = 0; loop < loops; ++loop) {
    extents.push_back(loop < rank
                          ? b.createOrFold<memref::DimOp>(op.getOuts()[0], loop)
                          : op.getSizes()[loop - rank]);
    if (loop != laneLoop)
      (loop < rank ? outer : folded).push_back(loop);
  }
  SmallVector<Cursor> cursors;
  for (auto [block, map] : llvm::zip_equal(blocks, maps))
    cursors.push_back(b.cursorAt(block, map));
  b.lanes *= kRegisters;
  b.fitLanes(extents[laneLoop]);
  b.forEachPoint(outer, extents, cursors, Values(loops, b.index(0)),
                 [&](ArrayRef<Cursor> here, const Values &indices) {
                   Place at{llvm::to_vector<4>(here), indices};
                   if (laneLoop < rank)
                     emitAlongOutput(at);
                   else
                     emitAcrossLanes(at);
                 });
  return success();
}

LogicalResult braid::emitReduce(KernelBuilder &b, ReduceOp op) {
  return op.getLanes() ? ReduceEmitter(b, op).emit() : failure();
}
