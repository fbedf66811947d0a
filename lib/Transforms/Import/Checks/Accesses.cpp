//===- Accesses.cpp - Indices, slices and views within their operands -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Interfaces/Utils/InferIntRangeCommon.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

constexpr StringLiteral kOutside = "an index is out of range";

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

/// Requires that the `length` indices from `first` on are below `size`.
static void requireIndex(Checker &b, Value first, Value size,
                         const Twine &subject, int64_t length = 1) {
  int64_t least = b.ranges.get(size).smin().getSExtValue();
  if (least >= length && b.ranges.isWithin(first, 0, least - length))
    return;
  OpBuilder::InsertionGuard guard(b);
  Progression indices{first, {}};
  if (length > 1)
    indices.steps.push_back({b.index(length), b.index(1)});
  leaveLoops(b, indices, &size);
  // A vector loop makes this one comparison for all lanes.
  if (indices.steps.empty())
    return b.require(b.compare(Predicate::ult, indices.first, size), kOutside,
                     subject);
  Reach reach = b.getReach(indices);
  b.require(b.compare(Predicate::sge, reach.lowest, b.index(0)), kOutside,
            subject);
  b.require(b.compare(Predicate::slt, reach.highest, size), kOutside, subject);
}

/// Checks an element of `source`, or with a `shape` the block that starts
/// there.
static void checkElement(Checker &b, OpOperand &source, ValueRange indices,
                         ArrayRef<int64_t> shape = {}) {
  for (auto [dimension, index] : llvm::enumerate(indices)) {
    size_t fromEnd = indices.size() - dimension;
    requireIndex(b, index, b.sizeOf(source.get(), dimension),
                 describe(source, dimension),
                 fromEnd <= shape.size() ? shape[shape.size() - fromEnd] : 1);
  }
}

/// The shape that `type` covers in `memory`, whose elements may be vectors.
static ArrayRef<int64_t> getCovered(Type type, Value memory) {
  auto vector = dyn_cast<VectorType>(type);
  return vector && !isa<VectorType>(getElementTypeOrSelf(memory))
             ? vector.getShape()
             : ArrayRef<int64_t>();
}

template <typename Op>
static void checkAffine(Checker &b, Op op, Type type) {
  AffineMap map = op.getAffineMap();
  SmallVector<Value> indices;
  for (unsigned result : llvm::seq(map.getNumResults()))
    indices.push_back(b.createOrFold<affine::AffineApplyOp>(
        map.getSubMap(result), op.getMapOperands()));
  checkElement(b, op.getMemrefMutable(), indices,
               getCovered(type, op.getMemRef()));
}

static void checkDimension(Checker &b, Value shaped, Value dimension) {
  requireIndex(b, dimension, b.rankOf(shaped), "the dimension");
}

//===----------------------------------------------------------------------===//
// Vectors
//===----------------------------------------------------------------------===//

/// The strides of `shaped`, which for a tensor are those of a dense one.
static SmallVector<Value> getStrides(Checker &b, Value shaped) {
  auto type = cast<ShapedType>(shaped.getType());
  if (auto buffer = dyn_cast<MemRefType>(type); buffer && buffer.isStrided())
    return llvm::map_to_vector(
        memref::ExtractStridedMetadataOp::create(b, shaped)
            .getConstifiedMixedStrides(),
        [&](OpFoldResult stride) { return b.valueOf(stride); });
  SmallVector<Value> strides(type.getRank(), b.index(1));
  for (int64_t d = type.getRank() - 1; d > 0; --d)
    strides[d - 1] = b.mul(strides[d], b.sizeOf(shaped, d));
  return strides;
}

/// Checks the lanes under `mask`, which lie `offsets` elements after `indices`.
/// They may run on into the next row.
static void checkLanes(Checker &b, OpOperand &source, ValueRange indices,
                       Value mask, Value offsets) {
  auto type = cast<VectorType>(mask.getType()).clone(b.getIndexType());
  auto splat = [&](Value scalar) {
    return b.createOrFold<vector::BroadcastOp>(type, scalar);
  };
  if (offsets.getType() != type)
    offsets = arith::IndexCastOp::create(b, type, offsets);
  Value zero = b.index(0), start = zero;
  Progression all{zero, {}};
  for (auto [dimension, index, stride] :
       llvm::enumerate(indices, getStrides(b, source.get()))) {
    start = b.add(start, b.mul(index, stride));
    all.steps.push_back({b.sizeOf(source.get(), dimension), stride});
  }
  Value end = splat(b.add(b.getReach(all).highest, b.index(1)));
  Value inside = b.compare(Predicate::ult, b.add(splat(start), offsets), end);
  b.require(arith::SelectOp::create(b, mask, inside,
                                    b.constantLike(mask, APInt(1, 1))),
            kOutside, "a lane lies outside its operand");
}

static void checkMasked(Checker &b, OpOperand &source, ValueRange indices,
                        Value mask) {
  auto type = cast<VectorType>(mask.getType());
  if (type.getRank() == 1)
    checkLanes(b, source, indices, mask,
               vector::StepOp::create(b, type.clone(b.getIndexType())));
}

/// The lanes under `mask` take neighbouring elements.
static void checkCompressed(Checker &b, OpOperand &source, ValueRange indices,
                            Value mask) {
  auto type = cast<VectorType>(mask.getType());
  if (type.getRank() != 1)
    return;
  Value count = vector::ReductionOp::create(
      b, vector::CombiningKind::ADD,
      arith::ExtUIOp::create(b, type.clone(b.getI32Type()), mask));
  checkMasked(b, source, indices,
              vector::CreateMaskOp::create(b, type, b.valueOf(count)));
}

static void checkTransfer(Checker &b, VectorTransferOpInterface op,
                          OpOperand &source) {
  // Only a mask tells which lanes of such a transfer must be in bounds, so its
  // promise is withdrawn. Upstream then masks what lies past the end.
  if (op.getMask() || isa<vector::MaskOp>(op->getParentOp()))
    op->setAttr(op.getInBoundsAttrName(),
                b.getBoolArrayAttr(
                    llvm::map_to_vector(op.getPermutationMap().getResults(),
                                        llvm::IsaPred<AffineConstantExpr>)));
  for (auto [dimension, index] : llvm::enumerate(op.getIndices())) {
    std::optional<unsigned> position =
        op.getPermutationMap().getResultPosition(b.getAffineDimExpr(dimension));
    bool isClipped = position && !op.isDimInBounds(*position);
    requireIndex(b, index,
                 isClipped ? b.index(kMostSize)
                           : b.sizeOf(source.get(), dimension),
                 describe(source, dimension),
                 position ? op.getVectorType().getDimSize(*position) : 1);
  }
}

static void checkPosition(Checker &b, VectorType type,
                          ArrayRef<OpFoldResult> position) {
  for (auto [index, size, isScalable] :
       llvm::zip(position, type.getShape(), type.getScalableDims()))
    if (isa<Value>(index) && !isScalable)
      requireIndex(b, cast<Value>(index), b.index(size), "the lane");
}

//===----------------------------------------------------------------------===//
// Windows
//===----------------------------------------------------------------------===//

/// Whether `expr` never falls when a loop advances.
static bool isMonotone(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return true;
  if (expr.getKind() == AffineExprKind::Add)
    return isMonotone(binary.getLHS()) && isMonotone(binary.getRHS());
  auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return expr.getKind() != AffineExprKind::Mod && factor &&
         factor.getValue() > 0 && isMonotone(binary.getLHS());
}

/// The extremes of `expr`, found by running the loops that it depends on.
static Reach searchReach(Checker &b, AffineExpr expr, ArrayRef<Value> extents) {
  SmallVector<Value> point(extents.size(), b.index(0)), ends;
  SmallVector<unsigned> loops;
  for (auto [loop, extent] : llvm::enumerate(extents)) {
    if (!expr.isFunctionOfDim(loop))
      continue;
    loops.push_back(loop);
    ends.push_back(extent);
  }
  SmallVector<Value> zeros(ends.size(), point.front()),
      ones(ends.size(), b.index(1));
  scf::LoopNest nest = scf::buildLoopNest(
      b, b.getLoc(), zeros, ends, ones, {zeros.front(), b.index(-1)},
      [&](OpBuilder &inner, Location loc, ValueRange variables,
          ValueRange found) -> scf::ValueVector {
        for (auto [loop, variable] : llvm::zip_equal(loops, variables))
          point[loop] = variable;
        Value index = affine::expandAffineExpr(inner, loc, expr, point, {});
        return {arith::MinSIOp::create(inner, loc, found[0], index),
                arith::MaxSIOp::create(inner, loc, found[1], index)};
      });
  return {nest.results[0], nest.results[1]};
}

static Reach getReach(Checker &b, AffineExpr expr, AffineMap map,
                      ArrayRef<Value> extents) {
  auto factors = getCoefficients(expr, map);
  Progression indices{b.index(factors ? factors->back() : 0), {}};
  for (auto [loop, extent] : llvm::enumerate(extents))
    indices.steps.push_back({extent, b.index(factors ? (*factors)[loop] : 0)});
  if (factors)
    return b.getReach(indices);

  auto corner = [&](function_ref<Value(Value)> coordinate) -> Value {
    return b.createOrFold<affine::AffineApplyOp>(
        AffineMap::get(extents.size(), 0, expr),
        llvm::map_to_vector(extents, coordinate));
  };
  Reach reach =
      isMonotone(expr)
          ? Reach{corner([&](Value) { return b.index(0); }),
                  corner([&](Value size) { return b.sub(size, b.index(1)); })}
          : searchReach(b, expr, extents);
  Value taken = b.isTaken(indices);
  return {b.createOrFold<arith::SelectOp>(taken, reach.lowest, b.index(0)),
          b.createOrFold<arith::SelectOp>(taken, reach.highest, b.index(-1))};
}

/// The verifier tries only the first and last iteration, and only static sizes.
static void checkWindows(Checker &b, linalg::LinalgOp op) {
  if (op.hasOnlyProjectedPermutations())
    return;
  auto loops = llvm::map_to_vector(op.getStaticLoopRanges(), getLoopRange);
  SmallVector<Value> extents;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    AffineMap map = op.getMatchingIndexingMap(operand);
    for (auto [dimension, expr] : llvm::enumerate(map.getResults())) {
      ConstantIntRanges range = intrange::inferAffineExpr(expr, loops, {});
      // A dynamic size is negative.
      if (isa<AffineDimExpr>(expr) ||
          (range.smin().isNonNegative() &&
           range.smax().slt(op.getShape(operand)[dimension])))
        continue;
      if (extents.empty())
        extents = b.getExtents(op);
      Reach reach = getReach(b, expr, map, extents);
      b.requireCover(reach, b.sizeOf(operand->get(), dimension),
                     describe(*operand, dimension), "all that is read");
    }
  }
}

//===----------------------------------------------------------------------===//
// Slices and views
//===----------------------------------------------------------------------===//

static void checkSlice(Checker &b, OffsetSizeAndStrideOpInterface op,
                       OpOperand &whole) {
  for (auto [dimension, offset, count, stride] : llvm::enumerate(
           op.getMixedOffsets(), op.getMixedSizes(), op.getMixedStrides())) {
    OpFoldResult size = b.getSize(whole.get(), dimension);
    if (isZeroInteger(offset) && isOneInteger(stride) && count == size)
      continue;
    b.requireSize(count);
    Reach reach = b.getReach(
        {b.valueOf(offset), {{b.valueOf(count), b.valueOf(stride)}}});
    b.requireCover(reach, b.valueOf(size), describe(whole, dimension),
                   "the slice");
  }
}

static Reach getReach(Checker &b, OpFoldResult offset,
                      ArrayRef<OpFoldResult> sizes,
                      ArrayRef<OpFoldResult> strides) {
  Progression elements{b.valueOf(offset), {}};
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    elements.steps.push_back({b.valueOf(size), b.valueOf(stride)});
  return b.getReach(elements);
}

/// The offset counts from the start of the buffer, not of the op's source.
static void check(Checker &b, memref::ReinterpretCastOp op) {
  Value buffer = op.getSource();
  while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>()) {
    if (isa<memref::ViewOp>(*view) ||
        !isa<BaseMemRefType>(view.getViewSource().getType()))
      break;
    buffer = view.getViewSource();
  }
  for (OpFoldResult size : op.getMixedSizes())
    b.requireSize(size);
  auto type = dyn_cast<MemRefType>(buffer.getType());
  // The last is a pointer, with no size to check against.
  if (!type || !type.isStrided() ||
      buffer.getDefiningOp<UnrealizedConversionCastOp>())
    return;
  auto layout = memref::ExtractStridedMetadataOp::create(b, buffer);
  Reach whole = getReach(b, layout.getConstifiedMixedOffset(),
                         layout.getConstifiedMixedSizes(),
                         layout.getConstifiedMixedStrides());
  Reach part = getReach(b, op.getMixedOffsets().front(), op.getMixedSizes(),
                        op.getMixedStrides());
  b.requireCover(part, b.add(whole.highest, b.index(1)), "the buffer",
                 "the view");
}

static void check(Checker &b, memref::ViewOp op) {
  Value bytes = b.index(static_cast<int64_t>(llvm::PowerOf2Ceil(
      DataLayout::closest(op).getTypeSize(op.getType().getElementType()))));
  for (OpFoldResult size :
       getMixedValues(op.getType().getShape(), op.getSizes(), b)) {
    b.requireSize(size);
    bytes = b.product(bytes, b.valueOf(size));
  }
  Reach reach = b.getReach({op.getByteShift(), {{bytes, b.index(1)}}});
  b.requireCover(reach, b.sizeOf(op.getSource(), 0),
                 describe(op.getSourceMutable(), 0), "the view");
}

/// The verifier takes it on trust that dynamic strides leave no gaps.
static void check(Checker &b, memref::CollapseShapeOp op) {
  if (op.getSrcType().getLayout().isIdentity())
    return;
  SmallVector<Value> strides = getStrides(b, op.getSrc());
  Value one = b.index(1);
  for (ArrayRef<int64_t> group : op.getReassociationIndices()) {
    // The number of elements inside a dimension, and the stride that it needs.
    Value inner = one, next = one;
    for (int64_t dimension : llvm::reverse(group)) {
      Value size = b.sizeOf(op.getSrc(), dimension);
      Value isFirst = b.compare(Predicate::sle, inner, one);
      Value isFree = b.createOrFold<arith::OrIOp>(
          b.compare(Predicate::sle, size, one), isFirst);
      b.require(b.createOrFold<arith::OrIOp>(
                    b.compare(Predicate::eq, strides[dimension], next), isFree),
                kDisagree, "the merged dimensions must be contiguous");
      inner = b.mul(inner, size);
      next = b.mul(
          b.createOrFold<arith::SelectOp>(isFirst, strides[dimension], next),
          size);
    }
  }
}

void checks::checkAccesses(Checker &b, Operation *op) {
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](linalg::LinalgOp op) { checkWindows(b, op); })
      .Case([&](tensor::ExtractOp op) {
        checkElement(b, op.getTensorMutable(), op.getIndices());
      })
      .Case([&](tensor::InsertOp op) {
        checkElement(b, op.getDestMutable(), op.getIndices());
      })
      .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp,
            memref::GenericAtomicRMWOp>([&](auto op) {
        checkElement(b, op.getMemrefMutable(), op.getIndices());
      })
      .Case<tensor::DimOp, memref::DimOp>(
          [&](auto op) { checkDimension(b, op.getSource(), op.getIndex()); })
      .Case<affine::AffineLoadOp, affine::AffineVectorLoadOp>(
          [&](auto op) { checkAffine(b, op, op.getType()); })
      .Case<affine::AffineStoreOp, affine::AffineVectorStoreOp>(
          [&](auto op) { checkAffine(b, op, op.getValue().getType()); })
      .Case<vector::LoadOp, vector::StoreOp>([&](auto op) {
        checkElement(b, op.getBaseMutable(), op.getIndices(),
                     getCovered(op.getVectorType(), op.getBase()));
      })
      .Case<vector::MaskedLoadOp, vector::MaskedStoreOp>([&](auto op) {
        checkMasked(b, op.getBaseMutable(), op.getIndices(), op.getMask());
      })
      .Case<vector::ExpandLoadOp, vector::CompressStoreOp>([&](auto op) {
        checkCompressed(b, op.getBaseMutable(), op.getIndices(), op.getMask());
      })
      .Case<vector::GatherOp, vector::ScatterOp>([&](auto op) {
        Value mask = op.getMask();
        if (auto outer = dyn_cast<vector::MaskOp>(op->getParentOp()))
          mask = arith::AndIOp::create(b, mask, outer.getMask());
        checkLanes(b, op.getBaseMutable(), op.getOffsets(), mask,
                   op.getIndices());
      })
      .Case<vector::TransferReadOp, vector::TransferWriteOp>(
          [&](auto op) { checkTransfer(b, op, op.getBaseMutable()); })
      .Case([&](vector::ExtractOp op) {
        checkPosition(b, op.getSourceVectorType(), op.getMixedPosition());
      })
      .Case([&](vector::InsertOp op) {
        checkPosition(b, op.getDestVectorType(), op.getMixedPosition());
      })
      .Case<tensor::ExtractSliceOp, memref::SubViewOp>(
          [&](auto op) { checkSlice(b, op, op.getSourceMutable()); })
      .Case<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp>(
          [&](auto op) { checkSlice(b, op, op.getDestMutable()); })
      .Case<memref::ReinterpretCastOp, memref::ViewOp, memref::CollapseShapeOp>(
          [&](auto op) { check(b, op); });
}
