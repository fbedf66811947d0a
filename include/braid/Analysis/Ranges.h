//===- Ranges.h - The values that an integer can take -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_RANGES_H
#define BRAID_ANALYSIS_RANGES_H

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace braid {

/// No size is larger, so that a sum of a few cannot overflow.
constexpr unsigned kSizeBits = 56;
constexpr int64_t kMostSize = int64_t{1} << kSizeBits;

/// Bounds integers, and the elements of vectors and tensors of them, by
/// upstream's rules for each op. Unlike upstream's data-flow analysis it works
/// on demand, so also on ops that were just built, and it sees into linalg.
/// It must not outlive an op that it has been asked about.
class RangeAnalysis {
public:
  mlir::ConstantIntRanges get(mlir::Value value) { return get(value, 0); }

  /// Whether `value` is always from `low` to `high`, as a signed number.
  bool isWithin(mlir::Value value, int64_t low, int64_t high);
  bool canEqual(mlir::Value value, const llvm::APInt &number);

private:
  using Range = std::optional<mlir::ConstantIntRanges>;
  mlir::ConstantIntRanges get(mlir::Value value, unsigned depth);
  Range derive(mlir::BlockArgument argument, unsigned depth);
  Range derive(mlir::OpResult result, unsigned depth);

  llvm::DenseMap<mlir::Value, mlir::ConstantIntRanges> known;
};

/// The values of a loop with `extent` trips, which may be dynamic.
mlir::ConstantIntRanges getLoopRange(int64_t extent);

} // namespace braid

#endif // BRAID_ANALYSIS_RANGES_H
