//===- Group.h - Stages that share work items -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_GROUP_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_GROUP_H

#include "Stage.h"

#include "braid/Model/Machine.h"

#include <vector>

namespace braid::residual {

/// The longest step between lanes at which one wide load beats a gather.
constexpr int64_t kMaxLoadStep = 4;

/// The loop of a stage that runs across the lanes of a vector.
struct Vectorization {
  unsigned loop = 0;
  /// 1 if the stage stays scalar.
  int64_t width = 1;
};

/// Stages whose first few parallel loops, the *shared* ones, line up: a tile of
/// one stage needs only the same tile of the earlier ones. A work item runs one
/// tile of each in turn.
struct Group {
  /// Whether a value made in the group is also needed outside it.
  bool escapes(mlir::Value result) const;

  /// In program order. The group takes the place of the last.
  llvm::SmallVector<Stage, 1> stages;
  llvm::SmallVector<Vectorization> vectorizations;
  /// The tile size of each shared loop.
  llvm::SmallVector<int64_t> tiles;
  bool serial = false;
  bool constant = false;
};

/// Partitions the stages of `block` into groups, in program order.
std::vector<Group> planGroups(mlir::Block &block,
                              const model::Machine &machine);

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_GROUP_H
