//===- Tables.cpp - Code that works on tables of segments -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tables.h"
#include "braid/Dialect/Gpu.h"
#include "braid/Target/Gpu.h"

#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

SmallVector<OpFoldResult> ragged::getMixedSizes(ShapedType type,
                                                ValueRange sizes) {
  SmallVector<OpFoldResult> mixed;
  for (auto [fixed, size] : llvm::zip_equal(type.getShape(), sizes))
    mixed.push_back(
        ShapedType::isStatic(fixed)
            ? OpFoldResult(Builder(type.getContext()).getIndexAttr(fixed))
            : size);
  return mixed;
}

Value TableBuilder::at(Table table, Value position) {
  if (!isa<MemRefType>(table.getType()))
    return table;
  return memref::LoadOp::create(*this, table, position);
}

SmallVector<Value> TableBuilder::at(ArrayRef<Table> tables, Value position) {
  return llvm::map_to_vector(tables,
                             [&](Table table) { return at(table, position); });
}

void TableBuilder::set(Table table, Value position, Value value) {
  memref::StoreOp::create(*this, value, table, position);
}

Table TableBuilder::allocate(Value count, Type element) {
  return memref::AllocOp::create(
      *this, MemRefType::get({ShapedType::kDynamic}, element), count);
}

bool TableBuilder::isForGpu() {
  return getGpu(getInsertionBlock()->getParentOp()).has_value();
}

void TableBuilder::mark(Operation *op, StringRef name) {
  if (isForGpu())
    op->setAttr(name, getUnitAttr());
}

void TableBuilder::markedLoop(Value count, StringRef name,
                              function_ref<void(Value)> body) {
  inOrder(count, [&](Value i) {
    // A loop of one trip is just its body.
    if (isa<BlockArgument>(i))
      mark(i.getParentBlock()->getParentOp(), name);
    body(i);
  });
}

void TableBuilder::forEach(Value count, function_ref<void(Value)> body) {
  markedLoop(count, kIndependentName, body);
}

Table TableBuilder::tabulate(Value count, Entry entry) {
  Table table = allocate(count, getIndexType());
  forEach(count, [&](Value i) { set(table, i, entry(i)); });
  return table;
}

Table TableBuilder::runningSum(Value count, Entry entry) {
  Value zero = index(0), one = index(1);
  Table sums = allocate(add(count, one), getIndexType());
  set(sums, zero, zero);
  auto own = [&](Value i) { return at(sums, add(i, one)); };
  if (isForGpu()) {
    forEach(count, [&](Value i) { set(sums, add(i, one), entry(i)); });
    entry = own;
  }
  markedLoop(count, kScanName, [&](Value i) {
    Value sum = at(sums, i);
    set(sums, add(i, one), add(sum, entry(i)));
  });
  return sums;
}

Value TableBuilder::largest(Value count, Entry entry) {
  Value zero = index(0);
  auto loop = scf::ForOp::create(*this, zero, count, index(1), zero);
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(
      *this, max(loop.getRegionIterArg(0), entry(loop.getInductionVar())));
  return loop.getResult(0);
}

/// Each position counts the heavier ones of its window. In a batch of many
/// windows, the order hardly matters for the balance.
Table TableBuilder::sortByRank(Value count, Entry weight) {
  constexpr int64_t kWindow = 256;
  Table order = allocate(count, getIndexType());
  forEach(count, [&](Value i) {
    Value window = index(kWindow), one = index(1), own = weight(i);
    Value first = mul(div(i, window), window);
    auto ranking = scf::ForOp::create(
        *this, first, min(add(first, window), count), one, first,
        [&](OpBuilder &, Location, Value j, ValueRange place) {
          Value least = select(atMost(i, j), add(own, one), own);
          Value next = add(place[0], one);
          scf::YieldOp::create(
              *this, select(atMost(least, weight(j)), next, place[0]));
        });
    set(order, ranking.getResult(0), i);
  });
  return order;
}

/// A counting sort, whose keys are the leading bits of the weight as a float.
Table TableBuilder::sortByWeight(Value count, Entry weight) {
  if (isForGpu())
    return sortByRank(count, weight);
  constexpr int64_t kKeys = 256, kDroppedBits = 21, kKeyOfOne = 127 * 4;
  Value zero = index(0), one = index(1), keys = index(kKeys);
  Table key = tabulate(count, [&](Value i) {
    Value whole =
        arith::IndexCastOp::create(*this, getI64Type(), max(weight(i), one));
    Value bits = arith::BitcastOp::create(
        *this, getI32Type(),
        arith::SIToFPOp::create(*this, getF32Type(), whole));
    Value leading = div(arith::IndexCastOp::create(*this, getIndexType(), bits),
                        index(int64_t{1} << kDroppedBits));
    return sub(index(kKeyOfOne + kKeys - 1), leading);
  });
  auto takeNext = [&](Table counters, Value i) {
    Value own = at(key, i), next = at(counters, own);
    set(counters, own, add(next, one));
    return next;
  };
  Table counts = tabulate(keys, [&](Value) { return zero; });
  inOrder(count, [&](Value i) { takeNext(counts, i); });
  Table places = runningSum(keys, [&](Value k) { return at(counts, k); });
  Table order = allocate(count, getIndexType());
  inOrder(count, [&](Value i) { set(order, takeNext(places, i), i); });
  return order;
}

Value TableBuilder::search(Table sums, Value count, Value value) {
  SmallVector<Value> start = {index(0), count};
  auto loop = scf::WhileOp::create(
      *this, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange range) {
        scf::ConditionOp::create(*this, atMost(index(2), range[1]), range);
      },
      [&](OpBuilder &, Location, ValueRange range) {
        Value half = div(range[1], index(2)), middle = add(range[0], half);
        Value first = select(atMost(at(sums, middle), value), middle, range[0]);
        scf::YieldOp::create(*this, ValueRange{first, sub(range[1], half)});
      });
  return loop.getResult(0);
}

Value TableBuilder::read(Value vector, Value position) {
  Value value = tensor::ExtractOp::create(*this, vector, position);
  if (value.getType().isIndex())
    return value;
  return arith::IndexCastOp::create(*this, getIndexType(), value);
}

Value TableBuilder::product(ValueRange factors) {
  Value total = index(1);
  for (Value factor : factors)
    total = mul(factor, total);
  return total;
}

SmallVector<Value> TableBuilder::sizesOf(Value tensor) {
  SmallVector<Value> sizes;
  for (int64_t dim : llvm::seq(cast<ShapedType>(tensor.getType()).getRank()))
    sizes.push_back(traceSize(tensor, dim).build(*this, getLoc()));
  return sizes;
}

void TableBuilder::require(Value condition, const Twine &message,
                           ValueRange values) {
  if (!matchPattern(condition, m_One()))
    AssertOp::create(*this, condition, message.str(), values);
}

/// One group of all the dimensions of `type`.
static SmallVector<ReassociationIndices> groupAll(ShapedType type) {
  if (type.getRank() == 0)
    return {};
  return {llvm::to_vector<2>(llvm::seq(type.getRank()))};
}

Value TableBuilder::flatten(Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() == 0)
    tensor = tensor::ExpandShapeOp::create(*this, type.clone({1}), tensor,
                                           groupAll(type));
  else if (type.getRank() > 1)
    tensor = tensor::CollapseShapeOp::create(*this, tensor, groupAll(type));
  return createOrFold<tensor::CastOp>(type.clone({ShapedType::kDynamic}),
                                      tensor);
}

Value TableBuilder::unflatten(Value vector, RankedTensorType type,
                              ValueRange sizes) {
  int64_t size =
      type.hasStaticShape() ? type.getNumElements() : ShapedType::kDynamic;
  vector = createOrFold<tensor::CastOp>(type.clone({size}), vector);
  if (type.getRank() == 0)
    return tensor::CollapseShapeOp::create(*this, type, vector, groupAll(type));
  if (type.getRank() == 1)
    return vector;
  return tensor::ExpandShapeOp::create(*this, type, vector, groupAll(type),
                                       getMixedSizes(type, sizes));
}

Value TableBuilder::slice(Value vector, Value first, Value count) {
  SmallVector<OpFoldResult> offsets = {first}, sizes = {count},
                            strides = {getIndexAttr(1)};
  if (isa<MemRefType>(vector.getType()))
    return memref::SubViewOp::create(*this, vector, offsets, sizes, strides);
  return tensor::ExtractSliceOp::create(*this, vector, offsets, sizes, strides);
}

void TableBuilder::write(Value tensor, Value buffer) {
  bufferization::MaterializeInDestinationOp::create(
      *this, Type(), tensor, buffer, /*restrict=*/false, /*writable=*/true);
}

Value TableBuilder::toTensor(Value buffer) {
  return bufferization::ToTensorOp::create(
      *this, memref::getTensorTypeFromMemRefType(buffer.getType()), buffer,
      /*restrict=*/true, /*writable=*/true);
}
