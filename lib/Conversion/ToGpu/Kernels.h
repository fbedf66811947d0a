//===- Kernels.h - From work ops to a GPU's kernels -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_TOGPU_KERNELS_H
#define BRAID_LIB_CONVERSION_TOGPU_KERNELS_H

#include "Host.h"

#include "mlir/IR/BuiltinOps.h"

namespace mlir {
class LLVMTypeConverter;
class OpPassManager;
} // namespace mlir

namespace braid {

/// The nested module of the kernels, and its list of their messages.
constexpr llvm::StringLiteral kKernelsName = "braid.kernels";
constexpr llvm::StringLiteral kMessagesName = "braid.messages";
/// The runtime::GpuProgram.
constexpr llvm::StringLiteral kProgramName = "braid.program";

/// For each work op whose number of items only the device knows: that number,
/// as a value of its body.
using DeviceCounts = llvm::DenseMap<mlir::Operation *, mlir::Value>;

/// Moves all that touches device memory into work ops. The host waits for a
/// value only if it allocates or branches by it.
mlir::FailureOr<DeviceCounts> offload(GpuHost &host, mlir::ModuleOp module,
                                      const model::Gpu &gpu);

/// Replaces each work op by the launch of a kernel, which goes into a new
/// nested module. Only those `forRuntime` take their tensor maps by value,
/// report to a status record, and start before the kernel ahead of them ends.
mlir::FailureOr<mlir::ModuleOp> outlineKernels(GpuHost &host,
                                               mlir::ModuleOp module,
                                               const DeviceCounts &counts,
                                               bool forRuntime);

/// Replaces each `braid.gpu.tensor_map` of `work`, which only stored IR has.
void upgradeTensorMaps(WorkOp work);

/// Hands the items of a work op to its blocks, in order, from a counter in
/// device memory that starts at zero. A block's first item is its own number.
class Dealer {
public:
  /// What it takes of shared memory, after the work op's own.
  static constexpr int64_t kBytes = 64;
  /// Whether the last operand of `work` is, or is to be, such a counter.
  static bool deals(WorkOp work) {
    return getLaunch(work).getDeals() && work.getHeaviestFirst();
  }

  Dealer(device::DeviceBuilder &b, WorkOp work, mlir::Value counter);
  /// Comes before the kernel's first barrier.
  void setUp();
  /// The item that follows the block's `round`th. All threads of `role`, or of
  /// the block if that is null, must ask.
  device::Int next(RoleOp role, device::Int round);

private:
  device::Int take();

  device::DeviceBuilder &b;
  mlir::Value counter;
  int64_t start;
  llvm::SmallVector<RoleOp, 2> roles;
};

/// A pointer to the first element of `buffer`.
mlir::Value getFirstElement(mlir::ImplicitLocOpBuilder &b,
                            const mlir::LLVMTypeConverter &types,
                            mlir::Value buffer);

/// Has the body of `work` use no more from the host than a launch can pass.
/// Returns the work ops, now before it, that leave the rest in device memory.
llvm::SmallVector<WorkOp> fitParameters(RuntimeBuilder &host, WorkOp work);

/// Emits an error if some work op under `root` is for a GPU.
llvm::LogicalResult requireHostWork(mlir::Operation *root);

/// The threads of the blocks that run what the host would have.
constexpr int64_t kStatementThreads = 256;
constexpr int64_t kStatementBytes = 2048;
constexpr size_t kMostStatements = kStatementThreads;

/// Whether `op` writes many elements, independently of each other.
bool isBulk(mlir::Operation *op);
/// The number of those, built before `op`.
device::Int countElements(device::DeviceBuilder &b, mlir::Operation *op);
/// Replaces `op` by one thread's share: every `step`th element from `first` on.
void spreadBulk(device::DeviceBuilder &b, mlir::Operation *op,
                device::Int first, device::Int step);

/// Has the threads of one block run the ops of `block` together, in order.
void shareStatements(mlir::Block &block);

/// Adds the passes that must come before `expandDeviceMath`.
void addMathPreparation(mlir::OpPassManager &pm);
/// Expands the math ops that PTX has no instruction for, or reports one that it
/// cannot.
llvm::LogicalResult expandDeviceMath(mlir::ModuleOp kernels);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_TOGPU_KERNELS_H
