//===- RegisterTile.cpp - Covering a block with registers -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/RegisterTile.h"

#include "braid/Model/Chain.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

using namespace braid::model;

/// Each row may need an address register, of which x86 has few.
constexpr int64_t kMostRows = 14;

/// Loop overhead and imperfect scheduling, for each load beside the FMAs. It
/// makes the squarer of two tiles win when both could keep the FMA units busy.
constexpr double kLoadDrag = 0.5;
/// Shuffles and adds that sum the lanes of one accumulator.
constexpr double kLaneSumCycles = 4;

llvm::SmallVector<Run, 2> braid::model::splitEvenly(int64_t extent,
                                                    int64_t limit) {
  if (extent <= 0)
    return {};
  int64_t pieces = llvm::divideCeilSigned(extent, limit);
  int64_t size = extent / pieces, larger = extent % pieces;
  if (larger == 0)
    return {{size, pieces}};
  return {{size + 1, larger}, {size, pieces - larger}};
}

int64_t braid::model::tallestTile(const Machine &machine, int64_t vectors) {
  // One register holds a broadcast and `vectors` hold the other operand; a
  // spare one takes a tail's mask where masks have no registers of their own.
  int64_t free = machine.vectorRegisters - vectors - 2;
  return std::clamp<int64_t>(free / vectors, 1, kMostRows);
}

/// Cycles for one step of the sum.
static double stepCycles(const Machine &machine, RegisterTile tile) {
  double loads = (tile.rows + tile.vectors) / machine.loadsPerCycle;
  return std::max({tile.rows * tile.vectors / machine.fmasPerCycle, loads,
                   static_cast<double>(machine.fmaLatency)}) +
         kLoadDrag * loads;
}

/// Sums `cycles(tile)` over the tiles that cover a block.
template <typename Cycles>
static double cover(const Machine &machine, int64_t rows, int64_t vectors,
                    int64_t widest, Cycles cycles) {
  double total = 0;
  for (Run panel : splitEvenly(vectors, widest))
    for (Run run : splitEvenly(rows, tallestTile(machine, panel.size)))
      total +=
          cycles(RegisterTile{run.size, panel.size}) * panel.count * run.count;
  return total;
}

RegisterTile braid::model::chooseRegisterTile(const Machine &machine,
                                              int64_t rows, int64_t vectors) {
  int64_t best = 1;
  double least = 0;
  for (int64_t width = 1; width <= machine.vectorRegisters / 4; ++width) {
    double cycles =
        cover(machine, rows == kDynamic ? kTypicalRows : rows,
              vectors == kDynamic ? width : vectors, width,
              [&](RegisterTile tile) { return stepCycles(machine, tile); }) /
        (vectors == kDynamic ? width : 1);
    if (width == 1 || cycles < least) {
      best = width;
      least = cycles;
    }
  }
  return {tallestTile(machine, best), best};
}

double braid::model::outerProductCycles(const Machine &machine, int64_t rows,
                                        int64_t vectors, int64_t depth) {
  int64_t widest = chooseRegisterTile(machine, rows, vectors).vectors;
  return cover(machine, rows, vectors, widest, [&](RegisterTile tile) {
    return depth * stepCycles(machine, tile) + machine.fmaLatency +
           tile.rows * tile.vectors / machine.storesPerCycle;
  });
}

RegisterTile braid::model::chooseDotTile(const Machine &machine, int64_t rows) {
  int64_t most = machine.vectorRegisters / 8 + 1;
  int64_t height = rows < 1 ? most : splitEvenly(rows, most).front().size;
  // Each column is a stream from memory; more than eight outrun prefetchers.
  return {height, std::min<int64_t>(tallestTile(machine, height), 8)};
}

double braid::model::dotProductCycles(const Machine &machine, int64_t rows,
                                      int64_t columns, int64_t vectors) {
  RegisterTile limit = chooseDotTile(machine, rows);
  double total = 0;
  for (Run across : splitEvenly(columns, limit.vectors))
    for (Run down : splitEvenly(rows, limit.rows))
      total += (vectors * stepCycles(machine, {down.size, across.size}) +
                kLaneSumCycles * down.size * across.size) *
               across.count * down.count;
  return total;
}
