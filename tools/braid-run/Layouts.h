//===- Layouts.h - Seeded offsets and lengths -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_BRAID_RUN_LAYOUTS_H
#define BRAID_TOOLS_BRAID_RUN_LAYOUTS_H

#include "braid/Execution/Array.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace braid {

/// Redraws those of `inputs` that ragged ops take as offsets, starts or
/// lengths, so that they fit the values that they cut.
void drawLayouts(mlir::func::FuncOp function,
                 llvm::MutableArrayRef<Array> inputs, uint64_t seed);

} // namespace braid

#endif // BRAID_TOOLS_BRAID_RUN_LAYOUTS_H
