//===- MergeProducts.cpp - One product for Q, K and V ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
//   q = x * wq + bq, k = x * wk + bk   ->   qk = x * [wq wk] + [bq bk]
//
// The concatenations are of constants, and so run once. The readers take slices
// of the result, in place.
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Constants.h"
#include "braid/Analysis/Stages.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Editing.h"

#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDMERGEPRODUCTS
#include "braid/Transforms/Graph/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;
using Groups = SmallVector<ReassociationIndices>;

/// A concatenation of more parts is not a stage, and would run on every call.
constexpr size_t kMostSiblings = 4;

namespace {
/// A product whose result is [rows..., columns...], and whose constant weights
/// have those columns side by side.
struct Projection {
  GenericOp product;
  /// What follows it, if that reads nothing else but constants for each column.
  GenericOp epilogue = nullptr;
  OpOperand *input = nullptr, *weights = nullptr;
  ArrayRef<AffineExpr> columns = {};
  /// The maps of the input and the weights, over the rows, one loop for all
  /// columns, and the sums.
  AffineMap inputMap = {}, weightMap = {};

  Value getResult() const {
    return (epilogue ? epilogue : product)->getResult(0);
  }
  unsigned countRows() const {
    return getResultMap(product).getNumResults() - columns.size();
  }
  int64_t getWidth() const {
    return llvm::product_of(
        getTensorType(getResult()).getShape().take_back(columns.size()));
  }
};
} // namespace

/// Makes one dimension of the `count` from `first` on.
static Groups mergeDims(int64_t rank, int64_t first, int64_t count) {
  Groups groups;
  for (int64_t dim : llvm::seq(rank)) {
    if (dim <= first || dim >= first + count)
      groups.emplace_back();
    groups.back().push_back(dim);
  }
  return groups;
}

static bool isEpilogue(const Projection &projection, OpOperand &sum,
                       ConstantAnalysis &constants) {
  auto op = cast<GenericOp>(sum.getOwner());
  AffineMap written = getResultMap(op);
  return !op.hasIndexSemantics() && getMap(sum) == written &&
         op->getBlock() == projection.product->getBlock() &&
         getTensorType(op.getResult(0)).getShape() ==
             getTensorType(sum.get()).getShape() &&
         llvm::all_of(op.getDpsInputOperands(), [&](OpOperand *input) {
           return input == &sum ||
                  (constants.isConstant(input->get()) &&
                   getTensorType(input->get()).hasStaticShape() &&
                   getMap(*input).getResults() ==
                       written.getResults().take_back(
                           projection.columns.size()));
         });
}

/// Whether the readers of `result` lose nothing if it is a slice. A plain
/// product could have shared a chain with it, and a lone map its registers.
static bool takesSlices(Value result) {
  return llvm::all_of(result.getUses(), [&](OpOperand &use) {
    auto reader = dyn_cast<GenericOp>(use.getOwner());
    if (!isContraction(reader))
      return reader ? isPointwise(reader) && !result.hasOneUse()
                    : isPlainPad(use.getOwner());
    return llvm::any_of(llvm::seq(reader.getNumLoops()), [&](unsigned loop) {
      return isBatchLoop(reader, loop);
    });
  });
}

/// Numbers the loops alike for all siblings. Fails if the weights do not have
/// the columns as the result does.
static LogicalResult findMaps(Projection &found) {
  Builder builder(found.product);
  AffineMap weights = getMap(*found.weights);
  ArrayRef<AffineExpr> written = getResultMap(found.product).getResults();
  unsigned count = llvm::count_if(written, [&](AffineExpr loop) {
    return weights.getResultPosition(loop).has_value();
  });
  found.columns = written.take_back(count);
  const auto *first =
      std::search(weights.getResults().begin(), weights.getResults().end(),
                  found.columns.begin(), found.columns.end());
  if (!count || first == weights.getResults().end())
    return failure();

  DenseMap<AffineExpr, AffineExpr> renamed;
  unsigned loops = 0;
  for (AffineExpr row : written.drop_back(count - 1))
    renamed[row] = builder.getAffineDimExpr(loops++);
  SmallVector<AffineExpr> subscripts;
  for (AffineExpr loop : weights.getResults()) {
    if (!llvm::is_contained(found.columns, loop))
      renamed[loop] = builder.getAffineDimExpr(loops++);
    if (renamed.contains(loop))
      subscripts.push_back(renamed[loop]);
  }
  AffineMap input = getMap(*found.input);
  if (loops + count - 1 != found.product.getNumLoops() ||
      llvm::any_of(found.columns, [&](AffineExpr column) {
        return input.isFunctionOfDim(cast<AffineDimExpr>(column).getPosition());
      }))
    return failure();
  found.inputMap = input.replace(renamed, loops, 0);
  found.weightMap = AffineMap::get(loops, 0, subscripts, builder.getContext());
  return success();
}

static std::optional<Projection> matchProjection(GenericOp op,
                                                 ConstantAnalysis &constants) {
  if (!isMultiplyAdd(op) || !isChainable(op) ||
      !op->getDiscardableAttrs().empty())
    return std::nullopt;
  Projection found{op};
  found.input = op.getDpsInputOperand(0);
  found.weights = op.getDpsInputOperand(1);
  if (constants.isConstant(found.input->get()))
    std::swap(found.input, found.weights);
  // Weights that have another reader would be packed twice.
  Value weights = found.weights->get();
  if (!constants.isConstant(weights) || !weights.hasOneUse() ||
      isDecoding(weights.getDefiningOp()) ||
      !getTensorType(weights).hasStaticShape() ||
      !getMap(*found.weights).isProjectedPermutation() ||
      found.input->get().getDefiningOp<tensor::PadOp>() ||
      failed(findMaps(found)) ||
      llvm::any_of(getTensorType(op.getResult(0))
                       .getShape()
                       .take_back(found.columns.size()),
                   [](int64_t size) { return size < 1; }))
    return std::nullopt;
  if (op->hasOneUse() && isPointwise(*op->user_begin()) &&
      isEpilogue(found, *op->use_begin(), constants))
    found.epilogue = cast<GenericOp>(*op->user_begin());
  return takesSlices(found.getResult()) ? std::optional(found) : std::nullopt;
}

static bool computeAlike(GenericOp a, GenericOp b) {
  return OperationEquivalence::isRegionEquivalentTo(
      &a.getRegion(), &b.getRegion(), OperationEquivalence::IgnoreLocations);
}

static bool areSiblings(const Projection &a, const Projection &b) {
  auto getRows = [](const Projection &own) {
    return getTensorType(own.getResult())
        .getShape()
        .take_front(own.countRows());
  };
  if (a.inputMap != b.inputMap || a.weightMap != b.weightMap ||
      getRows(a) != getRows(b) ||
      a.input->getOperandNumber() != b.input->getOperandNumber() ||
      !computeAlike(a.product, b.product) || !a.epilogue != !b.epilogue)
    return false;
  return !a.epilogue || (computeAlike(a.epilogue, b.epilogue) &&
                         a.product->use_begin()->getOperandNumber() ==
                             b.product->use_begin()->getOperandNumber());
}

/// Joins the tensors that `select` picks of each sibling, whose columns start
/// at dimension `dim`.
static Value joinColumns(OpBuilder &builder, ArrayRef<Projection> siblings,
                         int64_t dim,
                         function_ref<Value(const Projection &)> select) {
  SmallVector<Value> parts;
  Location loc = siblings.front().product->getLoc();
  for (const Projection &sibling : siblings) {
    Value part = select(sibling);
    if (sibling.columns.size() > 1)
      part = tensor::CollapseShapeOp::create(
          builder, loc, part,
          mergeDims(getTensorType(part).getRank(), dim,
                    sibling.columns.size()));
    parts.push_back(part);
  }
  return tensor::ConcatOp::create(builder, loc, dim, parts);
}

/// A generic with the body of `like`.
static Value rebuild(OpBuilder &builder, GenericOp like, ValueRange inputs,
                     Value init, ArrayRef<AffineMap> maps) {
  SmallVector<utils::IteratorType> iterators(maps.back().getNumResults(),
                                             utils::IteratorType::parallel);
  iterators.resize(maps.back().getNumDims(), utils::IteratorType::reduction);
  auto op = cast<GenericOp>(builder.clone(*like));
  op.getInputsMutable().assign(inputs);
  op.getOutputsMutable().assign(init);
  op.getResult(0).setType(init.getType());
  setLoops(op, iterators, maps);
  return op.getResult(0);
}

static LogicalResult merge(RewriterBase &rewriter,
                           ArrayRef<Projection> siblings) {
  // 1. Have all that the merged ops read stand before the first product.
  Projection first = siblings.front();
  SetVector<Value> needed;
  int64_t width = 0;
  for (Projection sibling : siblings) {
    width += sibling.getWidth();
    needed.insert(sibling.weights->get());
    if (!sibling.epilogue)
      continue;
    needed.insert_range(sibling.epilogue.getInputs());
    needed.remove(sibling.product.getResult(0));
    getUsedValuesDefinedAbove(sibling.epilogue.getRegion(), needed);
  }
  if (failed(
          moveValueDefinitions(rewriter, needed.getArrayRef(), first.product)))
    return failure();

  // 2. Multiply.
  rewriter.setInsertionPoint(first.product);
  Location loc = first.product.getLoc();
  unsigned rows = first.countRows();
  SmallVector<OpFoldResult> sizes =
      getSizes(rewriter, first.product.getOutputs()[0]);
  sizes.resize(rows);
  sizes.push_back(rewriter.getIndexAttr(width));
  SmallVector<Value> inputs(2, first.input->get());
  SmallVector<AffineMap> maps(2, first.inputMap);
  inputs[first.weights->getOperandNumber()] = joinColumns(
      rewriter, siblings,
      *first.weightMap.getResultPosition(rewriter.getAffineDimExpr(rows)),
      [](const Projection &own) { return own.weights->get(); });
  maps[first.weights->getOperandNumber()] = first.weightMap;
  maps.push_back(rewriter.getMultiDimIdentityMap(first.inputMap.getNumDims())
                     .getMajorSubMap(rows + 1));
  Type element = getElementTypeOrSelf(first.product.getResult(0));
  Value all = rebuild(rewriter, first.product, inputs,
                      createZeros(rewriter, loc, sizes, element), maps);

  // 3. Apply the epilogue.
  element = getElementTypeOrSelf(first.getResult());
  if (first.epilogue) {
    AffineMap loops = rewriter.getMultiDimIdentityMap(rows + 1);
    inputs.assign(first.epilogue.getNumDpsInputs(), all);
    maps.assign(inputs.size() + 1, loops);
    for (size_t number : llvm::seq(inputs.size())) {
      if (first.epilogue->getOperand(number) == first.product.getResult(0))
        continue;
      maps[number] = loops.getMinorSubMap(1);
      inputs[number] =
          joinColumns(rewriter, siblings, 0, [&](const Projection &own) {
            return own.epilogue->getOperand(number);
          });
    }
    all = rebuild(rewriter, first.epilogue, inputs,
                  createEmpty(rewriter, loc, sizes, element), maps);
  }

  // 4. Give each its columns.
  SmallVector<OpFoldResult> offsets(rows + 1, rewriter.getIndexAttr(0)),
      strides(rows + 1, rewriter.getIndexAttr(1));
  int64_t start = 0;
  for (const Projection &sibling : siblings) {
    offsets.back() = rewriter.getIndexAttr(start);
    sizes.back() = rewriter.getIndexAttr(sibling.getWidth());
    start += sibling.getWidth();
    Value part = tensor::ExtractSliceOp::create(rewriter, loc, all, offsets,
                                                sizes, strides);
    RankedTensorType type = getTensorType(sibling.getResult());
    SmallVector<OpFoldResult> fine(ArrayRef(sizes).drop_back());
    for (int64_t size : type.getShape().drop_front(rows))
      fine.push_back(rewriter.getIndexAttr(size));
    part = createExpand(rewriter, part,
                        mergeDims(type.getRank(), rows, sibling.columns.size()),
                        fine);
    rewriter.replaceAllUsesWith(
        sibling.getResult(),
        rewriter.createOrFold<tensor::CastOp>(loc, type, part));
  }
  return success();
}

/// Only in the entry `block` of a function does work on constants run once.
static bool mergeProducts(RewriterBase &rewriter, Block &block) {
  ConstantAnalysis constants;
  llvm::MapVector<Value, SmallVector<SmallVector<Projection, 0>, 1>> families;
  for (GenericOp op : block.getOps<GenericOp>()) {
    std::optional<Projection> found = matchProjection(op, constants);
    if (!found)
      continue;
    auto &own = families[found->input->get()];
    auto *family = llvm::find_if(own, [&](ArrayRef<Projection> siblings) {
      return siblings.size() < kMostSiblings &&
             areSiblings(siblings.front(), *found);
    });
    (family == own.end() ? own.emplace_back() : *family).push_back(*found);
  }
  bool changed = false;
  for (auto &own : llvm::make_second_range(families))
    for (ArrayRef<Projection> siblings : own)
      changed |= siblings.size() > 1 && succeeded(merge(rewriter, siblings));
  return changed;
}

namespace {
class MergeProductsPass
    : public SimplifyingPass<
          braid::impl::BraidMergeProductsBase<MergeProductsPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          if (!getGpu(function) &&
              mergeProducts(rewriter, function->getRegion(0).front()))
            cleanup.run(rewriter, function);
        });
  }
};
} // namespace
