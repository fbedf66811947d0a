//===- Pack.cpp - Ops on the computed positions alone ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op with one loop over positions runs once, over the tokens of all
// sequences. Those with more, as in attention, run in a ragged map.
//
//===----------------------------------------------------------------------===//

#include "Tokens.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Import/Editing.h"

#include "llvm/ADT/MapVector.h"

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;
using linalg::GenericOp;

namespace {
/// A padded tensor, and what its dimensions are to a reader.
using View = std::pair<Value, Axes>;

struct ViewOrder {
  bool operator()(const View &a, const View &b) const {
    return std::pair(a.first.getImpl(), a.second) <
           std::pair(b.first.getImpl(), b.second);
  }
};

/// Where ops are rebuilt: among all tokens, or in a map among one sequence's.
struct Scope {
  RaggedMapOp map;
  Value count;
  /// The sequence and the position of each token, once they are needed.
  std::array<Value, 2> tables;
  std::map<View, Value, ViewOrder> values;
};

class Packer {
public:
  Packer(Block &block, const Proof &proof, AxisMap &axes)
      : block(block), proof(proof), axes(axes), b(block.getParent()) {}

  void run();

private:
  bool isPacked(Value tensor) {
    return proof.packed.contains(tensor.getDefiningOp());
  }
  View getView(Value tensor) { return {tensor, axes.ofTensor(tensor)}; }
  Value enter(Scope &scope, Value ragged);
  Value getTable(Scope &scope, Axis axis);
  Value get(Scope &scope, const View &view);
  Value buildMap(Location loc, function_ref<Value(Scope &)> body);
  void rebuildBody(Scope &scope, GenericOp op, GenericOp copy,
                   ArrayRef<unsigned> renamed);
  Operation *rebuildGeneric(Scope &scope, GenericOp op);
  Value rebuildReshape(Scope &scope, Operation *op, Value source);
  Value rebuildOther(Scope &scope, Operation *op);
  void rebuild(Scope &scope, Operation *op);
  void rebuildInMap(Operation *root, ArrayRef<Operation *> ops);
  llvm::MapVector<Operation *, SmallVector<Operation *>> groupIntoMaps();
  void fill(Value tensor);

  Block &block;
  const Proof &proof;
  AxisMap &axes;
  OpBuilder b;
  std::optional<Tokens> tokens;
  Scope all;
  /// The ragged forms that have been built.
  std::map<View, Value, ViewOrder> ragged;
};
} // namespace

static bool isPair(ArrayRef<Axis> dims) {
  return llvm::count(dims, Axis::Position) > 1;
}

static bool isShared(ArrayRef<Axis> dims) {
  return llvm::all_of(dims, [](Axis axis) { return axis == Axis::Other; });
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

Value Packer::enter(Scope &scope, Value ragged) {
  scope.map.getInputsMutable().append(ragged);
  return scope.map.getBody()->addArgument(
      cast<RaggedType>(ragged.getType()).getSegment(), ragged.getLoc());
}

Value Packer::getTable(Scope &scope, Axis axis) {
  Value &table = scope.tables[axis == Axis::Position];
  if (!table) {
    OpBuilder before(scope.map);
    table = enter(
        scope, tokens->split(before, scope.map.getLoc(), getTable(all, axis)));
  }
  return table;
}

Value Packer::buildMap(Location loc, function_ref<Value(Scope &)> body) {
  auto map = RaggedMapOp::create(b, loc, b.getIndexType(), ValueRange());
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&map.getRegion(), {}, b.getIndexType(), loc);
  Scope scope{map, {}, {}, {}};
  scope.count =
      tensor::DimOp::create(b, loc, getTable(scope, Axis::Position), 0);
  Value result = body(scope);
  YieldOp::create(b, loc, result);
  map.getResult(0).setType(
      RaggedType::get(b.getContext(), getTensorType(result)));
  return map.getResult(0);
}

Value Packer::get(Scope &scope, const View &view) {
  Value tensor = view.first;
  ArrayRef<Axis> dims = view.second;
  if (isShared(dims))
    return tensor;
  Value &value = scope.values[view];
  if (value)
    return value;
  Location loc = tensor.getLoc();
  OpFoldResult splat = getSplat(tensor);
  if (splat || tensor.getDefiningOp<tensor::EmptyOp>()) {
    value = createEmpty(b, loc, getPackedSizes(b, tensor, dims, scope.count),
                        getElementTypeOrSelf(tensor));
    if (splat)
      value = linalg::FillOp::create(b, loc, createScalar(b, loc, splat), value)
                  .getResult(0);
    return value;
  }
  auto gather = [&](Scope &own) {
    return tokens->gather(
        b, loc, tensor, dims,
        {getTable(own, Axis::Batch), getTable(own, Axis::Position)});
  };
  if (!scope.map) {
    tokens->checkSizes(b, loc, tensor, dims);
    return value = gather(scope);
  }
  Value &segments = ragged[view];
  if (!segments) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(scope.map);
    if (isPair(dims))
      tokens->checkSizes(b, loc, tensor, dims);
    segments = isPair(dims) ? buildMap(loc, gather)
                            : tokens->split(b, loc, get(all, view));
  }
  return value = enter(scope, segments);
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

/// The loop whose index `value` is, if any.
static linalg::IndexOp getIndex(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  if (cast && (cast.getType().isInteger(32) || cast.getType().isInteger(64)))
    value = cast.getIn();
  return value.getDefiningOp<linalg::IndexOp>();
}

void Packer::rebuildBody(Scope &scope, GenericOp op, GenericOp copy,
                         ArrayRef<unsigned> renamed) {
  const Nest &nest = *axes.getNestOf(op);
  Axes loops = axes.ofLoops(nest);
  SmallVector<linalg::IndexOp> indices;
  copy.walk([&](linalg::IndexOp index) {
    if (index->getParentOfType<linalg::LinalgOp>() == copy)
      indices.push_back(index);
  });
  OpBuilder inside(b.getContext());
  auto buildIndex = [&](unsigned loop) -> Value {
    return linalg::IndexOp::create(inside, op.getLoc(), renamed[loop]);
  };

  for (auto [old, own] : llvm::zip_equal(
           *op.getBody(),
           llvm::to_vector(llvm::make_pointer_range(*copy.getBody())))) {
    inside.setInsertionPoint(own);
    if (auto read = dyn_cast<tensor::ExtractOp>(old);
        read && isPacked(read.getTensor())) {
      View view = getView(read.getTensor());
      SmallVector<Value> operands = {get(scope, view)};
      for (unsigned dim : getLayout(view.second))
        operands.push_back(
            view.second[dim] == Axis::Other
                ? own->getOperand(1 + dim)
                : buildIndex(read.getIndices()[dim]
                                 .getDefiningOp<linalg::IndexOp>()
                                 .getDim()));
      own->setOperands(operands);
    }
    // Packing keeps the order of positions, so a causal mask stays one whose
    // hidden blocks are skipped.
    if (isa<arith::CmpIOp>(old) &&
        llvm::all_of(old.getOperands(), [&](Value x) {
          return getIndex(x) && loops[getIndex(x).getDim()] == Axis::Position;
        }))
      own->setOperands(llvm::map_to_vector(old.getOperands(), [&](Value x) {
        return buildIndex(getIndex(x).getDim());
      }));
  }

  for (linalg::IndexOp index : indices) {
    unsigned loop = index.getDim();
    index.setDim(renamed[loop]);
    if (loops[loop] == Axis::Other || index->use_empty())
      continue;
    Value entry = addInput(
        copy, getTable(scope, loops[loop]),
        b.getMultiDimIdentityMap(copy.getNumLoops()).getSubMap(renamed[loop]));
    inside.setInsertionPoint(index);
    index.replaceAllUsesWith(
        arith::IndexCastOp::create(inside, op.getLoc(), b.getIndexType(), entry)
            .getResult());
  }
}

Operation *Packer::rebuildGeneric(Scope &scope, GenericOp op) {
  const Nest &nest = *axes.getNestOf(op);
  Axes loops = axes.ofLoops(nest);
  SmallVector<unsigned> order = getLayout(loops);
  // The batch is read along with a loop over positions that has the result.
  SmallVector<unsigned> renamed(loops.size());
  SmallVector<utils::IteratorType> iterators;
  unsigned carrier = 0;
  for (auto [to, from] : llvm::enumerate(order)) {
    renamed[from] = to;
    iterators.push_back(op.getIteratorTypesArray()[from]);
    if (loops[from] == Axis::Position && !nest.reduced[from])
      carrier = to;
  }
  SmallVector<AffineExpr> exprs;
  for (auto [axis, to] : llvm::zip_equal(loops, renamed)) {
    to = axis == Axis::Batch ? carrier : to;
    exprs.push_back(b.getAffineDimExpr(to));
  }

  SmallVector<Value> operands = op->getOperands();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (AffineMap &map : maps)
    map = map.replaceDimsAndSymbols(exprs, {}, order.size(), 0);
  for (const Access &read : nest.reads) {
    Axes dims = getAxes(read, loops);
    if (read.use->getOwner() != op || isShared(dims))
      continue;
    unsigned number = read.use->getOperandNumber();
    operands[number] = get(scope, {read.use->get(), dims});
    maps[number] = maps[number].getSubMap(getLayout(dims));
  }
  auto copy = cast<GenericOp>(b.clone(*op));
  copy->setOperands(operands);
  setLoops(copy, iterators, maps);
  for (auto [result, init] :
       llvm::zip_equal(copy.getResults(), copy.getOutputs()))
    result.setType(init.getType());
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(copy);
  rebuildBody(scope, op, copy, renamed);
  return copy;
}

Value Packer::rebuildReshape(Scope &scope, Operation *op, Value source) {
  auto expand = dyn_cast<tensor::ExpandShapeOp>(op);
  Value result = op->getResult(0);
  Axes fine = axes.ofTensor(expand ? result : op->getOperand(0));
  Axes coarse = axes.ofTensor(expand ? op->getOperand(0) : result);
  SmallVector<unsigned> groupOf;
  for (auto [number, group] : llvm::enumerate(
           expand
               ? expand.getReassociationIndices()
               : cast<tensor::CollapseShapeOp>(op).getReassociationIndices()))
    groupOf.append(group.size(), number);

  // A dimension of size 1 beside the batch or a position joins any neighbour.
  SmallVector<unsigned> layout = getLayout(coarse);
  SmallVector<ReassociationIndices> groups(layout.size());
  size_t current = 0;
  for (auto [to, from] : llvm::enumerate(getLayout(fine))) {
    if (fine[from] == coarse[groupOf[from]])
      current = llvm::find(layout, groupOf[from]) - layout.begin();
    groups[current].push_back(int64_t(to));
  }
  if (int64_t(groups.size()) == groups.back().back() + 1)
    return source;
  if (!expand)
    return tensor::CollapseShapeOp::create(b, op->getLoc(), source, groups);
  return createExpand(b, source, groups,
                      getPackedSizes(b, result, fine, scope.count));
}

Value Packer::rebuildOther(Scope &scope, Operation *op) {
  const Nest &nest = *axes.getNestOf(op);
  Axes loops = axes.ofLoops(nest), dims = getAxes(nest.reads[0], loops);
  SmallVector<Value> sources =
      llvm::map_to_vector(nest.reads, [&](const Access &read) {
        return get(scope, {read.use->get(), getAxes(read, loops)});
      });
  if (isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
    return rebuildReshape(scope, op, sources[0]);

  Location loc = op->getLoc();
  SmallVector<unsigned> layout = getLayout(dims);
  auto rename = [&](unsigned dim) {
    return llvm::find(layout, dim) - layout.begin();
  };
  auto type = getTensorType(op->getResult(0));
  type = type.clone(llvm::map_to_vector(getLayout(loops), [&](unsigned dim) {
    return loops[dim] == Axis::Other ? type.getDimSize(dim)
                                     : ShapedType::kDynamic;
  }));
  if (auto softmax = dyn_cast<SoftmaxOp>(op)) {
    auto copy = SoftmaxOp::create(b, loc, type, sources[0],
                                  rename(softmax.getDimension()),
                                  softmax.getZeroMaskedRows());
    inheritAttributes(op, copy);
    return copy;
  }
  if (auto concat = dyn_cast<tensor::ConcatOp>(op))
    return tensor::ConcatOp::create(b, loc, type, rename(concat.getDim()),
                                    sources);
  auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
  if (!slice)
    return b.createOrFold<tensor::CastOp>(loc, type, sources[0]);
  SmallVector<OpFoldResult> offsets, sizes, strides;
  for (unsigned dim : layout) {
    offsets.push_back(slice.getMixedOffsets()[dim]);
    sizes.push_back(dims[dim] == Axis::Other ? slice.getMixedSizes()[dim]
                                             : scope.count);
    strides.push_back(slice.getMixedStrides()[dim]);
  }
  return tensor::ExtractSliceOp::create(b, loc, type, sources[0], offsets,
                                        sizes, strides);
}

void Packer::rebuild(Scope &scope, Operation *op) {
  auto generic = dyn_cast<GenericOp>(op);
  SmallVector<Value> results;
  if (generic)
    results = rebuildGeneric(scope, generic)->getResults();
  else
    results = {rebuildOther(scope, op)};
  for (auto [padded, packed] : llvm::zip_equal(op->getResults(), results))
    scope.values[getView(padded)] = packed;
}

//===----------------------------------------------------------------------===//
// The block
//===----------------------------------------------------------------------===//

/// For each op whose result leaves a map, the ops of that map, last to first.
llvm::MapVector<Operation *, SmallVector<Operation *>> Packer::groupIntoMaps() {
  llvm::MapVector<Operation *, SmallVector<Operation *>> maps;
  DenseMap<Operation *, Operation *> roots;
  for (Operation &op : llvm::reverse(block)) {
    if (!proof.packed.contains(&op) ||
        !isPair(axes.ofLoops(*axes.getNestOf(&op))))
      continue;
    llvm::SmallSetVector<Operation *, 2> readers;
    if (isPair(axes.ofTensor(op.getResult(0))))
      for (Operation *user : op.getUsers())
        if (Operation *root = roots.lookup(block.findAncestorOpInBlock(*user)))
          readers.insert(root);
    Operation *root = roots[&op] = readers.size() == 1 ? readers[0] : &op;
    maps[root].push_back(&op);
  }
  return maps;
}

void Packer::rebuildInMap(Operation *root, ArrayRef<Operation *> ops) {
  View view = getView(root->getResult(0));
  Value segments = buildMap(root->getLoc(), [&](Scope &scope) {
    for (Operation *op : llvm::reverse(ops))
      rebuild(scope, op);
    return scope.values.at(view);
  });
  if (isPair(view.second)) {
    ragged[view] = segments;
    return;
  }
  auto [shape, sizes] = decomposeMixedValues(
      getPackedSizes(b, view.first, view.second, all.count));
  all.values[view] = ToOffsetsOp::create(b, root->getLoc(),
                                         getTensorType(view.first).clone(shape),
                                         segments, tokens->offsets, sizes);
}

/// Serves the readers that want `tensor` padded.
void Packer::fill(Value tensor) {
  DenseMap<Attribute, Value> padded;
  for (OpOperand &use : llvm::make_early_inc_range(tensor.getUses())) {
    auto wanted = proof.fills.find(&use);
    // A result's padding is zero however it was computed.
    if (wanted == proof.fills.end() ||
        !(isPacked(tensor) || use.getOwner() == block.getTerminator()))
      continue;
    View view = getView(tensor);
    Value &value = padded[wanted->second];
    if (!value)
      value = tokens->scatter(b, tensor.getLoc(), get(all, view), tensor,
                              view.second, wanted->second);
    use.set(value);
  }
}

void Packer::run() {
  auto maps = groupIntoMaps();
  SmallVector<Operation *> ops(llvm::make_pointer_range(block));
  if (proof.ready)
    b.setInsertionPointAfter(proof.ready);
  tokens.emplace(b, block.getParentOp()->getLoc(), proof);
  all = {nullptr, tokens->count, {tokens->sequence, tokens->position}, {}};

  // What comes before the tables is rebuilt just behind them.
  bool isLate = !proof.ready;
  for (Operation *op : ArrayRef(ops).drop_back()) {
    if (isLate)
      b.setInsertionPointAfter(op);
    isLate |= op == proof.ready;
    if (auto *map = maps.find(op); map != maps.end())
      rebuildInMap(op, map->second);
    else if (proof.packed.contains(op) &&
             !isPair(axes.ofLoops(*axes.getNestOf(op))))
      rebuild(all, op);
    for (Value result : op->getResults())
      fill(result);
  }

  block.walk([&](tensor::DimOp dim) {
    if (!isPacked(dim.getSource()))
      return;
    OpBuilder before(dim);
    dim.replaceAllUsesWith(
        traceSize(dim.getResult()).build(before, dim.getLoc()));
    dim.erase();
  });
  for (Operation *op : llvm::reverse(ops))
    if (proof.packed.contains(op) && op->use_empty())
      op->erase();
}

void padding::pack(Block &block, const Proof &proof, AxisMap &axes) {
  Packer(block, proof, axes).run();
}
