//===- GpuTest.cpp - Tests of the model of a GPU --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Gpu.h"

#include "gtest/gtest.h"

#include <algorithm>
#include <random>

using namespace braid::model;

static GpuProblem makeProduct(int64_t m, int64_t n, int64_t k) {
  GpuProblem problem;
  problem.m = m;
  problem.n = n;
  problem.k = k;
  problem.bytes = 2.0 * (m * k + k * n + m * n);
  return problem;
}

static GpuTiling findBest(const GpuProblem &problem, const Gpu &gpu) {
  auto tilings = listTilings(problem, Engine::Mma, gpu);
  return *std::min_element(tilings.begin(), tilings.end(),
                           [&](const GpuTiling &a, const GpuTiling &b) {
                             return estimateCost(problem, a, gpu).cycles <
                                    estimateCost(problem, b, gpu).cycles;
                           });
}

TEST(Gpu, EveryProblemHasTilingsThatFitAndNoneBeatsThePeak) {
  std::mt19937 random(1);
  auto size = [&] { return 1 + int64_t(random() % (1U << random() % 13)); };
  Gpu gpu;
  for (int sample = 0; sample < 100; ++sample) {
    GpuProblem problem = makeProduct(size(), size(), size());
    problem.l = sample % 2 ? size() : 0;
    problem.softmax = sample % 4 == 1;
    problem.elementBytes = 2 << sample % 3;
    Engine engine = sample % 3 ? Engine::Fma : Engine::Mma;
    auto tilings = listTilings(problem, engine, gpu);
    ASSERT_FALSE(tilings.empty()) << "sample " << sample;
    for (const GpuTiling &tiling : tilings) {
      GpuFootprint footprint = getFootprint(problem, tiling, gpu);
      ASSERT_LE(footprint.sharedBytes, gpu.sharedBytesPerBlock);
      ASSERT_LE(footprint.resident * footprint.sharedBytes,
                gpu.sharedBytesPerProcessor);
      GpuCost cost = estimateCost(problem, tiling, gpu);
      ASSERT_GT(cost.cycles, cost.multiplyAdds / cost.peakMultiplyAdds);
    }
  }
}

TEST(Gpu, OneMoreBlockCostsAWholeWave) {
  Gpu gpu;
  GpuTiling tiling{Engine::Mma, 128, 128, 64, 0, 2, 4, 2};
  auto cycles = [&](int64_t blocks) {
    return estimateCost(makeProduct(blocks * tiling.m, tiling.n, 1024), tiling,
                        gpu)
        .cycles;
  };
  EXPECT_LT(cycles(gpu.processors), 1.2 * cycles(gpu.processors / 2));
  EXPECT_GT(cycles(gpu.processors + 1), 1.4 * cycles(gpu.processors));
}

TEST(Gpu, OnlyTooFewBlocksSplitTheirSum) {
  Gpu gpu;
  GpuProblem deep = makeProduct(32, 32, 65536);
  EXPECT_GT(findBest(deep, gpu).part, 0);
  EXPECT_EQ(findBest(makeProduct(4096, 4096, 65536), gpu).part, 0);
  deep.maySplit = false;
  EXPECT_EQ(findBest(deep, gpu).part, 0);
}
