//===- SelectUkernels.cpp - Linalg on blocks to micro kernel ops ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
#include "braid/Ukernels/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/CSE.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDSELECTUKERNELS
#include "braid/Ukernels/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using linalg::LinalgOp;

/// An epilogue is repeated for each accumulator of each register tile, and has
/// few registers left to work in; a longer one runs as a pass of its own.
constexpr unsigned kLongestEpilogue = 10;

static Value outputOf(LinalgOp op) { return op.getDpsInits().front(); }

/// Whether `op` was marked by tiling, and has the form that tiling gives.
static bool isBlockOp(LinalgOp op) {
  if (!op->hasAttr(kProviderName) || !op.hasPureBufferSemantics() ||
      op.getNumDpsInits() != 1 ||
      !llvm::all_of(op->getOperandTypes(), [](Type type) {
        auto memref = dyn_cast<MemRefType>(type);
        return !memref || memref.isStrided();
      }))
    return false;
  AffineMap map = op.getIndexingMapsArray().back();
  return map.getNumResults() == op.getNumParallelLoops() &&
         llvm::all_of(llvm::enumerate(map.getResults()), [&](auto entry) {
           return entry.value() ==
                  getAffineDimExpr(entry.index(), op.getContext());
         });
}

/// The nearest op that touches memory, if it is a pointwise one writing `out`.
static LinalgOp findNeighbor(Operation *op, Value out, bool after) {
  do
    op = after ? op->getNextNode() : op->getPrevNode();
  while (op && isMemoryEffectFree(op));
  auto neighbor = dyn_cast_if_present<LinalgOp>(op);
  bool fits = neighbor && isBlockOp(neighbor) &&
              neighbor.getNumReductionLoops() == 0 && outputOf(neighbor) == out;
  return fits ? neighbor : nullptr;
}

/// Whether a vector along the last dimension of the output can be loaded, or
/// broadcast, from an operand with `map`.
static bool followsLanes(AffineMap map) {
  unsigned lanes = map.getNumDims() - 1;
  return !map.isFunctionOfDim(lanes) ||
         map.getResults().back().isFunctionOfDim(lanes);
}

/// Builds in `region` the body of pointwise `op`, with arguments for indices,
/// for the elements of `operands`, and if `withOutput` for the output's.
static void buildScalarBody(Region &region, LinalgOp op,
                            ArrayRef<OpOperand *> operands, bool withOutput) {
  Block &body = region.emplaceBlock();
  OpBuilder b = OpBuilder::atBlockEnd(&body);
  for (unsigned dim = 0; dim < op.getNumLoops(); ++dim)
    body.addArgument(b.getIndexType(), op.getLoc());
  IRMapping mapping;
  for (OpOperand *operand : operands)
    mapping.map(
        op.getMatchingBlockArgument(operand),
        body.addArgument(getElementTypeOrSelf(operand->get()), op.getLoc()));
  Value out = outputOf(op);
  Value old;
  if (withOutput)
    old = body.addArgument(getElementTypeOrSelf(out), op.getLoc());
  for (OpOperand &operand : op->getOpOperands())
    if (!llvm::is_contained(operands, &operand))
      mapping.map(op.getMatchingBlockArgument(&operand),
                  operand.get() == out ? old : operand.get());

  for (Operation &scalar : op.getBlock()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(scalar))
      mapping.map(index.getResult(), body.getArgument(index.getDim()));
    else
      b.clone(scalar, mapping);
  }
  YieldOp::create(
      b, op.getLoc(),
      mapping.lookupOrDefault(op.getBlock()->getTerminator()->getOperand(0)));
}

/// The blocks whose elements the body of `op` uses.
static SmallVector<OpOperand *> readBlocks(LinalgOp op) {
  SmallVector<OpOperand *> blocks;
  for (OpOperand &operand : op->getOpOperands())
    if (isa<MemRefType>(operand.get().getType()) &&
        op.payloadUsesValueFromOperand(&operand))
      blocks.push_back(&operand);
  return blocks;
}

/// Whether the body of `op` is `out * in`.
static bool isRescale(LinalgOp op) {
  Block *body = op.getBlock();
  auto product =
      body->getTerminator()->getOperand(0).getDefiningOp<arith::MulFOp>();
  return product && readBlocks(op).size() == 2 && op->getNumOperands() == 2 &&
         op->getOperand(0) != outputOf(op) &&
         product.getLhs() == body->getArgument(1) &&
         product.getRhs() == body->getArgument(0) &&
         followsLanes(op.getIndexingMapsArray()[0]);
}

static bool isCheapEpilogue(LinalgOp op) {
  unsigned length = 0;
  for (Operation &scalar : op.getBlock()->without_terminator()) {
    if (isa<math::MathDialect>(scalar.getDialect()))
      return false;
    length +=
        !isa<linalg::IndexOp, arith::ConstantOp, arith::IndexCastOp>(scalar);
  }
  return length <= kLongestEpilogue &&
         llvm::all_of(readBlocks(op), [&](OpOperand *operand) {
           AffineMap map = op.getMatchingIndexingMap(operand);
           return operand->get() == outputOf(op) ? map.isIdentity()
                                                 : followsLanes(map);
         });
}

static void selectGemm(RewriterBase &rewriter, LinalgOp op, IntegerAttr lanes) {
  Value out = outputOf(op);
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  AffineMap outMap = maps.back();

  LinalgOp before = findNeighbor(op, out, /*after=*/false);
  Value scale;
  bool fromZero = isa_and_nonnull<linalg::FillOp>(before) &&
                  matchPattern(before->getOperand(0), m_PosZeroFloat());
  if (before && isRescale(before)) {
    scale = before->getOperand(0);
    maps.push_back(before.getIndexingMapsArray()[0].compose(outMap));
  }
  if (fromZero || scale)
    rewriter.eraseOp(before);

  // Dot products end as scalars, on which an epilogue would be slow.
  LinalgOp after = findNeighbor(op, out, /*after=*/true);
  if (after &&
      (lanes.getInt() >= op.getNumParallelLoops() || !isCheapEpilogue(after)))
    after = nullptr;
  SmallVector<OpOperand *> others;
  SmallVector<Value> extras;
  if (after)
    others = readBlocks(after);
  llvm::erase_if(others, [&](OpOperand *o) { return o->get() == out; });
  for (OpOperand *operand : others) {
    extras.push_back(operand->get());
    maps.push_back(after.getMatchingIndexingMap(operand).compose(outMap));
  }

  rewriter.setInsertionPoint(after ? after : op);
  auto gemm = GemmOp::create(rewriter, op.getLoc(), op->getOperand(0),
                             op->getOperand(1), out, scale, extras,
                             rewriter.getAffineMapArrayAttr(maps),
                             fromZero ? UnitAttr() : rewriter.getUnitAttr(),
                             lanes, op->getAttrOfType<IntegerAttr>(kRowsName),
                             op->getAttrOfType<IntegerAttr>(kStreamedName),
                             op->getAttr(kProviderName));
  if (after) {
    buildScalarBody(gemm.getEpilogue(), after, others, /*withOutput=*/true);
    rewriter.eraseOp(after);
  }
  rewriter.eraseOp(op);
}

/// Whether `op` copies its input, perhaps to another float type.
static bool isCopy(LinalgOp op) {
  Value value = op.getBlock()->getTerminator()->getOperand(0);
  if (isa_and_present<arith::ExtFOp, arith::TruncFOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return op->getNumOperands() == 2 && value == op.getBlock()->getArgument(0) &&
         isa<MemRefType>(op->getOperand(0).getType()) &&
         op.getIndexingMapsArray()[0].isPermutation();
}

static void selectPointwise(RewriterBase &rewriter, LinalgOp op) {
  rewriter.setInsertionPoint(op);
  Attribute provider = op->getAttr(kProviderName);
  if (isCopy(op)) {
    AffineMap map = op.getIndexingMapsArray()[0];
    SmallVector<int64_t> permutation(map.getNumResults());
    for (unsigned dim = 0; dim < map.getNumResults(); ++dim)
      permutation[map.getDimPosition(dim)] = dim;
    PackOp::create(rewriter, op.getLoc(), op->getOperand(0), outputOf(op),
                   permutation, provider);
  } else {
    SmallVector<OpOperand *> operands = readBlocks(op);
    SmallVector<Value> inputs;
    SmallVector<AffineMap> maps;
    for (OpOperand *operand : operands) {
      inputs.push_back(operand->get());
      maps.push_back(op.getMatchingIndexingMap(operand));
    }
    auto map = MapOp::create(rewriter, op.getLoc(), inputs, outputOf(op),
                             rewriter.getAffineMapArrayAttr(maps), provider);
    buildScalarBody(map.getRegion(), op, operands, /*withOutput=*/false);
  }
  rewriter.eraseOp(op);
}

/// Whether the body of `op` is `out + lhs * rhs`, perhaps from bf16 to f32.
static bool isProduct(LinalgOp op) {
  using matchers::m_Val;
  Block *body = op.getBlock();
  if (body->getNumArguments() != 3)
    return false;
  Value lhs = body->getArgument(0), rhs = body->getArgument(1);
  Value out = body->getArgument(2);
  auto adds = [&](auto one, auto other) {
    return matchPattern(
        body->getTerminator()->getOperand(0),
        m_Op<arith::AddFOp>(m_Val(out), m_Op<arith::MulFOp>(one, other)));
  };
  if (lhs.getType().isBF16() && rhs.getType().isBF16() && out.getType().isF32())
    return adds(m_Op<arith::ExtFOp>(m_Val(lhs)),
                m_Op<arith::ExtFOp>(m_Val(rhs)));
  return adds(m_Val(lhs), m_Val(rhs));
}

namespace {
struct SelectUkernelsPass
    : braid::impl::BraidSelectUkernelsBase<SelectUkernelsPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](WorkOp work) {
      // Ops on one block then have the same memref.
      DominanceInfo dominance;
      eliminateCommonSubExpressions(rewriter, dominance, work);
      auto collect = [&](bool products) {
        SmallVector<LinalgOp> found;
        work.walk([&](LinalgOp op) {
          if (isBlockOp(op) && (op.getNumReductionLoops() > 0) == products)
            found.push_back(op);
        });
        return found;
      };
      for (LinalgOp op : collect(/*products=*/true))
        if (auto lanes = op->getAttrOfType<IntegerAttr>(kLanesName);
            lanes && isProduct(op))
          selectGemm(rewriter, op, lanes);
      for (LinalgOp op : collect(/*products=*/false))
        selectPointwise(rewriter, op);
      eliminateCommonSubExpressions(rewriter, dominance, work);
    });
  }
};
} // namespace
