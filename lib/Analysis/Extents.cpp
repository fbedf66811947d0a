//===- Extents.cpp - The run-time extents of a chain's loops --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Extents.h"
#include "braid/Analysis/Generics.h"
#include "braid/Analysis/Sizes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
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
  if (auto pad = value.getDefiningOp<tensor::PadOp>())
    return describe(pad.getSource(), dim);
  if (auto argument = dyn_cast<BlockArgument>(value))
    return llvm::formatv("dimension {0} of argument {1}", dim,
                         argument.getArgNumber());
  // Chains and work ops are not in the source.
  Operation *op = value.getDefiningOp();
  std::string text = llvm::formatv(
      "dimension {0} of the result of {1}", dim,
      isa<ChainOp, WorkOp>(op) ? "the op" : op->getName().getStringRef());
  if (auto at = value.getLoc()->findInstanceOf<FileLineColLoc>())
    text += llvm::formatv(" on line {0}", at.getLine());
  return text;
}

namespace {
/// Takes each loop's extent from the first operand that has it, and checks the
/// others against that.
class ExtentBuilder {
public:
  ExtentBuilder(IndexBuilder &b, ArrayRef<int64_t> known)
      : extents(known.size()), b(b), sources(known.size()) {
    for (auto [size, extent, source] : llvm::zip(known, extents, sources)) {
      if (ShapedType::isDynamic(size))
        continue;
      extent = b.index(size);
      source = std::to_string(size);
    }
  }

  void add(Operation *stage, ArrayRef<LoopId> iterators);
  Value sizeOf(Value tensor, unsigned dim);

  SmallVector<Value> extents;
  /// The loops of the intermediates, whose ops are about to go.
  DenseMap<Value, ArrayRef<LoopId>> intermediates;

private:
  void require(Value holds, const Twine &message) {
    if (getConstantIntValue(holds).value_or(0) == 0)
      cf::AssertOp::create(b, holds, ("sizes disagree: " + message).str());
  }
  void agree(LoopId loop, Value tensor, unsigned dim);
  void checkReach(AffineExpr subscript, ArrayRef<LoopId> iterators,
                  Value tensor, unsigned dim);

  IndexBuilder &b;
  SmallVector<std::string> sources;
  DenseSet<std::pair<Value, Value>> checked;
  SmallVector<std::pair<Size, Value>> built;
};
} // namespace

Value ExtentBuilder::sizeOf(Value tensor, unsigned dim) {
  if (auto found = intermediates.find(tensor); found != intermediates.end())
    return extents[found->second[dim]];
  Size origin = traceSize(tensor, dim);
  auto pad =
      origin.tensor ? origin.tensor.getDefiningOp<tensor::PadOp>() : nullptr;
  if (!pad) {
    // Sizes of one origin become one value, and need no check.
    for (auto [known, value] : built)
      if (known == origin)
        return value;
    return built.emplace_back(origin, origin.build(b, b.getLoc())).second;
  }
  dim = origin.dim;
  Value size = sizeOf(pad.getSource(), dim);
  for (OpFoldResult amount :
       {pad.getMixedLowPad()[dim], pad.getMixedHighPad()[dim]})
    size = b.add(size, getValueOrCreateConstantIndexOp(b, b.getLoc(), amount));
  return size;
}

void ExtentBuilder::agree(LoopId loop, Value tensor, unsigned dim) {
  Value size = sizeOf(tensor, dim);
  if (!extents[loop]) {
    extents[loop] = size;
    sources[loop] = describe(tensor, dim);
  } else if (checked.insert({extents[loop], size}).second) {
    require(b.equal(extents[loop], size),
            describe(tensor, dim) + " must equal " + sources[loop]);
  }
}

/// Checks the first and the last iteration, unless there is none.
void ExtentBuilder::checkReach(AffineExpr subscript, ArrayRef<LoopId> iterators,
                               Value tensor, unsigned dim) {
  Value zero = b.index(0), one = b.index(1), any = one;
  SmallVector<Value> first(iterators.size(), zero), last;
  for (LoopId loop : iterators) {
    last.push_back(b.sub(extents[loop], one));
    any = b.min(any, extents[loop]);
  }
  Value end =
      b.add(b.max(b.apply(subscript, first), b.apply(subscript, last)), one);
  Value size = sizeOf(tensor, dim);
  if (!matchPattern(b.atMost(end, size), m_One()))
    require(b.atMost(b.mul(end, any), size),
            describe(tensor, dim) + " is too short for what is read from it");
}

void ExtentBuilder::add(Operation *stage, ArrayRef<LoopId> iterators) {
  b.setLoc(stage->getLoc());
  for (bool isLoop : {true, false}) {
    for (OpOperand &operand : stage->getOpOperands()) {
      for (auto [dim, subscript] :
           llvm::enumerate(generics::getMap(operand).getResults())) {
        auto loop = dyn_cast<AffineDimExpr>(subscript);
        if (loop && isLoop)
          agree(iterators[loop.getPosition()], operand.get(), dim);
        if (!loop && !isLoop)
          checkReach(subscript, iterators, operand.get(), dim);
      }
    }
  }
}

Value braid::buildSize(IndexBuilder &b, Value tensor, unsigned dim) {
  return ExtentBuilder(b, {}).sizeOf(tensor, dim);
}

SmallVector<Value> braid::buildExtents(IndexBuilder &b, linalg::GenericOp op) {
  ExtentBuilder builder(b, op.getStaticLoopRanges());
  builder.add(op, llvm::to_vector(llvm::seq(op.getNumLoops())));
  return builder.extents;
}

SmallVector<Value> braid::buildExtents(IndexBuilder &b,
                                       const AnalyzedChain &analyzed) {
  const model::Chain &chain = analyzed.chain;
  ExtentBuilder builder(
      b, llvm::map_to_vector(
             chain.loops, [](const model::Loop &loop) { return loop.extent; }));
  for (auto [stage, op, iterators] :
       llvm::zip_equal(chain.stages, analyzed.stages, analyzed.iterators)) {
    builder.add(op, iterators);
    builder.intermediates[op->getResult(0)] = stage.loops;
  }
  b.setLoc(analyzed.op->getLoc());
  return builder.extents;
}
