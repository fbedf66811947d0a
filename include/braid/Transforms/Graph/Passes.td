//===- Passes.td - Passes on the graph of ops --------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_GRAPH_PASSES_TD
#define BRAID_TRANSFORMS_GRAPH_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidChooseLayouts : Pass<"braid-choose-layouts"> {
  let summary = "Has each op write the layout that its readers want";
  let description = [{
    A generic that is only transposed writes the transposed order itself.
    Tensors between convolutions get their channels innermost.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_GRAPH_PASSES_TD
