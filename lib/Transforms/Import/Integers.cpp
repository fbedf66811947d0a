//===- Integers.cpp - Signed, unsigned and narrow integers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"

#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

static bool hasSign(Type type) {
  type = getElementTypeOrSelf(type);
  return type.isInteger() && !type.isSignlessInteger();
}

static Type dropSign(Type type) {
  if (!hasSign(type))
    return type;
  Type element = IntegerType::get(
      type.getContext(), getElementTypeOrSelf(type).getIntOrFloatBitWidth());
  return isa<ShapedType>(type) ? cast<ShapedType>(type).clone(element)
                               : element;
}

/// Whether `op` only moves the integers with signs that it has.
static bool ignoresSigns(Operation *op) {
  if (llvm::none_of(op->getOperandTypes(), hasSign) &&
      llvm::none_of(op->getResultTypes(), hasSign))
    return true;
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr, DenseResourceElementsAttr>(
        constant.getValue());
  return isa<UnrealizedConversionCastOp, linalg::GenericOp, linalg::YieldOp,
             linalg::FillOp, linalg::TransposeOp, linalg::BroadcastOp,
             linalg::MapOp, arith::SelectOp>(op) ||
         isa_and_present<tensor::TensorDialect, scf::SCFDialect>(
             op->getDialect());
}

static void dropSigns(Operation *op) {
  for (Value result : op->getResults())
    result.setType(dropSign(result.getType()));
  for (Region &region : op->getRegions())
    for (Block &block : region)
      for (Value argument : block.getArguments())
        argument.setType(dropSign(argument.getType()));
  if (auto constant = dyn_cast<arith::ConstantOp>(op);
      constant && constant.getValue().getType() != constant.getType()) {
    auto type = cast<ShapedType>(constant.getType());
    if (auto dense = dyn_cast<DenseElementsAttr>(constant.getValue()))
      constant.setValueAttr(dense.bitcast(type.getElementType()));
    else
      constant.setValueAttr(DenseResourceElementsAttr::get(
          type,
          cast<DenseResourceElementsAttr>(constant.getValue()).getRawHandle()));
  }
  if (isa<UnrealizedConversionCastOp, tensor::BitcastOp>(op) &&
      op->getOperandTypes() == op->getResultTypes()) {
    op->replaceAllUsesWith(op->getOperands());
    op->erase();
  }
}

/// No vector kernel loads less than a byte.
static void storeAsBytes(arith::ConstantOp op) {
  auto values = dyn_cast<DenseIntElementsAttr>(op.getValue());
  Type element = getElementTypeOrSelf(op.getType());
  if (!values || values.isSplat() || !isa<TensorType>(op.getType()) ||
      !element.isSignlessInteger() || element.isInteger(1) ||
      element.getIntOrFloatBitWidth() >= 8)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value bytes = arith::ConstantOp::create(
      b, values.mapValues(b.getI8Type(),
                          [](const APInt &x) { return x.sext(8); }));
  AffineMap all = b.getMultiDimIdentityMap(values.getType().getRank());
  op->replaceAllUsesWith(braid::generics::createPointwise(
      b, b.getLoc(), bytes,
      tensor::EmptyOp::create(b, values.getType().getShape(), element),
      {all, all}, [&](OpBuilder &inner, ValueRange x) {
        return arith::TruncIOp::create(inner, b.getLoc(), element, x[0]);
      }));
  op.erase();
}

void braid::normalizeIntegers(FunctionOpInterface function) {
  SmallVector<Operation *> ops;
  function.getFunctionBody().walk([&](Operation *op) { ops.push_back(op); });
  if (llvm::none_of(function.getArgumentTypes(), hasSign) &&
      llvm::all_of(ops, ignoresSigns)) {
    // A cast goes once the types on both its sides have changed.
    llvm::partition(
        ops, std::not_fn(
                 llvm::IsaPred<UnrealizedConversionCastOp, tensor::BitcastOp>));
    llvm::for_each(ops, dropSigns);
  }
  function.walk(storeAsBytes);
}
