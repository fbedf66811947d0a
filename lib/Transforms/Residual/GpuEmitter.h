//===- GpuEmitter.h - Ops outside chains, on a GPU --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RESIDUAL_GPUEMITTER_H
#define BRAID_LIB_TRANSFORMS_RESIDUAL_GPUEMITTER_H

#include "ResidualOp.h"
#include "braid/Model/Gpu.h"

namespace braid::residual {

/// Stages whose first `depth` parallel loops line up.
struct Group {
  /// Whether a value made in the group is also needed outside it.
  bool escapes(mlir::Value result) const;

  /// In program order. The group takes the place of the last.
  llvm::SmallVector<ResidualOp, 1> stages;
  size_t depth = 0;
};

/// `group` if one kernel can keep its intermediates in registers, and else each
/// of its stages alone.
std::vector<Group> splitForGpu(const Group &group);

/// Adds the work op of a group that `splitForGpu` gave, and pairs each result
/// that escapes with its replacement. `extents` has each stage's trip counts.
void emitForGpu(
    const Group &group, llvm::ArrayRef<llvm::SmallVector<mlir::Value>> extents,
    const model::Gpu &gpu,
    llvm::SmallVectorImpl<std::pair<mlir::Value, mlir::Value>> &replacements);

} // namespace braid::residual

#endif // BRAID_LIB_TRANSFORMS_RESIDUAL_GPUEMITTER_H
