//===- Numbers.h - Floating-point formats -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_NUMBERS_H
#define BRAID_TEST_EMULATOR_NUMBERS_H

#include "Syntax.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace braid::emulator {

template <typename To, typename From>
To bitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

inline uint64_t lowBits(unsigned count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

/// Extends the low `type.bits` of `value` as its sign says.
inline uint64_t extend(uint64_t value, Type type) {
  unsigned unused = 64 - type.bits;
  return type.kind == Type::Signed
             ? static_cast<int64_t>(value << unused) >> unused
             : value << unused >> unused;
}

inline float fromF16(uint32_t bits) {
  // Scaling moves the exponent's bias, and normalises what is denormal.
  uint32_t shifted = (bits & 0x7fff) << 13;
  uint32_t finite = bitCast<uint32_t>(bitCast<float>(shifted) * 0x1p112f);
  uint32_t magnitude = shifted >= 0xf800000 ? shifted | 0x7f800000 : finite;
  return bitCast<float>(magnitude | (bits & 0x8000) << 16);
}

inline float fromBF16(uint32_t bits) { return bitCast<float>(bits << 16); }

/// The number in the low bits.
inline double toDouble(uint64_t bits, Type type) {
  auto low = static_cast<uint32_t>(bits);
  if (type.isHalf())
    return type.kind == Type::BFloat ? fromBF16(low) : fromF16(low);
  return type.bits == 64 ? bitCast<double>(bits) : bitCast<float>(low);
}

enum class Rounding : uint8_t { Nearest, Zero, Down, Up, Away };

/// A format narrower than a double.
struct Format {
  int exponentBits, fractionBits;

  static Format of(Type type) {
    if (type.kind == Type::TF32)
      return {8, 10};
    if (type.kind == Type::BFloat)
      return {8, 7};
    return type.isHalf() ? Format{5, 10} : Format{8, 23};
  }
  int bias() const { return (1 << (exponentBits - 1)) - 1; }
  double smallestNormal() const { return std::ldexp(1.0, 1 - bias()); }
  double largest() const {
    return std::ldexp(2 - std::ldexp(1.0, -fractionBits), bias());
  }

  uint32_t encode(double value, Rounding rounding = Rounding::Nearest) const {
    int width = exponentBits + fractionBits;
    if (std::isnan(value))
      return lowBits(width);
    auto bits = bitCast<uint64_t>(value);
    uint32_t negative = bits >> 63, sign = negative << width;
    uint64_t infinity = lowBits(exponentBits) << fractionBits;
    if (std::isinf(value) || value == 0)
      return sign | (value == 0 ? 0 : infinity);

    int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023 + bias();
    uint64_t significand = (bits & lowBits(52)) | uint64_t{1} << 52;
    int dropped = std::min(52 - fractionBits + std::max(1 - exponent, 0), 62);
    uint64_t rest = significand & lowBits(dropped);
    uint64_t half = uint64_t{1} << (dropped - 1);
    uint64_t result = (significand >> dropped) +
                      (uint64_t(std::max(exponent - 1, 0)) << fractionBits);
    bool outward = rounding == (negative ? Rounding::Down : Rounding::Up);
    if (rounding == Rounding::Nearest)
      result += rest > half || (rest == half && (result & 1));
    else if (rounding == Rounding::Away)
      result += rest >= half;
    else if (outward)
      result += rest != 0;
    else
      result = std::min(result, infinity - 1);
    return sign | std::min(result, infinity);
  }
};

template <typename T>
T flushBelow(T value, T smallest) {
  return std::fabs(value) < smallest ? std::copysign(T{0}, value) : value;
}

/// NaN becomes zero.
template <typename T>
T saturate(T value) {
  return value > 0 ? std::min(value, T{1}) : T{0};
}

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_NUMBERS_H
