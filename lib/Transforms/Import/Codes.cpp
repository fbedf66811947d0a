//===- Codes.cpp - The parts of packed weights, joined by a loop ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Model/Chain.h"
#include "braid/Target/Gpu.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;

/// The tensor from which `part` is computed element by element.
static Value findCodes(Value part) {
  Operation *op = part.getDefiningOp();
  if (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
    return findCodes(op->getOperand(0));
  linalg::GenericOp producer = getPointwiseProducer(part);
  return producer && producer.getNumDpsInputs() && isDecoded(part)
             ? findCodes(producer.getInputs()[0])
             : part;
}

static bool joinsCodes(tensor::ConcatOp concat) {
  ValueRange parts = concat.getInputs();
  return parts.size() > 1 && int64_t(parts.size()) <= model::kMostCodeParts &&
         isOnDenseTensors(concat) && concat.getType().hasStaticShape() &&
         llvm::all_equal(parts.getTypes()) &&
         getTensorType(parts[0]).hasStaticShape() && !getGpu(concat) &&
         llvm::all_of(parts, isDecoded) &&
         llvm::all_equal(llvm::map_range(parts, findCodes));
}

void generics::selectCodeParts(RewriterBase &rewriter, Operation *root) {
  for (auto concat : collectFree<tensor::ConcatOp>(root)) {
    if (!joinsCodes(concat))
      continue;
    ValueRange parts = concat.getInputs();
    int64_t dim = concat.getDim(), rank = concat.getRank();
    ImplicitLocOpBuilder b(concat.getLoc(), concat);
    SmallVector<int64_t> shape(getTensorType(parts[0]).getShape());
    shape.insert(shape.begin() + dim, parts.size());
    AffineMap all = b.getMultiDimIdentityMap(rank + 1);
    SmallVector<AffineMap> maps(parts.size(), all.dropResult(dim));
    maps.push_back(all);
    auto choose = [&](OpBuilder &inner, ValueRange elements) {
      ImplicitLocOpBuilder body(b.getLoc(), inner);
      Value number = linalg::IndexOp::create(body, dim), chosen = elements[0];
      for (int64_t part : llvm::seq<int64_t>(1, parts.size()))
        chosen = arith::SelectOp::create(
            body,
            arith::CmpIOp::create(body, arith::CmpIPredicate::eq, number,
                                  arith::ConstantIndexOp::create(body, part)),
            elements[part], chosen);
      return chosen;
    };
    Value init =
        tensor::EmptyOp::create(b, shape, concat.getType().getElementType());
    SmallVector<ReassociationIndices> groups;
    for (int64_t old : llvm::seq(rank))
      groups.push_back({old + (old > dim)});
    groups[dim].push_back(dim + 1);
    rewriter.replaceOp(
        concat, tensor::CollapseShapeOp::create(
                    b,
                    createPointwise(b, b.getLoc(), parts, init, maps, choose)
                        .getResult(0),
                    groups));
  }
}
