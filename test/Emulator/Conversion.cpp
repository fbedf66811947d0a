//===- Conversion.cpp - The cvt instruction -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include <limits>

namespace braid::emulator {

static double roundToIntegral(double value, Rounding rounding) {
  switch (rounding) {
  case Rounding::Zero:
    return std::trunc(value);
  case Rounding::Down:
    return std::floor(value);
  case Rounding::Up:
    return std::ceil(value);
  default:
    return std::nearbyint(value);
  }
}

static uint64_t clampTo(__int128_t value, Type type) {
  bool isSigned = type.kind == Type::Signed;
  __int128_t highest = lowBits(type.bits - isSigned);
  return std::clamp<__int128_t>(value, isSigned ? -highest - 1 : 0, highest);
}

/// Rounds to a double. If the result is to be rounded again, an inexact one is
/// made odd, which keeps the second rounding right.
static double integerToDouble(__int128_t value, Rounding rounding, bool again) {
  auto nearest = static_cast<double>(value);
  __int128_t error = value - static_cast<__int128_t>(nearest);
  if (!error)
    return nearest;
  double other = std::nextafter(nearest, error > 0 ? INFINITY : -INFINITY);
  if (again)
    return bitCast<uint64_t>(nearest) & 1 ? nearest : other;
  if (rounding == Rounding::Nearest)
    return nearest;
  bool up =
      rounding == Rounding::Up || (rounding == Rounding::Zero && value < 0);
  return up ? std::max(nearest, other) : std::min(nearest, other);
}

namespace {
struct Conversion {
  Type to, from;
  Rounding rounding;
  bool integral, flushing, saturating, finite, relu;

  uint64_t operator()(uint64_t bits) const;
};
} // namespace

uint64_t Conversion::operator()(uint64_t bits) const {
  constexpr double kSmallest = std::numeric_limits<float>::min();
  double value;
  if (from.isFloat()) {
    value = toDouble(bits, from);
    if (flushing && from.bits == 32)
      value = flushBelow(value, kSmallest);
    if (integral)
      value = roundToIntegral(value, rounding);
  } else {
    bits = extend(bits, from);
    __int128_t exact = from.kind == Type::Signed
                           ? __int128_t{static_cast<int64_t>(bits)}
                           : __int128_t{bits};
    if (!to.isFloat())
      return clampTo(exact, to);
    value = integerToDouble(exact, rounding, /*again=*/to.bits != 64);
  }

  if (!to.isFloat()) {
    if (std::isnan(value))
      return from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1)
                                              : 0;
    return clampTo(static_cast<__int128_t>(std::clamp(value, -0x1p65, 0x1p65)),
                   to);
  }
  value = saturating ? saturate(value) : relu && value < 0 ? 0 : value;
  if (to.bits == 64)
    return bitCast<uint64_t>(value);
  Format format = Format::of(to);
  if (flushing && !to.isHalf())
    value = flushBelow(value, kSmallest);
  if (finite && std::fabs(value) > format.largest())
    value = std::copysign(format.largest(), value);
  return format.encode(value, rounding) << (to.kind == Type::TF32 ? 13 : 0);
}

Action decodeConversion(Decoder &d) {
  if (d.name != "cvt")
    return {};
  Type to = d.takeType(), from = d.takeType();
  int integral = d.takeOneOf({"rni", "rzi", "rmi", "rpi"});
  Conversion convert{to,
                     from,
                     integral >= 0
                         ? static_cast<Rounding>(integral)
                         : d.takeRounding().value_or(Rounding::Nearest),
                     integral >= 0,
                     d.take("ftz"),
                     d.take("sat"),
                     d.take("satfinite"),
                     d.take("relu")};
  Value result = d.destination(d.next(), to, /*loose=*/true);
  Value first = d.source(d.next(), from, /*loose=*/true);
  if (to.pair)
    return [=, second = d.source(from)](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        warp.set(result, lane,
                 convert(warp.get(first, lane)) << 16 |
                     convert(warp.get(second, lane)));
    };
  if (!to.isFloat() && !from.isFloat() && !convert.saturating)
    return [=](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        warp.set(result, lane, extend(extend(warp.get(first, lane), from), to));
    };
  return [=](Warp &warp, Mask active) {
    for (int lane : Lanes{active})
      warp.set(result, lane, convert(warp.get(first, lane)));
  };
}

} // namespace braid::emulator
