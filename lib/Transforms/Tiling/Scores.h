//===- Scores.h - Sparing the scores of a softmax some work -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_SCORES_H
#define BRAID_LIB_TRANSFORMS_TILING_SCORES_H

#include "Blocks.h"

namespace braid {

/// Scalar ops, each with the operand that it is to give instead of its result.
using Bypasses = llvm::DenseMap<mlir::Operation *, unsigned>;

/// If the scores of `softmax` are scaled by a constant that its own
/// multiplication can take along: adds that op to `bypassed`, and returns the
/// constant.
std::optional<double> bypassScale(const AnalyzedChain &analyzed,
                                  model::StageId softmax, Bypasses &bypassed);

/// Builds whether the masks of the pointwise `stage` leave all of the current
/// block as it is, and adds to `selects` what they then give. Null if it has no
/// mask.
mlir::Value buildIsUnmasked(IndexBuilder &b, const AnalyzedChain &analyzed,
                            model::StageId stage, Blocks &blocks,
                            Bypasses &selects);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_SCORES_H
