//===- Passes.h - Passes on padded batches ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_PADDING_PASSES_H
#define BRAID_TRANSFORMS_PADDING_PASSES_H

#include "mlir/Pass/Pass.h"

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Transforms/Padding/Passes.h.inc"

} // namespace braid

#endif // BRAID_TRANSFORMS_PADDING_PASSES_H
