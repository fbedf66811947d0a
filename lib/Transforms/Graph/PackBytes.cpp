//===- PackBytes.cpp - Products of 8-bit integers, four steps to a word ---===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// With a' = a - c and b' = b - d stored in the signs that the target
// multiplies,
//
//   sum (a' + c) (b' + d) = sum a' b' + d sum a' + c sum b' + steps c d
//
// holds in wrapping arithmetic too. A word holds the steps j, j + w, j + 2 w
// and j + 3 w of a sum of 4 w, so that forming words takes no shuffle.
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/Constants.h"
#include "braid/Analysis/Contractions.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/Matchers.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDPACKBYTES
#include "braid/Transforms/Graph/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

namespace {
/// An integer as a product's loops see it: a scalar, or a tensor with a map.
struct Leaf {
  Value value;
  AffineMap map = {};
  bool isUnsigned = false;
};

/// One side of a product: `bytes` less each of `zeroPoints`.
struct Factor {
  Leaf bytes;
  SmallVector<Leaf, 1> zeroPoints;
  /// If set, the bytes are this value in the body of the op that gives `bytes`.
  Value inner = {};

  /// The bytes as words, their sign, and what was subtracted to give them that.
  Leaf words = {};
  int64_t shift = 0;

  bool hasOffset() const { return shift || !zeroPoints.empty(); }
};

/// Where a scalar is: in the body of a generic whose loops `map` leads to.
struct Place {
  Value value;
  GenericOp op;
  AffineMap map;

  Place with(Value other) const { return {other, op, map}; }
  std::optional<Leaf> asLeaf() {
    if (value.getParentBlock() != op.getBody())
      return Leaf{value};
    auto argument = dyn_cast<BlockArgument>(value);
    if (!argument || argument.getArgNumber() >= op.getNumDpsInputs())
      return std::nullopt;
    OpOperand &input = op->getOpOperand(argument.getArgNumber());
    return op.isScalar(&input) ? Leaf{input.get()}
                               : Leaf{input.get(), getMap(input).compose(map)};
  }
  /// Steps from an argument to what the op behind it yields.
  bool descend() {
    std::optional<Leaf> leaf = asLeaf();
    GenericOp producer =
        leaf && leaf->map ? getPointwiseProducer(leaf->value) : nullptr;
    if (!producer)
      return false;
    *this = {producer.getBody()->back().getOperand(0), producer,
             inversePermutation(getResultMap(producer)).compose(leaf->map)};
    return true;
  }
};
} // namespace

static unsigned getBits(Value value) {
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

static std::optional<Leaf> matchZeroPoint(Place at) {
  Operation *op = at.value.getDefiningOp();
  bool widens = isa_and_present<arith::ExtSIOp, arith::ExtUIOp>(op);
  std::optional<Leaf> leaf =
      (widens ? at.with(op->getOperand(0)) : at).asLeaf();
  if (leaf)
    leaf->isUnsigned = isa_and_present<arith::ExtUIOp>(op);
  // A difference in fewer bits than the sum's must not wrap around.
  if (!leaf || getBits(at.value) == 32)
    return leaf;
  std::optional<int64_t> fixed = getConstantIntValue(at.value);
  return getBits(at.value) >= 16 && (getBits(leaf->value) <= 8 ||
                                     (fixed && std::abs(*fixed) <= 256))
             ? leaf
             : std::nullopt;
}

static std::optional<Factor> matchFactor(Place at) {
  Factor factor;
  bool isUnsigned = false;
  while (getBits(at.value) > 8) {
    Operation *op = at.value.getDefiningOp();
    if (op && op->getBlock() != at.op.getBody())
      return std::nullopt;
    if (isa_and_present<arith::ExtUIOp>(op) ||
        (isa_and_present<arith::ExtSIOp>(op) && !isUnsigned)) {
      isUnsigned = isa<arith::ExtUIOp>(op);
    } else if (isa_and_present<arith::SubIOp>(op) && !isUnsigned &&
               factor.zeroPoints.size() < 2) {
      std::optional<Leaf> zero = matchZeroPoint(at.with(op->getOperand(1)));
      if (!zero)
        return std::nullopt;
      if (!matchPattern(zero->value, m_Zero()))
        factor.zeroPoints.push_back(*zero);
    } else if (!at.descend()) {
      return std::nullopt;
    } else {
      continue;
    }
    at.value = op->getOperand(0);
  }
  std::optional<Leaf> leaf = at.asLeaf();
  if (!leaf && isPointwise(at.op)) {
    leaf = {at.op.getResult(0), getResultMap(at.op).compose(at.map)};
    factor.inner = at.value;
  }
  if (!leaf || !leaf->map)
    return std::nullopt;
  factor.bytes = {leaf->value, leaf->map, isUnsigned};
  return factor;
}

namespace {
class BytePacker {
public:
  BytePacker(GenericOp op, bool isArm)
      : op(op), b(op.getLoc(), op), isArm(isArm), word(b.getI32Type()) {}

  /// Returns what replaces the op, or null.
  Value run();

private:
  LogicalResult match();
  bool isSummed(unsigned loop) {
    return !getResultMap(op).isFunctionOfDim(loop);
  }
  Value constant(int64_t value) {
    return arith::ConstantIntOp::create(b, word, value);
  }
  Value widen(Value value, bool isUnsigned) {
    return convertScalarToDtype(b, b.getLoc(), value, word, isUnsigned);
  }
  Value map(ArrayRef<Leaf> inputs, ArrayRef<OpFoldResult> sizes, Type type,
            AffineMap written, function_ref<Value(ValueRange)> body);
  Leaf getQuarter(Leaf leaf, unsigned loop, int64_t number);
  std::pair<Value, Value> gatherByte(Value source, unsigned dim,
                                     int64_t number);
  void packWords(Factor &factor, bool isUnsigned);
  Leaf sumBytes(const Factor &factor);
  Value correct(Value product);

  GenericOp op;
  ImplicitLocOpBuilder b;
  bool isArm;
  Type word;
  std::array<Factor, 2> factors;
  /// The loop whose steps go into words, and the size of each loop.
  unsigned packed = 0;
  SmallVector<OpFoldResult> extents;
  OpFoldResult words;
};
} // namespace

LogicalResult BytePacker::match() {
  Operation *add = op.getBody()->back().getOperand(0).getDefiningOp();
  Value total = op.getRegionOutputArgs()[0];
  auto product = add->getOperand(add->getOperand(0) == total)
                     .getDefiningOp<arith::MulIOp>();
  if (!product || !isMemoryEffectFree(op) ||
      !getResultMap(op).isProjectedPermutation())
    return failure();
  for (auto [side, factor] : llvm::zip_equal(product.getOperands(), factors)) {
    std::optional<Factor> found =
        matchFactor({side, op, b.getMultiDimIdentityMap(op.getNumLoops())});
    if (!found)
      return failure();
    factor = *found;
  }

  int64_t longest = 0;
  for (auto [loop, range] : llvm::enumerate(op.getStaticLoopRanges())) {
    bool isPlain = true, isUsed = false;
    for (const Factor &factor : factors) {
      bool moves = factor.bytes.map.isFunctionOfDim(loop);
      if (isSummed(loop) &&
          (!moves || llvm::any_of(factor.zeroPoints, [&, loop = loop](Leaf x) {
            return x.map && x.map.isFunctionOfDim(loop);
          })))
        return failure();
      isUsed |= moves;
      isPlain &= llvm::is_contained(factor.bytes.map.getResults(),
                                    b.getAffineDimExpr(loop));
    }
    if (!isUsed || range == 0)
      return failure();
    int64_t length = ShapedType::isDynamic(range) ? INT64_MAX : range;
    if (isSummed(loop) && isPlain && length > longest) {
      longest = length;
      packed = loop;
    }
  }
  return success(longest > 0);
}

/// A generic from zeros if `written` drops loops, and else a pointwise one.
Value BytePacker::map(ArrayRef<Leaf> inputs, ArrayRef<OpFoldResult> sizes,
                      Type type, AffineMap written,
                      function_ref<Value(ValueRange)> body) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Leaf &input : inputs) {
    if (!input.map)
      continue;
    tensors.push_back(input.value);
    maps.push_back(input.map);
  }
  maps.push_back(written);
  maps = compressUnusedDims(maps);
  SmallVector<utils::IteratorType> iterators;
  for (unsigned loop : llvm::seq(maps.back().getNumDims()))
    iterators.push_back(maps.back().isFunctionOfDim(loop)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  Value init = (maps.back().isPermutation() ? createEmpty : createZeros)(
      b, b.getLoc(), sizes, type);
  return GenericOp::create(b, init.getType(), tensors, init, maps, iterators,
                           [&](OpBuilder &, Location, ValueRange given) {
                             SmallVector<Value> elements;
                             auto next = given.begin();
                             for (const Leaf &input : inputs)
                               elements.push_back(input.map ? *next++
                                                            : input.value);
                             elements.push_back(given.back());
                             linalg::YieldOp::create(b, body(elements));
                           })
      .getResult(0);
}

/// A copy of the pointwise `op` that gives `inner` instead.
static Value cloneFor(OpBuilder &b, GenericOp op, Value inner) {
  Value init = createEmpty(b, op.getLoc(), getSizes(b, op.getOutputs()[0]),
                           inner.getType());
  IRMapping copies;
  auto own = cast<GenericOp>(b.clone(*op, copies));
  own.getOutputsMutable().assign(init);
  own.getRegionOutputArgs()[0].setType(inner.getType());
  own.getBody()->back().setOperand(0, copies.lookup(inner));
  own.getResult(0).setType(init.getType());
  return own.getResult(0);
}

/// The elements of `leaf` for byte `number` of each word along `loop`.
Leaf BytePacker::getQuarter(Leaf leaf, unsigned loop, int64_t number) {
  std::optional<unsigned> dim =
      leaf.map.getResultPosition(b.getAffineDimExpr(loop));
  if (!dim)
    return leaf;
  SmallVector<OpFoldResult> sizes = getSizes(b, leaf.value);
  SmallVector<ReassociationIndices> groups;
  for (int64_t old : llvm::seq<int64_t>(sizes.size()))
    groups.push_back({old + (old > *dim)});
  groups[*dim].push_back(*dim + 1);
  sizes[*dim] = words;
  sizes.insert(sizes.begin() + *dim, b.getIndexAttr(kBytesInWord));
  return {createExpand(b, leaf.value, groups, sizes),
          leaf.map.insertResult(b.getAffineConstantExpr(number), *dim)};
}

/// The same as a gather, and whether the sum is long enough to have it.
std::pair<Value, Value> BytePacker::gatherByte(Value source, unsigned dim,
                                               int64_t number) {
  auto index = [&](OpFoldResult x) {
    return getValueOrCreateConstantIndexOp(b, b.getLoc(), x);
  };
  SmallVector<Value> at;
  for (int64_t loop : llvm::seq(getTensorType(source).getRank()))
    at.push_back(linalg::IndexOp::create(b, loop));
  Value step = b.createOrFold<arith::AddIOp>(
      at[dim], b.createOrFold<arith::MulIOp>(index(words),
                                             index(b.getIndexAttr(number))));
  Value end = index(extents[packed]);
  // Only the last bytes can be missing, unless the sum is short.
  int64_t most = getConstantIntValue(words).value_or(0) * (number + 1);
  if (most && most <= getConstantIntValue(end)) {
    at[dim] = step;
    return {tensor::ExtractOp::create(b, source, at), nullptr};
  }
  Value isThere =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, step, end);
  at[dim] = arith::SelectOp::create(b, isThere, step, index(b.getIndexAttr(0)));
  return {tensor::ExtractOp::create(b, source, at), isThere};
}

void BytePacker::packWords(Factor &factor, bool isUnsigned) {
  Value source = factor.bytes.value;
  GenericOp producer = getPointwiseProducer(source);
  if (factor.inner)
    producer = (source = cloneFor(b, producer, factor.inner))
                   .getDefiningOp<GenericOp>();
  if (isUnsigned != factor.bytes.isUnsigned)
    factor.shift = isUnsigned ? -128 : 128;

  // An image has its channels last, where the steps of its sum are neighbours.
  AffineMap read = factor.bytes.map;
  AffineMap all = b.getMultiDimIdentityMap(read.getNumResults());
  unsigned dim = *read.getResultPosition(b.getAffineDimExpr(packed));
  auto order = llvm::to_vector(llvm::seq(read.getNumResults()));
  if (!isPlain(read))
    std::rotate(&order[dim], &order[dim] + 1, order.end());
  SmallVector<OpFoldResult> sizes =
      llvm::map_to_vector(order, [&](unsigned own) {
        return own == dim ? words : getSize(b, source, own);
      });

  // Quantising needs no pass of its own.
  bool isWhole = !getTensorType(source).isDynamicDim(dim) &&
                 getTensorType(source).getDimSize(dim) % kBytesInWord == 0;
  bool inlines = isWhole && producer && !producer.hasIndexSemantics() &&
                 llvm::hasNItemsOrLess(producer->getUses(), 1);
  SmallVector<Leaf> leaves = {{source, all}}, parts;
  if (inlines)
    leaves =
        llvm::map_to_vector(producer.getDpsInputOperands(), [&](OpOperand *x) {
          return Leaf{x->get(), getMap(*x).compose(inversePermutation(
                                    getResultMap(producer)))};
        });
  for (int64_t number : llvm::seq(isWhole ? kBytesInWord : 0))
    for (const Leaf &leaf : leaves)
      parts.push_back(getQuarter(leaf, dim, number));

  auto combine = [&](ValueRange elements) {
    Value total;
    for (int64_t number : llvm::seq(kBytesInWord)) {
      Value byte, isThere;
      if (inlines) {
        IRMapping copies;
        copies.map(producer.getRegionInputArgs(),
                   elements.drop_front(number * leaves.size()));
        for (Operation &scalar : producer.getBody()->without_terminator())
          b.clone(scalar, copies);
        byte = copies.lookupOrDefault(producer.getBody()->back().getOperand(0));
      } else if (isWhole) {
        byte = elements[number];
      } else {
        std::tie(byte, isThere) = gatherByte(source, dim, number);
      }
      byte = b.createOrFold<arith::SubIOp>(widen(byte, factor.bytes.isUnsigned),
                                           constant(factor.shift));
      if (!isUnsigned)
        byte = arith::AndIOp::create(b, byte, constant(0xFF));
      if (isThere)
        byte = arith::SelectOp::create(b, isThere, byte, constant(0));
      byte = b.createOrFold<arith::ShLIOp>(byte, constant(8 * number));
      total = total ? arith::OrIOp::create(b, total, byte) : byte;
    }
    return total;
  };
  factor.words = {map(parts, sizes, word, all.getSubMap(order), combine),
                  read.getSubMap(order), isUnsigned};
}

/// The sums of the stored bytes of one side, over the loops of the product.
Leaf BytePacker::sumBytes(const Factor &factor) {
  SmallVector<AffineExpr> kept, summed;
  SmallVector<OpFoldResult> sizes, window;
  for (auto [loop, extent] : llvm::enumerate(extents)) {
    if (!factor.words.map.isFunctionOfDim(loop))
      continue;
    (isSummed(loop) ? summed : kept).push_back(b.getAffineDimExpr(loop));
    (isSummed(loop) ? window : sizes)
        .push_back(loop == packed ? words : extent);
  }
  auto over = [&](ArrayRef<AffineExpr> loops) {
    return AffineMap::get(extents.size(), 0, loops, b.getContext());
  };
  SmallVector<Leaf> inputs = {factor.words};
  // As in pooling, an operand gives the size of the window.
  if (!isPlain(factor.words.map))
    inputs.push_back({createEmpty(b, b.getLoc(), window, word), over(summed)});
  auto add = [&](ValueRange elements) {
    Value total = buildByte(b, elements[0], 0, factor.words.isUnsigned);
    for (int64_t number : llvm::seq<int64_t>(1, kBytesInWord))
      total = arith::AddIOp::create(
          b, total, buildByte(b, elements[0], number, factor.words.isUnsigned));
    return arith::AddIOp::create(b, elements.back(), total).getResult();
  };
  return {map(inputs, sizes, word, over(kept), add), over(kept)};
}

/// Adds what the offsets of the two sides contribute, and the op's own start.
Value BytePacker::correct(Value product) {
  AffineMap written = getResultMap(op);
  Value start = op.getOutputs()[0];
  OpFoldResult splat = getSplat(start);
  bool isZero = start.getDefiningOp<tensor::EmptyOp>() ||
                (splat && getConstantIntValue(splat) == 0);
  SmallVector<Leaf> inputs = {{product, written}};
  if (!isZero)
    inputs.push_back({start, written});
  for (auto [side, factor] : llvm::enumerate(factors)) {
    inputs.append(factor.zeroPoints);
    if (factor.hasOffset())
      inputs.push_back(sumBytes(factors[1 - side]));
  }
  if (inputs.size() == 1)
    return product;
  Value steps = constant(1);
  for (auto [loop, extent] : llvm::enumerate(extents))
    if (isSummed(loop))
      steps = b.createOrFold<arith::MulIOp>(
          steps,
          b.createOrFold<arith::IndexCastOp>(
              word, getValueOrCreateConstantIndexOp(b, b.getLoc(), extent)));

  auto add = [&](ValueRange elements) {
    Value total = elements[0], both = steps;
    auto next = std::next(elements.begin());
    if (!isZero)
      total = arith::AddIOp::create(b, total, *next++);
    for (const Factor &factor : factors) {
      Value offset = constant(factor.shift);
      for (const Leaf &zero : factor.zeroPoints)
        offset = b.createOrFold<arith::SubIOp>(offset,
                                               widen(*next++, zero.isUnsigned));
      if (factor.hasOffset())
        total = arith::AddIOp::create(
            b, total, arith::MulIOp::create(b, *next++, offset));
      both = b.createOrFold<arith::MulIOp>(both, offset);
    }
    return b.createOrFold<arith::AddIOp>(total, both);
  };
  return map(inputs, getSizes(b, start), word, written, add);
}

Value BytePacker::run() {
  if (failed(match()))
    return nullptr;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    Value tensor;
    unsigned dim = 0;
    if (failed(op.mapIterationSpaceDimToOperandDim(loop, tensor, dim)))
      return nullptr;
    extents.push_back(getSize(b, tensor, dim));
  }
  Value length =
      getValueOrCreateConstantIndexOp(b, b.getLoc(), extents[packed]);
  words = getAsOpFoldResult(b.createOrFold<arith::CeilDivUIOp>(
      length, arith::ConstantIndexOp::create(b, kBytesInWord)));

  // On x86 one side is unsigned. Sums of the other correct that, so it had
  // better be the constant.
  ConstantAnalysis constants;
  unsigned fixed = !constants.isConstant(factors[0].bytes.value);
  if (!constants.isConstant(factors[fixed].bytes.value) &&
      factors[fixed].bytes.isUnsigned)
    fixed = 1 - fixed;
  for (auto [side, factor] : llvm::enumerate(factors))
    packWords(factor, !isArm && side != fixed);
  ByteSigns signs = {factors[0].words.isUnsigned, factors[1].words.isUnsigned};
  Value product =
      map({factors[0].words, factors[1].words}, getSizes(b, op.getOutputs()[0]),
          word, getResultMap(op), [&](ValueRange x) {
            return buildByteProducts(b, x[0], x[1], x[2], signs);
          });
  inheritAttributes(op, product.getDefiningOp());
  return b.createOrFold<tensor::CastOp>(op.getType(0), correct(product));
}

namespace {
class PackBytesPass
    : public SimplifyingPass<braid::impl::BraidPackBytesBase<PackBytesPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          bool changed = false;
          for (GenericOp op : collectGenerics(function)) {
            if (!mayMultiplyBytes(op))
              continue;
            FailureOr<model::Machine> machine =
                hasTarget(op) ? getMachine(op) : model::Machine();
            if (failed(machine))
              return signalPassFailure();
            if (Value result = BytePacker(op, machine->isArm()).run()) {
              rewriter.replaceOp(op, result);
              changed = true;
            }
          }
          if (changed)
            cleanup.run(rewriter, function);
        });
  }
};
} // namespace
