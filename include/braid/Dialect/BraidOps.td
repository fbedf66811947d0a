//===- BraidOps.td - Chains and work items -----------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_BRAIDOPS_TD
#define BRAID_DIALECT_BRAIDOPS_TD

include "braid/Dialect/BraidAttrs.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Braid_ChainOp : Braid_Op<"chain", [
    RecursiveMemoryEffects, NoRegionArguments,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Stages that are computed together, block by block";
  let description = [{
    Holds `linalg.generic` ops, softmaxes and pads on tensors, which use outside
    values directly. Its meaning is that of its body. The first results come
    from the last stage; any others are intermediates with outside users.

    `loops` names the iterators of each contraction, or of each stage, and
    `schedule` refers to those names. A schedule that is present is checked and obeyed.

    ```mlir
    %e = braid.chain -> tensor<512x64xf32> {
      %c = linalg.generic ... ins(%a, %b : ...) outs(%zero : ...)
      %p = braid.softmax %c dimension = 1 : tensor<512x256xf32> -> tensor<512x256xf32>
      %0 = linalg.generic ... ins(%p, %d : ...) outs(%zero2 : ...)
      braid.yield %0 : tensor<512x64xf32>
    }
    ```
  }];
  let arguments = (ins
    OptionalAttr<TypedArrayAttrBase<StrArrayAttr, "lists of loop names">>:$loops,
    OptionalAttr<Braid_ScheduleAttr>:$schedule);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`loops` `=` $loops^)? (`schedule` `=` qualified($schedule)^)?
    attr-dict `->` type($results) $region
  }];
  let builders = [
    OpBuilder<(ins "::mlir::TypeRange":$types), [{
      $_state.addTypes(types);
      $_state.addRegion()->emplaceBlock();
    }]>
  ];
  let hasRegionVerifier = 1;
}

def Braid_SoftmaxOp : Braid_Op<"softmax", [Pure, SameOperandsAndResultShape,
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                              ["reifyResultShapes"]>]> {
  let summary = "Normalised exponentials along one dimension";
  let description = [{
    Computes `exp(x - max x) / sum exp(x - max x)` in f32, or in f64 if either
    type is, and rounds to the result's type. A row that is all -inf gives NaN,
    or zeros with `zero_masked_rows`.
  }];
  let arguments = (ins RankedTensorOf<[AnyFloat]>:$input, I64Attr:$dimension,
                       UnitAttr:$zero_masked_rows);
  let results = (outs RankedTensorOf<[AnyFloat]>:$result);
  let assemblyFormat = [{
    $input `dimension` `=` $dimension (`zero_masked_rows` $zero_masked_rows^)?
    attr-dict `:` type($input) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Braid_WorkOp : Braid_Op<"work", [
    AttrSizedOperandSegments, DestinationStyleOpInterface,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                              ["reifyResultShapes"]>,
    SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Independent work items";
  let description = [{
    Runs its body once for each item, in any order and on any thread. The body
    receives the item's number, then each operand as a memref, and touches no
    other memory but its `braid.scratch`. What no item writes of an output is
    undefined; items never read what it held before.

    `serial` keeps the items on the calling thread. `constant` promises that the
    op depends on constants alone, so it may run once and keep its result.
    `heaviest_first` says that items get lighter as their numbers grow, so
    threads should take them in that order.

    ```mlir
    %r = braid.work items(%n) ins(%a : tensor<?xf32>) outs(%e : tensor<?xf32>) {
    ^bb0(%item: index, %in: memref<?xf32>, %out: memref<?xf32>):
      ...
    } -> tensor<?xf32>
    ```
  }];
  let arguments = (ins Index:$items,
                       Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$inputs,
                       Variadic<AnyTypeOf<[AnyRankedTensor, AnyMemRef]>>:$outputs,
                       UnitAttr:$serial, UnitAttr:$constant,
                       UnitAttr:$heaviest_first);
  let results = (outs Variadic<AnyRankedTensor>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `items` `(` $items `)` (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    `outs` `(` $outputs `:` type($outputs) `)`
    oilist(`serial` $serial | `constant` $constant
           | `heaviest_first` $heaviest_first)
    $region attr-dict (`->` type($results)^)?
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Value":$items, "::mlir::ValueRange":$inputs,
                   "::mlir::ValueRange":$outputs)>
  ];
  let extraClassDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() { return getOutputsMutable(); }
    ::mlir::BlockArgument getItem() { return getBody()->getArgument(0); }
    /// The memrefs that stand for the inputs, then for the outputs.
    ::mlir::Block::BlockArgListType getBuffers() {
      return getBody()->getArguments().drop_front();
    }
  }];
  let hasRegionVerifier = 1;
}

def Braid_ScratchOp : Braid_Op<"scratch", [HasParent<"WorkOp">]> {
  let summary = "A buffer that each worker has its own copy of";
  let description = [{
    Its contents are undefined at the start of an item, and it is aligned to 64
    bytes. Its sizes are the same for all items.
  }];
  let arguments = (ins Variadic<Index>:$dynamicSizes);
  let results = (outs Res<AnyMemRef, "", [MemAlloc]>:$result);
  let assemblyFormat = "`(` $dynamicSizes `)` attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Braid_AssertOp : Braid_Op<"assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "An assertion whose message holds numbers";
  let description = [{
    Like `cf.assert`, with each `{}` in the message replaced by one of up to
    four `values`.

    ```mlir
    braid.assert %ok, "offset {} is {}" (%i, %offset)
    ```
  }];
  let arguments = (ins I1:$condition, StrAttr:$message,
                       Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message `(` $values `)` attr-dict";
  let extraClassDeclaration = [{
    static constexpr size_t kMostValues = 4;
  }];
  let hasVerifier = 1;
}

def Braid_YieldOp : Braid_Op<"yield", [Pure, Terminator,
    ParentOneOf<["ChainOp", "WorkOp", "GemmOp", "MapOp", "ReduceOp",
                 "RaggedMapOp"]>]> {
  let summary = "Ends the region of a braid op";
  let arguments = (ins Variadic<AnyType>:$values);
  let builders = [OpBuilder<(ins), [{ /* Yields nothing. */ }]>];
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

#endif // BRAID_DIALECT_BRAIDOPS_TD
