//===- Buffers.h - Layouts of buffers ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_BUFFERS_H
#define BRAID_DIALECT_BUFFERS_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace braid {

/// Whether the elements of `type` certainly lie row-major, without gaps, from
/// its base pointer on. Upstream lets a slice with gaps be cast to an identity
/// layout of dynamic shape, so being castable proves nothing.
bool isDense(mlir::MemRefType type);

/// The buffer that `view` is a part, reshape or cast of.
mlir::Value getViewedBuffer(mlir::Value view);

/// A new dense buffer of `type`, with the sizes of `buffer`.
mlir::Value allocateLike(mlir::OpBuilder &builder, mlir::MemRefType type,
                         mlir::Value buffer);

} // namespace braid

#endif // BRAID_DIALECT_BUFFERS_H
