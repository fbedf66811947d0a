//===- Machine.h - What the model knows of a CPU ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_MACHINE_H
#define BRAID_MODEL_MACHINE_H

#include "braid/Model/Gpu.h"

#include "llvm/ADT/SmallVector.h"

#include <cstdint>

namespace braid::model {

struct Cache {
  int64_t bytes = 0;
  int64_t ways = 8;
  /// The rate at which it feeds the level above it, for one core.
  double bytesPerCycle = 0;
  /// Whether several cores draw on the same capacity, and at most how many.
  bool shared = false;
  int64_t cores = 64;
};

/// The families of vector instructions whose kernels differ. `Avx` stands for
/// all of x86 before AVX-512, and `Sve` for vectors longer than NEON's.
enum class Isa { Avx, Avx512, Neon, Sve };

struct Machine {
  int64_t threads = 1;
  double gigahertz = 3;

  int64_t vectorBytes = 32;
  int64_t vectorRegisters = 16;
  /// Issue rates, in instructions of full vector width a cycle.
  double fmasPerCycle = 2;
  double loadsPerCycle = 2;
  double storesPerCycle = 1;
  int64_t fmaLatency = 4;
  /// From the nearest cache.
  int64_t loadLatency = 7;
  /// Instructions of any kind.
  double instructionsPerCycle = 4;

  int64_t lineBytes = 64;
  /// Data caches, nearest first.
  llvm::SmallVector<Cache, 3> caches;
  /// Main memory's rate for one core, and for all of them together.
  double memoryBytesPerCycle = 4;
  double totalMemoryBytesPerCycle = 40;

  Isa isa = Isa::Avx;
  /// Whether one instruction adds two products of bf16 to each f32 lane.
  bool bf16DotProducts = false;
  /// The same for four products of bytes and an i32. On x86 those of one side
  /// are unsigned, and on Arm neither's.
  bool byteDotProducts = false;
  /// Whether Arm's i8mm multiplies two rows of eight bytes by two columns.
  bool byteMatrixProducts = false;
  /// Whether it has Intel's tiles, for bytes and for bf16.
  bool amx = false;

  /// If set, chains run there, and the rest describes its host.
  std::optional<Gpu> gpu;

  bool isArm() const { return isa == Isa::Neon || isa == Isa::Sve; }
};

} // namespace braid::model

#endif // BRAID_MODEL_MACHINE_H
