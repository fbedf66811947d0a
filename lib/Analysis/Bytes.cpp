//===- Bytes.cpp - Products of four bytes in a word -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Bytes.h"

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace braid;

/// A byte is shifted to the top of its word, and then down by this much.
constexpr int64_t kTopByte = 24;

Value braid::buildByte(ImplicitLocOpBuilder &b, Value word, int64_t number,
                       bool isUnsigned) {
  auto bits = [&](int64_t count) {
    return createScalarOrSplatConstant(b, b.getLoc(), word.getType(), count);
  };
  Value top = b.createOrFold<arith::ShLIOp>(word, bits(kTopByte - 8 * number));
  if (isUnsigned)
    return arith::ShRUIOp::create(b, top, bits(kTopByte));
  return arith::ShRSIOp::create(b, top, bits(kTopByte));
}

Value braid::buildByteProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                               Value sum, ByteSigns signs) {
  Value total;
  for (int64_t number : llvm::seq(kBytesInWord)) {
    Value left = buildByte(b, lhs, number, signs[0]);
    Value term =
        arith::MulIOp::create(b, left, buildByte(b, rhs, number, signs[1]));
    total = total ? arith::AddIOp::create(b, total, term) : term;
  }
  return arith::AddIOp::create(b, sum, total);
}

/// Whether `value` is what `buildByte` makes.
static bool isByte(Value value, Value word, int64_t number, bool isUnsigned) {
  Operation *down = value.getDefiningOp();
  if (!(isUnsigned ? isa_and_present<arith::ShRUIOp>(down)
                   : isa_and_present<arith::ShRSIOp>(down)) ||
      getConstantIntValue(down->getOperand(1)) != kTopByte)
    return false;
  auto up = down->getOperand(0).getDefiningOp<arith::ShLIOp>();
  return up ? up.getLhs() == word &&
                  getConstantIntValue(up.getRhs()) == kTopByte - 8 * number
            : down->getOperand(0) == word && 8 * number == kTopByte;
}

static bool multipliesBytes(Block &body, ByteSigns signs) {
  auto add = body.back().getOperand(0).getDefiningOp<arith::AddIOp>();
  if (!add || add.getLhs() != body.getArgument(2))
    return false;
  Value rest = add.getRhs();
  for (int64_t number : llvm::reverse(llvm::seq(kBytesInWord))) {
    Value term = rest;
    if (number) {
      if (!(add = rest.getDefiningOp<arith::AddIOp>()))
        return false;
      term = add.getRhs();
      rest = add.getLhs();
    }
    auto product = term.getDefiningOp<arith::MulIOp>();
    if (!product || llvm::any_of(llvm::seq(2U), [&](unsigned side) {
          return !isByte(product->getOperand(side), body.getArgument(side),
                         number, signs[side]);
        }))
      return false;
  }
  return isMemoryEffectFree(body.getParentOp());
}

std::optional<ByteSigns> braid::getByteSigns(Operation *op) {
  if (op->getNumOperands() < 3 ||
      !getElementTypeOrSelf(op->getOperand(2)).isSignlessInteger(32))
    return std::nullopt;
  if (isa<GemmOp>(op)) {
    auto given = op->getAttrOfType<DenseBoolArrayAttr>(kUnsignedBytesName);
    return given ? ByteSigns{given[0], given[1]} : ByteSigns{};
  }
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (generic && op->getNumOperands() == 3 && op->getNumResults() == 1)
    for (bool lhs : {false, true})
      for (bool rhs : {false, true})
        if (multipliesBytes(*generic.getBody(), {lhs, rhs}))
          return ByteSigns{lhs, rhs};
  return std::nullopt;
}
