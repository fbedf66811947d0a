//===- Gpu.h - The cost of a chain on a GPU ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_GPU_H
#define BRAID_MODEL_GPU_H

// A GPU kernel computes `A[m, k] B[k, n]`, or `f(A[m, k] B[k, l]) D[l, n]`, for
// each index of a batch. A block of threads keeps an m by n tile in registers,
// and streams the last reduction through a ring of buffers in shared memory.

#include "llvm/ADT/SmallVector.h"

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace braid::model {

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

  bool hasWgmma() const { return chip == "sm_90a"; }
  /// The compute capability, such as 80.
  int64_t getCapability() const;
};

/// The instructions that multiply.
enum class Engine : uint8_t { Wgmma, Mma, Tf32, Fma };

enum GpuOperand : uint8_t { kA, kB, kD, kNumGpuOperands };

struct GpuProblem {
  struct Operand {
    /// Whether memory runs along m, n or l, and not along what it sums over.
    bool transposed = false;
    /// Whether it must be copied an element at a time.
    bool gathered = false;
    /// Whether its rows take more than a multiplication to find.
    bool windowed = false;
  };

  /// `l` is zero for a lone product.
  int64_t batch = 1, m = 1, n = 1, k = 1, l = 0;
  /// Whether k, and l, are as given and not just typical.
  bool knownK = true, knownL = true;
  /// Whether m and l vary around their values within one launch.
  bool ragged = false;
  bool maySplit = true;
  /// The size of the factors in shared memory.
  int64_t elementBytes = 2;
  std::array<Operand, kNumGpuOperands> operands = {};
  bool softmax = false, masked = false;
  /// Scalar instructions and loads for an element of the intermediate, and
  /// instructions for one of the result.
  int64_t middleInstructions = 0, middleLoads = 0, lastInstructions = 0;
  /// Of all operands and results.
  double bytes = 0;

  bool isChain() const { return l > 0; }
};

struct GpuTiling {
  Engine engine = Engine::Mma;
  int64_t m = 0, n = 0, k = 0, l = 0;
  /// The grid of the warps that multiply.
  int64_t rowWarps = 1, columnWarps = 1;
  int64_t stages = 2;
  /// If not zero, blocks take parts of the last reduction that are this long,
  /// and a second kernel merges them.
  int64_t part = 0;
};

/// A ring of equal tiles in shared memory.
struct SharedRing {
  int64_t offset = 0, tiles = 0, tileBytes = 0;
  /// As stored. A row takes `pitch` bytes; for wgmma, in each panel of 64.
  int64_t rows = 0, columns = 0, pitch = 0;
};

/// What a block of threads takes.
struct GpuFootprint {
  std::array<SharedRing, kNumGpuOperands> rings;
  /// The intermediate, unless it stays in registers.
  SharedRing middle;
  int64_t barrierOffset = 0, sharedBytes = 0;
  int64_t threads = 0;
  /// What a thread that multiplies is expected to need, and may have.
  int64_t registers = 0, registerBudget = 0;
  /// The blocks that fit a multiprocessor.
  int64_t resident = 0;
};

struct GpuCost {
  double cycles = 0;
  int64_t items = 0;
  /// Rounds of as many blocks as the chip holds.
  double waves = 0;
  /// Without the padding of tiles; and what the chip can do in a cycle.
  double multiplyAdds = 0, peakMultiplyAdds = 0;
  double bytesFromL2 = 0, bytesFromMemory = 0;
};

/// What wgmma's 128-byte swizzle makes of a row.
constexpr int64_t kPanelColumns = 64;
constexpr int64_t kWarpThreads = 32, kGroupWarps = 4, kWarpRows = 16;

GpuFootprint getFootprint(const GpuProblem &problem, const GpuTiling &tiling,
                          const Gpu &gpu);

/// Why `tiling` cannot run, if so.
std::optional<std::string> findFault(const GpuProblem &problem,
                                     const GpuTiling &tiling, const Gpu &gpu);

GpuCost estimateCost(const GpuProblem &problem, const GpuTiling &tiling,
                     const Gpu &gpu);

/// The tilings for `engine` that can run, and are worth pricing.
llvm::SmallVector<GpuTiling> listTilings(const GpuProblem &problem,
                                         Engine engine, const Gpu &gpu);

} // namespace braid::model

#endif // BRAID_MODEL_GPU_H
