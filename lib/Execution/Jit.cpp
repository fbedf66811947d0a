//===- Jit.cpp - Running a compiled function in this process --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Jit.h"

#include "DeviceArrays.h"
#include "braid/Execution/Config.h"
#include "braid/Runtime/Cpu.h"
#include "braid/Runtime/Gpu.h"
#include "braid/Runtime/Runtime.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using llvm::Error;
using llvm::Expected;
using llvm::sys::DynamicLibrary;

namespace braid {

static const llvm::StringMap<void *> &getRuntimeSymbols() {
#define SYMBOL(name)                                                           \
  {                                                                            \
    #name, reinterpret_cast<void *>(&runtime::name)                            \
  }
  static const llvm::StringMap<void *> symbols = {
      SYMBOL(braidRtCall),         SYMBOL(braidRtSizes),
      SYMBOL(braidRtCheckCpu),     SYMBOL(braidRtInput),
      SYMBOL(braidRtInputSize),    SYMBOL(braidRtOutput),
      SYMBOL(braidRtOutputSize),   SYMBOL(braidRtAllocate),
      SYMBOL(braidRtFree),         SYMBOL(braidRtRunWork),
      SYMBOL(braidRtFail),         SYMBOL(braidRtFailWith),
      SYMBOL(braidRtReserveWork),  SYMBOL(braidRtPreferHugePages),
      SYMBOL(braidRtGpuCall),      SYMBOL(braidRtGpuSizes),
      SYMBOL(braidRtGpuLaunch),    SYMBOL(braidRtGpuProcessors),
      SYMBOL(braidRtGpuStatus),    SYMBOL(braidRtGpuClaimStatus),
      SYMBOL(braidRtGpuGlobal),    SYMBOL(braidRtGpuRead),
      SYMBOL(braidRtGpuTensorMap), SYMBOL(braidRtGpuDescribe),
      SYMBOL(__truncsfbf2),        SYMBOL(__truncdfbf2),
      SYMBOL(braidRtCheckStack),   SYMBOL(braidRtRunWorkAt),
      SYMBOL(braidRtInputPitch)};
#undef SYMBOL
  return symbols;
}

/// Fails unless this CPU has every vector and bit instruction of the target.
static LogicalResult checkRunsHere(ModuleOp module) {
  auto machine = createTargetMachine(module);
  if (failed(machine))
    return failure();
  const llvm::MCSubtargetInfo &target = *(*machine)->getMCSubtargetInfo();
  auto refuse = [&](const Twine &problem) {
    return emitError(UnknownLoc::get(module.getContext()))
           << problem << "; braid-compile can still build it";
  };
  const llvm::Triple &triple = target.getTargetTriple();
  if (triple.getArch() != llvm::Triple(llvm::sys::getProcessTriple()).getArch())
    return refuse("code for '" + target.getCPU() +
                  "' cannot run on this CPU, which lacks " +
                  triple.getArchName());
  BraidContext answer{};
  if (runtime::braidRtCheckCpu(target.getCPU().str().c_str(),
                               listFeatures(**machine).c_str(),
                               /*sveBytes=*/0, &answer) != BRAID_OK)
    return refuse(answer.message);
  return success();
}

/// Makes sure that the process defines each function that `module` declares,
/// loading upstream's printing functions if it must. With `links`, that is
/// known only once they are loaded.
static LogicalResult resolveDeclarations(ModuleOp module,
                                         ArrayRef<Link> links) {
  DynamicLibrary::LoadLibraryPermanently(nullptr);
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    std::string name = function.getName().str();
    if (!function.isExternal() || getRuntimeSymbols().contains(name) ||
        DynamicLibrary::SearchForAddressOfSymbol(name))
      continue;
    for (const char *library : {"c_runner_utils", "runner_utils"})
      DynamicLibrary::LoadLibraryPermanently(
          (Twine(kLlvmLibraryFolder) + "/libmlir_" + library + ".so")
              .str()
              .c_str());
    if (links.empty() && !DynamicLibrary::SearchForAddressOfSymbol(name))
      return emitError(function.getLoc())
             << "'" << name << "' is declared, but nothing defines it";
  }
  return success();
}

static Expected<Array> allocateBytes(size_t bytes, StringRef purpose) {
  Expected<Array> array =
      Array::allocate({BRAID_I8, {static_cast<int64_t>(bytes)}, false, {}});
  if (array)
    return array;
  consumeError(array.takeError());
  return llvm::createStringError("not enough memory for " + Twine(bytes) +
                                 " bytes of " + purpose);
}

Executable::Executable() = default;
Executable::~Executable() = default;

static Error addLink(llvm::orc::LLJIT &jit, const Link &link) {
  if (link.kind == Link::Kind::SharedLibrary) {
    auto library = jit.loadPlatformDynamicLibrary(link.path.c_str());
    if (library)
      jit.getMainJITDylib().addToLinkOrder(*library);
    return library.takeError();
  }
  if (link.kind != Link::Kind::Object)
    return Error::success();
  auto contents = llvm::MemoryBuffer::getFile(link.path);
  return contents ? jit.addObjectFile(std::move(*contents))
                  : llvm::errorCodeToError(contents.getError());
}

Error Executable::link(ArrayRef<StringRef> objects,
                       ArrayRef<GlobalData> globals, StringRef entry,
                       ArrayRef<Link> links) {
  if (Error error = llvm::orc::LLJITBuilder()
                        .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                        .create()
                        .moveInto(jit))
    return error;
  // LLVM calls these for math and for conversions that the CPU lacks. A process
  // that has loaded Braid as a module, as Python does, may not export them.
  for (const char *library : {"libm.so.6", "libgcc_s.so.1"}) {
    auto generator = llvm::orc::DynamicLibrarySearchGenerator::Load(
        library, /*GlobalPrefix=*/0);
    if (!generator)
      return generator.takeError();
    jit->getMainJITDylib().addGenerator(std::move(*generator));
  }
  for (const Link &link : links)
    if (Error error = addLink(*jit, link))
      return llvm::createFileError(link.path, std::move(error));

  llvm::orc::SymbolMap symbols;
  auto define = [&](StringRef name, const void *address) {
    symbols[jit->mangleAndIntern(name)] = {
        llvm::orc::ExecutorAddr::fromPtr(address),
        llvm::JITSymbolFlags::Exported};
  };
  for (const auto &symbol : getRuntimeSymbols())
    define(symbol.getKey(), symbol.getValue());
  for (const GlobalData &global : globals) {
    if (global.isConstant && global.pattern.size() == global.bytes &&
        llvm::isAddrAligned(llvm::Align(global.alignment),
                            global.pattern.data())) {
      define(global.name, global.pattern.data());
      continue;
    }
    if (Error error = allocateBytes(global.bytes, "constants")
                          .moveInto(ownGlobals.emplace_back()))
      return error;
    char *memory = ownGlobals.back().getBytes().data();
    global.copyTo(memory);
    define(global.name, memory);
  }
  if (Error error =
          jit->getMainJITDylib().define(absoluteSymbols(std::move(symbols))))
    return error;
  for (StringRef object : objects)
    if (Error error =
            jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)))
      return error;

  llvm::orc::ExecutorAddr address;
  if (Error error = jit->lookup(entry).moveInto(address))
    return error;
  function = address.toPtr<BraidFunction>();
  if (Error error = jit->lookup(getSizesName(entry)).moveInto(address))
    return error;
  sizes = address.toPtr<BraidSizesFunction>();
  return Error::success();
}

LogicalResult checkLoadable(ModuleOp module, ArrayRef<Link> links) {
  return success(succeeded(checkRunsHere(module)) &&
                 succeeded(resolveDeclarations(module, links)));
}

Error Executable::initialize() {
  llvm::orc::ExecutorAddr routine, flag;
  if (Error error = jit->lookup(kInitializerName).moveInto(routine))
    return error;
  if (Error error = jit->lookup(kInitializedName).moveInto(flag))
    return error;
  const int64_t noOperands[runtime::kNumSignatureFields] = {runtime::kVersion};
  runtime::Routine *nothing = [] {};
  BraidContext context{};
  if (runtime::braidRtCall(nullptr, nullptr, &context, noOperands, nothing,
                           nothing, routine.toPtr<runtime::Routine *>(),
                           flag.toPtr<int64_t *>()) != BRAID_OK)
    return llvm::createStringError(Twine(context.message));
  return Error::success();
}

Expected<std::unique_ptr<Executable>>
Executable::load(ArrayRef<StringRef> objects, ArrayRef<GlobalData> globals,
                 StringRef entry, ArrayRef<Link> links) {
  [[maybe_unused]] static bool once = llvm::InitializeNativeTarget();
  std::unique_ptr<Executable> executable(new Executable());
  if (Error error = executable->link(objects, globals, entry, links))
    return error;
  return executable;
}

std::unique_ptr<Executable> Executable::load(ModuleOp module, StringRef entry,
                                             Signature signature,
                                             ArrayRef<Link> links) {
  if (failed(checkLoadable(module, links)))
    return nullptr;
  FailureOr<ObjectCode> code = emitObjects(module, links);
  if (failed(code))
    return nullptr;
  SmallVector<StringRef> objects(code->objects.begin(), code->objects.end());
  std::unique_ptr<Executable> executable;
  if (Error error =
          load(objects, code->globals, entry, links).moveInto(executable)) {
    emitError(UnknownLoc::get(module.getContext()))
        << "cannot load the compiled code: " << toString(std::move(error));
    return nullptr;
  }
  executable->signature = std::move(signature);
  executable->onGpu = module.lookupSymbol("braidRtGpuCall");
  return executable;
}

Error Invocation::toError(int32_t status) const {
  if (status == BRAID_OK)
    return Error::success();
  return llvm::createStringError(Twine(context.message));
}

Error Invocation::describe(const Array &array, bool isInput) {
  BraidTensor &tensor = (isInput ? inputDescriptors : outputDescriptors)
                            .emplace_back(array.getDescriptor());
  if (!device || (isInput && !tensor.rank))
    return Error::success();
  return device->upload(array.getBytes()).moveInto(tensor.data);
}

Expected<Invocation> Invocation::prepare(const Executable &executable,
                                         ArrayRef<Array> inputs,
                                         unsigned threads) {
  Invocation call;
  call.function = executable.function;
  call.context.threads = static_cast<int32_t>(threads);
  if (executable.onGpu)
    if (Error error = DeviceArrays::open().moveInto(call.device))
      return error;
  for (const Array &input : inputs)
    if (Error error = call.describe(input, /*isInput=*/true))
      return error;

  SmallVector<Parameter> results = executable.signature.outputs;
  std::vector<BraidTensor> found;
  for (Parameter &result : results)
    found.push_back({nullptr, 0, 0, result.shape.data(), nullptr});
  if (Error error = call.toError(
          executable.sizes(call.inputDescriptors.data(), found.data(),
                           &call.context.scratchBytes, &call.context)))
    return error;

  for (const Parameter &result : results)
    if (Error error =
            Array::allocate(result).moveInto(call.outputs.emplace_back()))
      return error;
  // All bits set is a NaN, which exposes an element that is never written.
  for (const Array &output : call.outputs) {
    llvm::fill(output.getBytes(), output.getType() == BRAID_I1 ? 1 : -1);
    if (Error error = call.describe(output, /*isInput=*/false))
      return error;
  }
  if (call.device) {
    if (Error error = call.device->allocate(call.context.scratchBytes)
                          .moveInto(call.context.scratch))
      return error;
    return call;
  }
  if (Error error = allocateBytes(call.context.scratchBytes, "scratch")
                        .moveInto(call.scratch))
    return error;
  llvm::fill(call.scratch.getBytes(), -1);
  call.context.scratch = call.scratch.getBytes().data();
  return call;
}

Error Invocation::repeat(int64_t times) {
  for (int64_t i = 0; i < times; ++i)
    if (Error error = toError(function(inputDescriptors.data(),
                                       outputDescriptors.data(), &context)))
      return error;
  return device ? device->wait() : Error::success();
}

Error Invocation::run() {
  if (Error error = repeat(); error || !device)
    return error;
  for (auto [output, tensor] : llvm::zip_equal(outputs, outputDescriptors))
    if (Error error = device->download(output.getBytes(), tensor.data))
      return error;
  return Error::success();
}

} // namespace braid
