//===- Tables.h - Code that works on tables of segments ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RAGGED_TABLES_H
#define BRAID_LIB_TRANSFORMS_RAGGED_TABLES_H

#include "braid/Analysis/IndexMath.h"

#include "mlir/IR/BuiltinTypes.h"

namespace braid::ragged {

using namespace mlir;

/// One scalar for each segment: a memref, or the scalar that all share.
using Table = Value;

/// Builds the prelude of ragged code, which takes time and memory in proportion
/// to the number of segments.
class TableBuilder : public IndexBuilder {
public:
  using IndexBuilder::IndexBuilder;
  using Entry = function_ref<Value(Value)>;

  Value at(Table table, Value position);
  SmallVector<Value> at(ArrayRef<Table> tables, Value position);
  void set(Table table, Value position, Value value);
  Table allocate(Value count, Type element);
  /// Runs `body` for each position, on a GPU all at once.
  void forEach(Value count, function_ref<void(Value)> body);
  void inOrder(Value count, function_ref<void(Value)> body) {
    loop(index(0), count, 1, body);
  }
  bool isForGpu();
  /// On a GPU, gives `op` one of the marks of braid/Dialect/Gpu.h.
  void mark(Operation *op, StringRef name);
  Table tabulate(Value count, Entry entry);

  /// The `count + 1` sums of the entries before each position.
  Table runningSum(Value count, Entry entry);
  /// The largest entry, or zero.
  Value largest(Value count, Entry entry);
  /// The positions by falling `weight`, to within a quarter of an octave.
  Table sortByWeight(Value count, Entry weight);
  /// The last of `count` positions at which `sums` is at most `value`.
  Value search(Table sums, Value count, Value value);

  /// An element of a vector of integers, as an index.
  Value read(Value vector, Value position);
  Value product(ValueRange factors);
  SmallVector<Value> sizesOf(Value tensor);
  void require(Value condition, const Twine &message, ValueRange values);

  /// The elements of `tensor` as a `tensor<?>`.
  Value flatten(Value tensor);
  /// The reverse, for a `vector` with exactly the elements that `sizes` need.
  Value unflatten(Value vector, RankedTensorType type, ValueRange sizes);
  /// `count` elements of a tensor or a memref with one dimension.
  Value slice(Value vector, Value first, Value count);
  void write(Value tensor, Value buffer);
  Value toTensor(Value buffer);

private:
  void markedLoop(Value count, StringRef name, function_ref<void(Value)> body);
  Table sortByRank(Value count, Entry weight);
};

/// `sizes`, with constants exactly where `type` has them.
SmallVector<OpFoldResult> getMixedSizes(ShapedType type, ValueRange sizes);

} // namespace braid::ragged

#endif // BRAID_LIB_TRANSFORMS_RAGGED_TABLES_H
