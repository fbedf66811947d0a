//===- RegisterTile.h - The cost of register tiles --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_UKERNELS_REGISTERTILE_H
#define BRAID_UKERNELS_REGISTERTILE_H

// After autoGEMM (Wu et al., SC 2024): a tile's cycles follow from the target's
// latencies and issue rates, and a block is split into the tiles that cover it
// in the fewest. The vector provider prices that split for the planner, and
// then emits it.

#include "braid/Model/ProductKernel.h"

namespace braid::model {

/// `count` equal pieces of `size`.
struct Pieces {
  int64_t size;
  int64_t count;
};

/// A block of outer products. Each step of its sum multiplies vectors of one
/// operand by a scalar of the other for each row.
struct OuterProducts : ProductBlock {
  OuterProducts(const ProductBlock &block = {}) : ProductBlock(block) {}

  /// Whether the operands are bf16, and one instruction takes two steps.
  bool pairs = false;

  /// Whether an element is four bytes, which a step multiplies.
  bool hasBytes() const { return !elements[0].isFloat(); }
};

/// Whether one instruction takes two rows, two columns and two steps of bytes.
inline bool multipliesMatrices(const Machine &machine,
                               const OuterProducts &block) {
  return machine.byteMatrixProducts && block.hasBytes() && !block.elementwise &&
         block.innerDepth > 1 &&
         block.scalars != ProductBlock::Scalars::Scattered;
}

/// `count` neighbouring columns of tiles, each `vectors` wide.
struct Strip {
  int64_t vectors;
  int64_t count;
  /// If more than 1, the block ends in so few columns that the last vector
  /// holds this many steps of the sum for each of them.
  int64_t fold = 1;
};

struct Split {
  /// From the first column to the last.
  llvm::SmallVector<Strip, 3> strips;
  /// With the operands in the nearest cache.
  double cycles = 0;
};

/// Covers `extent` with the fewest pieces of at most `limit`, as equal as they
/// can be, so that no thin remainder is left: 7 by 6 is 4 + 3, not 6 + 1.
llvm::SmallVector<Pieces, 2> splitEvenly(int64_t extent, int64_t limit);

/// The widest tile that the model considers.
int64_t widestTile(const Machine &machine);

/// The most rows that a tile `vectors` wide can have.
int64_t tallestTile(const Machine &machine, const OuterProducts &block,
                    int64_t vectors);

/// Whether one load brings a vector of scalars, to be multiplied by lane.
bool multipliesByLane(const Machine &machine, const OuterProducts &block);

/// The lanes of the shortest register that holds the last vector of `block`.
int64_t lastVectorLanes(const Machine &machine, const OuterProducts &block);

/// Whether each strip of `block` fetches the next, of an operand of `bytes`
/// whose steps are `pitch` bytes apart, too far for the hardware to follow. An
/// unknown pitch is 0.
bool fetchesNextStrip(const Machine &machine, const OuterProducts &block,
                      int64_t pitch, double bytes);

/// Whether each tile fetches the rows of the next, in the result or in the
/// scalars. They are `pitch` bytes apart, or 0 if that is unknown.
bool fetchesNextRows(const Machine &machine, int64_t pitch, double bytes);

/// Whether the rows of a tile share the vectors of a window, loaded once for
/// all steps of the innermost loop.
bool sharesWindow(const Machine &machine, const OuterProducts &block);

/// Cycles for the whole sum of one tile of `block`. A tile at the block's end
/// has a `fold`, which is 1 if its last vector is just as short as it can be.
double tileCycles(const Machine &machine, const OuterProducts &block,
                  RegisterTile tile, std::optional<int64_t> fold = {});

/// The strips that cover `block` in the fewest cycles, with the rows of each
/// split evenly by its tallest tile. Dynamic columns give the one best strip.
Split splitBlock(const Machine &machine, const OuterProducts &block);

/// The tile that covers most of `block`, which is cut as `split` says.
RegisterTile findMainTile(const Machine &machine, const OuterProducts &block,
                          const Split &split);
inline RegisterTile chooseRegisterTile(const Machine &machine,
                                       const OuterProducts &block) {
  return findMainTile(machine, block, splitBlock(machine, block));
}

/// The width of the slabs that suit a matrix of `columns` best, if nothing is
/// known of the rows that it will be multiplied with.
int64_t chooseSlab(const Machine &machine, int64_t columns, int64_t lanes);

/// The tile of dot products, `vectors` counting its columns.
RegisterTile chooseDotTile(const Machine &machine, int64_t rows);

/// Cycles for `rows` by `columns` dot products, each `vectors` long.
double dotProductCycles(const Machine &machine, int64_t rows, int64_t columns,
                        int64_t vectors);

} // namespace braid::model

#endif // BRAID_UKERNELS_REGISTERTILE_H
