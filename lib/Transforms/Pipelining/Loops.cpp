//===- Loops.cpp - The loops around micro kernels -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "braid/Dialect/Buffers.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

bool device::holdsUkernel(Operation *op) {
  return op
      ->walk([](Operation *inner) {
        return isUkernel(inner) ? WalkResult::interrupt()
                                : WalkResult::advance();
      })
      .wasInterrupted();
}

template <typename Effect>
static SetVector<Value> getAccessed(Operation *op) {
  SetVector<Value> buffers;
  op->walk([&](Operation *inner) {
    for (Value block : inner->getOperands())
      if (isUkernel(inner) && isa<MemRefType>(block.getType()) &&
          hasEffect<Effect>(inner, block))
        buffers.insert(getViewedBuffer(block));
  });
  return buffers;
}

SetVector<Value> device::getRead(Operation *op) {
  return getAccessed<MemoryEffects::Read>(op);
}
SetVector<Value> device::getWritten(Operation *op) {
  return getAccessed<MemoryEffects::Write>(op);
}

SmallVector<Operation *> device::getSteps(Block &block) {
  return llvm::filter_to_vector(llvm::make_pointer_range(block), holdsUkernel);
}

bool device::isStreamed(scf::ForOp loop) {
  bool fetches = false;
  return !loop.walk([&](FetchOp fetch) {
                fetches = true;
                return fetch->getParentOp() == loop && fetch.getRing() > 1
                           ? WalkResult::advance()
                           : WalkResult::interrupt();
              })
              .wasInterrupted() &&
         fetches;
}

static Value rebuildView(OpBuilder &b, Value view, Value tile) {
  auto op = view.getDefiningOp<ViewLikeOpInterface>();
  if (!op)
    return tile;
  IRMapping mapping;
  mapping.map(op.getViewSource(), rebuildView(b, op.getViewSource(), tile));
  return b.clone(*op, mapping)->getResult(0);
}

void device::retarget(Operation *op, Value buffer, Value tile) {
  op->walk([&](Operation *inner) {
    OpBuilder b(inner);
    for (OpOperand &use : inner->getOpOperands())
      if (isUkernel(inner) && getViewedBuffer(use.get()) == buffer)
        use.set(rebuildView(b, use.get(), tile));
  });
}

/// Builds `op` of the loop's `body`, after the scalar ops of it that it needs.
static Operation *cloneWithOperands(OpBuilder &b, Operation *op, Block *body,
                                    IRMapping &mapping) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  for (Value value : used)
    if (value.getParentBlock() == body && !mapping.contains(value))
      cloneWithOperands(b, value.getDefiningOp(), body, mapping);
  return b.clone(*op, mapping);
}

SmallVector<Operation *> device::cloneSteps(DeviceBuilder &b, scf::ForOp loop,
                                            ArrayRef<Operation *> steps,
                                            Int number) {
  IRMapping mapping;
  mapping.map(loop.getInductionVar(), Value(number));
  return llvm::map_to_vector(steps, [&](Operation *step) {
    return cloneWithOperands(b, step, loop.getBody(), mapping);
  });
}

static void countSteps(scf::ForOp loop) {
  DeviceBuilder b(loop.getLoc(), loop.getOperation());
  Int first = b.of(loop.getLowerBound()).narrow(),
      step = b.of(loop.getStep()).narrow();
  Int steps =
      (b.of(loop.getUpperBound()).narrow() - first).max(0).ceilDiv(step);
  loop->setOperands({b.small(0), steps, b.small(1)});
  Value number = loop.getInductionVar();
  auto uses = llvm::to_vector(llvm::make_pointer_range(number.getUses()));
  Type type = number.getType();
  number.setType(b.getI32Type());
  b.setInsertionPointToStart(loop.getBody());
  Int position = first + b.of(number) * step;
  for (OpOperand *use : uses)
    use->set(type.isIndex() ? position.wide() : position);
}

/// Narrows a loop to the steps from the first to the last that its branch may
/// be taken in. Each lane tests one step.
static void skipSteps(scf::ForOp loop, scf::IfOp branch) {
  using model::kWarpThreads;
  DeviceBuilder b(loop.getLoc(), loop.getOperation());
  Int begin = b.of(loop.getLowerBound()), end = b.of(loop.getUpperBound());
  Values range = b.iterate(
      begin, end, kWarpThreads, {end, begin},
      [&](Int base, const Values &known) -> Values {
        Int step = base + b.lane();
        IRMapping mapping;
        mapping.map(loop.getInductionVar(), Value(step));
        for (Operation &op :
             llvm::make_range(loop.getBody()->begin(), branch->getIterator()))
          b.clone(op, mapping);
        Int open =
            b.ballot((step < end) &
                     b.of(mapping.lookupOrDefault(branch.getCondition())));
        Int lowest =
            b.of(Value(math::CountTrailingZerosOp::create(b, Value(open))));
        Int above =
            b.of(Value(math::CountLeadingZerosOp::create(b, Value(open))));
        Int first = b.of(known[0]), last = b.of(known[1]);
        return {(!open).select(first, first.min(base + lowest)),
                (!open).select(last, base + kWarpThreads - above)};
      });
  loop.setLowerBound(b.of(range[0]).min(b.of(range[1])));
  loop.setUpperBound(range[1]);
  branch.thenYield().erase();
  loop.getBody()->getOperations().splice(branch->getIterator(),
                                         branch.thenBlock()->getOperations());
  branch.erase();
}

/// Makes `inner` part of `outer`, so that a pipeline need not start anew.
static void mergeLoops(scf::ForOp outer, scf::ForOp inner) {
  DeviceBuilder b(outer.getLoc(), outer.getOperation());
  Int steps = b.of(inner.getUpperBound());
  outer.setUpperBound(b.of(outer.getUpperBound()) * steps);
  Value number = outer.getInductionVar();
  auto uses = llvm::to_vector(llvm::make_pointer_range(number.getUses()));
  b.setInsertionPointToStart(outer.getBody());
  Point own = delinearize(b.of(number), {b.small(0), steps});
  for (OpOperand *use : uses)
    use->set(own[0]);
  inner.getInductionVar().replaceAllUsesWith(own[1]);
  inner.getBody()->getTerminator()->erase();
  outer.getBody()->getOperations().splice(inner->getIterator(),
                                          inner.getBody()->getOperations());
  inner.erase();
}

void device::normalizeLoops(WorkOp work) {
  SmallVector<scf::ForOp> loops;
  work.walk([&](scf::ForOp loop) {
    if (holdsUkernel(loop))
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    countSteps(loop);
    moveLoopInvariantCode(loop);
    SmallVector<Operation *> steps = getSteps(*loop.getBody());
    if (steps.size() > 1)
      continue;
    // Only outside all loops do all lanes of all roles run together.
    if (auto branch = dyn_cast<scf::IfOp>(steps[0]);
        branch && branch->hasAttr(kSkippableName) && !branch.elseBlock() &&
        loop->getParentOp() == work)
      skipSteps(loop, branch);
    else if (auto inner = dyn_cast<scf::ForOp>(steps[0]);
             inner && loop.isDefinedOutsideOfLoop(inner.getUpperBound()))
      mergeLoops(loop, inner);
  }
}
