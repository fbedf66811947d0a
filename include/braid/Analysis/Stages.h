//===- Stages.h - What one op is to a chain ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_STAGES_H
#define BRAID_ANALYSIS_STAGES_H

#include "braid/Dialect/Braid.h"
#include "braid/Model/Chain.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/Error.h"

namespace braid {

/// Ops that are, or may become, the body of one chain, in their order. They
/// stand in one block, or in chains that do.
using Stages = llvm::SmallVector<mlir::Operation *>;

/// Whether `op` sums the products of two inputs, starting at zero.
bool isMultiplyAdd(mlir::Operation *op);

/// Whether `op` is such a sum, and one for a provider's product kernel. Any
/// other runs as a plain reduction.
bool isProductStage(mlir::Operation *op);

/// Whether `op` is an `scf.if` that replaces some values, and computes nothing
/// otherwise. Vectors pass it by unless one of their lanes takes it.
bool isDetour(mlir::Operation &op);

/// Describes the scalar code of `op`, and adds the tensors that it indexes
/// itself to `tables`. Fails if a work item cannot run that code.
llvm::Error describeBody(mlir::linalg::GenericOp op, model::Stage &stage,
                         llvm::SetVector<mlir::Value> &tables);

/// The op that folds elements into a result of the scalar code `body`, if their
/// order does not matter. The last arguments of `body` hold the values so far.
mlir::Operation *getCombiner(mlir::Block &body, unsigned result);

/// Whether `op` pads by fixed amounts in front, and with one value. A stage
/// then reads the source in place.
bool isPlainPad(mlir::Operation *op);

/// The value that such a pad adds. A constant comes as an attribute, since it
/// may sit in the pad's own region.
mlir::OpFoldResult getFiller(mlir::tensor::PadOp pad);

/// The tensor that `value` is a slice of, through any reshapes that only split
/// dimensions; else `value`. A chain reads such a slice in place, but one that
/// has a product only if its rows are `contiguous`.
mlir::Value getSlicedTensor(mlir::Value value, bool contiguous);

/// `value`, or if it is a result of a chain that holds some of `stages`, what
/// that chain yields for it.
mlir::Value lookInside(llvm::ArrayRef<mlir::Operation *> stages,
                       mlir::Value value);

/// What `stages` must yield as a chain: the results of the last one, then those
/// that other ops use.
llvm::SmallVector<mlir::Value>
getResults(llvm::ArrayRef<mlir::Operation *> stages);

/// Whether `stages` can become a chain that stands where the last of them does.
bool canMoveTogether(llvm::ArrayRef<mlir::Operation *> stages);

} // namespace braid

#endif // BRAID_ANALYSIS_STAGES_H
