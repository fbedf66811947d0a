//===- RegisterTileTest.cpp - Tests of the register tile's model ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Examples.h"

#include "braid/Ukernels/RegisterTile.h"

#include <gtest/gtest.h>

#include <cmath>

using namespace braid::model;

namespace {

Machine neon() {
  Machine machine;
  machine.isa = Isa::Neon;
  machine.vectorBytes = 16;
  machine.vectorRegisters = 32;
  return machine;
}

TEST(RegisterTile, CyclesFollowTheBusiestUnit) {
  // Two FMAs and two loads a cycle, a latency of 4, and one store. Each load
  // drags by an eighth of a cycle.
  Machine machine;
  OuterProducts block({6, 16, 8, 100, 100});
  // 12 FMAs take 6 cycles beside 8 loads; the last FMA and 12 stores follow.
  EXPECT_DOUBLE_EQ(tileCycles(machine, block, {6, 2}), 100 * (6 + 1) + 4 + 12);
  // Two sums wait for the FMA's latency, and the next tile for its first load.
  EXPECT_DOUBLE_EQ(tileCycles(machine, block, {1, 2}), 100 * (4 + 0.375) + 7);
  // 12 FMAs and 13 loads wait for the loads.
  EXPECT_DOUBLE_EQ(tileCycles(machine, block, {12, 1}),
                   100 * (6.5 + 1.625) + 4 + 12);
}

TEST(RegisterTile, LeavesNoThinRemainder) {
  auto runs = splitEvenly(6, 5);
  ASSERT_EQ(runs.size(), 1U);
  EXPECT_EQ(runs[0].size, 3);
  EXPECT_EQ(runs[0].count, 2);
}

TEST(RegisterTile, FitsTheRegisters) {
  OuterProducts block({600, 960, 16});
  Machine wide = examples::server(1);
  EXPECT_EQ(tallestTile(wide, block, 4), 6);
  EXPECT_EQ(tallestTile(wide, block, 2), 14);
  block.indirectRows = true;
  EXPECT_EQ(tallestTile(wide, block, 2), 8);
  // autoGEMM's 5 x 16: 20 sums, 4 vectors, and 5 registers of scalars.
  EXPECT_EQ(tallestTile(neon(), ProductBlock{600, 960, 4}, 4), 5);
}

TEST(RegisterTile, KeepsCrowdedRowsInTheNearestCache) {
  // Each of the 8 ways holds 4 KiB, and two are left to the other operands.
  OuterProducts block({600, 960, 16});
  for (auto [pitch, rows] :
       {std::pair{4096, 6}, {12288, 6}, {6144, 12}, {3072, 14}, {4160, 14}}) {
    block.rowPitch = pitch;
    EXPECT_EQ(tallestTile(examples::server(1), block, 2), rows);
  }
}

/// The cheapest of all ways to cut `vectors` into strips, and each strip into
/// tiles of any heights.
double cheapestCover(const Machine &machine, const OuterProducts &block,
                     int64_t vectors) {
  double least = vectors ? HUGE_VAL : 0;
  for (int64_t width = 1; width <= std::min(vectors, widestTile(machine));
       ++width) {
    std::vector<double> strip(block.rows + 1, HUGE_VAL);
    strip[0] = 0;
    for (int64_t rows = 1; rows <= block.rows; ++rows)
      for (int64_t height = 1;
           height <= std::min(rows, tallestTile(machine, block, width));
           ++height)
        strip[rows] = std::min(strip[rows],
                               strip[rows - height] +
                                   tileCycles(machine, block, {height, width}));
    least = std::min(least, strip.back() +
                                cheapestCover(machine, block, vectors - width));
  }
  return least;
}

TEST(RegisterTile, SplitIsTheCheapestCover) {
  for (const Machine &machine : {Machine(), examples::server(1), neon()}) {
    int64_t lanes = machine.vectorBytes / 4;
    for (int64_t rows = 1; rows <= 31; ++rows) {
      for (int64_t vectors = 1; vectors <= 9; ++vectors) {
        OuterProducts block({rows, vectors * lanes, lanes});
        Split split = splitBlock(machine, block);
        int64_t covered = 0;
        for (Strip strip : split.strips)
          covered += strip.vectors * strip.count;
        EXPECT_EQ(covered, vectors);
        EXPECT_NEAR(split.cycles, cheapestCover(machine, block, vectors), 1e-6)
            << rows << " x " << vectors << " of " << lanes << " lanes";
      }
    }
  }
}

TEST(RegisterTile, FoldsStepsIntoAShortLastVector) {
  Machine machine = examples::server(1);
  Split folded = splitBlock(machine, ProductBlock{64, 49, 16});
  EXPECT_GT(folded.strips.back().fold, 1);
  EXPECT_LT(folded.cycles,
            0.9 * splitBlock(machine, ProductBlock{64, 64, 16}).cycles);
}

} // namespace
