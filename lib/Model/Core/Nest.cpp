//===- Nest.cpp - A schedule applied to a chain ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Nest.h"

#include "../Gpu/GpuModel.h"
#include "Block.h"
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

void NestBuilder::computeInto(StageId id, const View &tile) {
  SmallVector<StageId> group = inPlaceGroup(chain, id);
  size_t depth = scopes.depth();
  ArrayRef<Tile> rest = openLeading(group.front());
  // A GPU sums in registers, which hold no more than the current block.
  if (machine.gpu && scopes.depth() > depth) {
    View part =
        place(chain.stages[id].result, layoutOf(group.front(), std::nullopt));
    computeGroup(group, part, rest);
    scopes.add(copyStep(part, tile));
  } else {
    computeGroup(group, tile, rest);
  }
  scopes.closeTo(depth);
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
    Indices layout = layoutOf(inPlaceGroup(chain, id).front(), lanes);
    tile = isResult && !slidingReader ? placeResult(id, layout)
                                      : place(stage.result, layout);
    if (slidingReader)
      slide(*slidingReader, tile);
    computeInto(id, tile);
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
  const Stage &first = chain.stages[inPlaceGroup(chain, id).front()];
  const Index *along = findInnermost(chain, layout);
  if (machine.gpu ? !chain.has(Stage::Kind::Product)
      : first.kind == Stage::Kind::Product
          ? chain.tensors[stage.result].element == chain.element &&
                (own.empty() || layout.back() == own.back())
          : !along || *along == *findInnermost(chain, own))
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
  if (nest.buffers[tile.buffer].kind == Buffer::Kind::External)
    return;
  View result = external(stage.result, indicesOf(stage.loops));
  // A map can narrow as it stores, if nothing else reads its tile.
  std::vector<Step> &steps = scopes.innermost().loop.body;
  if (id == chain.root() && !machine.gpu && !steps.empty() &&
      steps.back().kind == Kind::Map && steps.back().output == tile &&
      tile.indices == result.indices)
    steps.back().output = result;
  else
    scopes.add(copyStep(tile, result));
}

View NestBuilder::computeSoftmax(StageId id, std::optional<LoopId> lanes) {
  const Stage &stage = chain.stages[id];
  const Access &input = stage.inputs.front();
  LoopId row = stage.reductions.front();
  Indices layout = layoutOf(id, machine.gpu ? row : lanes);
  bool shared = !chain.tensors[input.tensor].producer ||
                chain.countUses(input.tensor) != 1;
  View scores = read(input, {layout.back().asLoop()});
  if (shared || scores.indices != layout ||
      nest.buffers[scores.buffer].element != chain.element) {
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

/// Moves `map` into the product that was added last, if its kernel takes it.
bool NestBuilder::addEpilogue(Step &map) {
  Step *last = &scopes.innermost().loop.body.back();
  unsigned levels = 0;
  for (; last->kind == Kind::Loop; ++levels)
    last = &last->body.back();
  Step &product = *last;
  if (product.kind != Kind::Product || machine.gpu ||
      product.ownLevels != levels ||
      (levels && chain.stages[map.stage].body.asserts))
    return false;
  const ProductSchedule &own = scheduleOf(product.stage);
  const Stage &stage = chain.stages[map.stage];
  for (auto [access, view] : llvm::zip_equal(stage.inputs, map.inputs))
    if (access.indirect ||
        strideOf(nest.buffers[view.buffer], view, own.lanes) > 1)
      return false;
  if (!product.kernel->takesEpilogue({chain, chain.stages[product.stage], own},
                                     stage))
    return false;
  product.body.push_back(std::move(map));
  return true;
}

/// The loop that the schedule names for the vectors of `reduce`, or else the
/// cheapest. There is none if scalars are cheaper.
std::optional<LoopId> NestBuilder::chooseLanes(const Step &reduce) const {
  const Stage &stage = chain.stages[reduce.stage];
  if (machine.gpu && stage.body.reorderable && !stage.reductions.empty())
    return stage.reductions.back();
  if (machine.gpu || !stage.body.vectorizes)
    return std::nullopt;
  SmallVector<LoopId> loops(llvm::reverse(stage.loops));
  if (stage.body.reorderable)
    loops.append(stage.reductions.rbegin(), stage.reductions.rend());
  for (LoopId loop : schedule.lanes)
    if (is_contained(loops, loop))
      return loop;
  auto price = [&](std::optional<LoopId> lanes) {
    auto extentOf = [&](LoopId loop) {
      int64_t bound = scopes.bound(loop);
      return bound == kDynamic ? kAssumedExtent : bound;
    };
    return reduceCycles(chain, nest, reduce, lanes, extentOf, machine);
  };
  std::optional<LoopId> best;
  for (LoopId loop : loops)
    if (price(loop) < price(best))
      best = loop;
  return best;
}

void NestBuilder::computeReduction(StageId id, const View &tile) {
  const Stage &stage = chain.stages[id];
  Step step{Kind::Reduce, id, {}, tile};
  for (const Access &input : stage.inputs) {
    Demand demand;
    if (input.isStart)
      demand.element = chain.tensors[input.tensor].element;
    View &view = step.inputs.emplace_back(read(input, demand));
    if (input.isStart && view.indices != tile.indices) {
      View ordered = place(input.tensor, tile.indices, demand);
      scopes.add(copyStep(view, ordered));
      view = ordered;
    }
  }
  for (TensorId sibling : stage.siblings)
    step.siblings.push_back(external(sibling, tile.indices).buffer);
  step.lanes = chooseLanes(step);
  scopes.add(std::move(step));
}

void NestBuilder::computeGroup(ArrayRef<StageId> group, const View &tile,
                               ArrayRef<Tile> levels) {
  const Stage &first = chain.stages[group.front()];
  if (first.kind == Stage::Kind::Reduction)
    return computeReduction(group.front(), tile);
  bool isFactor = nest.buffers[tile.buffer].residence.isFactor;
  if (first.body.isCopy && !isFactor &&
      std::is_permutation(tile.indices.begin(), tile.indices.end(),
                          first.inputs[0].indices.begin(),
                          first.inputs[0].indices.end()))
    return scopes.add(copyStep(read(first.inputs[0], {}), tile));

  std::optional<StageId> product;
  std::optional<TensorId> held;
  if (first.kind == Stage::Kind::Product) {
    product = group.consume_front();
    held = first.result;
  }
  // The other inputs come first, so that nothing parts a product from the
  // stage that may join it in registers.
  const Index *along = findInnermost(chain, tile.indices);
  SmallVector<Step, 0> maps;
  for (StageId id : group) {
    const Stage &stage = chain.stages[id];
    Demand demand{along && stage.body.vectorizes && !machine.gpu
                      ? along->asLoop()
                      : std::nullopt,
                  product ? 1 : kLongestLoadStep};
    Step step{Kind::Map, id, {}, tile};
    for (const Access &input : stage.inputs) {
      // What a factor is made of arrives ahead of time, as a plain one does.
      const Tensor &tensor = chain.tensors[input.tensor];
      demand.copy =
          isFactor && !tensor.producer && tensor.element.isFloat() &&
          std::is_permutation(tile.indices.begin(), tile.indices.end(),
                              input.indices.begin(), input.indices.end());
      demand.element =
          demand.copy ? std::optional(tensor.element) : std::nullopt;
      step.inputs.push_back(input.tensor == held ? tile : read(input, demand));
    }
    maps.push_back(std::move(step));
    held = stage.result;
  }
  if (product)
    computeProduct(*product, tile, levels);
  for (auto [position, step] : llvm::enumerate(maps))
    if (!product || position > 0 || !addEpilogue(step))
      scopes.add(std::move(step));
}

/// The step of product `id`, with its operands laid out as its kernel wants.
Step NestBuilder::readFactors(StageId id, const View &sum) {
  const Stage &stage = chain.stages[id];
  const ProductSchedule &own = scheduleOf(id);
  ProductForm form{chain, stage, own};
  Step product{Kind::Product, id, {}, sum};
  product.kernel = &kernelOf(form, machine);
  bool keptHalo = false;
  std::optional<size_t> onLoad;
  for (unsigned operand : {0, 1})
    if (decodesOnLoad(id, operand))
      onLoad = operand;
  for (auto [operand, input] : llvm::enumerate(stage.inputs)) {
    std::optional<StageId> producer = chain.tensors[input.tensor].producer;
    OperandLayout layout = product.kernel->layoutOf(form, operand, machine);
    if (operand == onLoad) {
      product.inputs.push_back(
          product.decoding.emplace_back(decode(id, operand)).output);
      continue;
    }
    if (onLoad)
      layout = product.kernel->ProductKernel::layoutOf(form, operand, machine);
    Packing packing = own.packing[operand];
    if (chain.decodingOf(input)) {
      scopes.atDepth(scopes.placement(input.indices), [&, operand = operand] {
        Step map = decode(id, operand);
        scopes.innermost().computed[map.stage] = map.output;
        scopes.add(std::move(map));
      });
      packing = Packing::AsNeeded;
    }
    Demand demand{layout.contiguous, std::nullopt, layout.element};
    demand.dense = layout.slab > 0;
    demand.copy = packing != Packing::AsNeeded || demand.dense;
    LoopId depth = stage.reductions.back();
    if (layout.pairs && !input.padded &&
        llvm::count_if(input.indices,
                       [&](const Index &i) { return i.stepOf(depth); }) == 1)
      demand.pairs = depth;
    // The scalars of a row are best read one after the other.
    if (demand.copy && !input.moves(layout.contiguous) &&
        is_contained(input.indices, Index::of(depth)))
      demand.lanes = depth;
    demand.keepHalo = own.keepHalo && producer &&
                      chain.stages[*producer].kind != Stage::Kind::Softmax;
    keptHalo |= demand.keepHalo;
    product.inputs.push_back(
        packing == Packing::Whole   ? packWhole(id, input, demand)
        : packing == Packing::Panel ? packPanel(id, input, demand)
                                    : read(input, demand));
    if (form.givesVectors(operand) && canStream(stage, product.inputs.back()))
      product.streamed = operand;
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
  return product;
}

void NestBuilder::computeProduct(StageId id, const View &sum,
                                 ArrayRef<Tile> levels, bool isPart) {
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
    // A softmax may skip any block, the first included.
    bool startsItself = !machine.gpu && !softmax;
    for (Tile level : levels) {
      size_t before = scopes.depth();
      scopes.open(level);
      if (scopes.depth() > before && is_contained(stage.reductions, level.loop))
        scopes.innermost().loop.atLeastOnce = startsItself;
    }
    Step product = machine.gpu ? stageFactors(id, sum) : readFactors(id, sum);
    product.accumulates = scopes.depth() > depth;
    if (startsItself)
      product.ownLevels = scopes.depth() - depth;
    else if (product.accumulates)
      scopes.atDepth(depth, [&] { scopes.add({Kind::FillZero, id, {}, sum}); });
    if (softmax && !levels.empty()) {
      const View &decay = statistics[*softmax].decay;
      if (!machine.gpu && product.kernel->takesScale() &&
          strideOf(nest.buffers[decay.buffer], decay, own.lanes) <= 1)
        product.inputs.push_back(decay);
      else
        scopes.add({Kind::Rescale, *softmax, {decay}, sum});
    }
    scopes.add(std::move(product));
    scopes.closeTo(depth);
  }
  if (softmax && !isPart)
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
  ArrayRef<Tile> levels = openLeading(id);
  View sums = machine.gpu ? place(std::nullopt, parts.indices) : parts;
  computeProduct(id, sums, levels, /*isPart=*/true);
  if (machine.gpu)
    scopes.add(copyStep(sums, parts));
  pendingMerge = {Kind::Merge, id, {parts}};

  if (std::optional<StageId> softmax = onlineSoftmax(id)) {
    // Blocks of a GPU may all write the same statistics.
    for (Tile tile : scopes.parallel())
      if (!machine.gpu &&
          !is_contained(chain.stages[*softmax].loops, tile.loop))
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
  for (Tile tile :
       split &&machine.gpu ? getMergeTiles(group.front()) : schedule.parallel)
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
  if (!illegal && machine.gpu)
    illegal = checkGpuLoops(chain, schedule, *machine.gpu);
  if (!illegal)
    computeRoot();
  if (!illegal && machine.gpu)
    illegal = layOutForGpu(chain, schedule, nest);
  if (!illegal && machine.gpu)
    illegal = fitThreadBlocks(chain, schedule, *machine.gpu, nest);
  if (illegal)
    return std::move(*illegal);
  return std::move(nest);
}

std::variant<Nest, Illegal> braid::model::buildNest(const Chain &chain,
                                                    const Schedule &schedule,
                                                    const Machine &machine) {
  return NestBuilder(chain, schedule, machine).build();
}
