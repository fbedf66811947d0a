//===- LoopNames.h - What schedules call a chain's loops --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_ANALYSIS_LOOPNAMES_H
#define BRAID_LIB_ANALYSIS_LOOPNAMES_H

#include "braid/Analysis/ChainAnalysis.h"

namespace braid {

/// Names each loop of `analyzed` as the attribute `loops` says, or if that is
/// null, by its role.
llvm::Error nameLoops(AnalyzedChain &analyzed, mlir::ArrayAttr loops);

} // namespace braid

#endif // BRAID_LIB_ANALYSIS_LOOPNAMES_H
