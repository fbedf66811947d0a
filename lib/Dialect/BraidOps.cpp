//===- BraidOps.cpp - Chains and work items -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Ragged.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;

#define GET_OP_CLASSES
#include "braid/Dialect/BraidOps.cpp.inc"

LogicalResult ChainOp::verifyRegions() {
  Operation *yield = getBody()->getTerminator();
  if (getNumResults() == 0)
    return emitOpError("needs a result");
  if (!llvm::equal(yield->getOperandTypes(), getResultTypes()))
    return yield->emitOpError("must yield the types of the chain's results");
  return success();
}

LogicalResult SoftmaxOp::verify() {
  int64_t rank = getType().getRank();
  if (getDimension() >= static_cast<uint64_t>(rank))
    return emitOpError("dimension ")
           << getDimensionAttr().getInt() << " is outside rank " << rank;
  if (getType().getShape() != getInput().getType().getShape())
    return emitOpError("must keep the shape of its input");
  return success();
}

LogicalResult
SoftmaxOp::reifyResultShapes(OpBuilder &builder,
                             ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(tensor::getMixedSizes(builder, getLoc(), getInput()));
  return success();
}

void WorkOp::build(OpBuilder &builder, OperationState &state, Value items,
                   ValueRange inputs, ValueRange outputs) {
  SmallVector<Type> results(
      llvm::make_filter_range(outputs.getTypes(), llvm::IsaPred<TensorType>));
  build(builder, state, results, items, inputs, outputs);
  Region &region = *state.regions.front();
  Block &body = region.emplaceBlock();
  body.addArgument(builder.getIndexType(), state.location);
  for (Value operand : llvm::concat<Value>(inputs, outputs)) {
    auto type = cast<ShapedType>(operand.getType());
    body.addArgument(isa<MemRefType>(type)
                         ? type
                         : ShapedType(MemRefType::get(type.getShape(),
                                                      type.getElementType())),
                     state.location);
  }
  ensureTerminator(region, builder, state.location);
}

LogicalResult WorkOp::verifyRegions() {
  if (getBody()->getNumArguments() != getNumOperands() ||
      !getItem().getType().isIndex())
    return emitOpError("needs an index argument, then one for each operand");
  for (auto [operand, buffer] :
       llvm::zip_equal(getOperands().drop_front(), getBuffers())) {
    auto given = cast<ShapedType>(operand.getType());
    auto type = dyn_cast<MemRefType>(buffer.getType());
    if (!type || type.getElementType() != given.getElementType() ||
        failed(verifyCompatibleShape(type, given)) ||
        (isa<MemRefType>(given) && given != type))
      return emitOpError("argument of type ")
             << buffer.getType() << " cannot stand for " << operand.getType();
  }
  if (getBody()->getTerminator()->getNumOperands() != 0)
    return emitOpError("body must yield nothing");
  return success();
}

void WorkOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

LogicalResult WorkOp::reifyResultShapes(OpBuilder &builder,
                                        ReifiedRankedShapedTypeDims &shapes) {
  for (Value output : getOutputs())
    if (isa<TensorType>(output.getType()))
      shapes.push_back(tensor::getMixedSizes(builder, getLoc(), output));
  return success();
}

LogicalResult ScratchOp::verify() {
  if (getType().getNumDynamicDims() != getDynamicSizes().size())
    return emitOpError("needs one operand for each dynamic size");
  if (!getType().getLayout().isIdentity())
    return emitOpError("must have the identity layout");
  for (Value size : getDynamicSizes())
    if (size.getParentRegion() == (*this)->getParentRegion() &&
        !matchPattern(size, m_Constant()))
      return emitOpError("sizes must be defined outside the work op");
  return success();
}

LogicalResult AssertOp::verify() {
  if (getValues().size() > kMostValues ||
      getValues().size() != getMessage().count("{}"))
    return emitOpError("needs one value for each '{}', and at most ")
           << kMostValues;
  return success();
}
