//===- Winograd.cpp - Winograd's transforms as plain products -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"

#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/Transforms/TileUsingInterface.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

static FailureOr<Operation *> decompose(RewriterBase &rewriter, Operation *op) {
  rewriter.setInsertionPoint(op);
  return TypeSwitch<Operation *, FailureOr<Operation *>>(op)
      .Case([&](linalg::WinogradFilterTransformOp op) {
        return linalg::decomposeWinogradFilterTransformOp(rewriter, op);
      })
      .Case([&](linalg::WinogradInputTransformOp op) {
        return linalg::decomposeWinogradInputTransformOp(rewriter, op);
      })
      .Case([&](linalg::WinogradOutputTransformOp op) {
        return linalg::decomposeWinogradOutputTransformOp(rewriter, op);
      });
}

static bool isStatic(Operation *op) {
  return llvm::all_of(op->getOperandTypes(), [](Type type) {
    return cast<ShapedType>(type).hasStaticShape();
  });
}

static Value castToKnownSizes(OpBuilder &builder, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> sizes;
  for (int64_t dim : llvm::seq(type.getRank()))
    sizes.push_back(ValueBoundsConstraintSet::computeConstantBound(
                        presburger::BoundType::EQ, {tensor, dim})
                        .value_or(ShapedType::kDynamic));
  return builder.createOrFold<tensor::CastOp>(tensor.getLoc(),
                                              type.clone(sizes), tensor);
}

/// Upstream decomposes static sizes only, which one tile at a time has.
static Operation *takeSingleTiles(RewriterBase &rewriter, TilingInterface op) {
  SmallVector<OpFoldResult> sizes(op.getLoopIteratorTypes().size(),
                                  rewriter.getIndexAttr(1));
  // The two loops within a tile come first, or between a filter's channels.
  size_t inner = isa<linalg::WinogradFilterTransformOp>(*op) ? 1 : 0;
  sizes[inner] = sizes[inner + 1] = rewriter.getIndexAttr(0);
  FailureOr<scf::SCFTilingResult> tiled = scf::tileUsingSCF(
      rewriter, op, scf::SCFTilingOptions().setTileSizes(sizes));
  if (failed(tiled))
    return op;
  rewriter.replaceOp(op, tiled->replacements);
  Operation *tile = tiled->tiledOps.front();
  rewriter.setInsertionPoint(tile);
  for (OpOperand &operand : tile->getOpOperands())
    operand.set(castToKnownSizes(rewriter, operand.get()));
  Value result = tile->getResult(0);
  rewriter.setInsertionPointAfter(tile);
  auto back = tensor::CastOp::create(rewriter, tile->getLoc(), result.getType(),
                                     result);
  result.replaceAllUsesExcept(back, back);
  result.setType(tile->getOperand(1).getType());
  return tile;
}

LogicalResult braid::decomposeWinograd(Operation *root) {
  IRRewriter rewriter(root->getContext());
  WalkResult result = root->walk([&](Operation *op) -> WalkResult {
    if (!isa<linalg::WinogradFilterTransformOp,
             linalg::WinogradInputTransformOp,
             linalg::WinogradOutputTransformOp>(op))
      return success();
    if (!isStatic(op))
      op = takeSingleTiles(rewriter, cast<TilingInterface>(op));
    Location loc = op->getLoc();
    if (isStatic(op) &&
        isa<FloatType>(getElementTypeOrSelf(op->getResult(0))) &&
        succeeded(decompose(rewriter, op)))
      return success();
    return emitError(loc, "a Winograd transform needs floats, and static sizes "
                          "for its filter and within its tiles");
  });
  return failure(result.wasInterrupted());
}
