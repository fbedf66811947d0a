//===- CreateEntries.cpp - Entries, work and memory as runtime calls ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"
#include "RuntimeBuilder.h"
#include "braid/Target/Gpu.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDCREATEENTRIES
#include "braid/Conversion/Passes.h.inc"

static LogicalResult lowerAlloc(RuntimeBuilder &builder,
                                memref::AllocOp alloc) {
  MemRefType type = alloc.getType();
  if (!type.getLayout().isIdentity() || type.getMemorySpace())
    return emitError(alloc.getLoc())
           << "cannot allocate " << type
           << ": only the identity layout and default memory are supported";
  builder.moveTo(alloc);
  Value pointer = builder.call("braidRtAllocate", builder.getPointerType(),
                               builder.getBytes(type, alloc.getDynamicSizes()));
  alloc.replaceAllUsesWith(
      builder.toBuffer(pointer, type, alloc.getDynamicSizes()));
  alloc.erase();
  return success();
}

static LogicalResult lowerMemory(RuntimeBuilder &builder, ModuleOp module) {
  WalkResult result = module.walk([&](Operation *op) -> WalkResult {
    if (auto alloc = dyn_cast<memref::AllocOp>(op))
      return lowerAlloc(builder, alloc);
    if (auto dealloc = dyn_cast<memref::DeallocOp>(op)) {
      builder.moveTo(op);
      builder.call("braidRtFree", nullptr,
                   builder.toPointer(dealloc.getMemref()));
      op->erase();
    }
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

/// A whole model streams its packed constants on every call, which costs a page
/// walk for every few kilobytes otherwise.
static void askForHugePages(RuntimeBuilder &builder) {
  auto initializer = builder.symbols.lookup<func::FuncOp>(kInitializerName);
  if (!initializer)
    return;
  for (auto get : initializer.getOps<memref::GetGlobalOp>()) {
    if (!builder.symbols.lookup<memref::GlobalOp>(get.getName())
             .isUninitialized())
      continue;
    builder.moveTo(get->getNextNode());
    builder.call("braidRtPreferHugePages", nullptr,
                 {builder.toPointer(get), builder.getBytes(get.getType(), {})});
  }
}

/// Tells LLVM what Runtime.h promises.
static void annotate(RuntimeBuilder &builder) {
  auto find = [&](StringRef name) {
    return builder.symbols.lookup<LLVM::LLVMFuncOp>(name);
  };
  Attribute yes = builder.getUnitAttr();
  // Inputs may overlap each other, which is harmless as none is written.
  if (auto input = find("braidRtInput"))
    input.setResultAttr(0, LLVM::LLVMDialect::getNoAliasAttrName(), yes);
  if (auto release = find("braidRtFree"))
    release.setArgAttr(0, LLVM::LLVMDialect::getNoCaptureAttrName(), yes);
  if (auto allocate = find("braidRtAllocate")) {
    allocate.setResultAttr(0, LLVM::LLVMDialect::getNoAliasAttrName(), yes);
    allocate.setResultAttr(0, LLVM::LLVMDialect::getAlignAttrName(),
                           builder.getI64IntegerAttr(runtime::kAlignment));
  }
}

/// A transform script may share a file with the functions that it is for.
static void eraseScripts(ModuleOp module) {
  module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (op->getName().getDialectNamespace() == "transform")
      op->erase();
    else if (isa<ModuleOp>(op))
      return WalkResult::advance();
    return WalkResult::skip();
  });
  for (auto nested : llvm::make_early_inc_range(module.getOps<ModuleOp>()))
    if (nested.getBody()->empty())
      nested.erase();
}

namespace {
struct CreateEntries : impl::BraidCreateEntriesBase<CreateEntries> {
  using Base::Base;

  void runOnOperation() override {
    eraseScripts(getOperation());
    if (failed(convert(getOperation())))
      signalPassFailure();
  }

  LogicalResult convert(ModuleOp module) {
    struct Entry {
      std::string name;
      Signature signature;
      func::FuncOp function;
      bool isCalled;
    };
    if (prefix.empty() || llvm::isDigit(prefix.front()) ||
        getEntryName(prefix, "") != prefix)
      return emitError(UnknownLoc::get(&getContext()))
             << "the prefix '" << prefix << "' is not a C identifier";

    RuntimeBuilder builder(module);
    SmallVector<Entry, 1> entries;
    llvm::StringSet<> names;
    if (!SymbolTable::getSymbolUses(&module.getBodyRegion()))
      return emitError(module.getLoc())
             << "an op of an unregistered dialect has a region; lower it "
                "first, or use braid-to-vector";
    SymbolTableCollection tables;
    SymbolUserMap users(tables, module);
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!function.isPublic() || function.isExternal())
        continue;
      FailureOr<Signature> signature = getSignature(function);
      if (failed(signature))
        return failure();
      std::string name = getEntryName(prefix, function.getName());
      for (const std::string &symbol :
           {name, getSizesName(name), getAbiName(name)})
        if (!names.insert(symbol).second || builder.symbols.lookup(symbol))
          return emitError(function.getLoc())
                 << "the name '" << symbol << "' of this function's entry "
                 << "point is taken; rename the function";
      entries.push_back(
          {name, *signature, function, !users.useEmpty(function)});
    }

    for (Entry &entry : entries) {
      FailureOr<func::FuncOp> body = createEntryBody(
          builder, entry.function, entry.signature, entry.isCalled);
      if (failed(body))
        return failure();
      entry.function = *body;
    }
    checkRecursion(builder, module);
    if (std::optional<model::Gpu> gpu = getGpu(module)) {
      if (failed(launchByRuntime(builder, module, *gpu)))
        return failure();
    } else if (failed(requireHostWork(module))) {
      return failure();
    }
    if (failed(lowerMemory(builder, module)))
      return failure();
    askForHugePages(builder);
    outlineWork(builder, module);
    for (Entry &entry : entries) {
      createEntryPoints(builder, entry.name, entry.function, entry.signature);
      if (std::string name = getUncheckedName(entry.name);
          entry.signature.needsNoDescriptors() && !names.contains(name))
        addUncheckedCall(builder, name, entry.function, entry.signature);
    }
    annotate(builder);
    return success();
  }
};
} // namespace
} // namespace braid
