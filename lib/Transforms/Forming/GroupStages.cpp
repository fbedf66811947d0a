//===- GroupStages.cpp - Chains of the ops without a product --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Analysis/Generics.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Forming/Grouping.h"
#include "braid/Transforms/Forming/Passes.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDGROUPSTAGES
#include "braid/Transforms/Forming/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

/// Whether the owner of `use` cannot read that slice or pad where it lies.
static bool needsMemory(OpOperand &use) {
  Operation *user = use.getOwner();
  Value view = use.get();
  if (view.getDefiningOp<tensor::PadOp>()) {
    auto stage = dyn_cast<GenericOp>(user);
    return stage ? isProductStage(user) ||
                       (stage.isDpsInit(&use) &&
                        stage.payloadUsesValueFromOperand(&use))
                 : !isa<tensor::DimOp>(user);
  }
  auto chain = user->getParentOfType<ChainOp>();
  if (isProductStage(user) ||
      (chain && llvm::any_of(llvm::make_pointer_range(*chain.getBody()),
                             isProductStage)))
    return getSlicedTensor(view, /*contiguous=*/true) == view;
  if (isa<tensor::ExpandShapeOp>(user))
    return llvm::any_of(user->getUses(), needsMemory);
  return isa<WorkOp, tensor::CollapseShapeOp>(user) ||
         user->hasTrait<OpTrait::ReturnLike>();
}

/// Whether the owner of `use` can read it from a tile.
static bool canFeed(OpOperand &use) {
  auto reader = cast<GenericOp>(use.getOwner());
  Operation *producer = use.get().getDefiningOp();
  return producer->getNumResults() == 1 && !isProductStage(producer) &&
         !isProductStage(reader) && reader.payloadUsesValueFromOperand(&use) &&
         generics::isPlain(generics::getMap(use));
}

/// Adds the pads of other chains' results that only `stages` read, so that the
/// planner can join the two.
static Stages withPads(ArrayRef<Operation *> stages) {
  Stages all;
  for (Operation *stage : stages) {
    for (Value input : cast<GenericOp>(stage).getInputs())
      if (auto pad = input.getDefiningOp<tensor::PadOp>();
          isPlainPad(pad) && pad->hasOneUse() &&
          pad->getBlock() == stage->getBlock() &&
          pad.getSource().getDefiningOp<ChainOp>())
        all.push_back(pad);
    all.push_back(stage);
  }
  return all;
}

/// A product sees its rows as one loop. A norm beside it must do so too, or a
/// reshape stands between them.
static void mergeRowsLikeProducts(RewriterBase &rewriter, ChainOp chain) {
  bool hasReshape = llvm::any_of(chain->getUsers(), [](Operation *user) {
    return isa<tensor::CollapseShapeOp>(user) &&
           llvm::any_of(user->getUsers(), [](Operation *reader) {
             return isa<ChainOp>(reader->getParentOp());
           });
  });
  for (Operation &op : chain.getBody()->without_terminator()) {
    auto stage = dyn_cast<GenericOp>(op);
    if (!stage || stage.hasDynamicShape() || op.getNumResults() != 1 ||
        stage.getOutputs()[0].getParentBlock() == chain.getBody())
      return;
    for (Value operand : op.getOperands()) {
      if (!isa<TensorType>(operand.getType()) ||
          operand.getDefiningOp<tensor::PadOp>() ||
          getSlicedTensor(operand, /*contiguous=*/false) != operand)
        return;
      auto expand = operand.getDefiningOp<tensor::ExpandShapeOp>();
      hasReshape |= expand && expand.getSrc().getDefiningOp<ChainOp>();
    }
  }
  if (!hasReshape || !mergeLoops(rewriter, chain))
    return;
  for (Operation *expand : llvm::to_vector(chain->getUsers()))
    for (Operation *user : llvm::to_vector(expand->getUsers()))
      if (isa<tensor::ExpandShapeOp>(expand) &&
          isa<tensor::CollapseShapeOp>(user) &&
          user->getResult(0).getType() == expand->getOperand(0).getType())
        rewriter.replaceOp(user, expand->getOperand(0));
}

static void groupStages(Block &block) {
  copyViews(block, needsMemory);
  ConstantAnalysis constants;
  IRRewriter rewriter(block.getParentOp()->getContext(), &constants);
  auto isChain = [&](ArrayRef<Operation *> stages) {
    return !llvm::errorToBool(
        analyzeStages(stages, {{}, &constants}).takeError());
  };
  auto wrap = [&](ArrayRef<Operation *> stages) {
    mergeRowsLikeProducts(
        rewriter, wrapInChain(rewriter, stages, stages.back()->getLoc()));
  };
  for (const RowGroup &group : groupByRows(
           block, [&](Operation *op) { return isChain(op); }, canFeed)) {
    if (Stages stages = withPads(group.stages); isChain(stages))
      wrap(stages);
    else
      llvm::for_each(group.stages, wrap);
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isa<tensor::ExpandShapeOp, tensor::EmptyOp, linalg::FillOp>(op) &&
        isOpTriviallyDead(&op))
      rewriter.eraseOp(&op);
}

namespace {
struct GroupStagesPass : braid::impl::BraidGroupStagesBase<GroupStagesPass> {
  void runOnOperation() override {
    for (Block *block : getFunctionBlocks(getOperation()))
      groupStages(*block);
    eraseDeadConstants(getOperation());
  }
};
} // namespace
