//===- Passes.td - Passes for the ops outside chains -------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_RESIDUAL_PASSES_TD
#define BRAID_TRANSFORMS_RESIDUAL_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidTileGpuResidual : Pass<"braid-tile-gpu-residual"> {
  let summary = "On a GPU, makes kernels of the generics outside chains";
  let description = [{
    Generics that work on the same rows, such as the passes of a norm, share a
    kernel. Pads and slices are read in place. Sizes that must agree are checked
    with `cf.assert`. On a CPU the pass does nothing.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_RESIDUAL_PASSES_TD
