//===- Stages.cpp - Reading and editing would-be stages -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Stages.h"

#include "braid/Dialect/Provenance.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

bool forming::isOnDenseTensors(Operation *op) {
  auto isDense = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? !tensor.getEncoding() : !isa<ShapedType>(type);
  };
  return op->getNumResults() != 0 &&
         llvm::all_of(op->getOperandTypes(), isDense) &&
         llvm::all_of(op->getResultTypes(), isDense);
}

SmallVector<GenericOp> forming::collectGenerics(Operation *root) {
  return llvm::filter_to_vector(collectFree<GenericOp>(root), isOnDenseTensors);
}

bool forming::isPlain(AffineMap map) {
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

bool forming::isScalarMath(Operation &op) {
  if (isa<linalg::IndexOp>(op))
    return true;
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op.getDialect()) &&
         llvm::all_of(op.getResultTypes(),
                      [](Type type) { return type.isIntOrIndexOrFloat(); });
}

bool forming::isPointwise(Operation *op) {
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

GenericOp forming::getPointwiseProducer(Value tensor) {
  auto producer = tensor.getDefiningOp<GenericOp>();
  return isPointwise(producer) ? producer : nullptr;
}

Operation *forming::getAtomOp(GenericOp op) {
  if (!op || !llvm::hasNItems(*op.getBody(), 2))
    return nullptr;
  Operation *scalar = &op.getBody()->front();
  return op.getBody()->back().getOperand(0).getDefiningOp() == scalar ? scalar
                                                                      : nullptr;
}

bool forming::isCopy(GenericOp op) {
  return isPointwise(op) && op.getNumDpsInputs() == 1 &&
         op.getBody()->back().getOperand(0) == op.getBody()->getArgument(0);
}

bool forming::isAddOfZero(GenericOp op) {
  auto add = dyn_cast_if_present<arith::AddFOp>(getAtomOp(op));
  return add && op.getNumDpsInputs() == 1 &&
         llvm::is_contained(add.getOperands(), op.getBody()->getArgument(0)) &&
         (isZero(add.getLhs()) || isZero(add.getRhs()));
}

OpFoldResult forming::getSplat(Value tensor) {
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

std::optional<APFloat> forming::getConstantFloat(OpFoldResult splat) {
  if (!splat)
    return std::nullopt;
  if (auto value = dyn_cast<Value>(splat))
    splat = getAsOpFoldResult(value);
  if (auto number = dyn_cast_if_present<FloatAttr>(dyn_cast<Attribute>(splat)))
    return number.getValue();
  return std::nullopt;
}

bool forming::isZero(OpFoldResult splat) {
  std::optional<APFloat> number = getConstantFloat(splat);
  return number && number->isZero();
}

AffineMap forming::getMap(OpOperand &operand) {
  if (auto op = dyn_cast<linalg::LinalgOp>(operand.getOwner()))
    return op.getMatchingIndexingMap(&operand);
  return getResultMap(operand.getOwner());
}

AffineMap forming::getResultMap(Operation *stage) {
  if (auto op = dyn_cast<linalg::LinalgOp>(stage))
    return op.getMatchingIndexingMap(op.getDpsInitOperand(0));
  return AffineMap::getMultiDimIdentityMap(
      getTensorType(stage->getResult(0)).getRank(), stage->getContext());
}

SmallVector<OpOperand *> forming::getInputs(Operation *stage) {
  if (auto op = dyn_cast<linalg::LinalgOp>(stage))
    return op.getDpsInputOperands();
  return {&stage->getOpOperand(0)};
}

unsigned forming::countInputsWith(linalg::LinalgOp op, unsigned loop) {
  return llvm::count_if(op.getDpsInputOperands(), [&](OpOperand *input) {
    return getMap(*input).isFunctionOfDim(loop);
  });
}

bool forming::isBatchLoop(GenericOp contraction, unsigned loop) {
  return countInputsWith(contraction, loop) == 2 &&
         getResultMap(contraction).isFunctionOfDim(loop);
}

bool forming::hasWindow(GenericOp op) {
  return !llvm::all_of(op.getIndexingMapsArray(), isPlain);
}

OpFoldResult forming::getSize(OpBuilder &builder, Value tensor, unsigned dim) {
  if (!getTensorType(tensor).isDynamicDim(dim))
    return builder.getIndexAttr(getTensorType(tensor).getDimSize(dim));
  while (Operation *op = tensor.getDefiningOp()) {
    if (auto empty = dyn_cast<tensor::EmptyOp>(op))
      return empty.getDynamicSize(dim);
    if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
      return getValueOrCreateConstantIndexOp(builder, op->getLoc(),
                                             expand.getMixedOutputShape()[dim]);
    if (auto producer = dyn_cast<DestinationStyleOpInterface>(op))
      tensor = producer.getTiedOpOperand(cast<OpResult>(tensor))->get();
    else if (auto softmax = dyn_cast<SoftmaxOp>(op))
      tensor = softmax.getInput();
    else
      break;
  }
  return builder.createOrFold<tensor::DimOp>(tensor.getLoc(), tensor, dim);
}

SmallVector<OpFoldResult> forming::getSizes(OpBuilder &builder, Value tensor) {
  return llvm::map_to_vector(
      llvm::seq<unsigned>(getTensorType(tensor).getRank()),
      [&](unsigned dim) { return getSize(builder, tensor, dim); });
}

bool forming::areSameSize(OpFoldResult a, OpFoldResult b) {
  auto asDim = [](OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    return value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  };
  tensor::DimOp dimA = asDim(a), dimB = asDim(b);
  if (dimA && dimB && dimA.getSource() == dimB.getSource())
    return isEqualConstantIntOrValue(dimA.getIndex(), dimB.getIndex());
  return isEqualConstantIntOrValue(a, b);
}

Value forming::createEmpty(OpBuilder &builder, Location loc,
                           ArrayRef<OpFoldResult> sizes, Type elementType) {
  return tensor::EmptyOp::create(builder, loc, sizes, elementType);
}

Value forming::createScalar(OpBuilder &builder, Location loc,
                            OpFoldResult splat) {
  if (auto value = dyn_cast<Value>(splat))
    return value;
  return arith::ConstantOp::create(builder, loc,
                                   cast<TypedAttr>(cast<Attribute>(splat)));
}

Value forming::createZeros(OpBuilder &builder, Location loc,
                           ArrayRef<OpFoldResult> sizes, Type elementType) {
  Value zero =
      arith::ConstantOp::create(builder, loc, builder.getZeroAttr(elementType));
  Value empty = createEmpty(builder, loc, sizes, elementType);
  return linalg::FillOp::create(builder, loc, zero, empty).getResult(0);
}

Value forming::createExpand(OpBuilder &builder, Value source,
                            ArrayRef<ReassociationIndices> groups,
                            ArrayRef<OpFoldResult> sizes) {
  if (groups.size() == sizes.size())
    return source;
  Type type = getTensorType(source).clone(decomposeMixedValues(sizes).first);
  return tensor::ExpandShapeOp::create(builder, source.getLoc(), type, source,
                                       groups, sizes);
}

GenericOp
forming::createPointwise(OpBuilder &builder, Location loc, ValueRange inputs,
                         Value init, ArrayRef<AffineMap> maps,
                         function_ref<Value(OpBuilder &, ValueRange)> body) {
  SmallVector<utils::IteratorType> iterators(maps.back().getNumDims(),
                                             utils::IteratorType::parallel);
  return GenericOp::create(
      builder, loc, init.getType(), inputs, init, maps, iterators,
      [&](OpBuilder &nested, Location, ValueRange elements) {
        linalg::YieldOp::create(nested, loc, body(nested, elements));
      });
}

Value forming::createCopyFor(OpBuilder &builder, GenericOp op, unsigned index,
                             Value source, AffineMap map) {
  OpOperand *init = op.getDpsInitOperand(index);
  if (map == getMap(*init) && source.getType() == init->get().getType())
    return source;
  Value empty =
      createEmpty(builder, op.getLoc(), getSizes(builder, init->get()),
                  getElementTypeOrSelf(source));
  return createPointwise(builder, op.getLoc(), source, empty,
                         {map, getMap(*init)},
                         [](OpBuilder &, ValueRange in) { return in[0]; })
      .getResult(0);
}

static void setMaps(GenericOp op, ArrayRef<AffineMap> maps) {
  op.setIndexingMapsAttr(Builder(op).getAffineMapArrayAttr(maps));
}

void forming::setLoops(GenericOp op, ArrayRef<utils::IteratorType> iterators,
                       ArrayRef<AffineMap> maps) {
  SmallVector<Attribute> attrs;
  for (utils::IteratorType iterator : iterators)
    attrs.push_back(linalg::IteratorTypeAttr::get(op.getContext(), iterator));
  op.setIteratorTypesAttr(ArrayAttr::get(op.getContext(), attrs));
  setMaps(op, maps);
}

void forming::setMap(OpOperand &operand, AffineMap map) {
  auto op = cast<GenericOp>(operand.getOwner());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[operand.getOperandNumber()] = map;
  setMaps(op, maps);
}

BlockArgument forming::addInput(GenericOp op, Value tensor, AffineMap map) {
  for (OpOperand *input : op.getDpsInputOperands())
    if (input->get() == tensor && getMap(*input) == map)
      return op.getMatchingBlockArgument(input);
  unsigned index = op.getNumDpsInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.insert(maps.begin() + index, map);
  op.getInputsMutable().append(tensor);
  setMaps(op, maps);
  return op.getBody()->insertArgument(index, getElementTypeOrSelf(tensor),
                                      op.getLoc());
}

void forming::replaceInput(GenericOp op, unsigned index, Value scalar) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.erase(maps.begin() + index);
  if (Value element = op.getBody()->getArgument(index); !element.use_empty())
    element.replaceAllUsesWith(scalar);
  op.getBody()->eraseArgument(index);
  op.getInputsMutable().erase(index);
  setMaps(op, maps);
}

bool forming::keepsLoops(OpOperand &operand, ArrayRef<AffineMap> maps) {
  auto op = cast<GenericOp>(operand.getOwner());
  SmallVector<AffineMap> after(maps);
  for (OpOperand *input : op.getDpsInputOperands())
    if (input != &operand)
      after.push_back(getMap(*input));
  if (op.getNumReductionLoops() != 0 &&
      (after.empty() || getUnusedDimsBitVector(after).any()))
    return false;
  for (OpOperand &init : op.getDpsInitsMutable())
    after.push_back(getMap(init));
  return bool(inversePermutation(concatAffineMaps(after, op.getContext())));
}

LogicalResult forming::inlineProducer(OpOperand &operand) {
  auto op = cast<GenericOp>(operand.getOwner());
  auto producer = operand.get().getDefiningOp<GenericOp>();
  AffineMap toProducer =
      inversePermutation(getResultMap(producer)).compose(getMap(operand));
  SmallVector<AffineMap> maps;
  for (OpOperand *input : producer.getDpsInputOperands())
    maps.push_back(getMap(*input).compose(toProducer));
  if (!keepsLoops(operand, maps))
    return failure();

  inheritAttributes(producer, op);

  // Adding inputs moves the operands.
  unsigned index = operand.getOperandNumber();
  IRMapping mapping;
  for (auto [element, tensor, map] :
       llvm::zip(producer.getRegionInputArgs(), producer.getInputs(), maps))
    mapping.map(element, addInput(op, tensor, map));
  auto builder = OpBuilder::atBlockBegin(op.getBody());
  for (Operation &scalar : producer.getBody()->without_terminator()) {
    auto position = dyn_cast<linalg::IndexOp>(scalar);
    if (!position) {
      builder.clone(scalar, mapping);
      continue;
    }
    AffineExpr expr = toProducer.getResult(position.getDim());
    Value value;
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      value =
          linalg::IndexOp::create(builder, scalar.getLoc(), dim.getPosition());
    else
      value = arith::ConstantIndexOp::create(
          builder, scalar.getLoc(), cast<AffineConstantExpr>(expr).getValue());
    mapping.map(position.getResult(), value);
  }
  replaceInput(
      op, index,
      mapping.lookupOrDefault(producer.getBody()->back().getOperand(0)));
  return success();
}
