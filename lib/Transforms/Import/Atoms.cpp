//===- Atoms.cpp - Pointwise work, one scalar op at a time ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

void generics::foldCopies(RewriterBase &rewriter, GenericOp op) {
  rewriter.setInsertionPoint(op);
  for (OpOperand *input : op.getDpsInputOperands()) {
    while (isCopy(input->get().getDefiningOp<GenericOp>())) {
      auto copy = input->get().getDefiningOp<GenericOp>();
      AffineMap map = getMap(copy->getOpOperand(0))
                          .compose(inversePermutation(getResultMap(copy)))
                          .compose(getMap(*input));
      if (!keepsLoops(*input, map))
        break;
      input->set(copy->getOperand(0));
      setMap(*input, map);
    }
  }
  // A broadcast of a splat stays one, so that a contraction can read through
  // it.
  if (looksLikeContraction(op) || isCopy(op))
    return;
  for (unsigned index : llvm::reverse(llvm::seq(op.getNumDpsInputs()))) {
    OpOperand &input = op->getOpOperand(index);
    OpFoldResult splat = getSplat(input.get());
    if (splat && keepsLoops(input, {}))
      replaceInput(op, index, createScalar(rewriter, op.getLoc(), splat));
  }
}

/// Whether `tensor` holds the values of a loop, which are never negative.
static bool isIota(Value tensor) {
  GenericOp atom = getPointwiseProducer(tensor);
  Operation *scalar = getAtomOp(atom);
  if (isa_and_present<arith::IndexCastOp>(scalar))
    return scalar->getResult(0).getType().isInteger(64) &&
           atom.getNumDpsInputs() == 1 && isIota(atom.getInputs()[0]);
  return isa_and_present<linalg::IndexOp>(scalar);
}

namespace {
/// Moves scalar ops out of one generic, each into an atom of its own.
class AtomSplitter {
public:
  AtomSplitter(RewriterBase &rewriter, GenericOp op)
      : rewriter(rewriter), op(op), loopSizes(op.getNumLoops()) {
    rewriter.setInsertionPoint(op);
    for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
      AffineMap map = getMap(operand);
      if (op.isDpsInput(&operand) || op.getNumReductionLoops() == 0)
        pieces[op.getMatchingBlockArgument(&operand)] = {operand.get(), map};
      for (auto [dim, expr] : llvm::enumerate(map.getResults()))
        if (auto loop = dyn_cast<AffineDimExpr>(expr))
          if (!loopSizes[loop.getPosition()])
            loopSizes[loop.getPosition()] =
                getSize(rewriter, operand.get(), dim);
    }
  }

  void run() {
    for (Operation &scalar :
         llvm::make_early_inc_range(op.getBody()->without_terminator()))
      if (!fold(scalar))
        extract(scalar);
    if (op.getNumReductionLoops() == 0)
      replaceResults();
    else
      readAtoms();
  }

private:
  /// A value of the body as a tensor, and how the loops read it.
  struct Piece {
    Value tensor;
    AffineMap map;
  };

  bool isInBody(Value value) { return value.getParentBlock() == op.getBody(); }

  bool fold(Operation &scalar) {
    SmallVector<Value> folded;
    // Frontends wrap negative indices around even where there are none.
    auto compare = dyn_cast<arith::CmpIOp>(scalar);
    if (compare && matchPattern(compare.getRhs(), m_Zero()) &&
        pieces.contains(compare.getLhs()) &&
        isIota(pieces[compare.getLhs()].tensor) &&
        llvm::is_contained(
            {arith::CmpIPredicate::sge, arith::CmpIPredicate::slt},
            compare.getPredicate())) {
      folded.push_back(arith::ConstantIntOp::create(
          rewriter, scalar.getLoc(),
          compare.getPredicate() == arith::CmpIPredicate::sge, 1));
    } else if (failed(rewriter.tryFold(&scalar, folded)) || folded.empty()) {
      return false;
    }
    rewriter.replaceOp(&scalar, folded);
    return true;
  }

  /// The loops that `scalar` depends on. They keep the order of an operand that
  /// has them all, so that a transpose moves on to the op that absorbs it.
  SmallVector<AffineExpr> getLoops(Operation &scalar) {
    if (auto index = dyn_cast<linalg::IndexOp>(scalar))
      return {rewriter.getAffineDimExpr(index.getDim())};
    SmallVector<AffineMap> maps;
    for (Value operand : scalar.getOperands())
      if (isInBody(operand))
        maps.push_back(pieces[operand].map);
    llvm::SmallBitVector used = getUnusedDimsBitVector(maps).flip();
    maps.append(
        {getResultMap(op), rewriter.getMultiDimIdentityMap(used.size())});
    SmallVector<AffineExpr> loops;
    for (AffineMap map : maps) {
      loops = llvm::filter_to_vector(map.getResults(), [&](AffineExpr expr) {
        auto loop = dyn_cast<AffineDimExpr>(expr);
        return loop && used[loop.getPosition()];
      });
      if (loops.size() == used.count())
        break;
    }
    return loops;
  }

  void extract(Operation &scalar) {
    auto inBody = llvm::filter_to_vector(scalar.getOperands(),
                                         [&](Value v) { return isInBody(v); });
    bool isIndex = isa<linalg::IndexOp>(scalar);
    if (inBody.empty() && !isIndex)
      return rewriter.moveOpBefore(&scalar, op);
    // What depends on the accumulator stays in the reduction.
    if (!llvm::all_of(inBody, [&](Value v) { return pieces.contains(v); }))
      return;

    AffineMap toAtom =
        AffineMap::get(op.getNumLoops(), 0, getLoops(scalar), op.getContext());
    AffineMap fromAtom = inverseAndBroadcastProjectedPermutation(toAtom);
    SmallVector<OpFoldResult> sizes;
    for (unsigned dim : llvm::seq(toAtom.getNumResults()))
      sizes.push_back(loopSizes[toAtom.getDimPosition(dim)]);
    Location loc = op.getLoc();
    Value init =
        createEmpty(rewriter, loc, sizes, scalar.getResult(0).getType());
    Operation *copy = nullptr;
    GenericOp atom = createPointwise(
        rewriter, loc, {}, init, rewriter.getMultiDimIdentityMap(sizes.size()),
        [&](OpBuilder &builder, ValueRange) {
          copy = isIndex ? linalg::IndexOp::create(builder, loc, 0)
                         : builder.clone(scalar);
          return copy->getResult(0);
        });
    for (OpOperand &operand : copy->getOpOperands()) {
      if (!isInBody(operand.get()))
        continue;
      Piece piece = pieces[operand.get()];
      operand.set(addInput(atom, piece.tensor, piece.map.compose(fromAtom)));
    }
    atom->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    pieces[scalar.getResult(0)] = {atom.getResult(0), toAtom};
  }

  void replaceResults() {
    SmallVector<Value> results;
    for (auto [index, value] :
         llvm::enumerate(op.getBody()->getTerminator()->getOperands())) {
      if (isInBody(value)) {
        results.push_back(createCopyFor(
            rewriter, op, index, pieces[value].tensor, pieces[value].map));
        continue;
      }
      Value empty =
          createEmpty(rewriter, op.getLoc(),
                      getSizes(rewriter, op.getResult(index)), value.getType());
      results.push_back(
          linalg::FillOp::create(rewriter, op.getLoc(), value, empty)
              .getResult(0));
    }
    rewriter.replaceOp(op, results);
  }

  /// Leaves a reduction with the ops that combine, and atoms as its inputs.
  void readAtoms() {
    for (Operation &scalar : llvm::make_early_inc_range(
             llvm::drop_begin(llvm::reverse(*op.getBody())))) {
      auto piece = pieces.find(scalar.getResult(0));
      if (piece == pieces.end())
        continue;
      if (!scalar.use_empty())
        scalar.getResult(0).replaceAllUsesWith(
            addInput(op, piece->second.tensor, piece->second.map));
      scalar.erase();
    }
    for (unsigned index : llvm::reverse(llvm::seq(op.getNumDpsInputs()))) {
      Value element = op.getBody()->getArgument(index);
      if (element.use_empty() && keepsLoops(op->getOpOperand(index), {}))
        replaceInput(op, index, element);
    }
  }

  RewriterBase &rewriter;
  GenericOp op;
  SmallVector<OpFoldResult> loopSizes;
  DenseMap<Value, Piece> pieces;
};
} // namespace

static bool canSplitIntoAtoms(GenericOp op) {
  if (!llvm::all_of(op.getIndexingMapsArray(), isPlain) ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      !llvm::all_of(op.getBody()->without_terminator(), [](Operation &scalar) {
        return isScalarMath(scalar) && scalar.getNumResults() == 1 &&
               isPure(&scalar);
      }))
    return false;
  if (op.getNumReductionLoops() == 0)
    return llvm::all_of(op.getDpsInitsMutable(), [](OpOperand &init) {
      return getMap(init).isPermutation();
    });
  // No atom may be larger than an input, in case it is not fused again.
  return op.getNumResults() == 1 && !looksLikeContraction(op) &&
         llvm::any_of(op.getDpsInputOperands(), [](OpOperand *input) {
           return getMap(*input).isPermutation();
         });
}

void generics::splitIntoAtoms(RewriterBase &rewriter, Operation *root) {
  for (GenericOp op : collectGenerics(root)) {
    foldCopies(rewriter, op);
    if (isContraction(op)) {
      op = canonicalizeContraction(rewriter, op);
      if (!op)
        continue;
      foldCopies(rewriter, op);
    }
    if (canSplitIntoAtoms(op))
      AtomSplitter(rewriter, op).run();
  }
}
