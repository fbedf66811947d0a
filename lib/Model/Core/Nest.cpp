//===- Nest.cpp - A schedule applied to a chain ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Nest.h"

#include "Legality.h"
#include "NestBuilder.h"

using namespace braid::model;
using llvm::ArrayRef;
using llvm::is_contained;
using llvm::SmallVector;
using Kind = Step::Kind;

/// The softmax that `product` normalises after its sum instead of before.
std::optional<StageId> NestBuilder::onlineSoftmax(StageId product) const {
  const Stage &stage = chain.stages[product];
  for (const Access &input : stage.inputs) {
    std::optional<StageId> producer = chain.tensors[input.tensor].producer;
    if (producer && chain.stages[*producer].kind == Stage::Kind::Softmax &&
        chain.countUses(input.tensor) == 1 &&
        stage.reductions == chain.stages[*producer].reductions &&
        input.indices == indicesOf(chain.stages[*producer].loops))
      return producer;
  }
  return std::nullopt;
}

/// Opens the levels of a product's nest up to its first reduction, which what
/// follows the product in place can share. Returns the others.
ArrayRef<Tile> NestBuilder::openLeading(StageId id) {
  if (chain.stages[id].kind != Stage::Kind::Product)
    return {};
  ArrayRef<Tile> rest = scheduleOf(id).nest;
  while (!rest.empty() && (scopes.hasOneTrip(rest.front()) ||
                           is_contained(chain.stages[id].loops, rest[0].loop)))
    scopes.open(rest.consume_front());
  return rest;
}

/// Computes the current block of a stage at the current depth.
View NestBuilder::compute(StageId id, std::optional<LoopId> lanes,
                          const Access *slidingReader) {
  auto known = scopes.innermost().computed.find(id);
  if (known != scopes.innermost().computed.end())
    return known->second;

  const Stage &stage = chain.stages[id];
  bool isResult = is_contained(chain.results, stage.result);
  View tile;
  if (stage.kind == Stage::Kind::Softmax) {
    tile = computeSoftmax(id, lanes);
  } else {
    SmallVector<StageId> group = inPlaceGroup(chain, id);
    Indices layout = layoutOf(group.front(), lanes);
    tile = isResult && !slidingReader ? placeResult(id, layout)
                                      : place(stage.result, layout);
    if (slidingReader)
      slide(*slidingReader, tile);
    size_t depth = scopes.depth();
    computeGroup(group, tile, openLeading(group.front()));
    scopes.closeTo(depth);
  }
  if (isResult)
    store(id, tile);
  return scopes.innermost().computed[id] = tile;
}

/// Where to compute a result of the chain: in place, if the vectors of `layout`
/// are contiguous there.
View NestBuilder::placeResult(StageId id, const Indices &layout) {
  const Stage &stage = chain.stages[id];
  Indices own = indicesOf(stage.loops);
  if (chain.tensors[stage.result].native &&
      (own.empty() || layout.back() == own.back()))
    return external(stage.result, own);
  return place(stage.result, layout);
}

void NestBuilder::store(StageId id, const View &tile) {
  const Stage &stage = chain.stages[id];
  for (Tile level : scopes.levels())
    if (!is_contained(stage.loops, level.loop))
      refuse("loop " + quote(chain, level.loop) +
                 " would write a result of the chain again",
             "this stage has users outside; it cannot be recomputed", id);
  for (LoopId loop : stage.loops)
    if (chain.loops[loop].window)
      refuse("a result of the chain is computed through a window",
             "this stage has users outside; end the chain here", id);
  if (nest.buffers[tile.buffer].kind != Buffer::Kind::External)
    scopes.add(copyStep(tile, external(stage.result, indicesOf(stage.loops))));
}

View NestBuilder::computeSoftmax(StageId id, std::optional<LoopId> lanes) {
  const Stage &stage = chain.stages[id];
  const Access &input = stage.inputs.front();
  LoopId row = stage.reductions.front();
  Indices layout = layoutOf(id, lanes);
  bool shared = !chain.tensors[input.tensor].producer ||
                chain.countUses(input.tensor) != 1;
  View scores = read(input, layout.back().asLoop(), /*copy=*/false);
  if (shared || scores.indices != layout) {
    View own = place(stage.result, layout);
    scopes.add(copyStep(scores, own));
    scores = own;
  }

  auto mode = online.find(id);
  bool deferred = mode != online.end();
  if (chain.loops[row].window || (!deferred && scopes.isTiled(row)))
    refuse("schedule tiles loop " + quote(chain, row) +
               ", whose rows a softmax needs whole",
           "only a softmax that feeds a sum over the same loop can be online",
           id);
  if (deferred && mode->second) {
    SmallVector<Tile, 4> levels = scopes.levels();
    for (Tile level :
         llvm::drop_begin(levels, scopes.parallel().size() + *mode->second))
      if (!is_contained(stage.loops, level.loop))
        refuse("schedule puts loop " + quote(chain, level.loop) +
                   " between two levels of an online softmax",
               "move it outside " + quote(chain, row) + ", or innermost", id);
    // Skipping must not lose a result, or a halo that the next block needs.
    Step &loop = scopes.innermost().loop;
    if (stage.masked && chain.results.size() == 1 &&
        llvm::none_of(schedule.products,
                      [](const ProductSchedule &p) { return p.keepHalo; }))
      loop.skipIfMasked = id;
  } else {
    placeStatistics(id, lanes);
  }
  Statistics state = statistics[id];
  scopes.add({Kind::Softmax, id, {state.max, state.sum, state.decay}, scores});
  if (!deferred)
    scopes.add({Kind::Normalize, id, {state.sum, state.decay}, scores});
  return scores;
}

void NestBuilder::computeGroup(ArrayRef<StageId> group, const View &tile,
                               ArrayRef<Tile> nest) {
  std::optional<LoopId> lanes;
  if (!tile.indices.empty())
    lanes = tile.indices.back().asLoop();
  std::optional<TensorId> held;
  if (chain.stages[group.front()].kind == Stage::Kind::Product)
    held = chain.stages[group.consume_front()].result;

  // The other inputs come first, so that nothing parts a product from the
  // stage that may join it in registers.
  SmallVector<Step, 0> maps;
  std::optional<TensorId> first = held;
  for (StageId id : group) {
    Step step{Kind::Map, id, {}, tile};
    for (const Access &input : chain.stages[id].inputs)
      step.inputs.push_back(input.tensor == held ? tile
                                                 : read(input, lanes, false));
    maps.push_back(std::move(step));
    held = chain.stages[id].result;
  }
  if (first)
    computeProduct(*chain.tensors[*first].producer, tile, nest);
  for (Step &step : maps)
    scopes.add(std::move(step));
}

void NestBuilder::computeProduct(StageId id, const View &sum,
                                 ArrayRef<Tile> levels) {
  const Stage &stage = chain.stages[id];
  const ProductSchedule &own = scheduleOf(id);
  std::optional<StageId> softmax = onlineSoftmax(id);
  std::optional<LoopId> softmaxLanes;
  if (softmax && is_contained(chain.stages[*softmax].loops, own.lanes))
    softmaxLanes = own.lanes;
  size_t depth = scopes.depth();

  // The parts of a split sum are computed by an earlier phase.
  const auto *split = llvm::find_if(schedule.parallel, [&](Tile tile) {
    return is_contained(stage.reductions, tile.loop) &&
           !scopes.hasOneTrip(tile);
  });
  if (split != schedule.parallel.end()) {
    Step merge = std::move(pendingMerge);
    merge.output = sum;
    if (softmax) {
      Statistics state = placeStatistics(*softmax, softmaxLanes);
      merge.inputs.append({state.max, state.sum});
    }
    scopes.add({Kind::FillZero, id, {}, sum});
    scopes.open(*split);
    scopes.add(std::move(merge));
    scopes.closeTo(depth);
  } else {
    if (softmax) {
      online[*softmax] = levels.empty() ? std::nullopt : std::optional(depth);
      if (!levels.empty())
        placeStatistics(*softmax, softmaxLanes);
    }
    for (Tile level : levels)
      scopes.open(level);
    Step product{Kind::Product, id, {}, sum};
    bool keptHalo = false, pairs = multipliesPairs(id);
    for (auto [input, packing] : llvm::zip_equal(stage.inputs, own.packing)) {
      const Tensor &tensor = chain.tensors[input.tensor];
      bool keep = own.keepHalo && tensor.producer &&
                  chain.stages[*tensor.producer].kind != Stage::Kind::Softmax;
      bool copy = packing == Packing::Block ||
                  (pairs ? tensor.producer.has_value()
                         : !tensor.native && !tensor.producer);
      // The two scalars of a pair must be neighbours.
      LoopId contiguous = pairs && !moves(input.indices, own.lanes)
                              ? stage.reductions.back()
                              : own.lanes;
      keptHalo |= keep;
      product.inputs.push_back(
          packing == Packing::Whole
              ? packWhole(id, input, pairs)
              : read(input, contiguous, copy, keep, pairs));
      if (moves(input.indices, own.lanes) &&
          canStream(stage, product.inputs.back()))
        product.streamed = product.inputs.size() - 1;
    }
    // A constant or a parameter is farther away than any copy made in the call.
    for (auto [operand, view] : llvm::enumerate(product.inputs)) {
      if (canStreamRows(id, view) &&
          (!product.streamed || isFresh(product.inputs[*product.streamed]))) {
        product.streamed = operand;
        product.streamsRows = true;
      }
    }
    if (own.keepHalo && !keptHalo)
      refuse("there is no halo to keep", "this product reads no intermediate",
             id);
    scopes.atDepth(depth, [&] { scopes.add({Kind::FillZero, id, {}, sum}); });
    if (softmax && !levels.empty())
      scopes.add({Kind::Rescale, *softmax, {statistics[*softmax].decay}, sum});
    scopes.add(std::move(product));
    scopes.closeTo(depth);
  }
  if (softmax && nest.buffers[sum.buffer].kind != Buffer::Kind::Temporary)
    scopes.add({Kind::Normalize,
                *softmax,
                {statistics[*softmax].sum, statistics[*softmax].decay},
                sum});
}

/// Adds the phase that computes the parts of a sum that is split across items.
void NestBuilder::computeSplit(StageId id, Tile split) {
  for (Tile tile : schedule.parallel)
    scopes.addParallel(tile);
  auto addParts = [&](const Indices &indices) {
    return addBuffer(Buffer::Kind::Temporary, std::nullopt, indices,
                     NestScopes(chain), split);
  };
  View parts = addParts(layoutOf(id, std::nullopt));
  computeProduct(id, parts, openLeading(id));
  pendingMerge = {Kind::Merge, id, {parts}};

  if (std::optional<StageId> softmax = onlineSoftmax(id)) {
    for (Tile tile : scopes.parallel())
      if (!is_contained(chain.stages[*softmax].loops, tile.loop))
        refuse("loops " + quote(chain, tile.loop) + " and " +
                   quote(chain, split.loop) + " cannot both be parallel",
               "several items would write the statistics of one row", *softmax);
    for (const View &state :
         {statistics[*softmax].max, statistics[*softmax].sum}) {
      pendingMerge.inputs.push_back(addParts(state.indices));
      scopes.add(copyStep(state, pendingMerge.inputs.back()));
    }
  }
  nest.phases.push_back(scopes.finish());
}

void NestBuilder::computeRoot() {
  const Stage &root = chain.stages[chain.root()];
  SmallVector<StageId> group = inPlaceGroup(chain, chain.root());
  bool split = false;
  for (Tile tile : schedule.parallel) {
    if (!is_contained(root.loops, tile.loop) && !scopes.hasOneTrip(tile)) {
      computeSplit(group.front(), tile);
      split = true;
    }
  }
  for (Tile tile : schedule.parallel)
    if (is_contained(root.loops, tile.loop))
      scopes.addParallel(tile);

  if (root.kind == Stage::Kind::Softmax) {
    compute(chain.root(), std::nullopt);
  } else {
    ArrayRef<Tile> rest = split ? ArrayRef<Tile>() : openLeading(group.front());
    View tile =
        placeResult(chain.root(), layoutOf(group.front(), std::nullopt));
    computeGroup(group, tile, rest);
    if (nest.buffers[tile.buffer].kind != Buffer::Kind::External)
      store(chain.root(), tile);
  }
  nest.phases.push_back(scopes.finish());
}

std::variant<Nest, Illegal> NestBuilder::build() {
  illegal = checkLoops(chain, schedule);
  if (!illegal)
    computeRoot();
  if (illegal)
    return std::move(*illegal);
  return std::move(nest);
}

std::variant<Nest, Illegal> braid::model::buildNest(const Chain &chain,
                                                    const Schedule &schedule,
                                                    const Machine &machine) {
  return NestBuilder(chain, schedule, machine).build();
}
