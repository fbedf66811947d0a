//===- Passes.td - Planning passes -------------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PLANNING_PASSES_TD
#define BRAID_TRANSFORMS_PLANNING_PASSES_TD

include "mlir/Pass/PassBase.td"

def BraidPlan : Pass<"braid-plan"> {
  let summary = "Gives each chain a schedule, and cuts it where fusing loses";
  let description = [{
    Attaches to each `braid.chain` the `#braid.schedule` that the model of the
    module's target expects to be fastest. A chain is first cut into several
    where fusing would be slower or is impossible, and stages that no
    contraction can take along become plain ops again. A chain without a
    contraction joins one beside it where that is faster. A chain that already
    has a schedule is checked and kept.

    Plans are `passed` remarks of the category `braid-plan`, and the reasons for
    not fusing are `missed` ones.
  }];
  let options = [
    Option<"explain", "explain", "bool", "false",
           "Print each plan and each reason for not fusing">,
    Option<"fuse", "fuse", "bool", "true",
           "Let a chain hold more than one contraction, and join chains">,
    Option<"fuseAll", "fuse-all", "bool", "false",
           "Fuse wherever that is legal, even if the model expects a loss">,
    Option<"provider", "provider", "std::string", "",
           "Plan for this provider, and write it into the schedules">,
    Option<"records", "records", "std::string", "",
           "A file from braid-tune, whose schedules replace the model's">,
    Option<"tf32", "tf32", "bool", "false",
           "On a GPU, round f32 factors to TF32 and use the tensor cores">,
    Option<"randomSeed", "random-seed", "uint64_t", "0",
           "For tests: unless 0, fuse all that can be and draw legal schedules "
           "at random">,
  ];
  let dependentDialects = [
    "::braid::BraidDialect", "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::scf::SCFDialect"
  ];
}

#endif // BRAID_TRANSFORMS_PLANNING_PASSES_TD
