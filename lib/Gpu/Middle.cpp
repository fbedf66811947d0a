//===- Middle.cpp - What happens between two products ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;
using arith::CmpFPredicate;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Up to here, rounding a row's scaled maximum moves a weight by under 2^-16.
constexpr double kLargestRoundedShift = 256;

static std::optional<double> getConstant(Value value) {
  APFloat constant(0.0);
  if (!matchPattern(value, m_ConstantFloat(&constant)))
    return std::nullopt;
  return constant.convertToDouble();
}

/// The value that `value` stands for, if a stage receives it from another.
/// `isOnly` is cleared if anything else uses it on the way.
static Value seeThroughStages(const Roles &roles, Value value, bool &isOnly) {
  const Chain &chain = roles.getChain();
  isOnly &= value.hasOneUse();
  auto argument = dyn_cast<BlockArgument>(value);
  const auto *user =
      llvm::find(roles.analyzed->stages, value.getParentBlock()->getParentOp());
  if (!argument || user == roles.analyzed->stages.end())
    return value;
  TensorId tensor = chain.stages[user - roles.analyzed->stages.begin()]
                        .inputs[argument.getArgNumber()]
                        .tensor;
  std::optional<StageId> id = chain.tensors[tensor].producer;
  if (!id || chain.stages[*id].kind != Stage::Kind::Pointwise)
    return value;
  isOnly &= chain.countUses(tensor) == 1;
  return seeThroughStages(
      roles,
      roles.analyzed->stages[*id]->getRegion(0).front().back().getOperand(0),
      isOnly);
}

/// Whether `value` is always zero or -inf, which a scale leaves as they are.
static bool isBareMask(const Roles &roles, Value value) {
  bool ignored = true;
  value = seeThroughStages(roles, value, ignored);
  if (auto select = value.getDefiningOp<arith::SelectOp>())
    return isBareMask(roles, select.getTrueValue()) &&
           isBareMask(roles, select.getFalseValue());
  return getConstant(value) == 0.0 || getConstant(value) == -kInfinity;
}

/// Moves a constant scale of the scores into the softmax's own multiplication.
void Kernel::bypassScale() {
  const Chain &chain = roles.getChain();
  if (!roles.softmax || getStoredBytes(roles.factor) > 2 ||
      chain.countUses(roles.middle) != 1)
    return;
  StageId id = *chain.tensors[roles.middle].producer;
  if (id == roles.first)
    return;
  Value value =
      roles.analyzed->stages[id]->getRegion(0).front().back().getOperand(0);
  for (bool isOnly = value.getType().isF32(); isOnly;) {
    Operation *op = seeThroughStages(roles, value, isOnly).getDefiningOp();
    if (!isOnly || !isa_and_present<arith::SelectOp, arith::AddFOp,
                                    arith::MulFOp, arith::DivFOp>(op))
      return;
    Value x = op->getOperands().take_back(2)[0], y = op->getOperands().back();
    if (isa<arith::SelectOp, arith::AddFOp>(op)) {
      value = isBareMask(roles, y) ? x : y;
      isOnly = isBareMask(roles, x) != isBareMask(roles, y);
      continue;
    }
    double factor = getConstant(y).value_or(0);
    factor = isa<arith::DivFOp>(op) ? 1 / factor : factor;
    // A larger factor might overflow in the source, and a tiny one underflow.
    if (factor <= 1 && factor > std::numeric_limits<float>::epsilon()) {
      bypassed[op] = 0;
      exponentScale *= factor;
    }
    return;
  }
}

/// Whether the masks leave all of the tile at `step` as it is. `selects` gets
/// the operand that each of them then gives.
Int Kernel::proveUnmasked(Int step, DenseMap<Operation *, unsigned> &selects) {
  const Chain &chain = roles.getChain();
  Int holds = b.truth(true);
  for (StageId id = 0; roles.softmax && id < *roles.softmax; ++id) {
    Operation *op = roles.analyzed->stages[id];
    if (chain.stages[id].kind != Stage::Kind::Pointwise ||
        llvm::any_of(chain.stages[id].loops, [&](LoopId loop) {
          return llvm::is_contained(roles.n, loop);
        }))
      continue;
    for (auto select : op->getRegion(0).getOps<arith::SelectOp>()) {
      double ifTrue = getConstant(select.getTrueValue()).value_or(kInfinity);
      double ifFalse = getConstant(select.getFalseValue()).value_or(kInfinity);
      if (ifTrue == ifFalse)
        continue;
      if (Value fact =
              buildIsAlways(b, op, select.getCondition(), ifTrue > ifFalse,
                            getBlock(chain.stages[id].loops, step))) {
        holds = holds & b.of(fact);
        selects[select] = ifTrue > ifFalse ? 1 : 2;
      }
    }
  }
  return holds;
}

/// Positions beyond the extents move to the last ones, so that they can be
/// read.
Run Kernel::getRun(Int row, const Axis &axis, Int column, int64_t tile,
                   int64_t count) {
  Run run{origin, &axis, count};
  m.place(m.contains(row, tiling.m).is(1) ? row : row.min(m.extent - 1),
          run.point);
  axis.place(axis.contains(column, tile).is(1)
                 ? column
                 : column.min(axis.extent - count),
             run.point);
  return run;
}

Values Kernel::computeMiddle(Fragment scores, Int step) {
  TensorId product = roles.getChain().stages[roles.first].result;
  int64_t count = l.holdsRunsOf(2) ? 2 : 1;
  for (int64_t i = 0; i < scores.ownRows() && product != roles.middle; ++i) {
    Int row = firstRow + scores.rowOf(b, i);
    for (int64_t j = 0; j < scores.ownColumns(); j += count) {
      Known known;
      known[product].assign(&scores.at(i, j), &scores.at(i, j) + count);
      Run run = getRun(row, l, step * tiling.l + scores.columnOf(b, j),
                       tiling.l, count);
      for (auto [next, value] :
           llvm::enumerate(evaluate(roles.middle, run, known)))
        scores.at(i, j + next) =
            roles.softmax || value.getType() != roles.factor
                ? b.convert(value, accumulator)
                : value;
    }
  }
  return scores.values;
}

Statistics Kernel::getInitialStatistics(const Fragment &fragment) {
  if (!roles.softmax)
    return {};
  Statistics statistics(fragment.ownRows(), b.real(accumulator, -kInfinity));
  statistics.append(fragment.ownRows(), b.real(accumulator, 0));
  return statistics;
}

Values Kernel::weigh(Fragment &scores, Int step, Statistics &statistics) {
  // 1. The pointwise stages, without their masks where those cannot bite.
  DenseMap<Operation *, unsigned> selects;
  Int isUnmasked = proveUnmasked(step, selects);
  scores.values = b.choose(
      isUnmasked,
      [&] {
        llvm::SaveAndRestore saved(bypassed);
        bypassed.insert_range(selects);
        return computeMiddle(scores, step);
      },
      [&] { return computeMiddle(scores, step); });

  // 2. Columns past the end count for nothing, whatever was computed there.
  scores.values = b.choose(
      l.contains(step * tiling.l + (tiling.l - 1), tiling.l),
      [&] { return scores.values; },
      [&] {
        Fragment clipped = scores;
        Value nothing = b.real(scores.values.front().getType(),
                               roles.softmax ? -kInfinity : 0);
        Int left = l.extent - step * tiling.l - scores.columnOf(b, 0);
        for (int64_t j = 0; j < scores.ownColumns(); ++j) {
          Int inside = left > j / 2 * 8 + j % 2;
          for (int64_t i = 0; i < scores.ownRows(); ++i)
            clipped.at(i, j) = b.select(inside, scores.at(i, j), nothing);
        }
        return clipped.values;
      });
  return roles.softmax ? applySoftmax(scores, statistics) : Values();
}

/// Four lanes share a row.
Value Kernel::acrossRow(Value value,
                        Value (DeviceBuilder::*combine)(Value, Value)) {
  for (int64_t distance : {1, 2})
    value = (b.*combine)(value, b.shuffle(value, distance));
  return value;
}

/// A finite base keeps a row whose keys are all masked from exp(-inf - -inf).
static Value getBase(DeviceBuilder &b, Value peak) {
  return b.select(b.compare(CmpFPredicate::OEQ, peak, -kInfinity),
                  b.real(peak.getType(), 0), peak);
}

Value Kernel::decay(Value from, Value to) {
  return b.exp2(b.times(b.minus(from, getBase(b, to)),
                        b.real(accumulator, exponentScale)));
}

/// Combines `values` in four chains, which hide each other's latency.
static Value reduce(DeviceBuilder &b, Values values,
                    Value (DeviceBuilder::*combine)(Value, Value)) {
  constexpr size_t kChains = 4;
  for (size_t i = kChains; i < values.size(); ++i)
    values[i % kChains] = (b.*combine)(values[i % kChains], values[i]);
  Value low = (b.*combine)(values[0], values[1]);
  return (b.*combine)(low, (b.*combine)(values[2], values[3]));
}

Values Kernel::applySoftmax(Fragment &scores, Statistics &statistics) {
  int64_t rows = scores.ownRows();
  auto getRow = [&](int64_t i) {
    return llvm::map_to_vector(llvm::seq(scores.ownColumns()),
                               [&](int64_t j) { return scores.at(i, j); });
  };
  Value scale = b.real(accumulator, exponentScale);

  // 1. Find the new maxima.
  Values decays, bases, shifts;
  Int isLarge = b.truth(getStoredBytes(roles.factor) > 2);
  for (int64_t i = 0; i < rows; ++i) {
    Value peak =
        b.larger(statistics[i], reduce(b, getRow(i), &DeviceBuilder::larger));
    peak = acrossRow(peak, &DeviceBuilder::larger);
    decays.push_back(decay(std::exchange(statistics[i], peak), peak));
    bases.push_back(getBase(b, peak));
    shifts.push_back(b.times(bases[i], b.real(accumulator, -exponentScale)));
    isLarge = isLarge |
              b.compare(CmpFPredicate::OGT, math::AbsFOp::create(b, shifts[i]),
                        kLargestRoundedShift);
  }

  // 2. One multiply-add scales and shifts a score, unless the shift is so large
  // that its rounding would show, as under a mask of -1e9.
  Values shifted = b.choose(
      isLarge,
      [&] {
        Fragment lowered = scores;
        for (int64_t i = 0; i < rows; ++i)
          for (int64_t j = 0; j < scores.ownColumns(); ++j)
            lowered.at(i, j) = b.minus(scores.at(i, j), bases[i]);
        lowered.values.append(rows, b.real(accumulator, -0.0));
        return lowered.values;
      },
      [&] { return join({scores.values, shifts}); });
  shifts.assign(shifted.end() - rows, shifted.end());
  scores.values.assign(shifted.begin(), shifted.end() - rows);

  // 3. Take the weights, and add them up.
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < scores.ownColumns(); ++j)
      scores.at(i, j) = b.exp2(b.fma(scores.at(i, j), scale, shifts[i]));
    Value &total = statistics[rows + i];
    total = b.fma(total, decays[i], reduce(b, getRow(i), &DeviceBuilder::plus));
  }
  return decays;
}

/// What a row's sums are multiplied by. Without any weight they are zero, and
/// infinity makes them the NaN that a plain softmax gives.
Value Kernel::invert(Value total, Int keys) {
  auto softmax = cast<SoftmaxOp>(roles.analyzed->stages[*roles.softmax]);
  Value inverse =
      accumulator.isF32()
          ? Value(NVVM::RcpApproxFtzF32Op::create(b, accumulator, total))
          : arith::DivFOp::create(b, b.real(accumulator, 1), total);
  Int isEmpty = softmax.getZeroMaskedRows()
                    ? b.compare(CmpFPredicate::OEQ, total, 0)
                    : !keys;
  return b.select(isEmpty, b.real(accumulator, 0), inverse);
}
