//===- Describe.h - Chains and kernels in words -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_DESCRIBE_H
#define BRAID_ANALYSIS_DESCRIBE_H

#include "braid/Analysis/ChainAnalysis.h"

#include "llvm/Support/JSON.h"

namespace braid {

/// `file:line:column`, or else the name that a frontend has given.
std::string describeLocation(mlir::Location location);

/// Such as `product, pointwise`.
std::string describeStages(const model::Chain &chain);

/// Notes on `work`, which runs phase `index` of `nest`, what a profile says of
/// it: the JSON that Execution/Profile.cpp reads. The note is part of the op's
/// location, so it changes neither the IR's meaning nor which ops are equal.
/// `buffers` has the buffer behind each operand.
void noteKernel(WorkOp work, llvm::ArrayRef<model::BufferId> buffers,
                const AnalyzedChain &analyzed, const model::Schedule &schedule,
                const model::Nest &nest, size_t index,
                const model::Machine &machine);

/// That note, or one with only its location if `work` has none.
llvm::json::Object getKernelNote(WorkOp work);

/// Takes the notes out of all locations under `root`.
void eraseKernelNotes(mlir::Operation *root);

} // namespace braid

#endif // BRAID_ANALYSIS_DESCRIBE_H
