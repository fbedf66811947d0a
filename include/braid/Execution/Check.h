//===- Check.h - Comparing results with the reference's ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_CHECK_H
#define BRAID_EXECUTION_CHECK_H

#include "braid/Execution/Jit.h"

namespace braid {

struct CheckReport {
  /// The largest error, relative to the size of the value and of its array.
  double largestError = 0;
  double tolerance = 0;
  /// Values that miss the tolerance but are within the reference's own noise.
  int64_t withinNoise = 0;
  int64_t nonFinite = 0;
  int64_t total = 0;
};

/// The relative tolerance for the narrowest float that `module` computes in.
double getTolerance(mlir::ModuleOp module);

/// Turns what `function` prints with `printMemref*` into further results.
void returnPrintedTensors(mlir::func::FuncOp function);

/// Removes what `module` prints.
void silence(mlir::ModuleOp module);

/// Runs `reference` on `inputs`, and fails with the first mismatch if `outputs`
/// differ from its results by more than rounding explains.
///
/// A float must be within `tolerance` of the reference, relative to its own
/// magnitude plus the median of its array. NaNs, infinities and integers must
/// be equal. An ill-conditioned program can amplify rounding beyond that, so a
/// value that misses is compared with how far the reference itself moves when
/// its inputs change in their last bit.
llvm::Expected<CheckReport> checkOutputs(const Executable &reference,
                                         llvm::ArrayRef<Array> inputs,
                                         llvm::ArrayRef<Array> outputs,
                                         double tolerance);

/// An op that reads values which nothing has set. Two right compilations of it
/// may differ.
struct UndefinedRead {
  mlir::Location reader, source;
  bool isAccumulator;

  void report() const;
};

std::optional<UndefinedRead> findUndefinedRead(mlir::ModuleOp module);

} // namespace braid

#endif // BRAID_EXECUTION_CHECK_H
