//===- Generalize.cpp - Everything as generics without unit dims ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Transforms/Inliner.h"
#include "mlir/Transforms/InliningUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDGENERALIZE
#include "braid/Transforms/Import/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

namespace {
/// Inlines straight-line functions on tensors into callers that would then have
/// a contraction and something beside it. Upstream's inliner pass would copy
/// whole models into the drivers that only call them.
class HelperInliner {
public:
  explicit HelperInliner(Operation *module) : inliner(module->getContext()) {}

  void visit(func::FuncOp function) {
    if (!visited.insert(function).second)
      return;
    SmallVector<std::pair<func::CallOp, func::FuncOp>> calls;
    for (func::CallOp call : collectFree<func::CallOp>(function))
      if (func::FuncOp helper = getHelper(call))
        calls.emplace_back(call, helper);
    SmallVector<Operation *> ops = collectFree(function);
    bool computes = llvm::any_of(ops, [](Operation *op) {
      return isa<linalg::LinalgOp>(op) && !isa<linalg::FillOp>(op);
    });
    if (llvm::any_of(ops, isChainable) || llvm::any_of(calls, [&](auto call) {
          return withContraction.contains(call.second);
        }))
      withContraction.insert(function);

    if (withContraction.contains(function) && (computes || calls.size() > 1)) {
      for (auto [call, helper] : calls) {
        if (failed(inlineCall(inliner, config.getCloneCallback(), call, helper,
                              &helper.getBody())))
          continue;
        call.erase();
        inlined.insert(helper);
      }
    }
    finished.insert(function);
  }

  llvm::SetVector<func::FuncOp> inlined;

private:
  func::FuncOp getHelper(func::CallOp call) {
    auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(
        call, call.getCalleeAttr());
    if (!callee || !callee.getBody().hasOneBlock() || callee.getNoInline() ||
        call.getNoInline() ||
        llvm::none_of(call.getResultTypes(), llvm::IsaPred<RankedTensorType>))
      return nullptr;
    visit(callee);
    // A callee that is not finished is part of a recursion.
    return finished.contains(callee) && callee.getOps<ChainOp>().empty() &&
                   callee.getOps<WorkOp>().empty()
               ? callee
               : nullptr;
  }

  InlinerInterface inliner;
  InlinerConfig config;
  SymbolTableCollection symbols;
  DenseSet<Operation *> visited, finished, withContraction;
};
} // namespace

void generics::inlineHelpers(Operation *module) {
  HelperInliner inliner(module);
  for (func::FuncOp function : collectFree<func::FuncOp>(module))
    inliner.visit(function);
  // An unregistered op with a region may hide a use.
  if (inliner.inlined.empty() ||
      !SymbolTable::getSymbolUses(&module->getRegion(0)))
    return;
  SymbolTableCollection symbols;
  SymbolUserMap users(symbols, module);
  for (func::FuncOp helper : inliner.inlined)
    if (helper.isPrivate() && users.useEmpty(helper))
      helper.erase();
}

void generics::convertSoftmaxOps(RewriterBase &rewriter, Operation *root) {
  for (auto op : collectFree<linalg::SoftmaxOp>(root)) {
    if (!isOnDenseTensors(op) ||
        !isa<FloatType>(getElementTypeOrSelf(op.getInput())) ||
        !isa<FloatType>(getElementTypeOrSelf(op.getOutput())))
      continue;
    rewriter.setInsertionPoint(op);
    Type resultType = op->getResult(0).getType();
    Value result = SoftmaxOp::create(
        rewriter, op.getLoc(),
        getTensorType(op.getInput()).clone(getElementTypeOrSelf(resultType)),
        op.getInput(), op.getDimension());
    inheritAttributes(op, result.getDefiningOp());
    rewriter.replaceOp(op, rewriter.createOrFold<tensor::CastOp>(
                               op.getLoc(), resultType, result));
  }
}

void generics::generalize(RewriterBase &rewriter, Operation *root) {
  for (auto splat : collectFree<tensor::SplatOp>(root)) {
    if (!isOnDenseTensors(splat))
      continue;
    rewriter.setInsertionPoint(splat);
    Value empty = tensor::EmptyOp::create(
        rewriter, splat.getLoc(), splat.getType(), splat.getDynamicSizes());
    rewriter.replaceOpWithNewOp<linalg::FillOp>(splat, splat.getInput(), empty);
  }
  for (auto op : collectFree<linalg::LinalgOp>(root)) {
    if (isa<GenericOp, linalg::FillOp>(op) || !isOnDenseTensors(op))
      continue;
    // Other products keep their names. Pooling shares its neighbours' layout.
    bool pools = isa<linalg::ConvolutionOpInterface>(*op) &&
                 !op.payloadUsesValueFromOperand(op.getDpsInputOperand(1));
    if (op.getNumReductionLoops() != 0 && !isa<linalg::ReduceOp>(op) &&
        !isContraction(op) && !mayMultiplyBytes(op) && !pools)
      continue;
    generalizeWithAttributes(op);
  }
}

/// A window may be shorter than its tensor, which a bare loop may not. Keeps
/// the loops of the first window that would become one, if there is any.
static bool keepShortWindow(GenericOp op, ArrayRef<int64_t> ranges,
                            llvm::SmallBitVector &kept) {
  SmallVector<AffineExpr> remaining;
  for (auto [loop, range] : llvm::enumerate(ranges))
    remaining.push_back(range == 1 && !kept[loop]
                            ? getAffineConstantExpr(0, op.getContext())
                            : getAffineDimExpr(loop, op.getContext()));
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [expr, size] :
         llvm::zip(getMap(operand).getResults(), op.getShape(&operand))) {
      auto rest = dyn_cast<AffineDimExpr>(expr.replaceDims(remaining));
      if (!rest || rest == expr ||
          (ShapedType::isStatic(size) && size == ranges[rest.getPosition()]))
        continue;
      size_t before = kept.count();
      for (unsigned loop : llvm::seq<unsigned>(ranges.size()))
        kept[loop] = kept[loop] || expr.isFunctionOfDim(loop);
      if (kept.count() > before)
        return true;
    }
  }
  return false;
}

/// The loops of `op` that may go if their size is 1.
static SmallVector<unsigned> getDroppableLoops(GenericOp op) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  llvm::SmallBitVector kept(ranges.size());
  // An outer product stays a contraction.
  SmallVector<unsigned> reductions;
  op.getReductionDims(reductions);
  if (looksLikeContraction(op) &&
      llvm::all_of(reductions, [&](unsigned r) { return ranges[r] == 1; }))
    kept.set(reductions.back());
  // A loop that is kept can be all that is left of another window.
  while (keepShortWindow(op, ranges, kept))
    continue;
  return llvm::to_vector(kept.flip().set_bits());
}

static void dropUnitDims(RewriterBase &rewriter, SoftmaxOp op) {
  RankedTensorType type = getTensorType(op.getInput());
  if (type != op.getType().clone(type.getElementType()))
    return;
  SmallVector<ReassociationIndices> groups;
  ReassociationIndices pending;
  int64_t dimension = 0;
  for (auto [dim, size] : llvm::enumerate(type.getShape())) {
    pending.push_back(dim);
    if (dim == op.getDimension())
      dimension = groups.size();
    else if (size == 1)
      continue;
    groups.push_back(std::exchange(pending, {}));
  }
  groups.back().append(pending);
  if (int64_t(groups.size()) == type.getRank())
    return;

  rewriter.setInsertionPoint(op);
  Value input = tensor::CollapseShapeOp::create(rewriter, op.getLoc(),
                                                op.getInput(), groups);
  Value result = SoftmaxOp::create(
      rewriter, op.getLoc(),
      getTensorType(input).clone(op.getType().getElementType()), input,
      dimension, op.getZeroMaskedRows());
  inheritAttributes(op, result.getDefiningOp());
  rewriter.replaceOp(op, createExpand(rewriter, result, groups,
                                      getSizes(rewriter, op.getInput())));
}

void generics::dropUnitDims(RewriterBase &rewriter, Operation *root) {
  linalg::ControlDropUnitDims options;
  options.controlFn = [](Operation *op) {
    return getDroppableLoops(cast<GenericOp>(op));
  };
  for (GenericOp op : collectGenerics(root)) {
    SmallVector<NamedAttribute> foreign(op->getDiscardableAttrs());
    rewriter.setInsertionPoint(op);
    FailureOr<linalg::DropUnitDimsResult> dropped =
        linalg::dropUnitDims(rewriter, op, options);
    if (failed(dropped))
      continue;
    dropped->resultOp->setDiscardableAttrs(foreign);
    rewriter.replaceOp(op, dropped->replacements);
  }
  for (SoftmaxOp op : collectFree<SoftmaxOp>(root))
    if (isOnDenseTensors(op))
      ::dropUnitDims(rewriter, op);
}

namespace {
class GeneralizePass : public braid::impl::BraidGeneralizeBase<GeneralizePass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    Simplifier::addDependencies(registry);
    func::registerInlinerExtension(registry);
  }

  LogicalResult initialize(MLIRContext *context) override {
    cleanup = Simplifier(context);
    toLinalg = Simplifier(
        context, linalg::populateElementwiseToLinalgConversionPatterns);
    splitLoops = Simplifier(context, populateSplitLoopPatterns);
    return success();
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    if (root->hasTrait<OpTrait::SymbolTable>())
      inlineHelpers(root);
    IRRewriter softmaxes(&getContext());
    convertSoftmaxOps(softmaxes, root);
    forEachFunctionWithProducts(
        root, [&](RewriterBase &rewriter, Operation *function) {
          resolveSizes(rewriter, function);
          generalize(rewriter, function);
          toLinalg.run(rewriter, function);
          convertSlices(rewriter, function);
          selectCodeParts(rewriter, function);
          dropUnitDims(rewriter, function);
          cleanup.run(rewriter, function);
          splitLoops.run(rewriter, function);
        });
  }

  Simplifier cleanup, toLinalg, splitLoops;
};
} // namespace
