//===- GemmDecoding.cpp - An operand that is computed as it is loaded -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GemmEmitter.h"

#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;
using namespace braid;

/// How far ahead of their use the codes are fetched.
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kLeastRowsAhead = 8, kMostRowsAhead = 256;

/// The dimension along which `map` takes its rows from the pages in a table.
/// All its arithmetic can then be done for any index.
static std::optional<unsigned> findPagedDim(MapOp map) {
  Block &body = map.getRegion().front();
  if (!map.getInputs().empty() ||
      !llvm::all_of(body.without_terminator(), [&](Operation &op) {
        return isa<LookupOp>(op) || isPure(&op) ||
               (isa<arith::DivUIOp, arith::RemUIOp>(op) &&
                op.getOperand(1).getParentBlock() != &body);
      }))
    return std::nullopt;
  for (BlockArgument index : body.getArguments()) {
    SetVector<Operation *> users;
    getForwardSlice(index, &users);
    if (llvm::count_if(users, llvm::IsaPred<LookupOp>) > 1)
      return index.getArgNumber();
  }
  return std::nullopt;
}

LogicalResult GemmEmitter::addCodes(SmallVectorImpl<Cursor> &cursors) {
  for (unsigned operand : {kLhs, kRhs})
    if (op->getOperand(operand) == decoding.getOut())
      decoded = operand;
  if (!decoded || op.getLhs() == op.getRhs() || shape.storedInPairs ||
      !maps[*decoded].isProjectedPermutation() ||
      !maps[*decoded].isFunctionOfDim(laneLoop) ||
      getElementTypeOrSelf(decoding.getOut()) != element ||
      !KernelBuilder::isVectorizable(decoding.getRegion().front()))
    return failure();
  for (auto [block, map] : llvm::zip_equal(
           decoding.getInputs(),
           decoding.getIndexingMaps().getAsValueRange<AffineMapAttr>())) {
    if (!KernelBuilder::isAddressable(block, map))
      return failure();
    cursors.push_back(b.cursorAt(block, map.compose(maps[*decoded])));
  }
  return success();
}

Value GemmEmitter::decode(const Tile &tile, int64_t step, int64_t row,
                          int64_t column, Value mask) {
  AffineMap map = maps[*decoded];
  Values arguments;
  for (unsigned dim : llvm::seq(map.getNumResults())) {
    unsigned loop = map.getDimPosition(dim);
    Value ahead = loop == rowLoop      ? b.index(row)
                  : loop == columnLoop ? offsetOf(tile, column)
                  : !reductions.empty() && loop == reductions.back()
                      ? b.index(step)
                      : b.index(0);
    arguments.push_back(b.add(tile.indices[loop], ahead));
  }
  if (std::optional<unsigned> dim = findPagedDim(decoding)) {
    // The same place in the next block, or some rows on.
    Values ahead = arguments;
    int64_t rows = std::clamp(getSizeBound(extents[map.getDimPosition(*dim)]),
                              kLeastRowsAhead, kMostRowsAhead);
    int64_t rowBytes = bitsOf(element) / 8;
    for (unsigned other : llvm::seq(map.getNumResults()))
      if (other != *dim)
        rowBytes *= std::max<int64_t>(
            getSizeBound(extents[map.getDimPosition(other)]), 1);
    if (bytesAhead)
      rows = std::min(rows, llvm::divideCeilSigned(*bytesAhead, rowBytes));
    ahead[*dim] = b.add(ahead[*dim], b.index(rows));
    b.fetchLookups(decoding.getRegion().front(), ahead);
  }
  for (size_t input : llvm::seq(decoding.getInputs().size())) {
    Cursor at = cell(tile, maps.size() + input, row, column);
    if (step)
      at = b.advance(at, reductions.back(), step);
    arguments.push_back(b.load(at, laneLoop, mask));
  }
  return b.splat(b.evaluate(decoding.getRegion().front(), arguments, mask,
                            map.getResultPosition(b.getAffineDimExpr(laneLoop)))
                     .front());
}

/// Asks for the lines that lie some way behind those of the next `steps`.
void GemmEmitter::fetchCodes(const Tile &tile, int64_t steps) {
  for (size_t input : llvm::seq(decoding.getInputs().size())) {
    const Cursor &codes = tile.cursors[maps.size() + input];
    int64_t line = elementsInLine(b, codes);
    int64_t run =
        getConstantIntValue(codes.strides[reductions.back()]).value_or(0) *
        steps;
    if (!codes.movesWith(laneLoop))
      continue;
    // Dot products read each column from a row of its own.
    for (int64_t column : llvm::seq(isDot ? tile.columns.vectors : 1)) {
      Cursor at = cell(tile, maps.size() + input, 0, column);
      Value start = at.offset;
      for (int64_t element = 0; element < std::clamp<int64_t>(run, 1, 8 * line);
           element += line) {
        at.offset = b.add(
            start, b.index(element + kBytesAhead / b.machine.lineBytes * line));
        b.prefetch(at);
      }
    }
  }
}
