//===- MergeLoops.cpp - Loops that always travel together -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Import/Editing.h"

#include "braid/Transforms/Forming/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

namespace {
/// Finds the loops of a chain that directly follow one other loop in every
/// tensor that has either.
class LoopPairs {
public:
  explicit LoopPairs(ChainOp chain) {
    Block *body = chain.getBody();
    unsigned count = 0;
    for (Operation &stage : body->without_terminator()) {
      firstLoop[&stage] = count;
      count += getResultMap(&stage).getNumDims();
    }
    shared.grow(count);
    for (Operation &stage : body->without_terminator())
      for (OpOperand *input : getInputs(&stage))
        if (input->get().getParentBlock() == body)
          share(*input);
    shared.compress();
    loops.resize(shared.getNumClasses());
    for (Operation &stage : body->without_terminator())
      visit(&stage);
  }

  /// Whether `loop` of `stage` merges into the loop before it.
  bool isInner(Operation *stage, unsigned loop) const {
    return isInner(getId(stage, loop));
  }
  bool any() const {
    return llvm::any_of(llvm::seq<int>(loops.size()),
                        [&](int id) { return isInner(id); });
  }

private:
  static constexpr int kNone = -1, kUnseen = -2;
  struct Loop {
    int before = kUnseen, after = kUnseen;
    bool pinned = false;
    /// Whether it is a row of a reduction or of a lone map, or a loop of a
    /// product's micro kernel. Merging batch loops gains nothing.
    bool inKernel = false;
  };

  int getId(Operation *stage, unsigned loop) const {
    return shared[firstLoop.at(stage) + loop];
  }

  bool isInner(int id) const {
    const Loop &inner = loops[id];
    return inner.before >= 0 && loops[inner.before].after == id &&
           !loops[inner.before].pinned && !inner.pinned && inner.inKernel;
  }

  void share(OpOperand &use) {
    Operation *producer = use.get().getDefiningOp();
    for (auto [read, written] : llvm::zip(
             getMap(use).getResults(), getResultMap(producer).getResults())) {
      auto from = dyn_cast<AffineDimExpr>(written);
      if (!from)
        continue;
      if (auto to = dyn_cast<AffineDimExpr>(read))
        shared.join(firstLoop[use.getOwner()] + to.getPosition(),
                    firstLoop[producer] + from.getPosition());
      else
        underWindow[producer].push_back(from.getPosition());
    }
  }

  void visit(Operation *stage) {
    auto pin = [&](unsigned loop) { loops[getId(stage, loop)].pinned = true; };
    unsigned numLoops = getResultMap(stage).getNumDims();
    llvm::for_each(underWindow.lookup(stage), pin);
    stage->walk([&](linalg::IndexOp index) { pin(index.getDim()); });
    if (auto softmax = dyn_cast<SoftmaxOp>(stage))
      pin(softmax.getDimension());
    if (isa<tensor::PadOp>(stage))
      llvm::for_each(llvm::seq(numLoops), pin);
    if (isContraction(stage))
      for (unsigned loop : llvm::seq(numLoops))
        loops[getId(stage, loop)].inKernel |=
            !isBatchLoop(cast<GenericOp>(stage), loop);
    else if (getUnusedDimsBitVector(getResultMap(stage)).any())
      for (unsigned loop : llvm::seq(numLoops))
        loops[getId(stage, loop)].inKernel |=
            getResultMap(stage).isFunctionOfDim(loop);
    else if (llvm::hasNItems(*stage->getBlock(), 2) && isPointwise(stage) &&
             numLoops)
      for (unsigned dim : llvm::seq(numLoops - 1))
        loops[getId(stage, getResultMap(stage).getDimPosition(dim))].inKernel =
            true;

    auto record = [](int &neighbour, int id) {
      neighbour = neighbour == kUnseen || neighbour == id ? id : kNone;
    };
    for (OpOperand &operand : stage->getOpOperands()) {
      int previous = kNone;
      for (AffineExpr expr : getMap(operand).getResults()) {
        auto dim = dyn_cast<AffineDimExpr>(expr);
        int id = dim ? getId(stage, dim.getPosition()) : kNone;
        for (unsigned loop : llvm::seq(numLoops))
          if (!dim && expr.isFunctionOfDim(loop))
            pin(loop);
        if (dim)
          record(loops[id].before, previous);
        if (previous != kNone)
          record(loops[previous].after, id);
        previous = id;
      }
      if (previous != kNone)
        record(loops[previous].after, kNone);
    }
  }

  DenseMap<Operation *, unsigned> firstLoop;
  DenseMap<Operation *, SmallVector<unsigned>> underWindow;
  llvm::IntEqClasses shared;
  SmallVector<Loop> loops;
};
} // namespace

static SmallVector<ReassociationIndices>
getGroups(const LoopPairs &pairs, Operation *stage, AffineMap map) {
  SmallVector<ReassociationIndices> groups;
  for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    if (!loop || !pairs.isInner(stage, loop.getPosition()))
      groups.emplace_back();
    groups.back().push_back(dim);
  }
  return groups;
}

/// Collapses an operand of a chain. An accumulator stays a plain fill.
static Value collapse(OpBuilder &builder, Value tensor,
                      ArrayRef<ReassociationIndices> groups) {
  if (int64_t(groups.size()) == getTensorType(tensor).getRank())
    return tensor;
  Location loc = tensor.getLoc();
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>())
    return linalg::FillOp::create(builder, loc, fill.value(),
                                  collapse(builder, fill.output(), groups))
        .getResult(0);
  auto empty = tensor.getDefiningOp<tensor::EmptyOp>();
  if (!empty)
    return builder.createOrFold<tensor::CollapseShapeOp>(loc, tensor, groups);
  SmallVector<OpFoldResult> fine = empty.getMixedSizes(), sizes;
  for (const ReassociationIndices &group : groups) {
    int64_t fixed = 1;
    SmallVector<Value> factors;
    for (int64_t dim : group) {
      if (auto size = dyn_cast<Value>(fine[dim]))
        factors.push_back(size);
      else
        fixed *= empty.getType().getDimSize(dim);
    }
    OpFoldResult product = builder.getIndexAttr(fixed);
    for (Value factor : factors)
      product = builder.createOrFold<arith::MulIOp>(
          loc, factor, getValueOrCreateConstantIndexOp(builder, loc, product));
    sizes.push_back(product);
  }
  return createEmpty(builder, loc, sizes, empty.getType().getElementType());
}

static void mergeStage(OpBuilder &builder, const LoopPairs &pairs,
                       Operation *stage) {
  unsigned numLoops = 0;
  SmallVector<unsigned> numbers;
  SmallVector<AffineExpr> renamed;
  for (unsigned loop : llvm::seq(getResultMap(stage).getNumDims())) {
    numbers.push_back(numLoops);
    renamed.push_back(builder.getAffineDimExpr(numLoops));
    numLoops += !pairs.isInner(stage, loop);
  }
  if (numLoops == numbers.size())
    return;

  SmallVector<AffineMap> maps;
  for (OpOperand &operand : stage->getOpOperands()) {
    AffineMap map = getMap(operand);
    SmallVector<ReassociationIndices> groups = getGroups(pairs, stage, map);
    SmallVector<AffineExpr> exprs;
    for (const ReassociationIndices &group : groups)
      exprs.push_back(map.getResult(group[0]).replaceDims(renamed));
    maps.push_back(AffineMap::get(numLoops, 0, exprs, builder.getContext()));
    if (operand.get().getParentBlock() != stage->getBlock())
      operand.set(collapse(builder, operand.get(), groups));
  }
  // The last operand has the shape of the result.
  Value result = stage->getResult(0);
  result.setType(getTensorType(stage->getOperands().back())
                     .clone(getElementTypeOrSelf(result)));
  if (auto softmax = dyn_cast<SoftmaxOp>(stage))
    return softmax.setDimension(numbers[softmax.getDimension()]);

  auto generic = cast<GenericOp>(stage);
  SmallVector<utils::IteratorType> iterators;
  for (auto [loop, type] : llvm::enumerate(generic.getIteratorTypesArray()))
    if (!pairs.isInner(stage, loop))
      iterators.push_back(type);
  setLoops(generic, iterators, maps);
  stage->walk(
      [&](linalg::IndexOp index) { index.setDim(numbers[index.getDim()]); });
}

bool braid::mergeLoops(RewriterBase &rewriter, ChainOp chain) {
  if (chain.getSchedule() || chain.getLoops())
    return false;
  LoopPairs pairs(chain);
  if (!pairs.any())
    return false;

  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(chain);
  Block *body = chain.getBody();
  ValueRange yielded = body->getTerminator()->getOperands();
  SmallVector<SmallVector<OpFoldResult>> sizes;
  SmallVector<SmallVector<ReassociationIndices>> groups;
  for (Value value : yielded) {
    Operation *stage = value.getDefiningOp();
    sizes.push_back(getSizes(rewriter, value));
    groups.push_back(getGroups(pairs, stage, getResultMap(stage)));
  }
  rewriter.modifyOpInPlace(chain, [&] {
    for (Operation &stage : body->without_terminator())
      mergeStage(rewriter, pairs, &stage);
    for (auto [result, value] : llvm::zip(chain.getResults(), yielded))
      result.setType(value.getType());
  });
  rewriter.setInsertionPointAfter(chain);
  for (auto [index, result] : llvm::enumerate(chain.getResults())) {
    Value fine = createExpand(rewriter, result, groups[index], sizes[index]);
    if (fine != result)
      rewriter.replaceAllUsesExcept(result, fine, fine.getDefiningOp());
  }
  return true;
}
