//===- Buffer.h - Loads and stores of a vector's lanes ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_BUFFER_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_BUFFER_H

#include "Stage.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace braid::residual {

/// Index arithmetic that folds as it goes.
class IndexBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  mlir::Value index(int64_t value);
  /// Materialises a scalar that may be known only as an attribute.
  mlir::Value value(mlir::OpFoldResult scalar);
  mlir::Value add(mlir::Value a, mlir::Value b);
  mlir::Value sub(mlir::Value a, mlir::Value b);
  mlir::Value mul(mlir::Value a, mlir::Value b);
  mlir::Value apply(mlir::AffineExpr expr, mlir::ValueRange loops);

  mlir::Value splat(mlir::Value scalar, int64_t width);
  /// The vector `first`, `first + step`, ...
  mlir::Value ramp(mlir::Value first, mlir::Value step, int64_t width);
};

/// The iterations of one loop that run together.
struct Lanes {
  unsigned loop = 0;
  int64_t width = 1;
  /// How many of them exist, in a loop's tail; null if all do.
  mlir::Value count;

  /// Null if all lanes exist.
  mlir::Value getMask(IndexBuilder &b) const;
};

/// The memory of a tensor, or of one tile of it, inside a work item.
class Buffer {
public:
  /// `memref` has the identity layout and starts at the tensor's element
  /// `origin`, or at its first if that is empty.
  Buffer(IndexBuilder &b, mlir::Value memref, mlir::ValueRange sizes,
         mlir::ValueRange origin = {});

  /// Reads what `access` touches in the iteration `loops` and those beside it.
  /// Gives a scalar if that is the same element for all `lanes`.
  mlir::Value read(IndexBuilder &b, const Access &access,
                   mlir::ValueRange loops, const Lanes &lanes) const;
  void write(IndexBuilder &b, const Access &access, mlir::ValueRange loops,
             const Lanes &lanes, mlir::Value value) const;

  /// Reads at computed `indices`, scalars or vectors. If `consecutive`, all are
  /// scalars and the last counts up from lane to lane.
  mlir::Value lookUp(IndexBuilder &b, mlir::ValueRange indices,
                     bool consecutive, const Lanes &lanes) const;

private:
  /// A position in `elements`, and the step from lane to lane.
  struct Address {
    llvm::SmallVector<mlir::Value> indices;
    mlir::Value offset, step;
  };
  Address locate(IndexBuilder &b, const Access &access, mlir::ValueRange loops,
                 const Lanes &lanes) const;
  mlir::Value getMask(IndexBuilder &b, const Access &access,
                      const Address &address, const Lanes &lanes,
                      int64_t spacing) const;
  mlir::Value loadScalar(IndexBuilder &b, mlir::Value offset) const;
  mlir::Value loadRun(IndexBuilder &b, mlir::Value offset, int64_t width,
                      mlir::Value mask, mlir::Value filler) const;
  mlir::Value gather(IndexBuilder &b, mlir::Value offsets, mlir::Value mask,
                     mlir::Value filler) const;
  mlir::Value getZero(IndexBuilder &b) const;

  /// The memref with one dimension, or none, so that a vector may span several.
  mlir::Value elements;
  llvm::SmallVector<mlir::Value> sizes, origin;
};

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_BUFFER_H
