//===- Passes.h - Pipelining a GPU's copies ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PIPELINING_PASSES_H
#define BRAID_TRANSFORMS_PIPELINING_PASSES_H

#include "braid/Dialect/Braid.h"
#include "mlir/Pass/Pass.h"

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Transforms/Pipelining/Passes.h.inc"

/// What the pass does to one work op. Emits an error on failure.
llvm::LogicalResult pipelineCopies(WorkOp work);

} // namespace braid

#endif // BRAID_TRANSFORMS_PIPELINING_PASSES_H
