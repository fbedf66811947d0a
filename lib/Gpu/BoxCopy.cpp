//===- BoxCopy.cpp - Copies by the copy engine ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/BoxCopy.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

constexpr int64_t kElementBytes = 2, kUnit = kVectorBytes / kElementBytes;
constexpr size_t kMostDimensions = 5;
constexpr int64_t kLongestStep = 8;

/// Whether the host can compute `value` before it launches `work`.
static bool isKnownToHost(Value value, WorkOp work) {
  if (!work.getRegion().isAncestor(value.getParentRegion()))
    return true;
  Operation *op = value.getDefiningOp();
  if (auto dim = dyn_cast_if_present<memref::DimOp>(op))
    return isa<BlockArgument>(dim.getSource());
  return op && isa<arith::ArithDialect>(op->getDialect()) &&
         llvm::all_of(op->getOperands(),
                      [&](Value x) { return isKnownToHost(x, work); });
}

namespace {
/// One dimension of a box. It is `bounded` unless it stays within its array.
struct Side {
  int64_t dim, count, step;
  bool bounded, padded;
};
} // namespace

/// `sides` start with the innermost.
static std::optional<BoxCopy> findBox(DeviceBuilder &b, WorkOp work,
                                      Value memory, ValueRange offsets,
                                      ArrayRef<Side> sides) {
  std::optional<Array> array = Array::of(b, memory);
  if (!array || array->isShared() ||
      !isa<Float16Type, BFloat16Type>(array->element) || sides.empty() ||
      !array->strides[sides[0].dim].is(1) || sides[0].step != 1 ||
      !b.of(offsets[sides[0].dim]).isMultipleOf(kUnit))
    return std::nullopt;

  BoxCopy copy;
  copy.buffer = array->buffer;
  auto add = [&](Int size, Int stride, Int coordinate, int64_t count,
                 int64_t step) {
    copy.sizes.push_back(size);
    copy.strides.push_back(stride);
    copy.coordinates.push_back(coordinate.narrow());
    copy.box.push_back(count);
    copy.steps.push_back(step);
  };
  Int start = array->offset, span = b.wide(kElementBytes);
  for (const Side &side : sides) {
    Int size = array->sizes[side.dim], stride = array->strides[side.dim],
        first = b.of(offsets[side.dim]);
    bool isInnermost = &side == sides.begin();
    if (!isInnermost && side.count == 1 && !side.bounded) {
      start = start + first * stride;
      continue;
    }
    if ((!isInnermost && (!stride.isMultipleOf(kUnit) ||
                          side.count * side.step > model::kWidestBox)) ||
        side.step > kLongestStep || !isKnownToHost(stride, work))
      return std::nullopt;
    if (isKnownToHost(size, work)) {
      add(size, stride * kElementBytes, first, side.count, side.step);
      span = span + (size - 1) * stride * kElementBytes;
      continue;
    }
    if (isInnermost || copy.wraps || side.padded || side.step > 1)
      return std::nullopt;
    copy.wraps = true;
    Int own = (size - first).min(side.count).max(0);
    start = start + (first + own) * stride;
    add(b.wide(kWrapRows), stride * kElementBytes, b.wide(kWrapRows) - own,
        side.count, 1);
    add(b.wide(kWrapRows + 1), b.wide(kWrapBytes) - stride * kElementBytes,
        b.wide(kWrapRows), 1, 1);
    span = span - stride * kElementBytes;
  }
  if (!start.isMultipleOf(kUnit))
    return std::nullopt;
  if (!start.is(0)) {
    Int bytes = b.wide(kElementBytes);
    Array whole = *Array::of(b, array->buffer);
    for (Int size : whole.sizes)
      bytes = bytes * size;
    add((!bytes).select(b.wide(0), (bytes - span).max(0) / kVectorBytes + 1),
        b.wide(kVectorBytes), start / kUnit, 1, 1);
  }
  if (copy.sizes.size() > kMostDimensions)
    return std::nullopt;
  return copy;
}

std::optional<BoxCopy> BoxCopy::of(DeviceBuilder &b, FetchOp fetch) {
  MemRefType type = fetch.getTile().getType();
  if (!getSpace<SharedAttr>(fetch.getTile()).getSwizzle() ||
      type.getElementType() != getElementTypeOrSelf(fetch.getSource()))
    return std::nullopt;
  SmallVector<Side> sides;
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank())))
    sides.push_back({fetch.getPermutation()[dim], type.getDimSize(dim),
                     fetch.getSteps().empty() ? 1 : fetch.getSteps()[dim],
                     llvm::is_contained(fetch.getOverhangs(), dim),
                     llvm::is_contained(fetch.getPadded(), dim)});
  return findBox(b, fetch->getParentOfType<WorkOp>(), fetch.getSource(),
                 fetch.getOffsets(), sides);
}

std::optional<BoxCopy> BoxCopy::of(DeviceBuilder &b, StoreOp store,
                                   int64_t columns) {
  MemRefType type = store.getTile().getType();
  FragmentAttr layout = getSpace<FragmentAttr>(store.getTile());
  if (layout.getHolds() != Holding::Matrix || layout.getColumnWarps() > 1 ||
      type.getRank() < 2)
    return std::nullopt;
  // The rows must be those of one dimension, and come second.
  SmallVector<Side> sides;
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    Side side{store.getPermutation()[dim], 1, 1,
              llvm::is_contained(store.getOverhangs(), dim), false};
    int64_t size = type.getDimSize(dim);
    if (sides.empty() || size == 1) {
      side.count = sides.empty() ? columns : 1;
      sides.push_back(side);
      continue;
    }
    std::optional<int64_t> first =
        getConstantIntValue(store.getOffsets()[side.dim]);
    bool isAll =
        first == 0 && store.getTarget().getType().getDimSize(side.dim) == size;
    if ((sides.size() > 1 && sides[1].count > 1) ||
        (size % (model::kWarpRows * layout.getRowWarps()) && !isAll))
      return std::nullopt;
    side.count = model::kWarpRows;
    sides.insert(sides.begin() + 1, side);
  }
  std::optional<BoxCopy> copy;
  if (sides[1].count > 1)
    copy = findBox(b, store->getParentOfType<WorkOp>(), store.getTarget(),
                   store.getOffsets(), sides);
  return copy && !copy->wraps ? copy : std::nullopt;
}

/// Builds again the ops of `work` that give `value`, which the host knows.
static Value rebuild(OpBuilder &b, Value value, WorkOp work, IRMapping &known) {
  Operation *op = value.getDefiningOp();
  if (op && work->isProperAncestor(op) && !known.contains(value)) {
    for (Value operand : op->getOperands())
      rebuild(b, operand, work, known);
    b.clone(*op, known);
  }
  return known.lookupOrDefault(value);
}

Value BoxCopy::describe(DeviceBuilder &b, int64_t swizzle) const {
  SmallVector<int64_t> spans = box;
  for (auto [span, step] : llvm::zip_equal(spans, steps))
    span *= step;
  spans[0] = swizzle / kElementBytes;
  // At the start of the work op, equal maps can be merged.
  auto work = b.getBlock()->getParent()->getParentOfType<WorkOp>();
  OpBuilder top = OpBuilder::atBlockBegin(work.getBody());
  IRMapping known;
  auto again = [&](const Point &values) {
    return llvm::map_to_vector(
        values, [&](Int value) { return rebuild(top, value, work, known); });
  };
  Values ownSizes = again(sizes), ownStrides = again(strides);
  return DescribeOp::create(top, b.getLoc(),
                            LLVM::LLVMPointerType::get(b.getContext()), buffer,
                            ownSizes, ownStrides, spans, steps, swizzle);
}
