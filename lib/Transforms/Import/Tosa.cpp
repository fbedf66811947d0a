//===- Tosa.cpp - TOSA by way of upstream's passes ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToMLProgram/TosaToMLProgram.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::tosa;

void braid::addTosaLowering(OpPassManager &pm) {
  pm.addNestedPass<func::FuncOp>(createTosaToSCFPass());
  addTosaToLinalgPasses(pm, {}, {}, /*validationOptions=*/std::nullopt);
  pm.addPass(createTosaToMLProgram());
  OpPassManager &functions = pm.nest<func::FuncOp>();
  functions.addPass(createTosaToArithPass({/*includeApplyRescale=*/true}));
  functions.addPass(createTosaToTensorPass());
  functions.addPass(createCanonicalizerPass());
}

/// The width of the elements of `value` if they are unsigned, and else zero.
static unsigned getUnsignedBits(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getElementType().isUnsignedInteger()
             ? type.getElementTypeBitWidth()
             : 0;
}

static RankedTensorType withBits(Value value, unsigned bits) {
  return cast<RankedTensorType>(value.getType())
      .clone(IntegerType::get(value.getContext(), bits));
}

/// A cast from a float stops at the ends of the unsigned range.
static Value clamp(ImplicitLocOpBuilder &b, Value value, unsigned bits) {
  auto bound = [&](int64_t number) {
    return b.getIntegerAttr(getElementTypeOrSelf(value), number);
  };
  return ClampOp::create(b, value.getType(), value, bound(0),
                         bound((int64_t{1} << bits) - 1));
}

static void widen(Operation *op) {
  auto getWider = [](unsigned bits) { return bits < 32 ? 32 : 2 * bits; };
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    if (unsigned bits = getUnsignedBits(value))
      operand.set(arith::ExtUIOp::create(
          b, withBits(value, getWider(bits)),
          tensor::BitcastOp::create(b, withBits(value, bits), value)));
  }
  Value result = op->getResult(0);
  unsigned bits = getUnsignedBits(result);
  if (!bits)
    return;
  auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
  Type type = result.getType();
  result.setType(withBits(result, getWider(bits)));
  b.setInsertionPointAfter(op);
  if (isa<FloatType>(getElementTypeOrSelf(op->getOperand(0))) &&
      isa<CastOp>(op))
    result = clamp(b, result, bits);
  result = tensor::BitcastOp::create(
      b, type, arith::TruncIOp::create(b, withBits(result, bits), result));
  for (OpOperand *use : uses)
    use->set(result);
}

void braid::widenUnsignedTosa(Operation *root) {
  root->walk([](Operation *op) {
    if (isa<AbsOp, AddOp, ArgMaxOp, ArithmeticRightShiftOp, BitwiseAndOp,
            BitwiseNotOp, BitwiseOrOp, BitwiseXorOp, CastOp, EqualOp,
            GreaterEqualOp, GreaterOp, IntDivOp, LogicalLeftShiftOp,
            LogicalRightShiftOp, MaximumOp, MinimumOp, MulOp, ReduceMaxOp,
            ReduceMinOp, ReduceProductOp, ReduceSumOp, SelectOp, SubOp>(op))
      widen(op);
  });
}
