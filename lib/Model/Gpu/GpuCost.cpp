//===- GpuCost.cpp - The time of a GPU kernel -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A multiprocessor is bound by the busiest of its units if it holds enough
// blocks, and by the latency of one block's steps if not. The chip is bound by
// its busiest multiprocessor, by L2 or by memory.

#include "braid/Model/Gpu.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace braid::model;
using llvm::divideCeilSigned;

/// What a multiprocessor does in a cycle, on every chip since sm_80.
constexpr double kSharedBytes = 128, kInstructions = 128, kExponentials = 16;
constexpr double kSchedulers = 4;
/// mma.sync issues no faster on Hopper than this.
constexpr double kMostMmaFmas = 1280;
/// Instructions for an element of a softmax, for a 16-byte copy, for finding a
/// window's row, for an element that is copied or loaded alone, and for
/// storing.
constexpr double kSoftmaxWork = 5, kCopyWork = 6, kWindowWork = 10,
                 kGatherWork = 16, kStoreWork = 5;
/// From a barrier to the first result of a product.
constexpr double kStepLatency = 120;
/// A warp that is alone on its scheduler waits for its own results.
constexpr double kLoneWarpSlowdown = 1.5;
/// The share of a kernel's lesser bounds that its greatest does not hide.
constexpr double kExposed = 0.1;

namespace {
/// The cycles for which one step of a block keeps each unit busy.
struct Step {
  double tensor = 0, scalar = 0, shared = 0, feed = 0;
  double bytes = 0;
};
} // namespace

static double getRate(const GpuProblem &p, Engine engine, const Gpu &gpu) {
  double mma = std::min(gpu.tensorFmasPerCycle, kMostMmaFmas);
  switch (engine) {
  case Engine::Wgmma:
    return gpu.tensorFmasPerCycle;
  case Engine::Mma:
    return mma;
  case Engine::Tf32:
    return mma / 2;
  case Engine::Fma:
    break;
  }
  return gpu.fmasPerCycle * 4 / p.elementBytes;
}

static Step priceStep(const GpuProblem &p, const GpuTiling &t,
                      const GpuFootprint &f, const Gpu &gpu) {
  bool isWgmma = t.engine == Engine::Wgmma;
  double k = p.isChain() ? divideCeilSigned(p.k, t.k) * t.k : t.k;
  std::array<double, kNumGpuOperands> elements = {
      t.m * k, (p.isChain() ? t.l : t.n) * k, double(t.l * t.n)};

  Step step;
  step.tensor = t.m * (elements[kB] + elements[kD]) / getRate(p, t.engine, gpu);

  double readers = isWgmma ? t.rowWarps / double(kGroupWarps) : t.rowWarps;
  double read = elements[kA] * t.columnWarps +
                (elements[kB] + elements[kD]) * readers +
                f.middle.tiles * t.m * t.l * (t.columnWarps + 1);
  double work = t.m * t.l *
                (1 + p.middleInstructions + p.middleLoads * kGatherWork +
                 (p.softmax ? kSoftmaxWork : 0));
  for (GpuOperand operand : {kA, kB, kD}) {
    if (operand == kA && f.rings[kA].tiles == 1)
      continue;
    double bytes = elements[operand] * p.elementBytes;
    step.bytes += bytes;
    const GpuProblem::Operand &how = p.operands[operand];
    if (!isWgmma)
      work += (how.gathered ? elements[operand] * kGatherWork
                            : bytes / 16 * kCopyWork) +
              (how.windowed ? bytes / 16 * kWindowWork : 0);
  }
  step.shared = (read * p.elementBytes + step.bytes) / kSharedBytes;
  step.scalar =
      std::max(work / kInstructions, p.softmax ? t.m * t.l / kExponentials : 0);
  step.feed = step.bytes / gpu.processorBytesPerCycle;
  return step;
}

/// The tiles that cover `extent`; on average, if it is only typical.
static double countTiles(int64_t extent, int64_t tile, bool varies) {
  return varies ? std::max(1.0, double(extent) / tile + 0.5)
                : divideCeilSigned(extent, tile);
}

GpuCost braid::model::estimateCost(const GpuProblem &p, const GpuTiling &t,
                                   const Gpu &gpu) {
  bool isWgmma = t.engine == Engine::Wgmma;
  GpuFootprint f = getFootprint(p, t, gpu);
  Step step = priceStep(p, t, f, gpu);

  // 1. Count the work.
  int64_t summed = p.isChain() ? p.l : p.k, tile = p.isChain() ? t.l : t.k;
  int64_t parts = t.part ? divideCeilSigned(summed, t.part) : 1;
  double steps = countTiles(t.part ? std::min(t.part, summed) : summed, tile,
                            p.ragged && p.isChain() && !p.knownL);
  if (p.masked && p.m > t.m)
    steps = std::min(steps, (steps + double(t.m) / tile) / 2);
  double items = double(p.batch) * parts * countTiles(p.m, t.m, p.ragged) *
                 divideCeilSigned(p.n, t.n);
  double turns = p.ragged ? items / gpu.processors + 0.5
                          : std::ceil(items / gpu.processors);

  // 2. A step among others, and alone.
  double warps = t.rowWarps * t.columnWarps;
  double products = std::max(step.tensor, step.shared);
  double busy =
      std::max({products + (isWgmma ? kExposed * 2 : 0.5) * step.scalar,
                step.scalar, step.feed}) +
      kExposed * std::min(step.tensor, step.shared);
  double barriers = p.isChain() ? divideCeilSigned(p.k, t.k) + 1 : 1;
  double alone = busy;
  if (!isWgmma)
    alone = (step.tensor + step.scalar) *
                std::max(1.0, kLoneWarpSlowdown * kSchedulers / warps) +
            step.shared / 2 + barriers * kStepLatency;
  else // Each warpgroup waits for its product, and then takes its softmax.
    alone = (products + kLoneWarpSlowdown * step.scalar) * kGroupWarps / warps +
            (barriers - 1) * kStepLatency;
  // wgmma still holds one stage when it starts on the next.
  double ahead = t.stages - (isWgmma && !p.isChain() ? 1.5 : 1);
  double fetches = p.isChain() ? barriers - 1 : 1;
  double waiting = fetches * gpu.memoryLatency / ahead *
                   std::max(0.0, 1 - ahead / (steps * fetches));
  // Latency varies, so some of it shows even where its mean is hidden.
  alone = std::max({alone, busy, waiting}) +
          kExposed * (waiting + std::min(alone, busy));

  // 3. An item adds its first fetch and its stores.
  double first = f.rings[kA].tiles == 1 ? f.rings[kA].tileBytes : 0;
  double ends = t.m * t.n * (kStoreWork + p.lastInstructions) / kInstructions +
                first / gpu.processorBytesPerCycle;
  double itemAlone =
      steps * alone +
      ends * std::max(1.0, kLoneWarpSlowdown * kSchedulers / warps) +
      (isWgmma ? 4 * kStepLatency : gpu.memoryLatency + step.feed);
  double rounds = p.ragged ? std::max(1.0, turns / f.resident)
                           : std::ceil(turns / f.resident);
  double processor =
      std::max(turns * (steps * busy + ends), rounds * itemAlone) +
      kExposed * rounds * itemAlone +
      (isWgmma ? gpu.memoryLatency + step.feed : 0);

  GpuCost cost;
  cost.items = std::ceil(items);
  cost.waves = items / (gpu.processors * f.resident);
  cost.multiplyAdds =
      double(p.batch) * p.m *
      (p.isChain() ? double(p.l) * (p.k + p.n) : double(p.k) * p.n);
  cost.peakMultiplyAdds = gpu.processors * getRate(p, t.engine, gpu);
  cost.bytesFromL2 = items * (steps * step.bytes + first);
  cost.bytesFromMemory = p.bytes;
  double chip =
      std::max(cost.bytesFromL2 / gpu.l2BytesPerCycle,
               p.bytes / (p.bytes > gpu.l2Bytes ? gpu.memoryBytesPerCycle
                                                : gpu.l2BytesPerCycle));
  cost.cycles = gpu.launchCycles + std::max(processor, chip) +
                kExposed * std::min(processor, chip);
  if (t.part)
    cost.cycles +=
        gpu.launchCycles + 2 * gpu.memoryLatency + parts * kStepLatency +
        2.0 * parts * p.batch * p.m * p.n * sizeof(float) / gpu.l2BytesPerCycle;
  return cost;
}
