//===- Selection.cpp - Steering LLVM's instruction selection --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Selection.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

using namespace llvm;

/// Keeps a vector that several products use from being loaded early. Selection
/// gathers neighbouring loads unless they are volatile, and x86 has neither an
/// instruction that gains by that nor registers to spare.
static void pin(LoadInst &load) {
  if (load.getType()->isVectorTy() && load.hasNUsesOrMore(2) &&
      all_of(load.users(), IsaPred<IntrinsicInst>))
    load.setVolatile(true);
}

/// SVE has no masked access to a bf16 vector of fixed length.
static void accessAsIntegers(IntrinsicInst &call) {
  bool isLoad = call.getIntrinsicID() == Intrinsic::masked_load;
  if (!isLoad && call.getIntrinsicID() != Intrinsic::masked_store)
    return;
  Value *data = call.getArgOperand(isLoad ? 2 : 0);
  auto *type = cast<VectorType>(data->getType());
  if (!type->getElementType()->isBFloatTy())
    return;
  IRBuilder<> builder(&call);
  data = builder.CreateBitCast(data, VectorType::getInteger(type));
  unsigned at = isLoad ? 0 : 1;
  Value *pointer = call.getArgOperand(at), *mask = call.getArgOperand(at + 1);
  Align align = call.getParamAlign(at).valueOrOne();
  if (isLoad)
    call.replaceAllUsesWith(builder.CreateBitCast(
        builder.CreateMaskedLoad(data->getType(), pointer, align, mask, data),
        type));
  else
    builder.CreateMaskedStore(data, pointer, align, mask);
  call.eraseFromParent();
}

void braid::prepareForSelection(Module &module) {
  bool isX86 = module.getTargetTriple().isX86();
  for (Function &function : module) {
    for (Instruction &op : make_early_inc_range(instructions(function))) {
      if (auto *load = dyn_cast<LoadInst>(&op); load && isX86)
        pin(*load);
      else if (auto *call = dyn_cast<IntrinsicInst>(&op); call && !isX86)
        accessAsIntegers(*call);
    }
  }
}
