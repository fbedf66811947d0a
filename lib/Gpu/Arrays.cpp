//===- Arrays.cpp - Tensors as GPU code addresses them --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/Arrays.h"

#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Ragged.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numeric>

using namespace mlir;
using namespace braid;
using namespace braid::device;

static bool isReshape(Operation *op) {
  return isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::CastOp>(op);
}

/// Every layout starts a segment at a multiple of the static sizes of its rows.
static int64_t getRowAlignment(Value tensor) {
  auto type = cast<ShapedType>(tensor.getType());
  int64_t bytes = getStoredBytes(type.getElementType());
  if (type.hasRank() && type.getRank() > 0)
    for (int64_t size : type.getShape().drop_front())
      if (ShapedType::isStatic(size))
        bytes = std::gcd(bytes * size, kVectorBytes);
  return bytes;
}

/// The alignment of a map's new `tensor`, which may be laid out as it is
/// yielded.
static int64_t getResultAlignment(Value tensor) {
  int64_t bytes = kVectorBytes;
  for (Operation *user : tensor.getUsers())
    if (isReshape(user))
      bytes = std::min(bytes, getResultAlignment(user->getResult(0)));
    else if (isa<YieldOp>(user))
      bytes = std::min(bytes, getRowAlignment(tensor));
  return bytes;
}

/// A work op's operands are whole allocations, unless they are a map's
/// segments.
static int64_t getAlignment(Value tensor) {
  if (!tensor.getParentRegion()->getParentOfType<RaggedMapOp>())
    return kVectorBytes;
  Operation *op = tensor.getDefiningOp();
  if (isReshape(op))
    return getAlignment(op->getOperand(0));
  if (isa_and_present<tensor::ExtractSliceOp>(op))
    return getStoredBytes(getElementTypeOrSelf(tensor));
  int64_t bytes = getRowAlignment(tensor);
  if (op)
    return std::min(bytes, getResultAlignment(tensor));
  auto map = dyn_cast<RaggedMapOp>(tensor.getParentRegion()->getParentOp());
  if (!map)
    return bytes;
  Value ragged =
      map.getInputs()[cast<BlockArgument>(tensor).getArgNumber() - 1];
  if (auto earlier = ragged.getDefiningOp<RaggedMapOp>())
    return std::min(bytes, getAlignment(earlier.getYield()->getOperand(
                               cast<OpResult>(ragged).getResultNumber())));
  return bytes;
}

static bool isPartOfAnother(Value tensor) {
  if (auto expand = tensor.getDefiningOp<tensor::ExpandShapeOp>())
    return isPartOfAnother(expand.getSrc());
  return tensor.getDefiningOp<tensor::ExtractSliceOp>() != nullptr;
}

Array Array::of(DeviceBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Array array;
  if (auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>()) {
    array = of(b, slice.getSource());
    SmallVector<Int> whole = std::exchange(array.strides, {});
    array.sizes.clear();
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [dim, first, size, step] :
         llvm::enumerate(slice.getMixedOffsets(), slice.getMixedSizes(),
                         slice.getMixedStrides())) {
      array.offset = array.offset + b.of(first) * whole[dim];
      if (dropped[dim])
        continue;
      array.sizes.push_back(b.of(size));
      array.strides.push_back(whole[dim] * b.of(step));
    }
    return array;
  }
  if (isPartOfAnother(tensor)) {
    auto expand = tensor.getDefiningOp<tensor::ExpandShapeOp>();
    array = of(b, expand.getSrc());
    SmallVector<Int> whole = std::exchange(
        array.strides, SmallVector<Int>(type.getRank(), b.wide(0)));
    array.sizes =
        llvm::map_to_vector(expand.getMixedOutputShape(),
                            [&](OpFoldResult size) { return b.of(size); });
    for (auto [group, stride] :
         llvm::zip(expand.getReassociationIndices(), whole))
      for (int64_t dim : llvm::reverse(group))
        array.strides[dim] = std::exchange(stride, stride * array.sizes[dim]);
    return array;
  }
  array.stored = tensor;
  array.element = type.getElementType();
  array.offset = b.wide(0);
  array.alignment = getAlignment(tensor);
  for (int64_t dim : llvm::seq(type.getRank()))
    array.sizes.push_back(b.of(traceSize(tensor, dim).build(b, b.getLoc())));
  array.strides.resize(type.getRank());
  Int stride = b.wide(1);
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    array.strides[dim] = array.sizes[dim].is(1) ? b.wide(0) : stride;
    if (dim > 0)
      stride = stride * array.sizes[dim];
  }
  return array;
}

Int Array::locate(ArrayRef<Int> subscripts) const {
  Int at = offset;
  for (auto [subscript, stride] : llvm::zip_equal(subscripts, strides))
    at = at + subscript * stride;
  return at;
}

bool Array::isAligned(Int at, int64_t count) const {
  return count * getStoredBytes(element) <= alignment && at.isMultipleOf(count);
}

/// How many of `count` elements one access can take.
static int64_t getWidth(const Array &array, Int at, Int step, int64_t count) {
  int64_t width = step.is(1) ? count : 1;
  while (width > 1 && !array.isAligned(at, width))
    width /= 2;
  return width;
}

Values Array::read(DeviceBuilder &b, Int at, Int step, int64_t count) const {
  int64_t width = getWidth(*this, at, step, count);
  Values elements;
  for (int64_t i = 0; i < count; i += width) {
    if (i > 0 && step.is(0))
      elements.push_back(Value(elements.front()));
    else
      elements.append(b.load(b.advance(pointer, element, at + step * i),
                             element, width,
                             /*constant=*/true));
  }
  return elements;
}

void Array::write(DeviceBuilder &b, Int at, Int step, ValueRange elements,
                  Int condition) const {
  int64_t count = elements.size(), width = getWidth(*this, at, step, count);
  for (int64_t i = 0; i < count; i += width)
    b.storeIf(condition, b.advance(pointer, element, at + step * i),
              elements.slice(i, width));
}

const Array &WorkBuilder::read(Value tensor) {
  const Array *&array = known[tensor];
  if (!array) {
    array = &arrays.emplace_back(Array::of(b, tensor));
    inputs.insert(array->stored);
  }
  return *array;
}

/// The empty tensor that the branches around `result` share for it, if any.
static Value findSharedDestination(Value result) {
  if (!result || !result.hasOneUse())
    return nullptr;
  auto use =
      dyn_cast<bufferization::MaterializeInDestinationOp>(*result.user_begin());
  auto empty = use ? use.getDest().getDefiningOp<tensor::EmptyOp>() : nullptr;
  return empty && empty.getType() == result.getType() &&
                 empty->getParentRegion()->isProperAncestor(
                     result.getParentRegion())
             ? empty.getResult()
             : Value();
}

const Array &WorkBuilder::write(RankedTensorType type, ArrayRef<Int> sizes,
                                Value replaced) {
  Values dynamic;
  for (auto [dim, size] : llvm::enumerate(sizes))
    if (type.isDynamicDim(dim))
      dynamic.push_back(size.wide());
  Value destination = findSharedDestination(replaced);
  if (!destination || outputs.contains(destination))
    destination = tensor::EmptyOp::create(b, type, dynamic);
  Array &array = arrays.emplace_back(Array::of(b, destination));
  if (replaced)
    array.alignment = getAlignment(replaced);
  outputs.insert(array.stored);
  return array;
}

WorkOp WorkBuilder::create(Int items, LaunchAttr launch) {
  auto work = WorkOp::create(b, Value(items.wide()), inputs.getArrayRef(),
                             outputs.getArrayRef());
  work->setAttr(kLaunchName, launch);
  b.setInsertionPointToStart(work.getBody());
  IRMapping buffers;
  buffers.map(work.getOperands().drop_front(), work.getBuffers());
  Type global = LLVM::LLVMPointerType::get(
      b.getContext(), unsigned(NVVM::NVVMMemorySpace::Global));
  for (Array &array : arrays) {
    array.buffer = buffers.lookup(array.stored);
    array.pointer = AddressOp::create(b, global, array.buffer);
  }
  return work;
}

Values
device::evaluateBody(DeviceBuilder &b, Operation *stage, ValueRange arguments,
                     ArrayRef<Int> point,
                     function_ref<Value(Operation *, IRMapping &)> replace) {
  Block &body = stage->getRegion(0).front();
  IRMapping mapping;
  for (auto [formal, actual] : llvm::zip(body.getArguments(), arguments))
    if (actual)
      mapping.map(formal, actual);
  for (Operation &op : body.without_terminator()) {
    auto index = dyn_cast<linalg::IndexOp>(op);
    if (Value value =
            index ? Value(point[index.getDim()].wide()) : replace(&op, mapping))
      mapping.map(op.getResult(0), value);
    else
      b.clone(op, mapping);
  }
  return llvm::map_to_vector(
      body.getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); });
}

SmallVector<Int> device::delinearize(Int index, ArrayRef<Int> extents) {
  SmallVector<Int> coordinates(extents.size());
  for (size_t i = extents.size(); i-- > 1;) {
    // A division by zero must not exist even where no thread reaches it.
    Int extent = extents[i].max(1);
    coordinates[i] = index % extent;
    index = index / extent;
  }
  if (!extents.empty())
    coordinates.front() = index;
  return coordinates;
}
