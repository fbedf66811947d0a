//===- RowOps.cpp - The ops of a map that work row by row -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RowOps.h"

#include "Maps.h"

#include "braid/Analysis/Contractions.h"
#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

FromOffsetsOp ragged::getRowSource(const Size &size) {
  Value source = getRaggedSource(size);
  if (!source)
    return nullptr;
  if (auto map = source.getDefiningOp<RaggedMapOp>()) {
    unsigned result = cast<OpResult>(source).getResultNumber();
    return getRowSource(
        traceSize(map.getYield()->getOperand(result), size.dim));
  }
  return size.dim == 0 ? source.getDefiningOp<FromOffsetsOp>() : nullptr;
}

FromOffsetsOp ragged::getRowSource(RaggedMapOp map, Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || type.getRank() == 0 || !type.isDynamicDim(0) ||
      type.getEncoding() || !type.getElementType().isIntOrIndexOrFloat())
    return nullptr;
  for (int64_t dim : llvm::seq<int64_t>(1, type.getRank()))
    if (Value size = traceSize(tensor, dim).getSource();
        size && !isOutside(map, size))
      return nullptr;
  Size rows = traceSize(tensor, 0);
  return rows.tensor && rows.tensor.getParentBlock() == map.getBody()
             ? getRowSource(rows)
             : nullptr;
}

/// Whether one parallel loop of `op`, which its body does not look at, walks
/// the rows and nothing else.
static bool hasRowLoop(RaggedMapOp map, linalg::LinalgOp op) {
  AffineMap result = op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  auto loop = dyn_cast<AffineDimExpr>(result.getResult(0));
  if (!loop || !op.hasPureTensorSemantics())
    return false;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    AffineMap subscripts = op.getMatchingIndexingMap(operand);
    if (!isOutside(map, operand->get())) {
      if (subscripts.getResult(0) != loop)
        return false;
      subscripts = subscripts.dropResult(0);
    }
    if (subscripts.isFunctionOfDim(loop.getPosition()))
      return false;
  }
  // Rows outside the offsets may hold anything, so nothing may trap on them.
  return llvm::all_of(*op.getBlock(), [&](Operation &scalar) {
    if (auto index = dyn_cast<linalg::IndexOp>(scalar))
      return index.getDim() != loop.getPosition();
    return isPure(&scalar) && !scalar.getNumRegions() &&
           !isa<tensor::ExtractOp>(scalar);
  });
}

/// Whether each row of the results of `op` comes from that row of its operands.
static bool isRowOp(RaggedMapOp map, Operation *op) {
  FromOffsetsOp first =
      op->getNumResults() ? getRowSource(map, op->getResult(0)) : nullptr;
  if (!first)
    return false;
  auto hasSameRows = [&](Value value) {
    FromOffsetsOp own = value.getType().isIndex()
                            ? getRowSource(traceSize(value))
                            : getRowSource(map, value);
    return own && own.getOffsets() == first.getOffsets();
  };
  auto isInvariant = [&](Value value) { return isOutside(map, value); };
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  SmallVector<Value> varying(
      llvm::make_filter_range(op->getOperands(), std::not_fn(isInvariant)));
  if (!llvm::all_of(captured, isInvariant) ||
      !llvm::all_of(op->getResults(), hasSameRows) ||
      !llvm::all_of(varying, hasSameRows))
    return false;

  bool takesLength = llvm::any_of(
      varying, [](Value value) { return value.getType().isIndex(); });
  bool takesOnlyRows = llvm::none_of(op->getOperands(), [&](Value value) {
    return isa<ShapedType>(value.getType()) && isInvariant(value);
  });
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return !takesLength && hasRowLoop(map, structured);
  return takesOnlyRows &&
         llvm::TypeSwitch<Operation *, bool>(op)
             .Case<tensor::EmptyOp, tensor::CastOp>([](auto) { return true; })
             .Case<linalg::SoftmaxOp, SoftmaxOp>(
                 [](auto softmax) { return softmax.getDimension() != 0; })
             .Case([](tensor::ConcatOp concat) { return concat.getDim() != 0; })
             .Case<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(
                 [](auto view) {
                   return view.getReassociationIndices().front().size() == 1;
                 })
             .Case([&](tensor::ExtractSliceOp slice) {
               return slice.getStaticOffsets().front() == 0 &&
                      slice.getStaticStrides().front() == 1 &&
                      slice.isDynamicSize(0) &&
                      llvm::all_of(slice.getOffsets(), isInvariant) &&
                      llvm::all_of(slice.getStrides(), isInvariant);
             })
             .Default([&](Operation *) {
               return OpTrait::hasElementwiseMappableTraits(op) && isPure(op) &&
                      !takesLength;
             });
}

bool ragged::makesRows(RaggedMapOp map, Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return llvm::all_of(structured.getDpsInputs(),
                        [&](Value input) { return isOutside(map, input); }) &&
           llvm::all_of(structured.getDpsInits(), [](Value init) {
             return init.getDefiningOp<tensor::EmptyOp>();
           });
  return isa<tensor::EmptyOp>(op);
}

static bool isProduct(Operation *op) {
  auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
  return structured && looksLikeContraction(structured);
}

/// Whether `op` costs nothing inside a chain, but a copy in front of a map.
static bool isView(Operation *op) {
  return isa<tensor::ExtractSliceOp, tensor::ExpandShapeOp,
             tensor::CollapseShapeOp, tensor::CastOp, linalg::TransposeOp,
             linalg::BroadcastOp, linalg::CopyOp>(op);
}

/// The tensor that `op` only rounds to a narrower type, if it does.
static Value getNarrowed(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  bool narrows = structured
                     ? structured.getNumDpsInputs() == 1 &&
                           llvm::hasSingleElement(
                               structured.getBlock()->without_terminator()) &&
                           isa<arith::TruncFOp>(structured.getBlock()->front())
                     : isa<arith::TruncFOp>(op);
  return narrows ? op->getOperand(0) : Value();
}

DenseSet<Operation *> ragged::selectRowOps(RaggedMapOp map) {
  // Pointwise work is best left beside the chain that it feeds or follows,
  // unless a contraction takes it along.
  DenseSet<Operation *> selected;
  llvm::EquivalenceClasses<Operation *> groups;
  bool hasOthers = false;
  for (Operation &op : map.getBody()->without_terminator()) {
    // A result is rounded before it is stored.
    Value wide = getNarrowed(&op);
    bool endsChain = wide && isProduct(wide.getDefiningOp()) &&
                     !selected.contains(wide.getDefiningOp());
    if (endsChain || !isRowOp(map, &op)) {
      hasOthers |= isa<linalg::LinalgOp, ChainOp, WorkOp>(op);
      continue;
    }
    selected.insert(&op);
    if (makesRows(map, &op))
      continue;
    groups.insert(&op);
    for (Value operand : op.getOperands())
      if (groups.contains(operand.getDefiningOp()))
        groups.unionSets(&op, operand.getDefiningOp());
  }
  DenseSet<Operation *> worthwhile;
  for (Operation *op : selected)
    if (groups.contains(op) && (isProduct(op) || !hasOthers))
      worthwhile.insert(groups.getLeaderValue(op));

  for (Operation &op : llvm::reverse(*map.getBody())) {
    bool isNeeded = llvm::any_of(op.getUsers(), [&](Operation *user) {
      return selected.contains(user) || user == map.getYield();
    });
    if (groups.contains(&op)
            ? !worthwhile.contains(groups.getLeaderValue(&op)) ||
                  (isView(&op) && !isNeeded)
            : !isNeeded)
      selected.erase(&op);
  }
  return selected;
}
