//===- Bench.h - Timing a call ----------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_BRAID_RUN_BENCH_H
#define BRAID_TOOLS_BRAID_RUN_BENCH_H

#include "braid/Execution/Jit.h"

#include <chrono>

namespace braid {

class Stopwatch {
public:
  double getSeconds() const {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start = Clock::now();
};

struct Timing {
  double minSeconds = 0;
  double medianSeconds = 0;
  size_t runs = 0;
};

/// Repeats `call`, which has run once already, for about `seconds`.
llvm::Expected<Timing> measure(Invocation &call, double seconds,
                               size_t mostRuns = 1000000);

} // namespace braid

#endif // BRAID_TOOLS_BRAID_RUN_BENCH_H
