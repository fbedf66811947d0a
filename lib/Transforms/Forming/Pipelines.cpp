//===- Pipelines.cpp - The passes that form chains, in order --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Forming/Passes.h"
#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Passes.h"
#include "braid/Transforms/Padding/Passes.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;

void braid::buildFormProductChainsPipeline(OpPassManager &pm,
                                           GraphOptions options) {
  pm.addPass(createBraidGeneralize());
  pm.addPass(createBraidRecognizeSoftmax());
  if (options.unpads)
    pm.addPass(createBraidUnpad({/*skipPadding=*/false, /*prepared=*/true}));
  pm.addPass(createBraidChooseLayouts());
  pm.addPass(createBraidPackBytes());
  pm.addPass(createBraidFuseDecodings());
  if (options.rewritesWeights) {
    pm.addPass(createBraidFoldScales());
    pm.addPass(createBraidMergeProducts());
  }
  if (options.winograd)
    pm.addPass(createBraidChooseWinograd());
  pm.addPass(createBraidGroupProducts());
}

void braid::buildFormOtherChainsPipeline(OpPassManager &pm) {
  pm.addPass(createBraidDecompose({/*keepChains=*/true}));
  pm.addPass(createConvertElementwiseToLinalgPass());
  pm.addPass(createBraidWidenAccumulators());
  pm.addPass(createBraidFuseResidual());
  pm.addPass(createBraidGroupStages());
}
