//===- GpuEmitter.cpp - Ops outside chains, on a GPU ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A *team* takes one row, which is a point of the group's shared loops. It is a
// thread, a warp or a block, by the length of the reductions. What has one
// value for each row stays in a register, and anything wider is computed again
// by each of its readers. A thread takes neighbouring elements, to load them at
// once.

#include "GpuEmitter.h"

#include "braid/Gpu/Arrays.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::residual;
using model::kWarpThreads;

constexpr int64_t kThreads = 256, kWarps = kThreads / kWarpThreads;
/// A row is worth a block from this length on, if rows are few, and always from
/// the next.
constexpr double kBlockLength = 1024, kLongLength = 8192;
constexpr int64_t kMostUnrolled = 4;
/// The most stages that one element may take to compute again.
constexpr int64_t kMostRecomputed = 16;

bool Group::escapes(Value result) const {
  return llvm::any_of(result.getUsers(), [&](Operation *user) {
    return llvm::none_of(
        stages, [&](const ResidualOp &stage) { return stage.op == user; });
  });
}

static const ResidualOp *findProducer(const Group &group, Value tensor) {
  const ResidualOp *found =
      llvm::find_if(group.stages, [&](const ResidualOp &stage) {
        return tensor && stage.op == tensor.getDefiningOp();
      });
  return found == group.stages.end() ? nullptr : found;
}

static bool hasCombiners(const ResidualOp &stage) {
  return llvm::all_of(llvm::seq(stage.op->getNumResults()),
                      [&](unsigned result) {
                        return getCombiner(*stage.op.getBody(), result);
                      });
}

static bool isOneKernel(const Group &group) {
  size_t shared = group.depth;
  DenseMap<const ResidualOp *, int64_t> costs;
  bool reduces = false;
  for (const ResidualOp &stage : group.stages) {
    reduces |= !stage.reductionLoops.empty();
    if (!stage.reductionLoops.empty() &&
        (stage.parallelLoops.size() != shared || !hasCombiners(stage)))
      return false;
    int64_t cost = 1;
    for (const Access &read : stage.reads) {
      const ResidualOp *producer = findProducer(group, read.tensor);
      if (producer &&
          !llvm::all_of(read.subscripts,
                        llvm::IsaPred<AffineDimExpr, AffineConstantExpr>))
        return false;
      cost += costs.lookup(producer);
    }
    if (cost > kMostRecomputed)
      return false;
    costs[&stage] = stage.parallelLoops.size() > shared ? cost : 0;
  }
  return reduces;
}

std::vector<Group> residual::splitForGpu(const Group &group) {
  if (isOneKernel(group))
    return {group};
  std::vector<Group> singles;
  for (const ResidualOp &stage : group.stages) {
    singles.emplace_back().stages = {stage};
    // All loops of a pointwise stage are spread over the threads alike.
    singles.back().depth =
        stage.reductionLoops.empty() ? 0 : stage.parallelLoops.size();
  }
  return singles;
}

namespace {
/// `count` iterations of a stage, from `point` on along `loop`.
struct Run {
  SmallVector<Int> point;
  std::optional<unsigned> loop = std::nullopt;
  int64_t count = 1;
};

class GpuEmitter {
public:
  GpuEmitter(const Group &group, ArrayRef<Values> extents)
      : group(group), extents(extents),
        b(group.stages.back().op.getLoc(),
          group.stages.back().op.getOperation()) {}
  void emit(const model::Gpu &gpu,
            SmallVectorImpl<std::pair<Value, Value>> &replacements);

private:
  SmallVector<Int> getExtents(const ResidualOp &stage,
                              ArrayRef<unsigned> loops);
  Int count(const ResidualOp &stage, ArrayRef<unsigned> loops);
  int64_t getRunLength(const ResidualOp &stage, ArrayRef<unsigned> loops);
  int64_t chooseTeam(const model::Gpu &gpu);

  Int apply(AffineExpr subscript, ArrayRef<Int> point);
  Values read(const Access &access, const Run &run);
  void write(const ResidualOp &stage, const Run &run, ArrayRef<Values> results,
             Int condition);
  SmallVector<Values> evaluate(const ResidualOp &stage, const Run &run,
                               Values carried = {});
  Run startRow(const ResidualOp &stage);
  Run locate(const ResidualOp &stage, ArrayRef<unsigned> loops, Int number,
             int64_t length);
  Values sweep(const ResidualOp &stage, ArrayRef<unsigned> loops,
               Values carried, function_ref<Values(const Run &, Values)> body);
  Value combine(Operation *combiner, Value x, Value y);
  Value combineTeam(Operation *combiner, Value value);
  void emitRowStage(const ResidualOp &stage);

  const Group &group;
  ArrayRef<Values> extents;
  DeviceBuilder b;
  DenseMap<Value, const Array *> inputs, outputs;
  int64_t team = 1;
  Int member;
  SmallVector<Int> row;
  DenseMap<Value, Value> rowValues;
};
} // namespace

SmallVector<Int> GpuEmitter::getExtents(const ResidualOp &stage,
                                        ArrayRef<unsigned> loops) {
  return llvm::map_to_vector(loops, [&](unsigned loop) {
    return b.of(extents[&stage - group.stages.begin()][loop]);
  });
}

Int GpuEmitter::count(const ResidualOp &stage, ArrayRef<unsigned> loops) {
  Int total = b.wide(1);
  for (Int extent : getExtents(stage, loops))
    total = total * extent;
  return total;
}

int64_t GpuEmitter::getRunLength(const ResidualOp &stage,
                                 ArrayRef<unsigned> loops) {
  if (loops.empty())
    return 1;
  int64_t length = kVectorBytes / 2;
  if (llvm::none_of(stage.op->getOperandTypes(), [](Type type) {
        return getStoredBytes(getElementTypeOrSelf(type)) <= 2;
      }))
    length /= 2;
  Int extent = getExtents(stage, loops.back())[0];
  while (length > 1 && !extent.isMultipleOf(length))
    length /= 2;
  return length;
}

int64_t GpuEmitter::chooseTeam(const model::Gpu &gpu) {
  double length = 1, rows = 1;
  bool isContiguous = false;
  for (const ResidualOp &stage : group.stages) {
    if (stage.reductionLoops.empty())
      continue;
    if (!hasCombiners(stage))
      return 1;
    rows = 1;
    for (unsigned loop : stage.parallelLoops)
      rows *= stage.estimateExtent(loop);
    length = std::max(length, stage.estimateIterations() / rows);
    for (const Access &read : stage.reads)
      isContiguous |=
          read.tensor &&
          getStep(read.subscripts,
                  cast<ShapedType>(read.tensor.getType()).getShape(),
                  stage.reductionLoops.back()) == 1;
  }
  // Neighbouring threads should read neighbouring elements, unless too few run.
  double blocks = gpu.processors;
  if (length < kWarpThreads || (!isContiguous && rows >= blocks * kWarpThreads))
    return 1;
  return length >= kLongLength || (length >= kBlockLength && rows < blocks)
             ? kThreads
             : kWarpThreads;
}

Int GpuEmitter::apply(AffineExpr subscript, ArrayRef<Int> point) {
  if (auto dim = dyn_cast<AffineDimExpr>(subscript))
    return point[dim.getPosition()].wide();
  if (auto constant = dyn_cast<AffineConstantExpr>(subscript))
    return b.wide(constant.getValue());
  Values loops =
      llvm::map_to_vector(point, [](Int x) -> Value { return x.wide(); });
  return b.of(affine::expandAffineExpr(b, b.getLoc(), subscript, loops, {}));
}

/// How far `run` moves through `array`, if evenly and within its padded bounds.
static std::optional<Int> getStepOf(const Array &array, const Access &access,
                                    const Run &run) {
  Int total = array.offset * 0;
  for (auto [dim, subscript] : llvm::enumerate(access.subscripts)) {
    std::optional<int64_t> step =
        run.count > 1 ? getStep(subscript, *run.loop) : 0;
    if (!step || (*step && dim < access.padded.size() && access.padded[dim]))
      return std::nullopt;
    total = total + array.strides[dim] * *step;
  }
  return total;
}

Values GpuEmitter::read(const Access &access, const Run &run) {
  auto getFiller = [&] {
    Value filler = dyn_cast_if_present<Value>(access.filler);
    if (auto constant = dyn_cast_if_present<Attribute>(access.filler))
      filler = arith::ConstantOp::create(b, cast<TypedAttr>(constant));
    return Values(run.count, filler);
  };
  if (!access.tensor)
    return getFiller();
  if (Value value = rowValues.lookup(access.tensor))
    return Values(run.count, value);
  auto subscripts = llvm::map_to_vector(
      access.subscripts, [&](AffineExpr x) { return apply(x, run.point); });

  if (const ResidualOp *producer = findProducer(group, access.tensor)) {
    unsigned number = cast<OpResult>(access.tensor).getResultNumber();
    Run own = startRow(*producer);
    for (auto [written, given, subscript] :
         llvm::zip_equal(producer->writes[number].subscripts, access.subscripts,
                         subscripts)) {
      auto dim = dyn_cast<AffineDimExpr>(written);
      if (!dim)
        continue;
      own.point[dim.getPosition()] = subscript;
      if (run.count > 1 && given.isFunctionOfDim(*run.loop)) {
        own.count = own.loop ? 0 : run.count;
        own.loop = dim.getPosition();
      }
    }
    // A run along a diagonal is taken apart below.
    if (own.count) {
      Values elements = evaluate(*producer, own)[number];
      elements.resize(run.count, elements.front());
      return elements;
    }
  } else if (const Array &array = *inputs.at(access.tensor);
             std::optional<Int> step = getStepOf(array, access, run)) {
    Int exists = b.truth(true);
    for (unsigned dim : access.padded.set_bits())
      exists = exists & subscripts[dim].within(array.sizes[dim]);
    return b.choose(
        exists,
        [&] {
          return array.read(b, array.locate(subscripts), *step, run.count);
        },
        getFiller);
  }
  Values elements;
  for (int64_t i = 0; i < run.count; ++i) {
    Run one{run.point};
    one.point[*run.loop] = run.point[*run.loop] + i;
    elements.append(read(access, one));
  }
  return elements;
}

void GpuEmitter::write(const ResidualOp &stage, const Run &run,
                       ArrayRef<Values> results, Int condition) {
  for (auto [access, elements] : llvm::zip_equal(stage.writes, results)) {
    const Array *array = outputs.lookup(access.tensor);
    if (!array)
      continue;
    auto subscripts = llvm::map_to_vector(
        access.subscripts, [&](AffineExpr x) { return apply(x, run.point); });
    array->write(b, array->locate(subscripts), *getStepOf(*array, access, run),
                 elements, condition);
  }
}

/// The elements of each result in `run`. A reduction is given what is `carried`
/// in place of its initial values, and passes that from element to element.
SmallVector<Values> GpuEmitter::evaluate(const ResidualOp &stage,
                                         const Run &run, Values carried) {
  SmallVector<Values> operands;
  for (const Access &access : ArrayRef(stage.reads).drop_back(carried.size()))
    operands.push_back(read(access, run));

  SmallVector<Values> results(stage.writes.size());
  for (int64_t i = 0; i < run.count; ++i) {
    SmallVector<Int> point = run.point;
    if (i)
      point[*run.loop] = point[*run.loop] + i;
    Values arguments =
        llvm::map_to_vector(operands, [&](const Values &x) { return x[i]; });
    arguments.append(carried);
    Values yielded = evaluateBody(
        b, stage.op, arguments, point,
        [&](Operation *op, IRMapping &mapping) -> Value {
          auto extract = dyn_cast<tensor::ExtractOp>(op);
          if (!extract)
            return nullptr;
          const Array &table = *inputs.at(extract.getTensor());
          auto indices =
              llvm::map_to_vector(extract.getIndices(), [&](Value x) {
                return b.of(mapping.lookupOrDefault(x));
              });
          return table.read(b, table.locate(indices), b.wide(0), 1)[0];
        });
    for (auto [result, value] : llvm::zip_equal(results, yielded))
      result.push_back(value);
    if (!carried.empty())
      carried = yielded;
  }
  return results;
}

Run GpuEmitter::startRow(const ResidualOp &stage) {
  Run run{SmallVector<Int>(stage.extents.size(), b.small(0))};
  for (auto [loop, coordinate] : llvm::zip(stage.parallelLoops, row))
    run.point[loop] = coordinate;
  return run;
}

/// Narrows `number`, which is below `total`, if that is known to be safe.
static Int narrowBelow(Int number, Int total) {
  return total.getConstant().value_or(INT64_MAX) <= INT32_MAX ? number.narrow()
                                                              : number;
}

/// The run of `length` with that `number` among the points of `loops`.
Run GpuEmitter::locate(const ResidualOp &stage, ArrayRef<unsigned> loops,
                       Int number, int64_t length) {
  Run run = startRow(stage);
  if (loops.empty())
    return run;
  Int total = count(stage, loops);
  SmallVector<Int> sizes = getExtents(stage, loops);
  sizes.back() = sizes.back() / length;
  for (Int &size : sizes)
    size = narrowBelow(size, total);
  for (auto [loop, coordinate] :
       llvm::zip_equal(loops, delinearize(narrowBelow(number, total), sizes)))
    run.point[loop] = coordinate;
  run.loop = loops.back();
  run.count = length;
  run.point[loops.back()] = run.point[loops.back()] * length;
  return run;
}

/// Shares the points of `loops` among the team.
Values GpuEmitter::sweep(const ResidualOp &stage, ArrayRef<unsigned> loops,
                         Values carried,
                         function_ref<Values(const Run &, Values)> body) {
  int64_t length = getRunLength(stage, loops);
  Int runs = count(stage, loops) / length;
  int64_t known = runs.getConstant().value_or(INT64_MAX);
  if (known % team == 0 && known <= kMostUnrolled * team) {
    for (int64_t first = 0; first < known; first += team)
      carried = body(locate(stage, loops, member + first, length), carried);
    return carried;
  }
  return b.iterate(member, runs, team, carried,
                   [&](Int number, const Values &values) {
                     return body(locate(stage, loops, number, length), values);
                   });
}

Value GpuEmitter::combine(Operation *combiner, Value x, Value y) {
  Operation *copy = b.clone(*combiner);
  copy->setOperands({x, y});
  return copy->getResult(0);
}

Value GpuEmitter::combineTeam(Operation *combiner, Value value) {
  for (int64_t distance = 1; distance < kWarpThreads; distance *= 2)
    value = combine(combiner, value, b.shuffle(value, distance));
  if (team == kWarpThreads)
    return value;
  b.when(!b.lane(), [&] {
    b.store(b.shared(b.thread() / kWarpThreads * kVectorBytes), value);
  });
  b.syncBlock();
  value =
      b.load(b.shared(b.lane() % kWarps * kVectorBytes), value.getType())[0];
  for (int64_t distance = 1; distance < kWarps; distance *= 2)
    value = combine(combiner, value, b.shuffle(value, distance));
  b.syncBlock();
  return value;
}

void GpuEmitter::emitRowStage(const ResidualOp &stage) {
  Run run = startRow(stage);
  SmallVector<Values> results;
  if (stage.reductionLoops.empty()) {
    results = evaluate(stage, run);
  } else {
    Values initial, start;
    for (auto [number, access] : llvm::enumerate(
             ArrayRef(stage.reads).take_back(stage.writes.size()))) {
      initial.append(read(access, run));
      start.push_back(team == 1 ? initial.back()
                                : arith::ConstantOp::create(
                                      b, *arith::getNeutralElement(getCombiner(
                                             *stage.op.getBody(), number))));
    }
    Values partial =
        sweep(stage, stage.reductionLoops, start,
              [&](const Run &own, Values carried) {
                return llvm::map_to_vector(
                    evaluate(stage, own, std::move(carried)),
                    [](const Values &steps) { return steps.back(); });
              });
    for (auto [number, value] : llvm::enumerate(partial)) {
      Operation *combiner = getCombiner(*stage.op.getBody(), number);
      results.push_back({team == 1 ? value
                                   : combine(combiner, initial[number],
                                             combineTeam(combiner, value))});
    }
  }
  write(stage, run, results, !member);
  for (auto [access, result] : llvm::zip_equal(stage.writes, results))
    rowValues[access.tensor] = result[0];
}

void GpuEmitter::emit(const model::Gpu &gpu,
                      SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  // 1. Gather the operands.
  WorkBuilder operands(b);
  const ResidualOp &root = group.stages.back();
  Values replaced;
  for (const ResidualOp &stage : group.stages) {
    for (const Access &read : stage.reads)
      if (read.tensor && !findProducer(group, read.tensor))
        inputs[read.tensor] = &operands.read(read.tensor);
    for (Value table : stage.tables)
      inputs[table] = &operands.read(table);
    for (const Access &write : stage.writes) {
      if (&stage != &root && !group.escapes(write.tensor))
        continue;
      auto sizes =
          llvm::map_to_vector(write.subscripts, [&](AffineExpr subscript) {
            auto dim = dyn_cast<AffineDimExpr>(subscript);
            return dim ? getExtents(stage, dim.getPosition())[0] : b.wide(1);
          });
      outputs[write.tensor] = &operands.write(
          cast<RankedTensorType>(write.tensor.getType()), sizes, write.tensor);
      replaced.push_back(write.tensor);
    }
  }

  // 2. Give each team a row, or each thread a run of a pointwise stage.
  bool isPointwise = group.stages.size() == 1 && root.reductionLoops.empty();
  ArrayRef<unsigned> shared = root.parallelLoops;
  shared = isPointwise ? shared : shared.take_front(group.depth);
  int64_t length = isPointwise ? getRunLength(root, shared) : 1;
  team = chooseTeam(gpu);
  WorkOp work = operands.create(
      (count(root, shared) / length).ceilDiv(kThreads / team),
      LaunchAttr::get(b.getContext(), kThreads,
                      team == kThreads ? kWarps * kVectorBytes : 0,
                      /*resident=*/kWarps, /*run=*/0));
  for (auto [original, result] : llvm::zip_equal(replaced, work.getResults()))
    replacements.emplace_back(original, result);
  member = b.thread() % team;
  Int number =
      b.of(Value(work.getItem())) * (kThreads / team) + b.thread() / team;

  // 3. Run the stages.
  b.when(number < count(root, shared) / length, [&] {
    Run run = locate(root, shared, number, length);
    if (isPointwise)
      return write(root, run, evaluate(root, run), b.truth(true));
    for (unsigned loop : shared)
      row.push_back(run.point[loop]);
    for (const ResidualOp &stage : group.stages) {
      ArrayRef<unsigned> rest =
          ArrayRef(stage.parallelLoops).drop_front(shared.size());
      if (rest.empty())
        emitRowStage(stage);
      else if (llvm::any_of(stage.op->getResults(), [&](Value result) {
                 return outputs.contains(result);
               }))
        sweep(stage, rest, {}, [&](const Run &own, const Values &) {
          write(stage, own, evaluate(stage, own), b.truth(true));
          return Values();
        });
    }
  });
}

void residual::emitForGpu(
    const Group &group, ArrayRef<Values> extents, const model::Gpu &gpu,
    SmallVectorImpl<std::pair<Value, Value>> &replacements) {
  GpuEmitter(group, extents).emit(gpu, replacements);
}
