//===- Passes.td - From tensors to buffers -----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_BUFFERIZE_PASSES_TD
#define BRAID_TRANSFORMS_BUFFERIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidHoistConstants : Pass<"braid-hoist-constants", "::mlir::ModuleOp"> {
  let summary = "Moves constant work ops to a function that runs once";
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect", "::mlir::func::FuncDialect",
    "::mlir::memref::MemRefDialect"
  ];
}

def BraidBufferize : Pass<"braid-bufferize", "::mlir::ModuleOp"> {
  let summary = "One-shot bufferisation, with short-lived dense buffers";
  let description = [{
    Gives each use of an empty or filled tensor a buffer of its own, and frees
    each buffer after its last use.
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

#endif // BRAID_TRANSFORMS_BUFFERIZE_PASSES_TD
