//===- FuseDecodings.cpp - One op from the codes to a product's operand ---===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Editing.h"

#include "braid/Analysis/Contractions.h"
#include "braid/Target/Gpu.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDFUSEDECODINGS
#include "braid/Transforms/Graph/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// Whether `tensor` is decoded, and not what a product or a reduction gave.
static bool comesFromCodes(Value tensor) {
  GenericOp op = tensor.getDefiningOp<GenericOp>();
  return op && isDecoded(tensor) && op.getNumResults() == 1;
}

/// Gives `use` a producer of its own, which reads the codes themselves.
static void fuseDecoding(RewriterBase &rewriter, OpOperand &use) {
  rewriter.setInsertionPoint(use.getOwner());
  auto op = cast<GenericOp>(rewriter.clone(*use.get().getDefiningOp()));
  use.set(op.getResult(0));
  auto takeIn = [](OpOperand *input) {
    return getPointwiseProducer(input->get()) && isDecoded(input->get()) &&
           succeeded(inlineProducer(*input));
  };
  while (llvm::any_of(op.getDpsInputOperands(), takeIn))
    continue;
}

namespace {
class FuseDecodingsPass
    : public SimplifyingPass<
          braid::impl::BraidFuseDecodingsBase<FuseDecodingsPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          for (GenericOp op : collectGenerics(function))
            if (isChainable(op) && !hasWindow(op) && !getGpu(op))
              for (OpOperand *input : op.getDpsInputOperands())
                if (comesFromCodes(input->get()))
                  fuseDecoding(rewriter, *input);
        });
  }
};
} // namespace
