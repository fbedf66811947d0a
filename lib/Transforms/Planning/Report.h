//===- Report.h - Telling the user what was planned -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_REPORT_H
#define BRAID_LIB_TRANSFORMS_PLANNING_REPORT_H

#include "braid/Analysis/Describe.h"
#include "braid/Model/Variants.h"

namespace braid {

std::string formatTime(double cycles, const model::Machine &machine);
std::string describeLoops(const model::Chain &chain);

/// Sends plans and reasons to the remark engine, and as text to `os` if given.
class Reporter {
public:
  Reporter(const model::Machine &machine, llvm::raw_ostream *os)
      : machine(machine), os(os) {}

  /// Reports a chain that has its schedule. `unfused` is the cost with each
  /// contraction in a chain of its own.
  void planned(const AnalyzedChain &analyzed, const model::Nest &nest,
               const model::Cost &cost,
               const std::optional<model::Cost> &unfused);

  /// Reports a copy of the last chain, which runs in its place at some sizes.
  void plannedVariant(const AnalyzedChain &analyzed, const model::Nest &nest,
                      const model::Variant &variant);
  /// Adds to the last plan whether a tuning record gave it.
  void lookedUp(bool isTuned);

  /// Reports why something in `scope` is not fused.
  void notFused(mlir::Operation *scope, mlir::Location at,
                llvm::StringRef reason);

private:
  void printLine(llvm::StringRef label, const llvm::Twine &text);
  void printChain(const AnalyzedChain &analyzed, const model::Nest &nest);
  void plannedForGpu(const AnalyzedChain &analyzed, const model::Nest &nest,
                     const model::Cost &cost,
                     const std::optional<model::Cost> &unfused);

  const model::Machine &machine;
  llvm::raw_ostream *os;
  bool isVariant = false;
};

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_REPORT_H
