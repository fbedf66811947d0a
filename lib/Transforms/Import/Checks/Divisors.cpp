//===- Divisors.cpp - Integer divisions that would trap -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Dialect/Rewriting.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IntegerSet.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

constexpr StringLiteral kUndefined = "an undefined result";

static bool isSignedQuotient(Operation *op) {
  return isa<arith::DivSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp,
             index::DivSOp, index::CeilDivSOp, index::FloorDivSOp,
             index::RemSOp>(op);
}

static bool isDivision(Operation *op) {
  return isSignedQuotient(op) ||
         isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemSIOp, arith::RemUIOp,
             index::DivUOp, index::CeilDivUOp, index::RemUOp>(op);
}

static unsigned getBits(Operation *op) {
  return ConstantIntRanges::getStorageBitwidth(op->getResult(0).getType());
}

static bool mayDivideByZero(RangeAnalysis &ranges, Operation *op) {
  return isDivision(op) &&
         ranges.canEqual(op->getOperand(1), APInt::getZero(getBits(op)));
}

static bool mayOverflow(RangeAnalysis &ranges, Operation *op) {
  return isSignedQuotient(op) &&
         ranges.canEqual(op->getOperand(1), APInt::getAllOnes(getBits(op))) &&
         ranges.canEqual(op->getOperand(0),
                         APInt::getSignedMinValue(getBits(op)));
}

static bool mayInvertZero(RangeAnalysis &ranges, Operation *op) {
  return isa<math::IPowIOp>(op) &&
         ranges.get(op->getOperand(1)).smin().isNegative() &&
         ranges.canEqual(op->getOperand(0), APInt::getZero(getBits(op)));
}

void checks::exposeDivisions(Operation *root) {
  SetVector<Operation *> named;
  SmallVector<Operation *> onTensors;
  RangeAnalysis ranges;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (mayDivideByZero(ranges, op) || mayOverflow(ranges, op) ||
        mayInvertZero(ranges, op)) {
      if (isa<TensorType>(op->getResult(0).getType()))
        onTensors.push_back(op);
      else if (isa<linalg::LinalgOp>(op->getParentOp()))
        named.insert(op->getParentOp());
    }
    return isa<WorkOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  llvm::for_each(named, generalizeWithAttributes);
  applyTo(onTensors, linalg::populateElementwiseToLinalgConversionPatterns);
}

/// Requires that `divisor` compares to zero as `predicate` says, before the
/// loops in which it stays the same.
static void requireDivisor(Checker &b, Predicate predicate, Value divisor,
                           StringRef detail) {
  OpBuilder::InsertionGuard guard(b);
  Progression once{divisor, {}};
  leaveLoops(b, once, /*size=*/nullptr);
  unsigned bits = ConstantIntRanges::getStorageBitwidth(divisor.getType());
  Value taken = b.isTaken(once);
  divisor = b.createOrFold<arith::SelectOp>(
      taken, once.first, b.constantLike(divisor, APInt(bits, 1)));
  b.require(
      b.compare(predicate, divisor, b.constantLike(divisor, APInt(bits, 0))),
      kUndefined, detail);
}

static void requirePositive(Checker &b, OpFoldResult number) {
  if (getConstantIntValue(number).value_or(0) <= 0)
    requireDivisor(b, Predicate::sgt, b.valueOf(number),
                   "a divisor is not positive");
}

/// An affine expression may divide by a symbol.
static void checkAffine(Checker &b, ArrayRef<AffineExpr> exprs,
                        unsigned numDims, ValueRange operands) {
  for (AffineExpr expr : exprs)
    expr.walk([&](AffineExpr part) {
      auto binary = dyn_cast<AffineBinaryOpExpr>(part);
      if (!binary || part.getKind() == AffineExprKind::Add ||
          part.getKind() == AffineExprKind::Mul)
        return;
      auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
      if (!constant || constant.getValue() <= 0)
        requirePositive(b,
                        affine::expandAffineExpr(b, b.getLoc(), binary.getRHS(),
                                                 operands.take_front(numDims),
                                                 operands.drop_front(numDims)));
    });
}

static void checkAffine(Checker &b, Operation *op) {
  auto checkMap = [&](AffineMap map, ValueRange operands) {
    checkAffine(b, map.getResults(), map.getNumDims(), operands);
  };
  llvm::TypeSwitch<Operation *>(op)
      .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp,
            affine::AffineReadOpInterface, affine::AffineWriteOpInterface>(
          [&](auto op) { checkMap(op.getAffineMap(), op.getMapOperands()); })
      .Case([&](affine::AffineForOp op) {
        checkMap(op.getLowerBoundMap(), op.getLowerBoundOperands());
        checkMap(op.getUpperBoundMap(), op.getUpperBoundOperands());
      })
      .Case([&](affine::AffineParallelOp op) {
        checkMap(op.getLowerBoundsMap(), op.getLowerBoundsOperands());
        checkMap(op.getUpperBoundsMap(), op.getUpperBoundsOperands());
      })
      .Case([&](affine::AffineIfOp op) {
        IntegerSet set = op.getIntegerSet();
        checkAffine(b, set.getConstraints(), set.getNumDims(),
                    op.getOperands());
      })
      .Case([&](affine::AffineDelinearizeIndexOp op) {
        // It divides by products of all sizes but the outermost.
        Value count = b.index(1);
        SmallVector<OpFoldResult> basis = op.getPaddedBasis();
        for (OpFoldResult size : llvm::drop_begin(basis)) {
          requirePositive(b, size);
          count = b.product(count, b.valueOf(size));
        }
        b.requireSize(count);
      });
}

/// A loop's count is its length over its step. Its variable must not wrap
/// around in the last step, or the loop would go on with indices that nothing
/// checked.
static void checkSteps(Checker &b, LoopLikeOpInterface loop) {
  auto steps = loop.getLoopSteps().value_or(SmallVector<OpFoldResult>());
  auto ends = loop.getLoopUpperBounds().value_or(SmallVector<OpFoldResult>());
  if (auto op = dyn_cast<affine::AffineForOp>(*loop); op && ends.empty())
    ends.push_back(b.createOrFold<affine::AffineMinOp>(
        op.getUpperBoundMap(), op.getUpperBoundOperands()));
  auto op = dyn_cast<scf::ForOp>(*loop);
  bool isUnsigned = op && op.getUnsignedCmp();
  for (auto [given, limit] : llvm::zip(steps, ends)) {
    if (isOneInteger(given))
      continue;
    Value step = getValueOrCreateConstantIndexOp(b, b.getLoc(), given);
    Value end = getValueOrCreateConstantIndexOp(b, b.getLoc(), limit);
    requireDivisor(b, isUnsigned ? Predicate::ne : Predicate::sgt, step,
                   "the step is not positive");
    unsigned bits = ConstantIntRanges::getStorageBitwidth(step.getType());
    Value pastLast =
        b.constantLike(step, isUnsigned ? APInt::getZero(bits)
                                        : APInt::getSignedMinValue(bits));
    b.require(b.compare(isUnsigned ? Predicate::ule : Predicate::sle, end,
                        b.sub(pastLast, step)),
              kUndefined, "a step past the bound overflows");
  }
}

void checks::checkDivisors(Checker &b, Operation *op) {
  checkAffine(b, op);
  if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
    checkSteps(b, loop);
  if (op->getNumResults() != 1 || isa<TensorType>(op->getResult(0).getType()))
    return;

  auto compare = [&](unsigned operand, Predicate predicate,
                     const APInt &number) {
    Value value = op->getOperand(operand);
    return b.compare(predicate, value, b.constantLike(value, number));
  };
  if (mayDivideByZero(b.ranges, op))
    requireDivisor(b, Predicate::ne, op->getOperand(1), "a division by zero");
  if (mayOverflow(b.ranges, op)) {
    Value lhs =
        compare(0, Predicate::ne, APInt::getSignedMinValue(getBits(op)));
    Value rhs = compare(1, Predicate::ne, APInt::getAllOnes(getBits(op)));
    b.require(b.createOrFold<arith::OrIOp>(lhs, rhs), kUndefined,
              "the lowest integer over -1 overflows");
  }
  if (mayInvertZero(b.ranges, op)) {
    Value lhs = compare(0, Predicate::ne, APInt::getZero(getBits(op)));
    Value rhs = compare(1, Predicate::sge, APInt::getZero(getBits(op)));
    b.require(b.createOrFold<arith::OrIOp>(lhs, rhs), kUndefined,
              "zero to a negative power");
  }
}
