//===- Positions.cpp - Masks that compare a row with a column -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// Beyond all indices of a fragment and all constants that are taken, yet far
/// from overflow.
constexpr int64_t kFar = 1 << 30, kLargestConstant = 1 << 24;
/// The most values that a comparison is traced through.
constexpr int64_t kMostSteps = 32;

namespace {
/// A sum, with signs, of a map's indices, of i32s from outside it, and of
/// constants.
struct Distance {
  /// Fails where a step of computing `value` could wrap around.
  bool add(Value value, int64_t sign);

  MapOp map;
  SmallVector<std::pair<Value, int64_t>, 2> indices = {}, offsets = {};
  int64_t constant = 0, steps = 0;
};
} // namespace

bool Distance::add(Value value, int64_t sign) {
  if (std::optional<int64_t> own = getConstantIntValue(value)) {
    constant += sign * std::clamp(*own, -kFar, kFar);
    return std::abs(constant) <= kLargestConstant && *own > -kFar &&
           *own < kFar;
  }
  Block *body = &map.getRegion().front();
  bool isWide = value.getType().isIndex() || value.getType().isInteger(64);
  if (++steps > kMostSteps || !(isWide || value.getType().isInteger(32)))
    return false;
  auto isIndex = [&](Value own) {
    return llvm::is_contained(
        body->getArguments().take_front(map.getOut().getType().getRank()), own);
  };
  auto isOutside = [&](Value own) { return own.getParentBlock() != body; };
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  if (isIndex(value)) {
    indices.emplace_back(value, sign);
    return true;
  }
  if (!isWide && (isOutside(value) || (cast && isOutside(cast.getIn())))) {
    offsets.emplace_back(value, sign);
    return true;
  }
  if (isOutside(value) || isa<BlockArgument>(value))
    return false;
  if (cast)
    return (isWide || isIndex(cast.getIn())) && add(cast.getIn(), sign);
  Operation *op = value.getDefiningOp();
  return isa<arith::AddIOp, arith::SubIOp>(op) &&
         (isWide || mlir::cast<arith::ArithIntegerOverflowFlagsInterface>(op)
                        .hasNoSignedWrap()) &&
         add(op->getOperand(0), sign) &&
         add(op->getOperand(1), isa<arith::AddIOp>(op) ? sign : -sign);
}

Value device::comparePositions(DeviceBuilder &b, Operation *op,
                               const IRMapping &known) {
  auto compare = dyn_cast<arith::CmpIOp>(op);
  Distance distance{dyn_cast<MapOp>(op->getParentOp())};
  if (!compare || !distance.map ||
      !getSpace<FragmentAttr>(distance.map.getOut()) ||
      compare.getPredicate() >= arith::CmpIPredicate::ult ||
      !distance.add(compare.getLhs(), 1) || !distance.add(compare.getRhs(), -1))
    return {};
  Int apart = b.wide(0);
  for (auto [offset, sign] : distance.offsets)
    apart = apart + b.of(known.lookupOrDefault(offset)).wide() * sign;
  apart = apart.max(-kFar).min(kFar).narrow();
  for (auto [argument, sign] : distance.indices) {
    Value index = known.lookup(argument);
    auto widened = index.getDefiningOp<arith::IndexCastOp>();
    auto [base, own] =
        b.of(widened ? widened.getIn() : index).narrow().splitConstant();
    apart = sign > 0 ? apart + base : apart - base;
    distance.constant += sign * own;
  }
  return arith::CmpIOp::create(b, compare.getPredicate(), apart,
                               b.small(-distance.constant));
}
