//===- Integer.cpp - Integer and bit instructions -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanewise.h"

#include <limits>

namespace braid::emulator {

static Action decodePredicateLogic(Decoder &d) {
  std::string_view name = d.name;
  if (name != "and" && name != "or" && name != "xor" && name != "not")
    return {};
  Row result = d.predicateResult(d.next());
  Predicate a = d.predicate();
  Predicate b =
      name == "not" ? Predicate{d.constant(kAllLanes).row, 0} : d.predicate();
  return [=, op = name[0]](Warp &warp, Mask active) {
    Mask x = warp.test(a), y = warp.test(b);
    warp.setPredicate(result, active,
                      op == 'a'   ? x & y
                      : op == 'o' ? x | y
                                  : x ^ y);
  };
}

/// An addition or subtraction that takes or leaves a carry, which for the
/// latter is a borrow.
template <typename U>
static Action decodeCarrying(Decoder &d, bool leaves) {
  bool adds = d.name[0] == 'a', takes = d.name.back() == 'c';
  Value result = d.destination(kTypeOf<U>);
  Value a = d.source(kTypeOf<U>), b = d.source(kTypeOf<U>);
  return [=](Warp &warp, Mask active) {
    for (int lane : Lanes{active}) {
      __uint128_t x = warp.get(a, lane), y = warp.get(b, lane);
      y += takes && (warp.carries >> lane & 1);
      x = adds ? x + y : x - y;
      warp.set(result, lane, static_cast<U>(x));
      if (leaves)
        warp.carries = (warp.carries & ~(Mask{1} << lane)) |
                       Mask{x >> 8 * sizeof(U) != 0} << lane;
    }
  };
}

/// What does not depend on the sign. `W` is `U`, or wide enough not to overflow
/// when promoted.
template <typename U>
static Action decodeSignless(Decoder &d) {
  using W = Stored<U>;
  constexpr uint32_t kBits = sizeof(U) * 8;
  std::string_view name = d.name;
  if (bool leaves = (name == "add" || name == "sub" || name == "addc" ||
                     name == "subc") &&
                    d.take("cc");
      leaves || name == "addc" || name == "subc")
    return decodeCarrying<U>(d, leaves);
  if (name == "add")
    return lanewise<U, U, U>(d, [](W a, W b) { return a + b; });
  if (name == "sub")
    return lanewise<U, U, U>(d, [](W a, W b) { return a - b; });
  if (name == "mul" && d.take("lo"))
    return lanewise<U, U, U>(d, [](W a, W b) { return a * b; });
  if (name == "mad" && d.take("lo"))
    return lanewise<U, U, U, U>(d, [](W a, W b, W c) { return a * b + c; });
  if (name == "neg")
    return lanewise<U, U>(d, [](W a) { return -a; });
  if (name == "and")
    return lanewise<U, U, U>(d, [](W a, W b) { return a & b; });
  if (name == "or")
    return lanewise<U, U, U>(d, [](W a, W b) { return a | b; });
  if (name == "xor")
    return lanewise<U, U, U>(d, [](W a, W b) { return a ^ b; });
  if (name == "not")
    return lanewise<U, U>(d, [](W a) { return ~a; });
  if (name == "shl")
    return lanewise<U, U, uint32_t>(
        d, [](W a, uint32_t by) { return by < kBits ? a << by : 0; });
  if constexpr (kBits > 16) {
    if (name == "popc")
      return lanewise<uint32_t, U>(d,
                                   [](U a) { return __builtin_popcountll(a); });
    if (name == "clz")
      return lanewise<uint32_t, U>(
          d, [](U a) { return a ? __builtin_clzll(a) + kBits - 64 : kBits; });
    if (name == "brev")
      return lanewise<U, U>(d, [](U a) {
        U reversed = 0;
        for (int bit = kBits - 1; a; a >>= 1, --bit)
          reversed |= (a & 1) << bit;
        return reversed;
      });
    if (name == "bfi")
      return lanewise<U, U, U, uint32_t, uint32_t>(
          d, [](U field, U base, uint8_t at, uint8_t length) -> U {
            if (at >= kBits)
              return base;
            U mask = lowBits(length) << at;
            return (base & ~mask) | (field << at & mask);
          });
  }
  return {};
}

/// `Wide` has twice the bits of `T` and the same sign.
template <typename T, typename Wide>
static Action decodeSigned(Decoder &d) {
  using U = std::make_unsigned_t<T>;
  constexpr uint32_t kBits = sizeof(T) * 8;
  constexpr bool kSigned = std::is_signed_v<T>;
  std::string_view name = d.name;
  if (name == "mul" && d.take("hi"))
    return lanewise<T, T, T>(d, [](Wide a, Wide b) { return a * b >> kBits; });
  if (name == "mad" && d.take("hi"))
    return lanewise<T, T, T, T>(
        d, [](Wide a, Wide b, Wide c) { return (a * b >> kBits) + c; });
  if constexpr (kBits < 64) {
    using Sum = std::make_unsigned_t<Wide>;
    if (name == "mul" && d.take("wide"))
      return lanewise<Wide, T, T>(d, [](Wide a, Wide b) { return a * b; });
    if (name == "mad" && d.take("wide"))
      return lanewise<Sum, T, T, Sum>(
          d, [](Wide a, Wide b, Sum c) { return a * b + c; });
  }
  // Division by zero does not trap, and its result is not specified.
  if (name == "div")
    return lanewise<T, T, T>(d, [](T a, T b) -> U {
      return b == 0 ? ~U{0} : kSigned && b == T(-1) ? -U(a) : a / b;
    });
  if (name == "rem")
    return lanewise<T, T, T>(d, [](T a, T b) -> U {
      return b == 0 ? ~U{0} : kSigned && b == T(-1) ? 0 : a % b;
    });
  if (name == "min" || name == "max") {
    T floor = d.take("relu") ? 0 : std::numeric_limits<T>::min();
    return lanewise<T, T, T>(d, [=, least = name == "min"](T a, T b) {
      return std::max(least ? std::min(a, b) : std::max(a, b), floor);
    });
  }
  if (name == "abs")
    return lanewise<T, T>(d, [](T a) -> U { return a > 0 ? a : -U(a); });
  if (name == "shr")
    return lanewise<T, T, uint32_t>(d, [](T a, uint32_t by) -> T {
      return by < kBits ? a >> by : a >> (kBits - 1) >> 1;
    });
  if constexpr (kBits > 16) {
    if (name == "bfe")
      return lanewise<T, T, uint32_t, uint32_t>(
          d, [](T a, uint8_t at, uint8_t length) -> U {
            T field = at < kBits ? a >> at : a >> (kBits - 1) >> 1;
            if (length == 0 || length >= kBits)
              return length ? field : 0;
            return extend(field, {kSigned ? Type::Signed : Type::Bits, length});
          });
    if (name == "bfind")
      return lanewise<uint32_t, T>(d, [shift = d.take("shiftamt")](T a) {
        U bits = kSigned && (a >> (kBits - 1)) ? ~a : a;
        uint32_t top = bits ? 63 - __builtin_clzll(bits) : UINT32_MAX;
        return bits && shift ? kBits - 1 - top : top;
      });
  }
  return decodeSignless<U>(d);
}

/// What exists only on 32 bits.
static Action decodeWord(Decoder &d, Type type) {
  using U = uint32_t;
  if (d.name == "prmt")
    return lanewise<U, U, U, U>(d, [](uint64_t low, uint64_t high, U choice) {
      U result = 0;
      for (int i = 0; i < 4; ++i, choice >>= 4) {
        U byte = (high << 32 | low) >> 8 * (choice & 7) & 0xff;
        result |= (choice & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
      }
      return result;
    });
  bool clamp = d.takeOneOf({"wrap", "clamp"}) == 1;
  auto limit = [=](U count) {
    return clamp ? std::min(count, 32u) : count & 31;
  };
  if (d.name == "shf")
    return lanewise<U, U, U, U>(d, [=, left = d.takeOneOf({"r", "l"})](
                                       uint64_t low, uint64_t high, U by) {
      uint64_t both = high << 32 | low;
      return left ? both << limit(by) >> 32 : both >> limit(by);
    });
  if (d.name == "szext")
    return lanewise<U, U, U>(d, [=](U a, U bits) {
      auto kept = static_cast<uint8_t>(limit(bits));
      return kept ? extend(a, {type.kind, kept}) : 0;
    });
  if (d.name == "bmsk")
    return lanewise<U, U, U>(
        d, [=](U at, U length) { return lowBits(limit(length)) << limit(at); });
  if (d.name == "lop3")
    return lanewise<U, U, U, U, U>(d, [](U a, U b, U c, U table) {
      U result = 0;
      for (int i = 0; i < 8; ++i)
        if (table >> i & 1)
          result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
      return result;
    });
  return {};
}

Action decodeInteger(Decoder &d, Type type) {
  bool isSigned = type.kind == Type::Signed;
  switch (type.bits) {
  case 1:
    return decodePredicateLogic(d);
  case 16:
    return isSigned ? decodeSigned<int16_t, int32_t>(d)
                    : decodeSigned<uint16_t, uint32_t>(d);
  case 32:
    if (Action action = decodeWord(d, type))
      return action;
    return isSigned ? decodeSigned<int32_t, int64_t>(d)
                    : decodeSigned<uint32_t, uint64_t>(d);
  case 64:
    return isSigned ? decodeSigned<int64_t, __int128_t>(d)
                    : decodeSigned<uint64_t, __uint128_t>(d);
  default:
    return {};
  }
}

} // namespace braid::emulator
