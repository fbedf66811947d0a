//===- Axes.h - Which dimensions count sequences and positions --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PADDING_AXES_H
#define BRAID_LIB_TRANSFORMS_PADDING_AXES_H

#include "mlir/IR/Operation.h"
#include "llvm/ADT/SmallBitVector.h"

namespace braid::padding {
using namespace mlir;

constexpr int kNoLoop = -1;

/// How an op reads or writes a tensor.
struct Access {
  Value tensor;
  /// Null for a result. Of a gather, it is the operand of `tensor.extract`.
  OpOperand *use;
  /// For each dimension, the loop that is its subscript and has its size.
  SmallVector<int> loops;
};

/// An op as a nest of loops. A view has one for each dimension that it keeps.
struct Nest {
  SmallVector<Access> reads, results;
  llvm::SmallBitVector reduced;
  /// The loops that are a part of a subscript, or two subscripts of a tensor.
  llvm::SmallBitVector tangled;
};

/// Nothing for an op that the pass cannot rebuild.
std::optional<Nest> getNest(Operation *op);

enum class Axis : uint8_t { Other, Batch, Position };
using Axes = SmallVector<Axis>;

/// The dimensions in a block that share loops with those of one tensor.
class AxisMap {
public:
  /// Without `batchDim` there is one sequence.
  AxisMap(Value tensor, std::optional<unsigned> batchDim, unsigned positionDim);

  /// Null for ops outside the block as well.
  const Nest *getNestOf(Operation *op);
  Axes ofTensor(Value tensor) const;
  Axes ofLoops(const Nest &nest) const;
  /// The number of positions among `axes`, or 0 if they lack their one batch.
  unsigned countPositions(ArrayRef<Axis> axes) const;

  const bool hasBatch;

private:
  void spread(Value tensor, unsigned dim, Axis axis);

  Block *block;
  DenseMap<Operation *, std::unique_ptr<Nest>> nests;
  DenseMap<Value, Axes> axes;
};

/// What the dimensions of `access` are to the loops, which are `loops`.
Axes getAxes(const Access &access, ArrayRef<Axis> loops);

} // namespace braid::padding

#endif // BRAID_LIB_TRANSFORMS_PADDING_AXES_H
