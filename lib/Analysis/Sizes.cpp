//===- Sizes.cpp - Where a dynamic size comes from ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Sizes.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Ragged.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;

Value Size::getSource() const {
  return known ? dyn_cast<Value>(known) : tensor;
}

Value Size::build(OpBuilder &builder, Location loc) const {
  if (known)
    return getValueOrCreateConstantIndexOp(builder, loc, known);
  return tensor::DimOp::create(builder, loc, tensor, dim);
}

Value braid::getRaggedSource(const Size &size) {
  auto argument = dyn_cast_if_present<BlockArgument>(size.tensor);
  auto map = argument
                 ? dyn_cast<RaggedMapOp>(argument.getOwner()->getParentOp())
                 : nullptr;
  return map ? map.getInputs()[argument.getArgNumber() - 1] : Value();
}

static Size ofOperand(Value operand, unsigned dim) {
  return isa<RankedTensorType>(operand.getType()) ? Size{{}, operand, dim}
                                                  : Size();
}

/// One step back from a dynamic dimension; nothing if that is its origin.
static Size stepBack(Value tensor, unsigned dim) {
  // Segments that are runs of rows differ only in their first dimension.
  if (Value ragged = getRaggedSource({{}, tensor, dim})) {
    Operation *from = ragged.getDefiningOp();
    return dim > 0 && isa_and_present<FromOffsetsOp, FromSpansOp, FromPagesOp>(
                          from)
               ? ofOperand(from->getOperand(0), dim + isa<FromPagesOp>(from))
               : Size();
  }
  auto result = dyn_cast<OpResult>(tensor);
  if (!result)
    return {};
  auto type = cast<RankedTensorType>(tensor.getType());
  return llvm::TypeSwitch<Operation *, Size>(result.getOwner())
      .Case([&](DestinationStyleOpInterface op) {
        return ofOperand(op.getTiedOpOperand(result)->get(), dim);
      })
      .Case([&](tensor::EmptyOp op) { return Size{op.getDynamicSize(dim)}; })
      .Case([&](scf::IfOp op) {
        auto traceYield = [&](scf::YieldOp yield) {
          return traceSize(yield.getOperand(result.getResultNumber()), dim);
        };
        Size size = traceYield(op.thenYield());
        return size == traceYield(op.elseYield()) ? size : Size();
      })
      .Case([&](tensor::ExpandShapeOp op) {
        ReassociationIndices alone = {dim};
        SmallVector<ReassociationIndices, 4> all = op.getReassociationIndices();
        auto *group = llvm::find(all, alone);
        return group == all.end() ? Size{op.getMixedOutputShape()[dim]}
                                  : ofOperand(op.getSrc(), group - all.begin());
      })
      .Case([&](tensor::CollapseShapeOp op) {
        ReassociationIndices group = op.getReassociationIndices()[dim];
        llvm::erase_if(group, [&](int64_t part) {
          return op.getSrcType().getDimSize(part) == 1;
        });
        return group.size() == 1 ? ofOperand(op.getSrc(), group[0]) : Size();
      })
      .Case([&](tensor::ExtractSliceOp op) {
        return Size{op.getSizes()[type.getDynamicDimIndex(dim)]};
      })
      .Case([&](tensor::ConcatOp op) {
        return dim == op.getDim() ? Size() : ofOperand(op.getOperand(0), dim);
      })
      .Case<ToOffsetsOp, ToSpansOp, ToPaddedOp>([&](auto op) {
        return Size{op.getSizes()[type.getDynamicDimIndex(dim)]};
      })
      .Case<tensor::CastOp, SoftmaxOp>(
          [&](Operation *op) { return ofOperand(op->getOperand(0), dim); })
      .Default([&](Operation *op) {
        return OpTrait::hasElementwiseMappableTraits(op)
                   ? ofOperand(op->getOperands().back(), dim)
                   : Size();
      });
}

/// The same for either form of a size.
static Size stepBack(const Size &size) {
  if (size.tensor) {
    int64_t fixed =
        cast<ShapedType>(size.tensor.getType()).getDimSize(size.dim);
    return ShapedType::isStatic(fixed)
               ? Size{Builder(size.tensor.getContext()).getIndexAttr(fixed)}
               : stepBack(size.tensor, size.dim);
  }
  auto value = dyn_cast<Value>(size.known);
  if (!value)
    return {};
  if (std::optional<int64_t> fixed = getConstantIntValue(value))
    return {Builder(value.getContext()).getIndexAttr(*fixed)};
  auto op = value.getDefiningOp<tensor::DimOp>();
  std::optional<int64_t> dim = op ? op.getConstantIndex() : std::nullopt;
  if (!dim || !op.getSource().getType().hasRank() || *dim < 0 ||
      *dim >= op.getSource().getType().getRank())
    return {};
  return ofOperand(op.getSource(), *dim);
}

static Size trace(Size size) {
  for (Size earlier; !((earlier = stepBack(size)) == Size());)
    size = earlier;
  return size;
}

Size braid::traceSize(Value tensor, unsigned dim) {
  return trace({{}, tensor, dim});
}

Size braid::traceSize(OpFoldResult size) {
  // Ops give their static sizes as i64.
  if (auto fixed = dyn_cast_if_present<IntegerAttr>(dyn_cast<Attribute>(size)))
    return {Builder(fixed.getContext()).getIndexAttr(fixed.getInt())};
  return trace({size});
}

int64_t braid::getTypicalSize(const Size &size) {
  Value ragged = getRaggedSource(size);
  if (!ragged || !ragged.getDefiningOp())
    return 0;
  if (auto map = ragged.getDefiningOp<RaggedMapOp>()) {
    unsigned result = cast<OpResult>(ragged).getResultNumber();
    return getTypicalSize(
        traceSize(map.getYield()->getOperand(result), size.dim));
  }
  return llvm::TypeSwitch<Operation *, int64_t>(ragged.getDefiningOp())
      .Case<FromOffsetsOp, FromSpansOp, FromPagesOp, FromPaddedOp, FromFlatOp>(
          [&](auto op) {
            std::optional<ArrayRef<int64_t>> hint = op.getTypical();
            return hint ? (*hint)[getSegmentType(ragged).getDynamicDimIndex(
                              size.dim)]
                        : 0;
          })
      .Default(int64_t{0});
}
