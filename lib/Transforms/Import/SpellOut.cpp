//===- SpellOut.cpp - Tensor ops that upstream does not lower -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// These become generics and loops that index tensors element by element, which
// braid-check-sizes then checks like any others.

#include "Frontends.h"

#include "braid/Dialect/Provenance.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;

using Values = SmallVector<Value>;

namespace {
/// Builds what replaces one op.
class Speller : public ImplicitLocOpBuilder {
public:
  explicit Speller(Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op), op(op) {}

  Value index(OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(*this, getLoc(), number);
  }
  Value index(int64_t number) { return index(getIndexAttr(number)); }
  SmallVector<OpFoldResult> sizesOf(Value tensor) {
    return tensor::getMixedSizes(*this, getLoc(), tensor);
  }
  /// Element `coordinate` of the tuple at `position` in `tuples`.
  Value lookUp(Value tuples, Values position, int64_t coordinate) {
    position.push_back(index(coordinate));
    return getValueOrCreateCastToIndexLike(
        *this, getLoc(), getIndexType(),
        tensor::ExtractOp::create(*this, tuples, position));
  }

  /// The element of `tensor` at `place`, or `padding` if that lies outside.
  Value readOr(Value tensor, const Values &place,
               function_ref<Value()> padding);

  /// Replaces the op by a tensor of `sizes` with `element` at each position.
  void generate(ArrayRef<OpFoldResult> sizes,
                function_ref<Value(const Values &)> element);
  void replace(Value result);

private:
  Operation *op;
};
} // namespace

Value Speller::readOr(Value tensor, const Values &place,
                      function_ref<Value()> padding) {
  Value isInside = arith::ConstantIntOp::create(*this, 1, /*width=*/1);
  for (auto [at, size] : llvm::zip_equal(place, sizesOf(tensor)))
    isInside = arith::AndIOp::create(
        *this, isInside,
        arith::CmpIOp::create(*this, arith::CmpIPredicate::ult, at,
                              index(size)));
  auto copy = [&](OpBuilder &, Location) {
    Value element = tensor::ExtractOp::create(*this, tensor, place);
    scf::YieldOp::create(*this, element);
  };
  auto fill = [&](OpBuilder &, Location) {
    scf::YieldOp::create(*this, padding());
  };
  return scf::IfOp::create(*this, isInside, copy, fill).getResult(0);
}

void Speller::generate(ArrayRef<OpFoldResult> sizes,
                       function_ref<Value(const Values &)> element) {
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Value empty = tensor::EmptyOp::create(*this, sizes, type.getElementType(),
                                        type.getEncoding());
  auto generic = linalg::GenericOp::create(
      *this, empty.getType(), ValueRange(), empty,
      getMultiDimIdentityMap(sizes.size()),
      SmallVector<utils::IteratorType>(sizes.size(),
                                       utils::IteratorType::parallel),
      [&](OpBuilder &, Location, ValueRange) {
        Values position;
        for (size_t loop : llvm::seq(sizes.size()))
          position.push_back(linalg::IndexOp::create(*this, loop));
        linalg::YieldOp::create(*this, element(position));
      });
  inheritAttributes(op, generic);
  replace(generic.getResult(0));
}

void Speller::replace(Value result) {
  op->getResult(0).replaceAllUsesWith(
      createOrFold<tensor::CastOp>(op->getResult(0).getType(), result));
  op->erase();
}

/// What `body` yields at `position`.
static Value evaluate(Speller &b, Block &body, const Values &position) {
  IRMapping mapping;
  mapping.map(body.getArguments(), position);
  for (Operation &inner : body.without_terminator())
    b.clone(inner, mapping);
  return mapping.lookupOrDefault(body.back().getOperand(0));
}

//===----------------------------------------------------------------------===//
// Gathers and scatters
//===----------------------------------------------------------------------===//

namespace {
/// How the slices of a gather's result, or of a scatter's source, lie in the
/// whole tensor. The leading dimensions are those of the tuples of indices.
struct Slices {
  Value whole, tuples;
  ArrayRef<int64_t> indexed;
  int64_t rank;

  int64_t getLeading() const {
    return cast<ShapedType>(tuples.getType()).getRank() - 1;
  }
  bool keepsUnitDims() const {
    return rank == getLeading() + cast<ShapedType>(whole.getType()).getRank();
  }

  SmallVector<OpFoldResult> getSizes(Speller &b) const {
    SmallVector<OpFoldResult> sizes = b.sizesOf(tuples);
    sizes.pop_back();
    for (auto [dim, size] : llvm::enumerate(b.sizesOf(whole)))
      if (!llvm::is_contained(indexed, dim))
        sizes.push_back(size);
      else if (keepsUnitDims())
        sizes.push_back(b.getIndexAttr(1));
    return sizes;
  }

  Values locate(Speller &b, const Values &position) const {
    Values tuple(position.begin(), position.begin() + getLeading()), place;
    const Value *next = position.begin() + getLeading();
    for (int64_t dim : llvm::seq(cast<ShapedType>(whole.getType()).getRank())) {
      const int64_t *found = llvm::find(indexed, dim);
      bool isIndexed = found != indexed.end();
      place.push_back(
          isIndexed ? b.lookUp(tuples, tuple, found - indexed.begin()) : *next);
      next += !isIndexed || keepsUnitDims();
    }
    return place;
  }
};
} // namespace

static void spellOut(Speller &b, tensor::GatherOp op) {
  Slices slices{op.getSource(), op.getIndices(), op.getGatherDims(),
                op.getType().getRank()};
  b.generate(slices.getSizes(b), [&](const Values &position) -> Value {
    return tensor::ExtractOp::create(b, op.getSource(),
                                     slices.locate(b, position));
  });
}

static void spellOut(Speller &b, tensor::ScatterOp op) {
  Slices slices{op.getDest(), op.getIndices(), op.getScatterDims(),
                op.getSourceType().getRank()};
  // With the larger of two sizes that should agree, an index is refused.
  Values ends;
  for (auto [given, implied] :
       llvm::zip_equal(b.sizesOf(op.getSource()), slices.getSizes(b))) {
    Value size = b.index(given);
    ends.push_back(b.createOrFold<arith::MaxSIOp>(size, b.index(implied)));
  }
  Values zeros(ends.size(), b.index(0)), ones(ends.size(), b.index(1));
  scf::LoopNest nest = scf::buildLoopNest(
      b, b.getLoc(), zeros, ends, ones, op.getDest(),
      [&](OpBuilder &, Location, ValueRange position,
          ValueRange sofar) -> scf::ValueVector {
        Value element = tensor::ExtractOp::create(b, op.getSource(), position);
        return {tensor::InsertOp::create(b, element, sofar.front(),
                                         slices.locate(b, position))};
      });
  b.replace(nest.results.front());
}

//===----------------------------------------------------------------------===//
// Generated and padded tensors
//===----------------------------------------------------------------------===//

static void spellOut(Speller &b, tensor::GenerateOp op) {
  b.generate(getMixedValues(op.getType().getShape(), op.getDynamicExtents(), b),
             [&](const Values &position) {
               return evaluate(b, op.getBody().front(), position);
             });
}

/// Makes each negative amount of `op` a slice of its source.
static void cropFirst(Speller &b, tensor::PadOp op) {
  auto isNegative = [](int64_t amount) {
    return amount < 0 && ShapedType::isStatic(amount);
  };
  SmallVector<int64_t> low(op.getStaticLow()), high(op.getStaticHigh());
  if (llvm::none_of(llvm::concat<int64_t>(low, high), isNegative))
    return;
  auto take = [&](int64_t &amount) {
    return isNegative(amount) ? -std::exchange(amount, 0) : 0;
  };
  SmallVector<OpFoldResult> offsets, sizes = b.sizesOf(op.getSource());
  for (auto [size, before, after] : llvm::zip_equal(sizes, low, high)) {
    int64_t first = take(before);
    offsets.push_back(b.getIndexAttr(first));
    Value whole = b.index(size);
    size = b.createOrFold<arith::SubIOp>(whole, b.index(first + take(after)));
    // A negative size stays a value, for its check to refuse.
    if (getConstantIntValue(size).value_or(-1) >= 0)
      size = getAsOpFoldResult(cast<Value>(size));
  }
  op.getSourceMutable().assign(tensor::ExtractSliceOp::create(
      b, op.getSource(), offsets, sizes,
      SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1))));
  op.setStaticLow(low);
  op.setStaticHigh(high);
}

/// Upstream would run the body inside the source too, where its indices need
/// not make sense.
static void spellOut(Speller &b, tensor::PadOp op) {
  cropFirst(b, op);
  if (op.getConstantPaddingValue())
    return;
  SmallVector<OpFoldResult> inner = b.sizesOf(op.getSource()), sizes;
  SmallVector<OpFoldResult> low = op.getMixedLowPad();
  for (auto [before, size, after] :
       llvm::zip_equal(low, inner, op.getMixedHighPad())) {
    Value total = b.index(size);
    for (OpFoldResult amount : {before, after})
      total = b.createOrFold<arith::AddIOp>(total, b.index(amount));
    sizes.push_back(total);
  }
  b.generate(sizes, [&](const Values &position) {
    Values place;
    for (auto [index, before] : llvm::zip_equal(position, low))
      place.push_back(arith::SubIOp::create(b, index, b.index(before)));
    return b.readOr(op.getSource(), place,
                    [&] { return evaluate(b, *op.getBody(), position); });
  });
}

//===----------------------------------------------------------------------===//
// Other bits in the same places
//===----------------------------------------------------------------------===//

static Value convert(Speller &b, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(b, type, value).getResult(0);
}

/// `op` gives the elements of a tensor another type of the same width.
static void spellOutBitcast(Speller &b, Operation *op) {
  if (op->getNumOperands() != 1 || op->getNumResults() != 1)
    return;
  Value source = op->getOperand(0);
  auto from = dyn_cast<RankedTensorType>(source.getType());
  auto to = dyn_cast<RankedTensorType>(op->getResult(0).getType());
  if (!from || !to || !tensor::BitcastOp::areCastCompatible(from, to))
    return;
  if (!isa<tensor::BitcastOp>(op) &&
      !(from.getElementType().isInteger() && to.getElementType().isInteger()))
    return;
  auto signless = [&](ShapedType type) -> Type {
    return type.getElementType().isInteger()
               ? b.getIntegerType(type.getElementTypeBitWidth())
               : type.getElementType();
  };
  b.generate(b.sizesOf(source), [&](const Values &position) {
    Value bits = convert(b, tensor::ExtractOp::create(b, source, position),
                         signless(from));
    return convert(b, b.createOrFold<arith::BitcastOp>(signless(to), bits),
                   to.getElementType());
  });
}

void braid::spellOutTiling(linalg::PackOp op) {
  Speller b(op);
  int64_t rank = op.getSourceRank();
  SmallVector<OpFoldResult> sizes = b.sizesOf(op.getDest());
  b.generate(sizes, [&](const Values &position) -> Value {
    Values place(position.begin(), position.begin() + rank);
    if (!op.getOuterDimsPerm().empty())
      applyPermutationToVector(place,
                               invertPermutationVector(op.getOuterDimsPerm()));
    for (auto [i, dim] : llvm::enumerate(op.getInnerDimsPos()))
      place[dim] = arith::AddIOp::create(
          b, arith::MulIOp::create(b, place[dim], b.index(sizes[rank + i])),
          position[rank + i]);
    if (Value padding = op.getPaddingValue())
      return b.readOr(op.getSource(), place, [&] { return padding; });
    return tensor::ExtractOp::create(b, op.getSource(), place);
  });
}

void braid::spellOutTiling(linalg::UnPackOp op) {
  Speller b(op);
  b.generate(b.sizesOf(op.getDest()), [&](Values place) -> Value {
    Values inner;
    for (auto [dim, tile] :
         llvm::zip_equal(op.getInnerDimsPos(), op.getMixedTiles())) {
      inner.push_back(arith::RemUIOp::create(b, place[dim], b.index(tile)));
      place[dim] = arith::DivUIOp::create(b, place[dim], b.index(tile));
    }
    if (!op.getOuterDimsPerm().empty())
      applyPermutationToVector(place, op.getOuterDimsPerm());
    place.append(inner);
    return tensor::ExtractOp::create(b, op.getSource(), place);
  });
}

void braid::spellOutTensorOps(Operation *root) {
  root->walk([](Operation *op) {
    Speller b(op);
    llvm::TypeSwitch<Operation *>(op)
        .Case<tensor::GatherOp, tensor::ScatterOp, tensor::GenerateOp,
              tensor::PadOp>([&](auto typed) { spellOut(b, typed); })
        .Case<tensor::BitcastOp, UnrealizedConversionCastOp>(
            [&](auto) { spellOutBitcast(b, op); });
  });
}
