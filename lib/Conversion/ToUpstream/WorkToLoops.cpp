//===- WorkToLoops.cpp - Work ops as upstream's parallel loops ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Dialect/Rewriting.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDWORKTOLOOPS
#include "braid/Conversion/Passes.h.inc"

constexpr int64_t kAlignment = 64;

static memref::AllocOp allocate(OpBuilder &builder, Location loc, Type type,
                                ValueRange sizes) {
  return memref::AllocOp::create(builder, loc, cast<MemRefType>(type), sizes,
                                 builder.getI64IntegerAttr(kAlignment));
}

/// Gives each item its own scratch, in a way that upstream's deallocation
/// pipeline accepts.
static void allocateScratch(RewriterBase &rewriter, ScratchOp scratch) {
  rewriter.setInsertionPoint(scratch);
  memref::AllocOp buffer = allocate(rewriter, scratch.getLoc(),
                                    scratch.getType(), scratch.getOperands());
  rewriter.setInsertionPoint(scratch->getBlock()->getTerminator());
  auto release = memref::DeallocOp::create(rewriter, scratch.getLoc(), buffer);
  for (Operation *op : {buffer.getOperation(), release.getOperation()})
    op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                rewriter.getUnitAttr());
  rewriter.replaceOp(scratch, buffer);
}

/// Upstream would cast a slice with gaps to the dense layout of a work op.
static Value copyIfSlice(OpBuilder &builder, Value tensor) {
  Value source = tensor;
  while (isa_and_nonnull<tensor::CastOp, tensor::ExpandShapeOp,
                         tensor::CollapseShapeOp>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  if (!source.getDefiningOp<tensor::ExtractSliceOp>())
    return tensor;
  return bufferization::AllocTensorOp::create(
      builder, tensor.getLoc(), cast<RankedTensorType>(tensor.getType()),
      ValueRange(), tensor);
}

static void lowerToLoop(WorkOp work) {
  IRRewriter rewriter(work);
  Location loc = work.getLoc();
  SmallVector<Value> buffers, results;
  for (auto [operand, argument] :
       llvm::zip_equal(work->getOpOperands().drop_front(), work.getBuffers())) {
    Value value = operand.get();
    if (!isa<TensorType>(value.getType())) {
      buffers.push_back(value);
    } else if (!work.isDpsInit(&operand)) {
      buffers.push_back(bufferization::ToBufferOp::create(
          rewriter, loc, argument.getType(), copyIfSlice(rewriter, value),
          /*read_only=*/true));
    } else {
      auto empty = value.getDefiningOp<tensor::EmptyOp>();
      buffers.push_back(allocate(
          rewriter, loc, argument.getType(),
          empty ? SmallVector<Value>(empty.getDynamicSizes())
                : tensor::createDynamicDimValues(rewriter, loc, value)));
      results.push_back(buffers.back());
    }
  }

  Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
  Value one = arith::ConstantIndexOp::create(rewriter, loc, 1);
  Block *body =
      work.getSerial()
          ? scf::ForOp::create(rewriter, loc, zero, work.getItems(), one)
                .getBody()
          : scf::ParallelOp::create(rewriter, loc, zero, work.getItems(), one)
                .getBody();
  inheritAttributes(work, body->getParentOp());
  body->getParentOp()->setAttr(kInBoundsAttr, rewriter.getUnitAttr());
  for (auto [result, type] : llvm::zip_equal(results, work.getResultTypes()))
    result = bufferization::ToTensorOp::create(
        rewriter, loc, type, result, /*restrict=*/true, /*writable=*/true);

  for (ScratchOp scratch : llvm::to_vector(work.getOps<ScratchOp>()))
    allocateScratch(rewriter, scratch);
  buffers.insert(buffers.begin(), body->getArgument(0));
  rewriter.eraseOp(work.getBody()->getTerminator());
  rewriter.inlineBlockBefore(work.getBody(), body->getTerminator(), buffers);
  rewriter.replaceOp(work, results);
}

/// `message` with a question mark for each number, which upstream cannot show.
static std::string dropHoles(StringRef message) {
  return llvm::join(llvm::split(message, "{}"), "?");
}

/// An upstream tool could not parse what tiling leaves for a provider.
static void dropHints(Operation *op) {
  for (NamedAttribute attribute : llvm::to_vector(op->getDiscardableAttrs()))
    if (isa_and_nonnull<BraidDialect>(attribute.getNameDialect()))
      op->removeDiscardableAttr(attribute.getName());
}

namespace {
struct WorkToLoops : impl::BraidWorkToLoopsBase<WorkToLoops> {
  void runOnOperation() override {
    if (failed(requireHostWork(getOperation())))
      return signalPassFailure();
    getOperation()->walk(lowerToLoop);
    getOperation()->walk(
        [](tensor::ExpandShapeOp op) { spellOutExpansion(op); });
    getOperation()->walk([](AssertOp op) {
      IRRewriter(op).replaceOpWithNewOp<cf::AssertOp>(
          op, op.getCondition(), dropHoles(op.getMessage()));
    });
    getOperation()->walk(dropHints);
  }
};
} // namespace
} // namespace braid
