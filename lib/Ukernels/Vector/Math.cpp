//===- Math.cpp - Transcendental functions of vectors ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"
#include "braid/Ukernels/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/PatternMatch.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace braid;

/// Minimax fit of 2^f on [-1/2, 1/2], lowest power first, that is exact at 0.
/// Its relative error is under 1e-7.
constexpr double kExp2F32[] = {1.0,          0.693146978,   0.240222421,
                               0.0555073374, 0.00967151277, 0.00132647273};
/// The Taylor series of 2^f needs this many terms to reach the precision of
/// f64.
constexpr unsigned kExp2F64Terms = 14;
/// What the f64 nearest to log2(e) lacks.
constexpr double kLog2eRemainder = 2.0355273740931033e-17;

// exp(x) = 2^f * 2^n with n = round(x log2 e). It is computed as
// (2 * 2^f) * 2^(n - 1): the first factor is then above 1, so the result is
// normal whenever the second is, and the lowest n makes the second exactly
// zero.
Value braid::buildExp(ImplicitLocOpBuilder &b, Value x, bool notPositive) {
  auto type = cast<VectorType>(x.getType());
  auto element = cast<FloatType>(type.getElementType());
  VectorType bitsType = type.clone(b.getIntegerType(element.getWidth()));
  int mantissa = element.getFPMantissaWidth() - 1;
  int bias = APFloat::semanticsMaxExponent(element.getFloatSemantics());
  auto constant = [&](double value) -> Value {
    return arith::ConstantOp::create(
        b, DenseElementsAttr::get(type,
                                  Attribute(b.getFloatAttr(element, value))));
  };
  auto fma = [&](Value p, Value q, Value r) -> Value {
    return vector::FMAOp::create(b, p, q, r);
  };
  // A NaN fails the comparison, and so stays.
  auto clamp = [&](arith::CmpFPredicate beyond, double exponent) {
    Value limit = constant(exponent * llvm::numbers::ln2);
    x = arith::SelectOp::create(b, arith::CmpFOp::create(b, beyond, limit, x),
                                limit, x);
  };
  clamp(arith::CmpFPredicate::OGT, 1 - bias);
  if (!notPositive)
    clamp(arith::CmpFPredicate::OLT, bias + 1.25);

  // Adding `magic` rounds to an integer, and leaves the biased exponent of
  // 2^(n - 1) in the low bits.
  Value log2e = constant(llvm::numbers::log2e);
  Value magic = constant(std::ldexp(1.5, mantissa) + bias - 1);
  Value rounded = fma(x, log2e, magic);
  Value f = fma(x, log2e, arith::SubFOp::create(b, magic, rounded));
  // In a softmax, the error that this corrects shrinks with the weight itself.
  if (!notPositive)
    f = fma(x,
            constant(element.isF32()
                         ? llvm::numbers::log2e - llvm::numbers::log2ef
                         : kLog2eRemainder),
            f);

  SmallVector<double> terms(std::begin(kExp2F32), std::end(kExp2F32));
  if (element.isF64())
    for (terms = {1.0}; terms.size() < kExp2F64Terms;)
      terms.push_back(terms.back() * llvm::numbers::ln2 / terms.size());
  Value power = constant(2 * terms.pop_back_val());
  for (double term : llvm::reverse(terms))
    power = fma(power, f, constant(2 * term));

  Value shift = arith::ConstantOp::create(
      b, DenseElementsAttr::get(bitsType, APInt(element.getWidth(), mantissa)));
  Value bits = arith::ShLIOp::create(
      b, arith::BitcastOp::create(b, bitsType, rounded), shift);
  return arith::MulFOp::create(b, power,
                               arith::BitcastOp::create(b, type, bits));
}

static LogicalResult expandExp(math::ExpOp op, PatternRewriter &rewriter) {
  Type element = getElementTypeOrSelf(op.getType());
  if (!isa<VectorType>(op.getType()) || !(element.isF32() || element.isF64()))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, buildExp(b, op.getOperand(), /*notPositive=*/false));
  return success();
}

void braid::populateVectorMathPatterns(RewritePatternSet &patterns) {
  patterns.add(expandExp);
  populateMathF32ExpansionPatterns(patterns, [](StringRef name) {
    return llvm::is_contained({"exp", "erf", "tanh"}, name.rsplit('.').second);
  });
  populatePolynomialApproximateErfPattern(patterns);
  populatePolynomialApproximateTanhPattern(patterns);
}
