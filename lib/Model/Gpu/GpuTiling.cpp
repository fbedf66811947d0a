//===- GpuTiling.cpp - What fits a multiprocessor -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Gpu.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace braid::model;
using llvm::divideCeilSigned;

/// Each of a multiprocessor's four schedulers has its own registers.
constexpr int64_t kSchedulers = 4, kSchedulerRegisters = 16384;
constexpr int64_t kMostRegisters = 255, kMostResident = 16;
/// The driver keeps this much shared memory for each block.
constexpr int64_t kReservedBytes = 1024;
constexpr int64_t kBarrierBytes = 8, kMostStages = 8;
/// The limits of one wgmma, and of a box of the copy engine.
constexpr int64_t kWidest = 256;
/// One wgmma must fit the registers that a thread has at the kernel's entry.
constexpr int64_t kWidestOfThreeGroups = 192;
constexpr int64_t kMostGroups = 3, kMostWarps = 8;
/// What each thread of two, and of three, warpgroups can have beside a
/// producer.
constexpr int64_t kGroupBudgets[] = {kMostRegisters, 232, 160};
/// Registers for addresses, counters and operands in flight.
constexpr int64_t kWgmmaSpare = 32, kMmaSpare = 64, kLoadSpare = 32;
/// A reduction is split only into parts of at least this many steps.
constexpr int64_t kFewestPartSteps = 2, kMostParts = 64;
constexpr int64_t kDynamicPart = 512;

int64_t Gpu::getCapability() const {
  int64_t capability = 0;
  llvm::StringRef(chip)
      .drop_until(llvm::isDigit)
      .consumeInteger(10, capability);
  return capability;
}

static int64_t roundUp(int64_t value, int64_t multiple) {
  return divideCeilSigned(value, multiple) * multiple;
}

static SharedRing layOut(int64_t parallel, int64_t summed, bool transposed,
                         int64_t tiles, Engine engine, int64_t elementBytes) {
  SharedRing ring;
  ring.tiles = tiles;
  ring.rows = transposed ? summed : parallel;
  ring.columns = transposed ? parallel : summed;
  if (engine == Engine::Wgmma) {
    ring.columns = roundUp(ring.columns, kPanelColumns);
    ring.pitch = kPanelColumns * elementBytes;
    ring.tileBytes = ring.rows * ring.columns * elementBytes;
    return ring;
  }
  // The padding spreads the rows that a warp reads at once over the banks.
  ring.pitch =
      ring.columns * elementBytes + (transposed && elementBytes > 2 ? 32 : 16);
  ring.tileBytes = ring.rows * ring.pitch;
  return ring;
}

static void layOutShared(const GpuProblem &p, const GpuTiling &t,
                         GpuFootprint &f) {
  bool isWgmma = t.engine == Engine::Wgmma;
  int64_t kSteps = p.knownK ? divideCeilSigned(p.k, t.k) : 0;
  auto ring = [&](GpuOperand operand, int64_t parallel, int64_t summed,
                  int64_t tiles) {
    f.rings[operand] = layOut(parallel, summed, p.operands[operand].transposed,
                              tiles, t.engine, p.elementBytes);
  };
  ring(kA, t.m, t.k, p.isChain() && kSteps == 1 ? 1 : t.stages);
  ring(kB, p.isChain() ? t.l : t.n, t.k, t.stages);
  if (p.isChain()) {
    // D is fetched with the first step over k, and kept until after the last.
    int64_t tiles =
        divideCeilSigned(t.stages - 1, std::max<int64_t>(kSteps, 1)) + 1;
    if (p.knownL && !isWgmma)
      tiles = std::min(tiles, divideCeilSigned(p.l, t.l));
    ring(kD, t.n, t.l, tiles);
    if (t.columnWarps > 1 || p.elementBytes > 2)
      f.middle = layOut(t.m, t.l, false, 1, t.engine, p.elementBytes);
  }
  for (SharedRing *each :
       {&f.rings[kA], &f.rings[kB], &f.rings[kD], &f.middle}) {
    each->offset = f.sharedBytes;
    f.sharedBytes += each->tiles * each->tileBytes;
  }
  f.barrierOffset = f.sharedBytes;
  if (isWgmma)
    f.sharedBytes += 2 * kNumGpuOperands * t.stages * kBarrierBytes;
}

GpuFootprint braid::model::getFootprint(const GpuProblem &p, const GpuTiling &t,
                                        const Gpu &gpu) {
  GpuFootprint f;
  layOutShared(p, t, f);
  int64_t warps = t.rowWarps * t.columnWarps, workers = warps * kWarpThreads;
  int64_t words = p.elementBytes == 8 ? 2 : 1;
  int64_t middle = words * t.m * t.l / workers;
  f.registers =
      words * t.m * t.n / workers + middle + (p.middleLoads ? kLoadSpare : 0);
  f.registerBudget = kMostRegisters;
  f.threads = workers;
  if (t.engine == Engine::Wgmma) {
    // One step's scores are computed while the last step's are multiplied.
    f.registers += middle / 2 + kWgmmaSpare;
    int64_t groups = std::min(warps / kGroupWarps, kMostGroups);
    f.registerBudget = kGroupBudgets[groups - 1];
    // Registers can only be handed over by a whole warpgroup.
    f.threads += groups == 1 ? kWarpThreads : kGroupWarps * kWarpThreads;
  } else {
    // Each copy that a thread makes in a step keeps an address.
    int64_t copied = t.k * (t.m + (p.isChain() ? t.l : t.n)) + t.l * t.n;
    f.registers +=
        words * kMmaSpare + 2 * copied * p.elementBytes / 16 / workers;
    // Rows of unknown length are copied in two ways, aligned and not.
    if (t.engine == Engine::Fma || !p.knownK)
      f.registers += kLoadSpare;
  }
  int64_t warpsByRegisters = kSchedulerRegisters /
                             (kWarpThreads * roundUp(f.registers, 8)) *
                             kSchedulers;
  f.resident = std::clamp<int64_t>(
      std::min(gpu.sharedBytesPerProcessor / (f.sharedBytes + kReservedBytes),
               warpsByRegisters * kWarpThreads / f.threads),
      1, kMostResident);
  if (t.engine == Engine::Wgmma && warps > kGroupWarps)
    f.resident = 1;
  return f;
}

static std::optional<std::string> findWgmmaFault(const GpuProblem &p,
                                                 const GpuTiling &t) {
  if (t.m % (kGroupWarps * kWarpRows) ||
      t.m > kMostGroups * kGroupWarps * kWarpRows)
    return "wgmma takes 64, 128 or 192 rows";
  if (std::max({t.n, t.l, t.k}) > kWidest)
    return "wgmma takes tiles of at most 256";
  if (t.rowWarps == kMostGroups * kGroupWarps &&
      std::max(t.n, t.l) > kWidestOfThreeGroups)
    return "with 192 rows, wgmma takes at most 192 columns";
  if (p.isChain() ? !p.knownK || t.k < p.k : t.k % kPanelColumns)
    return p.isChain() ? "wgmma takes the first reduction of a chain whole"
                       : "wgmma sums a multiple of 64 in each step";
  GpuOperand last = p.isChain() ? kD : kB;
  if ((p.operands[last].transposed && t.n % kPanelColumns) ||
      (p.isChain() && p.operands[kB].transposed && t.l % kPanelColumns))
    return "wgmma takes a multiple of 64 columns of an operand that is stored "
           "row by row";
  return std::nullopt;
}

std::optional<std::string> braid::model::findFault(const GpuProblem &p,
                                                   const GpuTiling &t,
                                                   const Gpu &gpu) {
  constexpr int64_t kLargestTile = 1024;
  if (t.stages < 2 || t.stages > kMostStages)
    return "a pipeline has from 2 to 8 stages";
  if (t.m < 1 || t.n < 1 || t.k < 1 || (p.isChain() && t.l < 1) ||
      std::max({t.m, t.n, t.k, t.l}) > kLargestTile)
    return "each loop needs a tile of at most 1024";
  if (t.engine == Engine::Wgmma) {
    if (std::optional<std::string> fault = findWgmmaFault(p, t))
      return fault;
  } else if (t.rowWarps < 1 || t.columnWarps < 1 || t.rowWarps > kMostWarps ||
             t.rowWarps * t.columnWarps > kMostWarps) {
    return "a block has from 1 to 8 warps";
  }
  if (t.m % (t.rowWarps * kWarpRows) || t.k % 16 ||
      t.n % (t.columnWarps * 16) || t.l % (t.columnWarps * 16))
    return "each warp takes a multiple of 16 of every loop";
  if (p.softmax && t.columnWarps > 1)
    return "a softmax needs its rows in one warp";
  if (t.part && !p.maySplit)
    return "a reduction within a ragged map cannot be split";
  if (t.part % (p.isChain() ? t.l : t.k))
    return "the parts of a reduction must be whole steps";
  GpuFootprint f = getFootprint(p, t, gpu);
  if (f.sharedBytes > gpu.sharedBytesPerBlock)
    return llvm::formatv(
        "its tiles take {0} bytes of shared memory, but a block has {1}",
        f.sharedBytes, gpu.sharedBytesPerBlock);
  if (f.registers > f.registerBudget)
    return llvm::formatv(
        "its tiles take about {0} registers, but a thread has {1}", f.registers,
        f.registerBudget);
  return std::nullopt;
}

/// `sizes` up to the first that covers `extent`, and the least multiple of
/// `unit` that does, if it is no larger than those.
static llvm::SmallVector<int64_t>
listSizes(std::initializer_list<int64_t> sizes, int64_t extent, int64_t unit) {
  llvm::SmallVector<int64_t> list;
  for (int64_t size : sizes) {
    if (size > roundUp(extent, unit))
      list.push_back(roundUp(extent, unit));
    list.push_back(size);
    if (size >= extent)
      break;
  }
  return list;
}

/// Adds `t`, and the splits of its reduction that could fill idle processors.
static void addSplits(const GpuProblem &p, GpuTiling t, const Gpu &gpu,
                      llvm::SmallVector<GpuTiling> &list) {
  list.push_back(t);
  int64_t items =
      p.batch * divideCeilSigned(p.m, t.m) * divideCeilSigned(p.n, t.n);
  if (!p.maySplit || items >= gpu.processors)
    return;
  int64_t step = p.isChain() ? t.l : t.k;
  if (!(p.isChain() ? p.knownL : p.knownK)) {
    // The parts' results take memory, so their number must grow slowly.
    t.part = roundUp(kDynamicPart, step);
    list.push_back(t);
    return;
  }
  int64_t steps = divideCeilSigned(p.isChain() ? p.l : p.k, step);
  for (int64_t parts = 2;
       parts <= kMostParts && parts * kFewestPartSteps <= steps; parts *= 2) {
    t.part = divideCeilSigned(steps, parts) * step;
    list.push_back(t);
  }
}

llvm::SmallVector<GpuTiling>
braid::model::listTilings(const GpuProblem &p, Engine engine, const Gpu &gpu) {
  bool isWgmma = engine == Engine::Wgmma;
  int64_t wholeK = roundUp(p.k, 16), rowBytes = 128;
  llvm::SmallVector<int64_t> ks = {kPanelColumns};
  if (!isWgmma)
    ks = listSizes({std::max<int64_t>(rowBytes / 2 / p.elementBytes, 16),
                    rowBytes / p.elementBytes},
                   p.k, 16);
  if (p.isChain() && p.knownK && isWgmma)
    ks = {wholeK};
  else if (p.isChain() && p.knownK && wholeK > ks.back())
    ks.push_back(wholeK);
  llvm::SmallVector<int64_t> ls = {0};
  if (p.isChain())
    ls = isWgmma ? listSizes({64, 128, 256}, p.l, 16)
                 : listSizes({16, 32, 64, 128, 256}, p.l, 16);

  llvm::SmallVector<GpuTiling> list;
  auto addStages = [&](GpuTiling t) {
    for (t.stages = 2; t.stages <= (isWgmma && !p.isChain() ? 6 : 4);
         ++t.stages)
      if (!findFault(p, t, gpu))
        addSplits(p, t, gpu, list);
  };
  auto addWarps = [&](GpuTiling t) {
    if (isWgmma) {
      t.rowWarps = t.m / kWarpRows;
      return addStages(t);
    }
    for (t.rowWarps = 1; t.rowWarps <= kMostWarps; t.rowWarps *= 2)
      for (t.columnWarps = 1; t.rowWarps * t.columnWarps <= kMostWarps;
           t.columnWarps *= 2)
        addStages(t);
  };
  for (int64_t m : isWgmma ? listSizes({64, 128, 192}, p.m, 64)
                           : listSizes({16, 32, 64, 128}, p.m, 16))
    for (int64_t n : isWgmma ? listSizes({64, 128, 192, 256}, p.n, 16)
                             : listSizes({16, 32, 64, 128, 256}, p.n, 16))
      for (int64_t k : ks)
        for (int64_t l : ls)
          addWarps({engine, m, n, k, l});
  return list;
}
