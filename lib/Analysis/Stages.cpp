//===- Stages.cpp - What one op is to a chain -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Stages.h"

#include "braid/Analysis/Contractions.h"
#include "braid/Analysis/Generics.h"
#include "braid/Target/Gpu.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;

/// Vector instructions for a transcendental function or a division.
constexpr int64_t kTranscendentalInstructions = 12;

bool braid::isMultiplyAdd(Operation *op) {
  if (!isa<GenericOp>(op) || !isContraction(op) ||
      !generics::getResultMap(op).isProjectedPermutation())
    return false;
  Value start = cast<GenericOp>(op).getOutputs()[0];
  if (auto fill = start.getDefiningOp<linalg::FillOp>())
    start = fill.value();
  return matchPattern(start, m_AnyZeroFloat()) || matchPattern(start, m_Zero());
}

/// Whether vectors along `loop` step through the inputs of `op` one element at
/// a time.
static bool takesLanes(GenericOp op, unsigned loop) {
  SmallVector<int64_t> origin(op.getNumLoops()), next = origin;
  next[loop] = 1;
  bool isSummed = !generics::getResultMap(op).isFunctionOfDim(loop);
  return llvm::all_of(op.getDpsInputOperands(), [&](OpOperand *input) {
    AffineMap map = op.getMatchingIndexingMap(input);
    int64_t step =
        llvm::sum_of(map.compose(next)) - llvm::sum_of(map.compose(origin));
    return step == 1 || (step == 0 && !isSummed);
  });
}

/// Whether `op` multiplies matrices, or a matrix and a vector: some loop of its
/// result is a subscript of one input alone, and the inputs do not both run
/// along its last.
static bool multipliesMatrices(GenericOp op) {
  AffineMap lhs = op.getIndexingMapsArray()[0],
            rhs = op.getIndexingMapsArray()[1];
  ArrayRef<AffineExpr> loops = generics::getResultMap(op).getResults();
  auto isOwn = [&](AffineMap one, AffineMap other) {
    return llvm::any_of(loops, [&](AffineExpr loop) {
      return llvm::is_contained(one.getResults(), loop) &&
             !other.isFunctionOfDim(cast<AffineDimExpr>(loop).getPosition());
    });
  };
  auto runsAlongLast = [&](AffineMap map) {
    return map.getNumResults() && map.getResults().back() == loops.back();
  };
  return isOwn(lhs, rhs) != isOwn(rhs, lhs)
             ? !runsAlongLast(lhs) || !runsAlongLast(rhs)
             : isOwn(lhs, rhs);
}

bool braid::isProductStage(Operation *op) {
  if (!isMultiplyAdd(op) || !isChainable(op))
    return false;
  auto generic = cast<GenericOp>(op);
  return llvm::any_of(
             llvm::seq(generic.getNumLoops()),
             [&](unsigned loop) { return takesLanes(generic, loop); }) &&
         (multipliesMatrices(generic) || !getGpu(op));
}

Operation *braid::getCombiner(Block &body, unsigned result) {
  Operation *yield = body.getTerminator();
  Value carried =
      body.getArguments().take_back(yield->getNumOperands())[result];
  Operation *combiner = yield->getOperand(result).getDefiningOp();
  bool fits = combiner && combiner->hasOneUse() && carried.hasOneUse() &&
              *carried.user_begin() == combiner &&
              linalg::getCombinerOpKind(combiner) &&
              arith::getNeutralElement(combiner);
  return fits ? combiner : nullptr;
}

/// In memory, a vector of odd integers is packed into bits and a memref is not.
static bool hasVectorElements(Value tensor) {
  Type type = getElementTypeOrSelf(tensor);
  return type.isIndex() || llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                                              type.getIntOrFloatBitWidth());
}

bool braid::isDetour(Operation &op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  return branch && op.getNumResults() &&
         branch.elseBlock()->without_terminator().empty();
}

llvm::Error braid::describeBody(GenericOp op, model::Stage &stage,
                                SetVector<Value> &tables) {
  Operation *fault = nullptr;
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
    Value value = use->get();
    if (isa<tensor::ExtractOp>(use->getOwner()) &&
        (use->getOwner()->getParentOp() == op || !getGpu(op)) &&
        getElementTypeOrSelf(value).isSignlessIntOrIndexOrFloat()) {
      if (isa<TensorType>(value.getType()))
        tables.insert(value);
    } else if (!value.getType().isIntOrIndexOrFloat()) {
      fault = use->getOwner();
    }
  });
  op.getBody()->walk([&](Operation *inner) {
    // Items run in any order, which only a failed assertion does not reveal.
    if ((isa<linalg::IndexOp>(inner) && inner->getParentOp() != op) ||
        (!isMemoryEffectFree(inner) && !isa<cf::AssertOp>(inner)) ||
        llvm::any_of(inner->getResultTypes(), llvm::IsaPred<ShapedType>))
      fault = inner;
    stage.body.asserts |= isa<cf::AssertOp>(inner);
  });
  if (fault)
    return llvm::createStringError("a stage holds '" +
                                   fault->getName().getStringRef() + "'");

  model::Body &body = stage.body;
  body.vectorizes = llvm::all_of(tables, hasVectorElements) &&
                    llvm::all_of(op->getOperands(), hasVectorElements);
  for (Operation &scalar : op.getBody()->without_terminator()) {
    body.vectorizes &=
        (OpTrait::hasElementwiseMappableTraits(&scalar) || isDetour(scalar) ||
         isa<linalg::IndexOp, arith::ConstantOp, tensor::ExtractOp,
             cf::AssertOp>(scalar)) &&
        llvm::all_of(scalar.getResultTypes(),
                     [](Type type) { return type.isIntOrIndexOrFloat(); });
    bool isMath = isa_and_present<math::MathDialect>(scalar.getDialect());
    bool costly = isa<arith::DivFOp>(scalar) ||
                  (isMath && !isa<math::AbsFOp, math::FmaOp>(scalar));
    stage.instructions += costly ? kTranscendentalInstructions : 1;
    body.callsMath |= isMath;
    body.length +=
        !isa<linalg::IndexOp, arith::ConstantOp, arith::IndexCastOp>(scalar);
  }
  body.reorderable =
      llvm::all_of(llvm::seq(op->getNumResults()), [&](unsigned result) {
        return getCombiner(*op.getBody(), result);
      });
  return llvm::Error::success();
}

bool braid::isPlainPad(Operation *op) {
  auto pad = dyn_cast_if_present<tensor::PadOp>(op);
  return pad && pad.getLow().empty() && pad.getConstantPaddingValue();
}

OpFoldResult braid::getFiller(tensor::PadOp pad) {
  return getAsOpFoldResult(pad.getConstantPaddingValue());
}

Value braid::getSlicedTensor(Value value, bool contiguous) {
  if (auto expand = value.getDefiningOp<tensor::ExpandShapeOp>()) {
    Value whole = getSlicedTensor(expand.getSrc(), contiguous);
    return whole == expand.getSrc() ? value : whole;
  }
  auto slice = value.getDefiningOp<tensor::ExtractSliceOp>();
  if (!slice || slice.getType().getRank() == 0 ||
      slice.getSourceType().getEncoding() ||
      llvm::is_contained(slice.getStaticStrides(), 0) ||
      (contiguous && (slice.getStaticStrides().back() != 1 ||
                      slice.getStaticSizes().back() == 1)))
    return value;
  return getSlicedTensor(slice.getSource(), contiguous);
}

//===----------------------------------------------------------------------===//
// Several stages
//===----------------------------------------------------------------------===//

Value braid::lookInside(ArrayRef<Operation *> stages, Value value) {
  auto chain = value.getDefiningOp<ChainOp>();
  if (!chain)
    return value;
  Value yielded = chain.getBody()->getTerminator()->getOperand(
      cast<OpResult>(value).getResultNumber());
  return llvm::is_contained(stages, yielded.getDefiningOp()) ? yielded : value;
}

/// The ops other than `stages` that use `value`, even through a chain's result.
static SmallVector<Operation *> getOtherUsers(ArrayRef<Operation *> stages,
                                              Value value) {
  SmallVector<Operation *> users;
  for (OpOperand &use : value.getUses()) {
    Operation *user = use.getOwner();
    if (isa<YieldOp>(user) && isa<ChainOp>(user->getParentOp()) &&
        user->getBlock() == value.getParentBlock())
      users.append(getOtherUsers(
          stages, user->getParentOp()->getResult(use.getOperandNumber())));
    else if (llvm::none_of(stages, [&](Operation *stage) {
               return stage->isAncestor(user);
             }))
      users.push_back(user);
  }
  return users;
}

SmallVector<Value> braid::getResults(ArrayRef<Operation *> stages) {
  SmallVector<Value> results(stages.back()->getResults());
  for (Operation *stage : stages.drop_back())
    for (Value value : stage->getResults())
      if (!getOtherUsers(stages, value).empty())
        results.push_back(value);
  return results;
}

bool braid::canMoveTogether(ArrayRef<Operation *> stages) {
  auto comesFirst = [](Operation *user, Operation *last) {
    for (; last; last = last->getParentOp())
      if (Operation *beside =
              last->getBlock() ? last->getBlock()->findAncestorOpInBlock(*user)
                               : nullptr)
        return beside->isBeforeInBlock(last);
    return false;
  };
  for (Operation *stage : stages.drop_back())
    for (Value value : stage->getResults())
      for (Operation *user : getOtherUsers(stages, value))
        if (comesFirst(user, stages.back()))
          return false;
  return true;
}
