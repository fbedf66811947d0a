//===- Slices.cpp - A ragged map as a loop over slices --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// This is the meaning of a map, and the reference for the flattened form. The
// size of a result may be known only once it is computed, so each is appended
// to a buffer that doubles.

#include "Maps.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

/// Adds `tensor` as segment `i` of `result`, and returns the buffer of
/// elements.
static Value append(TableBuilder &b, const Segments &result, Value i,
                    Value tensor, Value buffer) {
  SmallVector<Value> sizes = b.sizesOf(tensor);
  for (auto [table, size] : llvm::zip_equal(result.sizes, sizes))
    if (isa<MemRefType>(table.getType()))
      b.set(table, i, size);
  Value start = b.at(result.starts, i), elements = b.product(sizes);
  Value end = b.add(start, elements);
  b.set(result.starts, b.add(i, b.index(1)), end);

  Value fits = b.atMost(end, memref::DimOp::create(b, buffer, 0));
  Value grown =
      scf::IfOp::create(
          b, fits,
          [&](OpBuilder &, Location) { scf::YieldOp::create(b, buffer); },
          [&](OpBuilder &, Location) {
            Value larger = memref::ReallocOp::create(
                b, cast<MemRefType>(buffer.getType()), buffer, b.add(end, end));
            scf::YieldOp::create(b, larger);
          })
          .getResult(0);
  b.write(b.flatten(tensor), b.slice(grown, start, elements));
  return grown;
}

SmallVector<Segments> ragged::loopOverSlices(RaggedMapOp map,
                                             ArrayRef<Segments> inputs) {
  TableBuilder b(map.getLoc(), map);
  Value zero = b.index(0), one = b.index(1), count = inputs.front().count;
  SmallVector<Segments> results;
  SmallVector<Value> buffers;
  for (Value yielded : map.getYield()->getOperands()) {
    auto type = cast<RankedTensorType>(yielded.getType());
    Segments &result = results.emplace_back();
    result = {type,  nullptr,
              count, b.allocate(b.add(count, one), b.getIndexType()),
              one,   {}};
    result.packed = true;
    b.set(result.starts, zero, zero);
    // A size that no segment can change holds for a batch of none, too.
    for (int64_t dim : llvm::seq(type.getRank())) {
      Size size = traceSize(yielded, dim);
      result.sizes.push_back(!size.getSource() ||
                                     isOutside(map, size.getSource())
                                 ? size.build(b, b.getLoc())
                                 : b.allocate(count, b.getIndexType()));
    }
    buffers.push_back(b.allocate(zero, type.getElementType()));
  }

  auto loop = scf::ForOp::create(
      b, zero, count, one, buffers,
      [&](OpBuilder &, Location, Value i, ValueRange carried) {
        IRMapping mapping;
        mapping.map(map.getSegment(), i);
        for (auto [slice, input] : llvm::zip_equal(map.getSlices(), inputs))
          mapping.map(slice, input.getTensor(b, i));
        for (Operation &op : map.getBody()->without_terminator())
          b.clone(op, mapping);
        SmallVector<Value> next;
        for (auto [result, yielded, buffer] :
             llvm::zip_equal(results, map.getYield()->getOperands(), carried))
          next.push_back(
              append(b, result, i, mapping.lookupOrDefault(yielded), buffer));
        scf::YieldOp::create(b, next);
      });
  for (auto [result, buffer] : llvm::zip_equal(results, loop.getResults())) {
    Value all = b.toTensor(buffer);
    result.values = b.slice(all, zero, b.at(result.starts, count));
  }
  return results;
}
