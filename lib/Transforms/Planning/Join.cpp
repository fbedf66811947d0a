//===- Join.cpp - Chains without a product join their neighbours ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Join.h"

#include "braid/Transforms/Forming/Grouping.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;

/// A chain that takes less than this share of its neighbour's time has too
/// little to give for the two to be planned together.
constexpr double kLeastShare = 0.002;

namespace {
class Joiner {
public:
  Joiner(RewriterBase &rewriter, MutableArrayRef<PlannedChain> chains,
         Planner &planner, Fusing fusing)
      : rewriter(rewriter), planner(planner), fusing(fusing) {
    for (PlannedChain &chain : chains)
      if (chain.op && !chain.isFixed && !chain.op.getLoops())
        open[chain.op] = &chain;
  }
  void join(PlannedChain &light);

private:
  SetVector<PlannedChain *> findNeighbours(ChainOp chain) const;
  bool isWorthPlanning(PlannedChain &light, PlannedChain &heavy) const;
  void merge(PlannedChain &first, PlannedChain &second, Part part);

  RewriterBase &rewriter;
  Planner &planner;
  Fusing fusing;
  DenseMap<Operation *, PlannedChain *> open;
};
} // namespace

static bool hasProduct(const PlannedChain &chain) {
  return !chain.part.plan.schedule.products.empty();
}

static SetVector<Value> getOperands(ChainOp chain) {
  SetVector<Value> operands;
  getUsedValuesDefinedAbove(chain.getRegion(), operands);
  return operands;
}

/// The chains with a product that `chain` reads, or that read it.
SetVector<PlannedChain *> Joiner::findNeighbours(ChainOp chain) const {
  SetVector<PlannedChain *> neighbours;
  auto add = [&](Operation *op) {
    PlannedChain *other = open.lookup(op);
    if (other && hasProduct(*other) && op->getBlock() == chain->getBlock())
      neighbours.insert(other);
  };
  for (Value operand : getOperands(chain))
    add(operand.getDefiningOp());
  for (Operation *user : chain->getUsers())
    add(user->getParentOp());
  return neighbours;
}

bool Joiner::isWorthPlanning(PlannedChain &light, PlannedChain &heavy) const {
  if (light.part.stages.size() + heavy.part.stages.size() > kMostStages)
    return false;
  // A plan for dynamic sizes rests on guesses. Joined, a product that turns out
  // to have one row would run on one thread.
  auto isDynamic = [](Operation *op) {
    auto stage = dyn_cast<linalg::LinalgOp>(op);
    return stage && stage.hasDynamicShape();
  };
  return fusing == Fusing::WhereLegal ||
         (light.part.plan.cost.cycles >=
              kLeastShare * heavy.part.plan.cost.cycles &&
          llvm::none_of(light.part.stages, isDynamic) &&
          llvm::none_of(heavy.part.stages, isDynamic));
}

void Joiner::merge(PlannedChain &first, PlannedChain &second, Part part) {
  NamedAttrList foreign;
  for (PlannedChain *chain : {&first, &second}) {
    for (NamedAttribute attribute : chain->op->getDiscardableAttrs())
      foreign.set(attribute.getName(), attribute.getValue());
    open.erase(chain->op);
    inlineChain(rewriter, std::exchange(chain->op, nullptr));
  }
  second.op = wrapInChain(rewriter, part.stages, locate(part.stages));
  second.op->setDiscardableAttrs(foreign.getDictionary(rewriter.getContext()));
  second.part = std::move(part);
  open[second.op] = &second;
}

void Joiner::join(PlannedChain &light) {
  if (!open.contains(light.op) || hasProduct(light) ||
      planner.constants.isConstant(light.op.getOperation()) ||
      llvm::any_of(getOperands(light.op), [](Value operand) {
        return getSlicedTensor(operand, /*contiguous=*/true) !=
               getSlicedTensor(operand, /*contiguous=*/false);
      }))
    return;

  std::optional<Part> best;
  std::array<PlannedChain *, 2> bestPair = {};
  double mostGain =
      fusing == Fusing::WhereLegal ? std::numeric_limits<double>::lowest() : 0;
  std::string loss;
  for (PlannedChain *heavy : findNeighbours(light.op)) {
    if (!isWorthPlanning(light, *heavy))
      continue;
    std::array<PlannedChain *, 2> pair = {&light, heavy};
    if (heavy->op->isBeforeInBlock(light.op))
      std::swap(pair[0], pair[1]);
    Part part{{}, {}, model::Cost()};
    double apart = 0;
    for (PlannedChain *own : pair) {
      part.stages.append(own->part.stages);
      *part.unfused += own->part.plan.cost;
      apart += own->part.plan.cost.cycles;
    }
    if (llvm::errorToBool(planner.plan(part.stages).moveInto(part.plan)))
      continue;
    double gain = apart - part.plan.cost.cycles;
    if (gain <= mostGain) {
      loss = describeLoss(part, planner.getMachine());
      continue;
    }
    // The report compares with each product in a chain of its own.
    part.unfused = light.part.plan.cost;
    *part.unfused += heavy->part.unfused.value_or(heavy->part.plan.cost);
    mostGain = gain;
    best = std::move(part);
    bestPair = pair;
  }
  if (best)
    merge(*bestPair[0], *bestPair[1], std::move(*best));
  else if (!loss.empty())
    light.cuts.push_back({light.op.getLoc(), loss});
}

void braid::joinChains(RewriterBase &rewriter,
                       MutableArrayRef<PlannedChain> chains, Planner &planner,
                       Fusing fusing) {
  if (fusing == Fusing::Never)
    return;
  Joiner joiner(rewriter, chains, planner, fusing);
  for (PlannedChain &chain : chains)
    joiner.join(chain);
}
