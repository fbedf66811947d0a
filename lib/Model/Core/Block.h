//===- Block.h - The part of the loops that a step covers -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_BLOCK_H
#define BRAID_LIB_MODEL_CORE_BLOCK_H

#include "braid/Model/Nest.h"
#include "braid/Model/ProductKernel.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Support/MathExtras.h"

namespace braid::model {

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

using Indices = llvm::SmallVector<Index, 4>;

inline Indices indicesOf(llvm::ArrayRef<LoopId> loops) {
  return llvm::map_to_vector<4>(loops, Index::of);
}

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
  const ProductKernel *kernel;
  ProductBlock block;
  /// The parallel loop along which dot products are stacked beside the rows.
  std::optional<LoopId> columns;
  /// A loop that continues the rows in memory, and counts among them.
  std::optional<LoopId> outerRows;
  /// How often the other parallel loops repeat `block`.
  int64_t repeats = 1;
};

/// What stands in for a dynamic extent where no nominal one is at hand.
constexpr int64_t kAssumedExtent = 256;

/// The elements by which one iteration of `loop` moves `view`. A stride that
/// depends on a dynamic size counts as long.
int64_t strideOf(const Buffer &buffer, const View &view, LoopId loop);

/// The last of `indices` that takes more than one value, or null.
const Index *findInnermost(const Chain &chain, llvm::ArrayRef<Index> indices);

/// The cycles of the `Reduce` step `step` with vectors along `lanes`, if any.
double reduceCycles(const Chain &chain, const Nest &nest, const Step &step,
                    std::optional<LoopId> lanes,
                    llvm::function_ref<int64_t(LoopId)> extentOf,
                    const Machine &machine);

/// Whether `access` reads an operand of the chain with no padding and no
/// window, so that any part of it can be copied ahead.
bool isPlainOperand(const Chain &chain, const Access &access);

/// The allocated sizes of a buffer, with nominal ones for the dynamic.
llvm::SmallVector<int64_t, 4> allocatedSizes(const Chain &chain,
                                             const Buffer &buffer);

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_BLOCK_H
