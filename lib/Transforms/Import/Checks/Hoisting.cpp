//===- Hoisting.cpp - One check for all iterations of a loop --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An assertion in a loop keeps it from being fused or vectorised. An index that
// moves by the same stride in each iteration needs only its ends checked:
//
//   scf.for %i = 0 to %n {             cf.assert %n == 0 or %start >= 0
//     %j = %start + 2 * %i             cf.assert %n == 0 or
//     memref.load %x[%j]                         %start + 2 * (%n - 1) < size
//   }                                  scf.for ...
//
// The ends are computed without overflow. That refuses no index that the loop
// would wrap back into range, as two neighbours in range fix the stride.

#include "Checker.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

/// An index that takes more ops than this in a row is checked where it is.
constexpr unsigned kMostDepth = 64;

namespace {
/// An index in the first iteration, then its stride in each loop of one op.
/// It is empty if the index is not linear in those loops.
using Linear = SmallVector<Value>;

/// Restates the values in the body of `loop`, with ops that are built before
/// it.
class LoopView {
public:
  LoopView(Checker &b, Operation *loop) : b(b), loop(loop) {}

  /// Fails if `loop` is not an op that runs its body for a box of iterations.
  LogicalResult findLoops();
  /// `value` if it is the same in all iterations, and else null.
  Value getInvariant(Value value, unsigned depth = 0);
  Linear getLinear(Value value, unsigned depth = 0);

  SmallVector<Value> counts;

private:
  void addLoop(Value variable, Value first, Value end, Value step);
  Linear derive(Operation *op, unsigned depth);
  Linear constant(Value value);
  Linear combine(const Linear &lhs, const Linear &rhs,
                 function_ref<Value(Value, Value)> combiner);
  Linear scale(Linear index, Value factor);

  Checker &b;
  Operation *loop;
  size_t numLoops = 0;
  DenseMap<Value, Value> invariants;
  DenseMap<Value, Linear> linears;
};
} // namespace

Linear LoopView::constant(Value value) {
  Linear result(1 + numLoops, b.index(0));
  result.front() = b.valueOf(value);
  return result;
}

void LoopView::addLoop(Value variable, Value first, Value end, Value step) {
  Value one = b.index(1);
  // The step is checked, but no analysis would know.
  Value stride = b.createOrFold<arith::MaxSIOp>(step, one);
  Value count = b.add(
      b.createOrFold<arith::DivUIOp>(b.sub(b.sub(end, first), one), stride),
      one);
  Value runs = b.compare(Predicate::slt, first, end);
  counts.push_back(b.createOrFold<arith::SelectOp>(runs, count, b.index(0)));
  (linears[variable] = constant(first))[counts.size()] = step;
}

LogicalResult LoopView::findLoops() {
  if (auto op = dyn_cast<linalg::LinalgOp>(loop)) {
    numLoops = op.getNumLoops();
    counts = b.getExtents(op);
    for (OpOperand *input : op.getDpsInputOperands())
      if (op.isScalar(input))
        invariants[op.getMatchingBlockArgument(input)] = input->get();
    return success();
  }

  if (auto op = dyn_cast<affine::AffineForOp>(loop)) {
    numLoops = 1;
    Value first = b.createOrFold<affine::AffineMaxOp>(
        op.getLowerBoundMap(), op.getLowerBoundOperands());
    Value end = b.createOrFold<affine::AffineMinOp>(op.getUpperBoundMap(),
                                                    op.getUpperBoundOperands());
    addLoop(op.getInductionVar(), first, end, b.index(op.getStepAsInt()));
    return success();
  }

  if (!isa<scf::ForOp, scf::ForallOp, scf::ParallelOp>(loop))
    return failure();
  if (auto op = dyn_cast<scf::ForOp>(loop);
      op && (op.getUnsignedCmp() || !op.getStep().getType().isIndex()))
    return failure();
  auto op = cast<LoopLikeOpInterface>(loop);
  SmallVector<Value> variables = *op.getLoopInductionVars();
  SmallVector<OpFoldResult> firsts = *op.getLoopLowerBounds(),
                            ends = *op.getLoopUpperBounds(),
                            steps = *op.getLoopSteps();
  numLoops = variables.size();
  for (auto [i, variable] : llvm::enumerate(variables)) {
    Value first = b.valueOf(firsts[i]), end = b.valueOf(ends[i]);
    addLoop(variable, first, end, b.valueOf(steps[i]));
  }
  return success();
}

/// Whether `op` is harmless before a loop that does not run. Upstream says so
/// of a look-up in a tensor, too, and of an affine division by a symbol.
static bool canRunEarly(Operation *op) {
  if (auto map = op->getAttrOfType<AffineMapAttr>("map"))
    if (!llvm::all_of(map.getValue().getResults(),
                      [](AffineExpr expr) { return expr.isPureAffine(); }))
      return false;
  return isPure(op) &&
         (isa_and_present<arith::ArithDialect>(op->getDialect()) ||
          isa<ShapedDimOpInterface, affine::AffineApplyOp, affine::AffineMinOp,
              affine::AffineMaxOp>(op));
}

Value LoopView::getInvariant(Value value, unsigned depth) {
  if (!loop->isAncestor(value.getParentRegion()->getParentOp()))
    return value;
  Operation *op = value.getDefiningOp();
  if (!invariants.try_emplace(value).second || !op || !canRunEarly(op) ||
      depth == kMostDepth)
    return invariants[value];
  IRMapping operands;
  for (Value operand : op->getOperands()) {
    Value outside = getInvariant(operand, depth + 1);
    if (!outside)
      return nullptr;
    operands.map(operand, outside);
  }
  b.clone(*op, operands);
  return invariants[value] = operands.lookup(value);
}

Linear LoopView::combine(const Linear &lhs, const Linear &rhs,
                         function_ref<Value(Value, Value)> combiner) {
  Linear result;
  for (auto [left, right] : llvm::zip(lhs, rhs))
    result.push_back(combiner(left, right));
  return result;
}

Linear LoopView::scale(Linear index, Value factor) {
  factor = b.valueOf(factor);
  for (Value &part : index)
    part = b.mul(part, factor);
  return index;
}

Linear LoopView::derive(Operation *op, unsigned depth) {
  auto operand = [&](unsigned i) {
    return getLinear(op->getOperand(i), depth + 1);
  };
  auto add = [&](Value lhs, Value rhs) { return b.add(lhs, rhs); };
  auto both = [&](unsigned first, function_ref<Value(Value, Value)> combiner) {
    Linear lhs = operand(first);
    return combine(lhs, operand(first + 1), combiner);
  };
  return TypeSwitch<Operation *, Linear>(op)
      .Case([&](linalg::IndexOp index) {
        Linear result = constant(b.index(0));
        result[1 + index.getDim()] = b.index(1);
        return result;
      })
      .Case<arith::IndexCastOp, arith::IndexCastUIOp>(
          [&](auto) { return operand(0); })
      .Case([&](arith::AddIOp) { return both(0, add); })
      .Case([&](arith::SubIOp) {
        return both(0, [&](Value lhs, Value rhs) { return b.sub(lhs, rhs); });
      })
      .Case([&](arith::MulIOp) {
        for (unsigned side : {0, 1})
          if (Value factor = getInvariant(op->getOperand(side)))
            return scale(operand(1 - side), factor);
        return Linear();
      })
      .Case([&](arith::SelectOp select) {
        // Frontends wrap negative indices around even where there are none.
        if (std::optional<APInt> known =
                b.ranges.get(select.getCondition()).getConstantValue())
          return operand(known->isZero() ? 2 : 1);
        Value condition = getInvariant(select.getCondition());
        if (!condition)
          return Linear();
        return both(1, [&](Value lhs, Value rhs) {
          return b.createOrFold<arith::SelectOp>(condition, lhs, rhs);
        });
      })
      .Case([&](affine::AffineApplyOp apply) {
        auto factors =
            getCoefficients(apply.getMap().getResult(0), apply.getMap());
        if (!factors)
          return Linear();
        Linear total = constant(b.index(factors->pop_back_val()));
        for (auto [i, factor] : llvm::enumerate(*factors)) {
          if (factor == 0)
            continue;
          Linear term = operand(i);
          total = combine(total, scale(term, b.index(factor)), add);
        }
        return total;
      })
      .Default(Linear());
}

Linear LoopView::getLinear(Value value, unsigned depth) {
  // A narrower type wraps around sooner than an index.
  if (!value.getType().isIndex() && !value.getType().isSignlessInteger(64))
    return {};
  if (linears.contains(value) || depth == kMostDepth)
    return linears.lookup(value);
  Linear result;
  if (Value invariant = getInvariant(value))
    result = constant(invariant);
  else if (Operation *op = value.getDefiningOp())
    result = derive(op, depth);
  return linears[value] = result;
}

/// Restates `indices` and `size` before `loop`, which is where `b` is.
static LogicalResult leaveLoop(Checker &b, Operation *loop,
                               Progression &indices, Value *size) {
  LoopView view(b, loop);
  if (failed(view.findLoops()))
    return failure();
  Progression outside;
  SmallVector<Value> strides;
  if (!size) {
    outside.first = view.getInvariant(indices.first);
    strides.assign(view.counts.size(), b.index(0));
  } else if (Linear first = view.getLinear(indices.first); !first.empty()) {
    outside.first = first.front();
    strides.assign(first.begin() + 1, first.end());
  }
  Value sizeOutside = size ? view.getInvariant(*size) : nullptr;
  if (!outside.first || (size && !sizeOutside))
    return failure();
  for (auto [count, stride] : indices.steps) {
    outside.steps.push_back(
        {view.getInvariant(count), view.getInvariant(stride)});
    if (!outside.steps.back().count || !outside.steps.back().stride)
      return failure();
  }
  for (auto [count, stride] : llvm::zip_equal(view.counts, strides))
    outside.steps.push_back({count, stride});
  indices = outside;
  if (size)
    *size = sizeOutside;
  return success();
}

void checks::leaveLoops(Checker &b, Progression &indices, Value *size) {
  for (;;) {
    OpBuilder::InsertPoint inside = b.saveInsertionPoint();
    Operation *loop = inside.getBlock()->getParentOp();
    if (!isa<linalg::LinalgOp, LoopLikeOpInterface>(loop))
      return;
    b.setInsertionPoint(loop);
    if (failed(leaveLoop(b, loop, indices, size)))
      return b.restoreInsertionPoint(inside);
  }
}
