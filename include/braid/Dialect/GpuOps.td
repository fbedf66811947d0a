//===- GpuOps.td - What work items on a GPU are made of ----*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_GPUOPS_TD
#define BRAID_DIALECT_GPUOPS_TD

include "braid/Dialect/BraidDialect.td"
include "mlir/Dialect/LLVMIR/LLVMOpBase.td"
include "mlir/IR/OpAsmInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Braid_GpuOp<string mnemonic, list<Trait> traits = []>
    : Braid_Op<"gpu." # mnemonic, traits>;

def Braid_AddressOp : Braid_GpuOp<"address", [Pure]> {
  let summary = "Where a buffer's first element is in device memory";
  let arguments = (ins AnyMemRef:$buffer);
  let results = (outs LLVM_PointerInAddressSpace<1>:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Braid_SharedOp : Braid_GpuOp<"shared", [Pure]> {
  let summary = "The block's shared memory, aligned to 1024 bytes";
  let results = (outs LLVM_PointerInAddressSpace<3>:$result);
  let assemblyFormat = "attr-dict";
}

def Braid_SharedTileOp : Braid_GpuOp<"tile", [Pure]> {
  let summary = "The tile that starts so many bytes into shared memory";
  let arguments = (ins I32:$offset);
  let results = (outs AnyStaticShapeMemRef:$result);
  let assemblyFormat = "$offset attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Braid_PinOp : Braid_GpuOp<"pin"> {
  let summary = "Keeps the uses of fragments from moving across this point";
  let description = [{
    LLVM does not know that a product which is under way reads and writes
    registers.
  }];
  let arguments = (ins Arg<Variadic<AnyMemRef>, "", [MemRead, MemWrite]>:$fragments);
  let assemblyFormat = "$fragments attr-dict `:` type($fragments)";
}

def Braid_DescribeOp : Braid_GpuOp<"describe", [Pure, SameVariadicOperandSize]> {
  let summary = "A tensor map, by which the copy engine finds boxes in a buffer";
  let description = [{
    The elements have 16 bits. All lists start with the innermost dimension, and
    `strides` are in bytes. The host builds the map, so none of the operands may
    depend on the item.
  }];
  let arguments = (ins AnyMemRef:$buffer, Variadic<Index>:$sizes,
                       Variadic<Index>:$strides, DenseI64ArrayAttr:$box,
                       DenseI64ArrayAttr:$steps, I64Attr:$swizzle);
  let results = (outs LLVM_PointerInAddressSpace<0>:$map);
  let assemblyFormat = [{
    $buffer `sizes` `(` $sizes `)` `strides` `(` $strides `)` `box` `=` $box
    `steps` `=` $steps `swizzle` `=` $swizzle attr-dict `:` type($buffer)
  }];
  let hasVerifier = 1;
}

def Braid_TensorMapOp : Braid_GpuOp<"tensor_map", [Pure]> {
  let summary = "Lets the copy engine read any matrix within a buffer";
  let description = [{
    Braid reads this op in stored IR, and turns it into `braid.gpu.describe`.

    The host builds a tensor map for matrices of 16-bit elements with `columns`
    and a `pitch` in bytes. Boxes have 64 columns and `box` rows. The
    coordinates are the column, the row, and how far the matrix starts after
    `origin`, in units of 16 bytes.

    Without `rows`, whose value the host must know, the matrix is the `box` rows
    that *end* at the third coordinate. A box that starts at row `box - n` then
    holds the last `n` of them, followed by zeros.
  }];
  let arguments = (ins AnyMemRef:$buffer, Optional<Index>:$rows,
                       I64Attr:$columns, I64Attr:$pitch, I64Attr:$box);
  let results = (outs LLVM_PointerInAddressSpace<0>:$map, LLVM_PointerInAddressSpace<1>:$origin);
  let assemblyFormat = "$buffer (`rows` $rows^)? attr-dict `:` type($buffer)";
}

def Braid_OnceOp : Braid_GpuOp<"once", [NoRegionArguments, NoTerminator,
    SingleBlock, RecursiveMemoryEffects]> {
  let summary = "What each block of threads does before its first item";
  let description = [{
    Stands directly in a `braid.work`, and does not depend on the item. A
    barrier follows it.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
  let hasVerifier = 1;
}

def Braid_RoleOp : Braid_GpuOp<"role", [SingleBlock,
    MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "The share of an item that some of a block's warps take";
  let description = [{
    The roles of a `braid.work` take consecutive `threads` of the block, and run
    ahead of each other, from one item into the next. The body's arguments start
    at zero, and then are what it yielded for the item before. `registers` sets
    the budget of each of its threads.
  }];
  let arguments = (ins I64Attr:$threads, OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `threads` `=` $threads (`registers` `=` $registers^)? $region attr-dict
  }];
  let hasVerifier = 1;
}

def Braid_NextOp : Braid_GpuOp<"next", [Pure, Terminator,
    HasParent<"RoleOp">]> {
  let summary = "Hands a role's counters on to its next item";
  let arguments = (ins Variadic<I32>:$values);
  let assemblyFormat = "$values attr-dict";
}

#endif // BRAID_DIALECT_GPUOPS_TD
