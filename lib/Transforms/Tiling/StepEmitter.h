//===- StepEmitter.h - The steps of a nest as ops on blocks -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H
#define BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H

#include "Blocks.h"

namespace braid {

/// The type of the elements of `buffer`.
mlir::Type getElementType(const AnalyzedChain &analyzed,
                          const model::Buffer &buffer);

/// Emits `steps` in the body of `work`, at the builder's insertion point.
void emitSteps(IndexBuilder &b, WorkOp work, const AnalyzedChain &analyzed,
               const model::Schedule &schedule, const model::Nest &nest,
               llvm::ArrayRef<mlir::Value> extents, Blocks &blocks,
               llvm::ArrayRef<model::Step> steps);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H
