//===- TileChain.cpp - Carries out a schedule -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Tiling/TileChain.h"

#include "GpuItems.h"
#include "StepEmitter.h"
#include "braid/Analysis/Describe.h"
#include "braid/Analysis/Extents.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Tiling/Passes.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDTILE
#include "braid/Transforms/Tiling/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using model::Buffer;
using model::BufferId;

namespace {
/// The buffers other than scratch that a phase touches.
struct PhaseOperands {
  PhaseOperands(const model::Nest &nest, ArrayRef<model::Step> steps) {
    collect(nest, steps);
    read.set_subtract(written);
  }
  void collect(const model::Nest &nest, ArrayRef<model::Step> steps) {
    auto isShared = [&](const model::View &view) {
      return nest.buffers[view.buffer].kind != Buffer::Kind::Scratch;
    };
    for (const model::Step &step : steps) {
      collect(nest, step.body);
      collect(nest, step.decoding);
      for (const model::View &input : step.inputs)
        if (isShared(input))
          read.insert(input.buffer);
      if (step.kind != model::Step::Kind::Loop && isShared(step.output))
        written.insert(step.output.buffer);
      written.insert_range(step.siblings);
    }
  }
  llvm::SetVector<BufferId> read, written;
};
} // namespace

/// Repeats on `buffer` the views that lead from `whole` to `value`.
static Value buildView(IndexBuilder &b, Value value, Value whole,
                       Value buffer) {
  if (value == whole)
    return buffer;
  Value source =
      buildView(b, value.getDefiningOp()->getOperand(0), whole, buffer);
  ArrayRef<int64_t> shape = cast<ShapedType>(value.getType()).getShape();
  if (auto expand = value.getDefiningOp<tensor::ExpandShapeOp>())
    return memref::ExpandShapeOp::create(b, shape, source,
                                         expand.getReassociationIndices(),
                                         expand.getMixedOutputShape());
  auto slice = value.getDefiningOp<tensor::ExtractSliceOp>();
  MemRefType type = memref::SubViewOp::inferRankReducedResultType(
      shape, cast<MemRefType>(source.getType()), slice.getMixedOffsets(),
      slice.getMixedSizes(), slice.getMixedStrides());
  return memref::SubViewOp::create(b, type, source, slice.getMixedOffsets(),
                                   slice.getMixedSizes(),
                                   slice.getMixedStrides());
}

/// The empty tensor that the branches around `result` share for it, if any.
static Value findSharedDestination(Value result) {
  if (!result.hasOneUse())
    return nullptr;
  auto use =
      dyn_cast<bufferization::MaterializeInDestinationOp>(*result.user_begin());
  auto empty = use ? use.getDest().getDefiningOp<tensor::EmptyOp>() : nullptr;
  return empty && empty.getType() == result.getType() &&
                 empty->getParentRegion()->isProperAncestor(
                     result.getParentRegion())
             ? empty.getResult()
             : Value();
}

/// An empty tensor for a result of the chain or a temporary.
static Value buildEmpty(IndexBuilder &b, const AnalyzedChain &analyzed,
                        const Buffer &buffer, ArrayRef<Value> extents,
                        Blocks &blocks) {
  SmallVector<int64_t, 4> shape = shapeOf(buffer);
  SmallVector<Value> sizes;
  if (buffer.kind == Buffer::Kind::External) {
    const model::Chain &chain = analyzed.chain;
    if (Value shared = findSharedDestination(analyzed.op->getResult(
            llvm::find(chain.results, *buffer.tensor) - chain.results.begin())))
      return shared;
    ArrayRef<model::LoopId> loops =
        chain.stages[*chain.tensors[*buffer.tensor].producer].loops;
    for (auto [size, loop] : llvm::zip_equal(shape, loops))
      if (ShapedType::isDynamic(size))
        sizes.push_back(extents[loop]);
  } else {
    sizes = blocks.dynamicSizes(buffer, /*work=*/nullptr);
  }
  if (buffer.slabs) {
    Value slabs = b.ceilDiv(extents[buffer.slabs->loop], buffer.slabs->size);
    std::optional<int64_t> known = getConstantIntValue(slabs);
    shape.insert(shape.begin(), known.value_or(ShapedType::kDynamic));
    if (!known)
      sizes.insert(sizes.begin(), slabs);
  }
  return tensor::EmptyOp::create(b, shape, getElementType(analyzed, buffer),
                                 sizes);
}

LogicalResult braid::tileChain(RewriterBase &rewriter, ChainOp op,
                               const model::Machine &machine) {
  llvm::Expected<AnalyzedChain> analyzed = analyzeChain(op);
  if (!analyzed)
    return emitError(op.getLoc(), "this chain cannot take a schedule: ")
           << toString(analyzed.takeError());
  auto scheduled = getSchedule(*analyzed, machine);
  if (failed(scheduled))
    return failure();
  const model::Schedule &schedule = scheduled->first;
  const model::Nest &nest = scheduled->second;

  IndexBuilder b(op.getLoc(), rewriter);
  b.setInsertionPoint(op);
  SmallVector<Value> extents = buildExtents(b, *analyzed);
  bool hasProduct = analyzed->chain.has(model::Stage::Kind::Product);
  bool isConstant = ConstantAnalysis().isConstant(op.getOperation());

  // The tensor that each buffer other than scratch currently is.
  SmallVector<Value> tensors(nest.buffers.size());
  for (auto [buffer, tensor] : llvm::zip_equal(nest.buffers, tensors))
    if (buffer.kind == Buffer::Kind::External)
      tensor = analyzed->tensors[*buffer.tensor];

  for (const model::Phase &phase : nest.phases) {
    // 1. Create the work op.
    b.setInsertionPoint(op);
    b.setLoc(op.getLoc());
    Blocks blocks(b, analyzed->chain, nest, extents);
    PhaseOperands operands(nest, phase.steps);
    SmallVector<Value> inputs, outputs, counts;
    for (BufferId id : operands.read)
      inputs.push_back(getSlicedTensor(tensors[id], /*contiguous=*/hasProduct));
    for (BufferId id : operands.written)
      outputs.push_back(
          buildEmpty(b, *analyzed, nest.buffers[id], extents, blocks));
    Value items = b.index(1);
    for (model::Tile tile : phase.parallel) {
      Value count = b.ceilDiv(extents[tile.loop], tile.size);
      items = b.mul(items, count);
      // A division by zero must not exist even where no item reaches it.
      counts.push_back(b.max(count, b.index(1)));
    }
    auto work = WorkOp::create(b, items, inputs, outputs);
    if (machine.gpu) {
      addLaunch(b, work, *analyzed, schedule, phase, extents);
    } else {
      work.setSerial(schedule.serial || phase.parallel.empty());
      work.setConstant(isConstant ||
                       (phase.constant && getConstantIntValue(items)));
    }
    inheritAttributes(op, work);
    for (Operation *stage : llvm::reverse(analyzed->stages))
      inheritAttributes(stage, work);

    // 2. Find the item's block.
    b.setInsertionPointToStart(work.getBody());
    ValueRange buffers = work.getBuffers();
    for (auto [id, whole, buffer] : llvm::zip(operands.read, inputs, buffers))
      blocks.bind(id, buildView(b, tensors[id], whole, buffer));
    for (auto [id, buffer, result] :
         llvm::zip_equal(operands.written, buffers.take_back(outputs.size()),
                         work.getResults())) {
      blocks.bind(id, buffer);
      tensors[id] = result;
    }
    SmallVector<Value> positions = machine.gpu
                                       ? locateBlock(b, work, phase, counts)
                                       : SmallVector<Value>();
    Value item = work.getItem();
    for (size_t level : llvm::reverse(llvm::seq(counts.size()))) {
      model::Tile tile = phase.parallel[level];
      Value position = machine.gpu ? positions[level]
                       : level     ? b.rem(item, counts[level])
                                   : item;
      blocks.enter(tile, b.mul(position, b.index(tile.size)));
      item = b.div(item, counts[level]);
    }

    // 3. Compute it.
    if (machine.gpu)
      emitGpuSteps(b, work, *analyzed, schedule, nest, extents, blocks, phase);
    else
      StepEmitter(b, work, *analyzed, schedule, nest, extents, blocks)
          .emit(phase.steps);
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, work);
    if (!machine.gpu)
      noteKernel(work,
                 llvm::to_vector(llvm::concat<const BufferId>(
                     operands.read, operands.written)),
                 *analyzed, schedule, nest, &phase - nest.phases.data(),
                 machine);
  }

  rewriter.replaceOp(
      op, llvm::map_to_vector(analyzed->chain.results, [&](model::TensorId id) {
        auto buffer = llvm::find_if(nest.buffers, [&](const Buffer &buffer) {
          return buffer.kind == Buffer::Kind::External && buffer.tensor == id;
        });
        return tensors[buffer - nest.buffers.begin()];
      }));
  return success();
}

namespace {
struct TilePass : braid::impl::BraidTileBase<TilePass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    WalkResult result = getOperation()->walk([&](ChainOp chain) -> WalkResult {
      if (!chain.getScheduleAttr())
        return success();
      FailureOr<model::Machine> machine = getMachine(chain);
      return failed(machine) ? failure() : tileChain(rewriter, chain, *machine);
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    // The fills of the intermediates are now unused.
    (void)runRegionDCE(rewriter, getOperation()->getRegions());
  }
};
} // namespace
