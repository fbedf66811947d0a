//===- BoxCopy.h - Copies by the copy engine --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_BOXCOPY_H
#define BRAID_GPU_BOXCOPY_H

#include "braid/Gpu/Array.h"

namespace braid::device {

/// A box of a work op's operand, as the copy engine finds it through a tensor
/// map. All lists start with the innermost dimension.
///
/// Dimensions along which the box is one element, and within bounds, are merged
/// into a last one that counts 16 bytes. So is whatever only the device knows,
/// such as where a segment starts.
class BoxCopy {
public:
  /// Each fails if the copy engine cannot do the op's copy.
  static std::optional<BoxCopy> of(DeviceBuilder &b, FetchOp fetch);
  /// Of a store, the box is a warp's sixteen rows, `columns` wide.
  static std::optional<BoxCopy> of(DeviceBuilder &b, StoreOp store,
                                   int64_t columns);

  /// The tensor map, for boxes whose rows have `swizzle` bytes.
  Value describe(DeviceBuilder &b, int64_t swizzle) const;

  Value buffer;
  /// Strides are in bytes.
  Point sizes, strides, coordinates;
  /// The elements that the box takes, and how far apart they are.
  llvm::SmallVector<int64_t> box, steps;
  /// Whether dimension 1 ends where only the device knows.
  bool wraps = false;
};

/// The rows after a segment must read as zeros, as zero times NaN is NaN. So
/// its map has 2^30 rows, and a box starts as many before their end as are
/// left. One more dimension, in which 2^30 steps go back by as many rows modulo
/// 2^64, returns to the buffer, so that the map's base is mapped. Triton's
/// ragged maps do the same.
constexpr int64_t kWrapRows = int64_t{1} << 30, kWrapBytes = int64_t{1} << 35;

} // namespace braid::device

#endif // BRAID_GPU_BOXCOPY_H
