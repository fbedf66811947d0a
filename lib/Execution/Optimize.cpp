//===- Optimize.cpp - LLVM's passes before code generation ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Optimize.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolutionExpressions.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/LoopUtils.h"

using namespace llvm;

/// Micro kernels arrive unrolled and vectorised, so this only cleans up their
/// addressing, and vectorises the plain loops of what is left. It holds no
/// inliner: work functions are apart on purpose.
constexpr StringLiteral kPasses =
    "globaldce,function(sroa,early-cse,simplifycfg,"
    "instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "loop(indvars,loop-deletion),simplifycfg,inject-tli-mappings,"
    "keep-extrema-scalar,loop-vectorize,instcombine<no-verify-fixpoint>,"
    "early-cse<memssa>,loop-mssa(licm),adce,simplifycfg,tailcallelim)";

namespace {
/// LLVM 22's vectoriser drops the last elements of a `maxnum` or `minnum`
/// reduction when it masks the tail of a loop whose count is a constant
/// (llvm/llvm-project#209159). This marks such loops as done.
struct KeepExtremaScalar : PassInfoMixin<KeepExtremaScalar> {
  PreservedAnalyses run(Function &function, FunctionAnalysisManager &analyses) {
    auto isFloat = [](PHINode &phi) {
      return phi.getType()->isFloatingPointTy();
    };
    auto hasExtremum = [](BasicBlock *block) {
      return any_of(*block, [](Instruction &op) {
        auto *call = dyn_cast<IntrinsicInst>(&op);
        return call && (call->getIntrinsicID() == Intrinsic::maxnum ||
                        call->getIntrinsicID() == Intrinsic::minnum);
      });
    };
    auto &counts = analyses.getResult<ScalarEvolutionAnalysis>(function);
    for (Loop *loop :
         analyses.getResult<LoopAnalysis>(function).getLoopsInPreorder())
      if (loop->isInnermost() && any_of(loop->getHeader()->phis(), isFloat) &&
          any_of(loop->blocks(), hasExtremum) &&
          isa<SCEVConstant>(counts.getBackedgeTakenCount(loop)))
        addStringMetadataToLoop(loop, "llvm.loop.isvectorized", 1);
    return PreservedAnalyses::all();
  }
};
} // namespace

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
  builder.registerPipelineParsingCallback(
      [](StringRef name, FunctionPassManager &passes,
         ArrayRef<PassBuilder::PipelineElement>) {
        if (name != "keep-extrema-scalar")
          return false;
        passes.addPass(KeepExtremaScalar());
        return true;
      });
  ModulePassManager passes;
  cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
  for (Function &function : module)
    if (module.getTargetTriple().isX86())
      for_each(function, shareBroadcasts);
}
