//===- Flatten.cpp - A ragged map as work over all segments ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A tiled body is scalar code around work ops. The scalar code, with its
// checks, becomes one loop over the segments, the prelude, which leaves in
// tables what the work ops need. Each of those then becomes one over (segment,
// item) pairs.

#include "Maps.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Gpu.h"
#include "braid/Dialect/Provenance.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

static SetVector<Value> getCaptured(Operation *op) {
  SetVector<Value> captured;
  getUsedValuesDefinedAbove(op->getRegions(), captured);
  return captured;
}

static bool isScalar(Value value) {
  return value.getType().isIntOrIndexOrFloat();
}

/// Whether the elements of `slice` follow each other in its source.
static bool isContiguous(tensor::ExtractSliceOp slice) {
  bool hasBegun = false;
  for (auto [dim, size] : llvm::enumerate(slice.getMixedSizes())) {
    if (hasBegun && !(traceSize(size) == traceSize(slice.getSource(), dim)))
      return false;
    hasBegun |= !isOneInteger(size);
  }
  return slice.hasUnitStride();
}

static bool canFlatten(RaggedMapOp map, WorkOp work) {
  for (auto [operand, buffer] :
       llvm::zip_equal(work.getOperands().drop_front(), work.getBuffers()))
    if (!isa<TensorType>(operand.getType()) ||
        !cast<MemRefType>(buffer.getType()).getLayout().isIdentity() ||
        !canRebase(buffer))
      return false;
  return llvm::all_of(getCaptured(work), [&](Value value) {
    return isScalar(value) || isOutside(map, value);
  });
}

static bool canFlatten(RaggedMapOp map, Operation *op) {
  if (auto work = dyn_cast<WorkOp>(op))
    return canFlatten(map, work);
  if (isa<tensor::EmptyOp>(op))
    return llvm::all_of(op->getUses(), [](OpOperand &use) {
      auto work = dyn_cast<WorkOp>(use.getOwner());
      return work ? work.isDpsInit(&use) : isa<tensor::DimOp>(use.getOwner());
    });
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return !(traceSize(dim.getResult()).known == OpFoldResult(dim.getResult()));
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return isContiguous(slice);
  if (auto cast = dyn_cast<tensor::CastOp>(op))
    return cast.getType().hasRank() && cast.getSource().getType().hasRank();
  if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
    return true;
  SetVector<Value> inputs = getCaptured(op);
  inputs.insert_range(op->getOperands());
  return (isMemoryEffectFree(op) || isa<cf::AssertOp, AssertOp>(op)) &&
         llvm::all_of(op->getResults(), isScalar) &&
         llvm::all_of(inputs, [&](Value value) {
           return isScalar(value) || isOutside(map, value);
         });
}

Operation *ragged::findObstacle(RaggedMapOp map) {
  for (Operation &op : map.getBody()->without_terminator())
    if (!canFlatten(map, &op))
      return &op;
  return nullptr;
}

namespace {

/// Where the elements of a tensor of the body are, in values of the prelude.
struct Place {
  /// An argument, a result of a work op, or a tensor from outside.
  Value root;
  /// Null if it is all of the root.
  Value offset;
  SmallVector<Value> sizes;
};

class Flattener {
public:
  Flattener(RaggedMapOp map, ArrayRef<Segments> inputs, Layouts &layouts)
      : map(map), inputs(inputs), layouts(layouts), b(map.getLoc(), map),
        count(inputs.front().count) {}

  SmallVector<Segments> run();

private:
  Value getScalar(OpFoldResult value);
  Table record(Value scalar);
  SmallVector<Table> record(ValueRange scalars);
  const Place &getPlace(Value tensor);
  void beginPrelude();
  void addToPrelude(Operation *op);
  void addAssertion(cf::AssertOp op);
  void addSlice(tensor::ExtractSliceOp op);
  Segments locate(Value tensor);
  const Segments *findRowLayout(ArrayRef<Table> sizes);
  Segments makeRoom(OpResult result);
  void emit(WorkOp work);

  RaggedMapOp map;
  ArrayRef<Segments> inputs;
  Layouts &layouts;
  TableBuilder b;
  Value count;

  scf::ForOp prelude;
  IRMapping scalars;
  DenseMap<Value, Table> tables;
  DenseMap<Value, Place> places;
  /// Where each root is stored.
  DenseMap<Value, Segments> roots;
  /// The roots that are computed where a `to_offsets` wants them.
  DenseMap<Value, Segments> destinations;
};

} // namespace

/// What stands for `value` in the prelude.
Value Flattener::getScalar(OpFoldResult value) {
  return scalars.lookupOrDefault(
      getValueOrCreateConstantIndexOp(b, b.getLoc(), value));
}

/// The table of the values that `scalar` takes in the prelude.
Table Flattener::record(Value scalar) {
  if (!prelude.getRegion().isAncestor(scalar.getParentRegion()))
    return scalar;
  Table &table = tables[scalar];
  if (table)
    return table;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(prelude);
  if (matchPattern(scalar, m_Constant()))
    return table = b.clone(*scalar.getDefiningOp())->getResult(0);
  table = b.allocate(count, scalar.getType());
  b.setInsertionPoint(prelude.getBody()->getTerminator());
  b.set(table, prelude.getInductionVar(), scalar);
  return table;
}

SmallVector<Table> Flattener::record(ValueRange scalars) {
  return llvm::map_to_vector(scalars, [&](Value x) { return record(x); });
}

const Place &Flattener::getPlace(Value tensor) {
  if (!places.contains(tensor)) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(prelude);
    places[tensor] = {tensor, nullptr, b.sizesOf(tensor)};
    roots[tensor] = {cast<RankedTensorType>(tensor.getType()),
                     b.flatten(tensor),
                     count,
                     nullptr,
                     b.index(0),
                     {}};
  }
  return places[tensor];
}

/// Loads each table once, so that sizes from one table compare equal and their
/// checks fold away.
void Flattener::beginPrelude() {
  prelude = scf::ForOp::create(b, b.index(0), count, b.index(1));
  b.mark(prelude, kIndependentName);
  b.setInsertionPoint(prelude.getBody()->getTerminator());
  scalars.map(map.getSegment(), prelude.getInductionVar());
  DenseMap<Table, Value> loaded;
  for (auto [slice, input] : llvm::zip_equal(map.getSlices(), inputs)) {
    roots[slice] = input;
    Place &place = places[slice] = {slice, nullptr, {}};
    for (Table table : input.sizes) {
      Value &size = loaded[table];
      size = size ? size : b.at(table, prelude.getInductionVar());
      tables[size] = table;
      place.sizes.push_back(size);
    }
  }
}

void Flattener::addAssertion(cf::AssertOp op) {
  Value condition = getScalar(op.getArg());
  std::string message =
      "in segment {}, " + llvm::join(llvm::split(op.getMsg(), "{}"), "{ }");
  SmallVector<Value> values = {prelude.getInductionVar()};
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  if (comparison && comparison.getLhs().getType().isIndex()) {
    message += " ({} against {})";
    llvm::append_range(values, comparison.getOperands());
  }
  b.require(condition, message, values);
}

void Flattener::addSlice(tensor::ExtractSliceOp op) {
  Place source = getPlace(op.getSource());
  Place place{source.root, b.index(0), {}};
  llvm::SmallBitVector dropped = op.getDroppedDims();
  for (auto [dim, offset, size] :
       llvm::enumerate(op.getMixedOffsets(), op.getMixedSizes())) {
    Value outer = b.mul(place.offset, source.sizes[dim]);
    place.offset = b.add(outer, getScalar(offset));
    if (!dropped[dim])
      place.sizes.push_back(getScalar(size));
  }
  if (source.offset)
    place.offset = b.add(place.offset, source.offset);
  places[op] = place;
}

void Flattener::addToPrelude(Operation *op) {
  b.setLoc(op->getLoc());
  auto scalar = [&](OpFoldResult value) { return getScalar(value); };
  if (auto work = dyn_cast<WorkOp>(op)) {
    for (auto [result, output] :
         llvm::zip_equal(work.getResults(), work.getOutputs())) {
      SmallVector<Value> sizes = getPlace(output).sizes;
      places[result] = {result, nullptr, sizes};
    }
  } else if (auto empty = dyn_cast<tensor::EmptyOp>(op)) {
    places[empty] = {empty, nullptr,
                     llvm::map_to_vector(empty.getMixedSizes(), scalar)};
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    scalars.map(dim.getResult(),
                getPlace(dim.getSource()).sizes[*dim.getConstantIndex()]);
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    addSlice(slice);
  } else if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                 tensor::CastOp>(op)) {
    Place place = getPlace(op->getOperand(0));
    place.sizes = getReshapedSizes(b, op, place.sizes, scalar);
    places[op->getResult(0)] = place;
  } else if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    addAssertion(assertion);
  } else {
    Operation *copy = b.clone(*op, scalars);
    SmallVector<Value> folded;
    if (succeeded(b.tryFold(copy, folded)) && !folded.empty()) {
      scalars.map(op->getResults(), folded);
      copy->erase();
    }
  }
}

/// The segments that `tensor` of the body makes up, once its root is stored.
Segments Flattener::locate(Value tensor) {
  Place place = getPlace(tensor);
  Segments root = roots.at(place.root);
  auto type = cast<RankedTensorType>(tensor.getType());
  Segments own = root;
  own.type = type;
  own.sizes = record(place.sizes);
  for (auto [size, fixed] : llvm::zip_equal(own.sizes, type.getShape()))
    if (ShapedType::isStatic(fixed))
      size = b.index(fixed);
  if (own.sizes != root.sizes)
    own.rows.reset();
  if (!place.offset)
    return own;
  Table offsets = record(place.offset);
  own.starts = b.tabulate(count, [&](Value i) {
    Value start = root.getStart(b, i);
    return b.add(start, b.at(offsets, i));
  });
  own.stride = b.index(1);
  own.rows.reset();
  own.packed = false;
  return own;
}

/// An input laid out by offsets, whose lengths are the only one of `sizes` that
/// varies. Its rows bound the result, which spares a GPU's host the lengths.
const Segments *Flattener::findRowLayout(ArrayRef<Table> sizes) {
  if (!b.isForGpu() || llvm::count_if(sizes, std::not_fn(isScalar)) != 1)
    return nullptr;
  const Segments *found = llvm::find_if(inputs, [&](const Segments &input) {
    return input.rows && llvm::is_contained(sizes, input.sizes.front()) &&
           !isScalar(input.sizes.front());
  });
  return found == inputs.end() ? nullptr : found;
}

/// Lays out all segments of `result`, in a tensor that is still empty.
Segments Flattener::makeRoom(OpResult result) {
  auto type = cast<RankedTensorType>(result.getType());
  Segments room{type,    nullptr,    count,
                nullptr, b.index(1), record(places.at(result).sizes)};
  Value total;
  if (auto wanted = destinations.find(result); wanted != destinations.end()) {
    room = wanted->second;
    total = b.mul(room.rows->build(b, b.getLoc()), room.stride);
  } else if (llvm::all_of(room.sizes, isScalar)) {
    room.stride = b.product(room.sizes);
    room.packed = true;
    total = b.mul(count, room.stride);
  } else if (const Segments *model = findRowLayout(room.sizes)) {
    room.starts = model->starts;
    room.stride = b.product(llvm::filter_to_vector(room.sizes, isScalar));
    total = b.mul(model->rows->build(b, b.getLoc()), room.stride);
    if (room.sizes.front() == model->sizes.front())
      room.rows = model->rows;
  } else {
    room.starts =
        b.runningSum(count, [&](Value i) { return room.getElements(b, i); });
    room.packed = true;
    total = b.at(room.starts, count);
  }
  room.values =
      tensor::EmptyOp::create(b, type.clone({ShapedType::kDynamic}), total);
  return room;
}

void Flattener::emit(WorkOp work) {
  b.setLoc(work.getLoc());

  // 1. Gather what an item needs: tables, and where each operand is.
  Table order = layouts.getOrder(b, inputs);
  Table items = record(getScalar(work.getItems()));
  Table firstItems =
      b.runningSum(count, [&](Value i) { return b.at(items, b.at(order, i)); });
  SetVector<Value> reads;
  auto use = [&](ArrayRef<Value> tables) {
    for (Table table : tables)
      if (table && !isScalar(table))
        reads.insert(table);
  };
  use({order, firstItems});

  SmallVector<std::pair<Value, Table>> captured;
  for (Value value : getCaptured(work))
    if (!isOutside(map, value))
      use(captured.emplace_back(value, record(getScalar(value))).second);

  SmallVector<std::optional<Segments>> operands;
  for (Value input : work.getInputs()) {
    operands.push_back(isOutside(map, input) ? std::nullopt
                                             : std::optional(locate(input)));
    reads.insert(operands.back() ? operands.back()->values : input);
  }
  SmallVector<Value> writes;
  for (OpResult result : work.getResults()) {
    Segments room = makeRoom(result);
    roots[result] = room;
    operands.push_back(locate(result));
    writes.push_back(room.values);
  }
  for (const std::optional<Segments> &operand : operands) {
    if (!operand)
      continue;
    use(operand->starts);
    use(operand->sizes);
  }

  // 2. A worker's scratch must hold that of any segment.
  SmallVector<std::pair<ScratchOp, Value>> scratches;
  for (ScratchOp scratch : work.getOps<ScratchOp>()) {
    if (llvm::all_of(scratch.getDynamicSizes(), [&](Value size) {
          return isOutside(map, size) || matchPattern(size, m_Constant());
        }))
      continue;
    SmallVector<Table> sizes;
    for (OpFoldResult size : getMixedValues(scratch.getType().getShape(),
                                            scratch.getDynamicSizes(), b))
      sizes.push_back(record(getScalar(getAsOpFoldResult(
          getValueOrCreateConstantIndexOp(b, b.getLoc(), size)))));
    scratches.emplace_back(scratch, b.largest(count, [&](Value i) {
      return b.product(b.at(sizes, i));
    }));
  }

  auto all =
      WorkOp::create(b, b.at(firstItems, count), reads.getArrayRef(), writes);
  all.setHeaviestFirst(true);
  all->setLoc(work.getLoc());
  inheritAttributes(work, all);
  for (StringRef name : {kLaunchName, kPipelineName})
    if (Attribute own = work->getAttr(name))
      all->setAttr(name, own);
  for (auto [own, shared] :
       llvm::zip_equal(work.getResults(), all.getResults()))
    roots[own].values = shared;

  // 3. An item finds its segment, then runs the old body there.
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(all.getBody());
  IRMapping inside;
  inside.map(all.getOperands().drop_front(), all.getBuffers());
  Value position = b.search(inside.lookup(firstItems), count, all.getItem());
  Value segment = b.at(inside.lookup(order), position);
  work.getItem().replaceAllUsesWith(
      b.sub(all.getItem(), b.at(inside.lookup(firstItems), position)));
  DenseMap<Table, Value> loaded;
  auto load = [&](Table table) {
    Value &value = loaded[table];
    return value = value ? value : b.at(inside.lookupOrDefault(table), segment);
  };
  for (auto [value, table] : captured)
    replaceAllUsesInRegionWith(value, load(table), work.getRegion());

  for (auto [operand, tensor, buffer] : llvm::zip_equal(
           operands, work.getOperands().drop_front(), work.getBuffers())) {
    if (!operand) {
      buffer.replaceAllUsesWith(b.createOrFold<memref::CastOp>(
          buffer.getType(), inside.lookup(tensor)));
      continue;
    }
    Value start = b.mul(operand->starts ? load(operand->starts) : segment,
                        operand->stride);
    rebase(b, buffer, inside.lookup(operand->values), start,
           llvm::map_to_vector(operand->sizes, load));
  }
  for (auto [scratch, largest] : scratches) {
    b.setInsertionPoint(scratch);
    MemRefType type = scratch.getType();
    Value room = ScratchOp::create(
        b, MemRefType::get({ShapedType::kDynamic}, type.getElementType()),
        largest);
    rebase(b, scratch, room, b.index(0),
           getValueOrCreateConstantIndexOp(
               b, b.getLoc(),
               getMixedValues(type.getShape(), scratch.getDynamicSizes(), b)));
    scratch.erase();
  }
  Block::OpListType &body = work.getBody()->getOperations();
  all.getBody()->getOperations().splice(std::prev(all.getBody()->end()), body,
                                        body.begin(), std::prev(body.end()));
}

SmallVector<Segments> Flattener::run() {
  beginPrelude();
  for (Operation &op : map.getBody()->without_terminator())
    addToPrelude(&op);
  b.setInsertionPoint(map);
  b.setLoc(map.getLoc());

  ValueRange yielded = map.getYield()->getOperands();
  DenseMap<Value, Segments> placed;
  for (auto [result, tensor] : llvm::zip_equal(map.getResults(), yielded)) {
    Place place = getPlace(tensor);
    auto user = result.hasOneUse() ? dyn_cast<ToOffsetsOp>(*result.user_begin())
                                   : nullptr;
    if (!user || place.offset || roots.contains(place.root) ||
        destinations.contains(place.root))
      continue;
    std::optional<Segments> wanted = layouts.getDestination(user, map);
    if (!wanted)
      continue;
    Segments given = *wanted;
    given.count = count;
    given.sizes = record(place.sizes);
    requireSameSizes(b, given, *wanted);
    placed[result] = destinations[place.root] = *wanted;
  }

  for (WorkOp work : map.getOps<WorkOp>())
    emit(work);

  SmallVector<Segments> results;
  for (auto [result, tensor] : llvm::zip_equal(map.getResults(), yielded)) {
    Segments &own = results.emplace_back(locate(tensor));
    if (!placed.contains(result))
      continue;
    placed[result].values = own.values;
    own = placed[result];
  }
  return results;
}

SmallVector<Segments>
ragged::flatten(RaggedMapOp map, ArrayRef<Segments> inputs, Layouts &layouts) {
  return Flattener(map, inputs, layouts).run();
}
