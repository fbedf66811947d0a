//===- Float.cpp - Floating-point instructions ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanewise.h"

#include <cfenv>
#include <limits>
#include <tuple>

namespace braid::emulator {

/// Unlike fmin and fmax, these put -0 below +0.
template <typename T>
static T extreme(T a, T b, bool least, bool keepNaN) {
  if (std::isnan(a) || std::isnan(b))
    return keepNaN ? a + b : std::isnan(a) ? b : a;
  bool below = a < b || (a == b && std::signbit(a));
  return below == least ? a : b;
}

/// Calls `build(arity, function)` with the function that the opcode names.
/// Approximate instructions are as exact as the host's, except for tanh and
/// division, whose errors are large enough to matter.
template <typename T, typename Build>
static Action selectFunction(Decoder &d, Build build) {
  constexpr std::integral_constant<int, 1> unary;
  constexpr std::integral_constant<int, 2> binary;
  constexpr std::integral_constant<int, 3> ternary;
  std::string_view name = d.name;
  bool approximate = d.take("approx");
  if (name == "add")
    return build(binary, [](T a, T b) { return a + b; });
  if (name == "sub")
    return build(binary, [](T a, T b) { return a - b; });
  if (name == "mul")
    return build(binary, [](T a, T b) { return a * b; });
  if (name == "fma" || name == "mad")
    return build(ternary, [](T a, T b, T c) { return std::fma(a, b, c); });
  if (name == "div") {
    d.take("full");
    T largest = approximate ? 0x1p126 : std::numeric_limits<T>::infinity();
    return build(binary, [=](T a, T b) {
      return std::fabs(b) > largest ? a * std::copysign(T{0}, b) : a / b;
    });
  }
  if (name == "min" || name == "max")
    return build(binary,
                 [least = name == "min", keepNaN = d.take("NaN")](T a, T b) {
                   return extreme(a, b, least, keepNaN);
                 });
  if (name == "copysign")
    return build(binary, [](T a, T b) { return std::copysign(b, a); });

  static const std::map<std::string_view, T (*)(T)> functions = {
      {"neg", [](T a) { return -a; }},
      {"abs", [](T a) { return std::fabs(a); }},
      {"rcp", [](T a) { return 1 / a; }},
      {"sqrt", [](T a) { return std::sqrt(a); }},
      {"rsqrt", [](T a) -> T { return 1 / std::sqrt(double{a}); }},
      {"ex2", [](T a) { return std::exp2(a); }},
      {"lg2", [](T a) { return std::log2(a); }},
      {"sin", [](T a) { return std::sin(a); }},
      {"cos", [](T a) { return std::cos(a); }},
      {"tanh", [](T a) -> T {
         constexpr Format kElevenBits{8, 11};
         return bitCast<float>(kElevenBits.encode(std::tanh(a)) << 12);
       }}};
  auto found = functions.find(name);
  return found == functions.end() ? Action() : build(unary, found->second);
}

template <typename T, int Arity, typename F>
static Action lanewiseOf(Decoder &d, F function) {
  if constexpr (Arity == 1)
    return lanewise<T, T>(d, function);
  else if constexpr (Arity == 2)
    return lanewise<T, T, T>(d, function);
  else
    return lanewise<T, T, T, T>(d, function);
}

template <typename T>
static Action decodeNative(Decoder &d) {
  T smallest = d.take("ftz") ? std::numeric_limits<T>::min() : 0;
  bool saturating = d.take("sat");
  return selectFunction<T>(d, [&](auto arity, auto function) {
    return lanewiseOf<T, arity>(d, [=](auto... sources) {
      T value =
          flushBelow<T>(function(flushBelow(sources, smallest)...), smallest);
      if constexpr (sizeof(T) == 4)
        value = std::isnan(value) ? bitCast<float>(0x7fffffff) : value;
      return saturating ? saturate(value) : value;
    });
  });
}

/// Computes in doubles, and rounds once.
static Action decodeHalf(Decoder &d, Type type) {
  Format format = Format::of(type);
  double smallest = d.take("ftz") ? format.smallestNormal() : 0;
  bool saturating = d.take("sat"), relu = d.take("relu");
  return selectFunction<double>(d, [&](auto arity, auto function) -> Action {
    Row result = d.destination(type).row;
    std::array<Row, decltype(arity)::value> rows;
    for (Row &row : rows)
      row = d.source(type).row;
    return [=](Warp &warp, Mask active) {
      for (int lane : Lanes{active}) {
        uint32_t bits = 0;
        for (int shift = 0; shift < type.bits; shift += 16) {
          auto get = [&](Row row) {
            return flushBelow(toDouble(warp.row(row)[lane] >> shift, type),
                              smallest);
          };
          double value = std::apply(
              [&](auto... row) { return function(get(row)...); }, rows);
          value = saturating ? saturate(value) : relu && value < 0 ? 0 : value;
          bits |= format.encode(flushBelow(value, smallest)) << shift;
        }
        warp.row(result)[lane] = bits;
      }
    };
  });
}

static Action decodeTest(Decoder &d, Type type) {
  int test = d.takeOneOf(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  if (test < 0)
    return {};
  double smallest = type.bits == 64 ? std::numeric_limits<double>::min()
                                    : std::numeric_limits<float>::min();
  Row result = d.predicateResult(d.next());
  return [=, source = d.source(type)](Warp &warp, Mask active) {
    Mask holds = 0;
    for (int lane : Lanes{active}) {
      double a = toDouble(warp.get(source, lane), type);
      bool subnormal = a != 0 && std::fabs(a) < smallest;
      bool answers[] = {std::isfinite(a),
                        std::isinf(a),
                        !std::isnan(a),
                        std::isnan(a),
                        std::isfinite(a) && !subnormal,
                        subnormal};
      holds |= Mask{answers[test]} << lane;
    }
    warp.setPredicate(result, active, holds);
  };
}

Action decodeFloat(Decoder &d, Type type) {
  if (d.name == "testp")
    return decodeTest(d, type);
  Rounding rounding = d.takeRounding().value_or(Rounding::Nearest);
  Action action = type.isHalf()     ? decodeHalf(d, type)
                  : type.bits == 32 ? decodeNative<float>(d)
                                    : decodeNative<double>(d);
  if (!action || rounding == Rounding::Nearest)
    return action;
  int mode = rounding == Rounding::Zero   ? FE_TOWARDZERO
             : rounding == Rounding::Down ? FE_DOWNWARD
                                          : FE_UPWARD;
  return [mode, action = std::move(action)](Warp &warp, Mask active) {
    fesetround(mode);
    action(warp, active);
    fesetround(FE_TONEAREST);
  };
}

} // namespace braid::emulator
