//===- Ranges.cpp - The values that an integer can take -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Ranges.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace braid;

/// A proof is a few ops long. The limit keeps a long run of ops off the stack.
constexpr unsigned kMostDepth = 32;

static ConstantIntRanges getIndexRange(int64_t low, int64_t high) {
  constexpr unsigned kBits = IndexType::kInternalStorageBitWidth;
  return ConstantIntRanges::fromSigned(APInt(kBits, low, /*isSigned=*/true),
                                       APInt(kBits, high, /*isSigned=*/true));
}

ConstantIntRanges braid::getLoopRange(int64_t extent) {
  return getIndexRange(0, ShapedType::isDynamic(extent)
                              ? kMostSize - 1
                              : std::max<int64_t>(extent - 1, 0));
}

static bool holdsIntegers(Value value) {
  return getElementTypeOrSelf(value).isIntOrIndex();
}

bool RangeAnalysis::isWithin(Value value, int64_t low, int64_t high) {
  ConstantIntRanges range = get(value);
  return range.smin().sge(low) && range.smax().sle(high);
}

bool RangeAnalysis::canEqual(Value value, const APInt &number) {
  ConstantIntRanges range = get(value);
  return range.smin().sle(number) && range.smax().sge(number) &&
         range.umin().ule(number) && range.umax().uge(number);
}

ConstantIntRanges RangeAnalysis::get(Value value, unsigned depth) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  ConstantIntRanges any = ConstantIntRanges::maxRange(
      ConstantIntRanges::getStorageBitwidth(value.getType()));
  if (depth == kMostDepth)
    return any;
  auto result = dyn_cast<OpResult>(value);
  Range range = result ? derive(result, depth + 1)
                       : derive(cast<BlockArgument>(value), depth + 1);
  return known.try_emplace(value, range.value_or(any)).first->second;
}

RangeAnalysis::Range RangeAnalysis::derive(BlockArgument argument,
                                           unsigned depth) {
  Operation *parent = argument.getOwner()->getParentOp();
  if (auto op = dyn_cast<linalg::LinalgOp>(parent)) {
    OpOperand *operand = op.getMatchingOpOperand(argument);
    if (op.isDpsInput(operand) && !isa<MemRefType>(operand->get().getType()))
      return get(operand->get(), depth);
  }
  if (!argument.getType().isIndex() || argument.getArgNumber() != 0)
    return std::nullopt;

  auto between = [](int64_t first, int64_t end) {
    return first < end ? Range(getIndexRange(first, end - 1)) : std::nullopt;
  };
  if (auto loop = dyn_cast<scf::ForOp>(parent); loop && !loop.getUnsignedCmp())
    return between(get(loop.getLowerBound(), depth).smin().getSExtValue(),
                   get(loop.getUpperBound(), depth).smax().getSExtValue());
  if (auto loop = dyn_cast<affine::AffineForOp>(parent);
      loop && loop.hasConstantBounds())
    return between(loop.getConstantLowerBound(), loop.getConstantUpperBound());
  return std::nullopt;
}

/// The value that each element of `result` is a copy of, or of an element of.
static Value getOrigin(OpResult result) {
  Operation *op = result.getOwner();
  if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
          tensor::ExtractOp, tensor::ExtractSliceOp, tensor::SplatOp>(op))
    return op->getOperand(0);
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  if (!structured ||
      !structured.getIndexingMapMatchingResult(result).isPermutation())
    return nullptr;
  return structured.getBlock()->back().getOperand(result.getResultNumber());
}

RangeAnalysis::Range RangeAnalysis::derive(OpResult result, unsigned depth) {
  Operation *op = result.getOwner();
  if (auto dim = dyn_cast<ShapedDimOpInterface>(op))
    return getIndexRange(0, kMostSize);
  if (auto index = dyn_cast<linalg::IndexOp>(op))
    return getLoopRange(cast<linalg::LinalgOp>(op->getParentOp())
                            .getStaticLoopRanges()[index.getDim()]);
  if (Value origin = getOrigin(result))
    return get(origin, depth);

  auto rules = dyn_cast<InferIntRangeInterface>(op);
  if (!rules || op->getNumRegions() ||
      !llvm::all_of(op->getOperands(), holdsIntegers))
    return std::nullopt;
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return IntegerValueRange(get(operand, depth));
  });
  Range range;
  rules.inferResultRangesFromOptional(
      operands, [&](Value value, const IntegerValueRange &inferred) {
        if (value == result && !inferred.isUninitialized())
          range = inferred.getValue();
      });
  return range;
}
