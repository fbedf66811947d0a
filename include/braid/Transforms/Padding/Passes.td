//===- Passes.td - Passes on padded batches ----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PADDING_PASSES_TD
#define BRAID_TRANSFORMS_PADDING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidUnpad : Pass<"braid-unpad"> {
  let summary = "Turns a padded batch with a mask into ragged ops";
  let description = [{
    Finds the mask that hides keys from a softmax, and runs each op whose padded
    positions nobody needs on the kept ones alone. Where it cannot prove that of
    any attention, it leaves the IR alone, and a remark names the op at fault.

    `braid.skip_padding` on a function makes the padded positions of its results
    zeros, and lets a score of -1000 or less count as hidden. As an
    `array<i64>`, it lists the results that it applies to. On a GPU the pass
    does nothing.
  }];
  let options = [
    Option<"skipPadding", "skip-padding", "bool", "false",
           "As if each public function had `braid.skip_padding`">,
    Option<"prepared", "prepared", "bool", "false",
           "The IR comes from `--braid-recognize-softmax`; only functions "
           "that skip padding get remarks">
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_PADDING_PASSES_TD
