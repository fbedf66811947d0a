//===- RaggedTypes.td - The ragged type --------------------*- tablegen -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_RAGGEDTYPES_TD
#define BRAID_DIALECT_RAGGEDTYPES_TD

include "braid/Dialect/BraidDialect.td"
include "mlir/IR/AttrTypeBase.td"

def Braid_RaggedType : TypeDef<Braid_Dialect, "Ragged"> {
  let mnemonic = "ragged";
  let summary = "A batch of tensors of different sizes";
  let description = [{
    `!braid.ragged<8x?x?xf32>` is any number of *segments* of type
    `tensor<8x?x?xf32>`. Each `?` may differ from one segment to the next, and
    there is at least one. The type says nothing about where segments are
    stored.
  }];
  let parameters = (ins "::mlir::RankedTensorType":$segment);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

#endif // BRAID_DIALECT_RAGGEDTYPES_TD
