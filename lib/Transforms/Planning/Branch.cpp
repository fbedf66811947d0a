//===- Branch.cpp - Choosing a plan at run time ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Branch.h"

#include "braid/Analysis/Extents.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;

static Value isInAny(IndexBuilder &b, ArrayRef<model::SizeRegion> regions,
                     ArrayRef<Value> extents) {
  Value any;
  for (const model::SizeRegion &region : regions) {
    Value all;
    auto require = [&](Value holds) {
      all = all ? b.createOrFold<arith::AndIOp>(all, holds) : holds;
    };
    for (const model::SizeRange &range : region) {
      Value count = b.index(1);
      for (model::Tile tile : range.tiles)
        count = b.mul(count, b.ceilDiv(extents[tile.loop], tile.size));
      if (range.least)
        require(b.atMost(b.index(*range.least), count));
      if (range.most)
        require(b.atMost(count, b.index(*range.most)));
    }
    any = any ? b.createOrFold<arith::OrIOp>(any, all) : all;
  }
  return any;
}

SmallVector<ChainOp> braid::branchOnSizes(RewriterBase &rewriter,
                                          const AnalyzedChain &analyzed,
                                          ArrayRef<model::Variant> variants) {
  ChainOp chain = analyzed.op;
  IndexBuilder b(chain.getLoc(), rewriter);
  b.setInsertionPoint(chain);
  SmallVector<Value> extents = buildExtents(b, analyzed);
  // All copies compute into the same tensors.
  SmallVector<Value> destinations;
  for (auto [id, type] :
       llvm::zip_equal(analyzed.chain.results, chain.getResultTypes())) {
    auto tensorType = cast<RankedTensorType>(type);
    SmallVector<Value> sizes;
    for (auto [dim, loop] : llvm::enumerate(
             analyzed.chain.stages[*analyzed.chain.tensors[id].producer].loops))
      if (tensorType.isDynamicDim(dim))
        sizes.push_back(extents[loop]);
    destinations.push_back(tensor::EmptyOp::create(b, tensorType, sizes));
  }

  SmallVector<ChainOp> copies;
  auto addCopy = [&] {
    copies.push_back(cast<ChainOp>(b.clone(*chain)));
    SmallVector<Value> results;
    for (auto [result, destination] :
         llvm::zip_equal(copies.back().getResults(), destinations))
      results.push_back(bufferization::MaterializeInDestinationOp::create(
                            b, result, destination)
                            .getResult());
    scf::YieldOp::create(b, results);
  };
  scf::IfOp outermost;
  for (const model::Variant &variant : variants.drop_back()) {
    auto branch = scf::IfOp::create(b, chain.getResultTypes(),
                                    isInAny(b, variant.regions, extents),
                                    /*withElseRegion=*/true);
    if (outermost)
      scf::YieldOp::create(b, branch.getResults());
    else
      outermost = branch;
    b.setInsertionPointToStart(branch.thenBlock());
    addCopy();
    b.setInsertionPointToStart(branch.elseBlock());
  }
  addCopy();
  rewriter.replaceOp(chain, outermost);
  return copies;
}
