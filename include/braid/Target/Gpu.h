//===- Gpu.h - The GPU that a module is compiled for ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TARGET_GPU_H
#define BRAID_TARGET_GPU_H

// A GPU is the "GPU" device of the module's `dlti.target_system_spec`. The
// "CPU" device then describes its host.

#include "braid/Model/Gpu.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace braid {

/// Whether the target `name` is a GPU, known or not.
bool isGpuTarget(llvm::StringRef name);

/// The GPU of the module around `op`, if `braid-attach-target` gave it one.
std::optional<model::Gpu> getGpu(mlir::Operation *op);

/// LLVM's generator of PTX for `gpu`, or null if it was built without one.
std::unique_ptr<llvm::TargetMachine> createGpuMachine(const model::Gpu &gpu);

/// Completes the GPU of `module` from `name`, or if that is no GPU's, from the
/// chip that the module names, if any.
llvm::LogicalResult attachGpu(mlir::ModuleOp module, llvm::StringRef name,
                              bool everyKey);

/// Removes what `attachGpu` wrote.
void detachGpu(mlir::ModuleOp module);

} // namespace braid

#endif // BRAID_TARGET_GPU_H
