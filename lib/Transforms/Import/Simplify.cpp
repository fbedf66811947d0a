//===- Simplify.cpp - Tidying up between the steps ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Provenance.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace braid;
using generics::Simplifier;

Simplifier::Simplifier(MLIRContext *context,
                       void (*populate)(RewritePatternSet &)) {
  RewritePatternSet all(context);
  for (StringRef name : {"affine", "arith", "cf", "linalg", "tensor"}) {
    Dialect *dialect = context->getLoadedDialect(name);
    if (!dialect)
      continue;
    dialect->getCanonicalizationPatterns(all);
    for (RegisteredOperationName op : context->getRegisteredOperations())
      if (&op.getDialect() == dialect)
        op.getCanonicalizationPatterns(all, context);
  }
  linalg::populateEraseUnusedOperandsAndResultsPatterns(all);
  memref::populateResolveRankedShapedTypeResultDimsPatterns(all);
  tensor::populateFoldTensorEmptyPatterns(all);
  populateViewPatterns(all);
  if (populate)
    populate(all);
  patterns = std::move(all);
}

void Simplifier::run(RewriterBase &rewriter, Operation *function) const {
  AttributeKeeper keeper;
  GreedyRewriteConfig config;
  config.setListener(&keeper);
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
  config.setScope(&function->getRegion(0));
  (void)applyOpPatternsGreedily(collectFree(function), patterns, config);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

void Simplifier::addDependencies(DialectRegistry &registry) {
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
}

void generics::forEachFunctionWithProducts(
    Operation *root, function_ref<void(RewriterBase &, Operation *)> rewrite) {
  root->walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    if (llvm::any_of(collectFree(function), [](Operation *op) {
          return isChainable(op) || mayMultiplyBytes(op);
        })) {
      IRRewriter rewriter(function);
      rewrite(rewriter, function);
      fillLocations(function);
    }
    return WalkResult::skip();
  });
}
