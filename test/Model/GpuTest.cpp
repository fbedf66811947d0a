//===- GpuTest.cpp - Tests of the model of a GPU --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Examples.h"

#include "gtest/gtest.h"

#include <random>

using namespace braid::model;
using namespace braid::model::examples;

static Machine ampere() {
  Machine machine;
  machine.gpu = Gpu();
  return machine;
}

static Chain inHalves(Chain chain) {
  for (Tensor &tensor : chain.tensors)
    tensor.element.bits = 16;
  return chain;
}

static bool isParallel(const Chain &chain, const std::string &loop) {
  Plan plan = std::get<Plan>(solve(chain, ampere()));
  return llvm::any_of(plan.schedule.parallel, [&](Tile tile) {
    return tile.loop == named(chain, loop);
  });
}

TEST(Gpu, EveryChainHasSchedulesThatFitAndNoneBeatsThePeak) {
  std::mt19937 random(1);
  auto size = [&] { return 1 + int64_t(random() % (1U << random() % 13)); };
  Machine machine = ampere();
  const Gpu &gpu = *machine.gpu;
  for (int sample = 0; sample < 40; ++sample) {
    Chain chain =
        sample % 4 == 0 ? gemm(size(), size(), size())
        : sample % 4 == 1
            ? gatedMlp(size(), size(), size())
            : gemmChain({1, size(), size(), size(), size()}, sample % 4 == 2);
    chain = sample % 3 ? inHalves(chain) : chain;
    std::vector<Candidate> candidates = rankCandidates(chain, machine);
    ASSERT_FALSE(candidates.empty()) << "sample " << sample;
    for (const Candidate &candidate : candidates) {
      Nest nest = std::get<Nest>(buildNest(chain, candidate.schedule, machine));
      const ThreadBlock &block = nest.phases.front().block;
      ASSERT_LE(block.sharedBytes, gpu.sharedBytesPerBlock);
      ASSERT_LE(block.resident * block.sharedBytes,
                gpu.sharedBytesPerProcessor);
      Cost cost = estimateCost(chain, candidate.schedule, nest, machine);
      ASSERT_GT(cost.cycles * gpu.processors * gpu.tensorFmasPerCycle,
                cost.multiplyAdds);
    }
  }
}

TEST(Gpu, OneMoreBlockCostsAWholeWave) {
  Machine machine = ampere();
  auto cycles = [&](int64_t blocks) {
    Chain chain = inHalves(gemm(blocks * 128, 128, 1024));
    Schedule schedule;
    schedule.parallel = {{named(chain, "m"), 128}};
    schedule.products.emplace_back().nest = {{named(chain, "k"), 64}};
    schedule.products[0].lanes = named(chain, "n");
    schedule.block = {Engine::Mma, 2, 4, 2};
    return estimateCost(chain, schedule,
                        std::get<Nest>(buildNest(chain, schedule, machine)),
                        machine)
        .cycles;
  };
  int64_t processors = machine.gpu->processors;
  EXPECT_LT(cycles(processors), 1.2 * cycles(processors / 2));
  EXPECT_GT(cycles(processors + 1), 1.4 * cycles(processors));
}

TEST(Gpu, OnlyTooFewBlocksSplitTheirSum) {
  Chain deep = inHalves(gemm(32, 32, 65536));
  EXPECT_TRUE(isParallel(deep, "k"));
  EXPECT_FALSE(isParallel(inHalves(gemm(4096, 4096, 65536)), "k"));
  deep.perSegment = true;
  EXPECT_FALSE(isParallel(deep, "k"));
}

TEST(Gpu, ANarrowIntermediateIsKeptForAllColumns) {
  EXPECT_FALSE(
      isParallel(inHalves(gemmChain({1, 65536, 4096, 4096, 64}, false)), "n"));
  EXPECT_TRUE(
      isParallel(inHalves(gemmChain({1, 65536, 4096, 64, 4096}, false)), "n"));
}
