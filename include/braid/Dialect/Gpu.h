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

/// Marks a loop whose iterations are independent, or a fill that touches no
/// element that the kernel before it does, though both write one buffer.
constexpr llvm::StringLiteral kIndependentName = "braid.independent";

/// Marks a loop that replaces each entry of a table by the sum up to it.
constexpr llvm::StringLiteral kScanName = "braid.scan";

inline LaunchAttr getLaunch(WorkOp work) {
  return work->getAttrOfType<LaunchAttr>(kLaunchName);
}

} // namespace braid

#endif // BRAID_DIALECT_GPU_H
