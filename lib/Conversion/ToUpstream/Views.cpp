//===- Views.cpp - Views that upstream lowers wrongly ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"

#include "braid/Dialect/Buffers.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace braid {

/// Whether `expand` splits a dimension into several of dynamic size.
template <typename Op>
static bool splitsDynamically(Op expand) {
  return llvm::any_of(
      expand.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
        return llvm::count_if(group, [&](int64_t dimension) {
                 return expand.getResultType().isDynamicDim(dimension);
               }) > 1;
      });
}

void spellOutExpansion(memref::ExpandShapeOp expand) {
  if (!splitsDynamically(expand))
    return;
  IRRewriter rewriter(expand);
  Location loc = expand.getLoc();
  auto source =
      memref::ExtractStridedMetadataOp::create(rewriter, loc, expand.getSrc());
  SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
  SmallVector<OpFoldResult> strides(sizes.size());
  AffineExpr product =
      rewriter.getAffineSymbolExpr(0) * rewriter.getAffineSymbolExpr(1);
  for (auto [group, innermost] :
       llvm::zip_equal(expand.getReassociationIndices(), source.getStrides())) {
    OpFoldResult stride = innermost;
    for (int64_t dimension : llvm::reverse(group)) {
      strides[dimension] = stride;
      stride = affine::makeComposedFoldedAffineApply(
          rewriter, loc, product, {stride, sizes[dimension]});
    }
  }
  // The op's operands must be static exactly where its type is.
  MemRefType type = expand.getResultType();
  auto [staticStrides, staticOffset] = type.getStridesAndOffset();
  auto match = [&](OpFoldResult value, int64_t known) -> OpFoldResult {
    if (ShapedType::isStatic(known))
      return rewriter.getIndexAttr(known);
    return getValueOrCreateConstantIndexOp(rewriter, loc, value);
  };
  for (int64_t i = 0; i < type.getRank(); ++i) {
    sizes[i] = match(sizes[i], type.getDimSize(i));
    strides[i] = match(strides[i], staticStrides[i]);
  }
  rewriter.replaceOpWithNewOp<memref::ReinterpretCastOp>(
      expand, type, source.getBaseBuffer(),
      match(source.getOffset(), staticOffset), sizes, strides);
}

void spellOutExpansion(tensor::ExpandShapeOp expand) {
  if (!splitsDynamically(expand))
    return;
  IRRewriter rewriter(expand);
  Location loc = expand.getLoc();
  RankedTensorType type = expand.getResultType();
  SmallVector<Value> sizes;
  for (auto [dim, size] : llvm::enumerate(expand.getMixedOutputShape()))
    if (type.isDynamicDim(dim))
      sizes.push_back(getValueOrCreateConstantIndexOp(rewriter, loc, size));
  Value buffer = memref::AllocOp::create(
      rewriter, loc, MemRefType::get(type.getShape(), type.getElementType()),
      sizes);
  Value merged = memref::CollapseShapeOp::create(
      rewriter, loc, buffer, expand.getReassociationIndices());
  bufferization::MaterializeInDestinationOp::create(
      rewriter, loc, Type(), expand.getSrc(), merged, /*restrict=*/false,
      /*writable=*/true);
  rewriter.replaceOpWithNewOp<bufferization::ToTensorOp>(
      expand, type, buffer, /*restrict=*/true, /*writable=*/true);
}

} // namespace braid
