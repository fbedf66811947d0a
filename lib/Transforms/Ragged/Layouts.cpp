//===- Layouts.cpp - Checked tables for each layout -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Segments.h"

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

Value Segments::getTensor(TableBuilder &b, Value segment) const {
  SmallVector<Value> own = b.at(sizes, segment);
  Value start = getStart(b, segment);
  return b.unflatten(b.slice(values, start, b.product(own)), type, own);
}

/// Builds for `op` just after the last of `needed`, of which some may be null.
TableBuilder Layouts::buildEarly(Operation *op, ArrayRef<Value> needed) {
  Operation *last = nullptr;
  for (Value value : needed) {
    Operation *source = value ? value.getDefiningOp() : nullptr;
    if (source && source->getBlock() == &block &&
        (!last || last->isBeforeInBlock(source)))
      last = source;
  }
  return TableBuilder(op->getLoc(),
                      last ? last->getNextNode() : &block.front());
}

bool Layouts::isNew(Value first, Value second, const Size &rows) {
  if (llvm::is_contained(checked, std::tuple(first, second, rows)))
    return false;
  checked.emplace_back(first, second, rows);
  return true;
}

static Value getEntries(TableBuilder &b, Value vector) {
  return b.createOrFold<tensor::DimOp>(vector, 0);
}

Layouts::Cuts Layouts::getOffsets(Operation *op, Value offsets,
                                  const Size &rows) {
  if (isNew(offsets, nullptr, rows)) {
    TableBuilder b = buildEarly(op, {offsets, rows.getSource()});
    Value limit = rows.build(b, b.getLoc());
    b.forEach(getEntries(b, offsets), [&](Value i) {
      Value offset = b.read(offsets, i);
      b.require(b.atMost(offset, limit),
                "offset {} is {}, past the end of the {} rows",
                {i, offset, limit});
    });
  }
  Cuts &cuts = offsetTables[offsets];
  if (cuts.count)
    return cuts;

  // No offsets at all count as a lone zero.
  TableBuilder b = buildEarly(op, offsets);
  Value zero = b.index(0), one = b.index(1), entries = getEntries(b, offsets);
  cuts.count = b.max(b.sub(entries, one), zero);
  cuts.starts = b.allocate(b.add(cuts.count, one), b.getIndexType());
  b.set(cuts.starts, zero, zero);
  b.forEach(entries, [&](Value i) {
    Value offset = b.read(offsets, i);
    Value before = b.read(offsets, b.max(b.sub(i, one), zero));
    b.require(b.atMost(zero, offset), "offset {} is {}, below zero",
              {i, offset});
    b.require(b.atMost(before, offset),
              "offset {} is {}, less than the {} before it",
              {i, offset, before});
    b.set(cuts.starts, i, offset);
  });
  cuts.lengths = b.tabulate(cuts.count, [&](Value i) {
    Value end = b.at(cuts.starts, b.add(i, one));
    return b.sub(end, b.at(cuts.starts, i));
  });
  return cuts;
}

Layouts::Cuts Layouts::getLengths(Operation *op, Value lengths) {
  Cuts &cuts = lengthTables[lengths];
  if (cuts.count)
    return cuts;
  TableBuilder b = buildEarly(op, lengths);
  cuts.count = getEntries(b, lengths);
  cuts.lengths = b.tabulate(cuts.count, [&](Value i) {
    Value length = b.read(lengths, i);
    b.require(b.atMost(b.index(0), length), "length {} is {}, below zero",
              {i, length});
    return length;
  });
  return cuts;
}

Layouts::Cuts Layouts::getSpans(Operation *op, Value starts, Value lengths,
                                const Size &rows) {
  Cuts cuts = getLengths(op, lengths);
  TableBuilder b = buildEarly(op, {starts, lengths, rows.getSource()});
  Value limit = rows.build(b, b.getLoc()), entries = getEntries(b, starts);
  Value count = getEntries(b, lengths);
  b.require(b.equal(entries, count), "there are {} starts, but {} lengths",
            {entries, count});
  cuts.starts = b.tabulate(count, [&](Value i) {
    Value start = b.read(starts, i), length = b.read(lengths, i);
    b.require(b.atMost(b.index(0), start), "start {} is {}, below zero",
              {i, start});
    b.require(
        b.atMost(length, b.sub(limit, start)),
        "span {} starts at {} with length {}, past the end of the {} rows",
        {i, start, length, limit});
    return start;
  });
  return cuts;
}

/// The segments of `ragged` as runs of the rows of `tensor`.
Segments Layouts::cutRows(TableBuilder &b, const Cuts &cuts, Value tensor,
                          Value ragged) {
  SmallVector<Value> sizes = b.sizesOf(tensor);
  Value stride = b.product(ValueRange(sizes).drop_front());
  sizes.front() = cuts.lengths;
  return {
      getSegmentType(ragged), nullptr, cuts.count, cuts.starts, stride, sizes};
}

Segments Layouts::cutByOffsets(TableBuilder &b, Operation *op, Value offsets,
                               Value tensor, Value ragged) {
  Size rows = traceSize(tensor, 0);
  Segments segments = cutRows(b, getOffsets(op, offsets, rows), tensor, ragged);
  segments.rows = rows;
  return segments;
}

std::optional<Segments> Layouts::getDestination(ToOffsetsOp op,
                                                Operation *user) {
  auto exists = [&](Value value) {
    Operation *source = value ? value.getDefiningOp() : nullptr;
    return !source || source->getBlock() != &block ||
           source->isBeforeInBlock(user);
  };
  if (op->getBlock() != &block || !exists(op.getOffsets()) ||
      !llvm::all_of(op.getSizes(), [&](Value size) {
        return exists(traceSize(size).getSource());
      }))
    return std::nullopt;
  TableBuilder b(op.getLoc(), user);
  return cutByOffsets(b, op, op.getOffsets(), op, op.getRagged());
}

Table Layouts::getOrder(TableBuilder &b, ArrayRef<Segments> inputs) {
  SetVector<Table> tables;
  for (const Segments &input : inputs)
    for (Table table : input.sizes)
      if (isa<MemRefType>(table.getType()))
        tables.insert(table);
  for (auto &[known, order] : orders)
    if (known == tables.getArrayRef())
      return order;
  Table order = b.sortByWeight(inputs.front().count, [&](Value i) {
    return b.product(b.at(tables.getArrayRef(), i));
  });
  return orders.emplace_back(tables.takeVector(), order).second;
}

Segments Layouts::lower(FromPaddedOp op) {
  TableBuilder b(op.getLoc(), op);
  SmallVector<Value> padded = b.sizesOf(op.getValues());
  Segments segments{getSegmentType(op),
                    b.flatten(op.getValues()),
                    padded.front(),
                    nullptr,
                    nullptr,
                    {padded.begin() + 1, padded.end()}};
  segments.stride = b.product(segments.sizes);

  bool isContiguous = true;
  ValueRange lengths = op.getLengths();
  for (auto [dim, size] : llvm::enumerate(segments.sizes)) {
    if (lengths.empty() || !segments.type.isDynamicDim(dim))
      continue;
    Cuts cuts = getLengths(op, lengths.front());
    lengths = lengths.drop_front();
    b.require(b.equal(cuts.count, segments.count),
              "there are {} lengths for a batch of {}",
              {cuts.count, segments.count});
    b.forEach(cuts.count, [&, limit = size](Value i) {
      Value length = b.at(cuts.lengths, i);
      b.require(b.atMost(length, limit),
                "length {} is {}, more than the padded {}", {i, length, limit});
    });
    size = cuts.lengths;
    isContiguous &= llvm::all_of(segments.type.getShape().take_front(dim),
                                 [](int64_t outer) { return outer == 1; });
  }
  if (isContiguous)
    return segments;

  segments.stride = b.index(1);
  segments.starts = b.runningSum(
      segments.count, [&](Value i) { return segments.getElements(b, i); });
  Value buffer = b.allocate(b.at(segments.starts, segments.count),
                            segments.type.getElementType());
  b.forEach(segments.count, [&](Value i) {
    SmallVector<Value> own = b.at(segments.sizes, i);
    SmallVector<OpFoldResult> sizes = getMixedSizes(segments.type, own);
    sizes.insert(sizes.begin(), b.getIndexAttr(1));
    SmallVector<OpFoldResult> offsets(sizes.size(), b.getIndexAttr(0)),
        strides(sizes.size(), b.getIndexAttr(1));
    offsets.front() = i;
    Value corner = tensor::ExtractSliceOp::create(
        b, segments.type, op.getValues(), offsets, sizes, strides);
    Value start = segments.getStart(b, i);
    b.write(b.flatten(corner), b.slice(buffer, start, b.product(own)));
  });
  segments.values = b.toTensor(buffer);
  segments.packed = true;
  return segments;
}

Segments Layouts::lower(FromFlatOp op) {
  TableBuilder b(op.getLoc(), op);
  Segments segments{getSegmentType(op),
                    b.flatten(op.getValues()),
                    nullptr,
                    nullptr,
                    b.index(1),
                    {}};
  ValueRange lengths = op.getLengths();
  for (int64_t size : segments.type.getShape()) {
    if (ShapedType::isStatic(size)) {
      segments.sizes.push_back(b.index(size));
      continue;
    }
    Cuts cuts = getLengths(op, lengths.front());
    lengths = lengths.drop_front();
    segments.count = segments.count ? segments.count : cuts.count;
    b.require(b.equal(cuts.count, segments.count),
              "one dimension has {} lengths, but another has {}",
              {segments.count, cuts.count});
    segments.sizes.push_back(cuts.lengths);
  }

  // Stopping products at one past the end keeps them from overflowing.
  Value limit = b.sizesOf(op.getValues()).front();
  Value beyond = b.add(limit, b.index(1));
  segments.starts = b.runningSum(segments.count, [&](Value i) {
    Value elements = b.index(1);
    for (Value size : b.at(segments.sizes, i)) {
      Value fits = b.atMost(elements, b.div(limit, b.max(size, b.index(1))));
      elements = b.select(fits, b.mul(elements, size), beyond);
      elements = b.select(b.equal(size, b.index(0)), size, elements);
    }
    return elements;
  });
  b.forEach(segments.count, [&](Value i) {
    b.require(b.atMost(b.at(segments.starts, b.add(i, b.index(1))), limit),
              "the lengths of segment {} pass the end of the {} values",
              {i, limit});
  });
  return segments;
}

Segments Layouts::lowerFrom(Operation *op) {
  if (auto padded = dyn_cast<FromPaddedOp>(op))
    return lower(padded);
  if (auto flat = dyn_cast<FromFlatOp>(op))
    return lower(flat);
  TableBuilder b(op->getLoc(), op);
  Value values = op->getOperand(0), ragged = op->getResult(0);
  Segments segments;
  if (auto spans = dyn_cast<FromSpansOp>(op))
    segments = cutRows(b,
                       getSpans(op, spans.getStarts(), spans.getLengths(),
                                traceSize(values, 0)),
                       values, ragged);
  else
    segments = cutByOffsets(b, op, cast<FromOffsetsOp>(op).getOffsets(), values,
                            ragged);
  segments.values = b.flatten(values);
  return segments;
}
