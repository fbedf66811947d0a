//===- FuseResidual.cpp - Few generics from the ops outside chains --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Constants.h"
#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Forming/Grouping.h"
#include "braid/Transforms/Forming/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDFUSERESIDUAL
#include "braid/Transforms/Forming/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;

/// Every element of a concatenation tests each part, so many parts are better
/// copied one by one.
constexpr size_t kMaxSelectedParts = 4;
/// An innermost loop shorter than this wastes lanes, unless `kWholeVectors`
/// divides it.
constexpr int64_t kShortLoop = 64;
constexpr int64_t kWholeVectors = 16;
/// Each fusion copies both ops, so a long run first fuses into short pieces,
/// and then those into long ones. The limits count operands and scalar ops.
constexpr size_t kFusedSizes[] = {48, 512};

/// Spells `concat` as a choice among its parts, each padded to the full size.
/// The pads are read in place, and the choice fuses with what follows.
static void selectAmongParts(RewriterBase &rewriter, tensor::ConcatOp concat) {
  RankedTensorType type = concat.getResultType();
  int64_t dim = concat.getDim(), rank = type.getRank();
  auto getLength = [&](Value part) {
    return cast<ShapedType>(part.getType()).getDimSize(dim);
  };
  if (concat.getInputs().size() > kMaxSelectedParts || type.isDynamicDim(dim) ||
      !type.getElementType().isSignlessIntOrIndexOrFloat() ||
      llvm::any_of(concat.getInputs(),
                   [&](Value part) { return getLength(part) <= 0; }))
    return;

  ImplicitLocOpBuilder b(concat.getLoc(), concat);
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(type.getElementType()));
  SmallVector<Value> parts;
  SmallVector<int64_t> starts = {0};
  for (Value part : concat.getInputs()) {
    SmallVector<OpFoldResult> low(rank, b.getIndexAttr(0)), high = low;
    low[dim] = b.getIndexAttr(starts.back());
    starts.push_back(starts.back() + getLength(part));
    high[dim] = b.getIndexAttr(type.getDimSize(dim) - starts.back());
    parts.push_back(tensor::PadOp::create(b, Type(), part, low, high, zero));
  }
  Value init = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), parts.front()),
      type.getElementType());
  auto choice = linalg::GenericOp::create(
      b, init.getType(), parts, init,
      SmallVector<AffineMap>(parts.size() + 1, b.getMultiDimIdentityMap(rank)),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &, Location, ValueRange elements) {
        Value position = linalg::IndexOp::create(b, dim), chosen = elements[0];
        for (size_t part = 1; part < parts.size(); ++part) {
          Value reached = arith::CmpIOp::create(
              b, arith::CmpIPredicate::uge, position,
              arith::ConstantIndexOp::create(b, starts[part]));
          chosen = arith::SelectOp::create(b, reached, elements[part], chosen);
        }
        linalg::YieldOp::create(b, chosen);
      });
  rewriter.replaceOp(concat,
                     b.createOrFold<tensor::CastOp>(type, choice.getResult(0)));
}

static void generalize(RewriterBase &rewriter, Operation *op) {
  rewriter.setInsertionPoint(op);
  if (auto softmax = dyn_cast<SoftmaxOp>(op))
    return decomposeSoftmax(rewriter, softmax);
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return selectAmongParts(rewriter, concat);
  // A fill is read as its scalar, and never needs loops of its own.
  auto named = dyn_cast<linalg::LinalgOp>(op);
  if (named && named.hasPureTensorSemantics() && !isa<linalg::FillOp>(op))
    generalizeWithAttributes(op);
}

/// Whether `op` only moves and converts elements, which is cheaper to repeat
/// than to store.
static bool isFree(linalg::GenericOp op) {
  return op.getNumDpsInputs() <= 1 &&
         llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
           return isa<CastOpInterface, linalg::IndexOp>(inner);
         });
}

static bool transposes(linalg::GenericOp op) {
  AffineMap toLoops = inversePermutation(op.getIndexingMapsArray().back());
  return llvm::any_of(op.getIndexingMapsArray(), [&](AffineMap map) {
    return !llvm::is_sorted(llvm::map_to_vector(
        llvm::make_filter_range(map.compose(toLoops).getResults(),
                                llvm::IsaPred<AffineDimExpr>),
        [](AffineExpr dim) { return cast<AffineDimExpr>(dim).getPosition(); }));
  });
}

static size_t getSize(linalg::GenericOp op) {
  return op->getNumOperands() + op.getBody()->getOperations().size();
}

static bool shouldFuse(OpOperand *use, size_t limit,
                       ConstantAnalysis &constants) {
  auto producer = use->get().getDefiningOp<linalg::GenericOp>();
  auto consumer = cast<linalg::GenericOp>(use->getOwner());
  // A producer that asserts would stay behind, and run twice.
  if (!producer || producer->getBlock() != consumer->getBlock() ||
      producer->getNumResults() != 1 ||
      getSize(producer) + getSize(consumer) > limit ||
      !isMemoryEffectFree(producer))
    return false;
  if (isFree(producer) && !transposes(producer))
    return true;
  if (constants.isConstant(producer.getOperation()) &&
      !constants.isConstant(consumer.getOperation()))
    return false;
  // Each element must still be computed just once.
  AffineMap map = consumer.getMatchingIndexingMap(use);
  for (auto [loop, extent] : llvm::enumerate(consumer.getStaticLoopRanges()))
    if (extent != 1 &&
        !map.getResultPosition(getAffineDimExpr(loop, map.getContext())))
      return false;
  return llvm::all_equal(producer->getUsers());
}

/// Whether `op` works on the statistics of rows, between two passes over them.
static bool isBetweenPasses(linalg::GenericOp op) {
  auto isPass = [&](Operation *other) {
    auto generic = dyn_cast_if_present<linalg::GenericOp>(other);
    return generic && generic.getNumLoops() > op.getNumLoops();
  };
  return llvm::any_of(op->getUsers(), isPass) ||
         llvm::any_of(op.getInputs(), [&](Value input) {
           return isPass(input.getDefiningOp());
         });
}

/// Merges a short innermost loop with those around it, such as the rows and
/// columns of a 7 x 7 image.
static void mergeShortLoops(RewriterBase &rewriter, linalg::GenericOp op) {
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  SmallVector<utils::IteratorType> iterators = op.getIteratorTypesArray();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (op.hasDynamicShape() || op.hasIndexSemantics() ||
      !op.hasPureTensorSemantics() || isBetweenPasses(op) ||
      llvm::any_of(
          maps, [](AffineMap map) { return !map.isProjectedPermutation(); }) ||
      llvm::any_of(op->getOperands(), [](Value operand) {
        return isPlainPad(operand.getDefiningOp()) ||
               operand.getDefiningOp<tensor::ExtractSliceOp>();
      }))
    return;
  // With its channels last, an image has a long loop innermost in memory,
  // whatever the order of the loops.
  if (llvm::none_of(maps, [](AffineMap map) {
        return map.getNumResults() && map.isPermutation() &&
               map.getDimPosition(map.getNumResults() - 1) + 1 ==
                   map.getNumDims();
      }))
    return;
  ReassociationIndices merged;
  int64_t trips = 1;
  for (int64_t loop : llvm::reverse(llvm::seq<int64_t>(extents.size()))) {
    merged.insert(merged.begin(), loop);
    if (iterators[loop] != iterators.back() ||
        !linalg::areDimSequencesPreserved(maps, merged)) {
      merged.erase(merged.begin());
      break;
    }
    trips *= extents[loop];
    if (trips >= kShortLoop || trips % kWholeVectors == 0)
      break;
  }
  // Merging unit loops gains nothing, and the reshapes would end a group.
  if (llvm::count_if(merged, [&](int64_t loop) { return extents[loop] > 1; }) <
      2)
    return;
  rewriter.setInsertionPoint(op);
  FailureOr<linalg::CollapseResult> collapsed =
      linalg::collapseOpIterationDims(op, merged, rewriter);
  if (failed(collapsed))
    return;
  linalg::LinalgOp flat = collapsed->collapsedOp;
  inheritAttributes(op, flat);
  rewriter.replaceOp(op, collapsed->results);

  // Fusion gives an output that is never read an empty tensor of its own.
  rewriter.setInsertionPoint(flat);
  for (OpOperand &init : flat.getDpsInitsMutable())
    if (auto view = init.get().getDefiningOp<tensor::CollapseShapeOp>();
        view && !flat.payloadUsesValueFromOperand(&init))
      rewriter.replaceOpWithNewOp<tensor::EmptyOp>(view, view.getType(),
                                                   ValueRange());
}

/// Only arith ops have a vector form.
static void expandAffineOps(RewriterBase &rewriter, linalg::GenericOp op) {
  for (auto apply :
       llvm::make_early_inc_range(op.getOps<affine::AffineApplyOp>())) {
    rewriter.setInsertionPoint(apply);
    if (auto values = affine::expandAffineMap(
            rewriter, apply.getLoc(), apply.getMap(), apply.getOperands()))
      rewriter.replaceOp(apply, *values);
  }
}

/// Frontends square with math.fpowi, which LLVM calls once for each lane.
static void expandIntegerPowers(Block &block) {
  SmallVector<Operation *> powers;
  for (auto op : block.getOps<linalg::GenericOp>())
    llvm::append_range(powers, op.getOps<math::FPowIOp>());
  RewritePatternSet patterns(block.getParentOp()->getContext());
  populateMathAlgebraicSimplificationPatterns(patterns);
  (void)applyOpPatternsGreedily(powers, std::move(patterns),
                                GreedyRewriteConfig().setStrictness(
                                    GreedyRewriteStrictness::ExistingOps));
}

/// Has no op use a result just for its sizes, which would hide that it has a
/// single reader. Upstream's patterns do so too, but in an order in which each
/// size is followed through all ops before it.
static void bypassResults(RewriterBase &rewriter, Block &block) {
  auto isComputed = [](Value tensor) {
    return tensor.getDefiningOp<linalg::GenericOp>() != nullptr;
  };
  for (Operation &op : llvm::make_early_inc_range(block)) {
    rewriter.setInsertionPoint(&op);
    auto build = [&](Size size) { return size.build(rewriter, op.getLoc()); };
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      Size size = traceSize(dim.getResult());
      if (isComputed(dim.getSource()) && size.getSource() != dim.getResult())
        rewriter.replaceOp(dim, build(size));
    } else if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
      for (OpOperand &init : generic.getDpsInitsMutable()) {
        if (!isComputed(init.get()) ||
            generic.payloadUsesValueFromOperand(&init) ||
            !generic.getMatchingIndexingMap(&init).isPermutation())
          continue;
        auto type = cast<RankedTensorType>(init.get().getType());
        SmallVector<Value> sizes;
        for (int64_t axis : llvm::seq(type.getRank()))
          if (type.isDynamicDim(axis))
            sizes.push_back(build(traceSize(init.get(), axis)));
        init.set(tensor::EmptyOp::create(rewriter, op.getLoc(), type, sizes));
      }
    }
  }
}

static bool isEncoded(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getEncoding();
}

static void fuseBlock(Block &block) {
  // Upstream's fusion drops encodings.
  for (auto op : block.getOps<linalg::LinalgOp>())
    if (llvm::any_of(op->getOperandTypes(), isEncoded))
      return;
  MLIRContext *context = block.getParentOp()->getContext();
  IRRewriter rewriter(context);
  for (Operation &op : llvm::make_early_inc_range(block))
    generalize(rewriter, &op);
  expandIntegerPowers(block);
  bypassResults(rewriter, block);

  ConstantAnalysis constants;
  RewritePatternSet patterns(context);
  size_t limit = 0;
  linalg::populateElementwiseOpsFusionPatterns(patterns, [&](OpOperand *use) {
    if (!shouldFuse(use, limit, constants))
      return false;
    inheritAttributes(use->get().getDefiningOp(), use->getOwner());
    return true;
  });
  // A tensor.dim of an intermediate would force it into memory.
  memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  AttributeKeeper keeper(&constants);
  for (size_t size : kFusedSizes) {
    limit = size;
    SmallVector<Operation *> ops;
    for (Operation &op : block)
      if (isa<linalg::GenericOp, tensor::DimOp>(op))
        ops.push_back(&op);
    (void)applyOpPatternsGreedily(ops, frozen,
                                  GreedyRewriteConfig().setListener(&keeper));
  }

  for (auto op :
       llvm::make_early_inc_range(block.getOps<linalg::GenericOp>())) {
    expandAffineOps(rewriter, op);
    mergeShortLoops(rewriter, op);
  }
}

namespace {
struct FuseResidualPass : braid::impl::BraidFuseResidualBase<FuseResidualPass> {
  void runOnOperation() override {
    for (Block *block : getFunctionBlocks(getOperation()))
      fuseBlock(*block);
    fillLocations(getOperation());
  }
};
} // namespace
