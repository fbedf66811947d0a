//===- Scores.cpp - Sparing the scores of a softmax some work -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Scores.h"

#include "braid/Analysis/Masks.h"

using namespace mlir;
using namespace braid;
using namespace braid::model;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The value that `value` stands for, if a stage receives it from another.
/// `isOnly` is cleared if anything else uses it on the way.
static Value seeThroughStages(const AnalyzedChain &analyzed, Value value,
                              bool &isOnly) {
  const Chain &chain = analyzed.chain;
  isOnly &= value.hasOneUse();
  auto argument = dyn_cast<BlockArgument>(value);
  const auto *user =
      llvm::find(analyzed.stages, value.getParentBlock()->getParentOp());
  if (!argument || user == analyzed.stages.end())
    return value;
  TensorId tensor = chain.stages[user - analyzed.stages.begin()]
                        .inputs[argument.getArgNumber()]
                        .tensor;
  std::optional<StageId> id = chain.tensors[tensor].producer;
  if (!id || chain.stages[*id].kind != Stage::Kind::Pointwise)
    return value;
  isOnly &= chain.countUses(tensor) == 1;
  return seeThroughStages(
      analyzed, analyzed.stages[*id]->getRegion(0).front().back().getOperand(0),
      isOnly);
}

/// Whether `value` is always zero or -inf, which a scale leaves as they are.
static bool isBareMask(const AnalyzedChain &analyzed, Value value) {
  bool ignored = true;
  value = seeThroughStages(analyzed, value, ignored);
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    return isBareMask(analyzed, select.getTrueValue()) &&
           isBareMask(analyzed, select.getFalseValue());
  return getConstantFloat(value) == 0.0 ||
         getConstantFloat(value) == -kInfinity;
}

std::optional<double> braid::bypassScale(const AnalyzedChain &analyzed,
                                         StageId softmax, Bypasses &bypassed) {
  const Chain &chain = analyzed.chain;
  TensorId scores = chain.stages[softmax].inputs[0].tensor;
  std::optional<StageId> id = chain.tensors[scores].producer;
  if (!id || chain.stages[*id].kind != Stage::Kind::Pointwise ||
      chain.countUses(scores) != 1)
    return std::nullopt;
  Value value = analyzed.stages[*id]->getRegion(0).front().back().getOperand(0);
  for (bool isOnly = value.getType().isF32(); isOnly;) {
    Operation *op = seeThroughStages(analyzed, value, isOnly).getDefiningOp();
    if (!isOnly ||
        !isa_and_present<arith::SelectOp, arith::AddFOp, arith::MulFOp,
                         arith::DivFOp>(op) ||
        !llvm::is_contained(analyzed.stages, op->getParentOp()))
      break;
    Value x = op->getOperands().take_back(2)[0], y = op->getOperands().back();
    if (isa<arith::SelectOp, arith::AddFOp>(op)) {
      value = isBareMask(analyzed, y) ? x : y;
      isOnly = isBareMask(analyzed, x) != isBareMask(analyzed, y);
      continue;
    }
    double factor = getConstantFloat(y).value_or(0);
    factor = isa<arith::DivFOp>(op) ? 1 / factor : factor;
    // A larger factor might overflow in the source, and a tiny one underflow.
    if (!(factor <= 1 && factor > std::numeric_limits<float>::epsilon()))
      break;
    bypassed[op] = 0;
    return factor;
  }
  return std::nullopt;
}

Value braid::buildIsUnmasked(IndexBuilder &b, const AnalyzedChain &analyzed,
                             StageId stage, Blocks &blocks, Bypasses &selects) {
  Operation *op = analyzed.stages[stage];
  Value holds;
  for (auto select : op->getRegion(0).getOps<arith::SelectOp>()) {
    double ifTrue = getConstantFloat(select.getTrueValue()).value_or(kInfinity);
    double ifFalse =
        getConstantFloat(select.getFalseValue()).value_or(kInfinity);
    if (ifTrue == ifFalse)
      continue;
    if (Value fact = buildIsAlways(
            b, op, select.getCondition(), ifTrue > ifFalse,
            blocks.boundsOf(analyzed.chain.stages[stage].loops))) {
      holds = holds ? b.createOrFold<arith::AndIOp>(holds, fact) : fact;
      selects[select] = ifTrue > ifFalse ? 1 : 2;
    }
  }
  return holds;
}
