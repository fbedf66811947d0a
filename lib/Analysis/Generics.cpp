//===- Generics.cpp - Questions about linalg ops --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Generics.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

bool generics::isOnDenseTensors(Operation *op) {
  auto isDense = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? !tensor.getEncoding() : !isa<ShapedType>(type);
  };
  return op->getNumResults() != 0 &&
         llvm::all_of(op->getOperandTypes(), isDense) &&
         llvm::all_of(op->getResultTypes(), isDense);
}

SmallVector<GenericOp> generics::collectGenerics(Operation *root) {
  return llvm::filter_to_vector(collectFree<GenericOp>(root), isOnDenseTensors);
}

bool generics::isPlain(AffineMap map) {
  llvm::SmallBitVector seen(map.getNumDims());
  for (AffineExpr expr : map.getResults()) {
    if (isa<AffineConstantExpr>(expr))
      continue;
    auto dim = dyn_cast<AffineDimExpr>(expr);
    if (!dim || seen.test(dim.getPosition()))
      return false;
    seen.set(dim.getPosition());
  }
  return true;
}

bool generics::isScalarMath(Operation &op) {
  if (isa<linalg::IndexOp>(op))
    return true;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op.getDialect()) &&
         llvm::all_of(op.getResultTypes(),
                      [](Type type) { return type.isIntOrIndexOrFloat(); });
}

bool generics::isPointwise(Operation *op) {
  auto generic = dyn_cast_if_present<GenericOp>(op);
  if (!generic || op->getNumResults() != 1 || !isOnDenseTensors(op) ||
      generic.getNumReductionLoops() != 0)
    return false;
  return getResultMap(op).isPermutation() &&
         generic.getRegionOutputArgs()[0].use_empty() &&
         llvm::all_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) &&
         llvm::all_of(generic.getIndexingMapsArray(), isPlain) &&
         llvm::all_of(generic.getBody()->without_terminator(), isScalarMath);
}

GenericOp generics::getPointwiseProducer(Value tensor) {
  auto producer = tensor.getDefiningOp<GenericOp>();
  return isPointwise(producer) ? producer : nullptr;
}

Operation *generics::getAtomOp(GenericOp op) {
  if (!op || !llvm::hasNItems(*op.getBody(), 2))
    return nullptr;
  Operation *scalar = &op.getBody()->front();
  return op.getBody()->back().getOperand(0).getDefiningOp() == scalar ? scalar
                                                                      : nullptr;
}

bool generics::isCopy(GenericOp op) {
  return isPointwise(op) && op.getNumDpsInputs() == 1 &&
         op.getBody()->back().getOperand(0) == op.getBody()->getArgument(0);
}

bool generics::isAddOfZero(GenericOp op) {
  auto add = dyn_cast_if_present<arith::AddFOp>(getAtomOp(op));
  return add && op.getNumDpsInputs() == 1 &&
         llvm::is_contained(add.getOperands(), op.getBody()->getArgument(0)) &&
         (isZero(add.getLhs()) || isZero(add.getRhs()));
}

OpFoldResult generics::getSplat(Value tensor) {
  if (!isa<ShapedType>(tensor.getType()))
    return tensor;
  SplatElementsAttr constant;
  if (matchPattern(tensor, m_Constant(&constant)) &&
      constant.getElementType().isIntOrIndexOrFloat())
    return constant.getSplatValue<Attribute>();
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    if (fill.value().getType() == getElementTypeOrSelf(tensor))
      return fill.value();
  if (auto copy = tensor.getDefiningOp<GenericOp>(); isCopy(copy))
    return getSplat(copy.getInputs()[0]);
  return nullptr;
}

std::optional<APFloat> generics::getConstantFloat(OpFoldResult splat) {
  if (!splat)
    return std::nullopt;
  if (auto value = dyn_cast<Value>(splat))
    splat = getAsOpFoldResult(value);
  if (auto number = dyn_cast_if_present<FloatAttr>(dyn_cast<Attribute>(splat)))
    return number.getValue();
  return std::nullopt;
}

bool generics::isZero(OpFoldResult splat) {
  std::optional<APFloat> number = getConstantFloat(splat);
  return number && number->isZero();
}

AffineMap generics::getMap(OpOperand &operand) {
  if (auto op = dyn_cast<linalg::LinalgOp>(operand.getOwner()))
    return op.getMatchingIndexingMap(&operand);
  return getResultMap(operand.getOwner());
}

AffineMap generics::getResultMap(Operation *stage) {
  if (auto op = dyn_cast<linalg::LinalgOp>(stage))
    return op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  return AffineMap::getMultiDimIdentityMap(
      getTensorType(stage->getResult(0)).getRank(), stage->getContext());
}

SmallVector<OpOperand *> generics::getInputs(Operation *stage) {
  if (auto op = dyn_cast<linalg::LinalgOp>(stage))
    return op.getDpsInputOperands();
  return {&stage->getOpOperand(0)};
}

unsigned generics::countInputsWith(linalg::LinalgOp op, unsigned loop) {
  return llvm::count_if(op.getDpsInputOperands(), [&](OpOperand *input) {
    return getMap(*input).isFunctionOfDim(loop);
  });
}

bool generics::isBatchLoop(GenericOp contraction, unsigned loop) {
  return countInputsWith(contraction, loop) == 2 &&
         getResultMap(contraction).isFunctionOfDim(loop);
}

bool generics::hasWindow(GenericOp op) {
  return !llvm::all_of(op.getIndexingMapsArray(), isPlain);
}
