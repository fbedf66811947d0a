//===- Split.h - Cutting a chain into several -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H
#define BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H

#include "braid/Dialect/Braid.h"

namespace braid {

/// Some of a chain's ops, in their order.
using Stages = llvm::SmallVector<mlir::Operation *>;

bool isProductStage(mlir::Operation *op);

/// Whether `stages` can become a chain that stands where the last of them does.
bool canSplitOff(llvm::ArrayRef<mlir::Operation *> stages);

/// A chain of copies of `stages`, for the caller to look at and erase.
ChainOp cloneAsChain(llvm::ArrayRef<mlir::Operation *> stages);

/// Replaces `chain` by one chain for each of `parts`, so that what passes
/// between them goes through memory. Stages in no part become plain ops.
llvm::SmallVector<ChainOp> splitChain(mlir::RewriterBase &rewriter,
                                      ChainOp chain,
                                      llvm::ArrayRef<Stages> parts);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H
