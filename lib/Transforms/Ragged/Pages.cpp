//===- Pages.cpp - Segments that a page table lists -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Maps.h"

#include "braid/Transforms/Ragged/Passes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDGATHERPAGES
#include "braid/Transforms/Ragged/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

/// What the table has as page `number` of a segment, whose entries start there.
static Value readPage(TableBuilder &b, FromPagesOp op, Value start,
                      Value number) {
  if (op.getStarts())
    return b.read(op.getTable(), b.add(start, number));
  return b.createOrFold<arith::IndexCastOp>(
      b.getIndexType(),
      tensor::ExtractOp::create(b, op.getTable(), ValueRange{start, number}));
}

static Value getStart(TableBuilder &b, FromPagesOp op, Value segment) {
  return op.getStarts() ? b.read(op.getStarts(), segment) : segment;
}

/// `sizes` are those of the pages.
static void checkTable(TableBuilder &b, FromPagesOp op, ArrayRef<Value> sizes) {
  Value zero = b.index(0), count = b.sizesOf(op.getLengths()).front();
  Value listed =
      b.sizesOf(op.getStarts() ? op.getStarts() : Value(op.getTable())).front();
  Value entries = b.sizesOf(op.getTable()).back();
  b.require(b.equal(listed, count),
            "the table lists {} segments, but there are {} lengths",
            {listed, count});
  b.forEach(count, [&](Value i) {
    Value length = b.read(op.getLengths(), i), start = getStart(b, op, i);
    b.require(b.atMost(zero, length), "length {} is {}, below zero",
              {i, length});
    b.require(b.atMost(zero, start), "start {} is {}, below zero", {i, start});
    Value room = op.getStarts() ? b.max(b.sub(entries, start), zero) : entries;
    b.require(b.atMost(length, b.mul(room, sizes[1])),
              "length {} is {}, more than {} pages of {} rows hold",
              {i, length, room, sizes[1]});
    Value rows = b.max(sizes[1], b.index(1));
    b.inOrder(b.div(b.add(length, b.sub(rows, b.index(1))), rows),
              [&](Value number) {
                Value page = readPage(b, op, start, number);
                b.require(arith::CmpIOp::create(b, arith::CmpIPredicate::ult,
                                                page, sizes[0]),
                          "page {} of segment {} is {}, but there are {} pages",
                          {number, i, page, sizes[0]});
              });
  });
}

/// A ragged value with the lengths of `op`, whose elements nothing reads.
static Value cutNothing(TableBuilder &b, FromPagesOp op, Value pageRows) {
  Value most = b.mul(b.sizesOf(op.getTable()).back(), pageRows);
  auto type = RankedTensorType::get(ShapedType::kDynamic, b.getI8Type());
  Value starts = tensor::EmptyOp::create(
      b, tensor::getMixedSizes(b, b.getLoc(), op.getLengths()), b.getI32Type());
  starts = linalg::FillOp::create(
               b, arith::ConstantIntOp::create(b, 0, 32).getResult(), starts)
               .getResult(0);
  DenseI64ArrayAttr typical =
      op.getTypical() ? b.getDenseI64ArrayAttr(op.getTypical()->front())
                      : nullptr;
  return FromSpansOp::create(b, RaggedType::get(b.getContext(), type),
                             tensor::EmptyOp::create(b, type, most), starts,
                             op.getLengths(), typical);
}

/// The rows of the segment of `map` that has the length of `slice`.
static Value gather(FromPagesOp op, ArrayRef<Value> pageSizes, RaggedMapOp map,
                    Value slice) {
  TableBuilder b(op.getLoc(), map.getBody(), map.getBody()->begin());
  RankedTensorType type = getSegmentType(op);
  SmallVector<Value> sizes(pageSizes.drop_front());
  sizes.front() = tensor::DimOp::create(b, slice, 0);
  Value start = getStart(b, op, map.getSegment());
  Value init = tensor::EmptyOp::create(b, getMixedSizes(type, sizes),
                                       type.getElementType());
  auto body = [&](OpBuilder &, Location, ValueRange) {
    SmallVector<Value> at;
    for (int64_t dim : llvm::seq(type.getRank()))
      at.push_back(linalg::IndexOp::create(b, dim));
    Value page = readPage(b, op, start, b.div(at.front(), pageSizes[1]));
    at.front() = b.rem(at.front(), pageSizes[1]);
    at.insert(at.begin(), page);
    linalg::YieldOp::create(
        b, tensor::ExtractOp::create(b, op.getValues(), at).getResult());
  };
  return linalg::GenericOp::create(
             b, type, ValueRange(), init,
             b.getMultiDimIdentityMap(type.getRank()),
             SmallVector<utils::IteratorType>(type.getRank(),
                                              utils::IteratorType::parallel),
             body)
      .getResult(0);
}

void ragged::gatherPages(FromPagesOp op) {
  TableBuilder b(op.getLoc(), op);
  SmallVector<Value> sizes = b.sizesOf(op.getValues());
  checkTable(b, op, sizes);
  Value lengths = cutNothing(b, op, sizes[1]);

  // Any other user gets a copy, from a map of its own.
  if (!llvm::all_of(op->getUsers(), llvm::IsaPred<RaggedMapOp>)) {
    auto copy = RaggedMapOp::create(b, op.getType(), op.getResult());
    op.getResult().replaceUsesWithIf(copy.getResult(0), [](OpOperand &use) {
      return !isa<RaggedMapOp>(use.getOwner());
    });
    b.createBlock(&copy.getRegion(), {}, {b.getIndexType(), getSegmentType(op)},
                  {b.getLoc(), b.getLoc()});
    YieldOp::create(b, copy.getSlices().front());
  }
  for (OpOperand &use : llvm::make_early_inc_range(op->getUses())) {
    auto map = cast<RaggedMapOp>(use.getOwner());
    BlockArgument slice = map.getSlices()[use.getOperandNumber()];
    auto readers = llvm::to_vector(llvm::make_pointer_range(slice.getUses()));
    use.set(lengths);
    slice.setType(getSegmentType(lengths));
    Value rows = gather(op, sizes, map, slice);
    for (OpOperand *reader : readers)
      reader->set(rows);
  }
  op.erase();
}

namespace {
struct GatherPagesPass : braid::impl::BraidGatherPagesBase<GatherPagesPass> {
  void runOnOperation() override { getOperation()->walk(gatherPages); }
};
} // namespace
