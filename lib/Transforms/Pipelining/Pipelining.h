//===- Pipelining.h - The steps of pipelining a work op ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PIPELINING_PIPELINING_H
#define BRAID_LIB_TRANSFORMS_PIPELINING_PIPELINING_H

#include "braid/Gpu/Array.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace braid::device {

/// The named barriers: one for each warpgroup's turn at the tensor cores, and
/// one for all threads of the role that multiplies.
constexpr int64_t kFirstTurnBarrier = 1, kRoleBarrier = 4;

/// Whether `op` is a micro kernel, or holds one.
bool holdsUkernel(mlir::Operation *op);
/// The buffers, without their views, that the micro kernels under `op` read or
/// write.
llvm::SetVector<Value> getRead(mlir::Operation *op);
llvm::SetVector<Value> getWritten(mlir::Operation *op);
/// The ops of `block` that are or hold micro kernels.
llvm::SmallVector<mlir::Operation *> getSteps(mlir::Block &block);
/// Whether `loop` fetches, and no loop or branch in it does.
bool isStreamed(mlir::scf::ForOp loop);
/// Has the micro kernels under `op` use `tile` for `buffer`.
void retarget(mlir::Operation *op, Value buffer, Value tile);

/// Has each loop around micro kernels count its steps in 32 bits, over just
/// those that are not skipped, and merges loops that hold only each other.
void normalizeLoops(WorkOp work);
/// Builds `steps`, which stand in `loop`, for the step with that `number`.
llvm::SmallVector<mlir::Operation *>
cloneSteps(DeviceBuilder &b, mlir::scf::ForOp loop,
           llvm::ArrayRef<mlir::Operation *> steps, Int number);

/// Hands out shared memory. Tiles that need more alignment must come first.
struct SharedMemory {
  int64_t allocate(int64_t size) { return std::exchange(bytes, bytes + size); }
  /// The tile in that `slot` of the ring of `buffer`.
  Value getTile(DeviceBuilder &b, Value buffer, Int slot) const;

  int64_t bytes = 0;
  /// Where each buffer starts.
  llvm::DenseMap<Value, int64_t> offsets;
};

/// Puts barriers between the accesses to shared tiles and results in `block`
/// that different threads may make. Fetches are left out if they are
/// `byEngine`, and else those of streamed loops are.
void insertBarriers(mlir::Block &block, bool byEngine);
/// One such barrier, among all threads that run the current block.
void buildBarrier(DeviceBuilder &b);

/// Has all threads fetch the tiles of each streamed loop some steps ahead.
void streamByThreads(WorkOp work, const SharedMemory &memory);

/// Leaves the products of streamed loops in `role` under way while other steps
/// run. If warpgroups `alternate`, they take turns by the item.
void overlapProducts(RoleOp role, bool alternate);
/// Waits until it is this warpgroup's turn at the tensor cores, and gives the
/// turn to the next of `groups`.
void takeTurn(DeviceBuilder &b);
void passTurn(DeviceBuilder &b, int64_t groups);

/// Splits the steps of `work` into a role that fetches and one that computes.
/// Returns the threads of both.
int64_t assignRoles(WorkOp work, PipelineAttr pipeline, SharedMemory &memory);

} // namespace braid::device

#endif // BRAID_LIB_TRANSFORMS_PIPELINING_PIPELINING_H
