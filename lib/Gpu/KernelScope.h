//===- KernelScope.h - A chain's loops and stages in a kernel ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_GPU_KERNELSCOPE_H
#define BRAID_LIB_GPU_KERNELSCOPE_H

#include "Roles.h"

namespace braid::device {

/// A coordinate for each of a chain's loops.
using Point = llvm::SmallVector<Int>;

/// The loops of one role, as one.
struct Axis {
  /// Sets their coordinates in `point`.
  void place(Int index, Point &point) const;
  /// Whether `count` neighbours from a multiple of `count` on differ only in
  /// the fastest loop.
  bool holdsRunsOf(int64_t count) const {
    return count == 1 || (!loops.empty() && extents.back().isMultipleOf(count));
  }
  /// Whether `index`, in a tile of that size, is within the extent.
  Int contains(Int index, int64_t tile) const;

  LoopGroup loops;
  llvm::SmallVector<Int> extents;
  Int extent;
};

/// Neighbours along the fastest loop of an axis.
struct Run {
  Point point;
  const Axis *axis;
  int64_t count;
};

/// What every kernel of a chain starts from: its operands, the extents of its
/// loops, and a way to compute its pointwise stages.
class KernelScope {
public:
  /// Builds before the chain. `extents` has a value for each of its loops.
  KernelScope(DeviceBuilder &b, const Roles &roles, mlir::ValueRange extents);

  /// Makes the chain's results outputs of `work`.
  void addResults();
  /// Creates the work op, and continues in its body.
  WorkOp enter(Int items, LaunchAttr launch);
  /// The size of a role, in 64 bits, before the work op.
  Int count(const LoopGroup &role) const;

  using Known = llvm::SmallDenseMap<model::TensorId, Values, 4>;
  /// The elements of `tensor` in `run`. `known` holds those of the product.
  Values evaluate(model::TensorId tensor, const Run &run, Known &known);
  /// Where `run` is in result `number`: its offset, and its step.
  std::pair<Int, Int> locateResult(size_t number, const Run &run) const;

  DeviceBuilder &b;
  const Roles &roles;
  WorkBuilder work;
  /// Of each tensor that is read; null for the others.
  llvm::SmallVector<const Array *> arrays;
  llvm::SmallVector<const Array *> results;
  Axis batch, m, n, k, l;
  /// Zeros; a kernel sets the loops of the batch.
  Point origin;
  /// Scalar ops that are to give one of their operands instead.
  llvm::DenseMap<mlir::Operation *, unsigned> bypassed;

private:
  Values read(const model::Access &access, const Run &run, Known &known);

  llvm::SmallVector<Int> extents;
};

} // namespace braid::device

#endif // BRAID_LIB_GPU_KERNELSCOPE_H
