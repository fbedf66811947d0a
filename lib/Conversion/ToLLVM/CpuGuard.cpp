//===- CpuGuard.cpp - Refusing a CPU that lacks instructions --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "../ToRuntime/RuntimeBuilder.h"

#include "braid/Target/Target.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;
using namespace braid;

static SmallVector<LLVM::LLVMFuncOp> findEntryPoints(ModuleOp module,
                                                     SymbolTable &symbols) {
  SmallVector<LLVM::LLVMFuncOp> entries;
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    StringRef name = function.getName();
    auto sizes = symbols.lookup<LLVM::LLVMFuncOp>(getSizesName(name));
    if (!sizes || function.isExternal() ||
        function.getLinkage() != LLVM::Linkage::External ||
        !symbols.lookup<LLVM::GlobalOp>(getAbiName(name)))
      continue;
    entries.append({function, sizes});
    if (auto lookup = symbols.lookup<LLVM::LLVMFuncOp>(getUncheckedName(name));
        lookup && lookup.getNumArguments() == 0)
      entries.push_back(lookup);
  }
  return entries;
}

/// Moves the body of `entry` to a function of its own, and calls that.
static LLVM::CallOp moveBehindCall(RuntimeBuilder &b, LLVM::LLVMFuncOp entry) {
  LLVM::LLVMFuncOp checked = entry.cloneWithoutRegions();
  checked.getBody().takeBody(entry.getBody());
  checked.setName((entry.getName() + ".checked").str());
  checked.setLinkage(LLVM::Linkage::Internal);
  checked.setNoInline(true);
  b.symbols.insert(checked);

  b.setInsertionPointToStart(entry.addEntryBlock(b));
  auto call = LLVM::CallOp::create(b, checked, entry.getArguments());
  call.setTailCallKind(LLVM::TailCallKind::Tail);
  LLVM::ReturnOp::create(b, call.getResults());
  return call;
}

void braid::guardEntryPoints(ModuleOp module,
                             const llvm::TargetMachine &machine,
                             int64_t sveBytes) {
  RuntimeBuilder b(module);
  SmallVector<LLVM::LLVMFuncOp> entries = findEntryPoints(module, b.symbols);
  if (entries.empty())
    return;
  // A virtual machine takes microseconds to answer each question about the CPU.
  Type byte = b.getI8Type();
  LLVM::GlobalOp passed = b.addGlobal(
      "braid.cpu.passed", byte, b.getI8IntegerAttr(0), /*isConstant=*/false);
  auto number = [&](Type type, int64_t value) -> Value {
    return LLVM::ConstantOp::create(b, type, value);
  };
  auto isZero = [&](Value value) -> Value {
    return LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, value,
                                number(value.getType(), 0));
  };
  constexpr auto kOrder = LLVM::AtomicOrdering::monotonic;
  bool isX86 = machine.getTargetTriple().isX86();
  // Only code that uses AMX needs it, and must ask the system for it.
  std::string features = listFeatures(machine);
  if (module
          .walk([](LLVM::CallIntrinsicOp call) -> WalkResult {
            return success(call.getIntrin() != "llvm.x86.ldtilecfg");
          })
          .wasInterrupted())
    features += "AMX ";

  for (LLVM::LLVMFuncOp entry : entries) {
    b.setLoc(entry.getLoc());
    LLVM::CallOp call = moveBehindCall(b, entry);
    entry.setTargetCpu(isX86 ? "x86-64" : "generic");
    entry.setTargetFeaturesAttr(LLVM::TargetFeaturesAttr::get(
        b.getContext(), StringRef(isX86 ? "+sse2" : "+neon")));
    entry.removeVscaleRangeAttr();
    Block *start = call->getBlock(), *run = start->splitBlock(call);
    Block *check = b.createBlock(run), *refuse = b.createBlock(run),
          *remember = b.createBlock(run);

    b.setInsertionPointToStart(start);
    auto known = LLVM::LoadOp::create(b, byte, b.getAddress(passed),
                                      /*alignment=*/1);
    known.setOrdering(kOrder);
    LLVM::CondBrOp::create(b, isZero(known), check, run);

    b.setInsertionPointToStart(check);
    // One that finds an unchecked function has no context, and refuses by null.
    bool isLookup = entry.getNumArguments() == 0;
    Value null = b.getNull();
    Value status =
        b.call("braidRtCheckCpu", b.getI32Type(),
               {b.getString(machine.getTargetCPU().str()),
                b.getString(features), number(b.getI64Type(), sveBytes),
                isLookup ? null : entry.getArguments().back()});
    LLVM::CondBrOp::create(b, isZero(status), remember, refuse);

    b.setInsertionPointToStart(refuse);
    LLVM::ReturnOp::create(b, isLookup ? null : status);

    b.setInsertionPointToStart(remember);
    Value yes = number(byte, 1);
    LLVM::StoreOp::create(b, yes, b.getAddress(passed), /*alignment=*/1)
        .setOrdering(kOrder);
    LLVM::BrOp::create(b, run);
  }
}
