//===- Target.h - The target that a module carries --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The target is the "CPU" device of the module's `dlti.target_system_spec`.
// `braid-attach-target` writes it; every other pass only reads it.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TARGET_TARGET_H
#define BRAID_TARGET_TARGET_H

#include "braid/Model/Machine.h"
#include "mlir/Support/LLVM.h"

#include <memory>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mlir {
class Operation;
} // namespace mlir

namespace braid {

/// The machine that the module around `op` is compiled for. Emits an error if
/// there is none.
mlir::FailureOr<model::Machine> getMachine(mlir::Operation *op);

/// Whether the module around `op` describes a machine.
bool hasTarget(mlir::Operation *op);

/// LLVM's name for that machine's CPU.
mlir::FailureOr<std::string> getCpuName(mlir::Operation *op);

/// LLVM's code generator for that machine.
mlir::FailureOr<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(mlir::Operation *op);

/// The features of `machine`, as braidRtCheckCpu takes them.
std::string listFeatures(const llvm::TargetMachine &machine);

} // namespace braid

#endif // BRAID_TARGET_TARGET_H
