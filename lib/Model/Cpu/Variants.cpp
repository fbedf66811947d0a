//===- Variants.cpp - Several plans for dynamic sizes ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One row wants other vectors, copies and threads than a thousand do. So the
// solver runs again with each set of a product's sides taken to be small. Its
// plans are priced on a grid of sizes, the few that gain most are kept, and the
// grid is cut into boxes for them. A call then needs only a few comparisons.
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Variants.h"

#include "../Core/Block.h"
#include "../Core/LoopRoles.h"

#include "llvm/ADT/DenseMap.h"

#include <cmath>

using namespace braid::model;
using llvm::ArrayRef;
using llvm::SmallVector;

namespace {
/// A class of sizes, up to `most`, and the size that is priced for it. Those
/// are no round numbers, since a dynamic size seldom is one.
struct SizeClass {
  int64_t most, sample;
};
constexpr SizeClass kClasses[] = {{1, 1},     {4, 3},       {8, 7},
                                  {16, 13},   {32, 25},     {128, 70},
                                  {512, 300}, {2048, 1100}, {0, 4300}};
constexpr unsigned kNumClasses = std::size(kClasses);

/// What the solver is told that a side usually comes to.
constexpr int64_t kHints[] = {1, 3, 12, 32};

/// Each variant costs as long to compile as the chain did. It must be this many
/// times faster than the others in some class, and gain this much over all.
constexpr double kLeastSpeedup = 1.3;
constexpr double kLeastMeanGain = 0.005;
/// The model's error, by which a variant must beat the first plan.
constexpr double kMargin = 1.05;
/// What a further region must gain over all classes.
constexpr double kRegionPrice = 0.001;
/// The time of a call that no plan changes.
constexpr double kCallNanoseconds = 20;
/// The model prices each step as if its sizes were static. One that must first
/// find its tails, masks and strides takes this much longer.
constexpr double kDynamicStepCycles = 60;
/// It also ends each row in a masked store, where a static size has a shorter
/// vector.
constexpr double kMaskedRowCycles = 4;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Dynamic loops of one role, whose extents count only by their product.
using Side = SmallVector<LoopId, 3>;
constexpr unsigned kMostSides = 3;
/// A class, or a hint, for each side.
using Point = std::array<unsigned, kMostSides>;
using Hints = std::array<int64_t, kMostSides>;

/// The classes from `low` to `high`, both included.
struct Box {
  Point low = {}, high = {};

  template <typename Visit>
  void forEach(Visit visit) const {
    for (unsigned x = low[0]; x <= high[0]; ++x)
      for (unsigned y = low[1]; y <= high[1]; ++y)
        for (unsigned z = low[2]; z <= high[2]; ++z)
          visit(Point{x, y, z}, (z * kNumClasses + y) * kNumClasses + x);
  }
};

struct Priced {
  Plan plan;
  Nest nest;
  /// The logarithm of its time at each point of the grid.
  std::vector<double> prices;
};

/// Cuts the grid into the boxes, each with one plan, that cost least in all.
class Partition {
public:
  Partition(ArrayRef<Priced> plans, double boxPrice)
      : plans(plans), boxPrice(boxPrice) {}

  template <typename Visit>
  void forEachBox(const Box &box, Visit visit) {
    Choice choice = choose(box);
    if (choice.plan)
      return visit(box, *choice.plan);
    auto [below, above] = cut(box, choice.side, choice.last);
    forEachBox(below, visit);
    forEachBox(above, visit);
  }

private:
  /// One plan for the whole box, or a cut after class `last` of `side`.
  struct Choice {
    double price = kInfinity;
    std::optional<size_t> plan;
    unsigned side = 0, last = 0;
  };
  static std::pair<Box, Box> cut(const Box &box, unsigned side, unsigned last) {
    std::pair<Box, Box> parts(box, box);
    parts.first.high[side] = last;
    parts.second.low[side] = last + 1;
    return parts;
  }
  Choice choose(const Box &box);

  ArrayRef<Priced> plans;
  double boxPrice;
  llvm::DenseMap<unsigned, Choice> known;
};

class VariantSolver {
public:
  VariantSolver(const Chain &chain, const Machine &machine);
  std::vector<Variant> run(const Plan &first, size_t most);

private:
  std::vector<Hints> listHints() const;
  double priceUnknowns(const Schedule &schedule, ArrayRef<Step> steps,
                       const Block &block) const;
  double priceUnknowns(const Schedule &schedule, const Nest &nest,
                       const Chain &instance) const;
  Priced price(Plan plan, const Hints &hints) const;
  std::vector<Priced> select(ArrayRef<Priced> candidates, size_t most) const;
  SizeRegion describe(const Box &box) const;

  const Chain &chain;
  const Machine &machine;
  SmallVector<Side, kMostSides> sides;
  Box grid;
  double numPoints = 1;
  /// The chain at each point of the grid.
  std::vector<Chain> sized;
};
} // namespace

Partition::Choice Partition::choose(const Box &box) {
  unsigned key = 0;
  for (auto [low, high] : llvm::zip_equal(box.low, box.high))
    key = (key * kNumClasses + low) * kNumClasses + high;
  if (auto found = known.find(key); found != known.end())
    return found->second;
  Choice best;
  for (auto [number, plan] : llvm::enumerate(plans)) {
    double price = boxPrice;
    box.forEach(
        [&, &plan = plan](Point, size_t at) { price += plan.prices[at]; });
    if (price < best.price)
      best = {price, number};
  }
  double least = 2 * boxPrice;
  box.forEach([&](Point, size_t at) {
    least += llvm::min_element(plans, [&](const Priced &a, const Priced &b) {
               return a.prices[at] < b.prices[at];
             })->prices[at];
  });
  for (unsigned side = 0; side < kMostSides && least < best.price; ++side) {
    for (unsigned last = box.low[side]; last < box.high[side]; ++last) {
      auto [below, above] = cut(box, side, last);
      if (double price = choose(below).price + choose(above).price;
          price < best.price)
        best = {price, std::nullopt, side, last};
    }
  }
  return known[key] = best;
}

/// The rows, columns and depth of a lone product. Of several, only the rows
/// that pass through all of them, such as the queries of attention.
static SmallVector<Side, kMostSides> findSides(const Chain &chain) {
  SmallVector<StageId> products = chain.products();
  if (products.empty() || chain.perSegment)
    return {};
  const Stage &product = chain.stages[products.back()];
  LoopRoles last(chain, product);
  llvm::SmallBitVector first =
      chain.loopsOf(indicesOf(chain.stages[products.front()].loops));
  SmallVector<Side, kMostSides> sides;
  for (Role role : {Role::Lhs, Role::Rhs, Role::Reduction}) {
    Side side;
    for (LoopId id : last[role])
      if (const Loop &loop = chain.loops[id];
          loop.extent == kDynamic && !loop.window && !loop.typical &&
          (role == Role::Reduction
               ? products.size() == 1 && !isFilterLoop(product, id)
               : first[id]))
        side.push_back(id);
    if (!side.empty())
      sides.push_back(side);
  }
  return sides;
}

/// Shares `total` evenly among the loops of `side`, as their `field`.
static void spread(Chain &chain, const Side &side, int64_t total,
                   int64_t Loop::*field) {
  for (size_t left = side.size(); left > 0; --left) {
    auto size = static_cast<int64_t>(std::ceil(std::pow(total, 1.0 / left)));
    chain.loops[side[left - 1]].*field = size;
    total = ceilDiv(total, size);
  }
}

VariantSolver::VariantSolver(const Chain &chain, const Machine &machine)
    : chain(chain), machine(machine), sides(findSides(chain)) {
  for (size_t side = 0; side < sides.size(); ++side) {
    grid.high[side] = kNumClasses - 1;
    numPoints *= kNumClasses;
  }
  sized.resize(numPoints);
  grid.forEach([&](Point point, size_t at) {
    Chain instance = chain;
    for (auto [side, number] : llvm::zip(sides, point))
      spread(instance, side, kClasses[number].sample, &Loop::extent);
    sized[at] = withNominalSizes(std::move(instance), Nominal::Long);
  });
}

/// Each hint for each set of sides.
std::vector<Hints> VariantSolver::listHints() const {
  std::vector<Hints> all;
  for (unsigned set = 1; set < 1U << sides.size(); ++set) {
    for (int64_t size : kHints) {
      Hints &hints = all.emplace_back();
      for (size_t side = 0; side < sides.size(); ++side)
        hints[side] = set >> side & 1 ? size : 0;
    }
  }
  return all;
}

/// What `steps` take for `block` beyond the model's price.
double VariantSolver::priceUnknowns(const Schedule &schedule,
                                    ArrayRef<Step> steps,
                                    const Block &block) const {
  double cycles = 0;
  for (const Step &step : steps) {
    cycles += step.kind == Step::Kind::Place ? 0 : kDynamicStepCycles;
    if (step.kind == Step::Kind::Loop) {
      auto [loop, size] = step.tile;
      cycles +=
          ceilDiv(block.extent(loop), size) *
          priceUnknowns(schedule, step.body,
                        block.with(loop, std::min(size, block.extent(loop))));
    }
    if (step.kind != Step::Kind::Product)
      continue;
    SmallVector<StageId> products = chain.products();
    LoopId lanes =
        schedule.products[llvm::find(products, step.stage) - products.begin()]
            .lanes;
    ArrayRef<LoopId> loops = chain.stages[step.stage].loops;
    if (chain.loops[lanes].extent != kDynamic ||
        !llvm::is_contained(loops, lanes) ||
        block.extent(lanes) * chain.element.bytes() % machine.vectorBytes == 0)
      continue;
    double rows = 1;
    for (LoopId loop : loops)
      rows *= loop == lanes ? 1 : block.extent(loop);
    cycles += kMaskedRowCycles * rows;
  }
  return cycles;
}

/// The same for the busiest thread's items, each level of which is like a loop.
double VariantSolver::priceUnknowns(const Schedule &schedule, const Nest &nest,
                                    const Chain &instance) const {
  double cycles = 0;
  for (const Phase &phase : nest.phases) {
    Block block(instance);
    int64_t items = 1;
    for (auto [loop, size] : phase.parallel) {
      items *= ceilDiv(block.extent(loop), size);
      block = block.with(loop, std::min(size, block.extent(loop)));
    }
    if (!phase.constant)
      cycles += ceilDiv(items, schedule.serial ? 1 : machine.threads) *
                (kDynamicStepCycles * phase.parallel.size() +
                 priceUnknowns(schedule, phase.steps, block));
  }
  return cycles;
}

/// Whether a plan for a side of about `hint` may run `instance`, where that
/// side is in the class `number`. The last class has no end, which the plan's
/// scratch may count on. And a plan for a small side packs and blocks little,
/// which costs more than the model says once the operands leave a core's
/// caches.
static bool serves(int64_t hint, unsigned number, const Chain &instance,
                   const Machine &machine) {
  constexpr int64_t kReach = 4, kLeastReach = 16;
  if (number == kNumClasses - 1)
    return false;
  double bytes = 0;
  for (const Tensor &tensor : instance.tensors) {
    double own = tensor.element.bytes();
    for (int64_t size : tensor.shape)
      own *= size;
    bytes += own;
  }
  return kClasses[number].most <= std::max(kReach * hint, kLeastReach) ||
         llvm::any_of(machine.caches, [&](const Cache &cache) {
           return !cache.shared && bytes <= cache.bytes;
         });
}

Priced VariantSolver::price(Plan plan, const Hints &hints) const {
  Nest nest = std::get<Nest>(buildNest(chain, plan.schedule, machine));
  std::vector<double> prices(sized.size(), kInfinity);
  grid.forEach([&](Point point, size_t at) {
    for (auto [hint, number] : llvm::zip_equal(hints, point))
      if (hint && !serves(hint, number, sized[at], machine))
        return;
    double cycles =
        estimateCost(sized[at], plan.schedule, nest, machine).cycles +
        priceUnknowns(plan.schedule, nest, sized[at]);
    prices[at] = std::log((hints == Hints() ? 1 : kMargin) * cycles +
                          kCallNanoseconds * machine.gigahertz);
  });
  return {std::move(plan), std::move(nest), std::move(prices)};
}

static bool areEqual(const Schedule &a, const Schedule &b) {
  auto sameLevels = [](ArrayRef<Tile> x, ArrayRef<Tile> y) {
    return llvm::equal(x, y, [](Tile s, Tile t) {
      return s.loop == t.loop && s.size == t.size;
    });
  };
  return a.serial == b.serial && sameLevels(a.parallel, b.parallel) &&
         llvm::equal(
             a.products, b.products,
             [&](const ProductSchedule &x, const ProductSchedule &y) {
               return sameLevels(x.nest, y.nest) &&
                      std::tie(x.lanes, x.rows, x.packing, x.keepHalo) ==
                          std::tie(y.lanes, y.rows, y.packing, y.keepHalo);
             });
}

/// Whether `a` and `b` would each need a packed copy of one constant.
static bool packApart(const Chain &chain, const Nest &a, const Nest &b) {
  auto isPacked = [&](const Buffer &buffer) {
    return buffer.kind == Buffer::Kind::Temporary && buffer.tensor &&
           chain.tensors[*buffer.tensor].constant;
  };
  auto slabOf = [](const Buffer &buffer) {
    return buffer.slabs ? buffer.slabs->size : 0;
  };
  for (const Buffer &x : llvm::make_filter_range(a.buffers, isPacked))
    for (const Buffer &y : llvm::make_filter_range(b.buffers, isPacked))
      if (x.tensor == y.tensor &&
          (x.paired != y.paired || x.dims != y.dims || x.sizes != y.sizes ||
           x.element != y.element || slabOf(x) != slabOf(y)))
        return true;
  return false;
}

/// The first candidate, then each time the one that gains most.
std::vector<Priced> VariantSolver::select(ArrayRef<Priced> candidates,
                                          size_t most) const {
  std::vector<Priced> chosen = {candidates.front()};
  std::vector<double> least = chosen.front().prices;
  while (chosen.size() < std::min(most, 1 + 2 * sides.size())) {
    const Priced *best = nullptr;
    double bestGain = kLeastMeanGain * numPoints;
    for (const Priced &candidate : candidates) {
      double gain = 0, largest = 0;
      for (auto [now, own] : llvm::zip_equal(least, candidate.prices)) {
        gain += std::max(now - own, 0.0);
        largest = std::max(largest, now - own);
      }
      if (gain > bestGain && largest > std::log(kLeastSpeedup) &&
          llvm::none_of(chosen, [&](const Priced &other) {
            return packApart(chain, candidate.nest, other.nest);
          }))
        std::tie(best, bestGain) = std::pair(&candidate, gain);
    }
    if (!best)
      break;
    chosen.push_back(*best);
    for (auto [now, own] : llvm::zip_equal(least, best->prices))
      now = std::min(now, own);
  }
  return chosen;
}

SizeRegion VariantSolver::describe(const Box &box) const {
  SizeRegion region;
  for (auto [side, low, high] : llvm::zip(sides, box.low, box.high)) {
    SizeRange range;
    for (LoopId loop : side)
      range.tiles.push_back({loop, 1});
    if (low > 0)
      range.least = kClasses[low - 1].most + 1;
    if (high < kNumClasses - 1)
      range.most = kClasses[high].most;
    if (range.least || range.most)
      region.push_back(range);
  }
  return region;
}

std::vector<Variant> VariantSolver::run(const Plan &first, size_t most) {
  if (sides.empty() || most <= 1)
    return {{first, {}}};
  // 1. Plan for small sides, and price each plan for all classes of sizes.
  std::vector<Priced> candidates = {price(first, {})};
  for (const Hints &hints : listHints()) {
    Chain hinted = chain;
    for (auto [side, hint] : llvm::zip(sides, hints))
      if (hint)
        spread(hinted, side, hint, &Loop::typical);
    std::variant<Plan, Illegal> found = solve(hinted, machine);
    auto *plan = std::get_if<Plan>(&found);
    if (!plan || !std::holds_alternative<Nest>(
                     buildNest(chain, plan->schedule, machine)))
      continue;
    Priced priced = price(std::move(*plan), hints);
    auto same = llvm::find_if(candidates, [&](const Priced &other) {
      return areEqual(other.plan.schedule, priced.plan.schedule);
    });
    if (same == candidates.end())
      candidates.push_back(std::move(priced));
    else
      for (auto [known, own] : llvm::zip_equal(same->prices, priced.prices))
        known = std::min(known, own);
  }

  // 2. Keep a few, and give each the classes where it is best.
  std::vector<Priced> chosen = select(candidates, most);
  std::vector<Variant> variants;
  for (const Priced &own : chosen)
    variants.push_back({own.plan, {}});
  Partition(chosen, kRegionPrice * numPoints)
      .forEachBox(grid, [&](const Box &box, size_t plan) {
        variants[plan].regions.push_back(describe(box));
      });
  llvm::erase_if(variants, [](const Variant &x) { return x.regions.empty(); });
  return variants;
}

/// Each plan runs where it has the blocks to fill the chip.
static std::vector<Variant> listForGpu(const Chain &chain, const Plan &first,
                                       const Machine &machine) {
  std::vector<Plan> plans = solveSmallerSizes(chain, first.schedule, machine);
  plans.insert(plans.begin(), first);
  std::vector<Variant> variants;
  for (const Plan &plan : plans) {
    SizeRange enough{plan.schedule.parallel, getFewestItems(*machine.gpu), {}};
    variants.push_back({plan, {{enough}}});
  }
  return variants;
}

std::vector<Variant> braid::model::solveVariants(const Chain &chain,
                                                 const Plan &first,
                                                 const Machine &machine,
                                                 size_t most) {
  return machine.gpu ? listForGpu(chain, first, machine)
                     : VariantSolver(chain, machine).run(first, most);
}
