//===- Optimize.cpp - LLVM's passes before code generation ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Optimize.h"

#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"

using namespace llvm;

/// Micro kernels arrive unrolled and vectorised, so this only cleans up their
/// addressing, and vectorises the plain loops of what is left. It holds no
/// inliner: work functions are apart on purpose.
constexpr StringLiteral kPasses =
    "globaldce,function(sroa,early-cse,simplifycfg,"
    "instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "loop(indvars,loop-deletion),simplifycfg,inject-tli-mappings,"
    "loop-vectorize,instcombine<no-verify-fixpoint>,"
    "early-cse<memssa>,loop-mssa(licm),adce,simplifycfg,tailcallelim)";

void braid::optimize(Module &module, TargetMachine &machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  ModulePassManager passes;
  cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
}
