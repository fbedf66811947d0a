//===- Masks.cpp - Proves that a mask empties a block ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Evaluates the scalar code before a softmax over intervals of indices, at run
// time. Whatever is not understood proves nothing, so the block is computed.
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Masks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using arith::CmpIPredicate;

namespace {
/// Proves facts about one pointwise stage within a block. A fact is an i1 that
/// implies it, or null if nothing is known.
class MaskProver {
public:
  MaskProver(ImplicitLocOpBuilder &b, linalg::GenericOp stage,
             ArrayRef<IndexBounds> block)
      : b(b), stage(stage), loops(stage.getNumLoops()) {
    AffineMap map = stage.getIndexingMapsArray().back();
    for (auto [dim, bounds] : llvm::enumerate(block))
      loops[map.getDimPosition(dim)] = bounds;
  }

  /// The pointwise stage that computes `tensor`, if there is one.
  static linalg::GenericOp getStage(Value tensor) {
    auto op = tensor.getDefiningOp<linalg::GenericOp>();
    bool fits = op && op.getNumResults() == 1 &&
                op.getIndexingMapsArray().back().isPermutation();
    return fits ? op : nullptr;
  }

  Value result() { return stage.getBody()->getTerminator()->getOperand(0); }
  Value isMasked(Value value);

  Value isAlways(Value condition, bool outcome);

private:
  Value compare(arith::CmpIOp op, bool outcome);
  std::optional<IndexBounds> boundsOf(Value value);
  Value inProducer(Value value, function_ref<Value(MaskProver &)> prove);

  Value both(Value x, Value y) {
    return x && y ? b.createOrFold<arith::AndIOp>(x, y) : Value();
  }
  Value either(Value x, Value y) {
    if (x && y)
      return b.createOrFold<arith::OrIOp>(x, y);
    return x ? x : y;
  }

  ImplicitLocOpBuilder &b;
  linalg::GenericOp stage;
  SmallVector<IndexBounds> loops;
};
} // namespace

/// If `value` is an element of another pointwise stage, continues there.
Value MaskProver::inProducer(Value value,
                             function_ref<Value(MaskProver &)> prove) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != stage.getBody())
    return {};
  OpOperand *operand = stage.getMatchingOpOperand(argument);
  AffineMap map = stage.getMatchingIndexingMap(operand);
  linalg::GenericOp producer = getStage(operand->get());
  if (!producer || !map.isProjectedPermutation())
    return {};
  SmallVector<IndexBounds> block;
  for (unsigned dim = 0; dim < map.getNumResults(); ++dim)
    block.push_back(loops[map.getDimPosition(dim)]);
  MaskProver inner(b, producer, block);
  return prove(inner);
}

/// Signed bounds, held in 128 bits so that the arithmetic on them is exact.
std::optional<IndexBounds> MaskProver::boundsOf(Value value) {
  Type wide = b.getIntegerType(128);
  if (!value.getType().isIntOrIndex() || value.getType().isInteger(1) ||
      (isa<IntegerType>(value.getType()) &&
       value.getType().getIntOrFloatBitWidth() > 64))
    return std::nullopt;
  auto widen = [&](Value narrow) -> Value {
    if (narrow.getType().isIndex())
      narrow = arith::IndexCastOp::create(b, b.getI64Type(), narrow);
    return arith::ExtSIOp::create(b, wide, narrow);
  };
  Operation *op = value.getDefiningOp();
  if (auto index = dyn_cast_if_present<linalg::IndexOp>(op))
    return IndexBounds{widen(loops[index.getDim()].first),
                       widen(loops[index.getDim()].last)};
  if (value.getParentBlock() != stage.getBody() ||
      isa_and_present<arith::ConstantOp>(op)) {
    Value same = widen(value.getParentBlock() == stage.getBody()
                           ? b.clone(*op)->getResult(0)
                           : value);
    return IndexBounds{same, same};
  }
  if (!isa_and_present<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp,
                       arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return std::nullopt;

  std::optional<IndexBounds> x = boundsOf(op->getOperand(0)), y = x;
  if (op->getNumOperands() == 2)
    y = boundsOf(op->getOperand(1));
  if (!x || !y)
    return std::nullopt;
  IndexBounds bounds = *x;
  if (isa<arith::AddIOp>(op)) {
    bounds = {arith::AddIOp::create(b, x->first, y->first),
              arith::AddIOp::create(b, x->last, y->last)};
  } else if (isa<arith::SubIOp>(op)) {
    bounds = {arith::SubIOp::create(b, x->first, y->last),
              arith::SubIOp::create(b, x->last, y->first)};
  } else if (isa<arith::MulIOp>(op)) {
    if (y->first != y->last)
      return std::nullopt;
    Value p = arith::MulIOp::create(b, x->first, y->first);
    Value q = arith::MulIOp::create(b, x->last, y->first);
    bounds = {arith::MinSIOp::create(b, p, q), arith::MaxSIOp::create(b, p, q)};
  }

  // Where the value's type would wrap, it may be anything.
  unsigned bits =
      value.getType().isIndex() ? 64 : value.getType().getIntOrFloatBitWidth();
  auto constant = [&](const APInt &limit) -> Value {
    return arith::ConstantOp::create(b,
                                     b.getIntegerAttr(wide, limit.sext(128)));
  };
  Value least = constant(APInt::getSignedMinValue(bits));
  Value most = constant(APInt::getSignedMaxValue(bits));
  Value fits =
      both(arith::CmpIOp::create(b, CmpIPredicate::sge, bounds.first, least),
           arith::CmpIOp::create(b, CmpIPredicate::sle, bounds.last, most));
  return IndexBounds{arith::SelectOp::create(b, fits, bounds.first, least),
                     arith::SelectOp::create(b, fits, bounds.last, most)};
}

Value MaskProver::compare(arith::CmpIOp op, bool outcome) {
  std::optional<IndexBounds> x = boundsOf(op.getLhs());
  std::optional<IndexBounds> y = boundsOf(op.getRhs());
  if (!x || !y)
    return {};
  auto holds = [&](CmpIPredicate predicate, Value lhs, Value rhs) -> Value {
    return arith::CmpIOp::create(b, predicate, lhs, rhs);
  };
  // Among numbers that are not negative, the unsigned order is the signed one.
  auto below = [&](IndexBounds low, IndexBounds high, bool strictly,
                   bool isUnsigned) {
    Value fact = holds(strictly ? CmpIPredicate::slt : CmpIPredicate::sle,
                       low.last, high.first);
    if (!isUnsigned)
      return fact;
    Value zero =
        arith::ConstantOp::create(b, b.getZeroAttr(low.first.getType()));
    return both(fact, holds(CmpIPredicate::sge, low.first, zero));
  };
  CmpIPredicate predicate =
      outcome ? op.getPredicate() : arith::invertPredicate(op.getPredicate());
  bool isUnsigned = predicate >= CmpIPredicate::ult;
  switch (predicate) {
  case CmpIPredicate::eq:
    return both(below(*x, *y, false, false), below(*y, *x, false, false));
  case CmpIPredicate::ne:
    return either(below(*x, *y, true, false), below(*y, *x, true, false));
  case CmpIPredicate::slt:
  case CmpIPredicate::ult:
    return below(*x, *y, true, isUnsigned);
  case CmpIPredicate::sle:
  case CmpIPredicate::ule:
    return below(*x, *y, false, isUnsigned);
  case CmpIPredicate::sgt:
  case CmpIPredicate::ugt:
    return below(*y, *x, true, isUnsigned);
  case CmpIPredicate::sge:
  case CmpIPredicate::uge:
    return below(*y, *x, false, isUnsigned);
  }
  llvm_unreachable("unknown predicate");
}

Value MaskProver::isAlways(Value condition, bool outcome) {
  Operation *op = condition.getDefiningOp();
  if (auto cmp = dyn_cast_if_present<arith::CmpIOp>(op))
    return compare(cmp, outcome);
  if (isa_and_present<arith::AndIOp, arith::OrIOp>(op)) {
    Value x = isAlways(op->getOperand(0), outcome);
    Value y = isAlways(op->getOperand(1), outcome);
    return isa<arith::AndIOp>(op) == outcome ? both(x, y) : either(x, y);
  }
  if (isa_and_present<arith::XOrIOp>(op) &&
      matchPattern(op->getOperand(1), m_One()))
    return isAlways(op->getOperand(0), !outcome);
  if (matchPattern(condition, m_Constant()))
    return matchPattern(condition, m_One()) == outcome
               ? arith::ConstantOp::create(b, b.getBoolAttr(true))
               : Value();
  return inProducer(condition, [&](MaskProver &inner) {
    return inner.isAlways(inner.result(), outcome);
  });
}

Value MaskProver::isMasked(Value value) {
  if (matchPattern(value, m_NegInfFloat()))
    return arith::ConstantOp::create(b, b.getBoolAttr(true));
  Operation *op = value.getDefiningOp();
  if (auto select = dyn_cast_if_present<arith::SelectOp>(op)) {
    Value ifTrue = isMasked(select.getTrueValue());
    Value ifFalse = isMasked(select.getFalseValue());
    Value fact = both(ifTrue, ifFalse);
    if (ifTrue)
      fact = either(fact, both(ifTrue, isAlways(select.getCondition(), true)));
    if (ifFalse)
      fact =
          either(fact, both(ifFalse, isAlways(select.getCondition(), false)));
    return fact;
  }
  if (isa_and_present<arith::AddFOp>(op)) {
    Value lhs = isMasked(op->getOperand(0));
    return either(lhs, isMasked(op->getOperand(1)));
  }
  if (isa_and_present<arith::ExtFOp, arith::TruncFOp>(op))
    return isMasked(op->getOperand(0));
  APFloat factor(0.0);
  if (isa_and_present<arith::MulFOp, arith::DivFOp>(op) &&
      matchPattern(op->getOperand(1), m_ConstantFloat(&factor)) &&
      factor.isFiniteNonZero() && !factor.isNegative())
    return isMasked(op->getOperand(0));
  return inProducer(
      value, [](MaskProver &inner) { return inner.isMasked(inner.result()); });
}

static Value prove(ImplicitLocOpBuilder &b, SoftmaxOp softmax,
                   ArrayRef<IndexBounds> block) {
  linalg::GenericOp stage = MaskProver::getStage(softmax.getInput());
  if (!stage)
    return {};
  MaskProver prover(b, stage, block);
  return prover.isMasked(prover.result());
}

bool braid::hasIndexMask(SoftmaxOp softmax) {
  // Attempt the proof in a block that is thrown away.
  Block scratch;
  ImplicitLocOpBuilder b(softmax.getLoc(), softmax.getContext());
  b.setInsertionPointToEnd(&scratch);
  Value any = scratch.addArgument(b.getIndexType(), softmax.getLoc());
  SmallVector<IndexBounds> block(softmax.getType().getRank(), {any, any});
  return prove(b, softmax, block) != nullptr;
}

Value braid::buildIsAlways(ImplicitLocOpBuilder &b, Operation *stage,
                           Value condition, bool outcome,
                           ArrayRef<IndexBounds> block) {
  linalg::GenericOp generic = MaskProver::getStage(stage->getResult(0));
  return generic ? MaskProver(b, generic, block).isAlways(condition, outcome)
                 : Value();
}

Value braid::buildIsMasked(ImplicitLocOpBuilder &b, SoftmaxOp softmax,
                           ArrayRef<IndexBounds> block) {
  Value fact = prove(b, softmax, block);
  return fact ? fact : arith::ConstantOp::create(b, b.getBoolAttr(false));
}

std::optional<double> braid::getConstantFloat(Value value) {
  APFloat constant(0.0);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant.convertToDouble();
}
