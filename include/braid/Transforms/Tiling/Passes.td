//===- Passes.td - Tiling passes ---------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_TILING_PASSES_TD
#define BRAID_TRANSFORMS_TILING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidTile : Pass<"braid-tile"> {
  let summary = "Carries out each chain's schedule";
  let description = [{
    Replaces each chain that has a schedule by `braid.work` ops: loops around
    `braid.ukernel` ops, with intermediates in scratch tiles. They are the very
    steps that the planner has priced. A softmax becomes online, and blocks that
    its mask provably empties are skipped. Sizes that must agree are checked
    with `cf.assert`.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect"
  ];
}

#endif // BRAID_TRANSFORMS_TILING_PASSES_TD
