//===- Stage.h - One op outside a chain -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_STAGE_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_STAGE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/SmallBitVector.h"

#include <optional>

namespace braid::residual {

/// What stands in for a dynamic size in estimates.
constexpr int64_t kAssumedExtent = 256;

/// The elements that a stage touches in one operand, seen through the slices
/// and the pad that the operand was made by.
struct Access {
  /// Null if every element equals `filler`, or if none is read.
  mlir::Value tensor;
  /// One for each dimension of `tensor`, in terms of the stage's loops.
  llvm::SmallVector<mlir::AffineExpr> subscripts;
  /// The dimensions whose subscript may fall outside, where `filler` is read.
  llvm::SmallBitVector padded;
  mlir::OpFoldResult filler;
};

/// How far `subscript` moves with each step of `loop`, if that is a constant.
std::optional<int64_t> getStep(mlir::AffineExpr subscript, unsigned loop);

/// The same in elements of a row-major `shape`; `ShapedType::kDynamic` if it
/// depends on a dynamic size.
std::optional<int64_t> getStep(llvm::ArrayRef<mlir::AffineExpr> subscripts,
                               llvm::ArrayRef<int64_t> shape, unsigned loop);

/// Whether `op` is a slice or pad that an `Access` sees through.
bool isReadInPlace(mlir::Operation *op);

/// A linalg.generic on tensors that writes each element of its results once.
struct Stage {
  static std::optional<Stage> get(mlir::Operation *op);

  /// The trip count of `loop`, or a guess at it.
  int64_t estimateExtent(unsigned loop) const;
  double estimateIterations() const;

  /// The op that folds elements into `result`, if their order does not matter.
  mlir::Operation *getCombiner(unsigned result) const;

  mutable mlir::linalg::GenericOp op;
  /// One for each operand: the inputs, then the initial values.
  llvm::SmallVector<Access> reads;
  llvm::SmallVector<Access> writes;
  /// The tensors that the body indexes itself.
  llvm::SmallVector<mlir::Value> tables;
  llvm::SmallVector<int64_t> extents;
  /// The loops that index the first result, outermost first, and the others.
  /// Loops with a single trip are in neither.
  llvm::SmallVector<unsigned> parallelLoops, reductionLoops;
};

/// Tells which ops depend on constants alone. As a listener it stays right
/// while the IR is rewritten.
class ConstantAnalysis : public mlir::RewriterBase::Listener {
public:
  explicit ConstantAnalysis(mlir::Block &block);
  bool isConstant(mlir::Operation *op);

private:
  void notifyOperationErased(mlir::Operation *op) override { known.erase(op); }

  llvm::DenseMap<mlir::Operation *, bool> known;
};

/// The blocks of the functions and ragged maps under `root`. Other nested ops
/// sit in a chain, in a work item or in the user's own loops, and are left
/// alone.
llvm::SmallVector<mlir::Block *> getFunctionBlocks(mlir::Operation *root);

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_STAGE_H
