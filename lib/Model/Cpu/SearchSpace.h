//===- SearchSpace.h - The choices that make up a schedule ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The solver works on drafts: schedules that list every loop that could be a
// level, once among the parallel levels and once in each product's nest, with
// `kWhole` for those that are not.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CPU_SEARCHSPACE_H
#define BRAID_LIB_MODEL_CPU_SEARCHSPACE_H

#include "../Core/LoopRoles.h"
#include "braid/Model/ProductKernel.h"

namespace braid::model {

constexpr int64_t kWhole = std::numeric_limits<int32_t>::max();

/// The loops that a register tile spans.
struct Registers {
  LoopId lanes;
  std::optional<LoopId> rows;
};

/// The nest of a product, or the parallel levels.
using LevelList = std::optional<unsigned>;

inline llvm::SmallVector<Tile, 4> &levelsOf(Schedule &draft, LevelList list) {
  return list ? draft.products[*list].nest : draft.parallel;
}

class SearchSpace {
public:
  /// `nominal` is `chain` at the largest sizes to plan for.
  SearchSpace(const Chain &chain, const Chain &nominal, const Machine &machine);

  unsigned countProducts() const { return products.size(); }

  /// The ways to lay a register tile over a product that are worth pricing.
  llvm::SmallVector<Registers> registerChoices(unsigned product) const;

  /// A draft with these register tiles and tiles that are likely to be good.
  Schedule seed(llvm::ArrayRef<Registers> choices) const;

  /// `draft` once for each class of orders of `list`. The loops of a nest get
  /// tiles that fit the nearest caches, since order matters only among tiles.
  std::vector<Schedule> orderClasses(const Schedule &draft,
                                     LevelList list) const;

  /// The sizes worth trying for `loop` in `list`, ascending, with `kWhole`.
  llvm::SmallVector<int64_t, 32> sizes(const Schedule &draft, LevelList list,
                                       LoopId loop) const;

  /// The packings that differ for an operand.
  llvm::SmallVector<Packing, 3>
  packings(const Schedule &draft, unsigned product, unsigned operand) const;
  bool hasHalo(unsigned product) const;

  /// Whether the last product sums over `loop`, or only repeats for it.
  bool isSplit(LoopId loop) const {
    return roles.back().of(loop) == Role::Reduction;
  }
  bool isBatch(LoopId loop) const { return isOuter(products.size() - 1, loop); }

  /// The schedule that `draft` stands for.
  Schedule finish(const Schedule &draft) const;

  int64_t extent(LoopId loop) const { return nominal.loops[loop].extent; }

private:
  const Stage &stage(unsigned product) const {
    return chain.stages[products[product]];
  }
  bool isDynamic(LoopId loop) const {
    return chain.loops[loop].extent == kDynamic;
  }
  bool isOuter(unsigned product, LoopId loop) const;
  bool feedsOn(unsigned product, LoopId loop) const;
  int64_t panel(const Schedule &draft, unsigned product) const;
  std::optional<LoopId> constantLanes(unsigned product,
                                      const Access &access) const;
  ProductForm formOf(const Schedule &draft, unsigned product) const {
    return {chain, stage(product), draft.products[product]};
  }
  int64_t wantedSlab(const Schedule &draft, unsigned product,
                     unsigned operand) const;
  std::optional<int64_t> fixedSlab(const Schedule &draft,
                                   unsigned product) const;
  void fitSlabs(Schedule &schedule) const;
  int64_t enclosing(const Schedule &draft, LevelList list, LoopId loop) const;
  int64_t cacheTile(const Schedule &draft, unsigned product, LoopId loop) const;

  const Chain &chain;
  const Chain &nominal;
  const Machine &machine;
  int64_t lanes;
  llvm::SmallVector<StageId> products;
  llvm::SmallVector<LoopRoles, 3> roles;
  /// For each product, the later ones whose nests it is computed in.
  llvm::SmallVector<llvm::SmallVector<unsigned>, 3> consumers;
  /// For each product, the loops of the results of the products that feed it.
  llvm::SmallVector<llvm::SmallBitVector, 3> computedLoops;
};

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CPU_SEARCHSPACE_H
