//===- Proof.cpp - Which ops need no padded position ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A walk from the results to the arguments. An op is packed if it can be, and
// no reader needs its padded positions. An op that stays padded needs those of
// its operands, unless it is shown to ignore them or they are constant.
//
//===----------------------------------------------------------------------===//

#include "Proof.h"

#include "braid/Analysis/Contractions.h"
#include "braid/Analysis/Generics.h"

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;
using linalg::GenericOp;

namespace {
class Prover {
public:
  Prover(SoftmaxOp seed, AxisMap &axes, Elements &elements,
         const llvm::SmallBitVector &unwanted)
      : seed(seed), block(*seed->getBlock()), axes(axes), elements(elements),
        unwanted(unwanted) {}

  Proof run(Mask mask);

private:
  /// What a tensor comes from.
  enum Origin : uint8_t { kProduct = 1, kMasked = 2, kUnmasked = 4 };

  unsigned countPositions(Value tensor) {
    return axes.countPositions(axes.ofTensor(tensor));
  }
  SmallVector<const Term *> atPadding(ArrayRef<Axis> dims, unsigned padded);
  const Term *getPadding(Value tensor, unsigned dim);
  bool isMasked(SoftmaxOp op);
  void require(Value value);
  void findOrigins();
  bool canPack(Operation *op);
  bool ignoresPadding(GenericOp op, OpOperand &use);
  OpFoldResult getOnlyPosition(OpOperand &use, unsigned dim);
  std::optional<TypedAttr> findFill(Operation *reader, OpOperand &use);
  Operation *findObstacle(OpOperand &use);

  SoftmaxOp seed;
  Block &block;
  AxisMap &axes;
  Elements &elements;
  const llvm::SmallBitVector &unwanted;
  Proof proof;
  DenseMap<Value, unsigned> origins;
  /// For an op that stays padded, the one that is to blame.
  DenseMap<Operation *, Operation *> obstacles;
};
} // namespace

/// Subscripts, or loops, of which number `padded` is at a padded position.
SmallVector<const Term *> Prover::atPadding(ArrayRef<Axis> dims,
                                            unsigned padded) {
  auto terms = llvm::map_to_vector(dims, [&](Axis axis) {
    return axis == Axis::Batch ? elements.batch : elements.unknown;
  });
  terms[padded] = elements.position;
  return terms;
}

const Term *Prover::getPadding(Value tensor, unsigned dim) {
  return elements.getElement(tensor, atPadding(axes.ofTensor(tensor), dim));
}

bool Prover::isMasked(SoftmaxOp op) {
  return countPositions(op) &&
         axes.ofTensor(op)[op.getDimension()] == Axis::Position &&
         elements.isHidden(getPadding(op.getInput(), op.getDimension()));
}

/// Notes that the tables are built from `value`.
void Prover::require(Value value) {
  Operation *op = value ? value.getDefiningOp() : nullptr;
  if (!op)
    return;
  obstacles[op] = op;
  if (!proof.ready || proof.ready->isBeforeInBlock(op))
    proof.ready = op;
}

void Prover::findOrigins() {
  for (Operation &op : block) {
    unsigned origin = isContraction(&op) ? kProduct : 0;
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        origin |= origins.lookup(operand);
    });
    if (auto softmax = dyn_cast<SoftmaxOp>(op);
        softmax &&
        axes.ofTensor(softmax)[softmax.getDimension()] == Axis::Position)
      origin |= isMasked(softmax) ? kMasked : kUnmasked;
    for (Value result : op.getResults())
      if (countPositions(result))
        origins[result] = origin;
  }
}

bool Prover::canPack(Operation *op) {
  const Nest *nest = axes.getNestOf(op);
  if (!nest)
    return false;
  Axes loops = axes.ofLoops(*nest);
  unsigned positions = axes.countPositions(loops);
  if (!positions || (positions > 1 && op->getNumResults() > 1))
    return false;
  for (const Access &result : nest->results)
    if (!countPositions(result.tensor) ||
        getAxes(result, loops) != axes.ofTensor(result.tensor))
      return false;
  // A factor for each sequence or position would be copied for each token.
  for (const Access &read : nest->reads)
    if (Axes own = getAxes(read, loops);
        isContraction(op) && !axes.countPositions(own) &&
        llvm::count(own, Axis::Other) != int(own.size()))
      return false;

  for (auto [loop, axis] : llvm::enumerate(loops)) {
    if (axis != Axis::Other && nest->tangled[loop])
      return false;
    if (axis == Axis::Other || !nest->reduced[loop])
      continue;
    if (axis == Axis::Batch || positions == 1)
      return false;
    auto generic = dyn_cast<GenericOp>(op);
    if (generic ? elements.getYields(generic, atPadding(loops, loop),
                                     generic.getDpsInitOperand(0))[0] !=
                      elements.probe
                : !isMasked(cast<SoftmaxOp>(op)))
      return false;
  }
  return true;
}

bool Prover::ignoresPadding(GenericOp op, OpOperand &use) {
  const Nest *nest = axes.getNestOf(op);
  if (!nest || !op.isDpsInput(&use) || !isMemoryEffectFree(op))
    return false;
  const Access &read = *llvm::find_if(
      nest->reads, [&](const Access &access) { return access.use == &use; });
  Axes loops = axes.ofLoops(*nest), dims = axes.ofTensor(use.get());
  if (!axes.countPositions(loops) || getAxes(read, loops) != dims)
    return false;
  int loop = read.loops[llvm::find(dims, Axis::Position) - dims.begin()];
  return llvm::none_of(
      elements.getYields(op, atPadding(loops, loop), &use),
      [](const Term *term) { return term->parts & Term::kProbe; });
}

/// The one subscript with which `use` reads `dim`, if there is just one.
OpFoldResult Prover::getOnlyPosition(OpOperand &use, unsigned dim) {
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(use.getOwner()))
    return isOneInteger(slice.getMixedSizes()[dim])
               ? slice.getMixedOffsets()[dim]
               : nullptr;
  auto op = dyn_cast<GenericOp>(use.getOwner());
  if (!op || !op.isDpsInput(&use))
    return nullptr;
  auto fixed = dyn_cast<AffineConstantExpr>(getMap(use).getResult(dim));
  return fixed ? Builder(op).getIndexAttr(fixed.getValue()) : OpFoldResult();
}

/// What may stand in the padding of the tensor that `use` reads as a whole.
std::optional<TypedAttr> Prover::findFill(Operation *reader, OpOperand &use) {
  Value tensor = use.get();
  unsigned origin = origins.lookup(tensor);
  if (!(origin & kProduct) || countPositions(tensor) != 1 ||
      (proof.ready && !proof.ready->isBeforeInBlock(reader)))
    return std::nullopt;
  Axes dims = axes.ofTensor(tensor);
  unsigned dim = llvm::find(dims, Axis::Position) - dims.begin();
  TypedAttr zero = Builder(reader).getZeroAttr(getElementTypeOrSelf(tensor));
  if (!zero)
    return std::nullopt;
  // The padding of a result that other attention reaches is another mask's.
  if (reader == block.getTerminator() && unwanted[use.getOperandNumber()] &&
      (origin & (kMasked | kUnmasked)) == kMasked)
    return zero;

  const Term *padding = getPadding(tensor, dim);
  auto softmax = dyn_cast<SoftmaxOp>(reader);
  if (padding->isConstant() || (softmax && isMasked(softmax)))
    return padding->constant;
  if (reader != use.getOwner())
    return std::nullopt;
  if (auto op = dyn_cast<GenericOp>(reader); op && ignoresPadding(op, use))
    return zero;
  OpFoldResult only = getOnlyPosition(use, dim);
  if (!only)
    return std::nullopt;
  require(dyn_cast<Value>(only));
  proof.extras.push_back(only);
  return TypedAttr();
}

/// The op that needs the padded positions behind `use`, if there is one.
Operation *Prover::findObstacle(OpOperand &use) {
  Operation *reader = block.findAncestorOpInBlock(*use.getOwner());
  if (auto dim = dyn_cast<tensor::DimOp>(use.getOwner());
      dim && dim.getConstantIndex())
    return nullptr;
  bool isPacked = proof.packed.contains(reader);
  if (isPacked) {
    const Nest &nest = *axes.getNestOf(reader);
    const Access *read = llvm::find_if(
        nest.reads, [&](const Access &access) { return access.use == &use; });
    if (read != nest.reads.end() &&
        getAxes(*read, axes.ofLoops(nest)) == axes.ofTensor(use.get()))
      return nullptr;
  }
  if (std::optional<TypedAttr> fill = findFill(reader, use)) {
    proof.fills[&use] = *fill;
    return nullptr;
  }
  return isPacked ? reader : obstacles.lookup_or(reader, reader);
}

Proof Prover::run(Mask mask) {
  proof.mask = mask;
  Axes dims = axes.ofTensor(seed.getInput());
  proof.length = traceSize(seed.getInput(), seed.getDimension());
  proof.sequences =
      axes.hasBatch ? traceSize(seed.getInput(),
                                llvm::find(dims, Axis::Batch) - dims.begin())
                    : Size{Builder(seed).getIndexAttr(1)};
  require(proof.length.getSource());
  require(proof.sequences.getSource());
  for (const Term *term : getPostOrder(mask.test))
    require(term->source);
  findOrigins();

  bool packsProduct = false, packsAttention = false;
  for (Operation &op : llvm::reverse(block)) {
    if (llvm::none_of(op.getResults(),
                      [&](Value result) { return countPositions(result); }))
      continue;
    Operation *obstacle = obstacles.lookup(&op);
    for (OpOperand &use : op.getUses())
      if (Operation *found = findObstacle(use); found && !obstacle)
        obstacle = found;
    // An op that mixes positions is to blame even if its readers are too.
    if (!canPack(&op))
      obstacle = &op;

    auto softmax = dyn_cast<SoftmaxOp>(op);
    bool isAttention =
        softmax && countPositions(softmax) > 1 && isMasked(softmax);
    if (obstacle) {
      obstacles[&op] = obstacle;
      if (!proof.obstacle && (isAttention || &op == seed))
        proof.obstacle = obstacle;
      continue;
    }
    proof.packed.insert(&op);
    packsProduct |= isContraction(&op);
    packsAttention |= isAttention;
  }
  // A softmax that pools is cheap, and stays padded.
  proof.isUseful =
      packsAttention || (packsProduct && countPositions(seed) == 1);
  if (proof.isUseful && proof.obstacle == seed)
    proof.obstacle = nullptr;
  return std::move(proof);
}

Proof padding::prove(SoftmaxOp seed, Mask mask, AxisMap &axes,
                     Elements &elements, const llvm::SmallBitVector &unwanted) {
  return Prover(seed, axes, elements, unwanted).run(mask);
}
