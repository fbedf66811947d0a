//===- Lanewise.h - Actions from functions of one lane ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_LANEWISE_H
#define BRAID_TEST_EMULATOR_LANEWISE_H

#include "Decoder.h"

namespace braid::emulator {

/// How a lane keeps a `T`. Above a 16-bit value the bits mean nothing.
template <typename T>
using Stored = std::conditional_t<(sizeof(T) < 4), uint32_t, T>;

template <typename T>
constexpr Type kTypeOf{Type::Bits, sizeof(T) * 8};

template <typename T>
void storeLanes(T *to, const T *from, Mask active) {
  if (active == kAllLanes)
    memcpy(to, from, sizeof(T) * kLanes);
  else
    for (int lane : Lanes{active})
      to[lane] = from[lane];
}

namespace detail {
template <typename Result, typename... Sources, typename F, size_t... I>
Action lanewise(Decoder &decoder, F function, std::index_sequence<I...>) {
  Row result = decoder.destination(kTypeOf<Result>).row;
  std::array<Row, sizeof...(I)> rows{decoder.source(kTypeOf<Sources>).row...};
  return [=](Warp &warp, Mask active) {
    Stored<Result> values[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      values[lane] = static_cast<Result>(function(
          static_cast<Sources>(warp.row<Stored<Sources>>(rows[I])[lane])...));
    storeLanes(warp.row<Stored<Result>>(result), values, active);
  };
}
} // namespace detail

/// Decodes a result and its sources. `function` also runs on the lanes that are
/// not active, so it must accept any values.
template <typename Result, typename... Sources, typename F>
Action lanewise(Decoder &decoder, F function) {
  return detail::lanewise<Result, Sources...>(
      decoder, function, std::index_sequence_for<Sources...>());
}

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_LANEWISE_H
