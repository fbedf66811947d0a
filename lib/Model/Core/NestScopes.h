//===- NestScopes.h - The open loops of a phase being built -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_NESTSCOPES_H
#define BRAID_LIB_MODEL_CORE_NESTSCOPES_H

#include "braid/Model/Nest.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"

namespace braid::model {

/// Builds one phase. A step can be added at the depth of any open loop, where
/// it lands before the loop that is open there: this is how operands are
/// hoisted to the innermost loop that moves them.
class NestScopes {
public:
  struct Scope {
    Step loop;
    /// The tiles of the stages that were computed here.
    llvm::SmallDenseMap<StageId, View, 2> computed;
  };

  explicit NestScopes(const Chain &chain) : chain(chain), scopes(1) {}

  size_t depth() const { return scopes.size() - 1; }
  Scope &innermost() { return scopes.back(); }
  llvm::ArrayRef<Tile> parallel() const { return parallelTiles; }

  /// The parallel levels, then the open ones.
  llvm::SmallVector<Tile, 4> levels() const {
    llvm::SmallVector<Tile, 4> all = parallelTiles;
    for (const Scope &scope : llvm::drop_begin(scopes))
      all.push_back(scope.loop.tile);
    return all;
  }

  bool isTiled(LoopId loop) const {
    return llvm::any_of(levels(), [&](Tile t) { return t.loop == loop; });
  }

  /// The largest size that the current block has along `index`, or kDynamic.
  int64_t bound(const Index &index) const {
    int64_t size = 1;
    for (Index::Term term : index.terms) {
      int64_t trips = bound(term.loop);
      if (trips == kDynamic || trips == 0)
        return trips;
      size += term.step * (trips - 1);
    }
    return size;
  }

  int64_t bound(LoopId loop) const {
    int64_t size = chain.loops[loop].extent;
    auto limit = [&](int64_t other) {
      if (size == kDynamic || (other != kDynamic && other < size))
        size = other;
    };
    if (const std::optional<Index> &window = chain.loops[loop].window)
      limit(bound(*window));
    for (Tile tile : parallelTiles)
      if (tile.loop == loop)
        limit(tile.size);
    for (const Scope &scope : llvm::drop_begin(scopes))
      if (scope.loop.tile.loop == loop)
        limit(scope.loop.tile.size);
    return size;
  }

  /// A level with one trip is no loop, and must not end any reuse.
  bool hasOneTrip(Tile tile) const {
    int64_t size = bound(tile.loop);
    return size != kDynamic && size <= tile.size;
  }

  void addParallel(Tile tile) {
    if (!hasOneTrip(tile))
      parallelTiles.push_back(tile);
  }

  void open(Tile tile) {
    if (!hasOneTrip(tile))
      scopes.emplace_back().loop.tile = tile;
  }

  void closeTo(size_t outer) {
    while (depth() > outer)
      add(scopes.pop_back_val().loop);
  }

  /// Takes back loops that have just been opened.
  void dropTo(size_t outer) { scopes.truncate(outer + 1); }

  void add(Step step) { innermost().loop.body.push_back(std::move(step)); }

  /// The depth of the innermost open loop that moves `indices`.
  size_t placement(llvm::ArrayRef<Index> indices) const {
    llvm::SmallBitVector moving = chain.loopsOf(indices);
    size_t at = depth();
    while (at > 0 && !moving.test(scopes[at].loop.tile.loop))
      --at;
    return at;
  }

  /// Calls `build` as if only the outer `at` loops were open.
  template <typename Build>
  void atDepth(size_t at, Build build) {
    llvm::SmallVector<Scope, 0> inner(
        std::make_move_iterator(scopes.begin() + at + 1),
        std::make_move_iterator(scopes.end()));
    scopes.truncate(at + 1);
    build();
    scopes.append(std::make_move_iterator(inner.begin()),
                  std::make_move_iterator(inner.end()));
  }

  /// Returns the phase, and starts an empty one.
  Phase finish() {
    closeTo(0);
    Phase phase{std::move(parallelTiles), std::move(innermost().loop.body)};
    parallelTiles.clear();
    innermost() = Scope();
    return phase;
  }

private:
  const Chain &chain;
  llvm::SmallVector<Tile, 4> parallelTiles;
  /// The work item's own steps, then one for each open loop.
  llvm::SmallVector<Scope, 0> scopes;
};

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_NESTSCOPES_H
