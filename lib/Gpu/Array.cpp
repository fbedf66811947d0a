//===- Array.cpp - A block in memory, as a thread addresses it ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/Array.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

static int64_t countRows(MemRefType type) {
  return llvm::product_of(type.getShape().drop_back(type.getRank() > 0));
}

int64_t device::countSharedBytes(MemRefType type) {
  auto layout = cast<SharedAttr>(type.getMemorySpace());
  if (!layout.getSwizzle())
    return llvm::alignTo(countRows(type) * layout.getPitch(), kVectorBytes);
  return llvm::alignTo(layout.getRows() * type.getShape().back() *
                           getStoredBytes(type.getElementType()),
                       model::kSwizzleRows * model::kWidestSwizzle);
}

static std::optional<Array> ofTile(DeviceBuilder &b, Value tile, Int start) {
  auto type = cast<MemRefType>(tile.getType());
  Array array{tile, type.getElementType(),      b.small(0), {},
              {},   getSpace<SharedAttr>(tile), start};
  if (!array.layout || !type.hasStaticShape() ||
      !array.element.isIntOrIndexOrFloat())
    return std::nullopt;
  int64_t bytes = getStoredBytes(array.element),
          swizzle = array.layout.getSwizzle();
  int64_t columns = type.getRank() ? type.getShape().back() : 1;
  int64_t pitch =
      swizzle ? Array::kSwizzledPitch : array.layout.getPitch() / bytes;
  if (pitch < columns || array.layout.getPitch() % bytes ||
      (swizzle &&
       (columns * bytes % swizzle || array.layout.getRows() < countRows(type))))
    return std::nullopt;
  int64_t stride = 1;
  for (int64_t size : llvm::reverse(type.getShape())) {
    array.sizes.insert(array.sizes.begin(), b.small(size));
    array.strides.insert(array.strides.begin(), b.small(stride));
    stride *= array.sizes.size() == 1 ? pitch : size;
  }
  return array;
}

static std::optional<Array> ofOperand(DeviceBuilder &b, BlockArgument buffer) {
  auto work = dyn_cast<WorkOp>(buffer.getOwner()->getParentOp());
  auto type = cast<MemRefType>(buffer.getType());
  if (!work || !type.getLayout().isIdentity() || type.getMemorySpace() ||
      !type.getElementType().isIntOrIndexOrFloat())
    return std::nullopt;
  Array array{buffer, type.getElementType(), b.wide(0), {}, {}, {}, {}};
  array.isConstant = buffer.getArgNumber() <= work.getInputs().size();
  Int stride = b.wide(1);
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    Int size = b.of(b.createOrFold<memref::DimOp>(buffer, dim));
    array.sizes.insert(array.sizes.begin(), size);
    array.strides.insert(array.strides.begin(), stride);
    stride = stride * size;
  }
  return array;
}

std::optional<Array> Array::of(DeviceBuilder &b, Value block) {
  Operation *op = block.getDefiningOp();
  if (!op)
    return ofOperand(b, cast<BlockArgument>(block));
  if (auto tile = dyn_cast<SharedTileOp>(op))
    return ofTile(b, block, b.of(tile.getOffset()));
  if (isa<ScratchOp>(op))
    return ofTile(b, block, b.small(0));
  if (!isa<memref::SubViewOp, memref::ExpandShapeOp, memref::ReinterpretCastOp,
           memref::CastOp>(op) ||
      !isa<MemRefType>(op->getOperand(0).getType()))
    return std::nullopt;
  std::optional<Array> array = of(b, op->getOperand(0));
  if (!array || isa<memref::CastOp>(op))
    return array;

  auto get = [&](OpFoldResult value) {
    return array->isShared() ? b.of(value).narrow() : b.of(value);
  };
  SmallVector<Int> whole = std::exchange(array->strides, {});
  if (auto slice = dyn_cast<memref::SubViewOp>(op)) {
    array->sizes.clear();
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (auto [dim, first, size, step] :
         llvm::enumerate(slice.getMixedOffsets(), slice.getMixedSizes(),
                         slice.getMixedStrides())) {
      array->offset = array->offset + get(first) * whole[dim];
      if (dropped[dim])
        continue;
      array->sizes.push_back(get(size));
      array->strides.push_back(whole[dim] * get(step));
    }
  } else if (array->isShared()) {
    return std::nullopt;
  } else if (auto expand = dyn_cast<memref::ExpandShapeOp>(op)) {
    array->sizes = llvm::map_to_vector(expand.getMixedOutputShape(), get);
    array->strides.assign(array->sizes.size(), b.wide(0));
    for (auto [group, stride] :
         llvm::zip(expand.getReassociationIndices(), whole))
      for (int64_t dim : llvm::reverse(group))
        array->strides[dim] = std::exchange(stride, stride * array->sizes[dim]);
  } else {
    auto part = cast<memref::ReinterpretCastOp>(op);
    array->offset = get(part.getMixedOffsets()[0]);
    array->sizes = llvm::map_to_vector(part.getMixedSizes(), get);
    array->strides = llvm::map_to_vector(part.getMixedStrides(), get);
  }
  return array;
}

Int Array::locate(ArrayRef<Int> subscripts) const {
  Int at = offset;
  // Constants come last, where a load or a store takes them for nothing.
  int64_t constant = 0;
  for (auto [subscript, stride] : llvm::zip_equal(subscripts, strides)) {
    std::optional<int64_t> step =
        isShared() ? std::nullopt : stride.getConstant();
    auto [varying, fixed] =
        step ? subscript.splitConstant() : std::pair(subscript, int64_t(0));
    at = at + (isShared() ? varying.narrow() : varying) * stride;
    constant += fixed * step.value_or(0);
  }
  return at + constant;
}

Value Array::pointAt(DeviceBuilder &b, Int at) const {
  if (!isShared())
    return b.advance(
        AddressOp::create(
            b,
            LLVM::LLVMPointerType::get(b.getContext(),
                                       unsigned(NVVM::NVVMMemorySpace::Global)),
            buffer),
        element, at);
  int64_t swizzle = layout.getSwizzle();
  if (!swizzle)
    return b.advance(b.shared(start), element, at);
  // Pieces of 16 bytes trade places by the bits that count 128 bytes.
  Int column = at % kSwizzledPitch * getStoredBytes(element),
      row = at / kSwizzledPitch * swizzle;
  Int moved = b.of(Value(arith::XOrIOp::create(
      b, Value(column % swizzle),
      Value(row / model::kSwizzleRows & (swizzle - kVectorBytes)))));
  return b.advance(b.shared(start), b.getI8Type(),
                   row + moved +
                       column / swizzle * (layout.getRows() * swizzle));
}

bool Array::isAligned(Int at, int64_t count) const {
  return count * getStoredBytes(element) <= kVectorBytes &&
         at.isMultipleOf(count);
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
      elements.append(
          b.load(pointAt(b, at + step * i), element, width, isConstant));
  }
  return elements;
}

void Array::write(DeviceBuilder &b, Int at, Int step, ValueRange elements,
                  Int condition) const {
  int64_t count = elements.size(), width = getWidth(*this, at, step, count);
  for (int64_t i = 0; i < count; i += width) {
    Value pointer = pointAt(b, at + step * i);
    if (isShared())
      b.when(condition, [&] { b.store(pointer, elements.slice(i, width)); });
    else
      b.storeIf(condition, pointer, elements.slice(i, width));
  }
}
