//===- BraidAttrs.td - Schedules and providers -------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_BRAIDATTRS_TD
#define BRAID_DIALECT_BRAIDATTRS_TD

include "braid/Dialect/BraidDialect.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

class Braid_Attr<string name, string attrMnemonic> : AttrDef<Braid_Dialect, name> {
  let mnemonic = attrMnemonic;
}

def Braid_Provider : AttrInterface<"Provider"> {
  let cppNamespace = "::braid";
  let description = [{
    An attribute that implements `braid.ukernel` ops, and tells the planner what
    they cost. What it declines goes to the default provider, and from there to
    plain linalg.
  }];
  let methods = [
    InterfaceMethod<[{
      Builds the implementation of `ukernel` before it, or fails and builds
      nothing. The caller erases the op.
    }], "::llvm::LogicalResult", "expand",
    (ins "::mlir::OpBuilder &":$builder, "::mlir::Operation *":$ukernel,
         "const ::braid::model::Machine &":$machine)>,
    InterfaceMethod<[{
      Which products it takes, how it wants their operands, and what a block
      costs. If null, its products are planned as the default provider's.
    }], "::std::shared_ptr<const ::braid::model::ProductKernel>", "getKernel", (ins),
    [{}], [{ return nullptr; }]>,
    InterfaceMethod<[{
      If it is for a GPU: whose layouts its products want, and whose costs they
      have. What it declines there goes to `#braid.mma`, and from there to
      `#braid.fma`.
    }], "::std::optional<::braid::model::Engine>", "getEngine", (ins),
    [{}], [{ return ::std::nullopt; }]>
  ];
}

def Braid_VectorProviderAttr : Braid_Attr<"VectorProvider", "vector"> {
  let summary = "Generates micro kernels in the vector dialect";
  let description = [{
    The default provider. `#braid.vector<rows = 6, vectors = 4>` caps the
    register tile; what is left out comes from the target's cost model.
  }];
  let parameters = (ins OptionalParameter<"unsigned">:$rows,
                        OptionalParameter<"unsigned">:$vectors);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
  let genVerifyDecl = 1;
}

def Braid_LinalgProviderAttr : Braid_Attr<"LinalgProvider", "linalg"> {
  let summary = "Expands micro kernels to plain linalg";
}

def Braid_AmxProviderAttr : Braid_Attr<"AmxProvider", "amx"> {
  let summary = "Multiplies bytes and bf16 in Intel's tiles";
  let description = [{
    Other products, and all on a target without AMX, go to `#braid.vector`.
  }];
}

def Braid_CallProviderAttr : Braid_Attr<"CallProvider", "call"> {
  let summary = "Calls a C function for each product of blocks";
  let description = [{
    `#braid.call<"my_gemm">` has the function `my_gemm`, of the type
    `BraidGemmKernel`, multiply blocks of f32. The other micro kernels, and the
    blocks that the function declines, go to `#braid.vector`.
  }];
  let parameters = (ins "::mlir::StringAttr":$function);
  let assemblyFormat = "`<` $function `>`";
  let genVerifyDecl = 1;
}

def Braid_Packing : I32Enum<"Packing", "how an operand is rearranged", [
    I32EnumCase<"AsNeeded", 0, "as_needed">,
    I32EnumCase<"Block", 1, "block">,
    I32EnumCase<"Whole", 2, "whole">,
    I32EnumCase<"Panel", 3, "panel">]> {
  let cppNamespace = "::braid";
}

def Braid_TileAttr : Braid_Attr<"Tile", "tile"> {
  let summary = "One level of blocking";
  let description = [{
    Written `m = 64` inside a schedule: loop `m` advances 64 at a time.
  }];
  let parameters = (ins "::mlir::StringAttr":$loop, "int64_t":$size);
  let assemblyFormat = "`<` $loop `,` $size `>`";
  let genVerifyDecl = 1;
}

class Braid_PackingParameter
    : DefaultValuedParameter<"::braid::Packing", "::braid::Packing::AsNeeded">;

def Braid_ProductAttr : Braid_Attr<"Product", "product"> {
  let summary = "The schedule of one contraction";
  let description = [{
    - `nest`: levels of blocking over its own loops, outermost first. Each
      operand is computed or packed in the innermost level that moves it.
    - `lanes`: the loop that vectors run along.
    - `rows`: the loop along which a register tile stacks its rows.
    - `pack_lhs`, `pack_rhs`: `as_needed`, `block`, `panel` or `whole`.
    - `keep_halo`: keep the rows of an intermediate that successive windows
      share, instead of computing them again.
    - `provider`: who implements its micro kernels.
  }];
  let parameters = (ins
    OptionalArrayRefParameter<"TileAttr">:$nest,
    "::mlir::StringAttr":$lanes,
    OptionalParameter<"::mlir::StringAttr">:$rows,
    Braid_PackingParameter<>:$pack_lhs,
    Braid_PackingParameter<>:$pack_rhs,
    DefaultValuedParameter<"bool", "false">:$keep_halo,
    OptionalParameter<"::mlir::Attribute">:$provider);
  let assemblyFormat = [{
    `<` struct(custom<Tiles>($nest), custom<LoopName>($lanes),
               custom<LoopName>($rows), $pack_lhs, $pack_rhs, $keep_halo,
               $provider) `>`
  }];
}

def Braid_ScheduleAttr : Braid_Attr<"Schedule", "schedule"> {
  let summary = "How a chain's loops are blocked, ordered and threaded";
  let description = [{
    `parallel` lists the levels that make up the work items, outermost first.
    It may hold a reduction loop of the last contraction, whose parts are then
    merged. `products` has one entry for each contraction, in order. A loop that
    no level names runs whole. `serial = true` keeps the work on one thread.
    Each stage other than a contraction runs its vectors along the first of
    `lanes` that it has.

    ```mlir
    #braid.schedule<parallel = [b = 1, m = 64],
                    products = [<lanes = m, rows = l>,
                                <nest = [l = 128], lanes = m, rows = n>]>
    ```
  }];
  let parameters = (ins
    OptionalArrayRefParameter<"TileAttr">:$parallel,
    OptionalArrayRefParameter<"ProductAttr">:$products,
    DefaultValuedParameter<"bool", "false">:$serial,
    OptionalArrayRefParameter<"::mlir::StringAttr">:$lanes);
  let assemblyFormat = [{
    `<` struct(custom<Tiles>($parallel), custom<Products>($products), $serial,
               custom<LoopNames>($lanes)) `>`
  }];
}

class Braid_Count<string value = "0"> : DefaultValuedParameter<"unsigned", value>;
class Braid_Flag : DefaultValuedParameter<"bool", "false">;

def Braid_WgmmaProviderAttr : Braid_Attr<"WgmmaProvider", "wgmma"> {
  let summary = "Multiplies with Hopper's warpgroup instructions";
  let description = [{
    `groups` warpgroups share the rows of a tile, and operands stream through
    rings of `stages` tiles. With `cluster = 2`, two blocks fetch half each of
    what they both read. With `alternate = true`, two warpgroups take whole
    items in turn. Without `groups` there is one for each 64 rows; without
    `stages` the planner chooses.
  }];
  let parameters = (ins Braid_Count<>:$stages, Braid_Count<>:$groups,
                        Braid_Count<"1">:$cluster, Braid_Flag<>:$alternate);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

def Braid_MmaProviderAttr : Braid_Attr<"MmaProvider", "mma"> {
  let summary = "Multiplies with `mma.sync`, on any GPU from sm_80 on";
  let description = [{
    A grid of warps divides the tile, and operands stream through rings of
    `stages` tiles. The planner chooses what is left out. It takes f16 and bf16,
    and with `tf32 = true` also f32, whose factors it rounds to 11 significant
    bits.
  }];
  let parameters = (ins Braid_Count<>:$row_warps, Braid_Count<>:$column_warps,
                        Braid_Count<>:$stages, Braid_Flag<>:$tf32);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

def Braid_FmaProviderAttr : Braid_Attr<"FmaProvider", "fma"> {
  let summary = "Implements any micro kernel of a GPU without tensor cores";
  let description = [{
    Its parameters are those of `#braid.mma`.
  }];
  let parameters = (ins Braid_Count<>:$row_warps, Braid_Count<>:$column_warps,
                        Braid_Count<>:$stages);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

def Braid_Holding : I32Enum<"Holding", "what a fragment holds", [
    I32EnumCase<"Matrix", 0, "matrix">,
    I32EnumCase<"Rows", 1, "rows">,
    I32EnumCase<"RowSums", 2, "row_sums">]> {
  let cppNamespace = "::braid";
}

def Braid_FragmentAttr : Braid_Attr<"Fragment", "fragment"> {
  let summary = "The memory space of a block that is spread over registers";
  let description = [{
    The last dimension of a `matrix` gives its columns, and the others its rows,
    in row-major order. `column_warps` share the columns evenly, and `row_warps`
    take 16 rows at a time in turn. Of those, lane `t` holds rows `t / 4` and
    `t / 4 + 8`, and two of every eight columns from `2 * (t % 4)` on. Tensor
    cores leave their sums like this, and take their left factor so.

    With `holds = rows` there is one element for each row, which all lanes of
    that row have. With `row_sums`, it is the sum of what they have.

    An op that writes a part of a fragment from its start leaves the rest
    undefined.
  }];
  let parameters = (ins "unsigned":$row_warps, Braid_Count<"1">:$column_warps,
      DefaultValuedParameter<"::braid::Holding", "::braid::Holding::Matrix">:$holds);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Braid_SharedAttr : Braid_Attr<"Shared", "shared"> {
  let summary = "The memory space of a tile in shared memory";
  let description = [{
    All dimensions but the last are its rows, which are `pitch` bytes apart. A
    tile with a `swizzle` is instead cut into panels of that many bytes, with
    room for `rows` in each, whose 16-byte pieces are permuted as the copy
    engine and `wgmma` expect.
  }];
  let parameters = (ins Braid_Count<>:$pitch, Braid_Count<>:$swizzle,
                        Braid_Count<>:$rows);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Braid_PipelineAttr : Braid_Attr<"Pipeline", "pipeline"> {
  let summary = "What `--braid-pipeline-copies` is to make of a work op";
  let description = [{
    With `producer`, a warp of its own drives the copy engine, if that can do
    all fetches. Only then do the others apply: the blocks in a `cluster`,
    whether warpgroups `alternate`, and each warp's `staging` buffers for results.
  }];
  let parameters = (ins Braid_Flag<>:$producer, Braid_Count<"1">:$cluster,
                        Braid_Flag<>:$alternate, Braid_Count<>:$staging);
  let assemblyFormat = "(`<` struct(params)^ `>`)?";
}

def Braid_LaunchAttr : Braid_Attr<"Launch", "launch"> {
  let summary = "Runs each item of a work op on a block of GPU threads";
  let description = [{
    A block has `threads` and `shared` bytes, and a multiprocessor holds
    `resident` blocks. If `run` is given, blocks stay and take that many
    neighbouring items at a time. The blocks of a `cluster` run together. If it
    `deals` items that are `heaviest_first`, each block takes the next from a
    counter.
  }];
  let parameters = (ins "unsigned":$threads,
                        DefaultValuedParameter<"unsigned", "0">:$shared,
                        DefaultValuedParameter<"unsigned", "1">:$resident,
                        DefaultValuedParameter<"unsigned", "0">:$run,
                        Braid_Count<"1">:$cluster, Braid_Flag<>:$deals);
  let builders = [
    AttrBuilder<(ins "unsigned":$threads, "unsigned":$shared,
                     "unsigned":$resident, "unsigned":$run), [{
      return $_get($_ctxt, threads, shared, resident, run, 1, false);
    }]>
  ];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

#endif // BRAID_DIALECT_BRAIDATTRS_TD
