//===- MarkEntries.cpp - Public functions as their callers see them -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "braid/Conversion/Signature.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDMARKENTRIES
#include "braid/Conversion/Passes.h.inc"

/// Gives `argument` another type, and its users what `convert` makes of it.
static void retype(BlockArgument argument, Type type,
                   function_ref<Value(ImplicitLocOpBuilder &)> convert) {
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  auto b = ImplicitLocOpBuilder::atBlockBegin(argument.getLoc(),
                                              argument.getOwner());
  argument.setType(type);
  Value old = convert(b);
  for (OpOperand *use : uses)
    use->set(old);
}

/// The reverse of `fromStored`.
static Value toStored(ImplicitLocOpBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  Type element = type.getElementType(), stored = getStoredElement(element);
  if (element == stored)
    return tensor;
  if (!element.isSignlessInteger())
    tensor = tensor::BitcastOp::create(
        b, type.clone(b.getIntegerType(type.getElementTypeBitWidth())), tensor);
  if (type.getElementTypeBitWidth() >= 8)
    return tensor;
  if (element.isUnsignedInteger())
    return arith::ExtUIOp::create(b, type.clone(stored), tensor);
  return arith::ExtSIOp::create(b, type.clone(stored), tensor);
}

/// Makes `argument` the larger array, of which the function takes a corner.
static void cut(BlockArgument argument, uint64_t dims) {
  auto type = cast<RankedTensorType>(argument.getType());
  SmallVector<int64_t> shape(type.getShape());
  SmallVector<Value> given(shape.size());
  for (auto [dim, size] : llvm::enumerate(shape)) {
    if (!(dims >> dim & 1))
      continue;
    Value own = argument.getOwner()->addArgument(
        IndexType::get(type.getContext()), argument.getLoc());
    given[dim] = own;
    size = ShapedType::kDynamic;
  }
  retype(argument, type.clone(shape), [&](ImplicitLocOpBuilder &b) {
    SmallVector<OpFoldResult> sizes =
        tensor::getMixedSizes(b, b.getLoc(), argument);
    for (auto [fixed, own, size] :
         llvm::zip_equal(type.getShape(), given, sizes))
      if (own)
        size = ShapedType::isStatic(fixed) ? OpFoldResult(b.getIndexAttr(fixed))
                                           : own;
    SmallVector<OpFoldResult> zeros(shape.size(), b.getIndexAttr(0)),
        ones(shape.size(), b.getIndexAttr(1));
    return tensor::ExtractSliceOp::create(b, type, argument, zeros, sizes,
                                          ones);
  });
}

/// Changes the types of `function` to what lies in its caller's memory.
static void adapt(func::FuncOp function, const Signature &signature) {
  for (auto [index, input] : llvm::enumerate(signature.inputs)) {
    BlockArgument argument = function.getArgument(index);
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type || function.getArgAttr(index, kShapeAttr))
      continue;
    if (Type element = type.getElementType();
        getStoredElement(element) != element)
      retype(argument, type.clone(getStoredElement(element)),
             [&](ImplicitLocOpBuilder &b) {
               return fromStored(b, argument, element);
             });
    if (!input.cutDims)
      continue;
    cut(argument, input.cutDims);
    function.setArgAttr(index, kShapeAttr,
                        DenseI64ArrayAttr::get(type.getContext(), input.shape));
  }
  SmallVector<Type> results(function.getResultTypes());
  for (auto end : function.getOps<func::ReturnOp>()) {
    ImplicitLocOpBuilder b(end.getLoc(), end);
    for (OpOperand &result : end->getOpOperands())
      if (isa<RankedTensorType>(result.get().getType()))
        result.set(toStored(b, result.get()));
    results.assign(end->operand_type_begin(), end->operand_type_end());
  }
  cast<FunctionOpInterface>(*function).setType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(), results));
}

/// Leaves the module's own calls a private copy of `function`.
static void splitOffCalls(func::FuncOp function, SymbolTable &symbols) {
  Operation *module = symbols.getOp();
  if (SymbolTable::symbolKnownUseEmpty(function, module))
    return;
  func::FuncOp copy = function.clone();
  copy.setPrivate();
  copy.removeArgAttrsAttr();
  (void)SymbolTable::replaceAllSymbolUses(function, symbols.insert(copy),
                                          module);
}

static bool needsAdapting(func::FuncOp function, const Signature &signature) {
  return llvm::any_of(signature.inputs,
                      [](const Parameter &input) { return input.cutDims; }) ||
         llvm::any_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      [](Type type) {
                        Type element = getElementTypeOrSelf(type);
                        return isa<RankedTensorType>(type) &&
                               getStoredElement(element) != element;
                      });
}

static LogicalResult mark(func::FuncOp function, SymbolTable &symbols) {
  Builder builder(function);
  FailureOr<Signature> signature = getSignature(function);
  if (failed(signature))
    return failure();
  if (needsAdapting(function, *signature))
    splitOffCalls(function, symbols);
  for (auto [i, type] : llvm::enumerate(function.getArgumentTypes())) {
    bool isUpdated =
        llvm::any_of(signature->outputs, [i = i](const Parameter &output) {
          return output.initialInput == i;
        });
    bool isTied = function.getArgAttr(i, kTiedAttr) != nullptr;
    if (!isa<TensorType>(type) && !function.getArgAttr(i, kWrittenAttr) &&
        (isTied || function.getArgAttr(i, kStridedAttr)))
      return emitError(function.getArgument(i).getLoc())
             << "only a tensor can be tied or strided";
    function.setArgAttr(i, kWrittenAttr,
                        builder.getBoolAttr(isUpdated && !isTied));
    if (isa<TensorType>(type))
      function.setArgAttr(
          i, bufferization::BufferizationDialect::kWritableAttrName,
          builder.getBoolAttr(isTied));
  }
  if (needsAdapting(function, *signature))
    adapt(function, *signature);
  return success();
}

namespace {
struct MarkEntries : impl::BraidMarkEntriesBase<MarkEntries> {
  void runOnOperation() override {
    Builder builder(&getContext());
    SymbolTable symbols(getOperation());
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (!function.isExternal()) {
        if (function.isPublic() && failed(mark(function, symbols)))
          return signalPassFailure();
        continue;
      }
      // A tensor is a value, which an outside function can only read.
      for (auto [i, type] : llvm::enumerate(function.getArgumentTypes()))
        if (isa<TensorType>(type))
          function.setArgAttr(i, "bufferization.access",
                              builder.getStringAttr("read"));
    }
  }
};
} // namespace
} // namespace braid
