//===- GpuChains.cpp - Rewriting chains for a GPU -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuChains.h"

#include "braid/Analysis/Generics.h"
#include "braid/Transforms/Import/Editing.h"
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
