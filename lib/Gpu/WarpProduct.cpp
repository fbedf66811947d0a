//===- WarpProduct.cpp - One warp's product of shared tiles ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "WarpProduct.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

/// The side of the blocks that one ldmatrix reads four quarters of.
constexpr int64_t kBlock = 16, kQuarter = 8;

/// `pointer`, moved by a constant number of rows and terms of `tile`.
static Value move(DeviceBuilder &b, const SharedTile &tile, Value pointer,
                  int64_t parallel, int64_t summed) {
  if (tile.transposed)
    std::swap(parallel, summed);
  return b.advance(
      pointer, b.getI8Type(),
      b.small(parallel * tile.pitch + summed * getStoredBytes(tile.element)));
}

/// Where a lane points ldmatrix for the block at `first`. The quarters of a
/// left operand go down and then across, and those of a right one the other
/// way.
static Value pointAtBlock(DeviceBuilder &b, const SharedTile &tile, Int first,
                          bool isLeft) {
  Int line = b.lane() % kQuarter;
  Int parallel = b.lane() / kQuarter % 2 * kQuarter,
      summed = b.lane() / kBlock * kQuarter;
  if (!isLeft)
    std::swap(parallel, summed);
  return tile.transposed ? tile.at(b, first + parallel, summed + line)
                         : tile.at(b, first + parallel + line, summed);
}

static Values loadBlock(DeviceBuilder &b, const SharedTile &tile,
                        Value pointer) {
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  return b.unpack(NVVM::LdMatrixOp::create(
      b, type, pointer, 4,
      tile.transposed ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      NVVM::LdStMatrixShapeAttr::get(b.getContext(), kQuarter, kQuarter),
      NVVM::LdStMatrixEltType::B16));
}

/// One mma.sync, onto the 16 by 8 block of `sums` at `row` and `column`.
static void accumulate(DeviceBuilder &b, Fragment &sums, int64_t row,
                       int64_t column, Values lhs, Values rhs, Type factor) {
  using NVVM::MMATypes;
  MMATypes kind = factor.isF16()    ? MMATypes::f16
                  : factor.isBF16() ? MMATypes::bf16
                                    : MMATypes::tf32;
  if (factor.isF16())
    for (Value &word : llvm::concat<Value>(lhs, rhs))
      word = LLVM::BitcastOp::create(b, VectorType::get(2, factor), word);
  MutableArrayRef<Value> block(&sums.at(row / 8, column / 4), 4);
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getF32Type()));
  Value result = NVVM::MmaOp::create(
      b, type, lhs, rhs, block,
      {kBlock, kQuarter, factor.isF32() ? kQuarter : kBlock}, std::nullopt,
      std::nullopt, std::array{kind, kind},
      std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
  llvm::copy(b.unpack(result), block.begin());
}

static void multiplyHalves(DeviceBuilder &b, Fragment &sums,
                           function_ref<Values(int64_t row, int64_t k)> getLhs,
                           const SharedTile &rhs, int64_t depth) {
  Value right = pointAtBlock(b, rhs, sums.column, /*isLeft=*/false);
  for (int64_t k = 0; k < depth; k += kBlock) {
    SmallVector<Values> left;
    for (int64_t row = 0; row < sums.rows; row += kBlock)
      left.push_back(getLhs(row, k));
    for (int64_t column = 0; column < sums.columns; column += kBlock) {
      Values words = loadBlock(b, rhs, move(b, rhs, right, column, k));
      for (auto [i, lhs] : llvm::enumerate(left))
        for (int64_t half : {0, 1})
          accumulate(b, sums, i * kBlock, column + half * kQuarter, lhs,
                     {words[2 * half], words[2 * half + 1]}, rhs.element);
    }
  }
}

static void multiplyTf32(DeviceBuilder &b, Fragment &sums,
                         const SharedTile &lhs, const SharedTile &rhs,
                         int64_t depth) {
  auto read = [&](const SharedTile &tile, Value pointer, int64_t parallel,
                  int64_t k) -> Value {
    return NVVM::ConvertFloatToTF32Op::create(
        b, b.getI32Type(),
        b.load(move(b, tile, pointer, parallel, k), tile.element)[0],
        NVVM::FPRoundingMode::RNA);
  };
  Value left = lhs.at(b, sums.row + b.lane() / 4, b.lane() % 4);
  Value right = rhs.at(b, sums.column + b.lane() / 4, b.lane() % 4);
  for (int64_t k = 0; k < depth; k += kQuarter) {
    SmallVector<Values> rows;
    for (int64_t row = 0; row < sums.rows; row += kBlock)
      rows.push_back({read(lhs, left, row, k),
                      read(lhs, left, row + kQuarter, k),
                      read(lhs, left, row, k + 4),
                      read(lhs, left, row + kQuarter, k + 4)});
    for (int64_t column = 0; column < sums.columns; column += kQuarter) {
      Values words = {read(rhs, right, column, k),
                      read(rhs, right, column, k + 4)};
      for (auto [i, own] : llvm::enumerate(rows))
        accumulate(b, sums, i * kBlock, column, own, words, lhs.element);
    }
  }
}

/// Plain multiply-adds, on as many terms at a time as one load holds.
static void multiplyExactly(DeviceBuilder &b, Fragment &sums,
                            const SharedTile &lhs, const SharedTile &rhs,
                            int64_t depth) {
  int64_t terms = kVectorBytes / getStoredBytes(lhs.element);
  // The terms of `lines` neighbouring rows or columns, line by line.
  auto read = [&](const SharedTile &tile, Value pointer, int64_t first,
                  int64_t lines) {
    SmallVector<Values, 2> all(lines);
    for (int64_t line = 0; line < lines && !tile.transposed; ++line)
      all[line] =
          b.load(move(b, tile, pointer, first + line, 0), tile.element, terms);
    for (int64_t k = 0; k < terms && tile.transposed; ++k)
      for (auto [line, value] :
           llvm::zip_equal(all, b.load(move(b, tile, pointer, first, k),
                                       tile.element, lines)))
        line.push_back(value);
    return all;
  };
  sums.values =
      b.iterate(b.small(0), b.small(depth), terms, sums.values,
                [&](Int k, Values partial) {
                  sums.values = std::move(partial);
                  Value left = lhs.at(b, sums.rowOf(b, 0), k),
                        right = rhs.at(b, sums.columnOf(b, 0), k);
                  SmallVector<Values> rows;
                  for (int64_t i = 0; i < sums.ownRows(); ++i)
                    rows.push_back(read(lhs, left, kQuarter * i, 1)[0]);
                  for (int64_t j = 0; j < sums.ownColumns(); j += 2)
                    for (auto [next, column] :
                         llvm::enumerate(read(rhs, right, 4 * j, 2)))
                      for (auto [i, row] : llvm::enumerate(rows))
                        for (auto [x, y] : llvm::zip_equal(row, column))
                          sums.at(i, j + next) =
                              b.fma(x, y, sums.at(i, j + next));
                  return sums.values;
                });
}

void device::multiply(DeviceBuilder &b, Engine engine, Fragment &sums,
                      const SharedTile &lhs, const SharedTile &rhs,
                      int64_t depth) {
  if (engine == Engine::Fma)
    return multiplyExactly(b, sums, lhs, rhs, depth);
  if (engine == Engine::Tf32)
    return multiplyTf32(b, sums, lhs, rhs, depth);
  Value left = pointAtBlock(b, lhs, sums.row, /*isLeft=*/true);
  multiplyHalves(
      b, sums,
      [&](int64_t row, int64_t k) {
        return loadBlock(b, lhs, move(b, lhs, left, row, k));
      },
      rhs, depth);
}

void device::multiply(DeviceBuilder &b, Fragment &sums, ValueRange lhs,
                      const SharedTile &rhs, int64_t depth) {
  multiplyHalves(
      b, sums,
      [&](int64_t row, int64_t k) {
        return Values(lhs.slice((row * (depth / kBlock) + k) / 4, 4));
      },
      rhs, depth);
}
