//===- Arrays.h - Tensors as GPU code addresses them ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_ARRAYS_H
#define BRAID_GPU_ARRAYS_H

#include "braid/Dialect/Gpu.h"
#include "braid/Gpu/DeviceBuilder.h"
#include "mlir/IR/IRMapping.h"

#include <deque>

namespace braid::device {

/// The widest access of one thread.
constexpr int64_t kVectorBytes = 16;

/// A tensor as a strided part of the one that is stored.
struct Array {
  /// Sees through slices, and reshapes that only split their dimensions.
  static Array of(DeviceBuilder &b, Value tensor);

  /// How many elements after `pointer` an element is.
  Int locate(llvm::ArrayRef<Int> subscripts) const;
  /// Whether `count` elements at offset `at` are certainly aligned to their
  /// size.
  bool isAligned(Int at, int64_t count) const;
  /// The elements from offset `at` on, `step` apart, in the widest loads that
  /// their alignment allows.
  Values read(DeviceBuilder &b, Int at, Int step, int64_t count) const;
  void write(DeviceBuilder &b, Int at, Int step, mlir::ValueRange elements,
             Int condition) const;

  Value stored;
  Type element;
  Int offset;
  llvm::SmallVector<Int> sizes, strides;
  /// Of `stored`, in bytes, wherever a ragged map may put it.
  int64_t alignment = 1;
  /// Set within a work op: `stored` as a memref, and its address.
  Value buffer, pointer;
};

/// Gathers the operands of a work op, and then creates it.
class WorkBuilder {
public:
  explicit WorkBuilder(DeviceBuilder &b) : b(b) {}

  /// The array becomes usable within the work op.
  const Array &read(Value tensor);
  /// A new tensor with `sizes`, for the users of `replaced` if that is given.
  const Array &write(mlir::RankedTensorType type, llvm::ArrayRef<Int> sizes,
                     Value replaced = nullptr);

  /// Leaves the builder in the body.
  WorkOp create(Int items, LaunchAttr launch);

private:
  DeviceBuilder &b;
  std::deque<Array> arrays;
  llvm::DenseMap<Value, const Array *> known;
  llvm::SetVector<Value> inputs, outputs;
};

/// Computes the body of the linalg op `stage` for one `point` of its loops.
/// `replace` may give the result of an op in it, or null.
Values evaluateBody(
    DeviceBuilder &b, mlir::Operation *stage, mlir::ValueRange arguments,
    llvm::ArrayRef<Int> point,
    llvm::function_ref<Value(mlir::Operation *, mlir::IRMapping &)> replace);

/// The coordinates of `index` among `extents`, of which the last is fastest.
llvm::SmallVector<Int> delinearize(Int index, llvm::ArrayRef<Int> extents);

} // namespace braid::device

#endif // BRAID_GPU_ARRAYS_H
