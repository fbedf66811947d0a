//===- Editing.h - Building and editing generics ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_IMPORT_EDITING_H
#define BRAID_TRANSFORMS_IMPORT_EDITING_H

#include "braid/Analysis/Contractions.h"
#include "braid/Analysis/Generics.h"
#include "mlir/Rewrite/FrozenRewritePatternSet.h"

namespace braid::generics {

/// What `getSplat` returned, as a value.
Value createScalar(OpBuilder &builder, Location loc, OpFoldResult splat);

/// The size of a dimension, taken from the op that allocates the tensor where
/// possible, so that it does not depend on the op that computes it.
OpFoldResult getSize(OpBuilder &builder, Value tensor, unsigned dim);
SmallVector<OpFoldResult> getSizes(OpBuilder &builder, Value tensor);

/// Whether two sizes are the same number, value or `tensor.dim`.
bool areSameSize(OpFoldResult a, OpFoldResult b);

/// Creates an empty tensor that is dynamic exactly where `sizes` has a value.
Value createEmpty(OpBuilder &builder, Location loc,
                  ArrayRef<OpFoldResult> sizes, Type elementType);
Value createZeros(OpBuilder &builder, Location loc,
                  ArrayRef<OpFoldResult> sizes, Type elementType);

/// Expands `source` into a tensor of `sizes`.
Value createExpand(OpBuilder &builder, Value source,
                   ArrayRef<ReassociationIndices> groups,
                   ArrayRef<OpFoldResult> sizes);

/// Creates a pointwise op; the last of `maps` is that of `init`.
linalg::GenericOp
createPointwise(OpBuilder &builder, Location loc, ValueRange inputs, Value init,
                ArrayRef<AffineMap> maps,
                function_ref<Value(OpBuilder &, ValueRange)> body);

/// Creates a tensor like result `index` of `op`, that holds `source` as the
/// loops of `op` read it through `map`.
Value createCopyFor(OpBuilder &builder, linalg::GenericOp op, unsigned index,
                    Value source, AffineMap map);

/// Gives `op` other loops, and a map from them for each operand.
void setLoops(linalg::GenericOp op, ArrayRef<utils::IteratorType> iterators,
              ArrayRef<AffineMap> maps);
void setMap(OpOperand &operand, AffineMap map);

/// Makes `op` read `tensor` through `map`, unless it does already.
BlockArgument addInput(linalg::GenericOp op, Value tensor, AffineMap map);

/// Replaces the elements of input `index` by `scalar`, and removes the input.
void replaceInput(linalg::GenericOp op, unsigned index, Value scalar);

/// Whether every loop of `op` still has a size, and the contraction that `op`
/// may be stays one, once `operand` is replaced by inputs read through `maps`.
bool keepsLoops(OpOperand &operand, ArrayRef<AffineMap> maps);

/// Computes the pointwise producer of `operand` inside the generic that reads
/// it, if `keepsLoops` allows. The producer stays.
LogicalResult inlineProducer(OpOperand &operand);

/// Canonicalises the ops outside chains, and merges equal ones.
class Simplifier {
public:
  Simplifier() = default;
  /// `populate` adds patterns to those that only tidy up.
  explicit Simplifier(MLIRContext *context,
                      void (*populate)(RewritePatternSet &) = nullptr);
  void run(RewriterBase &rewriter, Operation *function) const;

  /// Registers the interfaces that the patterns rely on.
  static void addDependencies(DialectRegistry &registry);

private:
  FrozenRewritePatternSet patterns;
};

/// Gives the pass whose generated base is `PassBase` a simplifier.
template <typename PassBase>
class SimplifyingPass : public PassBase {
protected:
  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    PassBase::getDependentDialects(registry);
    Simplifier::addDependencies(registry);
  }

  llvm::LogicalResult initialize(mlir::MLIRContext *context) override {
    cleanup = Simplifier(context);
    return llvm::success();
  }

  Simplifier cleanup;
};

/// Calls `rewrite` on each function under `root` that has a contraction for a
/// chain to take.
void forEachFunctionWithProducts(
    Operation *root, function_ref<void(RewriterBase &, Operation *)> rewrite);

} // namespace braid::generics

#endif // BRAID_TRANSFORMS_IMPORT_EDITING_H
