//===- Array.h - A block in memory, as a thread addresses it ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_ARRAY_H
#define BRAID_GPU_ARRAY_H

#include "braid/Dialect/Gpu.h"
#include "braid/Gpu/DeviceBuilder.h"

namespace braid::device {

/// A coordinate for each dimension, or each loop.
using Point = llvm::SmallVector<Int>;

/// A view of a work op's operand, or of a tile in shared memory.
struct Array {
  /// Sees through the views that lead to `block`. Fails if it is neither.
  static std::optional<Array> of(DeviceBuilder &b, Value block);

  bool isShared() const { return layout != nullptr; }
  /// How many elements into the buffer an element is. The rows of a swizzled
  /// tile count as `kSwizzledPitch` apart.
  Int locate(llvm::ArrayRef<Int> subscripts) const;
  /// The address of the element at such an offset.
  Value pointAt(DeviceBuilder &b, Int at) const;
  /// Whether `count` elements at offset `at` are certainly aligned to their
  /// size.
  bool isAligned(Int at, int64_t count) const;

  /// The elements from offset `at` on, `step` apart, in the widest loads that
  /// their alignment allows.
  Values read(DeviceBuilder &b, Int at, Int step, int64_t count) const;
  void write(DeviceBuilder &b, Int at, Int step, mlir::ValueRange elements,
             Int condition) const;

  static constexpr int64_t kSwizzledPitch = 1024;

  /// The argument of the work op, or the whole tile. Each starts on 16 bytes.
  Value buffer;
  Type element;
  Int offset;
  llvm::SmallVector<Int> sizes, strides;
  /// Of a tile: its layout, and where it starts in shared memory.
  SharedAttr layout;
  Int start;
  /// Whether the kernel never writes it.
  bool isConstant = false;
};

/// What one tile of `type` takes of shared memory.
int64_t countSharedBytes(mlir::MemRefType type);

} // namespace braid::device

#endif // BRAID_GPU_ARRAY_H
