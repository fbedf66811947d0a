//===- Passes.td - Micro kernel passes ---------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_UKERNELS_PASSES_TD
#define BRAID_UKERNELS_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidSelectUkernels : Pass<"braid-select-ukernels"> {
  let summary = "Gives each micro kernel a provider";
  let description = [{
    One that has none from its schedule or its linalg op gets `#braid.vector`,
    or on a GPU `#braid.fma`. A provider for the other kind of target is given
    to none.
  }];
  let options = [
    Option<"provider", "provider", "std::string", "",
           "Give every op this provider: vector, linalg, call:FUNCTION, wgmma, "
           "mma, fma or any provider's attribute">
  ];
  let dependentDialects = ["::braid::BraidDialect"];
}

def BraidExpandUkernels : Pass<"braid-expand-ukernels"> {
  let summary = "Has each micro kernel's provider implement it";
  let description = [{
    What a provider declines goes to `#braid.vector`, and from there to
    `#braid.linalg`. On a GPU it goes to `#braid.mma`, and from there to
    `#braid.fma`; copies that are not pipelined yet are pipelined first.
  }];
  let options = [
    Option<"provider", "provider", "std::string", "",
           "Use this provider for every op: vector, linalg, call:FUNCTION or "
           "any provider's attribute">,
    Option<"intrinsics", "intrinsics", "bool", "false",
           "Allow the target's LLVM intrinsics, which bf16 dot products need">,
    Option<"onlyAsserting", "only-asserting", "bool", "false",
           "Leave a CPU's ops that hold no assertion">,
    Option<"onlyGpu", "only-gpu", "bool", "false", "Leave all of a CPU's ops">
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // BRAID_UKERNELS_PASSES_TD
