//===- Split.cpp - Cutting a chain into several ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Split.h"

#include "braid/Transforms/Forming/Grouping.h"

using namespace mlir;
using namespace braid;

Location braid::locate(ArrayRef<Operation *> stages) {
  auto last = llvm::find_if(llvm::reverse(stages), isProductStage);
  return (last == stages.rend() ? stages.back() : *last)->getLoc();
}

/// The list of loop names that `chain` has for each of its ops, if any.
static DenseMap<Operation *, Attribute> getNames(ChainOp chain) {
  DenseMap<Operation *, Attribute> names;
  ArrayAttr lists = chain.getLoopsAttr();
  if (!lists)
    return names;
  Stages named(llvm::make_pointer_range(chain.getBody()->without_terminator()));
  llvm::erase_if(named, llvm::IsaPred<tensor::PadOp>);
  bool namesAll = named.size() == lists.size();
  if (!namesAll)
    llvm::erase_if(named, std::not_fn(isMultiplyAdd));
  for (auto [op, list] : llvm::zip(named, lists))
    if (namesAll || isProductStage(op))
      names[op] = list;
  return names;
}

SmallVector<ChainOp> braid::splitChain(RewriterBase &rewriter, ChainOp chain,
                                       ArrayRef<Stages> parts) {
  DenseMap<Operation *, Attribute> names = getNames(chain);
  DictionaryAttr foreign = chain->getDiscardableAttrDictionary();
  inlineChain(rewriter, chain);

  SmallVector<ChainOp> chains;
  for (ArrayRef<Operation *> stages : parts) {
    ChainOp part = wrapInChain(rewriter, stages, locate(stages));
    part->setDiscardableAttrs(foreign);
    SmallVector<Attribute> lists;
    for (Operation *stage : stages)
      if (Attribute list = names.lookup(stage))
        lists.push_back(list);
    if (!lists.empty())
      part.setLoopsAttr(rewriter.getArrayAttr(lists));
    chains.push_back(part);
  }
  return chains;
}
