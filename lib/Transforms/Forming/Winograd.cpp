//===- Winograd.cpp - 3x3 convolutions with fewer products ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// In one dimension, two results take four products in place of six:
//
//   m0 = (d0 - d2) * g0                     y0 = m0 + m1 - m2
//   m1 = (d1 + d2) * (g0 + g1 + g2) / 2     y1 = m3 + m1 + m2
//   m2 = (d1 - d2) * (g0 - g1 + g2) / 2
//   m3 = (d1 - d3) * -g2
//
// Nested, a tile of 2x2 results takes 16 in place of 36, and these are summed
// over the channels by one batched product. The signs are chosen so that each
// transform is one pointwise stage: a term is added at place 1, and subtracted
// at any other.
//
// A result depends on its own window alone, which is not so for larger tiles.
// But an infinity there meets its negative, so a result that is not finite is
// summed again as the source says.
//
//===----------------------------------------------------------------------===//

#include "Winograd.h"

#include "braid/Analysis/IndexMath.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;
using Exprs = SmallVector<AffineExpr>;
using Sizes = SmallVector<OpFoldResult>;

/// Along one side: the filter's taps, a tile's results, and its products.
constexpr int64_t kTaps = 3, kTile = 2, kPlaces = kTile + kTaps - 1;

static bool endsIn(AffineMap map, unsigned loop) {
  return map.getResults().back() == getAffineDimExpr(loop, map.getContext());
}

static GenericOp findEpilogue(const Convolution &convolution) {
  Operation *op = convolution.op;
  if (!op->hasOneUse() || !isPointwise(*op->user_begin()))
    return nullptr;
  OpOperand &use = *op->use_begin();
  auto reader = cast<GenericOp>(use.getOwner());
  if (!getMap(use).isPermutation() || !reader.isDpsInput(&use) ||
      reader.hasIndexSemantics() || reader->getBlock() != op->getBlock() ||
      getTensorType(reader.getResult(0)).getNumDynamicDims() !=
          getTensorType(use.get()).getNumDynamicDims())
    return nullptr;
  AffineMap written = getResultMap(reader)
                          .compose(inversePermutation(getMap(use)))
                          .compose(getResultMap(op));
  return endsIn(written, convolution.feature) ? reader : nullptr;
}

std::optional<Convolution> braid::matchConvolution(GenericOp op) {
  if (!isMultiplyAdd(op) || op.getNumReductionLoops() != 3 ||
      !llvm::all_of(op->getOperands(),
                    [](Value x) { return getElementTypeOrSelf(x).isF32(); }))
    return std::nullopt;
  Convolution found{op, op.getDpsInputOperand(0), op.getDpsInputOperand(1)};
  if (isPlain(getMap(*found.image)))
    std::swap(found.image, found.filter);
  AffineMap image = getMap(*found.image), filter = getMap(*found.filter);
  if (!isPlain(filter) || !getTensorType(found.filter->get()).hasStaticShape())
    return std::nullopt;

  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  ArrayRef<int64_t> shape = getTensorType(found.image->get()).getShape();
  ArrayRef<int64_t> written = getTensorType(op.getResult(0)).getShape();
  AffineMap result = getResultMap(op);
  unsigned windows = 0;
  for (auto [expr, size] : llvm::zip(image.getResults(), shape)) {
    auto sum = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!sum)
      continue;
    auto pixel = dyn_cast<AffineDimExpr>(sum.getLHS());
    auto tap = dyn_cast<AffineDimExpr>(sum.getRHS());
    if (!pixel || !tap || windows == 2 || ShapedType::isDynamic(size))
      return std::nullopt;
    if (result.getResultPosition(tap))
      std::swap(pixel, tap);
    std::optional<unsigned> dim = result.getResultPosition(pixel);
    if (!dim || written[*dim] < kTile || filter.getResultPosition(pixel) ||
        result.getResultPosition(tap) || !filter.getResultPosition(tap) ||
        extents[tap.getPosition()] != kTaps)
      return std::nullopt;
    found.pixels[windows] = pixel.getPosition();
    found.taps[windows++] = tap.getPosition();
  }

  SmallVector<unsigned> channels, features;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    if (filter.isFunctionOfDim(loop) && !llvm::is_contained(found.taps, loop))
      (result.isFunctionOfDim(loop) ? features : channels).push_back(loop);
  if (windows != 2 || channels.size() != 1 || features.size() != 1 ||
      !image.isFunctionOfDim(channels[0]) ||
      image.isFunctionOfDim(features[0]) || llvm::is_contained(shape, 0) ||
      llvm::is_contained(written, 0))
    return std::nullopt;
  found.channel = channels[0];
  found.feature = features[0];
  found.epilogue = findEpilogue(found);
  return found;
}

namespace {
/// A tensor, and how the loops of the convolution subscript it.
struct Read {
  Value tensor;
  AffineMap map;
};

class WinogradBuilder {
public:
  explicit WinogradBuilder(const Convolution &convolution)
      : convolution(convolution), op(convolution.op),
        b(op.getLoc(), convolution.getLast()) {}
  WinogradForm build();

private:
  void findLoops();
  void findImage();
  Value transformFilter();
  Value transformInput();
  Value multiply(Value input, Value filter);
  Value transformOutput(Value products);
  Value sumDirectly(ArrayRef<AffineExpr> at, ValueRange position);
  Value untile(Value tiled);

  /// Outside the stages, so that the model does not count it as their work.
  Value constant(TypedAttr value) {
    OpBuilder outside(zero.getDefiningOp());
    return arith::ConstantOp::create(outside, b.getLoc(), value);
  }
  Value constant(float value) { return constant(b.getF32FloatAttr(value)); }
  Value add(Value x, Value y) { return arith::AddFOp::create(b, x, y); }
  Value isAt(unsigned loop, int64_t place) {
    return b.equal(linalg::IndexOp::create(b, loop),
                   constant(b.getIndexAttr(place)));
  }
  /// 1 where `loop` is 1, and -1 elsewhere.
  Value getSign(unsigned loop) {
    return b.select(isAt(loop, 1), constant(1), constant(-1));
  }
  Value addSigned(Value x, Value y, Value sign) {
    auto fused = arith::FastMathFlags::contract;
    return arith::AddFOp::create(b, arith::MulFOp::create(b, sign, y, fused), x,
                                 fused);
  }

  /// A pointwise op whose loops are the dimensions of its result.
  Value pointwise(ArrayRef<Read> inputs, ArrayRef<OpFoldResult> sizes,
                  Type element, function_ref<Value(ValueRange)> body);
  /// `read` under other loops: `at` has an expression for each old one.
  static Read substitute(Read read, ArrayRef<AffineExpr> at, unsigned loops) {
    return {read.tensor, read.map.replaceDimsAndSymbols(at, {}, loops, 0)};
  }
  Read padToTiles(Read read, ArrayRef<int64_t> before = {},
                  ArrayRef<int64_t> after = {});
  Value transpose(Value tensor, AffineMap permutation);
  /// The sizes of a tensor with the places, the tiles, and the loop `last`.
  Sizes getTransformedSizes(unsigned last);
  std::optional<unsigned> getSide(unsigned loop) const {
    const unsigned *found = llvm::find(convolution.pixels, loop);
    if (found == convolution.pixels.end())
      return std::nullopt;
    return found - convolution.pixels.begin();
  }
  int64_t getExtent(unsigned loop) const {
    return *getConstantIntValue(extents[loop]);
  }
  Exprs getOrigin() {
    return Exprs(extents.size(), b.getAffineConstantExpr(0));
  }

  const Convolution &convolution;
  GenericOp op;
  IndexBuilder b;
  /// The first op that is built.
  Value zero = b.materialize(b.getF32FloatAttr(0));
  WinogradForm form;
  Sizes extents;
  /// From the loops to the tensor that is to be replaced.
  AffineMap written;
  /// The loops over images and pixels, in the order of that tensor.
  SmallVector<unsigned> outer;
  /// The image with its channels last. Its map counts the padding.
  Read image;
  SmallVector<int64_t> low, high;
};
} // namespace

Value WinogradBuilder::pointwise(ArrayRef<Read> inputs,
                                 ArrayRef<OpFoldResult> sizes, Type element,
                                 function_ref<Value(ValueRange)> body) {
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const Read &input : inputs) {
    tensors.push_back(input.tensor);
    maps.push_back(input.map);
  }
  maps.push_back(b.getMultiDimIdentityMap(sizes.size()));
  return createPointwise(b, b.getLoc(), tensors,
                         createEmpty(b, b.getLoc(), sizes, element), maps,
                         [&](OpBuilder &, ValueRange x) { return body(x); })
      .getResult(0);
}

Value WinogradBuilder::transpose(Value tensor, AffineMap permutation) {
  if (permutation.isIdentity())
    return tensor;
  Value copy = pointwise(
      Read{tensor, inversePermutation(permutation)},
      applyPermutationMap<OpFoldResult>(permutation, getSizes(b, tensor)),
      getElementTypeOrSelf(tensor), [](ValueRange x) { return x[0]; });
  form.copies.push_back(copy.getDefiningOp());
  return copy;
}

/// Pads by `before` and `after`, and by what an odd side lacks of its last
/// tile.
Read WinogradBuilder::padToTiles(Read read, ArrayRef<int64_t> before,
                                 ArrayRef<int64_t> after) {
  SmallVector<int64_t> front(before), back(after);
  front.resize(read.map.getNumResults());
  back.resize(front.size());
  for (auto [expr, amount] : llvm::zip(read.map.getResults(), back))
    for (unsigned loop : convolution.pixels)
      if (expr.isFunctionOfDim(loop))
        amount += getExtent(loop) % kTile;
  if (llvm::sum_of(front) + llvm::sum_of(back) == 0)
    return read;
  Value filler = constant(b.getZeroAttr(getElementTypeOrSelf(read.tensor)));
  read.tensor = tensor::PadOp::create(
      b, Type(), read.tensor, getAsIndexOpFoldResult(b.getContext(), front),
      getAsIndexOpFoldResult(b.getContext(), back), filler);
  return read;
}

void WinogradBuilder::findLoops() {
  written = getResultMap(op);
  if (GenericOp epilogue = convolution.epilogue)
    written = getResultMap(epilogue)
                  .compose(inversePermutation(getMap(*op->use_begin())))
                  .compose(written);
  extents = getAsIndexOpFoldResult(b.getContext(), op.getStaticLoopRanges());
  for (auto [dim, size] :
       llvm::enumerate(getSizes(b, convolution.getLast().getOutputs()[0]))) {
    unsigned loop = written.getDimPosition(dim);
    extents[loop] = size;
    if (loop != convolution.feature)
      outer.push_back(loop);
  }
}

void WinogradBuilder::findImage() {
  image = {convolution.image->get(), getMap(*convolution.image)};
  low.resize(image.map.getNumResults());
  high = low;
  auto isFixed = [](int64_t amount) { return amount >= 0; };
  auto pad = image.tensor.getDefiningOp<tensor::PadOp>();
  if (isPlainPad(pad) && isZero(getFiller(pad)) &&
      llvm::all_of(pad.getStaticLow(), isFixed) &&
      llvm::all_of(pad.getStaticHigh(), isFixed) &&
      llvm::all_of(pad.getPaddedDims().set_bits(), [&](unsigned dim) {
        return isa<AffineBinaryOpExpr>(image.map.getResult(dim)) &&
               !pad.getSourceType().isDynamicDim(dim);
      })) {
    image.tensor = pad.getSource();
    low.assign(pad.getStaticLow());
    high.assign(pad.getStaticHigh());
  }

  int64_t channels =
      *image.map.getResultPosition(b.getAffineDimExpr(convolution.channel));
  auto order = llvm::to_vector(llvm::seq<int64_t>(low.size()));
  llvm::erase(order, channels);
  order.push_back(channels);
  auto permutation = AffineMap::getPermutationMap(order, b.getContext());
  image = {transpose(image.tensor, permutation),
           permutation.compose(image.map)};
  applyPermutationToVector(low, order);
  applyPermutationToVector(high, order);
}

Sizes WinogradBuilder::getTransformedSizes(unsigned last) {
  Sizes sizes(2, b.getIndexAttr(kPlaces));
  for (unsigned loop : outer)
    sizes.push_back(getSide(loop) ? b.getIndexAttr(llvm::divideCeilSigned(
                                        getExtent(loop), kTile))
                                  : extents[loop]);
  sizes.push_back(extents[last]);
  return sizes;
}

/// Gives [place, place, channel, feature].
Value WinogradBuilder::transformFilter() {
  Exprs at = getOrigin();
  at[convolution.channel] = b.getAffineDimExpr(2);
  at[convolution.feature] = b.getAffineDimExpr(3);
  Sizes sizes(2, b.getIndexAttr(kPlaces));
  sizes.append({extents[convolution.channel], extents[convolution.feature]});
  SmallVector<Read> taps;
  for (int64_t tap : llvm::seq(kTaps * kTaps)) {
    at[convolution.taps[0]] = b.getAffineConstantExpr(tap / kTaps);
    at[convolution.taps[1]] = b.getAffineConstantExpr(tap % kTaps);
    taps.push_back(
        substitute({convolution.filter->get(), getMap(*convolution.filter)}, at,
                   sizes.size()));
  }
  auto combine = [&](ValueRange g, unsigned side) {
    Value half = arith::MulFOp::create(
        b, addSigned(add(g[0], g[2]), g[1], getSign(side)), constant(0.5));
    Value last = arith::NegFOp::create(b, g[2]);
    Value rest = b.select(isAt(side, kPlaces - 1), last, half);
    return b.select(isAt(side, 0), g[0], rest);
  };
  return pointwise(taps, sizes, b.getF32Type(), [&](ValueRange g) {
    SmallVector<Value> rows;
    for (int64_t row : llvm::seq(kTaps))
      rows.push_back(combine(g.slice(row * kTaps, kTaps), 1));
    return combine(rows, 0);
  });
}

/// Gives [place, place, tiles..., channel].
Value WinogradBuilder::transformInput() {
  Read padded = padToTiles(image, low, high);
  Sizes sizes = getTransformedSizes(convolution.channel);
  Exprs at = getOrigin();
  for (auto [number, loop] : llvm::enumerate(outer))
    at[loop] = b.getAffineDimExpr(2 + number) * (getSide(loop) ? kTile : 1);
  at[convolution.channel] = b.getAffineDimExpr(sizes.size() - 1);
  // The first term is d0, d1, d1, d1, and the second d2, d2, d2, d3.
  auto getTerms = [&](unsigned side) -> Exprs {
    AffineExpr place = b.getAffineDimExpr(side);
    return {(place + 2).floorDiv(3), place.floorDiv(3) + 2};
  };
  SmallVector<Read> terms;
  for (AffineExpr row : getTerms(0)) {
    for (AffineExpr column : getTerms(1)) {
      at[convolution.taps[0]] = row;
      at[convolution.taps[1]] = column;
      terms.push_back(substitute(padded, at, sizes.size()));
    }
  }
  return pointwise(terms, sizes, b.getF32Type(), [&](ValueRange d) {
    Value sign = getSign(1), upper = addSigned(d[0], d[1], sign);
    Value lower = addSigned(d[2], d[3], sign);
    return addSigned(upper, lower, getSign(0));
  });
}

/// Gives [place, place, tiles..., feature].
Value WinogradBuilder::multiply(Value input, Value filter) {
  Sizes sizes = getTransformedSizes(convolution.feature);
  unsigned channel = sizes.size(), feature = channel - 1;
  AffineMap loops = b.getMultiDimIdentityMap(channel + 1);
  SmallVector<utils::IteratorType> iterators(channel,
                                             utils::IteratorType::parallel);
  iterators.push_back(utils::IteratorType::reduction);
  Value zeros = createZeros(b, b.getLoc(), sizes, b.getF32Type());
  auto product = GenericOp::create(
      b, zeros.getType(), ValueRange{input, filter}, zeros,
      ArrayRef<AffineMap>{loops.dropResult(feature),
                          loops.getSubMap({0, 1, channel, feature}),
                          loops.dropResult(channel)},
      iterators, [&](OpBuilder &, Location, ValueRange x) {
        linalg::YieldOp::create(
            b, add(x[2], arith::MulFOp::create(b, x[0], x[1])));
      });
  inheritAttributes(op, product);
  return product.getResult(0);
}

/// The sum of the source at `position`, from which `at` leads to its loops.
Value WinogradBuilder::sumDirectly(ArrayRef<AffineExpr> at,
                                   ValueRange position) {
  auto locate = [&](Value step) {
    SmallVector<Value> loops;
    for (AffineExpr expr : at)
      loops.push_back(b.apply(expr, position));
    for (unsigned tap : llvm::reverse(convolution.taps)) {
      loops[tap] = b.rem(step, b.index(kTaps));
      step = b.div(step, b.index(kTaps));
    }
    loops[convolution.channel] = step;
    return loops;
  };
  auto readImage = [&](ValueRange loops) {
    SmallVector<Value> indices;
    Value inside = b.materialize(b.getBoolAttr(true));
    for (auto [expr, before, size] :
         llvm::zip(image.map.getResults(), low,
                   getTensorType(image.tensor).getShape())) {
      indices.push_back(b.apply(expr - before, loops));
      if (isa<AffineBinaryOpExpr>(expr))
        inside = b.createOrFold<arith::AndIOp>(
            inside, arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                          indices.back(), b.index(size)));
    }
    return b.choose(
        inside,
        [&]() -> Value {
          return tensor::ExtractOp::create(b, image.tensor, indices);
        },
        zero);
  };

  SmallVector<Value> start = {b.index(0), zero};
  auto loop = scf::WhileOp::create(
      b, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange state) {
        // A NaN stays one, which keeps an image that is full of them cheap.
        Value isOpen = arith::CmpFOp::create(b, arith::CmpFPredicate::ORD,
                                             state[1], state[1]);
        Value last =
            b.index(kTaps * kTaps * getExtent(convolution.channel) - 1);
        scf::ConditionOp::create(
            b, arith::AndIOp::create(b, isOpen, b.atMost(state[0], last)),
            state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        SmallVector<Value> loops = locate(state[0]), indices;
        for (AffineExpr expr : getMap(*convolution.filter).getResults())
          indices.push_back(b.apply(expr, loops));
        Value weight =
            tensor::ExtractOp::create(b, convolution.filter->get(), indices);
        Value sum =
            add(state[1], arith::MulFOp::create(b, readImage(loops), weight));
        scf::YieldOp::create(b, ValueRange{b.add(state[0], b.index(1)), sum});
      });
  return loop.getResult(1);
}

/// Gives [images..., tile, row, tile, column, feature], with the epilogue.
Value WinogradBuilder::transformOutput(Value products) {
  Sizes sizes, transformed = getTransformedSizes(convolution.feature);
  Exprs at = getOrigin(), subscripts(2);
  std::array<unsigned, 2> within = {};
  auto addLoop = [&](OpFoldResult size) {
    sizes.push_back(size);
    return b.getAffineDimExpr(sizes.size() - 1);
  };
  for (unsigned loop :
       llvm::concat<const unsigned>(outer, ArrayRef(convolution.feature))) {
    at[loop] = addLoop(transformed[subscripts.size()]);
    subscripts.push_back(at[loop]);
    if (std::optional<unsigned> side = getSide(loop)) {
      within[*side] = sizes.size();
      at[loop] = at[loop] * kTile + addLoop(b.getIndexAttr(kTile));
    }
  }

  auto getTerms = [&](unsigned side) -> Exprs {
    return {b.getAffineDimExpr(within[side]) * (kPlaces - 1),
            b.getAffineConstantExpr(1), b.getAffineConstantExpr(2)};
  };
  SmallVector<Read> inputs;
  for (AffineExpr row : getTerms(0)) {
    for (AffineExpr column : getTerms(1)) {
      subscripts[0] = row;
      subscripts[1] = column;
      inputs.push_back({products, AffineMap::get(sizes.size(), 0, subscripts,
                                                 b.getContext())});
    }
  }
  GenericOp epilogue = convolution.epilogue;
  for (OpOperand *input :
       epilogue ? epilogue.getDpsInputOperands() : SmallVector<OpOperand *>()) {
    AffineMap map = getMap(*input)
                        .compose(inversePermutation(getResultMap(epilogue)))
                        .compose(written);
    if (input->get() != op.getResult(0))
      inputs.push_back(
          substitute(padToTiles({input->get(), map}), at, sizes.size()));
  }

  auto combine = [&](ValueRange m, Value sign) {
    return addSigned(add(m[0], m[1]), m[2], sign);
  };
  Type element = getElementTypeOrSelf(convolution.getLast().getResult(0));
  return pointwise(inputs, sizes, element, [&](ValueRange x) {
    SmallVector<Value> rows, position;
    Value sign = getSign(within[1]);
    for (int64_t row : llvm::seq(kTaps))
      rows.push_back(combine(x.slice(row * kTaps, kTaps), sign));
    Value sum = combine(rows, getSign(within[0])),
          infinity = constant(INFINITY);
    for (unsigned loop : llvm::seq<unsigned>(sizes.size()))
      position.push_back(linalg::IndexOp::create(b, loop));
    Value isSpoilt = arith::CmpFOp::create(
        b, arith::CmpFPredicate::UEQ, math::AbsFOp::create(b, sum), infinity);
    sum = b.choose(isSpoilt, [&] { return sumDirectly(at, position); }, sum);
    if (!epilogue)
      return sum;
    IRMapping mapping;
    auto next = x.begin() + kTaps * kTaps;
    for (auto [argument, tensor] :
         llvm::zip(epilogue.getRegionInputArgs(), epilogue.getInputs()))
      mapping.map(argument, tensor == op.getResult(0) ? sum : *next++);
    for (Operation &scalar : epilogue.getBody()->without_terminator())
      b.clone(scalar, mapping);
    return mapping.lookupOrDefault(epilogue.getBody()->back().getOperand(0));
  });
}

/// Views the tiles as the tensor that they replace.
Value WinogradBuilder::untile(Value tiled) {
  SmallVector<unsigned> loops = outer;
  loops.push_back(convolution.feature);
  SmallVector<ReassociationIndices> groups;
  Sizes sizes;
  int64_t dim = 0;
  for (unsigned loop : loops) {
    groups.push_back({dim++});
    if (getSide(loop))
      groups.back().push_back(dim++);
    sizes.push_back(extents[loop]);
  }
  Value whole = tensor::CollapseShapeOp::create(b, tiled, groups);
  if (llvm::any_of(convolution.pixels,
                   [&](unsigned loop) { return getExtent(loop) % kTile; }))
    whole = tensor::ExtractSliceOp::create(
        b, whole, Sizes(sizes.size(), b.getIndexAttr(0)), sizes,
        Sizes(sizes.size(), b.getIndexAttr(1)));
  AffineMap own = b.getMultiDimIdentityMap(extents.size()).getSubMap(loops);
  return b.createOrFold<tensor::CastOp>(
      convolution.getLast().getType(0),
      transpose(whole,
                written.compose(inverseAndBroadcastProjectedPermutation(own))));
}

WinogradForm WinogradBuilder::build() {
  findLoops();
  findImage();
  Value filter = transformFilter(), input = transformInput();
  Value products = multiply(input, filter), tiled = transformOutput(products);
  if (convolution.epilogue)
    inheritAttributes(convolution.epilogue, tiled.getDefiningOp());
  for (Value stage : {input, products, tiled})
    form.stages.push_back(stage.getDefiningOp());
  form.result = untile(tiled);
  return form;
}

WinogradForm braid::buildWinograd(const Convolution &convolution) {
  return WinogradBuilder(convolution).build();
}
