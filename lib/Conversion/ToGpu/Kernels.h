//===- Kernels.h - From work ops to a GPU's kernels -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_TOGPU_KERNELS_H
#define BRAID_LIB_CONVERSION_TOGPU_KERNELS_H

#include "braid/Dialect/Gpu.h"
#include "braid/Gpu/DeviceBuilder.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir {
class LLVMTypeConverter;
class RewritePatternSet;
} // namespace mlir

namespace braid {
class RuntimeBuilder;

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
mlir::FailureOr<DeviceCounts>
offload(RuntimeBuilder &builder, mlir::ModuleOp module, const model::Gpu &gpu);

/// Replaces each work op by the launch of a kernel.
llvm::LogicalResult outlineKernels(RuntimeBuilder &builder,
                                   mlir::ModuleOp module,
                                   const DeviceCounts &counts);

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

/// Expands the math ops that PTX has no instruction for.
void populateDeviceMathPatterns(mlir::RewritePatternSet &patterns);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_TOGPU_KERNELS_H
