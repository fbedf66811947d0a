//===- Extents.cpp - The run-time extents of a chain's loops --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Extents.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using model::LoopId;

Value braid::buildSpan(IndexBuilder &b, const model::Index &index,
                       function_ref<Value(LoopId)> sizeOf) {
  if (index.terms.size() == 1 && index.terms[0].step == 1)
    return sizeOf(index.terms[0].loop);
  Value one = b.index(1), span = one;
  for (model::Index::Term term : index.terms) {
    span = b.mapChoices(span, [&](Value sofar) {
      return b.mapChoices(sizeOf(term.loop), [&](Value size) {
        Value reach = b.add(sofar, b.mul(b.sub(size, one), b.index(term.step)));
        // An empty loop empties the span.
        return b.mul(reach, b.min(b.min(size, sofar), one));
      });
    });
  }
  return span;
}

/// How an error message refers to a dimension of `value`.
static std::string describe(Value value, unsigned dim) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return llvm::formatv("dimension {0} of argument {1}", dim,
                         argument.getArgNumber());
  std::string text = llvm::formatv("dimension {0} of the result of {1}", dim,
                                   value.getDefiningOp()->getName());
  if (auto at = value.getLoc()->findInstanceOf<FileLineColLoc>())
    text += llvm::formatv(" on line {0}", at.getLine());
  return text;
}

FailureOr<SmallVector<Value>>
braid::buildExtents(IndexBuilder &b, const AnalyzedChain &analyzed) {
  const model::Chain &chain = analyzed.chain;
  SmallVector<Value> extents(chain.loops.size());
  SmallVector<std::string> sources(chain.loops.size());
  for (auto [loop, extent, source] : llvm::zip(chain.loops, extents, sources)) {
    if (loop.extent == model::kDynamic)
      continue;
    extent = b.index(loop.extent);
    source = std::to_string(loop.extent);
  }

  DenseSet<std::pair<Value, Value>> checked;
  auto require = [&](Value holds, const Twine &message) {
    if (getConstantIntValue(holds).value_or(0) == 0)
      cf::AssertOp::create(b, holds, ("sizes disagree: " + message).str());
  };
  auto agree = [&](LoopId loop, Value size, std::string source) {
    if (!extents[loop]) {
      extents[loop] = size;
      sources[loop] = std::move(source);
    } else if (checked.insert({extents[loop], size}).second) {
      require(b.equal(extents[loop], size),
              source + " must equal " + sources[loop]);
    }
  };
  // The size of a dimension with its padding; that of a stage is its loop's.
  auto paddedSize = [&](const model::Access &access, unsigned dim) {
    std::optional<model::StageId> id = chain.tensors[access.tensor].producer;
    Value size = id ? extents[chain.stages[*id].loops[dim]]
                    : b.createOrFold<tensor::DimOp>(
                          analyzed.tensors[access.tensor], dim);
    for (auto [padded, high] : access.padding)
      if (size && padded == dim)
        size = b.add(size, b.index(high));
    return size;
  };

  for (auto [stage, op] : llvm::zip_equal(chain.stages, analyzed.stages)) {
    b.setLoc(op->getLoc());
    auto generic = dyn_cast<linalg::GenericOp>(op);
    for (auto [position, access] : llvm::enumerate(stage.inputs)) {
      Value value = analyzed.tensors[access.tensor];
      for (auto [dim, index] : llvm::enumerate(access.indices)) {
        if (generic &&
            !isa<AffineDimExpr>(
                generic.getIndexingMapsArray()[position].getResult(dim)))
          continue;
        // The offset of a lone loop is the padding before it.
        if (Value size = paddedSize(access, dim))
          agree(index.terms[0].loop, b.sub(size, b.index(index.offset)),
                describe(value, dim));
      }
    }
    if (!generic)
      continue;
    // Asking a fill for its size would keep the whole tensor alive.
    Value init = generic.getOutputs()[0];
    while (isa_and_present<linalg::FillOp, linalg::GenericOp>(
        init.getDefiningOp()))
      init = cast<DestinationStyleOpInterface>(init.getDefiningOp())
                 .getTiedOpOperand(cast<OpResult>(init))
                 ->get();
    if (analyzed.op->isAncestor(init.getParentRegion()->getParentOp()))
      continue;
    for (auto [dim, loop] : llvm::enumerate(stage.loops))
      agree(loop, b.createOrFold<tensor::DimOp>(init, dim),
            describe(init, dim));
  }
  if (llvm::is_contained(extents, Value()))
    return emitError(
        analyzed.op->getLoc(),
        "no operand of the chain gives the extent of one of its loops");

  for (auto [stage, op] : llvm::zip_equal(chain.stages, analyzed.stages)) {
    b.setLoc(op->getLoc());
    for (const model::Access &access : stage.inputs) {
      for (auto [dim, index] : llvm::enumerate(access.indices)) {
        if (index.asLoop())
          continue;
        Value span =
            buildSpan(b, index, [&](LoopId id) { return extents[id]; });
        Value end = b.add(span, b.index(index.offset));
        require(b.atMost(end, paddedSize(access, dim)),
                describe(analyzed.tensors[access.tensor], dim) +
                    " is too short for what is read from it");
      }
    }
  }
  b.setLoc(analyzed.op->getLoc());
  return extents;
}
