//===- Axes.cpp - Which dimensions count sequences and positions ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Axes.h"

#include "braid/Analysis/Generics.h"
#include "braid/Analysis/Sizes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <numeric>

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;

static SmallVector<int> getLoops(AffineMap map, llvm::SmallBitVector &tangled) {
  SmallVector<int> loops;
  for (AffineExpr expr : map.getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    bool isOwn = loop && !llvm::is_contained(loops, int(loop.getPosition()));
    loops.push_back(isOwn ? int(loop.getPosition()) : kNoLoop);
    for (unsigned i = 0; !isOwn && i < map.getNumDims(); ++i)
      if (expr.isFunctionOfDim(i))
        tangled.set(i);
  }
  return loops;
}

static Access getGather(linalg::GenericOp op, tensor::ExtractOp read) {
  Access access{read.getTensor(), &read.getTensorMutable(), {}};
  for (auto [dim, subscript] : llvm::enumerate(read.getIndices())) {
    auto index = subscript.getDefiningOp<linalg::IndexOp>();
    Value like;
    unsigned likeDim = 0;
    bool spans =
        index && !llvm::is_contained(access.loops, int(index.getDim())) &&
        succeeded(op.mapIterationSpaceDimToOperandDim(index.getDim(), like,
                                                      likeDim)) &&
        traceSize(like, likeDim) == traceSize(access.tensor, dim);
    access.loops.push_back(spans ? int(index.getDim()) : kNoLoop);
  }
  return access;
}

static Nest getGenericNest(linalg::GenericOp op) {
  Nest nest;
  nest.tangled.resize(op.getNumLoops());
  for (utils::IteratorType type : op.getIteratorTypesArray())
    nest.reduced.push_back(linalg::isReductionIterator(type));
  for (OpOperand &operand : op->getOpOperands()) {
    if (op.isScalar(&operand))
      continue;
    SmallVector<int> loops = getLoops(getMap(operand), nest.tangled);
    nest.reads.push_back({operand.get(), &operand, loops});
    if (op.isDpsInit(&operand))
      nest.results.push_back({op.getTiedOpResult(&operand), nullptr, loops});
  }
  for (auto read : op.getBody()->getOps<tensor::ExtractOp>())
    if (read.getTensor().getParentBlock() != op.getBody())
      nest.reads.push_back(getGather(op, read));
  return nest;
}

/// For each dimension of the result of `op`, the one of its operands that it
/// is, if any.
static std::optional<SmallVector<int>> getKeptDims(Operation *op) {
  SmallVector<int> kept(getTensorType(op->getResult(0)).getRank(), kNoLoop);
  auto reshape = [&](auto view, RankedTensorType fine, bool toFine) {
    for (auto [coarse, all] : llvm::enumerate(view.getReassociationIndices())) {
      auto group = llvm::filter_to_vector(
          all, [&](int64_t dim) { return fine.getDimSize(dim) != 1; });
      if (group.size() == 1)
        kept[toFine ? group[0] : coarse] = int(toFine ? coarse : group[0]);
    }
  };
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op)) {
    reshape(expand, expand.getResultType(), true);
  } else if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    reshape(collapse, collapse.getSrcType(), false);
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op)) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    int *next = kept.begin();
    for (auto [dim, offset, size, stride] :
         llvm::enumerate(slice.getMixedOffsets(), slice.getMixedSizes(),
                         slice.getMixedStrides())) {
      bool isWhole = isZeroInteger(offset) && isOneInteger(stride) &&
                     traceSize(size) == traceSize(slice.getSource(), dim);
      if (!dropped[dim])
        *next++ = isWhole ? int(dim) : kNoLoop;
    }
  } else if (isa<SoftmaxOp, tensor::CastOp, tensor::ConcatOp>(op)) {
    std::iota(kept.begin(), kept.end(), 0);
    if (auto concat = dyn_cast<tensor::ConcatOp>(op))
      kept[concat.getDim()] = kNoLoop;
  } else {
    return std::nullopt;
  }
  return kept;
}

std::optional<Nest> padding::getNest(Operation *op) {
  if (!isOnDenseTensors(op) || !isa<RankedTensorType>(op->getResultTypes()[0]))
    return std::nullopt;
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return getGenericNest(generic);
  std::optional<SmallVector<int>> kept = getKeptDims(op);
  if (!kept)
    return std::nullopt;
  Nest nest;
  nest.reduced = nest.tangled = llvm::SmallBitVector(kept->size());
  if (auto softmax = dyn_cast<SoftmaxOp>(op))
    nest.reduced.set(softmax.getDimension());
  nest.results.push_back({op->getResult(0), nullptr, {}});
  for (OpOperand &operand : op->getOpOperands())
    if (auto type = dyn_cast<RankedTensorType>(operand.get().getType()))
      nest.reads.push_back(
          {operand.get(), &operand, SmallVector<int>(type.getRank(), kNoLoop)});
  for (auto [loop, dim] : llvm::enumerate(*kept)) {
    nest.results[0].loops.push_back(dim == kNoLoop ? kNoLoop : int(loop));
    for (Access &read : nest.reads)
      if (dim != kNoLoop)
        read.loops[dim] = int(loop);
  }
  return nest;
}

Axes padding::getAxes(const Access &access, ArrayRef<Axis> loops) {
  return llvm::map_to_vector(access.loops, [&](int loop) {
    return loop == kNoLoop ? Axis::Other : loops[loop];
  });
}

AxisMap::AxisMap(Value tensor, std::optional<unsigned> batchDim,
                 unsigned positionDim)
    : hasBatch(batchDim), block(tensor.getParentBlock()) {
  if (batchDim)
    spread(tensor, *batchDim, Axis::Batch);
  spread(tensor, positionDim, Axis::Position);
}

const Nest *AxisMap::getNestOf(Operation *op) {
  if (!op || op->getBlock() != block)
    return nullptr;
  auto [entry, isNew] = nests.try_emplace(op);
  if (isNew)
    if (std::optional<Nest> nest = getNest(op))
      entry->second = std::make_unique<Nest>(std::move(*nest));
  return entry->second.get();
}

Axes AxisMap::ofTensor(Value tensor) const {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  Axes known = axes.lookup(tensor);
  known.resize(type ? type.getRank() : 0, Axis::Other);
  return known;
}

Axes AxisMap::ofLoops(const Nest &nest) const {
  Axes loops(nest.reduced.size(), Axis::Other);
  for (const Access &access :
       llvm::concat<const Access>(nest.reads, nest.results))
    for (auto [loop, axis] : llvm::zip(access.loops, ofTensor(access.tensor)))
      if (loop != kNoLoop && axis != Axis::Other)
        loops[loop] = axis;
  return loops;
}

unsigned AxisMap::countPositions(ArrayRef<Axis> axes) const {
  return llvm::count(axes, Axis::Batch) == int(hasBatch)
             ? llvm::count(axes, Axis::Position)
             : 0;
}

/// Unrelated ops share splats, empty tensors and tables of positions, so an
/// axis does not spread through those.
void AxisMap::spread(Value tensor, unsigned dim, Axis axis) {
  SmallVector<std::pair<Value, unsigned>> pending;
  auto mark = [&](Value value, unsigned at) {
    Axes own = ofTensor(value);
    if (own[at] != Axis::Other || getSplat(value) ||
        value.getDefiningOp<tensor::EmptyOp>() ||
        (axis == Axis::Position && hasBatch &&
         !llvm::is_contained(own, Axis::Batch)))
      return;
    own[at] = axis;
    axes[value] = own;
    pending.emplace_back(value, at);
  };
  auto cross = [&](Operation *op, Value value, unsigned at) {
    const Nest *nest = getNestOf(op);
    if (!nest)
      return;
    auto all = llvm::concat<const Access>(nest->reads, nest->results);
    for (const Access &from : all)
      if (from.tensor == value && from.loops[at] != kNoLoop)
        for (const Access &to : all)
          if (const int *same = llvm::find(to.loops, from.loops[at]);
              same != to.loops.end())
            mark(to.tensor, same - to.loops.begin());
  };
  mark(tensor, dim);
  while (!pending.empty()) {
    auto [value, at] = pending.pop_back_val();
    cross(value.getDefiningOp(), value, at);
    for (Operation *user : value.getUsers())
      cross(block->findAncestorOpInBlock(*user), value, at);
  }
}
