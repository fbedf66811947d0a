//===- GpuItems.h - What differs in tiling for a GPU ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_GPUITEMS_H
#define BRAID_LIB_TRANSFORMS_TILING_GPUITEMS_H

#include "Blocks.h"

namespace braid {

/// Makes each item of `work` a block of threads, and checks before it that
/// positions fit 32 bits.
void addLaunch(IndexBuilder &b, WorkOp work, const AnalyzedChain &analyzed,
               const model::Schedule &schedule, const model::Phase &phase,
               llvm::ArrayRef<mlir::Value> extents);

/// The position of the item of `work` among the `counts` tiles of each parallel
/// level, in an order that suits a GPU.
llvm::SmallVector<mlir::Value> locateBlock(IndexBuilder &b, WorkOp work,
                                           const model::Phase &phase,
                                           llvm::ArrayRef<mlir::Value> counts);

/// Emits the steps of `phase` on shared tiles and fragments.
void emitGpuSteps(IndexBuilder &b, WorkOp work, const AnalyzedChain &analyzed,
                  const model::Schedule &schedule, const model::Nest &nest,
                  llvm::ArrayRef<mlir::Value> extents, Blocks &blocks,
                  const model::Phase &phase);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_GPUITEMS_H
