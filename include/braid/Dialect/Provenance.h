//===- Provenance.h - What a rewrite hands on -------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_PROVENANCE_H
#define BRAID_DIALECT_PROVENANCE_H

#include "mlir/IR/PatternMatch.h"

namespace braid {

/// Gives `to` the attributes that another tool has put on `from`, whose work it
/// takes over. Where both have one, `to` keeps its own.
void inheritAttributes(mlir::Operation *from, mlir::Operation *to);

/// Does that for upstream's patterns, which build a linalg op in place of
/// another without its attributes.
class AttributeKeeper : public mlir::RewriterBase::ForwardingListener {
public:
  explicit AttributeKeeper(mlir::OpBuilder::Listener *next = nullptr)
      : ForwardingListener(next) {}

private:
  void notifyPatternBegin(const mlir::Pattern &pattern,
                          mlir::Operation *op) override;
  void notifyPatternEnd(const mlir::Pattern &pattern,
                        llvm::LogicalResult status) override;
  void notifyOperationInserted(mlir::Operation *op,
                               mlir::OpBuilder::InsertPoint previous) override;
  void notifyOperationErased(mlir::Operation *op) override;

  /// The last linalg op that the running pattern has built.
  mlir::Operation *heir = nullptr;
};

/// Replaces the named linalg op `op` by a generic, if it can be one.
void generalizeWithAttributes(mlir::Operation *op);

/// Locates what upstream leaves without a location under `root`: the scalar
/// code of a linalg op at that op, and a merged constant at a user.
void fillLocations(mlir::Operation *root);

/// Erases the constants under `root` that a rewrite has left unused.
void eraseDeadConstants(mlir::Operation *root);

} // namespace braid

#endif // BRAID_DIALECT_PROVENANCE_H
