//===- Waits.h - How much of a transfer a step waits for --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Traffic.h counts the bytes that cross each cache. What they cost depends on
// the step that needs them: a product hides most behind its arithmetic, above
// all what its register tiles fetch ahead, and a copy hides little. The shares
// are fitted to some hundred schedules of lone products on Zen 5.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CPU_WAITS_H
#define BRAID_LIB_MODEL_CPU_WAITS_H

#include "../Core/Block.h"
#include "braid/Model/Cost.h"

namespace braid::model {

/// The cache lines that a view covers.
struct Footprint {
  double bytes;
  /// The length of each contiguous piece.
  double runBytes;
  /// The power of two, up to a page, that the pieces are apart by a multiple
  /// of.
  double period;
  /// The bytes that are read in a row before a prefetcher loses track.
  double streamBytes;
  /// The distance between neighbouring pieces.
  int64_t pitch;
};

/// The share of a cache's sets that `footprint` can reach. Rows a power of two
/// apart crowd into a few.
double reach(const Footprint &footprint, const Cache &cache);

/// What the register tiles of a product ask for before they need it.
enum class Fetch : uint8_t { Never, NextRows, NextStrip, NextBlock };

/// How one step waits for one buffer. Both figures count in times of the
/// transfer into each cache.
struct Waits {
  /// For any line, and in addition for one that no prefetcher expects.
  PerLevel exposed = {}, late = {};
  Fetch fetch = Fetch::Never;
  /// What each register tile loses to translating its pages.
  double pageCycles = 0;

  /// Of a step other than a product.
  static Waits elsewhere(const Machine &machine);
  /// Of the product `step`, whose register tiles each cover `tile` of `view`.
  static Waits inProduct(const Chain &chain, const Nest &nest, const Step &step,
                         const ProductShape &shape, const View &view,
                         const Footprint &tile, const Machine &machine);

  /// The factor on the time of the lines of `footprint` that miss `level`.
  double lateness(const Footprint &footprint, unsigned level,
                  const Machine &machine) const;
};

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CPU_WAITS_H
