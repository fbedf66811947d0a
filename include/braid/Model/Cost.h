//===- Cost.h - What a nest moves and how long it takes ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_COST_H
#define BRAID_MODEL_COST_H

#include "braid/Model/Nest.h"

namespace braid::model {

/// The most cache levels that the model tells apart.
constexpr unsigned kMaxLevels = 4;
/// A figure for each cache, nearest first.
using PerLevel = std::array<double, kMaxLevels>;

/// Bytes that cross the far side of each cache, over all workers.
struct Traffic {
  /// Brought in, whether to be read or to be written.
  PerLevel filled = {};
  PerLevel writtenBack = {};

  Traffic &operator+=(const Traffic &other);
};

struct Cost {
  Traffic traffic;
  /// Recomputed and not skipped ones included.
  double multiplyAdds = 0;
  /// From the call to its return.
  double cycles = 0;
  /// Summed over the workers.
  double workCycles = 0;
  /// How much more than the mean the busiest thread gets, as a fraction.
  double imbalance = 0;
  /// The work items of the longest phase.
  int64_t items = 0;
  /// Scratch for one worker, and temporaries that each call fills.
  double scratchBytes = 0;
  double temporaryBytes = 0;

  /// Accounts for running `other` afterwards.
  Cost &operator+=(const Cost &other);
};

/// Prices the `nest` that `schedule` gave. `chain` has no dynamic size left:
/// see `withNominalSizes`.
Cost estimateCost(const Chain &chain, const Schedule &schedule,
                  const Nest &nest, const Machine &machine);

/// The multiply-adds that a multiprocessor does in a cycle.
double getGpuRate(Engine engine, Element sums, const Gpu &gpu);

/// Sizes to assume for what is known only at run time.
enum class Nominal { Short, Long };

Chain withNominalSizes(Chain chain, Nominal nominal);

} // namespace braid::model

#endif // BRAID_MODEL_COST_H
