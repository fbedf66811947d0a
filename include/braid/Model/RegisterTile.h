//===- RegisterTile.h - Covering a block with registers ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_REGISTERTILE_H
#define BRAID_MODEL_REGISTERTILE_H

#include "braid/Model/Machine.h"

namespace braid::model {

/// Stands in for a number of rows that is known only at run time.
constexpr int64_t kTypicalRows = 64;

/// Accumulators that stay in registers for a whole sum.
struct RegisterTile {
  int64_t rows;
  int64_t vectors;
};

/// `count` equal pieces of `size`.
struct Run {
  int64_t size;
  int64_t count;
};

/// Covers `extent` with the fewest pieces of at most `limit`, as equal as they
/// can be, so that no thin remainder is left: 7 by 6 is 4 + 3, not 6 + 1.
llvm::SmallVector<Run, 2> splitEvenly(int64_t extent, int64_t limit);

/// The most rows that a tile `vectors` wide can have.
int64_t tallestTile(const Machine &machine, int64_t vectors);

/// The tile that covers `rows` by `vectors` in the fewest cycles, when both are
/// split evenly by it. Either may be kDynamic.
RegisterTile chooseRegisterTile(const Machine &machine, int64_t rows,
                                int64_t vectors);

/// Cycles for a block of `rows` by `vectors` summed over `depth` steps, with
/// operands in the nearest cache.
double outerProductCycles(const Machine &machine, int64_t rows, int64_t vectors,
                          int64_t depth);

/// The tile of dot products, `vectors` counting its columns.
RegisterTile chooseDotTile(const Machine &machine, int64_t rows);

/// Cycles for `rows` by `columns` dot products, each `vectors` long.
double dotProductCycles(const Machine &machine, int64_t rows, int64_t columns,
                        int64_t vectors);

} // namespace braid::model

#endif // BRAID_MODEL_REGISTERTILE_H
