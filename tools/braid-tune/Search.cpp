//===- Search.cpp - Chooses what to measure next --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Search.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace braid;
using model::Tile;

/// How far off the model is thought to be where nothing has been measured. It
/// draws the search away from schedules that differ only in a detail.
constexpr double kDoubt = 0.1;
/// The weight of the model's own figure, against 1 for a measurement.
constexpr double kTrust = 0.2;
/// Distances: another register layout, and any other choice of a kind.
constexpr double kOtherLayout = 3, kOtherChoice = 1;
/// A ring of one more tile is nearly the same schedule.
constexpr double kOtherStage = 0.25;

static double distance(llvm::ArrayRef<Tile> a, llvm::ArrayRef<Tile> b) {
  double total = 0;
  size_t shared = 0;
  for (auto [position, tile] : llvm::enumerate(a)) {
    const Tile *other =
        llvm::find_if(b, [loop = tile.loop](Tile t) { return t.loop == loop; });
    if (other == b.end())
      continue;
    ++shared;
    total += std::min(kOtherChoice,
                      std::abs(std::log2(double(tile.size) / other->size)) / 2);
    total += kOtherChoice / 2 * (size_t(other - b.begin()) != position);
  }
  return total + kOtherChoice * (double(a.size() + b.size()) - 2.0 * shared);
}

static double distance(const model::BlockSchedule &a,
                       const model::BlockSchedule &b) {
  return kOtherLayout * (a.engine != b.engine) +
         kOtherChoice *
             ((a.rowWarps != b.rowWarps) + (a.columnWarps != b.columnWarps) +
              (a.cluster != b.cluster) + (a.alternates != b.alternates)) +
         kOtherStage * double(std::abs(a.stages - b.stages));
}

static double distance(const model::Schedule &a, const model::Schedule &b) {
  double total = distance(a.parallel, b.parallel) + distance(a.block, b.block) +
                 kOtherLayout * (a.serial != b.serial);
  for (auto [one, other] : llvm::zip_equal(a.products, b.products))
    total +=
        distance(one.nest, other.nest) +
        kOtherLayout * (one.lanes != other.lanes || one.rows != other.rows) +
        kOtherChoice * ((one.packing[0] != other.packing[0]) +
                        (one.packing[1] != other.packing[1]) +
                        (one.keepHalo != other.keepHalo) +
                        (one.mostVectors != other.mostVectors));
  return total;
}

Search::Search(llvm::ArrayRef<model::Candidate> candidates)
    : candidates(candidates), beliefs(candidates.size()) {
  learn(0, 1);
}

std::optional<size_t> Search::next() {
  std::optional<size_t> best;
  double least = 0;
  for (auto [index, belief] : llvm::enumerate(beliefs)) {
    double weight = belief.weight + kTrust;
    double hope = std::log(candidates[index].cycles) + belief.error / weight -
                  kDoubt * std::sqrt(kTrust / weight);
    if (!belief.isTaken && (!best || hope < least)) {
      best = index;
      least = hope;
    }
  }
  if (best)
    beliefs[*best].isTaken = true;
  return best;
}

void Search::learn(size_t candidate, double ratio) {
  const model::Candidate &measured = candidates[candidate];
  double error = std::log(ratio * candidates.front().cycles / measured.cycles);
  beliefs[candidate].isTaken = true;
  for (auto [other, belief] : llvm::zip_equal(candidates, beliefs)) {
    double weight = std::exp(-distance(measured.schedule, other.schedule));
    belief.error += weight * error;
    belief.weight += weight;
  }
}
