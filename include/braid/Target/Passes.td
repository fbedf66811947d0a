//===- Passes.td - Target passes ---------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TARGET_PASSES_TD
#define BRAID_TARGET_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidAttachTarget : Pass<"braid-attach-target", "::mlir::ModuleOp"> {
  let summary = "Describes the target in the module's DLTI attributes";
  let description = [{
    Writes the `"CPU"` device of `dlti.target_system_spec`: LLVM's name for the
    CPU, the threads, and whatever differs from the typical machine of that
    name. Entries that the module already has are kept. Only `target=host` reads
    the machine that the pass runs on. The name of a GPU also adds a `"GPU"`
    device, for which all later passes then compile.
  }];
  let options = [
    Option<"target", "target", "std::string", "\"host\"",
           "host, an LLVM CPU name such as haswell or neoverse-n1, sm_80 or "
           "sm_90a">,
    Option<"threads", "threads", "unsigned", "0",
           "The threads to plan for; 0 means the target's own number">,
    Option<"needsGpu", "gpu", "bool", "false",
           "Refuse a CPU, and take sm_90a if no GPU is named">,
    Option<"everyKey", "every-key", "bool", "false",
           "Also write the entries that the name implies">
  ];
  let dependentDialects = ["::mlir::DLTIDialect"];
}

def BraidDetachTarget : Pass<"braid-detach-target", "::mlir::ModuleOp"> {
  let summary = "Removes what braid-attach-target wrote";
  let description = [{
    For a change of target, or for tools that do not load the DLTI dialect, such
    as `mlir-runner`. Other devices and keys that are not Braid's stay.
  }];
}

#endif // BRAID_TARGET_PASSES_TD
