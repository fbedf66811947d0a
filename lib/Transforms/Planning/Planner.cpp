//===- Planner.cpp - Plans for sets of stages -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Planner.h"

#include "braid/Model/Nest.h"

using namespace mlir;
using namespace braid;

std::string braid::fingerprint(const model::Chain &chain) {
  std::string text;
  llvm::raw_string_ostream os(text);
  auto put = [&](auto... values) { ((os << int64_t(values) << ' '), ...); };
  auto putAll = [&](const auto &values) {
    put(values.size());
    for (int64_t value : values)
      put(value);
  };
  auto putIndex = [&](const model::Index &index) {
    put(index.offset, index.terms.size());
    for (model::Index::Term term : index.terms)
      put(term.loop, term.step);
  };
  put(chain.element.bytes(), chain.perSegment, chain.loops.size(),
      chain.tensors.size());
  putAll(chain.results);
  for (const model::Loop &loop : chain.loops) {
    put(loop.extent, loop.typical);
    putIndex(loop.window.value_or(model::Index()));
  }
  for (const model::Tensor &tensor : chain.tensors) {
    putAll(tensor.shape);
    put(tensor.element.bytes(), tensor.element == chain.element,
        tensor.element.isFloat(), tensor.constant,
        tensor.element.kind == model::Element::Kind::BFloat);
  }
  for (const model::Stage &stage : chain.stages) {
    put(stage.kind, stage.result, stage.instructions, stage.masked,
        stage.inputs.size());
    putAll(stage.loops);
    putAll(stage.reductions);
    for (const model::Access &input : stage.inputs) {
      put(input.tensor, input.padded, input.padding.size());
      for (auto [dim, past] : input.padding)
        put(dim, past);
      llvm::for_each(input.indices, putIndex);
      os << (input.indirect ? "indirect " : "")
         << (input.isStart ? "start " : "");
    }
    if (stage.kind == model::Stage::Kind::Reduction)
      put(stage.body.reorderable, stage.siblings.size());
  }
  return text;
}

/// All that a plan depends on.
static std::string getKey(const AnalyzedChain &analyzed) {
  const model::Chain &chain = analyzed.chain;
  // A tuned schedule applies wherever its chain stands; a predicted one does
  // not.
  std::string key = fingerprint(chain) + std::to_string(chain.otherBytes);
  for (const model::Tensor &tensor : chain.tensors)
    key += tensor.isArgument ? 'a' : '-';
  llvm::raw_string_ostream os(key);
  for (auto [stage, own] : llvm::zip_equal(chain.stages, analyzed.providers))
    os << ' ' << stage.body.length << ' ' << stage.body.callsMath
       << stage.body.vectorizes << stage.decodes << stage.body.isCopy
       << stage.body.asserts << own.getAsOpaquePointer();
  return key;
}

/// Cuts a sum of unknown length into runs of neighbouring rows, each an item. A
/// short segment is then still one item, and a long one is many.
static void splitLongSum(const model::Chain &chain,
                         const model::Machine &machine,
                         model::Schedule &schedule) {
  // Enough to hide what merging a part costs.
  constexpr int64_t kItemBytes = 128 << 10, kLeastRows = 128;
  if (schedule.products.empty())
    return;
  model::LoopId loop = chain.stages[chain.products().back()].reductions.front();
  if (chain.loops[loop].extent != model::kDynamic)
    return;
  int64_t rowBytes = 0;
  for (model::StageId id : chain.products())
    for (const model::Access &input : chain.stages[id].inputs) {
      const model::Tensor &tensor = chain.tensors[input.tensor];
      int64_t bytes = tensor.element.bytes();
      for (int64_t size : tensor.shape)
        bytes *= std::max<int64_t>(size, 1);
      rowBytes +=
          input.moves(loop) && (!tensor.producer || chain.decodingOf(input))
              ? bytes
              : 0;
    }
  int64_t rows = static_cast<int64_t>(llvm::bit_ceil<uint64_t>(
      std::max(kItemBytes / std::max<int64_t>(rowBytes, 1), kLeastRows)));
  for (model::Tile level : schedule.products.back().nest)
    if (level.loop == loop && level.size < rows)
      rows = llvm::alignTo(rows, level.size);
  model::Schedule split = schedule;
  split.parallel.push_back({loop, rows});
  if (std::holds_alternative<model::Nest>(
          model::buildNest(chain, split, machine)))
    schedule = std::move(split);
}

llvm::Expected<model::Plan> Planner::plan(ArrayRef<Operation *> stages) {
  llvm::Expected<AnalyzedChain> analyzed =
      analyzeStages(stages, {provider, &constants});
  if (!analyzed)
    return analyzed.takeError();
  const model::Chain &chain = analyzed->chain;
  auto [entry, fresh] = known.try_emplace(getKey(*analyzed));
  if (fresh)
    entry->second = seed ? model::drawPlan(chain, machine, seed)
                         : model::solve(chain, machine);
  if (const auto *illegal = std::get_if<model::Illegal>(&entry->second))
    return llvm::createStringError(illegal->message);
  if (fresh && splitsSegments && !seed)
    splitLongSum(chain, machine, std::get<model::Plan>(entry->second).schedule);
  return std::get<model::Plan>(entry->second);
}

ArrayRef<model::Variant> Planner::planVariants(const AnalyzedChain &analyzed,
                                               const model::Plan &first) {
  auto [entry, fresh] = knownVariants.try_emplace(getKey(analyzed));
  if (fresh) {
    entry->second =
        model::solveVariants(analyzed.chain, first, machine, 1 + sparePlans);
    sparePlans -= std::min(sparePlans, entry->second.size() - 1);
  }
  return entry->second;
}
