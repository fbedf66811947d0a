//===- Variants.h - Several plans for dynamic sizes -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_VARIANTS_H
#define BRAID_MODEL_VARIANTS_H

#include "braid/Model/Solver.h"

namespace braid::model {

/// The sizes at which the number of combinations of `tiles` is within limits.
struct SizeRange {
  llvm::SmallVector<Tile, 4> tiles;
  std::optional<int64_t> least, most;
};

/// The sizes that are in all of these ranges.
using SizeRegion = llvm::SmallVector<SizeRange, 3>;

/// A plan, whose cost is that at the sizes it was made for, and where it runs.
struct Variant {
  Plan plan;
  std::vector<SizeRegion> regions;
};

/// `first`, which `solve` gave, then plans for the dynamic sizes at which that
/// is much slower. A call takes the first variant that has its sizes in a
/// region, or else the last. A CPU gets at `most` so many.
std::vector<Variant> solveVariants(const Chain &chain, const Plan &first,
                                   const Machine &machine, size_t most);

} // namespace braid::model

#endif // BRAID_MODEL_VARIANTS_H
