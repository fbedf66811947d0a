//===- Passes.h - Target passes ---------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TARGET_PASSES_H
#define BRAID_TARGET_PASSES_H

#include "mlir/Pass/Pass.h"

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Target/Passes.h.inc"

} // namespace braid

#endif // BRAID_TARGET_PASSES_H
