//===- StageBody.h - The scalar code of a stage, on blocks ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_STAGEBODY_H
#define BRAID_LIB_TRANSFORMS_TILING_STAGEBODY_H

#include "Blocks.h"

namespace braid {

/// Builds the region of the micro kernel that evaluates one map or reduce step.
class StageBody {
public:
  /// Builds what the region needs of the current block, before the kernel.
  StageBody(IndexBuilder &b, const AnalyzedChain &analyzed, Blocks &blocks,
            const model::Step &step);

  /// The loops of the kernel: those of its output, then the stage's reductions.
  llvm::ArrayRef<model::LoopId> getLoops() const { return loops; }
  /// The inputs of the step that the kernel hands to its region an element at a
  /// time.
  llvm::SmallVector<model::View> getInputs() const;

  /// Returns the stage's results, given the `indices` of the loops within the
  /// block, the `elements` of `getInputs`, and the values `carried` so far.
  llvm::SmallVector<mlir::Value> emit(mlir::ValueRange indices,
                                      mlir::ValueRange elements,
                                      mlir::ValueRange carried = {});

  /// Scalar ops that are to give one of their operands instead.
  llvm::DenseMap<mlir::Operation *, unsigned> bypassed;
  /// Whether positions fit 32 bits, in which a GPU then computes them.
  bool isNarrow = false;

private:
  mlir::Value lookUp(mlir::tensor::ExtractOp extract,
                     const mlir::IRMapping &mapping);
  mlir::Value lookUp(const OperandSource &source, mlir::ValueRange position);

  IndexBuilder &b;
  const AnalyzedChain &analyzed;
  Blocks &blocks;
  const model::Step &step;
  const model::Stage &stage;
  llvm::SmallVector<model::LoopId> loops;
  /// Where the block starts along each of `loops`.
  llvm::SmallVector<mlir::Value> offsets;
};

/// `value` in the float type `type`, or as it is if it has that type.
mlir::Value convertFloat(IndexBuilder &b, mlir::Value value, mlir::Type type);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_STAGEBODY_H
