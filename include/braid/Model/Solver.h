//===- Solver.h - Choosing a chain's schedule -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_SOLVER_H
#define BRAID_MODEL_SOLVER_H

#include "braid/Model/Cost.h"

namespace braid::model {

struct Plan {
  Schedule schedule;
  /// At long nominal sizes, if any size is dynamic.
  Cost cost;
};

/// The legal schedule that the model expects to be fastest, or why there is
/// none. Nothing is measured, so the result depends on the arguments alone.
std::variant<Plan, Illegal> solve(const Chain &chain, const Machine &machine);

/// A schedule, and the cycles that the search charged it.
struct Candidate {
  Schedule schedule;
  double cycles = 0;
};

/// What `solve` picks, then every other legal schedule that it priced and the
/// best of them with other register tiles, the most promising first. A chain
/// without a product has none.
std::vector<Candidate> rankCandidates(const Chain &chain,
                                      const Machine &machine);

/// For a GPU: `schedule` with the best of what its `block` leaves open.
std::variant<Schedule, Illegal>
completeSchedule(const Chain &chain, Schedule schedule, const Machine &machine);

/// For a GPU: a plan for the dynamic sizes at which `first` would leave half of
/// the chip idle, then one for those at which that would, and so on. Each cost
/// is that of such sizes.
std::vector<Plan> solveSmallerSizes(const Chain &chain, const Schedule &first,
                                    const Machine &machine);
/// The items below which the next of those plans takes over.
inline int64_t getFewestItems(const Gpu &gpu) { return gpu.processors / 2; }

/// A legal schedule drawn from all that `Schedule` can express, for tests and
/// for checking the model. The same `seed` gives the same one on any host.
std::variant<Plan, Illegal> drawPlan(const Chain &chain, const Machine &machine,
                                     uint64_t seed);

} // namespace braid::model

#endif // BRAID_MODEL_SOLVER_H
