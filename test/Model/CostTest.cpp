//===- CostTest.cpp - Tests of the traffic and time model -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Examples.h"

#include <gtest/gtest.h>

using namespace braid::model;
using namespace braid::model::examples;

namespace {

Cost price(const Chain &chain, const Schedule &schedule,
           const Machine &machine) {
  return estimateCost(chain, schedule,
                      std::get<Nest>(buildNest(chain, schedule, machine)),
                      machine);
}

double elementsFilled(const Cost &cost) { return cost.traffic.filled[0] / 4; }

/// The chain of Chimera's worked example, M = L = 512 and K = N = 64.
class Chimera : public testing::Test {
protected:
  /// The order m, l, k, n, with k and n at their lower bound of 16.
  Schedule order(int64_t tile) const {
    return {{{m, tile}}, {{{{k, 16}}, l, m}, {{{l, tile}, {n, 16}}, n, m}}};
  }

  Chain chain = gemmChain({1, 512, 64, 64, 512}, /*softmax=*/false);
  LoopId m = named(chain, "m"), n = named(chain, "n"), k = named(chain, "k"),
         l = named(chain, "l");
  /// Beyond the paper's count, the tile of C comes into the cache once.
  static constexpr double kTile = 75 * 75;
};

TEST_F(Chimera, MovesThePapersVolume) {
  // DV = M (K + N) ceil(L / 75) + L (K + N) ceil(M / 75).
  EXPECT_NEAR(elementsFilled(price(chain, order(75), ideal(8192))),
              917504 + kTile, 0.5);
}

TEST_F(Chimera, NeedsThePapersMemory) {
  // MU = 75 * 75 + 2 * 16 * 75 = 8025. With less, C is reloaded in each step.
  EXPECT_NEAR(elementsFilled(price(chain, order(75), ideal(8025 + 2))),
              917504 + kTile, 0.5);
  EXPECT_GT(elementsFilled(price(chain, order(75), ideal(8025 - 2))),
            1.5 * 917504);
}

TEST_F(Chimera, NoTileMovesLessThanThePapersOptimum) {
  // 74 has as many trips as 75, and only C's tile is smaller.
  double optimum = elementsFilled(price(chain, order(75), ideal(8192)));
  for (int64_t tile = 16; tile < 256; ++tile)
    if (tile != 74)
      EXPECT_GE(elementsFilled(price(chain, order(tile), ideal(8192))), optimum)
          << tile;
}

TEST_F(Chimera, ARevisitedOutputIsReadAndWritten) {
  // E is written for each of the 7 tiles of l.
  EXPECT_NEAR(price(chain, order(75), ideal(8192)).traffic.writtenBack[0] / 4,
              7 * 512 * 64 + kTile, 0.5);
}

TEST_F(Chimera, ALoopOfOneTripEndsNoReuse) {
  Schedule with = order(75), without = order(75);
  with.products[1].nest = {{n, 64}, {l, 75}};
  without.products[1].nest = {{l, 75}};
  EXPECT_EQ(elementsFilled(price(chain, with, ideal(8192))),
            elementsFilled(price(chain, without, ideal(8192))));
}

TEST_F(Chimera, ChargesForRecomputingUnderN) {
  Schedule schedule = order(64);
  EXPECT_EQ(price(chain, schedule, ideal(8192)).multiplyAdds,
            2.0 * 512 * 512 * 64);
  schedule.products[1].nest = {{n, 16}, {l, 64}};
  EXPECT_EQ(price(chain, schedule, ideal(8192)).multiplyAdds,
            (4 + 1.0) * 512 * 512 * 64);
}

TEST_F(Chimera, ChargesForALargerBufferUnderN) {
  // With l whole, C is computed once, but 64 x 512 of it must be kept: it is
  // written, then read for each of the 4 tiles of n.
  Schedule schedule = {{{m, 64}}, {{{}, l, m}, {{{n, 16}}, n, m}}};
  Cost cost = price(chain, schedule, ideal(8192));
  EXPECT_EQ(cost.multiplyAdds, 2.0 * 512 * 512 * 64);
  EXPECT_GE(cost.scratchBytes, 64 * 512 * 4);
  EXPECT_GT(elementsFilled(cost), 5 * 512 * 512);
}

TEST_F(Chimera, CountsEachCacheLevel) {
  Machine machine = ideal(8192);
  machine.caches.push_back(ideal(1 << 20).caches.front());
  Cost cost = price(chain, order(75), machine);
  EXPECT_NEAR(cost.traffic.filled[0] / 4, 917504 + kTile, 0.5);
  EXPECT_NEAR(cost.traffic.filled[1] / 4, 4 * 512 * 64 + 75 * 75, 0.5);
}

TEST(MicroKernel, ReloadsRowsForEachPanel) {
  // The panel of B stays while all of A passes; C is touched once.
  Chain chain = gemm(600, 64, 100);
  Machine machine = ideal(8192);
  machine.vectorRegisters = 4;
  Schedule schedule = {{}, {{{}, named(chain, "n"), named(chain, "m")}}};
  // With four registers a panel is one column wide.
  EXPECT_NEAR(elementsFilled(price(chain, schedule, machine)),
              64 * 600 * 100 + 100 * 64 + 600 * 64, 0.5);
}

TEST(MicroKernel, RowsAPageApartEvictEachOther) {
  // 64 rows of a panel are 16 KiB, but 4 KiB apart they share 32 lines.
  auto reloads = [](int64_t width) {
    Chain chain = gemm(600, width, 64);
    LoopId n = named(chain, "n");
    Schedule schedule = {{{n, 64}}, {{{}, n, named(chain, "m")}}};
    return price(chain, schedule, server(1)).traffic.filled[0] / width;
  };
  EXPECT_GT(reloads(1024), 3 * reloads(1024 + 64));
}

/// A 1x1 and a 3x3 convolution of 64 channels on 56 x 56.
class Halo : public testing::Test {
protected:
  Schedule byRows(int64_t rows, bool keep) const {
    Schedule schedule = {{},
                         {{{}, named(chain, "mc"), named(chain, "w")},
                          {{{named(chain, "oh"), rows}},
                           named(chain, "oc"),
                           named(chain, "ow")}}};
    schedule.products[1].keepHalo = keep;
    return schedule;
  }

  Chain chain = haloPair(56, 64);
  static constexpr double kRow = 56 * 64 * 64, kConsumer = 56 * 9 * kRow;
};

TEST_F(Halo, IsRecomputed) {
  // Each of 7 tiles of 8 rows needs 10; the model does not clip the two edges.
  EXPECT_EQ(price(chain, byRows(8, false), server(1)).multiplyAdds,
            7 * 10 * kRow + kConsumer);
  EXPECT_EQ(price(chain, byRows(1, false), server(1)).multiplyAdds,
            56 * 3 * kRow + kConsumer);
}

TEST_F(Halo, IsKept) {
  EXPECT_EQ(price(chain, byRows(1, true), server(1)).multiplyAdds,
            56 * kRow + kConsumer);
}

TEST_F(Halo, EnlargesTheTile) {
  EXPECT_EQ(price(chain, byRows(8, false), server(1)).scratchBytes,
            10 * 58 * 64 * 4);
}

TEST_F(Halo, RereadsItsRowsOfTheInputOnlyIfTheyWereEvicted) {
  double image = 56 * 56 * 64, weights = 10 * 64 * 64, tile = 10 * 58 * 64;
  EXPECT_NEAR(elementsFilled(price(chain, byRows(8, false), ideal(1 << 20))),
              2 * image + weights + tile, 1);
}

TEST(GatedMlp, ReadsItsInputOnceAndItsWeightsForEachTileOfRows) {
  // A tile of l touches 32 x 64 of X and of Y, 64 x 32 of three weights and two
  // 32 x 32 intermediates, 12,288 in all. These stay; whole weights do not.
  Chain chain = gatedMlp(128, 64, 1024);
  LoopId m = named(chain, "m"), l = named(chain, "l");
  Schedule schedule = {
      {{m, 32}}, {{{}, l, m}, {{}, l, m}, {{{l, 32}}, named(chain, "n"), m}}};
  Cost cost = price(chain, schedule, ideal(16384));
  EXPECT_EQ(cost.multiplyAdds, 3.0 * 128 * 64 * 1024);
  EXPECT_NEAR(elementsFilled(cost),
              2 * 128 * 64 + 4 * 3 * 64 * 1024 + 2 * 32 * 32, 0.5);
}

TEST(Threads, TheBusiestWorkerSetsTheTime) {
  // Five equal items on four threads: one gets two, where the mean is 1.25.
  Chain chain = gemm(5 * 48, 256, 256);
  LoopId m = named(chain, "m");
  Cost cost =
      price(chain, {{{m, 48}}, {{{}, named(chain, "n"), m}}}, server(4));
  EXPECT_EQ(cost.items, 5);
  EXPECT_NEAR(cost.imbalance, 2 / 1.25 - 1, 1e-9);
  EXPECT_GT(cost.cycles, cost.workCycles * 2 / 5);
}

TEST(Threads, ShareTheBandwidthOfMainMemory) {
  // A gibibyte of weights fits no cache.
  constexpr int64_t kSide = 16384;
  Chain chain = gemm(1, kSide, kSide);
  LoopId n = named(chain, "n");
  Machine machine = server(64);
  for (double rate : {8.0, 16.0}) {
    machine.totalMemoryBytesPerCycle = rate;
    Cost cost =
        price(chain, {{{n, 64}}, {{{}, n, named(chain, "m")}}}, machine);
    EXPECT_NEAR(cost.cycles * rate / (4 * kSide * kSide), 1, 0.05);
  }
}

TEST(Threads, EachLastCacheLoadsWhatAllOfThemRead) {
  auto bytes = [](int64_t cores) {
    Chain chain = gemm(64, 8192, 8192);
    LoopId m = named(chain, "m");
    Machine machine = server(64);
    machine.caches.back().cores = cores;
    return price(chain, {{{m, 1}}, {{{}, named(chain, "n"), m}}}, machine)
        .traffic.filled[machine.caches.size() - 1];
  };
  EXPECT_NEAR(bytes(8) / bytes(64), 8, 0.5);
}

TEST(Packing, AConstantIsPackedForFree) {
  auto cost = [](bool constant) {
    Chain chain = gemm(8, 512, 512, constant);
    LoopId n = named(chain, "n");
    return price(
        chain,
        {{{n, 64}},
         {{{}, n, named(chain, "m"), {Packing::AsNeeded, Packing::Whole}}}},
        server(1));
  };
  EXPECT_EQ(cost(true).temporaryBytes, 0);
  EXPECT_EQ(cost(false).temporaryBytes, 512 * 512 * 4);
  EXPECT_LT(cost(true).traffic.filled[0], 0.6 * cost(false).traffic.filled[0]);
}

} // namespace
