//===- Passes.td - Conversion passes -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_CONVERSION_PASSES_TD
#define BRAID_CONVERSION_PASSES_TD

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

def BraidOrderLoops : Pass<"braid-order-loops"> {
  let summary = "Gives each linalg reduction a contiguous innermost loop";
  let description = [{
    For ops that are lowered to plain loops, so that LLVM can vectorise them.
    Where the contiguous loop is a sum, it may be reordered.
  }];
}

def BraidWorkToLoops : Pass<"braid-work-to-loops"> {
  let summary = "Turns work ops into parallel loops";
  let description = [{
    Tensors become memrefs and back through the bufferization dialect, so no
    signature changes and upstream's bufferisation can do the rest.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"
  ];
}

def BraidMarkEntries : Pass<"braid-mark-entries", "::mlir::ModuleOp"> {
  let summary = "Records which arguments each public function may write";
  let description = [{
    Tensor arguments become read-only. A memref argument that the function
    writes is marked `braid.written`, and becomes an output of its entry point.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::bufferization::BufferizationDialect"
  ];
}

def BraidHoistConstants : Pass<"braid-hoist-constants", "::mlir::ModuleOp"> {
  let summary = "Moves constant work ops to a function that runs once";
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect", "::mlir::func::FuncDialect",
    "::mlir::memref::MemRefDialect"
  ];
}

def BraidBufferize : Pass<"braid-bufferize", "::mlir::ModuleOp"> {
  let summary = "One-shot bufferisation, with short-lived dense buffers";
  let description = [{
    Gives each use of an empty or filled tensor a buffer of its own, and frees
    each buffer after its last use.
  }];
  let dependentDialects = [
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def BraidToRuntime : Pass<"braid-to-runtime", "::mlir::ModuleOp"> {
  let summary = "Expresses entries, work ops and memory as runtime calls";
  let description = [{
    Each public function `f` becomes the C functions `braid_f` and
    `braid_f_sizes`, and the constant `braid_f_abi`. One with few operands, all
    of static size, also gets `braid_f_unchecked`. Work ops are outlined, equal
    ones to one function. Allocations draw on the call's scratch, and a failed
    `cf.assert` becomes the call's status.
  }];
  let options = [
    Option<"prefix", "prefix", "std::string", "\"braid_\"",
           "What the names of the C functions start with">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::func::FuncDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

def BraidDefineArithmetic : Pass<"braid-define-arithmetic"> {
  let summary = "Gives a value to the arithmetic for which LLVM has none";
  let description = [{
    A float becomes the nearest integer of the type if it is out of range, and
    zero if it is NaN. A shift by the width or more moves all bits out, and the
    remainder by -1 is zero. Floats of eight bits or fewer are
    converted by integer ops and computed in f32. `math.clampf` and
    `math.isnormal`, which upstream does not lower, become comparisons.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def BraidKernelsToPtx : Pass<"braid-kernels-to-ptx", "::mlir::ModuleOp"> {
  let summary = "Compiles a GPU's kernels, and embeds them in the host's code";
  let description = [{
    For a GPU, `braid-to-runtime` leaves the kernels in the nested module
    `@braid.kernels`, in the nvvm dialect. This replaces that module by its PTX.
    It expands math functions itself, so no part of the CUDA toolkit is needed.
  }];
}

def BraidLegalize : Pass<"braid-legalize"> {
  let summary = "Expands what upstream lowers to LLVM slowly or inexactly";
  let description = [{
    That is strided copies, math on vectors, bf16 arithmetic, scalar `maxnumf`
    and `minnumf`, whose reductions LLVM 22 vectorises wrongly, and the math
    functions that have no accurate LLVM intrinsic. Those and integer powers
    become calls, so a run on one function leaves them to the host.
  }];
}

def BraidFinishLlvm : Pass<"braid-finish-llvm", "::mlir::ModuleOp"> {
  let summary = "Readies a module in the LLVM dialect for any code generator";
  let description = [{
    Reports an op that was not lowered, or that the target cannot run. Gives
    each function the target's CPU and features, and puts a check of the running
    CPU before each entry point. A boolean in memory is true if its byte is not
    zero.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // BRAID_CONVERSION_PASSES_TD
