//===- Branch.h - Choosing a plan at run time -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_BRANCH_H
#define BRAID_LIB_TRANSFORMS_PLANNING_BRANCH_H

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Model/Variants.h"

namespace braid {

/// Replaces the chain by a copy for each of `variants`, in branches on its
/// sizes. The copies get no new schedule.
llvm::SmallVector<ChainOp>
branchOnSizes(mlir::RewriterBase &rewriter, const AnalyzedChain &analyzed,
              llvm::ArrayRef<model::Variant> variants);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_BRANCH_H
