//===- Fuse.cpp - Atoms back into pointwise stages ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

static bool isCheap(Operation &scalar) {
  return isa<linalg::IndexOp>(scalar) ||
         (isa<arith::ArithDialect>(scalar.getDialect()) &&
          !isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp,
               arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp,
               arith::CeilDivSIOp, arith::CeilDivUIOp>(scalar));
}

/// Whether `op` only widens or negates, so that repeating it saves a pass over
/// memory.
static bool isTrivial(GenericOp op) {
  return llvm::all_of(op.getBody()->without_terminator(),
                      llvm::IsaPred<arith::ExtFOp, arith::NegFOp>);
}

static bool spansAllLoops(OpOperand &operand) {
  return getUnusedDimsBitVector(getMap(operand)).none();
}

namespace {
class Fuser {
public:
  explicit Fuser(ArrayRef<GenericOp> ops) {
    for (GenericOp op : ops)
      if (isPointwise(op) && isVirtual(op))
        virtualOps.insert(op);
  }

  /// Inlines producers, the latest first, so that a value which two of them
  /// share is seen to have no other reader by the time its turn comes.
  void fuseInto(GenericOp op) {
    SmallPtrSet<Operation *, 4> refused;
    while (!looksLikeContraction(op)) {
      OpOperand *latest = nullptr;
      for (OpOperand *input : op.getDpsInputOperands())
        if (shouldFuse(*input) &&
            !refused.contains(input->get().getDefiningOp()) &&
            (!latest || latest->get().getDefiningOp()->isBeforeInBlock(
                            input->get().getDefiningOp())))
          latest = input;
      if (!latest)
        return;
      Operation *producer = latest->get().getDefiningOp();
      if (failed(inlineProducer(*latest)))
        refused.insert(producer);
      else if (producer->use_empty())
        discard(producer);
    }
  }

  /// Takes a dead op out of the graph. It is erased once no list refers to it.
  void discard(Operation *op) {
    op->dropAllReferences();
    dead.insert(op);
  }
  llvm::SetVector<Operation *> dead;

private:
  /// Whether `op` is larger than all that it reads, like a mask made from
  /// indices or from two vectors, and better recomputed than stored.
  bool isVirtual(GenericOp op) {
    if (op.getNumLoops() == 0)
      return false;
    for (OpOperand *input : op.getDpsInputOperands())
      if (spansAllLoops(*input) &&
          !virtualOps.contains(input->get().getDefiningOp()))
        return false;
    if (llvm::all_of(op.getBody()->without_terminator(), isCheap) &&
        llvm::none_of(op.getInputs(), [&](Value input) {
          return dearOps.contains(input.getDefiningOp());
        }))
      return true;
    if (op.getNumLoops() == 1 || !op->hasOneUse())
      return false;
    dearOps.insert(op);
    return true;
  }

  bool shouldFuse(OpOperand &input) {
    GenericOp producer = getPointwiseProducer(input.get());
    if (!producer || producer->getBlock() != input.getOwner()->getBlock())
      return false;
    return virtualOps.contains(producer) ||
           (producer->hasOneUse() &&
            (getMap(input).isPermutation() || isTrivial(producer)));
  }

  DenseSet<Operation *> virtualOps;
  /// Those of them that are, or take in, more than cheap arithmetic.
  DenseSet<Operation *> dearOps;
};
} // namespace

void generics::fusePointwise(RewriterBase &rewriter, Operation *root) {
  SmallVector<GenericOp> ops = collectGenerics(root);
  Fuser fuser(ops);
  SmallVector<GenericOp> revealed;
  for (GenericOp op : llvm::reverse(ops)) {
    if (fuser.dead.contains(op) || looksLikeContraction(op) ||
        !llvm::all_of(op.getIndexingMapsArray(), isPlain))
      continue;
    fuser.fuseInto(op);
    // The sum of a product of broadcasts is a contraction too.
    if (isContraction(op))
      revealed.push_back(op);
  }
  for (Operation *op : fuser.dead)
    op->erase();
  for (GenericOp op : revealed)
    canonicalizeContraction(rewriter, op);
}
