//===- SplitLoops.cpp - Reshapes as split loops ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's reshape propagation takes only maps that are projected
// permutations, which rules out convolutions and constant subscripts. Here only
// the loop that is split has to stand alone in the maps.

#include "Steps.h"
#include "braid/Target/Gpu.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;
using tensor::CollapseShapeOp;
using tensor::ExpandShapeOp;

namespace {
/// For each loop, the sizes of its parts; none if it stays whole.
using Split = SmallVector<SmallVector<OpFoldResult>>;
} // namespace

static bool isSplittable(Operation *op) {
  return isa_and_present<GenericOp, SoftmaxOp>(op) && isOnDenseTensors(op) &&
         !isa<ChainOp>(op->getParentOp());
}

/// The dimension on the other side of a reshape that is `dim` and no more.
static std::optional<unsigned>
crossReshape(ArrayRef<ReassociationIndices> groups, unsigned dim,
             bool toFiner) {
  for (auto [coarse, group] : llvm::enumerate(groups))
    if (group.size() == 1 && dim == (toFiner ? coarse : group[0]))
      return toFiner ? group[0] : coarse;
  return std::nullopt;
}

namespace {
/// Finds out whether a softmax, or any reduction but a contraction, runs along
/// a dimension nearby. Such a dimension stays whole: a softmax has one axis.
class AxisSearch {
public:
  bool fromLoop(Operation *op, unsigned loop, unsigned depth = 0) {
    if (auto softmax = dyn_cast<SoftmaxOp>(op)) {
      if (loop == softmax.getDimension())
        return true;
    } else if (looksLikeContraction(cast<GenericOp>(op))) {
      if (depth != 0)
        return false;
    } else if (linalg::isReductionIterator(
                   cast<GenericOp>(op).getIteratorTypesArray()[loop])) {
      return true;
    }
    AffineExpr expr = getAffineDimExpr(loop, op->getContext());
    auto follow = [&](Value tensor, AffineMap map) {
      std::optional<unsigned> dim = map.getResultPosition(expr);
      return dim && fromDim(tensor, *dim, depth + 1);
    };
    return follow(op->getResult(0), getResultMap(op)) ||
           llvm::any_of(getInputs(op), [&](OpOperand *input) {
             return follow(input->get(), getMap(*input));
           });
  }

private:
  /// More ops than any frontend puts between a product and its softmax. The
  /// bound keeps the search from following a residual stream through a model.
  static constexpr unsigned kMaxDepth = 10;

  bool fromDim(Value tensor, unsigned dim, unsigned depth) {
    if (depth > kMaxDepth || !visited.insert({tensor, dim}).second)
      return false;
    auto enter = [&](Operation *op, OpOperand *use) {
      if (isa_and_present<CollapseShapeOp, ExpandShapeOp>(op)) {
        auto expand = dyn_cast<ExpandShapeOp>(op);
        std::optional<unsigned> other = crossReshape(
            expand ? expand.getReassociationIndices()
                   : cast<CollapseShapeOp>(op).getReassociationIndices(),
            dim, /*toFiner=*/bool(expand) == bool(use));
        return other && fromDim(use ? op->getResult(0) : op->getOperand(0),
                                *other, depth + 1);
      }
      if (!isSplittable(op) || (!use && tensor != op->getResult(0)))
        return false;
      AffineMap map = use ? getMap(*use) : getResultMap(op);
      auto loop = dyn_cast<AffineDimExpr>(map.getResult(dim));
      return loop && fromLoop(op, loop.getPosition(), depth);
    };
    return enter(tensor.getDefiningOp(), nullptr) ||
           llvm::any_of(tensor.getUses(), [&](OpOperand &use) {
             return enter(use.getOwner(), &use);
           });
  }

  DenseSet<std::pair<Value, unsigned>> visited;
};
} // namespace

/// Whether `op` is a product that sums decoded weights along `loop`.
static bool readsDecoded(Operation *op, unsigned loop) {
  return isContraction(op) && !getGpu(op) &&
         !getResultMap(op).isFunctionOfDim(loop) &&
         llvm::any_of(getInputs(op), [&](OpOperand *input) {
           return getMap(*input).isFunctionOfDim(loop) &&
                  isDecoded(input->get());
         });
}

/// Whether `dim` of decoded weights has other parts than `fine`. Those must be
/// split off first, or the weights would have to be stored.
static bool crossesGroups(Value tensor, unsigned dim, ArrayRef<int64_t> fine) {
  if (!isDecoded(tensor))
    return false;
  if (auto collapse = tensor.getDefiningOp<CollapseShapeOp>()) {
    ReassociationIndices group = collapse.getReassociationIndices()[dim];
    return group.size() > 1 &&
           isSplittable(collapse.getSrc().getDefiningOp()) &&
           fine !=
               collapse.getSrcType().getShape().slice(group[0], group.size());
  }
  GenericOp op = getPointwiseProducer(tensor);
  return op && llvm::any_of(op.getDpsInputOperands(), [&](OpOperand *input) {
           std::optional<unsigned> own = getMap(*input).getResultPosition(
               getResultMap(op).getResult(dim));
           return own && crossesGroups(input->get(), *own, fine);
         });
}

/// Whether `loop` of `op` can be split into parts of the `fine` sizes.
static bool canSplit(Operation *op, unsigned loop, ArrayRef<int64_t> fine) {
  // Splitting off a unit loop would undo `dropUnitDims`.
  if (llvm::is_contained(fine, 1))
    return false;
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [dim, expr] : llvm::enumerate(getMap(operand).getResults())) {
      if (!expr.isFunctionOfDim(loop))
        continue;
      if (!isa<AffineDimExpr>(expr) ||
          getTensorType(operand.get()).isDynamicDim(dim) !=
              ShapedType::isDynamicShape(fine))
        return false;
      if (isContraction(op) && !getGpu(op) &&
          crossesGroups(operand.get(), dim, fine))
        return false;
    }
  }
  // The groups and halves of narrow weights must be loops of their product.
  return readsDecoded(op, loop) || !AxisSearch().fromLoop(op, loop);
}

/// Whether `op` can see the tensor that it accesses through `map` as `fine`.
static bool canSplit(Operation *op, AffineMap map,
                     ArrayRef<ReassociationIndices> groups,
                     RankedTensorType fine) {
  if (groups.empty())
    return false;
  llvm::SmallBitVector seen(map.getNumDims());
  for (auto [expr, group] : llvm::zip(map.getResults(), groups)) {
    if (group.size() == 1)
      continue;
    auto loop = dyn_cast<AffineDimExpr>(expr);
    if (!loop || seen.test(loop.getPosition()) ||
        !canSplit(op, loop.getPosition(),
                  fine.getShape().slice(group[0], group.size())))
      return false;
    seen.set(loop.getPosition());
  }
  return true;
}

static Split getSplit(AffineMap map, ArrayRef<ReassociationIndices> groups,
                      ArrayRef<OpFoldResult> sizes) {
  Split split(map.getNumDims());
  for (auto [dim, group] : llvm::enumerate(groups))
    if (group.size() > 1)
      llvm::append_range(split[map.getDimPosition(dim)],
                         sizes.slice(group[0], group.size()));
  return split;
}

/// Rebuilds each `linalg.index` of `op` from the parts of its loop.
static void splitIndices(RewriterBase &rewriter, GenericOp op,
                         const Split &split, ArrayRef<unsigned> firstPart) {
  SmallVector<linalg::IndexOp> indices;
  op.walk([&](linalg::IndexOp index) {
    if (index->getParentOfType<linalg::LinalgOp>() == op)
      indices.push_back(index);
  });
  for (linalg::IndexOp index : indices) {
    rewriter.setInsertionPoint(index);
    Location loc = index.getLoc();
    unsigned loop = firstPart[index.getDim()];
    Value value = linalg::IndexOp::create(rewriter, loc, loop);
    for (auto [part, size] : llvm::enumerate(split[index.getDim()])) {
      if (part == 0)
        continue;
      value = arith::MulIOp::create(
          rewriter, loc, value,
          getValueOrCreateConstantIndexOp(rewriter, loc, size));
      value = arith::AddIOp::create(
          rewriter, loc, value,
          linalg::IndexOp::create(rewriter, loc, loop + part));
    }
    rewriter.replaceOp(index, value);
  }
}

/// Splits the loops of `op`, expanding its operands and collapsing its results.
static void splitLoops(RewriterBase &rewriter, Operation *op,
                       const Split &split) {
  SmallVector<unsigned> firstPart = {0};
  for (ArrayRef<OpFoldResult> parts : split)
    firstPart.push_back(firstPart.back() + std::max<size_t>(parts.size(), 1));
  unsigned numLoops = firstPart.pop_back_val();
  SmallVector<AffineExpr> renamed =
      llvm::map_to_vector(firstPart, [&](unsigned loop) {
        return rewriter.getAffineDimExpr(loop);
      });

  rewriter.setInsertionPoint(op);
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  SmallVector<SmallVector<ReassociationIndices>> operandGroups;
  for (OpOperand &operand : op->getOpOperands()) {
    SmallVector<AffineExpr> exprs;
    SmallVector<OpFoldResult> sizes;
    SmallVector<ReassociationIndices> &groups = operandGroups.emplace_back();
    for (auto [dim, expr] : llvm::enumerate(getMap(operand).getResults())) {
      int64_t first = exprs.size();
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (loop && !split[loop.getPosition()].empty()) {
        for (auto [part, size] : llvm::enumerate(split[loop.getPosition()])) {
          exprs.push_back(
              rewriter.getAffineDimExpr(firstPart[loop.getPosition()] + part));
          sizes.push_back(size);
        }
      } else {
        exprs.push_back(expr.replaceDims(renamed));
        sizes.push_back(getSize(rewriter, operand.get(), dim));
      }
      llvm::append_range(groups.emplace_back(),
                         llvm::seq<int64_t>(first, exprs.size()));
    }
    operands.push_back(createExpand(rewriter, operand.get(), groups, sizes));
    maps.push_back(AffineMap::get(numLoops, 0, exprs, op->getContext()));
  }

  Operation *finer = rewriter.clone(*op);
  finer->setOperands(operands);
  if (auto generic = dyn_cast<GenericOp>(finer)) {
    SmallVector<utils::IteratorType> iterators;
    for (auto [type, parts] : llvm::zip(generic.getIteratorTypesArray(), split))
      iterators.append(std::max<size_t>(parts.size(), 1), type);
    setLoops(generic, iterators, maps);
    splitIndices(rewriter, generic, split, firstPart);
  } else {
    auto softmax = cast<SoftmaxOp>(finer);
    softmax.setDimension(firstPart[softmax.getDimension()]);
  }

  // The last operands have the shapes of the results.
  rewriter.setInsertionPoint(op);
  SmallVector<Value> results;
  for (auto [result, like, groups] :
       llvm::zip(finer->getResults(),
                 ArrayRef(operands).take_back(op->getNumResults()),
                 ArrayRef(operandGroups).take_back(op->getNumResults()))) {
    result.setType(getTensorType(like).clone(getElementTypeOrSelf(result)));
    Value coarse = result;
    if (int64_t(groups.size()) != getTensorType(result).getRank())
      coarse = CollapseShapeOp::create(rewriter, op->getLoc(), result, groups);
    results.push_back(rewriter.createOrFold<tensor::CastOp>(
        op->getLoc(), op->getResult(results.size()).getType(), coarse));
  }
  rewriter.replaceOp(op, results);
}

/// op(collapse(x)) -> collapse(op(x))
static LogicalResult splitReader(CollapseShapeOp collapse,
                                 PatternRewriter &rewriter) {
  // At the edge of the graph a reshape is a view, and costs nothing.
  if (!isSplittable(collapse.getSrc().getDefiningOp()))
    return failure();
  SmallVector<ReassociationIndices> groups = collapse.getReassociationIndices();
  for (OpOperand &use : collapse->getUses()) {
    Operation *op = use.getOwner();
    if (!isSplittable(op) ||
        !canSplit(op, getMap(use), groups, collapse.getSrcType()))
      continue;
    rewriter.setInsertionPoint(op);
    splitLoops(
        rewriter, op,
        getSplit(getMap(use), groups, getSizes(rewriter, collapse.getSrc())));
    // Come back for the other readers.
    rewriter.modifyOpInPlace(collapse, [] {});
    return success();
  }
  return failure();
}

/// expand(op(x)) -> op(expand(x))
static LogicalResult splitWriter(ExpandShapeOp expand,
                                 PatternRewriter &rewriter) {
  Operation *op = expand.getSrc().getDefiningOp();
  if (!isSplittable(op) || expand.getSrc() != op->getResult(0) ||
      op->getBlock() != expand->getBlock() ||
      llvm::none_of(expand->getUsers(), [&](Operation *user) {
        return isSplittable(user) || isa<tensor::PadOp>(user) ||
               (isa<CollapseShapeOp>(user) && isDecoded(expand.getSrc()));
      }))
    return failure();
  // The groups of a reader's weights would only cut these rows into short ones.
  if (!isDecoded(expand.getSrc()) &&
      llvm::all_of(expand->getUsers(), [](Operation *user) {
        return isContraction(user) && !getGpu(user) &&
               llvm::any_of(user->getOperands().drop_back(), isDecoded);
      }))
    return failure();
  SmallVector<ReassociationIndices> groups = expand.getReassociationIndices();
  if (!canSplit(op, getResultMap(op), groups, expand.getResultType()))
    return failure();
  Split split =
      getSplit(getResultMap(op), groups, expand.getMixedOutputShape());
  SmallVector<Value> dynamicSizes;
  for (ArrayRef<OpFoldResult> parts : split)
    llvm::append_range(dynamicSizes, decomposeMixedValues(parts).second);
  if (!dynamicSizes.empty() &&
      failed(moveValueDefinitions(rewriter, dynamicSizes, op)))
    return failure();
  splitLoops(rewriter, op, split);
  return success();
}

void generics::populateSplitLoopPatterns(RewritePatternSet &patterns) {
  patterns.add(splitReader);
  patterns.add(splitWriter);
}
