//===- Registration.cpp - Everything that a tool registers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Pipelines/Pipelines.h"
#include "braid/Target/Passes.h"
#include "braid/TransformOps/Extension.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "braid/Transforms/Forming/Passes.h"
#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Passes.h"
#include "braid/Transforms/Padding/Passes.h"
#include "braid/Transforms/Pipelining/Passes.h"
#include "braid/Transforms/Planning/Passes.h"
#include "braid/Transforms/Ragged/Passes.h"
#include "braid/Transforms/Tiling/Passes.h"
#include "braid/Ukernels/Passes.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/PassRegistry.h"

#include <mutex>

using namespace mlir;

namespace braid {

namespace {
struct RuntimeOptions : PassPipelineOptions<RuntimeOptions> {
  Option<std::string> prefix{
      *this, "prefix", llvm::cl::init("braid_"),
      llvm::cl::desc("What the names of the C entry points start with")};
};
} // namespace

static void registerPasses() {
  registerBraidTargetPasses();
  registerBraidImportPasses();
  registerBraidGraphPasses();
  registerBraidPaddingPasses();
  registerBraidFormingPasses();
  registerBraidPlanningPasses();
  registerBraidTilingPasses();
  registerBraidPipeliningPasses();
  registerBraidRaggedPasses();
  registerBraidBufferizationPasses();
  registerBraidUkernelPasses();
  registerBraidConversionPasses();

  PassPipelineRegistration<PipelineOptions>(
      "braid-cpu-pipeline",
      "Compiles a module at any step to the LLVM dialect, with C entry points",
      buildCpuPipeline);
  PassPipelineRegistration<PipelineOptions>(
      "braid-gpu-pipeline",
      "Compiles a module to PTX, and its host code to the LLVM dialect",
      buildGpuPipeline);
  PassPipelineRegistration<PipelineOptions>(
      "braid-reference-pipeline",
      "Compiles a module to the unfused loops that braid-run --check runs",
      buildReferencePipeline);
  PassPipelineRegistration<>("braid-form-chains",
                             "Puts every op that computes in a chain",
                             buildFormChainsPipeline);
  PassPipelineRegistration<>(
      "braid-tile-residual",
      "Forms, plans and tiles chains of the ops that are in none",
      [](OpPassManager &pm) {
        buildTileResidualPipeline(pm, PipelineOptions());
      });
  PassPipelineRegistration<RuntimeOptions>(
      "braid-to-runtime",
      "Expresses entries, work ops, memory and assertions as runtime calls",
      [](OpPassManager &pm, const RuntimeOptions &options) {
        buildToRuntimePipeline(pm, options.prefix);
      });
  PassPipelineRegistration<>(
      "braid-to-llvm", "Lowers upstream's ops on buffers to the LLVM dialect",
      buildToLlvmPipeline);
  PassPipelineRegistration<>("braid-to-linalg",
                             "Replaces Braid's ops by linalg and loops",
                             buildToLinalgPipeline);
  PassPipelineRegistration<PipelineOptions>(
      "braid-to-vector",
      "Takes the remaining steps, and leaves vector code in upstream dialects",
      buildToVectorPipeline);
  PassPipelineRegistration<PipelineOptions>(
      "braid-to-gpu",
      "Takes the remaining steps, and leaves kernels in the gpu and nvvm "
      "dialects",
      buildToGpuPipeline);
}

void registerBraid(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<BraidDialect>();
  registerBufferizationModels(registry);
  registerProviders(registry);
  registerTransformOps(registry);
  static std::once_flag once;
  std::call_once(once, registerPasses);
}

} // namespace braid
