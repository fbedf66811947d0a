//===- Signature.cpp - The inputs and outputs of an entry point -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Signature.h"

#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace braid {

std::string Parameter::str() const {
  std::string text;
  for (int64_t size : shape)
    text += (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) + "x";
  return text +
         (narrowFloat.empty() ? runtime::getTypeName(type) : narrowFloat);
}

bool Signature::hasFewPlainOperands() const {
  constexpr size_t kMostOperands = 8;
  return inputs.size() + outputs.size() <= kMostOperands && !outputs.empty() &&
         llvm::none_of(llvm::concat<const Parameter>(inputs, outputs),
                       [](const Parameter &operand) {
                         return operand.initialInput || operand.cutDims;
                       });
}

bool Signature::needsNoDescriptors() const {
  return hasFewPlainOperands() &&
         llvm::none_of(llvm::concat<const Parameter>(inputs, outputs),
                       [](const Parameter &operand) {
                         return ShapedType::isDynamicShape(operand.shape);
                       });
}

std::string getEntryName(StringRef prefix, StringRef function) {
  std::string name = (prefix + function).str();
  llvm::replace_copy_if(
      name, name.begin(), [](char c) { return !llvm::isAlnum(c); }, '_');
  return name;
}

Type getStoredElement(Type element) {
  if (!element.isInteger() || element.getIntOrFloatBitWidth() < 2)
    return element;
  return IntegerType::get(element.getContext(),
                          std::max(element.getIntOrFloatBitWidth(), 8U));
}

Value fromStored(ImplicitLocOpBuilder &b, Value tensor, Type element) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getElementType() == element)
    return tensor;
  if (unsigned bits = element.getIntOrFloatBitWidth(); bits < 8)
    tensor =
        arith::TruncIOp::create(b, type.clone(b.getIntegerType(bits)), tensor);
  return element.isSignlessInteger()
             ? tensor
             : tensor::BitcastOp::create(b, type.clone(element), tensor);
}

std::optional<Parameter> Parameter::of(Type type) {
  Parameter parameter{};
  bool isTensor = isa<RankedTensorType>(type);
  parameter.isScalar = !isa<RankedTensorType, MemRefType>(type);
  if (!parameter.isScalar) {
    parameter.shape.assign(cast<ShapedType>(type).getShape());
    type = getElementTypeOrSelf(type);
  }
  parameter.isUnsigned = type.isUnsignedInteger();
  if (isTensor)
    type = getStoredElement(type);
  bool isNarrowFloat = !parameter.isScalar && type.isFloat(8);
  if (isNarrowFloat)
    llvm::raw_string_ostream(parameter.narrowFloat) << type;
  std::pair<bool, BraidType> candidates[] = {
      {type.isF32(), BRAID_F32},
      {type.isF64(), BRAID_F64},
      {type.isF16(), BRAID_F16},
      {type.isBF16(), BRAID_BF16},
      {type.isInteger(1), BRAID_I1},
      {type.isInteger(8) || isNarrowFloat, BRAID_I8},
      {type.isInteger(16), BRAID_I16},
      {type.isInteger(32), BRAID_I32},
      {type.isInteger(64) || type.isIndex(), BRAID_I64}};
  for (auto [matches, code] : candidates) {
    parameter.type = code;
    if (matches)
      return parameter;
  }
  return std::nullopt;
}

/// Whether anything may write the buffer `argument`. `visited` ends recursion.
static bool isWritten(BlockArgument argument, DenseSet<Value> &visited) {
  if (!isa<BaseMemRefType>(argument.getType()) ||
      !visited.insert(argument).second)
    return false;
  auto writes = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (auto call = dyn_cast<func::CallOp>(user)) {
      auto callee = cast<func::FuncOp>(call.resolveCallable());
      if (callee.isExternal())
        return !callee.getName().starts_with("print");
      return isWritten(callee.getArgument(use.getOperandNumber()), visited);
    }
    if (auto toTensor = dyn_cast<bufferization::ToTensorOp>(user))
      return toTensor.getWritable();
    if (isa<MemoryEffectOpInterface>(user))
      return hasEffect<MemoryEffects::Write>(user, use.get());
    return !user->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
  };
  BufferViewFlowAnalysis views(argument.getOwner()->getParentOp());
  return llvm::any_of(views.resolve(argument), [&](Value view) {
    return llvm::any_of(view.getUses(), writes);
  });
}

static bool isWritten(func::FuncOp function, unsigned index) {
  if (auto known = function.getArgAttrOfType<BoolAttr>(index, kWrittenAttr))
    return known.getValue();
  DenseSet<Value> visited;
  return isWritten(function.getArgument(index), visited);
}

/// Applies what the attributes of an argument say.
static LogicalResult describe(func::FuncOp function, unsigned index,
                              Signature &signature) {
  auto refuse = [&](StringRef name) {
    return emitError(function.getArgument(index).getLoc())
           << "'" << name << "' of argument " << index << " must ";
  };
  Parameter &input = signature.inputs[index];
  Attribute tied = function.getArgAttr(index, kTiedAttr),
            strided = function.getArgAttr(index, kStridedAttr);
  if (strided) {
    auto dims = dyn_cast<DenseI64ArrayAttr>(strided);
    int64_t rank = std::min<int64_t>(input.shape.size(), 63);
    if (!dims || tied || llvm::any_of(dims.asArrayRef(), [&](int64_t dim) {
          return dim < 1 || dim >= rank;
        }))
      return refuse(kStridedAttr)
             << "list dimensions after the first, of a tensor that is not tied";
    for (int64_t dim : dims.asArrayRef())
      input.cutDims |= uint64_t{1} << dim;
  }
  if (auto shape =
          function.getArgAttrOfType<DenseI64ArrayAttr>(index, kShapeAttr)) {
    if (shape.size() != int64_t(input.shape.size()) ||
        llvm::popcount(input.cutDims) >=
            int64_t(signature.inputs.size() - index))
      return refuse(kShapeAttr) << "be left to the compiler";
    input.shape.assign(shape.asArrayRef());
    signature.inputs.pop_back_n(llvm::popcount(input.cutDims));
  }
  if (!tied)
    return success();
  auto number = dyn_cast<IntegerAttr>(tied);
  uint64_t result = number ? number.getValue().getLimitedValue() : UINT64_MAX;
  if (result >= function.getNumResults() || input.isScalar ||
      signature.outputs[result].initialInput ||
      function.getResultTypes()[result] != function.getArgumentTypes()[index])
    return refuse(kTiedAttr) << "be the number of a result of the same type, "
                                "to which no other is tied";
  signature.outputs[result].initialInput = index;
  return success();
}

FailureOr<Signature> getSignature(func::FuncOp function) {
  Signature signature;
  auto add = [&](TypeRange types, StringRef kind,
                 SmallVector<Parameter> &parameters) -> LogicalResult {
    for (auto [index, type] : llvm::enumerate(types)) {
      std::optional<Parameter> parameter = Parameter::of(type);
      if (!parameter)
        return emitError(function.getLoc())
               << kind << " " << index << " of @" << function.getName()
               << " has type " << type
               << ", but an entry point takes scalars, ranked tensors and "
                  "memrefs of f16, bf16, f32, f64, i1, i8 to i64, or index, "
                  "and tensors of narrower numbers";
      if (auto buffer = dyn_cast<MemRefType>(type);
          buffer && buffer.getMemorySpace())
        return emitError(function.getLoc())
               << kind << " " << index << " of @" << function.getName()
               << " has type " << type
               << ", but an entry point takes the default memory space only";
      parameters.push_back(*parameter);
    }
    return success();
  };
  if (failed(add(function.getArgumentTypes(), "argument", signature.inputs)) ||
      failed(add(function.getResultTypes(), "result", signature.outputs)))
    return failure();
  for (unsigned index = 0; index < signature.inputs.size(); ++index) {
    if (failed(describe(function, index, signature)))
      return failure();
    if (isWritten(function, index))
      signature.outputs.emplace_back(signature.inputs[index]).initialInput =
          index;
  }
  return signature;
}

} // namespace braid
