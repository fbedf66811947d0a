//===- Block.h - The state of a running block -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_BLOCK_H
#define BRAID_TEST_EMULATOR_BLOCK_H

#include "DeviceMemory.h"
#include "Fault.h"
#include "Program.h"
#include "SharedMemory.h"

namespace braid::emulator {

struct Block;
struct Cluster;

/// Iterates over the lanes of a mask.
struct Lanes {
  Mask left;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  int operator*() const { return __builtin_ctz(left); }
  void operator++() { left &= left - 1; }
  bool operator!=(Lanes other) const { return left != other.left; }
};

/// Lanes of a warp that are at the same instruction.
struct Path {
  uint32_t pc;
  Mask lanes;
  /// The line that it is held at for this turn, or zero.
  int heldAt;
};

/// A cp.async of one lane.
struct PendingCopy {
  uint32_t address, group;
  uint8_t bytes, lane;
};

/// A bulk store of one lane.
struct PendingStore {
  uint32_t time, group;
  int lane;
};

/// What the wgmma rules ask about a register.
struct RegisterUse {
  /// The latest wgmma that uses it, counted from one, and its line.
  uint32_t wgmma = 0;
  int line = 0;
  bool accumulator = false;
  /// The wgmma.fences before any other instruction last wrote it.
  uint32_t fences = 0;
};

struct Warp {
  /// Where it stands at an instruction that waits for other warps.
  enum Meeting : uint8_t { kAway, kWaiting, kReleased };

  template <typename T = uint32_t>
  T *row(Row index) const {
    return reinterpret_cast<T *>(registers + size_t{index} * kLanes);
  }
  uint64_t get(Value value, int lane) const {
    return value.wide ? row<uint64_t>(value.row)[lane] : row(value.row)[lane];
  }
  void set(Value value, int lane, uint64_t bits) const {
    if (value.wide)
      row<uint64_t>(value.row)[lane] = bits;
    else
      row(value.row)[lane] = bits;
  }
  Mask test(Predicate predicate) const {
    return *row(predicate.row) ^ predicate.flip;
  }
  void setPredicate(Row index, Mask active, Mask value) const {
    *row(index) = (*row(index) & ~active) | (value & active);
  }
  /// Faults unless the active lanes agree.
  uint64_t getUniform(Value value, Mask active, const char *what) const;

  /// Faults if the kernel before may still run.
  void requireEarlierKernels(const char *doing) const {
    if (isEarly)
      fail(doing, " before griddepcontrol.wait");
  }

  Access access(bool atomic = false) const {
    return {clock,        agent / kBlockAgents, agent,
            clock[agent], instruction->line,    atomic};
  }
  /// Orders all that it has done before whoever joins `other`. If `relaxed`,
  /// that holds only for what a fence has covered.
  void release(Clock &other, bool relaxed = false) {
    other.join(relaxed ? fenced : clock);
    ++clock[agent];
  }
  int getStoreAgent() const { return agent + kStoreAgents; }
  int getWgmmaAgent() const {
    return agent - index + kWgmmaAgents + index / kWarpsPerGroup;
  }

  Block *block = nullptr;
  int index = 0, agent = 0;
  uint32_t *registers = nullptr;
  Mask alive = 0, carries = 0;
  std::vector<Path> paths;
  const Instruction *instruction = nullptr;
  Clock clock, fenced;
  Meeting meeting = kAway;
  /// The lanes that have arrived in the current phase of the cluster's barrier,
  /// and those that have yet to wait after an arrival.
  Mask arrivedInCluster = 0, owingClusterWait = 0;
  bool isEarly = false;
  /// What a bar.red hands back.
  uint32_t votesFor = 0, votesAgainst = 0;
  uint32_t registersPerThread = 0;

  std::vector<PendingCopy> copies;
  std::array<uint32_t, kLanes> copyGroups{};
  std::vector<PendingStore> stores;
  std::array<uint32_t, kLanes> storeGroups{};
  uint32_t numStores = 0;

  uint32_t wgmmas = 0, wgmmasDone = 0, wgmmaFences = 0;
  /// The value of `wgmmas` at each commit that has not been waited for.
  std::vector<uint32_t> wgmmaGroups;
  std::vector<RegisterUse> uses;
};

/// One of the barriers that bar.sync names.
struct Barrier {
  /// A bit for each warp.
  uint32_t arrived = 0, waiting = 0;
  /// Zero means every thread that has not exited.
  uint32_t threads = 0;
  uint32_t votesFor = 0, votesAgainst = 0;
  Clock clock;
};

struct Mbarrier {
  int agent = 0;
  int64_t expected = 0, pending = 0, bytes = 0;
  /// The phases that are complete, and those that a wait has seen to be.
  uint32_t phases = 0, phasesSeen = 0;
  /// The time and the line of the last bulk copy.
  uint32_t lastCopy = 0;
  int lastCopyLine = 0;
  Clock arriving, completed;

  /// The agent's time for what completes in the current phase.
  uint32_t now() const { return phases + 1; }
  void arrive(int64_t count);
  void addBytes(int64_t count);

private:
  void completeIfDue();
};

struct Launch {
  const Kernel *kernel;
  std::array<uint32_t, 3> grid, threads;
  uint32_t dynamicSharedBytes;
  std::vector<uint8_t> parameters;
  /// Whether the kernel before may still run, until `griddepcontrol.wait`.
  bool startsEarly = false;
  int clusterBlocks = 1;
};

/// Where the other spaces appear among generic addresses.
constexpr uint64_t getWindow(Space space) {
  return space <= Space::Global
             ? 0
             : uint64_t(isShared(space) ? Space::Shared : space) << 56;
}

/// The same place in the shared memory of the block of `rank`. The address may
/// be a generic one.
constexpr uint64_t mapToRank(uint64_t address, uint64_t rank) {
  return (address & ~(uint64_t{kMaxClusterBlocks - 1} << kRankShift)) |
         rank << kRankShift;
}

/// The last use of a block's shared memory by a warp of another block.
struct Visit {
  uint32_t time;
  int line;
  /// For a use of an mbarrier, the phases that a wait must see to cover it.
  uint32_t phases;
};

struct Block {
  /// Turns a generic address into one in the space that it returns.
  static Space resolve(Space space, uint64_t &address);

  /// Both fault if the bytes are out of bounds, misaligned or raced for.
  const uint8_t *read(const Warp &warp, int lane, Space space, uint64_t address,
                      unsigned bytes, bool atomic = false);
  uint8_t *write(const Warp &warp, int lane, Space space, uint64_t address,
                 unsigned bytes, bool atomic = false);

  /// The block that an address in a shared space names. Faults if it has
  /// exited.
  Block &getOwner(Space space, uint64_t address);
  /// The memory that holds `address`, with a note of the visit if it is another
  /// block's.
  SharedMemory &visit(const Warp &warp, Space space, uint64_t address);
  bool hasExited() const;

  /// One of its own. `warp` may be of another block.
  Mbarrier &getMbarrier(const Warp &warp, Space space, uint64_t address);
  /// Lets the waiting warps go if all have arrived.
  void releaseIfDue(Barrier &barrier);

  const Launch &launch;
  DeviceMemory &global;
  SharedMemory &shared;
  Cluster &cluster;
  int rank;
  std::vector<Warp> warps{};
  std::vector<uint8_t> local{};
  std::array<Barrier, 16> barriers{};
  std::map<uint32_t, Mbarrier> mbarriers{};
  int numMbarriers = 0;
  /// By the visitor's agent and the mbarrier's address, or else zero.
  std::map<std::pair<int, uint32_t>, Visit> visits{};
  /// What setmaxnreg has given up, in registers for each thread of a warp.
  uint32_t spareRegisters = 0;
  /// Set by whatever could end another warp's wait.
  bool progressed = false;
};

/// Blocks that run together. A launch without clusters has one in each.
struct Cluster {
  /// Completes the phase of barrier.cluster if all threads have arrived.
  void releaseIfDue();

  std::vector<Block> blocks;
  Clock arriving, completed;
};

/// Faults unless `block` has waited for all that other blocks did to it.
void checkVisitsAreOver(const Block &block);

/// Runs the clusters one after another. A fault names the kernel and the line.
void runKernel(const Launch &launch, DeviceMemory &global);

/// Faults if `instruction` touches a register that a wgmma is using.
void trackWgmmaRegisters(Warp &warp, const Instruction &instruction);

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_BLOCK_H
