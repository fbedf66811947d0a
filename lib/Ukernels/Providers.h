//===- Providers.h - Braid's own micro kernel providers ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_UKERNELS_PROVIDERS_H
#define BRAID_LIB_UKERNELS_PROVIDERS_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Machine.h"

namespace braid {

/// Builds linalg ops that compute `ukernel`. Takes every micro kernel.
void expandToLinalg(mlir::OpBuilder &builder, mlir::Operation *ukernel);

/// Replaces `lookup` by a scalar load.
void expandToLoad(LookupOp lookup);

/// Builds vector code for `ukernel`, or fails and builds nothing if its blocks
/// are not contiguous along the lanes.
mlir::LogicalResult expandToVector(mlir::OpBuilder &builder,
                                   mlir::Operation *ukernel,
                                   const model::Machine &machine,
                                   VectorProviderAttr options);

/// The same for `product`, which evaluates `decoding` as it loads an operand.
mlir::LogicalResult expandWithDecoding(mlir::OpBuilder &builder, GemmOp product,
                                       MapOp decoding,
                                       const model::Machine &machine,
                                       VectorProviderAttr options);

/// Builds vector code for `ukernel` if it can, and else linalg ops.
void expandByDefault(mlir::OpBuilder &builder, mlir::Operation *ukernel,
                     const model::Machine &machine);

/// Declares the function that `provider` calls in the module of `ukernel`,
/// which must be within `root`. Emits an error on failure.
mlir::LogicalResult declareKernel(mlir::Operation *root,
                                  mlir::Operation *ukernel,
                                  CallProviderAttr provider);

/// What `#braid.call` tells the planner.
std::shared_ptr<const model::ProductKernel> createCallKernel();

/// Builds a product in AMX's tiles, or fails and builds nothing.
mlir::LogicalResult expandToAmx(mlir::OpBuilder &builder,
                                mlir::Operation *ukernel,
                                const model::Machine &machine);
std::shared_ptr<const model::ProductKernel> createAmxKernel();

/// Builds calls of that function for a product, or fails and builds nothing.
mlir::LogicalResult expandToCall(mlir::OpBuilder &builder,
                                 mlir::Operation *ukernel,
                                 const model::Machine &machine,
                                 CallProviderAttr provider);

// Each of a GPU's builds the code of one thread, or fails.
mlir::LogicalResult expandToFma(mlir::OpBuilder &builder,
                                mlir::Operation *ukernel);
/// Only with `tf32` does it take f32 factors.
mlir::LogicalResult expandToMma(mlir::OpBuilder &builder,
                                mlir::Operation *ukernel, bool tf32);
mlir::LogicalResult expandToWgmma(mlir::OpBuilder &builder,
                                  mlir::Operation *ukernel);

} // namespace braid

#endif // BRAID_LIB_UKERNELS_PROVIDERS_H
