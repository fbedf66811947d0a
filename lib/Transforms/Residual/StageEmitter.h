//===- StageEmitter.h - Vector loops for one tile of a stage ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_STAGEEMITTER_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_STAGEEMITTER_H

#include "Buffer.h"
#include "Group.h"

namespace braid::residual {

/// The iterations of a loop that one tile covers.
struct Span {
  mlir::Value first, count;
};

/// The memory that stands for each tensor inside a work item.
using BufferMap = llvm::DenseMap<mlir::Value, Buffer>;

/// Emits the loops that compute `stage` over `tile`, which has a span for each
/// of its loops.
void emitStage(IndexBuilder &b, const Stage &stage, Vectorization vectorization,
               llvm::ArrayRef<Span> tile, const BufferMap &buffers);

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_STAGEEMITTER_H
