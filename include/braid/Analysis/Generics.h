//===- Generics.h - Questions about linalg ops ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_GENERICS_H
#define BRAID_ANALYSIS_GENERICS_H

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace braid::generics {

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

} // namespace braid::generics

#endif // BRAID_ANALYSIS_GENERICS_H
