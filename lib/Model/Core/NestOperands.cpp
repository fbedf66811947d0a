//===- NestOperands.cpp - Buffers, and how operands reach them ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Block.h"
#include "Legality.h"
#include "NestBuilder.h"

#include "llvm/Support/MathExtras.h"

using namespace braid::model;
using llvm::ArrayRef;
using llvm::is_contained;
using Kind = Step::Kind;

/// Rows that are a multiple of this many lines apart share few cache sets.
constexpr int64_t kConflictingLines = 16;
/// The rows that one work item copies when a whole operand is packed.
constexpr int64_t kPackedRows = 64;
/// A cache must hold this many blocks for one to be fetched ahead.
constexpr int64_t kStreamedBlocks = 4;

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

/// Whether every block of `loop` has an even number of steps.
bool NestBuilder::isPaired(LoopId loop) const {
  int64_t extent = chain.loops[loop].extent;
  return extent > 0 && extent % 2 == 0 &&
         llvm::all_of(scopes.levels(), [&](Tile level) {
           return level.loop != loop || level.size % 2 == 0;
         });
}

View NestBuilder::addBuffer(Buffer::Kind kind, std::optional<TensorId> tensor,
                            const Indices &indices, const NestScopes &block,
                            std::optional<Tile> slabs, const Demand &demand) {
  Buffer buffer{kind,
                tensor,
                indices,
                {},
                slabs,
                demand.element.value_or(tensor ? tileElement(chain, *tensor)
                                               : chain.element)};
  for (Index &dim : buffer.dims) {
    // Leave room for the padding around a window's clipped range. Products on a
    // GPU have that in the tiles of their factors instead.
    std::optional<LoopId> loop = dim.asLoop();
    if (loop && chain.loops[*loop].window && !block.isTiled(*loop) &&
        (!machine.gpu || schedule.products.empty()))
      dim = *chain.loops[*loop].window;
    buffer.sizes.push_back(block.bound(dim));
  }

  if (demand.pairs && indices.size() > 1 && isPaired(*demand.pairs)) {
    const Index *depth = llvm::find(indices, Index::of(*demand.pairs));
    if (depth < indices.end() - 1)
      buffer.paired = depth - indices.begin();
  }

  int64_t lanes = machine.vectorBytes / chain.element.bytes();
  if (buffer.sizes.size() > 1 && buffer.sizes.back() > lanes && !demand.dense &&
      !machine.gpu) {
    int64_t &row = buffer.sizes.back();
    row = llvm::alignTo(row, lanes);
    if (row * buffer.element.bytes() %
            (kConflictingLines * machine.lineBytes) ==
        0)
      row += machine.lineBytes / buffer.element.bytes();
  }
  nest.buffers.push_back(std::move(buffer));
  return {BufferId(nest.buffers.size() - 1), indices};
}

View NestBuilder::place(std::optional<TensorId> tensor, const Indices &indices,
                        const Demand &demand) {
  View view = addBuffer(Buffer::Kind::Scratch, tensor, indices, scopes,
                        std::nullopt, demand);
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
                            info.element});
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
/// what follows it inherits that. Other stages follow the schedule's `lanes`,
/// or else those of their consumer.
Indices NestBuilder::layoutOf(StageId id, std::optional<LoopId> lanes) const {
  const Stage &stage = chain.stages[id];
  Indices own = indicesOf(machine.gpu ? orderRows(stage) : stage.loops);
  if (stage.kind == Stage::Kind::Product)
    return withLast(own, scheduleOf(id).lanes);
  if (stage.kind == Stage::Kind::Reduction)
    return own;
  for (const Access &input : llvm::reverse(stage.inputs)) {
    std::optional<StageId> producer = chain.tensors[input.tensor].producer;
    if (producer && chain.stages[*producer].kind != Stage::Kind::Reduction &&
        std::is_permutation(stage.loops.begin(), stage.loops.end(),
                            chain.stages[*producer].loops.begin(),
                            chain.stages[*producer].loops.end()))
      return layoutOf(*producer, lanes);
  }
  for (LoopId loop : schedule.lanes)
    if (is_contained(stage.loops, loop))
      return withLast(own, loop);
  return withLast(own, lanes);
}

void NestBuilder::clearPadding(const Access &access, const View &tile) {
  Step step = copyStep({0, access.indices}, tile);
  step.kind = Kind::ClearPadding;
  step.inputs.clear();
  step.filler = access.filler;
  llvm::append_range(step.padded, llvm::make_first_range(access.padding));
  scopes.add(std::move(step));
}

/// Computes the block of the intermediate that `access` reads.
View NestBuilder::produce(const Access &access, const Demand &demand) {
  StageId id = *chain.tensors[access.tensor].producer;
  ArrayRef<LoopId> loops = chain.stages[id].loops;
  std::optional<LoopId> lanes;
  for (auto [loop, index] : llvm::zip_equal(loops, access.indices))
    if (demand.lanes && index.stepOf(*demand.lanes))
      lanes = loop;
  View view;
  scopes.atDepth(scopes.placement(indicesOf(loops)), [&] {
    view = compute(id, lanes, demand.keepHalo ? &access : nullptr);
  });
  for (Index &index : view.indices)
    index = access.indices[llvm::find(loops, index.asLoop()) - loops.begin()];
  if (access.padded && machine.gpu && !schedule.products.empty())
    refuse("only a product can read a padded intermediate on a GPU", "", id);
  if (access.padded)
    clearPadding(access, view);
  return view;
}

/// A view of `access` that meets `demand`: in place if it can, or else a copy.
View NestBuilder::read(const Access &access, Demand demand) {
  if (access.indirect)
    return external(access.tensor, access.indices);
  if (demand.lanes && !access.moves(*demand.lanes))
    demand.lanes.reset();
  bool isOperand = !chain.tensors[access.tensor].producer;
  View view;
  scopes.atDepth(scopes.placement(access.indices), [&] {
    view = isOperand ? external(access.tensor, access.indices)
                     : produce(access, demand);
    const Buffer &buffer = nest.buffers[view.buffer];
    bool hasLanes =
        !demand.lanes || view.indices.back().stepOf(*demand.lanes) ||
        (demand.longestStep &&
         strideOf(buffer, view, *demand.lanes) <= *demand.longestStep);
    if (hasLanes && !demand.copy && !(isOperand && access.padded) &&
        demand.element.value_or(buffer.element) == buffer.element)
      return;
    View packed =
        place(access.tensor, withLast(view.indices, demand.lanes), demand);
    Step step = copyStep(view, packed);
    if (isOperand)
      llvm::append_range(step.padded, llvm::make_first_range(access.padding));
    scopes.add(std::move(step));
    if (isOperand && access.padded)
      clearPadding(access, packed);
    view = packed;
  });
  return view;
}

/// The order in which product `id` walks `access`.
Indices NestBuilder::packedLayout(StageId id, const Access &access) const {
  Indices layout = access.indices;
  for (LoopId reduction : chain.stages[id].reductions)
    layout = withLast(layout, reduction);
  return withLast(layout, scheduleOf(id).lanes);
}

/// Copies the slabs for all tiles of the level that steps the lanes, in the
/// innermost loop outside it that moves `access`.
View NestBuilder::packPanel(StageId id, const Access &access,
                            const Demand &demand) {
  LoopId lanes = scheduleOf(id).lanes;
  size_t at = scopes.placement(access.indices);
  if (at == 0 || !isPlainOperand(chain, access) ||
      !is_contained(chain.stages[id].loops, lanes))
    return read(access, demand);
  Tile slabs = scopes.levels()[scopes.parallel().size() + at - 1];
  std::optional<View> packed;
  auto copy = [&] {
    int64_t width = scopes.bound(lanes);
    if (slabs.loop != lanes || width == kDynamic)
      return;
    size_t depth = scopes.depth();
    scopes.open(slabs);
    packed = addBuffer(Buffer::Kind::Scratch, access.tensor,
                       packedLayout(id, access), scopes, slabs, demand);
    nest.buffers.back().scratchSlabs = ceilDiv(width, slabs.size);
    scopes.atDepth(depth, [&] { scopes.add({Kind::Place, 0, {}, *packed}); });
    scopes.add(copyStep(external(access.tensor, access.indices), *packed));
    scopes.closeTo(depth);
  };
  scopes.atDepth(
      at - 1, [&] { scopes.atDepth(scopes.placement(access.indices), copy); });
  return packed ? *packed : read(access, demand);
}

/// Adds a phase that lays `access` out in the order its product walks it.
View NestBuilder::packWhole(StageId id, const Access &access,
                            const Demand &demand) {
  const Stage &stage = chain.stages[id];
  LoopId lanes = scheduleOf(id).lanes;
  if (!isPlainOperand(chain, access)) {
    refuse("cannot pack a whole operand that is an intermediate or is read "
           "through a window",
           "pack it by 'block'", id);
    return external(access.tensor, access.indices);
  }

  Indices layout = packedLayout(id, access);
  NestScopes packing(chain);
  std::optional<Tile> slabs;
  // A depthwise filter is small, so its layout need not depend on the tiles.
  bool isDepthwise = chain.tensors[access.tensor].constant &&
                     llvm::all_of(stage.inputs, [&](const Access &input) {
                       return moves(input.indices, lanes);
                     });
  if (moves(layout, lanes) && is_contained(stage.loops, lanes) &&
      (!isDepthwise || demand.dense)) {
    llvm::SmallVector<Tile, 4> levels = scopes.levels();
    for (Tile level : llvm::reverse(levels)) {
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
  View packed = addBuffer(Buffer::Kind::Temporary, access.tensor, layout,
                          packing, slabs, demand);
  if (std::optional<LoopId> outer =
          layout.empty() ? std::nullopt : layout.front().asLoop();
      outer && !slabs)
    packing.addParallel({*outer, kPackedRows});
  packing.add(copyStep(external(access.tensor, access.indices), packed));
  nest.phases.push_back(packing.finish());
  nest.phases.back().constant = chain.tensors[access.tensor].constant;
  return packed;
}

/// The map that decodes the current block of an operand of product `id`.
/// Packing that operand whole packs its codes, and so keeps them narrow.
Step NestBuilder::decode(StageId id, unsigned operand) {
  const Access &access = chain.stages[id].inputs[operand];
  const ProductSchedule &own = scheduleOf(id);
  Step map{Kind::Map, *chain.tensors[access.tensor].producer};
  Indices layout = access.moves(own.lanes) && !chain.stages[map.stage].gathers()
                       ? packedLayout(id, access)
                       : access.indices;
  Demand demand{layout.empty() ? std::nullopt : layout.back().asLoop(),
                kLongestLoadStep};
  for (const Access &input : chain.stages[map.stage].inputs) {
    demand.element = chain.tensors[input.tensor].element;
    bool packs = own.packing[operand] == Packing::Whole && !input.indirect &&
                 isPlainOperand(chain, input) && input.moves(own.lanes);
    map.inputs.push_back(packs ? packWhole(id, input, demand)
                               : read(input, demand));
  }
  map.output = place(access.tensor, layout);
  return map;
}

bool NestBuilder::decodesOnLoad(StageId id, unsigned operand) const {
  const Stage &stage = chain.stages[id];
  const Access &access = stage.inputs[operand];
  ProductForm form{chain, stage, scheduleOf(id)};
  const Stage *decoding = chain.decodingOf(access);
  if (!decoding || !decoding->body.vectorizes || decoding->body.asserts ||
      !form.givesVectors(operand) ||
      (decoding->gathers() &&
       !access.indices.back().stepOf(form.schedule.lanes)))
    return false;
  int64_t uses = 1;
  for (LoopId loop : stage.loops) {
    int64_t bound = access.moves(loop) ? 1 : scopes.bound(loop);
    if (bound == kDynamic || (uses *= bound) > kTypicalRows)
      return false;
  }
  // Gathering an element again costs no more than loading it.
  return kernelOf(form, machine)
      .takesDecoding(form, decoding->gathers() && uses <= kFewUses ? 1 : uses,
                     machine);
}

/// Whether `product` is like a matrix times a vector, and `view` is a block of
/// its matrix.
bool NestBuilder::isReadInOnePass(const Stage &product,
                                  const View &view) const {
  int64_t uses = 1;
  for (LoopId loop : product.loops) {
    if (moves(view.indices, loop))
      continue;
    int64_t extent = chain.loops[loop].extent;
    if (extent == kDynamic || (uses *= extent) > kFewUses)
      return false;
  }
  return llvm::all_of(view.indices,
                      [](const Index &i) { return i.terms.size() <= 1; });
}

/// Whether the current block of a packed operand, or of one that is read in one
/// pass, is contiguous, and leaves room in the last private cache for the next
/// one and for the other operands.
bool NestBuilder::canStream(const Stage &product, const View &view) const {
  const Buffer &buffer = nest.buffers[view.buffer];
  if ((buffer.kind == Buffer::Kind::Scratch && !buffer.slabs) ||
      view.indices.empty() || buffer.sizes.back() == kDynamic)
    return false;
  int64_t bytes = buffer.element.bytes() * buffer.sizes.back();
  bool external = buffer.kind == Buffer::Kind::External;
  if (external && (!isReadInOnePass(product, view) ||
                   scopes.bound(view.indices.back()) != buffer.sizes.back()))
    return false;
  if (std::optional<LoopId> last = view.indices.back().asLoop();
      !external && !buffer.slabs && last && scopes.isTiled(*last) &&
      is_contained(product.loops, *last))
    return false;
  bool whole = true;
  for (size_t dim = view.indices.size() - 1; dim-- > 0;) {
    int64_t size = scopes.bound(view.indices[dim]);
    if (size == kDynamic || (buffer.sizes[dim] == kDynamic && !external) ||
        (!whole && size > 1))
      return false;
    whole &= size == buffer.sizes[dim];
    bytes *= size;
  }
  // No block follows the only one.
  if (whole && !buffer.slabs)
    return false;
  // With so little arithmetic to hide them, only small blocks keep the fetches
  // flowing evenly.
  if (external)
    return !machine.caches.empty() && bytes <= machine.caches.front().bytes;
  return llvm::any_of(machine.caches, [&](const Cache &cache) {
    return !cache.shared && kStreamedBlocks * bytes <= cache.bytes;
  });
}

/// Whether `view` is of a copy that each call makes, of something that the call
/// has computed.
bool NestBuilder::isFresh(const View &view) const {
  const Buffer &buffer = nest.buffers[view.buffer];
  const Tensor &tensor = chain.tensors[*buffer.tensor];
  return buffer.kind == Buffer::Kind::Temporary && !tensor.constant &&
         !tensor.isArgument;
}

/// Whether the tiles of product `id` walk down rows of `view` that come from
/// main memory, and lie there one after the other, as those of `weight[n, k]`
/// do.
bool NestBuilder::canStreamRows(StageId id, const View &view) const {
  const Stage &product = chain.stages[id];
  const ProductSchedule &own = scheduleOf(id);
  const Buffer &buffer = nest.buffers[view.buffer];
  if (buffer.kind != Buffer::Kind::External || !own.rows ||
      machine.caches.empty())
    return false;
  // Dot products take such rows as their columns.
  std::optional<LoopId> down = own.rows;
  if (is_contained(product.reductions, own.lanes)) {
    down.reset();
    for (LoopId loop : product.loops)
      if (loop != own.rows && !moves(view.indices, *own.rows))
        down = loop;
  } else if (moves(view.indices, own.lanes)) {
    return false;
  }
  size_t dim = down ? view.indices.size() : 0;
  for (; dim > 0 && view.indices[dim - 1].asLoop() != down; --dim) {
    const Index &index = view.indices[dim - 1];
    std::optional<LoopId> loop = index.asLoop();
    if ((loop && !is_contained(product.reductions, *loop)) ||
        index.terms.size() > 1 || buffer.sizes[dim - 1] == kDynamic ||
        scopes.bound(index) != buffer.sizes[dim - 1])
      return false;
  }
  const Tensor &tensor = chain.tensors[*buffer.tensor];
  double bytes = buffer.element.bytes();
  for (int64_t size : buffer.sizes)
    bytes *= size == kDynamic ? 0 : size;
  return dim > 0 && dim < view.indices.size() &&
         bytes > machine.caches.front().bytes &&
         (tensor.constant ||
          bytes + (tensor.isArgument ? chain.otherBytes : 0) >
              static_cast<double>(machine.caches.back().bytes) / kLeastSharers);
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
