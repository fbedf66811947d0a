//===- Decompose.cpp - From chains and composite ops to plain linalg ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lowering.h"
#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDDECOMPOSE
#include "braid/Conversion/Passes.h.inc"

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

namespace {
struct Decompose : impl::BraidDecomposeBase<Decompose> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](Operation *op) {
      rewriter.setInsertionPoint(op);
      llvm::TypeSwitch<Operation *>(op)
          .Case([&](ChainOp chain) { inlineChain(rewriter, chain); })
          .Case([&](SoftmaxOp softmax) { decomposeSoftmax(rewriter, softmax); })
          .Case([&](linalg::SoftmaxOp softmax) {
            if (failed(decompose(rewriter, softmax)))
              signalPassFailure();
          })
          // One that cannot be lowered is reported by bufferisation.
          .Case([&](linalg::PackOp pack) {
            (void)linalg::lowerPack(rewriter, pack);
          })
          .Case([&](linalg::UnPackOp unpack) {
            (void)linalg::lowerUnPack(rewriter, unpack);
          });
    });
  }
};
} // namespace
} // namespace braid
