//===- Rebase.cpp - Moves a work op's operand to a segment ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A work op sees each operand as a dense buffer of its own. Over all segments
// it is a part of one buffer instead, so the types of its views gain an offset.

#include "Maps.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

SmallVector<Value>
ragged::getReshapedSizes(TableBuilder &b, Operation *reshape, ValueRange sizes,
                         function_ref<Value(OpFoldResult)> value) {
  return llvm::TypeSwitch<Operation *, SmallVector<Value>>(reshape)
      .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>([&](auto op) {
        return llvm::map_to_vector(op.getMixedOutputShape(), value);
      })
      .Case<tensor::CollapseShapeOp, memref::CollapseShapeOp>([&](auto op) {
        SmallVector<Value> merged;
        for (const ReassociationIndices &group : op.getReassociationIndices())
          merged.push_back(b.product(sizes.slice(group.front(), group.size())));
        return merged;
      })
      .Default([&](Operation *) { return llvm::to_vector(sizes); });
}

static bool isView(Operation *op) {
  return isa<memref::SubViewOp, memref::ExpandShapeOp, memref::CollapseShapeOp,
             memref::CastOp>(op) &&
         isa<MemRefType>(op->getResult(0).getType());
}

bool ragged::canRebase(Value buffer) {
  return llvm::all_of(buffer.getUsers(), [](Operation *user) {
    if (isView(user))
      return canRebase(user->getResult(0));
    return !isa<CallOpInterface, RegionBranchOpInterface,
                memref::ExtractAlignedPointerAsIndexOp>(user) &&
           !user->hasTrait<OpTrait::IsTerminator>() &&
           llvm::none_of(user->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
  });
}

static MemRefType withAnyOffset(Type type) {
  auto buffer = cast<MemRefType>(type);
  return MemRefType::Builder(buffer).setLayout(
      StridedLayoutAttr::get(type.getContext(), ShapedType::kDynamic,
                             buffer.getStridesAndOffset().first));
}

static void allowAnyOffset(Value view) {
  view.setType(withAnyOffset(view.getType()));
  for (Operation *user : view.getUsers())
    if (isView(user))
      allowAnyOffset(user->getResult(0));
}

void ragged::rebase(TableBuilder &b, Value buffer, Value storage, Value start,
                    ValueRange sizes) {
  MemRefType type = withAnyOffset(buffer.getType());
  SmallVector<OpFoldResult> strides;
  for (auto [dim, fixed] : llvm::enumerate(type.getStridesAndOffset().first))
    strides.push_back(ShapedType::isStatic(fixed)
                          ? OpFoldResult(b.getIndexAttr(fixed))
                          : b.product(sizes.drop_front(dim + 1)));
  Value part =
      memref::ReinterpretCastOp::create(b, type, storage, OpFoldResult(start),
                                        getMixedSizes(type, sizes), strides);

  for (Operation *user : llvm::to_vector(buffer.getUsers())) {
    if (isa<memref::SubViewOp>(user)) {
      allowAnyOffset(user->getResult(0));
    } else if (isView(user)) {
      // Reshaping the part would lose the knowledge that it is dense.
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(user);
      rebase(b, user->getResult(0), storage, start,
             getReshapedSizes(b, user, sizes, [&](OpFoldResult size) {
               return getValueOrCreateConstantIndexOp(b, b.getLoc(), size);
             }));
      user->erase();
    }
  }
  buffer.replaceAllUsesWith(part);
}
