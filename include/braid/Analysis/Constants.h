//===- Constants.h - What depends on constants alone ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_CONSTANTS_H
#define BRAID_ANALYSIS_CONSTANTS_H

#include "mlir/IR/PatternMatch.h"

namespace braid {

/// Tells which ops are computed from constants alone, so that they can run once
/// and keep their results. A product never counts: it is what a call is for,
/// and its result may be far larger than its operands. As a listener, the
/// analysis stays right while the IR is rewritten.
class ConstantAnalysis : public mlir::RewriterBase::Listener {
public:
  bool isConstant(mlir::Operation *op);
  bool isConstant(mlir::Value value) {
    return isConstant(value.getDefiningOp());
  }

private:
  void notifyOperationErased(mlir::Operation *op) override { known.erase(op); }

  llvm::DenseMap<mlir::Operation *, bool> known;
};

} // namespace braid

#endif // BRAID_ANALYSIS_CONSTANTS_H
