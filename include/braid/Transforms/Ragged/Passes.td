//===- Passes.td - Passes on ragged ops --------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_RAGGED_PASSES_TD
#define BRAID_TRANSFORMS_RAGGED_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidFuseRows : Pass<"braid-fuse-rows"> {
  let summary = "Runs work on single rows once over all segments";
  let description = [{
    Moves out of each `braid.ragged.map` what does not depend on the segment,
    and the contractions that treat each row on its own, with the ops around
    them. Those then run once, on the rows of all segments together. Sizes that
    come from the same offsets become one value.
  }];
  let dependentDialects = ["::braid::BraidDialect"];
}

def BraidGatherPages : Pass<"braid-gather-pages"> {
  let summary = "Has each map gather its rows from pages";
  let description = [{
    Checks the table of each `braid.ragged.from_pages`. A map then takes only
    the lengths, and gathers the rows in its body. On a CPU, that gather joins
    the chain of the product that reads it, and is never stored.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def BraidLowerRagged : Pass<"braid-lower-ragged"> {
  let summary = "Replaces ragged values by tensors and tables";
  let description = [{
    Checks each layout, and builds its tables once. Each `braid.work` in a tiled
    map becomes one over all segments, the heaviest first. Any other map becomes
    a loop over slices. A ragged value that a function, loop or branch passes on
    becomes the results of `braid.ragged.to_flat`.
  }];
  let options = [
    Option<"flatten", "flatten", "bool", "true",
           "If false, every map becomes a loop over slices">
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

#endif // BRAID_TRANSFORMS_RAGGED_PASSES_TD
