//===- Partition.h - Choosing where to cut a chain --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_PARTITION_H
#define BRAID_LIB_TRANSFORMS_PLANNING_PARTITION_H

#include "Planner.h"

namespace braid {

/// Stages that are to be one chain.
struct Part {
  Stages stages;
  model::Plan plan;
  /// The cost of the chains that it replaces, if there are several.
  std::optional<model::Cost> unfused = std::nullopt;
};

/// Why the result of `stage` goes through memory.
struct Cut {
  mlir::Location stage;
  std::string reason;
};

struct Partition {
  /// Stages that are in no part are to be plain ops.
  llvm::SmallVector<Part, 1> parts;
  llvm::SmallVector<Cut, 1> cuts;
};

enum class Fusing { Never, WhereItGains, WhereLegal };

/// Why `part` is slower than the chains that it would replace.
std::string describeLoss(const Part &part, const model::Machine &machine);

/// The parts of `chain` that are fastest together. It asks the planner about a
/// bounded number of parts for each contraction, and leaves the IR as it is.
Partition partitionChain(ChainOp chain, Planner &planner, Fusing fusing);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_PARTITION_H
