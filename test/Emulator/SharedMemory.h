//===- SharedMemory.h - Shared memory that finds races ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_SHAREDMEMORY_H
#define BRAID_TEST_EMULATOR_SHAREDMEMORY_H

// Whatever accesses shared memory is an agent with a time of its own, and each
// warp has a vector clock that says up to what time it is ordered after each
// agent. Barriers merge clocks. An access conflicts with an earlier one that
// its clock does not cover, so a race is found whichever way the warps were
// scheduled. An asynchronous operation is an access by an agent whose time a
// warp learns only by waiting, and so its data can move at once. A clock covers
// the agents of every block of the cluster.

#include "Program.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace braid::emulator {

/// The first of each kind, counted from the first agent of its block.
enum Agent : uint16_t {
  kWarpAgents = 0,
  /// For each warpgroup; its time counts wgmmas.
  kWgmmaAgents = 32,
  /// For each warp; its time counts groups of bulk stores.
  kStoreAgents = 40,
  /// The copies that complete on each mbarrier; its time counts phases.
  kMbarrierAgents = 72,
  /// No agents: up to when each warp's writes are behind a proxy fence.
  kFencedWarps = 224,
  /// No agents: up to when each warp's mbarriers are known to be initialised.
  kInitialisingWarps = 256,
  kBlockAgents = 288,
  kClockSize = kBlockAgents * kMaxClusterBlocks
};

/// For a message.
inline int64_t getSharedOffset(uint64_t address) {
  return static_cast<int64_t>(address % (1 << kRankShift)) - kSharedStart;
}

struct Clock : std::array<uint32_t, kClockSize> {
  Clock() : array() {}
  void join(const Clock &other) {
    for (int i = 0; i < kClockSize; ++i)
      (*this)[i] = std::max((*this)[i], other[i]);
  }
};

/// The time of a cp.async that has not been waited for.
constexpr uint32_t kInFlight = UINT32_MAX;

struct Access {
  /// What it comes after.
  const Clock &after;
  /// Of the block whose instruction it is.
  int rank;
  int agent;
  uint32_t time;
  int line;
  /// Atomic accesses do not conflict with each other.
  bool atomic = false;
  /// Whether it uses an mbarrier, for which fence.mbarrier_init is enough.
  bool ofMbarrier = false;
};

class SharedMemory {
public:
  /// Starts a block whose shared memory ends `end` bytes into its addresses.
  void reset(int rank, uint32_t end);
  /// The lowest address that names this block.
  uint32_t getBase() const { return rank << kRankShift; }

  /// `bytes` is a power of two up to 16, to which the address must be aligned.
  const uint8_t *read(uint64_t address, unsigned bytes, const Access &access);
  uint8_t *write(uint64_t address, unsigned bytes, const Access &access);

  /// Makes a cp.async that was in flight a write by `agent` at `time`.
  void land(uint32_t address, unsigned bytes, int agent, uint32_t time);

private:
  static constexpr unsigned kChunk = 16;
  /// The block's own agents that read, and then the other block's warps.
  static constexpr unsigned kReaders = kMbarrierAgents + kWgmmaAgents;
  static_assert(kMaxClusterBlocks == 2);

  struct Stamp {
    uint32_t time;
    int line;
  };
  /// The accesses to some bytes since, and with, the last write.
  struct Cell {
    Stamp write;
    uint16_t writer;
    bool atomic;
    uint8_t numReads;
    /// Indices into `reads`, which is read only for these.
    std::array<uint8_t, kReaders> readers;
    std::array<Stamp, kReaders> reads;
  };
  /// A chunk has one cell until an access to a part of it splits it.
  struct Chunk {
    unsigned cellBytes = 0;
    std::vector<Cell> cells;
  };

  struct Cells {
    Cell *first, *last;
    Cell *begin() const { return first; }
    Cell *end() const { return last; }
  };
  Cells getCells(uint64_t address, unsigned bytes);
  void checkWrite(const Cell &cell, uint64_t address, const Access &access,
                  const char *verb) const;
  /// These name the block too where `access` is not of the same one.
  std::string describePlace(uint64_t address, const Access &access) const;
  static std::string describeWarp(int agent, const Access &access);

  int rank = 0;
  std::vector<uint8_t> data;
  std::vector<Chunk> chunks;
};

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_SHAREDMEMORY_H
