//===- RaiseContractions.cpp - Contractions from memrefs to tensors -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDRAISECONTRACTIONS
#include "braid/Conversion/Passes.h.inc"

static bool canRaise(linalg::LinalgOp op) {
  if (!op.hasPureBufferSemantics() || op.getNumDpsInits() != 1 ||
      op->getParentOfType<WorkOp>())
    return false;
  Value out = op.getDpsInits().front();
  return isa<FloatType>(getElementTypeOrSelf(out)) &&
         !llvm::is_contained(op.getDpsInputs(), out) &&
         (linalg::isaContractionOpInterface(op) ||
          linalg::isaConvolutionOpInterface(op));
}

/// The fill of the output of `op`, if nothing touches memory between the two.
static linalg::FillOp findFill(linalg::LinalgOp op) {
  Operation *previous = op->getPrevNode();
  while (previous && isMemoryEffectFree(previous))
    previous = previous->getPrevNode();
  auto fill = dyn_cast_or_null<linalg::FillOp>(previous);
  return fill && fill.output() == op.getDpsInits().front() ? fill : nullptr;
}

static void raise(linalg::LinalgOp op) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  auto read = [&](Value value) -> Value {
    if (!isa<MemRefType>(value.getType()))
      return value;
    return bufferization::ToTensorOp::create(
        builder, loc, memref::getTensorTypeFromMemRefType(value.getType()),
        value, /*restrict=*/true);
  };
  SmallVector<Value> operands = llvm::map_to_vector(op.getDpsInputs(), read);

  Value out = op.getDpsInits().front();
  if (linalg::FillOp fill = findFill(op)) {
    Value empty = tensor::EmptyOp::create(
        builder, loc, memref::getMixedSizes(builder, loc, out),
        getElementTypeOrSelf(out));
    Value filled =
        linalg::FillOp::create(builder, loc, fill.value(), empty).getResult(0);
    operands.push_back(builder.createOrFold<tensor::CastOp>(
        loc, memref::getTensorTypeFromMemRefType(out.getType()), filled));
    fill.erase();
  } else {
    operands.push_back(read(out));
  }

  Operation *raised = clone(builder, op, operands.back().getType(), operands);
  bufferization::MaterializeInDestinationOp::create(
      builder, loc, Type(), raised->getResult(0), out, /*restrict=*/false,
      /*writable=*/true);
  op->erase();
}

namespace {
struct RaiseContractions : impl::BraidRaiseContractionsBase<RaiseContractions> {
  void runOnOperation() override {
    getOperation()->walk([](linalg::LinalgOp op) {
      if (canRaise(op))
        raise(op);
    });
  }
};
} // namespace
} // namespace braid
