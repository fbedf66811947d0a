//===- Views.cpp - Slices, reshapes and padding ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Analysis/Sizes.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using tensor::CollapseShapeOp;
using tensor::ExpandShapeOp;

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

static bool isReadOnlyByGenerics(Value tensor) {
  return llvm::all_of(tensor.getUses(), [](OpOperand &use) {
    if (isa<CollapseShapeOp, ExpandShapeOp>(use.getOwner()))
      return isReadOnlyByGenerics(use.getOwner()->getResult(0));
    auto reader = dyn_cast<linalg::GenericOp>(use.getOwner());
    return reader && reader.isDpsInput(&use);
  });
}

static bool takesAll(OpBuilder &builder, tensor::ExtractSliceOp slice,
                     unsigned dim) {
  return areSameSize(slice.getMixedSizes()[dim],
                     getSize(builder, slice.getSource(), dim));
}

static void convertSlice(RewriterBase &rewriter, tensor::ExtractSliceOp slice) {
  rewriter.setInsertionPoint(slice);
  RankedTensorType type = slice.getSourceType();
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  SmallVector<AffineExpr> subscripts;
  SmallVector<ReassociationIndices> groups;
  SmallVector<int64_t> partSizes(type.getRank(), 0);
  unsigned loops = 0;
  for (auto [dim, whole, offset, size] : llvm::enumerate(
           type.getShape(), slice.getStaticOffsets(), slice.getStaticSizes())) {
    int64_t first = subscripts.size();
    AffineExpr loop = dropped[dim] ? rewriter.getAffineConstantExpr(0)
                                   : rewriter.getAffineDimExpr(loops++);
    if (offset == 0 && takesAll(rewriter, slice, dim)) {
      subscripts.push_back(loop);
    } else if (offset < 0 || size <= 0 || whole < 0 || whole % size != 0 ||
               offset % size != 0) {
      return;
    } else {
      subscripts.push_back(rewriter.getAffineConstantExpr(offset / size));
      if (size != 1) {
        subscripts.push_back(loop);
        partSizes[dim] = size;
      }
    }
    llvm::append_range(groups.emplace_back(),
                       llvm::seq<int64_t>(first, subscripts.size()));
  }

  SmallVector<OpFoldResult> sizes, resultSizes;
  for (auto [dim, part] : llvm::enumerate(partSizes)) {
    if (part == 0)
      sizes.push_back(getSize(rewriter, slice.getSource(), dim));
    else
      sizes.append({rewriter.getIndexAttr(type.getDimSize(dim) / part),
                    rewriter.getIndexAttr(part)});
    if (!dropped[dim])
      resultSizes.push_back(slice.getMixedSizes()[dim]);
  }
  Value parts = createExpand(rewriter, slice.getSource(), groups, sizes);
  Value init =
      createEmpty(rewriter, slice.getLoc(), resultSizes, type.getElementType());
  rewriter.replaceOp(
      slice, createPointwise(
                 rewriter, slice.getLoc(), parts, init,
                 {AffineMap::get(loops, 0, subscripts, rewriter.getContext()),
                  rewriter.getMultiDimIdentityMap(loops)},
                 [](OpBuilder &, ValueRange in) { return in[0]; }));
}

/// The tensor that `part` is a slice of, or the image of such a slice.
static Value findOrigin(Value part) {
  if (linalg::GenericOp map = getPointwiseProducer(part);
      map && map.getNumDpsInputs() == 1)
    part = map.getInputs()[0];
  auto slice = part.getDefiningOp<tensor::ExtractSliceOp>();
  return slice ? slice.getSource() : part;
}

/// Spells a concatenation of two halves of one tensor, as in a rotary
/// embedding, as a choice between them.
static void convertHalves(RewriterBase &rewriter, tensor::ConcatOp concat) {
  ValueRange parts = concat.getInputs();
  int64_t dim = concat.getDim();
  RankedTensorType type = getTensorType(parts.front());
  if (parts.size() != 2 || parts.back().getType() != type ||
      type.getDimSize(dim) < 2 || !type.getElementType().isIntOrFloat() ||
      findOrigin(parts.front()) != findOrigin(parts.back()))
    return;

  rewriter.setInsertionPoint(concat);
  Location loc = concat.getLoc();
  SmallVector<OpFoldResult> sizes = getSizes(rewriter, parts.front());
  sizes.insert(sizes.begin() + dim, rewriter.getIndexAttr(2));
  AffineMap loops = rewriter.getMultiDimIdentityMap(sizes.size());
  linalg::GenericOp choice = createPointwise(
      rewriter, loc, parts,
      createEmpty(rewriter, loc, sizes, type.getElementType()),
      {loops.dropResult(dim), loops.dropResult(dim), loops},
      [&](OpBuilder &b, ValueRange halves) {
        Value half = linalg::IndexOp::create(b, loc, dim);
        Value isFirst =
            arith::CmpIOp::create(b, loc, arith::CmpIPredicate::eq, half,
                                  arith::ConstantIndexOp::create(b, loc, 0));
        return arith::SelectOp::create(b, loc, isFirst, halves[0], halves[1]);
      });
  SmallVector<ReassociationIndices> groups;
  for (int64_t fine : llvm::seq<int64_t>(sizes.size())) {
    if (fine != dim + 1)
      groups.emplace_back();
    groups.back().push_back(fine);
  }
  Value whole =
      CollapseShapeOp::create(rewriter, loc, choice.getResult(0), groups);
  rewriter.replaceOp(concat, rewriter.createOrFold<tensor::CastOp>(
                                 loc, concat.getType(), whole));
}

void generics::convertSlices(RewriterBase &rewriter, Operation *root) {
  for (auto concat : collectFree<tensor::ConcatOp>(root))
    if (isOnDenseTensors(concat) && isReadOnlyByGenerics(concat))
      convertHalves(rewriter, concat);
  auto slices = collectFree<tensor::ExtractSliceOp>(root);
  for (tensor::ExtractSliceOp slice : llvm::reverse(slices))
    if (isOnDenseTensors(slice) && slice.hasUnitStride() &&
        isReadOnlyByGenerics(slice))
      convertSlice(rewriter, slice);
}

//===----------------------------------------------------------------------===//
// Reshapes that upstream does not compose
//===----------------------------------------------------------------------===//

/// The dimension of `group` beside which all others have size 1, if any.
static std::optional<int64_t> findKeptDim(RankedTensorType fine,
                                          ArrayRef<int64_t> group) {
  auto kept = llvm::filter_to_vector(
      group, [&](int64_t dim) { return fine.getDimSize(dim) != 1; });
  if (kept.size() > 1)
    return std::nullopt;
  return kept.empty() ? group.front() : kept.front();
}

/// Whether `reshape` only adds or removes dimensions of size 1.
template <typename ReshapeOp>
static bool changesOnlyUnitDims(ReshapeOp reshape) {
  RankedTensorType fine = std::is_same_v<ReshapeOp, ExpandShapeOp>
                              ? reshape.getResultType()
                              : reshape.getSrcType();
  return llvm::all_of(reshape.getReassociationIndices(), [&](auto &group) {
    return findKeptDim(fine, group).has_value();
  });
}

template <typename Outer, typename Inner>
static LogicalResult cancelUnitReshapes(Outer outer,
                                        PatternRewriter &rewriter) {
  auto inner = outer.getSrc().template getDefiningOp<Inner>();
  if (!inner || inner.getSrcType() != outer.getResultType() ||
      !changesOnlyUnitDims(inner) || !changesOnlyUnitDims(outer))
    return failure();
  rewriter.replaceOp(outer, inner.getSrc());
  return success();
}

/// Upstream keeps expand(collapse(x)) if a group has two dynamic sizes, since
/// it does not compare them. This leaves the groups that come back alone.
static LogicalResult cancelEqualSizes(ExpandShapeOp expand,
                                      PatternRewriter &rewriter) {
  auto collapse = expand.getSrc().getDefiningOp<CollapseShapeOp>();
  if (!collapse)
    return failure();
  // A pattern that fails must leave no op behind, so sizes are built detached.
  Block scratch;
  OpBuilder builder(rewriter.getContext());
  builder.setInsertionPointToEnd(&scratch);
  SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
  auto isSame = [&](int64_t before, int64_t after) {
    return collapse.getSrcType().getDimSize(before) ==
               expand.getType().getDimSize(after) &&
           areSameSize(getSize(builder, collapse.getSrc(), before),
                       sizes[after]);
  };
  SmallVector<ReassociationIndices> merged, split;
  for (auto [from, to] : llvm::zip_equal(collapse.getReassociationIndices(),
                                         expand.getReassociationIndices())) {
    if (from.size() == 1 || !llvm::equal(from, to, isSame)) {
      merged.push_back(from);
      split.push_back(to);
      continue;
    }
    for (auto [before, after] : llvm::zip_equal(from, to)) {
      merged.push_back({before});
      split.push_back({after});
    }
  }
  if (int64_t(merged.size()) == collapse.getType().getRank())
    return failure();
  Value result = collapse.getSrc();
  if (int64_t(merged.size()) != collapse.getSrcType().getRank())
    result =
        CollapseShapeOp::create(rewriter, collapse.getLoc(), result, merged);
  if (split.size() != sizes.size())
    result = ExpandShapeOp::create(rewriter, expand.getLoc(), expand.getType(),
                                   result, split, sizes);
  rewriter.replaceOp(expand, rewriter.createOrFold<tensor::CastOp>(
                                 expand.getLoc(), expand.getType(), result));
  return success();
}

/// Reads collapse(x)[i * n + j] as x[i, j], where `j` is a loop of size `n`.
static LogicalResult gatherBeforeCollapse(tensor::ExtractOp read,
                                          PatternRewriter &rewriter) {
  auto collapse = read.getTensor().getDefiningOp<CollapseShapeOp>();
  auto op = dyn_cast<linalg::GenericOp>(read->getParentOp());
  if (!collapse || !op || read.getIndices().empty())
    return failure();
  SmallVector<Value> subscripts;
  for (auto [subscript, group] :
       llvm::zip_equal(read.getIndices(), collapse.getReassociationIndices())) {
    if (group.size() == 1) {
      subscripts.push_back(subscript);
      continue;
    }
    auto sum = subscript.getDefiningOp<arith::AddIOp>();
    auto scaled = sum ? sum.getLhs().getDefiningOp<arith::MulIOp>() : nullptr;
    auto inner = sum ? sum.getRhs().getDefiningOp<linalg::IndexOp>() : nullptr;
    int64_t size = collapse.getSrcType().getDimSize(group.back());
    if (group.size() != 2 || !scaled || !inner ||
        getConstantIntValue(scaled.getRhs()) != size ||
        op.getStaticLoopRanges()[inner.getDim()] != size)
      return failure();
    subscripts.append({scaled.getLhs(), inner});
  }
  rewriter.replaceOpWithNewOp<tensor::ExtractOp>(read, collapse.getSrc(),
                                                 subscripts);
  return success();
}

/// Rewrites 6x8 -> 48 -> 2x24 as 6x8 -> 2x3x8 -> 2x24, in which each side can
/// split its loops to meet the other.
static LogicalResult meetInFinerShape(ExpandShapeOp expand,
                                      PatternRewriter &rewriter) {
  auto collapse = expand.getSrc().getDefiningOp<CollapseShapeOp>();
  if (!collapse)
    return failure();
  ArrayRef<int64_t> from = collapse.getSrcType().getShape();
  ArrayRef<int64_t> to = expand.getResultType().getShape();
  SmallVector<int64_t> boundaries;
  for (ArrayRef<int64_t> shape : {from, to}) {
    int64_t product = 1;
    for (int64_t size : shape) {
      if (size <= 1)
        return failure();
      boundaries.push_back(product *= size);
    }
  }
  llvm::sort(boundaries);
  boundaries.erase(llvm::unique(boundaries), boundaries.end());
  SmallVector<int64_t> finer;
  int64_t previous = 1;
  for (int64_t boundary : boundaries) {
    if (boundary % previous != 0)
      return failure();
    finer.push_back(boundary / std::exchange(previous, boundary));
  }

  Value result =
      createExpand(rewriter, collapse.getSrc(),
                   *getReassociationIndicesForCollapse(finer, from),
                   getAsIndexOpFoldResult(rewriter.getContext(), finer));
  if (finer.size() != to.size())
    result =
        CollapseShapeOp::create(rewriter, expand.getLoc(), result,
                                *getReassociationIndicesForCollapse(finer, to));
  rewriter.replaceOp(expand, result);
  return success();
}

//===----------------------------------------------------------------------===//
// Padding, which has to stay next to the contraction that reads it
//===----------------------------------------------------------------------===//

static tensor::PadOp getStaticPad(Value tensor) {
  auto pad = tensor.getDefiningOp<tensor::PadOp>();
  if (!pad || !pad.getLow().empty() || !pad.getHigh().empty() ||
      pad.getNofold())
    return nullptr;
  return pad.getConstantPaddingValue() ? pad : nullptr;
}

static void replaceByPad(PatternRewriter &rewriter, Operation *reshape,
                         tensor::PadOp pad, Value source, ArrayRef<int64_t> low,
                         ArrayRef<int64_t> high) {
  MLIRContext *context = rewriter.getContext();
  Value value = pad.getConstantPaddingValue();
  if (value.getParentBlock() == pad.getBody())
    value = rewriter.clone(*value.getDefiningOp())->getResult(0);
  rewriter.replaceOp(
      reshape, tensor::PadOp::create(
                   rewriter, pad.getLoc(), reshape->getResult(0).getType(),
                   source, getAsIndexOpFoldResult(context, low),
                   getAsIndexOpFoldResult(context, high), value));
}

static LogicalResult collapseBeforePad(CollapseShapeOp collapse,
                                       PatternRewriter &rewriter) {
  tensor::PadOp pad = getStaticPad(collapse.getSrc());
  if (!pad)
    return failure();
  SmallVector<int64_t> low, high;
  for (const ReassociationIndices &group : collapse.getReassociationIndices()) {
    int64_t before = 0, after = 0, nonUnit = 0;
    for (int64_t dim : group) {
      before += pad.getStaticLow()[dim];
      after += pad.getStaticHigh()[dim];
      nonUnit += pad.getResultType().getDimSize(dim) != 1 ||
                 pad.getSourceType().getDimSize(dim) != 1;
    }
    if (nonUnit > 1)
      return failure();
    low.push_back(before);
    high.push_back(after);
  }
  if (low.empty())
    return failure();
  Value source =
      CollapseShapeOp::create(rewriter, collapse.getLoc(), pad.getSource(),
                              collapse.getReassociationIndices());
  replaceByPad(rewriter, collapse, pad, source, low, high);
  return success();
}

static LogicalResult expandBeforePad(ExpandShapeOp expand,
                                     PatternRewriter &rewriter) {
  tensor::PadOp pad = getStaticPad(expand.getSrc());
  SmallVector<ReassociationIndices> groups = expand.getReassociationIndices();
  if (!pad || groups.empty())
    return failure();
  // A padded dimension may gain unit dimensions, but is not split.
  SmallVector<std::pair<int64_t, int64_t>> moved;
  for (auto [dim, group] : llvm::enumerate(groups)) {
    std::optional<int64_t> kept = findKeptDim(expand.getResultType(), group);
    if (!pad.getPaddedDims()[dim] && group.size() > 1 &&
        pad.getSourceType().getDimSize(dim) ==
            pad.getResultType().getDimSize(dim))
      continue;
    if (!kept)
      return failure();
    moved.emplace_back(dim, *kept);
  }

  SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
  SmallVector<int64_t> low(sizes.size()), high(sizes.size());
  for (auto [from, to] : moved) {
    sizes[to] = getSize(rewriter, pad.getSource(), from);
    low[to] = pad.getStaticLow()[from];
    high[to] = pad.getStaticHigh()[from];
  }
  replaceByPad(rewriter, expand, pad,
               createExpand(rewriter, pad.getSource(), groups, sizes), low,
               high);
  return success();
}

//===----------------------------------------------------------------------===//
// Concatenations and slices, which lose the unit dimensions that generics lose
//===----------------------------------------------------------------------===//

/// The reshape that only adds unit dimensions and gives `tensor`, if any.
static ExpandShapeOp getUnitExpansion(Value tensor) {
  auto expand = tensor.getDefiningOp<ExpandShapeOp>();
  return expand && expand.getSrcType().getRank() && changesOnlyUnitDims(expand)
             ? expand
             : nullptr;
}

/// concat(expand(x), y) -> expand(concat(x, collapse(y)))
static LogicalResult concatBeforeExpand(tensor::ConcatOp concat,
                                        PatternRewriter &rewriter) {
  ExpandShapeOp expand;
  for (Value part : concat.getInputs())
    expand = expand ? expand : getUnitExpansion(part);
  RankedTensorType type = concat.getResultType();
  if (!expand || !isOnDenseTensors(concat) || !type.hasStaticShape() ||
      !llvm::all_of(concat.getInputs(), [](Value part) {
        return getTensorType(part).hasStaticShape();
      }))
    return failure();
  SmallVector<ReassociationIndices> groups = expand.getReassociationIndices();
  const ReassociationIndices *joined = llvm::find_if(groups, [&](auto &group) {
    return llvm::is_contained(group, concat.getDim());
  });
  if (findKeptDim(type, *joined) != concat.getDim())
    return failure();
  SmallVector<Value> parts;
  for (Value part : concat.getInputs())
    parts.push_back(
        CollapseShapeOp::create(rewriter, concat.getLoc(), part, groups));
  Value whole = tensor::ConcatOp::create(rewriter, concat.getLoc(),
                                         joined - groups.begin(), parts);
  rewriter.replaceOpWithNewOp<ExpandShapeOp>(concat, type, whole, groups);
  return success();
}

/// slice(expand(x)) -> expand(slice(x))
static LogicalResult sliceBeforeExpand(tensor::ExtractSliceOp slice,
                                       PatternRewriter &rewriter) {
  ExpandShapeOp expand = getUnitExpansion(slice.getSource());
  if (!expand || !isOnDenseTensors(slice) || slice.getDroppedDims().any() ||
      !slice.getType().hasStaticShape() || !slice.getType().getNumElements())
    return failure();
  SmallVector<ReassociationIndices> groups = expand.getReassociationIndices();
  SmallVector<OpFoldResult> offsets, sizes, strides;
  for (const ReassociationIndices &group : groups) {
    int64_t kept = *findKeptDim(expand.getResultType(), group);
    offsets.push_back(slice.getMixedOffsets()[kept]);
    sizes.push_back(slice.getMixedSizes()[kept]);
    strides.push_back(slice.getMixedStrides()[kept]);
  }
  Value part = tensor::ExtractSliceOp::create(
      rewriter, slice.getLoc(), expand.getSrc(), offsets, sizes, strides);
  rewriter.replaceOpWithNewOp<ExpandShapeOp>(slice, slice.getType(), part,
                                             groups);
  return success();
}

/// A slice of a cache stays a view if it drops its unit dimensions itself, and
/// if those that it takes whole are merged before it.
static LogicalResult collapseBeforeSlice(CollapseShapeOp collapse,
                                         PatternRewriter &rewriter) {
  ExpandShapeOp units = changesOnlyUnitDims(collapse)
                            ? getUnitExpansion(collapse.getSrc())
                            : nullptr;
  auto slice = (units ? units.getSrc() : collapse.getSrc())
                   .getDefiningOp<tensor::ExtractSliceOp>();
  RankedTensorType type = collapse.getResultType();
  if (!slice || !isOnDenseTensors(slice) ||
      slice.getSource().getDefiningOp<linalg::GenericOp>() || !type.getRank())
    return failure();
  Value source = slice.getSource();
  SmallVector<OpFoldResult> offsets = slice.getMixedOffsets(),
                            sizes = slice.getMixedSizes(),
                            strides = slice.getMixedStrides();
  if (isRankReducedType(slice.getType(), type) !=
      SliceVerificationResult::Success) {
    SmallVector<ReassociationIndices> groups =
        collapse.getReassociationIndices();
    auto isWhole = [&](int64_t dim) {
      return isZeroInteger(offsets[dim]) && isOneInteger(strides[dim]) &&
             getTensorType(source).getDimSize(dim) ==
                 slice.getType().getDimSize(dim) &&
             traceSize(sizes[dim]) == traceSize(source, dim);
    };
    if (units || slice.getDroppedDims().any() ||
        !llvm::all_of(groups, [&](ArrayRef<int64_t> group) {
          return group.size() == 1 || llvm::all_of(group, isWhole);
        }))
      return failure();
    source =
        CollapseShapeOp::create(rewriter, collapse.getLoc(), source, groups);
    for (auto [dim, group] : llvm::enumerate(groups)) {
      for (SmallVector<OpFoldResult> *list : {&offsets, &sizes, &strides})
        list->erase(list->begin() + dim + 1,
                    list->begin() + dim + group.size());
      if (group.size() > 1)
        sizes[dim] =
            tensor::getMixedSize(rewriter, collapse.getLoc(), source, dim);
    }
  }
  rewriter.replaceOpWithNewOp<tensor::ExtractSliceOp>(collapse, type, source,
                                                      offsets, sizes, strides);
  return success();
}

void generics::populateViewPatterns(RewritePatternSet &patterns) {
  patterns.add(collapseBeforeSlice);
  patterns.add(concatBeforeExpand);
  patterns.add(sliceBeforeExpand);
  patterns.add(cancelUnitReshapes<CollapseShapeOp, ExpandShapeOp>);
  patterns.add(cancelUnitReshapes<ExpandShapeOp, CollapseShapeOp>);
  patterns.add(cancelEqualSizes);
  patterns.add(gatherBeforeCollapse);
  patterns.add(meetInFinerShape);
  patterns.add(collapseBeforePad);
  patterns.add(expandBeforePad);
}
