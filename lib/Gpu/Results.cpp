//===- Results.cpp - From the last product to memory ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

/// The lanes that share a row, and the 16-bit elements of the widest store.
constexpr int64_t kQuad = 4, kWideRun = 8;
constexpr int64_t kMergeThreads = 256;

/// Gives lane t of each quad word t of every lane of that quad.
static void transposeQuad(DeviceBuilder &b, Values &words) {
  for (int64_t distance : {1, 2}) {
    Int isLow = !(b.lane() & distance);
    for (int64_t low : {int64_t{0}, 3 - distance}) {
      Value &x = words[low], &y = words[low + distance];
      Value received = b.shuffle(b.select(isLow, y, x), distance);
      x = b.select(isLow, x, received);
      y = b.select(isLow, received, y);
    }
  }
}

void Kernel::storeResults(Fragment &sums) {
  const Chain &chain = roles.getChain();
  int64_t count = n.holdsRunsOf(2) ? 2 : 1;
  for (int64_t group = 0; group < sums.ownColumns(); group += kWideRun) {
    int64_t end = std::min(group + kWideRun, sums.ownColumns());
    for (int64_t i = 0; i < sums.ownRows(); ++i) {
      Int row = firstRow + sums.rowOf(b, i);
      auto contains = [&](Int column) {
        return m.contains(row, tiling.m) & n.contains(column, tiling.n);
      };
      SmallVector<std::tuple<Run, Int, Known>, kWideRun> runs;
      for (int64_t j = group; j < end; j += count) {
        Int column = firstColumn + sums.columnOf(b, j);
        Known known;
        known[chain.stages[roles.last].result].assign(&sums.at(i, j),
                                                      &sums.at(i, j) + count);
        runs.emplace_back(getRun(row, n, column, tiling.n, count),
                          contains(column), known);
      }

      // A lane's pairs would fill half of each sector, so a quad trades them
      // for eight neighbours each where it can.
      Int column = firstColumn + sums.column + b.lane() % kQuad * kWideRun +
                   group * kQuad;
      bool isWhole = end - group == kWideRun && n.holdsRunsOf(kWideRun);
      Run wide = getRun(row, n, column, tiling.n, isWhole ? kWideRun : 1);
      for (auto [number, array] : llvm::enumerate(results)) {
        auto [at, step] = locateResult(number, wide);
        bool trades = isWhole &&
                      isa<Float16Type, BFloat16Type>(array->element) &&
                      step.is(1) && array->isAligned(at, kWideRun);
        Values words;
        for (auto &[run, inside, known] : runs) {
          Values elements = evaluate(chain.results[number], run, known);
          if (trades) {
            words.push_back(b.pack(elements[0], elements[1], array->element));
            continue;
          }
          auto [own, ownStep] = locateResult(number, run);
          array->write(b, own, ownStep, elements, inside);
        }
        if (!trades)
          continue;
        transposeQuad(b, words);
        b.storeIf(contains(column),
                  b.advance(array->pointer, array->element, at), words);
      }
    }
  }
}

void Kernel::storePart(Fragment &sums, const Statistics &statistics) {
  int64_t count = n.extent.isMultipleOf(2) ? 2 : 1;
  for (int64_t i = 0; i < sums.ownRows(); ++i) {
    Int row = firstRow + sums.rowOf(b, i), inside = m.contains(row, tiling.m);
    for (int64_t j = 0; j < sums.ownColumns(); j += count) {
      Int column = firstColumn + sums.columnOf(b, j);
      partSums->write(b, partSums->locate({part, batchIndex, row, column}),
                      b.wide(1), ArrayRef(&sums.at(i, j), count),
                      inside & n.contains(column, tiling.n));
    }
    if (partStatistics)
      partStatistics->write(
          b, partStatistics->locate({part, batchIndex, row, b.small(0)}),
          b.wide(1), {statistics[i], statistics[sums.ownRows() + i]},
          inside & !(firstColumn + sums.columnOf(b, 0)));
  }
}

void Kernel::finish(Fragment &sums, const Statistics &given) {
  size_t rows = given.size() / 2;
  Statistics statistics(ArrayRef(given).take_front(rows));
  for (Value total : ArrayRef(given).drop_front(rows))
    statistics.push_back(acrossRow(total, &DeviceBuilder::plus));
  ArrayRef<Value> totals = ArrayRef(statistics).drop_front(rows);
  if (tiling.part)
    return storePart(sums, statistics);
  sums.scale(b, llvm::map_to_vector(totals, [&](Value total) {
               return invert(total, l.extent);
             }));
  storeResults(sums);
}

/// Each thread adds up the parts of one element in their order, so the result
/// does not depend on which block finished first.
WorkOp Kernel::merge(WorkOp parts, ValueRange extents) {
  b.setInsertionPointAfter(parts);
  KernelScope scope(b, roles, extents);
  const Array &sums = scope.work.read(parts.getResult(0));
  const Array *statistics =
      roles.softmax ? &scope.work.read(parts.getResult(1)) : nullptr;
  scope.addResults();
  Int elements = sums.sizes[1] * sums.sizes[2] * sums.sizes[3];
  WorkOp op =
      scope.enter(elements.ceilDiv(kMergeThreads),
                  LaunchAttr::get(b.getContext(), kMergeThreads, 0, 1, 0));

  Int element = b.of(Value(op.getItem())) * kMergeThreads + b.thread();
  b.when(element < elements, [&] {
    SmallVector<Int> at =
        delinearize(element, ArrayRef(sums.sizes).drop_front());
    auto readStatistics = [&](Int part) {
      return statistics->read(
          b, statistics->locate({part, at[0], at[1], b.small(0)}), b.wide(1),
          2);
    };
    Value zero = b.real(accumulator, 0), peak;
    if (statistics)
      peak = b.iterate(
          b.wide(0), sums.sizes[0], 1,
          b.real(accumulator, -std::numeric_limits<double>::infinity()),
          [&](Int part, const Values &known) -> Values {
            return {b.larger(known[0], readStatistics(part)[0])};
          })[0];
    Values merged = b.iterate(b.wide(0), sums.sizes[0], 1, {zero, zero},
                              [&](Int part, const Values &known) -> Values {
                                Value sum = sums.read(
                                    b, sums.locate({part, at[0], at[1], at[2]}),
                                    b.wide(1), 1)[0];
                                if (!statistics)
                                  return {b.plus(known[0], sum), zero};
                                Values own = readStatistics(part);
                                Value weight = decay(own[0], peak);
                                return {b.fma(sum, weight, known[0]),
                                        b.fma(own[1], weight, known[1])};
                              });

    Run run{scope.origin, &scope.n, 1};
    scope.batch.place(at[0].narrow(), run.point);
    scope.m.place(at[1].narrow(), run.point);
    scope.n.place(at[2].narrow(), run.point);
    Known known;
    known[roles.getChain().stages[roles.last].result] = {
        statistics ? b.times(merged[0], invert(merged[1], scope.l.extent))
                   : merged[0]};
    for (auto [number, array] : llvm::enumerate(scope.results)) {
      auto [offset, step] = scope.locateResult(number, run);
      array->write(b, offset, step,
                   scope.evaluate(roles.getChain().results[number], run, known),
                   b.truth(true));
    }
  });
  return op;
}
