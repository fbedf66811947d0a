//===- Fragment.h - What one thread holds of a fragment ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_FRAGMENT_H
#define BRAID_GPU_FRAGMENT_H

#include "braid/Gpu/Array.h"

namespace braid::device {

/// The lanes that share a row of a fragment.
constexpr int64_t kQuad = 4;

/// A thread's part of a block in `#braid.fragment`. It has `ownRows` by
/// `ownColumns` elements, which lists hold in the order of the tensor cores'
/// registers. A provider loads them, computes, and stores them again; LLVM then
/// keeps them in registers from one micro kernel to the next.
class Fragment {
public:
  /// Fails unless `block` is a fragment, or a part of one.
  static std::optional<Fragment> of(DeviceBuilder &b, Value block);

  bool isMatrix() const { return layout.getHolds() == Holding::Matrix; }
  /// Whether each thread has the same rows of both, and the same columns unless
  /// one of them has none.
  bool linesUpWith(const Fragment &other) const;

  int64_t size() const { return ownRows * ownColumns; }
  /// Where the thread's element of its `i`th row and `j`th column is in a list.
  int64_t at(int64_t i, int64_t j) const {
    return !isMatrix() ? i
                       : i / 2 * 2 * ownColumns + j / 2 * 4 + i % 2 * 2 + j % 2;
  }
  /// The first row of the warp's `block`th sixteen, and its first column.
  Int firstRow(int64_t block) const;
  Int firstColumn() const;
  Int rowOf(int64_t i) const;
  Int columnOf(int64_t j) const;
  /// Whether `row`, which is one of the warp's `block`th sixteen, is no
  /// padding.
  Int hasRow(int64_t block, Int row) const;
  /// The coordinates of that row, or of the last one if it is padding.
  Point locateRow(int64_t block, Int row) const;

  /// Of `row_sums`, these give and take whole sums, unless they are `raw`.
  Values load(bool raw = false) const;
  /// Rounds `elements` to the fragment's type.
  void store(mlir::ValueRange elements, bool raw = false) const;
  /// Some 32-bit registers of a matrix of 16-bit elements, which has four for
  /// each sixteen rows and columns.
  Values loadWords(int64_t first, int64_t count) const;
  /// See `braid.gpu.pin`.
  void pin() const;

  FragmentAttr layout;
  Type element;
  /// Of the whole fragment.
  llvm::ArrayRef<int64_t> shape;
  int64_t rows = 1, columns = 1, ownRows = 0, ownColumns = 1;
  /// The part of it that the block is.
  Point offsets, sizes;

private:
  bool isPacked() const {
    return isMatrix() && (element.isF16() || element.isBF16());
  }
  Value pointAt(Type type, int64_t position) const;

  DeviceBuilder *b = nullptr;
  Value registers;
};

/// Gives the fragments of `work`, whose micro kernels are expanded, their
/// storage.
void allocateFragments(WorkOp work);

} // namespace braid::device

#endif // BRAID_GPU_FRAGMENT_H
