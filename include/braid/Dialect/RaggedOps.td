//===- RaggedOps.td - Ragged tensors -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_RAGGEDOPS_TD
#define BRAID_DIALECT_RAGGEDOPS_TD

include "braid/Dialect/RaggedTypes.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Braid_RaggedOp<string mnemonic, list<Trait> traits = []>
    : Braid_Op<"ragged." # mnemonic, traits> {
  let hasVerifier = 1;
}

defvar IndexVector = 1DTensorOf<[I32, I64, Index]>;

class Braid_FromOp<string mnemonic, dag layout, string layoutFormat>
    : Braid_RaggedOp<"from_" # mnemonic, [Pure]> {
  let arguments = !con((ins AnyRankedTensor:$values), layout,
                       (ins OptionalAttr<DenseI64ArrayAttr>:$typical));
  let results = (outs Braid_RaggedType:$result);
  let assemblyFormat = "$values `,` " # layoutFormat # [{
    (`typical` `=` $typical^)? attr-dict `:` type(operands) `->`
    qualified(type($result))
  }];
}

class Braid_ToOp<string mnemonic, dag layout, string format,
                 list<Trait> traits = []>
    : Braid_RaggedOp<"to_" # mnemonic, traits # [Pure,
        DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                                  ["reifyResultShapes"]>]> {
  let arguments = !con((ins Braid_RaggedType:$ragged), layout,
                       (ins Variadic<Index>:$sizes));
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = format;
}

def Braid_FromOffsetsOp
    : Braid_FromOp<"offsets", (ins IndexVector:$offsets), "$offsets"> {
  let summary = "Cuts a tensor's rows into consecutive segments";
  let description = [{
    Segment `i` is `values[offsets[i] : offsets[i + 1]]`. The offsets must not
    decrease or leave the rows; they need not start at 0 or end at the last row.

    On this op and the other `from_` ops, `typical` gives the planner a usual
    size for each `?` of the segment type, or 0. It never changes the result.

    ```mlir
    %q = braid.ragged.from_offsets %values, %offsets typical = [128]
        : tensor<?x8x64xf32>, tensor<?xi32> -> !braid.ragged<?x8x64xf32>
    ```
  }];
}

def Braid_FromSpansOp
    : Braid_FromOp<"spans", (ins IndexVector:$starts, IndexVector:$lengths),
                   "$starts `,` $lengths"> {
  let summary = "Takes segments from anywhere among a tensor's rows";
  let description = [{
    Segment `i` is `values[starts[i] : starts[i] + lengths[i]]`. Spans may come
    in any order, leave gaps and overlap.
  }];
}

def Braid_FromPagesOp
    : Braid_FromOp<"pages", (ins RankedTensorOf<[I32, I64, Index]>:$table,
                                 IndexVector:$lengths,
                                 Optional<IndexVector>:$starts),
                   "$table `,` $lengths (`starts` $starts^)?"> {
  let summary = "Takes segments from the pages that a table lists";
  let description = [{
    `values` holds pages of `n` rows each. Segment `i` has `lengths[i]` rows, and
    its row `r` is `values[table[i, r / n], r % n]`, as in vLLM. With `starts`
    the table is a vector, as in FlashInfer, and that page is
    `table[starts[i] + r / n]`. Each entry that a length reaches is checked, and
    no other is read.

    ```mlir
    %k = braid.ragged.from_pages %pages, %table, %lengths
        : tensor<?x16x8x64xf32>, tensor<?x?xi32>, tensor<?xi32>
        -> !braid.ragged<?x8x64xf32>
    ```
  }];
}

def Braid_FromPaddedOp
    : Braid_FromOp<"padded", (ins Variadic<IndexVector>:$lengths), "$lengths"> {
  let summary = "Takes segments from a padded batch";
  let description = [{
    Segment `i` is the leading corner of `values[i]`. Each of `lengths` gives
    one `?` of the segment type, in order; any further `?` is taken whole. The
    padding is never read.
  }];
}

def Braid_FromFlatOp
    : Braid_FromOp<"flat", (ins Variadic<IndexVector>:$lengths), "$lengths"> {
  let summary = "Cuts a vector into segments of any shape";
  let description = [{
    The segments lie one after another in `values`, each in row-major order.
    Each `?` of the segment type has its own operand in `lengths`.

    ```mlir
    %scores = braid.ragged.from_flat %values, %lengths, %lengths
        : tensor<?xf32>, tensor<?xi32>, tensor<?xi32> -> !braid.ragged<8x?x?xf32>
    ```
  }];
}

def Braid_ToOffsetsOp : Braid_ToOp<"offsets", (ins IndexVector:$offsets), [{
    $ragged `,` $offsets (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    qualified(type($ragged)) `,` type($offsets) `->` type($result)
  }]> {
  let summary = "Lays segments out at given offsets";
  let description = [{
    The inverse of `from_offsets`. Each segment must have the length that the
    offsets give it. Rows outside the offsets are zero. `sizes` has a value for
    each `?` of the result.

    ```mlir
    %values = braid.ragged.to_offsets %o, %offsets sizes(%rows)
        : !braid.ragged<?x8x64xf32>, tensor<?xi32> -> tensor<?x8x64xf32>
    ```
  }];
}

def Braid_ToSpansOp : Braid_ToOp<"spans",
    (ins IndexVector:$starts, IndexVector:$lengths), [{
    $ragged `,` $starts `,` $lengths (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    qualified(type($ragged)) `,` type($starts) `,` type($lengths) `->`
    type($result)
  }]> {
  let summary = "Lays segments out in given spans";
  let description = [{
    The inverse of `from_spans`. The spans must not overlap, and rows outside
    them are zero. `sizes` has a value for each `?` of the result.
  }];
}

def Braid_ToPaddedOp : Braid_ToOp<"padded", (ins AnyType:$padding), [{
    $ragged `,` $padding (`sizes` `(` $sizes^ `)`)? attr-dict `:`
    qualified(type($ragged)) `,` type($padding) `->` type($result)
  }]> {
  let summary = "Pads segments to one shape";
  let description = [{
    The inverse of `from_padded`. Each segment must fit, and the scalar
    `padding` fills the rest. `sizes` has a value for each `?` of the result,
    whose first dimension counts the segments.
  }];
}

def Braid_ToFlatOp : Braid_RaggedOp<"to_flat", [Pure]> {
  let summary = "Packs segments into a vector";
  let description = [{
    The inverse of `from_flat`: gives the elements, and the lengths for each `?`
    of the segment type.
  }];
  let arguments = (ins Braid_RaggedType:$ragged);
  let results = (outs 1DTensorOf<[AnyType]>:$values,
                      Variadic<1DTensorOf<[I64]>>:$lengths);
  let assemblyFormat = [{
    $ragged attr-dict `:` qualified(type($ragged)) `->` type(results)
  }];
  let builders = [OpBuilder<(ins "::mlir::Value":$ragged)>];
}

def Braid_RaggedMapOp : Braid_RaggedOp<"map", [
    RecursiveMemoryEffects, SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs its body once for each segment";
  let description = [{
    The operands must have equally many segments. The body receives the
    segment's number, then that segment of each operand, and may use any value
    from outside. Segments run in any order.

    What the body yields makes up a ragged result, or is stacked along a new
    first dimension of a tensor result. Stacking pads with zeros to the largest
    segment.

    ```mlir
    %o = braid.ragged.map ins(%x : !braid.ragged<?x64xf32>) {
    ^bb0(%segment: index, %xi: tensor<?x64xf32>):
      ...
      braid.yield %oi : tensor<?x32xf32>
    } -> !braid.ragged<?x32xf32>
    ```
  }];
  let arguments = (ins Variadic<Braid_RaggedType>:$inputs);
  let results = (outs Variadic<AnyTypeOf<[Braid_RaggedType,
                                          AnyRankedTensor]>>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `ins` `(` $inputs `:` type($inputs) `)` $region attr-dict
    (`->` type($results)^)?
  }];
  let extraClassDeclaration = [{
    ::mlir::BlockArgument getSegment() { return getBody()->getArgument(0); }
    /// The tensors that stand for the inputs.
    ::mlir::Block::BlockArgListType getSlices() {
      return getBody()->getArguments().drop_front();
    }
    ::mlir::Operation *getYield() { return getBody()->getTerminator(); }
  }];
  let hasVerifier = 0;
  let hasRegionVerifier = 1;
}

#endif // BRAID_DIALECT_RAGGEDOPS_TD
