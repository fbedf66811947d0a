//===- StageEmitter.cpp - Vector loops for one tile of a stage ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// One loop runs across the lanes of a vector, as whole vectors and one masked
// tail. The body is copied op by op; a value stays scalar for as long as it is
// the same in all lanes.
//
// Upstream's linalg vectoriser takes neither windows, nor pads, nor the
// assertions that frontends put beside a gather, and it reduces across lanes at
// every step of a tiled reduction.
//
//===----------------------------------------------------------------------===//

#include "StageEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid::residual;

namespace {

using Values = SmallVector<Value>;

/// Copies a stage's body for one step of the lanes.
class BodyEmitter {
public:
  BodyEmitter(IndexBuilder &b, const BufferMap &buffers, ValueRange loops,
              const Lanes &lanes)
      : b(b), buffers(buffers), loops(loops), lanes(lanes) {}

  /// Returns what `body` yields, given a value for each argument that it uses.
  Values emit(Block &body, ArrayRef<Value> arguments) {
    for (auto [argument, value] :
         llvm::zip_equal(body.getArguments(), arguments))
      if (value)
        copies.map(argument, value);
    for (Operation &op : body.without_terminator())
      emit(&op);
    return llvm::map_to_vector(body.getTerminator()->getOperands(),
                               [&](Value value) { return get(value); });
  }

private:
  void emit(Operation *op);
  void emitExtract(tensor::ExtractOp extract);
  void emitAssert(cf::AssertOp assertion);
  void emitVectorOp(Operation *op);
  bool staysConsecutive(Operation *op);

  bool isVector(Value value) {
    return isa<VectorType>(copies.lookupOrDefault(value).getType());
  }
  bool varies(Value value) {
    return isVector(value) || consecutive.contains(value);
  }
  /// The copy of `value`: a vector if it varies, otherwise a scalar.
  Value get(Value value) {
    Value copy = copies.lookupOrDefault(value);
    if (!consecutive.contains(value))
      return copy;
    return b.ramp(copy, b.value(b.getOneAttr(copy.getType())), lanes.width);
  }
  /// `value` in the lanes that exist and 1 in the others.
  Value withOnesInTail(Value value) {
    if (!lanes.count)
      return value;
    Value mask = lanes.getMask(b);
    return arith::SelectOp::create(b, mask, value,
                                   b.value(b.getOneAttr(value.getType())));
  }

  IndexBuilder &b;
  const BufferMap &buffers;
  ValueRange loops;
  Lanes lanes;
  IRMapping copies;
  /// Values that count up by one from lane to lane. Their copy is the first
  /// lane's, so that a table indexed by one is loaded rather than gathered.
  DenseSet<Value> consecutive;
};

class StageEmitter {
public:
  StageEmitter(IndexBuilder &b, const Stage &stage, Vectorization vectorization,
               ArrayRef<Span> tile, const BufferMap &buffers)
      : b(b), stage(stage), vectorization(vectorization), tile(tile),
        buffers(buffers) {
    for (const Span &span : tile)
      loops.push_back(span.first);
  }

  void emit() {
    emitLoops(withLanesInnermost(stage.parallelLoops), {}, [&](ValueRange) {
      for (auto [write, value] : llvm::zip_equal(stage.writes, emitResults()))
        buffers.at(write.tensor).write(b, write, loops, lanes, value);
      return Values();
    });
  }

private:
  using Body = function_ref<Values(ValueRange carried)>;

  SmallVector<unsigned> withLanesInnermost(SmallVector<unsigned> order) {
    if (unsigned *found = llvm::find(order, vectorization.loop);
        found != order.end() && isVectorized(*found))
      std::rotate(found, found + 1, order.end());
    return order;
  }
  bool isVectorized(unsigned loop) {
    return vectorization.width > 1 && loop == vectorization.loop &&
           !isOneInteger(tile[loop].count);
  }

  Values emitLoop(unsigned loop, Value count, int64_t step, ValueRange carried,
                  Body body);
  Values emitVectorLoop(unsigned loop, ValueRange carried, Body body);
  Values emitLoops(ArrayRef<unsigned> order, ValueRange carried, Body body);
  Values read(ArrayRef<Access> accesses);
  Values emitIteration(ArrayRef<Value> initial);
  Values emitResults();
  Values emitReductionAcrossLanes(ValueRange initial);

  IndexBuilder &b;
  const Stage &stage;
  Vectorization vectorization;
  ArrayRef<Span> tile;
  const BufferMap &buffers;

  /// The iteration at the insertion point.
  Values loops;
  Lanes lanes;
};

} // namespace

bool BodyEmitter::staysConsecutive(Operation *op) {
  if (isa<arith::IndexCastOp>(op))
    return consecutive.contains(op->getOperand(0)) &&
           (op->getResult(0).getType().isIndex() ||
            op->getResult(0).getType().isInteger(64));
  if (!isa<arith::AddIOp, arith::SubIOp>(op))
    return false;
  Value left = op->getOperand(0), right = op->getOperand(1);
  if (isa<arith::AddIOp>(op) && !varies(left))
    std::swap(left, right);
  return consecutive.contains(left) && !varies(right);
}

void BodyEmitter::emitExtract(tensor::ExtractOp extract) {
  ValueRange indices = extract.getIndices();
  bool isRun = !indices.empty() && consecutive.contains(indices.back()) &&
               llvm::none_of(indices.drop_back(),
                             [&](Value index) { return varies(index); });
  Values positions = llvm::map_to_vector(indices, [&](Value index) {
    return isRun ? copies.lookupOrDefault(index) : get(index);
  });
  copies.map(
      extract.getResult(),
      buffers.at(extract.getTensor()).lookUp(b, positions, isRun, lanes));
}

void BodyEmitter::emitAssert(cf::AssertOp assertion) {
  Value holds = vector::ReductionOp::create(
      b, vector::CombiningKind::AND, withOnesInTail(get(assertion.getArg())));
  cf::AssertOp::create(b, holds, assertion.getMsg());
}

void BodyEmitter::emitVectorOp(Operation *op) {
  Values operands;
  for (Value operand : op->getOperands())
    operands.push_back(b.splat(get(operand), lanes.width));
  // Lanes past the end hold zeros, which an integer division would trap on.
  if (isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
          arith::CeilDivSIOp, arith::CeilDivUIOp, arith::FloorDivSIOp>(op))
    operands[1] = withOnesInTail(operands[1]);
  Operation *copy = b.clone(*op, copies);
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(VectorType::get(lanes.width, result.getType()));
}

void BodyEmitter::emit(Operation *op) {
  if (auto index = dyn_cast<linalg::IndexOp>(op)) {
    copies.map(index.getResult(), loops[index.getDim()]);
    if (lanes.width > 1 && index.getDim() == lanes.loop)
      consecutive.insert(index);
  } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    emitExtract(extract);
  } else if (llvm::none_of(op->getOperands(),
                           [&](Value x) { return varies(x); })) {
    b.clone(*op, copies);
  } else if (staysConsecutive(op)) {
    b.clone(*op, copies);
    consecutive.insert(op->getResult(0));
  } else if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    emitAssert(assertion);
  } else {
    emitVectorOp(op);
  }
}

/// Runs `body` for every `step`-th of the first `count` iterations of `loop`.
Values StageEmitter::emitLoop(unsigned loop, Value count, int64_t step,
                              ValueRange carried, Body body) {
  Value first = loops[loop] = tile[loop].first;
  if (isZeroInteger(count))
    return carried;
  if (isConstantIntValue(count, step))
    return body(carried);
  Value end = b.add(first, count);
  return scf::ForOp::create(b, first, end, b.index(step), carried,
                            [&](OpBuilder &, Location, Value iv, ValueRange x) {
                              loops[loop] = iv;
                              scf::YieldOp::create(b, body(x));
                            })
      .getResults();
}

Values StageEmitter::emitVectorLoop(unsigned loop, ValueRange carried,
                                    Body body) {
  int64_t width = vectorization.width;
  Value rest = b.createOrFold<arith::RemUIOp>(tile[loop].count, b.index(width));
  Value whole = b.sub(tile[loop].count, rest);
  lanes = {loop, width, nullptr};
  Values results = emitLoop(loop, whole, width, carried, body);

  lanes.count = rest;
  loops[loop] = b.add(tile[loop].first, whole);
  if (!getConstantIntValue(rest)) {
    auto tail = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, body(results));
    };
    auto none = [&](OpBuilder &, Location) {
      scf::YieldOp::create(b, results);
    };
    Value any =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ne, rest, b.index(0));
    results = scf::IfOp::create(b, any, tail, none).getResults();
  } else if (!isZeroInteger(rest)) {
    results = body(results);
  }
  lanes = {};
  return results;
}

Values StageEmitter::emitLoops(ArrayRef<unsigned> order, ValueRange carried,
                               Body body) {
  if (order.empty())
    return body(carried);
  auto inner = [&](ValueRange x) {
    return emitLoops(order.drop_front(), x, body);
  };
  unsigned loop = order.front();
  Values results = isVectorized(loop)
                       ? emitVectorLoop(loop, carried, inner)
                       : emitLoop(loop, tile[loop].count, 1, carried, inner);
  loops[loop] = tile[loop].first;
  return results;
}

Values StageEmitter::read(ArrayRef<Access> accesses) {
  return llvm::map_to_vector(accesses, [&](const Access &access) -> Value {
    if (access.tensor)
      return buffers.at(access.tensor).read(b, access, loops, lanes);
    return access.filler ? b.value(access.filler) : nullptr;
  });
}

Values StageEmitter::emitIteration(ArrayRef<Value> initial) {
  Values arguments = read(ArrayRef(stage.reads).drop_back(initial.size()));
  llvm::append_range(arguments, initial);
  return BodyEmitter(b, buffers, loops, lanes)
      .emit(*stage.op.getBody(), arguments);
}

/// Keeps a partial result in each lane, and combines them once at the end.
Values StageEmitter::emitReductionAcrossLanes(ValueRange initial) {
  Values partial;
  for (unsigned result = 0; result < initial.size(); ++result) {
    Value neutral =
        b.value(*arith::getNeutralElement(stage.getCombiner(result)));
    partial.push_back(b.splat(neutral, vectorization.width));
  }
  partial =
      emitLoops(withLanesInnermost(stage.reductionLoops), partial,
                [&](ValueRange carried) {
                  Values next = emitIteration(Values(carried));
                  if (Value mask = lanes.getMask(b))
                    for (auto [now, before] : llvm::zip_equal(next, carried))
                      now = arith::SelectOp::create(b, mask, now, before);
                  return next;
                });
  for (auto [result, value] : llvm::enumerate(partial))
    value = vector::ReductionOp::create(
        b, *linalg::getCombinerOpKind(stage.getCombiner(result)), value,
        initial[result], arith::FastMathFlags::reassoc);
  return partial;
}

/// Computes the elements of the results at the current parallel iteration.
Values StageEmitter::emitResults() {
  Values initial = read(ArrayRef(stage.reads).take_back(stage.writes.size()));
  if (stage.reductionLoops.empty())
    return emitIteration(initial);
  if (llvm::any_of(stage.reductionLoops,
                   [&](unsigned loop) { return isVectorized(loop); }))
    return emitReductionAcrossLanes(initial);

  // What a loop carries has to keep one type.
  auto spread = [&](Values values) {
    if (lanes.width > 1)
      for (Value &value : values)
        value = b.splat(value, lanes.width);
    return values;
  };
  return emitLoops(stage.reductionLoops, spread(initial),
                   [&](ValueRange carried) {
                     return spread(emitIteration(Values(carried)));
                   });
}

void braid::residual::emitStage(IndexBuilder &b, const Stage &stage,
                                Vectorization vectorization,
                                ArrayRef<Span> tile, const BufferMap &buffers) {
  StageEmitter(b, stage, vectorization, tile, buffers).emit();
}
