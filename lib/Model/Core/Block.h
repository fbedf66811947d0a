//===- Block.h - The part of the loops that a step covers -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_BLOCK_H
#define BRAID_LIB_MODEL_CORE_BLOCK_H

#include "braid/Model/Nest.h"
#include "braid/Model/RegisterTile.h"

#include "llvm/Support/MathExtras.h"

namespace braid::model {

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// How many iterations of each loop a point in the nest covers.
class Block {
public:
  /// All of `chain`. An empty loop counts as one iteration.
  explicit Block(const Chain &chain) : chain(&chain) {
    for (const Loop &loop : chain.loops)
      sizes.push_back(std::max<int64_t>(loop.extent, 1));
  }

  int64_t extent(LoopId loop) const {
    const std::optional<Index> &window = chain->loops[loop].window;
    return window ? std::min(sizes[loop], span(*window)) : sizes[loop];
  }

  /// From the least value of `index` to the greatest.
  int64_t span(const Index &index) const {
    int64_t span = 1;
    for (Index::Term term : index.terms)
      span += (extent(term.loop) - 1) * term.step;
    return span;
  }

  /// The values that `index` takes; a stride may skip some of its span.
  int64_t count(const Index &index) const {
    int64_t combinations = 1;
    for (Index::Term term : index.terms)
      combinations *= extent(term.loop);
    return std::min(combinations, span(index));
  }

  Block with(LoopId loop, int64_t size) const {
    Block block = *this;
    block.sizes[loop] = size;
    return block;
  }

  /// The block after a `Slide` of `window`, on average over the `trips`
  /// iterations of `level`: only the first covers the whole window.
  Block slid(LoopId window, LoopId level, int64_t trips) const {
    int64_t whole = extent(window);
    int64_t step = chain->loops[window].window->stepOf(level);
    if (step == 0)
      return *this;
    int64_t fresh = std::min(whole, extent(level) * step);
    return with(window, fresh + llvm::divideNearest(whole - fresh, trips));
  }

private:
  const Chain *chain;
  llvm::SmallVector<int64_t, 16> sizes;
};

/// A product's block as its micro kernel sees it.
struct ProductShape {
  ProductShape(const Chain &chain, const Schedule &schedule, const Nest &nest,
               const Step &step, const Block &block, const Machine &machine);

  const ProductSchedule *schedule;
  /// Whether vectors run along a reduction.
  bool dot;
  /// The parallel loop along which dot products are stacked beside the rows.
  std::optional<LoopId> columns;
  int64_t rows, vectors;
  /// Iterations of the parallel and of the reduction loops that are neither
  /// `lanes` nor `rows`.
  int64_t others = 1, depth = 1;
  /// Unless `dot`.
  OuterProducts outer;
};

/// The allocated sizes of a buffer, with nominal ones for the dynamic.
llvm::SmallVector<int64_t, 4> allocatedSizes(const Chain &chain,
                                             const Buffer &buffer);

/// Whether the fill or rescale `steps[i]` becomes the start of the register
/// tile of the product after it.
bool startsProduct(llvm::ArrayRef<Step> steps, size_t i);

/// Whether the map `steps[i]` is applied to the register tile of the product
/// before it.
bool endsProduct(const Chain &chain, llvm::ArrayRef<Step> steps, size_t i);

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_BLOCK_H
