//===- Ragged.h - The ragged type and its ops -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_RAGGED_H
#define BRAID_DIALECT_RAGGED_H

#include "braid/Dialect/Braid.h"

#define GET_TYPEDEF_CLASSES
#include "braid/Dialect/RaggedTypes.h.inc"

#define GET_OP_CLASSES
#include "braid/Dialect/RaggedOps.h.inc"

namespace braid {

/// Whether `op`, which may be null, makes a ragged value from a tensor. Its
/// first operand is then that tensor, and the others are the layout.
inline bool isFromTensor(mlir::Operation *op) {
  return llvm::isa_and_present<FromOffsetsOp, FromSpansOp, FromPagesOp,
                               FromPaddedOp, FromFlatOp>(op);
}

/// Whether `op` makes a tensor from the ragged value that is its first operand.
inline bool isToTensor(mlir::Operation *op) {
  return llvm::isa<ToOffsetsOp, ToSpansOp, ToPaddedOp, ToFlatOp>(op);
}

/// The type of each segment of `ragged`.
inline mlir::RankedTensorType getSegmentType(mlir::Value ragged) {
  return llvm::cast<RaggedType>(ragged.getType()).getSegment();
}

/// The types of the results of `braid.ragged.to_flat`.
llvm::SmallVector<mlir::Type> getFlatTypes(RaggedType type);

} // namespace braid

#endif // BRAID_DIALECT_RAGGED_H
