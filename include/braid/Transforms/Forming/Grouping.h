//===- Grouping.h - Ops that become one chain -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_FORMING_GROUPING_H
#define BRAID_TRANSFORMS_FORMING_GROUPING_H

#include "braid/Analysis/Stages.h"

namespace braid {

/// The time to plan and compile a chain grows with the square of its stages.
constexpr size_t kMostStages = 64;

/// Moves `stages`, which stand in one block, into a new chain that takes the
/// place of the last one.
ChainOp wrapInChain(mlir::RewriterBase &rewriter,
                    llvm::ArrayRef<mlir::Operation *> stages,
                    mlir::Location loc);

/// Generics whose first few parallel loops line up: a tile of one needs only
/// the same tile of the earlier ones.
struct RowGroup {
  Stages stages;
  /// How many loops those are, not counting loops of one trip.
  size_t depth = 0;
};

/// Partitions the generics of `block` that `isStage` accepts. A stage joins its
/// readers only if `canFeed` accepts each of their uses of it.
llvm::SmallVector<RowGroup>
groupByRows(mlir::Block &block,
            llvm::function_ref<bool(mlir::Operation *)> isStage,
            llvm::function_ref<bool(mlir::OpOperand &)> canFeed);

/// Gives each slice and pad of `block` a generic that copies it, for the uses
/// that `needsMemory`. Bufferisation would make that copy on one thread, an
/// element at a time.
void copyViews(mlir::Block &block,
               llvm::function_ref<bool(mlir::OpOperand &)> needsMemory);

/// The blocks of the functions and ragged maps under `root`. Other nested ops
/// sit in a chain, in a work item or in the user's own loops, and are left
/// alone.
llvm::SmallVector<mlir::Block *> getFunctionBlocks(mlir::Operation *root);

} // namespace braid

#endif // BRAID_TRANSFORMS_FORMING_GROUPING_H
