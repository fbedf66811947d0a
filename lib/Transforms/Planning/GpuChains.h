//===- GpuChains.h - Rewriting chains for a GPU -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_GPUCHAINS_H
#define BRAID_LIB_TRANSFORMS_PLANNING_GPUCHAINS_H

#include "braid/Analysis/ChainAnalysis.h"

namespace braid {

/// Has the stages of `chain` compute again what they would otherwise read from
/// a tile. A GPU has arithmetic to spare, and little room.
void inlineStages(mlir::RewriterBase &rewriter, ChainOp chain);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_GPUCHAINS_H
