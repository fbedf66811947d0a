//===- Kernel.h - What both providers' kernels have in common ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_GPU_KERNEL_H
#define BRAID_LIB_GPU_KERNEL_H

// A provider moves tiles and multiplies them. Which block takes which tile, and
// all that happens to a product while it is in registers, is the same for both,
// as their accumulators have one layout.

#include "KernelScope.h"
#include "braid/Analysis/Masks.h"

namespace braid::device {

/// A warp's part of a product. A lane holds every eighth row from `lane / 4`
/// on, and two of every eight columns from `2 * (lane % 4)` on.
struct Fragment {
  /// All zeros, at `row` and `column` of the block's tile.
  Fragment(DeviceBuilder &b, Type type, Int row, Int column, int64_t rows,
           int64_t columns);

  int64_t ownRows() const { return rows / 8; }
  int64_t ownColumns() const { return columns / 4; }
  /// In the order of the instructions' registers.
  Value &at(int64_t i, int64_t j) {
    return values[i / 2 * 2 * ownColumns() + j / 2 * 4 + i % 2 * 2 + j % 2];
  }
  Int rowOf(DeviceBuilder &b, int64_t i) const {
    return row + b.lane() / 4 + 8 * i;
  }
  Int columnOf(DeviceBuilder &b, int64_t j) const {
    return column + b.lane() % 4 * 2 + (j / 2 * 8 + j % 2);
  }
  /// Multiplies each of a lane's rows by its factor, if there are any.
  void scale(DeviceBuilder &b, mlir::ValueRange factors);
  /// The 16-bit registers that make it the left operand of a product: four for
  /// each 16 rows and columns.
  Values pack(DeviceBuilder &b, Type type) const;

  Int row, column;
  int64_t rows, columns;
  Values values;
};

/// The state of an online softmax: the largest score of each of a lane's rows,
/// then the lane's share of the sum of each row's weights. Empty if there is no
/// softmax.
using Statistics = Values;

class Kernel : public KernelScope {
public:
  Kernel(DeviceBuilder &b, const Roles &roles, mlir::ValueRange extents,
         const model::GpuTiling &tiling, const model::GpuFootprint &footprint);

  /// Creates the work op, and finds the item's tile. `persists` keeps blocks
  /// from one item to the next.
  WorkOp begin(bool persists);

  Statistics getInitialStatistics(const Fragment &fragment);
  /// Turns the first product's tile of `step` into the second's operand.
  /// Returns the factors by which the rows summed so far must shrink.
  Values weigh(Fragment &scores, Int step, Statistics &statistics);
  /// Computes and stores the results, or this part's share of them.
  void finish(Fragment &sums, const Statistics &statistics);

  /// After a kernel that split its reduction: builds the one that merges.
  WorkOp merge(WorkOp parts, mlir::ValueRange extents);

  const model::GpuTiling &tiling;
  const model::GpuFootprint &footprint;
  Type accumulator;
  /// Where the item's tile starts, and its steps over the last reduction.
  Int firstRow, firstColumn, firstStep, endStep;

private:
  void locateItem(Int item);
  void skipMaskedSteps();
  llvm::SmallVector<IndexBounds> getBlock(llvm::ArrayRef<model::LoopId> loops,
                                          Int step);
  void bypassScale();
  Int proveUnmasked(Int step,
                    llvm::DenseMap<mlir::Operation *, unsigned> &selects);
  Values computeMiddle(Fragment scores, Int step);
  Values applySoftmax(Fragment &scores, Statistics &statistics);
  /// `exp` of a difference of scores.
  Value decay(Value from, Value to);
  Value invert(Value total, Int keys);
  Value acrossRow(Value value, Value (DeviceBuilder::*combine)(Value, Value));
  Run getRun(Int row, const Axis &axis, Int column, int64_t tile,
             int64_t count);
  void storeResults(Fragment &sums);
  void storePart(Fragment &sums, const Statistics &statistics);

  /// What the softmax multiplies scores by, to take powers of two.
  double exponentScale = llvm::numbers::log2e;
  Int batchIndex, part;
  const Array *partSums = nullptr, *partStatistics = nullptr;
};

/// The providers. Each fills the work op that it begins.
WorkOp emitWgmma(Kernel &kernel);
WorkOp emitMma(Kernel &kernel);

} // namespace braid::device

#endif // BRAID_LIB_GPU_KERNEL_H
