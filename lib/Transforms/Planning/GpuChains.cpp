//===- GpuChains.cpp - Rewriting chains for a GPU -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuChains.h"

#include "braid/Analysis/Extents.h"
#include "braid/Analysis/Generics.h"
#include "braid/Model/Solver.h"
#include "braid/Transforms/Import/Editing.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

/// The most scalar ops that computing a stage again may grow a reader to.
constexpr size_t kLongestBody = 200;

static size_t countLongDimensions(Operation *stage) {
  return llvm::count_if(cast<ShapedType>(stage->getResultTypes()[0]).getShape(),
                        [](int64_t size) { return size != 1; });
}

void braid::inlineStages(RewriterBase &rewriter, ChainOp chain) {
  if (chain.getLoops())
    return;
  Block *body = chain.getBody();
  auto stages = llvm::to_vector(body->getOps<GenericOp>());
  bool multiplies = llvm::any_of(stages, isProductStage);
  // What has one value for each row of a reduction is worth keeping.
  std::optional<size_t> rowRank;
  for (GenericOp stage : stages)
    if (stage.getNumReductionLoops() && !multiplies)
      rowRank =
          std::min(rowRank.value_or(SIZE_MAX), countLongDimensions(stage));

  auto inlineOne = [&](GenericOp reader) {
    for (OpOperand *input : reader.getDpsInputOperands()) {
      GenericOp producer = generics::getPointwiseProducer(input->get());
      if (!producer || producer->getBlock() != body ||
          llvm::is_contained(producer->getUsers(), body->getTerminator()) ||
          !generics::isPlain(generics::getMap(*input)) ||
          (rowRank && countLongDimensions(producer) <= *rowRank) ||
          (!producer->hasOneUse() &&
           (multiplies || producer.getBody()->getOperations().size() +
                                  reader.getBody()->getOperations().size() >
                              kLongestBody)) ||
          failed(generics::inlineProducer(*input)))
        continue;
      if (producer->use_empty()) {
        llvm::replace(stages, producer, GenericOp());
        rewriter.eraseOp(producer);
      }
      return true;
    }
    return false;
  };
  for (GenericOp &reader : llvm::reverse(stages))
    while (reader && !isProductStage(reader) && inlineOne(reader))
      rewriter.modifyOpInPlace(reader, [] {});
}

SmallVector<ChainOp> braid::branchOnSizes(RewriterBase &rewriter,
                                          const AnalyzedChain &analyzed,
                                          ArrayRef<model::Schedule> schedules,
                                          const model::Gpu &gpu) {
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
  for (const model::Schedule &schedule : schedules.drop_back()) {
    Value items = b.index(1);
    for (model::Tile tile : schedule.parallel)
      items = b.mul(items, b.ceilDiv(extents[tile.loop], tile.size));
    auto branch =
        scf::IfOp::create(b, chain.getResultTypes(),
                          b.atMost(b.index(model::getFewestItems(gpu)), items),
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
