//===- Sweep.cpp - Schedules for chains without a product -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Without a product no element is used often, so no loop order gains reuse. The
// chain sweeps its result once, in the order of memory. The tiles grow from the
// inside out until an item fills the first cache, in which each stage then
// finds what the one before it left.
//
//===----------------------------------------------------------------------===//

#include "Sweep.h"

#include "../Core/Block.h"

using namespace braid::model;
using llvm::SmallVector;

/// Several items for each thread even out their finishing times.
constexpr int64_t kItemsPerThread = 4;
/// Along a loop in which an operand is contiguous, a tile spans at least this
/// many elements, so that it uses whole cache lines and whole vectors.
constexpr int64_t kLeastRun = 32;

namespace {
class Sweep {
public:
  Sweep(const Chain &chain, const Machine &machine)
      : chain(chain), machine(machine),
        sized(withNominalSizes(chain, Nominal::Long)) {}
  std::variant<Plan, Illegal> solve() const;

private:
  int64_t extentOf(LoopId id) const {
    const Loop &loop = chain.loops[id];
    if (loop.extent != kDynamic)
      return loop.extent;
    return loop.typical > 0 ? loop.typical : kAssumedExtent;
  }
  bool isShared(LoopId loop) const;
  double countIterations(const Stage &stage) const;
  bool isContiguous(const Stage &stage, LoopId loop) const;
  SmallVector<Tile, 4> chooseTiles(int64_t threads) const;
  std::variant<Plan, Illegal> price(const Schedule &schedule,
                                    int64_t threads) const;

  const Chain &chain;
  const Machine &machine;
  Chain sized;
};
} // namespace

/// Whether tiles of `loop` cut the work of every stage.
bool Sweep::isShared(LoopId loop) const {
  return chain.loops[loop].extent != 1 &&
         llvm::all_of(chain.stages, [&](const Stage &stage) {
           return llvm::is_contained(stage.loops, loop) &&
                  !llvm::is_contained(stage.reductions, loop);
         });
}

double Sweep::countIterations(const Stage &stage) const {
  double iterations = 1;
  for (LoopId loop : stage.loops)
    iterations *= extentOf(loop);
  if (stage.kind == Stage::Kind::Reduction)
    for (LoopId loop : stage.reductions)
      iterations *= extentOf(loop);
  return iterations;
}

/// Whether a tensor that `stage` walks has its neighbours along `loop`. One
/// that is broadcast, such as a value for each row, does not count.
bool Sweep::isContiguous(const Stage &stage, LoopId loop) const {
  auto endsIn = [&](llvm::ArrayRef<Index> indices) {
    const Index *innermost = findInnermost(chain, indices);
    return innermost && innermost->stepOf(loop);
  };
  if (stage.reductions.empty() && endsIn(indicesOf(stage.loops)))
    return true;
  return llvm::any_of(stage.inputs, [&](const Access &input) {
    return endsIn(input.indices) &&
           llvm::all_of(
               llvm::concat<const LoopId>(stage.loops, stage.reductions),
               [&](LoopId own) {
                 return extentOf(own) == 1 || input.moves(own);
               });
  });
}

SmallVector<Tile, 4> Sweep::chooseTiles(int64_t threads) const {
  // 1. Give each shared loop its least tile.
  const Stage &root = chain.stages[chain.root()];
  double total = 1;
  for (const Stage &stage : chain.stages)
    total = std::max(total, countIterations(stage));
  double iterations = total;
  SmallVector<Tile, 4> tiles;
  for (LoopId loop : root.loops) {
    if (!isShared(loop))
      continue;
    bool isRun = llvm::any_of(chain.stages, [&](const Stage &stage) {
      return countIterations(stage) == total && isContiguous(stage, loop);
    });
    tiles.push_back({loop, isRun ? kLeastRun : 1});
    iterations *= std::min(1.0, double(tiles.back().size) / extentOf(loop));
  }

  // 2. Grow them from the inside out.
  double budget =
      machine.caches.empty()
          ? total
          : double(machine.caches.front().bytes) / chain.element.bytes();
  if (threads > 1)
    budget = std::min(budget, total / double(kItemsPerThread * threads));
  int64_t lanes = machine.vectorBytes / chain.element.bytes();
  for (Tile &tile : llvm::reverse(tiles)) {
    int64_t extent = extentOf(tile.loop);
    int64_t unit = tile.size > 1 ? 2 * lanes : 1;
    iterations /= std::min(tile.size, extent);
    tile.size = std::max<int64_t>(budget / iterations, tile.size);
    if (chain.loops[tile.loop].extent != kDynamic)
      tile.size = ceilDiv(extent, ceilDiv(extent, tile.size));
    tile.size = llvm::alignTo(tile.size, unit);
    iterations *= std::min(tile.size, extent);
  }
  llvm::erase_if(tiles, [&](Tile tile) {
    int64_t extent = chain.loops[tile.loop].extent;
    return extent != kDynamic && extent <= tile.size;
  });
  return tiles;
}

std::variant<Plan, Illegal> Sweep::price(const Schedule &schedule,
                                         int64_t threads) const {
  std::variant<Nest, Illegal> nest = buildNest(chain, schedule, machine);
  if (auto *illegal = std::get_if<Illegal>(&nest))
    return std::move(*illegal);
  Machine team = machine;
  team.threads = threads;
  return Plan{schedule,
              estimateCost(sized, schedule, std::get<Nest>(nest), team)};
}

std::variant<Plan, Illegal> Sweep::solve() const {
  Schedule alone{chooseTiles(1), {}, /*serial=*/true};
  if (llvm::any_of(chain.loops,
                   [](const Loop &loop) { return loop.extent == kDynamic; })) {
    alone.serial = false;
    return price(alone, machine.threads);
  }
  // Code that was planned for one thread may be called with more.
  int64_t threads = std::max<int64_t>(machine.threads, 2);
  Schedule shared{chooseTiles(machine.threads), {}};
  std::variant<Plan, Illegal> threaded = price(shared, threads);
  // Threads must save more than it takes to wake them.
  const auto *plan = std::get_if<Plan>(&threaded);
  if (!plan || plan->cost.workCycles <= plan->cost.cycles)
    return price(alone, 1);
  return threads == machine.threads ? threaded : price(shared, machine.threads);
}

std::variant<Plan, Illegal> braid::model::solveSweep(const Chain &chain,
                                                     const Machine &machine) {
  return Sweep(chain, machine).solve();
}
