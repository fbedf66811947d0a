//===- GpuPlanner.h - Planning for a GPU ------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_GPUPLANNER_H
#define BRAID_LIB_TRANSFORMS_PLANNING_GPUPLANNER_H

#include "Partition.h"
#include "braid/Gpu/Chains.h"

namespace braid {

/// Replaces `chain` by the parts that the model of `gpu` prefers, each with a
/// schedule, or checks the schedule that it has. Reports as `Reporter` does.
mlir::FailureOr<llvm::SmallVector<ChainOp>>
planForGpu(mlir::RewriterBase &rewriter, ChainOp chain, const model::Gpu &gpu,
           device::PlanOptions options, Fusing fusing, llvm::raw_ostream *os);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_GPUPLANNER_H
