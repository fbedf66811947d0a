//===- GpuNest.cpp - How factors reach the products of a GPU --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Core/Legality.h"
#include "../Core/NestBuilder.h"
#include "GpuModel.h"

using namespace braid::model;
using llvm::is_contained;
using Kind = Step::Kind;

/// The columns that one warp merges of the parts of a sum.
constexpr int64_t kMergedColumns = 32;

/// The loops of `stage`, with those that the last product has too in its order.
/// A thread then holds the same rows of all stages.
llvm::SmallVector<LoopId, 4> NestBuilder::orderRows(const Stage &stage) const {
  llvm::SmallVector<LoopId, 4> loops = stage.loops;
  if (schedule.products.empty())
    return loops;
  auto common = llvm::filter_to_vector(
      chain.stages[chain.products().back()].loops,
      [&](LoopId loop) { return is_contained(loops, loop); });
  size_t next = 0;
  for (LoopId &loop : loops)
    if (is_contained(common, loop))
      loop = common[next++];
  return loops;
}

/// Fills `factor` with the block of the intermediate that `access` reads.
void NestBuilder::computeFactor(const Access &access, const View &factor) {
  StageId id = *chain.tensors[access.tensor].producer;
  const Stage &stage = chain.stages[id];
  View target = factor;
  for (Index &index : target.indices)
    index = Index::of(stage.loops[llvm::find(access.indices, index) -
                                  access.indices.begin()]);

  // What is computed in parts, or from memory alone, needs no tile of its own.
  StageId first = inPlaceGroup(chain, id).front();
  size_t depth = scopes.depth();
  (void)openLeading(first);
  bool hasParts = scopes.depth() > depth;
  scopes.dropTo(depth);
  if ((hasParts || !followsProduct(chain, stage.result)) &&
      chain.countUses(stage.result) == 1)
    return computeInto(id, target);

  View tile;
  scopes.atDepth(scopes.placement(indicesOf(stage.loops)),
                 [&] { tile = compute(id, std::nullopt); });
  Step copy = copyStep(tile, target);
  // Past the end of its rows, a softmax leaves zeros.
  std::vector<Step> &before = scopes.innermost().loop.body;
  copy.takesTail = before.back().kind == Kind::Softmax &&
                   before.back().output.buffer == tile.buffer;
  scopes.add(std::move(copy));
}

/// Puts the block of an operand of product `id` into a buffer of its own.
View NestBuilder::stageFactor(StageId id, unsigned operand, Engine engine) {
  const Stage &stage = chain.stages[id];
  const Access &access = stage.inputs[operand];
  const Tensor &tensor = chain.tensors[access.tensor];
  LoopId lanes = scheduleOf(id).lanes;

  // 1. Order it as a matrix: taps, then its rows or columns, then the depth.
  // Tensor cores also take its transpose, which spares a copy its gathers.
  Indices layout = access.indices;
  std::optional<LoopId> fastest;
  unsigned sides = 0;
  for (LoopId loop : orderRows(stage)) {
    if (!access.moves(loop) || (loop != lanes && scopes.bound(loop) == 1))
      continue;
    layout = withLast(layout, loop);
    fastest = loop;
    ++sides;
  }
  std::optional<LoopId> depth = findDepth(chain, stage);
  layout = withLast(layout, depth ? depth : stage.reductions.back());
  const Index *along = findInnermost(chain, access.indices);
  if (!tensor.producer && sides == 1 && along && along->asLoop() == fastest &&
      !chain.loops[*fastest].window)
    layout = withLast(layout, fastest);

  Demand demand;
  demand.element = engine == Engine::Wgmma || engine == Engine::Mma
                       ? *findHalfType(chain, stage)
                       : tensor.element;
  View factor;
  scopes.atDepth(scopes.placement(access.indices), [&] {
    // 2. Fill it. A fetch reads zeros outside its operand.
    factor = place(access.tensor, layout, demand);
    nest.buffers[factor.buffer].residence.isFactor = true;
    if (!tensor.producer) {
      Step fetch = copyStep(external(access.tensor, access.indices), factor);
      llvm::append_range(fetch.padded, llvm::make_first_range(access.padding));
      return scopes.add(std::move(fetch));
    }

    computeFactor(access, factor);
    bool isClean = scopes.innermost().loop.body.back().takesTail;
    if (access.padded)
      clearPadding(access, factor);

    // 3. Clear what lies past the end of a sum.
    Step clear{Kind::ClearTail, id, {}, factor};
    for (auto [dim, index] : llvm::enumerate(layout))
      if (index.asLoop() && is_contained(stage.reductions, *index.asLoop()))
        clear.padded.push_back(dim);
    if (!isClean || clear.padded.size() > 1 ||
        chain.stages[*tensor.producer].reductions != stage.reductions)
      scopes.add(std::move(clear));
  });
  return factor;
}

Step NestBuilder::stageFactors(StageId id, const View &sum) {
  const Stage &stage = chain.stages[id];
  Step product{Kind::Product, id, {{}, {}}, sum};
  product.engine = getEngine(chain, stage, schedule.block.engine);
  // An operand from memory is fetched last, just before it is needed.
  for (bool isComputed : {true, false})
    for (unsigned operand : {0, 1})
      if (followsProduct(chain, stage.inputs[operand].tensor) == isComputed)
        product.inputs[operand] = stageFactor(id, operand, product.engine);

  LoopId lanes = scheduleOf(id).lanes;
  const Access &columns = stage.inputs[stage.inputs[1].moves(lanes)];
  for (LoopId loop : stage.loops) {
    if (loop != lanes && columns.moves(loop) && scopes.bound(loop) != 1)
      refuse("a block takes one index of loop " + quote(chain, loop),
             "it moves the operand that gives this product's columns", id);
    const Buffer &sums = nest.buffers[sum.buffer];
    size_t dim = llvm::find(sum.indices, Index::of(loop)) - sum.indices.begin();
    if (sums.sizes[dim] != scopes.bound(loop))
      refuse("schedule tiles loop " + quote(chain, loop) + " inside a sum",
             "registers hold all of this product's block; move it outside", id);
  }
  return product;
}

/// A sum is split because its blocks are few, so single warps merge the parts.
llvm::SmallVector<Tile, 4> NestBuilder::getMergeTiles(StageId id) const {
  LoopId lanes = scheduleOf(id).lanes;
  llvm::SmallVector<Tile, 4> tiles;
  int64_t rows = kWarpRows;
  for (LoopId loop : llvm::reverse(chain.stages[id].loops)) {
    int64_t extent = chain.loops[loop].extent;
    int64_t size = loop == lanes        ? kMergedColumns
                   : extent == kDynamic ? rows
                                        : std::min(rows, extent);
    tiles.insert(tiles.begin(), {loop, size});
    rows /= loop == lanes ? 1 : size;
  }
  return tiles;
}
