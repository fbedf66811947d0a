//===- Contractions.h - What counts as a contraction ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_CONTRACTIONS_H
#define BRAID_ANALYSIS_CONTRACTIONS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace braid {

/// Whether `op` sums products of elements, exactly as a stage does or not.
bool looksLikeContraction(mlir::linalg::LinalgOp op);

/// Why `op` cannot be a stage, if it is a product that cannot; else empty.
std::string explainSlowProduct(mlir::linalg::LinalgOp op);

/// Whether `op` can become a contraction stage.
bool isContraction(mlir::Operation *op);

/// Whether `op` sums products of integers in an i32, and is not for a GPU. If
/// they are widened bytes, it can be made a contraction.
bool mayMultiplyBytes(mlir::Operation *op);

/// Whether `tensor` is computed, element by element, from numbers of at most 8
/// bits that are not themselves rounded from wider ones.
bool isDecoded(mlir::Value tensor);

/// Whether `op` is the one pointwise op that does this, or that gathers a
/// segment, for one contraction.
bool isDecoding(mlir::Operation *op);

/// Whether `op` is a contraction that uses some element more than once. Any
/// other is a plain reduction, for which a chain does nothing.
bool isChainable(mlir::Operation *op);

} // namespace braid

#endif // BRAID_ANALYSIS_CONTRACTIONS_H
