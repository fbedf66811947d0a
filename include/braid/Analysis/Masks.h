//===- Masks.h - Proves that a mask empties a block -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_MASKS_H
#define BRAID_ANALYSIS_MASKS_H

#include "braid/Dialect/Braid.h"

namespace braid {

/// The first and last index of a block along one dimension.
struct IndexBounds {
  mlir::Value first, last;
};

/// Whether the scores of `softmax` can be -inf because of their indices alone.
bool hasIndexMask(SoftmaxOp softmax);

/// Builds an i1 that is true only if all the scores of `softmax` within
/// `block`, one entry for each dimension, are masked by -inf.
mlir::Value buildIsMasked(mlir::ImplicitLocOpBuilder &b, SoftmaxOp softmax,
                          llvm::ArrayRef<IndexBounds> block);

/// Builds an i1 that is true only if `condition`, in the body of the pointwise
/// `stage`, is `outcome` throughout `block`. Null if indices cannot prove that.
mlir::Value buildIsAlways(mlir::ImplicitLocOpBuilder &b, mlir::Operation *stage,
                          mlir::Value condition, bool outcome,
                          llvm::ArrayRef<IndexBounds> block);

/// The value of `value`, if it is a constant float.
std::optional<double> getConstantFloat(mlir::Value value);

} // namespace braid

#endif // BRAID_ANALYSIS_MASKS_H
