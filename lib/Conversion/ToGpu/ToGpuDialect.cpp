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
#include "braid/Conversion/Signature.h"
#include "braid/Target/Gpu.h"
#include "braid/Ukernels/Passes.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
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
  Value own = allocate(stored, 1);
  Value source = LLVM::GEPOp::create(
      builder, builder.getPointerType(), stored, builder.toPointer(buffer),
      ValueRange(
          arith::IndexCastOp::create(builder, builder.getI64Type(), position)));
  copy(builder, builder.toBuffer(own, type, {}),
       builder.toBuffer(source, type, {}));
  return builder.convert(LLVM::LoadOp::create(builder, stored, own),
                         type.getElementType());
}

Value DialectHost::upload(memref::GetGlobalOp global) {
  Value own = memref::AllocOp::create(builder, global.getType());
  copy(builder, own, builder.clone(*global)->getResult(0));
  return own;
}

Value DialectHost::describe(DescribeOp map) {
  constexpr int64_t kOf16Bits = 1, kSwizzle32 = 1, kPromote128 = 2;
  auto type = MemRefType::get({kMapBytes + kVectorBytes}, builder.getI8Type());
  Value encoded =
      allocate(builder.getI8Type(), type.getNumElements(), kMapAlignment);
  temporaries.push_back(allocateOnDevice(builder, type, {}));
  Value stored = builder.toPointer(temporaries.back());

  // The driver takes no empty array, so a zero after the map stands in for it.
  DeviceBuilder b(builder.getLoc(), builder);
  auto skipMap = [&](Value start) {
    return b.advance(start, b.getI8Type(), b.wide(kMapBytes));
  };
  LLVM::StoreOp::create(b, Value(b.small(0)), skipMap(encoded));
  Int isEmpty = b.truth(false);
  for (Value size : map.getSizes())
    isEmpty = isEmpty | (b.of(size) <= 0);
  auto storeOr = [&](ValueRange values, int64_t otherwise) {
    return storeAll(llvm::map_to_vector(values, [&](Value x) -> Value {
      return isEmpty.select(b.wide(otherwise), b.of(x));
    }));
  };
  Value base = LLVM::SelectOp::create(b, Value(isEmpty), skipMap(stored),
                                      builder.toPointer(map.getBuffer()));
  builder.call("mgpuTensorMapEncodeTiled", nullptr,
               {encoded, b.small(kOf16Bits), b.small(map.getBox().size()), base,
                storeOr(map.getSizes(), 1),
                storeOr(map.getStrides().drop_front(), kVectorBytes),
                storeAll(map.getBox(), b.getI32Type()),
                storeAll(map.getSteps(), b.getI32Type()),
                /*interleave=*/b.small(0),
                b.small(kSwizzle32 + map.getSwizzle() / 64),
                b.small(kPromote128), /*fill=*/b.small(0)});
  copy(builder, temporaries.back(), builder.toBuffer(encoded, type, {}));
  return stored;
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

namespace {
/// The buffers that a call has yet to free, where only the run can tell. They
/// are a ring of nodes in the host's memory, each with the address of the next
/// and that of a buffer. The first node has no buffer.
class Ledger {
public:
  Ledger(RuntimeBuilder &b, func::FuncOp function) : b(b) {
    b.moveTo(&function.front().front());
    first = LLVM::AllocaOp::create(b, b.getPointerType(), b.getPointerType(),
                                   b.getInteger(kFields));
    LLVM::StoreOp::create(b, first, first);
  }

  void add(Value buffer) {
    Value node = b.call("malloc", b.getPointerType(),
                        b.getInteger(kFields * sizeof(int64_t)));
    LLVM::StoreOp::create(b, b.toPointer(buffer), getField(node));
    LLVM::StoreOp::create(b, load(first), node);
    LLVM::StoreOp::create(b, node, first);
  }

  /// Does nothing if `buffer` views none of them.
  void remove(Value buffer) {
    Value address = b.toPointer(buffer);
    // This ends the search.
    LLVM::StoreOp::create(b, address, getField(first));
    Value before = loop(
        [&](Value node) { return differ(load(getField(load(node))), address); },
        [&](Value node) { return load(node); });
    auto found = scf::IfOp::create(b, differ(load(before), first));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(found.thenBlock());
    dropAfter(before);
  }

  void freeAll() {
    loop([&](Value node) { return differ(load(node), first); },
         [&](Value node) {
           freeOnDevice(b, b.toBuffer(load(getField(load(node))),
                                      MemRefType::get({1}, b.getI8Type()), {}));
           dropAfter(node);
           return node;
         });
  }

private:
  static constexpr int64_t kFields = 2;

  Value load(Value slot) {
    return LLVM::LoadOp::create(b, b.getPointerType(), slot);
  }
  Value getField(Value node) {
    return LLVM::GEPOp::create(b, node.getType(), node.getType(), node,
                               ArrayRef<LLVM::GEPArg>{1});
  }
  Value differ(Value x, Value y) {
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, x, y);
  }
  void dropAfter(Value node) {
    Value dropped = load(node);
    LLVM::StoreOp::create(b, load(dropped), node);
    b.call("free", nullptr, dropped);
  }
  /// Takes steps from the first node on, and returns where they stop.
  Value loop(function_ref<Value(Value)> goesOn,
             function_ref<Value(Value)> step) {
    return scf::WhileOp::create(
               b, first.getType(), first,
               [&](OpBuilder &, Location, ValueRange node) {
                 scf::ConditionOp::create(b, goesOn(node[0]), node);
               },
               [&](OpBuilder &, Location, ValueRange node) {
                 scf::YieldOp::create(b, step(node[0]));
               })
        .getResult(0);
  }

  RuntimeBuilder &b;
  Value first;
};
} // namespace

/// Frees what bufferisation leaves for the end of a call. A buffer that goes to
/// another function may be freed there, and is left alone.
static void freeLeftovers(RuntimeBuilder &b, func::FuncOp function) {
  // 1. Settle the buffers whose fate is certain.
  BufferViewFlowAnalysis views(function);
  DenseSet<Value> settled;
  SmallVector<memref::AllocOp> others;
  function.walk([&](memref::AllocOp alloc) {
    SmallVector<OpOperand *> ends;
    for (Value view : views.resolve(alloc))
      for (OpOperand &use : view.getUses())
        if (isa<memref::DeallocOp, func::CallOp, func::ReturnOp>(
                use.getOwner()))
          ends.push_back(&use);
    Block *block = alloc->getBlock();
    if (llvm::any_of(ends, [&](OpOperand *use) {
          return getViewedBuffer(use->get()) == alloc &&
                 use->getOwner()->getBlock() == block &&
                 !isa<func::CallOp>(use->getOwner());
        })) {
      settled.insert(alloc);
    } else if (ends.empty() && isa<func::ReturnOp>(block->back())) {
      b.moveTo(&block->back());
      memref::DeallocOp::create(b, alloc);
      settled.insert(alloc);
    } else {
      others.push_back(alloc);
    }
  });
  if (others.empty())
    return;

  // 2. Keep track of the others.
  SmallVector<Operation *> ends;
  function.walk([&](Operation *op) {
    if (isa<memref::DeallocOp, func::CallOp, func::ReturnOp>(op))
      ends.push_back(op);
  });
  Ledger ledger(b, function);
  for (memref::AllocOp alloc : others) {
    b.moveTo(alloc->getNextNode());
    ledger.add(alloc);
  }
  for (Operation *end : ends) {
    b.moveTo(end);
    for (Value buffer : end->getOperands())
      if (isa<BaseMemRefType>(buffer.getType()) &&
          !settled.contains(getViewedBuffer(buffer)))
        ledger.remove(buffer);
    if (isa<func::ReturnOp>(end))
      ledger.freeAll();
  }
}

/// Moves the memory of `function` to the device.
static void lowerMemory(RuntimeBuilder &builder, func::FuncOp function) {
  freeLeftovers(builder, function);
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

/// Reports an op that upstream could not lower.
static LogicalResult requireUpstream(ModuleOp module) {
  auto check = [](Operation *op) -> WalkResult {
    if (isa_and_present<BraidDialect>(op->getDialect()))
      return op->emitOpError("has no form in upstream's dialects");
    if (isa<arith::RemFOp>(op) && op->getParentOfType<gpu::GPUModuleOp>())
      return emitError(op->getLoc(),
                       "upstream cannot lower 'arith.remf' in a kernel; use "
                       "braid-gpu-pipeline");
    return WalkResult::advance();
  };
  return failure(module.walk<WalkOrder::PreOrder>(check).wasInterrupted());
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

    for (auto global : module.getOps<memref::GlobalOp>())
      if (!global.getConstant())
        return emitError(global.getLoc(),
                         "each call copies globals to the GPU, so they must be "
                         "constant; pass this one as an argument");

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
      if (failed(getSignature(function)))
        return failure();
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
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (!function.isExternal())
        lowerMemory(builder, function);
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
