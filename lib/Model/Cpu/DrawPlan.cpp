//===- DrawPlan.cpp - Random legal schedules ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Core/Block.h"
#include "braid/Model/Solver.h"

#include "llvm/ADT/STLExtras.h"

#include "../Gpu/GpuModel.h"
#include <random>

using namespace braid::model;
using llvm::SmallVector;

/// Draws before giving up on finding a legal schedule by chance.
constexpr unsigned kAttempts = 2000;
/// Keeps a draw from recomputing so much that a test would not end.
constexpr double kMostRecomputation = 12, kMostSlowdown = 200;
/// Stands in for a dynamic extent; tests run with small sizes.
constexpr int64_t kDynamicExtent = 48;

namespace {
/// The standard fixes the engine's sequence but not what its distributions and
/// `std::shuffle` make of it, so those are not used.
class Drawer {
public:
  Drawer(const Chain &chain, const Machine &machine, uint64_t seed)
      : chain(chain), engine(seed),
        lanes(std::max<int64_t>(machine.vectorBytes / chain.element.bytes(),
                                1)) {}

  /// Features that few schedules admit are settled first and insisted on for a
  /// while, or rejection would make them rare.
  void chooseFeatures() {
    wantsHalo = oneIn(2) && llvm::any_of(chain.loops, [](const Loop &loop) {
                  return loop.window.has_value();
                });
    wantsSplit = oneIn(4) && chain.has(Stage::Kind::Product);
  }
  void dropFeature() { (wantsHalo ? wantsHalo : wantsSplit) = false; }

  Schedule draw() {
    Schedule schedule;
    SmallVector<StageId> products = chain.products();
    SmallVector<LoopId, 4> loops(chain.stages[chain.root()].loops);
    schedule.parallel = levels(loops, /*repeats=*/false);
    if (wantsSplit) {
      LoopId loop = pick(chain.stages[products.back()].reductions);
      schedule.parallel.insert(schedule.parallel.begin() +
                                   below(schedule.parallel.size() + 1),
                               {loop, size(loop)});
    }
    for (StageId id : products)
      schedule.products.push_back(product(chain.stages[id]));
    if (wantsHalo && !products.empty())
      schedule.products[below(products.size())].keepHalo = true;
    schedule.serial = oneIn(8);
    if ((products.empty() || chain.has(Stage::Kind::Reduction)) &&
        !chain.loops.empty())
      for (size_t count = below(3); count > 0; --count)
        schedule.lanes.push_back(below(chain.loops.size()));
    return schedule;
  }

private:
  size_t below(size_t limit) { return engine() % limit; }
  bool oneIn(size_t times) { return below(times) == 0; }
  LoopId pick(llvm::ArrayRef<LoopId> loops) {
    return loops[below(loops.size())];
  }

  /// Whole vectors half of the time, and else any size, small ones as often as
  /// large ones.
  int64_t size(LoopId loop) {
    int64_t extent = chain.loops[loop].extent;
    extent = extent == kDynamic ? kDynamicExtent : std::max<int64_t>(extent, 1);
    int64_t unit = extent > lanes && oneIn(2) ? lanes : 1;
    int64_t most = std::max<int64_t>(extent / unit >> below(4), 1);
    return unit * (1 + below(most));
  }

  SmallVector<Tile, 4> levels(SmallVector<LoopId, 4> loops, bool repeats) {
    SmallVector<Tile, 4> tiles;
    for (size_t count = below(std::min<size_t>(loops.size(), 4) + 1); count > 0;
         --count) {
      LoopId loop = pick(loops);
      tiles.push_back({loop, size(loop)});
      if (!repeats || !oneIn(3))
        llvm::erase(loops, loop);
    }
    return tiles;
  }

  ProductSchedule product(const Stage &stage) {
    ProductSchedule own;
    SmallVector<LoopId, 4> loops(stage.loops);
    loops.append(stage.reductions);
    own.nest = levels(loops, /*repeats=*/true);
    own.lanes =
        pick(stage.loops.empty() || oneIn(5) ? stage.reductions
                                             : llvm::ArrayRef(stage.loops));
    SmallVector<LoopId, 4> rows(stage.loops);
    llvm::erase(rows, own.lanes);
    if (!rows.empty() && !oneIn(6))
      own.rows = pick(rows);
    for (Packing &packing : own.packing)
      if (oneIn(2))
        packing = oneIn(2)   ? Packing::Whole
                  : oneIn(2) ? Packing::Block
                             : Packing::Panel;
    return own;
  }

  const Chain &chain;
  std::mt19937_64 engine;
  int64_t lanes;
  bool wantsHalo = false, wantsSplit = false;
};
} // namespace

std::variant<Plan, Illegal> braid::model::drawPlan(const Chain &chain,
                                                   const Machine &machine,
                                                   uint64_t seed) {
  if (machine.gpu)
    return solveForGpu(chain, machine, seed);
  Chain sized = withNominalSizes(chain, Nominal::Long);
  Block whole(sized);
  double needed = 0;
  for (StageId id : chain.products()) {
    const Stage &stage = chain.stages[id];
    double count = 1;
    for (LoopId loop :
         llvm::concat<const LoopId>(stage.loops, stage.reductions))
      count *= whole.extent(loop);
    needed += count;
  }

  // Other stages could be recomputed without end, too.
  double longest = std::numeric_limits<double>::infinity();
  if (needed == 0 || chain.has(Stage::Kind::Reduction)) {
    std::variant<Plan, Illegal> best = solve(chain, machine);
    if (const auto *plan = std::get_if<Plan>(&best))
      longest = kMostSlowdown * plan->cost.workCycles;
  }

  Drawer drawer(chain, machine, seed);
  drawer.chooseFeatures();
  for (unsigned attempt = 1; attempt <= 3 * kAttempts; ++attempt) {
    if (attempt % kAttempts == 0)
      drawer.dropFeature();
    Schedule schedule = drawer.draw();
    std::variant<Nest, Illegal> nest = buildNest(chain, schedule, machine);
    if (!std::holds_alternative<Nest>(nest))
      continue;
    Cost cost = estimateCost(sized, schedule, std::get<Nest>(nest), machine);
    if (cost.multiplyAdds <= kMostRecomputation * needed &&
        cost.workCycles <= longest)
      return Plan{std::move(schedule), cost};
  }
  return solve(chain, machine);
}
