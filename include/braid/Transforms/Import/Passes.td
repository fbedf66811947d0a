//===- Passes.td - Import passes ---------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_IMPORT_PASSES_TD
#define BRAID_TRANSFORMS_IMPORT_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidPrepare : Pass<"braid-prepare", "::mlir::ModuleOp"> {
  let summary = "Brings a frontend's module to plain linalg";
  let description = [{
    Lowers TOSA with upstream's passes, inlines calls, turns immutable
    `ml_program` globals into constants, and drops the private symbols that are
    left unused. Gathers, scatters, Winograd's transforms and the other tensor
    ops that upstream cannot bufferise become generics and loops. It refuses a
    tensor or buffer whose static size no machine could address.
  }];
}

def BraidCheckSizes : Pass<"braid-check-sizes"> {
  let summary = "Asserts that sizes, indices and divisors are valid";
  let description = [{
    Upstream leaves an op undefined if its operands' sizes disagree, if an index
    or a slice lies outside its operand, or if it divides an integer by zero.
    This pass proves that none of these happens, or else puts a `cf.assert`
    before the op. An index that moves by a fixed stride is checked once, before
    its loops. The checks read the sizes of the function's arguments, so they add
    no use of an intermediate.
  }];
  let dependentDialects = [
    "::mlir::affine::AffineDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::vector::VectorDialect"
  ];
}

def BraidRaiseContractions : Pass<"braid-raise-contractions"> {
  let summary = "Puts contractions on memrefs in reach of the planner";
  let description = [{
    A float contraction or convolution on memrefs becomes the same op on
    tensors, whose result is copied to its destination.
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def BraidDecompose : Pass<"braid-decompose"> {
  let summary = "Replaces chains and composite ops by plain linalg";
  let description = [{
    Inlines chains, and decomposes `braid.softmax`, `linalg.softmax`,
    `linalg.pack` and `linalg.unpack`, which upstream's lowering to loops skips.
  }];
  let options = [
    Option<"keepChains", "keep-chains", "bool", "false",
           "Leave chains, and what they hold, as they are">
  ];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def BraidWidenAccumulators : Pass<"braid-widen-accumulators"> {
  let summary = "Makes f16 and bf16 reductions accumulate in f32";
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect"
  ];
}

def BraidGeneralize : Pass<"braid-generalize"> {
  let summary = "Spells the ops around contractions as generics over shared loops";
  let description = [{
    Inlines helper functions, and turns `linalg.softmax` into `braid.softmax`.
    In a function with a contraction, named ops become generics without
    dimensions of size 1, dynamic sizes that are provably equal become one
    value, and a reshape between two ops splits their loops.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def BraidRecognizeSoftmax : Pass<"braid-recognize-softmax"> {
  let summary = "Finds each softmax, however its pointwise ops were grouped";
  let description = [{
    In a function with a contraction, splits pointwise work into generics of one
    scalar op, replaces those of a softmax by `braid.softmax`, and fuses the
    others again. Transposes and broadcasts fold into the maps of their readers,
    and contractions start from zero and accumulate in f32 or f64.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::affine::AffineDialect",
    "::mlir::arith::ArithDialect", "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // BRAID_TRANSFORMS_IMPORT_PASSES_TD
