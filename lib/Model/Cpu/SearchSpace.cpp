//===- SearchSpace.cpp - The choices that make up a schedule --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "SearchSpace.h"

#include "../Core/Block.h"
#include "braid/Model/Nest.h"

#include <numeric>

using namespace braid::model;
using llvm::ArrayRef;
using llvm::is_contained;
using llvm::SmallVector;

/// A reduction this short, such as a filter's side, is never tiled.
constexpr int64_t kShortReduction = 8;
/// Where the search starts for a streamed loop, and for the rows of an item.
constexpr int64_t kSeedStream = 128;
constexpr int64_t kSeedRows = 48;
/// The same for a matrix that is read in one pass, whose blocks are fetched
/// ahead only while they are small.
constexpr int64_t kSeedOnePassStream = 16;
/// The most items for each thread that a tile is fitted to.
constexpr int64_t kFittedRounds = 4;

SearchSpace::SearchSpace(const Chain &chain, const Chain &nominal,
                         const Machine &machine)
    : chain(chain), nominal(nominal), machine(machine),
      lanes(std::max<int64_t>(machine.vectorBytes / chain.element.bytes(), 1)),
      products(chain.products()), consumers(products.size()) {
  // For each stage, the stages that it depends on.
  std::vector<llvm::SmallBitVector> feeders;
  for (const Stage &stage : chain.stages) {
    llvm::SmallBitVector own(chain.stages.size());
    for (const Access &input : stage.inputs)
      if (std::optional<StageId> from = chain.tensors[input.tensor].producer)
        (own |= feeders[*from]).set(*from);
    feeders.push_back(own);
  }
  for (auto [product, id] : llvm::enumerate(products)) {
    roles.emplace_back(chain, chain.stages[id]);
    llvm::SmallBitVector &loops =
        computedLoops.emplace_back(chain.loops.size());
    for (unsigned earlier = 0; earlier < product; ++earlier) {
      if (!feeders[id][products[earlier]])
        continue;
      consumers[earlier].push_back(product);
      for (LoopId loop : stage(earlier).loops)
        loops |= chain.loopsOf(Index::of(loop));
    }
  }
}

/// Whether `loop` moves an intermediate that `product` reads.
bool SearchSpace::feedsOn(unsigned product, LoopId loop) const {
  return computedLoops[product][loop];
}

/// Whether `loop` is a batch loop, which is best outermost: it carries no
/// reuse. Channels of a depthwise product are not, as they share cache lines.
bool SearchSpace::isOuter(unsigned product, LoopId loop) const {
  return roles[product].of(loop) == Role::Batch &&
         loop != stage(product).loops.back();
}

SmallVector<Registers> SearchSpace::registerChoices(unsigned product) const {
  const Stage &own = stage(product);
  // Of one role, the loop that is innermost in memory, and the longest.
  auto leaders = [&](Role role, std::optional<LoopId> except) {
    std::optional<LoopId> innermost, longest;
    for (LoopId loop : roles[product][role]) {
      if (extent(loop) <= 1 || loop == except)
        continue;
      innermost = loop;
      if (!longest || extent(loop) >= extent(*longest))
        longest = loop;
    }
    SmallVector<LoopId, 2> found;
    if (innermost)
      found.push_back(*innermost);
    if (longest != innermost && extent(*innermost) < lanes)
      found.push_back(*longest);
    return found;
  };
  auto isContiguous = [&](LoopId loop) {
    return llvm::any_of(own.inputs, [&](const Access &input) {
      return !input.indices.empty() && input.indices.back().stepOf(loop);
    });
  };
  auto isUnitStep = [&](LoopId loop) {
    return llvm::all_of(own.inputs, [&](const Access &input) {
      return llvm::all_of(input.indices,
                          [&](const Index &i) { return i.stepOf(loop) <= 1; });
    });
  };

  SmallVector<Registers> choices;
  for (Role role : {Role::Rhs, Role::Lhs, Role::Batch, Role::Reduction}) {
    for (LoopId along : leaders(role, std::nullopt)) {
      bool outer = role == Role::Lhs || role == Role::Rhs;
      if (!isUnitStep(along) || (!outer && !isContiguous(along)))
        continue;
      // Rows of another role reuse each vector; failing that, any will do to
      // hide the latency of the sum.
      SmallVector<LoopId, 4> rows;
      for (Role other : {Role::Lhs, Role::Rhs})
        if (other != role)
          rows.append(leaders(other, along));
      if (role == Role::Reduction && !rows.empty()) {
        LoopId shortest = *llvm::min_element(
            rows, [&](LoopId a, LoopId b) { return extent(a) < extent(b); });
        if (leaders(Role::Lhs, along).empty() ||
            leaders(Role::Rhs, along).empty())
          choices.push_back({along, std::nullopt});
        else
          choices.push_back({along, shortest});
        continue;
      }
      if (rows.empty()) {
        choices.push_back({along, std::nullopt});
        if (outer)
          rows = leaders(role, along);
      }
      for (LoopId stacked : rows)
        choices.push_back({along, stacked});
    }
  }
  if (choices.empty())
    for (LoopId loop : llvm::concat<const LoopId>(own.loops, own.reductions))
      choices.push_back({loop, std::nullopt});
  return choices;
}

/// The width of a product's register tile, in iterations of its lanes.
int64_t SearchSpace::panel(const Schedule &draft, unsigned product) const {
  if (std::optional<int64_t> slab = fixedSlab(draft, product))
    return *slab;
  const ProductSchedule &own = draft.products[product];
  ProductBlock block{own.rows ? extent(*own.rows) : 1, extent(own.lanes),
                     lanes};
  return lanes * kernelOf(formOf(draft, product), machine)
                     .price(block, machine)
                     .tile.vectors;
}

/// The width of the slabs in which the kernel wants `operand`, or 0.
int64_t SearchSpace::wantedSlab(const Schedule &draft, unsigned product,
                                unsigned operand) const {
  ProductForm form = formOf(draft, product);
  return kernelOf(form, machine).layoutOf(form, operand, machine).slab;
}

// A packed constant has one layout, which follows from its own shape and the
// machine. Programs for other sizes of the other operand can then share it.

/// The loop that runs along the rows of the packed constant `access`: that of
/// its innermost dimension which is not summed over, or else of the longest.
std::optional<LoopId> SearchSpace::constantLanes(unsigned product,
                                                 const Access &access) const {
  std::optional<LoopId> found;
  for (const Index &index : llvm::reverse(access.indices)) {
    std::optional<LoopId> loop = index.asLoop();
    if (loop && is_contained(stage(product).loops, *loop) &&
        extent(*loop) > (found ? extent(*found) : 1) &&
        (!found || extent(*found) < lanes))
      found = loop;
  }
  return found;
}

/// The width of the slabs that `product` packs, if its kernel or a constant
/// fixes it.
std::optional<int64_t> SearchSpace::fixedSlab(const Schedule &draft,
                                              unsigned product) const {
  for (unsigned operand : {0, 1})
    if (int64_t slab = wantedSlab(draft, product, operand))
      return slab;
  const ProductSchedule &own = draft.products[product];
  if (roles[product].of(own.lanes) == Role::Batch)
    return std::nullopt;
  for (auto [input, packing] : llvm::zip(stage(product).inputs, own.packing))
    if (packing == Packing::Whole && chain.isWeight(input))
      return kernelOf(formOf(draft, product), machine)
          .chooseSlab(extent(own.lanes), lanes, machine);
  return std::nullopt;
}

Schedule SearchSpace::seed(ArrayRef<Registers> choices) const {
  Schedule draft;
  for (Registers choice : choices) {
    ProductSchedule &own = draft.products.emplace_back();
    own.lanes = choice.lanes;
    own.rows = choice.rows;
  }
  for (auto [product, own] : llvm::enumerate(draft.products)) {
    const Stage &loops = stage(product);
    int64_t stream = own.rows && extent(*own.rows) > kFewUses
                         ? kSeedStream
                         : kSeedOnePassStream;
    auto add = [&, &own = own](LoopId loop, int64_t size) {
      if (extent(loop) > 1)
        own.nest.push_back({loop, size});
    };
    for (LoopId loop : loops.loops)
      if (isOuter(product, loop))
        add(loop, 1);
    for (LoopId loop : loops.reductions)
      if (extent(loop) > kShortReduction)
        add(loop, feedsOn(product, loop) ? stream : kWhole);
    for (LoopId loop : loops.loops)
      if (!isOuter(product, loop))
        add(loop, kWhole);

    for (auto [operand, input] : llvm::enumerate(loops.inputs)) {
      if (chain.isWeight(input) &&
          is_contained(packings(draft, product, operand), Packing::Whole))
        own.packing[operand] = Packing::Whole;
    }
  }

  unsigned last = products.size() - 1;
  bool fused = computedLoops[last].any();
  for (LoopId loop : chain.stages[chain.root()].loops) {
    if (extent(loop) <= 1)
      continue;
    int64_t size = 1;
    for (auto [product, own] : llvm::enumerate(draft.products)) {
      if (own.lanes == loop)
        size = std::max(size, panel(draft, product));
      if (own.rows == loop)
        size = std::max(size, fused ? kSeedRows : kWhole);
    }
    // Splitting a loop that an intermediate lacks would compute it again.
    if (fused && !feedsOn(last, loop))
      size = kWhole;
    else if (!fused && size == 1 && !isOuter(last, loop))
      size = kWhole;
    if (chain.has(Stage::Kind::Reduction))
      size = !llvm::all_of(chain.stages,
                           [&](const Stage &other) {
                             return other.kind != Stage::Kind::Reduction ||
                                    chain.loopsOf(indicesOf(other.loops))[loop];
                           })
                 ? kWhole
                 : std::min(size, kSeedRows);
    if (chain.stages[chain.root()].reductions == ArrayRef(loop) &&
        chain.stages[chain.root()].kind == Stage::Kind::Softmax)
      size = kWhole;
    draft.parallel.push_back({loop, size});
  }
  llvm::stable_sort(draft.parallel, [&](Tile a, Tile b) {
    return isOuter(last, a.loop) > isOuter(last, b.loop);
  });
  if (machine.threads > 1)
    for (LoopId loop : stage(last).reductions)
      if (extent(loop) > kShortReduction)
        draft.parallel.push_back({loop, kWhole});
  return draft;
}

/// The size of `loop` that the levels outside `list` leave.
int64_t SearchSpace::enclosing(const Schedule &draft, LevelList list,
                               LoopId loop) const {
  int64_t size = isDynamic(loop) ? kWhole : extent(loop);
  auto limit = [&](ArrayRef<Tile> levels) {
    for (Tile tile : levels)
      if (tile.loop == loop)
        size = std::min(size, tile.size);
  };
  if (!list)
    return size;
  limit(draft.parallel);
  for (unsigned consumer : consumers[*list])
    limit(draft.products[consumer].nest);
  return size;
}

/// A tile with which a panel of vectors stays in the nearest cache while rows
/// pass, and the rows stay in the next.
int64_t SearchSpace::cacheTile(const Schedule &draft, unsigned product,
                               LoopId loop) const {
  const ProductSchedule &own = draft.products[product];
  auto half = [&](size_t level) {
    return machine.caches[std::min(level, machine.caches.size() - 1)].bytes /
           chain.element.bytes() / 2;
  };
  int64_t width = panel(draft, product);
  int64_t depth = std::max(half(0) / width, kSeedStream);
  std::optional<Role> role = roles[product].of(loop);
  // A matrix that is read in one pass has no panel to keep, only rows to
  // stream.
  if ((!own.rows || extent(*own.rows) <= kFewUses) && products.size() == 1 &&
      roles[product].of(own.lanes) != Role::Reduction)
    return role == Role::Reduction ? kShortReduction : kWhole;
  if (role == Role::Reduction)
    return depth;
  if (loop == own.lanes)
    return width;
  if (loop == own.rows)
    return std::max(half(1) / depth / 2, kSeedRows);
  return role == roles[product].of(own.lanes) ? 1 : kWhole;
}

std::vector<Schedule> SearchSpace::orderClasses(const Schedule &draft,
                                                LevelList list) const {
  unsigned product = list.value_or(products.size() - 1);
  auto roleOf = [&](LoopId loop) {
    return roles[product].of(loop).value_or(Role::Batch);
  };
  Schedule base = draft;
  SmallVector<Role, kRoles> order;
  for (Tile &tile : levelsOf(base, list)) {
    if (isOuter(product, tile.loop))
      continue;
    if (list && tile.size == kWhole)
      tile.size = cacheTile(draft, product, tile.loop);
    bool isLevel = list ? enclosing(draft, list, tile.loop) > 1
                        : tile.size < extent(tile.loop);
    if (isLevel && !is_contained(order, roleOf(tile.loop)))
      order.push_back(roleOf(tile.loop));
  }

  std::vector<Schedule> classes;
  llvm::sort(order);
  do {
    auto rank = [&](Tile tile) -> std::ptrdiff_t {
      return isOuter(product, tile.loop)
                 ? -1
                 : llvm::find(order, roleOf(tile.loop)) - order.begin();
    };
    llvm::stable_sort(levelsOf(classes.emplace_back(base), list),
                      [&](Tile a, Tile b) { return rank(a) < rank(b); });
  } while (std::next_permutation(order.begin(), order.end()));
  return classes;
}

SmallVector<int64_t, 32> SearchSpace::sizes(const Schedule &draft,
                                            LevelList list, LoopId loop) const {
  int64_t limit = std::min(enclosing(draft, list, loop), extent(loop));
  int64_t unit = 1;
  // An odd block would part a pair of steps.
  int64_t least = 1;
  for (auto [product, own] : llvm::enumerate(draft.products)) {
    if (own.lanes == loop && (!list || product <= *list))
      unit = lanes;
    if (stage(product).reductions.back() == loop &&
        formOf(draft, product).tensorOf(0).element.kind ==
            Element::Kind::BFloat)
      least = 2;
  }

  SmallVector<int64_t, 32> sizes;
  auto evenly = [&](int64_t pieces, int64_t unit) {
    sizes.push_back(llvm::alignTo(ceilDiv(limit, pieces), unit));
  };
  // Powers of two and one and a half times them suit all register tiles.
  for (int64_t power = unit; power < limit; power *= 2) {
    for (int64_t size : {power, power > unit ? power + power / 2 : power}) {
      bool isPanel = unit > 1 && size <= unit * machine.vectorRegisters / 4;
      if (isDynamic(loop) || isPanel)
        sizes.push_back(size);
      else
        evenly(ceilDiv(limit, size), unit);
    }
  }
  if (unit > 1)
    sizes.push_back(5 * unit);

  if (!list && !draft.serial && machine.threads > 1 && !isDynamic(loop)) {
    int64_t others = 1;
    for (Tile tile : draft.parallel)
      if (tile.loop != loop)
        others *= ceilDiv(std::max<int64_t>(extent(tile.loop), 1), tile.size);
    for (int64_t rounds = 1; rounds <= kFittedRounds; ++rounds)
      if (int64_t pieces = machine.threads * rounds / others; pieces > 1)
        evenly(pieces, limit / pieces < unit ? 1 : unit);
  }
  for (int64_t &size : sizes)
    size = llvm::alignTo(size, least);
  llvm::erase_if(sizes, [&](int64_t size) { return size >= limit; });
  sizes.push_back(kWhole);
  llvm::sort(sizes);
  sizes.erase(llvm::unique(sizes), sizes.end());
  return sizes;
}

SmallVector<Packing, 3> SearchSpace::packings(const Schedule &draft,
                                              unsigned product,
                                              unsigned operand) const {
  const Access &access = stage(product).inputs[operand];
  if (chain.decodingOf(access) && chain.isWeight(access) &&
      constantLanes(product, access) == draft.products[product].lanes)
    return {Packing::Whole};
  if (chain.tensors[access.tensor].producer || access.padded)
    return {Packing::AsNeeded};
  if ((chain.tensors[access.tensor].constant
           ? constantLanes(product, access) != draft.products[product].lanes
           : chain.perSegment) ||
      !isPlainOperand(chain, access))
    return {Packing::AsNeeded, Packing::Block};
  if (chain.tensors[access.tensor].constant ||
      !access.moves(draft.products[product].lanes))
    return {Packing::AsNeeded, Packing::Block, Packing::Whole};
  return {Packing::AsNeeded, Packing::Block, Packing::Panel, Packing::Whole};
}

bool SearchSpace::hasHalo(unsigned product) const {
  return llvm::any_of(stage(product).inputs, [&](const Access &input) {
    return chain.tensors[input.tensor].producer &&
           llvm::any_of(input.indices,
                        [](const Index &i) { return i.terms.size() > 1; });
  });
}

/// Slabs of a whole packed operand must divide the tiles around them. Those of
/// a constant come last, as nothing may change their width.
void SearchSpace::fitSlabs(Schedule &schedule) const {
  for (bool constants : {false, true}) {
    for (auto [product, own] : llvm::enumerate(schedule.products)) {
      std::optional<int64_t> fixed = fixedSlab(schedule, product);
      Tile *slab = llvm::find_if(own.nest, [&, &own = own](Tile tile) {
        return tile.loop == own.lanes;
      });
      if ((!fixed && !is_contained(own.packing, Packing::Whole)) ||
          slab == own.nest.end() || fixed.has_value() != constants)
        continue;
      slab->size = fixed.value_or(slab->size);
      auto align = [&](SmallVector<Tile, 4> &levels) {
        for (Tile &tile : levels)
          if (tile.loop == slab->loop && (fixed || tile.size > slab->size) &&
              tile.size < kWhole)
            tile.size = llvm::alignTo(tile.size, slab->size);
      };
      align(schedule.parallel);
      for (unsigned consumer : consumers[product])
        align(schedule.products[consumer].nest);
    }
  }
}

Schedule SearchSpace::finish(const Schedule &draft) const {
  Schedule schedule = draft;
  auto prune = [&](LevelList list) {
    llvm::erase_if(levelsOf(schedule, list), [&](Tile tile) {
      return tile.size >= enclosing(schedule, list, tile.loop);
    });
  };
  fitSlabs(schedule);
  prune(std::nullopt);
  for (unsigned product = products.size(); product-- > 0;)
    prune(product);
  return schedule;
}
