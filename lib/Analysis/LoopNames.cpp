//===- LoopNames.cpp - What schedules call a chain's loops ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LoopNames.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace braid;
using llvm::createStringError;
using model::LoopId;
using model::Stage;

/// Uses the letters of `E[m, n] = (A[m, k] B[k, l]) D[l, n]`.
static void nameByRole(model::Chain &chain) {
  llvm::StringMap<unsigned> taken;
  auto name = [&](LoopId loop, StringRef role) {
    if (!chain.loops[loop].name.empty())
      return;
    unsigned count = ++taken[role];
    chain.loops[loop].name =
        role.str() + (count > 1 ? std::to_string(count) : "");
  };
  llvm::SmallBitVector followsProduct(chain.tensors.size());
  auto isComputed = [&](const model::Access &access) -> bool {
    return followsProduct[access.tensor];
  };
  for (const Stage &stage : chain.stages)
    followsProduct[stage.result] = stage.kind == Stage::Kind::Product ||
                                   llvm::any_of(stage.inputs, isComputed);
  for (const Stage &stage : llvm::reverse(chain.stages)) {
    if (stage.kind != Stage::Kind::Product)
      continue;
    bool side = !isComputed(stage.inputs[0]) && isComputed(stage.inputs[1]);
    llvm::SmallBitVector rows = chain.loopsOf(stage.inputs[side].indices);
    llvm::SmallBitVector columns = chain.loopsOf(stage.inputs[!side].indices);
    for (LoopId loop : stage.loops)
      name(loop, !rows[loop] ? "n" : columns[loop] ? "b" : "m");
    for (LoopId loop : stage.reductions)
      name(loop, isComputed(stage.inputs[side]) ? "l" : "k");
  }
  for (const Stage &stage : chain.stages)
    if (stage.kind == Stage::Kind::Reduction)
      for (LoopId loop : stage.reductions)
        name(loop, "r");
}

static llvm::Error nameAsGiven(AnalyzedChain &analyzed, ArrayAttr lists) {
  model::Chain &chain = analyzed.chain;
  SmallVector<model::StageId> named = chain.products();
  if (lists.size() == chain.stages.size())
    named = llvm::to_vector(llvm::seq(chain.root() + 1));
  if (lists.size() != named.size())
    return createStringError(
        "'loops' needs one list for each contraction, or for each stage");
  for (auto [id, list] : llvm::zip(named, lists.getAsRange<ArrayAttr>())) {
    if (list.size() != analyzed.iterators[id].size())
      return createStringError("'loops' needs one name for each iterator");
    for (auto [loop, name] : llvm::zip(analyzed.iterators[id],
                                       list.getAsValueRange<StringAttr>())) {
      std::string &own = chain.loops[loop].name;
      if (!own.empty() && own != name)
        return createStringError("'loops' calls one loop both '" + own +
                                 "' and '" + name + "'");
      own = name;
    }
  }
  return llvm::Error::success();
}

llvm::Error braid::nameLoops(AnalyzedChain &analyzed, ArrayAttr loops) {
  if (!loops)
    nameByRole(analyzed.chain);
  else if (llvm::Error error = nameAsGiven(analyzed, loops))
    return error;
  llvm::StringSet<> names;
  for (const model::Loop &loop : analyzed.chain.loops)
    if (!loop.name.empty() && !names.insert(loop.name).second)
      return createStringError("'loops' calls two loops '" + loop.name + "'");
  unsigned others = 0;
  for (model::Loop &loop : analyzed.chain.loops)
    while (loop.name.empty())
      if (std::string name = "p" + std::to_string(++others);
          !names.contains(name))
        loop.name = name;
  return llvm::Error::success();
}
