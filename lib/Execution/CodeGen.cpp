//===- CodeGen.cpp - From the LLVM dialect to machine code ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/CodeGen.h"

#include "CpuGuard.h"
#include "Selection.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

#include <cstring>

using namespace mlir;

namespace braid {

/// Smaller globals stay in the module, where their elements can fold.
constexpr size_t kLargeGlobalBytes = 256;

/// Micro kernels arrive unrolled and vectorised, so this only cleans up their
/// addressing, and vectorises the plain loops of what is left. It holds no
/// inliner: work functions are apart on purpose.
constexpr llvm::StringLiteral kPasses =
    "globaldce,function(sroa,early-cse,simplifycfg,"
    "instcombine<no-verify-fixpoint>,loop-mssa(loop-rotate,licm),"
    "loop(indvars,loop-deletion),simplifycfg,inject-tli-mappings,"
    "loop-vectorize,instcombine<no-verify-fixpoint>,early-cse<memssa>,"
    "loop-mssa(licm),adce,simplifycfg,tailcallelim)";

void GlobalData::copyTo(char *destination) const {
  if (pattern.empty())
    return;
  // Doubling what is done keeps a short pattern fast.
  std::memcpy(destination, pattern.data(), pattern.size());
  for (size_t done = pattern.size(); done < bytes; done *= 2)
    std::memcpy(destination + done, destination, std::min(done, bytes - done));
}

/// Turns each large global of plain numbers into a declaration.
static FailureOr<std::vector<GlobalData>> detachLargeGlobals(ModuleOp module) {
  std::vector<GlobalData> globals;
  for (auto global : module.getOps<LLVM::GlobalOp>()) {
    Type element = global.getGlobalType();
    size_t count = 1;
    while (auto array = dyn_cast<LLVM::LLVMArrayType>(element)) {
      count *= array.getNumElements();
      element = array.getElementType();
    }
    if (!element.isIntOrFloat())
      continue;
    unsigned bits = element.getIntOrFloatBitWidth();
    size_t elementBytes = llvm::PowerOf2Ceil(llvm::divideCeil(bits, 8));
    GlobalData data{global.getName().str(),
                    count * elementBytes,
                    elementBytes,
                    {},
                    global.getConstant()};

    Attribute value = global.getValueOrNull();
    Block *initializer = global.getInitializerBlock();
    if (auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(value)) {
      data.pattern = resource.getData();
      if (data.pattern.size() != data.bytes)
        return emitError(global.getLoc())
               << "this constant needs " << data.bytes
               << " bytes, but its resource holds " << data.pattern.size();
    } else if (data.bytes < kLargeGlobalBytes || bits != 8 * elementBytes) {
      continue;
    } else if (auto dense = dyn_cast_or_null<DenseElementsAttr>(value)) {
      data.pattern = dense.getRawData();
    } else if (!initializer || !initializer->getTerminator()
                                    ->getOperand(0)
                                    .getDefiningOp<LLVM::UndefOp>()) {
      continue;
    }
    global.removeValueAttr();
    global.getInitializerRegion().dropAllReferences();
    global.getInitializerRegion().getBlocks().clear();
    global.setLinkage(LLVM::Linkage::External);
    global.setAlignment(data.alignment);
    globals.push_back(std::move(data));
  }
  return globals;
}

/// Defines what `detachLargeGlobals` took out, each as one string of bytes.
static void attachGlobals(llvm::Module &module, ArrayRef<GlobalData> globals) {
  llvm::Type *byte = llvm::Type::getInt8Ty(module.getContext());
  for (const GlobalData &data : globals) {
    llvm::GlobalVariable *global = module.getNamedGlobal(data.name);
    if (!global)
      continue;
    std::string expanded;
    StringRef contents(data.pattern.data(), data.pattern.size());
    if (!contents.empty() && contents.size() != data.bytes) {
      expanded.resize(data.bytes);
      data.copyTo(expanded.data());
      contents = expanded;
    }
    global->replaceInitializer(
        contents.empty()
            ? llvm::ConstantAggregateZero::get(
                  llvm::ArrayType::get(byte, data.bytes))
            : llvm::ConstantDataArray::getRaw(contents, data.bytes, byte));
    global->setLinkage(llvm::GlobalValue::InternalLinkage);
    global->setAlignment(llvm::Align(runtime::kAlignment));
    // Weights can pass the 2 GiB that code reaches relative to itself.
    if (module.getTargetTriple().isX86())
      global->setCodeModel(llvm::CodeModel::Large);
  }
}

/// Micro kernels use the low lanes of a broadcast for a short vector. The
/// optimiser makes that a second broadcast, which costs a shuffle and a
/// register.
static void shareBroadcasts(llvm::BasicBlock &block) {
  llvm::DenseMap<llvm::Value *, llvm::Value *> first;
  auto lanes = [](llvm::Value *vector) {
    return cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
  };
  for (llvm::Instruction &op : llvm::make_early_inc_range(block)) {
    if (!isa<llvm::ShuffleVectorInst>(op) ||
        !op.getType()->isFPOrFPVectorTy() ||
        !isa<llvm::FixedVectorType>(op.getType()) || !llvm::getSplatValue(&op))
      continue;
    llvm::Value *wide =
        first.try_emplace(llvm::getSplatValue(&op), &op).first->second;
    if (lanes(wide) <= lanes(&op))
      continue;
    // The fence keeps instruction selection from doing the same.
    llvm::IRBuilder<> b(&op);
    op.replaceAllUsesWith(
        b.CreateShuffleVector(b.CreateArithmeticFence(wide, wide->getType()),
                              llvm::createSequentialMask(0, lanes(&op), 0)));
    op.eraseFromParent();
  }
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPasses));
  passes.run(module, modules);
  for (llvm::Function &function : module)
    if (module.getTargetTriple().isX86())
      llvm::for_each(function, shareBroadcasts);
}

/// Has LLVM keep vectors of the target's length whole.
static void setVectorLength(llvm::Function &function,
                            const model::Machine &machine) {
  constexpr unsigned kSveGranuleBytes = 16;
  function.addFnAttr("prefer-vector-width",
                     std::to_string(8 * machine.vectorBytes));
  if (unsigned granules = machine.vectorBytes / kSveGranuleBytes;
      machine.isa == model::Isa::Sve)
    function.addFnAttr(llvm::Attribute::getWithVScaleRangeArgs(
        function.getContext(), granules, granules));
}

/// As `addPassesToEmitFile`, but without the scheduler that runs before
/// register allocation. Micro kernels arrive in an order that just fits the
/// registers, and spill their sums in any other.
static LogicalResult addMachinePasses(llvm::legacy::PassManager &passes,
                                      llvm::TargetMachine &target,
                                      llvm::CodeGenFileType type,
                                      llvm::raw_pwrite_stream &os) {
  llvm::TargetPassConfig *config = target.createPassConfig(passes);
  auto *info = new llvm::MachineModuleInfoWrapperPass(&target);
  config->setDisableVerify(true);

  config->disablePass(&llvm::MachineSchedulerID);
  passes.add(config);
  passes.add(info);
  if (config->addISelPasses())
    return failure();
  config->addMachinePasses();
  config->setInitialized();
  return failure(target.addAsmPrinter(passes, os, nullptr, type,
                                      info->getMMI().getContext()));
}

LogicalResult emitCode(ModuleOp module, llvm::CodeGenFileType type,
                       llvm::raw_pwrite_stream &os,
                       std::vector<GlobalData> *external,
                       ArrayRef<Link> links) {
  FailureOr<model::Machine> model = getMachine(module);
  if (failed(model))
    return failure();
  auto machine = createTargetMachine(module);
  FailureOr<std::vector<GlobalData>> globals = detachLargeGlobals(module);
  if (failed(machine) || failed(globals))
    return failure();
  llvm::TargetMachine &target = **machine;

  Builder builder(module);
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr(
                      target.createDataLayout().getStringRepresentation()));
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(module, context, "braid");
  if (!code)
    return failure();
  code->setTargetTriple(target.getTargetTriple());
  code->setPICLevel(llvm::PICLevel::BigPIC);
  for (llvm::Function &function : *code)
    setVectorLength(function, *model);

  if (llvm::Error error = linkBitcode(*code, links))
    return emitError(UnknownLoc::get(module.getContext()),
                     toString(std::move(error)));
  optimize(*code, target);
  prepareForSelection(*code);
  guardEntryPoints(*code, target);
  if (external)
    *external = std::move(*globals);
  else
    attachGlobals(*code, *globals);

  llvm::legacy::PassManager passes;
  if (failed(addMachinePasses(passes, target, type, os)))
    return emitError(module.getLoc()) << "LLVM cannot write this kind of file";
  passes.run(*code);
  return success();
}

} // namespace braid
