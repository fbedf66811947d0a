//===- RuntimeTest.cpp - Tests of the arena and of cgroup limits ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"
#include "../../lib/Runtime/Arena.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <unistd.h>
#include <utility>
#include <vector>

using namespace braid::runtime;

TEST(Arena, ReusesWhatIsReleased) {
  Arena arena;
  arena.rehearse();
  void *previous = arena.allocate(1000);
  for (int layer = 0; layer < 100; ++layer)
    arena.release(std::exchange(previous, arena.allocate(1000)));
  EXPECT_EQ(arena.getPeak(), 2 * 1024);
  EXPECT_EQ(arena.allocate(kMaxBytes), nullptr);
}

/// Makes seeded requests, and checks that no two live buffers meet.
static void churn(Arena &arena, const char *begin, const char *end) {
  std::mt19937 random(1);
  std::map<char *, int64_t> live;
  for (int step = 0; step < 2000; ++step) {
    if (!live.empty() && random() % 5 < 2) {
      auto victim =
          std::next(live.begin(), static_cast<int>(random() % live.size()));
      arena.release(victim->first);
      live.erase(victim);
      continue;
    }
    auto bytes = static_cast<int64_t>(random() % 5000);
    auto *buffer = static_cast<char *>(arena.allocate(bytes));
    auto [at, isNew] = live.emplace(buffer, bytes);
    ASSERT_TRUE(isNew);
    ASSERT_TRUE(!begin || (begin <= buffer && buffer + bytes <= end));
    if (at != live.begin()) {
      ASSERT_LE(std::prev(at)->first + std::prev(at)->second, buffer);
    }
    if (std::next(at) != live.end()) {
      ASSERT_LE(buffer + bytes, std::next(at)->first);
    }
  }
}

TEST(Arena, FitsInWhatTheRehearsalMeasured) {
  Arena arena;
  arena.rehearse();
  churn(arena, nullptr, nullptr);
  std::vector<char> block(arena.getPeak());
  arena.reset(block.data(), static_cast<int64_t>(block.size()));
  churn(arena, block.data(), block.data() + block.size());
}

TEST(Arena, TakesTheRestFromTheHeap) {
  std::vector<char> block(10000);
  Arena arena;
  arena.reset(block.data(), static_cast<int64_t>(block.size()));
  churn(arena, nullptr, nullptr);
}

/// The limit that a tree of these files sets.
static int getLimit(const std::map<std::string, std::string> &files) {
  std::filesystem::path root =
      testing::TempDir() + "braid-cgroups-" + std::to_string(getpid());
  for (const auto &[name, contents] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << contents << "\n";
  }
  int cores = getCgroupCores((root / "membership").c_str(), root.c_str());
  std::filesystem::remove_all(root);
  return cores;
}

TEST(Cgroups, GiveTheTightestLimitRoundedUp) {
  EXPECT_EQ(getLimit({{"membership", "0::/a"}, {"a/cpu.max", "max 100000"}}),
            0);
  EXPECT_EQ(getLimit({{"membership", "0::/a/b"},
                      {"a/b/cpu.max", "800000 100000"},
                      {"a/cpu.max", "250000 100000"}}),
            3);
  EXPECT_EQ(getLimit({{"membership", "5:memory:/x\n4:cpu,cpuacct:/hidden"},
                      {"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                      {"cpu,cpuacct/cpu.cfs_period_us", "100000"}}),
            1);
}
