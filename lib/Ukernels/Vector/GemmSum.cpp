//===- GemmSum.cpp - The sum of one register tile -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The innermost loop takes a group of steps at a time. Its instructions are
// emitted in the order in which they are to run: each load as far ahead of its
// use as its latency asks for and the spare registers allow.

#include "GemmEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace mlir;
using namespace braid;
using Scalars = model::OuterProducts::Scalars;

/// A group has about this many FMAs, so that the loop's own instructions do not
/// take their issue slots.
constexpr int64_t kFmasPerGroup = 24, kLongestGroup = 4;
/// NEON's FMAs are so narrow that they leave few slots for anything else.
constexpr int64_t kNeonFmasPerGroup = 128, kLongestNeonGroup = 8;
/// A sum this long is worth several sets of accumulators, if one set leaves the
/// FMA units waiting.
constexpr int64_t kLongSum = 64;

//===----------------------------------------------------------------------===//
// Steps
//===----------------------------------------------------------------------===//

class GemmEmitter::Steps {
public:
  /// With a `depthMask`, each step is part of a vector of a dot product.
  Steps(GemmEmitter &gemm, const Tile &tile, int64_t count,
        Value depthMask = {})
      : gemm(gemm), b(gemm.b), tile(tile), count(count), depthMask(depthMask),
        stride(gemm.shape.pairs && count > 1 ? 2 : 1) {}

  /// Adds the steps to `sums`, or in turn to each of several sets of them.
  /// Given `first`, the vectors of the first step, it replaces them by those of
  /// `next`.
  Values emit(ValueRange sums, Values *first = nullptr,
              const Tile *next = nullptr);

  /// The vectors of the first step.
  Values loadVectors();

private:
  /// What one register holds for a while.
  struct Load {
    std::function<Value()> build;
    size_t firstUse, lastUse;
    Value value = {};
  };
  /// A load, or the `length` of its elements from `lane` on, repeated.
  struct Factor {
    size_t load;
    int64_t lane = 0, length = 0;
  };
  struct Product {
    std::array<Factor, 2> factors;
    size_t sum;
    bool pairs;
  };
  using Key = std::tuple<unsigned, int64_t, int64_t, int64_t>;

  Cursor place(const Tile &from, unsigned operand, int64_t step, int64_t row,
               int64_t column);
  Value loadVector(const Tile &from, unsigned operand, int64_t step,
                   int64_t row, int64_t column);
  Value loadFolded(int64_t step);
  size_t use(Key key, std::function<Value()> build);
  Factor factor(unsigned operand, int64_t step, int64_t row, int64_t column);
  void addProducts(size_t sets);

  GemmEmitter &gemm;
  KernelBuilder &b;
  const Tile &tile;
  int64_t count;
  Value depthMask;
  /// The steps that one instruction takes.
  int64_t stride;
  std::map<Key, size_t> known;
  /// In the order of their first use.
  SmallVector<Load, 0> loads;
  SmallVector<Product, 0> products;
};

Cursor GemmEmitter::Steps::place(const Tile &from, unsigned operand,
                                 int64_t step, int64_t row, int64_t column) {
  Cursor at = gemm.cell(from, operand, row, column);
  return step ? b.advance(at, gemm.reductions.back(), step) : at;
}

Value GemmEmitter::Steps::loadVector(const Tile &from, unsigned operand,
                                     int64_t step, int64_t row,
                                     int64_t column) {
  auto inside = gemm.enterColumn(from, column);
  if (gemm.shape.storedInPairs && operand == gemm.vectorOperand) {
    Value pairs =
        b.loadPairs(place(from, operand, step - step % 2, row, column),
                    from.columns.maskOf(column));
    if (stride > 1)
      return pairs;
    return arith::ExtFOp::create(
        b, b.vectorOf(gemm.element),
        vector::DeinterleaveOp::create(b, pairs)->getResult(step % 2));
  }
  Value mask = gemm.isDot ? depthMask : from.columns.maskOf(column);
  if (operand == gemm.decoded) {
    Value value = gemm.decode(from, step, row, column, mask);
    // A lane past the end of a sum may decode to anything.
    return depthMask ? b.select(mask, value, b.splat(gemm.element, 0)) : value;
  }
  auto load = [&](int64_t at) {
    return b.load(place(from, operand, at, row, column), gemm.laneLoop, mask);
  };
  Value value = load(step);
  if (stride > 1)
    return vector::InterleaveOp::create(b, value, load(step + 1));
  value = b.splat(value);
  if (getElementTypeOrSelf(value) != gemm.element)
    value = arith::ExtFOp::create(b, b.vectorOf(gemm.element), value);
  return value;
}

/// The last columns of `fold` steps, with the steps of each column together.
Value GemmEmitter::Steps::loadFolded(int64_t step) {
  int64_t width = b.lanes / tile.fold;
  int64_t tail = *getConstantIntValue(tile.columns.lastLanes);
  Values pieces;
  for (int64_t i = 0; i < tile.fold; ++i) {
    Cursor at =
        place(tile, *gemm.vectorOperand, step + i, 0, tile.columns.vectors - 1);
    pieces.push_back(
        b.loadElements(b.advance(at, gemm.laneLoop, tail - width), width));
  }
  for (int64_t length = 2 * width; length < b.lanes; length *= 2) {
    for (size_t i = 0; i < pieces.size() / 2; ++i)
      pieces[i] = vector::ShuffleOp::create(b, pieces[2 * i], pieces[2 * i + 1],
                                            llvm::to_vector(llvm::seq(length)));
    pieces.resize(pieces.size() / 2);
  }
  SmallVector<int64_t> order;
  for (int64_t lane = 0; lane < b.lanes; ++lane)
    order.push_back(lane % tile.fold * width +
                    (width - tail + lane / tile.fold) % width);
  return vector::ShuffleOp::create(b, pieces[0], pieces[1], order);
}

size_t GemmEmitter::Steps::use(Key key, std::function<Value()> build) {
  auto [entry, fresh] = known.try_emplace(key, loads.size());
  if (fresh)
    loads.push_back({std::move(build), products.size(), 0});
  loads[entry->second].lastUse = products.size();
  return entry->second;
}

GemmEmitter::Steps::Factor GemmEmitter::Steps::factor(unsigned operand,
                                                      int64_t step, int64_t row,
                                                      int64_t column) {
  const Cursor &cursor = tile.cursors[operand];
  if (!gemm.rowLoop || !cursor.movesWith(*gemm.rowLoop))
    row = 0;
  if (!gemm.columnLoop || !cursor.movesWith(*gemm.columnLoop))
    column = 0;
  auto elements = [=](int64_t step, int64_t row, int64_t length) {
    return b.loadElements(place(tile, operand, step, row, 0), length);
  };

  if (operand == gemm.windowOperand)
    return {use({operand, step + row * gemm.shape.windowStep, 0, column},
                [=] { return loadVector(tile, operand, step, row, column); })};
  bool isScalar = gemm.vectorOperand && operand != gemm.vectorOperand;
  if (isScalar && model::multipliesByLane(b.machine, gemm.shape)) {
    int64_t length = b.lanes * stride;
    if (gemm.shape.scalars == Scalars::AlongDepth && count % length == 0) {
      int64_t start = step - step % length;
      return {use({operand, start, row, 0},
                  [=] { return elements(start, row, length); }),
              step - start, stride};
    }
    if (gemm.shape.scalars == Scalars::AlongRows && tile.rows >= length) {
      int64_t start = std::min(row - row % length, tile.rows - length);
      return {use({operand, step, start, 0},
                  [=] { return elements(step, start, length); }),
              row - start, 1};
    }
  }
  return {use({operand, step, row, column}, [=] {
    return isScalar && stride > 1
               ? b.repeat(elements(step, row, stride), 0, stride, b.lanes)
               : loadVector(tile, operand, step, row, column);
  })};
}

void GemmEmitter::Steps::addProducts(size_t sets) {
  int64_t columns = tile.columns.vectors, fold = count > 1 ? tile.fold : 1;
  auto sumOf = [&](int64_t turn, int64_t row, int64_t column) {
    return (turn % sets * tile.rows + row) * columns + column;
  };
  // In this order, no more than one window of each operand is live.
  if (gemm.windowOperand) {
    for (int64_t column = 0; column < columns; ++column)
      for (int64_t row = 0; row < tile.rows; ++row)
        for (int64_t step = 0; step < count; ++step)
          products.push_back({{factor(kLhs, step, row, column),
                               factor(kRhs, step, row, column)},
                              sumOf(0, row, column),
                              false});
    return;
  }
  // The vectors come first, as they may be loaded already.
  unsigned one = gemm.vectorOperand.value_or(kRhs), other = 1 - one;
  for (int64_t step = 0; step < count; step += stride) {
    for (int64_t row = 0; row < tile.rows; ++row)
      for (int64_t column = 0; column < columns - (fold > 1); ++column)
        products.push_back(
            {{factor(one, step, row, column), factor(other, step, row, column)},
             sumOf(step / stride, row, column),
             stride > 1});
    if (fold == 1 || (step + 1) % fold != 0)
      continue;
    int64_t start = step + 1 - fold;
    for (int64_t row = 0; row < tile.rows; ++row) {
      auto scalars = [=] {
        return b.repeat(b.loadElements(place(tile, other, start, row, 0), fold),
                        0, fold, b.lanes / fold);
      };
      products.push_back({{Factor{use({one, start, 0, columns},
                                      [=] { return loadFolded(start); })},
                           Factor{use({other, start, row, columns}, scalars)}},
                          sumOf(start / fold, row, columns - 1),
                          false});
    }
  }
}

GemmEmitter::Values GemmEmitter::Steps::loadVectors() {
  Values vectors;
  for (int64_t column = 0; column < tile.columns.vectors; ++column)
    vectors.push_back(loadVector(tile, *gemm.vectorOperand, 0, 0, column));
  return vectors;
}

GemmEmitter::Values GemmEmitter::Steps::emit(ValueRange start, Values *first,
                                             const Tile *next) {
  Values sums = start;
  addProducts(sums.size() / (tile.rows * tile.columns.vectors));
  size_t own = loads.size();
  int64_t live = 0;
  for (int64_t column = 0; first && column < tile.columns.vectors; ++column) {
    loads[known[{*gemm.vectorOperand, 0, 0, column}]].value = (*first)[column];
    ++live;
    loads.push_back(
        {[=] { return loadVector(*next, *gemm.vectorOperand, 0, 0, column); },
         products.size() + column, SIZE_MAX});
  }

  // Masks, shuffles and their indices take registers too, and LLVM's allocator
  // needs some slack, the more so for values that cross iterations.
  int64_t spare = b.machine.vectorRegisters - int64_t(sums.size()) -
                  (first ? 3 : 1) - (tile.fold > 1 || stride > 1 ? 2 : 0) -
                  (b.machine.isa == model::Isa::Avx &&
                   (tile.columns.lastMask || depthMask));
  auto distance =
      static_cast<size_t>(b.machine.loadLatency * b.machine.fmasPerCycle);
  size_t loaded = 0;
  for (auto [now, product] : llvm::enumerate(products)) {
    for (; loaded < loads.size(); ++loaded) {
      Load &load = loads[loaded];
      if (load.value)
        continue;
      if (load.firstUse > now &&
          (live >= spare || load.firstUse > now + distance))
        break;
      load.value = load.build();
      ++live;
    }
    Value &sum = sums[product.sum];
    int64_t lanes = cast<VectorType>(sum.getType()).getNumElements();
    std::array<Value, 2> values;
    for (auto [factor, value] : llvm::zip_equal(product.factors, values)) {
      value = loads[factor.load].value;
      if (factor.length)
        value = b.repeat(value, factor.lane, factor.length, b.lanes);
      else if (!product.pairs && value.getType() != sum.getType())
        value = vector::ShuffleOp::create(b, value, value,
                                          llvm::to_vector(llvm::seq(lanes)));
      live -= loads[factor.load].lastUse == now;
    }
    if (gemm.signs) {
      // The vectors' operand has come first.
      if (!gemm.windowOperand && gemm.vectorOperand != kLhs)
        std::swap(values[0], values[1]);
      sum = buildByteDotProducts(b, values[0], values[1], sum, *gemm.signs);
      continue;
    }
    sum = product.pairs ? buildBf16DotProducts(b, values[0], values[1], sum)
                        : vector::FMAOp::create(b, values[0], values[1], sum);
  }
  for (auto [column, load] : llvm::enumerate(ArrayRef(loads).drop_front(own)))
    (*first)[column] = load.value ? load.value : load.build();
  return sums;
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// Whether each group loads the first vectors of the next. x86 looks far enough
/// ahead by itself, and has no issue slots to spare.
bool GemmEmitter::rotatesVectors() const {
  return b.machine.isArm() && vectorOperand && !decoded &&
         !model::multipliesMatrices(b.machine, shape);
}

/// The steps of one iteration of the innermost loop.
int64_t GemmEmitter::chooseGroup(const Tile &tile) const {
  if (windowOperand || (decoded && shape.innerDepth <= model::kMostCodeParts))
    return shape.innerDepth;
  int64_t least =
      std::max<int64_t>(tile.fold, shape.pairs || shape.storedInPairs ? 2 : 1);
  if (model::multipliesByLane(b.machine, shape))
    least *= b.lanes;
  // A short sum leaves too much to the steps that remain.
  if (least > shape.innerDepth)
    return shape.storedInPairs || (shape.pairs && shape.innerDepth > 1) ? 2 : 1;
  int64_t sums = tile.rows * tile.columns.vectors, group = least;
  // Over several steps, LLVM moves a sum into the register of a scalar that
  // only it uses at that length, and a large tile then spills.
  if ((tile.columns.vectors > 1 ? tile.lastWidth && tile.lastWidth < shape.lanes
                                : b.machine.isa == model::Isa::Avx) &&
      2 * sums > b.machine.vectorRegisters)
    return least;
  std::optional<SmallVector<int64_t>> choices =
      getSizeChoices(extents[reductions.back()]);
  bool isNeon = b.machine.isa == model::Isa::Neon;
  int64_t wanted = isNeon ? kNeonFmasPerGroup : kFmasPerGroup;
  // A rotating vector must be dead before its successor is loaded.
  if (rotatesVectors())
    wanted = std::max(wanted, sums * (shape.pairs ? 2 : 1) + 1);
  for (int64_t steps = 2 * least;
       steps <= (isNeon ? kLongestNeonGroup : kLongestGroup) &&
       group * sums < wanted;
       steps += least) {
    // A loop for the steps that remain doubles the code, so it must pay.
    bool divides = choices && llvm::all_of(*choices, [&](int64_t n) {
                     return n % steps == 0;
                   });
    bool pays = shape.innerDepth >= kLongSum && llvm::isPowerOf2_64(steps) &&
                (b.machine.isArm() || (choices && choices->size() == 1));
    if (divides || pays)
      group = steps;
  }
  return group;
}

/// Zeros if the sum has no whole group, as its operands may then be empty.
GemmEmitter::Values GemmEmitter::loadFirstVectors(const Tile &tile,
                                                  int64_t group) {
  Value any = b.mapChoices(extents[reductions.back()], [&](Value size) {
    return b.atMost(b.index(group), size);
  });
  if (isOneInteger(any) || matchPattern(any, m_One()))
    return Steps(*this, tile, group).loadVectors();
  VectorType type = shape.pairs && group > 1
                        ? VectorType::get(2 * b.lanes, b.getBF16Type())
                        : b.vectorOf(element);
  Values zeros(tile.columns.vectors,
               arith::ConstantOp::create(b, b.getZeroAttr(type)));
  return b.fold(b.index(0), b.select(any, b.index(1), b.index(0)), 1, zeros,
                [&](Value, ValueRange) {
                  return Steps(*this, tile, group).loadVectors();
                });
}

/// What the tiles of a strip hand on as `first`. They all start with the same
/// vectors, which stay in registers only if no steps follow the last group.
GemmEmitter::Values GemmEmitter::startStrip(const Tile &strip) {
  if (!rotatesVectors() || reductions.size() != 1)
    return {};
  int64_t group = kLongestNeonGroup;
  std::optional<SmallVector<int64_t>> choices =
      getSizeChoices(extents[reductions.back()]);
  if (!choices || !llvm::all_of(*choices, [&](int64_t n) {
        return n > 0 && n % group == 0;
      }))
    return {};
  return Steps(*this, strip, group).loadVectors();
}

/// The steps before `end`, a multiple of `group`.
GemmEmitter::Values GemmEmitter::sumGroups(const Tile &tile, Value end,
                                           int64_t group, Values sums,
                                           Values &first) {
  unsigned loop = reductions.back();
  size_t size = sums.size(), sets = 1;
  int64_t turns = group / (shape.pairs ? 2 : 1);
  while (shape.innerDepth >= kLongSum && 2 * int64_t(sets) <= turns &&
         sets * size < b.machine.fmaLatency * b.machine.fmasPerCycle &&
         2 * int64_t(sets) * tile.rows <=
             model::tallestTile(b.machine, shape, tile.columns.vectors))
    sets *= 2;
  for (size_t i = size; i < sets * size; ++i)
    sums.push_back(
        arith::ConstantOp::create(b, b.getZeroAttr(sums[i - size].getType())));
  bool rotates = rotatesVectors();
  if (rotates)
    sums.append(first.empty() ? loadFirstVectors(tile, group) : first);

  auto addGroup = [&](Value k, ValueRange carried) {
    Tile here = moved(tile, loop, k);
    fetchAhead(here, group);
    Steps steps(*this, here, group);
    if (!rotates)
      return steps.emit(carried);
    // The last group wraps round to the vectors that the next tile starts with.
    Value following = b.add(k, b.index(group));
    Tile next = moved(tile, loop,
                      b.select(b.equal(following, end), b.index(0), following));
    Values vectors = carried.drop_front(sets * size);
    Values results =
        steps.emit(carried.take_front(sets * size), &vectors, &next);
    results.append(vectors);
    return results;
  };
  if (tile.fetchesScalars || tile.fetchesResults) {
    int64_t line = elementsInLine(b, tile.cursors[1 - *vectorOperand]);
    int64_t run = std::max<int64_t>(line / group, 1) * group;
    sums = b.fold(b.index(0), end, run, sums, [&](Value k, ValueRange carried) {
      fetchForRun(tile, k, run);
      Value stop = b.add(k, b.index(run));
      if (getConstantIntValue(end).value_or(1) % run != 0)
        stop = b.min(stop, end);
      return b.fold(k, stop, group, carried, addGroup);
    });
  } else {
    sums = b.fold(b.index(0), end, group, sums, addGroup);
  }

  if (!first.empty())
    first.assign(sums.begin() + sets * size, sums.end());
  for (size_t i = sets * size; i-- > size;)
    sums[i - size] = buildSum(b, sums[i - size], sums[i]);
  sums.truncate(size);
  return sums;
}

/// Gives each of the first lanes of `sum` a part for each of `fold` steps.
static Value spreadLanes(KernelBuilder &b, Value sum, int64_t fold,
                         int64_t width) {
  SmallVector<int64_t> order;
  for (int64_t lane = 0; lane < b.lanes; ++lane)
    order.push_back(lane % fold ? width : std::min(lane / fold, width));
  return vector::ShuffleOp::create(
      b, sum, arith::ConstantOp::create(b, b.getZeroAttr(sum.getType())),
      order);
}

/// Undoes `spreadLanes`, adding up the parts.
static Value gatherLanes(KernelBuilder &b, Value sum, int64_t fold,
                         int64_t width) {
  auto shuffle = [&](int64_t count, function_ref<int64_t(int64_t)> source) {
    return vector::ShuffleOp::create(
        b, sum, sum, llvm::map_to_vector(llvm::seq(count), source));
  };
  // With each step's part in a run of its own, every sum halves the register.
  int64_t lanes = width * fold;
  sum = shuffle(
      lanes, [&](int64_t lane) { return lane % width * fold + lane / width; });
  while ((lanes /= 2) >= width) {
    Value low = shuffle(lanes, [](int64_t lane) { return lane; });
    Value high = shuffle(lanes, [&](int64_t lane) { return lanes + lane; });
    sum = arith::AddFOp::create(b, low, high);
  }
  return sum;
}

GemmEmitter::Values GemmEmitter::sumOuterProducts(const Tile &tile, Values sums,
                                                  Values &first) {
  unsigned loop = reductions.back();
  int64_t group = multipliesMatrices(tile) ? 2 : chooseGroup(tile),
          columns = tile.columns.vectors;
  Value extent = extents[loop];
  Value rest = b.mapChoices(
      extent, [&](Value size) { return b.rem(size, b.index(group)); });
  Value end = b.sub(extent, rest);
  auto refold = [&](auto change) {
    for (int64_t row = 1; row <= tile.rows && tile.fold > 1; ++row)
      sums[row * columns - 1] =
          change(b, sums[row * columns - 1], tile.fold, tile.lastWidth);
  };
  refold(spreadLanes);
  sums = multipliesMatrices(tile) ? sumMatrices(tile, end, sums)
                                  : sumGroups(tile, end, group, sums, first);
  refold(gatherLanes);
  if (isZeroInteger(rest))
    return sums;
  int64_t least = shape.storedInPairs ? 2 : 1;
  return b.fold(end, extent, least, sums, [&](Value k, ValueRange x) {
    return Steps(*this, moved(tile, loop, k), least).emit(x);
  });
}

GemmEmitter::Values GemmEmitter::sumDotProducts(const Tile &tile,
                                                ValueRange start) {
  Value extent = extents[laneLoop];
  Value rest = b.mapChoices(
      extent, [&](Value size) { return b.rem(size, b.index(b.lanes)); });
  Value end = b.sub(extent, rest);
  Values sums =
      b.fold(b.index(0), end, b.lanes, start, [&](Value k, ValueRange x) {
        Tile here = moved(tile, laneLoop, k);
        fetchAhead(here, b.lanes);
        return Steps(*this, here, 1).emit(x);
      });
  if (isZeroInteger(rest))
    return sums;
  return b.fold(end, extent, b.lanes, sums, [&](Value k, ValueRange x) {
    return Steps(*this, moved(tile, laneLoop, k), 1, b.maskOfFirst(rest))
        .emit(x);
  });
}

GemmEmitter::Values GemmEmitter::sum(const Tile &tile, ArrayRef<unsigned> loops,
                                     Values sums, Values &first) {
  if (loops.empty())
    return Steps(*this, tile, 1).emit(sums);
  if (loops.size() == 1)
    return isDot ? sumDotProducts(tile, sums)
                 : sumOuterProducts(tile, sums, first);
  // Unrolled, the choice of a code's part folds away.
  if (int64_t parts = getConstantIntValue(extents[loops.front()]).value_or(0);
      decoded && isDot && parts == 2) {
    for (int64_t part : llvm::seq(parts))
      sums = sum(moved(tile, loops.front(), b.index(part)), loops.drop_front(),
                 sums, first);
    return sums;
  }
  return b.fold(
      b.index(0), extents[loops.front()], 1, sums, [&](Value k, ValueRange x) {
        return sum(moved(tile, loops.front(), k), loops.drop_front(), x, first);
      });
}
