//===- Buffer.cpp - Loads and stores of a vector's lanes ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffer.h"
#include "Group.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid::residual;

Value IndexBuilder::index(int64_t value) {
  return arith::ConstantIndexOp::create(*this, value);
}

Value IndexBuilder::value(OpFoldResult scalar) {
  if (auto value = dyn_cast<Value>(scalar))
    return value;
  return arith::ConstantOp::create(*this,
                                   cast<TypedAttr>(cast<Attribute>(scalar)));
}

Value IndexBuilder::add(Value a, Value b) {
  return isZeroInteger(a) ? b : createOrFold<arith::AddIOp>(a, b);
}

Value IndexBuilder::sub(Value a, Value b) {
  return createOrFold<arith::SubIOp>(a, b);
}

Value IndexBuilder::mul(Value a, Value b) {
  return isZeroInteger(a) ? a : createOrFold<arith::MulIOp>(a, b);
}

Value IndexBuilder::apply(AffineExpr expr, ValueRange loops) {
  return affine::expandAffineExpr(*this, getLoc(), expr, loops, {});
}

Value IndexBuilder::splat(Value scalar, int64_t width) {
  if (isa<VectorType>(scalar.getType()))
    return scalar;
  return createOrFold<vector::BroadcastOp>(
      VectorType::get(width, scalar.getType()), scalar);
}

/// A constant vector of integers or indices.
static Value buildVector(IndexBuilder &b, Type element, int64_t width,
                         function_ref<int64_t(int64_t)> valueAt) {
  SmallVector<Attribute> values;
  for (int64_t position = 0; position < width; ++position)
    values.push_back(b.getIntegerAttr(element, valueAt(position)));
  return b.value(
      DenseElementsAttr::get(VectorType::get(width, element), values));
}

Value IndexBuilder::ramp(Value first, Value step, int64_t width) {
  Value lanes = buildVector(*this, first.getType(), width,
                            [](int64_t lane) { return lane; });
  return add(splat(first, width), mul(lanes, splat(step, width)));
}

Value Lanes::getMask(IndexBuilder &b) const {
  if (!count)
    return nullptr;
  return vector::CreateMaskOp::create(b, VectorType::get(width, b.getI1Type()),
                                      count);
}

Buffer::Buffer(IndexBuilder &b, Value memref, ValueRange sizes,
               ValueRange origin)
    : elements(memref), sizes(sizes), origin(origin) {
  if (sizes.size() <= 1)
    return;
  // Upstream would infer a static size, and then refuse it, for 0 x ?.
  auto type = cast<MemRefType>(memref.getType());
  auto flat = MemRefType::get(type.hasStaticShape() ? type.getNumElements()
                                                    : ShapedType::kDynamic,
                              type.getElementType());
  elements = memref::CollapseShapeOp::create(
      b, flat, memref,
      ArrayRef<ReassociationIndices>(
          llvm::to_vector<2>(llvm::seq<int64_t>(sizes.size()))));
}

Buffer::Address Buffer::locate(IndexBuilder &b, const Access &access,
                               ValueRange loops, const Lanes &lanes) const {
  Address address{{}, b.index(0), b.index(0)};
  for (auto [dim, subscript] : llvm::enumerate(access.subscripts)) {
    Value index = b.apply(subscript, loops);
    if (!origin.empty())
      index = b.sub(index, origin[dim]);
    int64_t step = lanes.width == 1 ? 0 : *getStep(subscript, lanes.loop);
    address.indices.push_back(index);
    address.offset = b.add(b.mul(address.offset, sizes[dim]), index);
    address.step = b.add(b.mul(address.step, sizes[dim]), b.index(step));
  }
  return address;
}

/// Tells which lanes exist and fall inside the tensor; null if all do. Lane i
/// is element i * `spacing` of the mask, and those between are off. A `spacing`
/// of 0 asks for a scalar, for an access that is the same in all lanes.
Value Buffer::getMask(IndexBuilder &b, const Access &access,
                      const Address &address, const Lanes &lanes,
                      int64_t spacing) const {
  int64_t width = lanes.width * spacing;
  Value mask;
  auto require = [&](Value condition) {
    if (spacing)
      condition = b.splat(condition, width);
    mask = mask ? b.createOrFold<arith::AndIOp>(mask, condition) : condition;
  };
  if (spacing > 1)
    require(buildVector(b, b.getI1Type(), width,
                        [&](int64_t i) { return i % spacing == 0; }));
  if (spacing && lanes.count)
    require(
        Lanes{lanes.loop, width, b.mul(lanes.count, b.index(spacing))}.getMask(
            b));

  for (unsigned dim : access.padded.set_bits()) {
    Value index = address.indices[dim], size = sizes[dim];
    int64_t step = spacing ? *getStep(access.subscripts[dim], lanes.loop) : 0;
    if (step) {
      // Narrow lanes compare faster, where they are sure to hold the indices.
      std::optional<int64_t> known = getConstantIntValue(size);
      Type type = b.getIntegerType(known && llvm::isInt<24>(*known) ? 32 : 64);
      auto spread = [&](Value scalar) {
        return b.splat(b.createOrFold<arith::IndexCastOp>(type, scalar), width);
      };
      size = spread(size);
      Value first = spread(index);
      index = b.add(first, buildVector(b, type, width, [&](int64_t i) {
                      return i / spacing * step;
                    }));
    }
    // Unsigned, so that a negative index fails too.
    require(arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, size));
  }
  return mask;
}

Value Buffer::getZero(IndexBuilder &b) const {
  return b.value(b.getZeroAttr(getElementTypeOrSelf(elements)));
}

Value Buffer::loadScalar(IndexBuilder &b, Value offset) const {
  return memref::LoadOp::create(
      b, elements, sizes.empty() ? ValueRange() : ValueRange(offset));
}

Value Buffer::loadRun(IndexBuilder &b, Value offset, int64_t width, Value mask,
                      Value filler) const {
  auto type = VectorType::get(width, filler.getType());
  if (!mask)
    return vector::LoadOp::create(b, type, elements, offset);
  return vector::MaskedLoadOp::create(b, type, elements, offset, mask,
                                      b.splat(filler, width));
}

static Value orAllLanes(IndexBuilder &b, Value mask, int64_t width) {
  return mask ? mask : b.splat(b.value(b.getBoolAttr(true)), width);
}

Value Buffer::gather(IndexBuilder &b, Value offsets, Value mask,
                     Value filler) const {
  int64_t width = cast<VectorType>(offsets.getType()).getNumElements();
  filler = b.splat(filler, width);
  mask = orAllLanes(b, mask, width);
  return vector::GatherOp::create(b, cast<VectorType>(filler.getType()),
                                  elements, b.index(0), offsets, mask, filler);
}

Value Buffer::read(IndexBuilder &b, const Access &access, ValueRange loops,
                   const Lanes &lanes) const {
  Address address = locate(b, access, loops, lanes);
  Value filler = access.filler ? b.value(access.filler) : getZero(b);
  bool uniform = lanes.width == 1 ||
                 llvm::none_of(access.subscripts, [&](AffineExpr subscript) {
                   return subscript.isFunctionOfDim(lanes.loop);
                 });
  if (uniform) {
    Value inside = getMask(b, access, address, lanes, /*spacing=*/0);
    if (!inside)
      return loadScalar(b, address.offset);
    auto load = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, loadScalar(b, address.offset));
    };
    auto fill = [&](OpBuilder &, Location) { scf::YieldOp::create(b, filler); };
    return scf::IfOp::create(b, inside, load, fill).getResult(0);
  }

  int64_t step = getConstantIntValue(address.step).value_or(0);
  if (step < 1 || step > kMaxLoadStep) {
    Value offsets = b.ramp(address.offset, address.step, lanes.width);
    return gather(b, offsets, getMask(b, access, address, lanes, 1), filler);
  }
  Value run = loadRun(b, address.offset, lanes.width * step,
                      getMask(b, access, address, lanes, step), filler);
  SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes.width; ++lane)
    picks.push_back(lane * step);
  return step == 1 ? run : vector::ShuffleOp::create(b, run, run, picks);
}

void Buffer::write(IndexBuilder &b, const Access &access, ValueRange loops,
                   const Lanes &lanes, Value value) const {
  Address address = locate(b, access, loops, lanes);
  if (lanes.width == 1) {
    memref::StoreOp::create(b, value, elements,
                            sizes.empty() ? ValueRange()
                                          : ValueRange(address.offset));
    return;
  }
  value = b.splat(value, lanes.width);
  Value mask = lanes.getMask(b);
  if (!isOneInteger(address.step)) {
    Value offsets = b.ramp(address.offset, address.step, lanes.width);
    mask = orAllLanes(b, mask, lanes.width);
    vector::ScatterOp::create(b, Type(), elements, b.index(0), offsets, mask,
                              value);
  } else if (mask) {
    vector::MaskedStoreOp::create(b, elements, address.offset, mask, value);
  } else {
    vector::StoreOp::create(b, value, elements, address.offset);
  }
}

Value Buffer::lookUp(IndexBuilder &b, ValueRange indices, bool consecutive,
                     const Lanes &lanes) const {
  bool varies = llvm::any_of(indices.getTypes(), llvm::IsaPred<VectorType>);
  auto spread = [&](Value x) { return varies ? b.splat(x, lanes.width) : x; };
  Value offset = spread(b.index(0));
  for (auto [index, size] : llvm::zip_equal(indices, sizes)) {
    offset = b.mul(offset, spread(size));
    offset = b.add(offset, spread(index));
  }
  if (!varies && !consecutive)
    return loadScalar(b, offset);
  Value mask = lanes.getMask(b), zero = getZero(b);
  return varies ? gather(b, offset, mask, zero)
                : loadRun(b, offset, lanes.width, mask, zero);
}
