//===- LinalgProvider.cpp - Micro kernels as plain linalg -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Providers.h"
#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/IndexMath.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;

/// The last operand is the output, and the loops that it lacks are reductions.
static void generic(ImplicitLocOpBuilder &b, ValueRange operands,
                    ArrayRef<AffineMap> maps,
                    function_ref<Value(ValueRange)> body) {
  SmallVector<utils::IteratorType> iterators;
  for (unsigned dim = 0; dim < maps.back().getNumDims(); ++dim)
    iterators.push_back(maps.back().isFunctionOfDim(dim)
                            ? utils::IteratorType::parallel
                            : utils::IteratorType::reduction);
  linalg::GenericOp::create(b, operands.drop_back(), operands.take_back(), maps,
                            iterators,
                            [&](OpBuilder &, Location, ValueRange elements) {
                              linalg::YieldOp::create(b, body(elements));
                            });
}

static AffineMap identityOf(Value block) {
  return AffineMap::getMultiDimIdentityMap(
      cast<MemRefType>(block.getType()).getRank(), block.getContext());
}

/// Returns what the scalar `body` yields for `arguments`.
static SmallVector<Value> cloneBody(OpBuilder &b, Block &body,
                                    ValueRange arguments) {
  IRMapping mapping;
  mapping.map(body.getArguments(), arguments);
  for (Operation &op : body.without_terminator())
    b.clone(op, mapping);
  return llvm::map_to_vector(
      body.getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); });
}

/// Applies the scalar `body` of a micro kernel to `inputs`, writing `out`.
static void applyBody(ImplicitLocOpBuilder &b, Block &body,
                      SmallVector<Value> inputs, SmallVector<AffineMap> maps,
                      Value out) {
  inputs.push_back(out);
  maps.push_back(identityOf(out));
  generic(b, inputs, maps, [&](ValueRange elements) {
    SmallVector<Value> arguments;
    for (unsigned dim = 0; dim < maps.back().getNumDims(); ++dim)
      arguments.push_back(linalg::IndexOp::create(b, dim));
    llvm::append_range(arguments, elements);
    return cloneBody(b, body, arguments).front();
  });
}

static void expand(ImplicitLocOpBuilder &b, GemmOp op) {
  SmallVector<AffineMap> maps(
      op.getIndexingMaps().getAsValueRange<AffineMapAttr>());
  Value out = op.getOut();
  AffineMap fromOutput = inverseAndBroadcastProjectedPermutation(maps[2]);
  SmallVector<AffineMap> others;
  for (AffineMap map : ArrayRef(maps).drop_front(3))
    others.push_back(map.compose(fromOutput));

  if (Value scale = op.getScale()) {
    generic(b, {scale, out}, {others.front(), identityOf(out)},
            [&](ValueRange x) { return arith::MulFOp::create(b, x[1], x[0]); });
    others.erase(others.begin());
  } else if (!op.getAccumulate()) {
    Value zero =
        arith::ConstantOp::create(b, b.getZeroAttr(getElementTypeOrSelf(out)));
    linalg::FillOp::create(b, zero, out);
  }
  generic(b, {op.getLhs(), op.getRhs(), out}, ArrayRef(maps).take_front(3),
          [&](ValueRange x) -> Value {
            if (std::optional<ByteSigns> signs = getByteSigns(op))
              return buildByteProducts(b, x[0], x[1], x[2], *signs);
            auto widen = [&](Value factor) {
              return convertScalarToDtype(b, b.getLoc(), factor, x[2].getType(),
                                          false);
            };
            Value lhs = widen(x[0]), rhs = widen(x[1]);
            return arith::AddFOp::create(b, x[2],
                                         arith::MulFOp::create(b, lhs, rhs));
          });
  if (!op.getEpilogue().empty())
    applyBody(b, op.getEpilogue().front(), op.getExtras(), others, out);
}

static void expand(ImplicitLocOpBuilder &b, MapOp op) {
  applyBody(
      b, op.getRegion().front(), op.getInputs(),
      llvm::to_vector(op.getIndexingMaps().getAsValueRange<AffineMapAttr>()),
      op.getOut());
}

/// A generic would need an operand for each loop, which the sides of a pooling
/// window lack.
static void expand(ImplicitLocOpBuilder &builder, ReduceOp op) {
  IndexBuilder b(builder.getLoc(), builder);
  auto loop =
      [&](ValueRange sizes, ValueRange start,
          function_ref<SmallVector<Value>(ValueRange, ValueRange)> body) {
        if (sizes.empty())
          return body({}, start);
        SmallVector<Value> zeros(sizes.size(), b.index(0)),
            ones(sizes.size(), b.index(1));
        return SmallVector<Value>(
            scf::buildLoopNest(b, b.getLoc(), zeros, sizes, ones, start,
                               [&](OpBuilder &, Location, ValueRange at,
                                   ValueRange x) { return body(at, x); })
                .results);
      };
  SmallVector<Value> shape;
  for (unsigned dim = 0; dim < op.getRank(); ++dim)
    shape.push_back(b.createOrFold<memref::DimOp>(op.getOuts()[0], dim));
  loop(shape, {}, [&](ValueRange place, ValueRange) {
    SmallVector<Value> starts(op.getStarts());
    for (Value &start : starts)
      if (isa<MemRefType>(start.getType()))
        start = memref::LoadOp::create(b, start, place);
    SmallVector<Value> results =
        loop(op.getSizes(), starts, [&](ValueRange step, ValueRange carried) {
          SmallVector<Value> indices = place;
          llvm::append_range(indices, step);
          SmallVector<Value> arguments = indices;
          for (auto [input, map] : llvm::zip_equal(
                   op.getInputs(),
                   op.getIndexingMaps().getAsValueRange<AffineMapAttr>()))
            arguments.push_back(memref::LoadOp::create(
                b, input,
                llvm::map_to_vector(map.getResults(), [&](AffineExpr x) {
                  return b.apply(x, indices);
                })));
          llvm::append_range(arguments, carried);
          return cloneBody(b, op.getRegion().front(), arguments);
        });
    for (auto [result, out] : llvm::zip_equal(results, op.getOuts()))
      memref::StoreOp::create(b, result, out, place);
    return SmallVector<Value>();
  });
}

static void expand(ImplicitLocOpBuilder &b, PackOp op) {
  AffineMap identity = identityOf(op.getOut());
  AffineMap source = AffineMap::get(
      identity.getNumDims(), 0,
      applyPermutation(identity.getResults(),
                       invertPermutationVector(op.getPermutation())),
      b.getContext());
  generic(
      b, {op.getSource(), op.getOut()}, {source, identity}, [&](ValueRange x) {
        return convertScalarToDtype(b, b.getLoc(), x[0], x[1].getType(), false);
      });
}

static void expand(ImplicitLocOpBuilder &b, SoftmaxStepOp op) {
  Value scores = op.getScores(), max = op.getMax(), sum = op.getSum();
  Value decay = op.getDecay();
  AffineMap all = identityOf(scores), row = all.dropResult(op.getDimension());
  AffineMap each = identityOf(max);
  auto expOfDifference = [&](ValueRange x) {
    return math::ExpOp::create(b, arith::SubFOp::create(b, x[1], x[0]));
  };
  generic(b, {max, decay}, {each, each}, [](ValueRange x) { return x[0]; });
  generic(b, {scores, max}, {all, row}, [&](ValueRange x) {
    return arith::MaxNumFOp::create(b, x[0], x[1]);
  });
  generic(b, {max, decay}, {each, each}, expOfDifference);
  generic(b, {max, scores}, {row, all}, expOfDifference);
  generic(b, {decay, sum}, {each, each},
          [&](ValueRange x) { return arith::MulFOp::create(b, x[1], x[0]); });
  generic(b, {scores, sum}, {all, row},
          [&](ValueRange x) { return arith::AddFOp::create(b, x[1], x[0]); });
}

void braid::expandToLinalg(OpBuilder &builder, Operation *ukernel) {
  ImplicitLocOpBuilder b(ukernel->getLoc(), builder);
  TypeSwitch<Operation *>(ukernel)
      .Case<GemmOp, MapOp, ReduceOp, PackOp, SoftmaxStepOp>(
          [&](auto op) { expand(b, op); });
}

void braid::expandToLoad(LookupOp lookup) {
  IndexBuilder b(lookup.getLoc(), lookup);
  Value inside;
  for (int64_t dim : lookup.getPadded()) {
    // Unsigned, so that a negative index fails too.
    Value fits = arith::CmpIOp::create(
        b, arith::CmpIPredicate::ult, lookup.getIndices()[dim],
        b.createOrFold<memref::DimOp>(lookup.getTable(), dim));
    inside = inside ? arith::AndIOp::create(b, inside, fits) : fits;
  }
  auto load = [&]() -> Value {
    return memref::LoadOp::create(b, lookup.getTable(), lookup.getIndices());
  };
  lookup.replaceAllUsesWith(inside ? b.choose(inside, load, lookup.getFiller())
                                   : load());
  lookup.erase();
}
