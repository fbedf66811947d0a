//===- Provenance.cpp - What a rewrite hands on ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Provenance.h"

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;
using namespace braid;

void braid::inheritAttributes(Operation *from, Operation *to) {
  for (NamedAttribute attribute : from->getDiscardableAttrs()) {
    StringAttr name = attribute.getName();
    // These describe the op itself, or would be taken to.
    bool isChoice = name == kProviderName && isa<linalg::LinalgOp>(to);
    if (name.strref().starts_with("linalg.") ||
        (name.strref().starts_with("braid.") && !isChoice) ||
        llvm::is_contained(to->getName().getAttributeNames(), name))
      continue;
    if (!to->getDiscardableAttr(name))
      to->setDiscardableAttr(name, attribute.getValue());
  }
}

static bool computes(Operation *op) {
  return isa<linalg::LinalgOp>(op) && !isa<linalg::FillOp>(op);
}

void AttributeKeeper::notifyPatternBegin(const Pattern &pattern,
                                         Operation *op) {
  heir = nullptr;
  ForwardingListener::notifyPatternBegin(pattern, op);
}

void AttributeKeeper::notifyPatternEnd(const Pattern &pattern,
                                       LogicalResult status) {
  heir = nullptr;
  ForwardingListener::notifyPatternEnd(pattern, status);
}

void AttributeKeeper::notifyOperationInserted(Operation *op,
                                              OpBuilder::InsertPoint previous) {
  if (computes(op) && !previous.isSet())
    heir = op;
  ForwardingListener::notifyOperationInserted(op, previous);
}

void AttributeKeeper::notifyOperationErased(Operation *op) {
  if (op == heir)
    heir = nullptr;
  else if (heir && computes(op))
    inheritAttributes(op, heir);
  ForwardingListener::notifyOperationErased(op);
}

void braid::generalizeWithAttributes(Operation *op) {
  AttributeKeeper keeper;
  IRRewriter rewriter(op, &keeper);
  (void)linalg::generalizeNamedOp(rewriter, cast<linalg::LinalgOp>(op));
}

void braid::fillLocations(Operation *root) {
  root->walk([](linalg::GenericOp op) {
    for (BlockArgument argument : op.getBody()->getArguments())
      if (isa<UnknownLoc>(argument.getLoc()))
        argument.setLoc(op.getLoc());
    for (Operation &scalar : *op.getBody())
      if (isa<UnknownLoc>(scalar.getLoc()))
        scalar.setLoc(op.getLoc());
  });
  root->walk([](Operation *user) {
    for (Value operand : user->getOperands())
      if (auto constant = operand.getDefiningOp<arith::ConstantOp>();
          constant && isa<UnknownLoc>(constant.getLoc()))
        constant->setLoc(user->getLoc());
  });
}

void braid::eraseDeadConstants(Operation *root) {
  root->walk([](arith::ConstantOp constant) {
    if (constant->use_empty())
      constant.erase();
  });
}
