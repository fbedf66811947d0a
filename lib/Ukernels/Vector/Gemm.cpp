//===- Gemm.cpp - Covers a block with register tiles ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GemmEmitter.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;
using Scalars = model::OuterProducts::Scalars;

GemmEmitter::GemmEmitter(KernelBuilder &b, GemmOp op,
                         VectorProviderAttr options, MapOp decoding)
    : b(b), op(op), decoding(decoding), signs(getByteSigns(op)),
      maps(op.getIndexingMaps().getAsValueRange<AffineMapAttr>()),
      element(getElementTypeOrSelf(op.getOut())), laneLoop(op.getLanes()),
      isDot(!maps[kOut].isFunctionOfDim(laneLoop)), rowLoop(op.getRows()) {
  shape.limit = {options.getRows(), options.getVectors()};
  for (unsigned loop = 0; loop < maps[kOut].getNumDims(); ++loop) {
    if (!maps[kOut].isFunctionOfDim(loop) && loop != laneLoop)
      reductions.push_back(loop);
    else if (loop != laneLoop && loop != rowLoop)
      columnLoop = loop;
  }
  followMemory();
  if (isDot)
    reductions.push_back(laneLoop);
  else
    columnLoop = laneLoop;
}

/// A matrix that comes from memory, and of which each element is used once, is
/// read in the order in which it lies there: a tile spans the heads of one key.
void GemmEmitter::followMemory() {
  std::optional<uint64_t> operand =
      decoding ? decoding.getOut() == op.getRhs() : op.getStreamed();
  if (!operand || rowLoop || (decoding && !decoding.getInputs().empty()))
    return;
  ArrayRef<AffineExpr> dims = maps[*operand].getResults();
  auto loop =
      dims.size() > 2 ? dyn_cast<AffineDimExpr>(dims.end()[-2]) : nullptr;
  if (loop && loop.getPosition() != laneLoop &&
      maps[kOut].isFunctionOfDim(loop.getPosition())) {
    (isDot ? columnLoop : rowLoop) = loop.getPosition();
    // Lines that come much earlier crowd the nearest cache.
    if (maps[1 - *operand].isFunctionOfDim(loop.getPosition()))
      bytesAhead = 6 << 10;
  }
}

//===----------------------------------------------------------------------===//
// One tile
//===----------------------------------------------------------------------===//

GemmEmitter::Tile GemmEmitter::moved(Tile tile, unsigned loop, Value steps) {
  for (Cursor &cursor : tile.cursors)
    cursor = b.advance(cursor, loop, steps);
  tile.indices[loop] = steps;
  return tile;
}

Value GemmEmitter::offsetOf(const Tile &tile, int64_t column) {
  if (tile.lastOffset && column == tile.columns.vectors - 1)
    return tile.lastOffset;
  return b.index(column * (isDot ? 1 : shape.lanes));
}

llvm::SaveAndRestore<int64_t> GemmEmitter::enterColumn(const Tile &tile,
                                                       int64_t column) {
  bool isShort = tile.lastWidth && column == tile.columns.vectors - 1;
  return {b.lanes, isShort ? tile.lastWidth : shape.lanes};
}

Cursor GemmEmitter::cell(const Tile &tile, unsigned operand, int64_t row,
                         int64_t column) {
  Cursor at = tile.cursors[operand];
  if (rowLoop && row)
    at = b.advance(at, *rowLoop, row);
  if (columnLoop && column)
    at = b.advance(at, *columnLoop, offsetOf(tile, column));
  return at;
}

Value GemmEmitter::loadCell(const Tile &tile, unsigned operand, int64_t row,
                            int64_t column) {
  return b.load(cell(tile, operand, row, column), laneLoop,
                tile.columns.maskOf(column));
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
      else if (loop == columnLoop)
        index = b.add(index, offsetOf(tile, column));
    }
    for (size_t extra = maps.size() - op.getExtras().size();
         extra < maps.size(); ++extra)
      arguments.push_back(loadCell(tile, extra, row, column));
    arguments.push_back(result);
    result =
        b.evaluate(body, arguments, mask,
                   maps[kOut].getResultPosition(b.getAffineDimExpr(laneLoop)))
            .front();
  }
  if (isDot)
    b.storeScalar(result, cell(tile, kOut, row, column));
  else
    b.storeVector(result, cell(tile, kOut, row, column), mask);
}

/// The sum of the lanes of each vector. Two vectors at a time become one in
/// which each has half as many lanes, which takes half the instructions of
/// reducing them apart.
static KernelBuilder::Values addUpLanes(KernelBuilder &b,
                                        KernelBuilder::Values sums) {
  int64_t count = sums.size(),
          lanes = cast<VectorType>(sums[0].getType()).getNumElements();
  // The vector and the first lane of what is left of each sum.
  SmallVector<std::pair<int64_t, int64_t>> places;
  for (int64_t number : llvm::seq(count))
    places.emplace_back(number, 0);
  for (int64_t half = lanes / 2; half; half /= 2) {
    std::array<SmallVector<int64_t>, 2> orders;
    for (int64_t lane : llvm::seq(lanes)) {
      orders[0].push_back(lane & half ? lanes + lane - half : lane);
      orders[1].push_back(orders[0].back() + half);
    }
    KernelBuilder::Values merged;
    for (size_t first = 0; first < sums.size(); first += 2) {
      Value x = sums[first], y = sums[std::min(first + 1, sums.size() - 1)];
      Value low = vector::ShuffleOp::create(b, x, y, orders[0]);
      merged.push_back(
          buildSum(b, low, vector::ShuffleOp::create(b, x, y, orders[1])));
    }
    sums = std::move(merged);
    for (auto &[vector, lane] : places) {
      lane += vector % 2 * half;
      vector /= 2;
    }
  }
  return llvm::map_to_vector(
      places, [&](std::pair<int64_t, int64_t> place) -> Value {
        return vector::ExtractOp::create(b, sums[place.first], place.second);
      });
}

/// Takes and returns `first` as `sum` does. The next tile's first loads thus
/// come before this one's stores.
GemmEmitter::Values GemmEmitter::emitTile(Tile tile, Values first) {
  lookAhead(tile);
  int64_t columns = tile.columns.vectors;
  Values sums;
  for (int64_t at = 0; at < tile.rows * columns; ++at) {
    auto inside = enterColumn(tile, at % columns);
    sums.push_back(op.getAccumulate() && !isDot
                       ? startOf(tile, at / columns, at % columns)
                       : b.splat(element, 0));
  }
  sums = sum(tile, reductions, sums, first);
  if (isDot)
    sums = addUpLanes(b, sums);
  for (auto [at, result] : llvm::enumerate(sums)) {
    int64_t row = at / columns, column = at % columns;
    auto inside = enterColumn(tile, column);
    if (isDot && op.getAccumulate())
      result = buildSum(b, startOf(tile, row, column), result);
    finish(tile, row, column, result);
  }
  return first;
}

//===----------------------------------------------------------------------===//
// The block
//===----------------------------------------------------------------------===//

void GemmEmitter::coverRows(const Tile &strip, int64_t tallest,
                            ArrayRef<int64_t> shorter) {
  if (!rowLoop)
    return (void)emitTile(strip, {});
  b.forEachRowGroup(extents[*rowLoop], tallest, shorter, startStrip(strip),
                    [&](Value row, int64_t height, ValueRange first) {
                      Tile tile = moved(strip, *rowLoop, row);
                      tile.rows = height;
                      return emitTile(tile, first);
                    });
}

/// Spares the last vector of a strip its mask, where that can be done. A masked
/// load takes an FMA's slot on x86, and a branch for each lane on NEON.
void GemmEmitter::fitLastVector(Tile &strip,
                                const model::OuterProducts &known) {
  Panel &panel = strip.columns;
  if (!panel.lastLanes)
    return;
  if (getConstantIntValue(panel.lastLanes))
    strip.lastWidth = model::lastVectorLanes(b.machine, known);
  auto inside = enterColumn(strip, panel.vectors - 1);
  if (panel.vectors == 1 || strip.fold > 1) {
    panel.lastMask = isConstantIntValue(panel.lastLanes, b.lanes)
                         ? nullptr
                         : b.maskOfFirst(panel.lastLanes);
    return;
  }
  // The lanes that two vectors share get the same value from both.
  strip.lastOffset = b.add(b.index((panel.vectors - 1) * shape.lanes - b.lanes),
                           panel.lastLanes);
  panel.lastLanes = panel.lastMask = nullptr;
}

/// The heights for the rows that are left over from a number that can be
/// anything. A tile with few sums waits for their latency, so each such number
/// of rows has a tile of its own, and takes one pass.
static SmallVector<int64_t> listShortHeights(const model::Machine &machine,
                                             int64_t vectors, int64_t most) {
  auto heights = llvm::to_vector(llvm::reverse(llvm::seq_inclusive<int64_t>(
      1, std::max<int64_t>(machine.fmasPerCycle * machine.fmaLatency / vectors,
                           1))));
  if (most > heights.front())
    heights.insert(heights.begin(), most);
  return heights;
}

void GemmEmitter::emitStrip(const Tile &block,
                            const model::OuterProducts &known,
                            const Panel &panel, int64_t fold) {
  Tile strip = moved(block, laneLoop, panel.offset);
  strip.columns = panel;
  strip.fold = fold;
  fitLastVector(strip, known);
  int64_t tallest = model::tallestTile(b.machine, known, panel.vectors);
  // The tails of a size that can be anything are many and rarely run, so they
  // get few variants.
  if (panel.lastLanes && !getConstantIntValue(panel.lastLanes))
    coverRows(strip,
              known.limit.rows ? tallest : llvm::bit_floor(uint64_t(tallest)),
              listShortHeights(b.machine, panel.vectors, 1));
  else
    coverRows(strip, tallest, listShortHeights(b.machine, panel.vectors, 4));
}

void GemmEmitter::coverWithOuterProducts(const Tile &block) {
  model::OuterProducts known = shape;
  b.forEachChoice(extents[laneLoop], [&](std::optional<int64_t> columns) {
    if (!columns) {
      auto widest = [&](int64_t most) {
        known.columns = ShapedType::isDynamic(most) ? most : most * b.lanes;
        return model::chooseRegisterTile(b.machine, known).vectors;
      };
      return b.forEachPanel(extents[laneLoop], widest, [&](const Panel &panel) {
        emitStrip(block, known, panel, /*fold=*/1);
      });
    }
    known.columns = *columns;
    int64_t begin = 0;
    for (model::Strip strip : model::splitBlock(b.machine, known).strips)
      begin = b.forEachPanelOf(begin, *columns, {strip.vectors, strip.count},
                               [&](const Panel &panel) {
                                 emitStrip(block, known, panel, strip.fold);
                               });
  });
}

void GemmEmitter::coverWithDotProducts(const Tile &block) {
  model::RegisterTile most = model::chooseDotTile(b.machine, shape.rows);
  if (!columnLoop)
    most.rows = std::min(most.rows * most.vectors / 4,
                         model::tallestTile(b.machine, shape, 1));
  int64_t tallest = shape.limit.rows ? shape.limit.rows : most.rows;
  if (!columnLoop)
    return coverRows(block, std::max<int64_t>(tallest, 1), {4, 2, 1});
  b.forEachRowGroup(extents[*columnLoop],
                    shape.limit.vectors ? shape.limit.vectors : most.vectors,
                    {2, 1}, {}, [&](Value column, int64_t width, ValueRange) {
                      Tile strip = moved(block, *columnLoop, column);
                      strip.columns.vectors = width;
                      coverRows(strip, tallest, {4, 3, 2, 1});
                      return Values();
                    });
}

/// Finds an operand that is stored as `[k / 2, lanes, 2]`, and makes the last
/// two loops of the sum one again. Its cursor is then right at even steps.
std::optional<unsigned>
GemmEmitter::joinPairs(MutableArrayRef<Cursor> cursors) {
  if (isDot || reductions.size() < 2 ||
      !isConstantIntValue(extents[reductions.back()], 2))
    return std::nullopt;
  unsigned half = reductions.back(), depth = reductions.end()[-2];
  for (unsigned operand : {kLhs, kRhs}) {
    Cursor &vectors = cursors[operand], &scalars = cursors[1 - operand];
    int64_t pitch = getConstantIntValue(vectors.strides[depth]).value_or(1);
    if (!isConstantIntValue(vectors.strides[laneLoop], 2) || pitch % 2 ||
        !isOneInteger(vectors.strides[half]) ||
        (rowLoop && vectors.movesWith(*rowLoop)) ||
        !isConstantIntValue(scalars.strides[depth], 2) ||
        !isOneInteger(scalars.strides[half]) || scalars.movesWith(laneLoop) ||
        !getElementTypeOrSelf(vectors.memory).isBF16())
      continue;
    vectors.strides[depth] = b.index(pitch / 2);
    scalars.strides[depth] = b.index(1);
    extents[depth] = b.mapChoices(
        extents[depth], [&](Value pairs) { return b.mul(pairs, b.index(2)); });
    reductions.pop_back();
    shape.storedInPairs = true;
    return operand;
  }
  return std::nullopt;
}

/// Takes an outer loop into that of the rows if all operands run straight on
/// from one to the other, as the lines of an image do under a 1 x 1 filter.
void GemmEmitter::joinRows(ArrayRef<Cursor> cursors) {
  std::optional<int64_t> rows =
      rowLoop ? getConstantIntValue(extents[*rowLoop]) : std::nullopt;
  if (!rows || isDot || decoded ||
      (!op.getEpilogue().empty() &&
       llvm::any_of(op.getEpilogue().getArguments().take_front(
                        maps[kOut].getNumResults()),
                    [](Value index) { return !index.use_empty(); })))
    return;
  const unsigned *outer = llvm::find_if(outerLoops, [&](unsigned loop) {
    return !isOneInteger(extents[loop]) &&
           llvm::all_of(cursors, [&](const Cursor &cursor) {
             std::optional<int64_t> step =
                 getConstantIntValue(cursor.strides[*rowLoop]);
             return step &&
                    isConstantIntValue(cursor.strides[loop], *step * *rows);
           });
  });
  if (outer == outerLoops.end())
    return;
  extents[*rowLoop] =
      b.mapChoices(std::exchange(extents[*outer], b.index(1)),
                   [&](Value lines) { return b.mul(lines, b.index(*rows)); });
}

void GemmEmitter::findWindow(ArrayRef<Cursor> cursors) {
  if (!rowLoop || reductions.empty() ||
      !getConstantIntValue(extents[reductions.back()]))
    return;
  for (unsigned operand : {kLhs, kRhs}) {
    const Cursor &image = cursors[operand], &filter = cursors[1 - operand];
    int64_t row = getConstantIntValue(image.strides[*rowLoop]).value_or(0);
    int64_t tap =
        getConstantIntValue(image.strides[reductions.back()]).value_or(0);
    if (row <= 0 || tap <= 0 || row % tap || filter.movesWith(*rowLoop))
      continue;
    shape.windowStep = row / tap;
    if (model::sharesWindow(b.machine, shape))
      windowOperand = operand;
  }
}

void GemmEmitter::describeBlock(ArrayRef<Cursor> cursors) {
  shape.lanes = b.lanes;
  if (signs)
    shape.elements.fill({model::Element::Kind::Integer});
  shape.rows = rowLoop ? getSizeBound(extents[*rowLoop]) : 1;
  shape.depth = shape.innerDepth = 1;
  for (unsigned loop : reductions) {
    int64_t bound = getSizeBound(extents[loop]);
    shape.innerDepth =
        ShapedType::isStatic(bound) ? bound : model::kTypicalRows;
    shape.depth *= shape.innerDepth;
  }
  for (unsigned operand : {kLhs, kRhs}) {
    const Cursor &own = cursors[operand], &other = cursors[1 - operand];
    shape.indirectRows |=
        rowLoop && !getConstantIntValue(own.strides[*rowLoop]);
    if (!isDot && !reductions.empty() && own.movesWith(laneLoop) &&
        !other.movesWith(laneLoop) && !(rowLoop && own.movesWith(*rowLoop)))
      vectorOperand = operand;
  }
  shape.scalars = Scalars::Scattered;
  shape.elementwise = !isDot && cursors[kLhs].movesWith(laneLoop) &&
                      cursors[kRhs].movesWith(laneLoop);
  if (shape.elementwise && !decoded)
    findWindow(cursors);
  if (!vectorOperand)
    return;
  const Cursor &scalars = cursors[1 - *vectorOperand];
  if (rowLoop)
    shape.rowPitch =
        getConstantIntValue(scalars.strides[*rowLoop]).value_or(0) *
        bitsOf(getElementTypeOrSelf(scalars.memory)) / 8;
  if (isOneInteger(scalars.strides[reductions.back()]))
    shape.scalars = Scalars::AlongDepth;
  else if (rowLoop && isOneInteger(scalars.strides[*rowLoop]))
    shape.scalars = Scalars::AlongRows;
  shape.pairs = getElementTypeOrSelf(op.getLhs()).isBF16() &&
                getElementTypeOrSelf(op.getRhs()).isBF16() && element.isF32() &&
                b.machine.bf16DotProducts &&
                shape.scalars == Scalars::AlongDepth;
  // Other narrow scalars are loaded and widened one by one.
  if (decoded ||
      (!shape.pairs && (getElementTypeOrSelf(op.getLhs()) != element ||
                        getElementTypeOrSelf(op.getRhs()) != element)))
    shape.scalars = Scalars::Scattered;
}

LogicalResult GemmEmitter::emit() {
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    if (!KernelBuilder::isAddressable(block, map))
      return failure();
  if ((!element.isF32() && !element.isF64() && !signs) ||
      (isDot && !(maps[kLhs].isFunctionOfDim(laneLoop) &&
                  maps[kRhs].isFunctionOfDim(laneLoop))) ||
      (!op.getEpilogue().empty() &&
       !KernelBuilder::isVectorizable(op.getEpilogue().front())))
    return failure();

  extents = b.extentsOf(op->getOperands(), maps);
  SmallVector<Cursor> cursors;
  for (auto [block, map] : llvm::zip_equal(op->getOperands(), maps))
    cursors.push_back(b.cursorAt(block, map));
  std::optional<unsigned> paired = joinPairs(cursors);
  for (auto [operand, block] : llvm::enumerate(op->getOperands()))
    if (operand != paired &&
        !KernelBuilder::isVectorizable(block, maps[operand], laneLoop))
      return failure();
  if (decoding && failed(addCodes(cursors)))
    return failure();
  for (unsigned loop = 0; loop < extents.size(); ++loop)
    if (maps[kOut].isFunctionOfDim(loop) && loop != rowLoop &&
        loop != columnLoop)
      outerLoops.push_back(loop);
  joinRows(cursors);
  describeBlock(cursors);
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
                              VectorProviderAttr options, MapOp decoding) {
  return GemmEmitter(b, op, options, decoding).emit();
}
