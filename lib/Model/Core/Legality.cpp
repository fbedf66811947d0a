//===- Legality.cpp - Which loops a schedule may name, and where ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Legality.h"

#include "llvm/ADT/STLExtras.h"

using namespace braid::model;
using llvm::is_contained;

std::string braid::model::quote(const Chain &chain, LoopId loop) {
  return "'" + chain.loops[loop].name + "'";
}

Element braid::model::tileElement(const Chain &chain, TensorId tensor) {
  const Tensor &info = chain.tensors[tensor];
  bool widens =
      info.element.isFloat() && info.element.bits >= 16 &&
      info.element.bits < chain.element.bits && chain.element.isFloat() &&
      (chain.has(Stage::Kind::Product) || chain.has(Stage::Kind::Softmax)) &&
      !(info.producer &&
        chain.stages[*info.producer].kind == Stage::Kind::Reduction);
  return widens ? chain.element : info.element;
}

llvm::SmallVector<StageId> braid::model::inPlaceGroup(const Chain &chain,
                                                      StageId id) {
  const Stage &stage = chain.stages[id];
  if (stage.kind != Stage::Kind::Pointwise ||
      tileElement(chain, stage.result) != chain.element)
    return {id};
  for (const Access &input : llvm::reverse(stage.inputs)) {
    std::optional<StageId> producer = chain.tensors[input.tensor].producer;
    if (!producer || chain.countUses(input.tensor) != 1 ||
        !std::is_permutation(stage.loops.begin(), stage.loops.end(),
                             chain.stages[*producer].loops.begin(),
                             chain.stages[*producer].loops.end()))
      continue;
    llvm::SmallVector<StageId> group = inPlaceGroup(chain, *producer);
    if (chain.stages[group.front()].kind == Stage::Kind::Product) {
      group.push_back(id);
      return group;
    }
  }
  return {id};
}

/// Explains why `loop` cannot be a level of the nest of stage `id`.
static Illegal foreignLoop(const Chain &chain, LoopId loop, StageId id) {
  const Stage &stage = chain.stages[id];
  std::string name = quote(chain, loop);
  if (stage.kind == Stage::Kind::Reduction &&
      is_contained(stage.reductions, loop))
    return {"schedule tiles loop " + name + ", which a reduction runs whole",
            "only the sum of a product can be cut into blocks", id};
  for (StageId product : chain.products()) {
    const Stage &owner = chain.stages[product];
    if (product >= id || !is_contained(owner.reductions, loop))
      continue;
    StageId user = product + 1;
    while (llvm::none_of(chain.stages[user].inputs, [&](const Access &access) {
      return access.tensor == owner.result;
    }))
      ++user;
    const auto *streamed = llvm::find_if(owner.loops, [&](LoopId other) {
      return !is_contained(chain.stages[chain.root()].loops, other);
    });
    return {"schedule puts loop " + name + " outside " +
                (streamed == owner.loops.end()
                     ? "its product"
                     : "loop " + quote(chain, *streamed)),
            "this stage needs the finished sum over " + name + "; move " +
                name + " to the nest of the product that sums over it",
            user};
  }
  std::string own;
  for (LoopId other : llvm::concat<const LoopId>(stage.loops, stage.reductions))
    own += (own.empty() ? "" : ", ") + quote(chain, other);
  return {"schedule gives loop " + name + " to a stage that does not have it",
          "the loops of this stage are " + own, id};
}

static std::optional<Illegal> checkProduct(const Chain &chain, StageId id,
                                           const ProductSchedule &schedule) {
  const Stage &stage = chain.stages[id];
  auto owns = [&](LoopId loop) {
    return is_contained(stage.loops, loop) ||
           is_contained(stage.reductions, loop);
  };
  for (Tile tile : schedule.nest)
    if (!owns(tile.loop))
      return foreignLoop(chain, tile.loop, id);
  if (!owns(schedule.lanes))
    return foreignLoop(chain, schedule.lanes, id);

  for (const Access &input : stage.inputs) {
    int64_t steps = 0;
    for (const Index &index : input.indices)
      steps += index.stepOf(schedule.lanes);
    if (steps > 1 ||
        (steps == 0 && is_contained(stage.reductions, schedule.lanes)))
      return Illegal{"vectors cannot run along loop " +
                         quote(chain, schedule.lanes),
                     "it does not step through this product's operands one "
                     "element at a time; choose other 'lanes'",
                     id};
  }
  if (schedule.rows && (*schedule.rows == schedule.lanes ||
                        !is_contained(stage.loops, *schedule.rows)))
    return Illegal{"a register tile cannot stack loop " +
                       quote(chain, *schedule.rows),
                   "'rows' must be a loop of this product's result, other than "
                   "'lanes'",
                   id};
  return std::nullopt;
}

std::optional<Illegal> braid::model::checkLoops(const Chain &chain,
                                                const Schedule &schedule) {
  llvm::SmallVector<StageId> products = chain.products();
  if (schedule.products.size() != products.size())
    return Illegal{
        "schedule describes " + std::to_string(schedule.products.size()) +
            " products, but the chain has " + std::to_string(products.size()),
        "give one entry for each contraction, in order", chain.root()};
  for (auto [id, product] : llvm::zip_equal(products, schedule.products))
    if (std::optional<Illegal> illegal = checkProduct(chain, id, product))
      return illegal;

  const Stage &last = chain.stages[inPlaceGroup(chain, chain.root()).front()];
  llvm::SmallBitVector seen(chain.loops.size());
  unsigned splits = 0;
  for (Tile tile : schedule.parallel) {
    if (seen.test(tile.loop))
      return Illegal{"loop " + quote(chain, tile.loop) + " is parallel twice",
                     "put its inner level in a product's nest", chain.root()};
    seen.set(tile.loop);
    if (is_contained(chain.stages[chain.root()].loops, tile.loop))
      continue;
    if (last.kind != Stage::Kind::Product ||
        !is_contained(last.reductions, tile.loop))
      return foreignLoop(chain, tile.loop, chain.root());
    if (++splits > 1)
      return Illegal{"schedule splits more than one reduction across threads",
                     "move " + quote(chain, tile.loop) + " to a product's nest",
                     chain.root()};
  }
  return std::nullopt;
}
