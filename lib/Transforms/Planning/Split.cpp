//===- Split.cpp - Cutting a chain into several ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Split.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;

bool braid::isProductStage(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && generic.getNumReductionLoops() > 0;
}

/// The ops beside `stages` that use `value`, themselves or in their regions.
static Stages usersOutside(ArrayRef<Operation *> stages, Value value) {
  Stages users;
  for (Operation *user : value.getUsers()) {
    Operation *beside = value.getParentBlock()->findAncestorOpInBlock(*user);
    if (!llvm::is_contained(stages, beside))
      users.push_back(beside ? beside : user);
  }
  return users;
}

bool braid::canSplitOff(ArrayRef<Operation *> stages) {
  for (Operation *stage : stages)
    for (Value value : stage->getResults())
      for (Operation *user : usersOutside(stages, value))
        if (user->isBeforeInBlock(stages.back()))
          return false;
  return true;
}

/// The last stage's result, then those that have users outside `stages`.
static SmallVector<Value> resultsOf(ArrayRef<Operation *> stages) {
  SmallVector<Value> results(stages.back()->getResults());
  for (Operation *stage : stages.drop_back())
    for (Value value : stage->getResults())
      if (!usersOutside(stages, value).empty())
        results.push_back(value);
  return results;
}

/// The location of the last contraction, which is what a user looks for.
static Location locate(ArrayRef<Operation *> stages) {
  auto last = llvm::find_if(llvm::reverse(stages), isProductStage);
  return (last == stages.rend() ? stages.back() : *last)->getLoc();
}

ChainOp braid::cloneAsChain(ArrayRef<Operation *> stages) {
  SmallVector<Value> results = resultsOf(stages);
  OpBuilder builder(stages.back()->getParentOp());
  auto chain =
      ChainOp::create(builder, locate(stages), ValueRange(results).getTypes());
  builder.setInsertionPointToStart(chain.getBody());
  IRMapping copies;
  for (Operation *stage : stages)
    builder.clone(*stage, copies);
  for (Value &result : results)
    result = copies.lookup(result);
  YieldOp::create(builder, chain.getLoc(), results);
  return chain;
}

SmallVector<ChainOp> braid::splitChain(RewriterBase &rewriter, ChainOp chain,
                                       ArrayRef<Stages> parts) {
  DenseMap<Operation *, Attribute> names;
  if (ArrayAttr lists = chain.getLoopsAttr())
    for (auto [product, list] : llvm::zip(
             llvm::make_filter_range(llvm::make_pointer_range(*chain.getBody()),
                                     isProductStage),
             lists))
      names[product] = list;
  DictionaryAttr foreign = chain->getDiscardableAttrDictionary();
  inlineChain(rewriter, chain);

  SmallVector<ChainOp> chains;
  for (ArrayRef<Operation *> stages : parts) {
    SmallVector<Value> results = resultsOf(stages);
    rewriter.setInsertionPoint(stages.back());
    auto part = ChainOp::create(rewriter, locate(stages),
                                ValueRange(results).getTypes());
    part->setDiscardableAttrs(foreign);
    SmallVector<Attribute> lists;
    for (Operation *stage : stages) {
      rewriter.moveOpBefore(stage, part.getBody(), part.getBody()->end());
      if (Attribute list = names.lookup(stage))
        lists.push_back(list);
    }
    if (!lists.empty())
      part.setLoopsAttr(rewriter.getArrayAttr(lists));
    rewriter.replaceUsesWithIf(results, part.getResults(), [&](OpOperand &use) {
      return !part->isAncestor(use.getOwner());
    });
    rewriter.setInsertionPointToEnd(part.getBody());
    YieldOp::create(rewriter, part.getLoc(), results);
    chains.push_back(part);
  }
  return chains;
}
