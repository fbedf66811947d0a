//===- BFloat.cpp - Rounding to bf16 --------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"

#include <cmath>
#include <cstring>

namespace braid::runtime {

template <typename To, typename From>
static To bitCast(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// These are weak so that they yield to a C library that has them.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)

__attribute__((weak)) float __truncsfbf2(float value) {
  constexpr uint32_t kQuietBit = 0x40, kJustUnderHalf = 0x7fff;
  auto bits = bitCast<uint32_t>(value);
  uint32_t high = bits >> 16;
  return bitCast<float>(std::isnan(value)
                            ? high | kQuietBit
                            : (bits + kJustUnderHalf + (high & 1)) >> 16);
}

__attribute__((weak)) float __truncdfbf2(double value) {
  // Rounding to odd on the way keeps the second rounding correct.
  auto narrow = static_cast<float>(value);
  auto bits = bitCast<uint32_t>(narrow);
  if (std::isfinite(narrow) && narrow != value)
    bits = (bits - (std::fabs(narrow) > std::fabs(value))) | 1;
  return __truncsfbf2(bitCast<float>(bits));
}

// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

} // namespace braid::runtime
