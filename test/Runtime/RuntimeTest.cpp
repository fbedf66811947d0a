//===- RuntimeTest.cpp - Tests of the arena, threads and cgroups ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"
#include "../../lib/Runtime/Cpu/Arena.h"
#include "../../lib/Runtime/Cpu/Crew.h"

#include <filesystem>
#include <fstream>
#include <gtest/gtest.h>
#include <map>
#include <random>
#include <regex>
#include <sys/wait.h>
#include <thread>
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

/// The limit that a tree of these files sets. `@` stands for its root.
static int getLimit(const std::map<std::string, std::string> &files) {
  std::filesystem::path root =
      testing::TempDir() + "braid-cgroups-" + std::to_string(getpid());
  for (const auto &[name, contents] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name)
        << std::regex_replace(contents, std::regex("@"), root.string()) << "\n";
  }
  int cores = getCgroupCores((root / "membership").c_str(), root.c_str(),
                             (root / "mounts").c_str());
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

TEST(Cgroups, AreFoundWhateverTheOrderOfTheControllers) {
  for (std::string folder : {"cpu,cpuacct", "cpuacct,cpu", "cpu"})
    EXPECT_EQ(getLimit({{"membership", "4:cpuacct,cpu:/a/b\n3:cpuset:/a"},
                        {folder + "/a/cpu.cfs_quota_us", "200000"},
                        {folder + "/a/cpu.cfs_period_us", "100000"},
                        {folder + "/a/b/cpu.cfs_quota_us", "-1"},
                        {folder + "/a/b/cpu.cfs_period_us", "100000"}}),
              2);
}

TEST(Cgroups, AreFoundWhereverTheyAreMounted) {
  EXPECT_EQ(getLimit({{"membership", "0::/a/b"},
                      {"mounts", "9 1 0:5 / @/x\\040y rw - cgroup2 none rw"},
                      {"x y/a/cpu.max", "300000 100000"}}),
            3);
  // A container sees its own cgroup as the top, and the path from the host's.
  auto inContainer = [](const std::string &path) {
    return getLimit(
        {{"membership", "2:net_cls,cpu:" + path},
         {"mounts",
          "8 1 0:4 /box @/m rw - cgroup none rw,cpuset\n"
          "9 1 0:5 /box @/n rw shared:1 - cgroup none rw,cpu,net_cls"},
         {"m/cpu.max", "100000 100000"},
         {"n/job/cpu.cfs_quota_us", "400000"},
         {"n/job/cpu.cfs_period_us", "100000"},
         {"n/cpu.cfs_quota_us", "600000"},
         {"n/cpu.cfs_period_us", "100000"}});
  };
  EXPECT_EQ(inContainer("/box/job"), 4);
  EXPECT_EQ(inContainer("/box"), 6);
  EXPECT_EQ(inContainer("/boxes/job"), 0);
}

namespace {
/// Items that whoever turns up takes, and writes with no lock.
struct Task {
  int32_t workers;
  std::chrono::microseconds pause{0};
  std::vector<int> runs = std::vector<int>(16);
  std::atomic<size_t> next{0};

  bool runsEachOnceOn(Crew &crew) {
    crew.run(
        workers,
        [](void *data, int32_t worker) {
          auto &task = *static_cast<Task *>(data);
          for (size_t item; (item = task.next++) < task.runs.size();) {
            std::this_thread::sleep_for(task.pause * (worker ? 20 : 1));
            task.runs[item] += worker < task.workers ? 1 : 2;
          }
        },
        this);
    return runs == std::vector<int>(runs.size(), 1);
  }
};
} // namespace

TEST(Crew, FinishesEachTaskBeforeTheNext) {
  Crew crew;
  int32_t size = crew.getSize(5, /*isDefault=*/false);
  for (int32_t i = 0; i < 50000; ++i)
    ASSERT_TRUE(Task{i % size + 1}.runsEachOnceOn(crew));
}

TEST(Crew, WakesThoseThatSleep) {
  using namespace std::chrono_literals;
  Crew crew;
  int32_t size = crew.getSize(3, /*isDefault=*/false);
  for (int i = 0; i < 5; ++i) {
    ASSERT_TRUE((Task{size, 200us}.runsEachOnceOn(crew)));
    std::this_thread::sleep_for(5ms);
  }
}

TEST(Crew, LeavesANestedCallAndAForkedChildAlone) {
  std::optional<Crew> crew(std::in_place);
  if (crew->getSize(2, /*isDefault=*/false) < 2)
    GTEST_SKIP() << "GNU OpenMP is missing";
  ASSERT_TRUE(Task{2}.runsEachOnceOn(*crew));
  EXPECT_EQ(Crew().getSize(2, /*isDefault=*/false), 1);
  pid_t child = fork();
  if (child == 0) {
    int32_t size = crew->getSize(2, /*isDefault=*/false);
    crew.reset();
    _exit(size);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) == 1);
}
