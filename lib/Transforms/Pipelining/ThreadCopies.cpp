//===- ThreadCopies.cpp - All threads fetch, a few steps ahead ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
//   fetch steps 0 to n - 2, each as one group
//   for each step i:
//     wait until at most n - 2 groups are under way; barrier
//     fetch step i + n - 1
//     compute step i
//
// The one barrier publishes the tiles of step i, and frees those of step i - 1.
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

static void stream(scf::ForOp loop, const SharedMemory &memory) {
  auto fetches = llvm::to_vector_of<Operation *>(loop.getOps<FetchOp>());
  int64_t stages = INT64_MAX;
  for (Operation *fetch : fetches)
    stages = std::min<int64_t>(stages, cast<FetchOp>(fetch).getRing());
  DeviceBuilder b(loop.getLoc(), loop.getOperation());
  Int first = b.of(loop.getLowerBound()), end = b.of(loop.getUpperBound());
  auto fetch = [&](Int step) {
    b.when(step < end, [&] {
      for (Operation *copy : cloneSteps(b, loop, fetches, step)) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPoint(copy);
        OpOperand &tile = cast<FetchOp>(copy).getTileMutable();
        tile.set(memory.getTile(b, tile.get(), step % stages));
      }
    });
    NVVM::CpAsyncCommitGroupOp::create(b);
  };
  b.repeat(b.small(0), b.small(stages - 1), 1,
           [&](Int ahead) { fetch(first + ahead); });

  SmallVector<Operation *> steps = getSteps(*loop.getBody());
  b.setInsertionPointToStart(loop.getBody());
  Int step = b.of(loop.getInductionVar());
  NVVM::CpAsyncWaitGroupOp::create(b, stages - 2);
  buildBarrier(b);
  fetch(step + (stages - 1));
  for (Operation *own : fetches) {
    Value buffer = cast<FetchOp>(own).getTile(),
          tile = memory.getTile(b, buffer, step % stages);
    for (Operation *reader : steps)
      if (!isa<FetchOp>(reader))
        retarget(reader, buffer, tile);
  }
  for (Operation *own : fetches)
    own->erase();
}

/// Starts each fetch that is not streamed as early in its block as can be.
static void hoistFetches(Block &block) {
  SmallVector<Operation *> steps = getSteps(block);
  for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
           steps.front()->getIterator(), block.getTerminator()->getIterator())))
    if (isa<FetchOp>(op) || !holdsUkernel(&op))
      if (&op != steps.front())
        op.moveBefore(steps.front());
}

void device::streamByThreads(WorkOp work, const SharedMemory &memory) {
  SetVector<Block *> blocks;
  work.walk([&](FetchOp fetch) { blocks.insert(fetch->getBlock()); });
  SmallVector<scf::ForOp> loops;
  for (Block *block : blocks) {
    if (auto loop = dyn_cast<scf::ForOp>(block->getParentOp());
        loop && isStreamed(loop))
      loops.push_back(loop);
    else
      hoistFetches(*block);
  }
  insertBarriers(*work.getBody(), /*byEngine=*/false);
  for (scf::ForOp loop : loops)
    stream(loop, memory);
}
