//===- Fragment.cpp - What one thread holds of a fragment -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/Fragment.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kWarpRows;
using model::kWarpThreads;

/// The rows that a warp's lanes cover at once.
constexpr int64_t kLaneRows = kWarpThreads / kQuad;
/// Bounds the code that an op on a fragment expands to.
constexpr int64_t kMostElements = 1024;

std::optional<Fragment> Fragment::of(DeviceBuilder &b, Value block) {
  if (!getSpace<FragmentAttr>(block))
    return std::nullopt;
  if (auto cast = block.getDefiningOp<memref::CastOp>())
    return of(b, cast.getSource());
  if (auto slice = block.getDefiningOp<memref::SubViewOp>()) {
    std::optional<Fragment> part = of(b, slice.getSource());
    if (!part || !slice.hasUnitStride() ||
        slice.getType().getRank() != slice.getSourceType().getRank())
      return std::nullopt;
    for (auto [offset, size, first, count] :
         llvm::zip_equal(part->offsets, part->sizes, slice.getMixedOffsets(),
                         slice.getMixedSizes())) {
      offset = offset + b.of(first).narrow();
      size = b.of(count).narrow();
    }
    return part;
  }

  auto type = cast<MemRefType>(block.getType());
  Fragment fragment;
  fragment.b = &b;
  fragment.layout = getSpace<FragmentAttr>(block);
  fragment.element = type.getElementType();
  fragment.shape = type.getShape();
  if (!block.getDefiningOp<ScratchOp>() || !type.hasStaticShape() ||
      !fragment.element.isIntOrFloat() ||
      (fragment.isMatrix() && type.getRank() == 0))
    return std::nullopt;
  fragment.rows =
      llvm::product_of(fragment.shape.drop_back(fragment.isMatrix()));
  fragment.ownRows =
      2 * llvm::divideCeil(fragment.rows,
                           kWarpRows * fragment.layout.getRowWarps());
  if (fragment.isMatrix()) {
    fragment.columns = fragment.shape.back();
    fragment.ownColumns =
        fragment.columns / fragment.layout.getColumnWarps() / kQuad;
    if (fragment.columns % (kWarpRows * fragment.layout.getColumnWarps()))
      return std::nullopt;
  }
  if (fragment.size() < 1 || fragment.size() > kMostElements)
    return std::nullopt;
  for (int64_t size : fragment.shape) {
    fragment.offsets.push_back(b.small(0));
    fragment.sizes.push_back(b.small(size));
  }
  fragment.registers = UnrealizedConversionCastOp::create(
                           b, LLVM::LLVMPointerType::get(b.getContext()), block)
                           .getResult(0);
  return fragment;
}

bool Fragment::linesUpWith(const Fragment &other) const {
  return rows == other.rows &&
         layout.getRowWarps() == other.layout.getRowWarps() &&
         layout.getColumnWarps() == other.layout.getColumnWarps() &&
         (!isMatrix() || !other.isMatrix() || columns == other.columns);
}

Int Fragment::firstRow(int64_t block) const {
  Int warp = b->thread() / kWarpThreads / layout.getColumnWarps() %
             layout.getRowWarps();
  return warp * kWarpRows + block * layout.getRowWarps() * kWarpRows;
}

Int Fragment::firstColumn() const {
  return b->thread() / kWarpThreads % layout.getColumnWarps() *
         (ownColumns * kQuad);
}

Int Fragment::rowOf(int64_t i) const {
  return firstRow(0) + b->lane() / kQuad +
         (i / 2 * layout.getRowWarps() * kWarpRows + i % 2 * kLaneRows);
}

Int Fragment::columnOf(int64_t j) const {
  return firstColumn() + b->lane() % kQuad * 2 + (j / 2 * 2 * kQuad + j % 2);
}

Int Fragment::hasRow(int64_t block, Int row) const {
  return (block + 1) * layout.getRowWarps() * kWarpRows <= rows ? b->truth(true)
                                                                : row < rows;
}

Point Fragment::locateRow(int64_t block, Int row) const {
  return delinearize(
      hasRow(block, row).is(1) ? row : row.min(rows - 1),
      llvm::map_to_vector(shape.drop_back(isMatrix()),
                          [&](int64_t size) { return b->small(size); }));
}

Value Fragment::pointAt(Type type, int64_t position) const {
  return LLVM::GEPOp::create(*b, registers.getType(), type, registers,
                             ArrayRef<LLVM::GEPArg>{int32_t(position)});
}

Values Fragment::loadWords(int64_t first, int64_t count) const {
  Type word = b->getI32Type();
  return llvm::map_to_vector(
      llvm::seq(first, first + count), [&](int64_t i) -> Value {
        return LLVM::LoadOp::create(*b, word, pointAt(word, i));
      });
}

Values Fragment::load(bool raw) const {
  Values elements;
  if (isPacked()) {
    for (Value word : loadWords(0, size() / 2)) {
      Value both =
          LLVM::BitcastOp::create(*b, VectorType::get(2, element), word);
      elements.append({b->element(both, 0), b->element(both, 1)});
    }
    return elements;
  }
  for (int64_t i = 0; i < size(); ++i) {
    Value own = LLVM::LoadOp::create(*b, element, pointAt(element, i));
    if (!raw && layout.getHolds() == Holding::RowSums)
      for (int64_t distance : {1, 2})
        own = b->plus(own, b->shuffle(own, distance));
    elements.push_back(own);
  }
  return elements;
}

void Fragment::store(ValueRange elements, bool raw) const {
  for (int64_t i = 0; i < size(); i += isPacked() ? 2 : 1) {
    Value own = isPacked() ? b->pack(elements[i], elements[i + 1], element)
                           : b->convert(elements[i], element);
    if (!raw && layout.getHolds() == Holding::RowSums)
      own = b->select(!(b->lane() % kQuad), own, b->real(element, 0));
    LLVM::StoreOp::create(*b, own,
                          pointAt(own.getType(), isPacked() ? i / 2 : i));
  }
}

void Fragment::pin() const {
  if (!isPacked() && !element.isF32())
    return;
  for (auto [i, value] : llvm::enumerate(isPacked() ? loadWords(0, size() / 2)
                                                    : load(/*raw=*/true)))
    LLVM::StoreOp::create(*b,
                          b->assemble("", isPacked() ? "=r,0" : "=f,0", value,
                                      value.getType())[0],
                          pointAt(value.getType(), i));
}

void device::allocateFragments(WorkOp work) {
  for (auto scratch : llvm::to_vector(work.getOps<ScratchOp>())) {
    DeviceBuilder b(scratch.getLoc(), scratch.getOperation());
    std::optional<Fragment> fragment = Fragment::of(b, scratch);
    if (!fragment)
      continue;
    Value storage = LLVM::AllocaOp::create(
        b, LLVM::LLVMPointerType::get(b.getContext()),
        LLVM::LLVMArrayType::get(fragment->element, fragment->size()),
        Value(b.small(1)),
        /*alignment=*/sizeof(double));
    for (Operation *user : llvm::to_vector(scratch->getUsers()))
      if (isa<UnrealizedConversionCastOp>(user)) {
        user->getResult(0).replaceAllUsesWith(storage);
        user->erase();
      }
    if (scratch->use_empty())
      scratch.erase();
  }
}
