//===- GemmPrefetch.cpp - Fetches what later tiles need -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GemmEmitter.h"

using namespace mlir;
using namespace braid;

static int64_t elementsInLine(const KernelBuilder &b, const Cursor &at) {
  return std::max<int64_t>(
      8 * b.machine.lineBytes /
          getElementTypeOrSelf(at.memory).getIntOrFloatBitWidth(),
      1);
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
  tile.linesAhead = elements / elementsInLine(b, ahead);
}

/// Fetches what falls to the next `steps` of the innermost loop of the sum.
void GemmEmitter::fetchAhead(const Tile &tile, int64_t steps) {
  auto lines = static_cast<int64_t>(std::ceil(tile.linesAhead * steps));
  for (int64_t line = 0; line < lines; ++line) {
    Cursor at = tile.cursors.back();
    at.offset = b.add(at.offset, b.index(line * elementsInLine(b, at)));
    b.prefetch(at);
  }
}
