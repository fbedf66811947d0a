//===- Segments.h - How a ragged value is stored ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RAGGED_SEGMENTS_H
#define BRAID_LIB_TRANSFORMS_RAGGED_SEGMENTS_H

#include "Tables.h"

#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Ragged.h"

#include <map>

namespace braid::ragged {

/// What a ragged value becomes. Each segment is dense and row-major, and starts
/// `starts[i] * stride` elements into `values`.
struct Segments {
  Value getStart(TableBuilder &b, Value segment) const {
    return b.mul(starts ? b.at(starts, segment) : segment, stride);
  }
  Value getElements(TableBuilder &b, Value segment) const {
    return b.product(b.at(sizes, segment));
  }
  Value getTensor(TableBuilder &b, Value segment) const;

  RankedTensorType type;
  /// A `tensor<?>`.
  Value values;
  Value count;
  /// Null if it would hold each segment's own number.
  Table starts;
  Value stride;
  /// One for each dimension.
  SmallVector<Table> sizes;
  /// Set if `values` is this many strides, laid out by offsets.
  std::optional<Size> rows = std::nullopt;
  /// Whether the segments fill `values`, in order.
  bool packed = false;
};

/// Checks and tabulates the layouts of one block, each once. That happens as
/// early as their operands allow, so a bad one ends a call before it has
/// written anything.
class Layouts {
public:
  explicit Layouts(Block &block) : block(block) {}

  /// Where a `from_` op finds its segments.
  Segments lowerFrom(Operation *op);
  /// The results of a `to_` op.
  SmallVector<Value> lowerTo(Operation *op, const Segments &segments);

  /// Where `op` will want its segments, without `values`; built before `user`.
  /// Nothing if its operands do not exist by then.
  std::optional<Segments> getDestination(ToOffsetsOp op, Operation *user);

  /// The segments of `inputs`, the largest first.
  Table getOrder(TableBuilder &b, ArrayRef<Segments> inputs);

private:
  struct Cuts {
    Value count;
    Table starts, lengths;
  };

  TableBuilder buildEarly(Operation *op, ArrayRef<Value> needed);
  Cuts getOffsets(Operation *op, Value offsets, const Size &rows);
  Cuts getLengths(Operation *op, Value lengths);
  Cuts getSpans(Operation *op, Value starts, Value lengths, const Size &rows);
  bool isNew(Value first, Value second, const Size &rows);
  Segments cutRows(TableBuilder &b, const Cuts &cuts, Value tensor,
                   Value ragged);
  Segments cutByOffsets(TableBuilder &b, Operation *op, Value offsets,
                        Value tensor, Value ragged);
  Segments lower(FromPaddedOp op);
  Segments lower(FromFlatOp op);
  Value lower(ToOffsetsOp op, const Segments &segments);
  Value lower(ToSpansOp op, const Segments &segments);

  Block &block;
  DenseMap<Value, Cuts> offsetTables, lengthTables;
  SmallVector<std::tuple<Value, Value, Size>> checked;
  SmallVector<std::pair<SmallVector<Table>, Table>> orders;
};

/// Asserts that `given` has the number and sizes of segments of `wanted`.
void requireSameSizes(TableBuilder &b, const Segments &given,
                      const Segments &wanted);

/// Pads each of `segments` to a tensor of `type` and `sizes`.
Value pad(TableBuilder &b, const Segments &segments, RankedTensorType type,
          ValueRange sizes, Value padding);

/// Stacks `segments`, padded with zeros to the largest.
Value stack(TableBuilder &b, const Segments &segments, RankedTensorType type);

} // namespace braid::ragged

#endif // BRAID_LIB_TRANSFORMS_RAGGED_SEGMENTS_H
