//===- Bufferize.cpp - From tensors to buffers ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Buffers.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Bufferization/Transforms/Transforms.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDBUFFERIZE
#include "braid/Transforms/Bufferize/Passes.h.inc"

/// Gives each use of an `Op` that `select` picks a copy, just before the user.
/// One tensor shared by all layers of a model would keep a buffer alive
/// throughout, and make the analysis of conflicts quadratic.
template <typename Op>
static void unshare(ModuleOp module, function_ref<bool(OpOperand &)> select) {
  SmallVector<Op> ops;
  module.walk([&](Op op) {
    if (op->getNumResults() == 1)
      ops.push_back(op);
  });
  for (Op op : ops) {
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses()))
      if (select(use) && use.getOwner()->getBlock() == op->getBlock())
        use.set(OpBuilder(use.getOwner()).clone(*op)->getResult(0));
    if (op->use_empty())
      op->erase();
  }
}

/// The analysis of conflicts compares each use of a tensor with every other, so
/// each size of one is read once in a block.
static void shareSizes(Block *block) {
  DenseMap<std::pair<Value, int64_t>, Value> known;
  for (auto dim : llvm::make_early_inc_range(block->getOps<tensor::DimOp>()))
    if (std::optional<int64_t> axis = dim.getConstantIndex())
      if (auto [first, isNew] =
              known.try_emplace({dim.getSource(), *axis}, dim);
          !isNew)
        IRRewriter(dim).replaceOp(dim, first->second);
}

static bool isInit(OpOperand &use) {
  auto user = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
  return user && user.isDpsInit(&use);
}

/// Reports the first constant whose values the module does not hold.
static LogicalResult checkWeights(ModuleOp module) {
  WalkResult result = module.walk([](Operation *op) -> WalkResult {
    Attribute value;
    if (auto global = dyn_cast<memref::GlobalOp>(op))
      value = global.getInitialValueAttr();
    else if (auto constant = dyn_cast<arith::ConstantOp>(op))
      value = constant.getValue();
    auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(value);
    if (!resource || resource.getRawHandle().getBlob())
      return WalkResult::advance();
    return emitError(op->getLoc())
           << "the values of this constant were elided from the file; export "
              "it with its weights, or give braid-run --seed-weights";
  });
  return failure(result.wasInterrupted());
}

/// Reports an access of the source that would fault, or take the wrong bits.
static LogicalResult checkAccess(Operation *op,
                                 SymbolTableCollection &symbols) {
  for (Value operand : op->getOperands()) {
    if (!isa<MemRefType, TensorType>(operand.getType()))
      continue;
    Type element = getElementTypeOrSelf(operand);
    if (isa_and_present<vector::VectorDialect>(op->getDialect()) &&
        element.isIntOrFloat() && element.getIntOrFloatBitWidth() < 8)
      return emitError(op->getLoc())
             << "a vector of " << element << " is packed, but each element in "
             << "memory has a byte; access the memory as i8";
    auto get = getViewedBuffer(operand).getDefiningOp<memref::GetGlobalOp>();
    if (get && hasEffect<MemoryEffects::Write>(op, operand) &&
        symbols
            .lookupNearestSymbolFrom<memref::GlobalOp>(get, get.getNameAttr())
            .getConstant())
      return emitError(op->getLoc())
             << "this writes to @" << get.getName() << ", which is constant";
  }
  return success();
}

static LogicalResult checkAccesses(ModuleOp module) {
  SymbolTableCollection symbols;
  auto check = [&](Operation *op) -> WalkResult {
    return checkAccess(op, symbols);
  };
  return failure(module.walk(check).wasInterrupted());
}

static void expandClone(bufferization::CloneOp clone) {
  auto type = dyn_cast<MemRefType>(clone.getType());
  if (!type)
    return;
  IRRewriter rewriter(clone);
  Value copy = allocateLike(
      rewriter, MemRefType::get(type.getShape(), type.getElementType()),
      clone.getInput());
  memref::CopyOp::create(rewriter, clone.getLoc(), clone.getInput(), copy);
  if (memref::CastOp::areCastCompatible(copy.getType(), type))
    rewriter.replaceOpWithNewOp<memref::CastOp>(clone, type, copy);
}

/// The part of a destination that takes the place of `empty` in `user`. The
/// plans that a chain has for different sizes all fill one tensor, so there it
/// must do so in every branch.
static Value findDestination(RewriterBase &rewriter,
                             SubsetInsertionOpInterface op,
                             tensor::EmptyOp empty, Operation *user) {
  Operation *branch = empty->getBlock()->findAncestorOpInBlock(*user);
  auto isInBranch = [&](OpOperand &use) {
    return branch->isAncestor(use.getOwner());
  };
  if (!isa_and_present<scf::IfOp>(branch) ||
      llvm::none_of(empty->getUses(), [&](OpOperand &use) {
        auto fill =
            dyn_cast<bufferization::MaterializeInDestinationOp>(use.getOwner());
        return fill && fill.getDest() == empty && isInBranch(use);
      }))
    return bufferization::buildSubsetExtraction(rewriter, op, empty, user);
  if (branch->isAncestor(op))
    return nullptr;
  Value part =
      bufferization::buildSubsetExtraction(rewriter, op, empty, branch);
  if (!part || part.getType() != empty.getType())
    return nullptr;
  rewriter.replaceUsesWithIf(empty, part, isInBranch);
  return part;
}

/// Has each result that is bound for a buffer computed there, without a copy.
static void computeInDestinations(ModuleOp module) {
  SetVector<Operation *> functions;
  module.walk([&](bufferization::MaterializeInDestinationOp op) {
    if (op.getRestrict())
      functions.insert(op->getParentOfType<func::FuncOp>());
  });
  IRRewriter rewriter(module.getContext());
  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  for (Operation *function : functions) {
    bufferization::OneShotAnalysisState state(function, options);
    if (succeeded(bufferization::analyzeOp(function, state)))
      (void)bufferization::eliminateEmptyTensors(rewriter, function, state,
                                                 findDestination);
  }
}

/// Upstream finds the layout of a value in a loop by following both what enters
/// and what is yielded, in time that doubles with each loop or branch on the
/// way. Where there are many, this ends the search at each: what enters it
/// and what it yields is declared dense, and is copied if it is not.
static void fixLayouts(ModuleOp module) {
  constexpr size_t kMostSearched = 6;
  auto fix = [](OpOperand &use) {
    auto type = dyn_cast<RankedTensorType>(use.get().getType());
    if (!type || !MemRefType::isValidElementType(type.getElementType()))
      return;
    ImplicitLocOpBuilder b(use.getOwner()->getLoc(), use.getOwner());
    Value buffer = bufferization::ToBufferOp::create(
        b, MemRefType::get(type.getShape(), type.getElementType()), use.get());
    use.set(bufferization::ToTensorOp::create(b, type, buffer));
  };
  module.walk<WalkOrder::PreOrder>([&](Operation *outermost) {
    if (!isa<scf::ForOp, scf::WhileOp>(outermost))
      return WalkResult::advance();
    SmallVector<Operation *> forks;
    outermost->walk([&](Operation *op) {
      if (isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::IndexSwitchOp,
              arith::SelectOp>(op) &&
          llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
        forks.push_back(op);
    });
    if (forks.size() <= kMostSearched)
      return WalkResult::skip();
    for (Operation *op : forks) {
      llvm::for_each(op->getOpOperands(), fix);
      for (Region &region : op->getRegions())
        llvm::for_each(region.front().getTerminator()->getOpOperands(), fix);
    }
    return WalkResult::skip();
  });
}

/// Replaces a cast that bufferisation made of a slice with gaps by a copy.
static void copyInsteadOfCasting(memref::CastOp cast) {
  auto from = dyn_cast<MemRefType>(cast.getSource().getType());
  auto to = dyn_cast<MemRefType>(cast.getType());
  if (!from || !to || isDense(from) || !to.getLayout().isIdentity())
    return;
  IRRewriter rewriter(cast);
  Value copy = allocateLike(rewriter, to, cast.getSource());
  memref::CopyOp::create(rewriter, cast.getLoc(), cast.getSource(), copy);
  rewriter.replaceOp(cast, copy);
}

static LogicalResult bufferize(ModuleOp module) {
  module.walk(shareSizes);
  unshare<linalg::FillOp>(module, isInit);
  unshare<tensor::EmptyOp>(module, [](OpOperand &) { return true; });
  computeInDestinations(module);

  bufferization::OneShotBufferizationOptions options;
  options.bufferizeFunctionBoundaries = true;
  options.allowReturnAllocsFromLoops = true;
  options.setFunctionBoundaryTypeConversion(
      bufferization::LayoutMapOption::IdentityLayoutMap);
  // A cast in the source is its author's promise about the layout.
  constexpr StringLiteral kGiven = "braid.given";
  module.walk([&](memref::CastOp cast) {
    cast->setAttr(kGiven, UnitAttr::get(module.getContext()));
  });
  bufferization::BufferizationState state;
  if (failed(bufferization::insertTensorCopies(module, options, state)))
    return failure();
  fixLayouts(module);
  if (failed(bufferization::bufferizeModuleOp(module, options, state)))
    return failure();
  module.walk([&](memref::CastOp cast) {
    if (!cast->removeAttr(kGiven))
      copyInsteadOfCasting(cast);
  });
  return success();
}

namespace {
struct Bufferize : impl::BraidBufferizeBase<Bufferize> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    module.walk(limitStackBuffers);
    module.walk(expandClone);
    // This removes the copies of a buffer to itself, and the buffers that
    // loops carry unchanged, which would hide who owns them.
    OpPassManager cleanup(ModuleOp::getOperationName());
    OpPassManager &functions = cleanup.nest<func::FuncOp>();
    functions.addPass(createCanonicalizerPass());
    functions.addPass(createCSEPass());
    functions.addPass(createCanonicalizerPass());
    if (failed(checkWeights(module)) || failed(checkAccesses(module)) ||
        failed(bufferize(module)) || failed(runPipeline(cleanup, module)))
      return signalPassFailure();
    for (auto function : module.getOps<func::FuncOp>())
      freeBuffers(function);
  }
};
} // namespace
} // namespace braid
