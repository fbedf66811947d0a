//===- Recursion.cpp - Refusing to overflow the stack ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "RuntimeBuilder.h"

#include "mlir/Analysis/CallGraph.h"
#include "llvm/ADT/SCCIterator.h"

using namespace mlir;

void braid::checkRecursion(RuntimeBuilder &builder, ModuleOp module) {
  const CallGraph graph(module);
  SetVector<Operation *> recursive;
  for (auto cycle = llvm::scc_begin(&graph); !cycle.isAtEnd(); ++cycle)
    for (const CallGraphNode *node : *cycle)
      if (cycle.hasCycle() && !node->isExternal())
        recursive.insert(node->getCallableRegion()->getParentOp());
  // The graph does not follow a call through a value.
  module.walk([&](func::CallIndirectOp call) {
    recursive.insert(call->getParentOfType<func::FuncOp>());
  });
  for (auto function :
       llvm::map_range(recursive, llvm::DynCastTo<func::FuncOp>)) {
    if (!function)
      continue;
    builder.moveTo(&function.front().front());
    builder.call("braidRtCheckStack", nullptr,
                 builder.getString(locateMessage(
                     function, "the recursion is too deep for the stack")));
  }
}
