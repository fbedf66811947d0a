//===- Sizes.h - Where a dynamic size comes from ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_SIZES_H
#define BRAID_ANALYSIS_SIZES_H

#include "mlir/IR/OpDefinition.h"

namespace braid {

/// A size in its most original form. Two that compare equal are equal at run
/// time, which is all the proof that ragged code needs to drop a guard.
struct Size {
  /// A constant or a computed value; null if it is a dimension of `tensor`.
  mlir::OpFoldResult known = {};
  mlir::Value tensor = {};
  unsigned dim = 0;

  /// The value that must exist before this size can be built, if any.
  mlir::Value getSource() const;
  mlir::Value build(mlir::OpBuilder &builder, mlir::Location loc) const;

  bool operator==(const Size &other) const {
    return known == other.known && tensor == other.tensor && dim == other.dim;
  }
};

/// Follows a size back through the ops that keep it.
Size traceSize(mlir::Value tensor, unsigned dim);
Size traceSize(mlir::OpFoldResult size);

/// The ragged value of which `size` is a dimension of one segment, if any.
mlir::Value getRaggedSource(const Size &size);

/// What a hint on a ragged value says that `size` usually is, or 0.
int64_t getTypicalSize(const Size &size);

} // namespace braid

#endif // BRAID_ANALYSIS_SIZES_H
