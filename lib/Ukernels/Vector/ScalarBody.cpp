//===- ScalarBody.cpp - Scalar code, for all lanes at once ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The body is copied op by op, and a value stays scalar for as long as it is
// the same in all lanes. So does an integer that grows evenly from lane to
// lane: a table that it indexes is then loaded, not gathered.
//
// Upstream's vectoriser takes neither windows, nor pads, nor the assertions
// that stand beside a gather.
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "braid/Analysis/Stages.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

/// A longer step is not followed, which keeps its products from overflowing.
constexpr int64_t kLongestStep = 1 << 20;

namespace {
class Evaluator {
public:
  Evaluator(KernelBuilder &b, Value mask) : b(b), mask(mask) {}
  Values run(Block &body, ValueRange arguments,
             std::optional<unsigned> laneArgument);

private:
  bool isVector(Value value) const {
    return isa<VectorType>(copies.lookupOrDefault(value).getType());
  }
  bool varies(Value value) const {
    return isVector(value) || steps.contains(value);
  }
  /// The copy of `value`: a vector if it varies, and else a scalar.
  Value get(Value value);
  /// `vector` in the lanes that exist, and 1 in the others.
  Value withOnesInTail(Value vector);
  std::optional<int64_t> findStep(Operation &op) const;
  Value isInside(LookupOp lookup);
  Value lookUp(LookupOp lookup);
  void emitOnVectors(Operation &op);
  void emitDetour(scf::IfOp branch);

  KernelBuilder &b;
  Value mask;
  IRMapping copies;
  /// How much a value grows from lane to lane. Its copy is the first lane's.
  DenseMap<Value, int64_t> steps;
};
} // namespace

Value Evaluator::get(Value value) {
  Value copy = copies.lookupOrDefault(value);
  auto step = steps.find(value);
  if (step == steps.end())
    return copy;
  return b.ramp(copy,
                b.materialize(b.getIntegerAttr(copy.getType(), step->second)));
}

Value Evaluator::withOnesInTail(Value vector) {
  return mask ? b.select(mask, vector,
                         b.materialize(b.getOneAttr(vector.getType())))
              : vector;
}

std::optional<int64_t> Evaluator::findStep(Operation &op) const {
  if (llvm::any_of(op.getOperands(), [&](Value x) { return isVector(x); }))
    return std::nullopt;
  auto stepOf = [&](unsigned operand) {
    return steps.lookup(op.getOperand(operand));
  };
  std::optional<int64_t> step;
  if (isa<arith::IndexCastOp>(op) && bitsOf(op.getResult(0).getType()) == 64)
    step = stepOf(0);
  else if (isa<arith::AddIOp>(op))
    step = stepOf(0) + stepOf(1);
  else if (isa<arith::SubIOp>(op))
    step = stepOf(0) - stepOf(1);
  else if (isa<arith::MulIOp>(op))
    if (std::optional<int64_t> factor = getConstantIntValue(op.getOperand(1));
        factor && *factor >= -kLongestStep && *factor <= kLongestStep)
      step = stepOf(0) * *factor;
  return step && std::abs(*step) <= kLongestStep ? step : std::nullopt;
}

/// Whether each lane's element lies in the table; a scalar if they all agree,
/// and null if they must.
Value Evaluator::isInside(LookupOp lookup) {
  Value inside;
  for (int64_t dim : lookup.getPadded()) {
    Value index = lookup.getIndices()[dim];
    Value size = b.createOrFold<memref::DimOp>(lookup.getTable(), dim);
    Value position = get(index);
    // Narrow lanes compare faster. Clamped, the first index fits them.
    if (int64_t step = steps.lookup(index);
        step &&
        llvm::isInt<24>(getConstantIntValue(size).value_or(INT64_MAX))) {
      auto narrow = [&](Value x) {
        return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), x);
      };
      constexpr int64_t kFar = 1 << 29;
      Value first = b.max(b.min(copies.lookupOrDefault(index), b.index(kFar)),
                          b.index(-kFar));
      first = narrow(first);
      position = b.ramp(first, narrow(b.index(step)));
      size = narrow(size);
    }
    // Unsigned, so that a negative index fails too.
    Value fits = arith::CmpIOp::create(b, arith::CmpIPredicate::ult, position,
                                       varies(index) ? b.splat(size) : size);
    if (inside && inside.getType() != fits.getType()) {
      inside = b.splat(inside);
      fits = b.splat(fits);
    }
    inside = inside ? arith::AndIOp::create(b, inside, fits) : fits;
  }
  return inside;
}

Value Evaluator::lookUp(LookupOp lookup) {
  ValueRange indices = lookup.getIndices();
  Cursor at =
      b.cursorAt(lookup.getTable(), b.getMultiDimIdentityMap(indices.size()));
  Value step = b.index(0), offsets;
  for (auto [dim, index] : llvm::enumerate(indices)) {
    Value copy = copies.lookupOrDefault(index);
    if (isVector(index)) {
      Value own = b.mul(copy, b.splat(at.strides[dim]));
      offsets = offsets ? b.add(offsets, own) : own;
      continue;
    }
    at = b.advance(at, dim, copy);
    step = b.add(step, b.mul(at.strides[dim], b.index(steps.lookup(index))));
  }

  Value inside = isInside(lookup);
  Value filler = inside ? get(lookup.getFiller()) : nullptr;
  if (llvm::none_of(lookup->getOperands(),
                    [&](Value x) { return varies(x); })) {
    auto load = [&] { return b.loadScalar(at); };
    return inside ? b.choose(inside, load, filler) : load();
  }
  at.strides = {step};
  auto load = [&](Value active) {
    if (!offsets && !isZeroInteger(step))
      return b.load(at, 0, active);
    Value even = b.ramp(b.index(0), step);
    return b.gather(at, offsets ? b.add(offsets, even) : even, active);
  };
  if (!inside)
    return load(mask);
  if (!isa<VectorType>(inside.getType()))
    return b.choose(inside, [&] { return load(mask); }, b.splat(filler));
  Value active = mask ? arith::AndIOp::create(b, inside, mask) : inside;
  return b.select(inside, load(active), b.splat(filler));
}

void Evaluator::emitOnVectors(Operation &op) {
  Values operands;
  for (Value operand : op.getOperands())
    operands.push_back(b.splat(get(operand)));
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    Value holds = vector::ReductionOp::create(b, vector::CombiningKind::AND,
                                              withOnesInTail(operands[0]));
    cf::AssertOp::create(b, op.getLoc(), holds, assertion.getMsg());
    return;
  }
  // The lanes past a tail hold zeros, which an integer division traps on.
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
          arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
    operands[1] = withOnesInTail(operands[1]);
  Operation *copy = op.clone(copies);
  copy->setOperands(operands);

  for (Value result : copy->getResults())
    result.setType(b.vectorOf(result.getType()));
  b.insert(copy);
}

/// If any lane takes `branch`, runs it as scalar code for each lane in turn.
void Evaluator::emitDetour(scf::IfOp branch) {
  SetVector<Value> used;
  getUsedValuesDefinedAbove(branch->getRegions(), used);
  Value taken = b.splat(get(branch.getCondition()));
  if (mask)
    taken = arith::AndIOp::create(b, taken, mask);
  Values results =
      llvm::map_to_vector(branch.elseYield().getOperands(),
                          [&](Value x) { return b.splat(get(x)); });

  auto runLane = [&](Value lane, ValueRange sofar) {
    IRMapping own;
    for (Value value : used) {
      Value copy = get(value);
      own.map(value,
              varies(value) ? vector::ExtractOp::create(b, copy, lane) : copy);
    }
    Value isTaken = vector::ExtractOp::create(b, taken, lane);
    Operation *scalar = b.clone(*branch, own);
    scalar->setOperand(0, isTaken);
    Values next;
    for (auto [element, all] : llvm::zip_equal(scalar->getResults(), sofar))
      next.push_back(vector::InsertOp::create(b, element, all, lane));
    return next;
  };
  auto all = scf::IfOp::create(
      b, vector::ReductionOp::create(b, vector::CombiningKind::OR, taken),
      [&](OpBuilder &, Location) {
        scf::YieldOp::create(
            b, b.fold(b.index(0), b.index(b.lanes), 1, results, runLane));
      },
      [&](OpBuilder &, Location) { scf::YieldOp::create(b, results); });
  copies.map(branch.getResults(), all.getResults());
}

Values Evaluator::run(Block &body, ValueRange arguments,
                      std::optional<unsigned> laneArgument) {
  copies.map(body.getArguments(), arguments);
  if (laneArgument)
    steps[body.getArgument(*laneArgument)] = 1;
  for (Operation &op : body.without_terminator()) {
    if (auto lookup = dyn_cast<LookupOp>(op)) {
      copies.map(lookup.getResult(), lookUp(lookup));
    } else if (isDetour(op)) {
      emitDetour(cast<scf::IfOp>(op));
    } else if (llvm::none_of(op.getOperands(),
                             [&](Value x) { return varies(x); })) {
      b.clone(op, copies);
    } else if (std::optional<int64_t> step = findStep(op)) {
      b.clone(op, copies);
      if (*step)
        steps[op.getResult(0)] = *step;
    } else {
      emitOnVectors(op);
    }
  }
  return llvm::map_to_vector(body.getTerminator()->getOperands(),
                             [&](Value value) { return get(value); });
}

bool KernelBuilder::isVectorizable(Block &body) {
  return llvm::all_of(body.without_terminator(), [&](Operation &op) {
    if (auto lookup = dyn_cast<LookupOp>(op))
      return lookup.getTable().getParentBlock() != &body &&
             isAddressable(lookup.getTable(), AffineMap::get(op.getContext()));
    return (isa<arith::ConstantOp, cf::AssertOp>(op) || isDetour(op) ||
            OpTrait::hasElementwiseMappableTraits(&op)) &&
           llvm::all_of(op.getResultTypes(),
                        [](Type type) { return type.isIntOrIndexOrFloat(); });
  });
}

Values KernelBuilder::evaluate(Block &body, ValueRange arguments, Value mask,
                               std::optional<unsigned> laneArgument) {
  return Evaluator(*this, mask).run(body, arguments, laneArgument);
}

void KernelBuilder::fetchLookups(Block &body, ValueRange arguments) {
  IRMapping copies;
  copies.map(body.getArguments(), arguments);
  for (Operation &op : body.without_terminator()) {
    auto lookup = dyn_cast<LookupOp>(op);
    if (!lookup) {
      clone(op, copies);
      continue;
    }
    bool isLast = isa<FloatType>(lookup.getType());
    Cursor at = cursorAt(lookup.getTable(),
                         getMultiDimIdentityMap(lookup.getIndices().size()));
    for (auto [dim, given] : llvm::enumerate(lookup.getIndices())) {
      Value place = copies.lookupOrDefault(given);
      Value end = createOrFold<memref::DimOp>(lookup.getTable(), dim);
      at = advance(
          at, dim,
          isLast ? place
                 : arith::MinUIOp::create(*this, place, sub(end, index(1))));
    }
    if (isLast)
      return prefetch(at, /*level=*/1);
    copies.map(lookup.getResult(), loadScalar(at));
  }
}
