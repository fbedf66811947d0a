//===- Frontends.h - Lowering what frontends emit ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_IMPORT_FRONTENDS_H
#define BRAID_LIB_TRANSFORMS_IMPORT_FRONTENDS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace braid {

/// Adds the passes from TOSA to linalg.
void addTosaLowering(mlir::OpPassManager &pm);

/// Gives TOSA's ops on unsigned integers, which upstream refuses or takes for
/// signed ones, the same numbers in a wider type.
void widenUnsignedTosa(mlir::Operation *root);

/// Drops the signs of the integers inside `function`, as only its ops give them
/// a meaning, and stores constants of fewer than 8 bits as bytes.
void normalizeIntegers(mlir::FunctionOpInterface function);

/// Replaces gathers, scatters, bitcasts and generated tensors by generics and
/// loops, and leaves only pads that add a constant.
void spellOutTensorOps(mlir::Operation *root);

/// Replaces `op`, whose sizes must have been checked, by a generic.
void spellOutTiling(mlir::linalg::PackOp op);
void spellOutTiling(mlir::linalg::UnPackOp op);

/// Replaces Winograd's transforms by loops of products.
mlir::LogicalResult decomposeWinograd(mlir::Operation *root);

/// Replaces `op`, which is on memrefs, by the same op on tensors, whose results
/// are written to its destinations.
mlir::Operation *raiseToTensors(mlir::DestinationStyleOpInterface op);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_IMPORT_FRONTENDS_H
