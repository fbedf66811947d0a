//===- Softmax.cpp - A step of an online softmax, in registers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// Up to here, rounding a row's scaled maximum moves a weight by under 2^-16.
constexpr double kLargestRoundedShift = 256;

/// Combines `values` in four chains, which hide each other's latency.
static Value reduce(DeviceBuilder &b, Values values,
                    Value (DeviceBuilder::*combine)(Value, Value)) {
  constexpr size_t kChains = 4;
  for (size_t i = kChains; i < values.size(); ++i)
    values[i % kChains] = (b.*combine)(values[i % kChains], values[i]);
  Value low = (b.*combine)(values[0], values[1]);
  return (b.*combine)(low, (b.*combine)(values[2], values[3]));
}

LogicalResult device::expandSoftmax(DeviceBuilder &b, SoftmaxStepOp op) {
  std::optional<Fragment> tile = Fragment::of(b, op.getScores()),
                          max = Fragment::of(b, op.getMax()),
                          sum = Fragment::of(b, op.getSum()),
                          decay = Fragment::of(b, op.getDecay());
  if (!tile || !max || !sum || !decay || !tile->isMatrix() ||
      tile->layout.getColumnWarps() > 1 ||
      op.getDimension() + 1 != tile->shape.size() ||
      !tile->sizes.back().is(tile->columns) ||
      !isa<Float32Type, Float64Type>(tile->element) ||
      max->layout.getHolds() != Holding::Rows || decay->layout != max->layout ||
      sum->layout.getHolds() != Holding::RowSums || !tile->linesUpWith(*max) ||
      !tile->linesUpWith(*sum))
    return failure();
  Type type = tile->element;
  auto given = op->getAttrOfType<FloatAttr>(SoftmaxStepOp::kScaleName);
  double factor = llvm::numbers::log2e * (given ? given.getValueAsDouble() : 1);
  Value scale = b.real(type, factor);
  Values scores = tile->load(), peaks = max->load(),
         sums = sum->load(/*raw=*/true);
  int64_t rows = tile->ownRows;
  auto getRow = [&](int64_t i) {
    return llvm::map_to_vector(llvm::seq(tile->ownColumns), [&](int64_t j) {
      return scores[tile->at(i, j)];
    });
  };

  // 1. Find the new maxima. Four lanes share a row.
  Values decays, shifts;
  Int isLarge = b.truth(!given);
  for (int64_t i = 0; i < rows; ++i) {
    Value peak =
        b.larger(peaks[i], reduce(b, getRow(i), &DeviceBuilder::larger));
    for (int64_t distance : {1, 2})
      peak = b.larger(peak, b.shuffle(peak, distance));
    decays.push_back(
        b.exp2(b.times(b.minus(std::exchange(peaks[i], peak), peak), scale)));
    shifts.push_back(b.times(peak, b.real(type, -factor)));
    isLarge = isLarge | b.compare(arith::CmpFPredicate::OGT,
                                  math::AbsFOp::create(b, shifts[i]),
                                  kLargestRoundedShift);
  }

  // 2. One multiply-add scales and shifts a score, unless the shift is so large
  // that its rounding would show, as under a mask of -1e9.
  Values shifted = b.choose(
      isLarge,
      [&] {
        Values lowered = scores;
        for (int64_t i = 0; i < rows; ++i)
          for (int64_t j = 0; j < tile->ownColumns; ++j)
            lowered[tile->at(i, j)] = b.minus(scores[tile->at(i, j)], peaks[i]);
        lowered.append(rows, b.real(type, -0.0));
        return lowered;
      },
      [&] { return join({scores, shifts}); });
  shifts.assign(shifted.end() - rows, shifted.end());
  scores.assign(shifted.begin(), shifted.end() - rows);

  // 3. Take the weights, and add them up.
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < tile->ownColumns; ++j) {
      Value &score = scores[tile->at(i, j)];
      score = b.exp2(b.fma(score, scale, shifts[i]));
    }
    sums[i] =
        b.fma(sums[i], decays[i], reduce(b, getRow(i), &DeviceBuilder::plus));
  }
  tile->store(scores);
  max->store(peaks);
  sum->store(sums, /*raw=*/true);
  decay->store(decays);
  return success();
}
