//===- Scheduler.cpp - Runs the warps of each cluster ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Each warp runs until all its lanes wait. Lanes that diverge become separate
// paths, of which the one that is furthest behind runs, so that they merge at
// the join. An instruction that needs several lanes holds those that come
// early.

#include "Block.h"

#include <utility>

namespace braid::emulator {

/// Polling is no deadlock until nothing has changed for this many turns.
constexpr int kIdleTurns = 4096;

uint64_t Warp::getUniform(Value value, Mask active, const char *what) const {
  uint64_t first = get(value, *Lanes{active});
  for (int lane : Lanes{active})
    if (get(value, lane) != first)
      fail("the lanes disagree on ", what);
  return first;
}

/// Whether all the lanes that `instruction` needs are on `path`.
static bool haveMet(const Warp &warp, const Instruction &instruction,
                    const Path &path, Mask active) {
  Mask members = 0;
  for (int lane : Lanes{active}) {
    Mask named = warp.row(*instruction.members)[lane];
    if (!(named >> lane & 1))
      fail("lane ", lane, " is not in its own member mask");
    members |= named;
  }
  members &= warp.alive;
  if (members & ~path.lanes)
    return false;
  if (members & ~active)
    fail("the guard leaves out lanes that must take part");
  return true;
}

/// Runs `path` until it ends, waits, diverges or reaches the rank `limit`.
static void runPath(Warp &warp, Path &path, uint32_t limit) {
  Block &block = *warp.block;
  const Kernel &kernel = *block.launch.kernel;
  do {
    const Instruction &instruction = kernel.code[path.pc];
    warp.instruction = &instruction;
    Mask active = path.lanes;
    if (instruction.guard)
      active &= warp.test(*instruction.guard);

    if (!active) {
      ++path.pc;
    } else if (instruction.kind == Instruction::Branch) {
      if (active != path.lanes) {
        path = {path.pc + 1, path.lanes & ~active, 0};
        return warp.paths.push_back({instruction.target, active, 0});
      }
      path.pc = instruction.target;
    } else if (instruction.kind == Instruction::Exit) {
      // The next kernel waits only for this one.
      warp.requireEarlierKernels("exits");
      path = {path.pc + 1, path.lanes & ~active, 0};
      warp.alive &= ~active;
      block.progressed = true;
      if (!warp.alive)
        for (Barrier &barrier : block.barriers)
          block.releaseIfDue(barrier);
      block.cluster.releaseIfDue();
      return;
    } else {
      Step step = Step::Stall;
      if (!instruction.members || haveMet(warp, instruction, path, active)) {
        if (kernel.usesWgmma)
          trackWgmmaRegisters(warp, instruction);
        step = instruction.action(warp, active);
      }
      path.pc += step != Step::Stall;
      if (step != Step::Next) {
        path.heldAt = instruction.line;
        return;
      }
    }
  } while (kernel.code[path.pc].rank < limit);
}

static void runWarp(Warp &warp) {
  const std::vector<Instruction> &code = warp.block->launch.kernel->code;
  std::vector<Path> &paths = warp.paths;
  for (Path &path : paths)
    path.heldAt = 0;
  for (;;) {
    paths.erase(std::remove_if(paths.begin(), paths.end(),
                               [](Path path) { return !path.lanes; }),
                paths.end());
    std::sort(paths.begin(), paths.end(), [&](Path lhs, Path rhs) {
      return code[lhs.pc].rank < code[rhs.pc].rank;
    });
    for (size_t i = paths.size(); i-- > 1;) {
      if (paths[i].pc != paths[i - 1].pc)
        continue;
      paths[i - 1] = {paths[i].pc, paths[i].lanes | paths[i - 1].lanes, 0};
      paths.erase(paths.begin() + i);
    }
    auto next = std::find_if(paths.begin(), paths.end(),
                             [](Path path) { return !path.heldAt; });
    if (next == paths.end())
      return;
    runPath(warp, *next,
            next + 1 == paths.end() ? UINT32_MAX : code[next[1].pc].rank);
  }
}

[[noreturn]] static void failDeadlock(const Cluster &cluster) {
  std::string places;
  for (const Block &block : cluster.blocks) {
    std::string start = cluster.blocks.size() > 1
                            ? concat("\n  rank ", block.rank, ", ")
                            : "\n  ";
    for (const Warp &warp : block.warps)
      for (const Path &path : warp.paths)
        places += concat(start, "warp ", warp.index, ", lanes 0x", std::hex,
                         path.lanes, std::dec, ": PTX line ", path.heldAt);
    for (const auto &[address, barrier] : block.mbarriers)
      places += concat(start, "mbarrier at offset ", getSharedOffset(address),
                       ": phase ", barrier.phases, " lacks ", barrier.pending,
                       " arrivals and ", barrier.bytes, " bytes");
  }
  fail("deadlock: every thread waits", places);
}

/// The next block would get the shared memory while a copy still uses it.
static void checkNothingInFlight(const Block &block) {
  for (const auto &[address, barrier] : block.mbarriers)
    if (barrier.lastCopy > barrier.phasesSeen)
      fail("the block exits before the wait for the asynchronous copy of line ",
           barrier.lastCopyLine);
  for (const Warp &warp : block.warps) {
    if (!warp.stores.empty())
      fail("warp ", warp.index, " exits before the wait for its bulk store");
    if (warp.wgmmas > warp.wgmmasDone)
      fail("warp ", warp.index, " exits before the wait for its wgmma");
  }
}

namespace {
/// Where a fault is.
struct Culprit {
  int rank = 0;
  const Warp *warp = nullptr;
};
} // namespace

static void runCluster(Cluster &cluster, Culprit &culprit) {
  auto isRunning = [](const Block &block) { return !block.hasExited(); };
  for (int idle = 0;
       std::any_of(cluster.blocks.begin(), cluster.blocks.end(), isRunning);
       ++idle) {
    culprit = {};
    if (idle == kIdleTurns)
      failDeadlock(cluster);
    for (Block &block : cluster.blocks) {
      for (Warp &warp : block.warps) {
        culprit = {block.rank, &warp};
        runWarp(warp);
      }
      if (std::exchange(block.progressed, false))
        idle = 0;
    }
  }
  for (const Block &block : cluster.blocks) {
    culprit = {block.rank, nullptr};
    checkNothingInFlight(block);
    checkVisitsAreOver(block);
  }
}

/// Fills the rows that are the same for all clusters.
static void fillConstants(const Warp &warp, const Launch &launch) {
  const Block &block = *warp.block;
  for (int lane = 0; lane < kLanes; ++lane) {
    auto set = [&](Row row, uint32_t value) { warp.row(row)[lane] = value; };
    for (const Kernel::Constant &constant : launch.kernel->constants)
      warp.set(constant.value, lane,
               constant.bits + (constant.shared ? block.shared.getBase() : 0));
    uint32_t thread = warp.index * kLanes + lane;
    for (int d = 0; d < 3; thread /= launch.threads[d++]) {
      set(kTid + d, thread % launch.threads[d]);
      set(kNtid + d, launch.threads[d]);
      set(kNctaid + d, launch.grid[d]);
      uint32_t side = d ? 1 : launch.clusterBlocks;
      set(kNclusterId + d, launch.grid[d] / side);
      set(kClusterCtaid + d, d ? 0 : block.rank);
      set(kClusterNctaid + d, side);
    }
    Mask own = Mask{1} << lane, below = own - 1;
    set(kLaneId, lane);
    set(kWarpId, warp.index);
    set(kLaneMaskEq, own);
    set(kLaneMaskLt, below);
    set(kLaneMaskLe, below | own);
    set(kLaneMaskGt, ~(below | own));
    set(kLaneMaskGe, ~below);
    set(kDynamicSharedBytes, launch.dynamicSharedBytes);
  }
}

/// `id` counts the blocks of the grid. `registers` still holds the constants of
/// the last block of this rank.
static void startBlock(Block &block, uint64_t id,
                       std::vector<uint32_t> &registers) {
  const Launch &launch = block.launch;
  const Kernel &kernel = *launch.kernel;
  int threads = launch.threads[0] * launch.threads[1] * launch.threads[2];
  int numWarps = (threads + kLanes - 1) / kLanes;
  size_t words = size_t{kernel.numRows} * kLanes;
  bool isFirst = id == static_cast<uint64_t>(block.rank);
  if (isFirst)
    registers.assign(words * numWarps, UINT32_MAX);

  block.shared.reset(block.rank,
                     kernel.dynamicSharedStart + launch.dynamicSharedBytes);
  block.local.assign(size_t{kernel.localBytes} * threads, kPoison);
  block.warps.resize(numWarps);
  for (int i = 0; i < numWarps; ++i) {
    Warp &warp = block.warps[i];
    warp.block = &block;
    warp.index = i;
    warp.agent = block.rank * kBlockAgents + kWarpAgents + i;
    warp.isEarly = launch.startsEarly;
    warp.registers = &registers[words * i];
    warp.alive = kAllLanes >> std::max(0, (i + 1) * kLanes - threads);
    warp.paths = {{0, warp.alive, 0}};
    warp.clock[warp.agent] = 1;
    warp.registersPerThread = kernel.registersPerThread;
    warp.uses.resize(kernel.usesWgmma ? kernel.numRows : 0);
    if (isFirst)
      fillConstants(warp, launch);
    uint64_t rest = id;
    for (int d = 0; d < 3; rest /= launch.grid[d++]) {
      uint32_t index = rest % launch.grid[d];
      std::fill_n(warp.row(kCtaid + d), kLanes, index);
      std::fill_n(warp.row(kClusterId + d), kLanes,
                  d ? index : index / launch.clusterBlocks);
    }
  }
}

void runKernel(const Launch &launch, DeviceMemory &global) {
  // These are large, so they are kept from launch to launch.
  static SharedMemory shared[kMaxClusterBlocks];
  static std::vector<uint32_t> registers[kMaxClusterBlocks];

  uint64_t blocks = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  for (uint64_t first = 0; first < blocks; first += launch.clusterBlocks) {
    Cluster cluster;
    cluster.blocks.reserve(launch.clusterBlocks);
    for (int rank = 0; rank < launch.clusterBlocks; ++rank) {
      cluster.blocks.push_back({launch, global, shared[rank], cluster, rank});
      startBlock(cluster.blocks.back(), first + rank, registers[rank]);
    }

    Culprit culprit;
    try {
      runCluster(cluster, culprit);
    } catch (Fault &fault) {
      const Warp *warp = culprit.warp;
      fault.cause = concat("kernel ", launch.kernel->name, ", block ",
                           first + culprit.rank,
                           warp ? concat(", warp ", warp->index, ", PTX line ",
                                         warp->instruction->line)
                                : "",
                           ": ", fault.cause);
      throw;
    }
  }
}

} // namespace braid::emulator
