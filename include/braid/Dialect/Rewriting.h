//===- Rewriting.h - Small helpers of rewrites ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_REWRITING_H
#define BRAID_DIALECT_REWRITING_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace braid {

/// Marks the loop that a work op has become, whose accesses need no checks. It
/// has no dialect, so that any tool can read it.
constexpr llvm::StringLiteral kInBoundsAttr = "in_bounds";

/// `element`, in the shape of `type` if that has one.
inline mlir::Type withElement(mlir::Type type, mlir::Type element) {
  auto shaped = mlir::dyn_cast<mlir::ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

/// `number` as a constant of `type`, which may be an index or a vector.
inline mlir::Value buildInteger(mlir::ImplicitLocOpBuilder &b, mlir::Type type,
                                const llvm::APInt &number) {
  mlir::TypedAttr value = b.getIntegerAttr(getElementTypeOrSelf(type), number);
  if (auto shaped = mlir::dyn_cast<mlir::ShapedType>(type))
    value = mlir::DenseElementsAttr::get(shaped, value);
  return mlir::arith::ConstantOp::create(b, value);
}

/// Rewrites `ops`, and no others, with the patterns of `populate`.
inline void applyTo(llvm::ArrayRef<mlir::Operation *> ops,
                    void (*populate)(mlir::RewritePatternSet &)) {
  if (ops.empty())
    return;
  mlir::RewritePatternSet patterns(ops.front()->getContext());
  populate(patterns);
  (void)mlir::applyOpPatternsGreedily(
      ops, std::move(patterns),
      mlir::GreedyRewriteConfig()
          .setStrictness(mlir::GreedyRewriteStrictness::ExistingOps)
          .enableFolding(false));
}

} // namespace braid

#endif // BRAID_DIALECT_REWRITING_H
