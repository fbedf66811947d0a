//===- Pipelines.cpp - The named pipelines --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Pipelines/Pipelines.h"

#include "braid/Conversion/Passes.h"
#include "braid/Target/Gpu.h"
#include "braid/Target/Passes.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "braid/Transforms/Forming/Passes.h"
#include "braid/Transforms/Import/Passes.h"
#include "braid/Transforms/Pipelining/Passes.h"
#include "braid/Transforms/Planning/Passes.h"
#include "braid/Transforms/Ragged/Passes.h"
#include "braid/Transforms/Tiling/Passes.h"
#include "braid/Ukernels/Passes.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Dialect/Vector/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace braid {

static void addFrontEnd(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createBraidAttachTarget({options.target, options.threads}));
  pm.addPass(createBraidPrepare());
}

void buildFormChainsPipeline(OpPassManager &pm) {
  buildFormProductChainsPipeline(pm);
  buildFormOtherChainsPipeline(pm);
}

static void addPlanner(OpPassManager &pm, const PipelineOptions &options) {
  BraidPlanOptions planning;
  planning.explain = options.explain;
  planning.tf32 = options.tf32;
  planning.records = options.records;
  planning.provider = options.provider;
  pm.addPass(createBraidPlan(planning));
}

/// Checks come before any pass that could assume that sizes agree.
static void addPlanning(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createBraidFuseRows());
  pm.addPass(createBraidCheckSizes());
  pm.addPass(createBraidGatherPages());
  pm.addPass(createBraidRaiseContractions());
  buildFormProductChainsPipeline(
      pm, {/*rewritesWeights=*/true, options.winograd, /*unpads=*/true});
  buildFormOtherChainsPipeline(pm);
  addPlanner(pm, options);
}

void buildTileResidualPipeline(OpPassManager &pm,
                               const PipelineOptions &options) {
  buildFormOtherChainsPipeline(pm);
  addPlanner(pm, options);
  pm.addPass(createBraidTile());
}

/// From linalg to work ops of micro kernels.
static void addOptimization(OpPassManager &pm, const PipelineOptions &options) {
  addPlanning(pm, options);
  pm.addPass(createBraidTile());
  // The planner may have left stages out of the chains that it cut.
  buildTileResidualPipeline(pm, options);
  pm.addPass(createBraidSelectUkernels({options.provider}));
  pm.addPass(createBraidLowerRagged());
  pm.addPass(createBraidPipelineCopies());
}

void buildToRuntimePipeline(OpPassManager &pm, const std::string &prefix) {
  pm.addPass(createBraidExpandUkernels(
      {"", /*intrinsics=*/true, /*onlyAsserting=*/false, /*onlyGpu=*/true}));
  pm.addPass(createBraidCreateEntries({prefix}));
  // An assertion can test all lanes at once only while it is no call.
  pm.addPass(createBraidExpandUkernels(
      {"", /*intrinsics=*/true, /*onlyAsserting=*/true}));
  pm.addPass(createBraidLowerAssertions());
  pm.addPass(createBraidSplitBlocks());
}

/// From tensors to runtime calls around outlined work. Micro kernels are
/// expanded after this, so that equal work ops cost one expansion.
static void addBuffers(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createBraidHoistConstants());
  pm.addPass(createBraidOrderLoops());
  pm.addPass(memref::createExpandReallocPass());
  pm.addPass(createBraidBufferize());
  buildToRuntimePipeline(pm, options.prefix);
  pm.addPass(createBraidDefineArithmetic());
}

void buildToLlvmPipeline(OpPassManager &pm) {
  pm.addPass(createBraidLegalize());
  OpPassManager &functions = pm.nest<func::FuncOp>();
  functions.addPass(createConvertLinalgToLoopsPass());
  functions.addPass(vector::createLowerVectorMaskPass());
  functions.addPass(vector::createLowerVectorMultiReductionPass());
  functions.addPass(createConvertVectorToSCFPass(
      VectorTransferToSCFOptions().enableFullUnroll()));
  functions.addPass(memref::createExpandStridedMetadataPass());
  functions.addPass(createLowerAffinePass());
  functions.addPass(createCSEPass());
  functions.addPass(createSCFToControlFlowPass());

  ConvertVectorToLLVMPassOptions vectors;
  vectors.force32BitVectorIndices = false;
  pm.addPass(createConvertVectorToLLVMPass(vectors));
  pm.addPass(createConvertToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
  pm.addPass(createBraidFinishLlvm());
}

void buildCpuPipeline(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createBraidMarkEntries());
  addFrontEnd(pm, options);
  addOptimization(pm, options);
  addBuffers(pm, options);
  pm.addPass(createBraidKernelsToPtx());
  pm.addPass(createBraidExpandUkernels({"", /*intrinsics=*/true}));
  buildToLlvmPipeline(pm);
}

static void addGpuTarget(OpPassManager &pm, const PipelineOptions &options) {
  BraidAttachTargetOptions target{options.target, options.threads};
  target.needsGpu = true;
  pm.addPass(createBraidAttachTarget(target));
}

void buildGpuPipeline(OpPassManager &pm, const PipelineOptions &options) {
  addGpuTarget(pm, options);
  buildCpuPipeline(pm, options);
}

void buildToGpuPipeline(OpPassManager &pm, const PipelineOptions &options) {
  addGpuTarget(pm, options);
  addFrontEnd(pm, options);
  addOptimization(pm, options);
  pm.addPass(createBraidWorkToGpu());
  pm.addPass(createBraidDetachTarget());
}

void buildPlanningPipeline(OpPassManager &pm, const PipelineOptions &options) {
  addFrontEnd(pm, options);
  addPlanning(pm, options);
}

void buildReferencePipeline(OpPassManager &pm, const PipelineOptions &options) {
  pm.addPass(createBraidMarkEntries());
  // The reference of a GPU's code runs on the host.
  if (isGpuTarget(options.target)) {
    pm.addPass(createBraidDetachTarget());
    addFrontEnd(pm, PipelineOptions());
  } else {
    addFrontEnd(pm, options);
  }
  pm.addPass(createBraidCheckSizes());
  pm.addPass(createBraidDecompose());
  pm.addPass(createConvertElementwiseToLinalgPass());
  pm.addPass(createBraidWidenAccumulators());
  pm.addPass(createBraidLowerRagged({/*flatten=*/false}));
  pm.addPass(createBraidExpandUkernels({"linalg"}));
  addBuffers(pm, options);
  buildToLlvmPipeline(pm);
}

/// A host that runs a pipeline on some functions attaches the target itself.
static bool isForFunctions(const OpPassManager &pm) {
  return pm.getOpName() && pm.getOpName() != ModuleOp::getOperationName();
}

void buildToLinalgPipeline(OpPassManager &pm) {
  pm.addPass(createBraidDecompose());
  pm.addPass(createBraidLowerRagged({/*flatten=*/false}));
  pm.addPass(createBraidExpandUkernels({"linalg"}));
  pm.addPass(createBraidWorkToLoops());
  if (!isForFunctions(pm))
    pm.addPass(createBraidDetachTarget());
}

void buildToVectorPipeline(OpPassManager &pm, const PipelineOptions &options) {
  if (!isForFunctions(pm))
    addFrontEnd(pm, options);
  addOptimization(pm, options);
  pm.addPass(createBraidExpandUkernels());
  pm.addPass(createBraidWorkToLoops());
  pm.addPass(createBraidLegalize());
  pm.addPass(createCSEPass());
  if (!isForFunctions(pm))
    pm.addPass(createBraidDetachTarget());
}

} // namespace braid
