//===- GemmPrefetch.cpp - Fetches what later tiles need -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GemmEmitter.h"

#include "braid/Model/Nest.h"

using namespace mlir;
using namespace braid;

/// How far ahead a tile fetches rows or columns.
constexpr int64_t kTilesAhead = 2;
/// Rows whose number can be anything fetch a whole strip if they are this many.
constexpr int64_t kFewestRows = 24;

/// A tile fetches the results of one that starts about this many FMAs later.
constexpr int64_t kFmasAhead = 768, kMostTilesAhead = 4;
/// A sum of so few steps fetches only results that are in main memory.
constexpr int64_t kShallow = 3;

bool GemmEmitter::fetchesRowsOf(const Tile &tile, unsigned operand) {
  return !isDot && rowLoop && hasFarRows(b, tile.cursors[operand], *rowLoop);
}

/// A strip touches a few lines of each row of the result, and of what its
/// epilogue adds. No prefetcher of the hardware follows that.
void GemmEmitter::fetchResults(const Tile &tile, Value firstRow, int64_t rows) {
  for (unsigned operand = kOut; operand < maps.size(); ++operand) {
    if (!tile.cursors[operand].movesWith(laneLoop) ||
        !fetchesRowsOf(tile, operand))
      continue;
    // Such a tile is all stores, and fetches would only queue before them.
    if (shape.depth <= kShallow && !b.machine.caches.empty() &&
        tile.cursors[operand].bytesAround * model::kLeastSharers <=
            b.machine.caches.back().bytes)
      continue;
    int64_t line = elementsInLine(b, tile.cursors[operand]);
    int64_t width = tile.columns.vectors * b.lanes;
    bool straddles =
        getConstantIntValue(tile.cursors[operand].strides[*rowLoop])
                .value_or(1) %
            line !=
        0;
    for (int64_t row = 0; row < rows; ++row) {
      Cursor at = b.advance(cell(tile, operand, row, 0), *rowLoop, firstRow);
      for (int64_t lane = 0; lane < width; lane += line)
        b.prefetch(b.advance(at, laneLoop, lane));
      if (straddles)
        b.prefetch(b.advance(at, laneLoop, width - 1));
    }
  }
}

/// What falls to the `run` steps from `step` on: a line of each row of scalars,
/// and some rows of results. All at once, those would fill the core's queue.
void GemmEmitter::fetchForRun(const Tile &tile, Value step, int64_t run) {
  for (int64_t row = 0; tile.fetchesScalars && row < tile.rows; ++row)
    b.prefetch(b.advance(cell(tile, 1 - *vectorOperand, tile.rows + row, 0),
                         reductions.back(), step));
  if (!tile.fetchesResults)
    return;
  int64_t rows = llvm::divideCeilSigned(
      tile.rows, std::max<int64_t>(shape.innerDepth / run, 1));
  Value row = b.mul(b.div(step, b.index(run)), b.index(rows));
  b.branch(b.atMost(row, b.index(tile.rows - 1)),
           [&] { fetchResults(tile, b.add(row, b.index(tile.rows)), rows); });
}

/// Gives `tile` a cursor over its share of the block after the streamed one.
/// All rows pass over the same block, so together they fetch the next at the
/// pace of the arithmetic, where the first alone would wait for memory.
void GemmEmitter::lookAhead(Tile &tile) {
  std::optional<uint64_t> operand = op.getStreamed();
  if (reductions.empty() || decoded)
    return;
  int64_t tiles =
      kFmasAhead /
      std::max<int64_t>(shape.depth * tile.rows * tile.columns.vectors, 1);
  if (tiles || !vectorOperand)
    fetchResults(
        tile,
        b.index(std::clamp<int64_t>(tiles, 1, kMostTilesAhead) * tile.rows),
        tile.rows);
  else
    for (unsigned each = kOut; each < maps.size(); ++each)
      tile.fetchesResults |= fetchesRowsOf(tile, each);
  tile.fetchesScalars =
      vectorOperand && operand != 1 - *vectorOperand &&
      shape.scalars == model::ProductBlock::Scalars::AlongDepth &&
      fetchesRowsOf(tile, 1 - *vectorOperand);

  if (!operand)
    return lookAtNextStrip(tile);
  Cursor ahead = tile.cursors[*operand];
  if (rowLoop && !ahead.movesWith(laneLoop) && ahead.movesWith(*rowLoop))
    return lookAtNextRows(tile, ahead);
  if (isDot && rowLoop && columnLoop && !ahead.movesWith(*rowLoop) &&
      !fitsNearestCache(ahead))
    return lookAtNextColumns(tile, ahead);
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

  // Each strip of the block takes its own part of the next.
  int64_t strip = tile.columns.vectors * b.lanes;
  if (int64_t strips = getSizeBound(extents[laneLoop]) / strip;
      strips > 1 && ahead.movesWith(laneLoop)) {
    row = b.add(b.mul(b.div(tile.columns.offset, b.index(strip)), rows), row);
    rows = b.mul(rows, b.index(strips));
    mostRows *= strips;
  }
  rows = b.max(rows, b.index(1));
  ahead.offset = b.add(ahead.length, b.div(b.mul(row, ahead.length), rows));
  Value pace =
      b.div(b.add(b.index(*width * tile.rows), b.sub(rows, b.index(1))), rows);
  setAhead(tile, ahead, pace,
           static_cast<double>(*width * tile.rows) / mostRows);
}

/// For an operand that gives the scalars. A tile reads its rows side by side,
/// which are too short for the hardware's prefetcher; so it fetches those of a
/// later tile, in the order of memory.
void GemmEmitter::lookAtNextRows(Tile &tile, Cursor ahead) {
  ahead = b.advance(ahead, *rowLoop, kTilesAhead * tile.rows);
  setAhead(tile, ahead, b.index(tile.rows), static_cast<double>(tile.rows));
}

/// Whether the columns of the operand at `at` take less than the nearest cache,
/// or an unknown amount.
bool GemmEmitter::fitsNearestCache(const Cursor &at) const {
  int64_t columns = getSizeBound(extents[*columnLoop]);
  return b.machine.caches.empty() || ShapedType::isDynamic(columns) ||
         !getConstantIntValue(at.strides[*columnLoop]) ||
         columns * *getConstantIntValue(at.strides[*columnLoop]) /
                 elementsInLine(b, at) * b.machine.lineBytes <=
             b.machine.caches.front().bytes;
}

/// The same for the columns of dot products. All the tiles of a strip pass over
/// them, and each fetches its share of a later strip.
void GemmEmitter::lookAtNextColumns(Tile &tile, Cursor ahead) {
  int64_t width = tile.columns.vectors;
  Value rows = b.max(extents[*rowLoop], b.index(1));
  Value strip = b.mul(ahead.strides[*columnLoop], b.index(width));
  ahead = b.advance(ahead, *columnLoop, kTilesAhead * width);
  ahead.offset =
      b.add(ahead.offset, b.div(b.mul(tile.indices[*rowLoop], strip), rows));
  int64_t mostRows =
      ShapedType::isStatic(shape.rows) ? shape.rows : model::kTypicalRows;
  Value pace =
      b.div(b.add(b.index(width * tile.rows), b.sub(rows, b.index(1))), rows);
  setAhead(tile, ahead, pace,
           static_cast<double>(width * tile.rows) / mostRows);
}

/// For a block of which no other tile reads this one's part. The next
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
  Value distance = ahead.length;
  if (bytesAhead)
    distance = b.min(distance, b.index(*bytesAhead / b.machine.lineBytes *
                                       elementsInLine(b, ahead)));
  ahead.offset = b.add(distance, before);
  setAhead(tile, ahead, b.index(width), width);
  if (!outerLoops.empty() || (rowLoop && ahead.movesWith(*rowLoop)))
    tile.levelAhead = 1;
}

/// For a large operand that is read in place. Each tile of a strip fetches a
/// part of one column of lines of the strip beside it, as slowly as it may: a
/// core can wait for only a few lines from memory at once.
void GemmEmitter::lookAtNextStrip(Tile &tile) {
  if (!vectorOperand || !rowLoop)
    return;
  Cursor ahead = tile.cursors[*vectorOperand];
  int64_t pitch =
      getConstantIntValue(ahead.strides[reductions.back()]).value_or(0);
  int64_t line = elementsInLine(b, ahead);
  if (shape.storedInPairs ||
      !model::fetchesNextStrip(b.machine, shape,
                               pitch * b.machine.lineBytes / line,
                               ahead.bytesAround))
    return;
  int64_t width = tile.columns.vectors * b.lanes;
  int64_t lines = llvm::divideCeilSigned(width, line);
  int64_t rows = getSizeChoices(extents[*rowLoop]) ? shape.rows
                 : ShapedType::isStatic(shape.rows)
                     ? std::min(shape.rows, kFewestRows)
                     : kFewestRows;
  tile.stepsPerLine = static_cast<int64_t>(
      llvm::bit_floor(std::max<uint64_t>(rows / tile.rows / lines, 1)));
  Value row = tile.indices[*rowLoop], column;
  if (tile.stepsPerLine > 1) {
    Value turn = b.div(row, b.index(tile.rows));
    Value part = b.rem(b.div(turn, b.index(lines)), b.index(tile.stepsPerLine));
    tile.stepsBefore = b.mul(part, extents[reductions.back()]);
    column = b.rem(turn, b.index(lines));
  } else {
    tile.linesAtOnce = llvm::divideCeilSigned(tile.rows * lines, rows);
    tile.stepsBefore = b.index(0);
    column =
        b.rem(b.div(b.mul(row, b.index(lines)), b.index(rows)), b.index(lines));
  }
  column = b.mul(column, b.index(line));
  // A line that the two strips share is there already.
  ahead.offset = b.add(ahead.offset, b.add(b.index(width + line - 1), column));
  ahead.strides[reductions.back()] = b.index(0);
  tile.cursors.push_back(ahead);
}

/// Has each step of the sum move `ahead` by `pace`, and fetch `elements`.
void GemmEmitter::setAhead(Tile &tile, Cursor ahead, Value pace,
                           double elements) {
  for (unsigned loop : llvm::reverse(reductions)) {
    ahead.strides[loop] = pace;
    pace = b.mul(pace, extents[loop]);
  }
  tile.cursors.push_back(ahead);
  tile.linesAhead = elements / elementsInLine(b, ahead);
}

/// Fetches what falls to the next `steps` of the innermost loop of the sum.
void GemmEmitter::fetchAhead(const Tile &tile, int64_t steps) {
  if (decoded)
    fetchCodes(tile, steps);
  for (int64_t step = 0; tile.stepsPerLine && step < steps;
       step += tile.stepsPerLine) {
    unsigned loop = reductions.back();
    Value count =
        b.add(b.add(tile.stepsBefore, tile.indices[loop]), b.index(step));
    Cursor at = tile.cursors.back();
    at.strides[loop] = tile.cursors[*vectorOperand].strides[loop];
    at = b.advance(at, loop, b.div(count, b.index(tile.stepsPerLine)));
    for (int64_t line = 0; line < tile.linesAtOnce; ++line)
      b.prefetch(b.advance(at, laneLoop, line * elementsInLine(b, at)));
  }
  auto lines = static_cast<int64_t>(std::ceil(tile.linesAhead * steps));
  for (int64_t line = 0; line < lines; ++line) {
    Cursor at = tile.cursors.back();
    at.offset = b.add(at.offset, b.index(line * elementsInLine(b, at)));
    b.prefetch(at, tile.levelAhead);
  }
}
