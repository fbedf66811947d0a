//===- PlanChain.h - Planning one chain -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PLANNING_PLANCHAIN_H
#define BRAID_TRANSFORMS_PLANNING_PLANCHAIN_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Machine.h"

namespace braid {

/// The target, with the threads that one run of `chain` can count on.
mlir::FailureOr<model::Machine> getPlanningMachine(ChainOp chain);

/// Replaces `chain` by the parts that the model prefers, each with a schedule.
/// A chain that has one is checked and kept. Emits a diagnostic on failure.
mlir::FailureOr<llvm::SmallVector<ChainOp>>
planChain(mlir::RewriterBase &rewriter, ChainOp chain);

} // namespace braid

#endif // BRAID_TRANSFORMS_PLANNING_PLANCHAIN_H
