//===- Passes.td - Conversion passes -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_CONVERSION_PASSES_TD
#define BRAID_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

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
    signature changes and upstream's bufferisation can do the rest. Work that
    needs scratch runs on as many workers as the target has threads. They share
    one allocation, and take their items from an atomic counter.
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

    A tensor with `braid.tied` may be overwritten. One with `braid.strided`
    becomes a slice of a larger one. Tensors of integers lose their sign, and
    take at least a byte for each element.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect", "::mlir::tensor::TensorDialect"
  ];
}

def BraidCreateEntries : Pass<"braid-create-entries", "::mlir::ModuleOp"> {
  let summary = "Expresses entries, work ops and memory as runtime calls";
  let description = [{
    Each public function `f` becomes the C functions `braid_f` and
    `braid_f_sizes`, and the constant `braid_f_abi`. One with few operands, all
    of static size, also gets `braid_f_unchecked`. Work ops are outlined, equal
    ones to one function. Allocations draw on the call's scratch.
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

def BraidLowerAssertions : Pass<"braid-lower-assertions", "::mlir::ModuleOp"> {
  let summary = "Makes a failed assertion the status of the call";
  let description = [{
    The message gains the assertion's location, and the sizes that it compared.
  }];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"
  ];
}

def BraidSplitBlocks : Pass<"braid-split-blocks", "::mlir::ModuleOp"> {
  let summary = "Cuts very long blocks into functions, for LLVM's sake";
  let description = [{
    LLVM's time and memory grow with the square of a function's length. This
    pass also hides all symbols but the entry points from the linker.
  }];
  let dependentDialects = [
    "::mlir::func::FuncDialect", "::mlir::LLVM::LLVMDialect"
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
    For a GPU, `braid-create-entries` leaves the kernels in the nested module
    `@braid.kernels`, in the nvvm dialect. This replaces that module by its PTX.
    It expands math functions itself, so no part of the CUDA toolkit is needed.
  }];
}

def BraidWorkToGpu : Pass<"braid-work-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Turns a GPU's work ops into kernels of the gpu dialect";
  let description = [{
    Bufferises the module, and leaves a `gpu.module` of nvvm code and a
    `gpu.launch_func` for each work op. Public functions keep their types,
    through the bufferization dialect. Their operands must be dense, aligned to
    16 bytes and in the GPU's memory; their results come from `gpu.alloc`.
  }];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::gpu::GPUDialect",
    "::mlir::scf::SCFDialect"
  ];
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
    zero. For x86, it marks the loads and broadcasts of register tiles so that
    LLVM spills none.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

#endif // BRAID_CONVERSION_PASSES_TD
