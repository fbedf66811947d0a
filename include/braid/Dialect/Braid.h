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
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace braid::model {
enum class Engine : uint8_t;
class ProductKernel;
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

/// The attribute by which a linalg op names the provider of its micro kernels.
constexpr llvm::StringLiteral kProviderName = "braid.provider";

/// Of `ukernel.gemm` and of `ukernel.map`, whose descriptions explain them.
constexpr llvm::StringLiteral kUnsignedBytesName = "braid.unsigned_bytes",
                              kOnLoadName = "braid.on_load";

/// Whether `op` is a micro kernel.
bool isUkernel(mlir::Operation *op);

/// The provider that an option names: `vector`, `linalg`, `call:FUNCTION`,
/// `wgmma`, `mma`, `fma` or an attribute. Null if `name` is empty. Emits an
/// error on failure.
llvm::FailureOr<mlir::Attribute> parseProvider(llvm::StringRef name,
                                               mlir::MLIRContext *context);

/// Lets one-shot bufferisation handle `braid.work`.
void registerBufferizationModels(mlir::DialectRegistry &registry);

/// Replaces `chain` by its stages.
void inlineChain(mlir::RewriterBase &rewriter, ChainOp chain);

/// Replaces `softmax` by linalg ops.
void decomposeSoftmax(mlir::RewriterBase &rewriter, SoftmaxOp softmax);

} // namespace braid

#endif // BRAID_DIALECT_BRAID_H
