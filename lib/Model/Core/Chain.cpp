//===- Chain.cpp - A chain of stages that share loops ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Chain.h"

#include "llvm/ADT/STLExtras.h"

using namespace braid::model;

std::optional<LoopId> Index::asLoop() const {
  if (terms.size() == 1 && terms[0].step == 1 && offset == 0)
    return terms[0].loop;
  return std::nullopt;
}

int64_t Index::stepOf(LoopId loop) const {
  for (Term term : terms)
    if (term.loop == loop)
      return term.step;
  return 0;
}

bool Access::moves(LoopId loop) const {
  return llvm::any_of(indices, [&](const Index &i) { return i.stepOf(loop); });
}

bool Chain::has(Stage::Kind kind) const {
  return llvm::any_of(stages,
                      [&](const Stage &stage) { return stage.kind == kind; });
}

llvm::SmallVector<StageId> Chain::products() const {
  llvm::SmallVector<StageId> found;
  for (auto [id, stage] : llvm::enumerate(stages))
    if (stage.kind == Stage::Kind::Product)
      found.push_back(id);
  return found;
}

const Stage *Chain::decodingOf(const Access &access) const {
  std::optional<StageId> id = tensors[access.tensor].producer;
  return id && stages[*id].decodes &&
                 llvm::none_of(stages[*id].inputs,
                               [&](const Access &input) {
                                 return tensors[input.tensor].producer;
                               })
             ? &stages[*id]
             : nullptr;
}

bool Chain::isWeight(const Access &access) const {
  const Stage *decoding = decodingOf(access);
  return decoding ? llvm::all_of(decoding->inputs,
                                 [&](const Access &x) { return isWeight(x); })
                  : tensors[access.tensor].constant;
}

unsigned Chain::countUses(TensorId tensor) const {
  unsigned uses = llvm::count(results, tensor);
  for (const Stage &stage : stages)
    for (const Access &access : stage.inputs)
      uses += access.tensor == tensor;
  return uses;
}

llvm::SmallBitVector Chain::loopsOf(llvm::ArrayRef<Index> indices) const {
  llvm::SmallBitVector found(loops.size());
  for (const Index &index : indices) {
    for (Index::Term term : index.terms) {
      found.set(term.loop);
      if (const std::optional<Index> &window = loops[term.loop].window)
        found |= loopsOf(*window);
    }
  }
  return found;
}
