//===- Scheduler.cpp - Runs the warps of each block -----------------------===//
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

[[noreturn]] static void failDeadlock(const Block &block) {
  std::string places;
  for (const Warp &warp : block.warps)
    for (const Path &path : warp.paths)
      places += concat("\n  warp ", warp.index, ", lanes 0x", std::hex,
                       path.lanes, std::dec, ": PTX line ", path.heldAt);
  for (const auto &[address, barrier] : block.mbarriers)
    places += concat("\n  mbarrier at offset ", address - kSharedStart,
                     ": phase ", barrier.phases, " lacks ", barrier.pending,
                     " arrivals and ", barrier.bytes, " bytes");
  fail("deadlock: every thread waits", places);
}

/// The next block would get the shared memory while a copy still uses it.
static void checkNothingInFlight(const Block &block) {
  for (const auto &[address, barrier] : block.mbarriers)
    if (barrier.lastCopy > barrier.phasesSeen)
      fail("the block exits before the wait for the asynchronous copy of line ",
           barrier.lastCopyLine);
  for (const Warp &warp : block.warps) {
    if (warp.lastStoreGroup > warp.clock[kStoreAgents + warp.index])
      fail("warp ", warp.index, " exits before the wait for its bulk store");
    if (warp.wgmmas > warp.wgmmasDone)
      fail("warp ", warp.index, " exits before the wait for its wgmma");
  }
}

/// Leaves in `current` the warp that faults.
static void runBlock(Block &block, const Warp *&current) {
  for (int idle = 0;; ++idle) {
    bool running = false;
    for (Warp &warp : block.warps) {
      current = &warp;
      runWarp(warp);
      running |= warp.alive != 0;
    }
    current = nullptr;
    if (!running)
      return checkNothingInFlight(block);
    if (std::exchange(block.progressed, false))
      idle = 0;
    if (idle == kIdleTurns)
      failDeadlock(block);
  }
}

/// Fills the rows that are the same for all blocks.
static void fillConstants(const Warp &warp, const Launch &launch) {
  for (int lane = 0; lane < kLanes; ++lane) {
    auto set = [&](Row row, uint32_t value) { warp.row(row)[lane] = value; };
    for (const Kernel::Constant &constant : launch.kernel->constants)
      warp.set(constant.value, lane, constant.bits);
    uint32_t thread = warp.index * kLanes + lane;
    for (int d = 0; d < 3; thread /= launch.threads[d++]) {
      set(kTid + d, thread % launch.threads[d]);
      set(kNtid + d, launch.threads[d]);
      set(kNctaid + d, launch.grid[d]);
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

void runKernel(const Launch &launch, DeviceMemory &global) {
  const Kernel &kernel = *launch.kernel;
  int threads = launch.threads[0] * launch.threads[1] * launch.threads[2];
  int numWarps = (threads + kLanes - 1) / kLanes;
  size_t words = size_t{kernel.numRows} * kLanes;

  // These are large, so they are kept from launch to launch.
  static SharedMemory shared;
  static std::vector<uint32_t> registers;
  registers.assign(words * numWarps, UINT32_MAX);

  uint64_t blocks = uint64_t{launch.grid[0]} * launch.grid[1] * launch.grid[2];
  for (uint64_t id = 0; id < blocks; ++id) {
    shared.reset(kernel.dynamicSharedStart + launch.dynamicSharedBytes);
    Block block{launch, global, shared};
    block.local.assign(size_t{kernel.localBytes} * threads, kPoison);
    block.warps.resize(numWarps);
    for (int i = 0; i < numWarps; ++i) {
      Warp &warp = block.warps[i];
      warp.block = &block;
      warp.index = i;
      warp.isEarly = launch.startsEarly;
      warp.registers = &registers[words * i];
      warp.alive = kAllLanes >> std::max(0, (i + 1) * kLanes - threads);
      warp.paths = {{0, warp.alive, 0}};
      warp.clock[i] = 1;
      warp.registersPerThread = kernel.registersPerThread;
      warp.uses.resize(kernel.usesWgmma ? kernel.numRows : 0);
      if (id == 0)
        fillConstants(warp, launch);
      uint64_t rest = id;
      for (int d = 0; d < 3; rest /= launch.grid[d++])
        std::fill_n(warp.row(kCtaid + d), kLanes, rest % launch.grid[d]);
    }

    const Warp *current = nullptr;
    try {
      runBlock(block, current);
    } catch (const Fault &fault) {
      fail("kernel ", kernel.name, ", block ", id,
           current ? concat(", warp ", current->index, ", PTX line ",
                            current->instruction->line)
                   : "",
           ": ", fault.cause);
    }
  }
}

} // namespace braid::emulator
