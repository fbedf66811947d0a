//===- Fma.h - The micro kernels of a GPU without tensor cores --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_UKERNELS_FMA_FMA_H
#define BRAID_LIB_UKERNELS_FMA_FMA_H

#include "braid/Gpu/Product.h"

namespace braid::device {

// Each builds the code of one thread, or fails if the op's blocks do not lie
// where and as it needs them.
llvm::LogicalResult expandFetch(DeviceBuilder &b, FetchOp op);
llvm::LogicalResult expandStore(DeviceBuilder &b, StoreOp op);
llvm::LogicalResult expandMap(DeviceBuilder &b, MapOp op);
llvm::LogicalResult expandPack(DeviceBuilder &b, PackOp op);
llvm::LogicalResult expandReduce(DeviceBuilder &b, ReduceOp op);
llvm::LogicalResult expandSoftmax(DeviceBuilder &b, SoftmaxStepOp op);

/// A block in memory, subscripted by the loops of an op.
struct Operand {
  /// Fails unless `map` only adds up multiples of loops.
  static std::optional<Operand> of(DeviceBuilder &b, Value block,
                                   mlir::AffineMap map);

  /// `count` elements, from `point` on along `loop`.
  Values read(DeviceBuilder &b, const Point &point, unsigned loop,
              int64_t count) const;
  void write(DeviceBuilder &b, const Point &point, unsigned loop,
             mlir::ValueRange elements, Int condition) const;

  /// Its strides are those of the loops.
  Array array;
};

/// Deals the points of some loops to threads, in runs of neighbours that one
/// access can take.
struct Sweep {
  /// A run has at most `longest` points.
  Sweep(DeviceBuilder &b, llvm::ArrayRef<Int> sizes, int64_t longest);

  /// The first point of the run with that `number`, and whether it exists.
  std::pair<Point, Int> locate(Int number) const;
  /// Gives `member` of a `team` of threads its runs.
  Values share(Int member, int64_t team, Values carried,
               llvm::function_ref<Values(const Point &, Values)> body) const;

  DeviceBuilder &b;
  /// `bounds` are constant where the sizes have a bound.
  Point sizes, bounds;
  /// The loop that runs lie along, their length, and their number.
  unsigned loop = 0;
  int64_t length = 1;
  Int runs;
};

/// The longest run that suits elements of `blocks`.
int64_t getLongestRun(mlir::ValueRange blocks);

/// Computes the scalar `body` once for each list of `arguments`, an op at a
/// time, and returns what each yields.
llvm::SmallVector<Values> evaluate(DeviceBuilder &b, mlir::Block &body,
                                   llvm::ArrayRef<Values> arguments);
/// If `op` of a map compares two positions, builds it as a comparison of what a
/// thread's elements share with a constant, which takes one instruction.
Value comparePositions(DeviceBuilder &b, mlir::Operation *op,
                       const mlir::IRMapping &known);
/// Whether `evaluate` can do all lookups of `body`.
bool canEvaluate(DeviceBuilder &b, mlir::Block &body);

} // namespace braid::device

#endif // BRAID_LIB_UKERNELS_FMA_FMA_H
