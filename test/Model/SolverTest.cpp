//===- SolverTest.cpp - Tests of the schedule solver ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Examples.h"

#include <gtest/gtest.h>

using namespace braid::model;
using namespace braid::model::examples;

namespace {

/// The attention layers of BERT and ViT, and MLP-Mixer's token mixing.
const ChainShape kShapes[] = {
    {8, 512, 64, 64, 512},  {12, 512, 64, 64, 512}, {16, 512, 64, 64, 512},
    {12, 256, 64, 64, 256}, {16, 256, 64, 64, 256}, {16, 256, 80, 80, 256},
    {12, 208, 64, 64, 208}, {16, 208, 64, 64, 208}, {16, 208, 80, 80, 208},
    {1, 512, 64, 64, 256},  {1, 768, 64, 64, 384},  {1, 1024, 64, 64, 512}};

Plan plan(const Chain &chain, int64_t threads) {
  return std::get<Plan>(solve(chain, server(threads)));
}

Nest nestOf(const Chain &chain, const Schedule &schedule) {
  return std::get<Nest>(buildNest(chain, schedule, server(1)));
}

TEST(Solver, BalancesManyThreads) {
  for (int64_t threads : {16, 64}) {
    for (ChainShape shape : kShapes) {
      for (bool softmax : {false, true}) {
        SCOPED_TRACE(testing::Message() << threads << " threads, batch "
                                        << shape.batch << ", m " << shape.m);
        Plan chosen = plan(gemmChain(shape, softmax), threads);
        EXPECT_FALSE(chosen.schedule.serial);
        EXPECT_GE(chosen.cost.items, threads * 0.87);
        EXPECT_LE(chosen.cost.imbalance, 0.15);
      }
    }
  }
}

TEST(Solver, RecomputesNothingInAttention) {
  for (ChainShape shape : kShapes)
    EXPECT_EQ(plan(gemmChain(shape, true), 2).cost.multiplyAdds,
              shape.batch * shape.m * shape.l * (shape.k + shape.n));
}

TEST(Solver, SplitsTheSumOfOneQuery) {
  Chain chain = gemmChain({1, 1, 128, 128, 32768}, true);
  for (int64_t threads : {2, 16}) {
    Plan chosen = plan(chain, threads);
    ASSERT_EQ(chosen.schedule.parallel.size(), 1U);
    EXPECT_EQ(chosen.schedule.parallel[0].loop, named(chain, "l"));
    EXPECT_GE(chosen.cost.items, threads);
  }
  EXPECT_TRUE(plan(chain, 1).schedule.parallel.empty());
}

TEST(Solver, KeepsTinyWorkOnOneThread) {
  EXPECT_TRUE(plan(gemm(16, 16, 16), 8).schedule.serial);
  EXPECT_FALSE(plan(gemm(256, 256, 256), 8).schedule.serial);
}

TEST(Solver, PacksConstantWeightsWhole) {
  EXPECT_EQ(plan(gemm(128, 3072, 768, true), 2).schedule.products[0].packing[1],
            Packing::Whole);
}

/// The sizes of the packed copy of a constant, slabs first; none if there is
/// none.
llvm::SmallVector<int64_t> packedSizes(const Chain &chain, int64_t threads) {
  llvm::SmallVector<int64_t> sizes;
  for (const Buffer &buffer :
       nestOf(chain, plan(chain, threads).schedule).buffers) {
    if (buffer.kind != Buffer::Kind::Temporary || !buffer.tensor ||
        !chain.tensors[*buffer.tensor].constant)
      continue;
    sizes.push_back(buffer.slabs ? buffer.slabs->size : 0);
    llvm::append_range(sizes, buffer.sizes);
  }
  return sizes;
}

TEST(Solver, PacksAConstantAlikeForAnyRowsAndThreads) {
  for (int64_t columns : {40, 80, 1000, 3072}) {
    auto expected = packedSizes(gemm(128, columns, 768, true), 2);
    for (int64_t rows : {int64_t(1), int64_t(3), int64_t(24), int64_t(49),
                         int64_t(4000), kDynamic}) {
      for (int64_t threads : {1, 2, 64}) {
        auto sizes = packedSizes(gemm(rows, columns, 768, true), threads);
        if (expected.empty())
          expected = sizes;
        EXPECT_TRUE(sizes.empty() || sizes == expected)
            << rows << " x " << columns << " on " << threads;
      }
    }
  }
  EXPECT_EQ(packedSizes(gemm(128, 3072, 768, true), 2),
            (llvm::SmallVector<int64_t>{64, 768, 64}));
}

TEST(Solver, StreamsTheRowsOfAParameterInPlace) {
  Builder b;
  LoopId m = b.loop("m", 32), n = b.loop("n", 384), k = b.loop("k", 384);
  b.stage(kProduct, {b.operand({m, k}), b.operand({n, k})}, {m, n}, {k});
  b.chain.tensors[1].isArgument = true;
  auto streamsRows = [&] {
    auto visit = [](auto &self, llvm::ArrayRef<Step> steps) -> bool {
      return llvm::any_of(steps, [&](const Step &step) {
        return (step.streamsRows && step.streamed == 1U) ||
               self(self, step.body);
      });
    };
    Nest nest = nestOf(b.chain, plan(b.chain, 1).schedule);
    return visit(visit, nest.phases.back().steps);
  };
  EXPECT_FALSE(streamsRows());
  // The other layers of a network have pushed it out of the caches.
  b.chain.otherBytes = 64 << 20;
  EXPECT_TRUE(streamsRows());
  ProductSchedule product = plan(b.chain, 1).schedule.products[0];
  EXPECT_EQ(product.lanes, m);
  EXPECT_EQ(product.packing[1], Packing::AsNeeded);
}

TEST(Solver, LeavesTheLongRowsOfAParameterWhole) {
  Builder b;
  LoopId m = b.loop("m", 24), n = b.loop("n", 384), k = b.loop("k", 1536);
  b.stage(kProduct, {b.operand({m, k}), b.operand({n, k})}, {m, n}, {k});
  b.chain.tensors[1].isArgument = true;
  b.chain.otherBytes = 64 << 20;
  Machine machine = server(2);
  machine.vectorBytes = 32;
  machine.vectorRegisters = 16;
  machine.fmasPerCycle = machine.loadsPerCycle = 2;
  Schedule schedule = std::get<Plan>(solve(b.chain, machine)).schedule;
  for (Tile tile :
       llvm::concat<Tile>(schedule.parallel, schedule.products[0].nest))
    EXPECT_NE(tile.loop, k);
}

TEST(Solver, PacksRowsThatCrowdTheCache) {
  Plan chosen = plan(gemm(2048, 2048, 2048), 2);
  const ProductSchedule &product = chosen.schedule.products[0];
  EXPECT_NE(product.packing[1], Packing::AsNeeded);
}

TEST(Solver, CopiesNoOperandWholeForEachSegment) {
  Chain chain = gemmChain({1, 2048, 512, 512, 2048}, false);
  ASSERT_GT(plan(chain, 2).cost.temporaryBytes, 0);
  chain.perSegment = true;
  EXPECT_EQ(plan(chain, 2).cost.temporaryBytes, 0);
}

TEST(Solver, LongAttentionNeedsLittleMemory) {
  Cost cost = plan(gemmChain({8, 32768, 64, 64, 32768}, true), 2).cost;
  EXPECT_LT(2 * cost.scratchBytes + cost.temporaryBytes, 48 << 20);
}

TEST(Solver, NoBufferGrowsWithARunTimeLength) {
  for (int64_t head : {int64_t(64), kDynamic}) {
    Chain chain = gemmChain({kDynamic, kDynamic, head, head, kDynamic}, true);
    for (const Buffer &buffer : nestOf(chain, plan(chain, 2).schedule).buffers)
      for (auto [dim, size] : llvm::zip(buffer.dims, buffer.sizes))
        if (dim.stepOf(named(chain, "m")) || dim.stepOf(named(chain, "l")))
          EXPECT_NE(size, kDynamic);
  }
}

TEST(Solver, ADynamicPlanSuitsStaticSizes) {
  Chain dynamic =
      gemmChain({kDynamic, kDynamic, kDynamic, kDynamic, kDynamic}, true);
  Schedule schedule = plan(dynamic, 2).schedule;
  for (ChainShape shape : kShapes) {
    Chain chain = gemmChain(shape, true);
    EXPECT_LT(estimateCost(chain, schedule, nestOf(chain, schedule), server(2))
                  .cycles,
              1.1 * plan(chain, 2).cost.cycles)
        << "batch " << shape.batch << ", m " << shape.m << ", n " << shape.n;
  }
}

TEST(Solver, PlansEmptyLoops) {
  for (const Chain &chain : {gemm(0, 8, 8), gemm(8, 8, 0), gemm(1, 1, 1),
                             gemmChain({2, 5, 8, 8, 0}, true)})
    EXPECT_TRUE(std::holds_alternative<Nest>(
        buildNest(chain, plan(chain, 4).schedule, server(4))));
}

TEST(Solver, BeatsRandomSchedules) {
  for (const Chain &chain : {gemm(512, 768, 3072), gemmChain(kShapes[6], true),
                             gatedMlp(64, 256, 1024), haloPair(56, 64)}) {
    double planned = plan(chain, 2).cost.cycles;
    for (uint64_t seed = 1; seed <= 200; ++seed)
      EXPECT_LT(
          planned,
          1.02 * std::get<Plan>(drawPlan(chain, server(2), seed)).cost.cycles);
  }
}

TEST(DrawPlan, ReachesEveryFeature) {
  Chain chain = haloPair(12, 20);
  const Stage &last = chain.stages.back();
  unsigned halos = 0, splits = 0, dots = 0, wholes = 0, blocks = 0, serials = 0;
  for (uint64_t seed = 1; seed <= 60; ++seed) {
    Schedule drawn = std::get<Plan>(drawPlan(chain, server(2), seed)).schedule;
    const ProductSchedule &product = drawn.products.back();
    halos += product.keepHalo;
    splits += llvm::any_of(drawn.parallel, [&](Tile tile) {
      return llvm::is_contained(last.reductions, tile.loop);
    });
    dots += llvm::is_contained(last.reductions, product.lanes);
    wholes += product.packing[1] == Packing::Whole;
    blocks += product.packing[1] == Packing::Block;
    serials += drawn.serial;
  }
  for (unsigned count : {halos, splits, dots, wholes, blocks, serials})
    EXPECT_GE(count, 2U);
}

} // namespace
