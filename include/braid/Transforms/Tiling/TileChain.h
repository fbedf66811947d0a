//===- TileChain.h - Carries out a schedule ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_TILING_TILECHAIN_H
#define BRAID_TRANSFORMS_TILING_TILECHAIN_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Machine.h"

namespace braid {

/// Replaces `chain`, which must have a schedule, by `braid.work` ops. Emits a
/// diagnostic and fails if the schedule is illegal.
mlir::LogicalResult tileChain(mlir::RewriterBase &rewriter, ChainOp chain,
                              const model::Machine &machine);

} // namespace braid

#endif // BRAID_TRANSFORMS_TILING_TILECHAIN_H
