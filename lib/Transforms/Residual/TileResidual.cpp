//===- TileResidual.cpp - Work items for the ops outside chains -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each group of stages becomes one work op. For a norm:
//
//   %sum = linalg.generic ins(%x) ...        braid.work ins(%x) outs(%y) {
//   %y = linalg.generic ins(%x, %sum) ...      %sum = braid.scratch()
//                                              loops over some rows: x -> sum
//                                              loops over them again: -> y
//                                            }
//
//===----------------------------------------------------------------------===//

#include "GpuEmitter.h"
#include "StageEmitter.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Target/Gpu.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Residual/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDTILERESIDUAL
#include "braid/Transforms/Residual/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::residual;

using Values = SmallVector<Value>;

/// The size of `tensor` in `dim`, without a use of the stage or pad that makes
/// it, which is about to go.
static Value getSize(IndexBuilder &b, Value tensor, unsigned dim) {
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.isDynamicDim(dim))
    return b.index(type.getDimSize(dim));
  if (auto producer = tensor.getDefiningOp<DestinationStyleOpInterface>())
    return getSize(b, producer.getTiedOpOperand(cast<OpResult>(tensor))->get(),
                   dim);
  if (auto pad = tensor.getDefiningOp<tensor::PadOp>()) {
    Value size = getSize(b, pad.getSource(), dim);
    for (OpFoldResult amount :
         {pad.getMixedLowPad()[dim], pad.getMixedHighPad()[dim]})
      size =
          b.add(size, getValueOrCreateConstantIndexOp(b, b.getLoc(), amount));
    return size;
  }
  return b.createOrFold<tensor::DimOp>(tensor, dim);
}

static Values getSizes(IndexBuilder &b, Value tensor) {
  Values sizes;
  for (int64_t dim = 0; dim < cast<ShapedType>(tensor.getType()).getRank();
       ++dim)
    sizes.push_back(getSize(b, tensor, dim));
  return sizes;
}

static Value buildEmptyLike(IndexBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Values dynamic;
  for (int64_t dim = 0; dim < type.getRank(); ++dim)
    if (type.isDynamicDim(dim))
      dynamic.push_back(getSize(b, tensor, dim));
  return tensor::EmptyOp::create(b, type, dynamic);
}

/// Returns the trip count of each loop of `stage`, after asserting that every
/// operand has the sizes which those imply.
static Values checkExtents(IndexBuilder &b, const Stage &stage) {
  struct Dimension {
    unsigned operand, dim;
    AffineExpr subscript;
    Value size;
  };
  SmallVector<Dimension> dimensions;
  Values extents(stage.extents.size());
  for (auto [loop, extent] : llvm::enumerate(stage.extents))
    if (ShapedType::isStatic(extent))
      extents[loop] = b.index(extent);
  if (!stage.op.hasDynamicShape())
    return extents;

  for (OpOperand &operand : stage.op->getOpOperands())
    for (auto [dim, subscript] : llvm::enumerate(
             stage.op.getMatchingIndexingMap(&operand).getResults())) {
      Value size = getSize(b, operand.get(), dim);
      dimensions.push_back(
          {operand.getOperandNumber(), unsigned(dim), subscript, size});
      auto loop = dyn_cast<AffineDimExpr>(subscript);
      if (loop && !extents[loop.getPosition()])
        extents[loop.getPosition()] = size;
    }

  auto compare = [&](arith::CmpIPredicate predicate, Value x, Value y) {
    return b.createOrFold<arith::CmpIOp>(predicate, x, y);
  };
  Values first(extents.size(), b.index(0)), last;
  for (Value extent : extents)
    last.push_back(b.sub(extent, b.index(1)));
  for (const Dimension &dimension : dimensions) {
    Value fits;
    if (auto loop = dyn_cast<AffineDimExpr>(dimension.subscript)) {
      fits = compare(arith::CmpIPredicate::eq, dimension.size,
                     extents[loop.getPosition()]);
    } else {
      Value reach = b.apply(dimension.subscript, first);
      reach = b.createOrFold<arith::MaxUIOp>(
          reach, b.apply(dimension.subscript, last));
      fits = compare(arith::CmpIPredicate::ult, reach, dimension.size);
      for (Value extent : extents)
        fits = b.createOrFold<arith::OrIOp>(
            fits, compare(arith::CmpIPredicate::eq, extent, first.front()));
    }
    if (!matchPattern(fits, m_One()))
      cf::AssertOp::create(
          b, stage.op.getLoc(), fits,
          llvm::formatv("sizes disagree: dimension {0} of operand {1} does not "
                        "match the op's other operands",
                        dimension.dim, dimension.operand)
              .str());
  }
  return extents;
}

namespace {

class GroupEmitter {
public:
  explicit GroupEmitter(const Group &group)
      : group(group), b(root().op.getLoc(), root().op.getOperation()) {}

  /// Adds the work op, and pairs each result that escapes with its replacement.
  void emit(SmallVectorImpl<std::pair<Value, Value>> &replacements);

private:
  const Stage &root() const { return group.stages.back(); }
  Value getSharedExtent(unsigned shared) {
    return extents.back()[root().parallelLoops[shared]];
  }
  void collectTensors();
  SmallVector<Span> locateItem(Value item, ValueRange tileCounts);
  Buffer allocateTile(const Stage &stage, const Access &write,
                      ArrayRef<Span> item);

  const Group &group;
  IndexBuilder b;
  /// The trip counts of each stage.
  SmallVector<Values> extents;
  SetVector<Value> inputs, outputs;
  DenseMap<Value, Values> sizes;
};

} // namespace

void GroupEmitter::collectTensors() {
  auto addInput = [&](Value tensor) {
    if (tensor && sizes.try_emplace(tensor).second) {
      sizes[tensor] = getSizes(b, tensor);
      inputs.insert(tensor);
    }
  };
  for (const Stage &stage : group.stages) {
    extents.push_back(checkExtents(b, stage));
    for (const Access &read : stage.reads)
      addInput(read.tensor);
    llvm::for_each(stage.tables, addInput);
    for (Value result : stage.op->getResults()) {
      sizes[result] = getSizes(b, result);
      if (&stage == &root() || group.escapes(result))
        outputs.insert(result);
    }
  }
}

/// The span of each shared loop that `item` covers.
SmallVector<Span> GroupEmitter::locateItem(Value item, ValueRange tileCounts) {
  SmallVector<Span> spans(group.tiles.size());
  for (size_t shared : llvm::reverse(llvm::seq(spans.size()))) {
    Value tile = b.index(group.tiles[shared]), extent = getSharedExtent(shared);
    Value number = b.createOrFold<arith::RemUIOp>(item, tileCounts[shared]);
    item = b.createOrFold<arith::DivUIOp>(item, tileCounts[shared]);
    Value first = b.mul(number, tile);
    std::optional<int64_t> known = getConstantIntValue(extent);
    bool isFull = group.tiles[shared] == 1 ||
                  (known && *known % group.tiles[shared] == 0);
    spans[shared] = {first, isFull ? tile
                                   : b.createOrFold<arith::MinUIOp>(
                                         tile, b.sub(extent, first))};
  }
  return spans;
}

/// Scratch memory for the part of an intermediate that one item makes.
Buffer GroupEmitter::allocateTile(const Stage &stage, const Access &write,
                                  ArrayRef<Span> item) {
  Values tileSizes = sizes[write.tensor];
  Values origin(tileSizes.size(), b.index(0));
  for (auto [loop, tile, span] :
       llvm::zip(stage.parallelLoops, group.tiles, item)) {
    size_t dim = llvm::find(write.subscripts, b.getAffineDimExpr(loop)) -
                 write.subscripts.begin();
    tileSizes[dim] = b.index(tile);
    origin[dim] = span.first;
  }
  auto [shape, dynamic] = decomposeMixedValues(getAsOpFoldResult(tileSizes));
  auto type = MemRefType::get(shape, getElementTypeOrSelf(write.tensor));
  return Buffer(b, ScratchOp::create(b, type, dynamic), tileSizes, origin);
}

void GroupEmitter::emit(
    SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  collectTensors();
  Value items = b.index(1);
  Values tileCounts;
  for (auto [shared, tile] : llvm::enumerate(group.tiles)) {
    Value roundedUp = b.add(getSharedExtent(shared), b.index(tile - 1));
    tileCounts.push_back(
        b.createOrFold<arith::DivUIOp>(roundedUp, b.index(tile)));
    items = b.mul(items, tileCounts.back());
  }
  Values destinations = llvm::map_to_vector(
      outputs, [&](Value output) { return buildEmptyLike(b, output); });
  auto work = WorkOp::create(b, items, inputs.getArrayRef(), destinations);
  work.setSerial(group.serial || isOneInteger(items));
  work.setConstant(group.constant);
  for (const Stage &stage : llvm::reverse(group.stages))
    inheritAttributes(stage.op, work);
  for (auto [output, result] : llvm::zip_equal(outputs, work.getResults()))
    replacements.emplace_back(output, result);

  b.setInsertionPointToStart(work.getBody());
  SmallVector<Span> item = locateItem(work.getItem(), tileCounts);
  BufferMap buffers;
  for (auto [tensor, memref] : llvm::zip_equal(
           llvm::concat<const Value>(inputs, outputs), work.getBuffers()))
    buffers.try_emplace(tensor, b, memref, sizes[tensor]);
  for (const Stage &stage : group.stages)
    for (const Access &write : stage.writes)
      if (!outputs.contains(write.tensor))
        buffers.try_emplace(write.tensor, allocateTile(stage, write, item));

  for (auto [stage, vectorization, counts] :
       llvm::zip_equal(group.stages, group.vectorizations, extents)) {
    SmallVector<Span> tile;
    for (Value count : counts)
      tile.push_back({b.index(0), count});
    for (auto [loop, span] : llvm::zip(stage.parallelLoops, item))
      tile[loop] = span;
    emitStage(b, stage, vectorization, tile, buffers);
  }
}

static void
emitKernels(const Group &group, const model::Gpu &gpu,
            SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  for (const Group &part : splitForGpu(group)) {
    Operation *root = part.stages.back().op;
    IndexBuilder b(root->getLoc(), root);
    auto extents = llvm::map_to_vector(part.stages, [&](const Stage &stage) {
      return checkExtents(b, stage);
    });
    emitForGpu(part, extents, gpu, replacements);
  }
}

/// Gives a slice or pad a copying stage for those users that need it in memory.
/// Bufferisation would make that copy on one thread, an element at a time.
static void copyIfNeeded(Operation *view) {
  SmallVector<OpOperand *> uses;
  for (OpOperand &use : view->getUses()) {
    Operation *user = use.getOwner();
    if (isa<WorkOp, tensor::PadOp, tensor::ExpandShapeOp,
            tensor::CollapseShapeOp>(user) ||
        user->hasTrait<OpTrait::ReturnLike>())
      uses.push_back(&use);
  }
  if (uses.empty())
    return;
  Value source = view->getResult(0);
  IndexBuilder b(view->getLoc(), view->getNextNode());
  int64_t rank = cast<ShapedType>(source.getType()).getRank();
  auto copy = linalg::GenericOp::create(
      b, source.getType(), source, buildEmptyLike(b, source),
      SmallVector<AffineMap>(2, b.getMultiDimIdentityMap(rank)),
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &, Location, ValueRange x) {
        linalg::YieldOp::create(b, x[0]);
      });
  for (OpOperand *use : uses)
    use->set(copy.getResult(0));
}

static void tileBlock(Block &block, const model::Machine &machine) {
  for (Operation &op : llvm::make_early_inc_range(block))
    if (isReadInPlace(&op))
      copyIfNeeded(&op);

  // Stages refer to the original values, so those stay until all are emitted.
  SmallVector<std::pair<Value, Value>> replacements;
  DenseSet<Operation *> replaced;
  std::optional<model::Gpu> gpu = getGpu(block.getParentOp());
  for (const Group &group : planGroups(block, machine)) {
    if (gpu)
      emitKernels(group, *gpu, replacements);
    else
      GroupEmitter(group).emit(replacements);
    for (const Stage &stage : group.stages)
      replaced.insert(stage.op);
  }
  for (auto [original, replacement] : replacements)
    original.replaceAllUsesWith(replacement);
  for (Operation *stage : replaced)
    stage->dropAllReferences();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (replaced.contains(&op) || (!isa<WorkOp>(op) && isOpTriviallyDead(&op)))
      op.erase();
}

namespace {
struct TileResidualPass : braid::impl::BraidTileResidualBase<TileResidualPass> {
  void runOnOperation() override {
    for (Block *block : getFunctionBlocks(getOperation())) {
      FailureOr<model::Machine> machine = getMachine(block->getParentOp());
      if (failed(machine))
        return signalPassFailure();
      tileBlock(*block, *machine);
    }
    eraseDeadConstants(getOperation());
  }
};
} // namespace
