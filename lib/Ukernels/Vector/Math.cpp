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

/// erf(x) is x P(x^2) / Q(x^2), lowest powers first: a minimax fit with a
/// relative error of 3e-7 in f32. At the limit it has passed 1.
constexpr double kErfAbove[] = {1.12837911,    0.191549867,    0.0528753884,
                                0.00380814285, 0.000284687354, 2.02591218e-06};
constexpr double kErfBelow[] = {1.0,         0.503089309,   0.114559442,
                                0.015055052, 0.00117072125, 3.78318255e-05};
constexpr double kErfLimit = 4.2;

static Value splatLike(ImplicitLocOpBuilder &b, Value x, double value) {
  auto type = cast<VectorType>(x.getType());
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(
             type, Attribute(b.getFloatAttr(type.getElementType(), value))));
}

/// `x`, or `bound` if that compares to it as `beyond` says. A NaN fails the
/// comparison, and so stays.
static Value clamp(ImplicitLocOpBuilder &b, Value x,
                   arith::CmpFPredicate beyond, double bound) {
  Value limit = splatLike(b, x, bound);
  return arith::SelectOp::create(b, arith::CmpFOp::create(b, beyond, limit, x),
                                 limit, x);
}

static Value buildPolynomial(ImplicitLocOpBuilder &b, ArrayRef<double> terms,
                             Value x, double factor = 1) {
  Value sum = splatLike(b, x, factor * terms.back());
  for (double term : llvm::reverse(terms.drop_back()))
    sum = vector::FMAOp::create(b, sum, x, splatLike(b, x, factor * term));
  return sum;
}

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
  auto constant = [&](double value) { return splatLike(b, x, value); };
  auto fma = [&](Value p, Value q, Value r) -> Value {
    return vector::FMAOp::create(b, p, q, r);
  };
  x = clamp(b, x, arith::CmpFPredicate::OGT, (1 - bias) * llvm::numbers::ln2);
  if (!notPositive)
    x = clamp(b, x, arith::CmpFPredicate::OLT,
              (bias + 1.25) * llvm::numbers::ln2);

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
  Value power = buildPolynomial(b, terms, f, /*factor=*/2);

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

/// Upstream's pieces take twice the instructions, most of them to choose one.
static LogicalResult expandErf(math::ErfOp op, PatternRewriter &rewriter) {
  if (!isa<VectorType>(op.getType()) ||
      !getElementTypeOrSelf(op.getType()).isF32())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto within = [&](Value x, double limit) {
    return clamp(b, clamp(b, x, arith::CmpFPredicate::OGT, -limit),
                 arith::CmpFPredicate::OLT, limit);
  };
  Value x = within(op.getOperand(), kErfLimit);
  Value square = arith::MulFOp::create(b, x, x);
  Value above =
      arith::MulFOp::create(b, x, buildPolynomial(b, kErfAbove, square));
  Value below = buildPolynomial(b, kErfBelow, square);
  rewriter.replaceOp(op, within(arith::DivFOp::create(b, above, below), 1));
  return success();
}

void braid::populateVectorMathPatterns(RewritePatternSet &patterns) {
  patterns.add(expandExp);
  patterns.add(expandErf, /*benefit=*/2);
  populateMathF32ExpansionPatterns(patterns, [](StringRef name) {
    return llvm::is_contained({"exp", "erf", "tanh"}, name.rsplit('.').second);
  });
  populatePolynomialApproximateErfPattern(patterns);
  populatePolynomialApproximateTanhPattern(patterns);
}
