//===- CheckSizes.cpp - The braid-check-sizes pass ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Rewriting.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDCHECKSIZES
#include "braid/Transforms/Import/Passes.h.inc"

/// Moves the scalar ops that do not depend on a stage out of `chain`.
static void hoistChecks(ChainOp chain) {
  for (Operation &op :
       llvm::make_early_inc_range(chain.getBody()->without_terminator())) {
    auto isInside = [&](Value value) {
      return value.getParentBlock() == chain.getBody();
    };
    if (!op.getNumRegions() && llvm::none_of(op.getOperands(), isInside) &&
        llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>))
      op.moveBefore(chain);
  }
}

/// On a GPU a stage cannot assert, so the chain is formed again without it.
static void dissolveIfItAsserts(ChainOp chain) {
  for (auto stage : chain.getOps<linalg::GenericOp>()) {
    if (stage.getOps<cf::AssertOp>().empty() || !getGpu(chain))
      continue;
    emitRemark(stage.getLoc())
        << "not one chain: this stage has to check its divisors";
    IRRewriter rewriter(chain);
    return inlineChain(rewriter, chain);
  }
}

/// The blocks in a work op were cut to fit. Only the scalar code that is
/// applied to them is as the source had it.
static bool comesFromSource(Operation *op) {
  if (isa<linalg::LinalgOp, GemmOp, MapOp, ReduceOp>(op->getParentOp()))
    return true;
  for (; op; op = op->getParentOp())
    if (isa<WorkOp>(op) ||
        (isa<LoopLikeOpInterface>(op) && op->hasAttr(kInBoundsAttr)))
      return false;
  return true;
}

/// Erases what was built for a check that turned out to be needless.
static void eraseDeadIntegers(Operation *root) {
  auto isInteger = [](Type type) {
    return !isa<TensorType, BaseMemRefType>(type) &&
           getElementTypeOrSelf(type).isIntOrIndex();
  };
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op->getNumResults() &&
        (llvm::all_of(op->getResultTypes(), isInteger) ||
         isa<memref::ExtractStridedMetadataOp>(op)) &&
        isOpTriviallyDead(op))
      op->erase();
  });
}

static void check(checks::Checker &b, Operation *op) {
  // A promise not to overflow would let LLVM drop the check that it is kept.
  if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flags.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    b.getContext(), arith::IntegerOverflowFlags::none));
  // A check computes with the values that those before it have admitted.
  for (auto *kind :
       {checks::checkDivisors, checks::checkShapes, checks::checkAccesses}) {
    b.moveTo(op);
    kind(b, op);
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    b.resolve(dim);
  else if (auto assertion = dyn_cast<cf::AssertOp>(op))
    b.learn(assertion);
  else if (isa<YieldOp>(op) && isa<ChainOp>(op->getParentOp()))
    hoistChecks(cast<ChainOp>(op->getParentOp()));
}

namespace {
struct CheckSizes : impl::BraidCheckSizesBase<CheckSizes> {
  void runOnOperation() override {
    Operation *root = getOperation();
    checks::exposeDivisions(root);
    SmallVector<Operation *> ops;
    root->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (op != root && comesFromSource(op))
        ops.push_back(op);
    });
    checks::Checker checker(&getContext());
    for (Operation *op : ops)
      check(checker, op);
    root->walk(dissolveIfItAsserts);
    eraseDeadIntegers(root);
  }
};
} // namespace
} // namespace braid
