//===- TransformOps.td - Scripting Braid -------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMOPS_TRANSFORMOPS_TD
#define BRAID_TRANSFORMOPS_TRANSFORMOPS_TD

include "braid/Dialect/BraidAttrs.td"
include "mlir/Dialect/Transform/IR/TransformDialect.td"
include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Braid_TransformOp<string mnemonic, list<Trait> traits>
    : Op<Transform_Dialect, "braid." # mnemonic,
         traits # [DeclareOpInterfaceMethods<TransformOpInterface>]> {
  let cppNamespace = "::braid::transform";
}

class Braid_ConsumingOp<string mnemonic> : Braid_TransformOp<mnemonic,
    [FunctionalStyleTransformOpTrait, MemoryEffectsOpInterface]>;

def Braid_FormChainsOp : Braid_ConsumingOp<"form_chains"> {
  let summary = "Forms the chains of functions";
  let description = [{
    Runs `braid-form-chains` on each target, a function or a module. That may
    rewrite any op inside, so the handle is consumed. The results are the targets
    again, and their chains in order.

    ```mlir
    %same, %chains = transform.braid.form_chains %function
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    ```
  }];
  let arguments = (ins TransformHandleTypeInterface:$target);
  let results = (outs TransformHandleTypeInterface:$transformed,
                      TransformHandleTypeInterface:$chains);
  let assemblyFormat = "$target attr-dict `:` functional-type(operands, results)";
}

def Braid_ScheduleOp : Braid_ConsumingOp<"schedule"> {
  let summary = "Gives chains a schedule";
  let description = [{
    Checks the schedule after `with` against each chain, and attaches it. If it
    is illegal for one, the failure is silenceable and that chain is unchanged.
    Without `with`, does what `braid-plan` does, which may cut a chain into
    several. Consumes the handle, and gives the scheduled chains.

    ```mlir
    %scheduled = transform.braid.schedule %chains
        with <parallel = [m = 64], products = [<lanes = n, rows = m>]>
        : (!transform.any_op) -> !transform.any_op
    ```
  }];
  let arguments = (ins TransformHandleTypeInterface:$target,
                       OptionalAttr<Braid_ScheduleAttr>:$schedule);
  let results = (outs TransformHandleTypeInterface:$scheduled);
  let assemblyFormat = [{
    $target (`with` $schedule^)? attr-dict `:` functional-type(operands, results)
  }];
}

def Braid_SetProviderOp : Braid_TransformOp<"set_provider",
    [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Picks who implements the micro kernels of chains";
  let description = [{
    Sets the `provider` of each contraction in each chain's schedule, or of the
    one that `product` numbers, from 0. The failure is silenceable if a chain has
    no schedule or no such contraction. The handle stays valid.

    ```mlir
    transform.braid.set_provider #braid.vector<rows = 6, vectors = 2> for %scheduled
        product = 1 : !transform.any_op
    ```
  }];
  let arguments = (ins TransformHandleTypeInterface:$target, AnyAttr:$provider,
                       OptionalAttr<ConfinedAttr<I64Attr, [IntNonNegative]>>:$product);
  let assemblyFormat = [{
    $provider `for` $target (`product` `=` $product^)? attr-dict `:` type($target)
  }];
  let hasVerifier = 1;
}

def Braid_TileOp : Braid_ConsumingOp<"tile"> {
  let summary = "Carries out the schedule of chains";
  let description = [{
    Does what `braid-tile` does. Consumes the handle, and gives the `braid.work`
    ops in order: a chain may have others beside its main one, to pack an operand
    or to merge partial sums. The failure is silenceable if a chain has no legal
    schedule.

    ```mlir
    %work = transform.braid.tile %scheduled : (!transform.any_op) -> !transform.any_op
    ```
  }];
  let arguments = (ins TransformHandleTypeInterface:$target);
  let results = (outs TransformHandleTypeInterface:$work);
  let assemblyFormat = "$target attr-dict `:` functional-type(operands, results)";
}

#endif // BRAID_TRANSFORMOPS_TRANSFORMOPS_TD
