//===- KernelBuilder.cpp - The vocabulary of vector micro kernels ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "../Providers.h"
#include "braid/Ukernels/RegisterTile.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace braid;

LogicalResult braid::expandToVector(OpBuilder &builder, Operation *ukernel,
                                    const model::Machine &machine,
                                    VectorProviderAttr options) {
  // Narrow elements are widened to f32 before any arithmetic.
  bool wide = llvm::any_of(ukernel->getOperandTypes(), [](Type type) {
    return getElementTypeOrSelf(type).isF64();
  });
  KernelBuilder b(builder, ukernel->getLoc(), machine,
                  wide ? builder.getF64Type() : builder.getF32Type());
  return TypeSwitch<Operation *, LogicalResult>(ukernel)
      .Case([&](GemmOp op) { return emitGemm(b, op, options); })
      .Case([&](MapOp op) { return emitMap(b, op); })
      .Case([&](ReduceOp op) { return emitReduce(b, op); })
      .Case([&](PackOp op) { return emitPack(b, op); })
      .Case([&](SoftmaxStepOp op) { return emitSoftmaxStep(b, op); })
      .Default(failure());
}

LogicalResult braid::expandWithDecoding(OpBuilder &builder, GemmOp product,
                                        MapOp decoding,
                                        const model::Machine &machine,
                                        VectorProviderAttr options) {
  KernelBuilder b(builder, product.getLoc(), machine,
                  getElementTypeOrSelf(product.getOut()));
  return emitGemm(b, product, options, decoding);
}

KernelBuilder::KernelBuilder(OpBuilder &builder, Location loc,
                             const model::Machine &machine, Type element)
    : IndexBuilder(loc, builder), machine(machine),
      lanes(std::max<int64_t>(
          machine.vectorBytes * 8 / element.getIntOrFloatBitWidth(), 1)) {}

//===----------------------------------------------------------------------===//
// Addressing
//===----------------------------------------------------------------------===//

/// The value of a linear `expr` where `loop`, if any, is 1 and the others are
/// 0.
static int64_t evaluateAt(AffineMap map, unsigned result,
                          std::optional<unsigned> loop) {
  SmallVector<int64_t> point(map.getNumDims());
  if (loop)
    point[*loop] = 1;
  return map.getSubMap(result).compose(point).front();
}

static int64_t stepOf(AffineMap map, unsigned result, unsigned loop) {
  return evaluateAt(map, result, loop) - evaluateAt(map, result, std::nullopt);
}

bool KernelBuilder::isAddressable(Value block, AffineMap map) {
  auto type = cast<MemRefType>(block.getType());
  Type element = type.getElementType();
  if (type.getMemorySpace() ||
      !(element.isIndex() ||
        (element.isIntOrFloat() &&
         llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                            element.getIntOrFloatBitWidth()))))
    return false;
  return llvm::none_of(map.getResults(), [](AffineExpr expr) {
    return expr
        .walk([](AffineExpr part) {
          return isa<AffineBinaryOpExpr>(part) &&
                         part.getKind() != AffineExprKind::Add &&
                         !(part.getKind() == AffineExprKind::Mul &&
                           part.isPureAffine())
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  });
}

bool KernelBuilder::isVectorizable(Value block, AffineMap map, unsigned loop) {
  if (!isAddressable(block, map))
    return false;
  int64_t total = 0;
  for (auto [dim, stride] : llvm::enumerate(
           cast<MemRefType>(block.getType()).getStridesAndOffset().first)) {
    int64_t step = stepOf(map, dim, loop);
    if (step != 0 && stride != 1)
      return false;
    total += step;
  }
  return total == 0 || total == 1;
}

KernelBuilder::Values KernelBuilder::extentsOf(ValueRange blocks,
                                               ArrayRef<AffineMap> maps) {
  Values extents(maps.front().getNumDims());
  for (auto [block, map] : llvm::zip_equal(blocks, maps))
    for (auto [dim, expr] : llvm::enumerate(map.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        if (Value &extent = extents[loop.getPosition()];
            !extent || !getSizeChoices(extent))
          extent = createOrFold<memref::DimOp>(block, dim);
  return extents;
}

static double countBytesAround(Value block) {
  while (isa_and_present<memref::SubViewOp, memref::ExpandShapeOp>(
      block.getDefiningOp()))
    block = block.getDefiningOp()->getOperand(0);
  auto type = cast<MemRefType>(block.getType());
  if (!type.hasStaticShape())
    return std::numeric_limits<double>::infinity();
  return type.getNumElements() * (bitsOf(type.getElementType()) / 8.0);
}

Cursor KernelBuilder::cursorAt(Value block, AffineMap map) {
  auto type = cast<MemRefType>(block.getType());
  Cursor cursor{{}, index(0), {}};
  cursor.bytesAround = countBytesAround(block);
  // A vector of i1 is packed in memory, while a memref has a byte for each.
  if (type.getElementType().isInteger(1))
    block = UnrealizedConversionCastOp::create(
                *this, type.cloneWith(std::nullopt, getI8Type()), block)
                .getResult(0);
  auto layout = memref::ExtractStridedMetadataOp::create(*this, block);
  cursor.strides.assign(map.getNumDims(), cursor.offset);
  Value length = index(1);
  for (auto [dim, known] :
       llvm::enumerate(layout.getConstifiedMixedStrides())) {
    Value stride = materialize(known);
    cursor.offset = add(cursor.offset,
                        mul(stride, index(evaluateAt(map, dim, std::nullopt))));
    for (auto [loop, total] : llvm::enumerate(cursor.strides))
      total = add(total, mul(stride, index(stepOf(map, dim, loop))));
    Value size = createOrFold<memref::DimOp>(block, dim);
    length = add(length, mul(stride, sub(size, index(1))));
  }
  cursor.length = max(length, index(0));
  cursor.memory = memref::ReinterpretCastOp::create(
      *this, layout.getBaseBuffer(), OpFoldResult(layout.getOffset()),
      ArrayRef<OpFoldResult>{cursor.length},
      ArrayRef<OpFoldResult>{getIndexAttr(1)});
  cursor.isBoolean = type.getElementType().isInteger(1);
  return cursor;
}

Cursor KernelBuilder::advance(Cursor cursor, unsigned loop, Value steps) {
  cursor.offset = add(cursor.offset, mul(steps, cursor.strides[loop]));
  return cursor;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Value KernelBuilder::addressOf(const Cursor &at) {
  Value offset = add(
      memref::ExtractStridedMetadataOp::create(*this, at.memory).getOffset(),
      at.offset);
  Value address =
      add(memref::ExtractAlignedPointerAsIndexOp::create(*this, at.memory),
          mul(offset, index(bitsOf(getElementTypeOrSelf(at.memory)) / 8)));
  return LLVM::IntToPtrOp::create(
      *this, LLVM::LLVMPointerType::get(getContext()),
      createOrFold<arith::IndexCastOp>(getI64Type(), address));
}

Value KernelBuilder::splat(Value value) {
  if (isa<VectorType>(value.getType()))
    return value;
  return createOrFold<vector::BroadcastOp>(vectorOf(value.getType()), value);
}

Value KernelBuilder::splat(Type element, double value) {
  return splat(arith::ConstantOp::create(
      *this, element.isInteger() ? getIntegerAttr(element, int64_t(value))
                                 : TypedAttr(getFloatAttr(element, value))));
}

/// Converts between the i1 of a computation and the byte that holds it.
static Value castBoolean(KernelBuilder &b, Value value, const Cursor &at) {
  if (!at.isBoolean)
    return value;
  bool toByte = getElementTypeOrSelf(value).isInteger(1);
  Type type = b.getIntegerType(toByte ? 8 : 1);
  if (isa<VectorType>(value.getType()))
    type = b.vectorOf(type);
  if (toByte)
    return arith::ExtUIOp::create(b, type, value);
  // Any byte but zero is true.
  return arith::CmpIOp::create(
      b, arith::CmpIPredicate::ne, value,
      arith::ConstantOp::create(b, b.getZeroAttr(value.getType())));
}

Value KernelBuilder::loadScalar(const Cursor &at) {
  return castBoolean(*this, memref::LoadOp::create(*this, at.memory, at.offset),
                     at);
}

void KernelBuilder::storeScalar(Value value, const Cursor &at) {
  memref::StoreOp::create(*this, castBoolean(*this, value, at), at.memory,
                          at.offset);
}

Value KernelBuilder::loadVector(const Cursor &at, Value mask) {
  VectorType type = vectorOf(getElementTypeOrSelf(at.memory));
  Value loaded;
  if (mask)
    loaded = vector::MaskedLoadOp::create(
        *this, type, at.memory, at.offset, mask,
        arith::ConstantOp::create(*this, getZeroAttr(type)));
  else
    loaded = vector::LoadOp::create(*this, type, at.memory, at.offset);
  return castBoolean(*this, loaded, at);
}

void KernelBuilder::storeVector(Value value, const Cursor &at, Value mask) {
  value = castBoolean(*this, splat(value), at);
  if (mask)
    vector::MaskedStoreOp::create(*this, at.memory, at.offset, mask, value);
  else
    vector::StoreOp::create(*this, value, at.memory, at.offset);
}

static Value doubleLanes(KernelBuilder &b, Value mask) {
  return mask ? vector::InterleaveOp::create(b, mask, mask) : Value();
}

Value KernelBuilder::loadPairs(const Cursor &at, Value mask) {
  llvm::SaveAndRestore wider(lanes, 2 * lanes);
  return loadVector(at, doubleLanes(*this, mask));
}

void KernelBuilder::storePairs(Value value, const Cursor &at, Value mask) {
  storeVector(value, at, doubleLanes(*this, mask));
}

static Value orAllLanes(KernelBuilder &b, Value mask) {
  return mask ? mask : b.splat(b.materialize(b.getBoolAttr(true)));
}

Value KernelBuilder::gather(const Cursor &at, Value offsets, Value mask) {
  VectorType type = vectorOf(getElementTypeOrSelf(at.memory));
  mask = orAllLanes(*this, mask);
  return castBoolean(*this,
                     vector::GatherOp::create(*this, type, at.memory, at.offset,
                                              offsets, mask,
                                              materialize(getZeroAttr(type))),
                     at);
}

Value KernelBuilder::load(const Cursor &at, unsigned loop, Value mask) {
  int64_t step = getConstantIntValue(at.strides[loop]).value_or(-1);
  if (step == 0)
    return loadScalar(at);
  if (step == 1)
    return loadVector(at, mask);
  if (step < 0 || step > model::kLongestLoadStep)
    return gather(at, ramp(index(0), at.strides[loop]), mask);

  // One wide load, which touches nothing between or after the lanes.
  SmallVector<int64_t> spread(lanes * step, lanes), picks;
  for (int64_t lane = 0; lane < lanes; ++lane) {
    spread[lane * step] = lane;
    picks.push_back(lane * step);
  }
  Value some = orAllLanes(*this, mask);
  Value wide = createOrFold<vector::ShuffleOp>(
      some, materialize(getZeroAttr(some.getType())), spread);
  {
    llvm::SaveAndRestore wider(lanes, lanes * step);
    wide = loadVector(at, wide);
  }
  return vector::ShuffleOp::create(*this, wide, wide, picks);
}

void KernelBuilder::store(Value value, const Cursor &at, unsigned loop,
                          Value mask) {
  if (isOneInteger(at.strides[loop]))
    return storeVector(value, at, mask);
  Value offsets = ramp(index(0), at.strides[loop]);
  mask = orAllLanes(*this, mask);
  vector::ScatterOp::create(*this, Type(), at.memory, at.offset, offsets, mask,
                            castBoolean(*this, splat(value), at));
}

Value KernelBuilder::loadElements(const Cursor &at, int64_t count) {
  return vector::LoadOp::create(
      *this, VectorType::get(count, getElementTypeOrSelf(at.memory)), at.memory,
      at.offset);
}

Value KernelBuilder::repeat(Value vector, int64_t first, int64_t length,
                            int64_t times) {
  auto type = cast<VectorType>(vector.getType());
  int64_t bits = length * type.getElementTypeBitWidth();
  // Instructions that repeat one lane as they load or multiply are selected
  // only for lanes of a float type.
  if (length > 1 && (bits == 32 || bits == 64)) {
    Type piece = bits == 32 ? getF32Type() : getF64Type();
    Value pieces = vector::BitCastOp::create(
        *this, VectorType::get(type.getNumElements() / length, piece), vector);
    return vector::BitCastOp::create(
        *this, VectorType::get(length * times, type.getElementType()),
        repeat(pieces, first / length, 1, times));
  }
  SmallVector<int64_t> order;
  for (int64_t i = 0; i < length * times; ++i)
    order.push_back(first + i % length);
  return vector::ShuffleOp::create(*this, vector, vector, order);
}

void KernelBuilder::prefetch(const Cursor &at, unsigned level) {
  memref::PrefetchOp::create(*this, at.memory, at.offset, /*isWrite=*/false,
                             /*localityHint=*/4 - level,
                             /*isDataCache=*/true);
}

Value KernelBuilder::ramp(Value first, Value step) {
  SmallVector<Attribute> steps;
  for (int64_t lane = 0; lane < lanes; ++lane)
    steps.push_back(getIntegerAttr(first.getType(), lane));
  Value counted =
      materialize(DenseElementsAttr::get(vectorOf(first.getType()), steps));
  Value scaled = mul(counted, splat(step));
  return add(splat(first), scaled);
}

void KernelBuilder::fitLanes(Value size) {
  if (int64_t bound = getSizeBound(size); bound > 0)
    lanes = std::min<int64_t>(lanes, llvm::PowerOf2Ceil(bound));
}

Value KernelBuilder::maskOfFirst(Value count) {
  VectorType type = vectorOf(getI1Type());
  if (std::optional<int64_t> known = getConstantIntValue(count)) {
    SmallVector<bool> bits(*known, true);
    bits.resize(lanes);
    return arith::ConstantOp::create(*this, DenseElementsAttr::get(type, bits));
  }
  Value steps = arith::ConstantOp::create(
      *this, getI32VectorAttr(llvm::to_vector(llvm::seq<int32_t>(lanes))));
  return arith::CmpIOp::create(
      *this, arith::CmpIPredicate::slt, steps,
      splat(arith::IndexCastOp::create(*this, getI32Type(), count)));
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// More variants than this cost more in code than they save at run time.
constexpr size_t kMostChoices = 3;

static void branchOnSize(KernelBuilder &b, Value size,
                         ArrayRef<int64_t> choices,
                         function_ref<void(int64_t)> body) {
  if (choices.size() == 1)
    return body(choices.front());
  b.branch(
      b.equal(size, b.index(choices.front())), [&] { body(choices.front()); },
      [&] { branchOnSize(b, size, choices.drop_front(), body); });
}

void KernelBuilder::forEachChoice(
    Value size, function_ref<void(std::optional<int64_t>)> body) {
  std::optional<SmallVector<int64_t>> choices = getSizeChoices(size);
  if (!choices || choices->size() > kMostChoices)
    return body(std::nullopt);
  branchOnSize(*this, size, *choices, [&](int64_t known) { body(known); });
}

int64_t KernelBuilder::forEachPanelOf(int64_t begin, int64_t size,
                                      model::Pieces pieces,
                                      function_ref<void(const Panel &)> body) {
  int64_t width = pieces.size * lanes, end = begin + width * pieces.count;
  bool ragged = end > size;
  loop(index(begin), index(ragged ? end - width : end), width,
       [&](Value offset) { body({offset, pieces.size}); });
  if (ragged) {
    Value lastLanes = index(size % lanes);
    body({index(end - width), pieces.size, lastLanes, maskOfFirst(lastLanes)});
  }
  return end;
}

void KernelBuilder::forEachPanel(Value size,
                                 function_ref<int64_t(int64_t)> widest,
                                 function_ref<void(const Panel &)> body) {
  forEachChoice(size, [&](std::optional<int64_t> known) {
    if (known) {
      int64_t vectors = llvm::divideCeilSigned(*known, lanes), begin = 0;
      for (model::Pieces pieces : model::splitEvenly(vectors, widest(vectors)))
        begin = forEachPanelOf(begin, *known, pieces, body);
      return;
    }
    int64_t bound = getSizeBound(size);
    int64_t most = ShapedType::isDynamic(bound)
                       ? bound
                       : llvm::divideCeilSigned(bound, lanes);
    if (most == 0)
      return;
    int64_t vectors = widest(most);
    if (ShapedType::isStatic(most))
      vectors = model::splitEvenly(most, vectors).front().size;
    Value rest = rem(size, index(vectors * lanes)), end = sub(size, rest);
    loop(index(0), end, vectors * lanes,
         [&](Value offset) { body({offset, vectors}); });
    auto counts = llvm::to_vector(llvm::seq(vectors + 1));
    branchOnSize(*this, ceilDiv(rest, lanes), counts, [&](int64_t count) {
      if (count == 0)
        return;
      Value lastLanes = sub(rest, index((count - 1) * lanes));
      body({end, count, lastLanes, maskOfFirst(lastLanes)});
    });
  });
}

void KernelBuilder::forEachRowGroup(
    Value size, int64_t tallest, ArrayRef<int64_t> shorter, ValueRange start,
    function_ref<Values(Value, int64_t, ValueRange)> body) {
  Value begin;
  Values carried;
  auto cover = [&](Value end, int64_t height) {
    carried = fold(begin, end, height, carried, [&](Value row, ValueRange x) {
      return body(row, height, x);
    });
    begin = end;
  };
  forEachChoice(size, [&](std::optional<int64_t> known) {
    begin = index(0);
    carried = start;
    if (known) {
      for (model::Pieces pieces : model::splitEvenly(*known, tallest))
        cover(add(begin, index(pieces.size * pieces.count)), pieces.size);
      return;
    }
    int64_t bound = getSizeBound(size), last = 0;
    for (int64_t height :
         llvm::concat<const int64_t>(ArrayRef(tallest), shorter)) {
      if ((last && height >= last) || height > tallest ||
          (ShapedType::isStatic(bound) && height > bound))
        continue;
      cover(sub(size, rem(sub(size, begin), index(height))), height);
      last = height;
    }
  });
}

void KernelBuilder::forEachPoint(
    ArrayRef<unsigned> loops, ValueRange extents, ArrayRef<Cursor> cursors,
    Values indices, function_ref<void(ArrayRef<Cursor>, const Values &)> body) {
  if (loops.empty())
    return body(cursors, indices);
  unsigned outer = loops.front();
  loop(index(0), extents[outer], 1, [&](Value position) {
    SmallVector<Cursor, 4> moved;
    for (const Cursor &cursor : cursors)
      moved.push_back(advance(cursor, outer, position));
    indices[outer] = position;
    forEachPoint(loops.drop_front(), extents, moved, indices, body);
  });
}

KernelBuilder::Values
KernelBuilder::fold(Value begin, Value end, int64_t step, ValueRange start,
                    function_ref<Values(Value, ValueRange)> body) {
  std::optional<int64_t> first = getConstantIntValue(begin);
  std::optional<int64_t> last = getConstantIntValue(end);
  if (first && last && *last - *first <= step)
    return *last > *first ? body(begin, start) : Values(start);
  return scf::ForOp::create(
             *this, begin, end, index(step), start,
             [&](OpBuilder &, Location, Value position, ValueRange carried) {
               scf::YieldOp::create(*this, body(position, carried));
             })
      .getResults();
}
