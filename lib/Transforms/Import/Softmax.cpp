//===- Softmax.cpp - Every spelling of softmax as one op ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The matchers read atoms and one-op reductions after CSE, so "the same tensor"
// is the same value, read through the same map from the loops of the last op.

#include "Steps.h"

#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDRECOGNIZESOFTMAX
#include "braid/Transforms/Import/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

namespace {
/// A scalar, or a tensor with the map through which the root's loops read it.
/// The null term matches nothing.
struct Term {
  Value value;
  AffineMap map;

  explicit operator bool() const { return bool(value); }
  bool operator==(const Term &other) const {
    return value && value == other.value && map == other.map;
  }
  GenericOp getAtom() const {
    GenericOp atom = map ? getPointwiseProducer(value) : nullptr;
    return getAtomOp(atom) ? atom : nullptr;
  }
  template <typename OpT>
  OpT getOp() const {
    return dyn_cast_if_present<OpT>(getAtomOp(getAtom()));
  }
  /// An operand of the atom's scalar op.
  Term getOperand(unsigned index) const {
    GenericOp atom = getAtom();
    Value operand = getAtomOp(atom)->getOperand(index);
    if (operand.getParentBlock() != atom.getBody())
      return {operand, AffineMap()};
    OpOperand &input =
        atom->getOpOperand(cast<BlockArgument>(operand).getArgNumber());
    return {input.get(), getMap(input)
                             .compose(inversePermutation(getResultMap(atom)))
                             .compose(map)};
  }
  /// That operand, if the scalar op is an `OpT`.
  template <typename OpT>
  Term operandOf(unsigned index = 0) const {
    return getOp<OpT>() ? getOperand(index) : Term();
  }
  template <typename OpT>
  Term skip() const {
    return getOp<OpT>() ? getOperand(0) : *this;
  }
  std::optional<APFloat> getConstant() const {
    return value && !map ? getConstantFloat(value) : std::nullopt;
  }
};

/// A reduction along one of the root's loops.
struct Reduction {
  Term input;
  OpFoldResult seed;
  /// The body, whose arguments are an element and the accumulator.
  Block *body = nullptr;

  /// The op that combines the two arguments, if it is all there is.
  Operation *getCombiner() const {
    Operation *combiner = body->back().getOperand(0).getDefiningOp();
    return combiner && combiner->getNumOperands() == 2 &&
                   takesBoth(combiner->getOperand(0), combiner->getOperand(1))
               ? combiner
               : nullptr;
  }
  bool takesBoth(Value lhs, Value rhs) const {
    return lhs != rhs && llvm::is_contained(body->getArguments(), lhs) &&
           llvm::is_contained(body->getArguments(), rhs);
  }
};

/// A softmax of `scores` along the root's loop `axis`.
struct Match {
  Term scores;
  AffineExpr axis;
};
} // namespace

static std::optional<Reduction> getReduction(Term term, AffineExpr axis) {
  auto op = term.map ? term.value.getDefiningOp<GenericOp>() : nullptr;
  if (!op || op.getNumDpsInputs() != 1 || op.getNumResults() != 1 ||
      op.getNumReductionLoops() != 1 || !isMemoryEffectFree(op) ||
      !getResultMap(op).isProjectedPermutation() ||
      getResultMap(op).getNumResults() + 1 != op.getNumLoops() ||
      term.map.getResultPosition(axis))
    return std::nullopt;
  SmallVector<AffineExpr> loops(op.getNumLoops(), axis);
  for (auto [dim, expr] : llvm::enumerate(term.map.getResults()))
    loops[getResultMap(op).getDimPosition(dim)] = expr;
  AffineMap map = getMap(op->getOpOperand(0))
                      .compose(AffineMap::get(term.map.getNumDims(), 0, loops,
                                              op.getContext()));
  return Reduction{
      {op->getOperand(0), map}, getSplat(op.getDpsInits()[0]), op.getBody()};
}

/// Whether the body selects the larger of its arguments. What it does with NaN
/// does not matter, since one NaN among the scores makes their sum NaN.
static bool selectsLarger(const Reduction &reduction) {
  auto select =
      reduction.body->back().getOperand(0).getDefiningOp<arith::SelectOp>();
  auto compare =
      select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  if (!compare || !reduction.takesBoth(compare.getLhs(), compare.getRhs()) ||
      !reduction.takesBoth(select.getTrueValue(), select.getFalseValue()))
    return false;
  using P = arith::CmpFPredicate;
  if (select.getTrueValue() == compare.getLhs())
    return llvm::is_contained({P::OGT, P::OGE, P::UGT, P::UGE},
                              compare.getPredicate());
  return llvm::is_contained({P::OLT, P::OLE, P::ULT, P::ULE},
                            compare.getPredicate());
}

static bool isMaximumOf(Term term, const Match &match) {
  std::optional<Reduction> max =
      getReduction(term.skip<arith::ExtFOp>(), match.axis);
  if (!max || !(max->input.skip<arith::ExtFOp>() == match.scores))
    return false;
  std::optional<APFloat> seed = getConstantFloat(max->seed);
  if (!seed)
    return false;
  Operation *combiner = max->getCombiner();
  if (seed->isNaN())
    return isa_and_present<arith::MaxNumFOp>(combiner);
  return seed->isNegative() && (seed->isInfinity() || seed->isLargest()) &&
         (isa_and_present<arith::MaximumFOp, arith::MaxNumFOp>(combiner) ||
          selectsLarger(*max));
}

/// The one loop that `scores` has and the per-row `statistic` lacks.
static std::optional<Match> getCandidate(Term scores, Term statistic) {
  scores = scores.skip<arith::ExtFOp>();
  if (!scores.map || !statistic.map || !scores.map.isProjectedPermutation())
    return std::nullopt;
  for (AffineExpr loop : scores.map.getResults())
    if (!statistic.map.getResultPosition(loop))
      return Match{scores, loop};
  return std::nullopt;
}

/// Matches exp(x - max x).
static std::optional<Match> matchWeights(Term weights) {
  Term shifted = weights.skip<arith::ExtFOp>().operandOf<math::ExpOp>();
  Term max = shifted.operandOf<arith::SubFOp>(1);
  std::optional<Match> match =
      getCandidate(shifted.operandOf<arith::SubFOp>(0), max);
  return match && isMaximumOf(max, *match) ? match : std::nullopt;
}

/// Whether `term` is sum exp(x - max x).
static bool isDenominator(Term term, const Match &match) {
  std::optional<Reduction> sum =
      getReduction(term.skip<arith::TruncFOp>(), match.axis);
  if (!sum || !isZero(sum->seed) ||
      !isa_and_present<arith::AddFOp>(sum->getCombiner()))
    return false;
  std::optional<Match> summed = matchWeights(sum->input);
  return summed && summed->scores == match.scores && summed->axis == match.axis;
}

/// Matches a / b or a * (1 / b).
static std::pair<Term, Term> matchQuotient(Term term) {
  if (term.getOp<arith::DivFOp>())
    return {term.getOperand(0), term.getOperand(1)};
  for (unsigned side : {0, 1}) {
    Term reciprocal = term.operandOf<arith::MulFOp>(side);
    std::optional<APFloat> one =
        reciprocal.operandOf<arith::DivFOp>(0).getConstant();
    if (one && one->isExactlyValue(1))
      return {term.getOperand(1 - side), reciprocal.getOperand(1)};
  }
  return {};
}

static std::optional<Match> matchDivided(Term weights, Term sum) {
  std::optional<Match> match = matchWeights(weights);
  return match && isDenominator(sum, *match) ? match : std::nullopt;
}

/// Matches exp(x - (max + log sum)) and exp((x - max) - log sum).
static std::optional<Match> matchLogarithmic(Term root) {
  Term exponent = root.operandOf<math::ExpOp>();
  Term lhs = exponent.operandOf<arith::SubFOp>(0);
  Term rhs = exponent.operandOf<arith::SubFOp>(1);
  std::array<Term, 3> spellings[] = {
      {lhs, rhs.operandOf<arith::AddFOp>(0), rhs.operandOf<arith::AddFOp>(1)},
      {lhs, rhs.operandOf<arith::AddFOp>(1), rhs.operandOf<arith::AddFOp>(0)},
      {lhs.operandOf<arith::SubFOp>(0), lhs.operandOf<arith::SubFOp>(1), rhs}};
  for (auto [scores, max, log] : spellings) {
    std::optional<Match> match = getCandidate(scores, max);
    if (match && isMaximumOf(max, *match) &&
        isDenominator(log.operandOf<math::LogOp>(), *match))
      return match;
  }
  return std::nullopt;
}

/// Applies the scalar op of the unary atom `term` to a constant.
static Attribute evaluate(Term term, Attribute input) {
  Operation *scalar = getAtomOp(term.getAtom());
  SmallVector<Attribute> operands;
  for (Value operand : scalar->getOperands()) {
    Attribute &constant = operands.emplace_back();
    if (operand.getParentBlock() == scalar->getBlock())
      constant = input;
    else if (!matchPattern(operand, m_Constant(&constant)))
      return nullptr;
  }
  SmallVector<OpFoldResult> results;
  if (!input || failed(scalar->fold(operands, results)) || results.empty())
    return nullptr;
  return dyn_cast<Attribute>(results[0]);
}

/// Strips atoms that pass a condition on or negate it, however they spell that
/// (`xori`, or a round trip through floats), and flips `negated` to match.
static Term skipNegations(Term term, bool &negated) {
  SmallVector<Term> atoms;
  for (Term inner = term;
       inner.getAtom() && inner.getAtom().getNumDpsInputs() == 1;) {
    atoms.push_back(inner);
    Operation *scalar = getAtomOp(inner.getAtom());
    auto element = llvm::find(scalar->getOperands(),
                              inner.getAtom().getBody()->getArgument(0));
    if (element == scalar->operand_end())
      break;
    inner = inner.getOperand(element.getIndex());
    if (!getElementTypeOrSelf(inner.value).isInteger(1))
      continue;
    auto apply = [&](bool input) {
      Attribute value = BoolAttr::get(term.value.getContext(), input);
      for (Term atom : llvm::reverse(atoms))
        value = evaluate(atom, value);
      return dyn_cast_if_present<BoolAttr>(value);
    };
    BoolAttr ofTrue = apply(true), ofFalse = apply(false);
    if (!ofTrue || !ofFalse || ofTrue == ofFalse)
      break;
    negated ^= ofFalse.getValue();
    return skipNegations(inner, negated);
  }
  return term;
}

/// Whether `condition`, or with `negated` its opposite, holds on exactly the
/// rows whose scores are all -inf.
static bool isRowMasked(Term condition, bool negated, const Match &match) {
  std::optional<Reduction> all =
      getReduction(skipNegations(condition, negated), match.axis);
  if (!all || !all->seed)
    return false;
  // all(p) is an AND from true, or the opposite of an OR of not p from false.
  std::optional<int64_t> seed = getConstantIntValue(all->seed);
  Operation *combiner = all->getCombiner();
  if (!seed || !combiner || (*seed == 0) != negated ||
      !(negated ? isa<arith::OrIOp>(combiner) : isa<arith::AndIOp>(combiner)))
    return false;
  Term test = skipNegations(all->input, negated);
  auto compare = test.getOp<arith::CmpFOp>();
  if (!compare ||
      compare.getPredicate() !=
          (negated ? arith::CmpFPredicate::UNE : arith::CmpFPredicate::OEQ))
    return false;
  std::optional<APFloat> bound = test.getOperand(1).getConstant();
  return bound && bound->isNegInfinity() &&
         test.getOperand(0).skip<arith::ExtFOp>() ==
             match.scores.skip<arith::ExtFOp>();
}

/// The softmax that defines `term`, if nothing else uses it.
static std::optional<Match> matchSoftmaxOp(Term term) {
  auto op = term.map ? term.value.getDefiningOp<SoftmaxOp>() : nullptr;
  if (!op || !op->hasOneUse() || !term.map.isProjectedPermutation())
    return std::nullopt;
  return Match{{op.getInput(), term.map},
               term.map.getResult(op.getDimension())};
}

/// Matches select(the row is all -inf, 0, softmax), in either polarity.
static std::optional<Match> matchGuarded(Term root) {
  for (unsigned side : {1, 2}) {
    std::optional<APFloat> zero =
        root.operandOf<arith::SelectOp>(side).getConstant();
    if (!zero || !zero->isPosZero())
      continue;
    std::optional<Match> match = matchSoftmaxOp(root.getOperand(3 - side));
    if (match && isRowMasked(root.getOperand(0), side == 2, *match))
      return match;
  }
  return std::nullopt;
}

static Value createSoftmax(OpBuilder &builder, Location loc, const Match &match,
                           Type elementType, bool zeroMaskedRows) {
  Value scores = match.scores.value;
  return SoftmaxOp::create(
      builder, loc, getTensorType(scores).clone(elementType), scores,
      *match.scores.map.getResultPosition(match.axis), zeroMaskedRows);
}

/// Rewrites (exp(x - max x) V) / sum as softmax(x) V.
static void moveDivisionUp(RewriterBase &rewriter, GenericOp op, Term root) {
  auto [total, sum] = matchQuotient(root);
  if (!total.map || !sum.map || !total.map.isPermutation() ||
      !total.value.hasOneUse() || !isContraction(total.value.getDefiningOp()))
    return;
  auto product = total.value.getDefiningOp<GenericOp>();
  sum.map = sum.map.compose(inversePermutation(total.map))
                .compose(getResultMap(product));
  for (OpOperand *input : product.getDpsInputOperands()) {
    Term weights = {input->get(), getMap(*input)};
    std::optional<Match> match =
        matchDivided(weights.skip<arith::TruncFOp>(), sum);
    if (!match || !keepsLoops(*input, match->scores.map))
      continue;
    Location loc = op.getLoc();
    rewriter.setInsertionPoint(product);
    Value softmax = createSoftmax(rewriter, loc, *match,
                                  getElementTypeOrSelf(weights.value), false);
    inheritAttributes(op, softmax.getDefiningOp());
    input->set(softmax);
    setMap(*input, match->scores.map);

    rewriter.setInsertionPoint(op);
    Value result = createCopyFor(rewriter, op, 0, total.value, total.map);
    OpFoldResult length = getSize(
        rewriter, softmax, *match->scores.map.getResultPosition(match->axis));
    if (getConstantIntValue(length).value_or(0) == 0) {
      // Over no keys at all, the source computes 0 / 0.
      Value any = arith::CmpIOp::create(
          rewriter, loc, arith::CmpIPredicate::ne,
          getValueOrCreateConstantIndexOp(rewriter, loc, length),
          arith::ConstantIndexOp::create(rewriter, loc, 0));
      Type type = getElementTypeOrSelf(result);
      Value divisor = arith::UIToFPOp::create(rewriter, loc, type, any);
      AffineMap all = rewriter.getMultiDimIdentityMap(op.getNumLoops());
      result = createPointwise(
                   rewriter, loc, result,
                   createEmpty(rewriter, loc, getSizes(rewriter, result), type),
                   {all, all},
                   [&](OpBuilder &builder, ValueRange in) {
                     return arith::DivFOp::create(builder, loc, in[0], divisor);
                   })
                   .getResult(0);
    }
    return rewriter.replaceOp(op, result);
  }
}

static void recognizeAt(RewriterBase &rewriter, GenericOp op) {
  Term root = {op.getResult(0), getResultMap(op)};
  auto [weights, sum] = matchQuotient(root);
  std::optional<Match> match = matchDivided(weights, sum);
  bool zeroMaskedRows = false;
  if (!match)
    match = matchLogarithmic(root);
  if (!match && (match = matchGuarded(root)))
    zeroMaskedRows = true;
  // A softmax rounds its own result. A widening stays behind it, since taking
  // that in as well would undo the rounding.
  if (!match && root.getOp<arith::TruncFOp>()) {
    Term uncast = root.getOperand(0);
    if ((match = matchSoftmaxOp(uncast)))
      zeroMaskedRows =
          uncast.value.getDefiningOp<SoftmaxOp>().getZeroMaskedRows();
  }
  if (!match)
    return moveDivisionUp(rewriter, op, root);

  rewriter.setInsertionPoint(op);
  Value softmax =
      createSoftmax(rewriter, op.getLoc(), *match,
                    getElementTypeOrSelf(root.value), zeroMaskedRows);
  inheritAttributes(op, softmax.getDefiningOp());
  rewriter.replaceOp(
      op, createCopyFor(rewriter, op, 0, softmax, match->scores.map));
}

/// A product that reads a softmax directly may get its weights unrounded, which
/// is within the precision of a product in the weights' type. For any other,
/// the rounding becomes a stage of its own.
static void keepRounding(RewriterBase &rewriter, SoftmaxOp op) {
  Type narrow = getElementTypeOrSelf(op.getType()), wide = narrow;
  for (Operation *user : llvm::make_filter_range(op->getUsers(), isContraction))
    for (OpOperand *input : getInputs(user))
      if (getElementTypeOrSelf(input->get()) != narrow)
        wide = getElementTypeOrSelf(user->getResult(0));
  if (wide.getIntOrFloatBitWidth() <= narrow.getIntOrFloatBitWidth())
    return;
  Location loc = op.getLoc();
  rewriter.setInsertionPoint(op);
  Value exact = rewriter.clone(*op)->getResult(0);
  exact.setType(getTensorType(exact).clone(wide));
  Value init = createEmpty(rewriter, loc, getSizes(rewriter, exact), narrow);
  rewriter.replaceOp(
      op, createPointwise(
              rewriter, loc, exact, init, {getResultMap(op), getResultMap(op)},
              [&](OpBuilder &builder, ValueRange in) {
                return arith::TruncFOp::create(builder, loc, narrow, in[0]);
              }));
}

void generics::recognizeSoftmax(RewriterBase &rewriter, Operation *root) {
  for (GenericOp op : collectGenerics(root)) {
    // A folded copy goes at once, so that it does not count as a user.
    SmallVector<Value> before = op.getInputs();
    foldCopies(rewriter, op);
    llvm::SmallSetVector<Operation *, 2> copies;
    for (Value input : before)
      if (input.use_empty() && isCopy(input.getDefiningOp<GenericOp>()))
        copies.insert(input.getDefiningOp());
    for (Operation *copy : copies)
      rewriter.eraseOp(copy);
    if (isPointwise(op) && getAtomOp(op))
      recognizeAt(rewriter, op);
  }
  // A mask of zeros changes no weight.
  for (SoftmaxOp op : collectFree<SoftmaxOp>(root)) {
    GenericOp atom = getPointwiseProducer(op.getInput());
    if (isAddOfZero(atom) &&
        getMap(atom->getOpOperand(0)) == getResultMap(atom) &&
        atom->getOperand(0).getType() == op.getInput().getType())
      op.getInputMutable().assign(atom->getOperand(0));
    keepRounding(rewriter, op);
  }
}

namespace {
class RecognizeSoftmaxPass
    : public SimplifyingPass<
          braid::impl::BraidRecognizeSoftmaxBase<RecognizeSoftmaxPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          splitIntoAtoms(rewriter, function);
          cleanup.run(rewriter, function);
          recognizeSoftmax(rewriter, function);
          cleanup.run(rewriter, function);
          fusePointwise(rewriter, function);
        });
  }
};
} // namespace
