//===- IndexMath.cpp - Arithmetic on offsets and sizes --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/IndexMath.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace braid;

Value IndexBuilder::apply(AffineExpr expr, ValueRange loops) {
  if (auto sum = dyn_cast<AffineBinaryOpExpr>(expr);
      sum && llvm::is_contained({AffineExprKind::Add, AffineExprKind::Mul},
                                expr.getKind())) {
    Value x = apply(sum.getLHS(), loops), y = apply(sum.getRHS(), loops);
    return expr.getKind() == AffineExprKind::Add ? add(x, y) : mul(x, y);
  }
  return affine::expandAffineExpr(*this, getLoc(), expr, loops, {});
}

Value IndexBuilder::materialize(OpFoldResult scalar) {
  if (auto value = dyn_cast<Value>(scalar))
    return value;
  return arith::ConstantOp::create(*this,
                                   cast<TypedAttr>(cast<Attribute>(scalar)));
}

Value IndexBuilder::mapChoices(Value size, function_ref<Value(Value)> map) {
  auto choice = size.getDefiningOp<arith::SelectOp>();
  if (!choice)
    return map(size);
  Value ifTrue = mapChoices(choice.getTrueValue(), map);
  Value ifFalse = mapChoices(choice.getFalseValue(), map);
  return isEqualConstantIntOrValue(ifTrue, ifFalse)
             ? ifTrue
             : select(choice.getCondition(), ifTrue, ifFalse);
}

Value IndexBuilder::tileSize(Value size, Value offset, int64_t tile) {
  return mapChoices(size, [&](Value whole) {
    std::optional<int64_t> known = getConstantIntValue(whole);
    if (!known)
      return min(sub(whole, offset), index(tile));
    if (*known <= tile || *known % tile == 0)
      return index(std::min(*known, tile));
    return select(atMost(offset, index(*known - tile)), index(tile),
                  index(*known % tile));
  });
}

void IndexBuilder::loop(Value begin, Value end, int64_t step,
                        function_ref<void(Value)> body) {
  std::optional<int64_t> first = getConstantIntValue(begin);
  std::optional<int64_t> last = getConstantIntValue(end);
  if (first && last && *last - *first <= step) {
    if (*last > *first)
      body(begin);
    return;
  }
  auto op = scf::ForOp::create(*this, begin, end, index(step));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  body(op.getInductionVar());
}

void IndexBuilder::branch(Value condition, function_ref<void()> ifTrue,
                          function_ref<void()> ifFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    if (function_ref<void()> taken = *known ? ifTrue : ifFalse)
      taken();
    return;
  }
  auto op = scf::IfOp::create(*this, condition, bool(ifFalse));
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  ifTrue();
  if (ifFalse) {
    setInsertionPointToStart(op.elseBlock());
    ifFalse();
  }
}

Value IndexBuilder::choose(Value condition, function_ref<Value()> compute,
                           Value otherwise) {
  return scf::IfOp::create(
             *this, condition,
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, compute());
             },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, otherwise);
             })
      .getResult(0);
}

std::optional<SmallVector<int64_t>> braid::getSizeChoices(Value size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return SmallVector<int64_t>{*known};
  auto choice = size.getDefiningOp<arith::SelectOp>();
  if (!choice)
    return std::nullopt;
  auto all = getSizeChoices(choice.getTrueValue());
  auto others = getSizeChoices(choice.getFalseValue());
  if (!all || !others)
    return std::nullopt;
  all->append(*others);
  llvm::sort(*all, std::greater<>());
  all->erase(llvm::unique(*all), all->end());
  return all;
}

int64_t braid::getSizeBound(Value size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return *known;
  Operation *op = size.getDefiningOp();
  if (!isa_and_present<arith::SelectOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return ShapedType::kDynamic;
  OperandRange operands = op->getOperands().take_back(2);
  int64_t x = getSizeBound(operands[0]), y = getSizeBound(operands[1]);
  // kDynamic is the least integer.
  bool unbounded = ShapedType::isDynamic(std::min(x, y));
  if (isa<arith::MinSIOp>(op))
    return unbounded ? std::max(x, y) : std::min(x, y);
  return unbounded ? ShapedType::kDynamic : std::max(x, y);
}
