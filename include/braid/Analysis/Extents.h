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
mlir::FailureOr<llvm::SmallVector<mlir::Value>>
buildExtents(IndexBuilder &b, const AnalyzedChain &analyzed);

/// The size that `index` spans when each loop runs `sizeOf(loop)` times.
mlir::Value buildSpan(IndexBuilder &b, const model::Index &index,
                      llvm::function_ref<mlir::Value(model::LoopId)> sizeOf);

} // namespace braid

#endif // BRAID_ANALYSIS_EXTENTS_H
