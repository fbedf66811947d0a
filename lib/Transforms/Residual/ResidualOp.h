//===- ResidualOp.h - One op outside a chain --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_RESIDUALOP_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_RESIDUALOP_H

#include "braid/Analysis/Stages.h"

#include "llvm/ADT/SmallBitVector.h"

#include <optional>

namespace braid::residual {

/// What stands in for a dynamic size in estimates.
constexpr int64_t kAssumedExtent = 256;

/// The elements that a stage touches in one operand, seen through the slices
/// and the pad that the operand was made by.
struct Access {
  /// Null if every element equals `filler`, or if none is read.
  mlir::Value tensor;
  /// One for each dimension of `tensor`, in terms of the stage's loops.
  llvm::SmallVector<mlir::AffineExpr> subscripts;
  /// The dimensions whose subscript may fall outside, where `filler` is read.
  llvm::SmallBitVector padded;
  mlir::OpFoldResult filler;
};

/// How far `subscript` moves with each step of `loop`, if that is a constant.
std::optional<int64_t> getStep(mlir::AffineExpr subscript, unsigned loop);

/// The same in elements of a row-major `shape`; `ShapedType::kDynamic` if it
/// depends on a dynamic size.
std::optional<int64_t> getStep(llvm::ArrayRef<mlir::AffineExpr> subscripts,
                               llvm::ArrayRef<int64_t> shape, unsigned loop);

/// A linalg.generic on tensors that writes each element of its results once.
struct ResidualOp {
  static std::optional<ResidualOp> get(mlir::Operation *op);

  /// The trip count of `loop`, or a guess at it.
  int64_t estimateExtent(unsigned loop) const;
  double estimateIterations() const;

  mutable mlir::linalg::GenericOp op;
  /// One for each operand: the inputs, then the initial values.
  llvm::SmallVector<Access> reads;
  llvm::SmallVector<Access> writes;
  /// The tensors that the body indexes itself.
  llvm::SmallVector<mlir::Value> tables;
  llvm::SmallVector<int64_t> extents;
  /// The loops that index the first result, outermost first, and the others.
  /// Loops with a single trip are in neither.
  llvm::SmallVector<unsigned> parallelLoops, reductionLoops;
};

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_RESIDUALOP_H
