//===- Extents.h - The run-time extents of a chain's loops ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_EXTENTS_H
#define BRAID_ANALYSIS_EXTENTS_H

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Analysis/IndexMath.h"

namespace braid {

/// Builds the extent of each loop of the chain, and assertions that every
/// operand agrees with them.
llvm::SmallVector<mlir::Value> buildExtents(IndexBuilder &b,
                                            const AnalyzedChain &analyzed);

/// The same for the iterators of one op.
llvm::SmallVector<mlir::Value> buildExtents(IndexBuilder &b,
                                            mlir::linalg::GenericOp op);

/// The size of `tensor` in `dim`, without a use of the op that fills or pads
/// it. That would keep the whole tensor alive.
mlir::Value buildSize(IndexBuilder &b, mlir::Value tensor, unsigned dim);

/// The size that `index` spans when each loop runs `sizeOf(loop)` times.
mlir::Value buildSpan(IndexBuilder &b, const model::Index &index,
                      llvm::function_ref<mlir::Value(model::LoopId)> sizeOf);

} // namespace braid

#endif // BRAID_ANALYSIS_EXTENTS_H
