//===- ToGpuDialect.cpp - Kernels in upstream's gpu dialect ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Upstream lowers only the asynchronous forms of the gpu dialect's ops, so each
// gets a token, and is waited for at once. A tensor map is encoded by
// upstream's runtime and copied to the device, as a kernel parameter cannot be
// a grid constant there.
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "Kernels.h"

#include "braid/Conversion/Passes.h"
#include "braid/Target/Gpu.h"
#include "braid/Ukernels/Passes.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDWORKTOGPU
#include "braid/Conversion/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// Builds one op by `build`, which takes the token to follow and gives the
/// next, and waits for it.
static void runAndWait(ImplicitLocOpBuilder &b,
                       function_ref<Value(Type, Value)> build) {
  Type token = gpu::AsyncTokenType::get(b.getContext());
  gpu::WaitOp::create(
      b, Type(),
      build(token,
            gpu::WaitOp::create(b, token, ValueRange()).getAsyncToken()));
}

static Value allocateOnDevice(ImplicitLocOpBuilder &b, MemRefType type,
                              ValueRange sizes) {
  gpu::AllocOp alloc;
  runAndWait(b, [&](Type token, Value after) {
    alloc = gpu::AllocOp::create(b, type, token, after, sizes, ValueRange());
    return alloc.getAsyncToken();
  });
  return alloc.getMemref();
}

static void freeOnDevice(ImplicitLocOpBuilder &b, Value buffer) {
  runAndWait(b, [&](Type token, Value after) {
    return gpu::DeallocOp::create(b, token, after, buffer).getAsyncToken();
  });
}

static void copy(ImplicitLocOpBuilder &b, Value to, Value from) {
  runAndWait(b, [&](Type token, Value after) {
    return gpu::MemcpyOp::create(b, token, after, to, from).getAsyncToken();
  });
}

namespace {
class DialectHost : public GpuHost {
public:
  DialectHost(RuntimeBuilder &builder, const model::Gpu &gpu)
      : GpuHost(builder), gpu(gpu) {}

private:
  Value read(Value buffer, Value position) override;
  Value upload(memref::GetGlobalOp global) override;
  Value countProcessors() override {
    return arith::ConstantIndexOp::create(builder, gpu.processors);
  }
  Value describe(DescribeOp map) override;
  void launch(const Launch &launch) override;

  const model::Gpu &gpu;
  /// What the next launch is the last to use.
  Values temporaries;
};
} // namespace

Value DialectHost::read(Value buffer, Value position) {
  auto type = MemRefType::get({1}, getElementTypeOrSelf(buffer));
  Type stored = builder.types.convertType(type.getElementType());
  Value own = builder.toBuffer(allocate(stored, 1), type, {});
  Value source = LLVM::GEPOp::create(
      builder, builder.getPointerType(), stored, builder.toPointer(buffer),
      ValueRange(
          arith::IndexCastOp::create(builder, builder.getI64Type(), position)));
  copy(builder, own, builder.toBuffer(source, type, {}));
  return memref::LoadOp::create(
      builder, own, arith::ConstantIndexOp::create(builder, 0).getResult());
}

Value DialectHost::upload(memref::GetGlobalOp global) {
  Value own = memref::AllocOp::create(builder, global.getType());
  copy(builder, own, builder.clone(*global)->getResult(0));
  return own;
}

Value DialectHost::describe(DescribeOp map) {
  constexpr int64_t kOf16Bits = 1, kSwizzle32 = 1, kPromote128 = 2;
  DeviceBuilder b(builder.getLoc(), builder);
  auto type = MemRefType::get({kMapBytes}, b.getI8Type());
  Value encoded = allocate(b.getI8Type(), kMapBytes, kMapAlignment);
  Int least = b.wide(1);
  for (Value size : map.getSizes())
    least = least.min(b.of(size));
  // The driver takes no empty array, and the kernel then reads nothing.
  b.when(least > 0, [&] {
    OpBuilder::InsertionGuard guard(builder);
    builder.restoreInsertionPoint(b.saveInsertionPoint());
    builder.call("mgpuTensorMapEncodeTiled", nullptr,
                 {encoded, b.small(kOf16Bits), b.small(map.getBox().size()),
                  builder.toPointer(map.getBuffer()), storeAll(map.getSizes()),
                  storeAll(map.getStrides().drop_front()),
                  storeAll(map.getBox(), b.getI32Type()),
                  storeAll(map.getSteps(), b.getI32Type()),
                  /*interleave=*/b.small(0),
                  b.small(kSwizzle32 + map.getSwizzle() / 64),
                  b.small(kPromote128),
                  /*fill=*/b.small(0)});
  });
  temporaries.push_back(allocateOnDevice(builder, type, {}));
  copy(builder, temporaries.back(), builder.toBuffer(encoded, type, {}));
  return builder.toPointer(temporaries.back());
}

void DialectHost::launch(const Launch &launch) {
  DeviceBuilder b(builder.getLoc(), builder);
  Value one = b.index(1);
  b.when(b.of(launch.blocks) > 0, [&] {
    auto name = SymbolRefAttr::get(b.getStringAttr(kKernelsName),
                                   FlatSymbolRefAttr::get(launch.kernel));
    gpu::LaunchFuncOp::create(
        b, name, gpu::KernelDim3{launch.blocks, one, one},
        gpu::KernelDim3{b.index(launch.shape.getThreads()), one, one},
        b.small(launch.shape.getShared()),
        join({launch.maps, launch.captured}));
  });
  for (Value temporary : std::exchange(temporaries, {}))
    freeOnDevice(builder, temporary);
  release();
}

/// Has each result of `function` be an allocation of its own.
static void ownResults(func::FuncOp function) {
  function.walk([](func::ReturnOp exit) {
    OpBuilder b(exit);
    DenseSet<Value> owned;
    for (OpOperand &result : exit->getOpOperands()) {
      auto type = dyn_cast<MemRefType>(result.get().getType());
      Value whole = type ? getViewedBuffer(result.get()) : Value();
      if (!type || !type.getLayout().isIdentity() ||
          (whole.getDefiningOp<memref::AllocOp>() &&
           owned.insert(whole).second))
        continue;
      Value own = allocateLike(b, type, result.get());
      memref::CopyOp::create(b, exit.getLoc(), result.get(), own);
      result.set(own);
    }
  });
}

/// Moves the memory of `function` to the device, and frees what is left of it.
static void lowerMemory(func::FuncOp function) {
  for (auto alloc : function.front().getOps<memref::AllocOp>()) {
    if (llvm::any_of(alloc->getUsers(), llvm::IsaPred<memref::DeallocOp>))
      continue;
    function.walk([&](func::ReturnOp exit) {
      OpBuilder b(exit);
      if (llvm::none_of(exit.getOperands(),
                        [&](Value x) { return getViewedBuffer(x) == alloc; }))
        memref::DeallocOp::create(b, exit.getLoc(), alloc);
    });
  }
  function.walk([](Operation *op) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    if (auto alloc = dyn_cast<memref::AllocOp>(op))
      alloc.replaceAllUsesWith(
          allocateOnDevice(b, alloc.getType(), alloc.getDynamicSizes()));
    else if (isa<memref::DeallocOp>(op))
      freeOnDevice(b, op->getOperand(0));
    else
      return;
    op->erase();
  });
}

/// Gives the bufferised `function` its `type` back.
static void restoreType(func::FuncOp function, FunctionType type) {
  ImplicitLocOpBuilder b(function.getLoc(), function.getBody());
  for (auto [argument, given] :
       llvm::zip_equal(function.getArguments(), type.getInputs())) {
    if (argument.getType() == given)
      continue;
    auto buffer = bufferization::ToBufferOp::create(
        b, argument.getType(), argument, /*read_only=*/true);
    argument.replaceAllUsesExcept(buffer, buffer);
    argument.setType(given);
  }
  function.walk([&](func::ReturnOp exit) {
    b.setInsertionPoint(exit);
    for (auto [result, given] :
         llvm::zip_equal(exit->getOpOperands(), type.getResults()))
      if (result.get().getType() != given)
        result.set(bufferization::ToTensorOp::create(
            b, given, result.get(), /*restrict=*/true, /*writable=*/true));
  });
  function.setType(type);
}

static void toGpuModule(ModuleOp kernels) {
  ImplicitLocOpBuilder b(kernels.getLoc(), kernels);
  auto module = gpu::GPUModuleOp::create(b, kKernelsName);
  b.setInsertionPointToStart(module.getBody());
  for (Operation &op : llvm::make_early_inc_range(*kernels.getBody())) {
    auto kernel = dyn_cast<func::FuncOp>(op);
    if (!kernel || !op.hasAttr(NVVM::NVVMDialect::getMaxntidAttrName())) {
      op.moveBefore(module.getBody(), module.getBody()->end());
      continue;
    }
    b.setInsertionPointToEnd(module.getBody());
    auto own =
        gpu::GPUFuncOp::create(b, kernel.getName(), kernel.getFunctionType());
    for (NamedAttribute attribute : op.getDiscardableAttrs())
      own->setAttr(attribute.getName(), attribute.getValue());
    own->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    own.getBody().takeBody(kernel.getBody());
    Operation *exit = own.front().getTerminator();
    IRRewriter(exit).replaceOpWithNewOp<gpu::ReturnOp>(exit);
  }
  kernels->getParentOp()->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                                  b.getUnitAttr());
  kernels.erase();
}

static OpPassManager buildBuffers() {
  OpPassManager pm(ModuleOp::getOperationName());
  pm.addPass(createBraidOrderLoops());
  pm.addPass(createBraidBufferize());
  pm.addPass(createBraidExpandUkernels());
  pm.addPass(createBraidDefineArithmetic());
  return pm;
}

static OpPassManager buildPreparation() {
  OpPassManager pm(ModuleOp::getOperationName());
  pm.addNestedPass<func::FuncOp>(createConvertLinalgToLoopsPass());
  addMathPreparation(pm);
  return pm;
}

/// Upstream would turn what is left of math into calls of libdevice.
static OpPassManager buildIntrinsics() {
  OpPassManager pm(ModuleOp::getOperationName());
  pm.addPass(createConvertMathToLLVMPass());
  pm.addPass(createCSEPass());
  return pm;
}

/// Upstream refuses some of LLVM's intrinsics in a kernel, and takes others
/// from libdevice, though PTX has instructions for all of them.
static void callIntrinsicsByName(ModuleOp kernels) {
  kernels.walk([](Operation *op) {
    StringRef name = op->getName().getStringRef();
    if (isa<LLVM::CopySignOp, LLVM::FAbsOp, LLVM::FCeilOp, LLVM::FFloorOp,
            LLVM::RoundEvenOp, LLVM::RoundOp, LLVM::SqrtOp>(op))
      name = name.rsplit('.').second;
    else if (isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
      name = isa<arith::MaxNumFOp>(op) ? "maxnum" : "minnum";
    else
      return;
    IRRewriter rewriter(op);
    rewriter.replaceOpWithNewOp<LLVM::CallIntrinsicOp>(
        op, op->getResult(0).getType(), rewriter.getStringAttr("llvm." + name),
        op->getOperands());
  });
}

/// Reports an op that only Braid could lower.
static LogicalResult requireUpstream(ModuleOp module) {
  return failure(
      module
          .walk<WalkOrder::PreOrder>([](Operation *op) -> WalkResult {
            if (isa_and_present<BraidDialect>(op->getDialect()))
              return op->emitOpError("has no form in upstream's dialects");
            return WalkResult::advance();
          })
          .wasInterrupted());
}

namespace {
struct WorkToGpu : braid::impl::BraidWorkToGpuBase<WorkToGpu> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    for (const OpPassManager &pm :
         {buildBuffers(), buildPreparation(), buildIntrinsics()})
      pm.getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(convert(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(OpPassManager pm, Operation *op) {
    return runPipeline(pm, op);
  }

  LogicalResult convert(ModuleOp module) {
    std::optional<model::Gpu> gpu = getGpu(module);
    if (!gpu)
      return emitError(module.getLoc(), "the module's target is no GPU");

    // 1. Note the types to keep. Calls within the module go to copies.
    struct Kept {
      func::FuncOp function;
      FunctionType type;
      ArrayAttr arguments;
    };
    SmallVector<Kept> kept;
    SymbolTable symbols(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (!function.isPublic() || function.isExternal())
        continue;
      kept.push_back(
          {function, function.getFunctionType(), function.getArgAttrsAttr()});
      for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
        if (isa<TensorType>(type))
          function.setArgAttr(
              i, bufferization::BufferizationDialect::kWritableAttrName,
              BoolAttr::get(&getContext(), false));
      if (SymbolTable::symbolKnownUseEmpty(function, module))
        continue;
      func::FuncOp inner = function.clone();
      inner.setPrivate();
      if (failed(SymbolTable::replaceAllSymbolUses(
              function, symbols.insert(inner), module)))
        return emitError(function.getLoc(),
                         "cannot find all uses of this function");
    }
    if (failed(run(buildBuffers(), module)))
      return failure();
    for (Kept &own : kept)
      ownResults(own.function);

    // 2. Make kernels of all that touches memory.
    RuntimeBuilder builder(module);
    DialectHost host(builder, *gpu);
    FailureOr<DeviceCounts> counts = offload(host, module, *gpu);
    if (failed(counts))
      return failure();
    FailureOr<ModuleOp> kernels =
        outlineKernels(host, module, *counts, /*forRuntime=*/false);
    if (failed(kernels))
      return failure();
    if (failed(run(buildPreparation(), *kernels)) ||
        failed(expandDeviceMath(*kernels)) ||
        failed(run(buildIntrinsics(), *kernels)))
      return failure();
    callIntrinsicsByName(*kernels);
    toGpuModule(*kernels);

    // 3. Move the memory to the device, and restore the types.
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal())
        lowerMemory(function);
    for (Kept &own : kept) {
      restoreType(own.function, own.type);
      if (own.arguments)
        own.function.setArgAttrsAttr(own.arguments);
      else
        own.function.removeArgAttrsAttr();
    }
    lowerHints(module);
    return requireUpstream(module);
  }
};
} // namespace
