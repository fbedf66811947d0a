//===- Decompose.cpp - From chains and composite ops to plain linalg ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"
#include "braid/Dialect/Braid.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDDECOMPOSE
#include "braid/Transforms/Import/Passes.h.inc"

/// Upstream decomposes a softmax on tensors only.
static LogicalResult decompose(RewriterBase &rewriter, linalg::SoftmaxOp op) {
  if (op->getNumResults() == 0) {
    op = cast<linalg::SoftmaxOp>(raiseToTensors(op));
    rewriter.setInsertionPoint(op);
  }
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (failed(results))
    return op.emitOpError("cannot be decomposed");
  Value result = rewriter.createOrFold<tensor::CastOp>(
      op.getLoc(), op->getResult(0).getType(), results->front());
  rewriter.replaceOp(op, result);
  return success();
}

/// Upstream lowers a tiling to views only if the sizes of its tiles are static.
template <typename Op>
static bool isStatic(Op op) {
  ShapedType packed = std::is_same_v<Op, linalg::PackOp> ? op.getDestType()
                                                         : op.getSourceType();
  return op.getInnerTiles().empty() &&
         ShapedType::isStaticShape(
             packed.getShape().take_back(op.getInnerDimsPos().size()));
}

namespace {
struct Decompose : impl::BraidDecomposeBase<Decompose> {
  using Base::Base;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](Operation *op) {
      if (keepChains &&
          (isa<ChainOp>(op) || isa_and_present<ChainOp>(op->getParentOp())))
        return;
      rewriter.setInsertionPoint(op);
      llvm::TypeSwitch<Operation *>(op)
          .Case([&](ChainOp chain) { inlineChain(rewriter, chain); })
          .Case([&](SoftmaxOp softmax) { decomposeSoftmax(rewriter, softmax); })
          .Case([&](linalg::SoftmaxOp softmax) {
            if (failed(decompose(rewriter, softmax)))
              signalPassFailure();
          })
          .Case([&](linalg::PackOp pack) {
            if (!isStatic(pack) || failed(linalg::lowerPack(rewriter, pack)))
              spellOutTiling(pack);
          })
          .Case([&](linalg::UnPackOp unpack) {
            if (!isStatic(unpack) ||
                failed(linalg::lowerUnPack(rewriter, unpack)))
              spellOutTiling(unpack);
          });
    });
  }
};
} // namespace
} // namespace braid
