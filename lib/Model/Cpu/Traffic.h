//===- Traffic.h - Data movement at every cache level -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Chimera multiplies a tile's size by the trips of the loops that reload it,
// given that one operator's tiles fit the cache. On a tree of loops and steps
// the same count falls out of reuse distances: each loop and each sequence
// touches some bytes again, and these are reloaded if more than the cache holds
// was touched in between. A loop of one trip then ends no reuse, a recomputed
// or enlarged intermediate is charged like any operand, and one walk serves all
// levels.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CPU_TRAFFIC_H
#define BRAID_LIB_MODEL_CPU_TRAFFIC_H

#include "braid/Model/Cost.h"

namespace braid::model {

struct PhaseTraffic {
  Traffic traffic;
  /// What moving it all takes at the machine's bandwidths, and the part of that
  /// which arithmetic does not hide. Both are summed over the workers.
  double transferCycles = 0;
  double stallCycles = 0;
  /// To and from main memory.
  double memoryBytes = 0;
};

/// The traffic of `phase` when `workers` threads share its items. Operands
/// start in a shared cache if they fit there, and constants in memory.
PhaseTraffic estimateTraffic(const Chain &chain, const Schedule &schedule,
                             const Nest &nest, const Phase &phase,
                             int64_t workers, const Machine &machine);

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CPU_TRAFFIC_H
