//===- StepEmitter.cpp - The steps of a nest as micro kernels -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StepEmitter.h"

#include "StageBody.h"
#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/Masks.h"
#include "braid/Dialect/Gpu.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace braid;
using model::LoopId;
using model::Step;
using model::View;

Type braid::getElementType(const AnalyzedChain &analyzed,
                           const model::Buffer &buffer) {
  if (!buffer.tensor)
    return analyzed.computeType;
  return buffer.element == analyzed.chain.tensors[*buffer.tensor].element
             ? getElementTypeOrSelf(analyzed.tensors[*buffer.tensor])
             : Type(analyzed.computeType);
}

SmallVector<LoopId> braid::loopsOf(const View &output) {
  return llvm::map_to_vector(output.indices, [](const model::Index &index) {
    return index.terms.front().loop;
  });
}

/// Leads from `loops`, counted within the block, to the slice of `view`.
AffineMap StepEmitter::mapOf(const View &view, ArrayRef<LoopId> loops) {
  SmallVector<AffineExpr> subscripts;
  for (const model::Index &index : view.indices) {
    AffineExpr &sum = subscripts.emplace_back(b.getAffineConstantExpr(0));
    for (auto [dim, loop] : llvm::enumerate(loops))
      sum = sum + b.getAffineDimExpr(dim) * index.stepOf(loop);
  }
  return AffineMap::get(loops.size(), 0, subscripts, b.getContext());
}

/// `body` is given an index for each of `loops`, and an element of each of
/// `operands`.
void StepEmitter::buildRegion(
    Region &region, size_t loops, ValueRange operands,
    function_ref<SmallVector<Value>(ValueRange, ValueRange)> body) {
  SmallVector<Type> types(loops, b.getIndexType());
  for (Value operand : operands)
    types.push_back(getElementTypeOrSelf(operand));
  OpBuilder::InsertionGuard guard(b);
  ValueRange arguments =
      b.createBlock(&region, {}, types,
                    SmallVector<Location>(types.size(), b.getLoc()))
          ->getArguments();
  YieldOp::create(
      b, body(arguments.take_front(loops), arguments.drop_front(loops)));
}

void StepEmitter::map(ValueRange inputs, ArrayRef<AffineMap> maps, Value output,
                      function_ref<Value(ValueRange, ValueRange)> body) {
  auto op =
      MapOp::create(b, inputs, output, b.getAffineMapArrayAttr(maps), provider);
  auto type = cast<MemRefType>(output.getType());
  buildRegion(op.getRegion(), type.getRank(), inputs,
              [&](ValueRange indices, ValueRange elements) {
                return SmallVector<Value>{convertFloat(
                    b, body(indices, elements), type.getElementType())};
              });
}

void StepEmitter::map(ArrayRef<View> inputs, const View &output,
                      function_ref<Value(ValueRange, ValueRange)> body) {
  Value out = blocks.slice(output);
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (const View &view : inputs) {
    operands.push_back(view == output ? out : blocks.slice(view));
    maps.push_back(mapOf(view, loopsOf(output)));
  }
  map(operands, maps, out, body);
}

void StepEmitter::emitLoop(const Step &step) {
  Value size = blocks.spanOf(step.tile.loop).size;
  Value end = step.atLeastOnce ? b.max(size, b.index(1)) : size;
  b.loop(b.index(0), end, step.tile.size, [&](Value offset) {
    llvm::SaveAndRestore outerLevels(blocks.levels);
    llvm::SaveAndRestore outerLoops(open);
    open.push_back({step.tile, size, offset});
    blocks.enter(step.tile, offset);
    if (!step.skipIfMasked)
      return emit(step.body);
    Value masked =
        buildIsMasked(b, cast<SoftmaxOp>(analyzed.stages[*step.skipIfMasked]),
                      blocks.boundsOf(chain.stages[*step.skipIfMasked].loops));
    Value yes = arith::ConstantOp::create(b, b.getBoolAttr(true));
    b.branch(b.createOrFold<arith::XOrIOp>(masked, yes), [&] {
      if (auto skip = dyn_cast<scf::IfOp>(b.getBlock()->getParentOp());
          skip && getLaunch(work) && !getConstantIntValue(masked))
        skip->setAttr(kSkippableName, b.getUnitAttr());
      emit(step.body);
    });
  });
}

void StepEmitter::emitPlace(const Step &step) {
  const model::Buffer &buffer = nest.buffers[step.output.buffer];
  SmallVector<Value> sizes = blocks.dynamicSizes(buffer, work);
  SmallVector<int64_t, 4> shape = shapeOf(buffer);
  if (buffer.slabs)
    shape.insert(shape.begin(), buffer.scratchSlabs);
  auto type = MemRefType::get(shape, getElementType(analyzed, buffer));
  OpBuilder top = OpBuilder::atBlockBegin(work.getBody());
  blocks.bind(step.output.buffer,
              ScratchOp::create(top, b.getLoc(), type, sizes));
  blocks.moveToBlock(step.output.buffer);
}

/// Cuts dimension `dim` of `block` into `pairs`, and makes `permutation` move
/// the two of each to the end.
static Value splitPairs(IndexBuilder &b, Value block, int64_t dim, Value pairs,
                        SmallVectorImpl<int64_t> &permutation) {
  SmallVector<OpFoldResult> sizes = memref::getMixedSizes(b, b.getLoc(), block);
  sizes[dim] = getAsOpFoldResult(pairs);
  sizes.insert(sizes.begin() + dim + 1, b.getIndexAttr(2));
  SmallVector<ReassociationIndices> groups;
  for (int64_t old : llvm::seq<int64_t>(permutation.size())) {
    groups.push_back({old + (old > dim)});
    permutation[old] += permutation[old] > dim;
  }
  groups[dim].push_back(dim + 1);
  permutation.push_back(dim + 1);
  return memref::ExpandShapeOp::create(b, decomposeMixedValues(sizes).first,
                                       block, groups, sizes);
}

void StepEmitter::emitCopy(const Step &step) {
  const View &from = step.inputs.front();
  SmallVector<Span> spans = blocks.spansOf(from);
  for (unsigned dim : step.padded)
    spans[dim] = blocks.clip(
        spans[dim], blocks.sizeOf(*nest.buffers[from.buffer].tensor, dim));
  Value source = blocks.slice(from.buffer, spans);
  SmallVector<int64_t, 4> permutation = step.permutation;
  Value out =
      blocks.slice(step.output.buffer, applyPermutation(spans, permutation));
  if (std::optional<unsigned> dim = nest.buffers[step.output.buffer].paired)
    source = splitPairs(b, source, permutation[*dim],
                        b.createOrFold<memref::DimOp>(out, *dim), permutation);
  PackOp::create(b, source, out, permutation, provider);
}

void StepEmitter::emitClearPadding(const Step &step) {
  model::TensorId tensor = *nest.buffers[step.output.buffer].tensor;
  SmallVector<Span> spans = blocks.spansOf(step.output);
  for (unsigned padded : step.padded) {
    Span &span =
        spans[llvm::find(step.permutation, padded) - step.permutation.begin()];
    Span whole = span;
    Value zero = b.index(0), end = b.add(whole.offset, whole.size);
    Value before = b.max(b.min(b.sub(zero, whole.offset), whole.size), zero);
    Value after = b.max(
        b.min(b.sub(end, blocks.sizeOf(tensor, padded)), whole.size), zero);
    for (Span border :
         {Span{whole.offset, before}, Span{b.sub(end, after), after}}) {
      span = border;
      b.branch(b.atMost(b.index(1), border.size), [&] {
        Value block = blocks.slice(step.output.buffer, spans);
        fill(block, step.filler ? b.materialize(analyzed.fillers[step.filler])
                                : constant(0));
      });
    }
    span = whole;
  }
}

void StepEmitter::emitSlide(const Step &step) {
  LoopId loop = step.tile.loop;
  const model::Buffer &buffer = nest.buffers[step.output.buffer];
  size_t dim = llvm::find(step.output.indices, model::Index::of(loop)) -
               step.output.indices.begin();
  Span window = blocks.spanOf(buffer.dims[dim]);
  Value shift = b.index(step.shift), one = b.index(1);
  Value kept = b.select(b.equal(open.back().offset, b.index(0)), b.index(0),
                        b.index(step.tile.size));

  // Row by row, since the halo may be longer than the shift.
  SmallVector<Span> spans = blocks.spansOf(step.output);
  b.loop(b.index(0), kept, 1, [&](Value row) {
    spans[dim] = {b.add(window.offset, row), one};
    Value to = blocks.slice(step.output.buffer, spans);
    spans[dim].offset = b.add(spans[dim].offset, shift);
    PackOp::create(b, blocks.slice(step.output.buffer, spans), to,
                   llvm::to_vector(llvm::seq<int64_t>(spans.size())), provider);
  });
  Span fresh{b.add(window.offset, kept), b.mapChoices(kept, [&](Value rows) {
               return b.mapChoices(window.size,
                                   [&](Value all) { return b.sub(all, rows); });
             })};
  blocks.levels[loop] = Blocks::Level{blocks.clip(fresh, extents[loop])};
}

void StepEmitter::emitProduct(const Step &step) {
  Value always = arith::ConstantOp::create(b, b.getBoolAttr(true));
  if (!step.ownLevels)
    return emitGemm(step, step.accumulates, always);
  Value isFirst = always, isLast = always, isOnly = always;
  for (const OpenLoop &loop : ArrayRef(open).take_back(step.ownLevels)) {
    if (!llvm::is_contained(chain.stages[step.stage].reductions,
                            loop.tile.loop))
      continue;
    auto require = [&](Value &all, Value holds) {
      all = b.createOrFold<arith::AndIOp>(holds, all);
    };
    Value tile = b.index(loop.tile.size);
    require(isFirst, b.equal(loop.offset, b.index(0)));
    require(isLast, b.atMost(loop.size, b.add(loop.offset, tile)));
    require(isOnly, b.atMost(loop.size, tile));
  }
  b.branch(
      isFirst, [&] { emitGemm(step, /*accumulates=*/false, isOnly); },
      [&] { emitGemm(step, /*accumulates=*/true, isLast); });
}

/// The epilogue takes effect only if the block `isLast` of its sum.
void StepEmitter::emitGemm(const Step &step, bool accumulates, Value isLast) {
  SmallVector<LoopId> loops = loopsOf(step.output);
  loops.append(chain.stages[step.stage].reductions);
  SmallVector<AffineMap> maps;
  auto operand = [&](const View &view) {
    maps.push_back(mapOf(view, loops));
    return blocks.slice(view);
  };
  Value lhs = operand(step.inputs[0]), rhs = operand(step.inputs[1]);
  Value out = operand(step.output);
  Value scale = step.inputs.size() > 2 ? operand(step.inputs[2]) : Value();
  std::optional<StageBody> epilogue;
  SmallVector<Value> extras;
  if (!step.body.empty() && !matchPattern(isLast, m_Zero()))
    for (const View &view :
         epilogue.emplace(b, analyzed, blocks, step.body.front()).getInputs())
      if (!(view == step.output))
        extras.push_back(operand(view));

  // The innermost loop of the sum then counts pairs, and a further one the two.
  for (unsigned side : {0, 1}) {
    if (!nest.buffers[step.inputs[side].buffer].paired)
      continue;
    AffineExpr depth = b.getAffineDimExpr(loops.size() - 1);
    AffineExpr half = b.getAffineDimExpr(loops.size());
    for (auto [which, map] : llvm::enumerate(maps))
      map = map.replace(depth, which == side ? depth : depth * 2 + half,
                        loops.size() + 1, 0);
    maps[side] = maps[side].insertResult(half, maps[side].getNumResults());
  }

  auto position = [&](std::optional<LoopId> loop) {
    return loop ? b.getI64IntegerAttr(llvm::find(loops, *loop) - loops.begin())
                : IntegerAttr();
  };
  SmallVector<model::StageId> products = chain.products();
  const model::ProductSchedule &own =
      schedule.products[llvm::find(products, step.stage) - products.begin()];
  for (const Step &decoding : step.decoding) {
    emitMap(decoding);
    auto map = cast<MapOp>(*std::prev(b.getInsertionPoint()));
    map.getOutMutable().assign(decoding.output == step.inputs[0] ? lhs : rhs);
    map->setAttr(kOnLoadName, b.getUnitAttr());
  }
  auto gemm = GemmOp::create(
      b, lhs, rhs, out, scale, extras, b.getAffineMapArrayAttr(maps),
      accumulates ? b.getUnitAttr() : UnitAttr(), position(own.lanes),
      position(own.rows),
      step.streamed ? b.getI64IntegerAttr(*step.streamed) : IntegerAttr(),
      provider);
  if (std::optional<ByteSigns> signs =
          getByteSigns(analyzed.stages[step.stage]))
    gemm->setAttr(kUnsignedBytesName, b.getDenseBoolArrayAttr(*signs));
  if (!epilogue)
    return;
  extras.push_back(out);
  buildRegion(
      gemm.getEpilogue(), step.output.indices.size(), extras,
      [&](ValueRange indices, ValueRange given) {
        SmallVector<Value> elements;
        auto next = given.begin();
        for (const View &view : epilogue->getInputs())
          elements.push_back(view == step.output ? given.back() : *next++);
        Value result = convertFloat(
            b, epilogue->emit(indices, elements).front(), analyzed.computeType);
        return SmallVector<Value>{b.select(isLast, result, given.back())};
      });
}

void StepEmitter::emitMap(const Step &step) {
  StageBody body(b, analyzed, blocks, step);
  map(body.getInputs(), step.output,
      [&](ValueRange indices, ValueRange elements) {
        return body.emit(indices, elements).front();
      });
}

void StepEmitter::emitReduce(const Step &step) {
  const model::Stage &stage = chain.stages[step.stage];
  StageBody body(b, analyzed, blocks, step);
  ArrayRef<LoopId> loops = body.getLoops();
  SmallVector<Value> inputs, starts, outs = {blocks.slice(step.output)}, sizes;
  SmallVector<AffineMap> maps;
  for (const View &view : body.getInputs()) {
    inputs.push_back(blocks.slice(view));
    maps.push_back(mapOf(view, loops));
  }
  for (model::BufferId sibling : step.siblings)
    outs.push_back(blocks.slice({sibling, step.output.indices}));
  for (const OperandSource &source :
       ArrayRef(analyzed.sources[step.stage]).take_back(outs.size()))
    starts.push_back(source.input ? blocks.slice(step.inputs[*source.input])
                                  : b.materialize(source.scalar));
  for (LoopId loop : stage.reductions)
    sizes.push_back(blocks.spanOf(loop).size);
  auto op = ReduceOp::create(
      b, inputs, starts, outs, sizes, b.getAffineMapArrayAttr(maps),
      step.lanes
          ? b.getI64IntegerAttr(llvm::find(loops, *step.lanes) - loops.begin())
          : IntegerAttr(),
      provider);
  inputs.append(outs);
  buildRegion(op.getRegion(), loops.size(), inputs,
              [&](ValueRange indices, ValueRange elements) {
                return body.emit(indices, elements.drop_back(outs.size()),
                                 elements.take_back(outs.size()));
              });
}

void StepEmitter::emitNormalize(const Step &step) {
  // A sum of no terms stays zero. So does a masked row, if the source says so.
  auto softmax = cast<SoftmaxOp>(analyzed.stages[step.stage]);
  Value zero = constant(0), one = constant(1);
  Value length = extents[chain.stages[step.stage].reductions.front()];
  Value ifNoWeight =
      softmax.getZeroMaskedRows()
          ? zero
          : b.select(b.equal(length, b.index(0)), zero, constant(NAN));
  update(step.inputs[0], step.inputs[1], [&](ValueRange x) {
    Value none =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0], zero);
    return b.select(none, ifNoWeight, arith::DivFOp::create(b, one, x[0]));
  });
  update({step.inputs[1], step.output}, step.output,
         [&](ValueRange x) -> Value {
           return arith::MulFOp::create(b, x[1], x[0]);
         });
}

void StepEmitter::emitMerge(const Step &step) {
  if (step.inputs.size() == 1) {
    update({step.inputs[0], step.output}, step.output,
           [&](ValueRange x) -> Value {
             if (x[0].getType().isInteger())
               return arith::AddIOp::create(b, x[1], x[0]);
             return arith::AddFOp::create(b, x[1], x[0]);
           });
    return;
  }
  const View &partMax = step.inputs[1], &max = step.inputs[3];
  auto merge = [&](const View &part, const View &total) {
    update({part, partMax, max, total}, total, [&](ValueRange x) -> Value {
      Value larger = arith::MaxNumFOp::create(b, x[1], x[2]);
      auto rescaled = [&](Value value, Value itsMax) -> Value {
        Value below = arith::SubFOp::create(b, itsMax, larger);
        for (const model::Access &input : chain.stages[step.stage].inputs)
          if (std::optional<model::StageId> id =
                  chain.tensors[input.tensor].producer;
              id && scales.contains(*id))
            below = arith::MulFOp::create(b, below, constant(scales[*id]));
        return arith::MulFOp::create(b, value, math::ExpOp::create(b, below));
      };
      Value sofar = rescaled(x[3], x[2]);
      return arith::AddFOp::create(b, sofar, rescaled(x[0], x[1]));
    });
  };
  merge(step.inputs[0], step.output);
  merge(step.inputs[2], step.inputs[4]);
  update({partMax, max}, max, [&](ValueRange x) -> Value {
    return arith::MaxNumFOp::create(b, x[0], x[1]);
  });
}

Value StepEmitter::lowest() {
  auto type = cast<FloatType>(analyzed.computeType);
  return arith::ConstantFloatOp::create(
      b, type, APFloat::getLargest(type.getFloatSemantics(), true));
}

void StepEmitter::emitStep(const Step &step) {
  switch (step.kind) {
  case Step::Kind::Loop:
    return emitLoop(step);
  case Step::Kind::Place:
    return emitPlace(step);
  case Step::Kind::FillZero:
    return fill(blocks.slice(step.output), constant(0));
  case Step::Kind::FillLowest:
    return fill(blocks.slice(step.output), lowest());
  case Step::Kind::ClearTail:
    llvm_unreachable("only a GPU multiplies whole buffers");
  case Step::Kind::Copy:
    return emitCopy(step);
  case Step::Kind::ClearPadding:
    return emitClearPadding(step);
  case Step::Kind::Slide:
    return emitSlide(step);
  case Step::Kind::Product:
    return emitProduct(step);
  case Step::Kind::Map:
    return emitMap(step);
  case Step::Kind::Reduce:
    return emitReduce(step);
  case Step::Kind::Softmax: {
    SmallVector<Value> state = llvm::map_to_vector(
        step.inputs, [&](const View &view) { return blocks.slice(view); });
    ArrayRef<model::Index> layout = step.output.indices;
    auto row = model::Index::of(chain.stages[step.stage].reductions.front());
    SoftmaxStepOp::create(b, blocks.slice(step.output), state[0], state[1],
                          state[2], llvm::find(layout, row) - layout.begin(),
                          provider);
    return;
  }
  case Step::Kind::Rescale:
    update({step.inputs[0], step.output}, step.output,
           [&](ValueRange x) -> Value {
             return arith::MulFOp::create(b, x[1], x[0]);
           });
    return;
  case Step::Kind::Normalize:
    return emitNormalize(step);
  case Step::Kind::Merge:
    return emitMerge(step);
  }
}

void StepEmitter::emit(ArrayRef<Step> steps) {
  for (const Step &step : steps) {
    provider = analyzed.providers[step.stage];
    b.setLoc(analyzed.stages[step.stage]->getLoc());
    emitStep(step);
  }
}
