//===- ToPtx.cpp - Compiling and embedding the kernels --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's gpu-module-to-binary would link libdevice wherever it finds a CUDA
// toolkit, so its output would depend on the machine; and it unrolls loops that
// are rolled on purpose.

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"

#include "braid/Conversion/Passes.h"
#include "braid/Target/Gpu.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ConvertToLLVM/ToLLVMPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToSCF/VectorToSCF.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDKERNELSTOPTX
#include "braid/Conversion/Passes.h.inc"

constexpr StringLiteral kPtxName = "braid.ptx";

static OpPassManager buildPreparation() {
  OpPassManager pm(ModuleOp::getOperationName());
  addMathPreparation(pm);
  return pm;
}

static OpPassManager buildLowering() {
  OpPassManager pm(ModuleOp::getOperationName());
  OpPassManager &functions = pm.nest<func::FuncOp>();
  functions.addPass(createConvertLinalgToLoopsPass());
  functions.addPass(createConvertVectorToSCFPass(
      VectorTransferToSCFOptions().enableFullUnroll()));
  functions.addPass(memref::createExpandStridedMetadataPass());
  functions.addPass(createLowerAffinePass());
  functions.addPass(createSCFToControlFlowPass());
  pm.addPass(createConvertToLLVMPass());
  pm.addPass(createReconcileUnrealizedCastsPass());
  return pm;
}

/// NVVM takes these marks on LLVM's functions only.
static void markKernels(ModuleOp kernels) {
  auto unit = UnitAttr::get(kernels.getContext());
  for (auto function : kernels.getOps<LLVM::LLVMFuncOp>()) {
    if (!function->hasAttr(NVVM::NVVMDialect::getMaxntidAttrName()))
      continue;
    function->setAttr(NVVM::NVVMDialect::getKernelFuncAttrName(), unit);
    for (unsigned i = 0; i < function.getNumArguments(); ++i)
      if (function.getArgAttr(i, LLVM::LLVMDialect::getByValAttrName()))
        function.setArgAttr(i, NVVM::NVVMDialect::getGridConstantAttrName(),
                            unit);
  }
}

static void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  // Assembly may hold barriers and warp-wide products, which must not be moved
  // or copied into a branch that only some lanes take.
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.setConvergent();
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = dyn_cast<llvm::CallInst>(&instruction);
          call && call->isInlineAsm())
        call->setConvergent();
  }
  llvm::PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopInterleaving = false;
  tuning.LoopVectorization = tuning.SLPVectorization = false;
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2)
      .run(module, modules);
}

/// ptxas unrolls a pipeline of few steps, and then takes up to three times the
/// registers that the plan has counted.
static void keepPipelineRolled(llvm::Function &kernel) {
  if (llvm::none_of(llvm::instructions(kernel), [](llvm::Instruction &op) {
        auto *call = dyn_cast<llvm::CallInst>(&op);
        return call && call->getIntrinsicID() ==
                           llvm::Intrinsic::nvvm_cp_async_wait_group;
      }))
    return;
  llvm::DominatorTree dominators(kernel);
  llvm::LoopInfo loops(dominators);
  for (llvm::Loop *loop : loops.getLoopsInPreorder())
    loop->setLoopAlreadyUnrolled();
}

static FailureOr<std::string> emitPtx(ModuleOp kernels, const model::Gpu &gpu) {
  std::unique_ptr<llvm::TargetMachine> machine = createGpuMachine(gpu);
  if (!machine)
    return emitError(kernels.getLoc(),
                     "this LLVM was built without its NVPTX back end");
  kernels->setAttr(
      LLVM::LLVMDialect::getDataLayoutAttrName(),
      StringAttr::get(kernels.getContext(),
                      machine->createDataLayout().getStringRepresentation()));
  markKernels(kernels);
  loadBooleansAsBytes(kernels);
  llvm::LLVMContext context;
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(kernels, context, "braid");
  if (!code)
    return failure();
  code->setTargetTriple(machine->getTargetTriple());
  optimize(*code, *machine);
  llvm::for_each(*code, keepPipelineRolled);
  SmallString<0> ptx;
  llvm::raw_svector_ostream os(ptx);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, os, nullptr,
                                   llvm::CodeGenFileType::AssemblyFile))
    return emitError(kernels.getLoc(), "LLVM cannot write PTX");
  passes.run(*code);
  return std::string(ptx);
}

/// Gives `global` the fields that `build` returns as its value.
static void initialize(RuntimeBuilder &builder, LLVM::GlobalOp global,
                       function_ref<SmallVector<Value>()> build) {
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&global.getInitializerRegion());
  SmallVector<Value> fields = build();
  global.setGlobalType(LLVM::LLVMStructType::getLiteral(
      builder.getContext(), llvm::to_vector(ValueRange(fields).getTypes())));
  global.setLinkage(LLVM::Linkage::Private);
  Value record = LLVM::PoisonOp::create(builder, global.getGlobalType());
  for (auto [i, field] : llvm::enumerate(fields))
    record = LLVM::InsertValueOp::create(builder, record, field,
                                         static_cast<int64_t>(i));
  LLVM::ReturnOp::create(builder, record);
}

static void defineProgram(ModuleOp module, const model::Gpu &gpu,
                          const std::string &ptx, ArrayRef<std::string> names,
                          ArrayRef<std::string> messages) {
  RuntimeBuilder builder(module);
  auto integer = [&](int64_t value) -> Value {
    return LLVM::ConstantOp::create(builder, builder.getI64Type(), value);
  };
  auto list = [&](ArrayRef<std::string> texts) {
    LLVM::GlobalOp global = builder.addGlobal(
        "braid.texts", builder.getI8Type(), Attribute(), /*isConstant=*/true);
    initialize(builder, global, [&] {
      return llvm::map_to_vector(texts, [&](const std::string &text) {
        return builder.getString(text);
      });
    });
    return builder.getAddress(global);
  };
  StringRef text(ptx.c_str(), ptx.size() + 1);
  LLVM::GlobalOp code = builder.addGlobal(
      kPtxName, LLVM::LLVMArrayType::get(builder.getI8Type(), text.size()),
      builder.getStringAttr(text), /*isConstant=*/true);
  initialize(builder, builder.symbols.lookup<LLVM::GlobalOp>(kProgramName),
             [&]() -> SmallVector<Value> {
               return {builder.getAddress(code), integer(gpu.getCapability()),
                       integer(gpu.hasWgmma()),  list(names),
                       integer(names.size()),    list(messages),
                       integer(messages.size()), builder.getNull()};
             });
}

std::optional<StringRef> getPtx(ModuleOp module) {
  auto global = module.lookupSymbol<LLVM::GlobalOp>(kPtxName);
  if (!global)
    return std::nullopt;
  return cast<StringAttr>(global.getValueAttr()).getValue().drop_back();
}

namespace {
struct KernelsToPtx : impl::BraidKernelsToPtxBase<KernelsToPtx> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<BraidDialect>();
    buildPreparation().getDependentDialects(registry);
    buildLowering().getDependentDialects(registry);
    registerBuiltinDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
  }

  void runOnOperation() override {
    if (failed(compile(getOperation())))
      signalPassFailure();
  }

  LogicalResult compile(ModuleOp module) {
    auto kernels = module.lookupSymbol<ModuleOp>(kKernelsName);
    if (!kernels)
      return success();
    std::optional<model::Gpu> gpu = getGpu(module);
    auto texts = kernels->getAttrOfType<ArrayAttr>(kMessagesName);
    if (!gpu || !texts || !llvm::all_of(texts, llvm::IsaPred<StringAttr>) ||
        !module.lookupSymbol<LLVM::GlobalOp>(kProgramName))
      return emitError(
          kernels.getLoc(),
          "these kernels are not as braid-to-runtime leaves them for a GPU");
    auto messages =
        llvm::to_vector_of<std::string>(texts.getAsValueRange<StringAttr>());
    auto names = llvm::map_to_vector(
        kernels.getOps<func::FuncOp>(),
        [](func::FuncOp kernel) { return kernel.getName().str(); });
    OpPassManager preparation = buildPreparation(), lowering = buildLowering();
    if (failed(runPipeline(preparation, kernels)) ||
        failed(expandDeviceMath(kernels)) ||
        failed(runPipeline(lowering, kernels)))
      return failure();
    FailureOr<std::string> ptx = emitPtx(kernels, *gpu);
    if (failed(ptx))
      return failure();
    kernels.erase();
    defineProgram(module, *gpu, *ptx, names, messages);
    return success();
  }
};
} // namespace
} // namespace braid
