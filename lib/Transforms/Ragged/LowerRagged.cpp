//===- LowerRagged.cpp - Replaces ragged values by tensors ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Maps.h"

#include "braid/Dialect/Braid.h"
#include "braid/Transforms/Ragged/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDLOWERRAGGED
#include "braid/Transforms/Ragged/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

static bool isRaggedOp(Operation *op) {
  return isFromTensor(op) || isToTensor(op) || isa<RaggedMapOp>(op);
}

/// Whether `op` passes a ragged value on without knowing what it is.
static bool carriesRagged(Operation *op) {
  auto hasRagged = [](TypeRange types) {
    return llvm::any_of(types, llvm::IsaPred<RaggedType>);
  };
  if (auto function = dyn_cast<FunctionOpInterface>(op))
    return hasRagged(function.getArgumentTypes()) ||
           hasRagged(function.getResultTypes());
  return !isRaggedOp(op) &&
         (hasRagged(op->getOperandTypes()) || hasRagged(op->getResultTypes()));
}

/// Leaves ragged values only between ragged ops.
static LogicalResult unpackAtBoundaries(Operation *root) {
  auto findCarrier = [](Operation *op) {
    return carriesRagged(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (!root->walk(findCarrier).wasInterrupted())
    return success();

  TypeConverter types;
  types.addConversion([](Type type) { return type; });
  types.addConversion([](RaggedType type, SmallVectorImpl<Type> &parts) {
    parts.append(getFlatTypes(type));
    return success();
  });
  types.addSourceMaterialization([](OpBuilder &b, RaggedType type,
                                    ValueRange parts, Location loc) -> Value {
    return FromFlatOp::create(b, loc, type, parts.front(), parts.drop_front(),
                              nullptr);
  });
  types.addTargetMaterialization(
      [](OpBuilder &b, TypeRange, ValueRange ragged, Location loc) {
        return SmallVector<Value>(
            ToFlatOp::create(b, loc, ragged.front()).getResults());
      });

  ConversionTarget target(*root->getContext());
  target.markUnknownOpDynamicallyLegal(std::not_fn(carriesRagged));
  RewritePatternSet patterns(root->getContext());
  populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                 types);
  populateCallOpTypeConversionPattern(patterns, types);
  populateReturnOpTypeConversionPattern(patterns, types);
  scf::populateSCFStructuralTypeConversions(types, patterns);
  return applyPartialConversion(root, target, std::move(patterns));
}

namespace {

class LowerRaggedPass
    : public braid::impl::BraidLowerRaggedBase<LowerRaggedPass> {
public:
  using Base::Base;

  void runOnOperation() override {
    Operation *root = getOperation();
    root->walk(gatherPages);
    if (failed(unpackAtBoundaries(root)))
      return signalPassFailure();
    lowered.clear();
    hasChanged = false;
    root->walk(hoistInvariants);
    lowerRegions(root);
    IRRewriter rewriter(&getContext());
    if (hasChanged)
      (void)runRegionDCE(rewriter, root->getRegions());
  }

private:
  void lowerRegions(Operation *op) {
    if (isa<WorkOp, ChainOp>(op))
      return;
    for (Region &region : op->getRegions())
      if (!region.empty())
        for (Block *block : getBlocksSortedByDominance(region))
          lower(*block);

    // A ragged value may be used in a later block than its own.
    for (Region &region : op->getRegions()) {
      SmallVector<Operation *> done;
      for (Operation &inner : region.getOps())
        if (isRaggedOp(&inner))
          done.push_back(&inner);
      hasChanged |= !done.empty();
      for (Operation *inner : done)
        inner->dropAllReferences();
      for (Operation *inner : done) {
        for (Value result : inner->getResults())
          lowered.erase(result);
        inner->erase();
      }
    }
  }

  void lower(Block &block) {
    Layouts layouts(block);
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      lowerRegions(op);
      if (isFromTensor(op))
        lowered[op->getResult(0)] = layouts.lowerFrom(op);
      else if (isToTensor(op))
        op->replaceAllUsesWith(
            layouts.lowerTo(op, lowered.at(op->getOperand(0))));
      else if (auto map = dyn_cast<RaggedMapOp>(op))
        lower(map, layouts);
    }
  }

  void lower(RaggedMapOp map, Layouts &layouts) {
    TableBuilder b(map.getLoc(), map);
    SmallVector<Segments> inputs;
    for (auto [index, input] : llvm::enumerate(map.getInputs())) {
      inputs.push_back(lowered.at(input));
      Value first = inputs.front().count, own = inputs.back().count;
      b.require(b.equal(first, own),
                "operand 0 has {} segments, but operand " + Twine(index) +
                    " has {}",
                {first, own});
    }

    Operation *obstacle = findObstacle(map);
    if (flatten && obstacle)
      emitRemark(obstacle->getLoc())
          << "the segments run one after another, because of this '"
          << obstacle->getName() << "'";
    SmallVector<Segments> results = flatten && !obstacle
                                        ? ragged::flatten(map, inputs, layouts)
                                        : loopOverSlices(map, inputs);
    for (auto [result, segments] : llvm::zip_equal(map.getResults(), results)) {
      if (auto type = dyn_cast<RankedTensorType>(result.getType()))
        result.replaceAllUsesWith(stack(b, segments, type));
      else
        lowered[result] = segments;
    }
  }

  DenseMap<Value, Segments> lowered;
  bool hasChanged = false;
};

} // namespace
