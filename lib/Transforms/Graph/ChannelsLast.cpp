//===- ChannelsLast.cpp - The layout between convolutions -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A convolution's vectors run along its channels. Tensors that only generics
// and pads write and read can take any layout, so they get the channels last,
// and a network pays for its own layout only at its two ends.

#include "Layouts.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// With fewer channels than this, vectors are better along the pixels.
constexpr int64_t kFewestChannels = 8;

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
    if (!isa_and_present<GenericOp, tensor::PadOp>(tensor.getDefiningOp()))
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
    for (OpOperand *input : getInputs(op))
      mark(input->get(), getMap(*input), loops);
    mark(op->getResult(0), getResultMap(op), loops);
  }

  void spread(Operation *op) {
    if (!isa<GenericOp, tensor::PadOp>(op) || !isOnDenseTensors(op) ||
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
    for (OpOperand *input : getInputs(op))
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

/// Whether every reader of `tensor` can follow it into another layout.
static bool readersCanFollow(Value tensor) {
  return llvm::all_of(tensor.getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    if (user->getParentOfType<ChainOp>())
      return false;
    if (auto pad = dyn_cast<tensor::PadOp>(user))
      return isOnDenseTensors(pad) && pad.getConstantPaddingValue() &&
             readersCanFollow(pad);
    auto generic = dyn_cast<GenericOp>(user);
    return generic && generic.isDpsInput(&use);
  });
}

static void permuteReaders(RewriterBase &rewriter, Value tensor,
                           ArrayRef<int64_t> order) {
  for (OpOperand &use : llvm::make_early_inc_range(tensor.getUses())) {
    auto pad = dyn_cast<tensor::PadOp>(use.getOwner());
    if (!pad) {
      setMap(use, AffineMap::getPermutationMap(order, tensor.getContext())
                      .compose(getMap(use)));
      continue;
    }
    SmallVector<int64_t> low, high;
    SmallVector<Value> dynamicLow, dynamicHigh;
    dispatchIndexOpFoldResults(applyPermutation(pad.getMixedLowPad(), order),
                               dynamicLow, low);
    dispatchIndexOpFoldResults(applyPermutation(pad.getMixedHighPad(), order),
                               dynamicHigh, high);
    pad.setStaticLow(low);
    pad.setStaticHigh(high);
    pad.getLowMutable().assign(dynamicLow);
    pad.getHighMutable().assign(dynamicHigh);
    RankedTensorType type = pad.getResultType();
    pad.getResult().setType(
        type.clone(applyPermutation(type.getShape(), order)));
    permuteReaders(rewriter, pad, order);
  }
}

void generics::putChannelsLast(RewriterBase &rewriter, Operation *root) {
  Pixels pixels(root);
  for (GenericOp op : collectGenerics(root)) {
    if (op.getNumResults() != 1)
      continue;
    Value tensor = op.getResult(0);
    llvm::SmallBitVector isPixel = pixels.of(tensor);
    if (isPixel.none() || !isPixel.back() || !canPermuteResult(op) ||
        !readersCanFollow(tensor))
      continue;
    SmallVector<int64_t> order;
    llvm::append_range(order, isPixel.set_bits());
    llvm::append_range(order, (~isPixel).set_bits());
    int64_t channels = getTensorType(tensor).getDimSize(order.back());
    if (isPixel.all() ||
        (ShapedType::isStatic(channels) && channels < kFewestChannels))
      continue;
    permuteResult(rewriter, op,
                  AffineMap::getPermutationMap(order, op.getContext()));
    permuteReaders(rewriter, tensor, order);
  }
}
