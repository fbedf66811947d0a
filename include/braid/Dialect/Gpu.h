//===- Gpu.h - The ops of work items on a GPU -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_GPU_H
#define BRAID_DIALECT_GPU_H

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/LLVMIR/LLVMTypes.h"

#define GET_OP_CLASSES
#include "braid/Dialect/GpuOps.h.inc"

namespace braid {

/// The `#braid.launch` of a work op whose items are blocks of GPU threads.
constexpr llvm::StringLiteral kLaunchName = "braid.launch";

/// The `#braid.pipeline` of such a work op, until its copies are pipelined.
constexpr llvm::StringLiteral kPipelineName = "braid.pipeline";

/// Marks a branch that only saves time, and may be taken when it need not be.
constexpr llvm::StringLiteral kSkippableName = "braid.skippable";

/// Marks a product that its provider may leave under way. The ops around it
/// commit it, wait for it and pin its fragments.
constexpr llvm::StringLiteral kAsyncName = "braid.async";

/// The offset of the shared memory in which a reduction's warps meet.
constexpr llvm::StringLiteral kExchangeName = "braid.exchange";

/// Marks a loop whose iterations are independent, or a fill that touches no
/// element that the kernel before it does, though both write one buffer.
constexpr llvm::StringLiteral kIndependentName = "braid.independent";

/// Marks a loop that replaces each entry of a table by the sum up to it.
constexpr llvm::StringLiteral kScanName = "braid.scan";

/// The layout of `block` if it is in a memory space of that kind, or null.
template <typename Space>
Space getSpace(mlir::Value block) {
  auto type = mlir::dyn_cast<mlir::MemRefType>(block.getType());
  return type ? mlir::dyn_cast_if_present<Space>(type.getMemorySpace())
              : nullptr;
}

inline LaunchAttr getLaunch(WorkOp work) {
  return work->getAttrOfType<LaunchAttr>(kLaunchName);
}

} // namespace braid

#endif // BRAID_DIALECT_GPU_H
