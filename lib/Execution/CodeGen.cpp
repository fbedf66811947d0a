//===- CodeGen.cpp - From the LLVM dialect to machine code ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/CodeGen.h"

#include "Optimize.h"
#include "Parts.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

#include <cstring>

using namespace mlir;

namespace braid {

/// Smaller globals stay in the module, where their elements can fold.
constexpr size_t kLargeGlobalBytes = 256;

void GlobalData::copyTo(char *destination) const {
  if (pattern.empty())
    return;
  // Doubling what is done keeps a short pattern fast.
  std::memcpy(destination, pattern.data(), pattern.size());
  for (size_t done = pattern.size(); done < bytes; done *= 2)
    std::memcpy(destination + done, destination, std::min(done, bytes - done));
}

/// The symbols that calls reach once the initializer has run.
static DenseSet<StringAttr> findUsedByCalls(ModuleOp module) {
  SymbolTable symbols(module);
  SetVector<StringAttr> used;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>())
    if (function.getLinkage() == LLVM::Linkage::External)
      used.insert(function.getNameAttr());
  for (size_t i = 0; i < used.size(); ++i)
    if (Operation *op = symbols.lookup(used[i]);
        op && used[i] != kInitializerName)
      if (auto uses = SymbolTable::getSymbolUses(op))
        for (const SymbolTable::SymbolUse &use : *uses)
          used.insert(use.getSymbolRef().getRootReference());
  return {used.begin(), used.end()};
}

/// Turns each large global of plain numbers into a declaration. With
/// `allWritable`, that includes the small ones that start undefined or as 0.
static FailureOr<std::vector<GlobalData>> detachGlobals(ModuleOp module,
                                                        bool allWritable) {
  static constexpr char kZero = 0;
  DenseSet<StringAttr> usedByCalls = findUsedByCalls(module);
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
    GlobalData data{
        global.getName().str(), count * elementBytes,
        elementBytes,           {},
        global.getConstant(),   !usedByCalls.contains(global.getSymNameAttr())};
    bool isWanted = allWritable && !data.isConstant && data.bytes;
    auto dense = dyn_cast_or_null<DenseElementsAttr>(global.getValueOrNull());

    Attribute value = global.getValueOrNull();
    Block *initializer = global.getInitializerBlock();
    if (auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(value)) {
      data.pattern = resource.getData();
      if (data.pattern.size() != data.bytes)
        return emitError(global.getLoc())
               << "this constant needs " << data.bytes
               << " bytes, but its resource holds " << data.pattern.size();
    } else if ((data.bytes < kLargeGlobalBytes && !isWanted) ||
               (bits != 8 * elementBytes && (value || !isWanted))) {
      continue;
    } else if (dense) {
      data.pattern = dense.getRawData();
    } else if (value && matchPattern(value, m_Zero())) {
      data.pattern = {&kZero, 1};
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

/// Defines what `detachGlobals` took out, each as one string of bytes.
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
  // The one behind it takes quadratic time over a model's list of calls, and
  // these cores reorder for themselves.
  if (target.getTargetTriple().isX86())
    config->disablePass(&llvm::PostRASchedulerID);
  passes.add(config);
  passes.add(info);
  if (config->addISelPasses())
    return failure();
  config->addMachinePasses();
  config->setInitialized();
  return failure(target.addAsmPrinter(passes, os, nullptr, type,
                                      info->getMMI().getContext()));
}

static std::unique_ptr<llvm::Module>
translate(ModuleOp module, llvm::LLVMContext &context, ArrayRef<Link> links) {
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(module, context, "braid");
  if (!code)
    return nullptr;
  code->setPICLevel(llvm::PICLevel::BigPIC);
  if (llvm::Error error = linkBitcode(*code, links)) {
    emitError(UnknownLoc::get(module.getContext()), toString(std::move(error)));
    return nullptr;
  }
  return code;
}

static LogicalResult emit(llvm::Module &code, llvm::TargetMachine &target,
                          ArrayRef<GlobalData> globals, Location loc,
                          llvm::CodeGenFileType type,
                          llvm::raw_pwrite_stream &os) {
  optimize(code, target);
  attachGlobals(code, globals);
  llvm::legacy::PassManager passes;
  if (failed(addMachinePasses(passes, target, type, os)))
    return emitError(loc) << "LLVM cannot write this kind of file";
  passes.run(code);
  return success();
}

LogicalResult emitCode(ModuleOp module, llvm::CodeGenFileType type,
                       llvm::raw_pwrite_stream &os, ArrayRef<Link> links) {
  auto machine = createTargetMachine(module);
  auto globals = detachGlobals(module, /*allWritable=*/false);
  if (failed(machine) || failed(globals))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code = translate(module, context, links);
  return code ? emit(*code, **machine, *globals, module.getLoc(), type, os)
              : failure();
}

FailureOr<ObjectCode> emitObjects(ModuleOp module, ArrayRef<Link> links) {
  auto globals = detachGlobals(module, /*allWritable=*/true);
  if (failed(globals))
    return failure();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> whole = translate(module, context, links);
  if (!whole)
    return failure();
  // An exported library is packed by a call of it.
  if (llvm::Function *initializer = whole->getFunction(kInitializerName))
    initializer->setLinkage(llvm::GlobalValue::ExternalLinkage);

  // A linked module may hold aliases and comdats, which have to stay together.
  Parts parts(*whole, links.empty() ? module.getContext()->getNumThreads() : 1);
  ObjectCode result{std::vector<std::string>(parts.size()),
                    std::move(*globals)};
  auto emitPart = [&](size_t number) {
    llvm::LLVMContext own;
    std::unique_ptr<llvm::Module> part =
        parts.size() > 1 ? parts.read(number, own) : std::move(whole);
    auto machine = createTargetMachine(module);
    SmallString<0> object;
    llvm::raw_svector_ostream os(object);
    if (failed(machine) || failed(emit(*part, **machine, {}, module.getLoc(),
                                       llvm::CodeGenFileType::ObjectFile, os)))
      return failure();
    result.objects[number] = object.str();
    return success();
  };
  if (failed(failableParallelForEach(module.getContext(),
                                     llvm::seq(parts.size()), emitPart)))
    return failure();
  return result;
}

} // namespace braid
