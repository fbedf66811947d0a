//===- Sizes.cpp - Sizes in terms of the arguments' -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

OpFoldResult Checker::getSize(Value shaped, int64_t dimension) {
  auto type = cast<ShapedType>(shaped.getType());
  if (!type.isDynamicDim(dimension))
    return getIndexAttr(type.getDimSize(dimension));
  if (OpFoldResult known = sizes.lookup({shaped, dimension}))
    return known;
  OpFoldResult size = deriveSize(shaped, dimension);
  return sizes[{shaped, dimension}] = size;
}

Value Checker::rankOf(Value shaped) {
  if (auto type = cast<ShapedType>(shaped.getType()); type.hasRank())
    return index(type.getRank());
  if (isa<TensorType>(shaped.getType()))
    return tensor::RankOp::create(*this, shaped);
  return memref::RankOp::create(*this, shaped);
}

SmallVector<Value> Checker::getExtents(linalg::LinalgOp op) {
  SmallVector<Value> extents(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands())
    for (auto [dimension, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr);
          loop && !extents[loop.getPosition()])
        extents[loop.getPosition()] = sizeOf(operand.get(), dimension);
  return extents;
}

static bool givesIndex(Operation *op) {
  return op && op->getNumResults() == 1 && op->getResult(0).getType().isIndex();
}

/// The op that reads this size right after `shaped` is defined, as an earlier
/// run of the pass leaves one.
static Value findDim(Value shaped, int64_t dimension) {
  Operation *op = shaped.getDefiningOp() ? shaped.getDefiningOp()->getNextNode()
                                         : &shaped.getParentBlock()->front();
  for (; givesIndex(op); op = op->getNextNode())
    if (auto dim = dyn_cast<ShapedDimOpInterface>(op);
        dim && dim.getShapedValue() == shaped &&
        getConstantIntValue(dim.getDimension()) == dimension)
      return op->getResult(0);
  return nullptr;
}

OpFoldResult Checker::deriveSize(Value shaped, int64_t dimension) {
  InsertionGuard guard(*this);
  setInsertionPointAfterValue(shaped);
  Value existing = findDim(shaped, dimension);
  if (isa<MemRefType>(shaped.getType()))
    return existing ? existing
                    : memref::getMixedSize(*this, shaped.getLoc(), shaped,
                                           dimension);

  auto result = dyn_cast<OpResult>(shaped);
  Operation *producer = shaped.getDefiningOp();
  if (auto op = dyn_cast_or_null<DestinationStyleOpInterface>(producer))
    return getSize(op.getTiedOpOperand(result)->get(), dimension);
  if (auto op = dyn_cast_or_null<tensor::CastOp>(producer);
      op && op.getSource().getType().hasRank())
    return getSize(op.getSource(), dimension);
  if (auto op = dyn_cast_or_null<ChainOp>(producer)) {
    OpFoldResult size = getSize(
        op.getBody()->getTerminator()->getOperand(result.getResultNumber()),
        dimension);
    auto value = dyn_cast<Value>(size);
    if (!value || value.getParentBlock() != op.getBody())
      return size;
  }
  if (producer && producer->hasTrait<OpTrait::SameOperandsAndResultShape>())
    return getSize(producer->getOperand(0), dimension);

  bool canReify = isa_and_nonnull<ReifyRankedShapedTypeOpInterface>(producer);
  if (existing && !canReify)
    return existing;

  // The dim op holds the answer while the dims that it comes from are resolved.
  auto dim = tensor::DimOp::create(*this, shaped.getLoc(), shaped, dimension);
  if (!canReify)
    return dim.getResult();
  setInsertionPoint(dim);
  auto holder = UnrealizedConversionCastOp::create(*this, dim.getLoc(),
                                                   TypeRange(), ValueRange());
  setInsertionPoint(holder);
  resolveDimsBuiltBy([&] {
    FailureOr<OpFoldResult> size =
        reifyDimOfResult(*this, producer, result.getResultNumber(), dimension);
    if (succeeded(size) && *size)
      holder->setOperands(
          getValueOrCreateConstantIndexOp(*this, dim.getLoc(), *size));
  });
  Value size = holder->getNumOperands() ? holder->getOperand(0) : dim;
  holder.erase();
  return getAsOpFoldResult(size);
}

void Checker::resolve(tensor::DimOp dim) {
  std::optional<int64_t> dimension = dim.getConstantIndex();
  auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
  if (!dimension || !type || *dimension < 0 || *dimension >= type.getRank())
    return;
  InsertionGuard guard(*this);
  OpFoldResult size = getSize(dim.getSource(), *dimension);
  if (dyn_cast<Value>(size) == dim.getResult())
    return;
  setInsertionPoint(dim);
  dim.replaceAllUsesWith(
      getValueOrCreateConstantIndexOp(*this, dim.getLoc(), size));
}

void Checker::resolveDimsBuiltBy(function_ref<void()> build) {
  struct DimRecorder : OpBuilder::Listener {
    void notifyOperationInserted(Operation *op,
                                 OpBuilder::InsertPoint) override {
      if (auto dim = dyn_cast<tensor::DimOp>(op))
        dims.push_back(dim);
    }
    SmallVector<tensor::DimOp> dims;
  } recorder;
  setListener(&recorder);
  build();
  setListener(nullptr);
  for (tensor::DimOp dim : recorder.dims)
    resolve(dim);
}
