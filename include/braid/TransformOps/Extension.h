//===- Extension.h - Registering the transform ops --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMOPS_EXTENSION_H
#define BRAID_TRANSFORMOPS_EXTENSION_H

namespace mlir {
class DialectRegistry;
} // namespace mlir

namespace braid {

/// Adds the `transform.braid.*` ops to upstream's transform dialect.
void registerTransformOps(mlir::DialectRegistry &registry);

} // namespace braid

#endif // BRAID_TRANSFORMOPS_EXTENSION_H
