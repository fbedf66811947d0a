//===- Passes.h - From tensors to buffers -----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_BUFFERIZE_PASSES_H
#define BRAID_TRANSFORMS_BUFFERIZE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Transforms/Bufferize/Passes.h.inc"

/// The function that holds a module's work on constants.
constexpr llvm::StringLiteral kInitializerName = "braid.initialize";
/// The runtime's note of whether that has run.
constexpr llvm::StringLiteral kInitializedName = "braid.initialized";

} // namespace braid

#endif // BRAID_TRANSFORMS_BUFFERIZE_PASSES_H
