//===- CheckSizes.cpp - Asserting that dynamic sizes agree ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Interfaces/RuntimeVerifiableOpInterface.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace braid {
#define GEN_PASS_DEF_BRAIDCHECKSIZES
#include "braid/Conversion/Passes.h.inc"

constexpr StringLiteral kDisagree = "sizes disagree in ";

namespace {
/// Visits ops in order, and expresses each size in those of the values that
/// the function starts from. Each size is worked out once.
class SizeChecker {
public:
  explicit SizeChecker(MLIRContext *context) : builder(context) {}
  void visit(Operation *op);

private:
  OpFoldResult getSize(Value shaped, int64_t dimension);
  OpFoldResult deriveSize(Value shaped, int64_t dimension);
  void resolve(tensor::DimOp dim);
  void resolveDimsBuiltBy(function_ref<void()> build);

  void require(CmpIPredicate predicate, OpFoldResult lhs, OpFoldResult rhs,
               const Twine &problem);
  void requireSameSize(OpOperand &lhs, int64_t lhsDimension, OpOperand &rhs,
                       int64_t rhsDimension);
  void check(linalg::LinalgOp op);
  void check(tensor::ExpandShapeOp op);
  void check(tensor::InsertSliceOp op);
  void check(tensor::ReshapeOp op);
  void requireSameShapes(Operation *op, int64_t freeDimension = -1);
  OpFoldResult getCount(Value shaped);
  OpFoldResult apply(AffineExpr expr, ArrayRef<OpFoldResult> dimensions);

  OpBuilder builder;
  Operation *current = nullptr;
  DenseMap<std::pair<Value, int64_t>, OpFoldResult> sizes;
  DenseSet<std::tuple<Block *, CmpIPredicate, void *, void *>> seen;
};
} // namespace

OpFoldResult SizeChecker::getSize(Value shaped, int64_t dimension) {
  auto type = cast<ShapedType>(shaped.getType());
  if (!type.isDynamicDim(dimension))
    return builder.getIndexAttr(type.getDimSize(dimension));
  if (OpFoldResult known = sizes.lookup({shaped, dimension}))
    return known;
  OpFoldResult size = deriveSize(shaped, dimension);
  return sizes[{shaped, dimension}] = size;
}

static bool givesIndex(Operation *op) {
  return op && op->getNumResults() == 1 && op->getResult(0).getType().isIndex();
}

/// The op that reads this size right after `shaped` is defined, as an earlier
/// run of the pass leaves one.
static Value findDim(Value shaped, int64_t dimension) {
  Operation *op = shaped.getDefiningOp() ? shaped.getDefiningOp()->getNextNode()
                                         : &shaped.getParentBlock()->front();
  for (; givesIndex(op); op = op->getNextNode())
    if (auto dim = dyn_cast<ShapedDimOpInterface>(op);
        dim && dim.getShapedValue() == shaped &&
        getConstantIntValue(dim.getDimension()) == dimension)
      return op->getResult(0);
  return nullptr;
}

OpFoldResult SizeChecker::deriveSize(Value shaped, int64_t dimension) {
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfterValue(shaped);
  Value existing = findDim(shaped, dimension);
  if (isa<MemRefType>(shaped.getType()))
    return existing ? existing
                    : memref::getMixedSize(builder, shaped.getLoc(), shaped,
                                           dimension);

  auto result = dyn_cast<OpResult>(shaped);
  Operation *producer = shaped.getDefiningOp();
  if (auto op = dyn_cast_or_null<DestinationStyleOpInterface>(producer))
    return getSize(op.getTiedOpOperand(result)->get(), dimension);
  if (auto op = dyn_cast_or_null<tensor::CastOp>(producer);
      op && op.getSource().getType().hasRank())
    return getSize(op.getSource(), dimension);
  if (auto op = dyn_cast_or_null<ChainOp>(producer)) {
    OpFoldResult size = getSize(
        op.getBody()->getTerminator()->getOperand(result.getResultNumber()),
        dimension);
    auto value = dyn_cast<Value>(size);
    if (!value || value.getParentBlock() != op.getBody())
      return size;
  }
  if (producer && producer->hasTrait<OpTrait::SameOperandsAndResultShape>())
    return getSize(producer->getOperand(0), dimension);

  bool canReify = isa_and_nonnull<ReifyRankedShapedTypeOpInterface>(producer);
  if (existing && !canReify)
    return existing;

  // The dim op holds the answer while the dims that it comes from are resolved.
  auto dim = tensor::DimOp::create(builder, shaped.getLoc(), shaped, dimension);
  if (!canReify)
    return dim.getResult();
  builder.setInsertionPoint(dim);
  auto holder = UnrealizedConversionCastOp::create(builder, dim.getLoc(),
                                                   TypeRange(), ValueRange());
  builder.setInsertionPoint(holder);
  resolveDimsBuiltBy([&] {
    FailureOr<OpFoldResult> size = reifyDimOfResult(
        builder, producer, result.getResultNumber(), dimension);
    if (succeeded(size) && *size)
      holder->setOperands(
          getValueOrCreateConstantIndexOp(builder, dim.getLoc(), *size));
  });
  Value size = holder->getNumOperands() ? holder->getOperand(0) : dim;
  holder.erase();
  return getAsOpFoldResult(size);
}

void SizeChecker::resolve(tensor::DimOp dim) {
  std::optional<int64_t> dimension = dim.getConstantIndex();
  auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
  if (!dimension || !type || *dimension < 0 || *dimension >= type.getRank())
    return;
  OpBuilder::InsertionGuard guard(builder);
  OpFoldResult size = getSize(dim.getSource(), *dimension);
  if (dyn_cast<Value>(size) == dim.getResult())
    return;
  builder.setInsertionPoint(dim);
  dim.replaceAllUsesWith(
      getValueOrCreateConstantIndexOp(builder, dim.getLoc(), size));
}

void SizeChecker::resolveDimsBuiltBy(function_ref<void()> build) {
  struct DimRecorder : OpBuilder::Listener {
    void notifyOperationInserted(Operation *op,
                                 OpBuilder::InsertPoint) override {
      if (auto dim = dyn_cast<tensor::DimOp>(op))
        dims.push_back(dim);
    }
    SmallVector<tensor::DimOp> dims;
  } recorder;
  builder.setListener(&recorder);
  build();
  builder.setListener(nullptr);
  for (tensor::DimOp dim : recorder.dims)
    resolve(dim);
}

OpFoldResult SizeChecker::apply(AffineExpr expr,
                                ArrayRef<OpFoldResult> dimensions) {
  return affine::makeComposedFoldedAffineApply(
      builder, current->getLoc(), AffineMap::get(dimensions.size(), 0, expr),
      dimensions);
}

void SizeChecker::require(CmpIPredicate predicate, OpFoldResult lhs,
                          OpFoldResult rhs, const Twine &problem) {
  if (lhs == rhs || !seen.insert({current->getBlock(), predicate,
                                  lhs.getOpaqueValue(), rhs.getOpaqueValue()})
                         .second)
    return;
  Location loc = current->getLoc();
  Value holds = builder.createOrFold<arith::CmpIOp>(
      loc, predicate, getValueOrCreateConstantIndexOp(builder, loc, lhs),
      getValueOrCreateConstantIndexOp(builder, loc, rhs));
  if (!matchPattern(holds, m_One()))
    cf::AssertOp::create(
        builder, loc, holds,
        (kDisagree + current->getName().getStringRef() + ": " + problem).str());
}

/// Names a dimension as the caller knows it, if it is an argument's.
static std::string describe(OpOperand &operand, int64_t dimension) {
  auto argument = dyn_cast<BlockArgument>(operand.get());
  if (argument && isa<FunctionOpInterface>(argument.getOwner()->getParentOp()))
    return llvm::formatv("dimension {0} of input {1}", dimension,
                         argument.getArgNumber());
  return llvm::formatv("dimension {0} of its operand {1}", dimension,
                       operand.getOperandNumber());
}

void SizeChecker::requireSameSize(OpOperand &lhs, int64_t lhsDimension,
                                  OpOperand &rhs, int64_t rhsDimension) {
  OpFoldResult lhsSize = getSize(lhs.get(), lhsDimension);
  require(CmpIPredicate::eq, lhsSize, getSize(rhs.get(), rhsDimension),
          describe(lhs, lhsDimension) + " must equal " +
              describe(rhs, rhsDimension));
}

void SizeChecker::check(linalg::LinalgOp op) {
  SmallVector<std::pair<OpOperand *, int64_t>> sources(op.getNumLoops());
  SmallVector<std::tuple<OpOperand *, int64_t, AffineExpr>> windows;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    AffineMap map = op.getMatchingIndexingMap(operand);
    for (auto [dimension, expr] : llvm::enumerate(map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop) {
        windows.emplace_back(operand, dimension, expr);
        continue;
      }
      auto &source = sources[loop.getPosition()];
      if (source.first)
        requireSameSize(*source.first, source.second, *operand, dimension);
      else
        source = {operand, dimension};
    }
  }
  if (windows.empty())
    return;

  // A window must end inside its operand, unless the op does nothing.
  Location loc = op.getLoc();
  auto value = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(builder, loc, size);
  };
  SmallVector<OpFoldResult> lastIndices;
  Value runs = value(builder.getIndexAttr(1));
  for (auto [operand, dimension] : sources) {
    OpFoldResult size = getSize(operand->get(), dimension);
    lastIndices.push_back(apply(builder.getAffineDimExpr(0) - 1, size));
    runs = builder.createOrFold<arith::MinSIOp>(loc, runs, value(size));
  }
  for (auto [operand, dimension, expr] : windows) {
    Value reach = builder.createOrFold<arith::MulIOp>(
        loc, value(apply(expr + 1, lastIndices)), runs);
    require(CmpIPredicate::sge, getSize(operand->get(), dimension), reach,
            describe(*operand, dimension) + " must cover all that is read");
  }
}

void SizeChecker::check(tensor::ExpandShapeOp op) {
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> parts = op.getMixedOutputShape();
  for (auto [dimension, group] :
       llvm::enumerate(op.getReassociationIndices())) {
    Value product = arith::ConstantIndexOp::create(builder, loc, 1);
    for (int64_t part : group)
      product = builder.createOrFold<arith::MulIOp>(
          loc, getValueOrCreateConstantIndexOp(builder, loc, parts[part]),
          product);
    require(CmpIPredicate::eq, getSize(op.getSrc(), dimension), product,
            describe(op.getSrcMutable(), dimension) +
                " must equal the product of its parts");
  }
}

void SizeChecker::check(tensor::InsertSliceOp op) {
  AffineExpr offset, size, stride;
  bindSymbols(op.getContext(), offset, size, stride);
  llvm::SmallBitVector dropped = op.getDroppedDims();
  int64_t sourceDimension = 0;
  for (auto [dimension, range] :
       llvm::enumerate(getOrCreateRanges(op, builder, op.getLoc()))) {
    if (!dropped[dimension]) {
      require(CmpIPredicate::eq, getSize(op.getSource(), sourceDimension),
              range.size,
              describe(op.getSourceMutable(), sourceDimension) +
                  " must equal the slice's size");
      ++sourceDimension;
    }
    OpFoldResult end = affine::makeComposedFoldedAffineApply(
        builder, op.getLoc(), offset + (size - 1) * stride + 1,
        {range.offset, range.size, range.stride});
    require(CmpIPredicate::sge, getSize(op.getDest(), dimension), end,
            describe(op.getDestMutable(), dimension) + " must cover the slice");
  }
}

OpFoldResult SizeChecker::getCount(Value shaped) {
  Location loc = current->getLoc();
  Value count = arith::ConstantIndexOp::create(builder, loc, 1);
  for (int64_t d : llvm::seq(cast<ShapedType>(shaped.getType()).getRank()))
    count = builder.createOrFold<arith::MulIOp>(
        loc, getValueOrCreateConstantIndexOp(builder, loc, getSize(shaped, d)),
        count);
  return count;
}

void SizeChecker::check(tensor::ReshapeOp op) {
  if (!op.getSource().getType().hasRank() || !op.getType().hasRank())
    return;
  // Only the result knows its sizes, and a reshape touches no element.
  Operation *last = op;
  while (givesIndex(last->getNextNode()))
    last = last->getNextNode();
  builder.setInsertionPointAfter(last);
  OpFoldResult before = getCount(op.getSource());
  require(CmpIPredicate::eq, before, getCount(op),
          "the number of elements must stay");
}

void SizeChecker::requireSameShapes(Operation *op, int64_t freeDimension) {
  OpOperand *first = nullptr;
  for (OpOperand &operand : op->getOpOperands()) {
    auto type = dyn_cast<ShapedType>(operand.get().getType());
    if (!type || !type.hasRank())
      continue;
    first = first ? first : &operand;
    for (int64_t d : llvm::seq(type.getRank()))
      if (d != freeDimension)
        requireSameSize(*first, d, operand, d);
  }
}

static bool hasDynamicSize(Operation *op) {
  auto isDynamic = [](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped && !shaped.hasStaticShape();
  };
  return llvm::any_of(op->getOperandTypes(), isDynamic) ||
         llvm::any_of(op->getResultTypes(), isDynamic);
}

void SizeChecker::visit(Operation *op) {
  if (!hasDynamicSize(op))
    return;
  current = op;
  builder.setInsertionPoint(op);
  llvm::TypeSwitch<Operation *>(op)
      .Case([&](tensor::DimOp dim) { resolve(dim); })
      .Case<linalg::LinalgOp, tensor::ExpandShapeOp, tensor::InsertSliceOp,
            tensor::ReshapeOp>([&](auto typed) { check(typed); })
      .Case([&](linalg::SoftmaxOp) { requireSameShapes(op); })
      .Case([&](tensor::ConcatOp concat) {
        requireSameShapes(op, static_cast<int64_t>(concat.getDim()));
      })
      .Case<tensor::EmptyOp, memref::AllocOp>([&](auto allocation) {
        for (Value size : allocation.getDynamicSizes())
          if (!isa_and_nonnull<ShapedDimOpInterface>(size.getDefiningOp()))
            require(CmpIPredicate::sge, size, builder.getIndexAttr(0),
                    "a size is negative");
      })
      .Case<tensor::CastOp, tensor::ExtractSliceOp, memref::CastOp,
            memref::CopyOp, memref::ExpandShapeOp>([&](auto) {
        // A cast to a less static type cannot fail.
        if (tensor::canFoldIntoConsumerOp(dyn_cast<tensor::CastOp>(op)) ||
            !isa<RuntimeVerifiableOpInterface>(op) ||
            llvm::any_of(op->getResultTypes(),
                         llvm::IsaPred<UnrankedTensorType, UnrankedMemRefType>))
          return;
        resolveDimsBuiltBy([&] {
          cast<RuntimeVerifiableOpInterface>(op).generateRuntimeVerification(
              builder, op->getLoc(), [&](Operation *, StringRef problem) {
                return (kDisagree + op->getName().getStringRef() + ": " +
                        problem)
                    .str();
              });
        });
      })
      .Default([&](Operation *) {
        if (OpTrait::hasElementwiseMappableTraits(op))
          requireSameShapes(op);
      });
}

/// Moves the scalar ops that do not depend on a stage out of `chain`.
static void hoistChecks(ChainOp chain) {
  for (Operation &op :
       llvm::make_early_inc_range(chain.getBody()->without_terminator())) {
    auto isInside = [&](Value value) {
      return value.getParentBlock() == chain.getBody();
    };
    if (!op.getNumRegions() && llvm::none_of(op.getOperands(), isInside) &&
        llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>))
      op.moveBefore(chain);
  }
}

static void eraseDeadScalars(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() == 1 && op->getResult(0).getType().isIntOrIndex() &&
        isOpTriviallyDead(op))
      op->erase();
  });
}

/// Erases each check that repeats an earlier one of its block.
static void dropRepeatedChecks(Operation *root) {
  DenseSet<std::pair<Value, Value>> equal;
  std::function<LogicalResult(Value, Value)> compare = [&](Value a, Value b) {
    if (a == b || equal.contains({a, b}))
      return success();
    auto lhs = dyn_cast<OpResult>(a), rhs = dyn_cast<OpResult>(b);
    if (!lhs || !rhs || lhs.getResultNumber() != rhs.getResultNumber() ||
        !a.getType().isIntOrIndex() || !isMemoryEffectFree(lhs.getOwner()) ||
        !OperationEquivalence::isEquivalentTo(
            lhs.getOwner(), rhs.getOwner(), compare, /*markEquivalent=*/nullptr,
            OperationEquivalence::IgnoreLocations))
      return failure();
    equal.insert({a, b});
    return success();
  };
  DenseMap<std::pair<Block *, Attribute>, SmallVector<Value>> known;
  root->walk([&](cf::AssertOp op) {
    if (!op.getMsg().starts_with(kDisagree))
      return;
    SmallVector<Value> &conditions = known[{op->getBlock(), op.getMsgAttr()}];
    if (llvm::any_of(conditions, [&](Value earlier) {
          return succeeded(compare(earlier, op.getArg()));
        }))
      op.erase();
    else
      conditions.push_back(op.getArg());
  });
}

namespace {
struct CheckSizes : impl::BraidCheckSizesBase<CheckSizes> {
  void runOnOperation() override {
    // The blocks in a work op were cut to fit.
    SmallVector<Operation *> ops;
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      ops.push_back(op);
      return isa<WorkOp>(op) ? WalkResult::skip() : WalkResult::advance();
    });
    SizeChecker checker(&getContext());
    for (Operation *op : ops) {
      checker.visit(op);
      if (auto chain = dyn_cast_or_null<ChainOp>(op->getParentOp());
          chain && isa<YieldOp>(op))
        hoistChecks(chain);
    }
    // Checks compare equal only without what is unused in their regions.
    eraseDeadScalars(getOperation());
    dropRepeatedChecks(getOperation());
    eraseDeadScalars(getOperation());
  }
};
} // namespace
} // namespace braid
