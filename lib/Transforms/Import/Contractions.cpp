//===- Contractions.cpp - One spelling of a contraction -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "braid/Analysis/Bytes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// Makes `input` read what an atom only widens or adds zero to. The sum starts
/// at +0, so it never shows the sign of a zero term.
static void skipHarmlessAtoms(OpOperand &input) {
  while (GenericOp atom = getPointwiseProducer(input.get())) {
    bool widens = isa_and_present<arith::ExtFOp>(getAtomOp(atom)) &&
                  atom.getNumDpsInputs() == 1;
    if (!widens && !isAddOfZero(atom))
      return;
    OpOperand *source = atom.getDpsInputOperand(0);
    AffineMap map = getMap(*source)
                        .compose(inversePermutation(getResultMap(atom)))
                        .compose(getMap(input));
    if (getElementTypeOrSelf(source->get()).getIntOrFloatBitWidth() < 16 ||
        !keepsLoops(input, map))
      return;
    input.set(source->get());
    setMap(input, map);
  }
}

GenericOp generics::canonicalizeContraction(RewriterBase &rewriter,
                                            GenericOp op) {
  if (getByteSigns(op))
    return nullptr;
  for (OpOperand *input : op.getDpsInputOperands())
    skipHarmlessAtoms(*input);

  Location loc = op.getLoc();
  rewriter.setInsertionPoint(op);
  Value start = op.getDpsInits()[0];
  Type resultType = getElementTypeOrSelf(start);
  Type sumType = resultType.isF64() ? resultType : rewriter.getF32Type();
  auto convert = [&](OpBuilder &builder, Value value, Type type) {
    return convertScalarToDtype(builder, loc, value, type,
                                /*isUnsignedCast=*/false);
  };
  SmallVector<OpFoldResult> sizes = getSizes(rewriter, start);
  Value zeros = createZeros(rewriter, loc, sizes, sumType);
  auto product = GenericOp::create(
      rewriter, loc, zeros.getType(), op.getInputs(), zeros,
      op.getIndexingMapsArray(), op.getIteratorTypesArray(),
      [&](OpBuilder &b, Location, ValueRange elements) {
        Value lhs = convert(b, elements[0], sumType);
        Value rhs = convert(b, elements[1], sumType);
        Value term = arith::MulFOp::create(b, loc, lhs, rhs);
        Value sum = arith::AddFOp::create(b, loc, elements[2], term);
        linalg::YieldOp::create(b, loc, sum);
      },
      linalg::getPrunedAttributeList(op));

  SmallVector<Value> terms = {product.getResult(0)};
  if (!isZero(getSplat(start)) && !start.getDefiningOp<tensor::EmptyOp>())
    terms.push_back(start);
  if (terms.size() == 1 && sumType == resultType) {
    rewriter.replaceOp(op, product);
    return nullptr;
  }
  SmallVector<AffineMap> maps(terms.size() + 1,
                              rewriter.getMultiDimIdentityMap(sizes.size()));
  GenericOp finish = createPointwise(
      rewriter, loc, terms, createEmpty(rewriter, loc, sizes, resultType), maps,
      [&](OpBuilder &b, ValueRange elements) {
        Value sum = elements[0];
        if (terms.size() == 2)
          sum = arith::AddFOp::create(b, loc, sum,
                                      convert(b, elements[1], sumType));
        return convert(b, sum, resultType);
      });
  rewriter.replaceOp(op, finish);
  return finish;
}
