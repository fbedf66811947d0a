//===- Waits.cpp - How much of a transfer a step waits for ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Waits.h"

#include "../Core/NestBuilder.h"

using namespace braid::model;

namespace {
/// A figure for each place that a line can come from.
struct BySource {
  double privateCache, sharedCache, memory;

  PerLevel spread(const Machine &machine) const {
    PerLevel figures = {};
    size_t levels = std::min<size_t>(machine.caches.size(), kMaxLevels);
    for (size_t level = 0; level < levels; ++level)
      figures[level] = level + 1 == levels                ? memory
                       : machine.caches[level + 1].shared ? sharedCache
                                                          : privateCache;
    return figures;
  }
};
} // namespace

constexpr BySource kElsewhere = {0.7, 0.7, 0.8};
constexpr BySource kInProduct = {0.03, 0.2, 0.5};
/// For rows or blocks that are fetched ahead, in the order of memory.
constexpr BySource kFetched = {0.03, 0.05, 0.08};
/// A tile waits for its sums before it starts, and for its stores after.
constexpr BySource kResults = {0.3, 0.5, 0.5};
/// Each load of dot products takes new bytes, and has few FMAs behind it.
constexpr BySource kInDots = {0.5, 0.5, 0.5};

constexpr BySource kLateElsewhere = {0.5, 0.5, 0.7};
constexpr BySource kLateInProduct = {0.1, 0.3, 1};
/// Where each step takes its scalars from a new line, the whole tile waits out
/// the latency of each.
constexpr BySource kLateScalars = {0.5, 12, 8};
/// The lines of a run that are waited for before a prefetcher has caught up.
constexpr double kLinesBeforePrefetch = 4;
/// The first cache's prefetcher follows runs that lie closer than this.
constexpr int64_t kLongestPitch = 2048;

/// The pages that a core translates without delay. Beyond them each costs a
/// product so much, where it gives the vectors or the scalars.
constexpr double kSmallPageBytes = 4096, kNearPages = 64;
constexpr double kVectorPageCycles = 0.3, kScalarPageCycles = 6;

double braid::model::reach(const Footprint &footprint, const Cache &cache) {
  double period =
      std::min(footprint.period, static_cast<double>(cache.bytes) / cache.ways);
  return std::min(1.0, footprint.runBytes / period);
}

static Fetch findFetch(const Buffer &buffer, const Step &step,
                       const ProductShape &shape, const View &view,
                       const Footprint &tile, const Machine &machine) {
  const ProductSchedule &own = *shape.schedule;
  if (step.streamed && &view == &step.inputs[*step.streamed])
    return step.streamsRows ? Fetch::NextRows : Fetch::NextBlock;
  double bytes = buffer.element.bytes();
  for (int64_t size : buffer.sizes)
    bytes *= size == kDynamic ? std::numeric_limits<double>::infinity() : size;
  int64_t pitch = !buffer.sizes.empty() && buffer.sizes.back() == kDynamic
                      ? 0
                      : std::max<int64_t>(tile.pitch, 1);
  bool hasLanes = moves(view.indices, own.lanes);
  if (own.rows && moves(view.indices, *own.rows)) {
    bool hasRuns =
        hasLanes ? &view == &step.output
                 : shape.block.scalars == ProductBlock::Scalars::AlongDepth;
    return hasRuns && shape.kernel->fetchesNextRows(pitch, bytes, machine)
               ? Fetch::NextRows
               : Fetch::Never;
  }
  // The next strip must find room beside this one.
  bool hasRoom = llvm::any_of(machine.caches, [&](const Cache &cache) {
    return !cache.shared && 2 * tile.bytes <= reach(tile, cache) * cache.bytes;
  });
  return hasLanes && hasRoom && !step.streamed && own.rows &&
                 !shape.block.elementwise &&
                 shape.kernel->fetchesNextColumns(shape.block, pitch, bytes,
                                                  machine)
             ? Fetch::NextStrip
             : Fetch::Never;
}

Waits Waits::elsewhere(const Machine &machine) {
  return {kElsewhere.spread(machine), kLateElsewhere.spread(machine)};
}

Waits Waits::inProduct(const Chain &chain, const Nest &nest, const Step &step,
                       const ProductShape &shape, const View &view,
                       const Footprint &tile, const Machine &machine) {
  const ProductSchedule &own = *shape.schedule;
  Waits waits{kInProduct.spread(machine), kLateInProduct.spread(machine)};
  if (shape.block.dot) {
    if (own.rows && chain.loops[*own.rows].extent > kFewUses)
      waits.exposed = kInDots.spread(machine);
    return waits;
  }
  waits.fetch =
      findFetch(nest.buffers[view.buffer], step, shape, view, tile, machine);
  if (&view == &step.output) {
    waits.exposed = kResults.spread(machine);
    return waits;
  }
  if (waits.fetch == Fetch::NextRows || waits.fetch == Fetch::NextBlock)
    waits.exposed = kFetched.spread(machine);

  bool hasLanes = moves(view.indices, own.lanes);
  if (!hasLanes && shape.block.scalars == ProductBlock::Scalars::AlongRows &&
      tile.pitch > kLinesBeforePrefetch * machine.lineBytes)
    waits.late = kLateScalars.spread(machine);
  double pages =
      tile.bytes / tile.runBytes * std::min(1.0, tile.pitch / kSmallPageBytes);
  if (pages > kNearPages)
    waits.pageCycles =
        pages * (hasLanes ? kVectorPageCycles : kScalarPageCycles);
  return waits;
}

double Waits::lateness(const Footprint &footprint, unsigned level,
                       const Machine &machine) const {
  bool isNear = footprint.pitch < kLongestPitch;
  // A strip is fetched no nearer than the last private cache.
  if (level ? fetch != Fetch::Never : isNear || fetch == Fetch::NextRows)
    return 0;
  // A run on a page of its own is waited for as long, however short it is.
  double share =
      kLinesBeforePrefetch * machine.lineBytes / footprint.streamBytes;
  return late[level] * (isNear ? std::min(1.0, share) : share);
}
