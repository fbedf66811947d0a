//===- Traffic.cpp - Data movement at every cache level -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Traffic.h"

#include "Waits.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>
#include <numeric>

using namespace braid::model;

namespace {
/// Addresses agree with their cache set only within a page, which may be a huge
/// one for large arrays.
constexpr int64_t kPageBytes = 2 << 20;
/// Beyond the first cache, small pages land in the sets at random, so that some
/// overflow this much sooner.
constexpr double kScatteredCrowding = 1.5;
/// The runs that a prefetcher can follow at once.
constexpr double kStreams = 16;
/// The lines that are waited for at the start of a piece of a row.
constexpr double kLateLines = 4;

/// The time of a transfer that is asked for a block ahead, against one that is
/// left to the hardware's prefetcher.
constexpr double kFetchedAhead = 0.7;

/// What a part of the nest does with one buffer.
struct Use {
  const View *view;
  Footprint footprint;
  /// Bytes of any buffer that are touched before a line's first use here, and
  /// after its last.
  double head = 0, tail = 0;
  bool written = false;
  /// Those of the first step to use it.
  Waits waits = {};
  /// Whether a product reads it in one pass and fetches it a block ahead.
  bool fetchedAhead = false;
  /// Whether a scratch buffer is moved here, so that the loops outside come
  /// back to the same bytes.
  bool placed = false;
  /// Reuses within the part that miss; first uses are left to the parts around.
  PerLevel filled = {}, writtenBack = {};
  double stallCycles = 0;
  /// The part of those for which main memory stands idle.
  double idleCycles = 0;

  void addMisses(const Use &other) {
    for (unsigned level = 0; level < kMaxLevels; ++level) {
      filled[level] += other.filled[level];
      writtenBack[level] += other.writtenBack[level];
    }
    stallCycles += other.stallCycles;
    idleCycles += other.idleCycles;
  }
  void repeatMisses(double times) {
    for (unsigned level = 0; level < kMaxLevels; ++level) {
      filled[level] *= times;
      writtenBack[level] *= times;
    }
    stallCycles *= times;
    idleCycles *= times;
  }
};

struct Subtree {
  llvm::SmallVector<Use, 8> uses;
  double bytes = 0;
};

class TrafficModel {
public:
  TrafficModel(const Chain &chain, const Schedule &schedule, const Nest &nest,
               int64_t workers, const Machine &machine);
  PhaseTraffic run(const Phase &phase) const;

private:
  Footprint footprint(const View &view, const Block &block) const;
  bool moves(LoopId loop, const Index &index) const;
  bool moves(LoopId loop, const View &view) const;
  double lost(const Use &use, const Cache &cache, double distance,
              llvm::ArrayRef<Use> neighbours, double scatter) const;
  void charge(Use &use, double bytes, double distance,
              llvm::ArrayRef<Use> neighbours = {},
              unsigned coldLevels = 0) const;
  void repeat(Subtree &part, Tile tile, const Block &block) const;
  bool coincide(const View &a, const View &b, const Block &block) const;
  void append(Subtree &sequence, const Subtree &next, const Block &block) const;
  bool fetchesNextBlock(const View &view, const Block &block) const;
  Subtree leaf(const Step &step, const Block &block) const;
  Subtree product(const Step &step, const Block &block, Tile level) const;
  Subtree sequence(llvm::ArrayRef<Step> steps, Block block, Tile level,
                   int64_t trips) const;

  const Chain &chain;
  const Schedule &schedule;
  const Nest &nest;
  const Machine &machine;
  int64_t workers;
  unsigned levels;
  llvm::SmallVector<llvm::SmallVector<int64_t, 4>, 16> sizes;
  /// What a byte costs for missing each level, beyond missing the one above.
  PerLevel cyclesPerByte = {};
};

} // namespace

TrafficModel::TrafficModel(const Chain &chain, const Schedule &schedule,
                           const Nest &nest, int64_t workers,
                           const Machine &machine)
    : chain(chain), schedule(schedule), nest(nest), machine(machine),
      workers(workers),
      levels(std::min<unsigned>(machine.caches.size(), kMaxLevels)) {
  for (const Buffer &buffer : nest.buffers)
    sizes.push_back(allocatedSizes(chain, buffer));
  // Rows that are gathered from pages move as if they lay in one.
  for (const Stage &stage : chain.stages)
    for (const Access &table : stage.inputs)
      for (auto [buffer, own] : llvm::zip_equal(nest.buffers, sizes))
        if (stage.decodes && table.indirect && buffer.tensor == table.tensor &&
            own.size() > stage.loops.size())
          for (auto [size, index] : llvm::zip_equal(own, table.indices))
            size = std::max(size, Block(chain).span(index));
  double above = 0;
  for (unsigned level = 0; level < levels; ++level) {
    double rate = level + 1 < levels ? machine.caches[level + 1].bytesPerCycle
                                     : machine.memoryBytesPerCycle;
    cyclesPerByte[level] = std::max(0.0, 1 / rate - above);
    above += cyclesPerByte[level];
  }
}

Footprint TrafficModel::footprint(const View &view, const Block &block) const {
  const Buffer &buffer = nest.buffers[view.buffer];
  llvm::ArrayRef<int64_t> shape = sizes[view.buffer];
  int64_t line = machine.lineBytes;
  int64_t run = buffer.element.bytes(), stride = run;
  // What the starts of all runs are multiples of, within a page.
  int64_t period = kPageBytes, pitch = 0;
  double runs = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    const Index &index = view.indices[dim];
    int64_t span = std::min(block.span(index), shape[dim]);
    int64_t count = std::min(block.count(index), span);
    if (runs == 1 && run == stride && (count == span || stride < line)) {
      run *= span;
    } else if (count > 1) {
      pitch = pitch ? pitch : stride;
      runs *= count;
      period = std::min(period, stride & -stride);
    }
    stride *= shape[dim];
  }
  // Tiles start a run apart, so on average they straddle lines like this.
  double runBytes = run + line - std::gcd(std::gcd(run, period), line);
  double bytes = std::min<double>(runs * runBytes, stride + line);
  if (buffer.slabs)
    bytes *= ceilDiv(block.extent(buffer.slabs->loop), buffer.slabs->size);
  return {bytes, runBytes, runs > 1 ? period : runBytes, runBytes, pitch};
}

bool TrafficModel::moves(LoopId loop, const Index &index) const {
  return llvm::any_of(index.terms, [&](Index::Term term) {
    const std::optional<Index> &window = chain.loops[term.loop].window;
    return term.loop == loop || (window && moves(loop, *window));
  });
}

bool TrafficModel::moves(LoopId loop, const View &view) const {
  const std::optional<Tile> &slabs = nest.buffers[view.buffer].slabs;
  return (slabs && slabs->loop == loop) ||
         llvm::any_of(view.indices,
                      [&](const Index &index) { return moves(loop, index); });
}

/// The cores among which the capacity of `cache` is divided.
static int64_t countSharers(const Cache &cache, int64_t workers) {
  return cache.shared ? std::min(std::max(workers, kLeastSharers), cache.cores)
                      : 1;
}

/// The share of `use` that `cache` has lost after `distance` bytes were
/// touched, those of `neighbours` among them. `scatter` scales its own
/// crowding.
double TrafficModel::lost(const Use &use, const Cache &cache, double distance,
                          llvm::ArrayRef<Use> neighbours,
                          double scatter) const {
  double capacity =
      static_cast<double>(cache.bytes) / countSharers(cache, workers);
  // A neighbour that overflows its few sets leaves the others alone.
  double spared = 1;
  for (const Use &other : neighbours) {
    double share = reach(other.footprint, cache);
    if (&other == &use || share == 1 ||
        other.footprint.bytes < share * capacity)
      continue;
    spared *= 1 - share;
    distance = std::max(0.0, distance - other.footprint.bytes);
  }
  double crowding = std::min(use.footprint.bytes, distance) *
                    (1 / reach(use.footprint, cache) - 1) * scatter;
  // Sets fill unevenly, so misses begin early and a few lines survive late.
  double excess = ((distance + crowding) / capacity - 1) * cache.ways;
  return 1 - spared * (1 - std::clamp((excess + 1) / 3, 0.0, 1.0));
}

/// Counts `bytes` that are used again after `distance` others were touched, and
/// that the first `coldLevels` caches lack in any case.
void TrafficModel::charge(Use &use, double bytes, double distance,
                          llvm::ArrayRef<Use> neighbours,
                          unsigned coldLevels) const {
  const Footprint &own = use.footprint;
  // Traffic is counted for contiguous memory, and time for scattered pages.
  double missed = 1, awaited = 1;
  for (unsigned level = 0; level < levels; ++level) {
    const Cache &cache = machine.caches[level];
    if (level >= coldLevels) {
      double share = lost(use, cache, distance, neighbours, 1);
      missed = std::min(missed, share);
      if (level && !cache.shared)
        share = lost(use, cache, distance * kScatteredCrowding, neighbours,
                     kScatteredCrowding);
      else if (level && reach(own, cache) < 1)
        share = lost(use, cache, distance, neighbours, kScatteredCrowding);
      awaited = std::min(awaited, share);
      if (awaited <= 0)
        return;
    }
    use.filled[level] += bytes * missed;
    if (use.written)
      use.writtenBack[level] += bytes * missed;
    if (level && use.fetchedAhead)
      continue;
    double cycles = bytes * awaited * cyclesPerByte[level];
    double late = cycles * use.waits.lateness(own, level, machine);
    // Nothing depends on the first write of a line, so many wait together.
    if (level + 1 == levels && !(coldLevels && use.written))
      use.idleCycles += late;
    use.stallCycles += cycles * use.waits.exposed[level] + late;
  }
}

/// Turns `part`, a full tile's body, into the loop that covers `block` with it.
void TrafficModel::repeat(Subtree &part, Tile tile, const Block &block) const {
  int64_t extent = block.extent(tile.loop);
  if (extent <= tile.size)
    return;
  llvm::SmallVector<Footprint, 8> wholes;
  for (Use &use : part.uses) {
    bool moved = moves(tile.loop, *use.view);
    // A short last tile has fewer misses within it, but still reads all of
    // what the loop does not move.
    double work = static_cast<double>(extent) / tile.size;
    double trips = moved ? work : std::ceil(work);
    Footprint whole =
        moved && !use.placed ? footprint(*use.view, block) : use.footprint;
    use.repeatMisses(work);
    if (double again = use.footprint.bytes * trips - whole.bytes; again > 0)
      charge(use, again, std::min(use.head + use.tail, part.bytes), part.uses);
    wholes.push_back(whole);
  }
  double total = 0;
  llvm::SmallVector<bool, 16> grows;
  for (auto [use, whole] : llvm::zip_equal(part.uses, wholes)) {
    grows.push_back(whole.bytes > use.footprint.bytes);
    if (grows.back()) {
      // A prefetcher follows the runs in the order in which they are read.
      if (use.footprint.bytes > kStreams * use.footprint.streamBytes) {
        whole.streamBytes = use.footprint.streamBytes;
        whole.pitch = use.footprint.pitch;
      }
      use.footprint = whole;
    }
    total += use.footprint.bytes;
  }
  for (auto [use, grown] : llvm::zip(part.uses, grows)) {
    if (grown) {
      use.head += (total - part.bytes) / 2;
      use.tail += (total - part.bytes) / 2;
    }
  }
  part.bytes = total;
}

/// Whether two views cover the same part of the same buffer, as the input of
/// two sibling products does although each has its own loops.
bool TrafficModel::coincide(const View &a, const View &b,
                            const Block &block) const {
  if (a.buffer != b.buffer)
    return false;
  if (nest.buffers[a.buffer].kind != Buffer::Kind::External)
    return true;
  for (auto [one, other, size] :
       llvm::zip(a.indices, b.indices, sizes[a.buffer]))
    if (!(one == other) && std::min(block.span(one), block.span(other)) < size)
      return false;
  return true;
}

void TrafficModel::append(Subtree &sequence, const Subtree &next,
                          const Block &block) const {
  auto find = [&](const Use &use) {
    return llvm::find_if(sequence.uses, [&](const Use &old) {
      return coincide(*old.view, *use.view, block);
    });
  };
  double total = sequence.bytes;
  for (const Use &use : next.uses) {
    Use *old = find(use);
    double known = old == sequence.uses.end() ? 0 : old->footprint.bytes;
    total += std::max(0.0, use.footprint.bytes - known);
  }
  for (Use &old : sequence.uses)
    old.tail += next.bytes;
  for (Use use : next.uses) {
    Use *old = find(use);
    if (old == sequence.uses.end()) {
      use.head = std::min(use.head + sequence.bytes, total);
      sequence.uses.push_back(use);
      continue;
    }
    charge(use, std::min(old->footprint.bytes, use.footprint.bytes),
           std::clamp(old->tail - next.bytes + use.head, 0.0, total));
    old->addMisses(use);
    old->tail = use.tail;
    old->written |= use.written;
    old->placed |= use.placed;
    if (use.footprint.bytes > old->footprint.bytes) {
      old->footprint = use.footprint;
      old->view = use.view;
    }
  }
  for (Use &use : sequence.uses)
    use.tail = std::min(use.tail, total);
  sequence.bytes = total;
}

bool TrafficModel::fetchesNextBlock(const View &view,
                                    const Block &block) const {
  Footprint rows = footprint(view, block);
  return !rows.pitch && !machine.caches.empty() &&
         rows.bytes <= machine.caches.front().bytes;
}

Subtree TrafficModel::leaf(const Step &step, const Block &block) const {
  Subtree part;
  auto add = [&](const View &view, bool written) {
    Use &use = part.uses.emplace_back(Use{&view, footprint(view, block)});
    use.written = written;
    use.waits = Waits::elsewhere(machine);
    use.fetchedAhead = step.streamed && &view == &step.inputs[*step.streamed] &&
                       !step.streamsRows &&
                       nest.buffers[view.buffer].kind == Buffer::Kind::External;
    part.bytes += use.footprint.bytes;
  };
  // The scale of a product is a row of statistics, which has just been made.
  for (const View &input :
       llvm::ArrayRef(step.inputs)
           .take_front(step.kind == Step::Kind::Product ? 2
                                                        : step.inputs.size()))
    if (!step.decoding.empty() && input == step.decoding[0].output)
      for (const View &codes : step.decoding[0].inputs) {
        add(codes, false);
        // As of any operand, the next rows are fetched if the block is small.
        Use &use = part.uses.back();
        use.fetchedAhead = !chain.stages[step.decoding[0].stage].gathers() ||
                           fetchesNextBlock(codes, block);
      }
    else if (input.buffer != step.output.buffer)
      add(input, false);
  add(step.output, true);
  for (Use &use : part.uses)
    use.head = use.tail = part.bytes / 2;
  return part;
}

/// A product is itself a nest: other parallel loops, panels of vectors, then
/// register tiles, each of which runs all the reductions.
Subtree TrafficModel::product(const Step &step, const Block &block,
                              Tile level) const {
  ProductShape shape(chain, schedule, nest, step, block, machine);
  const ProductSchedule &own = *shape.schedule;
  auto [cycles, registers] = shape.kernel->price(shape.block, machine);
  llvm::SmallVector<Tile, 6> tiles;
  for (LoopId loop : chain.stages[step.stage].loops)
    if (loop != own.lanes && loop != own.rows && loop != shape.columns &&
        loop != shape.outerRows && block.extent(loop) > 1)
      tiles.push_back({loop, 1});
  if (shape.columns)
    tiles.push_back({*shape.columns, registers.vectors});
  if (!shape.block.dot)
    tiles.push_back({own.lanes, registers.vectors * shape.block.lanes});
  if (shape.outerRows)
    tiles.push_back(
        {*shape.outerRows,
         std::max<int64_t>(registers.rows / block.extent(*own.rows), 1)});
  if (own.rows)
    tiles.push_back({*own.rows, registers.rows});
  // An operand that lies along an outer loop of the sum, as a filter may, has
  // each of its lines read again by every iteration of that loop.
  llvm::ArrayRef<LoopId> sum = chain.stages[step.stage].reductions;
  if (!shape.block.dot &&
      llvm::any_of(
          llvm::ArrayRef(step.inputs).take_front(2), [&](const View &input) {
            return !input.indices.empty() && moves(sum.back(), input) &&
                   !input.indices.back().stepOf(own.lanes) &&
                   llvm::any_of(sum.drop_back(), [&](LoopId loop) {
                     return input.indices.back().asLoop() == loop;
                   });
          }))
    for (LoopId loop : sum.drop_back())
      tiles.push_back({loop, 1});

  llvm::SmallVector<Block, 7> blocks = {block};
  for (Tile tile : tiles)
    blocks.push_back(blocks.back().with(
        tile.loop, std::min(tile.size, block.extent(tile.loop))));
  Subtree part = leaf(step, blocks.back());
  for (Use &use : part.uses) {
    use.waits = Waits::inProduct(chain, nest, step, shape, *use.view,
                                 use.footprint, machine);
    use.stallCycles = use.waits.pageCycles;
  }
  for (size_t i = tiles.size(); i-- > 0;)
    repeat(part, tiles[i], blocks[i]);

  // Arithmetic hides half of a transfer that takes as long as itself. What is
  // not fetched ahead is all needed by the first tiles that touch it.
  for (Use &use : part.uses) {
    Fetch fetch = use.waits.fetch;
    double meanwhile = cycles * shape.repeats;
    for (auto [tile, around] : llvm::zip(tiles, blocks))
      if (!moves(tile.loop, *use.view) &&
          (fetch == Fetch::Never || fetch == Fetch::NextRows ||
           (tile.loop != own.rows && tile.loop != shape.outerRows &&
            fetch == Fetch::NextStrip)))
        meanwhile /= ceilDiv(around.extent(tile.loop), tile.size);
    // Stepping from slab to slab, nothing has asked for the first block of
    // each.
    double unasked = 0;
    if (fetch == Fetch::NextBlock && level.size && level.loop == own.lanes)
      for (LoopId loop : sum)
        if (int64_t whole = Block(chain).extent(loop);
            block.extent(loop) < whole)
          unasked = static_cast<double>(block.extent(loop)) / whole;
    double transfer = 0;
    for (unsigned cache = 0; cache < levels; ++cache) {
      transfer += use.footprint.bytes * cyclesPerByte[cache];
      if (cache && !shape.block.dot)
        use.waits.exposed[cache] =
            std::max({use.waits.exposed[cache], unasked,
                      1 / (1 + std::pow(meanwhile / transfer, 2))});
    }
    // Among a network's other operands, rows that a single strip reads stream
    // from main memory. Fetched ahead or not, pieces of them come later than
    // whole ones.
    if (fetch == Fetch::NextRows && levels && chain.otherBytes &&
        Block(chain).extent(own.lanes) <=
            registers.vectors * shape.block.lanes &&
        llvm::any_of(sum, [&](LoopId loop) {
          return block.extent(loop) < Block(chain).extent(loop);
        }))
      use.waits.exposed[levels - 1] += std::min(
          1.0, kLateLines * machine.lineBytes / use.footprint.runBytes);
  }
  return part;
}

/// One of the `trips` iterations of `level`.
Subtree TrafficModel::sequence(llvm::ArrayRef<Step> steps, Block block,
                               Tile level, int64_t trips) const {
  Subtree part;
  for (const Step &step : steps) {
    switch (step.kind) {
    case Step::Kind::Place:
    case Step::Kind::ClearPadding:
    case Step::Kind::ClearTail:
      break;
    case Step::Kind::Slide:
      block = block.slid(step.tile.loop, level.loop, trips);
      break;
    case Step::Kind::Loop: {
      int64_t extent = block.extent(step.tile.loop);
      Subtree body =
          sequence(step.body,
                   block.with(step.tile.loop, std::min(extent, step.tile.size)),
                   step.tile, ceilDiv(extent, step.tile.size));
      repeat(body, step.tile, block);
      append(part, body, block);
      break;
    }
    case Step::Kind::Product:
      append(part, product(step, block, level), block);
      for (const Step &epilogue : step.body) {
        Subtree others = leaf(epilogue, block);
        others.bytes -= others.uses.pop_back_val().footprint.bytes;
        append(part, others, block);
      }
      break;
    default:
      append(part, leaf(step, block), block);
    }
  }
  for (const Step &step : steps)
    if (step.kind == Step::Kind::Place)
      for (Use &use : part.uses)
        use.placed |= use.view->buffer == step.output.buffer;
  return part;
}

/// What one of `parts` ranges of neighbouring items covers, which is a share of
/// the outermost parallel levels, and how many such blocks there are.
static std::pair<Block, double> shareOf(const Chain &chain, const Phase &phase,
                                        int64_t parts) {
  Block block(chain);
  double copies = 1;
  for (Tile tile : phase.parallel) {
    int64_t extent = block.extent(tile.loop);
    int64_t share =
        std::max<int64_t>(std::min(extent, tile.size), extent * copies / parts);
    copies *= static_cast<double>(extent) / share;
    block = block.with(tile.loop, share);
  }
  return {block, copies};
}

PhaseTraffic TrafficModel::run(const Phase &phase) const {
  // One worker stands for all, and those under one last cache are neighbours.
  auto [own, copies] = shareOf(chain, phase, workers);
  auto [group, groups] = shareOf(
      chain, phase,
      levels ? ceilDiv(workers,
                       std::max<int64_t>(machine.caches[levels - 1].cores, 1))
             : 1);
  llvm::SmallVector<Block, 6> blocks = {own};
  for (Tile tile : phase.parallel)
    blocks.push_back(blocks.back().with(
        tile.loop, std::min(tile.size, blocks.back().extent(tile.loop))));
  Subtree part = sequence(phase.steps, blocks.back(), {0, 0}, 1);
  for (size_t i = phase.parallel.size(); i-- > 0;)
    repeat(part, phase.parallel[i], blocks[i]);

  unsigned privateLevels = llvm::count_if(
      machine.caches, [](const Cache &cache) { return !cache.shared; });
  PhaseTraffic result;
  for (Use &use : part.uses) {
    const Buffer &buffer = nest.buffers[use.view->buffer];
    unsigned coldLevels = privateLevels;
    double distance = part.bytes;
    if (buffer.kind != Buffer::Kind::Scratch && buffer.tensor) {
      const Tensor &tensor = chain.tensors[*buffer.tensor];
      if (tensor.isArgument && buffer.kind == Buffer::Kind::External) {
        distance += chain.otherBytes;
        coldLevels = workers > 1 ? privateLevels : 1;
      }
      if (tensor.constant)
        coldLevels = levels;
    }
    charge(use, use.footprint.bytes, distance, {}, coldLevels);
    use.repeatMisses(copies);
    // What several workers read, those under one cache bring into it once.
    if (buffer.kind != Buffer::Kind::Scratch && privateLevels < levels)
      use.filled[levels - 1] /= std::clamp<double>(
          copies * use.footprint.bytes /
              (groups * footprint(*use.view, group).bytes),
          1, std::min(workers, machine.caches[levels - 1].cores));
    for (unsigned level = 0; level < levels; ++level) {
      result.traffic.filled[level] += use.filled[level];
      result.traffic.writtenBack[level] += use.writtenBack[level];
      result.transferCycles += (use.filled[level] + use.writtenBack[level]) *
                               cyclesPerByte[level] *
                               (level && use.fetchedAhead ? kFetchedAhead : 1);
    }
    result.transferCycles += use.idleCycles;
    result.stallCycles += use.stallCycles;
    if (levels)
      result.memoryBytes +=
          use.filled[levels - 1] + use.writtenBack[levels - 1];
  }
  return result;
}

PhaseTraffic braid::model::estimateTraffic(const Chain &chain,
                                           const Schedule &schedule,
                                           const Nest &nest, const Phase &phase,
                                           int64_t workers,
                                           const Machine &machine) {
  return TrafficModel(chain, schedule, nest, workers, machine).run(phase);
}
