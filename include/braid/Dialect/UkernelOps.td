//===- UkernelOps.td - Micro kernels -----------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_UKERNELOPS_TD
#define BRAID_DIALECT_UKERNELOPS_TD

include "braid/Dialect/BraidAttrs.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Braid_UkernelOp<string mnemonic, list<Trait> traits = []>
    : Braid_Op<"ukernel." # mnemonic, traits>;

defvar ReadBlock = Arg<AnyStridedMemRef, "", [MemRead]>;
defvar ReadBlocks = Arg<Variadic<AnyStridedMemRef>, "", [MemRead]>;
defvar WrittenBlock = Arg<AnyStridedMemRef, "", [MemWrite]>;
defvar UpdatedBlock = Arg<AnyStridedMemRef, "", [MemRead, MemWrite]>;

def Braid_GemmOp : Braid_UkernelOp<"gemm", [AttrSizedOperandSegments]> {
  let summary = "A batch-reduce product of blocks, with its epilogue";
  let description = [{
    Computes `out = epilogue(start + sum lhs * rhs)` over a loop nest, as
    `linalg.generic` would. `indexing_maps` has a map for `lhs`, `rhs`, `out`,
    then `scale` and the `extras`; the loops that `out` lacks are summed over.
    The start is zero, or with `accumulate` the old `out`, times `scale` if
    given. `lhs` and `rhs` each have the type of `out` or a narrower float type,
    from which they are widened. If all three are i32, an element of `lhs` and
    `rhs` is four bytes, and a step adds their four products.
    `braid.unsigned_bytes = array<i1: true, false>` makes those of `lhs` unsigned.

    The epilogue, if any, receives the index of each dimension of `out`, an
    element of each of the `extras`, and the sum. `lanes` and `rows` are the
    loops that a register tile should span. `streamed` is a hint that `lhs` (0)
    or `rhs` (1) is contiguous, and that the memory after it is needed next.
  }];
  let arguments = (ins ReadBlock:$lhs, ReadBlock:$rhs, UpdatedBlock:$out,
                       Arg<Optional<AnyStridedMemRef>, "", [MemRead]>:$scale,
                       ReadBlocks:$extras, AffineMapArrayAttr:$indexing_maps,
                       UnitAttr:$accumulate, I64Attr:$lanes,
                       OptionalAttr<I64Attr>:$rows,
                       OptionalAttr<I64Attr>:$streamed,
                       OptionalAttr<AnyAttr>:$provider);
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let assemblyFormat = [{
    `ins` `(` $lhs `,` $rhs `:` type($lhs) `,` type($rhs) `)`
    `outs` `(` $out `:` type($out) `)`
    (`scale` `(` $scale^ `:` type($scale) `)`)?
    (`extras` `(` $extras^ `:` type($extras) `)`)?
    attr-dict (`epilogue` $epilogue^)?
  }];
  let hasRegionVerifier = 1;
}

def Braid_MapOp : Braid_UkernelOp<"map"> {
  let summary = "A pointwise function of blocks";
  let description = [{
    Sets each element of `out`, which may be one of the inputs. `indexing_maps`
    lead from its dimensions to those of each input. The body receives the index
    of each dimension, then an element of each input.

    With `braid.on_load`, nothing reads `out` but the product that comes next,
    which may evaluate the body in place of loading that operand.
  }];
  let arguments = (ins ReadBlocks:$inputs, WrittenBlock:$out,
                       AffineMapArrayAttr:$indexing_maps,
                       OptionalAttr<AnyAttr>:$provider);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    `outs` `(` $out `:` type($out) `)` $region attr-dict
  }];
  let hasRegionVerifier = 1;
}

def Braid_ReduceOp : Braid_UkernelOp<"reduce", [AttrSizedOperandSegments]> {
  let summary = "Folds elements of blocks by any rule";
  let description = [{
    Its loops are the dimensions of the `outs`, which have one shape, and then
    one of each of the `sizes`. `indexing_maps` lead from them to each input.
    Each element of an output begins as its start, which is a scalar or a block.
    The body receives the index of each loop, an element of each input and the
    values so far, and yields the next ones.

    `lanes` is the loop that vectors should run along. If it is one of `sizes`,
    the elements may be combined in any order.
  }];
  let arguments = (ins ReadBlocks:$inputs,
                       Arg<Variadic<AnyType>, "", [MemRead]>:$starts,
                       Arg<Variadic<AnyStridedMemRef>, "", [MemWrite]>:$outs,
                       Variadic<Index>:$sizes, AffineMapArrayAttr:$indexing_maps,
                       OptionalAttr<I64Attr>:$lanes,
                       OptionalAttr<AnyAttr>:$provider);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    `starts` `(` $starts `:` type($starts) `)` `outs` `(` $outs `:` type($outs) `)`
    `sizes` `(` $sizes `)` $region attr-dict
  }];
  let extraClassDeclaration = [{
    /// How many of its loops index the outputs.
    unsigned getRank() {
      return ::mlir::cast<::mlir::MemRefType>(getOuts()[0].getType()).getRank();
    }
  }];
  let hasRegionVerifier = 1;
}

def Braid_LookupOp : Braid_Op<"lookup", [AttrSizedOperandSegments,
    TypesMatchWith<"gives an element of the table", "table", "result",
                   "::mlir::getElementTypeOrSelf($_self)">,
    OptionalTypesMatchWith<"is filled with an element", "table", "filler",
                           "::mlir::getElementTypeOrSelf($_self)">]> {
  let summary = "Reads an element that the body of a micro kernel finds itself";
  let description = [{
    Like `memref.load`, but a provider may do it for all lanes at once. In the
    `padded` dimensions the index may lie outside, which gives `filler`.

    ```mlir
    %x = braid.lookup %image[%h, %w] padded [0, 1] with %lowest : memref<7x7xf32>
    ```
  }];
  let arguments = (ins ReadBlock:$table, Variadic<Index>:$indices,
                       Optional<AnyType>:$filler,
                       DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$padded);
  let results = (outs AnyType:$result);
  let assemblyFormat = [{
    $table `[` $indices `]` (`padded` $padded `with` $filler^)? attr-dict
    `:` type($table)
  }];
  let hasVerifier = 1;
}

def Braid_PackOp : Braid_UkernelOp<"pack"> {
  let summary = "Copies a block into another layout and float type";
  let description = [{
    Dimension `i` of `out` is dimension `permutation[i]` of `source`.
  }];
  let arguments = (ins ReadBlock:$source, WrittenBlock:$out,
                       DenseI64ArrayAttr:$permutation,
                       OptionalAttr<AnyAttr>:$provider);
  let assemblyFormat = [{
    `ins` `(` $source `:` type($source) `)` `outs` `(` $out `:` type($out) `)`
    `permutation` `=` $permutation attr-dict
  }];
  let hasVerifier = 1;
}

class Braid_BoxOp<string mnemonic, list<Trait> traits = []>
    : Braid_UkernelOp<mnemonic, traits> {
  defvar Dimensions = DefaultValuedAttr<DenseI64ArrayAttr, "{}">;
  dag box = (ins Variadic<Index>:$offsets, DenseI64ArrayAttr:$permutation,
                 Dimensions:$overhangs, OptionalAttr<AnyAttr>:$provider);
  let hasVerifier = 1;
}

def Braid_FetchOp : Braid_BoxOp<"fetch", [AttrSizedOperandSegments]> {
  let summary = "Fills a tile in a GPU's shared memory";
  let description = [{
    Dimension `i` of `tile` runs along dimension `permutation[i]` of `source`,
    from its offset on, and takes every `steps[i]`th element. Only in the
    dimensions of the tile that `overhangs` lists may that reach past the end,
    and only in those that are also `padded` before the start. It reads zeros
    there.

    `ring` tiles let that many fetches be under way. With `multicast`, both
    blocks of a cluster fetch the same. Once the work op is pipelined, the fetch
    only starts the copy. The copy engine then does it if there is a `barrier`
    to report to, at that offset in shared memory.

    ```mlir
    braid.ukernel.fetch %k[%b, %l, %c0] into %tile permutation = [0, 1, 2]
        overhangs = [1] ring = 3
        : memref<8x?x64xf16>, memref<1x128x64xf16, #braid.shared<pitch = 144>>
    ```
  }];
  let arguments = !con((ins ReadBlock:$source, WrittenBlock:$tile,
                            Optional<I32>:$barrier), box,
      (ins DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$padded,
           DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$steps,
           DefaultValuedAttr<I64Attr, "1">:$ring, UnitAttr:$multicast));
  let assemblyFormat = [{
    $source `[` $offsets `]` `into` $tile `permutation` `=` $permutation
    (`overhangs` `=` $overhangs^)? (`padded` `=` $padded^)?
    (`steps` `=` $steps^)? (`ring` `=` $ring^)? (`multicast` $multicast^)?
    (`barrier` `=` $barrier^)? attr-dict `:` type($source) `,` type($tile)
  }];
}

def Braid_StoreOp : Braid_BoxOp<"store", [AttrSizedOperandSegments]> {
  let summary = "Writes a fragment to a GPU's memory";
  let description = [{
    The reverse of `braid.ukernel.fetch`; it leaves out what overhangs. With
    `staging`, which holds a few rows for each buffer and warp, the copy engine
    writes them from there.
  }];
  let arguments = !con((ins ReadBlock:$tile, WrittenBlock:$target,
      Arg<Optional<AnyStridedMemRef>, "", [MemWrite]>:$staging), box);
  let assemblyFormat = [{
    $tile `into` $target `[` $offsets `]` `permutation` `=` $permutation
    (`overhangs` `=` $overhangs^)? (`through` $staging^ `:` type($staging))?
    attr-dict `:` type($tile) `,` type($target)
  }];
}

def Braid_SoftmaxStepOp : Braid_UkernelOp<"softmax"> {
  let summary = "One block of an online softmax";
  let description = [{
    `max`, `sum` and `decay` have the shape of `scores` without `dimension`.
    With `new` the larger of `max` and the block's scores, the op sets

    ```
    decay = exp(max - new)      scores = exp(scores - new)
    max = new                   sum = sum * decay + sum of the scores
    ```

    `max` starts at the lowest finite float and `sum` at zero. On a fragment, a
    positive `scale` attribute multiplies the argument of each `exp`, and allows
    weights that are right to 16 bits.
  }];
  let arguments = (ins UpdatedBlock:$scores, UpdatedBlock:$max,
                       UpdatedBlock:$sum, WrittenBlock:$decay,
                       I64Attr:$dimension, OptionalAttr<AnyAttr>:$provider);
  let assemblyFormat = [{
    `outs` `(` operands `:` type(operands) `)` `dimension` `=` $dimension attr-dict
  }];
  let extraClassDeclaration = [{
    /// It is no property, as those have a fixed layout in bytecode.
    static constexpr ::llvm::StringLiteral kScaleName = "scale";
  }];
  let hasVerifier = 1;
}

#endif // BRAID_DIALECT_UKERNELOPS_TD
