//===- DefineArithmetic.cpp - A value where LLVM has poison ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// LLVM may take poison for another number at each use, so an index that came
// from it could pass its check and then reach outside the operand.

#include "../Lowering.h"

#include "braid/Analysis/Ranges.h"
#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Rewriting.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace braid {
#define GEN_PASS_DEF_BRAIDDEFINEARITHMETIC
#include "braid/Conversion/Passes.h.inc"

namespace {
/// Builds before an op, and can override its result. The op stays, as a select
/// passes on no poison from the side that it does not take.
class Definer : public ImplicitLocOpBuilder {
public:
  explicit Definer(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), result(op->getResult(0)),
        bits(ConstantIntRanges::getStorageBitwidth(result.getType())) {}

  Value number(const APInt &value) {
    return buildInteger(*this, result.getType(), value);
  }
  Value number(int64_t value) {
    return number(APInt(bits, value, value < 0, /*implicitTrunc=*/true));
  }
  void override(Value condition, const APInt &value) {
    Value special = number(value);
    InsertionGuard guard(*this);
    setInsertionPointAfterValue(result);
    auto choice = arith::SelectOp::create(*this, condition, special, result);
    result.replaceAllUsesExcept(choice, choice);
  }

  Value result;
  unsigned bits;
};
} // namespace

/// A float that is out of range gives the nearest integer, and NaN gives zero.
static void saturate(Operation *op, bool isSigned) {
  Definer b(op);
  Value input = op->getOperand(0);
  auto compare = [&](CmpFPredicate predicate, const APInt &integer) -> Value {
    APFloat limit(
        cast<FloatType>(getElementTypeOrSelf(input)).getFloatSemantics());
    limit.convertFromAPInt(integer, isSigned, APFloat::rmTowardZero);
    return arith::CmpFOp::create(
        b, predicate, input,
        createScalarOrSplatConstant(b, b.getLoc(), input.getType(), limit));
  };
  APInt least =
      isSigned ? APInt::getSignedMinValue(b.bits) : APInt::getZero(b.bits);
  b.override(compare(CmpFPredicate::OLT, least), least);
  b.override(compare(CmpFPredicate::OGT, ~least), ~least);
  b.override(arith::CmpFOp::create(b, CmpFPredicate::UNO, input, input),
             APInt::getZero(b.bits));
}

/// A shift by the width or more moves all bits out.
static void limitShift(Operation *op, RangeAnalysis &ranges) {
  Definer b(op);
  Value amount = op->getOperand(1);
  if (ranges.get(amount).umax().ult(b.bits))
    return;
  Value last = b.number(b.bits - 1);
  if (isa<arith::ShRSIOp, index::ShrSOp>(op))
    op->setOperand(1, arith::MinUIOp::create(b, amount, last));
  else
    b.override(arith::CmpIOp::create(b, CmpIPredicate::ugt, amount, last),
               APInt::getZero(b.bits));
}

/// The remainder by -1 is that by 1, but x86 traps on it for the lowest
/// integer.
static void avoidMinusOne(arith::RemSIOp op, RangeAnalysis &ranges) {
  Definer b(op);
  if (!ranges.canEqual(op.getRhs(), APInt::getAllOnes(b.bits)))
    return;
  Value traps =
      arith::CmpIOp::create(b, CmpIPredicate::eq, op.getRhs(), b.number(-1));
  op.getRhsMutable().assign(
      arith::SelectOp::create(b, traps, b.number(1), op.getRhs()));
}

/// Upstream's expansion of this op swaps the bounds.
static void expand(math::ClampFOp op) {
  IRRewriter rewriter(op);
  Value raised = arith::MaximumFOp::create(rewriter, op.getLoc(), op.getValue(),
                                           op.getMin());
  rewriter.replaceOpWithNewOp<arith::MinimumFOp>(op, raised, op.getMax());
}

static void expand(math::IsNormalOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value size = math::AbsFOp::create(b, op.getOperand());
  auto compare = [&](CmpFPredicate predicate, const APFloat &limit) -> Value {
    return arith::CmpFOp::create(
        b, predicate, size,
        createScalarOrSplatConstant(b, b.getLoc(), size.getType(), limit));
  };
  const llvm::fltSemantics &type =
      cast<FloatType>(getElementTypeOrSelf(size)).getFloatSemantics();
  Value isFinite = compare(CmpFPredicate::OLE, APFloat::getLargest(type));
  Value isLarge =
      compare(CmpFPredicate::OGE, APFloat::getSmallestNormalized(type));
  IRRewriter(op).replaceOpWithNewOp<arith::AndIOp>(op, isFinite, isLarge);
}

namespace {
struct DefineArithmetic : impl::BraidDefineArithmeticBase<DefineArithmetic> {
  void runOnOperation() override {
    getOperation()->walk([](math::ClampFOp op) { expand(op); });
    getOperation()->walk([](math::IsNormalOp op) { expand(op); });
    expandNarrowFloats(getOperation());
    RangeAnalysis ranges;
    getOperation()->walk([&](Operation *op) {
      if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
        saturate(op, isa<arith::FPToSIOp>(op));
      else if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp, index::ShlOp,
                   index::ShrSOp, index::ShrUOp>(op))
        limitShift(op, ranges);
      else if (auto remainder = dyn_cast<arith::RemSIOp>(op))
        avoidMinusOne(remainder, ranges);
    });
  }
};
} // namespace
} // namespace braid
