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

def BraidPackBytes : Pass<"braid-pack-bytes"> {
  let summary = "Makes products of 8-bit integers ones of words";
  let description = [{
    A sum in i32 of products of widened integers of at most 8 bits, each less a
    zero point or not, becomes a product of words that hold four steps. Sums of
    rows and of columns correct it exactly. On a GPU the pass does nothing.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

def BraidFuseDecodings : Pass<"braid-fuse-decodings"> {
  let summary = "Makes the decoding of narrow weights one op";
  let description = [{
    Where pointwise ops compute a product's operand from numbers of at most 8
    bits, they become one op for that product alone. It then joins the product's
    chain, and is never stored whole. On a GPU the pass does nothing.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

def BraidFoldScales : Pass<"braid-fold-scales"> {
  let summary = "Folds batch norms and scales into constant weights";
  let description = [{
    What only scales and shifts each channel of a product of f32 becomes one
    addition, and the weights are replaced by scaled ones. The module must hold
    the values, and no scale or scaled weight may be infinite, NaN or near the
    limits of f32.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

def BraidMergeProducts : Pass<"braid-merge-products"> {
  let summary = "Merges products of one input with constant weights";
  let description = [{
    Up to four such products, as for Q, K and V, become one whose result is read
    in slices. They must have like epilogues. Products that could share a chain
    with their reader, as in a gated MLP, stay apart. On a GPU the pass does
    nothing.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_GRAPH_PASSES_TD
