//===- Decompose.cpp - Tensor-level braid ops as linalg -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;

void braid::inlineChain(RewriterBase &rewriter, ChainOp chain) {
  Operation *yield = chain.getBody()->getTerminator();
  rewriter.inlineBlockBefore(chain.getBody(), chain);
  rewriter.replaceOp(chain, yield->getOperands());
  rewriter.eraseOp(yield);
}

void braid::decomposeSoftmax(RewriterBase &rewriter, SoftmaxOp softmax) {
  ImplicitLocOpBuilder b(softmax.getLoc(), rewriter);
  b.setInsertionPoint(softmax);
  Value input = softmax.getInput();
  Type resultType = softmax.getType().getElementType();
  auto type =
      cast<FloatType>(resultType.isF64() || getElementTypeOrSelf(input).isF64()
                          ? b.getF64Type()
                          : b.getF32Type());
  int64_t dim = softmax.getDimension();
  AffineMap all = b.getMultiDimIdentityMap(softmax.getType().getRank());
  AffineMap row = all.dropResult(dim);
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), input);
  SmallVector<OpFoldResult> rowSizes = sizes;
  rowSizes.erase(rowSizes.begin() + dim);

  Value zero = arith::ConstantOp::create(b, b.getZeroAttr(type));
  // A finite start keeps a row that is all -inf from giving exp(-inf - -inf).
  Value lowest = arith::ConstantFloatOp::create(
      b, type, APFloat::getLargest(type.getFloatSemantics(), true));
  auto convert = [&](Value value, Type to) {
    return convertScalarToDtype(b, b.getLoc(), value, to, false);
  };
  // Builds a generic whose operands each have either all loops or a row's.
  auto stage = [&](ValueRange inputs, Value init,
                   function_ref<Value(ValueRange)> body) {
    SmallVector<AffineMap> maps;
    for (Value operand : llvm::concat<Value>(inputs, ValueRange(init)))
      maps.push_back(cast<ShapedType>(operand.getType()).getRank() ==
                             all.getNumResults()
                         ? all
                         : row);
    SmallVector<utils::IteratorType> iterators(sizes.size(),
                                               utils::IteratorType::parallel);
    if (maps.back() == row)
      iterators[dim] = utils::IteratorType::reduction;
    return linalg::GenericOp::create(
               b, init.getType(), inputs, init, maps, iterators,
               [&](OpBuilder &, Location, ValueRange elements) {
                 linalg::YieldOp::create(b, body(elements));
               })
        .getResult(0);
  };
  auto filledRows = [&](Value value) {
    Value empty = tensor::EmptyOp::create(b, rowSizes, type);
    return linalg::FillOp::create(b, value, empty).getResult(0);
  };

  Value max = stage(input, filledRows(lowest), [&](ValueRange x) -> Value {
    return arith::MaxNumFOp::create(b, convert(x[0], type), x[1]);
  });
  Value weights =
      stage({input, max}, tensor::EmptyOp::create(b, sizes, type),
            [&](ValueRange x) -> Value {
              return math::ExpOp::create(
                  b, arith::SubFOp::create(b, convert(x[0], type), x[1]));
            });
  Value sum = stage(weights, filledRows(zero), [&](ValueRange x) -> Value {
    return arith::AddFOp::create(b, x[0], x[1]);
  });
  Value result = stage(
      {weights, sum}, tensor::EmptyOp::create(b, sizes, resultType),
      [&](ValueRange x) {
        Value quotient = arith::DivFOp::create(b, x[0], x[1]);
        if (softmax.getZeroMaskedRows())
          quotient = arith::SelectOp::create(
              b,
              arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[1], zero),
              zero, quotient);
        return convert(quotient, resultType);
      });
  inheritAttributes(softmax, result.getDefiningOp());
  rewriter.replaceOp(softmax,
                     b.createOrFold<tensor::CastOp>(softmax.getType(), result));
}
