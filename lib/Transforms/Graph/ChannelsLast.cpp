//===- ChannelsLast.cpp - The layout between convolutions -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A convolution's vectors run along its channels. Tensors that only generics
// and views write and read can take any layout, so they get the channels last,
// and a network pays for its own layout only at its two ends.

#include "Layouts.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// With fewer channels than this, vectors are better along the pixels.
constexpr int64_t kFewestChannels = 8;

/// Whether `op` is a pad, a slice or a concatenation, whose result has the
/// layout of its operands.
static bool isView(Operation *op) {
  if (!op || !isOnDenseTensors(op) || op->getParentOfType<ChainOp>())
    return false;
  if (auto pad = dyn_cast<tensor::PadOp>(op))
    return pad.getConstantPaddingValue() != nullptr;
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return slice.getDroppedDims().none();
  return isa<tensor::ConcatOp>(op);
}

static SmallVector<OpOperand *> getTensorInputs(Operation *op) {
  if (isa<tensor::ConcatOp>(op))
    return llvm::to_vector(llvm::make_pointer_range(op->getOpOperands()));
  return getInputs(op);
}

namespace {
/// Finds the dimensions that tell the pixels of images apart: height, width and
/// the image's number. They start at convolutions and spread both ways.
class Pixels {
public:
  explicit Pixels(Operation *root) {
    for (GenericOp op : collectGenerics(root))
      if (isContraction(op) && hasWindow(op))
        start(op);
    while (!changed.empty()) {
      Value tensor = changed.pop_back_val();
      spread(tensor.getDefiningOp());
      for (Operation *user : tensor.getUsers())
        spread(user);
    }
  }

  llvm::SmallBitVector of(Value tensor) const { return dims.lookup(tensor); }

private:
  void start(GenericOp convolution) {
    for (OpOperand *filter : convolution.getDpsInputOperands()) {
      if (!isPlain(getMap(*filter)))
        continue;
      llvm::SmallBitVector loops(convolution.getNumLoops());
      for (unsigned loop : llvm::seq(convolution.getNumLoops()))
        loops[loop] = !getMap(*filter).isFunctionOfDim(loop);
      mark(convolution, loops);
    }
  }

  void mark(Value tensor, AffineMap map, const llvm::SmallBitVector &loops) {
    // Destinations and constants are shared by ops that have nothing else in
    // common.
    if (!tensor.getDefiningOp<GenericOp>() && !isView(tensor.getDefiningOp()))
      return;
    llvm::SmallBitVector &known = dims[tensor];
    known.resize(map.getNumResults());
    for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
      for (unsigned loop : loops.set_bits()) {
        if (known[dim] || !expr.isFunctionOfDim(loop))
          continue;
        known.set(dim);
        changed.push_back(tensor);
      }
    }
  }

  void mark(Operation *op, const llvm::SmallBitVector &loops) {
    for (OpOperand *input : getTensorInputs(op))
      mark(input->get(), getMap(*input), loops);
    mark(op->getResult(0), getResultMap(op), loops);
  }

  void spread(Operation *op) {
    if ((!isa<GenericOp>(op) && !isView(op)) || !isOnDenseTensors(op) ||
        op->getNumResults() != 1)
      return;
    AffineMap written = getResultMap(op);
    llvm::SmallBitVector loops(written.getNumDims());
    auto gather = [&](Value tensor, AffineMap map) {
      llvm::SmallBitVector known = of(tensor);
      for (unsigned dim : known.set_bits())
        for (unsigned loop : llvm::seq(map.getNumDims()))
          if (map.getResult(dim).isFunctionOfDim(loop) &&
              written.isFunctionOfDim(loop))
            loops.set(loop);
      return known.any();
    };
    unsigned images = 0;
    for (OpOperand *input : getTensorInputs(op))
      images += gather(input->get(), getMap(*input));
    gather(op->getResult(0), written);
    // A product with a batch loop or of two images is attention, not a layer.
    if (auto product = dyn_cast<GenericOp>(op);
        isContraction(op) && !hasWindow(product) &&
        (images > 1 ||
         llvm::any_of(llvm::seq(product.getNumLoops()), [&](unsigned loop) {
           return isBatchLoop(product, loop);
         })))
      return;
    mark(op, loops);
  }

  DenseMap<Value, llvm::SmallBitVector> dims;
  SmallVector<Value> changed;
};
} // namespace

/// The tensors that views tie to `tensor`, which must all have one layout.
static SetVector<Value> collectTied(Value tensor) {
  SetVector<Value> tied;
  tied.insert(tensor);
  for (size_t next = 0; next < tied.size(); ++next) {
    if (Operation *view = tied[next].getDefiningOp(); isView(view))
      for (OpOperand *input : getTensorInputs(view))
        tied.insert(input->get());
    for (Operation *user : tied[next].getUsers())
      if (isView(user))
        tied.insert(user->getResult(0));
  }
  return tied;
}

/// Whether the writer and the readers of `tensor` can take another layout.
static bool canPermute(Value tensor) {
  auto writer = tensor.getDefiningOp<GenericOp>();
  if (writer ? writer->getNumResults() != 1 || !canPermuteResult(writer)
             : !isView(tensor.getDefiningOp()))
    return false;
  return llvm::all_of(tensor.getUses(), [](OpOperand &use) {
    auto reader = dyn_cast<GenericOp>(use.getOwner());
    return reader
               ? reader.isDpsInput(&use) && !reader->getParentOfType<ChainOp>()
               : isView(use.getOwner());
  });
}

static void permuteView(Operation *view, ArrayRef<int64_t> order) {
  auto permute = [&](ArrayRef<OpFoldResult> mixed, MutableOperandRange values) {
    auto [numbers, dynamic] =
        decomposeMixedValues(applyPermutation(mixed, order));
    values.assign(dynamic);
    return numbers;
  };
  if (auto pad = dyn_cast<tensor::PadOp>(view)) {
    pad.setStaticLow(permute(pad.getMixedLowPad(), pad.getLowMutable()));
    pad.setStaticHigh(permute(pad.getMixedHighPad(), pad.getHighMutable()));
  } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(view)) {
    slice.setStaticOffsets(
        permute(slice.getMixedOffsets(), slice.getOffsetsMutable()));
    slice.setStaticSizes(
        permute(slice.getMixedSizes(), slice.getSizesMutable()));
    slice.setStaticStrides(
        permute(slice.getMixedStrides(), slice.getStridesMutable()));
  } else {
    auto concat = cast<tensor::ConcatOp>(view);
    concat.setDim(invertPermutationVector(order)[concat.getDim()]);
  }
  RankedTensorType type = getTensorType(view->getResult(0));
  view->getResult(0).setType(
      type.clone(applyPermutation(type.getShape(), order)));
}

static void permute(RewriterBase &rewriter, Value tensor,
                    ArrayRef<int64_t> order) {
  auto permutation = AffineMap::getPermutationMap(order, tensor.getContext());
  if (auto writer = tensor.getDefiningOp<GenericOp>())
    permuteResult(rewriter, writer, permutation);
  else
    permuteView(tensor.getDefiningOp(), order);
  for (OpOperand &use : tensor.getUses())
    if (isa<GenericOp>(use.getOwner()))
      setMap(use, permutation.compose(getMap(use)));
}

/// Whether the dimensions `channels` of `tensor`, which are two in a grouped
/// convolution, have enough elements for vectors.
static bool fillsVectors(Value tensor, const llvm::SmallBitVector &channels) {
  int64_t count = 1;
  for (unsigned dim : channels.set_bits()) {
    int64_t size = getTensorType(tensor).getDimSize(dim);
    if (ShapedType::isDynamic(size) || (count *= size) >= kFewestChannels)
      return true;
  }
  return false;
}

void generics::putChannelsLast(RewriterBase &rewriter, Operation *root) {
  Pixels pixels(root);
  DenseSet<Value> seen;
  for (GenericOp op : collectGenerics(root)) {
    llvm::SmallBitVector isPixel = pixels.of(op.getResult(0));
    if (isPixel.none() || !isPixel.back() || seen.contains(op.getResult(0)))
      continue;
    SetVector<Value> tied = collectTied(op.getResult(0));
    seen.insert_range(tied);
    if (!llvm::all_of(tied, canPermute) ||
        llvm::none_of(tied, [&](Value x) { return fillsVectors(x, ~isPixel); }))
      continue;
    SmallVector<int64_t> order;
    llvm::append_range(order, isPixel.set_bits());
    llvm::append_range(order, (~isPixel).set_bits());
    for (Value tensor : tied)
      permute(rewriter, tensor, order);
  }
}
