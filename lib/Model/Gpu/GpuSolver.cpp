//===- GpuSolver.cpp - The search for the schedule of a GPU ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Tiles come in few sizes, so all that fit are priced. The choices are
//
//   - the engine, and which operand of a lone product gives the columns;
//   - the tile of the result: its columns, and a box of its other loops;
//   - the order: each tile of the columns is an item, which computes the
//     intermediate again; or an item keeps that whole, and loops over them;
//   - the step of each sum, and whether a window's taps are steps too;
//   - the warps, the stages, clusters and alternation, and the split of a sum.
//
//===----------------------------------------------------------------------===//

#include "GpuModel.h"

#include <random>

using namespace braid::model;
using llvm::ArrayRef;
using llvm::is_contained;
using llvm::SmallVector;

constexpr int64_t kMostWarps = 8, kGroupRows = kGroupWarps * kWarpRows;
/// Sequences in a ragged batch are mostly far shorter than a dense operand.
constexpr int64_t kShortSequence = 48, kLongSequence = 192;
/// A plan for dynamic sizes is priced on a batch this much larger, which fills
/// the chip. Further plans take the sizes that do not.
constexpr double kLargeBatch = 32;
constexpr size_t kMostPlans = 3;
/// A sum is split only into parts of at least this many steps.
constexpr int64_t kFewestPartSteps = 2, kMostParts = 64;
/// The parts' results take memory, so their number must grow slowly.
constexpr int64_t kDynamicPart = 512;
/// The longest intermediate that an item may keep whole.
constexpr int64_t kLongestKept = 1024;
/// The most taps in one step.
constexpr int64_t kMostTaps = 64;

static Chain getSized(Chain chain, Nominal nominal) {
  if (chain.perSegment)
    for (const Stage &stage : chain.stages)
      for (LoopId loop : stage.loops)
        if (Loop &own = chain.loops[loop];
            own.extent == kDynamic && !own.typical)
          own.typical =
              nominal == Nominal::Short ? kShortSequence : kLongSequence;
  return withNominalSizes(chain, nominal);
}

/// `sizes` up to the first that covers `extent`, and the least multiple of
/// `unit` that does, if it is no larger than those.
static SmallVector<int64_t> listSizes(std::initializer_list<int64_t> sizes,
                                      int64_t extent, int64_t unit) {
  SmallVector<int64_t> list;
  auto whole = int64_t(llvm::alignTo(extent, unit));
  for (int64_t size : sizes) {
    if (size > whole)
      list.push_back(whole);
    // Padding a tile beyond its loop gains nothing.
    else
      list.push_back(size);
    if (size >= extent)
      break;
  }
  return list;
}

/// The settings that `given` leaves open, for a tile of so many `rows`. Those
/// that share a nest follow each other.
static SmallVector<BlockSchedule> listWarps(BlockSchedule given, int64_t rows) {
  SmallVector<BlockSchedule> list;
  auto add = [&](int64_t rowWarps, int64_t columnWarps) {
    BlockSchedule &own = list.emplace_back(given);
    own.rowWarps = given.rowWarps ? given.rowWarps : rowWarps;
    own.columnWarps = given.columnWarps ? given.columnWarps : columnWarps;
  };
  if (given.engine == Engine::Wgmma) {
    int64_t groups = ceilDiv(rows, kGroupRows);
    add(kGroupWarps * (given.alternates ? 1 : groups % 2 ? groups : 2), 1);
    if (groups == 2)
      add(kGroupWarps, 1);
    return list;
  }
  for (int64_t down = 1; down <= kMostWarps && (down - 1) * kWarpRows < rows;
       down *= 2)
    for (int64_t across = 1; down * across <= kMostWarps; across *= 2)
      add(down, across);
  return list;
}

namespace {
class GpuSolver {
public:
  GpuSolver(const Chain &chain, const Machine &machine,
            SmallVector<Chain, 2> sizes, double copies = 1)
      : chain(chain), machine(machine), gpu(*machine.gpu),
        sizes(std::move(sizes)), sized(this->sizes.back()), copies(copies),
        products(chain.products()) {}

  void search();
  /// Prices `schedule` with the stages that it leaves open, and if it `varies`,
  /// with clusters and alternation too.
  void price(Schedule schedule, bool varies);
  std::variant<Plan, Illegal> getPlan(const Schedule &schedule) const;
  const Schedule &getBest() const {
    return llvm::min_element(found,
                             [](const Candidate &x, const Candidate &y) {
                               return x.cycles < y.cycles;
                             })
        ->schedule;
  }

  /// With the geometric mean of their cycles at the `sizes`.
  std::vector<Candidate> found;
  /// Why the smallest tiles cannot run.
  std::optional<Illegal> illegal;

private:
  int64_t extentOf(LoopId loop) const { return sized.loops[loop].extent; }
  bool isDynamic(LoopId loop) const {
    return chain.loops[loop].extent == kDynamic;
  }
  SmallVector<LoopId> listColumns(const Stage &product) const;
  bool chooseColumns(LoopId last);
  SmallVector<SmallVector<Tile, 4>> listBoxes(int64_t rows) const;
  SmallVector<SmallVector<Tile, 4>> listSums(size_t number, bool keeps) const;
  void searchTiles();
  void searchSums(Schedule &schedule, size_t number, int64_t rows, bool keeps);
  void searchWarps(Schedule schedule, int64_t rows);

  const Chain &chain;
  const Machine &machine;
  const Gpu &gpu;
  SmallVector<Chain, 2> sizes;
  const Chain &sized;
  double copies;
  SmallVector<StageId> products;
  /// The choices that the inner searches keep to.
  Engine engine = Engine::Mma;
  SmallVector<LoopId> columns, rowLoops, batchLoops;
};
} // namespace

/// The best loop of each operand, the one that runs along the result first.
SmallVector<LoopId> GpuSolver::listColumns(const Stage &product) const {
  SmallVector<LoopId> list;
  for (bool isUnit : {false, true})
    for (LoopId loop : llvm::reverse(product.loops)) {
      bool side = product.inputs[1].moves(loop);
      if (canBeColumns(chain, product, loop) &&
          (extentOf(loop) == 1) == isUnit &&
          (list.empty() ||
           (list.size() == 1 && !product.inputs[side].moves(list[0]))))
        list.push_back(loop);
    }
  // An intermediate is best left in registers, as the left operand.
  llvm::stable_sort(list, [&](LoopId x, LoopId y) {
    auto isComputed = [&](LoopId loop) {
      return followsProduct(
          chain, product.inputs[product.inputs[1].moves(loop)].tensor);
    };
    return isComputed(x) < isComputed(y);
  });
  return list;
}

/// Gives each product the columns that its reader sums over, or has too.
bool GpuSolver::chooseColumns(LoopId last) {
  columns.assign(products.size(), last);
  for (size_t number = products.size() - 1; number-- > 0;) {
    const Stage &product = chain.stages[products[number]];
    SmallVector<LoopId> wanted;
    for (size_t later = number + 1; later < products.size(); ++later) {
      if (std::optional<LoopId> depth =
              findDepth(chain, chain.stages[products[later]]))
        wanted.push_back(*depth);
      wanted.push_back(columns[later]);
    }
    wanted.append(listColumns(product));
    const LoopId *own = llvm::find_if(wanted, [&](LoopId loop) {
      return canBeColumns(chain, product, loop);
    });
    if (own == wanted.end())
      return false;
    columns[number] = *own;
  }

  llvm::SmallBitVector inColumns(chain.loops.size());
  for (auto [id, lanes] : llvm::zip_equal(products, columns)) {
    const Stage &product = chain.stages[id];
    inColumns |=
        chain.loopsOf(product.inputs[product.inputs[1].moves(lanes)].indices);
  }
  rowLoops.clear();
  batchLoops.clear();
  for (LoopId loop : chain.stages.back().loops)
    if (loop != last && chain.loops[loop].extent != 1)
      (inColumns.test(loop) ? batchLoops : rowLoops).push_back(loop);
  return true;
}

/// Boxes of the row loops with at most `rows` points: the one that needs the
/// fewest tiles, and the one whose windows also read the least.
SmallVector<SmallVector<Tile, 4>> GpuSolver::listBoxes(int64_t rows) const {
  constexpr int64_t kMostCuts = 8;
  if (rowLoops.size() <= 1)
    return {llvm::map_to_vector<4>(
        rowLoops, [&](LoopId loop) { return Tile{loop, rows}; })};
  SmallVector<SmallVector<Tile, 4>> boxes = {{}};
  for (LoopId loop : llvm::reverse(rowLoops)) {
    SmallVector<SmallVector<Tile, 4>> grown;
    for (const SmallVector<Tile, 4> &box : boxes) {
      int64_t room = rows;
      for (Tile tile : box)
        room /= tile.size;
      int64_t extent = extentOf(loop), fewest = ceilDiv(extent, room);
      SmallVector<int64_t> options;
      for (int64_t cuts = fewest; cuts < fewest + kMostCuts; ++cuts)
        options.push_back(ceilDiv(extent, cuts));
      for (int64_t size = 1; size <= std::min(room, extent); size *= 2)
        options.push_back(size);
      llvm::sort(options, std::greater<>());
      options.erase(llvm::unique(options), options.end());
      if (loop == rowLoops.front() || box.size() >= 3)
        options.truncate(1);
      for (int64_t size : options) {
        SmallVector<Tile, 4> &own = grown.emplace_back(box);
        own.insert(own.begin(), {loop, size});
      }
    }
    boxes = std::move(grown);
  }

  SmallVector<SmallVector<Tile, 4>> best;
  for (double haloWeight : {0.01, 1.0}) {
    auto score = [&](ArrayRef<Tile> box) {
      Block block(sized);
      double tiles = 1, read = 0;
      for (Tile tile : box) {
        tiles *= ceilDiv(extentOf(tile.loop), tile.size);
        block = block.with(tile.loop, tile.size);
      }
      for (auto [id, lanes] : llvm::zip_equal(products, columns)) {
        const Stage &product = chain.stages[id];
        int64_t own = 1;
        for (const Index &index :
             product.inputs[!product.inputs[1].moves(lanes)].indices)
          if (llvm::any_of(rowLoops, [&](LoopId loop) {
                return chain.loopsOf(index).test(loop);
              }))
            own *= block.span(index);
        read += id == products.front() ? own : llvm::alignTo(own, kGroupRows);
      }
      return tiles * (rows + haloWeight * read);
    };
    SmallVector<Tile, 4> box =
        *llvm::min_element(boxes, [&](ArrayRef<Tile> x, ArrayRef<Tile> y) {
          return score(x) < score(y);
        });
    if (best.empty() || !llvm::equal(box, best[0], [](Tile x, Tile y) {
          return x.size == y.size;
        }))
      best.push_back(box);
  }
  return best;
}

/// The levels of the sum of a product. If it `keeps` its intermediate whole,
/// there is one step.
SmallVector<SmallVector<Tile, 4>> GpuSolver::listSums(size_t number,
                                                      bool keeps) const {
  const Stage &product = chain.stages[products[number]];
  std::optional<LoopId> depth = findDepth(chain, product);
  bool isWgmma = engine == Engine::Wgmma;
  const Access *computed =
      llvm::find_if(product.inputs, [&](const Access &input) {
        return followsProduct(chain, input.tensor);
      });
  bool reads = computed != product.inputs.end();

  SmallVector<int64_t> steps = {0};
  if (depth) {
    int64_t extent = extentOf(*depth), whole = llvm::alignTo(extent, 16);
    int64_t bytes = chain.tensors[product.inputs[0].tensor].element.bytes();
    if (keeps)
      steps = {whole};
    else if (reads)
      steps = isWgmma ? listSizes({64, 128, 176, 256}, extent, 16)
                      : listSizes({16, 32, 64, 128, 256}, extent, 16);
    else
      steps = isWgmma
                  ? listSizes({64}, extent, 16)
                  : listSizes({std::max<int64_t>(64 / bytes, 16), 128 / bytes},
                              extent, 16);
    if (products.size() > 1 && !isDynamic(*depth) && whole > steps.back() &&
        whole <= (reads ? kWidestBox : kLongestKept))
      steps.push_back(whole);
  }

  // Taps are taken one at a time, or as many of the innermost as may be.
  SmallVector<SmallVector<Tile, 4>> taps(1);
  for (LoopId loop : product.reductions)
    if (loop != depth && chain.loops[loop].extent != 1)
      taps[0].push_back({loop, 1});
  SmallVector<Tile, 4> wider = taps[0];
  int64_t room = kMostTaps;
  for (Tile &tile : llvm::reverse(wider)) {
    if (isDynamic(tile.loop) || room < 2)
      break;
    for (tile.size = std::min(room, extentOf(tile.loop));
         extentOf(tile.loop) % tile.size;)
      --tile.size;
    room /= tile.size;
    taps.push_back(wider);
  }
  // Each tap would compute its intermediate again.
  if (reads && llvm::any_of(computed->indices, [](const Index &index) {
        return index.terms.size() > 1;
      }))
    taps.erase(taps.begin(), taps.end() - 1);

  SmallVector<SmallVector<Tile, 4>> list;
  for (int64_t step : steps)
    for (const SmallVector<Tile, 4> &own : taps) {
      list.push_back(own);
      if (depth)
        list.back().insert(list.back().begin(), {*depth, step});
    }
  return list;
}

void GpuSolver::price(Schedule schedule, bool varies) {
  BlockSchedule &block = schedule.block;
  bool isWgmma = block.engine == Engine::Wgmma;
  int64_t fewest = block.stages ? block.stages : 2;
  int64_t most = block.stages                      ? block.stages
                 : isWgmma && products.size() == 1 ? 6
                                                   : 4;
  block.stages = fewest;
  std::variant<Nest, Illegal> built = buildNest(chain, schedule, machine);
  Nest *nest = std::get_if<Nest>(&built);
  if (!nest) {
    if (!illegal)
      illegal = std::get<Illegal>(built);
    return;
  }
  varies &= isWgmma;
  bool mayAlternate =
      varies && products.size() == 1 && block.rowWarps == kGroupWarps;
  for (int choice = 0; choice < (mayAlternate ? 4 : varies ? 2 : 1); ++choice) {
    if (varies) {
      block.cluster = 1 + choice % 2;
      block.alternates = choice / 2;
    }
    for (block.stages = fewest;
         block.stages <= most && !fitThreadBlocks(chain, schedule, gpu, *nest);
         ++block.stages) {
      double cycles = 1;
      for (const Chain &own : sizes)
        cycles *= estimateGpuCost(own, schedule, *nest, gpu, copies).cycles;
      found.push_back({schedule, std::pow(cycles, 1.0 / sizes.size())});
    }
  }
}

void GpuSolver::searchWarps(Schedule schedule, int64_t rows) {
  double items = copies;
  for (Tile tile : schedule.parallel)
    items *= ceilDiv(extentOf(tile.loop), tile.size);

  // Parts of the last sum could fill idle processors.
  SmallVector<Tile> splits;
  ArrayRef<Tile> last = schedule.products.back().nest;
  if (!chain.perSegment && items < gpu.processors && !last.empty() &&
      last[0].loop == findDepth(chain, chain.stages[products.back()])) {
    auto [loop, step] = last[0];
    int64_t steps = ceilDiv(extentOf(loop), step);
    if (isDynamic(loop))
      splits.push_back({loop, int64_t(llvm::alignTo(kDynamicPart, step))});
    for (int64_t parts = 2; !isDynamic(loop) && parts <= kMostParts &&
                            parts * kFewestPartSteps <= steps &&
                            parts * items <= 4 * gpu.processors;
         parts *= 2)
      splits.push_back({loop, ceilDiv(steps, parts) * step});
  }
  for (const BlockSchedule &block : listWarps({engine}, rows)) {
    if (block.columnWarps > 1 && chain.has(Stage::Kind::Softmax))
      continue;
    schedule.block = block;
    size_t before = found.size();
    price(schedule, /*varies=*/true);
    if (found.size() == before)
      continue;
    for (Tile split : splits) {
      Schedule own = schedule;
      own.parallel.insert(own.parallel.begin() + batchLoops.size(), split);
      price(std::move(own), /*varies=*/true);
    }
  }
}

/// Chooses the sums of the products up to `number`, the last one's first.
void GpuSolver::searchSums(Schedule &schedule, size_t number, int64_t rows,
                           bool keeps) {
  ProductSchedule &own = schedule.products[number];
  const Stage &product = chain.stages[products[number]];
  bool isLast = number + 1 == products.size();
  SmallVector<Tile, 4> leading = own.nest;
  SmallVector<SmallVector<Tile, 4>> sums = listSums(number, keeps && isLast);
  // The two products of a gate are alike.
  if (!isLast && columns[number] == columns[number + 1] &&
      product.reductions.size() ==
          chain.stages[products[number + 1]].reductions.size() &&
      sums.size() > 1 && !sums[0].empty())
    if (auto *same = llvm::find_if(
            sums,
            [&](ArrayRef<Tile> sum) {
              return llvm::equal(
                  sum,
                  ArrayRef(schedule.products[number + 1].nest)
                      .take_back(sum.size()),
                  [](Tile x, Tile y) { return x.size == y.size; });
            });
        same != sums.end())
      sums = {SmallVector<Tile, 4>(*same)};

  // Registers take a wide intermediate in parts.
  int64_t width = isDynamic(own.lanes) ? INT64_MAX : extentOf(own.lanes);
  auto limit = [&](ArrayRef<Tile> levels) {
    for (Tile level : levels)
      width = level.loop == own.lanes ? std::min(width, level.size) : width;
  };
  limit(schedule.parallel);
  for (const ProductSchedule &later :
       ArrayRef(schedule.products).drop_front(number))
    limit(later.nest);
  SmallVector<int64_t> parts = {0};
  if (width > kWidestBox)
    parts = {64, 128};

  for (int64_t part : parts)
    for (const SmallVector<Tile, 4> &sum : sums) {
      own.nest = leading;
      if (part)
        own.nest.push_back({own.lanes, part});
      own.nest.append(sum);
      if (number == 0)
        searchWarps(schedule, rows);
      else
        searchSums(schedule, number - 1, rows, keeps);
    }
  own.nest = leading;
}

void GpuSolver::searchTiles() {
  bool isWgmma = engine == Engine::Wgmma;
  LoopId lanes = columns.back();
  double allRows = 1;
  for (LoopId loop : rowLoops)
    allRows *= extentOf(loop);
  auto height = int64_t(std::min<double>(allRows, kWidestBox));
  std::optional<LoopId> depth = findDepth(chain, chain.stages[products.back()]);
  bool mayKeep = products.size() > 1 && depth && !isDynamic(*depth) &&
                 extentOf(*depth) <= kLongestKept;

  for (int64_t rows : isWgmma ? listSizes({64, 128, 192}, height, kGroupRows)
                              : listSizes({16, 32, 64, 128}, height, kWarpRows))
    for (const SmallVector<Tile, 4> &box : listBoxes(rows))
      for (int64_t width :
           isWgmma ? listSizes({64, 128, 192, 256}, extentOf(lanes), 16)
                   : listSizes({16, 32, 64, 128, 256}, extentOf(lanes), 16))
        for (bool keeps : {false, true}) {
          if (keeps && (!mayKeep || width >= extentOf(lanes)))
            continue;
          Schedule schedule;
          for (LoopId loop : batchLoops)
            schedule.parallel.push_back({loop, 1});
          schedule.parallel.append(box);
          for (LoopId loop : columns)
            schedule.products.emplace_back().lanes = loop;
          (keeps ? schedule.products.back().nest : schedule.parallel)
              .push_back({lanes, width});
          searchSums(schedule, products.size() - 1, rows, keeps);
        }
}

void GpuSolver::search() {
  auto allTake = [&](Engine wanted) {
    return llvm::all_of(products, [&](StageId id) {
      return getEngine(chain, chain.stages[id], wanted) == wanted;
    });
  };
  bool mayRound = gpu.tf32 || gpu.engine == Engine::Tf32;
  SmallVector<Engine> engines = {gpu.engine == Engine::Fma ? Engine::Fma
                                 : mayRound && !allTake(Engine::Mma)
                                     ? Engine::Tf32
                                     : Engine::Mma};
  if (gpu.hasWgmma() && allTake(Engine::Wgmma) &&
      gpu.engine.value_or(Engine::Wgmma) == Engine::Wgmma)
    engines.insert(engines.begin(), Engine::Wgmma);

  SmallVector<LoopId> choices = listColumns(chain.stages[products.back()]);
  for (Engine own : engines) {
    engine = own;
    for (LoopId last : choices) {
      size_t before = found.size();
      if (is_contained(chain.stages.back().loops, last) && chooseColumns(last))
        searchTiles();
      if (products.size() > 1 && found.size() > before)
        break;
    }
    if (gpu.engine && !found.empty())
      break;
  }
  if (!illegal)
    illegal = Illegal{"it is no product of matrices", "", products.back()};
}

std::variant<Plan, Illegal> GpuSolver::getPlan(const Schedule &schedule) const {
  return Plan{schedule,
              estimateGpuCost(
                  sized, schedule,
                  std::get<Nest>(buildNest(chain, schedule, machine)), gpu)};
}

/// The loops whose sizes, which the host knows at run time, set the blocks.
static SmallVector<LoopId> getVaryingLoops(const Chain &chain) {
  return llvm::filter_to_vector(chain.stages.back().loops, [&](LoopId loop) {
    return !chain.perSegment && chain.loops[loop].extent == kDynamic;
  });
}

static GpuSolver makeSolver(const Chain &chain, const Machine &machine,
                            bool fills = true) {
  SmallVector<Chain, 2> sizes = {getSized(chain, Nominal::Long)};
  if (llvm::any_of(chain.loops,
                   [](const Loop &loop) { return loop.extent == kDynamic; }))
    sizes.insert(sizes.begin(), getSized(chain, Nominal::Short));
  return {chain, machine, std::move(sizes),
          fills && !getVaryingLoops(chain).empty() ? kLargeBatch : 1};
}

std::variant<Plan, Illegal> braid::model::solveForGpu(const Chain &chain,
                                                      const Machine &machine,
                                                      uint64_t seed) {
  if (!chain.has(Stage::Kind::Product))
    return solveGpuSweep(chain, machine, seed);
  GpuSolver solver = makeSolver(chain, machine, /*fills=*/!seed);
  solver.search();
  if (solver.found.empty())
    return *solver.illegal;
  if (!seed)
    return solver.getPlan(solver.getBest());
  // Each engine has the same chance.
  std::mt19937_64 random(seed);
  Engine engine = (random() % 2 ? solver.found.front() : solver.found.back())
                      .schedule.block.engine;
  llvm::erase_if(solver.found, [&](const Candidate &own) {
    return own.schedule.block.engine != engine;
  });
  return solver.getPlan(solver.found[random() % solver.found.size()].schedule);
}

std::vector<Candidate> braid::model::rankForGpu(const Chain &chain,
                                                const Machine &machine) {
  constexpr size_t kMostCandidates = 400;
  GpuSolver solver = makeSolver(chain, machine);
  solver.search();
  llvm::stable_sort(solver.found, [](const Candidate &x, const Candidate &y) {
    return x.cycles < y.cycles;
  });
  solver.found.resize(std::min(solver.found.size(), kMostCandidates));
  return std::move(solver.found);
}

std::variant<Schedule, Illegal>
braid::model::completeSchedule(const Chain &chain, Schedule schedule,
                               const Machine &machine) {
  if (schedule.products.empty() ||
      schedule.products.size() != chain.products().size())
    return schedule;
  GpuSolver solver = makeSolver(chain, machine);
  Chain sized = getSized(chain, Nominal::Long);
  double rows = 1;
  for (LoopId loop : chain.stages.back().loops) {
    int64_t size = sized.loops[loop].extent;
    for (Tile tile :
         llvm::concat<Tile>(schedule.parallel, schedule.products.back().nest))
      if (tile.loop == loop &&
          (tile.size < size || chain.loops[loop].extent == kDynamic))
        size = tile.size;
    rows *= loop == schedule.products.back().lanes ? 1 : size;
  }
  SmallVector<BlockSchedule> list =
      listWarps(schedule.block, int64_t(std::min<double>(rows, kLongestKept)));
  // Unless they are named, there is a warpgroup for each 64 rows.
  if (schedule.block.engine == Engine::Wgmma)
    list.truncate(1);
  for (const BlockSchedule &block : list) {
    schedule.block = block;
    solver.price(schedule, /*varies=*/false);
  }
  if (solver.found.empty())
    return *solver.illegal;
  return solver.getBest();
}

std::vector<Plan> braid::model::solveSmallerSizes(const Chain &chain,
                                                  const Schedule &first,
                                                  const Machine &machine) {
  SmallVector<LoopId> varying = getVaryingLoops(chain);
  Chain nominal = chain, sized = getSized(chain, Nominal::Long);
  for (auto [own, loop] : llvm::zip_equal(nominal.loops, sized.loops))
    own.extent = own.window ? own.extent : loop.extent;
  int64_t fewest = getFewestItems(*machine.gpu);
  std::vector<Plan> plans;
  while (!varying.empty() && !first.products.empty() &&
         plans.size() + 1 < kMostPlans) {
    // Shrink until the last plan has half of the blocks that it needs.
    auto countItems = [&] {
      double items = 1;
      for (Tile tile : (plans.empty() ? first : plans.back().schedule).parallel)
        items *= ceilDiv(nominal.loops[tile.loop].extent, tile.size);
      return items;
    };
    for (LoopId loop : varying)
      for (int64_t &extent = nominal.loops[loop].extent;
           extent > 1 && 2 * countItems() > fewest;)
        extent /= 2;
    if (countItems() >= fewest)
      break;
    GpuSolver solver(chain, machine,
                     {withNominalSizes(nominal, Nominal::Long)});
    solver.search();
    if (solver.found.empty())
      break;
    Plan next = std::get<Plan>(solver.getPlan(solver.getBest()));
    if (next.cost.items <= countItems())
      break;
    plans.push_back(std::move(next));
  }
  return plans;
}
