//===- Passes.td - Passes for the ops outside chains -------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_RESIDUAL_PASSES_TD
#define BRAID_TRANSFORMS_RESIDUAL_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidFuseResidual : Pass<"braid-fuse-residual"> {
  let summary = "Turns the ops outside chains into few linalg.generic ops";
  let description = [{
    Spells softmaxes, concatenations and named linalg ops as `linalg.generic`,
    then fuses elementwise producers into their consumers where that repeats no
    real work. What depends on constants alone stays apart from what does not.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def BraidTileResidual : Pass<"braid-tile-residual"> {
  let summary = "Vectorises and threads the ops outside chains";
  let description = [{
    Replaces each `linalg.generic` on tensors by a `braid.work` op with vector
    loops. Ops that work on the same rows, such as the passes of a norm, share
    one work op and keep their intermediates in scratch tiles. Pads and slices
    are read in place. Small work is marked `serial`, and work on constants
    `constant`. Sizes that must agree are checked with `cf.assert`.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_RESIDUAL_PASSES_TD
