//===- Parts.cpp - A module in parts, for several threads -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Parts.h"

#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"

using namespace llvm;
using namespace braid;

Parts::Parts(Module &module, unsigned most) {
  // Fewer take no longer to compile than a part takes to set up.
  constexpr size_t kLeastInstructions = 1500;
  count = std::clamp<size_t>(module.getInstructionCount() / kLeastInstructions,
                             1, most);
  if (count == 1)
    return;

  SmallVector<std::pair<size_t, Function *>> functions;
  for (GlobalObject &object : module.global_objects()) {
    auto *function = dyn_cast<Function>(&object);
    if (object.isDeclaration() ||
        (!function && cast<GlobalVariable>(object).isConstant()))
      continue;
    if (object.hasLocalLinkage()) {
      // The user's name for it may be one of the C library's.
      object.setName("braid.shared." + object.getName());
      object.setLinkage(GlobalValue::ExternalLinkage);
    }
    // Parts may be loaded far apart.
    object.setDSOLocal(false);
    if (function)
      functions.emplace_back(function->getInstructionCount(), function);
  }
  sort(functions, less_first());
  SmallVector<size_t> loads(count);
  for (auto [size, function] : reverse(functions)) {
    size_t *least = min_element(loads);
    *least += size;
    owners[function->getName()] = least - loads.begin();
  }
  raw_svector_ostream os(bitcode);
  WriteBitcodeToFile(module, os, /*ShouldPreserveUseListOrder=*/true);
}

std::unique_ptr<Module> Parts::read(size_t number, LLVMContext &context) const {
  std::unique_ptr<Module> module =
      cantFail(getLazyBitcodeModule({bitcode, "braid"}, context));
  for (Function &function : *module)
    if (!function.isDeclaration() && owners.at(function.getName()) != number)
      function.deleteBody();
  cantFail(module->materializeAll());
  for (GlobalVariable &global : module->globals()) {
    if (number == 0 || global.hasLocalLinkage())
      continue;
    global.setInitializer(nullptr);
    global.setLinkage(GlobalValue::ExternalLinkage);
    global.setDSOLocal(false);
  }
  return module;
}
