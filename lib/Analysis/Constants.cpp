//===- Constants.cpp - What depends on constants alone --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Constants.h"

#include "braid/Analysis/Contractions.h"
#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;

/// Whether `op` is constant if all that it uses is. A stage may check its
/// indices, which it then does once.
static bool dependsOnOperandsAlone(Operation *op) {
  if (!isa<ChainOp, linalg::LinalgOp>(op))
    return isMemoryEffectFree(op);
  return !op->walk([](Operation *inner) {
              auto stage = dyn_cast<linalg::LinalgOp>(inner);
              bool fits =
                  stage ? stage.hasPureTensorSemantics() && !isChainable(stage)
                        : isa<ChainOp, cf::AssertOp>(inner) ||
                              isMemoryEffectFree(inner);
              return fits ? WalkResult::advance() : WalkResult::interrupt();
            }).wasInterrupted();
}

bool ConstantAnalysis::isConstant(Operation *root) {
  if (!root)
    return false;
  // A model is too deep for recursion.
  SetVector<Operation *> open;
  open.insert(root);
  while (!open.empty()) {
    Operation *op = open.back();
    if (known.contains(op)) {
      open.pop_back();
      continue;
    }
    if (auto work = dyn_cast<WorkOp>(op)) {
      known[op] = work.getConstant();
      continue;
    }
    SetVector<Value> used(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), used);
    Operation *unknown = nullptr;
    bool constant = llvm::all_of(used, [&](Value value) {
      Operation *source = value.getDefiningOp();
      auto found = known.find(source);
      if (found == known.end())
        unknown = source;
      return source && (found == known.end() || found->second);
    });
    constant = constant && dependsOnOperandsAlone(op);
    // In unreachable code, ops may use each other's results.
    if (!constant || !unknown || !open.insert(unknown))
      known[op] = constant && !unknown;
  }
  return known[root];
}
