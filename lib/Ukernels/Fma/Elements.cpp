//===- Elements.cpp - Threads that take elements of blocks ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

constexpr int64_t kMostUnrolled = 4;

std::optional<Operand> Operand::of(DeviceBuilder &b, Value block,
                                   AffineMap map) {
  std::optional<Array> array = Array::of(b, block);
  auto divides = [](AffineExpr subscript) {
    return subscript
        .walk([](AffineExpr part) {
          return isa<AffineBinaryOpExpr>(part) &&
                         part.getKind() != AffineExprKind::Add &&
                         part.getKind() != AffineExprKind::Mul
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  };
  if (!array || llvm::any_of(map.getResults(), divides))
    return std::nullopt;
  SmallVector<int64_t> point(map.getNumDims());
  SmallVector<int64_t, 4> origin = map.compose(point);
  Operand operand{*array};
  operand.array.strides.clear();
  for (auto [first, stride] : llvm::zip_equal(origin, array->strides))
    operand.array.offset = operand.array.offset + stride * first;
  for (int64_t &coordinate : point) {
    coordinate = 1;
    Int total = array->offset * 0;
    for (auto [next, first, stride] :
         llvm::zip_equal(map.compose(point), origin, array->strides))
      total = total + stride * (next - first);
    operand.array.strides.push_back(total);
    coordinate = 0;
  }
  return operand;
}

Values Operand::read(DeviceBuilder &b, const Point &point, unsigned loop,
                     int64_t count) const {
  return array.read(b, array.locate(point),
                    count > 1 ? array.strides[loop] : b.small(0), count);
}

void Operand::write(DeviceBuilder &b, const Point &point, unsigned loop,
                    ValueRange elements, Int condition) const {
  array.write(b, array.locate(point),
              elements.size() > 1 ? array.strides[loop] : b.small(0), elements,
              condition);
}

Sweep::Sweep(DeviceBuilder &b, ArrayRef<Int> given, int64_t longest)
    : b(b), sizes(given), runs(b.wide(1)) {
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    auto narrowed = Value(size).getDefiningOp<arith::IndexCastOp>();
    int64_t bound =
        getSizeBound(narrowed ? Value(narrowed.getIn()) : Value(size));
    bounds.push_back(ShapedType::isDynamic(bound) ? size : b.wide(bound));
    runs = runs * bounds.back();
    loop = bounds.back().is(1) ? loop : dim;
  }
  length = sizes.empty() ? 1 : longest;
  while (length > 1 && !(sizes[loop].isMultipleOf(length) &&
                         bounds[loop].isMultipleOf(length)))
    length /= 2;
  runs = runs / length;
  if (runs.getConstant().value_or(INT64_MAX) <= INT32_MAX / length) {
    runs = runs.narrow();
    for (Int &bound : bounds)
      bound = bound.narrow();
  }
}

std::pair<Point, Int> Sweep::locate(Int number) const {
  if (sizes.empty())
    return {Point(), b.truth(true)};
  Point counts = bounds;
  counts[loop] = counts[loop] / length;
  Point point = delinearize(number, counts);
  point[loop] = point[loop] * length;
  Int exists = b.truth(true);
  for (auto [coordinate, size, bound] : llvm::zip_equal(point, sizes, bounds))
    if (bound.getConstant() && !size.getConstant() && !bound.is(1))
      exists = exists & (coordinate < size.narrow());
  return {point, exists};
}

Values Sweep::share(Int member, int64_t team, Values carried,
                    function_ref<Values(const Point &, Values)> body) const {
  auto take = [&](Int number, Int isOwn, const Values &values) {
    auto [point, exists] = locate(number);
    return b.choose(
        isOwn & exists, [&, &point = point] { return body(point, values); },
        [&] { return values; });
  };
  int64_t known = runs.getConstant().value_or(INT64_MAX);
  if (known > kMostUnrolled * team)
    return b.iterate(member, runs, team, carried,
                     [&](Int number, const Values &values) {
                       return take(number, b.truth(true), values);
                     });
  for (int64_t first = 0; first < known; first += team)
    carried =
        take(member + first,
             first + team <= known ? b.truth(true) : member < known - first,
             carried);
  return carried;
}

int64_t device::getLongestRun(ValueRange blocks) {
  bool isNarrow = llvm::any_of(blocks, [](Value block) {
    return getStoredBytes(getElementTypeOrSelf(block)) <= 2;
  });
  return kVectorBytes / (isNarrow ? 2 : 4);
}

bool device::canEvaluate(DeviceBuilder &b, Block &body) {
  return !body.walk([&](LookupOp lookup) {
                return lookup->getBlock() == &body &&
                               Array::of(b, lookup.getTable())
                           ? WalkResult::advance()
                           : WalkResult::interrupt();
              })
              .wasInterrupted();
}

static Value lookUp(DeviceBuilder &b, LookupOp lookup, const IRMapping &known) {
  Array table = *Array::of(b, lookup.getTable());
  Point at = llvm::map_to_vector(lookup.getIndices(), [&](Value index) {
    return b.of(known.lookupOrDefault(index));
  });
  Int exists = b.truth(true);
  for (int64_t dim : lookup.getPadded())
    exists = exists & at[dim].within(table.sizes[dim]);
  return b.choose(
      exists, [&] { return table.read(b, table.locate(at), b.small(0), 1); },
      [&]() -> Values {
        return {known.lookupOrDefault(lookup.getFiller())};
      })[0];
}

SmallVector<Values> device::evaluate(DeviceBuilder &b, Block &body,
                                     ArrayRef<Values> arguments) {
  SmallVector<IRMapping, 2> known(arguments.size());
  for (auto [own, values] : llvm::zip_equal(known, arguments))
    own.map(body.getArguments(), values);
  for (Operation &op : body.without_terminator()) {
    auto rounding = dyn_cast<arith::TruncFOp>(op);
    if (rounding && known.size() == 2 && !rounding.getRoundingmode() &&
        rounding.getIn().getType().isF32() &&
        isa<Float16Type, BFloat16Type>(rounding.getType())) {
      Value both = b.pair(known[0].lookupOrDefault(rounding.getIn()),
                          known[1].lookupOrDefault(rounding.getIn()),
                          rounding.getType());
      for (auto [half, own] : llvm::enumerate(known))
        own.map(rounding.getResult(), b.element(both, half));
      continue;
    }
    for (IRMapping &own : known) {
      if (auto lookup = dyn_cast<LookupOp>(op))
        own.map(lookup.getResult(), lookUp(b, lookup, own));
      else if (Value holds = comparePositions(b, &op, own))
        own.map(op.getResult(0), holds);
      else
        b.clone(op, own);
    }
  }
  return llvm::map_to_vector(known, [&](const IRMapping &own) {
    return llvm::map_to_vector(
        body.getTerminator()->getOperands(),
        [&](Value value) { return own.lookupOrDefault(value); });
  });
}
