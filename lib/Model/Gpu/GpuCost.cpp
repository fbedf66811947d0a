//===- GpuCost.cpp - The time of a nest on a GPU --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A multiprocessor is bound by the busiest of its units if it holds enough
// blocks, and by the latency of one block's steps if not. The chip is bound by
// its busiest multiprocessor, by L2 or by memory.
//
//===----------------------------------------------------------------------===//

#include "GpuModel.h"

#include <cmath>

using namespace braid::model;
using Kind = Step::Kind;

/// What a multiprocessor does in a cycle, on every chip since sm_80.
constexpr double kSharedBytes = 128, kInstructions = 128, kExponentials = 16;
constexpr double kSchedulers = 4;
/// mma.sync issues no faster on Hopper than this.
constexpr double kMostMmaFmas = 1280;
/// Instructions for an element of a softmax, for a 16-byte copy, for finding a
/// window's row, for an element that is copied or loaded alone, and for one
/// that is stored: by its thread, or through the copy engine.
constexpr double kSoftmaxWork = 5, kCopyWork = 6, kWindowWork = 10,
                 kGatherWork = 16, kStoreWork = 5, kStagedWork = 2;
/// A warp's instructions around each product, and for the rows of a softmax, as
/// counted in machine code.
constexpr double kProductOverhead = 25, kSoftmaxOverhead = 50;
/// For the blocks of a cluster to start together, and to end so.
constexpr double kClusterCycles = 1000;
/// From a barrier to the first result of a product.
constexpr double kStepLatency = 120;
/// A warp that is alone on its scheduler waits for its own results.
constexpr double kLoneWarpSlowdown = 1.5;
/// The share of a kernel's lesser bounds that its greatest does not hide.
constexpr double kExposed = 0.1;
/// The segments that a batch is taken to have, as its size is run-time data.
constexpr double kTypicalSegments = 64;

double braid::model::getGpuRate(Engine engine, Element sums, const Gpu &gpu) {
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
  return gpu.fmasPerCycle * 4 / sums.bytes();
}

namespace {
/// Adds up what one item of a phase asks of each unit.
struct ItemCost {
  void add(llvm::ArrayRef<Step> steps, const Block &within, double times);
  void addLoop(const Step &loop, const Block &within, double times);
  void addProduct(const Step &step, double times);
  void addFetch(const Step &step, double times);
  double countWork(const Step &step, const Block &within);
  double countElements(const View &view, const Block &within) const;
  double countTiles(Tile tile, int64_t extent) const {
    // Segments are as long as their typical length only on average.
    return chain.perSegment && chain.loops[tile.loop].typical && tile.size > 1
               ? std::max(1.0, double(extent) / tile.size + 0.5)
               : ceilDiv(extent, tile.size);
  }

  const Chain &chain;
  const Schedule &schedule;
  const Nest &nest;
  const ThreadBlock &block;
  const Gpu &gpu;
  /// Cycles. `ends` are the scalar ones after the last product.
  double tensor = 0, shared = 0, scalar = 0, ends = 0, exponentials = 0;
  /// Cycles of waiting for memory: that other steps can hide, and not.
  double waiting = 0, stalls = 0;
  double barriers = 0, products = 0;
  double bytes = 0, bytesFromL2 = 0;
};
} // namespace

double ItemCost::countElements(const View &view, const Block &within) const {
  const Buffer &buffer = nest.buffers[view.buffer];
  if (buffer.residence.space == Residence::Space::Matrix)
    return countPaddedRows(buffer, block.rowWarps) * buffer.sizes.back();
  double elements = 1;
  for (const Index &index : view.indices)
    elements *= within.span(index);
  return elements;
}

void ItemCost::addLoop(const Step &loop, const Block &within, double times) {
  int64_t extent = within.extent(loop.tile.loop);
  double trips = countTiles(loop.tile, extent);
  if (loop.skipIfMasked) {
    int64_t rows = 1, allRows = 1;
    for (LoopId own : chain.stages[*loop.skipIfMasked].loops)
      if (own != loop.tile.loop && within.extent(own) > rows)
        std::tie(rows, allRows) =
            std::pair(within.extent(own), chain.loops[own].extent);
    if (allRows > rows)
      trips = std::min(trips, (trips + double(rows) / loop.tile.size) / 2);
  }
  add(loop.body, within.with(loop.tile.loop, std::min(extent, loop.tile.size)),
      times * trips);

  int64_t ring = 0;
  for (const Step &step : loop.body) {
    if (isFetch(nest, step))
      ring = nest.buffers[step.output.buffer].residence.ring;
    if (step.kind == Kind::Merge)
      stalls += times * trips * kStepLatency;
  }
  if (ring < 2)
    return;
  // wgmma still holds one stage when it starts on the next.
  bool holdsStage =
      block.hasProducer && llvm::count_if(loop.body, [](const Step &step) {
                             return step.kind == Kind::Product;
                           }) == 1;
  double ahead = ring - (holdsStage ? 1.5 : 1);
  // A loop that is all of another's body goes on where it left off.
  double entries = times * (schedule.products.size() > 1);
  waiting += gpu.memoryLatency / ahead * std::max(0.0, times * trips - ahead);
  if (!block.hasProducer) {
    barriers += times * trips;
    stalls += std::max(entries - 1, 0.0) * gpu.memoryLatency;
  }
}

void ItemCost::addProduct(const Step &step, double times) {
  const Buffer &sums = nest.buffers[step.output.buffer];
  const Stage &stage = chain.stages[step.stage];
  double rows = countPaddedRows(sums, block.rowWarps),
         columns = sums.sizes.back();
  bool isRight =
      llvm::is_contained(step.inputs[1].indices, step.output.indices.back());
  const Buffer &lhs = nest.buffers[step.inputs[!isRight].buffer],
               &rhs = nest.buffers[step.inputs[isRight].buffer];
  double depth = 1;
  for (LoopId loop : stage.reductions) {
    int64_t size = 1;
    for (const Buffer *factor : {&lhs, &rhs})
      for (auto [index, own] : llvm::zip_equal(factor->dims, factor->sizes))
        size = index.asLoop() == loop ? own : size;
    depth *= size;
  }
  tensor += times * rows * columns * depth /
            getGpuRate(step.engine, chain.element, gpu);
  double readers = step.engine == Engine::Wgmma
                       ? rows / (kGroupWarps * kWarpRows)
                       : block.rowWarps;
  double read = columns * readers * rhs.element.bytes();
  if (!lhs.residence.inRegisters())
    read += rows * block.columnWarps * lhs.element.bytes();
  shared += times * read * depth / kSharedBytes;
  products += times;
  scalar += times * kProductOverhead * block.rowWarps * block.columnWarps /
            kSchedulers;
  ends = 0;
}

void ItemCost::addFetch(const Step &step, double times) {
  const Buffer &tile = nest.buffers[step.output.buffer];
  const Buffer &source = nest.buffers[step.inputs[0].buffer];
  double elements = llvm::product_of(tile.sizes),
         own = times * elements * tile.element.bytes();
  bytes += own;
  bytesFromL2 += tile.residence.multicast ? own / 2 : own;
  shared += own / kSharedBytes / (block.hasProducer ? 2 : 1);
  if (block.hasProducer)
    return;
  bool gathers = !readsAlongRows(step) || tile.element != source.element ||
                 !tile.dims.back().asLoop() ||
                 (source.sizes.back() != kDynamic &&
                  source.sizes.back() * tile.element.bytes() % 4);
  bool isBox =
      llvm::count_if(tile.sizes, [](int64_t size) { return size > 1; }) > 2;
  scalar += (gathers ? times * elements * kGatherWork
                     : own / kVectorBytes * (kCopyWork + isBox * kWindowWork)) /
            kInstructions;
}

/// The instructions of a step that is neither a product nor a fetch.
double ItemCost::countWork(const Step &step, const Block &within) {
  const Stage &stage = chain.stages[step.stage];
  const Buffer &out = nest.buffers[step.output.buffer];
  double elements = countElements(step.output, within), each = 1;
  switch (step.kind) {
  case Kind::Copy:
    if (out.kind != Buffer::Kind::Scratch)
      each = !readsAlongRows(step) ? kGatherWork
             : block.staging       ? kStagedWork
                                   : kStoreWork;
    else
      each = out.residence.inRegisters() ? 0.5 : 2;
    break;
  case Kind::Reduce:
    for (LoopId loop : stage.reductions)
      elements *= within.extent(loop);
    [[fallthrough]];
  case Kind::Map:
    each = stage.instructions;
    // Scales and masks mostly fold into a softmax.
    if (step.stage < chain.root() &&
        chain.stages[step.stage + 1].kind == Stage::Kind::Softmax)
      each =
          std::max(0.0, each - (chain.stages[step.stage + 1].masked ? 6 : 2));
    for (const View &input : step.inputs)
      if (!nest.buffers[input.buffer].residence.inRegisters())
        each +=
            !schedule.products.empty() &&
                    nest.buffers[input.buffer].kind != Buffer::Kind::Scratch &&
                    countElements(input, within) > 2 * kWidestBox
                ? kGatherWork
                : 1;
    break;
  case Kind::Softmax:
    each = kSoftmaxWork +
           kSoftmaxOverhead * kWarpThreads / kWarpRows / out.sizes.back();
    break;
  case Kind::ClearTail:
  case Kind::ClearPadding:
    each = kExposed;
    break;
  default:
    break;
  }
  return elements * each;
}

void ItemCost::add(llvm::ArrayRef<Step> steps, const Block &within,
                   double times) {
  for (const Step &step : steps) {
    if (step.kind == Kind::Loop) {
      addLoop(step, within, times);
    } else if (step.kind == Kind::Product) {
      addProduct(step, times);
    } else if (isFetch(nest, step)) {
      addFetch(step, times);
    } else if (step.kind != Kind::Place) {
      double cycles = times * countWork(step, within) / kInstructions;
      scalar += cycles;
      ends += times <= 1 ? cycles : 0;
      const Buffer &out = nest.buffers[step.output.buffer];
      if (step.kind == Kind::Softmax)
        exponentials +=
            times * countElements(step.output, within) / kExponentials;
      if (out.kind == Buffer::Kind::Scratch && !out.residence.inRegisters() &&
          step.kind != Kind::ClearTail) {
        barriers += times;
        if (step.kind != Kind::ClearPadding)
          shared += times * countElements(step.output, within) *
                    out.element.bytes() / kSharedBytes;
      }
    }
  }
}

/// The cycles of the busiest multiprocessor, which runs `turns` items.
static double timeProcessor(const ItemCost &item, double turns,
                            bool alternates) {
  const ThreadBlock &block = item.block;
  const Gpu &gpu = item.gpu;
  bool isWgmma =
      item.schedule.block.engine == Engine::Wgmma && item.products > 0;
  double warps = block.rowWarps * block.columnWarps;
  double slowdown = std::max(1.0, kLoneWarpSlowdown * kSchedulers / warps);
  double scalar = std::max(item.scalar - item.ends, item.exponentials);
  double feed = item.bytes / gpu.processorBytesPerCycle;

  // 1. An item's steps among others, and alone.
  // The warpgroups of a block take turns at the tensor cores, but blocks do
  // not.
  double products = std::max(item.tensor, item.shared);
  bool takesTurns = block.hasProducer && (warps > kGroupWarps || alternates);
  double busy = std::max({products + (takesTurns ? 2 * kExposed : 0.5) * scalar,
                          scalar, feed}) +
                kExposed * (std::min(item.tensor, item.shared) +
                            (block.hasProducer ? feed : 0));
  double alone;
  if (isWgmma) // Each warpgroup waits for its product, and then goes on.
    alone = (products + kLoneWarpSlowdown * scalar) * kGroupWarps / warps +
            (block.hasProducer && item.schedule.products.size() == 1
                 ? 0
                 : item.products / 2 * kStepLatency);
  else
    alone = (item.tensor + scalar) * slowdown + item.shared / 2 +
            item.products / 2 * kStepLatency;
  if (isWgmma && !block.hasProducer)
    alone =
        products + kLoneWarpSlowdown * scalar + item.products * kStepLatency;
  alone += item.barriers * kStepLatency + item.stalls;
  // Latency varies, so some of it shows even where its mean is hidden.
  alone = std::max({alone, busy, item.waiting}) +
          kExposed * (item.waiting + std::min(alone, busy));

  // 2. It adds its first fetch and its results, which others may overlap.
  double first = gpu.memoryLatency + feed / std::max(item.products, 1.0);
  alone +=
      item.ends * slowdown + (block.hasProducer ? 4 * kStepLatency : first);
  double teams = block.resident * (alternates ? 2 : 1);
  double together = busy + item.ends;
  if (block.hasProducer && teams > 1 && turns > 1)
    together = std::max(busy, scalar + item.ends) +
               2 * kExposed * std::min(busy, item.ends);
  double rounds = item.chain.perSegment ? std::max(1.0, turns / teams)
                                        : std::ceil(turns / teams);
  return std::max(turns * together, rounds * alone) +
         kExposed * rounds * alone + (block.hasProducer ? first : 0);
}

Cost braid::model::estimateGpuCost(const Chain &chain, const Schedule &schedule,
                                   const Nest &nest, const Gpu &gpu,
                                   double copies) {
  copies *= chain.perSegment ? kTypicalSegments : 1;
  Cost cost;
  Block whole(chain);
  double &fromL2 = cost.traffic.filled[0], &fromMemory = cost.traffic.filled[1];
  for (auto [id, tensor] : llvm::enumerate(chain.tensors))
    if (!tensor.producer || llvm::is_contained(chain.results, id))
      fromMemory += (chain.perSegment ? kTypicalSegments : 1) *
                    tensor.element.bytes() *
                    llvm::product_of(tensor.shape, 1.0);
  for (StageId id : chain.products()) {
    double terms = copies;
    for (LoopId loop : llvm::concat<const LoopId>(chain.stages[id].loops,
                                                  chain.stages[id].reductions))
      terms *= whole.extent(loop);
    cost.multiplyAdds += terms;
  }

  for (const Phase &phase : nest.phases) {
    ItemCost item{chain, schedule, nest, phase.block, gpu};
    Block block = whole;
    double items = copies;
    for (Tile tile : phase.parallel) {
      items *= item.countTiles(tile, whole.extent(tile.loop));
      block =
          block.with(tile.loop, std::min(tile.size, whole.extent(tile.loop)));
    }
    item.add(phase.steps, block, 1);
    double turns = chain.perSegment ? items / gpu.processors + 0.5
                                    : std::ceil(items / gpu.processors);
    double processor = timeProcessor(
        item, turns, item.products > 0 && schedule.block.alternates);
    double chip = items * item.bytesFromL2 / gpu.l2BytesPerCycle;
    if (&phase == &nest.phases.front()) {
      cost.items = std::ceil(items);
      cost.cycles += schedule.block.cluster > 1 ? kClusterCycles : 0;
      cost.scratchBytes = phase.block.sharedBytes;
      fromL2 = items * item.bytesFromL2;
      chip = std::max(chip, fromMemory / (fromMemory > gpu.l2Bytes
                                              ? gpu.memoryBytesPerCycle
                                              : gpu.l2BytesPerCycle));
    } else {
      // The parts of a sum go to L2 and back.
      const Phase &parts = nest.phases.front();
      double sums = cost.items * chain.element.bytes();
      for (LoopId loop : chain.stages.back().loops) {
        const Tile *tile = llvm::find_if(
            parts.parallel, [&](Tile own) { return own.loop == loop; });
        sums *= std::min(whole.extent(loop),
                         tile == parts.parallel.end() ? INT64_MAX : tile->size);
      }
      chip = 2 * sums / gpu.l2BytesPerCycle;
    }
    cost.cycles += gpu.launchCycles + std::max(processor, chip) +
                   kExposed * std::min(processor, chip);
  }
  return cost;
}
