//===- Gemm.cpp - Register-tiled products ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A register tile is rows by columns of vector accumulators. If the lanes run
// along a loop of the output, a column is a vector of results and each step is
// an outer product. If they run along the sum, each accumulator is one dot
// product, whose lanes are added up at the end.
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "braid/Model/RegisterTile.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

/// The innermost loop is unrolled until it has this many FMAs, so that its own
/// instructions do not take their issue slots. A tile that fills 32 registers
/// is not: LLVM would load two steps' vectors together and spill the sums.
constexpr int64_t kFmasPerIteration = 24;
constexpr int64_t kMostUnrolling = 4;
/// Rows whose stride is not a constant each need an address register.
constexpr int64_t kMostIndirectRows = 8;

namespace {
/// The positions of the operands among the cursors.
enum : uint8_t { kLhs, kRhs, kOut, kOthers };

/// One register tile: where it starts, and its shape.
struct Tile {
  SmallVector<Cursor, 4> cursors;
  Values indices;
  int64_t rows = 1;
  Panel columns;
  /// The lines of the next block that each step of the sum fetches, from the
  /// last of the cursors.
  double linesAhead = 0;
};

class GemmEmitter {
public:
  GemmEmitter(KernelBuilder &b, GemmOp op, VectorProviderAttr options);
  LogicalResult emit();

private:
  void coverWithOuterProducts(const Tile &block);
  void coverWithDotProducts(const Tile &block);
  void coverRows(const Tile &strip, int64_t tallest, ArrayRef<int64_t> shorter);
  void emitTile(Tile tile);
  void lookAhead(Tile &tile);
  void lookAheadInOnePass(Tile &tile, Cursor ahead);
  void setAhead(Tile &tile, Cursor ahead, Value pace, double elements);
  void fetchAhead(const Tile &tile, int64_t steps);
  Values sum(const Tile &tile, ArrayRef<unsigned> loops, ValueRange start);
  Values step(const Tile &tile, Value depthMask, ValueRange sums);
  Value startOf(const Tile &tile, int64_t row, int64_t column);
  void finish(const Tile &tile, int64_t row, int64_t column, Value result);

  Tile moved(Tile tile, unsigned loop, Value steps);
  Cursor cell(const Tile &tile, unsigned operand, int64_t row, int64_t column);
  /// The element, or for outer products the vector, of an operand at a cell.
  Value loadCell(const Tile &tile, unsigned operand, int64_t row,
                 int64_t column);

  KernelBuilder &b;
  GemmOp op;
  VectorProviderAttr options;
  SmallVector<AffineMap> maps;
  Type element;
  unsigned laneLoop;
  bool isDot;
  std::optional<unsigned> rowLoop, columnLoop;
  /// The loops of the output that no tile spans, and those of the sum.
  SmallVector<unsigned> outerLoops, reductions;
  Values extents;
};
} // namespace

GemmEmitter::GemmEmitter(KernelBuilder &b, GemmOp op,
                         VectorProviderAttr options)
    : b(b), op(op), options(options),
      maps(op.getIndexingMaps().getAsValueRange<AffineMapAttr>()),
      element(getElementTypeOrSelf(op.getOut())), laneLoop(op.getLanes()),
      isDot(!maps[kOut].isFunctionOfDim(laneLoop)), rowLoop(op.getRows()) {
  for (unsigned loop = 0; loop < maps[kOut].getNumDims(); ++loop) {
    if (!maps[kOut].isFunctionOfDim(loop) && loop != laneLoop)
      reductions.push_back(loop);
    else if (loop != laneLoop && loop != rowLoop)
      columnLoop = loop;
  }
  if (isDot)
    reductions.push_back(laneLoop);
  else
    columnLoop = laneLoop;
}

Tile GemmEmitter::moved(Tile tile, unsigned loop, Value steps) {
  for (Cursor &cursor : tile.cursors)
    cursor = b.advance(cursor, loop, steps);
  tile.indices[loop] = steps;
  return tile;
}

Cursor GemmEmitter::cell(const Tile &tile, unsigned operand, int64_t row,
                         int64_t column) {
  Cursor at = tile.cursors[operand];
  if (rowLoop && row)
    at = b.advance(at, *rowLoop, row);
  if (columnLoop && column)
    at = b.advance(at, *columnLoop, column * (isDot ? 1 : b.lanes));
  return at;
}

Value GemmEmitter::loadCell(const Tile &tile, unsigned operand, int64_t row,
                            int64_t column) {
  return b.load(cell(tile, operand, row, column), laneLoop,
                tile.columns.maskOf(column));
}

/// One step of the sum. Each distinct operand is loaded once, when first used.
Values GemmEmitter::step(const Tile &tile, Value depthMask, ValueRange sums) {
  llvm::SmallDenseMap<std::tuple<unsigned, int64_t, int64_t>, Value> loaded;
  auto operand = [&](unsigned which, int64_t row, int64_t column) {
    const Cursor &cursor = tile.cursors[which];
    if (!rowLoop || !cursor.movesWith(*rowLoop))
      row = 0;
    if (!columnLoop || !cursor.movesWith(*columnLoop))
      column = 0;
    Value &value = loaded[{which, row, column}];
    if (!value)
      value = isDot ? b.loadVector(cell(tile, which, row, column), depthMask)
                    : b.splat(loadCell(tile, which, row, column));
    return value;
  };
  Values next;
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < tile.columns.vectors; ++column) {
      Value lhs = operand(kLhs, row, column), rhs = operand(kRhs, row, column);
      next.push_back(vector::FMAOp::create(b, lhs, rhs, sums[next.size()]));
    }
  }
  return next;
}

Values GemmEmitter::sum(const Tile &tile, ArrayRef<unsigned> loops,
                        ValueRange start) {
  if (loops.empty())
    return step(tile, nullptr, start);
  unsigned loop = loops.front();
  Value zero = b.index(0), extent = extents[loop];
  if (isDot && loops.size() == 1) {
    Value rest = b.mapChoices(
        extent, [&](Value size) { return b.rem(size, b.index(b.lanes)); });
    Value end = b.sub(extent, rest);
    Values sums = b.fold(zero, end, b.lanes, start, [&](Value k, ValueRange x) {
      Tile here = moved(tile, loop, k);
      fetchAhead(here, b.lanes);
      return step(here, nullptr, x);
    });
    if (isZeroInteger(rest))
      return sums;
    return b.fold(end, extent, b.lanes, sums, [&](Value k, ValueRange x) {
      return step(moved(tile, loop, k), b.maskOfFirst(rest), x);
    });
  }

  int64_t unrolling = 1;
  if (auto choices = getSizeChoices(extent); choices && loops.size() == 1)
    for (int64_t times = 2;
         times <= kMostUnrolling &&
         unrolling * int64_t(start.size()) < kFmasPerIteration;
         ++times)
      if (llvm::all_of(*choices, [&](int64_t n) { return n % times == 0; }))
        unrolling = times;
  return b.fold(zero, extent, unrolling, start, [&](Value k, ValueRange x) {
    Tile here = moved(tile, loop, k);
    Values sums = x;
    if (loops.size() == 1)
      fetchAhead(here, unrolling);
    for (int64_t copy = 0; copy < unrolling; ++copy)
      sums = sum(moved(here, loop, b.index(copy)), loops.drop_front(), sums);
    return sums;
  });
}

Value GemmEmitter::startOf(const Tile &tile, int64_t row, int64_t column) {
  Value old = loadCell(tile, kOut, row, column);
  if (!op.getScale())
    return old;
  Value scale = loadCell(tile, kOthers, row, column);
  return arith::MulFOp::create(b, old, isDot ? scale : b.splat(scale));
}

void GemmEmitter::finish(const Tile &tile, int64_t row, int64_t column,
                         Value result) {
  Value mask = tile.columns.maskOf(column);
  if (!op.getEpilogue().empty()) {
    Block &body = op.getEpilogue().front();
    Values arguments;
    for (unsigned dim = 0; dim < maps[kOut].getNumResults(); ++dim) {
      unsigned loop = maps[kOut].getDimPosition(dim);
      Value &index = arguments.emplace_back(tile.indices[loop]);
      if (body.getArgument(dim).use_empty())
        continue;
      if (loop == rowLoop)
        index = b.add(index, b.index(row));
      else if (loop == laneLoop)
        index = b.laneIndices(b.add(index, b.index(column * b.lanes)));
      else if (loop == columnLoop)
        index = b.add(index, b.index(column));
    }
    for (size_t extra = maps.size() - op.getExtras().size();
         extra < maps.size(); ++extra)
      arguments.push_back(loadCell(tile, extra, row, column));
    arguments.push_back(result);
    result = b.evaluate(body, arguments, mask);
  }
  if (isDot)
    b.storeScalar(result, cell(tile, kOut, row, column));
  else
    b.storeVector(result, cell(tile, kOut, row, column), mask);
}

/// Gives `tile` a cursor over its share of the block after the streamed one.
/// All rows pass over the same block, so together they fetch the next at the
/// pace of the arithmetic, where the first alone would wait for memory.
void GemmEmitter::lookAhead(Tile &tile) {
  std::optional<uint64_t> operand = op.getStreamed();
  if (!operand || reductions.empty())
    return;
  Cursor ahead = tile.cursors[*operand];
  Value row = b.index(0), rows = b.index(1);
  int64_t mostRows = 1;
  for (unsigned loop = 0; loop < extents.size(); ++loop) {
    if (!maps[kOut].isFunctionOfDim(loop) || ahead.movesWith(loop))
      continue;
    row = b.add(b.mul(row, extents[loop]), tile.indices[loop]);
    rows = b.mul(rows, extents[loop]);
    int64_t bound = getSizeBound(extents[loop]);
    mostRows *= ShapedType::isStatic(bound) ? bound : model::kTypicalRows;
  }
  std::optional<int64_t> width =
      getConstantIntValue(ahead.strides[reductions.back()]);
  if (isDot || mostRows <= tile.rows)
    return lookAheadInOnePass(tile, ahead);
  if (!width)
    return;

  rows = b.max(rows, b.index(1));
  ahead.offset = b.add(ahead.length, b.div(b.mul(row, ahead.length), rows));
  Value pace =
      b.div(b.add(b.index(*width * tile.rows), b.sub(rows, b.index(1))), rows);
  setAhead(tile, ahead, pace,
           static_cast<double>(*width * tile.rows) / mostRows);
}

/// The same where no other tile reads this one's part of the block. The next
/// block is fetched in the order of memory, whichever order this is read in,
/// because only then does the hardware's prefetcher help.
void GemmEmitter::lookAheadInOnePass(Tile &tile, Cursor ahead) {
  SmallVector<unsigned> loops = outerLoops;
  for (std::optional<unsigned> loop : {columnLoop, rowLoop})
    if (loop)
      loops.push_back(*loop);
  // `before` counts the dot products, or lanes, of the tiles before this one.
  Value before = b.index(0);
  int64_t width = 1;
  for (unsigned loop : loops) {
    if (!ahead.movesWith(loop))
      continue;
    before = b.add(b.mul(before, extents[loop]),
                   b.mul(tile.indices[loop], b.index(width)));
    if (loop == columnLoop)
      width *= tile.columns.vectors * (isDot ? 1 : b.lanes);
    else if (loop == rowLoop)
      width *= tile.rows;
  }
  for (unsigned loop : llvm::reverse(reductions))
    before = b.mul(before, extents[loop]);
  ahead.offset = b.add(ahead.length, before);
  setAhead(tile, ahead, b.index(width), width);
}

/// Has each step of the sum move `ahead` by `pace`, and fetch `elements`.
void GemmEmitter::setAhead(Tile &tile, Cursor ahead, Value pace,
                           double elements) {
  for (unsigned loop : llvm::reverse(reductions)) {
    ahead.strides[loop] = pace;
    pace = b.mul(pace, extents[loop]);
  }
  tile.cursors.push_back(ahead);
  tile.linesAhead =
      elements * b.machine.vectorBytes / b.lanes / b.machine.lineBytes;
}

/// Fetches what falls to the next `steps` of the innermost loop of the sum.
void GemmEmitter::fetchAhead(const Tile &tile, int64_t steps) {
  auto lines = static_cast<int64_t>(std::ceil(tile.linesAhead * steps));
  for (int64_t line = 0; line < lines; ++line) {
    Cursor at = tile.cursors.back();
    at.offset = b.add(at.offset, b.index(line * b.machine.lineBytes * b.lanes /
                                         b.machine.vectorBytes));
    b.prefetch(at);
  }
}

void GemmEmitter::emitTile(Tile tile) {
  lookAhead(tile);
  int64_t columns = tile.columns.vectors;
  Values sums(tile.rows * columns, b.splat(element, 0));
  if (op.getAccumulate() && !isDot)
    for (auto [at, start] : llvm::enumerate(sums))
      start = startOf(tile, at / columns, at % columns);
  sums = sum(tile, reductions, sums);
  for (auto [at, result] : llvm::enumerate(sums)) {
    int64_t row = at / columns, column = at % columns;
    if (isDot)
      result = vector::ReductionOp::create(
          b, vector::CombiningKind::ADD, result, arith::FastMathFlags::reassoc);
    if (isDot && op.getAccumulate())
      result = arith::AddFOp::create(b, startOf(tile, row, column), result);
    finish(tile, row, column, result);
  }
}

void GemmEmitter::coverRows(const Tile &strip, int64_t tallest,
                            ArrayRef<int64_t> shorter) {
  if (!rowLoop)
    return emitTile(strip);
  for (unsigned operand : {kLhs, kRhs})
    if (!getConstantIntValue(strip.cursors[operand].strides[*rowLoop]))
      tallest = std::min(tallest, kMostIndirectRows);
  b.forEachRowGroup(extents[*rowLoop],
                    options.getRows() ? options.getRows() : tallest, shorter,
                    [&](Value row, int64_t height) {
                      Tile tile = moved(strip, *rowLoop, row);
                      tile.rows = height;
                      emitTile(tile);
                    });
}

void GemmEmitter::coverWithOuterProducts(const Tile &block) {
  int64_t rows = rowLoop ? getSizeBound(extents[*rowLoop]) : 1;
  auto widest = [&](int64_t vectors) -> int64_t {
    return options.getVectors()
               ? options.getVectors()
               : model::chooseRegisterTile(b.machine, rows, vectors).vectors;
  };
  b.forEachPanel(extents[laneLoop], widest, [&](const Panel &panel) {
    Tile strip = moved(block, laneLoop, panel.offset);
    strip.columns = panel;
    int64_t tallest = model::tallestTile(b.machine, panel.vectors);
    // The tails of a size that can be anything are many and rarely run, so they
    // get few variants.
    if (panel.lastLanes && !getConstantIntValue(panel.lastLanes))
      coverRows(strip, llvm::bit_floor(uint64_t(tallest)), {1});
    else
      coverRows(strip, tallest, {4, 2, 1});
  });
}

void GemmEmitter::coverWithDotProducts(const Tile &block) {
  model::RegisterTile limit = model::chooseDotTile(
      b.machine, rowLoop ? getSizeBound(extents[*rowLoop]) : 1);
  if (!columnLoop)
    return coverRows(block, limit.rows * limit.vectors / 4, {1});
  b.forEachRowGroup(extents[*columnLoop],
                    options.getVectors() ? options.getVectors() : limit.vectors,
                    {1}, [&](Value column, int64_t width) {
                      Tile strip = moved(block, *columnLoop, column);
                      strip.columns.vectors = width;
                      coverRows(strip, limit.rows, {1});
                    });
}

LogicalResult GemmEmitter::emit() {
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    if (!KernelBuilder::isVectorizable(block, map, laneLoop))
      return failure();
  if ((!element.isF32() && !element.isF64()) ||
      (isDot && !(maps[kLhs].isFunctionOfDim(laneLoop) &&
                  maps[kRhs].isFunctionOfDim(laneLoop))) ||
      (!op.getEpilogue().empty() &&
       !KernelBuilder::isVectorizable(op.getEpilogue().front())))
    return failure();

  extents = b.extentsOf(op->getOperands(), maps);
  SmallVector<Cursor> cursors;
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    cursors.push_back(b.cursorAt(block, map));
  for (unsigned loop = 0; loop < extents.size(); ++loop)
    if (maps[kOut].isFunctionOfDim(loop) && loop != rowLoop &&
        loop != columnLoop)
      outerLoops.push_back(loop);
  b.forEachPoint(outerLoops, extents, cursors,
                 Values(extents.size(), b.index(0)),
                 [&](ArrayRef<Cursor> at, const Values &indices) {
                   Tile block{llvm::to_vector<4>(at), indices, 1, {}};
                   if (isDot)
                     coverWithDotProducts(block);
                   else
                     coverWithOuterProducts(block);
                 });
  return success();
}

LogicalResult braid::emitGemm(KernelBuilder &b, GemmOp op,
                              VectorProviderAttr options) {
  return GemmEmitter(b, op, options).emit();
}
