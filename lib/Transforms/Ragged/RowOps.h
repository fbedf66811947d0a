//===- RowOps.h - The ops of a map that work row by row ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RAGGED_ROWOPS_H
#define BRAID_LIB_TRANSFORMS_RAGGED_ROWOPS_H

#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Ragged.h"

#include "llvm/ADT/DenseSet.h"

namespace braid::ragged {

/// The op whose offsets give each segment `size`, if one does.
FromOffsetsOp getRowSource(const Size &size);

/// The same for the rows of `tensor` in `map`, if its other sizes are the same
/// in all segments.
FromOffsetsOp getRowSource(RaggedMapOp map, mlir::Value tensor);

/// The ops of `map` that should run once over the rows of all segments.
llvm::DenseSet<mlir::Operation *> selectRowOps(RaggedMapOp map);

/// Whether `op`, which works row by row, reads no row: an empty tensor, a fill
/// or a broadcast. Such an op is repeated wherever it is needed.
bool makesRows(RaggedMapOp map, mlir::Operation *op);

} // namespace braid::ragged

#endif // BRAID_LIB_TRANSFORMS_RAGGED_ROWOPS_H
