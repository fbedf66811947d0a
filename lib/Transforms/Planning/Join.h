//===- Join.h - Chains without a product join their neighbours --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_JOIN_H
#define BRAID_LIB_TRANSFORMS_PLANNING_JOIN_H

#include "Partition.h"

namespace braid {

/// A chain that is to get the schedule of `part`.
struct PlannedChain {
  /// Null once another chain has taken its stages.
  ChainOp op;
  Part part;
  /// What to report before its plan.
  llvm::SmallVector<Cut, 1> cuts = {};
  /// Whether it must stay as it is, as a tuning record is for just its stages.
  bool isFixed = false;
};

/// Joins each of `chains` that has no product, such as a norm, with the product
/// before or after it, if the planner expects that to be faster.
void joinChains(mlir::RewriterBase &rewriter,
                llvm::MutableArrayRef<PlannedChain> chains, Planner &planner,
                Fusing fusing);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_JOIN_H
