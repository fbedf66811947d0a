//===- Signature.cpp - The inputs and outputs of an entry point -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Signature.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using bufferization::BufferizationDialect;

namespace braid {
#define GEN_PASS_DEF_BRAIDMARKENTRIES
#include "braid/Conversion/Passes.h.inc"

/// Bufferisation hides which arguments were memrefs, so the answer is recorded.
constexpr StringLiteral kWrittenAttr = "braid.written";

std::string Parameter::str() const {
  std::string text;
  for (int64_t size : shape)
    text += (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) + "x";
  return text + runtime::getTypeName(type);
}

bool Signature::hasFewPlainOperands() const {
  constexpr size_t kMostOperands = 8;
  return inputs.size() + outputs.size() <= kMostOperands && !outputs.empty() &&
         llvm::none_of(outputs, [](const Parameter &output) {
           return output.initialInput;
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

std::optional<Parameter> Parameter::of(Type type) {
  Parameter parameter{};
  parameter.isScalar = !isa<RankedTensorType, MemRefType>(type);
  if (!parameter.isScalar) {
    parameter.shape.assign(cast<ShapedType>(type).getShape());
    type = getElementTypeOrSelf(type);
  }
  parameter.isUnsigned = type.isUnsignedInteger();
  std::pair<bool, BraidType> candidates[] = {
      {type.isF32(), BRAID_F32},
      {type.isF64(), BRAID_F64},
      {type.isF16(), BRAID_F16},
      {type.isBF16(), BRAID_BF16},
      {type.isInteger(1), BRAID_I1},
      {type.isInteger(8), BRAID_I8},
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
                  "memrefs of f16, bf16, f32, f64, i1, i8 to i64, or index";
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
  for (auto [index, input] : llvm::enumerate(signature.inputs))
    if (isWritten(function, index))
      signature.outputs.push_back(
          {input.type, input.shape, input.isUnsigned, index});
  return signature;
}

namespace {
struct MarkEntries : impl::BraidMarkEntriesBase<MarkEntries> {
  void runOnOperation() override {
    Builder builder(&getContext());
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.isExternal() && !function.isPublic())
        continue;
      if (!function.isExternal() && failed(getSignature(function)))
        return signalPassFailure();
      for (auto [i, type] : llvm::enumerate(function.getArgumentTypes())) {
        // A tensor is a value, which an outside function can only read.
        if (function.isExternal()) {
          if (isa<TensorType>(type))
            function.setArgAttr(i, "bufferization.access",
                                builder.getStringAttr("read"));
          continue;
        }
        function.setArgAttr(i, kWrittenAttr,
                            builder.getBoolAttr(isWritten(function, i)));
        if (isa<TensorType>(type))
          function.setArgAttr(i, BufferizationDialect::kWritableAttrName,
                              builder.getBoolAttr(false));
      }
    }
  }
};
} // namespace
} // namespace braid
