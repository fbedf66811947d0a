//===- CpuGuard.cpp - Refusing a CPU that lacks instructions --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CpuGuard.h"

#include "braid/Conversion/Signature.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Target/TargetMachine.h"

using namespace llvm;

std::string braid::listFeatures(const TargetMachine &machine) {
  std::string list = " ";
  for (const SubtargetFeatureKV &feature :
       machine.getMCSubtargetInfo()->getEnabledProcessorFeatures())
    list.append(feature.Key).push_back(' ');
  return list;
}

/// The one length of scalable vectors that `module` assumes, or zero.
static int64_t getSveBytes(const Module &module) {
  constexpr int64_t kGranuleBytes = 16;
  for (const Function &function : module)
    if (Attribute range = function.getFnAttribute(Attribute::VScaleRange);
        range.isValid() &&
        range.getVScaleRangeMax() == range.getVScaleRangeMin())
      return kGranuleBytes * range.getVScaleRangeMin();
  return 0;
}

/// Gives the name of `entry` to a function that calls it once `passed` is set.
/// `needs` are the first arguments of braidRtCheckCpu.
static void guard(Function &entry, GlobalVariable *passed,
                  ArrayRef<Value *> needs) {
  Module &module = *entry.getParent();
  LLVMContext &context = module.getContext();
  Function *outer =
      Function::Create(entry.getFunctionType(), entry.getLinkage(), "", module);
  outer->takeName(&entry);
  outer->addFnAttr("target-cpu",
                   module.getTargetTriple().isX86() ? "x86-64" : "generic");
  outer->addFnAttr("target-features", "");
  entry.setName(outer->getName() + ".checked");
  entry.setLinkage(GlobalValue::InternalLinkage);

  auto addBlock = [&] { return BasicBlock::Create(context, "", outer); };
  BasicBlock *start = addBlock(), *check = addBlock(), *refuse = addBlock(),
             *remember = addBlock(), *run = addBlock();
  IRBuilder<> b(start);
  LoadInst *known = b.CreateLoad(b.getInt8Ty(), passed);
  known->setAtomic(AtomicOrdering::Monotonic);
  b.CreateCondBr(b.CreateIsNotNull(known), run, check);

  b.SetInsertPoint(check);
  SmallVector<Value *> parameters(make_pointer_range(outer->args()));
  SmallVector<Value *> arguments(needs);
  // One that finds an unchecked function has no context, and refuses by null.
  bool isLookup = parameters.empty();
  Value *null = ConstantPointerNull::get(b.getPtrTy());
  arguments.push_back(isLookup ? null : parameters.back());
  Value *status =
      b.CreateCall(module.getOrInsertFunction("braidRtCheckCpu", b.getInt32Ty(),
                                              b.getPtrTy(), b.getPtrTy(),
                                              b.getInt64Ty(), b.getPtrTy()),
                   arguments);
  b.CreateCondBr(b.CreateIsNull(status), remember, refuse);

  b.SetInsertPoint(refuse);
  b.CreateRet(isLookup ? null : status);

  b.SetInsertPoint(remember);
  b.CreateStore(b.getInt8(1), passed)->setAtomic(AtomicOrdering::Monotonic);
  b.CreateBr(run);

  b.SetInsertPoint(run);
  CallInst *call = b.CreateCall(&entry, parameters);
  call->setTailCall();
  b.CreateRet(call);
}

void braid::guardEntryPoints(Module &module, const TargetMachine &machine) {
  SmallVector<Function *> entries;
  for (Function &function : module)
    if (Function *sizes = module.getFunction(getSizesName(function.getName()));
        sizes && !function.isDeclaration() && function.hasExternalLinkage() &&
        module.getNamedGlobal(getAbiName(function.getName()))) {
      entries.append({&function, sizes});
      if (Function *lookup =
              module.getFunction(getUncheckedName(function.getName()));
          lookup && lookup->arg_empty())
        entries.push_back(lookup);
    }
  if (entries.empty())
    return;

  IRBuilder<> b(module.getContext());
  auto addText = [&](StringRef text) {
    return b.CreateGlobalString(text, "braid.cpu", 0, &module);
  };
  // A virtual machine takes microseconds to answer each question about the CPU.
  auto *passed = new GlobalVariable(module, b.getInt8Ty(), /*isConstant=*/false,
                                    GlobalValue::InternalLinkage, b.getInt8(0),
                                    "braid.cpu.passed");
  Value *needs[] = {addText(machine.getTargetCPU()),
                    addText(listFeatures(machine)),
                    b.getInt64(getSveBytes(module))};
  for (Function *entry : entries)
    guard(*entry, passed, needs);
}
