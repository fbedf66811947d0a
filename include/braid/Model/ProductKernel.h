//===- ProductKernel.h - What a provider tells the planner ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The planner knows loops and caches. What instructions make of a block of a
// product is for the provider of its micro kernel to say, in three steps:
//
//   1. `takes`: can it multiply with vectors along these loops at all?
//   2. `layoutOf`: how should each operand lie in memory? The nest adds the
//      copies that this needs.
//   3. `price`: how many cycles does one block then take?
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_MODEL_PRODUCTKERNEL_H
#define BRAID_MODEL_PRODUCTKERNEL_H

#include "braid/Model/Machine.h"
#include "braid/Model/Schedule.h"

#include "llvm/ADT/STLExtras.h"

namespace braid::model {

/// Stands in for a number of rows, or of steps, that is known only at run time.
constexpr int64_t kTypicalRows = 64;

/// The longest step between lanes at which one wide load beats a gather.
constexpr int64_t kLongestLoadStep = 4;

/// A product, and the loops that its register tiles are to span.
struct ProductForm {
  const Chain &chain;
  const Stage &stage;
  const ProductSchedule &schedule;

  /// Whether vectors run along the sum, which gives dot products.
  bool isDot() const {
    return llvm::is_contained(stage.reductions, schedule.lanes);
  }
  /// Whether `operand` is read in vectors, and not a scalar at a time.
  bool givesVectors(unsigned operand) const {
    return stage.inputs[operand].moves(schedule.lanes);
  }
  const Tensor &tensorOf(unsigned operand) const {
    return chain.tensors[stage.inputs[operand].tensor];
  }
};

/// How a kernel wants to find the blocks of one operand.
struct OperandLayout {
  /// The operand's own type, or that of the sums.
  Element element;
  /// The loop whose steps must be neighbours in memory, if it moves the
  /// operand.
  LoopId contiguous = 0;
  /// Unless 0, the operand is packed in slabs of this many lanes: each step of
  /// the sum is one row of a slab, and the rows follow each other without gaps.
  int64_t slab = 0;
  /// Whether a copy, if there is one, should store the steps of the innermost
  /// loop of the sum two by two, where all its blocks have an even number.
  bool pairs = false;
};

/// The sums that stay in registers while a kernel walks the depth.
struct RegisterTile {
  int64_t rows;
  /// Of dot products, the columns.
  int64_t vectors;
};

/// One block of a product: `rows` by `columns` sums of `depth` steps each.
struct ProductBlock {
  /// How the operand that gives a scalar for each row lies in memory.
  enum class Scalars { AlongDepth, AlongRows, Scattered };

  /// Either may be kDynamic when a provider plans its own code.
  int64_t rows = 1, columns = 1;
  /// The sums in one vector.
  int64_t lanes = 1;
  /// The steps of the whole sum, and of its innermost loop.
  int64_t depth = kTypicalRows, innerDepth = kTypicalRows;
  Scalars scalars = Scalars::AlongDepth;
  /// Whether the distance between rows is known only at run time.
  bool indirectRows = false;
  /// The largest tile that the schedule allows; 0 leaves a side open.
  RegisterTile limit = {0, 0};
  /// The bytes from one row's scalars to the next one's, or 0 if unknown.
  int64_t rowPitch = 0;
  /// Whether vectors run along the innermost loop of the sum.
  bool dot = false;
  /// What the blocks of the two operands hold.
  std::array<Element, 2> elements = {};
  /// Whether both operands give vectors, as in a depthwise convolution. If a
  /// window slides along the rows, each row is `windowStep` steps of the
  /// innermost loop past the one before.
  bool elementwise = false;
  int64_t windowStep = 0;
  /// Whether the vectors are stored in pairs of steps.
  bool storedInPairs = false;
};

struct BlockPrice {
  /// With the operands in the nearest cache.
  double cycles = 0;
  /// The tile that covers most of the block. The planner derives the traffic
  /// from it: the columns of tiles are outside, and the rows inside.
  RegisterTile tile = {1, 1};
};

/// A provider's micro kernel for products. Its answers must depend on their
/// arguments alone, and on the provider's attribute.
class ProductKernel {
public:
  virtual ~ProductKernel() = default;

  /// What it declines is priced and laid out for the default provider.
  virtual bool takes(const ProductForm &, const Machine &) const {
    return true;
  }
  virtual OperandLayout layoutOf(const ProductForm &form, unsigned /*operand*/,
                                 const Machine &) const {
    return {form.chain.element, form.schedule.lanes};
  }
  virtual BlockPrice price(const ProductBlock &, const Machine &) const = 0;

  /// Whether it applies the pointwise `stage` to the sums in its registers.
  virtual bool takesEpilogue(const ProductForm &, const Stage &) const {
    return false;
  }
  /// Whether it decodes the vectors of an operand as it loads them, if a block
  /// `uses` each of them so often. Otherwise they are decoded into a tile.
  virtual bool takesDecoding(const ProductForm &, int64_t /*uses*/,
                             const Machine &) const {
    return false;
  }

  /// Whether it multiplies the old sums by a scale as it loads them.
  virtual bool takesScale() const { return false; }
  /// The width of the slabs for a constant of so many `columns`, which
  /// `layoutOf` leaves open. It serves any number of rows.
  virtual int64_t chooseSlab(int64_t columns, int64_t lanes,
                             const Machine &machine) const {
    return lanes * price({kTypicalRows, columns, lanes}, machine).tile.vectors;
  }
  /// Whether it prefetches the next columns of an operand of `bytes`, whose
  /// steps are `pitch` bytes apart.
  virtual bool fetchesNextColumns(const ProductBlock &, int64_t /*pitch*/,
                                  double /*bytes*/, const Machine &) const {
    return false;
  }
  /// Whether a tile prefetches the rows of the next one, in the result or the
  /// scalars, where they are `pitch` bytes apart in a buffer of `bytes`.
  virtual bool fetchesNextRows(int64_t /*pitch*/, double /*bytes*/,
                               const Machine &) const {
    return false;
  }
  /// The most vectors that a tuner should try as the `limit` of a tile.
  virtual int64_t widestLimit(const Machine &) const { return 0; }
};

/// The kernel that computes `form`.
inline const ProductKernel &kernelOf(const ProductForm &form,
                                     const Machine &machine) {
  const std::shared_ptr<const ProductKernel> &own = form.stage.kernel;
  return own && own->takes(form, machine) ? *own : *form.chain.defaultKernel;
}

} // namespace braid::model

#endif // BRAID_MODEL_PRODUCTKERNEL_H
