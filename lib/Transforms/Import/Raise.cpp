//===- Raise.cpp - Moves ops from memrefs to tensors ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"
#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Buffers.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDRAISECONTRACTIONS
#include "braid/Transforms/Import/Passes.h.inc"

/// The fill of `out`, if nothing touches memory between it and `op`.
static linalg::FillOp findFill(DestinationStyleOpInterface op, Value out) {
  if (llvm::any_of(op.getDpsInputs(), [&](Value input) {
        return getViewedBuffer(input) == getViewedBuffer(out);
      }))
    return nullptr;
  Operation *previous = op->getPrevNode();
  while (previous && isMemoryEffectFree(previous))
    previous = previous->getPrevNode();
  auto fill = dyn_cast_or_null<linalg::FillOp>(previous);
  return fill && fill.output() == out ? fill : nullptr;
}

/// The contents of `value`, if that is a buffer. Those of a constant global are
/// a constant, so that they are packed once.
static Value read(OpBuilder &builder, Location loc, Value value) {
  if (!isa<MemRefType>(value.getType()))
    return value;
  if (auto get = value.getDefiningOp<memref::GetGlobalOp>())
    if (ElementsAttr contents =
            SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(
                get, get.getNameAttr())
                .getConstantInitValue())
      return arith::ConstantOp::create(builder, loc, contents);
  return bufferization::ToTensorOp::create(
      builder, loc, memref::getTensorTypeFromMemRefType(value.getType()), value,
      /*restrict=*/true);
}

Operation *raiseToTensors(DestinationStyleOpInterface op) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  SmallVector<linalg::FillOp> fills = llvm::map_to_vector(
      op.getDpsInits(), [&](Value out) { return findFill(op, out); });
  SmallVector<Value> operands = llvm::map_to_vector(
      op.getDpsInputs(), [&](Value in) { return read(builder, loc, in); });

  SmallVector<Type> types;
  SmallVector<bool> overwrites;
  for (auto [out, fill] : llvm::zip_equal(op.getDpsInits(), fills)) {
    types.push_back(memref::getTensorTypeFromMemRefType(out.getType()));
    overwrites.push_back(fill != nullptr);
    if (!fill) {
      operands.push_back(read(builder, loc, out));
      continue;
    }
    Value empty = tensor::EmptyOp::create(
        builder, loc, memref::getMixedSizes(builder, loc, out),
        getElementTypeOrSelf(out));
    Value filled =
        linalg::FillOp::create(builder, loc, fill.value(), empty).getResult(0);
    operands.push_back(
        builder.createOrFold<tensor::CastOp>(loc, types.back(), filled));
    fill.erase();
  }

  // `restrict` lets bufferisation compute a result in its destination.
  Operation *raised = clone(builder, op, types, operands);
  for (auto [result, out, restrict] :
       llvm::zip_equal(raised->getResults(), op.getDpsInits(), overwrites))
    bufferization::MaterializeInDestinationOp::create(
        builder, loc, Type(), result, out, restrict, /*writable=*/true);
  op->erase();
  return raised;
}

static bool isTunable(linalg::LinalgOp op) {
  if (!op.hasPureBufferSemantics() || op.getNumDpsInits() != 1 ||
      op->getParentOfType<WorkOp>())
    return false;
  // A work op reads the default memory space.
  for (Type type : op->getOperandTypes())
    if (auto buffer = dyn_cast<MemRefType>(type);
        buffer && buffer.getMemorySpace())
      return false;
  Value out = op.getDpsInits().front();
  return isa<FloatType>(getElementTypeOrSelf(out)) &&
         !llvm::is_contained(op.getDpsInputs(), out) &&
         (linalg::isaContractionOpInterface(op) ||
          linalg::isaConvolutionOpInterface(op));
}

namespace {
struct RaiseContractions : impl::BraidRaiseContractionsBase<RaiseContractions> {
  void runOnOperation() override {
    getOperation()->walk([](linalg::LinalgOp op) {
      if (isTunable(op))
        raiseToTensors(op);
    });
  }
};
} // namespace

} // namespace braid
