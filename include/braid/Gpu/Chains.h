//===- Chains.h - Planning and generating chains for a GPU ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_CHAINS_H
#define BRAID_GPU_CHAINS_H

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Model/Gpu.h"

namespace mlir {
class RewriterBase;
} // namespace mlir

namespace braid::device {

struct GpuPlan {
  model::GpuTiling tiling;
  model::GpuFootprint footprint;
  /// At long nominal sizes, if any size is dynamic.
  model::GpuCost cost;
  /// Why wgmma is not used, on a chip that has it, for 16-bit factors.
  std::string declined = "";
  /// Whether it runs only where another plan has too few blocks. The cost is
  /// then that of such sizes.
  bool isForSmallerSizes = false;
};

struct PlanOptions {
  bool tf32 = false;
  /// Tilings are drawn at random unless this is 0.
  uint64_t seed = 0;
};

/// The kernel that the model expects to be fastest, or why there is none.
llvm::Expected<GpuPlan> planChain(const AnalyzedChain &analyzed,
                                  const model::Gpu &gpu, PlanOptions options);

/// `first`, and then a plan for the dynamic sizes at which the one before would
/// leave much of the chip idle, as long as there are such.
llvm::SmallVector<GpuPlan, 1> planSmallerSizes(const AnalyzedChain &analyzed,
                                               const GpuPlan &first,
                                               const model::Gpu &gpu,
                                               PlanOptions options);

/// Whether the chain's actual sizes give `tiling` enough blocks for the chip.
mlir::Value buildFillsChip(mlir::OpBuilder &builder,
                           const AnalyzedChain &analyzed,
                           mlir::ValueRange extents,
                           const model::GpuTiling &tiling,
                           const model::Gpu &gpu);

/// Writes `tiling`, and the loop names that it uses, onto the op.
void setSchedule(const AnalyzedChain &analyzed, const model::GpuTiling &tiling);

/// Reads the op's schedule, which must be present. Emits a diagnostic and fails
/// if it cannot run.
mlir::FailureOr<GpuPlan> getSchedule(const AnalyzedChain &analyzed,
                                     const model::Gpu &gpu);

/// Replaces `chain`, which has a schedule, by work ops of device code.
llvm::LogicalResult tileChain(mlir::RewriterBase &rewriter, ChainOp chain,
                              const model::Gpu &gpu);

} // namespace braid::device

#endif // BRAID_GPU_CHAINS_H
