//===- Export.cpp - From segments back to tensors -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Segments.h"
#include "braid/Dialect/Gpu.h"

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

static Value getZero(TableBuilder &b, ShapedType type) {
  return arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
}

static void requireCount(TableBuilder &b, Value given, Value wanted) {
  b.require(b.equal(given, wanted),
            "there are {} segments, but the layout has room for {}",
            {given, wanted});
}

void ragged::requireSameSizes(TableBuilder &b, const Segments &given,
                              const Segments &wanted) {
  requireCount(b, given.count, wanted.count);
  for (auto [dim, own, other] : llvm::enumerate(given.sizes, wanted.sizes)) {
    if (own == other || !given.type.isDynamicDim(dim))
      continue;
    std::string problem =
        " {} in dimension " + std::to_string(dim) + ", but the layout has {}";
    if (!isa<MemRefType>(own.getType()) && !isa<MemRefType>(other.getType())) {
      b.require(b.equal(own, other), "the segments have" + problem,
                {own, other});
      continue;
    }
    b.forEach(given.count, [&, own = own, other = other](Value i) {
      Value x = b.at(own, i), y = b.at(other, i);
      b.require(b.equal(x, y), "segment {} has" + problem, {i, x, y});
    });
  }
}

/// Copies each of `from` to where `to` has it in `buffer`.
static void copySegments(TableBuilder &b, const Segments &from,
                         const Segments &to, Value buffer) {
  b.forEach(from.count, [&](Value i) {
    Value elements = from.getElements(b, i);
    Value source = b.slice(from.values, from.getStart(b, i), elements);
    b.write(source, b.slice(buffer, to.getStart(b, i), elements));
  });
}

/// The elements of `segments`, back to back.
static Value pack(TableBuilder &b, const Segments &segments) {
  if (segments.packed)
    return segments.values;
  Segments to = segments;
  to.stride = b.index(1);
  to.starts = b.runningSum(segments.count,
                           [&](Value i) { return segments.getElements(b, i); });
  Value buffer =
      b.allocate(b.at(to.starts, to.count), to.type.getElementType());
  copySegments(b, segments, to, buffer);
  return b.toTensor(buffer);
}

/// A tensor like `result`, with `segments` where `wanted` says, and zeros.
static Value scatter(TableBuilder &b, const Segments &segments,
                     const Segments &wanted, Value result) {
  auto type = cast<RankedTensorType>(result.getType());
  SmallVector<Value> sizes = b.sizesOf(result);
  Value buffer = b.allocate(b.product(sizes), type.getElementType());
  linalg::FillOp::create(b, getZero(b, type), buffer);
  copySegments(b, segments, wanted, buffer);
  return b.unflatten(b.toTensor(buffer), type, sizes);
}

Value ragged::pad(TableBuilder &b, const Segments &segments,
                  RankedTensorType type, ValueRange sizes, Value padding) {
  requireCount(b, segments.count, sizes.front());
  SmallVector<OpFoldResult> mixed = getMixedSizes(type, sizes);
  Value buffer = memref::AllocOp::create(b, mixed, type.getElementType());
  b.forEach(segments.count, [&](Value i) {
    for (auto [size, limit] :
         llvm::zip_equal(b.at(segments.sizes, i), sizes.drop_front()))
      b.require(b.atMost(size, limit),
                "segment {} has a size of {}, more than the padded {}",
                {i, size, limit});
  });
  linalg::FillOp::create(b, padding, buffer);
  b.forEach(segments.count, [&](Value i) {
    SmallVector<OpFoldResult> own =
        getMixedSizes(segments.type, b.at(segments.sizes, i));
    own.insert(own.begin(), b.getIndexAttr(1));
    SmallVector<OpFoldResult> offsets(own.size(), b.getIndexAttr(0)),
        strides(own.size(), b.getIndexAttr(1));
    offsets.front() = i;
    MemRefType corner = memref::SubViewOp::inferRankReducedResultType(
        segments.type.getShape(), cast<MemRefType>(buffer.getType()), offsets,
        own, strides);
    Value source = segments.getTensor(b, i);
    b.write(source, memref::SubViewOp::create(b, corner, buffer, offsets, own,
                                              strides));
  });
  return b.toTensor(buffer);
}

Value ragged::stack(TableBuilder &b, const Segments &segments,
                    RankedTensorType type) {
  SmallVector<Value> sizes = {segments.count};
  bool areEqual = true;
  for (Table table : segments.sizes) {
    bool varies = isa<MemRefType>(table.getType());
    areEqual &= !varies;
    sizes.push_back(varies ? b.largest(segments.count,
                                       [&](Value i) { return b.at(table, i); })
                           : table);
  }
  if (areEqual)
    return b.unflatten(pack(b, segments), type, sizes);
  return pad(b, segments, type, sizes, getZero(b, type));
}

Value Layouts::lower(ToOffsetsOp op, const Segments &segments) {
  TableBuilder b(op.getLoc(), op);
  Segments wanted = cutByOffsets(b, op, op.getOffsets(), op, op.getRagged());
  requireSameSizes(b, segments, wanted);
  if (segments.starts != wanted.starts || !(segments.rows == wanted.rows))
    return scatter(b, segments, wanted, op);

  // The segments are in place, so only the rows around them are left to clear.
  SmallVector<Value> sizes = b.sizesOf(op);
  Value zero = b.index(0), values = segments.values;
  Value begin = wanted.getStart(b, zero),
        end = wanted.getStart(b, wanted.count);
  for (auto [first, count] :
       {std::pair(zero, begin), std::pair(end, b.sub(b.product(sizes), end))}) {
    Value part = b.slice(values, first, count);
    part =
        linalg::FillOp::create(b, getZero(b, op.getType()), part).getResult(0);
    // Only the work of a map is known to leave these rows alone.
    auto work = values.getDefiningOp<WorkOp>();
    if (values != segments.values || (work && work.getHeaviestFirst()))
      b.mark(part.getDefiningOp(), kIndependentName);
    values = tensor::InsertSliceOp::create(
        b, part, values, ArrayRef<OpFoldResult>{first},
        ArrayRef<OpFoldResult>{count},
        ArrayRef<OpFoldResult>{b.getIndexAttr(1)});
  }
  return b.unflatten(values, op.getType(), sizes);
}

Value Layouts::lower(ToSpansOp op, const Segments &segments) {
  TableBuilder b(op.getLoc(), op);
  Size rows = traceSize(op, 0);
  Segments wanted =
      cutRows(b, getSpans(op, op.getStarts(), op.getLengths(), rows), op,
              op.getRagged());
  requireSameSizes(b, segments, wanted);

  Value nobody = b.index(-1);
  Table owners =
      b.tabulate(rows.build(b, b.getLoc()), [&](Value) { return nobody; });
  b.inOrder(wanted.count, [&](Value i) {
    Value start = b.at(wanted.starts, i);
    b.forEach(b.at(wanted.sizes.front(), i), [&](Value step) {
      Value row = b.add(start, step), owner = b.at(owners, row);
      b.require(b.equal(owner, nobody), "spans {} and {} both hold row {}",
                {owner, i, row});
      b.set(owners, row, i);
    });
  });
  return scatter(b, segments, wanted, op);
}

SmallVector<Value> Layouts::lowerTo(Operation *op, const Segments &segments) {
  if (auto offsets = dyn_cast<ToOffsetsOp>(op))
    return {lower(offsets, segments)};
  if (auto spans = dyn_cast<ToSpansOp>(op))
    return {lower(spans, segments)};
  TableBuilder b(op->getLoc(), op);
  if (auto padded = dyn_cast<ToPaddedOp>(op))
    return {pad(b, segments, padded.getType(), b.sizesOf(padded),
                padded.getPadding())};

  SmallVector<Value> results = {pack(b, segments)};
  for (auto [dim, table] : llvm::enumerate(segments.sizes)) {
    if (!segments.type.isDynamicDim(dim))
      continue;
    Table lengths = b.allocate(segments.count, b.getI64Type());
    b.forEach(segments.count, [&, table = table](Value i) {
      b.set(lengths, i,
            arith::IndexCastOp::create(b, b.getI64Type(), b.at(table, i)));
    });
    results.push_back(b.toTensor(lengths));
  }
  return results;
}
