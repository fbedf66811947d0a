//===- Bench.cpp - Timing a call ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Bench.h"

namespace braid {

llvm::Expected<Timing> measure(Invocation &call, double seconds,
                               size_t mostRuns) {
  constexpr size_t kMinRuns = 3;
  std::vector<double> times;
  Stopwatch total;
  while (times.size() < kMinRuns ||
         (total.getSeconds() < seconds && times.size() < mostRuns)) {
    Stopwatch one;
    if (llvm::Error error = call.repeat())
      return error;
    times.push_back(one.getSeconds());
  }
  llvm::sort(times);
  return Timing{times.front(), times[times.size() / 2], times.size()};
}

} // namespace braid
