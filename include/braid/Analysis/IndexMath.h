//===- IndexMath.h - Arithmetic on offsets and sizes ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The size of a block is kept as a choice between constants where it can be:
// blocking 208 by 64 gives `select(%full, 64, 16)`, not `min(64, 208 - %i)`. A
// provider then generates exactly the variants that can occur.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_INDEXMATH_H
#define BRAID_ANALYSIS_INDEXMATH_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace braid {

/// A builder whose arithmetic on `index` values folds as it goes.
class IndexBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  using Value = mlir::Value;

  Value index(int64_t value) {
    return mlir::arith::ConstantIndexOp::create(*this, value);
  }
  Value add(Value x, Value y) {
    return createOrFold<mlir::arith::AddIOp>(x, y);
  }
  Value sub(Value x, Value y) {
    return createOrFold<mlir::arith::SubIOp>(x, y);
  }
  Value mul(Value x, Value y) {
    return createOrFold<mlir::arith::MulIOp>(x, y);
  }
  Value min(Value x, Value y) {
    return createOrFold<mlir::arith::MinSIOp>(x, y);
  }
  Value max(Value x, Value y) {
    return createOrFold<mlir::arith::MaxSIOp>(x, y);
  }
  /// These three take operands that are not negative.
  Value div(Value x, Value y) {
    return createOrFold<mlir::arith::DivUIOp>(x, y);
  }
  Value rem(Value x, Value y) {
    return createOrFold<mlir::arith::RemUIOp>(x, y);
  }
  Value ceilDiv(Value x, int64_t y) {
    return div(add(x, index(y - 1)), index(y));
  }
  Value equal(Value x, Value y) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::eq, x,
                                             y);
  }
  Value atMost(Value x, Value y) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::sle, x,
                                             y);
  }
  Value select(Value condition, Value x, Value y) {
    return createOrFold<mlir::arith::SelectOp>(condition, x, y);
  }

  /// `expr` where its dimensions are `loops`.
  Value apply(mlir::AffineExpr expr, mlir::ValueRange loops);
  /// A scalar that may be known only as an attribute.
  Value materialize(mlir::OpFoldResult scalar);

  /// Applies `map` to each alternative of `size`, and keeps the choice.
  Value mapChoices(Value size, llvm::function_ref<Value(Value)> map);
  /// The size of the tile that starts `offset` into `size`.
  Value tileSize(Value size, Value offset, int64_t tile);

  /// Builds `for i = begin to end step step`, or just the body for one trip.
  void loop(Value begin, Value end, int64_t step,
            llvm::function_ref<void(Value)> body);
  /// Builds `if condition`, or just the branch that a constant takes.
  void branch(Value condition, llvm::function_ref<void()> ifTrue,
              llvm::function_ref<void()> ifFalse = nullptr);
  /// What `compute` builds if `condition` holds, and else `otherwise`.
  Value choose(Value condition, llvm::function_ref<Value()> compute,
               Value otherwise);
};

/// The values that `size` can take, largest first, if they are all constants.
std::optional<llvm::SmallVector<int64_t>> getSizeChoices(mlir::Value size);

/// A bound on `size`, or ShapedType::kDynamic.
int64_t getSizeBound(mlir::Value size);

} // namespace braid

#endif // BRAID_ANALYSIS_INDEXMATH_H
