//===- Schedule.h - How a chain's loops are blocked -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_SCHEDULE_H
#define BRAID_MODEL_SCHEDULE_H

#include "braid/Model/Chain.h"
#include "braid/Model/Gpu.h"

#include <array>

namespace braid::model {

/// One level of blocking: `loop` advances `size` iterations at a time through
/// what the levels outside it leave. A loop that no level names runs whole.
struct Tile {
  LoopId loop;
  int64_t size;
};

enum class Packing {
  /// Read in place, unless layout, type or padding call for a block copy.
  AsNeeded,
  /// Copy each block to scratch, in the innermost loop that moves it.
  Block,
  /// Rearrange the whole operand first; only once if it is constant.
  Whole,
  /// Copy a block for all tiles of the innermost level, if that steps the
  /// lanes, with one slab for each. Otherwise like `Block`.
  Panel,
};

struct ProductSchedule {
  /// Levels over the product's own loops, outermost first. Each operand is
  /// computed or packed in the innermost level, here or outside, that moves it.
  llvm::SmallVector<Tile, 4> nest;
  /// The loop that vectors run along. A reduction loop gives dot products.
  LoopId lanes = 0;
  /// The parallel loop along which a register tile stacks its rows.
  std::optional<LoopId> rows;
  std::array<Packing, 2> packing = {Packing::AsNeeded, Packing::AsNeeded};
  /// Whether the rows that successive windows share are kept, not recomputed.
  bool keepHalo = false;
  /// Limits on the register tile; 0 leaves that side to the model.
  int64_t mostRows = 0, mostVectors = 0;
};

struct Schedule {
  /// The levels that make up the work items, outermost first: loops of the
  /// root, and at most one reduction of the last product, whose parts are then
  /// merged.
  llvm::SmallVector<Tile, 4> parallel;
  /// One for each product, in the chain's order.
  llvm::SmallVector<ProductSchedule, 2> products;
  /// Whether the work is too little to be worth waking threads for.
  bool serial = false;
  /// A stage other than a product runs its vectors along the first of these
  /// that it can. Without any, it follows the layout of its operands.
  llvm::SmallVector<LoopId, 2> lanes = {};
  /// On a GPU, the `lanes` of a product are its columns, and its other loops
  /// its rows.
  BlockSchedule block = {};
};

} // namespace braid::model

#endif // BRAID_MODEL_SCHEDULE_H
