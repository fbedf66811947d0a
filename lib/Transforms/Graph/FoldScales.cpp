//===- FoldScales.cpp - Batch norms and scales in constant weights --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
//   (x * w - mean) * scale + shift   ->   x * (w * scale) + (shift - mean *
//   scale)
//
// An infinite scale gives an infinity, but infinite weights give NaN. So the
// pass folds only values that it can read, and that are far from the limits of
// f32. The scaled weights replace the old ones.
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Weights.h"
#include "braid/Transforms/Graph/Passes.h"
#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <valarray>

namespace braid {
#define GEN_PASS_DEF_BRAIDFOLDSCALES
#include "braid/Transforms/Graph/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;
/// A value for each channel.
using Numbers = std::valarray<float>;

/// A scale that is not zero must lie between this and its reciprocal.
constexpr float kLargestScale = 0x1p40F;
/// More ops than any frontend derives a scale with.
constexpr unsigned kMostSteps = 8;

static bool isReshape(Operation *op) {
  return isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

static bool isGivenAtLoad(Operation *constant, Attribute elements) {
  auto module = constant->getParentOfType<ModuleOp>();
  auto weights =
      module ? module->getAttrOfType<ArrayAttr>(kWeightsName) : nullptr;
  return weights && llvm::is_contained(weights, elements);
}

/// The elements of a constant of f32, if the module holds them.
static std::optional<Numbers> readConstant(Value tensor) {
  while (isReshape(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  ElementsAttr elements;
  if (!matchPattern(tensor, m_Constant(&elements)) ||
      !elements.getElementType().isF32() ||
      isGivenAtLoad(tensor.getDefiningOp(), elements))
    return std::nullopt;
  size_t count = elements.getNumElements();
  ArrayRef<char> bytes;
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(elements))
    bytes = resource.getData();
  if (auto dense = dyn_cast<DenseElementsAttr>(elements)) {
    if (dense.isSplat())
      return Numbers(dense.getSplatValue<float>(), count);
    bytes = dense.getRawData();
  }
  if (bytes.empty() || bytes.size() != count * sizeof(float))
    return std::nullopt;
  Numbers numbers(count);
  std::memcpy(&numbers[0], bytes.data(), bytes.size());
  return numbers;
}

/// What `scalar`, in the body of a pointwise op, is for each of `count` steps
/// of the loop `channel`, if it depends on no other loop and on constants
/// alone.
static std::optional<Numbers> evaluate(Value scalar, AffineExpr channel,
                                       size_t count, unsigned steps = 0) {
  Operation *op = scalar.getDefiningOp();
  if (!scalar.getType().isF32() || steps > kMostSteps)
    return std::nullopt;
  if (std::optional<APFloat> number = getConstantFloat(scalar))
    return Numbers(number->convertToFloat(), count);
  if (!op) {
    auto reader = dyn_cast<GenericOp>(scalar.getParentBlock()->getParentOp());
    if (!reader)
      return std::nullopt;
    OpOperand &input =
        *reader.getMatchingOpOperand(cast<BlockArgument>(scalar));
    if (getMap(input).getResults() != ArrayRef(channel))
      return std::nullopt;
    if (GenericOp producer = getPointwiseProducer(input.get()))
      return evaluate(producer.getBody()->back().getOperand(0),
                      getResultMap(producer).getResult(0), count, steps + 1);
    std::optional<Numbers> numbers = readConstant(input.get());
    return numbers && numbers->size() == count ? numbers : std::nullopt;
  }

  SmallVector<Numbers, 2> x;
  for (Value operand : op->getOperands()) {
    std::optional<Numbers> own = evaluate(operand, channel, count, steps + 1);
    if (!own)
      return std::nullopt;
    x.push_back(std::move(*own));
  }
  return TypeSwitch<Operation *, std::optional<Numbers>>(op)
      .Case([&](arith::AddFOp) { return Numbers(x[0] + x[1]); })
      .Case([&](arith::SubFOp) { return Numbers(x[0] - x[1]); })
      .Case([&](arith::MulFOp) { return Numbers(x[0] * x[1]); })
      .Case([&](arith::DivFOp) { return Numbers(x[0] / x[1]); })
      .Case([&](math::SqrtOp) { return Numbers(std::sqrt(x[0])); })
      .Case([&](math::RsqrtOp) { return Numbers(1.0F / std::sqrt(x[0])); })
      .Default(std::nullopt);
}

namespace {
/// `value` is `scale * sum + shift`.
struct Affine {
  Value value;
  Numbers scale, shift;

  bool isSafe() const {
    return llvm::all_of(shift, [](float x) { return std::isfinite(x); }) &&
           llvm::all_of(scale, [](float x) {
             return x == 0 || (std::abs(x) <= kLargestScale &&
                               std::abs(x) >= 1 / kLargestScale);
           });
  }
};
} // namespace

/// Takes `form` through the one op that uses its value, if it stays affine.
static std::optional<Affine> advance(Affine form, AffineExpr channel) {
  if (!form.value.hasOneUse())
    return std::nullopt;
  OpOperand &use = *form.value.use_begin();
  Operation *op = use.getOwner();
  if (!isa<arith::AddFOp, arith::MulFOp>(op) &&
      (!isa<arith::SubFOp, arith::DivFOp>(op) || use.getOperandNumber() != 0))
    return std::nullopt;
  std::optional<Numbers> other = evaluate(
      op->getOperand(1 - use.getOperandNumber()), channel, form.scale.size());
  if (!other)
    return std::nullopt;
  if (isa<arith::DivFOp>(op))
    *other = 1.0F / *other;
  if (isa<arith::SubFOp>(op))
    *other = -*other;
  if (isa<arith::AddFOp, arith::SubFOp>(op)) {
    form.shift += *other;
  } else {
    form.scale *= *other;
    form.shift *= *other;
  }
  form.value = op->getResult(0);
  return form.isSafe() ? std::optional(std::move(form)) : std::nullopt;
}

/// Whether `tensor` is a constant that nothing else reads, and so can go.
static bool isOwnConstant(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  return tensor.hasOneUse() &&
         (isReshape(op) ? isOwnConstant(op->getOperand(0))
                        : matchPattern(tensor, m_Constant()));
}

static Value createConstant(OpBuilder &builder, Location loc,
                            ArrayRef<int64_t> shape, const Numbers &numbers) {
  auto type = RankedTensorType::get(shape, builder.getF32Type());
  return arith::ConstantOp::create(
      builder, loc,
      DenseElementsAttr::get(type, ArrayRef(&numbers[0], numbers.size())));
}

/// Folds what follows the product of `weights` into them, along dimension
/// `dim`.
static bool foldAlong(RewriterBase &rewriter, OpOperand &weights,
                      unsigned dim) {
  // 1. Find the channels among the loops of the epilogue.
  Operation *product = weights.getOwner();
  OpOperand &sum = *product->use_begin();
  auto epilogue = cast<GenericOp>(sum.getOwner());
  std::optional<unsigned> position =
      getResultMap(product).getResultPosition(getMap(weights).getResult(dim));
  if (!position)
    return false;
  AffineExpr channel = getMap(sum).getResult(*position);
  ArrayRef<int64_t> shape = getTensorType(weights.get()).getShape();
  size_t count = shape[dim];

  // 2. Follow the sum for as long as it is only scaled and shifted.
  Value start = epilogue.getMatchingBlockArgument(&sum);
  Affine form{start, Numbers(1.0F, count), Numbers(0.0F, count)};
  while (std::optional<Affine> next = advance(form, channel))
    form = std::move(*next);
  if (llvm::all_of(form.scale, [](float x) { return x == 1; }))
    return false;
  std::optional<Numbers> elements = readConstant(weights.get());
  if (!elements)
    return false;

  // 3. Scale the weights, unless one of them would leave the normal numbers.
  size_t stride = computeStrides(shape)[dim];
  for (auto [index, weight] : llvm::enumerate(*elements)) {
    float scale = form.scale[index / stride % count];
    if (!std::isfinite(weight) ||
        (weight != 0 && scale != 0 && !std::isnormal(weight * scale)))
      return false;
    weight *= scale;
  }
  rewriter.setInsertionPoint(product);
  weights.set(
      createConstant(rewriter, weights.get().getLoc(), shape, *elements));

  // 4. Leave the shift to the epilogue.
  Location loc = epilogue.getLoc();
  if (llvm::any_of(form.shift, [](float x) { return x != 0; })) {
    Value shift = addInput(
        epilogue, createConstant(rewriter, loc, shape[dim], form.shift),
        AffineMap::get(epilogue.getNumLoops(), 0, channel));
    rewriter.setInsertionPointAfterValue(form.value);
    start = arith::AddFOp::create(rewriter, loc, start, shift);
  }
  rewriter.replaceAllUsesWith(form.value, start);
  return true;
}

static bool foldScales(RewriterBase &rewriter, GenericOp product) {
  if (!isChainable(product) || !product->hasOneUse() ||
      !isZero(getSplat(product.getOutputs()[0])) ||
      !isPointwise(*product->user_begin()) ||
      !getMap(*product->use_begin()).isPermutation() ||
      // Narrow weights would be rounded again.
      !llvm::all_of(product->getOperands(),
                    [](Value x) { return getElementTypeOrSelf(x).isF32(); }))
    return false;
  for (OpOperand *weights : product.getDpsInputOperands()) {
    RankedTensorType type = getTensorType(weights->get());
    if (!isOwnConstant(weights->get()) || !type.hasStaticShape() ||
        !type.getNumElements() || !getMap(*weights).isProjectedPermutation())
      continue;
    for (unsigned dim : llvm::seq<unsigned>(type.getRank()))
      if (foldAlong(rewriter, *weights, dim))
        return true;
  }
  return false;
}

namespace {
class FoldScalesPass
    : public SimplifyingPass<braid::impl::BraidFoldScalesBase<FoldScalesPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          bool changed = false;
          for (GenericOp op : collectGenerics(function))
            changed |= foldScales(rewriter, op);
          if (changed)
            cleanup.run(rewriter, function);
        });
  }
};
} // namespace
