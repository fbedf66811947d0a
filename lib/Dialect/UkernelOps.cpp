//===- UkernelOps.cpp - Micro kernels -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace braid;

#define GET_OP_CLASSES
#include "braid/Dialect/UkernelOps.cpp.inc"

void BraidDialect::registerUkernelOps() {
  addOperations<
#define GET_OP_LIST
#include "braid/Dialect/UkernelOps.cpp.inc"
      >();
}

bool braid::isUkernel(Operation *op) {
  return isa<GemmOp, MapOp, ReduceOp, PackOp, FetchOp, StoreOp, SoftmaxStepOp>(
      op);
}

static ArrayRef<int64_t> shapeOf(Value block) {
  return cast<MemRefType>(block.getType()).getShape();
}

/// Checks that `maps` subscript `blocks`, and that each loop has one extent.
/// The last `sized` loops have theirs from elsewhere.
static LogicalResult verifyMaps(Operation *op, ValueRange blocks,
                                ArrayRef<AffineMap> maps, size_t sized = 0) {
  if (maps.size() != blocks.size())
    return op->emitOpError("needs one indexing map for each block");
  unsigned loops = maps.back().getNumDims();
  SmallVector<std::optional<int64_t>> extents(loops);
  for (auto [block, map] : llvm::zip_equal(blocks, maps)) {
    if (map.getNumDims() != loops || map.getNumSymbols() != 0 ||
        map.getNumResults() != shapeOf(block).size())
      return op->emitOpError("indexing map ")
             << AffineMapAttr::get(map) << " does not fit " << block.getType();
    for (auto [expr, size] : llvm::zip(map.getResults(), shapeOf(block))) {
      auto dim = dyn_cast<AffineDimExpr>(expr);
      if (!dim)
        continue;
      std::optional<int64_t> &extent = extents[dim.getPosition()];
      if (!extent || ShapedType::isDynamic(*extent))
        extent = size;
      if (ShapedType::isStatic(size) && size != *extent)
        return op->emitOpError("blocks disagree on the extent of loop ")
               << dim.getPosition();
    }
  }
  if (llvm::is_contained(ArrayRef(extents).drop_back(sized), std::nullopt))
    return op->emitOpError("each loop must subscript some block on its own");
  return success();
}

/// Checks a region that maps the indices of `loops` and an element of each of
/// `blocks` to an element of each of `outs`.
static LogicalResult verifyScalarBody(Operation *op, Block &body, size_t loops,
                                      ValueRange blocks, ValueRange outs) {
  SmallVector<Type> types(loops, IndexType::get(op->getContext())), yielded;
  for (Value block : blocks)
    types.push_back(getElementTypeOrSelf(block));
  if (!llvm::equal(body.getArgumentTypes(), types))
    return op->emitOpError("region must take ") << types;
  for (Value out : outs)
    yielded.push_back(getElementTypeOrSelf(out));
  auto yield =
      dyn_cast_if_present<YieldOp>(body.empty() ? nullptr : &body.back());
  if (!yield || !llvm::equal(yield.getOperandTypes(), yielded))
    return op->emitOpError("region must yield ") << yielded;
  return success();
}

LogicalResult GemmOp::verifyRegions() {
  SmallVector<AffineMap> maps(
      getIndexingMaps().getAsValueRange<AffineMapAttr>());
  if (failed(verifyMaps(*this, getOperands(), maps)))
    return failure();
  AffineMap outMap = maps[2];
  if (!outMap.isProjectedPermutation())
    return emitOpError("the output's map must list distinct loops");
  for (AffineMap map : ArrayRef(maps).drop_front(3))
    for (unsigned loop = 0; loop < map.getNumDims(); ++loop)
      if (map.isFunctionOfDim(loop) && !outMap.isFunctionOfDim(loop))
        return emitOpError("scale and extras may use only the output's loops");
  if (getLanes() >= outMap.getNumDims())
    return emitOpError("'lanes' must be a loop");
  if (std::optional<uint64_t> rows = getRows())
    if (*rows >= outMap.getNumDims() || !outMap.isFunctionOfDim(*rows) ||
        *rows == getLanes())
      return emitOpError("'rows' must be another loop, of the output");
  if (getStreamed().value_or(0) > 1)
    return emitOpError("'streamed' must be 0 or 1");

  Type type = getElementTypeOrSelf(getOut());
  auto widens = [&](Value block) {
    Type own = getElementTypeOrSelf(block);
    return own == type ||
           (isa<FloatType>(own) &&
            own.getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth());
  };
  if (Attribute given = (*this)->getAttr(kUnsignedBytesName)) {
    auto signs = dyn_cast<DenseBoolArrayAttr>(given);
    if (!signs || signs.size() != 2)
      return emitOpError("'braid.unsigned_bytes' must have two booleans");
  }
  bool takesBytes = type.isSignlessInteger(32) && !getScale() &&
                    getElementTypeOrSelf(getLhs()) == type &&
                    getElementTypeOrSelf(getRhs()) == type;
  if (!(isa<FloatType>(type) || takesBytes) || !widens(getLhs()) ||
      !widens(getRhs()) ||
      (getScale() && getElementTypeOrSelf(getScale()) != type))
    return emitOpError(
        "operands must have the output's float type, or a narrower one");
  if (getScale() && !getAccumulate())
    return emitOpError("'scale' needs 'accumulate'");
  if (getEpilogue().empty())
    return getExtras().empty() ? success()
                               : emitOpError("'extras' need an epilogue");
  SmallVector<Value> elements(getExtras());
  elements.push_back(getOut());
  return verifyScalarBody(*this, getEpilogue().front(), outMap.getNumResults(),
                          elements, getOut());
}

LogicalResult MapOp::verifyRegions() {
  SmallVector<AffineMap> maps(
      getIndexingMaps().getAsValueRange<AffineMapAttr>());
  maps.push_back(AffineMap::getMultiDimIdentityMap(shapeOf(getOut()).size(),
                                                   getContext()));
  if (failed(verifyMaps(*this, getOperands(), maps)))
    return failure();
  return verifyScalarBody(*this, getRegion().front(), shapeOf(getOut()).size(),
                          getInputs(), getOut());
}

LogicalResult ReduceOp::verifyRegions() {
  if (getOuts().empty() || getStarts().size() != getOuts().size())
    return emitOpError("needs an output, and one start for each");
  unsigned loops = getRank() + getSizes().size();
  if (getLanes() && *getLanes() >= loops)
    return emitOpError("'lanes' must be a loop");
  SmallVector<Value> blocks(getInputs());
  SmallVector<AffineMap> maps(
      getIndexingMaps().getAsValueRange<AffineMapAttr>());
  AffineMap toOutput = AffineMap::getMultiDimIdentityMap(loops, getContext())
                           .getSliceMap(0, getRank());
  for (auto [start, out] : llvm::zip_equal(getStarts(), getOuts())) {
    auto block = dyn_cast<MemRefType>(start.getType());
    if ((block ? block.getElementType() : start.getType()) !=
            getElementTypeOrSelf(out) ||
        (block && !block.isStrided()))
      return emitOpError("a start must be a scalar or a block of its output's "
                         "type");
    if (block)
      blocks.push_back(start);
    blocks.push_back(out);
    maps.append(block ? 2 : 1, toOutput);
  }
  if (failed(verifyMaps(*this, blocks, maps, getSizes().size())))
    return failure();
  blocks.assign(getInputs().begin(), getInputs().end());
  llvm::append_range(blocks, getOuts());
  return verifyScalarBody(*this, getRegion().front(), loops, blocks, getOuts());
}

LogicalResult LookupOp::verify() {
  size_t rank = shapeOf(getTable()).size();
  if (getIndices().size() != rank)
    return emitOpError("needs one index for each dimension");
  if (getPadded().empty() == bool(getFiller()) ||
      llvm::any_of(getPadded(),
                   [&](int64_t dim) { return size_t(dim) >= rank; }))
    return emitOpError(
        "needs a filler just if some of its dimensions are padded");
  return success();
}

LogicalResult PackOp::verify() {
  ArrayRef<int64_t> shape = shapeOf(getSource());
  if (getPermutation().size() != shape.size() ||
      !isPermutationVector(getPermutation()))
    return emitOpError("needs a permutation of the source's dimensions");
  if (failed(verifyCompatibleShape(applyPermutation(shape, getPermutation()),
                                   shapeOf(getOut()))))
    return emitOpError("the output must have the source's shape, permuted");
  Type from = getElementTypeOrSelf(getSource());
  Type to = getElementTypeOrSelf(getOut());
  if (from != to && !(isa<FloatType>(from) && isa<FloatType>(to)))
    return emitOpError("converts between float types only");
  return success();
}

template <typename Op>
static LogicalResult verifyBox(Op op, Value memory) {
  size_t rank = shapeOf(op.getTile()).size();
  if (shapeOf(memory).size() != rank || op.getOffsets().size() != rank ||
      op.getPermutation().size() != rank ||
      !isPermutationVector(op.getPermutation()))
    return op.emitOpError(
        "needs an offset for each dimension, and a permutation of them");
  if (llvm::any_of(op.getOverhangs(), [&](size_t dim) { return dim >= rank; }))
    return op.emitOpError("'overhangs' must list dimensions of the tile");
  Type from = getElementTypeOrSelf(memory),
       to = getElementTypeOrSelf(op.getTile());
  if (from != to && !(isa<FloatType>(from) && isa<FloatType>(to)))
    return op.emitOpError("converts between float types only");
  if (cast<MemRefType>(memory.getType()).getMemorySpace())
    return op.emitOpError("needs its other side in the default memory space");
  return success();
}

LogicalResult FetchOp::verify() {
  if (!isa_and_present<SharedAttr>(getTile().getType().getMemorySpace()))
    return emitOpError("needs a tile in #braid.shared");
  if ((!getSteps().empty() && getSteps().size() != getPermutation().size()) ||
      llvm::any_of(getSteps(), [](int64_t step) { return step < 1; }))
    return emitOpError("'steps' needs a positive number for each dimension");
  constexpr uint64_t kLongestRing = 8;
  if (getRing() < 1 || getRing() > kLongestRing)
    return emitOpError("a ring has from 1 to 8 tiles");
  return verifyBox(*this, getSource());
}

LogicalResult StoreOp::verify() {
  if (!isa_and_present<FragmentAttr>(getTile().getType().getMemorySpace()))
    return emitOpError("needs a tile in #braid.fragment");
  return verifyBox(*this, getTarget());
}

LogicalResult SoftmaxStepOp::verify() {
  if (Attribute scale = (*this)->getAttr(kScaleName))
    if (!isa<FloatAttr>(scale) ||
        !(cast<FloatAttr>(scale).getValueAsDouble() > 0) ||
        !isa_and_present<FragmentAttr>(getScores().getType().getMemorySpace()))
      return emitOpError("takes a positive 'scale', and only on a fragment");
  SmallVector<int64_t> shape(shapeOf(getScores()));
  Type type = getElementTypeOrSelf(getScores());
  if (getDimension() >= shape.size() || !isa<FloatType>(type))
    return emitOpError("needs float scores that have 'dimension'");
  shape.erase(shape.begin() + getDimension());
  for (Value block : getOperands().drop_front())
    if (getElementTypeOrSelf(block) != type ||
        failed(verifyCompatibleShape(shapeOf(block), shape)))
      return emitOpError("statistics must be like the scores without "
                         "'dimension'");
  return success();
}
