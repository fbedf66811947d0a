//===- Braid.h - The braid dialect ------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_BRAID_H
#define BRAID_DIALECT_BRAID_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace braid::model {
struct Machine;
} // namespace braid::model

namespace braid {
class RaggedMapOp;
} // namespace braid

#include "braid/Dialect/BraidDialect.h.inc"
#include "braid/Dialect/BraidEnums.h.inc"
#include "braid/Dialect/BraidInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "braid/Dialect/BraidAttrs.h.inc"

#define GET_OP_CLASSES
#include "braid/Dialect/UkernelOps.h.inc"

#define GET_OP_CLASSES
#include "braid/Dialect/BraidOps.h.inc"

namespace mlir {
class RewriterBase;
} // namespace mlir

namespace braid {

/// Attributes by which tiling marks the linalg ops on blocks that are to become
/// micro kernels, and hands on a contraction's `lanes`, `rows` and `streamed`.
constexpr llvm::StringLiteral kProviderName = "braid.provider";
constexpr llvm::StringLiteral kLanesName = "braid.lanes";
constexpr llvm::StringLiteral kRowsName = "braid.rows";
constexpr llvm::StringLiteral kStreamedName = "braid.streamed";

/// Lets one-shot bufferisation handle `braid.work`.
void registerBufferizationModels(mlir::DialectRegistry &registry);

/// Replaces `chain` by its stages.
void inlineChain(mlir::RewriterBase &rewriter, ChainOp chain);

/// Replaces `softmax` by linalg ops.
void decomposeSoftmax(mlir::RewriterBase &rewriter, SoftmaxOp softmax);

} // namespace braid

#endif // BRAID_DIALECT_BRAID_H
