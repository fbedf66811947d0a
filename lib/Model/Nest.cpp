//===- Nest.cpp - A schedule applied to a chain ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The nest is built on demand from the root: a stage asks for its operands, and
// each is computed or copied in the innermost open loop that moves it.
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Nest.h"

#include "Legality.h"
#include "NestScopes.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace braid::model;
using llvm::ArrayRef;
using llvm::is_contained;
using llvm::SmallVector;
using Kind = Step::Kind;
using Indices = SmallVector<Index, 4>;

/// Rows that are a multiple of this many lines apart share few cache sets.
constexpr int64_t kConflictingLines = 16;
/// The rows that one work item copies when a whole operand is packed.
constexpr int64_t kPackedRows = 64;

static Indices indicesOf(ArrayRef<LoopId> loops) {
  return llvm::map_to_vector<4>(loops, Index::of);
}

static bool moves(ArrayRef<Index> indices, LoopId loop) {
  return llvm::any_of(indices, [&](const Index &i) { return i.stepOf(loop); });
}

/// Moves the subscript that `loop` moves to the end.
static Indices withLast(Indices indices, std::optional<LoopId> loop) {
  auto *found = llvm::find_if(
      indices, [&](const Index &i) { return loop && i.stepOf(*loop); });
  if (found != indices.end())
    std::rotate(found, found + 1, indices.end());
  return indices;
}

namespace {
/// The running state of a softmax, a value for each row.
struct Statistics {
  View max, sum, decay;
};

class NestBuilder {
public:
  NestBuilder(const Chain &chain, const Schedule &schedule,
              const Machine &machine)
      : chain(chain), schedule(schedule), machine(machine), scopes(chain),
        products(chain.products()) {}

  std::variant<Nest, Illegal> build();

private:
  // Buffers.
  View addBuffer(Buffer::Kind kind, std::optional<TensorId> tensor,
                 const Indices &indices, const NestScopes &block,
                 std::optional<Tile> slabs = std::nullopt);
  View place(std::optional<TensorId> tensor, const Indices &indices);
  View external(TensorId tensor, const Indices &indices);
  Statistics placeStatistics(StageId softmax, std::optional<LoopId> lanes);
  static Step copyStep(const View &from, const View &to);

  // Operands.
  Indices layoutOf(StageId id, std::optional<LoopId> lanes) const;
  View read(const Access &access, std::optional<LoopId> lanes, bool copy,
            bool keepHalo = false);
  View packWhole(StageId id, const Access &access);
  void slide(const Access &access, const View &tile);

  // Stages.
  View compute(StageId id, std::optional<LoopId> lanes,
               const Access *slidingReader = nullptr);
  View computeSoftmax(StageId id, std::optional<LoopId> lanes);
  void computeGroup(ArrayRef<StageId> group, const View &tile,
                    ArrayRef<Tile> nest);
  void computeProduct(StageId id, const View &sum, ArrayRef<Tile> nest);
  void computeSplit(StageId id, Tile split);
  void computeRoot();
  void store(StageId id, const View &tile);
  ArrayRef<Tile> openLeading(StageId id);
  std::optional<StageId> onlineSoftmax(StageId product) const;

  const ProductSchedule &scheduleOf(StageId id) const {
    return schedule.products[llvm::find(products, id) - products.begin()];
  }
  void refuse(std::string message, std::string advice, StageId stage) {
    if (!illegal)
      illegal = Illegal{std::move(message), std::move(advice), stage};
  }

  const Chain &chain;
  const Schedule &schedule;
  const Machine &machine;
  NestScopes scopes;
  SmallVector<StageId> products;
  Nest nest;
  std::optional<Illegal> illegal;
  /// What the phase that splits a sum leaves for the one that merges it.
  Step pendingMerge;
  /// For each softmax that its consumer normalises, its state, and the depth at
  /// which the consumer placed it if the rows arrive in several blocks.
  llvm::SmallDenseMap<StageId, Statistics, 2> statistics;
  llvm::SmallDenseMap<StageId, std::optional<size_t>, 2> online;
};
} // namespace

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

View NestBuilder::addBuffer(Buffer::Kind kind, std::optional<TensorId> tensor,
                            const Indices &indices, const NestScopes &block,
                            std::optional<Tile> slabs) {
  Buffer buffer{kind, tensor, indices, {}, slabs, chain.elementBytes};
  if (tensor && !isWidened(chain, *tensor))
    buffer.elementBytes = chain.tensors[*tensor].elementBytes;
  for (Index &dim : buffer.dims) {
    // Leave room for the padding around a window's clipped range.
    std::optional<LoopId> loop = dim.asLoop();
    if (loop && chain.loops[*loop].window && !block.isTiled(*loop))
      dim = *chain.loops[*loop].window;
    buffer.sizes.push_back(block.bound(dim));
  }

  int64_t lanes = machine.vectorBytes / chain.elementBytes;
  if (buffer.sizes.size() > 1 && buffer.sizes.back() > lanes) {
    int64_t &row = buffer.sizes.back();
    row = llvm::alignTo(row, lanes);
    if (row * buffer.elementBytes % (kConflictingLines * machine.lineBytes) ==
        0)
      row += machine.lineBytes / buffer.elementBytes;
  }
  nest.buffers.push_back(std::move(buffer));
  return {BufferId(nest.buffers.size() - 1), indices};
}

View NestBuilder::place(std::optional<TensorId> tensor,
                        const Indices &indices) {
  View view = addBuffer(Buffer::Kind::Scratch, tensor, indices, scopes);
  scopes.add({Kind::Place, 0, {}, view});
  return view;
}

View NestBuilder::external(TensorId tensor, const Indices &indices) {
  auto found = llvm::find_if(nest.buffers, [&](const Buffer &buffer) {
    return buffer.kind == Buffer::Kind::External && buffer.tensor == tensor;
  });
  BufferId id = found - nest.buffers.begin();
  const Tensor &info = chain.tensors[tensor];
  if (found == nest.buffers.end())
    nest.buffers.push_back({Buffer::Kind::External,
                            tensor,
                            {},
                            info.shape,
                            std::nullopt,
                            info.elementBytes});
  return {id, indices};
}

Statistics NestBuilder::placeStatistics(StageId softmax,
                                        std::optional<LoopId> lanes) {
  Indices rows = layoutOf(softmax, lanes);
  llvm::erase(rows, Index::of(chain.stages[softmax].reductions.front()));
  Statistics state{place(std::nullopt, rows), place(std::nullopt, rows),
                   place(std::nullopt, rows)};
  scopes.add({Kind::FillLowest, softmax, {}, state.max});
  scopes.add({Kind::FillZero, softmax, {}, state.sum});
  return statistics[softmax] = state;
}

Step NestBuilder::copyStep(const View &from, const View &to) {
  Step step{Kind::Copy, 0, {from}, to};
  for (const Index &index : to.indices) {
    // Constant subscripts may repeat; any pairing of them is the same copy.
    int64_t dim = 0;
    while (!(from.indices[dim] == index) || is_contained(step.permutation, dim))
      ++dim;
    step.permutation.push_back(dim);
  }
  return step;
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

/// The order of a stage's loops in its tile. A product has its lanes last, and
/// what follows it inherits that; other stages follow their consumer's `lanes`.
Indices NestBuilder::layoutOf(StageId id, std::optional<LoopId> lanes) const {
  const Stage &stage = chain.stages[id];
  if (stage.kind == Stage::Kind::Product)
    return withLast(indicesOf(stage.loops), scheduleOf(id).lanes);
  for (const Access &input : llvm::reverse(stage.inputs)) {
    std::optional<StageId> producer = chain.tensors[input.tensor].producer;
    if (!producer)
      continue;
    Indices layout = layoutOf(*producer, lanes), own = indicesOf(stage.loops);
    if (std::is_permutation(layout.begin(), layout.end(), own.begin(),
                            own.end()))
      return layout;
  }
  return withLast(indicesOf(stage.loops), lanes);
}

/// A view of `access` that is contiguous along `lanes`, if `lanes` moves it.
View NestBuilder::read(const Access &access, std::optional<LoopId> lanes,
                       bool copy, bool keepHalo) {
  if (lanes && !moves(access.indices, *lanes))
    lanes.reset();
  std::optional<StageId> producer = chain.tensors[access.tensor].producer;
  auto clearPadding = [&](const View &tile) {
    Step step = copyStep({0, access.indices}, tile);
    step.kind = Kind::ClearPadding;
    step.inputs.clear();
    llvm::append_range(step.padded, llvm::make_first_range(access.padding));
    scopes.add(std::move(step));
  };
  View view;
  scopes.atDepth(scopes.placement(access.indices), [&] {
    if (producer) {
      ArrayRef<LoopId> loops = chain.stages[*producer].loops;
      std::optional<LoopId> producerLanes;
      for (auto [loop, index] : llvm::zip_equal(loops, access.indices))
        if (lanes && index.stepOf(*lanes))
          producerLanes = loop;
      view = compute(*producer, producerLanes, keepHalo ? &access : nullptr);
      for (Index &index : view.indices)
        index =
            access.indices[llvm::find(loops, index.asLoop()) - loops.begin()];
      if (access.padded)
        clearPadding(view);
    } else {
      view = external(access.tensor, access.indices);
      copy |= access.padded;
    }
    if (!copy && (!lanes || view.indices.back().stepOf(*lanes)))
      return;
    View packed = place(access.tensor, withLast(view.indices, lanes));
    Step step = copyStep(view, packed);
    if (!producer)
      llvm::append_range(step.padded, llvm::make_first_range(access.padding));
    scopes.add(std::move(step));
    if (access.padded && !producer)
      clearPadding(packed);
    view = packed;
  });
  return view;
}

/// Adds a phase that lays `access` out in the order its product walks it.
View NestBuilder::packWhole(StageId id, const Access &access) {
  const Stage &stage = chain.stages[id];
  LoopId lanes = scheduleOf(id).lanes;
  if (chain.tensors[access.tensor].producer || access.padded ||
      llvm::any_of(access.indices, [&](const Index &index) {
        std::optional<LoopId> loop = index.asLoop();
        return loop ? chain.loops[*loop].window.has_value()
                    : !index.terms.empty();
      })) {
    refuse("cannot pack a whole operand that is an intermediate or is read "
           "through a window",
           "pack it by 'block'", id);
    return external(access.tensor, access.indices);
  }

  Indices layout = access.indices;
  for (LoopId reduction : stage.reductions)
    layout = withLast(layout, reduction);
  layout = withLast(layout, lanes);

  NestScopes packing(chain);
  std::optional<Tile> slabs;
  if (moves(layout, lanes) && is_contained(stage.loops, lanes)) {
    for (Tile level : llvm::reverse(scopes.levels())) {
      if (level.loop == lanes && !slabs)
        slabs = level;
      if (level.loop == lanes && level.size % slabs->size != 0)
        refuse("the tiles of loop " + quote(chain, lanes) +
                   " do not divide each other",
               "a whole packed operand is cut into slabs of the innermost one",
               id);
    }
  }
  if (slabs)
    packing.addParallel(*slabs);
  View packed =
      addBuffer(Buffer::Kind::Temporary, access.tensor, layout, packing, slabs);
  if (std::optional<LoopId> outer =
          layout.empty() ? std::nullopt : layout.front().asLoop();
      outer && !slabs)
    packing.addParallel({*outer, kPackedRows});
  packing.add(copyStep(external(access.tensor, access.indices), packed));
  nest.phases.push_back(packing.finish());
  nest.phases.back().constant = chain.tensors[access.tensor].constant;
  return packed;
}

void NestBuilder::slide(const Access &access, const View &tile) {
  Step step{Kind::Slide, *chain.tensors[access.tensor].producer, {}, tile};
  unsigned moving = 0;
  Tile level = scopes.innermost().loop.tile;
  for (const Index &index : tile.indices) {
    if (scopes.depth() == 0 || !chain.loopsOf(index).test(level.loop))
      continue;
    ++moving;
    LoopId loop = index.terms.front().loop;
    const std::optional<Index> &window = chain.loops[loop].window;
    if (!window || !window->stepOf(level.loop) ||
        llvm::any_of(window->terms, [&](Index::Term term) {
          return term.loop != level.loop &&
                 (scopes.isTiled(term.loop) || chain.loops[term.loop].window ||
                  chain.loops[term.loop].extent == kDynamic);
        }))
      continue;
    step.shift = window->stepOf(level.loop) * level.size;
    step.tile = {loop, scopes.bound(*window) - step.shift};
  }
  if (moving != 1 || step.tile.size <= 0)
    refuse("there is no halo to keep",
           "the innermost level that moves this stage must step a window that "
           "overlaps the one before",
           step.stage);
  scopes.add(std::move(step));
}

//===----------------------------------------------------------------------===//
// Stages
//===----------------------------------------------------------------------===//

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

  View tile;
  if (chain.stages[id].kind == Stage::Kind::Softmax) {
    tile = computeSoftmax(id, lanes);
  } else {
    SmallVector<StageId> group = inPlaceGroup(chain, id);
    tile = place(chain.stages[id].result, layoutOf(group.front(), lanes));
    if (slidingReader)
      slide(*slidingReader, tile);
    size_t depth = scopes.depth();
    computeGroup(group, tile, openLeading(group.front()));
    scopes.closeTo(depth);
  }
  if (is_contained(chain.results, chain.stages[id].result))
    store(id, tile);
  return scopes.innermost().computed[id] = tile;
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
    for (Tile level : llvm::drop_begin(
             scopes.levels(), scopes.parallel().size() + *mode->second))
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
    bool keptHalo = false;
    for (auto [input, packing] : llvm::zip_equal(stage.inputs, own.packing)) {
      const Tensor &tensor = chain.tensors[input.tensor];
      bool keep = own.keepHalo && tensor.producer &&
                  chain.stages[*tensor.producer].kind != Stage::Kind::Softmax;
      bool copy =
          packing == Packing::Block || (!tensor.native && !tensor.producer);
      keptHalo |= keep;
      product.inputs.push_back(packing == Packing::Whole
                                   ? packWhole(id, input)
                                   : read(input, own.lanes, copy, keep));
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
    Indices layout = layoutOf(group.front(), std::nullopt);
    Indices own = indicesOf(root.loops);
    bool direct = chain.tensors[root.result].native &&
                  (own.empty() || layout.back() == own.back());
    View tile =
        direct ? external(root.result, own) : place(root.result, layout);
    computeGroup(group, tile, rest);
    if (!direct)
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
