//===- NarrowFloats.cpp - Floats that LLVM lacks, as their bits -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// LLVM holds f8, f6 and f4 as integers, and upstream converts only two of
// them without a library. Arithmetic on them is done in f32 and rounded.

#include "../Lowering.h"

#include "braid/Dialect/Rewriting.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace braid;
using Compare = arith::CmpIPredicate;

static bool isNarrow(Type type) {
  type = getElementTypeOrSelf(type);
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() <= 8;
}

namespace {
/// The fields of a float type, and the magnitudes that have a special meaning.
struct Format {
  explicit Format(Type type)
      : semantics(
            cast<FloatType>(getElementTypeOrSelf(type)).getFloatSemantics()),
        width(APFloat::getSizeInBits(semantics)),
        mantissa(APFloat::semanticsPrecision(semantics) - 1),
        minExponent(APFloat::semanticsMinExponent(semantics)),
        sign(uint64_t{1} << (width - 1)),
        largest(bitsOf(APFloat::getLargest(semantics))),
        nan(APFloat::semanticsHasNaN(semantics)
                ? bitsOf(APFloat::getNaN(semantics))
                : largest),
        hasInfinity(APFloat::semanticsHasInf(semantics)) {}

  static uint64_t bitsOf(const APFloat &number) {
    return number.bitcastToAPInt().getZExtValue();
  }

  const llvm::fltSemantics &semantics;
  int width, mantissa, minExponent;
  /// `nan` equals `sign` in a type that has no negative zero.
  uint64_t sign, largest, nan;
  bool hasInfinity;
};

/// Works on scalars or vectors of the float type `wide`, and of its bits.
class Converter : public ImplicitLocOpBuilder {
public:
  Converter(Operation *op, Type wideElement)
      : ImplicitLocOpBuilder(op->getLoc(), op),
        shape(op->getResult(0).getType()), wide(shaped(wideElement)),
        format(wide), word(shaped(getIntegerType(format.width))) {}

  Value decode(Value value);
  Value encode(Value value, Type type);

private:
  Type shaped(Type element) { return withElement(shape, element); }
  Value number(uint64_t bits) {
    return createScalarOrSplatConstant(*this, getLoc(), word,
                                       APInt(format.width, bits));
  }
  uint64_t powerOfTwo(int exponent) {
    return Format::bitsOf(scalbn(APFloat::getOne(format.semantics), exponent,
                                 APFloat::rmNearestTiesToEven));
  }
  template <typename Op>
  Value apply(Value lhs, uint64_t rhs) {
    return Op::create(*this, lhs, number(rhs));
  }
  Value bitcast(Value value, Type type) {
    return arith::BitcastOp::create(*this, type, value);
  }
  /// `then` where `lhs` compares to `rhs` so, and else `otherwise`.
  Value choose(Value lhs, Compare predicate, uint64_t rhs, Value then,
               Value otherwise) {
    Value holds = arith::CmpIOp::create(*this, predicate, lhs, number(rhs));
    return arith::SelectOp::create(*this, holds, then, otherwise);
  }
  /// What the exponent's field gains in the wide type.
  uint64_t getRebias(const Format &narrow) {
    return uint64_t(narrow.minExponent - format.minExponent) << format.mantissa;
  }
  /// The float whose last bit is worth the least subnormal number of `narrow`.
  uint64_t getAnchor(const Format &narrow) {
    return powerOfTwo(narrow.minExponent - narrow.mantissa + format.mantissa);
  }

  Type shape, wide;
  Format format;
  Type word;
};
} // namespace

Value Converter::decode(Value value) {
  Format narrow(value.getType());
  Value bits = arith::ExtUIOp::create(
      *this, word, bitcast(value, shaped(getIntegerType(narrow.width))));
  Value magnitude = apply<arith::AndIOp>(bits, narrow.sign - 1);
  Value normal = apply<arith::AddIOp>(
      apply<arith::ShLIOp>(magnitude, format.mantissa - narrow.mantissa),
      getRebias(narrow));
  Value anchored = apply<arith::AddIOp>(magnitude, getAnchor(narrow));
  anchored = bitcast(anchored, wide);
  Value subnormal =
      bitcast(arith::SubFOp::create(*this, anchored,
                                    bitcast(number(getAnchor(narrow)), wide)),
              word);
  Value result = choose(magnitude, Compare::ult, uint64_t{1} << narrow.mantissa,
                        subnormal, normal);
  Value nan = number(format.nan);
  result = choose(magnitude, Compare::ugt, narrow.largest, nan, result);
  if (narrow.hasInfinity)
    result = choose(magnitude, Compare::eq, narrow.largest + 1,
                    number(format.largest + 1), result);
  if (narrow.nan == narrow.sign)
    result = choose(bits, Compare::eq, narrow.nan, nan, result);
  Value negated = apply<arith::OrIOp>(result, format.sign);
  return bitcast(choose(bits, Compare::uge, narrow.sign, negated, result),
                 wide);
}

/// Rounds to the nearest, or the even one of two. What is too large becomes
/// infinite, or else NaN, or else the largest number, as in APFloat.
Value Converter::encode(Value value, Type type) {
  Format narrow(type);
  Value bits = bitcast(value, word);
  Value magnitude = apply<arith::AndIOp>(bits, format.sign - 1);
  int shift = format.mantissa - narrow.mantissa;
  Value odd = apply<arith::AndIOp>(apply<arith::ShRUIOp>(magnitude, shift), 1);
  Value normal = apply<arith::SubIOp>(
      arith::AddIOp::create(*this, magnitude, odd), getRebias(narrow));
  normal = apply<arith::ShRUIOp>(
      apply<arith::AddIOp>(normal, (uint64_t{1} << (shift - 1)) - 1), shift);
  Value absolute = bitcast(magnitude, wide);
  Value anchored = arith::AddFOp::create(
      *this, absolute, bitcast(number(getAnchor(narrow)), wide));
  Value subnormal =
      apply<arith::SubIOp>(bitcast(anchored, word), getAnchor(narrow));
  Value result = choose(magnitude, Compare::ult, powerOfTwo(narrow.minExponent),
                        subnormal, normal);
  result = choose(result, Compare::ugt, narrow.largest,
                  number(narrow.hasInfinity ? narrow.largest + 1 : narrow.nan),
                  result);
  result = choose(magnitude, Compare::ugt, format.largest + 1,
                  number(narrow.nan), result);
  Value negated = apply<arith::OrIOp>(result, narrow.sign);
  if (narrow.nan == narrow.sign)
    negated = choose(result, Compare::eq, 0, result, negated);
  result = choose(bits, Compare::uge, format.sign, negated, result);
  return bitcast(arith::TruncIOp::create(
                     *this, shaped(getIntegerType(narrow.width)), result),
                 type);
}

/// Has `op` compute in f32, between an extension and a truncation.
static void computeInF32(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (Type type = operand.get().getType(); isNarrow(type))
      operand.set(arith::ExtFOp::create(b, withElement(type, b.getF32Type()),
                                        operand.get()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    Type type = result.getType();
    if (!isNarrow(type))
      continue;
    result.setType(withElement(type, b.getF32Type()));
    auto rounded = arith::TruncFOp::create(b, type, result);
    result.replaceAllUsesExcept(rounded, rounded);
  }
}

/// Converts between two types that LLVM has.
static Value resize(ImplicitLocOpBuilder &b, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (Format(value.getType()).width < Format(type).width)
    return arith::ExtFOp::create(b, type, value);
  return arith::TruncFOp::create(b, type, value);
}

static void expandConversion(Operation *op) {
  Value value = op->getOperand(0);
  Type type = op->getResult(0).getType();
  // Going through f32 would round an f64 twice.
  Builder types(op);
  Type element = Format(value.getType()).width > 32 ? Type(types.getF64Type())
                                                    : types.getF32Type();
  Converter b(op, element);
  value = isNarrow(value.getType())
              ? b.decode(value)
              : resize(b, value, withElement(type, element));
  op->getResult(0).replaceAllUsesWith(isNarrow(type) ? b.encode(value, type)
                                                     : resize(b, value, type));
  op->erase();
}

static SmallVector<Operation *> findNarrow(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isa_and_present<arith::ArithDialect, math::MathDialect>(
            op->getDialect()) &&
        !isa<arith::BitcastOp, arith::ConstantOp, arith::SelectOp>(op) &&
        (llvm::any_of(op->getOperandTypes(), isNarrow) ||
         llvm::any_of(op->getResultTypes(), isNarrow)))
      ops.push_back(op);
  });
  return ops;
}

void braid::expandNarrowFloats(Operation *root) {
  SmallVector<Operation *> ops = findNarrow(root);
  if (ops.empty())
    return;
  applyTo(ops, arith::populateExpandScalingExtTruncPatterns);
  for (Operation *op : findNarrow(root))
    if (!isa<arith::ExtFOp, arith::TruncFOp>(op))
      computeInF32(op);
  // This type is an exponent alone.
  applyTo(findNarrow(root), arith::populateExpandF8E8M0Patterns);
  for (Operation *op : findNarrow(root)) {
    auto truncation = dyn_cast<arith::TruncFOp>(op);
    if (!truncation || truncation.getRoundingmode().value_or(
                           arith::RoundingMode::to_nearest_even) ==
                           arith::RoundingMode::to_nearest_even)
      expandConversion(op);
  }
}
