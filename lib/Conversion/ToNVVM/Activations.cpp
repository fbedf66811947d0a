//===- Activations.cpp - Activations without a division -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Activations.h"

#include "braid/Analysis/Masks.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

// Minimax fits, lowest power first. The first is of log2(1 - erf(t)) / t, and
// gives erf to 2e-8; it stays negative for all larger t. The others are of
// f(x) / x in x^2, below `kSmall`, to a relative 1e-8.
constexpr double kErfTail[] = {-1.62790859,    -0.918416393,    -0.148481616,
                               0.0282536836,   -0.000774632749, -0.00148943964,
                               0.000445507005, -4.53585172e-05};
constexpr double kSmallErf[] = {1.12837916, -0.376125126, 0.112809915,
                                -0.0266469735, 0.0045123376};
constexpr double kSmallTanh[] = {
    1, -0.333332833, 0.133316888, -0.0537686935, 0.0207535885, -0.00585211848};
constexpr double kSmall = 0.6;

static Value evaluate(DeviceBuilder &b, ArrayRef<double> coefficients,
                      Value x) {
  Value sum = b.real(x.getType(), coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = b.fma(sum, x, b.real(x.getType(), coefficient));
  return sum;
}

/// Zero where the result would be subnormal.
static Value invert(DeviceBuilder &b, Value x) {
  return NVVM::RcpApproxFtzF32Op::create(b, x.getType(), x);
}

/// Whether all users of `value`, after any casts, satisfy `matches`.
static bool onlyFeeds(Value value, function_ref<bool(Operation *)> matches) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    return isa<arith::ExtFOp, arith::TruncFOp>(user)
               ? onlyFeeds(user->getResult(0), matches)
               : matches(user);
  });
}

Value braid::buildSigmoidal(DeviceBuilder &b, Operation *op) {
  Value x = op->getOperand(0), size = math::AbsFOp::create(b, x),
        one = b.real(x.getType(), 1);
  bool isErf = isa<math::ErfOp>(op);
  Value large;
  if (isErf) {
    large = math::CopySignOp::create(
        b, b.minus(one, b.exp2(b.times(size, evaluate(b, kErfTail, size)))), x);
  } else {
    Value grown =
        b.exp2(b.times(x, b.real(x.getType(), 2 * llvm::numbers::log2e)));
    large = b.fma(invert(b, b.plus(grown, one)), b.real(x.getType(), -2), one);
  }
  if (onlyFeeds(op->getResult(0), [](Operation *user) {
        return isa<arith::AddFOp>(user) &&
               (getConstantFloat(user->getOperand(0)) == 1.0 ||
                getConstantFloat(user->getOperand(1)) == 1.0);
      }))
    return large;
  Value small =
      b.times(x, evaluate(b, isErf ? ArrayRef(kSmallErf) : ArrayRef(kSmallTanh),
                          b.times(x, x)));
  return b.select(b.compare(arith::CmpFPredicate::OLT, size, kSmall), small,
                  large);
}

static Value skipCasts(Value value) {
  while (isa_and_present<arith::ExtFOp, arith::TruncFOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// Whether `value` is one plus an exponential, as in a sigmoid.
static bool isOnePlusExp(Value value) {
  auto sum = skipCasts(value).getDefiningOp<arith::AddFOp>();
  auto is = [](Value x, Value y) {
    return getConstantFloat(x) == 1.0 &&
           skipCasts(y).getDefiningOp<math::ExpOp>();
  };
  return sum &&
         (is(sum.getLhs(), sum.getRhs()) || is(sum.getRhs(), sum.getLhs()));
}

void braid::relaxDivisions(Operation *root) {
  root->walk([](arith::DivFOp op) {
    Type type = op.getType();
    if (!isa<Float16Type, BFloat16Type, Float32Type>(type))
      return;
    DeviceBuilder b(op.getLoc(), op.getOperation());
    std::optional<double> divisor = getConstantFloat(op.getRhs());
    Value inverse;
    if (divisor && std::isnormal(float(1 / *divisor)) &&
        (!type.isF32() ||
         onlyFeeds(op, llvm::IsaPred<math::ErfOp, math::TanhOp>)))
      inverse = b.real(b.getF32Type(), 1 / *divisor);
    else if (isOnePlusExp(op.getRhs()))
      inverse = invert(b, b.convert(op.getRhs(), b.getF32Type()));
    else
      return;
    op.replaceAllUsesWith(b.convert(
        b.times(b.convert(op.getLhs(), b.getF32Type()), inverse), type));
    op.erase();
  });
}
