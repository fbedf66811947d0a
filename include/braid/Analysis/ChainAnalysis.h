//===- ChainAnalysis.h - A chain op as the model sees it --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_CHAINANALYSIS_H
#define BRAID_ANALYSIS_CHAINANALYSIS_H

#include "braid/Analysis/Constants.h"
#include "braid/Analysis/Stages.h"
#include "braid/Model/Nest.h"

namespace braid {

/// Where a stage finds the elements of one of its op's operands.
struct OperandSource {
  /// Its place among the stage's `inputs`. It has none if it is never read, or
  /// if all its elements are `scalar`.
  std::optional<unsigned> input;
  mlir::OpFoldResult scalar;
  /// Of an indirect access, in the op's iterators and without padding.
  llvm::SmallVector<mlir::AffineExpr> subscripts;
};

/// A chain's model, and the IR that each part of it stands for.
struct AnalyzedChain {
  /// The chain that holds the last stage, if any.
  ChainOp op;
  model::Chain chain;
  /// The op of each stage.
  Stages stages;
  /// For each stage, the loop of each of its op's iterators.
  llvm::SmallVector<llvm::SmallVector<model::LoopId>> iterators;
  /// For each stage, the source of each of its op's operands.
  llvm::SmallVector<llvm::SmallVector<OperandSource, 0>> sources;
  /// For each stage, the provider that its op or the schedule names, or null.
  llvm::SmallVector<mlir::Attribute> providers;
  /// The value of each tensor, before any padding.
  llvm::SmallVector<mlir::Value> tensors;
  /// What `Access::filler` refers to.
  llvm::SmallVector<mlir::OpFoldResult> fillers;
  /// The type of `chain.element`.
  mlir::Type computeType;
};

struct AnalysisOptions {
  /// The provider of the products that name none; null for the default one.
  mlir::Attribute provider = {};
  /// Saves work when many chains of one function are analysed.
  ConstantAnalysis *constants = nullptr;
};

/// Fails, with the reason, if the body of `op` is not made of stages.
llvm::Expected<AnalyzedChain> analyzeChain(ChainOp op,
                                           const AnalysisOptions &options = {});

/// What `analyzeChain` would give if `stages` were moved into a chain.
llvm::Expected<AnalyzedChain>
analyzeStages(llvm::ArrayRef<mlir::Operation *> stages,
              const AnalysisOptions &options = {});

/// Writes `schedule`, and the loop names that it uses, onto the op. Its
/// products get `provider`, unless that is null.
void setSchedule(const AnalyzedChain &analyzed, const model::Schedule &schedule,
                 mlir::Attribute provider = {});

/// Whether `provider` names the warps, stages or clusters of a GPU's block.
bool hasBlockSettings(mlir::Attribute provider);

/// Reads the op's schedule, which must be present. Emits a diagnostic and fails
/// if it is illegal.
mlir::FailureOr<std::pair<model::Schedule, model::Nest>>
getSchedule(const AnalyzedChain &analyzed, const model::Machine &machine);

} // namespace braid

#endif // BRAID_ANALYSIS_CHAINANALYSIS_H
