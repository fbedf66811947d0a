//===- GpuSteps.cpp - The steps of a nest on a GPU ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The steps are those of a CPU, but a tile has a fixed size: a fetch fills all
// of it, with zeros past the end of its operand, and a product takes all of it.
//
//===----------------------------------------------------------------------===//

#include "GpuItems.h"
#include "Scores.h"
#include "StageBody.h"
#include "StepEmitter.h"

#include "braid/Dialect/Gpu.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace braid;
using model::Buffer;
using model::LoopId;
using model::Step;
using model::View;
using Space = model::Residence::Space;

namespace {
class GpuStepEmitter : public StepEmitter {
public:
  using StepEmitter::StepEmitter;
  void emitPhase(const model::Phase &phase);

private:
  void emitStep(const Step &step) override;
  void emitTile(const Step &step);
  SmallVector<int64_t> findOverhangs(const View &tile, const View &memory,
                                     SmallVectorImpl<int64_t> &padded);
  void emitFetch(const Step &step);
  void emitStore(const Step &step);
  void emitPack(const Step &step);
  void fillTail(const View &view, unsigned dim, double value);
  void emitWholeProduct(const Step &step);
  void emitMapBypassing(const Step &step, const Bypasses &selects);
  void emitMaskedMap(const Step &step);
  void emitWholeSoftmax(const Step &step);
  void unlessEmpty(const View &view, function_ref<void()> body);

  const Buffer &bufferOf(const View &view) const {
    return nest.buffers[view.buffer];
  }
  bool isScratch(const View &view) const {
    return bufferOf(view).kind == Buffer::Kind::Scratch;
  }
  Value whole(const View &view) { return blocks.whole(view.buffer); }

  model::ThreadBlock block;
  Bypasses bypassed;
};
} // namespace

void GpuStepEmitter::emitTile(const Step &step) {
  const Buffer &buffer = bufferOf(step.output);
  const model::Residence &own = buffer.residence;
  Attribute space;
  if (own.inRegisters())
    space = FragmentAttr::get(b.getContext(), block.rowWarps, block.columnWarps,
                              own.space == Space::Matrix ? Holding::Matrix
                              : own.space == Space::Rows ? Holding::Rows
                                                         : Holding::RowSums);
  else
    space = SharedAttr::get(b.getContext(), own.pitch, own.swizzle,
                            own.swizzle ? own.rows : 0);
  // Weights in f32 may be rounded to the type of the other factor.
  Type element = getElementType(analyzed, buffer);
  if (buffer.element.isFloat() && buffer.element.bits == 16)
    element = buffer.element.kind == model::Element::Kind::BFloat
                  ? Type(b.getBF16Type())
                  : b.getF16Type();
  OpBuilder top = OpBuilder::atBlockBegin(work.getBody());
  blocks.bind(
      step.output.buffer,
      ScratchOp::create(top, b.getLoc(),
                        MemRefType::get(buffer.sizes, element,
                                        MemRefLayoutAttrInterface(), space),
                        ValueRange()));
  blocks.moveToBlock(step.output.buffer);
}

/// The dimensions of `tile` that may reach past the end of the buffer of
/// `memory`, and those of them that may begin before it.
SmallVector<int64_t>
GpuStepEmitter::findOverhangs(const View &tile, const View &memory,
                              SmallVectorImpl<int64_t> &padded) {
  const Buffer &buffer = bufferOf(tile);
  SmallVector<int64_t> overhangs;
  for (auto [dim, index] : llvm::enumerate(tile.indices)) {
    int64_t step =
        buffer.residence.steps.empty() ? 1 : buffer.residence.steps[dim];
    size_t own = llvm::find(memory.indices, index) - memory.indices.begin();
    int64_t size = bufferOf(memory).sizes[own];
    // The greatest subscript of the last block.
    int64_t last = index.offset + (buffer.sizes[dim] - 1) * step;
    bool isKnown = size != model::kDynamic;
    for (model::Index::Term term : index.terms) {
      const model::Loop &loop = chain.loops[term.loop];
      const std::optional<Blocks::Level> &level = blocks.levels[term.loop];
      isKnown &= !loop.window && loop.extent != model::kDynamic;
      if (isKnown && level)
        last += (loop.extent - 1) / level->tile * level->tile * term.step;
    }
    // A tile of one is never empty.
    bool isSingle = buffer.sizes[dim] == 1 && index.asLoop() &&
                    !chain.loops[*index.asLoop()].window &&
                    chain.loops[*index.asLoop()].extent == size &&
                    size == model::kDynamic;
    if (index.offset < 0)
      padded.push_back(dim);
    if (index.offset < 0 || !(isSingle || (isKnown && last < size)))
      overhangs.push_back(dim);
  }
  return overhangs;
}

void GpuStepEmitter::emitFetch(const Step &step) {
  const View &from = step.inputs[0];
  const model::Residence &own = bufferOf(step.output).residence;
  SmallVector<int64_t> padded,
      overhangs = findOverhangs(step.output, from, padded);
  for (auto [dim, source] : llvm::enumerate(step.permutation))
    if (llvm::is_contained(step.padded, source) &&
        !llvm::is_contained(overhangs, dim))
      overhangs.insert(llvm::upper_bound(overhangs, int64_t(dim)), dim);
  auto offsets = llvm::map_to_vector(blocks.spansOf(from),
                                     [](Span span) { return span.offset; });
  bool hasSteps =
      llvm::any_of(own.steps, [](int64_t each) { return each > 1; });
  FetchOp::create(b, whole(from), whole(step.output), /*barrier=*/Value(),
                  offsets, step.permutation, overhangs, provider, padded,
                  hasSteps ? ArrayRef(own.steps) : ArrayRef<int64_t>(),
                  own.ring, own.multicast);
}

void GpuStepEmitter::emitStore(const Step &step) {
  const View &tile = step.inputs[0];
  const Buffer &target = bufferOf(step.output);
  SmallVector<int64_t> padded,
      overhangs = findOverhangs(tile, step.output, padded);
  auto offsets = llvm::map_to_vector(blocks.spansOf(step.output),
                                     [](Span span) { return span.offset; });
  Value memory = whole(step.output);
  if (target.slabs)
    memory = blocks.slice(
        step.output.buffer,
        llvm::map_to_vector(loopsOf(step.output), [&](LoopId loop) {
          return Span{b.index(0), extents[loop]};
        }));
  StoreOp::create(b, whole(tile), memory, /*staging=*/Value(), offsets,
                  invertPermutationVector(step.permutation), overhangs,
                  provider);
}

/// Only a window that lies wholly in the padding makes a block empty.
void GpuStepEmitter::unlessEmpty(const View &view, function_ref<void()> body) {
  Value least = b.index(1);
  for (const model::Index &index : view.indices)
    if (index.asLoop() && chain.loops[*index.asLoop()].window)
      least = b.min(least, blocks.spanOf(index).size);
  b.branch(b.atMost(b.index(1), least), body);
}

void GpuStepEmitter::emitPack(const Step &step) {
  const View &from = step.inputs[0];
  bool fromRegisters = bufferOf(from).residence.inRegisters();
  if (!isScratch(from) && bufferOf(step.output).residence.ring)
    return emitFetch(step);
  if (fromRegisters && !isScratch(step.output))
    return emitStore(step);
  SmallVector<Span> spans = blocks.spansOf(from);
  if (step.takesTail)
    spans.back().size = b.index(bufferOf(from).sizes.back());
  unlessEmpty(from, [&] {
    PackOp::create(b, blocks.slice(from.buffer, spans),
                   blocks.slice(step.output.buffer,
                                applyPermutation(spans, step.permutation)),
                   step.permutation, provider);
  });
}

/// Sets what the block of `view` leaves of its buffer along `dim`.
void GpuStepEmitter::fillTail(const View &view, unsigned dim, double value) {
  const Buffer &buffer = bufferOf(view);
  SmallVector<Span> spans = blocks.spansOf(view);
  Value used = spans[dim].size, end = b.add(spans[dim].offset, used);
  for (auto [span, size] : llvm::zip_equal(spans, buffer.sizes))
    span.size = b.index(size);
  b.branch(b.atMost(used, b.index(buffer.sizes[dim] - 1)), [&] {
    spans[dim] = {end, b.sub(spans[dim].size, used)};
    fill(blocks.slice(view.buffer, spans), constant(value));
  });
}

void GpuStepEmitter::emitWholeProduct(const Step &step) {
  SmallVector<LoopId> loops = loopsOf(step.output);
  loops.append(chain.stages[step.stage].reductions);
  SmallVector<AffineMap> maps;
  for (const View &view : {step.inputs[0], step.inputs[1], step.output}) {
    View own = view;
    // A loop whose step the tile has skipped has one trip.
    for (auto [index, every] :
         llvm::zip(own.indices, bufferOf(view).residence.steps))
      for (model::Index::Term &term : index.terms)
        term.step = term.step % every ? 0 : term.step / every;
    maps.push_back(mapOf(own, loops));
  }
  GemmOp::create(
      b, whole(step.inputs[0]), whole(step.inputs[1]), whole(step.output),
      /*scale=*/Value(), /*extras=*/ValueRange(), b.getAffineMapArrayAttr(maps),
      step.accumulates ? b.getUnitAttr() : UnitAttr(),
      b.getI64IntegerAttr(step.output.indices.size() - 1),
      /*rows=*/IntegerAttr(), /*streamed=*/IntegerAttr(), provider);
}

void GpuStepEmitter::emitMapBypassing(const Step &step,
                                      const Bypasses &selects) {
  StageBody body(b, analyzed, blocks, step);
  body.isNarrow = !schedule.products.empty();
  body.bypassed = bypassed;
  body.bypassed.insert_range(selects);
  map(body.getInputs(), step.output,
      [&](ValueRange indices, ValueRange elements) {
        Value result = body.emit(indices, elements).front();
        auto rounding = result.getDefiningOp<arith::TruncFOp>();
        return step.roundsLater && rounding && !rounding.getRoundingmode() &&
                       rounding.getIn().getType() ==
                           getElementTypeOrSelf(whole(step.output))
                   ? rounding.getIn()
                   : result;
      });
}

/// Most blocks of a softmax's scores lie where its masks cannot bite.
void GpuStepEmitter::emitMaskedMap(const Step &step) {
  Bypasses selects;
  Value isUnmasked;
  if (llvm::any_of(ArrayRef(chain.stages).drop_front(step.stage),
                   [](const model::Stage &stage) {
                     return stage.kind == model::Stage::Kind::Softmax;
                   }))
    isUnmasked = buildIsUnmasked(b, analyzed, step.stage, blocks, selects);
  if (!isUnmasked)
    return emitMapBypassing(step, Bypasses());
  b.branch(
      isUnmasked, [&] { emitMapBypassing(step, selects); },
      [&] { emitMapBypassing(step, Bypasses()); });
}

void GpuStepEmitter::emitWholeSoftmax(const Step &step) {
  unsigned last = step.output.indices.size() - 1;
  fillTail(step.output, last, -std::numeric_limits<double>::infinity());
  auto op = SoftmaxStepOp::create(b, whole(step.output), whole(step.inputs[0]),
                                  whole(step.inputs[1]), whole(step.inputs[2]),
                                  last, provider);
  if (scales.contains(step.stage))
    op->setAttr(SoftmaxStepOp::kScaleName,
                b.getF64FloatAttr(scales[step.stage]));
}

void GpuStepEmitter::emitStep(const Step &step) {
  switch (step.kind) {
  case Step::Kind::Place:
    return emitTile(step);
  case Step::Kind::FillZero:
    return fill(whole(step.output), constant(0));
  case Step::Kind::FillLowest:
    return fill(whole(step.output), lowest());
  case Step::Kind::Copy:
    return emitPack(step);
  case Step::Kind::ClearTail:
    for (unsigned dim : step.padded)
      fillTail(step.output, dim, 0);
    return;
  case Step::Kind::Product:
    return emitWholeProduct(step);
  case Step::Kind::Map:
    return unlessEmpty(step.output, [&] { emitMaskedMap(step); });
  case Step::Kind::Reduce:
    return unlessEmpty(step.output, [&] { emitReduce(step); });
  case Step::Kind::Softmax:
    return emitWholeSoftmax(step);
  default:
    return StepEmitter::emitStep(step);
  }
}

void GpuStepEmitter::emitPhase(const model::Phase &phase) {
  block = phase.block;
  // Weights that are rounded to 16 bits hide the change in their last places.
  for (const Buffer &buffer : nest.buffers) {
    if (!buffer.residence.isFactor || buffer.element.bits != 16)
      continue;
    std::optional<model::StageId> id = chain.tensors[*buffer.tensor].producer;
    if (id && chain.stages[*id].kind == model::Stage::Kind::Softmax)
      scales[*id] = bypassScale(analyzed, *id, bypassed).value_or(1);
  }
  emit(phase.steps);
}

void braid::emitGpuSteps(IndexBuilder &b, WorkOp work,
                         const AnalyzedChain &analyzed,
                         const model::Schedule &schedule,
                         const model::Nest &nest, ArrayRef<Value> extents,
                         Blocks &blocks, const model::Phase &phase) {
  GpuStepEmitter(b, work, analyzed, schedule, nest, extents, blocks)
      .emitPhase(phase);
}
