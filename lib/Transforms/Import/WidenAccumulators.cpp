//===- WidenAccumulators.cpp - Accumulating narrow floats in f32 ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"
#include "braid/Dialect/Braid.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDWIDENACCUMULATORS
#include "braid/Transforms/Import/Passes.h.inc"

static bool isNarrow(Type type) { return type.isF16() || type.isBF16(); }

static bool hasNarrowAccumulator(linalg::LinalgOp op) {
  // These depend on a value's exact type, so it cannot be changed under them.
  auto isExact = [](Operation &inner) {
    return isa<arith::BitcastOp, CallOpInterface>(inner) ||
           inner.getNumRegions();
  };
  return (op.hasPureTensorSemantics() || op.hasPureBufferSemantics()) &&
         op.getNumReductionLoops() && !op->getParentOfType<WorkOp>() &&
         !op->getParentOfType<ChainOp>() &&
         llvm::any_of(op.getRegionOutputArgs(),
                      [](Value sum) { return isNarrow(sum.getType()); }) &&
         llvm::none_of(*op.getBlock(), isExact);
}

/// Casts the elements of `tensor`, keeping its shape.
static Value convert(OpBuilder &builder, Location loc, Value tensor,
                     Type element) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getElementType() == element)
    return tensor;
  SmallVector<Value> sizes =
      tensor::createDynamicDimValues(builder, loc, tensor);
  Value empty =
      tensor::EmptyOp::create(builder, loc, type.clone(element), sizes);
  return linalg::CopyOp::create(builder, loc, tensor, empty).getResult(0);
}

/// Clones `body` with every narrow value in f32.
static void cloneWidened(OpBuilder &builder, Location loc, Block &body,
                         ValueRange arguments) {
  Type f32 = builder.getF32Type();
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &op : body) {
    for (Value operand : op.getOperands()) {
      Value mapped = mapping.lookupOrDefault(operand);
      if (isNarrow(mapped.getType()))
        mapping.map(operand, arith::ExtFOp::create(builder, loc, f32, mapped));
    }
    Operation *copy = builder.clone(op, mapping);
    // A constant or a load keeps its type, and is extended where it is used.
    if (!copy->hasTrait<OpTrait::Elementwise>())
      continue;
    for (Value result : copy->getResults())
      if (isNarrow(result.getType()))
        result.setType(f32);
    if (isa<arith::ExtFOp, arith::TruncFOp>(copy) &&
        copy->getOperand(0).getType() == copy->getResult(0).getType()) {
      mapping.map(op.getResult(0), copy->getOperand(0));
      copy->erase();
    }
  }
}

static void widen(linalg::LinalgOp op) {
  if (op.hasPureBufferSemantics())
    op = cast<linalg::LinalgOp>(raiseToTensors(op));
  IRRewriter rewriter(op);
  Location loc = op.getLoc();
  SmallVector<Value> inits;
  for (Value init : op.getDpsInits())
    inits.push_back(isNarrow(getElementTypeOrSelf(init))
                        ? convert(rewriter, loc, init, rewriter.getF32Type())
                        : init);
  auto wide = linalg::GenericOp::create(
      rewriter, loc, ValueRange(inits).getTypes(), op.getDpsInputs(), inits,
      op.getIndexingMapsArray(), op.getIteratorTypesArray(),
      [&](OpBuilder &builder, Location, ValueRange arguments) {
        cloneWidened(builder, loc, *op.getBlock(), arguments);
      });
  SmallVector<Value> results;
  for (auto [sum, old] : llvm::zip(wide.getResults(), op->getResults()))
    results.push_back(convert(rewriter, loc, sum, getElementTypeOrSelf(old)));
  rewriter.replaceOp(op, results);
}

namespace {
struct WidenAccumulators : impl::BraidWidenAccumulatorsBase<WidenAccumulators> {
  void runOnOperation() override {
    getOperation()->walk([](linalg::LinalgOp op) {
      if (hasNarrowAccumulator(op))
        widen(op);
    });
  }
};
} // namespace
} // namespace braid
