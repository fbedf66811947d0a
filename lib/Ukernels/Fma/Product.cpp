//===- Product.cpp - Products by plain multiply-adds ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Providers.h"
#include "Fma.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// The `terms` of `lines` neighbouring rows or columns from `point` on, line by
/// line, in the widest loads that the tile allows.
static SmallVector<Values, 2> readLines(const Product &product,
                                        const Factor &factor,
                                        const Point &point, int64_t lines,
                                        int64_t terms) {
  DeviceBuilder &b = product.b;
  Int at = factor.locate(point);
  int64_t across = factor.strideOf(product.columnLoop()),
          along = product.depth ? factor.strideOf(*product.depth) : 0;
  SmallVector<Values, 2> all(lines);
  for (int64_t line = 0; line < lines && across != 1; ++line)
    all[line] = factor.tile->read(b, at + line * across, b.small(along), terms);
  for (int64_t term = 0; term < terms && across == 1; ++term)
    for (auto [line, value] : llvm::zip_equal(
             all, factor.tile->read(b, at + term * along, b.small(1), lines)))
      line.push_back(value);
  for (Values &line : all)
    for (Value &value : line)
      value = b.convert(value, product.sums.element);
  return all;
}

/// Puts the terms of a left factor in registers where each thread needs them:
/// four lanes hold a row between them.
static Values gatherRow(const Product &product, const Values &held, int64_t i,
                        int64_t first) {
  DeviceBuilder &b = product.b;
  Values terms;
  for (int64_t term = first; term < first + 2; ++term)
    terms.push_back(b.convert(
        b.fromLane(
            b.convert(
                held[product.left.fragment->at(i, term / 8 * 2 + term % 2)],
                b.getF32Type()),
            (b.lane() & ~3) + term % 8 / 2),
        product.sums.element));
  return terms;
}

static LogicalResult expandProduct(DeviceBuilder &b, Operation *op) {
  std::optional<Product> found = Product::of(b, op);
  if (!found)
    return failure();
  const Product &product = *found;
  const Fragment &sums = product.sums;
  int64_t terms =
      product.left.fragment
          ? 2
          : kVectorBytes / std::max<int64_t>(getStoredBytes(sums.element), 4);
  while (product.terms() % terms)
    terms /= 2;
  Values held =
      product.left.fragment ? product.left.fragment->load() : Values();

  auto step = [&](const Point &taps, Int term, Values values) {
    SmallVector<Values> rows;
    for (int64_t i = 0; i < sums.ownRows; ++i)
      rows.push_back(held.empty()
                         ? readLines(product, product.left,
                                     product.locate(taps, i / 2, sums.rowOf(i),
                                                    b.small(0), term),
                                     1, terms)[0]
                         : gatherRow(product, held, i, *term.getConstant()));
    for (int64_t j = 0; j < sums.ownColumns; j += 2)
      for (auto [next, column] : llvm::enumerate(readLines(
               product, product.right,
               product.locate(taps, 0, b.small(0), sums.columnOf(j), term), 2,
               terms)))
        for (auto [i, row] : llvm::enumerate(rows))
          for (auto [x, y] : llvm::zip_equal(row, column))
            values[sums.at(i, j + next)] =
                b.fma(x, y, values[sums.at(i, j + next)]);
    return values;
  };
  sums.store(product.forEachTap(
      product.start(), [&](const Point &taps, Values values) {
        if (held.empty())
          return b.iterate(b.small(0), b.small(product.terms()), terms, values,
                           [&](Int term, Values partial) {
                             return step(taps, term, std::move(partial));
                           });
        for (int64_t term = 0; term < product.terms(); term += terms)
          values = step(taps, b.small(term), std::move(values));
        return values;
      }));
  return success();
}

LogicalResult braid::expandToFma(OpBuilder &builder, Operation *ukernel) {
  DeviceBuilder b(ukernel->getLoc(), builder);
  return llvm::TypeSwitch<Operation *, LogicalResult>(ukernel)
      .Case([&](FetchOp op) { return expandFetch(b, op); })
      .Case([&](StoreOp op) { return expandStore(b, op); })
      .Case([&](MapOp op) { return expandMap(b, op); })
      .Case([&](PackOp op) { return expandPack(b, op); })
      .Case([&](ReduceOp op) { return expandReduce(b, op); })
      .Case([&](SoftmaxStepOp op) { return expandSoftmax(b, op); })
      .Default([&](Operation *op) { return expandProduct(b, op); });
}
