//===- Softmax.cpp - One block of an online softmax -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

namespace {
/// The positions of the operands among the cursors.
enum : uint8_t { kScores, kMax, kSum, kDecay };
} // namespace

/// `max` unless `score` is larger. A NaN is passed over, and reaches the result
/// through its exponential. On x86 this is one instruction, unlike `maxnumf`.
static Value larger(KernelBuilder &b, Value score, Value max) {
  return b.select(
      arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, score, max), score,
      max);
}

static Value weigh(KernelBuilder &b, Value score, Value max) {
  return buildExp(b, arith::SubFOp::create(b, score, max),
                  /*notPositive=*/true);
}

/// Each lane is a row of its own, so nothing crosses lanes.
static void emitRowsInLanes(KernelBuilder &b, ArrayRef<Cursor> at,
                            unsigned keyLoop, Value keys, unsigned laneLoop,
                            const Panel &panel) {
  auto place = [&](unsigned operand, int64_t vector) {
    return b.advance(at[operand], laneLoop,
                     b.add(panel.offset, b.index(vector * b.lanes)));
  };
  auto each = [&](function_ref<Value(int64_t, Value)> compute) {
    Values results;
    for (int64_t vector = 0; vector < panel.vectors; ++vector)
      results.push_back(compute(vector, panel.maskOf(vector)));
    return results;
  };
  auto score = [&](int64_t vector, Value key) {
    return b.advance(place(kScores, vector), keyLoop, key);
  };

  Values old = each([&](int64_t v, Value mask) {
    return b.loadVector(place(kMax, v), mask);
  });
  Values max = b.fold(b.index(0), keys, 1, old, [&](Value key, ValueRange x) {
    return each([&](int64_t v, Value mask) {
      return larger(b, b.loadVector(score(v, key), mask), x[v]);
    });
  });
  // The block's own sum starts at zero, so that rounding errors grow with the
  // block's length and the number of blocks, not with their product.
  Values zeros(panel.vectors, b.splat(getElementTypeOrSelf(max[0]), 0));
  Values sum = b.fold(b.index(0), keys, 1, zeros, [&](Value key, ValueRange x) {
    return each([&](int64_t v, Value mask) -> Value {
      Value weight = weigh(b, b.loadVector(score(v, key), mask), max[v]);
      b.storeVector(weight, score(v, key), mask);
      return arith::AddFOp::create(b, x[v], weight);
    });
  });
  for (int64_t v = 0; v < panel.vectors; ++v) {
    Value mask = panel.maskOf(v), decay = weigh(b, old[v], max[v]);
    Value before = b.loadVector(place(kSum, v), mask);
    b.storeVector(vector::FMAOp::create(b, before, decay, sum[v]),
                  place(kSum, v), mask);
    b.storeVector(decay, place(kDecay, v), mask);
    b.storeVector(max[v], place(kMax, v), mask);
  }
}

/// One row, whose keys run along the lanes.
static void emitKeysInLanes(KernelBuilder &b, ArrayRef<Cursor> at,
                            unsigned keyLoop, Value keys) {
  Value rest = b.mapChoices(
      keys, [&](Value size) { return b.rem(size, b.index(b.lanes)); });
  Value end = b.sub(keys, rest);
  // Lanes past the tail keep what they had.
  auto reduce = [&](Value start,
                    function_ref<Value(const Cursor &, Value, Value)> update) {
    auto pass = [&](Value from, Value to, Value sofar, Value mask) {
      return b.fold(from, to, b.lanes, sofar, [&](Value key, ValueRange x) {
        Value next = update(b.advance(at[kScores], keyLoop, key), mask, x[0]);
        return Values{mask ? b.select(mask, next, x[0]) : next};
      })[0];
    };
    Value result = pass(b.index(0), end, start, nullptr);
    return isZeroInteger(rest) ? result
                               : pass(end, keys, result, b.maskOfFirst(rest));
  };

  Value old = b.splat(b.loadScalar(at[kMax]));
  Value max = vector::ReductionOp::create(
      b, vector::CombiningKind::MAXNUMF,
      reduce(old,
             [&](const Cursor &scores, Value mask, Value sofar) {
               return larger(b, b.loadVector(scores, mask), sofar);
             }),
      arith::FastMathFlags::nnan);
  Value maxes = b.splat(max);
  Value sum = vector::ReductionOp::create(
      b, vector::CombiningKind::ADD,
      reduce(b.splat(max.getType(), 0),
             [&](const Cursor &scores, Value mask, Value sofar) -> Value {
               Value weight = weigh(b, b.loadVector(scores, mask), maxes);
               b.storeVector(weight, scores, mask);
               return arith::AddFOp::create(b, sofar, weight);
             }),
      arith::FastMathFlags::reassoc);
  Value decay = vector::ExtractOp::create(b, weigh(b, old, maxes), 0);
  Value before = arith::MulFOp::create(b, b.loadScalar(at[kSum]), decay);
  b.storeScalar(arith::AddFOp::create(b, before, sum), at[kSum]);
  b.storeScalar(decay, at[kDecay]);
  b.storeScalar(max, at[kMax]);
}

LogicalResult braid::emitSoftmaxStep(KernelBuilder &b, SoftmaxStepOp op) {
  MemRefType type = op.getScores().getType();
  unsigned keyLoop = op.getDimension(), last = type.getRank() - 1;
  AffineMap all = b.getMultiDimIdentityMap(type.getRank());
  AffineMap row = all.dropResult(keyLoop);
  SmallVector<AffineMap> maps = {all, row, row, row};
  if (!type.getElementType().isF32() && !type.getElementType().isF64())
    return failure();
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    if (!KernelBuilder::isVectorizable(block, map, last))
      return failure();

  Values extents = b.extentsOf(op->getOperands(), maps);
  SmallVector<Cursor> cursors;
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    cursors.push_back(b.cursorAt(block, map));
  SmallVector<unsigned> outer;
  for (unsigned loop = 0; loop < last; ++loop)
    if (loop != keyLoop)
      outer.push_back(loop);
  // Each vector keeps a maximum and a sum in registers, beside the constants of
  // the exponential.
  int64_t widest = std::max<int64_t>(b.machine.vectorRegisters / 8, 1);
  b.forEachPoint(
      outer, extents, cursors, Values(extents.size()),
      [&](ArrayRef<Cursor> at, const Values &) {
        if (keyLoop == last)
          return emitKeysInLanes(b, at, keyLoop, extents[keyLoop]);
        b.forEachPanel(extents[last], widest, [&](const Panel &panel) {
          emitRowsInLanes(b, at, keyLoop, extents[keyLoop], last, panel);
        });
      });
  return success();
}
