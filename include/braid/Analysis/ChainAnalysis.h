//===- ChainAnalysis.h - A chain op as the model sees it --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_CHAINANALYSIS_H
#define BRAID_ANALYSIS_CHAINANALYSIS_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Nest.h"

#include "llvm/Support/Error.h"

namespace braid {

/// A chain's model, and the IR that each part of it stands for.
struct AnalyzedChain {
  ChainOp op;
  model::Chain chain;
  /// The op of each stage.
  llvm::SmallVector<mlir::Operation *> stages;
  /// For each stage, the loop of each of its op's iterators.
  llvm::SmallVector<llvm::SmallVector<model::LoopId>> iterators;
  /// The value of each tensor, before any padding.
  llvm::SmallVector<mlir::Value> tensors;
  /// What products accumulate in and tiles hold.
  mlir::FloatType computeType;
};

/// Fails, with the reason, if the body of `op` is not made of stages.
llvm::Expected<AnalyzedChain> analyzeChain(ChainOp op);

/// Writes `schedule`, and the loop names that it uses, onto the op.
void setSchedule(const AnalyzedChain &analyzed,
                 const model::Schedule &schedule);

/// Reads the op's schedule, which must be present. Emits a diagnostic and fails
/// if it is illegal.
mlir::FailureOr<std::pair<model::Schedule, model::Nest>>
getSchedule(const AnalyzedChain &analyzed, const model::Machine &machine);

} // namespace braid

#endif // BRAID_ANALYSIS_CHAINANALYSIS_H
