//===- Passes.td - Forming passes --------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_FORMING_PASSES_TD
#define BRAID_TRANSFORMS_FORMING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidFormChains : Pass<"braid-form-chains"> {
  let summary = "Wraps contractions and what lies between them in chains";
  let description = [{
    Brings the linalg ops on tensors into one spelling: transposes, broadcasts
    and head repeats fold into indexing maps, reshapes split loops, each softmax
    becomes `braid.softmax`, and neighbouring pointwise ops are fused. It then
    wraps the contractions in chains that are as long as they can be; where to
    cut them is for `braid-plan` to decide.

    A contraction that no chain can hold is left as it is, with a remark that
    says why. A function with nothing to put in a chain is not canonicalised.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_FORMING_PASSES_TD
