//===- Split.h - Cutting a chain into several -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H
#define BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H

#include "braid/Analysis/Stages.h"

namespace braid {

/// The location of the last product of `stages`, which is what a user looks
/// for, or else of the last stage.
mlir::Location locate(llvm::ArrayRef<mlir::Operation *> stages);

/// Replaces `chain` by one chain for each of `parts`, so that what passes
/// between them goes through memory. Stages in no part become plain ops.
llvm::SmallVector<ChainOp> splitChain(mlir::RewriterBase &rewriter,
                                      ChainOp chain,
                                      llvm::ArrayRef<Stages> parts);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_SPLIT_H
