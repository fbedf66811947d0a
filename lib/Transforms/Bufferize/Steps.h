//===- Steps.h - The steps around bufferisation -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_BUFFERIZE_STEPS_H
#define BRAID_LIB_TRANSFORMS_BUFFERIZE_STEPS_H

#include "braid/Dialect/Buffers.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace braid {

/// Moves the buffers of `function` that could overflow the stack to the heap.
void limitStackBuffers(mlir::func::FuncOp function);

/// Frees each buffer that `function` allocates once it is no longer used.
void freeBuffers(mlir::func::FuncOp function);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_BUFFERIZE_STEPS_H
