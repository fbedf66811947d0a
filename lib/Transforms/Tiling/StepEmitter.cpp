//===- StepEmitter.cpp - The steps of a nest as ops on blocks -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StepEmitter.h"

#include "braid/Analysis/Masks.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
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
  Type own = getElementTypeOrSelf(analyzed.tensors[*buffer.tensor]);
  return isa<FloatType>(own) &&
                 buffer.elementBytes == analyzed.chain.elementBytes
             ? Type(analyzed.computeType)
             : own;
}

namespace {
struct StepEmitter {
  using Body = function_ref<Value(ValueRange)>;

  void emit(ArrayRef<Step> steps);
  void emit(const Step &step);
  void emitLoop(const Step &step);
  void emitPlace(const Step &step);
  void emitCopy(Value from, Value to, ArrayRef<int64_t> permutation);
  void emitCopy(const Step &step);
  void emitClearPadding(const Step &step);
  void emitSlide(const Step &step);
  void emitProduct(const Step &step);
  void emitMap(const Step &step);
  void emitNormalize(const Step &step);
  void emitMerge(const Step &step);

  linalg::GenericOp generic(ValueRange operands, ArrayRef<AffineMap> maps,
                            Body body);
  linalg::GenericOp generic(ArrayRef<View> inputs, const View &output,
                            Body body, ArrayRef<LoopId> reductions = {});
  void fill(Value block, Value value) {
    linalg::FillOp::create(b, value, block)->setAttr(kProviderName, provider);
  }
  Value constant(double value) {
    return arith::ConstantOp::create(
        b, b.getFloatAttr(analyzed.computeType, value));
  }
  Value convert(Value value, Type type) {
    return convertScalarToDtype(b, b.getLoc(), value, type, false);
  }
  Attribute providerOf(model::StageId stage);

  IndexBuilder &b;
  WorkOp work;
  const AnalyzedChain &analyzed;
  const model::Schedule &schedule;
  const model::Nest &nest;
  ArrayRef<Value> extents;
  Blocks &blocks;
  const model::Chain &chain = analyzed.chain;
  /// The provider of the step being emitted.
  Attribute provider = {};
  /// How far the innermost loop is into its block.
  Value iteration = {};
};
} // namespace

/// A stage goes with the product at or before it, whose own attribute outranks
/// the schedule's.
Attribute StepEmitter::providerOf(model::StageId stage) {
  SmallVector<model::StageId> products = chain.products();
  size_t upTo = llvm::upper_bound(products, stage) - products.begin();
  ChainOp op = analyzed.op;
  size_t product = upTo ? upTo - 1 : 0;
  Attribute chosen = analyzed.stages[products[product]]->getAttr(kProviderName);
  if (!chosen)
    chosen = op.getScheduleAttr().getProducts()[product].getProvider();
  return chosen ? chosen : VectorProviderAttr::get(b.getContext(), 0, 0);
}

/// The last operand is the output, and the loops that it lacks are reductions.
linalg::GenericOp StepEmitter::generic(ValueRange operands,
                                       ArrayRef<AffineMap> maps, Body body) {
  SmallVector<utils::IteratorType> iterators(maps.back().getNumResults(),
                                             utils::IteratorType::parallel);
  iterators.resize(maps.back().getNumDims(), utils::IteratorType::reduction);
  auto op = linalg::GenericOp::create(
      b, operands.drop_back(), operands.take_back(), maps, iterators,
      [&](OpBuilder &, Location, ValueRange elements) {
        linalg::YieldOp::create(b, body(elements));
      });
  op->setAttr(kProviderName, provider);
  return op;
}

/// The op's loops are those of `output`, in its order, then `reductions`.
linalg::GenericOp StepEmitter::generic(ArrayRef<View> inputs,
                                       const View &output, Body body,
                                       ArrayRef<LoopId> reductions) {
  SmallVector<LoopId> loops;
  for (const model::Index &index : output.indices)
    loops.push_back(index.terms.front().loop);
  llvm::append_range(loops, reductions);

  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (const View &view : llvm::concat<const View>(inputs, ArrayRef(output))) {
    SmallVector<AffineExpr> subscripts;
    for (const model::Index &index : view.indices) {
      AffineExpr &sum = subscripts.emplace_back(b.getAffineConstantExpr(0));
      for (auto [dim, loop] : llvm::enumerate(loops))
        sum = sum + b.getAffineDimExpr(dim) * index.stepOf(loop);
    }
    maps.push_back(AffineMap::get(loops.size(), 0, subscripts, b.getContext()));
    operands.push_back(blocks.slice(view));
  }
  return generic(operands, maps, body);
}

void StepEmitter::emitLoop(const Step &step) {
  Value size = blocks.spanOf(step.tile.loop).size;
  b.loop(b.index(0), size, step.tile.size, [&](Value offset) {
    llvm::SaveAndRestore outerLevels(blocks.levels);
    llvm::SaveAndRestore outerIteration(iteration, offset);
    blocks.enter(step.tile, offset);
    if (!step.skipIfMasked)
      return emit(step.body);
    SmallVector<IndexBounds> block;
    for (LoopId loop : chain.stages[*step.skipIfMasked].loops) {
      Span span = blocks.spanOf(loop);
      block.push_back(
          {span.offset, b.sub(b.add(span.offset, span.size), b.index(1))});
    }
    Value masked = buildIsMasked(
        b, cast<SoftmaxOp>(analyzed.stages[*step.skipIfMasked]), block);
    Value yes = arith::ConstantOp::create(b, b.getBoolAttr(true));
    b.branch(b.createOrFold<arith::XOrIOp>(masked, yes),
             [&] { emit(step.body); });
  });
}

void StepEmitter::emitPlace(const Step &step) {
  const model::Buffer &buffer = nest.buffers[step.output.buffer];
  SmallVector<Value> sizes = blocks.dynamicSizes(buffer, work);
  auto type = MemRefType::get(buffer.sizes, getElementType(analyzed, buffer));
  OpBuilder top = OpBuilder::atBlockBegin(work.getBody());
  blocks.bind(step.output.buffer,
              ScratchOp::create(top, b.getLoc(), type, sizes));
  blocks.moveToBlock(step.output.buffer);
}

void StepEmitter::emitCopy(Value from, Value to,
                           ArrayRef<int64_t> permutation) {
  AffineMap identity = b.getMultiDimIdentityMap(permutation.size());
  AffineMap source =
      AffineMap::get(permutation.size(), 0,
                     applyPermutation(identity.getResults(),
                                      invertPermutationVector(permutation)),
                     b.getContext());
  generic({from, to}, {source, identity}, [&](ValueRange elements) {
    return convert(elements[0], elements[1].getType());
  });
}

void StepEmitter::emitCopy(const Step &step) {
  const View &from = step.inputs.front();
  SmallVector<Span> spans = blocks.spansOf(from);
  for (unsigned dim : step.padded)
    spans[dim] = blocks.clip(
        spans[dim], blocks.sizeOf(*nest.buffers[from.buffer].tensor, dim));
  Value source = blocks.slice(from.buffer, spans);
  emitCopy(source,
           blocks.slice(step.output.buffer,
                        applyPermutation(spans, step.permutation)),
           step.permutation);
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
        fill(block, convert(constant(0), getElementTypeOrSelf(block)));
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
  Value kept = b.select(b.equal(iteration, b.index(0)), b.index(0),
                        b.index(step.tile.size));

  // Row by row, since the halo may be longer than the shift.
  SmallVector<Span> spans = blocks.spansOf(step.output);
  b.loop(b.index(0), kept, 1, [&](Value row) {
    spans[dim] = {b.add(window.offset, row), one};
    Value to = blocks.slice(step.output.buffer, spans);
    spans[dim].offset = b.add(spans[dim].offset, shift);
    emitCopy(blocks.slice(step.output.buffer, spans), to,
             llvm::to_vector(llvm::seq<int64_t>(spans.size())));
  });
  Span fresh{b.add(window.offset, kept), b.mapChoices(kept, [&](Value rows) {
               return b.mapChoices(window.size,
                                   [&](Value all) { return b.sub(all, rows); });
             })};
  blocks.levels[loop] = Blocks::Level{blocks.clip(fresh, extents[loop])};
}

void StepEmitter::emitProduct(const Step &step) {
  ArrayRef<LoopId> reductions = chain.stages[step.stage].reductions;
  linalg::GenericOp op = generic(
      step.inputs, step.output,
      [&](ValueRange x) -> Value {
        Value lhs = convert(x[0], x[2].getType());
        Value rhs = convert(x[1], x[2].getType());
        return arith::AddFOp::create(b, x[2],
                                     arith::MulFOp::create(b, lhs, rhs));
      },
      reductions);

  auto position = [&](LoopId loop) {
    ArrayRef<model::Index> parallel = step.output.indices;
    size_t dim =
        llvm::find(parallel, model::Index::of(loop)) - parallel.begin();
    if (dim == parallel.size())
      dim += llvm::find(reductions, loop) - reductions.begin();
    return b.getI64IntegerAttr(dim);
  };
  SmallVector<model::StageId> products = chain.products();
  const model::ProductSchedule &own =
      schedule.products[llvm::find(products, step.stage) - products.begin()];
  op->setAttr(kLanesName, position(own.lanes));
  if (own.rows)
    op->setAttr(kRowsName, position(*own.rows));
  if (step.streamed)
    op->setAttr(kStreamedName, b.getI64IntegerAttr(*step.streamed));
}

void StepEmitter::emitMap(const Step &step) {
  auto stage = cast<linalg::GenericOp>(analyzed.stages[step.stage]);
  ArrayRef<model::Index> layout = step.output.indices;
  SmallVector<Span> spans = blocks.spansOf(step.output);
  generic(step.inputs, step.output, [&](ValueRange elements) {
    // A tile holds a narrow float widened, so narrowing it again is exact.
    IRMapping mapping;
    for (auto [argument, element] :
         llvm::zip(stage.getRegionInputArgs(), elements))
      mapping.map(argument, convert(element, argument.getType()));
    for (Operation &op : stage.getBody()->without_terminator()) {
      auto index = dyn_cast<linalg::IndexOp>(op);
      if (!index) {
        b.clone(op, mapping);
        continue;
      }
      LoopId loop = analyzed.iterators[step.stage][index.getDim()];
      size_t dim = llvm::find(layout, model::Index::of(loop)) - layout.begin();
      mapping.map(index.getResult(),
                  b.add(linalg::IndexOp::create(b, dim), spans[dim].offset));
    }
    Value result = stage.getBody()->getTerminator()->getOperand(0);
    return convert(mapping.lookupOrDefault(result), elements.back().getType());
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
  generic(step.inputs[0], step.inputs[1], [&](ValueRange x) {
    Value none =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[0], zero);
    return b.select(none, ifNoWeight, arith::DivFOp::create(b, one, x[0]));
  });
  generic(step.inputs[1], step.output, [&](ValueRange x) -> Value {
    return arith::MulFOp::create(b, x[1], x[0]);
  });
}

void StepEmitter::emitMerge(const Step &step) {
  if (step.inputs.size() == 1) {
    generic(step.inputs, step.output, [&](ValueRange x) -> Value {
      return arith::AddFOp::create(b, x[1], x[0]);
    });
    return;
  }
  const View &partMax = step.inputs[1], &max = step.inputs[3];
  auto merge = [&](const View &part, const View &total) {
    generic({part, partMax, max}, total, [&](ValueRange x) -> Value {
      Value larger = arith::MaxNumFOp::create(b, x[1], x[2]);
      auto rescaled = [&](Value value, Value itsMax) -> Value {
        Value decay =
            math::ExpOp::create(b, arith::SubFOp::create(b, itsMax, larger));
        return arith::MulFOp::create(b, value, decay);
      };
      Value sofar = rescaled(x[3], x[2]);
      return arith::AddFOp::create(b, sofar, rescaled(x[0], x[1]));
    });
  };
  merge(step.inputs[0], step.output);
  merge(step.inputs[2], step.inputs[4]);
  generic(partMax, max, [&](ValueRange x) -> Value {
    return arith::MaxNumFOp::create(b, x[0], x[1]);
  });
}

void StepEmitter::emit(const Step &step) {
  provider = providerOf(step.stage);
  b.setLoc(analyzed.stages[step.stage]->getLoc());
  switch (step.kind) {
  case Step::Kind::Loop:
    return emitLoop(step);
  case Step::Kind::Place:
    return emitPlace(step);
  case Step::Kind::FillZero:
    return fill(blocks.slice(step.output), constant(0));
  case Step::Kind::FillLowest: {
    // A finite start keeps a block whose keys are all masked from giving
    // exp(-inf - -inf).
    FloatType type = analyzed.computeType;
    Value lowest = arith::ConstantFloatOp::create(
        b, type, APFloat::getLargest(type.getFloatSemantics(), true));
    return fill(blocks.slice(step.output), lowest);
  }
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
    generic(step.inputs, step.output, [&](ValueRange x) -> Value {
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
  for (const Step &step : steps)
    emit(step);
}

void braid::emitSteps(IndexBuilder &b, WorkOp work,
                      const AnalyzedChain &analyzed,
                      const model::Schedule &schedule, const model::Nest &nest,
                      ArrayRef<Value> extents, Blocks &blocks,
                      ArrayRef<Step> steps) {
  StepEmitter{b, work, analyzed, schedule, nest, extents, blocks}.emit(steps);
}
