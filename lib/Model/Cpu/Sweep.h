//===- Sweep.h - Schedules for chains without a product ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CPU_SWEEP_H
#define BRAID_LIB_MODEL_CPU_SWEEP_H

#include "braid/Model/Solver.h"

namespace braid::model {

/// `solve` for a chain that has no product.
std::variant<Plan, Illegal> solveSweep(const Chain &chain,
                                       const Machine &machine);

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CPU_SWEEP_H
