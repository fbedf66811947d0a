//===- Editing.cpp - Building and editing generics ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Import/Editing.h"

#include "braid/Dialect/Provenance.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

OpFoldResult generics::getSize(OpBuilder &builder, Value tensor, unsigned dim) {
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

SmallVector<OpFoldResult> generics::getSizes(OpBuilder &builder, Value tensor) {
  return llvm::map_to_vector(
      llvm::seq<unsigned>(getTensorType(tensor).getRank()),
      [&](unsigned dim) { return getSize(builder, tensor, dim); });
}

bool generics::areSameSize(OpFoldResult a, OpFoldResult b) {
  auto asDim = [](OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    return value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  };
  tensor::DimOp dimA = asDim(a), dimB = asDim(b);
  if (dimA && dimB && dimA.getSource() == dimB.getSource())
    return isEqualConstantIntOrValue(dimA.getIndex(), dimB.getIndex());
  return isEqualConstantIntOrValue(a, b);
}

Value generics::createEmpty(OpBuilder &builder, Location loc,
                            ArrayRef<OpFoldResult> sizes, Type elementType) {
  return tensor::EmptyOp::create(builder, loc, sizes, elementType);
}

Value generics::createScalar(OpBuilder &builder, Location loc,
                             OpFoldResult splat) {
  if (auto value = dyn_cast<Value>(splat))
    return value;
  return arith::ConstantOp::create(builder, loc,
                                   cast<TypedAttr>(cast<Attribute>(splat)));
}

Value generics::createZeros(OpBuilder &builder, Location loc,
                            ArrayRef<OpFoldResult> sizes, Type elementType) {
  Value zero =
      arith::ConstantOp::create(builder, loc, builder.getZeroAttr(elementType));
  Value empty = createEmpty(builder, loc, sizes, elementType);
  return linalg::FillOp::create(builder, loc, zero, empty).getResult(0);
}

Value generics::createExpand(OpBuilder &builder, Value source,
                             ArrayRef<ReassociationIndices> groups,
                             ArrayRef<OpFoldResult> sizes) {
  if (groups.size() == sizes.size())
    return source;
  Type type = getTensorType(source).clone(decomposeMixedValues(sizes).first);
  return tensor::ExpandShapeOp::create(builder, source.getLoc(), type, source,
                                       groups, sizes);
}

GenericOp
generics::createPointwise(OpBuilder &builder, Location loc, ValueRange inputs,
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

Value generics::createCopyFor(OpBuilder &builder, GenericOp op, unsigned index,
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

void generics::setLoops(GenericOp op, ArrayRef<utils::IteratorType> iterators,
                        ArrayRef<AffineMap> maps) {
  SmallVector<Attribute> attrs;
  for (utils::IteratorType iterator : iterators)
    attrs.push_back(linalg::IteratorTypeAttr::get(op.getContext(), iterator));
  op.setIteratorTypesAttr(ArrayAttr::get(op.getContext(), attrs));
  setMaps(op, maps);
}

void generics::setMap(OpOperand &operand, AffineMap map) {
  auto op = cast<GenericOp>(operand.getOwner());
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps[operand.getOperandNumber()] = map;
  setMaps(op, maps);
}

BlockArgument generics::addInput(GenericOp op, Value tensor, AffineMap map) {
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

void generics::replaceInput(GenericOp op, unsigned index, Value scalar) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.erase(maps.begin() + index);
  if (Value element = op.getBody()->getArgument(index); !element.use_empty())
    element.replaceAllUsesWith(scalar);
  op.getBody()->eraseArgument(index);
  op.getInputsMutable().erase(index);
  setMaps(op, maps);
}

bool generics::keepsLoops(OpOperand &operand, ArrayRef<AffineMap> maps) {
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

LogicalResult generics::inlineProducer(OpOperand &operand) {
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
