//===- RaggedOps.cpp - The ragged type and its ops ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Ragged.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace braid;

#define GET_TYPEDEF_CLASSES
#include "braid/Dialect/RaggedTypes.cpp.inc"

#define GET_OP_CLASSES
#include "braid/Dialect/RaggedOps.cpp.inc"

void BraidDialect::registerRagged() {
  addTypes<RaggedType>();
  addOperations<
#define GET_OP_LIST
#include "braid/Dialect/RaggedOps.cpp.inc"
      >();
}

Type RaggedType::parse(AsmParser &parser) {
  SMLoc loc = parser.getCurrentLocation();
  SmallVector<int64_t> shape;
  Type element;
  if (parser.parseLess() || parser.parseDimensionList(shape) ||
      parser.parseType(element) || parser.parseGreater())
    return {};
  auto emitError = [&] { return parser.emitError(loc); };
  auto segment =
      RankedTensorType::getChecked(emitError, ArrayRef(shape), element);
  return segment ? getChecked(emitError, parser.getContext(), segment) : Type();
}

void RaggedType::print(AsmPrinter &printer) const {
  printer << "<";
  printer.printDimensionList(getSegment().getShape());
  printer << "x" << getSegment().getElementType() << ">";
}

LogicalResult RaggedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType segment) {
  if (segment.hasStaticShape())
    return emitError() << "a ragged type needs a '?' dimension";
  if (segment.getEncoding() || !segment.getElementType().isIntOrIndexOrFloat())
    return emitError() << "a ragged type holds plain integers or floats";
  return success();
}

SmallVector<Type> braid::getFlatTypes(RaggedType type) {
  RankedTensorType vector = type.getSegment().clone({ShapedType::kDynamic});
  SmallVector<Type> types = {vector};
  types.append(type.getSegment().getNumDynamicDims(),
               vector.clone(IntegerType::get(type.getContext(), 64)));
  return types;
}

/// Checks `tensor` against the type that the segments of `ragged` call for.
static LogicalResult verifyTensor(Operation *op, Value ragged, Value tensor,
                                  function_ref<bool(ArrayRef<int64_t>)> fits) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getElementType() == getSegmentType(ragged).getElementType() &&
      !type.getEncoding() && fits(type.getShape()))
    return success();
  return op->emitOpError("cannot keep ") << ragged.getType() << " in " << type;
}

static LogicalResult verifyRows(Operation *op, Value ragged, Value tensor) {
  ArrayRef<int64_t> segment = getSegmentType(ragged).getShape();
  if (ShapedType::isStatic(segment.front()))
    return op->emitOpError("needs segments whose first dimension is '?'");
  return verifyTensor(op, ragged, tensor, [&](ArrayRef<int64_t> shape) {
    return !shape.empty() && shape.drop_front() == segment.drop_front();
  });
}

static LogicalResult verifyPadded(Operation *op, Value ragged, Value tensor) {
  return verifyTensor(op, ragged, tensor, [&](ArrayRef<int64_t> shape) {
    return !shape.empty() &&
           llvm::equal(getSegmentType(ragged).getShape(), shape.drop_front(),
                       [](int64_t own, int64_t padded) {
                         return ShapedType::isDynamic(own) || own == padded;
                       });
  });
}

static LogicalResult verifyFlat(Operation *op, Value ragged, Value tensor,
                                ValueRange lengths) {
  if (lengths.size() != getSegmentType(ragged).getNumDynamicDims())
    return op->emitOpError("needs lengths for each '?' of ")
           << ragged.getType();
  return verifyTensor(op, ragged, tensor, [](ArrayRef<int64_t> shape) {
    return shape.size() == 1;
  });
}

template <typename Op>
static LogicalResult verifyTypical(Op op) {
  // The planner multiplies several sizes.
  constexpr int64_t kLargest = 1 << 24;
  std::optional<ArrayRef<int64_t>> sizes = op.getTypical();
  if (sizes && (sizes->size() != getSegmentType(op).getNumDynamicDims() ||
                llvm::any_of(*sizes, [](int64_t size) {
                  return size < 0 || size > kLargest;
                })))
    return op.emitOpError("needs a typical size from 0 to ")
           << kLargest << " for each '?' of " << op.getType();
  return success();
}

template <typename Op>
static LogicalResult verifySizes(Op op) {
  if (op.getSizes().size() != op.getType().getNumDynamicDims())
    return op.emitOpError("needs one of 'sizes' for each '?' of ")
           << op.getType();
  return success();
}

template <typename Op>
static LogicalResult reify(Op op, ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(
      getMixedValues(op.getType().getShape(), op.getSizes(), op.getContext()));
  return success();
}

LogicalResult FromOffsetsOp::verify() {
  return success(succeeded(verifyRows(*this, getResult(), getValues())) &&
                 succeeded(verifyTypical(*this)));
}

LogicalResult FromSpansOp::verify() {
  return success(succeeded(verifyRows(*this, getResult(), getValues())) &&
                 succeeded(verifyTypical(*this)));
}

LogicalResult FromPagesOp::verify() {
  ArrayRef<int64_t> segment = getSegmentType(*this).getShape();
  if (getTable().getType().getRank() != (getStarts() ? 1 : 2))
    return emitOpError(
        "needs a table with a row for each segment, or a vector and 'starts'");
  auto fits = [&](ArrayRef<int64_t> shape) {
    return shape.size() > 1 && shape.drop_front(2) == segment.drop_front() &&
           ShapedType::isDynamic(segment.front());
  };
  return success(
      succeeded(verifyTensor(*this, getResult(), getValues(), fits)) &&
      succeeded(verifyTypical(*this)));
}

LogicalResult FromPaddedOp::verify() {
  if (getLengths().empty() ||
      getLengths().size() > getType().getSegment().getNumDynamicDims())
    return emitOpError("needs lengths for the first '?' of ")
           << getType() << ", and for no more than it has";
  return success(succeeded(verifyPadded(*this, getResult(), getValues())) &&
                 succeeded(verifyTypical(*this)));
}

LogicalResult FromFlatOp::verify() {
  return success(
      succeeded(verifyFlat(*this, getResult(), getValues(), getLengths())) &&
      succeeded(verifyTypical(*this)));
}

LogicalResult ToOffsetsOp::verify() {
  return success(succeeded(verifyRows(*this, getRagged(), getResult())) &&
                 succeeded(verifySizes(*this)));
}

LogicalResult ToSpansOp::verify() {
  return success(succeeded(verifyRows(*this, getRagged(), getResult())) &&
                 succeeded(verifySizes(*this)));
}

LogicalResult ToPaddedOp::verify() {
  if (getPadding().getType() != getType().getElementType())
    return emitOpError("needs padding of type ") << getType().getElementType();
  return success(succeeded(verifyPadded(*this, getRagged(), getResult())) &&
                 succeeded(verifySizes(*this)));
}

LogicalResult ToFlatOp::verify() {
  SmallVector<Type> types = getFlatTypes(getRagged().getType());
  if (!llvm::equal(types, getResultTypes()))
    return emitOpError("must give ") << TypeRange(types);
  return success();
}

void ToFlatOp::build(OpBuilder &, OperationState &state, Value ragged) {
  state.addOperands(ragged);
  state.addTypes(getFlatTypes(cast<RaggedType>(ragged.getType())));
}

LogicalResult ToOffsetsOp::reifyResultShapes(OpBuilder &,
                                             ReifiedRankedShapedTypeDims &all) {
  return reify(*this, all);
}

LogicalResult ToSpansOp::reifyResultShapes(OpBuilder &,
                                           ReifiedRankedShapedTypeDims &all) {
  return reify(*this, all);
}

LogicalResult ToPaddedOp::reifyResultShapes(OpBuilder &,
                                            ReifiedRankedShapedTypeDims &all) {
  return reify(*this, all);
}

/// Whether `result` collects segments of type `yielded`.
static bool collects(Type result, Type yielded) {
  if (auto ragged = dyn_cast<RaggedType>(result))
    return ragged.getSegment() == yielded;
  auto stack = cast<RankedTensorType>(result);
  return stack.getRank() > 0 && stack.isDynamicDim(0) && !stack.getEncoding() &&
         stack.getElementType().isIntOrIndexOrFloat() &&
         stack.clone(stack.getShape().drop_front()) == yielded;
}

LogicalResult RaggedMapOp::verifyRegions() {
  if (getInputs().empty())
    return emitOpError("needs an input");
  SmallVector<Type> types = {IndexType::get(getContext())};
  llvm::append_range(types, llvm::map_range(getInputs(), getSegmentType));
  if (!llvm::equal(types, getBody()->getArgumentTypes()))
    return emitOpError("body must take the segment's number and a segment of "
                       "each input: ")
           << TypeRange(types);
  if (getYield()->getNumOperands() != getNumResults())
    return emitOpError("body must yield a value for each result");
  for (auto [result, yielded] :
       llvm::zip_equal(getResultTypes(), getYield()->getOperandTypes()))
    if (!collects(result, yielded))
      return emitOpError("cannot collect segments of type ")
             << yielded << " in " << result;
  return success();
}
