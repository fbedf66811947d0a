//===- Shapes.cpp - Sizes that must agree ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Checker.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Interfaces/RuntimeVerifiableOpInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::checks;

static ShapedType getType(Value value) {
  return cast<ShapedType>(value.getType());
}

static bool isRanked(Value value) {
  auto type = dyn_cast<ShapedType>(value.getType());
  return type && type.hasRank();
}

static void requireSameSize(Checker &b, OpOperand &lhs, int64_t lhsDimension,
                            OpOperand &rhs, int64_t rhsDimension) {
  OpFoldResult left = b.getSize(lhs.get(), lhsDimension);
  OpFoldResult right = b.getSize(rhs.get(), rhsDimension);
  if (left != right)
    b.requireOfSizes(Predicate::eq, left, right,
                     describe(lhs, lhsDimension) + " must equal " +
                         describe(rhs, rhsDimension));
}

/// A result's type may state a size that the operands leave open.
static void requireAsTyped(Checker &b, Value result, int64_t dimension,
                           OpFoldResult size) {
  if (isRanked(result) && !getType(result).isDynamicDim(dimension))
    b.requireOfSizes(Predicate::eq, size, b.getSize(result, dimension),
                     "dimension " + Twine(dimension) +
                         " of the result must be as its type says");
}

static void requireSameShapes(Checker &b, Operation *op,
                              int64_t freeDimension = -1) {
  OpOperand *first = nullptr;
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isRanked(operand.get()))
      continue;
    first = first ? first : &operand;
    for (int64_t d : llvm::seq(getType(operand.get()).getRank())) {
      if (d == freeDimension)
        continue;
      requireSameSize(b, *first, d, operand, d);
      for (Value result : op->getResults())
        requireAsTyped(b, result, d, b.getSize(first->get(), d));
    }
  }
}

static void check(Checker &b, linalg::LinalgOp op) {
  SmallVector<std::pair<OpOperand *, int64_t>> sources(op.getNumLoops());
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    AffineMap map = op.getMatchingIndexingMap(operand);
    for (auto [dimension, expr] : llvm::enumerate(map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(expr);
      if (!loop)
        continue;
      auto &source = sources[loop.getPosition()];
      if (source.first)
        requireSameSize(b, *source.first, source.second, *operand, dimension);
      else
        source = {operand, dimension};
    }
  }
}

/// With `isExact`, the tiles must hold `plain` and no padding.
template <typename Op>
static void checkTiles(Checker &b, Op op, OpOperand &plain, OpOperand &packed,
                       bool isExact) {
  int64_t rank = getType(plain.get()).getRank();
  SmallVector<int64_t> outer =
      op.getOuterDimsPerm().empty()
          ? llvm::to_vector(llvm::seq(rank))
          : invertPermutationVector(op.getOuterDimsPerm());
  SmallVector<OpFoldResult> tiles(rank);
  for (auto [i, dimension, tile] :
       llvm::enumerate(op.getInnerDimsPos(), op.getMixedTiles())) {
    tiles[dimension] = tile;
    b.requireOfSizes(Predicate::sgt, tile, b.getIndexAttr(0),
                     "a tile's size must be positive");
    b.requireOfSizes(Predicate::eq, b.getSize(packed.get(), rank + i), tile,
                     describe(packed, rank + i) +
                         " must equal its tile's size");
  }
  for (auto [dimension, tile] : llvm::enumerate(tiles)) {
    if (!tile) {
      requireSameSize(b, plain, dimension, packed, outer[dimension]);
      continue;
    }
    Value count = b.sizeOf(packed.get(), outer[dimension]);
    Value held = b.product(count, b.valueOf(tile));
    b.requireSize(held);
    b.requireOfSizes(isExact ? Predicate::eq : Predicate::sle,
                     b.getSize(plain.get(), dimension), held,
                     describe(plain, dimension) +
                         (isExact ? " must fill its tiles exactly"
                                  : " must fit into its tiles"));
  }
}

static void check(Checker &b, linalg::PackOp op) {
  checkTiles(b, op, op.getSourceMutable(), op.getDestMutable(),
             /*isExact=*/!op.getPaddingValue());
}

static void check(Checker &b, linalg::UnPackOp op) {
  checkTiles(b, op, op.getDestMutable(), op.getSourceMutable(),
             /*isExact=*/false);
}

static void check(Checker &b, tensor::ConcatOp op) {
  auto dimension = static_cast<int64_t>(op.getDim());
  requireSameShapes(b, op, dimension);
  Value total = b.index(0);
  for (Value part : op.getInputs())
    total = b.sum(total, b.sizeOf(part, dimension));
  b.requireSize(total);
  requireAsTyped(b, op, dimension, total);
}

static void check(Checker &b, tensor::PadOp op) {
  for (auto [dimension, low, high] :
       llvm::enumerate(op.getMixedLowPad(), op.getMixedHighPad())) {
    Value size = b.sizeOf(op.getSource(), dimension);
    for (OpFoldResult amount : {low, high}) {
      b.requireSize(amount, "a padding");
      size = b.add(size, b.valueOf(amount));
    }
    b.requireSize(size);
    requireAsTyped(b, op, dimension, size);
  }
}

template <typename Op>
static void checkExpansion(Checker &b, Op op) {
  SmallVector<OpFoldResult> parts = op.getMixedOutputShape();
  for (auto [dimension, group] :
       llvm::enumerate(op.getReassociationIndices())) {
    Value product = b.index(1);
    for (int64_t part : group) {
      if (group.size() > 1)
        b.requireSize(parts[part]);
      requireAsTyped(b, op, part, parts[part]);
      product = b.product(product, b.valueOf(parts[part]));
    }
    b.requireOfSizes(Predicate::eq, b.getSize(op.getSrc(), dimension), product,
                     describe(op.getSrcMutable(), dimension) +
                         " must equal the product of its parts");
  }
}

/// The product of `count` sizes, in a loop if that number is not known.
static Value multiply(Checker &b, Value count,
                      function_ref<Value(Value)> getSize) {
  auto step = [&](Value total, Value dimension) {
    Value size = getSize(dimension);
    b.requireSize(size);
    return b.product(total, size);
  };
  Value one = b.index(1), total = one;
  if (std::optional<int64_t> known = getConstantIntValue(count)) {
    for (int64_t dimension : llvm::seq(*known))
      total = step(total, b.index(dimension));
    return total;
  }
  auto loop = scf::ForOp::create(b, b.index(0), count, one, one);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(b,
                       step(loop.getRegionIterArg(0), loop.getInductionVar()));
  return loop.getResult(0);
}

/// `Read` is the op that reads an element of the new shape.
template <typename Read, typename Op>
static void checkReshape(Checker &b, Op op) {
  Value source = op.getSource();
  Value before = multiply(b, b.rankOf(source), [&](Value dimension) -> Value {
    if (isRanked(source))
      return b.sizeOf(source, *getConstantIntValue(dimension));
    if (isa<TensorType>(source.getType()))
      return tensor::DimOp::create(b, source, dimension);
    return memref::DimOp::create(b, source, dimension);
  });
  Value after = multiply(b, b.sizeOf(op.getShape(), 0), [&](Value dimension) {
    std::optional<int64_t> known = getConstantIntValue(dimension);
    if (isRanked(op) && !getType(op).isDynamicDim(*known))
      return b.sizeOf(op, *known);
    return b.valueOf(b.createOrFold<Read>(op.getShape(), dimension));
  });
  b.requireOfSizes(Predicate::eq, before, after,
                   "the number of elements must stay");
}

template <typename Op>
static void checkInsertion(Checker &b, Op op) {
  llvm::SmallBitVector dropped = op.getDroppedDims();
  int64_t next = 0;
  for (auto [dimension, size] : llvm::enumerate(op.getMixedSizes())) {
    if (dropped[dimension])
      continue;
    b.requireOfSizes(Predicate::eq, b.getSize(op.getSource(), next), size,
                     describe(op.getSourceMutable(), next) +
                         " must equal the slice's size");
    ++next;
  }
}

static void checkAsUpstream(Checker &b, Operation *op) {
  // A cast to a less static type cannot fail.
  if (tensor::canFoldIntoConsumerOp(dyn_cast<tensor::CastOp>(op)) ||
      !isa<RuntimeVerifiableOpInterface>(op) ||
      !llvm::all_of(op->getResults(), isRanked))
    return;
  Operation *before = op->getPrevNode();
  b.resolveDimsBuiltBy([&] {
    cast<RuntimeVerifiableOpInterface>(op).generateRuntimeVerification(
        b, op->getLoc(),
        [](Operation *, StringRef problem) { return problem.str(); });
  });
  Block::iterator first =
      before ? std::next(before->getIterator()) : op->getBlock()->begin();
  for (Operation &built :
       llvm::make_early_inc_range(llvm::make_range(first, op->getIterator()))) {
    auto assertion = dyn_cast<cf::AssertOp>(built);
    if (!assertion)
      continue;
    b.setInsertionPoint(assertion);
    b.require(assertion.getArg(), kDisagree, assertion.getMsg());
    assertion.erase();
  }
}

/// Whether the verifier has left a size of `op` open.
static bool hasDynamicSize(Operation *op) {
  auto isDynamic = [](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return shaped && !shaped.hasStaticShape();
  };
  return llvm::any_of(op->getOperandTypes(), isDynamic) ||
         llvm::any_of(op->getResultTypes(), isDynamic) ||
         isa<linalg::PackOp, linalg::UnPackOp, memref::CastOp, tensor::PadOp>(
             op);
}

void checks::checkShapes(Checker &b, Operation *op) {
  if (!hasDynamicSize(op))
    return;
  llvm::TypeSwitch<Operation *>(op)
      .Case<linalg::LinalgOp, linalg::PackOp, linalg::UnPackOp,
            tensor::ConcatOp, tensor::PadOp>([&](auto op) { check(b, op); })
      .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>(
          [&](auto op) { checkExpansion(b, op); })
      .Case<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp>(
          [&](auto op) { checkInsertion(b, op); })
      .Case(
          [&](tensor::ReshapeOp op) { checkReshape<tensor::ExtractOp>(b, op); })
      .Case([&](memref::ReshapeOp op) { checkReshape<memref::LoadOp>(b, op); })
      .Case<tensor::EmptyOp, tensor::SplatOp, memref::AllocOp, memref::AllocaOp,
            bufferization::AllocTensorOp>([&](auto allocation) {
        for (Value size : allocation.getDynamicSizes())
          b.requireSize(size);
      })
      .Case([&](tensor::GenerateOp op) {
        for (Value size : op.getDynamicExtents())
          b.requireSize(size);
      })
      .Case([&](memref::ReallocOp op) {
        if (Value size = op.getDynamicResultSize())
          b.requireSize(size);
      })
      .Case<tensor::CastOp, memref::CastOp>(
          [&](auto) { checkAsUpstream(b, op); })
      .Case<linalg::SoftmaxOp, memref::CopyOp, tensor::BitcastOp,
            bufferization::MaterializeInDestinationOp>(
          [&](auto) { requireSameShapes(b, op); })
      .Default([&](Operation *) {
        if (OpTrait::hasElementwiseMappableTraits(op))
          requireSameShapes(b, op);
      });
}
