//===- Selection.cpp - Steering LLVM's instruction selection --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Selection.h"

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

void braid::prepareForSelection(Module &module) {
  if (!module.getTargetTriple().isX86())
    return;
  for (Function &function : module)
    for (Instruction &op : instructions(function))
      if (auto *load = dyn_cast<LoadInst>(&op))
        pin(*load);
}
