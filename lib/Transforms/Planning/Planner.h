//===- Planner.h - Plans for sets of stages ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PLANNING_PLANNER_H
#define BRAID_LIB_TRANSFORMS_PLANNING_PLANNER_H

#include "Split.h"
#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Model/Variants.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

namespace braid {

/// A text that two chains share only if they compute the same on the same
/// types. Tuning records hold its digest, so a change needs a new version of
/// them.
std::string fingerprint(const model::Chain &chain);

/// Asks the model about stages, and remembers its answers: a network repeats a
/// few chains many times.
class Planner {
public:
  /// Schedules are drawn at random unless `seed` is 0. `provider` is that of
  /// the products that name none.
  Planner(model::Machine machine, uint64_t seed, mlir::Attribute provider = {})
      : machine(std::move(machine)), seed(seed), provider(provider) {}

  /// The plan for `stages` as one chain, or why they cannot be one.
  llvm::Expected<model::Plan> plan(llvm::ArrayRef<mlir::Operation *> stages);

  /// `first`, the plan of `analyzed`, and those for its other dynamic sizes.
  llvm::ArrayRef<model::Variant> planVariants(const AnalyzedChain &analyzed,
                                              const model::Plan &first);

  const model::Machine &getMachine() const { return machine; }
  mlir::Attribute getProvider() const { return provider; }
  bool drawsAtRandom() const { return seed != 0; }

  /// Must listen to any rewrite between two calls of `plan`.
  ConstantAnalysis constants;
  /// Whether a chain may become several with different plans.
  bool choosesAtRunTime = true;
  /// Whether threads may share a segment whose length is summed over.
  bool splitsSegments = false;

private:
  model::Machine machine;
  uint64_t seed;
  mlir::Attribute provider;
  llvm::StringMap<std::variant<model::Plan, model::Illegal>> known;
  llvm::StringMap<std::vector<model::Variant>> knownVariants;
  /// The further plans that chains may still get, each of which is compiled.
  size_t sparePlans = 12;
};

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_PLANNING_PLANNER_H
