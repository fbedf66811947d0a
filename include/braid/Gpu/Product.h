//===- Product.h - A product of tiles, as matrices --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_PRODUCT_H
#define BRAID_GPU_PRODUCT_H

#include "braid/Gpu/Fragment.h"

namespace braid::device {

/// One operand of a product: a tile in shared memory, or a fragment.
struct Factor {
  /// How many elements a step of `loop` moves through the tile.
  int64_t strideOf(unsigned loop) const { return strides[loop]; }
  /// The offset in the tile of the element at `point`, which has a coordinate
  /// for each loop.
  Int locate(llvm::ArrayRef<Int> point) const;

  Type element;
  std::optional<Array> tile;
  std::optional<Fragment> fragment;
  llvm::SmallVector<int64_t> strides;
};

/// A `braid.ukernel.gemm` on a GPU: `sums += left right`. The right factor is
/// the one that the columns of the sums move.
struct Product {
  /// Fails if `op` is none, or does not have that form.
  static std::optional<Product> of(DeviceBuilder &b, mlir::Operation *op);

  /// What the sums start from.
  Values start() const;
  /// The point of the loops at `row` of the warp's `block`th sixteen, at
  /// `column`, and at `term` of the `depth`, in the tap that `taps` gives.
  Point locate(const Point &taps, int64_t block, Int row, Int column,
               Int term) const;
  /// A tap is a point of the summed loops but `depth`.
  int64_t countTaps() const;
  Point locateTap(Int number) const;
  /// Has `body` add to `values` for each tap, in a loop.
  Values
  forEachTap(Values values,
             llvm::function_ref<Values(const Point &, Values)> body) const;
  /// Whether tensor cores can read both factors: sixteen terms at a time, in
  /// aligned rows of 16-bit elements that run along the sum or across it.
  bool fitsTensorCores() const;
  bool isTransposed(const Factor &factor) const {
    return factor.strideOf(*depth) != 1;
  }
  /// Whether wgmma can read `factor` through a descriptor.
  bool isDescribable(const Factor &factor) const;
  /// Whether wgmma finds all of the left factor without loads.
  bool isAsyncForWgmma() const {
    return fitsTensorCores() && (left.fragment || isDescribable(left));
  }
  /// The registers of the left factor's `block`th sixteen rows and the sixteen
  /// terms from `term` on.
  Values loadLeft(const Point &taps, int64_t block, int64_t term) const;
  /// Those of the right factor's sixteen columns from the warp's `column` on.
  Values loadRight(const Point &taps, int64_t column, int64_t term) const;

  DeviceBuilder &b;
  Fragment sums;
  Factor left, right;
  bool accumulates;
  /// Of each loop. Those of the sums come first.
  llvm::SmallVector<int64_t> extents;
  /// The summed loop that subscripts both factors on its own, if any.
  std::optional<unsigned> depth;
  int64_t terms() const { return depth ? extents[*depth] : 1; }
  unsigned columnLoop() const { return sums.shape.size() - 1; }
};

} // namespace braid::device

#endif // BRAID_GPU_PRODUCT_H
