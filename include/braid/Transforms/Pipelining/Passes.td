//===- Passes.td - Pipelining a GPU's copies ---------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PIPELINING_PASSES_TD
#define BRAID_TRANSFORMS_PIPELINING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidPipelineCopies : Pass<"braid-pipeline-copies"> {
  let summary = "Has a GPU fetch tiles ahead, and gives its warps their roles";
  let description = [{
    Takes each `braid.work` that has a `#braid.pipeline`. Its shared tiles get
    their places, and those that are fetched become rings. Either all threads
    start the fetches of a later step, or a warp of its own drives the copy
    engine; products then stay under way while other work goes on. Barriers
    stand between all other writes and reads of a tile. The micro kernels
    remain.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::scf::SCFDialect"
  ];
}

#endif // BRAID_TRANSFORMS_PIPELINING_PASSES_TD
