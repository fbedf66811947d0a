//===- Solver.cpp - Choosing a chain's schedule ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A tournament over drafts. Every combination of register tiles is priced with
// likely tiles; the best few have their tiles fitted one level at a time; and
// the finalists go through every class of loop orders of each nest.
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Solver.h"

#include "../Core/Block.h"
#include "SearchSpace.h"
#include "Sweep.h"

#include "../Gpu/GpuModel.h"
#include <cmath>
#include <map>

using namespace braid::model;
using llvm::SmallVector;

namespace {

/// The drafts that enter each round after the first.
constexpr size_t kSemifinalists = 5;
constexpr size_t kFinalists = 2;
/// A draft leaves the tournament when it is this many times the leader's cost.
constexpr double kSemifinalMargin = 1.6;
constexpr double kFinalMargin = 1.1;
/// The most combinations of register tiles that are carried to the next
/// product.
constexpr size_t kBeam = 12;
/// The sizes in a row that may be no better before a search along them ends.
constexpr unsigned kPatience = 2;
/// Gains below this are within the model's error; each further level, copy or
/// temporary must bring as much.
constexpr double kSimplicity = 0.001;
/// No thread should get this much more than the mean, and a plan where one does
/// counts as `kUnbalanced` times slower: the model cannot see other load.
constexpr double kMostImbalance = 0.15;
constexpr double kUnbalanced = 1.5;
/// How much slower a plan counts whose memory grows with one run-time size, and
/// with the product of two.
constexpr double kLinearGrowth = 1.1;
constexpr double kQuadraticGrowth = 100;
/// The same for a plan that leaves out a provider which the user has chosen.
constexpr double kDeclined = 1000;
/// Memory that a call may always take beyond its operands.
constexpr double kFreeBytes = 32 << 20;

/// The candidates that are also offered with other register tiles, and how many
/// times the best one's cost puts a schedule beyond the model's error.
constexpr size_t kRetiled = 4;
constexpr double kHopeless = 3;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Score {
  /// Cycles to the end of the call, with the penalties above.
  double time = kInfinity;
  /// Cycles of all workers, which depend little on how they share them.
  double work = kInfinity;
  double imbalance = 0;
};

struct Draft {
  Schedule schedule;
  Score score;
};

class Solver {
public:
  Solver(const Chain &chain, const Machine &machine);
  std::variant<Plan, Illegal> run();
  std::vector<Candidate> rank();

private:
  Score price(const Schedule &schedule);
  Draft judge(Schedule draft);
  bool offer(Draft &best, Schedule draft);
  std::vector<Draft> seeds();
  bool fitLevel(Draft &best, LevelList list, size_t level);
  bool fitLevels(Draft &best, LevelList list);
  bool fitCopies(Draft &best, unsigned product);
  bool fitAll(Draft &best);
  void fitOrders(Draft &best, LevelList list);
  void fitThreads(Draft &best);

  const Chain &chain;
  const Machine &machine;
  /// The chain at each of the sizes to plan for, the longest first.
  SmallVector<Chain, 2> sized;
  SearchSpace space;
  std::map<SmallVector<int64_t, 32>, Score> priced;
  std::optional<Illegal> refusal;
  /// Where to note each schedule that is priced, if anywhere.
  std::vector<Candidate> *log = nullptr;
};

} // namespace

static SmallVector<Chain, 2> sizesToPlanFor(const Chain &chain) {
  SmallVector<Chain, 2> sized = {withNominalSizes(chain, Nominal::Long)};
  if (llvm::any_of(chain.loops,
                   [](const Loop &loop) { return loop.extent == kDynamic; }))
    sized.push_back(withNominalSizes(chain, Nominal::Short));
  return sized;
}

Solver::Solver(const Chain &chain, const Machine &machine)
    : chain(chain), machine(machine), sized(sizesToPlanFor(chain)),
      space(chain, sized.front(), machine) {}

/// The penalty for a buffer whose size is known only at run time, when it may
/// be far larger than any size that was planned for.
static double growthPenalty(const Chain &chain, const Buffer &buffer) {
  size_t unknown = llvm::count(buffer.sizes, kDynamic);
  // The parts of a split sum exist once for each segment.
  if (unknown == 0 && chain.perSegment &&
      buffer.kind == Buffer::Kind::Temporary && !buffer.tensor)
    return kLinearGrowth;
  if (unknown == 0 || buffer.kind == Buffer::Kind::External)
    return 1;
  if (buffer.kind == Buffer::Kind::Temporary) {
    bool manyParts = buffer.slabs && !buffer.tensor &&
                     chain.loops[buffer.slabs->loop].extent == kDynamic;
    return manyParts ? kQuadraticGrowth : kLinearGrowth;
  }
  if (unknown > 1)
    return kQuadraticGrowth;
  bool intermediate = buffer.tensor && chain.tensors[*buffer.tensor].producer &&
                      *buffer.tensor != chain.results.front();
  return intermediate ? kLinearGrowth : 1;
}

Score Solver::price(const Schedule &schedule) {
  std::variant<Nest, Illegal> built = buildNest(chain, schedule, machine);
  if (auto *illegal = std::get_if<Illegal>(&built)) {
    if (!refusal)
      refusal = std::move(*illegal);
    return {};
  }
  const Nest &nest = std::get<Nest>(built);
  Score score{1, 1, 0};
  for (const Chain &instance : sized) {
    Cost cost = estimateCost(instance, schedule, nest, machine);
    double memory = cost.temporaryBytes + cost.scratchBytes;
    score.time *= cost.cycles * std::max(1.0, memory / kFreeBytes);
    score.work *= cost.workCycles;
    score.imbalance = sized.size() == 1 ? cost.imbalance : 0;
  }
  score.time = std::pow(score.time, 1.0 / sized.size());
  score.work = std::pow(score.work, 1.0 / sized.size());

  size_t parts = llvm::count_if(
      nest.phases, [](const Phase &phase) { return !phase.constant; });
  for (const ProductSchedule &product : schedule.products)
    parts += product.nest.size() + product.keepHalo +
             llvm::count(product.packing, Packing::Block) +
             2 * llvm::count(product.packing, Packing::Panel);
  score.time *= 1 + kSimplicity * parts;
  if (score.imbalance > kMostImbalance)
    score.time *= kUnbalanced;
  for (auto [id, product] : llvm::zip(chain.products(), schedule.products))
    if (const Stage &stage = chain.stages[id];
        stage.kernel &&
        !stage.kernel->takes({chain, stage, product}, machine)) {
      score.time *= kDeclined;
      score.work *= kDeclined;
    }
  // A penalty rather than a ban leaves the search a slope to follow.
  for (const Buffer &buffer : nest.buffers)
    score.time *= growthPenalty(chain, buffer);
  return score;
}

/// What tells apart the schedules that the search makes.
static SmallVector<int64_t, 32> keyOf(const Schedule &schedule) {
  SmallVector<int64_t, 32> key = {schedule.serial};
  auto addLevels = [&](llvm::ArrayRef<Tile> levels) {
    key.push_back(levels.size());
    for (Tile tile : levels)
      key.append({tile.loop, tile.size});
  };
  addLevels(schedule.parallel);
  for (const ProductSchedule &product : schedule.products) {
    addLevels(product.nest);
    key.append({product.lanes, product.rows.value_or(product.lanes),
                int64_t(product.packing[0]), int64_t(product.packing[1]),
                product.keepHalo});
  }
  return key;
}

Draft Solver::judge(Schedule draft) {
  Schedule schedule = space.finish(draft);
  auto [entry, fresh] = priced.try_emplace(keyOf(schedule));
  if (fresh)
    entry->second = price(schedule);
  if (fresh && log)
    log->push_back({schedule, entry->second.time});
  return {std::move(draft), entry->second};
}

/// Replaces `best` by `draft` if that is faster.
bool Solver::offer(Draft &best, Schedule draft) {
  Draft judged = judge(std::move(draft));
  if (judged.score.time >= best.score.time)
    return false;
  best = std::move(judged);
  return true;
}

/// Keeps the `count` best by `key`, of those within `margin` of the leader.
static void keepBest(std::vector<Draft> &drafts, size_t count, double margin,
                     double Score::*key) {
  llvm::stable_sort(drafts, [&](const Draft &a, const Draft &b) {
    return a.score.*key < b.score.*key;
  });
  while (drafts.size() > count ||
         (drafts.size() > 1 &&
          drafts.back().score.*key > margin * (drafts.front().score.*key)))
    drafts.pop_back();
}

std::vector<Draft> Solver::seeds() {
  SmallVector<Registers> first;
  for (unsigned product = 0; product < space.countProducts(); ++product)
    first.push_back(space.registerChoices(product).front());
  std::vector<Draft> drafts = {judge(space.seed(first))};
  for (unsigned product = space.countProducts(); product-- > 0;) {
    keepBest(drafts, kBeam, kInfinity, &Score::work);
    for (const Draft &draft : std::vector<Draft>(drafts)) {
      SmallVector<Registers> choices;
      for (const ProductSchedule &own : draft.schedule.products)
        choices.push_back({own.lanes, own.rows});
      SmallVector<Registers> others = space.registerChoices(product);
      for (Registers other : llvm::drop_begin(others)) {
        choices[product] = other;
        drafts.push_back(judge(space.seed(choices)));
      }
    }
  }
  for (Draft &draft : drafts) {
    // With no level at all, nothing is recomputed and no row is cut.
    Schedule whole = draft.schedule;
    for (Tile &tile : whole.parallel)
      tile.size = kWhole;
    for (ProductSchedule &product : whole.products)
      for (Tile &tile : product.nest)
        tile.size = kWhole;
    if (draft.score.time == kInfinity)
      offer(draft, whole);
  }
  return drafts;
}

/// Walks the sizes of one level outwards from its own while they improve.
bool Solver::fitLevel(Draft &best, LevelList list, size_t level) {
  Tile tile = levelsOf(best.schedule, list)[level];
  SmallVector<int64_t, 32> sizes = space.sizes(best.schedule, list, tile.loop);
  auto tryOut = [&](int64_t size) {
    Schedule draft = best.schedule;
    levelsOf(draft, list)[level].size = size;
    return offer(best, std::move(draft));
  };
  std::ptrdiff_t count = sizes.size();
  std::ptrdiff_t start = llvm::lower_bound(sizes, tile.size) - sizes.begin();
  // Balance makes the cost of a parallel level ragged, and a level that starts
  // whole may be several sizes from fitting any cache.
  unsigned patience = !list || tile.size == kWhole ? 2 * kPatience : kPatience;
  // An inner level that this one made idle would otherwise take its place.
  Schedule unblocked = best.schedule;
  for (ProductSchedule &product : unblocked.products)
    for (Tile &inner : product.nest)
      if (!list && inner.loop == tile.loop && inner.size >= tile.size)
        inner.size = kWhole;
  levelsOf(unblocked, list)[level].size = kWhole;
  bool improved = tryOut(kWhole);
  if (!list && space.isSplit(tile.loop))
    improved |= offer(best, std::move(unblocked));
  improved |= tryOut(sizes[start]);
  for (int direction : {-1, 1}) {
    unsigned failures = 0;
    for (std::ptrdiff_t i = start + direction;
         i >= 0 && i < count && failures < patience; i += direction) {
      bool better = tryOut(sizes[i]);
      failures = better ? 0 : failures + 1;
      improved |= better;
    }
  }
  return improved;
}

bool Solver::fitLevels(Draft &best, LevelList list) {
  bool improved = false;
  for (size_t i = 0; i < levelsOf(best.schedule, list).size(); ++i)
    improved |= fitLevel(best, list, i);
  return improved;
}

bool Solver::fitCopies(Draft &best, unsigned product) {
  bool improved = false;
  for (unsigned operand : {0, 1}) {
    for (Packing packing : space.packings(best.schedule, product, operand)) {
      Schedule draft = best.schedule;
      draft.products[product].packing[operand] = packing;
      improved |= offer(best, std::move(draft));
    }
  }
  if (space.hasHalo(product)) {
    Schedule draft = best.schedule;
    draft.products[product].keepHalo ^= true;
    improved |= offer(best, std::move(draft));
  }
  return improved;
}

bool Solver::fitAll(Draft &best) {
  bool improved = fitLevels(best, std::nullopt);
  for (unsigned product = space.countProducts(); product-- > 0;) {
    improved |= fitCopies(best, product);
    improved |= fitLevels(best, product);
  }
  return improved;
}

void Solver::fitOrders(Draft &best, LevelList list) {
  std::vector<Draft> classes;
  for (Schedule &schedule : space.orderClasses(best.schedule, list)) {
    Draft &draft = classes.emplace_back(judge(std::move(schedule)));
    if (list)
      fitCopies(draft, *list);
  }
  if (list && space.hasHalo(*list)) {
    // A halo is kept along one level alone, with all others outside or whole.
    for (size_t i = 0; i < levelsOf(best.schedule, list).size(); ++i) {
      Draft draft = best;
      for (Tile &tile : levelsOf(draft.schedule, list))
        tile.size = kWhole;
      Tile &sliding = levelsOf(draft.schedule, list)[i];
      sliding.size = 1;
      for (Tile &tile : draft.schedule.parallel)
        if (tile.loop == sliding.loop)
          tile.size = ceilDiv(space.extent(tile.loop), machine.threads);
      draft.schedule.products[*list].keepHalo = true;
      classes.push_back(judge(std::move(draft.schedule)));
    }
  }
  keepBest(classes, kSemifinalists - 1, kSemifinalMargin, &Score::time);
  for (Draft &draft : classes) {
    if (!list || draft.score.time == kInfinity)
      continue;
    fitLevels(draft, list);
    fitCopies(draft, *list);
    // What is copied or computed once for each item favours larger items.
    fitLevels(draft, std::nullopt);
  }
  for (Draft &draft : classes)
    offer(best, std::move(draft.schedule));
}

/// Tries a split sum, tiles that are even only together, and one thread.
void Solver::fitThreads(Draft &best) {
  if (machine.threads == 1)
    return;
  size_t levels = best.schedule.parallel.size();
  for (size_t split = 0; split < levels; ++split) {
    if (!space.isSplit(best.schedule.parallel[split].loop))
      continue;
    // The parts of a split sum take the place of other items.
    Schedule coarse = best.schedule;
    for (Tile &tile : coarse.parallel)
      tile.size = space.isBatch(tile.loop) ? tile.size : kWhole;
    Draft draft = judge(std::move(coarse));
    if (fitLevel(draft, std::nullopt, split) &&
        draft.score.time < kFinalMargin * best.score.time)
      fitAll(draft);
    offer(best, std::move(draft.schedule));
  }
  for (size_t first = 0; first < levels; ++first) {
    if (best.score.imbalance <= kMostImbalance)
      break;
    Draft start = best;
    LoopId loop = start.schedule.parallel[first].loop;
    for (int64_t size : space.sizes(start.schedule, std::nullopt, loop)) {
      Schedule moved = start.schedule;
      moved.parallel[first].size = size;
      Draft draft = judge(std::move(moved));
      for (size_t second = first + 1; second < levels; ++second)
        if (draft.score.work < kSemifinalMargin * start.score.work)
          fitLevel(draft, std::nullopt, second);
      offer(best, std::move(draft.schedule));
    }
  }
  Schedule alone = best.schedule;
  alone.serial = true;
  Draft draft = judge(std::move(alone));
  if (draft.score.time < kSemifinalMargin * best.score.time) {
    fitAll(draft);
    offer(best, std::move(draft.schedule));
  }
}

std::variant<Plan, Illegal> Solver::run() {
  std::vector<Draft> drafts = seeds();
  // A lone product has few drafts, and its large operands decide between them
  // only once they are blocked and packed.
  if (space.countProducts() == 1) {
    // Items of one panel each rule out the orders that have panels inside.
    for (Draft draft : std::vector<Draft>(drafts)) {
      for (Tile &tile : draft.schedule.parallel)
        tile.size = space.isBatch(tile.loop) ? tile.size : kWhole;
      drafts.push_back(judge(std::move(draft.schedule)));
    }
    for (Draft &draft : drafts)
      fitOrders(draft, 0);
  }
  keepBest(drafts, kSemifinalists, kSemifinalMargin, &Score::work);
  if (drafts.front().score.time == kInfinity)
    return *refusal;
  for (Draft &draft : drafts)
    fitAll(draft);

  keepBest(drafts, kFinalists, kFinalMargin, &Score::time);
  for (Draft &draft : drafts) {
    for (unsigned product = space.countProducts(); product-- > 0;)
      fitOrders(draft, product);
    fitOrders(draft, std::nullopt);
    fitThreads(draft);
  }

  keepBest(drafts, 1, kInfinity, &Score::time);
  while (fitAll(drafts.front()))
    continue;
  Schedule schedule = space.finish(drafts.front().schedule);
  Cost cost = estimateCost(sized.front(), schedule,
                           std::get<Nest>(buildNest(chain, schedule, machine)),
                           machine);
  return Plan{std::move(schedule), cost};
}

std::vector<Candidate> Solver::rank() {
  std::vector<Candidate> all;
  log = &all;
  std::variant<Plan, Illegal> plan = run();
  if (!std::holds_alternative<Plan>(plan))
    return {};
  auto sort = [&](size_t from) {
    std::stable_sort(all.begin() + from, all.end(),
                     [](const Candidate &a, const Candidate &b) {
                       return a.cycles < b.cycles;
                     });
  };
  sort(0);
  SmallVector<int64_t, 32> chosen = keyOf(std::get<Plan>(plan).schedule);
  auto first = llvm::find_if(all, [&](const Candidate &candidate) {
    return keyOf(candidate.schedule) == chosen;
  });
  std::rotate(all.begin(), first, first + 1);

  for (size_t i = 0, count = std::min(all.size(), kRetiled); i < count; ++i) {
    for (unsigned product = 0; product < space.countProducts(); ++product) {
      Schedule schedule = all[i].schedule;
      ProductSchedule &own = schedule.products[product];
      int64_t widest = chain.stages[chain.products()[product]].kernel
                           ? 0
                           : chain.defaultKernel->widestLimit(machine);
      int64_t vectors = ceilDiv(space.extent(own.lanes) * chain.element.bytes(),
                                machine.vectorBytes);
      for (own.mostVectors = 2; own.mostVectors <= std::min(vectors, widest);
           ++own.mostVectors)
        // The model's own width is among these, and is there already.
        if (double cycles = price(schedule).time; cycles != all[i].cycles)
          all.push_back({schedule, cycles});
    }
  }
  sort(1);
  while (all.back().cycles > kHopeless * all.front().cycles)
    all.pop_back();
  return all;
}

std::vector<Candidate> braid::model::rankCandidates(const Chain &chain,
                                                    const Machine &machine) {
  if (!chain.has(Stage::Kind::Product))
    return {};
  return machine.gpu ? rankForGpu(chain, machine)
                     : Solver(chain, machine).rank();
}

std::variant<Plan, Illegal> braid::model::solve(const Chain &chain,
                                                const Machine &machine) {
  if (machine.gpu)
    return solveForGpu(chain, machine, /*seed=*/0);
  return chain.has(Stage::Kind::Product) ? Solver(chain, machine).run()
                                         : solveSweep(chain, machine);
}
