//===- GemmMatrices.cpp - Sums of bytes with Arm's i8mm -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In each 128 bits, `smmla` adds two rows times two columns to four sums. Two
// rows of a tile therefore keep the sums of their even columns in one register,
// and those of the odd ones in another.
//
//===----------------------------------------------------------------------===//

#include "GemmEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;
using Scalars = model::OuterProducts::Scalars;

/// The same shuffle in each four lanes; 4 to 7 are those of `y`.
static Value mix(KernelBuilder &b, Value x, Value y,
                 std::array<int64_t, 4> pattern) {
  SmallVector<int64_t> order;
  for (int64_t lane : llvm::seq(b.lanes)) {
    int64_t source = pattern[lane % 4];
    order.push_back(lane / 4 * 4 + source % 4 + source / 4 * b.lanes);
  }
  return vector::ShuffleOp::create(b, x, y, order);
}

bool GemmEmitter::multipliesMatrices(const Tile &tile) const {
  return model::multipliesMatrices(b.machine, shape) && vectorOperand &&
         signs == ByteSigns{} && tile.rows > 1;
}

GemmEmitter::Values GemmEmitter::sumMatrices(const Tile &tile, Value end,
                                             Values sums) {
  unsigned loop = reductions.back();
  int64_t columns = tile.columns.vectors, paired = tile.rows / 2 * 2;
  auto regroup = [&](std::array<int64_t, 4> upper,
                     std::array<int64_t, 4> lower) {
    for (int64_t row = 0; row < paired; row += 2)
      for (int64_t column : llvm::seq(columns)) {
        Value &x = sums[row * columns + column],
              &y = sums[(row + 1) * columns + column];
        std::tie(x, y) = std::pair(mix(b, x, y, upper), mix(b, x, y, lower));
      }
  };

  auto addSteps = [&](Value step, ValueRange carried) {
    Tile here = moved(tile, loop, step);
    fetchAhead(here, 2);
    auto at = [&](unsigned operand, int64_t ahead, int64_t row,
                  int64_t column) {
      return b.advance(cell(here, operand, row, column), loop, ahead);
    };
    unsigned other = 1 - *vectorOperand;
    Values next = carried, scalars;
    for (int64_t row = 0; row < paired; row += 2) {
      bool alongDepth = shape.scalars == Scalars::AlongDepth;
      Value x = b.loadElements(at(other, 0, row, 0), 2);
      Value y = b.loadElements(at(other, !alongDepth, row + alongDepth, 0), 2);
      SmallVector<int64_t> order;
      for (int64_t lane : llvm::seq(b.lanes))
        order.push_back(alongDepth ? lane % 4 : lane % 2 * 2 + lane % 4 / 2);
      scalars.push_back(vector::ShuffleOp::create(b, x, y, order));
    }
    for (int64_t column : llvm::seq(columns)) {
      std::array<Value, 2> steps;
      for (auto [ahead, vector] : llvm::enumerate(steps))
        vector = b.load(at(*vectorOperand, ahead, 0, column), laneLoop,
                        tile.columns.maskOf(column));
      std::array<Value, 2> halves = {mix(b, steps[0], steps[1], {0, 4, 2, 6}),
                                     mix(b, steps[0], steps[1], {1, 5, 3, 7})};
      for (int64_t row : llvm::seq(paired)) {
        Value &sum = next[row * columns + column];
        sum =
            buildByteMatrixProducts(b, scalars[row / 2], halves[row % 2], sum);
      }
      for (int64_t ahead : llvm::seq(paired < tile.rows ? 2 : 0)) {
        Value &sum = next[paired * columns + column];
        sum = buildByteDotProducts(
            b, b.splat(b.loadScalar(at(other, ahead, paired, 0))), steps[ahead],
            sum, *signs);
      }
    }
    return next;
  };
  regroup({0, 2, 4, 6}, {1, 3, 5, 7});
  sums = b.fold(b.index(0), end, 2, sums, addSteps);
  regroup({0, 4, 1, 5}, {2, 6, 3, 7});
  return sums;
}
