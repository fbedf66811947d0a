//===- Search.h - Chooses what to measure next ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_BRAID_TUNE_SEARCH_H
#define BRAID_TOOLS_BRAID_TUNE_SEARCH_H

#include "braid/Model/Solver.h"

#include <optional>

namespace braid {

/// Hands out candidates in the order of their expected time. That starts as the
/// model's, and each measurement corrects it for the candidates that are alike.
class Search {
public:
  /// `candidates` must outlive the search. The first is the planner's own.
  explicit Search(llvm::ArrayRef<model::Candidate> candidates);

  /// The most promising one that has not been handed out.
  std::optional<size_t> next();

  /// Notes a candidate's time as a multiple of the first one's.
  void learn(size_t candidate, double ratio);

private:
  struct Belief {
    /// The weighted sum of the model's errors nearby, in logarithms, and of
    /// their weights.
    double error = 0, weight = 0;
    bool isTaken = false;
  };

  llvm::ArrayRef<model::Candidate> candidates;
  std::vector<Belief> beliefs;
};

} // namespace braid

#endif // BRAID_TOOLS_BRAID_TUNE_SEARCH_H
