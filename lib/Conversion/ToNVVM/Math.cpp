//===- Math.cpp - Math functions without libdevice ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// f32 takes the hardware's exponential and upstream's polynomials where those
// hold over the whole range. The rest is computed in f64, from series.

#include "../ToGpu/Kernels.h"
#include "Activations.h"

#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using arith::CmpFPredicate;
namespace numbers = llvm::numbers;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kMantissa = 52, kBias = 1023;
/// What the nearest f64 lacks of ln 2, and of pi.
constexpr double kLn2Remainder = 2.3190468138462996e-17,
                 kPiRemainder = 1.2246467991473532e-16;

namespace {
/// Builds functions of f64 values.
class Series : public DeviceBuilder {
public:
  using DeviceBuilder::DeviceBuilder;

  Value exp(Value x);
  Value log(Value x);
  Value expm1(Value x);
  Value log1p(Value x);
  Value tanh(Value x);
  Value sine(Value x, bool isCosine);
  Value erf(Value x);
  Value pow(Value x, Value y);

  Value c(double value) { return real(getF64Type(), value); }
  Value divide(Value x, Value y) { return arith::DivFOp::create(*this, x, y); }
  Value negate(Value x) { return arith::NegFOp::create(*this, x); }

private:
  /// The sum of `coefficient(i)` times `x` to the `i`, for `i` below `terms`.
  Value polynomial(Value x, int terms, function_ref<double(int)> coefficient) {
    Value sum = c(coefficient(terms - 1));
    for (int i = terms - 2; i >= 0; --i)
      sum = fma(sum, x, c(coefficient(i)));
    return sum;
  }
  Value clamp(Value x, double limit) {
    x = select(compare(CmpFPredicate::OGT, x, limit), c(limit), x);
    return select(compare(CmpFPredicate::OLT, x, -limit), c(-limit), x);
  }
  Value round(Value x) { return math::RoundEvenOp::create(*this, x); }
  Value abs(Value x) { return math::AbsFOp::create(*this, x); }
  Value powerOfTwo(Value exponent) {
    Int whole =
        of(Value(arith::FPToSIOp::create(*this, getI64Type(), exponent)));
    return arith::BitcastOp::create(
        *this, getF64Type(),
        Value((whole + kBias) * (int64_t{1} << kMantissa)));
  }
  Int isOdd(Value x) {
    Value half = times(x, c(0.5));
    return compare(CmpFPredicate::OEQ, abs(minus(half, round(half))), 0.5);
  }
};
} // namespace

static double inverseFactorial(int n) {
  return n ? inverseFactorial(n - 1) / n : 1;
}

Value Series::exp(Value x) {
  constexpr double kLimit = 760;
  x = clamp(x, kLimit);
  // A NaN stays in the remainder, and must not be converted to an integer.
  Value n = larger(round(times(x, c(numbers::log2e))), c(-2 * kLimit));
  Value rest = fma(n, c(-kLn2Remainder), fma(n, c(-numbers::ln2), x));
  // Two factors reach the subnormals and infinity.
  Value half = round(times(n, c(0.5)));
  return times(times(polynomial(rest, 14, inverseFactorial), powerOfTwo(half)),
               powerOfTwo(minus(n, half)));
}

Value Series::log(Value x) {
  constexpr int kLift = 64;
  Int isTiny =
      compare(CmpFPredicate::OLT, x, std::numeric_limits<double>::min());
  Value normal = select(isTiny, times(x, c(std::ldexp(1, kLift))), x);
  // Split into a power of two, and a factor from 1 / sqrt(2) to sqrt(2).
  int64_t one = int64_t{1} << kMantissa,
          least = llvm::bit_cast<int64_t>(numbers::inv_sqrt2);
  Int bits = of(Value(arith::BitcastOp::create(*this, getI64Type(), normal))) +
             (kBias * one - least);
  Value exponent =
      arith::SIToFPOp::create(*this, getF64Type(), Value(bits / one - kBias));
  exponent = select(isTiny, minus(exponent, c(kLift)), exponent);
  Value factor =
      arith::BitcastOp::create(*this, getF64Type(), Value(bits % one + least));
  Value s = divide(minus(factor, c(1)), plus(factor, c(1)));
  Value result = fma(exponent, c(numbers::ln2),
                     times(s, polynomial(times(s, s), 11, [](int i) {
                             return 2.0 / (2 * i + 1);
                           })));
  result = select(compare(CmpFPredicate::OEQ, x, 0), c(-kInfinity), result);
  result = select(compare(CmpFPredicate::OEQ, x, kInfinity), x, result);
  return select(compare(CmpFPredicate::ULT, x, 0), c(kNaN), result);
}

Value Series::expm1(Value x) {
  Value small = times(
      x, polynomial(x, 14, [](int i) { return inverseFactorial(i + 1); }));
  return select(compare(CmpFPredicate::OLT, abs(x), 0.4), small,
                minus(exp(x), c(1)));
}

/// The quotient undoes the rounding of 1 + x.
Value Series::log1p(Value x) {
  Value sum = plus(x, c(1));
  return select(compare(CmpFPredicate::OEQ, sum, 1) |
                    compare(CmpFPredicate::OEQ, x, kInfinity),
                x, times(log(sum), divide(x, minus(sum, c(1)))));
}

Value Series::tanh(Value x) {
  Value grown = expm1(times(clamp(x, 20), c(2)));
  return divide(grown, plus(grown, c(2)));
}

Value Series::sine(Value x, bool isCosine) {
  Value turns = round(fma(x, c(numbers::inv_pi), c(isCosine ? 0.5 : 0)));
  Value angle = minus(turns, c(isCosine ? 0.5 : 0));
  Value rest = fma(angle, c(-kPiRemainder), fma(angle, c(-numbers::pi), x));
  Value result = times(rest, polynomial(times(rest, rest), 12, [](int i) {
                         return inverseFactorial(2 * i + 1) * (i % 2 ? -1 : 1);
                       }));
  return select(isOdd(turns), negate(result), result);
}

/// exp(x^2) erf(x) has a series of positive terms, so nothing cancels.
Value Series::erf(Value x) {
  constexpr int64_t kTerms = 110;
  x = clamp(x, 6);
  Value square = times(x, x);
  Values state =
      iterate(small(0), small(kTerms), 1, {x, x, c(1.5)},
              [&](Int, const Values &last) -> Values {
                Value term = divide(times(last[1], square), last[2]);
                return {plus(last[0], term), term, plus(last[2], c(1))};
              });
  return clamp(
      times(times(state[0], exp(negate(square))), c(2 * numbers::inv_sqrtpi)),
      1);
}

Value Series::pow(Value x, Value y) {
  Value result = exp(times(y, log(abs(x))));
  result = select(compare(CmpFPredicate::OEQ, abs(x), 1) &
                      compare(CmpFPredicate::ORD, y, 0),
                  c(1), result);
  result = select(isOdd(y), math::CopySignOp::create(*this, result, x), result);
  Int isComplex = compare(CmpFPredicate::OLT, x, 0) &
                  compare(CmpFPredicate::OGT, x, -kInfinity) &
                  compare(CmpFPredicate::ONE, minus(y, round(y)), 0);
  result = select(isComplex, c(kNaN), result);
  return select(compare(CmpFPredicate::OEQ, y, 0) |
                    compare(CmpFPredicate::OEQ, x, 1),
                c(1), result);
}

namespace {
struct ExpandMath : RewritePattern {
  explicit ExpandMath(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa<math::ExpOp, math::Exp2Op, math::ExpM1Op, math::LogOp,
             math::Log2Op, math::Log10Op, math::Log1pOp, math::TanhOp,
             math::SinhOp, math::CoshOp, math::SinOp, math::CosOp, math::TanOp,
             math::ErfOp, math::PowFOp, math::AtanhOp>(op))
      return failure();
    Type type = op->getResult(0).getType();
    if (!type.isF64() && !type.isF32())
      return failure();
    Series b(op->getLoc(), rewriter);
    if (type.isF32() && isa<math::TanhOp, math::ErfOp>(op)) {
      rewriter.replaceOp(op, buildSigmoidal(b, op));
      return success();
    }
    Value x = op->getOperand(0);
    if (type.isF32() && isa<math::ExpOp, math::Exp2Op>(op)) {
      rewriter.replaceOp(op,
                         b.exp2(isa<math::ExpOp>(op)
                                    ? b.times(x, b.real(type, numbers::log2e))
                                    : x));
      return success();
    }
    x = b.convert(x, b.getF64Type());
    auto halve = [&](Value y) { return b.times(y, b.c(0.5)); };
    Value result =
        llvm::TypeSwitch<Operation *, Value>(op)
            .Case([&](math::ExpOp) { return b.exp(x); })
            .Case([&](math::Exp2Op) {
              return b.exp(b.times(x, b.c(numbers::ln2)));
            })
            .Case([&](math::ExpM1Op) { return b.expm1(x); })
            .Case([&](math::LogOp) { return b.log(x); })
            .Case([&](math::Log2Op) {
              return b.divide(b.log(x), b.c(numbers::ln2));
            })
            .Case([&](math::Log10Op) {
              return b.divide(b.log(x), b.c(numbers::ln10));
            })
            .Case([&](math::Log1pOp) { return b.log1p(x); })
            .Case([&](math::TanhOp) { return b.tanh(x); })
            .Case([&](math::SinhOp) {
              return halve(b.minus(b.expm1(x), b.expm1(b.negate(x))));
            })
            .Case([&](math::CoshOp) {
              return halve(b.plus(b.exp(x), b.exp(b.negate(x))));
            })
            .Case([&](math::AtanhOp) {
              return halve(b.minus(b.log1p(x), b.log1p(b.negate(x))));
            })
            .Case([&](math::SinOp) { return b.sine(x, false); })
            .Case([&](math::CosOp) { return b.sine(x, true); })
            .Case([&](math::TanOp) {
              return b.divide(b.sine(x, false), b.sine(x, true));
            })
            .Case([&](math::ErfOp) { return b.erf(x); })
            .Case([&](math::PowFOp power) {
              return b.pow(x, b.convert(power.getRhs(), x.getType()));
            });
    rewriter.replaceOp(op, b.convert(result, type));
    return success();
  }
};
} // namespace

static bool isMath(Operation *op) {
  return isa<math::MathDialect>(op->getDialect());
}

static bool hasInstruction(Operation *op) {
  return isa<math::AbsFOp, math::AbsIOp, math::CeilOp, math::CopySignOp,
             math::CountLeadingZerosOp, math::CountTrailingZerosOp,
             math::CtPopOp, math::FloorOp, math::FmaOp, math::IsFiniteOp,
             math::IsInfOp, math::IsNaNOp, math::RoundEvenOp, math::RoundOp,
             math::RsqrtOp, math::SqrtOp, math::TruncOp>(op);
}

static SmallVector<Operation *> findMath(ModuleOp kernels) {
  SmallVector<Operation *> ops;
  kernels.walk([&](Operation *op) {
    if (isMath(op) && !hasInstruction(op))
      ops.push_back(op);
  });
  return ops;
}

void braid::addMathPreparation(OpPassManager &pm) {
  pm.addPass(createCSEPass());
  pm.addPass(math::createMathExtendToSupportedTypes());
  pm.addPass(createConvertMathToFuncs());
}

LogicalResult braid::expandDeviceMath(ModuleOp kernels) {
  relaxDivisions(kernels);
  RewritePatternSet patterns(kernels.getContext());
  patterns.add<ExpandMath>(kernels.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return llvm::is_contained({"erfc", "atan", "atan2", "asin", "acos", "cbrt"},
                              name.rsplit('.').second);
  });
  (void)applyOpPatternsGreedily(
      findMath(kernels), std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
  for (Operation *op : findMath(kernels))
    return emitError(op->getLoc())
           << "there is no GPU code for '" << op->getName() << "' on "
           << op->getOperand(0).getType();
  return success();
}
