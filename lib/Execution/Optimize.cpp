//===- Optimize.cpp - LLVM's passes before code generation ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Optimize.h"

#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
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

/// Micro kernels use the low lanes of a broadcast for a short vector. The
/// optimiser makes that a second broadcast, which costs a shuffle and a
/// register.
static void shareBroadcasts(BasicBlock &block) {
  DenseMap<Value *, Value *> first;
  auto lanes = [](Value *vector) {
    return cast<FixedVectorType>(vector->getType())->getNumElements();
  };
  for (Instruction &op : make_early_inc_range(block)) {
    if (!isa<ShuffleVectorInst>(op) || !op.getType()->isFPOrFPVectorTy() ||
        !isa<FixedVectorType>(op.getType()) || !getSplatValue(&op))
      continue;
    Value *wide = first.try_emplace(getSplatValue(&op), &op).first->second;
    if (lanes(wide) <= lanes(&op))
      continue;
    // The fence keeps instruction selection from doing the same.
    IRBuilder<> b(&op);
    op.replaceAllUsesWith(
        b.CreateShuffleVector(b.CreateArithmeticFence(wide, wide->getType()),
                              createSequentialMask(0, lanes(&op), 0)));
    op.eraseFromParent();
  }
}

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
  for (Function &function : module)
    if (module.getTargetTriple().isX86())
      for_each(function, shareBroadcasts);
}
