//===- Cost.cpp - How long a nest takes -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Model/Cost.h"

#include "../Core/Block.h"
#include "Traffic.h"

#include "llvm/ADT/STLExtras.h"

#include "../Gpu/GpuModel.h"
#include <cmath>
#include <queue>

using namespace braid::model;

namespace {

/// Vector instructions for each vector of an online softmax step, and of a
/// transposing copy.
constexpr double kSoftmaxInstructions = 13;
constexpr double kTransposeInstructions = 8;
/// Instructions that gather a row's lanes into one value.
constexpr double kReduceInstructions = 10;
/// What a row's last lanes are worth in instructions: no load can take its
/// value from a masked store that is under way.
constexpr double kMaskedTailInstructions = 200;
/// Instructions that find the elements of an indirect access.
constexpr double kLookupInstructions = 2;
/// Instructions for each lane of one whose elements are not neighbours.
constexpr double kGatherInstructions = 4;
/// Cycles to set up a step's addresses and leave its loops.
constexpr double kStepCycles = 25;
/// Cycles to fetch a work item and find its tiles.
constexpr double kItemCycles = 150;
/// For each doubling of a team of threads: nanoseconds to start and join it,
/// which a call does once, and to hand it a phase.
constexpr double kForkNanoseconds = 1100, kHandOutNanoseconds = 400;
/// Threads never run in step: one ends this much of an item after the others.
constexpr double kStraggling = 0.15;
/// The share of the arithmetic that adds to a phase which waits for memory.
constexpr double kUnhidden = 0.15;
/// With more items than this for each thread, their order no longer matters.
constexpr int64_t kManyItems = 16;

struct Work {
  double cycles = 0;
  double multiplyAdds = 0;

  void add(const Work &other, double times) {
    cycles += other.cycles * times;
    multiplyAdds += other.multiplyAdds * times;
  }
};

/// The time of steps whose operands are in the nearest cache.
class ComputeModel {
public:
  ComputeModel(const Chain &chain, const Schedule &schedule, const Nest &nest,
               const Machine &machine)
      : chain(chain), schedule(schedule), nest(nest), machine(machine),
        lanes(machine.vectorBytes / chain.element.bytes()) {}

  /// One of the `trips` iterations of a loop over `level`.
  Work sequence(llvm::ArrayRef<Step> steps, Block block, LoopId level = 0,
                int64_t trips = 1) const;

private:
  double vectors(const View &view, const Block &block) const;
  double sourceVectors(const Step &copy, const Block &block) const;
  double unmaskedShare(StageId softmax, const Block &block) const;
  Work loop(const Step &step, const Block &block) const;
  Work product(const Step &step, const Block &block) const;
  double pointwise(const Step &step, const Block &block, bool fused) const;

  const Chain &chain;
  const Schedule &schedule;
  const Nest &nest;
  const Machine &machine;
  int64_t lanes;
};

} // namespace

double ComputeModel::vectors(const View &view, const Block &block) const {
  const Index *along = findInnermost(chain, view.indices);
  double count = 1;
  for (const Index &index : view.indices)
    count *= ceilDiv(block.span(index), &index == along ? lanes : 1);
  return count;
}

/// The loads of a transposing `copy`. They run across the dimensions that stay
/// together, such as the channels and the sides of a filter.
double ComputeModel::sourceVectors(const Step &copy, const Block &block) const {
  const View &source = copy.inputs[0];
  llvm::ArrayRef<int64_t> sizes = nest.buffers[source.buffer].sizes;
  llvm::ArrayRef<int64_t> order = llvm::ArrayRef(copy.permutation).drop_back();
  auto dim = static_cast<int64_t>(order.size());
  int64_t run = block.span(source.indices[dim]);
  for (; dim > 1 && order[dim - 1] == dim && order[dim - 2] == dim - 1 &&
         block.span(source.indices[dim]) == sizes[dim];
       --dim)
    run *= block.span(source.indices[dim - 1]);
  double count = ceilDiv(run, lanes);
  for (const Index &index : llvm::ArrayRef(source.indices).take_front(dim))
    count *= block.span(index);
  return count;
}

/// The share of blocks that are not skipped. The model knows only that there is
/// a mask, and takes it for a triangle: half, and what straddles the diagonal.
double ComputeModel::unmaskedShare(StageId softmax, const Block &block) const {
  Block whole(chain);
  const Stage &stage = chain.stages[softmax];
  double keys = static_cast<double>(block.extent(stage.reductions[0])) /
                whole.extent(stage.reductions[0]);
  double queries = 1;
  for (LoopId loop : stage.loops)
    if (loop != stage.reductions[0] && whole.extent(loop) > 1)
      queries = static_cast<double>(block.extent(loop)) / whole.extent(loop);
  return std::min(1.0, (1 + keys + queries) / 2);
}

Work ComputeModel::loop(const Step &step, const Block &block) const {
  auto [id, size] = step.tile;
  int64_t extent = block.extent(id), trips = ceilDiv(extent, size);
  Work work;
  if (int64_t full = extent / size)
    work.add(sequence(step.body, block.with(id, size), id, trips), full);
  if (extent % size)
    work.add(sequence(step.body, block.with(id, extent % size), id, trips), 1);
  if (!step.skipIfMasked)
    return work;
  Work kept;
  kept.add(work, unmaskedShare(*step.skipIfMasked,
                               block.with(id, std::min(size, extent))));
  return kept;
}

Work ComputeModel::product(const Step &step, const Block &block) const {
  ProductShape shape(chain, schedule, nest, step, block, machine);
  Work work;
  work.multiplyAdds = static_cast<double>(shape.repeats) * shape.block.rows *
                      shape.block.columns * shape.block.depth;
  work.cycles =
      kStepCycles +
      shape.repeats * shape.kernel->price(shape.block, machine).cycles;
  if (step.accumulates)
    work.cycles += vectors(step.output, block) / machine.loadsPerCycle;
  if (step.inputs.size() > 2)
    work.cycles += 2 * vectors(step.output, block) / machine.fmasPerCycle;
  for (const Step &epilogue : step.body)
    work.cycles += pointwise(epilogue, block, /*fused=*/true);
  // Each of its ops is simple, and any unit takes it.
  for (const Step &map : step.decoding)
    work.cycles += vectors(map.output, block) *
                   chain.stages[map.stage].body.length /
                   machine.instructionsPerCycle;
  return work;
}

/// Any step but a product. A `fused` one works on a product's registers.
double ComputeModel::pointwise(const Step &step, const Block &block,
                               bool fused) const {
  double count = vectors(step.output, block);
  double instructions = 0, loads = step.inputs.size(), stores = 1;
  switch (step.kind) {
  case Step::Kind::Copy:
    if (!step.permutation.empty() &&
        step.permutation.back() + 1 !=
            std::ptrdiff_t(step.permutation.size())) {
      // A square of vectors is turned at a time, however little of it is used.
      count = std::max(count, sourceVectors(step, block));
      instructions = kTransposeInstructions;
      // Short rows that follow each other need only one wide load or store.
      for (const View *side : {&step.inputs[0], &step.output}) {
        int64_t width = block.span(side->indices.back());
        if (width > kLongestLoadStep || side->indices.size() < 2 ||
            width != allocatedSizes(chain, nest.buffers[side->buffer]).back())
          continue;
        count =
            vectors(side == &step.output ? step.inputs[0] : step.output, block);
        instructions = loads = width;
      }
    }
    break;
  case Step::Kind::Map: {
    const Stage &stage = chain.stages[step.stage];
    instructions = stage.instructions;
    const Index *along = findInnermost(chain, step.output.indices);
    for (const Access &input : stage.inputs) {
      if (!input.indirect)
        continue;
      std::optional<LoopId> loop = along ? along->asLoop() : std::nullopt;
      const Index *row = findInnermost(chain, input.indices);
      bool gathers = loop && row && input.moves(*loop) && !row->stepOf(*loop);
      instructions +=
          gathers ? kGatherInstructions * lanes : kLookupInstructions;
    }
    count *= stage.body.vectorizes ? 1 : lanes;
    break;
  }
  case Step::Kind::Reduce: {
    auto extentOf = [&](LoopId loop) { return block.extent(loop); };
    return kStepCycles +
           reduceCycles(chain, nest, step, step.lanes, extentOf, machine);
  }
  case Step::Kind::Softmax: {
    instructions = kSoftmaxInstructions;
    const Stage &stage = chain.stages[step.stage];
    // The statistics take an exponential of their own.
    double rows = vectors(step.inputs[0], block);
    if (step.output.indices.back().stepOf(stage.reductions[0])) {
      int64_t keys = block.extent(stage.reductions[0]);
      rows = count / ceilDiv(keys, lanes) *
             (1 + (2 * kReduceInstructions +
                   (keys % lanes ? kMaskedTailInstructions : 0)) /
                      kSoftmaxInstructions);
    }
    count += rows;
    break;
  }
  case Step::Kind::Rescale:
  case Step::Kind::Normalize:
  case Step::Kind::Merge:
    instructions = 2;
    loads = 2;
    break;
  case Step::Kind::ClearPadding:
    return kStepCycles;
  default:
    break;
  }
  if (fused)
    return count * instructions / machine.fmasPerCycle;
  return kStepCycles + count * std::max({instructions / machine.fmasPerCycle,
                                         loads / machine.loadsPerCycle,
                                         stores / machine.storesPerCycle});
}

Work ComputeModel::sequence(llvm::ArrayRef<Step> steps, Block block,
                            LoopId level, int64_t trips) const {
  Work work;
  for (const Step &step : steps) {
    switch (step.kind) {
    case Step::Kind::Place:
      break;
    case Step::Kind::Loop:
      work.add(loop(step, block), 1);
      break;
    case Step::Kind::Product:
      work.add(product(step, block), 1);
      break;
    case Step::Kind::Slide: {
      Block fresh = block.slid(step.tile.loop, level, trips);
      int64_t rows = block.extent(step.tile.loop);
      work.cycles += pointwise(step, block, false) *
                     (rows - fresh.extent(step.tile.loop)) / rows;
      block = fresh;
      break;
    }
    default:
      work.cycles += pointwise(step, block, /*fused=*/false);
    }
  }
  return work;
}

namespace {

/// The work items of a phase. They differ only in which of the parallel levels
/// are at their shorter, last tile.
class Items {
public:
  Items(const Chain &chain, const Phase &phase, const ComputeModel &compute)
      : phase(phase), compute(compute) {
    root = visit(0, Block(chain));
  }

  int64_t count() const { return nodes[root].count; }
  const Work &total() const { return nodes[root].work; }

  /// The busiest worker's cycles. As in the runtime, each starts on a range of
  /// its own and then helps with the next ranges.
  double longest(int64_t workers) const {
    if (!uneven || count() > kManyItems * workers)
      return total().cycles / count() * ceilDiv(count(), workers);
    llvm::SmallVector<double, 64> cycles;
    list(root, cycles);
    llvm::SmallVector<llvm::ArrayRef<double>, 16> ranges;
    using Load = std::pair<double, int64_t>;
    std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
    llvm::ArrayRef<double> rest = cycles;
    for (int64_t worker = 0; worker < workers; ++worker) {
      ranges.push_back(rest.take_front(ceilDiv(rest.size(), workers - worker)));
      rest = rest.drop_front(ranges.back().size());
      loads.push({0, worker});
    }
    double longest = 0;
    for (int64_t taken = 0; taken < count(); ++taken) {
      auto [load, range] = loads.top();
      loads.pop();
      while (ranges[range].empty())
        range = (range + 1) % workers;
      load += ranges[range].consume_front();
      loads.push({load, range});
      longest = std::max(longest, load);
    }
    return longest;
  }

private:
  /// One item, or `repeats` times the node `full` and then the node `last`.
  struct Node {
    Work work;
    int64_t count = 0;
    int64_t repeats = 0;
    std::optional<unsigned> full, last;
  };

  unsigned visit(unsigned level, const Block &block) {
    Node node;
    if (level == phase.parallel.size()) {
      node.work = compute.sequence(phase.steps, block);
      node.work.cycles += kItemCycles;
      node.count = 1;
    } else {
      auto [loop, size] = phase.parallel[level];
      int64_t extent = block.extent(loop);
      auto add = [&, loop = loop](int64_t size, int64_t times) {
        unsigned child = visit(level + 1, block.with(loop, size));
        node.work.add(nodes[child].work, times);
        node.count += nodes[child].count * times;
        return child;
      };
      node.repeats = extent / size;
      if (node.repeats)
        node.full = add(size, node.repeats);
      if (extent % size)
        node.last = add(extent % size, 1);
      uneven |= node.full && node.last;
    }
    nodes.push_back(node);
    return nodes.size() - 1;
  }

  void list(unsigned id, llvm::SmallVectorImpl<double> &cycles) const {
    const Node &node = nodes[id];
    for (int64_t i = 0; i < node.repeats; ++i)
      list(*node.full, cycles);
    if (node.last)
      list(*node.last, cycles);
    if (!node.full && !node.last)
      cycles.push_back(node.work.cycles);
  }

  const Phase &phase;
  const ComputeModel &compute;
  llvm::SmallVector<Node, 16> nodes;
  unsigned root;
  bool uneven = false;
};

} // namespace

Traffic &Traffic::operator+=(const Traffic &other) {
  for (unsigned level = 0; level < kMaxLevels; ++level) {
    filled[level] += other.filled[level];
    writtenBack[level] += other.writtenBack[level];
  }
  return *this;
}

Cost &Cost::operator+=(const Cost &other) {
  if (double both = workCycles + other.workCycles; both > 0)
    imbalance =
        (imbalance * workCycles + other.imbalance * other.workCycles) / both;
  if (other.workCycles > workCycles)
    items = other.items;
  traffic += other.traffic;
  multiplyAdds += other.multiplyAdds;
  cycles += other.cycles;
  workCycles += other.workCycles;
  scratchBytes = std::max(scratchBytes, other.scratchBytes);
  temporaryBytes = std::max(temporaryBytes, other.temporaryBytes);
  return *this;
}

static void addMemory(const Chain &chain, const Nest &nest, Cost &cost) {
  for (const Buffer &buffer : nest.buffers) {
    if (buffer.kind == Buffer::Kind::External)
      continue;
    double bytes = buffer.element.bytes();
    for (int64_t size : allocatedSizes(chain, buffer))
      bytes *= size;
    if (buffer.scratchSlabs)
      bytes *= buffer.scratchSlabs;
    else if (buffer.slabs)
      bytes *=
          ceilDiv(Block(chain).extent(buffer.slabs->loop), buffer.slabs->size);
    if (buffer.kind == Buffer::Kind::Scratch)
      cost.scratchBytes += bytes;
    else if (!buffer.tensor || !chain.tensors[*buffer.tensor].constant)
      cost.temporaryBytes += bytes;
  }
}

Cost braid::model::estimateCost(const Chain &chain, const Schedule &schedule,
                                const Nest &nest, const Machine &machine) {
  if (machine.gpu)
    return estimateGpuCost(chain, schedule, nest, *machine.gpu);
  ComputeModel compute(chain, schedule, nest, machine);
  int64_t threads = schedule.serial ? 1 : machine.threads;
  // A chain with no other operands around it is taken for the whole function.
  double wake = kHandOutNanoseconds + (chain.otherBytes ? 0 : kForkNanoseconds);
  Cost total;
  for (const Phase &phase : nest.phases) {
    if (phase.constant)
      continue;
    Items items(chain, phase, compute);
    int64_t workers = std::min(threads, items.count());
    PhaseTraffic moved =
        estimateTraffic(chain, schedule, nest, phase, workers, machine);
    double busiest = items.longest(workers) / items.total().cycles;

    Cost cost;
    cost.traffic = moved.traffic;
    cost.multiplyAdds = items.total().multiplyAdds;
    cost.items = items.count();
    cost.imbalance = std::max(0.0, busiest * threads - 1);
    cost.workCycles =
        std::max(items.total().cycles + moved.stallCycles,
                 moved.transferCycles + kUnhidden * items.total().cycles);
    cost.cycles =
        std::max(cost.workCycles * busiest,
                 moved.memoryBytes / machine.totalMemoryBytesPerCycle);
    if (workers > 1)
      cost.cycles += kStraggling * cost.workCycles / items.count() +
                     wake * machine.gigahertz * std::log2(workers);
    total += cost;
  }
  addMemory(chain, nest, total);
  return total;
}
