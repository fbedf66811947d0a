//===- Pointwise.cpp - Maps and copies of blocks --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cmath>

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

/// A short body over a row of known length handles this many vectors at once.
constexpr int64_t kShortBody = 4;
constexpr int64_t kVectorsAtOnce = 4;
/// Rows of up to so many lines, with gaps between them, are fetched this far
/// ahead.
constexpr int64_t kShortRowLines = 8, kRowsAhead = 12;

/// Merges `loop` into `inner` if every cursor runs straight on from one to the
/// other, so that short rows still fill vectors. Returns whether it is gone.
static bool merge(KernelBuilder &b, Values &extents, ArrayRef<Cursor> cursors,
                  unsigned loop, unsigned inner) {
  if (isOneInteger(extents[loop]))
    return true;
  std::optional<int64_t> length = getConstantIntValue(extents[inner]);
  if (!length || *length % b.lanes == 0 ||
      !llvm::all_of(cursors, [&](const Cursor &cursor) {
        std::optional<int64_t> step =
            getConstantIntValue(cursor.strides[inner]);
        return step &&
               isConstantIntValue(cursor.strides[loop], *step * *length);
      }))
    return false;
  extents[inner] = b.mapChoices(
      extents[loop], [&](Value rows) { return b.mul(rows, extents[inner]); });
  extents[loop] = b.index(1);
  return true;
}

/// The last dimension of `block` that may have several elements.
static unsigned findInnermost(Value block) {
  ArrayRef<int64_t> shape = cast<MemRefType>(block.getType()).getShape();
  unsigned last = shape.size() - 1, dim = last;
  while (dim > 0 && shape[dim] == 1)
    --dim;
  return shape[dim] == 1 ? last : dim;
}

/// Whether the rows of the last of `cursors` follow each other, and are so
/// short that a vector had better hold one element of each of several.
static bool hasNarrowRows(KernelBuilder &b, ValueRange extents,
                          ArrayRef<Cursor> cursors, unsigned last) {
  int64_t width = getConstantIntValue(extents[last]).value_or(0);
  if (last == 0 || width < 2 || width > model::kLongestLoadStep ||
      2 * width > b.lanes)
    return false;
  int64_t rows = getSizeBound(extents[last - 1]);
  return (ShapedType::isDynamic(rows) || rows >= b.lanes) &&
         isOneInteger(cursors.back().strides[last]) &&
         isConstantIntValue(cursors.back().strides[last - 1], width) &&
         llvm::all_of(cursors, [&](const Cursor &cursor) {
           int64_t step =
               getConstantIntValue(cursor.strides[last - 1]).value_or(-1);
           return step >= 0 && step <= model::kLongestLoadStep;
         });
}

/// Stores the first lane of each of `columns`, then the second, and so on.
static void storeInterleaved(KernelBuilder &b, ValueRange columns,
                             const Cursor &at, Value mask) {
  int64_t lanes = b.lanes, width = columns.size();
  llvm::SaveAndRestore wider(b.lanes, lanes * width);
  Value all = b.materialize(
      b.getZeroAttr(b.vectorOf(getElementTypeOrSelf(columns.front()))));
  for (auto [column, vector] : llvm::enumerate(columns))
    all = vector::InsertStridedSliceOp::create(
        b, vector, all, ArrayRef<int64_t>(column * lanes),
        ArrayRef<int64_t>(1));
  SmallVector<int64_t> order, rows;
  for (int64_t lane = 0; lane < b.lanes; ++lane) {
    rows.push_back(lane / width);
    order.push_back(lane % width * lanes + rows.back());
  }
  if (mask)
    mask = vector::ShuffleOp::create(b, mask, mask, rows);
  b.storeVector(vector::ShuffleOp::create(b, all, all, order), at, mask);
}

using Compute = function_ref<Value(ValueRange, ValueRange, Value, unsigned)>;

/// Sets what the last of `cursors` walks to `compute(indices, elements, mask,
/// laneLoop)` of the others, with vectors along `last` or the loop before.
static void sweep(KernelBuilder &b, Values extents, ArrayRef<Cursor> cursors,
                  unsigned last, bool usesIndices, bool isShort,
                  Compute compute) {
  for (unsigned loop : llvm::reverse(llvm::seq(last)))
    if (usesIndices || !merge(b, extents, cursors, loop, last))
      break;
  bool isNarrow = hasNarrowRows(b, extents, cursors, last);
  unsigned along = isNarrow ? last - 1 : last;
  b.fitLanes(extents[along]);

  int64_t columns = isNarrow ? *getConstantIntValue(extents[last]) : 1;
  int64_t widest = isShort && !isNarrow && getSizeChoices(extents[last])
                       ? kVectorsAtOnce
                       : 1;
  SmallVector<unsigned> fetched;
  int64_t length = getSizeBound(extents[last]);
  for (auto [operand, at] : llvm::enumerate(cursors))
    if (last > 0 && !isNarrow && length > 0 &&
        length <= kShortRowLines * elementsInLine(b, at) &&
        isOneInteger(at.strides[last]) &&
        !isConstantIntValue(at.strides[last - 1], length) &&
        hasFarRows(b, at, last - 1))
      fetched.push_back(operand);
  auto emitRow = [&](ArrayRef<Cursor> row, Values indices) {
    b.forEachPanel(extents[along], widest, [&](const Panel &panel) {
      for (int64_t vector = 0; vector < panel.vectors; ++vector) {
        Value lane = b.add(panel.offset, b.index(vector * b.lanes));
        Value mask = panel.maskOf(vector);
        for (unsigned operand : fetched)
          b.prefetch(b.advance(b.advance(row[operand], last, lane), last - 1,
                               kRowsAhead));
        Values results;
        for (int64_t column = 0; column < columns; ++column) {
          Values elements;
          for (const Cursor &input : row.drop_back())
            elements.push_back(
                b.load(b.advance(b.advance(input, along, lane), last, column),
                       along, mask));
          indices[last] = b.index(column);
          indices[along] = lane;
          results.push_back(b.splat(compute(indices, elements, mask, along)));
        }
        Cursor out = b.advance(row.back(), along, lane);
        if (isNarrow)
          storeInterleaved(b, results, out, mask);
        else
          b.store(results.front(), out, along, mask);
      }
    });
  };
  b.forEachPoint(llvm::to_vector(llvm::seq(along)), extents, cursors,
                 Values(extents.size(), b.index(0)), emitRow);
}

static LogicalResult emitPointwise(KernelBuilder &b, ValueRange blocks,
                                   ArrayRef<AffineMap> maps, bool usesIndices,
                                   bool isShort, Compute compute) {
  for (auto [block, map] : llvm::zip_equal(blocks, maps))
    if (!KernelBuilder::isAddressable(block, map))
      return failure();
  Values extents = b.extentsOf(blocks, maps);
  SmallVector<Cursor> cursors;
  for (auto [block, map] : llvm::zip_equal(blocks, maps))
    cursors.push_back(b.cursorAt(block, map));
  sweep(b, extents, cursors, findInnermost(blocks.back()), usesIndices, isShort,
        compute);
  return success();
}

LogicalResult braid::emitMap(KernelBuilder &b, MapOp op) {
  Block &body = op.getRegion().front();
  unsigned rank = op.getOut().getType().getRank();
  if (rank == 0 || !KernelBuilder::isVectorizable(body))
    return failure();
  SmallVector<AffineMap> maps(
      op.getIndexingMaps().getAsValueRange<AffineMapAttr>());
  maps.push_back(b.getMultiDimIdentityMap(rank));
  bool usesIndices = llvm::any_of(body.getArguments().take_front(rank),
                                  [](Value i) { return !i.use_empty(); });
  bool isShort = body.getOperations().size() <= kShortBody &&
                 llvm::all_of(body.without_terminator(), [](Operation &scalar) {
                   return isa<arith::ArithDialect>(scalar.getDialect());
                 });
  return emitPointwise(
      b, op->getOperands(), maps, usesIndices, isShort,
      [&](ValueRange indices, ValueRange elements, Value mask, unsigned along) {
        Values arguments = indices;
        llvm::append_range(arguments, elements);
        return b.evaluate(body, arguments, mask, along).front();
      });
}

static Value convert(KernelBuilder &b, Value vector, Type element) {
  Type from = getElementTypeOrSelf(vector);
  if (from == element)
    return vector;
  Type type = cast<VectorType>(vector.getType()).clone(element);
  if (from.getIntOrFloatBitWidth() > element.getIntOrFloatBitWidth())
    return arith::TruncFOp::create(b, type, vector);
  // Two types of one width meet in a wider one.
  if (from.getIntOrFloatBitWidth() == element.getIntOrFloatBitWidth())
    return convert(b, convert(b, vector, b.getF64Type()), element);
  return arith::ExtFOp::create(b, type, vector);
}

/// Transposes a square of vectors by interleaving its halves again and again,
/// which is one instruction for each vector on Arm.
static void transposeByZipping(KernelBuilder &b, MutableArrayRef<Value> rows) {
  int64_t half = b.lanes / 2;
  for (int64_t round = half; round > 0; round /= 2) {
    Values old(rows.begin(), rows.end());
    for (int64_t row = 0; row < b.lanes; ++row) {
      SmallVector<int64_t> order;
      for (int64_t lane = 0; lane < b.lanes; ++lane)
        order.push_back(lane % 2 * b.lanes + row % 2 * half + lane / 2);
      rows[row] = vector::ShuffleOp::create(b, old[row / 2],
                                            old[row / 2 + half], order);
    }
  }
}

/// Transposes a square of vectors by swapping ever smaller off-diagonal blocks.
static void transpose(KernelBuilder &b, MutableArrayRef<Value> rows) {
  if (b.machine.isArm())
    return transposeByZipping(b, rows);
  for (int64_t half = b.lanes / 2; half > 0; half /= 2) {
    SmallVector<int64_t> upper, lower;
    for (int64_t lane = 0; lane < b.lanes; ++lane) {
      upper.push_back(lane & half ? b.lanes + lane - half : lane);
      lower.push_back(upper.back() + half);
    }
    for (int64_t row = 0; row < b.lanes; ++row) {
      if (row & half)
        continue;
      Value top = rows[row], bottom = rows[row + half];
      rows[row] = vector::ShuffleOp::create(b, top, bottom, upper);
      rows[row + half] = vector::ShuffleOp::create(b, top, bottom, lower);
    }
  }
}

/// Copies the square at `across` lanes of the output by `down` of the source.
/// With `pairs`, each of its cells holds two narrow floats.
static void copySquare(KernelBuilder &b, Cursor from, Cursor to,
                       unsigned outLoop, const Panel &across,
                       unsigned sourceLoop, const Panel &down, Type element,
                       bool pairs) {
  for (Cursor *cursor : {&from, &to})
    *cursor = b.advance(b.advance(*cursor, outLoop, across.offset), sourceLoop,
                        down.offset);
  Values rows;
  for (int64_t row = 0; row < b.lanes; ++row) {
    // Rows past a tail repeat its last one, and are never stored.
    Value step = b.index(row);
    if (across.lastLanes)
      step = b.min(step, b.sub(across.lastLanes, b.index(1)));
    Cursor at = b.advance(from, outLoop, step);
    rows.push_back(
        pairs ? vector::BitCastOp::create(
                    b, b.vectorOf(b.getF32Type()),
                    convert(b, b.loadPairs(at, down.lastMask), element))
              : b.loadVector(at, down.lastMask));
  }
  // Shuffles work best on elements that fill a register.
  Type source = getElementTypeOrSelf(rows.front());
  bool widens = bitsOf(source) < bitsOf(element);
  bool isNarrowInteger =
      source.isInteger() && source.getIntOrFloatBitWidth() < 32;
  for (Value &row : rows) {
    if (isNarrowInteger)
      row = arith::ExtSIOp::create(b, b.vectorOf(b.getI32Type()), row);
    if (widens)
      row = convert(b, row, element);
  }
  transpose(b, rows);
  for (auto [row, vector] : llvm::enumerate(rows)) {
    auto store = [&, row = row, value = vector] {
      if (pairs)
        return b.storePairs(
            vector::BitCastOp::create(b, VectorType::get(2 * b.lanes, element),
                                      value),
            b.advance(to, sourceLoop, row), across.lastMask);
      b.storeVector(isNarrowInteger
                        ? arith::TruncIOp::create(b, b.vectorOf(element), value)
                        : convert(b, value, element),
                    b.advance(to, sourceLoop, row), across.lastMask);
    };
    if (down.lastLanes)
      b.branch(b.atMost(b.index(row + 1), down.lastLanes), store);
    else
      store();
  }
}

/// Where a side of a transposing copy turns out at run time to be dense rows of
/// a few elements, most of a square would be empty. Copies those as if their
/// length were static, and builds `otherwise` for all else.
static void copyNarrowRows(KernelBuilder &b, const Values &extents,
                           ArrayRef<Cursor> cursors, unsigned sourceLoop,
                           unsigned outLoop, Compute copy,
                           function_ref<void()> otherwise) {
  OpBuilder::InsertionGuard guard(b);
  for (bool isOut : {false, true}) {
    unsigned along = isOut ? outLoop : sourceLoop;
    unsigned across = isOut ? sourceLoop : outLoop;
    Value pitch = cursors[isOut].strides[across];
    if (getConstantIntValue(pitch) || getSizeChoices(extents[along]) ||
        sourceLoop + 1 != outLoop)
      continue;
    for (int64_t width = 1;
         width <= std::min(model::kLongestLoadStep, b.lanes / 2); ++width) {
      Values known = extents;
      SmallVector<Cursor> dense(cursors);
      Value length = known[along] = dense[isOut].strides[across] =
          b.index(width);
      auto branch = scf::IfOp::create(
          b,
          arith::AndIOp::create(b, b.equal(extents[along], length),
                                b.equal(pitch, length)),
          /*withElseRegion=*/true);
      b.setInsertionPointToStart(branch.thenBlock());
      llvm::SaveAndRestore lanes(b.lanes);
      sweep(b, known, dense, isOut && width == 1 ? sourceLoop : outLoop,
            /*usesIndices=*/true, /*isShort=*/false, copy);
      b.setInsertionPointToStart(branch.elseBlock());
    }
  }
  otherwise();
}

/// Whether the last two dimensions of `block` are neighbouring pairs.
static bool endsInPairs(Value block) {
  auto type = cast<MemRefType>(block.getType());
  SmallVector<int64_t> strides = type.getStridesAndOffset().first;
  return type.getRank() > 2 && type.getShape().back() == 2 &&
         strides.back() == 1 && strides.end()[-2] == 2;
}

LogicalResult braid::emitPack(KernelBuilder &b, PackOp op) {
  ArrayRef<int64_t> permutation = op.getPermutation();
  if (permutation.empty())
    return failure();
  Type element = op.getOut().getType().getElementType();
  SmallVector<int64_t> inverse = invertPermutationVector(permutation);
  SmallVector<AffineMap> maps = {
      AffineMap::getPermutationMap(inverse, b.getContext()),
      b.getMultiDimIdentityMap(permutation.size())};
  unsigned outLoop = findInnermost(op.getOut());
  unsigned sourceLoop = inverse[findInnermost(op.getSource())];
  auto copy = [&](ValueRange, ValueRange elements, Value, unsigned) {
    return convert(b, b.splat(elements[0]), element);
  };
  // Pairs that stay together are turned as one element.
  bool pairs = sourceLoop == outLoop && element.isBF16() && b.lanes > 1 &&
               endsInPairs(op.getSource()) && endsInPairs(op.getOut()) &&
               KernelBuilder::isAddressable(op.getSource(), maps[0]) &&
               KernelBuilder::isAddressable(op.getOut(), maps[1]);
  if (pairs)
    sourceLoop = inverse[--outLoop];
  auto copyRows = [&] {
    return emitPointwise(b, op->getOperands(), maps, /*usesIndices=*/false,
                         /*isShort=*/true, copy);
  };
  // Squares are turned where both sides are contiguous, and rows too far apart
  // for a wide load or store.
  int64_t step = op.getSource()
                     .getType()
                     .getStridesAndOffset()
                     .first[permutation[outLoop]];
  if (sourceLoop == outLoop || (step > 0 && step <= model::kLongestLoadStep) ||
      !llvm::isPowerOf2_64(b.lanes) ||
      (!pairs &&
       (!KernelBuilder::isVectorizable(op.getSource(), maps[0], sourceLoop) ||
        !KernelBuilder::isVectorizable(op.getOut(), maps[1], outLoop))))
    return copyRows();

  Values extents = b.extentsOf(op->getOperands(), maps);
  Cursor source = b.cursorAt(op.getSource(), maps[0]);
  Cursor out = b.cursorAt(op.getOut(), maps[1]);
  if (hasNarrowRows(b, extents, {source, out}, outLoop))
    return copyRows();
  for (unsigned loop :
       llvm::reverse(ArrayRef(inverse).take_front(permutation[sourceLoop])))
    if (loop == outLoop || !merge(b, extents, {source, out}, loop, sourceLoop))
      break;
  // The rows of a square are read side by side, and are too many and too short
  // for the hardware's prefetcher.
  double bytes = source.bytesAround;
  bool fetches = std::isfinite(bytes) &&
                 llvm::all_of(b.machine.caches, [&](const model::Cache &cache) {
                   return cache.shared || 2 * bytes >= cache.bytes;
                 });
  SmallVector<unsigned> outer;
  for (unsigned loop = 0; loop < outLoop; ++loop)
    if (loop != sourceLoop)
      outer.push_back(loop);
  auto turn = [&](ArrayRef<Cursor> at, const Values &) {
    b.forEachPanel(extents[outLoop], 1, [&](const Panel &across) {
      b.forEachPanel(extents[sourceLoop], 1, [&](const Panel &down) {
        for (int64_t row = 0; fetches && row < b.lanes; ++row)
          b.prefetch(b.advance(b.advance(at[0], sourceLoop, down.offset),
                               outLoop,
                               b.add(across.offset, b.index(b.lanes + row))));
        copySquare(b, at[0], at[1], outLoop, across, sourceLoop, down, element,
                   pairs);
      });
    });
  };
  copyNarrowRows(b, extents, {source, out}, sourceLoop, outLoop, copy, [&] {
    b.forEachPoint(outer, extents, {source, out}, Values(extents.size()), turn);
  });
  return success();
}
