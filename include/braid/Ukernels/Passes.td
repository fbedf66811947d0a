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
    One that has none from its schedule or its linalg op gets `#braid.vector`.
  }];
  let options = [
    Option<"provider", "provider", "std::string", "",
           "Give every op this provider: vector, linalg, call:FUNCTION or any "
           "provider's attribute">
  ];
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
           "Allow the target's LLVM intrinsics, which bf16 dot products need">,
    Option<"onlyAsserting", "only-asserting", "bool", "false",
           "Leave the ops that hold no assertion">
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // BRAID_UKERNELS_PASSES_TD
