//===- Passes.td - Forming passes --------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_FORMING_PASSES_TD
#define BRAID_TRANSFORMS_FORMING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidGroupProducts : Pass<"braid-group-products"> {
  let summary = "Wraps contractions and what lies between them in chains";
  let description = [{
    The chains are as long as they can be; where to cut them is for `braid-plan`
    to decide. A contraction that no chain can hold is left as it is, with a
    remark that says why.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_FORMING_PASSES_TD
