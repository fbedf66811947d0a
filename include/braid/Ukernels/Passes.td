//===- Passes.td - Micro kernel passes ---------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_UKERNELS_PASSES_TD
#define BRAID_UKERNELS_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidSelectUkernels : Pass<"braid-select-ukernels"> {
  let summary = "Turns the block operations of work items into micro kernels";
  let description = [{
    A block contraction becomes `braid.ukernel.gemm`, together with the fill or
    rescaling before it and a cheap pointwise stage after it. Copies become
    `braid.ukernel.pack`, and other pointwise blocks `braid.ukernel.map`.
  }];
  let dependentDialects = ["::braid::BraidDialect"];
}

def BraidExpandUkernels : Pass<"braid-expand-ukernels"> {
  let summary = "Has each micro kernel's provider implement it";
  let description = [{
    What a provider declines goes to `#braid.vector`, and from there to
    `#braid.linalg`.
  }];
  let options = [
    Option<"provider", "provider", "std::string", "",
           "Use this provider for every op: vector, linalg, call:FUNCTION or "
           "any provider's attribute">,
    Option<"intrinsics", "intrinsics", "bool", "false",
           "Allow the target's LLVM intrinsics, which bf16 dot products need">
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // BRAID_UKERNELS_PASSES_TD
