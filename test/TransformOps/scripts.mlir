// DEFINE: %{target} = --braid-attach-target=target=haswell
// DEFINE: %{script} = braid-opt %S/Inputs/payload.mlir %{target} \
// DEFINE:   --transform-preload-library=transform-library-paths=%s --transform-interpreter=entry-point
// DEFINE: %{says} = 2>&1 | FileCheck %s --check-prefix

!op = !transform.any_op
#fused = #braid.schedule<parallel = [m = 16], products = [<lanes = l, rows = m>, <lanes = n, rows = m>]>
#illegal = #braid.schedule<parallel = [k = 4], products = [<lanes = l, rows = m>, <lanes = n, rows = m>]>

module attributes {transform.with_named_sequence} {
  transform.named_sequence @form(%module: !op {transform.readonly}) -> !op {
    %function = transform.structured.match attributes {sym_name = "chosen"} in %module : (!op) -> !op
    %same, %chains = transform.braid.form_chains %function : (!op) -> (!op, !op)
    transform.yield %chains : !op
  }

  // Without a schedule, the ops do what the passes do, to the chosen function alone.
  // RUN: %{script}=planned -o %t.scripted
  // RUN: FileCheck %s --check-prefix=PLANNED < %t.scripted
  // PLANNED: braid.work{{.*}}
  // PLANNED: } {tiled}
  // PLANNED-LABEL: @other
  // PLANNED-NEXT: linalg.matmul
  transform.named_sequence @planned(%module: !op {transform.readonly}) {
    %chains = transform.include @form failures(propagate) (%module) : (!op) -> !op
    %scheduled = transform.braid.schedule %chains : (!op) -> !transform.op<"braid.chain">
    %work = transform.braid.tile %scheduled : (!transform.op<"braid.chain">) -> !transform.op<"braid.work">
    transform.annotate %work "tiled" : !transform.op<"braid.work">
    transform.yield
  }

  // RUN: %{script}=one_provider %{says}=PROVIDER
  // PROVIDER: products = [<lanes = l, rows = m>, <lanes = n, rows = m, provider = #braid.linalg>]
  transform.named_sequence @one_provider(%module: !op {transform.readonly}) {
    %chains = transform.include @form failures(propagate) (%module) : (!op) -> !op
    %scheduled = transform.braid.schedule %chains with #fused : (!op) -> !op
    transform.braid.set_provider #braid.linalg for %scheduled product = 1 : !op
    transform.yield
  }

  // RUN: not %{script}=illegal %{says}=ILLEGAL
  // ILLEGAL: payload.mlir:{{.*}} error: {{.*}}'k'
  // ILLEGAL: payload.mlir:{{.*}} note:
  transform.named_sequence @illegal(%module: !op {transform.readonly}) {
    %chains = transform.include @form failures(propagate) (%module) : (!op) -> !op
    %scheduled = transform.braid.schedule %chains with #illegal : (!op) -> !op
    transform.yield
  }

  // RUN: %{script}=silenced %{says}=SILENCED --implicit-check-not=error
  // SILENCED: braid.chain -> tensor
  transform.named_sequence @silenced(%module: !op {transform.readonly}) {
    transform.include @illegal failures(suppress) (%module) : (!op) -> ()
    transform.yield
  }

  // RUN: not %{script}=unscheduled %{says}=UNSCHEDULED
  // UNSCHEDULED: error: the chain has no schedule; apply transform.braid.schedule first
  transform.named_sequence @unscheduled(%module: !op {transform.readonly}) {
    %chains = transform.include @form failures(propagate) (%module) : (!op) -> !op
    %work = transform.braid.tile %chains : (!op) -> !op
    transform.yield
  }

  // RUN: not %{script}=no_product %{says}=PRODUCT
  // PRODUCT: error: there is no product 2; the chain has 2
  transform.named_sequence @no_product(%module: !op {transform.readonly}) {
    %chains = transform.include @form failures(propagate) (%module) : (!op) -> !op
    %scheduled = transform.braid.schedule %chains with #fused : (!op) -> !op
    transform.braid.set_provider #braid.linalg for %scheduled product = 2 : !op
    transform.yield
  }

  // RUN: not %{script}=no_chain %{says}=CHAIN
  // CHAIN: error: expected a braid.chain, not linalg.matmul
  transform.named_sequence @no_chain(%module: !op {transform.readonly}) {
    %products = transform.structured.match ops{["linalg.matmul"]} in %module : (!op) -> !op
    %scheduled = transform.braid.schedule %products : (!op) -> !op
    transform.yield
  }

  // RUN: not %{script}=no_function %{says}=FUNCTION
  // FUNCTION: error: expected a function or a module, not linalg.matmul
  transform.named_sequence @no_function(%module: !op {transform.readonly}) {
    %products = transform.structured.match ops{["linalg.matmul"]} in %module : (!op) -> !op
    %same, %chains = transform.braid.form_chains %products : (!op) -> (!op, !op)
    transform.yield
  }
}

// REDEFINE: %{target} =
// RUN: not %{script}=planned %{says}=TARGET
// TARGET: error: the module does not describe its target

// RUN: sed 's/#braid.linalg for/"fast" for/' %s | not braid-opt %{says}=VERIFY
// VERIFY: error: 'transform.braid.set_provider' op "fast" is not a micro kernel provider
