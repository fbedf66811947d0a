//===- Stages.h - Reading and editing would-be stages -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_FORMING_STAGES_H
#define BRAID_LIB_TRANSFORMS_FORMING_STAGES_H

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace braid::forming {

using namespace mlir;

/// The ops under `root`, in program order, that no chain or work op holds.
template <typename OpT = Operation *>
SmallVector<OpT> collectFree(Operation *root) {
  SmallVector<OpT> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isa<ChainOp, WorkOp>(op))
      return WalkResult::skip();
    if constexpr (std::is_pointer_v<OpT>) {
      if (op != root)
        ops.push_back(op);
    } else if (auto match = dyn_cast<OpT>(op)) {
      ops.push_back(match);
    }
    return WalkResult::advance();
  });
  return ops;
}

/// Whether `op` has results, and works on ranked tensors without an encoding.
bool isOnDenseTensors(Operation *op);

/// The generics among the free ops that work on dense tensors.
SmallVector<linalg::GenericOp> collectGenerics(Operation *root);

inline RankedTensorType getTensorType(Value value) {
  return cast<RankedTensorType>(value.getType());
}

/// Whether each result of `map` is a constant or a loop of its own.
bool isPlain(AffineMap map);

/// Whether `op` computes on scalars, with no side effect.
bool isScalarMath(Operation &op);

/// Whether `op` has the form of a pointwise stage.
bool isPointwise(Operation *op);

/// The pointwise op that defines `tensor`, if any.
linalg::GenericOp getPointwiseProducer(Value tensor);

/// The one scalar op that a pointwise `op` consists of, if there is just one.
Operation *getAtomOp(linalg::GenericOp op);

/// Whether `op` is a transpose, a broadcast, or a slice at a constant.
bool isCopy(linalg::GenericOp op);

/// Whether the atom `op` adds zero to its input, which changes only -0.
bool isAddOfZero(linalg::GenericOp op);

/// The scalar that fills `tensor`, as a value or an attribute; null if none.
OpFoldResult getSplat(Value tensor);

/// What `getSplat` returned, as a value.
Value createScalar(OpBuilder &builder, Location loc, OpFoldResult splat);

/// The float that `splat` holds, if it is a constant one.
std::optional<APFloat> getConstantFloat(OpFoldResult splat);

/// Whether `splat` is a float zero of either sign.
bool isZero(OpFoldResult splat);

/// The map from the loops of `stage` to one of its operands, or to its result.
/// The loops of a softmax or a pad are its dimensions.
AffineMap getMap(OpOperand &operand);
AffineMap getResultMap(Operation *stage);

/// The operands that `stage` reads.
SmallVector<OpOperand *> getInputs(Operation *stage);

/// How many inputs of `op` depend on `loop`.
unsigned countInputsWith(linalg::LinalgOp op, unsigned loop);

/// Whether both inputs of `contraction` and its result depend on `loop`.
bool isBatchLoop(linalg::GenericOp contraction, unsigned loop);

/// Whether `op` reads an input through a window or with a stride.
bool hasWindow(linalg::GenericOp op);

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

} // namespace braid::forming

#endif // BRAID_LIB_TRANSFORMS_FORMING_STAGES_H
