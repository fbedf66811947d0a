//===- ResidualOp.cpp - One op outside a chain ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "ResidualOp.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace braid;
using namespace braid::residual;

std::optional<int64_t> residual::getStep(AffineExpr subscript, unsigned loop) {
  if (!subscript.isFunctionOfDim(loop))
    return 0;
  unsigned loops = 0;
  subscript.walk([&](AffineExpr expr) {
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      loops = std::max(loops, dim.getPosition() + 1);
  });
  AffineExpr dim = getAffineDimExpr(loop, subscript.getContext());
  auto step = dyn_cast<AffineConstantExpr>(simplifyAffineExpr(
      subscript.replace(dim, dim + 1) - subscript, loops, 0));
  return step ? std::optional(step.getValue()) : std::nullopt;
}

std::optional<int64_t> residual::getStep(ArrayRef<AffineExpr> subscripts,
                                         ArrayRef<int64_t> shape,
                                         unsigned loop) {
  int64_t total = 0;
  for (auto [subscript, size] : llvm::zip_equal(subscripts, shape)) {
    std::optional<int64_t> step = getStep(subscript, loop);
    if (!step)
      return std::nullopt;
    bool dynamic = ShapedType::isDynamic(total) ||
                   (total != 0 && ShapedType::isDynamic(size));
    total = dynamic ? ShapedType::kDynamic : total * size + *step;
  }
  return total;
}

/// Whether `op` is a slice or pad that an `Access` sees through.
static bool isReadInPlace(Operation *op) {
  if (auto slice = dyn_cast_if_present<tensor::ExtractSliceOp>(op))
    return slice.getOffsets().empty() && slice.getStrides().empty();
  return isPlainPad(op);
}

static void lookThroughSlice(Access &access, tensor::ExtractSliceOp slice) {
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  SmallVector<AffineExpr> subscripts;
  const AffineExpr *kept = access.subscripts.begin();
  for (auto [dim, offset, stride] :
       llvm::enumerate(slice.getStaticOffsets(), slice.getStaticStrides()))
    subscripts.push_back(dropped[dim]
                             ? getAffineConstantExpr(offset, slice.getContext())
                             : *kept++ * stride + offset);
  access.tensor = slice.getSource();
  access.subscripts = std::move(subscripts);
}

static void lookThroughPad(Access &access, tensor::PadOp pad) {
  for (auto [subscript, low] : llvm::zip(access.subscripts, pad.getStaticLow()))
    subscript = subscript - low;
  access.tensor = pad.getSource();
  access.padded = pad.getPaddedDims();
  access.filler = getFiller(pad);
}

static Access getAccess(Value operand, AffineMap map) {
  Access access;
  if (!isa<RankedTensorType>(operand.getType())) {
    access.filler = operand;
    return access;
  }
  access.tensor = operand;
  access.subscripts.assign(map.getResults().begin(), map.getResults().end());
  while (isReadInPlace(access.tensor.getDefiningOp())) {
    // A pad's guards test the sizes of its source, so nothing is seen past it.
    if (auto pad = access.tensor.getDefiningOp<tensor::PadOp>()) {
      lookThroughPad(access, pad);
      return access;
    }
    lookThroughSlice(access,
                     access.tensor.getDefiningOp<tensor::ExtractSliceOp>());
  }

  Type element = getElementTypeOrSelf(operand);
  SplatElementsAttr splat;
  auto fill = access.tensor.getDefiningOp<linalg::FillOp>();
  if (fill && fill.value().getType() == element)
    access.filler = fill.value();
  else if (matchPattern(access.tensor, m_Constant(&splat)))
    access.filler = splat.getSplatValue<Attribute>();
  else if (access.tensor.getDefiningOp<tensor::EmptyOp>())
    access.filler = Builder(operand.getContext()).getZeroAttr(element);
  if (access.filler)
    access.tensor = nullptr;
  return access;
}

/// The loops with several trips that index `map`, unless one does so twice or
/// within an expression.
static std::optional<SmallVector<unsigned>>
getWrittenLoops(AffineMap map, ArrayRef<int64_t> shape) {
  SmallVector<unsigned> loops;
  for (auto [subscript, size] : llvm::zip_equal(map.getResults(), shape)) {
    if (size == 1)
      continue;
    auto dim = dyn_cast<AffineDimExpr>(subscript);
    if (!dim || llvm::is_contained(loops, dim.getPosition()))
      return std::nullopt;
    loops.push_back(dim.getPosition());
  }
  return loops;
}

std::optional<ResidualOp> ResidualOp::get(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (!generic || !generic.hasPureTensorSemantics() || !op->getNumResults())
    return std::nullopt;
  for (Type type : op->getOperandTypes()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (tensor &&
        (tensor.getEncoding() || llvm::is_contained(tensor.getShape(), 0)))
      return std::nullopt;
    if (!(tensor ? tensor.getElementType() : type)
             .isSignlessIntOrIndexOrFloat())
      return std::nullopt;
  }

  ResidualOp stage;
  stage.op = generic;
  stage.extents = generic.getStaticLoopRanges();
  model::Stage described;
  SetVector<Value> tables;
  if (llvm::errorToBool(describeBody(generic, described, tables)))
    return std::nullopt;
  stage.tables = tables.takeVector();

  for (OpResult result : op->getResults()) {
    AffineMap map = generic.getIndexingMapMatchingResult(result);
    auto loops =
        getWrittenLoops(map, cast<ShapedType>(result.getType()).getShape());
    if (!loops)
      return std::nullopt;
    if (stage.writes.empty())
      stage.parallelLoops = *loops;
    if (!std::is_permutation(loops->begin(), loops->end(),
                             stage.parallelLoops.begin(),
                             stage.parallelLoops.end()))
      return std::nullopt;
    stage.writes.push_back({result, llvm::to_vector(map.getResults()), {}, {}});
  }
  for (auto [loop, extent] : llvm::enumerate(stage.extents))
    if (extent != 1 && !llvm::is_contained(stage.parallelLoops, loop))
      stage.reductionLoops.push_back(loop);

  for (OpOperand &operand : op->getOpOperands()) {
    // A reduction over nothing gives its initial value.
    bool read = generic.payloadUsesValueFromOperand(&operand) ||
                (generic.isDpsInit(&operand) && !stage.reductionLoops.empty());
    stage.reads.push_back(
        read
            ? getAccess(operand.get(), generic.getMatchingIndexingMap(&operand))
            : Access());
  }
  return stage;
}

int64_t ResidualOp::estimateExtent(unsigned loop) const {
  return ShapedType::isDynamic(extents[loop]) ? kAssumedExtent : extents[loop];
}

double ResidualOp::estimateIterations() const {
  double iterations = 1;
  for (unsigned loop = 0; loop < extents.size(); ++loop)
    iterations *= estimateExtent(loop);
  return iterations;
}
