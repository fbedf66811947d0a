//===- Mma.cpp - Products by mma.sync -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Providers.h"

#include "braid/Gpu/Product.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// One instruction adds to sixteen rows of eight columns.
constexpr int64_t kBlock = 16, kQuarter = 8;

static void accumulate(const Product &product, Values &values, int64_t block,
                       int64_t column, Values lhs, Values rhs,
                       NVVM::MMATypes kind) {
  DeviceBuilder &b = product.b;
  if (kind == NVVM::MMATypes::f16)
    for (Value &word : llvm::concat<Value>(lhs, rhs))
      word =
          LLVM::BitcastOp::create(b, VectorType::get(2, b.getF16Type()), word);
  MutableArrayRef<Value> sums(&values[product.sums.at(2 * block, column / 4)],
                              4);
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getF32Type()));
  Value result = NVVM::MmaOp::create(
      b, type, lhs, rhs, sums,
      {kBlock, kQuarter, kind == NVVM::MMATypes::tf32 ? kQuarter : kBlock},
      std::nullopt, std::nullopt, std::array{kind, kind},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  llvm::copy(b.unpack(result), sums.begin());
}

static Values multiplyHalves(const Product &product, const Point &taps,
                             Values values) {
  const Fragment &sums = product.sums;
  NVVM::MMATypes kind =
      product.left.element.isF16() ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
  for (int64_t term = 0; term < product.terms(); term += kBlock) {
    SmallVector<Values> left;
    for (int64_t block = 0; block < sums.ownRows / 2; ++block)
      left.push_back(product.loadLeft(taps, block, term));
    for (int64_t column = 0; column < 4 * sums.ownColumns; column += kBlock) {
      Values words = product.loadRight(taps, column, term);
      for (auto [block, lhs] : llvm::enumerate(left))
        for (int64_t half : {0, 1})
          accumulate(product, values, block, column + half * kQuarter, lhs,
                     {words[2 * half], words[2 * half + 1]}, kind);
    }
  }
  return values;
}

static Values multiplyTf32(const Product &product, const Point &taps,
                           Values values) {
  DeviceBuilder &b = product.b;
  const Fragment &sums = product.sums;
  auto read = [&](const Factor &factor, int64_t i, Int column,
                  int64_t term) -> Value {
    Int row = &factor == &product.left ? sums.rowOf(i) : b.small(0);
    Int at = factor.locate(
        product.locate(taps, i / 2, row, column, b.lane() % 4 + term));
    return NVVM::ConvertFloatToTF32Op::create(
        b, b.getI32Type(),
        b.convert(factor.tile->read(b, at, b.small(0), 1)[0], b.getF32Type()),
        NVVM::FPRoundingMode::RNA);
  };
  for (int64_t term = 0; term < product.terms(); term += kQuarter) {
    SmallVector<Values> left(sums.ownRows / 2);
    for (auto [block, words] : llvm::enumerate(left))
      for (int64_t own : {term, term + 4})
        for (int64_t half : {0, 1})
          words.push_back(
              read(product.left, 2 * block + half, b.small(0), own));
    for (int64_t column = 0; column < 4 * sums.ownColumns; column += kQuarter) {
      Int own = sums.firstColumn() + b.lane() / 4 + column;
      Values words = {read(product.right, 0, own, term),
                      read(product.right, 0, own, term + 4)};
      for (auto [block, lhs] : llvm::enumerate(left))
        accumulate(product, values, block, column, lhs, words,
                   NVVM::MMATypes::tf32);
    }
  }
  return values;
}

LogicalResult braid::expandToMma(OpBuilder &builder, Operation *ukernel,
                                 bool tf32) {
  DeviceBuilder b(ukernel->getLoc(), builder);
  std::optional<Product> product = Product::of(b, ukernel);
  if (!product)
    return failure();
  bool isHalf = product->fitsTensorCores();
  if (!isHalf &&
      !(tf32 && product->left.tile && product->sums.element.isF32() &&
        product->terms() % kQuarter == 0))
    return failure();
  product->sums.store(product->forEachTap(
      product->start(), [&](const Point &taps, Values values) {
        return (isHalf ? multiplyHalves : multiplyTf32)(*product, taps,
                                                        std::move(values));
      }));
  return success();
}
