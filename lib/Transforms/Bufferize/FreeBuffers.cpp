//===- FreeBuffers.cpp - Freeing buffers after their last use -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Upstream's ownership-based pass frees at the end of a block, in time that is
// quadratic in the buffers, and rejects IR that frees some itself. Here no
// buffer has to be proved free: the runtime reclaims what is left of a call.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace braid {

/// The last op of `block` to use a view of `buffer`. That is the terminator if
/// the buffer may outlive the block, or if the source frees it.
static Operation *findLastUser(const BufferViewFlowAnalysis &views,
                               Value buffer, Block *block) {
  Operation *last = buffer.getDefiningOp();
  if (!last)
    last = &block->front();
  for (Value view : views.resolve(buffer)) {
    for (Operation *user : view.getUsers()) {
      Operation *ancestor = block->findAncestorOpInBlock(*user);
      auto store = dyn_cast<memref::StoreOp>(user);
      if (!ancestor || (store && store.getValueToStore() == view) ||
          isa<memref::DeallocOp, memref::ExtractAlignedPointerAsIndexOp>(user))
        return &block->back();
      if (last->isBeforeInBlock(ancestor))
        last = ancestor;
    }
  }
  return last;
}

/// Whether `carried` is a new buffer in each iteration, which the next one
/// reads and drops.
static bool isRenewed(const BufferViewFlowAnalysis &views, scf::ForOp loop,
                      BlockArgument carried) {
  Block *body = loop.getBody();
  Value next = loop.getTiedLoopYieldedValue(carried)->get();
  if (!next.getDefiningOp<memref::AllocOp>() || next.getParentBlock() != body)
    return false;
  // `next` flows into `carried`, so its views are those of both buffers.
  BufferViewFlowAnalysis::ValueSetT both = views.resolve(next);
  return llvm::count_if(loop.getYieldedValues(), [&](Value yielded) {
           return both.contains(yielded);
         }) == 1;
}

void freeBuffers(func::FuncOp function) {
  BufferViewFlowAnalysis views(function);
  SmallVector<std::pair<Value, Operation *>> lastUses;
  SmallVector<std::pair<Value, scf::ForOp>> renewed;
  function.walk([&](Operation *op) {
    if (auto alloc = dyn_cast<memref::AllocOp>(op)) {
      Operation *last = findLastUser(views, alloc, op->getBlock());
      if (!last->hasTrait<OpTrait::IsTerminator>())
        lastUses.emplace_back(alloc, last);
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      for (BlockArgument carried : loop.getRegionIterArgs())
        if (isRenewed(views, loop, carried))
          renewed.emplace_back(carried, loop);
    }
  });

  OpBuilder builder(function.getContext());
  for (auto [buffer, last] : lastUses) {
    builder.setInsertionPointAfter(last);
    memref::DeallocOp::create(builder, buffer.getLoc(), buffer);
  }
  // The first iteration's buffer belongs to the code around the loop.
  for (auto [carried, loop] : renewed) {
    Location loc = loop.getLoc();
    builder.setInsertionPoint(loop.getBody()->getTerminator());
    Value isLater =
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne,
                              loop.getInductionVar(), loop.getLowerBound());
    builder.setInsertionPointToStart(
        scf::IfOp::create(builder, loc, isLater, /*withElseRegion=*/false)
            .thenBlock());
    memref::DeallocOp::create(builder, loc, carried);
  }
}

} // namespace braid
