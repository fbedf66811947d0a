//===- Invariants.cpp - What is the same for all segments -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Maps.h"

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;

/// Whether `op` may run for a batch of none. The checks of its sizes move with
/// it, but an element that is looked up may not exist.
static bool canRunAlways(Operation *op) {
  if (isa<cf::AssertOp, AssertOp>(op))
    return true;
  if (!isMemoryEffectFree(op))
    return false;
  return isa<WorkOp>(op) || ((isa<ChainOp>(op) || isSpeculatable(op)) &&
                             !op->walk([](tensor::ExtractOp) {
                                  return WalkResult::interrupt();
                                }).wasInterrupted());
}

void ragged::hoistInvariants(RaggedMapOp map) {
  for (Operation &op :
       llvm::make_early_inc_range(map.getBody()->without_terminator())) {
    // The size of a segment's tensor may itself be invariant.
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      Size size = traceSize(dim.getResult());
      if (!isOutside(map, dim.getSource()) &&
          (!size.getSource() || isOutside(map, size.getSource()))) {
        OpBuilder builder(map);
        dim.replaceAllUsesWith(size.build(builder, dim.getLoc()));
        dim.erase();
        continue;
      }
    }
    SetVector<Value> inputs(op.operand_begin(), op.operand_end());
    getUsedValuesDefinedAbove(op.getRegions(), inputs);
    if (canRunAlways(&op) && llvm::all_of(inputs, [&](Value input) {
          return isOutside(map, input);
        }))
      op.moveBefore(map);
  }
}
