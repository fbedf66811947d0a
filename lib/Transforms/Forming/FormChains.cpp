//===- FormChains.cpp - The braid-form-chains pass ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Forming/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDFORMCHAINS
#include "braid/Transforms/Forming/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::forming;

/// Patterns that tidy up after any step and decide nothing.
static RewritePatternSet getCleanupPatterns(MLIRContext *context) {
  RewritePatternSet patterns(context);
  for (StringRef name : {"affine", "arith", "cf", "linalg", "tensor"}) {
    Dialect *dialect = context->getLoadedDialect(name);
    if (!dialect)
      continue;
    dialect->getCanonicalizationPatterns(patterns);
    for (RegisteredOperationName op : context->getRegisteredOperations())
      if (&op.getDialect() == dialect)
        op.getCanonicalizationPatterns(patterns, context);
  }
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  tensor::populateFoldTensorEmptyPatterns(patterns);
  populateViewPatterns(patterns);
  return patterns;
}

/// Applies `patterns` to the ops outside chains, then merges equal ops.
static void simplify(RewriterBase &rewriter, Operation *function,
                     const FrozenRewritePatternSet &patterns) {
  AttributeKeeper keeper;
  GreedyRewriteConfig config;
  config.setListener(&keeper);
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
  config.setScope(&function->getRegion(0));
  (void)applyOpPatternsGreedily(collectFree(function), patterns, config);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

static bool hasChainable(Operation *function) {
  return llvm::any_of(collectFree(function), isChainable);
}

static void reportRefusals(Operation *function) {
  for (auto op : collectFree<linalg::LinalgOp>(function))
    if (std::string reason = explainSlowProduct(op); !reason.empty())
      emitRemark(op.getLoc()) << "contraction is not in a chain: " << reason;
}

namespace {
class FormChainsPass : public braid::impl::BraidFormChainsBase<FormChainsPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    func::registerInlinerExtension(registry);
    tensor::registerInferTypeOpInterfaceExternalModels(registry);
  }

  LogicalResult initialize(MLIRContext *context) override {
    auto withCleanup = [&](void (*populate)(RewritePatternSet &)) {
      RewritePatternSet patterns = getCleanupPatterns(context);
      populate(patterns);
      return patterns;
    };
    cleanup = getCleanupPatterns(context);
    toLinalg =
        withCleanup(linalg::populateElementwiseToLinalgConversionPatterns);
    splitLoops = withCleanup(populateSplitLoopPatterns);
    return success();
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    if (root->hasTrait<OpTrait::SymbolTable>())
      inlineHelpers(root);
    root->walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
      formChains(function);
      return WalkResult::skip();
    });
  }

  void formChains(Operation *function) {
    IRRewriter rewriter(function);
    convertSoftmaxOps(rewriter, function);
    if (hasChainable(function)) {
      resolveSizes(rewriter, function);
      generalize(rewriter, function);
      simplify(rewriter, function, toLinalg);
      convertSlices(rewriter, function);
      dropUnitDims(rewriter, function);
      simplify(rewriter, function, cleanup);
      simplify(rewriter, function, splitLoops);

      splitIntoAtoms(rewriter, function);
      simplify(rewriter, function, cleanup);
      recognizeSoftmax(rewriter, function);
      simplify(rewriter, function, cleanup);
      fusePointwise(rewriter, function);
      chooseLayouts(rewriter, function);
      putChannelsLast(rewriter, function);
      simplify(rewriter, function, cleanup);

      partitionIntoChains(rewriter, function);
      simplify(rewriter, function, cleanup);
      fillLocations(function);
    }
    reportRefusals(function);
  }

  FrozenRewritePatternSet cleanup, toLinalg, splitLoops;
};
} // namespace
