//===- Barriers.cpp - Ordering the threads' accesses ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

void device::buildBarrier(DeviceBuilder &b) {
  Region *region = b.getBlock()->getParent();
  auto work = region->getParentOfType<WorkOp>();
  if (llvm::any_of(work.getOps<ScratchOp>(), [](ScratchOp tile) {
        auto layout = getSpace<SharedAttr>(tile);
        return layout && layout.getSwizzle();
      }))
    b.fenceAsync();
  if (auto role = region->getParentOfType<RoleOp>())
    b.syncNamed(b.small(kRoleBarrier), role.getThreads());
  else
    b.syncBlock();
}

namespace {
/// What has been accessed since the last barrier.
struct Pending {
  void add(const Pending &other) {
    read.insert_range(other.read);
    written.insert_range(other.written);
    isFetching |= other.isFetching;
  }

  llvm::SmallDenseSet<Value> read, written;
  bool isFetching = false;
};

class BarrierInserter {
public:
  explicit BarrierInserter(bool byEngine) : byEngine(byEngine) {}
  void visit(Block &block, Pending &pending);
  void separate(Operation *op, Pending &pending);

private:
  void visitLoop(scf::ForOp loop, Pending &pending);
  void visitUkernel(Operation *op, Pending &pending);

  bool byEngine;
  /// The tiles that need no barrier of their own.
  DenseSet<Value> streamed;
  DenseSet<Operation *> separated;
};
} // namespace

/// Puts a barrier before `op`.
void BarrierInserter::separate(Operation *op, Pending &pending) {
  DeviceBuilder b(op->getLoc(), op);
  if (pending.isFetching) {
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
  }
  buildBarrier(b);
  separated.insert(op);
  pending = {};
}

void BarrierInserter::visitUkernel(Operation *op, Pending &pending) {
  auto fetch = dyn_cast<FetchOp>(op);
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  if (fetch && (byEngine || (loop && isStreamed(loop)))) {
    streamed.insert(fetch.getTile());
    return;
  }
  SetVector<Value> read = getRead(op), written = getWritten(op);
  auto isPrivate = [&](Value buffer) {
    // Each warp stages its results in rows of its own.
    return getSpace<FragmentAttr>(buffer) ||
           buffer.getDefiningOp<SharedTileOp>() ||
           (byEngine && streamed.contains(buffer));
  };
  read.remove_if(isPrivate);
  written.remove_if(isPrivate);
  // Each element of a result is written once.
  if (llvm::any_of(read,
                   [&](Value x) { return pending.written.contains(x); }) ||
      llvm::any_of(written, [&](Value x) {
        return getSpace<SharedAttr>(x) &&
               (pending.read.contains(x) || pending.written.contains(x));
      }))
    separate(op, pending);
  pending.read.insert_range(read);
  pending.written.insert_range(written);
  pending.isFetching |= fetch != nullptr;
}

void BarrierInserter::visitLoop(scf::ForOp loop, Pending &pending) {
  Pending inside = pending;
  if (!byEngine && isStreamed(loop)) {
    // The first fetches come before the loop, and each step starts with a
    // barrier that all earlier fetches have passed.
    if (llvm::any_of(loop.getOps<FetchOp>(), [&](FetchOp fetch) {
          return pending.read.contains(fetch.getTile());
        }))
      separate(loop, pending);
    visit(*loop.getBody(), inside = {});
  } else {
    // The second round sees what one step leaves for the next.
    visit(*loop.getBody(), inside);
    Pending again = inside;
    again.add(pending);
    visit(*loop.getBody(), again);
    inside.add(again);
  }
  pending.add(inside);
}

void BarrierInserter::visit(Block &block, Pending &pending) {
  for (Operation *op : getSteps(block)) {
    if (separated.contains(op) && !pending.isFetching)
      pending = {};
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      visitLoop(loop, pending);
    } else if (isUkernel(op)) {
      visitUkernel(op, pending);
    } else {
      Pending before = pending;
      for (Region &region : op->getRegions()) {
        Pending own = before;
        for (Block &inner : region)
          visit(inner, own);
        pending.add(own);
      }
    }
  }
}

void device::insertBarriers(Block &block, bool byEngine) {
  BarrierInserter inserter(byEngine);
  Pending pending;
  inserter.visit(block, pending);
  // The block's next item must find shared memory free.
  auto isTile = [](Value buffer) {
    return getSpace<SharedAttr>(buffer) != nullptr;
  };
  if (llvm::any_of(pending.read, isTile) ||
      llvm::any_of(pending.written, isTile))
    inserter.separate(block.getTerminator(), pending);
}
