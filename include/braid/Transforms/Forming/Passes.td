//===- Passes.td - Forming passes --------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_FORMING_PASSES_TD
#define BRAID_TRANSFORMS_FORMING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidChooseWinograd : Pass<"braid-choose-winograd"> {
  let summary = "Gives 3x3 convolutions Winograd's algorithm where it gains";
  let description = [{
    A convolution of f32 with a constant filter and a stride of 1 becomes a chain
    of an input transform, a batched product and an output transform, if the
    model of the CPU expects that to be faster. A result that is not finite is
    summed again directly. `braid.winograd = true` or `false` on the function or
    the module overrules the model. On a GPU the pass does nothing.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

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

def BraidGroupStages : Pass<"braid-group-stages"> {
  let summary = "Wraps the generics outside chains in chains without a product";
  let description = [{
    Generics that work on the same rows, such as the passes of a norm, share a
    chain. Work on constants alone stays apart. A slice or a pad gets a copying
    stage only for the users that cannot read it in place. On a GPU the pass
    does nothing.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_FORMING_PASSES_TD
