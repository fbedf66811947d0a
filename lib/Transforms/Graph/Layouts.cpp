//===- Layouts.cpp - Transposes folded into their producers ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Layouts.h"

#include "braid/Transforms/Graph/Passes.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDCHOOSELAYOUTS
#include "braid/Transforms/Graph/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

bool generics::canPermuteResult(GenericOp op) {
  OpOperand *init = op.getDpsInitOperand(0);
  return getMap(*init).isProjectedPermutation() &&
         (!op.payloadUsesValueFromOperand(init) || getSplat(init->get()));
}

void generics::permuteResult(RewriterBase &rewriter, GenericOp op,
                             AffineMap permutation) {
  rewriter.setInsertionPoint(op);
  OpOperand &init = *op.getDpsInitOperand(0);
  SmallVector<OpFoldResult> sizes = applyPermutationMap<OpFoldResult>(
      permutation, getSizes(rewriter, init.get()));
  Location loc = op.getLoc();
  Value fresh =
      createEmpty(rewriter, loc, sizes, getElementTypeOrSelf(init.get()));
  if (OpFoldResult splat = getSplat(init.get());
      splat && op.payloadUsesValueFromOperand(&init)) {
    Value scalar = createScalar(rewriter, loc, splat);
    fresh = linalg::FillOp::create(rewriter, loc, scalar, fresh).getResult(0);
  }
  init.set(fresh);
  setMap(init, permutation.compose(getMap(init)));
  op.getResult(0).setType(init.get().getType());
}

/// Lets a contraction write what a transpose after it would.
static void absorbTranspose(RewriterBase &rewriter, GenericOp copy) {
  OpOperand &source = copy->getOpOperand(0);
  auto producer = source.get().getDefiningOp<GenericOp>();
  if (!isContraction(producer) || !producer->hasOneUse() ||
      !getMap(source).isPermutation() || !canPermuteResult(producer))
    return;
  permuteResult(rewriter, producer,
                getResultMap(copy).compose(inversePermutation(getMap(source))));
  rewriter.setInsertionPoint(copy);
  rewriter.replaceOp(
      copy, rewriter.createOrFold<tensor::CastOp>(
                copy.getLoc(), copy.getType(0), producer.getResult(0)));
}

static bool hasBatchLoop(GenericOp contraction) {
  return llvm::any_of(llvm::seq(contraction.getNumLoops()), [&](unsigned loop) {
    return isBatchLoop(contraction, loop);
  });
}

static bool comesFromBatchedProduct(GenericOp op) {
  auto isBatched = [](Value tensor) {
    auto producer = tensor.getDefiningOp<GenericOp>();
    return isContraction(producer) && !hasWindow(producer) &&
           hasBatchLoop(producer);
  };
  return op && op->hasOneUse() && canPermuteResult(op) &&
         (isBatched(op.getResult(0)) ||
          (isPointwise(op) && llvm::any_of(op.getInputs(), isBatched)));
}

/// Has attention write its heads side by side, so that the projection which
/// reads them can merge its loops into one row and one reduction.
static void joinHeads(RewriterBase &rewriter, GenericOp projection) {
  if (hasWindow(projection) || hasBatchLoop(projection) ||
      projection.getNumReductionLoops() < 2)
    return;
  for (OpOperand *input : projection.getDpsInputOperands()) {
    auto producer = input->get().getDefiningOp<GenericOp>();
    AffineMap map = getMap(*input);
    if (!comesFromBatchedProduct(producer) || !map.isProjectedPermutation())
      continue;
    auto order = llvm::to_vector(llvm::seq(map.getNumResults()));
    llvm::sort(order, [&](unsigned a, unsigned b) {
      return map.getDimPosition(a) < map.getDimPosition(b);
    });
    auto permutation = AffineMap::getPermutationMap(order, map.getContext());
    permuteResult(rewriter, producer, permutation);
    setMap(*input, permutation.compose(map));
  }
}

/// Lets the producers of transposed tensors write them in their final order.
static void chooseLayouts(RewriterBase &rewriter, Operation *root) {
  for (GenericOp op : collectGenerics(root)) {
    if (isCopy(op))
      absorbTranspose(rewriter, op);
    else if (isContraction(op))
      joinHeads(rewriter, op);
  }
}

namespace {
class ChooseLayoutsPass
    : public SimplifyingPass<
          braid::impl::BraidChooseLayoutsBase<ChooseLayoutsPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          chooseLayouts(rewriter, function);
          putChannelsLast(rewriter, function);
          cleanup.run(rewriter, function);
        });
  }
};
} // namespace
