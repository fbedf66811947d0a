//===- Gpu.h - What the planner knows of a GPU ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_GPU_H
#define BRAID_MODEL_GPU_H

#include <cstdint>
#include <optional>
#include <string>

namespace braid::model {

constexpr int64_t kWarpThreads = 32, kGroupWarps = 4;
/// Warps take the rows of a product this many at a time.
constexpr int64_t kWarpRows = 16;
/// The widest access of one thread.
constexpr int64_t kVectorBytes = 16;

/// The instructions that multiply.
enum class Engine : uint8_t { Wgmma, Mma, Tf32, Fma };

/// Rates are those of one multiprocessor, except for L2 and memory.
struct Gpu {
  std::string chip = "sm_80";
  int64_t processors = 108;
  double gigahertz = 1.4;
  int64_t sharedBytesPerBlock = 99 << 10;
  int64_t sharedBytesPerProcessor = 164 << 10;
  /// Of 16-bit factors, by the chip's fastest instruction.
  double tensorFmasPerCycle = 1024;
  double fmasPerCycle = 64;
  double processorBytesPerCycle = 48;
  int64_t l2Bytes = 40 << 20;
  double l2BytesPerCycle = 2800;
  double memoryBytesPerCycle = 1100;
  double memoryLatency = 900;
  double launchCycles = 3000;

  /// What the user asks of a plan: f32 factors on the tensor cores, and one
  /// engine for all products that it takes.
  bool tf32 = false;
  std::optional<Engine> engine;

  bool hasWgmma() const { return chip == "sm_90a"; }
  /// The compute capability, such as 80.
  int64_t getCapability() const;
};

/// How a block of threads runs the products of an item. What is zero is left to
/// the planner.
struct BlockSchedule {
  /// A product that it cannot take goes to `Fma`.
  Engine engine = Engine::Mma;
  /// The grid of the warps that share a tile.
  int64_t rowWarps = 0, columnWarps = 0;
  /// The tiles in the ring of each operand that a loop streams.
  int64_t stages = 0;
  /// The blocks that share what they both read: one or two.
  int64_t cluster = 1;
  /// Whether two such grids take items in turn, so that one multiplies while
  /// the other finishes its results.
  bool alternates = false;
};

/// Shared memory beside the tiles: for the mbarriers and the dealing of items,
/// for the warps of a reduction, and for a warp's part of a result on its way
/// to the copy engine.
constexpr int64_t kControlBytes = 1024, kExchangeBytes = 4096;
constexpr int64_t kStagingColumns = 64,
                  kStagingBytes = kWarpRows * kStagingColumns * 2;
/// A swizzle repeats after eight rows, of at most 128 bytes.
constexpr int64_t kSwizzleRows = 8, kWidestSwizzle = 128;
/// The limit of one wgmma's columns, and of each side of the copy engine's box.
constexpr int64_t kWidestBox = 256;

/// The registers of each thread of `groups` warpgroups that multiply, and of
/// the warpgroup that drives the copy engine beside them.
int64_t getConsumerRegisters(int64_t groups);
int64_t getProducerRegisters(int64_t groups);

} // namespace braid::model

#endif // BRAID_MODEL_GPU_H
