//===- RegisterTile.cpp - The cost of register tiles ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Ukernels/RegisterTile.h"

#include "braid/Model/Chain.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <array>
#include <numeric>

using namespace braid::model;
using llvm::divideCeilSigned;
using Scalars = OuterProducts::Scalars;

/// A taller tile gains nothing, and reads more streams than prefetchers follow.
constexpr int64_t kMostRows = 14;
/// Rows whose distance is not a constant each need an address register, of
/// which x86 has few.
constexpr int64_t kMostIndirectRows = 8;
/// The ways of a cache's set that the vectors and the results pass through.
constexpr int64_t kSpareWays = 2;
/// A shorter tile would lose more to latency than a crowded one does to misses.
constexpr int64_t kLeastCrowdedRows = 6;
/// Imperfect scheduling and late lines, for each load beside the FMAs. It makes
/// the squarer of two tiles win when both could keep the FMA units busy.
constexpr double kLoadDrag = 0.25;
/// Shuffles and adds that sum the lanes of one accumulator.
constexpr double kLaneSumCycles = 4;
/// A longer fold spends on shuffles what it saves in FMAs.
constexpr int64_t kLongestFold = 4;
/// Rows that start within so many lines of each other are one stream to the
/// hardware's prefetcher.
constexpr int64_t kNearLines = 4;
/// Beyond this many vectors, a block is more of its best strip.
constexpr int64_t kSearchedVectors = 64;

llvm::SmallVector<Pieces, 2> braid::model::splitEvenly(int64_t extent,
                                                       int64_t limit) {
  if (extent <= 0)
    return {};
  int64_t pieces = divideCeilSigned(extent, limit);
  int64_t size = extent / pieces, larger = extent % pieces;
  if (larger == 0)
    return {{size, pieces}};
  return {{size + 1, larger}, {size, pieces - larger}};
}

//===----------------------------------------------------------------------===//
// One tile
//===----------------------------------------------------------------------===//

int64_t braid::model::widestTile(const Machine &machine) {
  return std::clamp<int64_t>(machine.vectorRegisters / 4, 1, 8);
}

bool braid::model::multipliesByLane(const Machine &machine,
                                    const OuterProducts &block) {
  return machine.isa == Isa::Neon &&
         (block.scalars == Scalars::AlongDepth ||
          (block.scalars == Scalars::AlongRows && !block.pairs));
}

/// Rows a power of two apart have their current lines in few sets of the
/// nearest cache, and evict each other at every step once those are full.
static int64_t rowsThatFit(const Machine &machine, int64_t pitch) {
  const Cache &cache = machine.caches.front();
  int64_t way = std::max<int64_t>(cache.bytes / cache.ways, 1);
  return std::max(way / std::gcd(way, pitch) * (cache.ways - kSpareWays),
                  kLeastCrowdedRows);
}

/// A window of the filter, one of the image, and a spare.
static int64_t windowRegisters(const OuterProducts &block) {
  return 2 * block.innerDepth + 1;
}

bool braid::model::sharesWindow(const Machine &machine,
                                const OuterProducts &block) {
  return block.windowStep > 0 && block.windowStep < block.innerDepth &&
         4 * windowRegisters(block) <= 3 * machine.vectorRegisters;
}

int64_t braid::model::tallestTile(const Machine &machine,
                                  const OuterProducts &block, int64_t vectors) {
  if (block.limit.rows)
    return block.limit.rows;
  // Beside the sums, `vectors` registers hold one operand and one a scalar. A
  // spare one takes a load that runs ahead, or a mask where masks have no
  // registers of their own.
  int64_t free =
      machine.vectorRegisters - vectors - 2 - block.pairs - machine.isArm();
  // Without their instruction, the bytes of each operand are taken apart.
  if (block.hasBytes() && !machine.byteDotProducts)
    free -= vectors + 2;
  if (sharesWindow(machine, block))
    free = machine.vectorRegisters - windowRegisters(block);
  int64_t rows = free / vectors;
  // Each row keeps the scalars of several steps in a register of its own.
  if (multipliesByLane(machine, block) && block.scalars == Scalars::AlongDepth)
    rows = free / (vectors + 1);
  else if (block.rowPitch > 0 && !machine.caches.empty())
    rows = std::min(rows, rowsThatFit(machine, block.rowPitch));
  bool fewAddresses = block.indirectRows && !machine.isArm();
  return std::clamp<int64_t>(rows, 1,
                             fewAddresses ? kMostIndirectRows : kMostRows);
}

/// Cycles for one step of a sum, which ends when its busiest unit does.
static double stepCycles(const Machine &machine, double arithmetic,
                         double loads, double latency) {
  return std::max(
             {arithmetic / machine.fmasPerCycle, loads / machine.loadsPerCycle,
              (arithmetic + loads) / machine.instructionsPerCycle, latency}) +
         kLoadDrag * loads / machine.loadsPerCycle;
}

int64_t braid::model::lastVectorLanes(const Machine &machine,
                                      const OuterProducts &block) {
  int64_t tail = block.columns == kDynamic ? 0 : block.columns % block.lanes;
  if (machine.isArm() || block.pairs || block.hasBytes() || tail == 0)
    return block.lanes;
  return static_cast<int64_t>(llvm::bit_ceil(uint64_t(tail)));
}

bool braid::model::fetchesNextStrip(const Machine &machine,
                                    const OuterProducts &block, int64_t pitch,
                                    double bytes) {
  return (pitch == 0 || pitch > widestTile(machine) * machine.vectorBytes) &&
         block.rows != 1 &&
         llvm::all_of(machine.caches, [&](const Cache &cache) {
           return cache.shared || 2 * bytes > cache.bytes;
         });
}

bool braid::model::fetchesNextRows(const Machine &machine, int64_t pitch,
                                   double bytes) {
  return (pitch == 0 || pitch > kNearLines * machine.lineBytes) &&
         llvm::all_of(machine.caches, [&](const Cache &cache) {
           return cache.shared || 2 * bytes > cache.bytes;
         });
}

double braid::model::tileCycles(const Machine &machine,
                                const OuterProducts &block, RegisterTile tile,
                                std::optional<int64_t> lastFold) {
  int64_t fold = lastFold.value_or(1);
  double rows = tile.rows, plain = tile.vectors - (fold > 1);
  double arithmetic = rows * plain, loads = tile.vectors;
  if (sharesWindow(machine, block))
    loads *= 2 + (rows - 1) * block.windowStep / block.innerDepth;
  else if (block.elementwise)
    loads += arithmetic;
  else if (plain > 0)
    loads += multipliesByLane(machine, block) ? rows / block.lanes : rows;
  // A core that takes one full vector a cycle takes two of half the length.
  if (lastFold == 1 && machine.fmasPerCycle < 2 &&
      lastVectorLanes(machine, block) < block.lanes) {
    arithmetic -= rows / 2;
    loads -= tile.vectors == 1 ? loads / 2 : 0.5;
  }
  double steps = block.depth, ends = 0;
  if (block.pairs) {
    steps /= 2;
    // Each vector is two loads and a shuffle, unless a copy did that.
    if (!block.storedInPairs) {
      arithmetic += tile.vectors;
      loads += tile.vectors;
    }
  }
  // Two products and two sums, on three of the units where FMAs have two.
  if (block.hasBytes() && !machine.byteDotProducts)
    arithmetic = (4 * arithmetic + 3 * (rows + tile.vectors)) * 2 / 3;
  // Each vector is shuffled, and an odd row gains nothing.
  if (multipliesMatrices(machine, block) && tile.rows > 1)
    arithmetic = static_cast<double>(
        (llvm::divideCeilSigned(tile.rows, 2) + 1) * tile.vectors);
  if (fold > 1) {
    // One FMA and one load serve `fold` steps of a row, and each step costs a
    // shuffle. The parts are added up after the innermost loop, and the steps
    // that remain are plain ones.
    arithmetic += rows / fold + 1;
    loads += rows / fold;
    ends = rows * (2 * llvm::Log2_64(fold) + 1 + block.innerDepth % fold) *
           block.depth / std::max<int64_t>(block.innerDepth, 1) /
           machine.fmasPerCycle;
  }
  double latency = machine.fmaLatency;
  // The stores of one tile overlap the first loads of the next.
  double between =
      std::max<double>(machine.loadLatency,
                       latency + rows * tile.vectors / machine.storesPerCycle);
  return steps * stepCycles(machine, arithmetic, loads,
                            plain > 0 ? latency : latency / fold) +
         ends + between;
}

//===----------------------------------------------------------------------===//
// A block of tiles
//===----------------------------------------------------------------------===//

/// A tile's cycles are convex in its rows, and less than those of two tiles
/// that share them. So no split of a strip beats the even one.
static double stripCycles(const Machine &machine, const OuterProducts &block,
                          int64_t vectors, std::optional<int64_t> fold = {}) {
  double total = 0;
  for (Pieces pieces :
       splitEvenly(block.rows == kDynamic ? kTypicalRows : block.rows,
                   tallestTile(machine, block, vectors)))
    total +=
        pieces.count * tileCycles(machine, block, {pieces.size, vectors}, fold);
  return total;
}

/// The most steps that the last vector of `block` can hold. Their scalars must
/// be neighbours, which x86 then repeats across a vector as it loads them.
static int64_t longestFold(const Machine &machine, const OuterProducts &block) {
  int64_t tail = block.columns % block.lanes;
  if (machine.isArm() || block.pairs || block.scalars != Scalars::AlongDepth ||
      block.hasBytes() || tail == 0)
    return 1;
  // It loads the block's last `lanes / fold` columns, so they must exist.
  for (int64_t fold = kLongestFold; fold > 1; fold /= 2)
    if (tail * fold <= block.lanes && block.columns * fold >= block.lanes &&
        fold <= block.innerDepth && fold < block.lanes)
      return fold;
  return 1;
}

/// Obeys the user's width.
static Split splitByLimit(const Machine &machine, const OuterProducts &block) {
  Split split;
  for (Pieces pieces :
       splitEvenly(block.columns == kDynamic
                       ? block.limit.vectors
                       : divideCeilSigned(block.columns, block.lanes),
                   block.limit.vectors)) {
    split.strips.push_back({pieces.size, pieces.count});
    split.cycles += pieces.count * stripCycles(machine, block, pieces.size);
  }
  return split;
}

Split braid::model::splitBlock(const Machine &machine,
                               const OuterProducts &block) {
  if (block.limit.vectors)
    return splitByLimit(machine, block);
  int64_t vectors = block.columns == kDynamic
                        ? widestTile(machine)
                        : divideCeilSigned(block.columns, block.lanes);
  if (vectors == 0)
    return {};

  // 1. Price a strip of each width.
  int64_t widest = std::min(widestTile(machine), vectors), best = 1;
  llvm::SmallVector<double, 9> strip(widest + 1);
  for (int64_t width = 1; width <= widest; ++width) {
    strip[width] = stripCycles(machine, block, width);
    if (strip[width] * best < strip[best] * width)
      best = width;
  }
  if (block.columns == kDynamic)
    return {{{best, 1}}, strip[best]};

  // 2. Find the cheapest cover of each number of vectors, and its last strip.
  int64_t bulk =
      divideCeilSigned(std::max<int64_t>(vectors - kSearchedVectors, 0), best);
  vectors -= bulk * best;
  std::array<double, kSearchedVectors + 1> least;
  std::array<int64_t, kSearchedVectors + 1> last;
  least[0] = bulk * strip[best];
  for (int64_t covered = 1; covered <= vectors; ++covered) {
    for (int64_t width = 1; width <= std::min(widest, covered); ++width) {
      double cycles = least[covered - width] + strip[width];
      if (width == 1 || cycles < least[covered]) {
        least[covered] = cycles;
        last[covered] = width;
      }
    }
  }

  // 3. End in a strip with a short or a folded vector, if that is cheaper.
  Split split{{}, least[vectors]};
  Strip ending{0, 1};
  auto offerEnding = [&](int64_t fold) {
    for (int64_t width = 1; width <= widest; ++width) {
      double cycles =
          least[vectors - width] + stripCycles(machine, block, width, fold);
      if (cycles < split.cycles) {
        split.cycles = cycles;
        ending = {width, 1, fold};
      }
    }
  };
  if (lastVectorLanes(machine, block) < block.lanes)
    offerEnding(1);
  if (int64_t fold = longestFold(machine, block); fold > 1)
    offerEnding(fold);

  // 4. Put equal strips together, as they share their code.
  llvm::SmallVector<int64_t, 9> counts(widest + 1);
  counts[best] = bulk;
  for (int64_t left = vectors - ending.vectors; left > 0; left -= last[left])
    ++counts[last[left]];
  for (int64_t width = widest; width > 0; --width)
    if (counts[width])
      split.strips.push_back({width, counts[width]});
  if (ending.vectors)
    split.strips.push_back(ending);
  return split;
}

RegisterTile braid::model::findMainTile(const Machine &machine,
                                        const OuterProducts &block,
                                        const Split &split) {
  Strip main{1, 0};
  for (Strip strip : split.strips)
    if (strip.vectors * strip.count > main.vectors * main.count)
      main = strip;
  return {tallestTile(machine, block, main.vectors), main.vectors};
}

int64_t braid::model::chooseSlab(const Machine &machine, int64_t columns,
                                 int64_t lanes) {
  // A power of two divides the usual sizes, and the threads' shares of them.
  OuterProducts block({kDynamic, kDynamic, lanes});
  int64_t best = 1;
  for (int64_t width = 2; width <= widestTile(machine); width *= 2)
    if (stripCycles(machine, block, width) * best <
        stripCycles(machine, block, best) * width)
      best = width;
  int64_t slab = best * lanes;
  // One strip is better than a slab and a thin remainder.
  return 2 * columns <= 3 * slab ? columns : slab;
}

//===----------------------------------------------------------------------===//
// Dot products
//===----------------------------------------------------------------------===//

RegisterTile braid::model::chooseDotTile(const Machine &machine, int64_t rows) {
  int64_t most = machine.vectorRegisters / 8 + 1;
  int64_t height = rows < 1 ? most : splitEvenly(rows, most).front().size;
  // Each column is a stream from memory; more than eight outrun prefetchers.
  return {height, std::clamp<int64_t>(
                      (machine.vectorRegisters - height - 2) / height, 1, 8)};
}

double braid::model::dotProductCycles(const Machine &machine, int64_t rows,
                                      int64_t columns, int64_t vectors) {
  RegisterTile limit = chooseDotTile(machine, rows);
  double total = 0;
  for (Pieces across : splitEvenly(columns, limit.vectors)) {
    for (Pieces down : splitEvenly(rows, limit.rows)) {
      double sums = down.size * across.size;
      total += (vectors * stepCycles(machine, sums, down.size + across.size,
                                     machine.fmaLatency) +
                kLaneSumCycles * sums) *
               across.count * down.count;
    }
  }
  return total;
}
