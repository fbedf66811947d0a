//===- Checker.cpp - The vocabulary of run-time checks --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "braid/Dialect/Rewriting.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/AffineExprVisitor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

/// What stands for a result that is too large. Twice this still fits an index.
constexpr int64_t kHuge = int64_t{1} << 61;

//===----------------------------------------------------------------------===//
// Numbering
//===----------------------------------------------------------------------===//

static bool isComparable(Value value) {
  Operation *op = value.getDefiningOp();
  return op && !isa<TensorType, BaseMemRefType>(value.getType()) &&
         !isa<linalg::IndexOp>(op) && isMemoryEffectFree(op);
}

/// The inputs of `result` have their numbers already.
Value Numbering::findEqual(OpResult result) {
  constexpr auto kFlags = OperationEquivalence::IgnoreLocations;
  Operation *op = result.getOwner();
  auto &candidates = ops[OperationEquivalence::computeHash(
      op, [&](Value operand) { return hash_value(firsts.at(operand)); },
      OperationEquivalence::ignoreHashValue, kFlags)];
  for (Operation *other : candidates) {
    DenseMap<Value, Value> inside;
    auto areEqual = [&](Value lhs, Value rhs) {
      return success(inside.lookup(lhs) == rhs ||
                     firsts.lookup_or(lhs, lhs) == firsts.lookup_or(rhs, rhs));
    };
    if (OperationEquivalence::isEquivalentTo(
            op, other, areEqual,
            [&](Value lhs, Value rhs) { inside[lhs] = rhs; }, kFlags))
      return other->getResult(result.getResultNumber());
  }
  candidates.push_back(op);
  return result;
}

Value Numbering::get(Value value) {
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    Value next = pending.back();
    if (firsts.contains(next) || !isComparable(next)) {
      firsts.try_emplace(next, pending.pop_back_val());
      continue;
    }
    Operation *op = next.getDefiningOp();
    SetVector<Value> inputs(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), inputs);
    inputs.remove_if([&](Value input) { return firsts.contains(input); });
    llvm::append_range(pending, inputs);
    if (inputs.empty())
      firsts.try_emplace(next, findEqual(cast<OpResult>(next)));
  }
  return firsts.at(value);
}

//===----------------------------------------------------------------------===//
// Arithmetic
//===----------------------------------------------------------------------===//

Checker::Checker(MLIRContext *context)
    : ImplicitLocOpBuilder(UnknownLoc::get(context), context) {}

void Checker::moveTo(Operation *op) {
  current = op;
  setLoc(op->getLoc());
  // These hold nothing but the ops that they apply to.
  while (isa<vector::MaskOp, InParallelOpInterface>(op->getParentOp()))
    op = op->getParentOp();
  setInsertionPoint(op);
}

Value Checker::valueOf(OpFoldResult number) {
  Value value = getValueOrCreateConstantIndexOp(*this, getLoc(), number);
  return value.getType().isIndex()
             ? value
             : createOrFold<arith::IndexCastOp>(getIndexType(), value);
}

Value Checker::constantLike(Value like, const APInt &number) {
  return buildInteger(*this, like.getType(), number);
}

Value Checker::compare(Predicate predicate, Value lhs, Value rhs) {
  if (numbering.get(lhs) == numbering.get(rhs))
    rhs = lhs;
  return createOrFold<arith::CmpIOp>(predicate, lhs, rhs);
}

Value Checker::add(Value lhs, Value rhs) {
  return isZeroInteger(lhs) ? rhs : createOrFold<arith::AddIOp>(lhs, rhs);
}

Value Checker::sub(Value lhs, Value rhs) {
  return createOrFold<arith::SubIOp>(lhs, rhs);
}

Value Checker::mul(Value lhs, Value rhs) {
  if (getConstantIntValue(lhs))
    std::swap(lhs, rhs);
  return createOrFold<arith::MulIOp>(lhs, rhs);
}

Value Checker::cap(Value number, int64_t most) {
  return ranges.isWithin(number, 0, most)
             ? number
             : createOrFold<arith::MinUIOp>(number, index(most));
}

Value Checker::sum(Value lhs, Value rhs) {
  if (isZeroInteger(lhs) || isZeroInteger(rhs))
    return cap(add(lhs, rhs), 2 * kHuge);
  lhs = cap(lhs, kHuge);
  return add(lhs, cap(rhs, kHuge));
}

Value Checker::product(Value lhs, Value rhs) {
  if (getConstantIntValue(lhs))
    std::swap(lhs, rhs);
  if (std::optional<int64_t> factor = getConstantIntValue(rhs)) {
    if (*factor == 0 || *factor == 1)
      return mul(lhs, rhs);
    int64_t capped = std::min<uint64_t>(*factor, kHuge);
    lhs = cap(lhs, llvm::divideCeilSigned(kHuge, capped));
    return mul(lhs, index(capped));
  }
  auto convert = [&](Value value, Type type) {
    return createOrFold<arith::IndexCastOp>(type, value);
  };
  lhs = convert(lhs, getI64Type());
  auto halves =
      arith::MulUIExtendedOp::create(*this, lhs, convert(rhs, getI64Type()));
  Value high = convert(halves.getHigh(), getIndexType());
  Value fits = compare(Predicate::eq, high, index(0));
  Value low = convert(halves.getLow(), getIndexType());
  return arith::SelectOp::create(*this, fits, low, index(kHuge));
}

Value Checker::isTaken(const Progression &indices) {
  Value taken = arith::ConstantIntOp::create(*this, 1, /*width=*/1);
  for (auto [count, stride] : indices.steps)
    taken = createOrFold<arith::AndIOp>(compare(Predicate::ne, count, index(0)),
                                        taken);
  return taken;
}

Reach Checker::getReach(const Progression &indices) {
  Value zero = index(0), below = zero, above = zero;
  for (auto [count, stride] : indices.steps) {
    Value last = sub(count, index(1));
    Value up = createOrFold<arith::MaxSIOp>(stride, zero);
    above = sum(above, product(last, up));
    below = sum(below, product(last, sub(up, stride)));
  }
  // Where `first` is negative, either of these says so.
  Value lowest =
      createOrFold<arith::MinSIOp>(indices.first, sub(indices.first, below));
  Value highest = sum(indices.first, above);
  Value taken = isTaken(indices);
  lowest = createOrFold<arith::SelectOp>(taken, lowest, zero);
  return {lowest, createOrFold<arith::SelectOp>(taken, highest, index(-1))};
}

std::optional<SmallVector<int64_t>> checks::getCoefficients(AffineExpr expr,
                                                            AffineMap map) {
  SimpleAffineExprFlattener flattener(map.getNumDims(), map.getNumSymbols());
  if (!expr.isPureAffine() || failed(flattener.walkPostOrder(expr)) ||
      flattener.numLocals)
    return std::nullopt;
  return SmallVector<int64_t>(ArrayRef(flattener.operandExprStack.back()));
}

//===----------------------------------------------------------------------===//
// Assertions
//===----------------------------------------------------------------------===//

void Checker::learn(cf::AssertOp assertion) {
  facts.insert({assertion->getBlock(), numbering.get(assertion.getArg())});
}

void Checker::require(Value condition, StringRef fault, const Twine &detail) {
  if (!ranges.canEqual(condition, APInt::getZero(1)))
    return;
  if (auto type = dyn_cast<VectorType>(condition.getType())) {
    auto flat =
        VectorType::get(type.getNumElements(), getI1Type(), type.isScalable());
    condition = vector::ReductionOp::create(
        *this, vector::CombiningKind::AND,
        createOrFold<vector::ShapeCastOp>(flat, condition));
  }
  Value number = numbering.get(condition);
  for (Block *block = getInsertionBlock(); block;
       block = block->getParentOp()->getBlock())
    if (facts.contains({block, number}))
      return;
  learn(cf::AssertOp::create(
      *this, condition,
      (fault + " in " + current->getName().getStringRef() + ": " + detail)
          .str()));
}

void Checker::requireOfSizes(Predicate predicate, OpFoldResult lhs,
                             OpFoldResult rhs, const Twine &detail) {
  if (lhs == rhs && predicate != Predicate::sgt)
    return;
  Value left = valueOf(lhs);
  require(compare(predicate, left, valueOf(rhs)), kDisagree, detail);
}

void Checker::requireSize(OpFoldResult size, StringRef what) {
  if (std::optional<int64_t> known = getConstantIntValue(size);
      known && *known >= 0 && *known <= kMostSize)
    return;
  requireOfSizes(Predicate::sge, size, getIndexAttr(0), what + " is negative");
  requireOfSizes(Predicate::sle, size, getIndexAttr(kMostSize),
                 what + " is above 2^" + Twine(kSizeBits));
}

void Checker::requireCover(Reach reach, Value size, const Twine &subject,
                           StringRef what) {
  requireOfSizes(Predicate::sge, reach.lowest, getIndexAttr(0),
                 subject + " must cover the start of " + what);
  requireOfSizes(Predicate::sge, size, add(reach.highest, index(1)),
                 subject + " must cover " + what);
}

std::string checks::describe(OpOperand &operand, int64_t dimension) {
  auto argument = dyn_cast<BlockArgument>(operand.get());
  if (argument && isa<FunctionOpInterface>(argument.getOwner()->getParentOp()))
    return llvm::formatv("dimension {0} of input {1}", dimension,
                         argument.getArgNumber());
  return llvm::formatv("dimension {0} of its operand {1}", dimension,
                       operand.getOperandNumber());
}
