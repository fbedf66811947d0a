//===- Passes.h - Import passes ---------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_IMPORT_PASSES_H
#define BRAID_TRANSFORMS_IMPORT_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Transforms/Import/Passes.h.inc"

} // namespace braid

#endif // BRAID_TRANSFORMS_IMPORT_PASSES_H
