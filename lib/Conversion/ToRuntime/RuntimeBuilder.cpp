//===- RuntimeBuilder.cpp - Building calls to the runtime -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "RuntimeBuilder.h"

#include "braid/Runtime/Runtime.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;

namespace braid {

RuntimeBuilder::RuntimeBuilder(ModuleOp module)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      symbols(module), types(module.getContext()), module(module) {}

void RuntimeBuilder::moveTo(Operation *op) {
  setInsertionPoint(op);
  setLoc(op->getLoc());
}

/// The symbol table's own search for a free name starts afresh each time.
std::string RuntimeBuilder::getUniqueName(const Twine &name) {
  unsigned count = nameCounts[name.str()]++;
  return count ? (name + "." + Twine(count)).str() : name.str();
}

Type RuntimeBuilder::getPointerType() {
  return LLVM::LLVMPointerType::get(getContext());
}

Value RuntimeBuilder::getInteger(int64_t value) {
  return arith::ConstantIntOp::create(*this, getI64Type(), value);
}

Value RuntimeBuilder::getNull() {
  return LLVM::ZeroOp::create(*this, getPointerType());
}

Value RuntimeBuilder::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(*this, type, value).getResult(0);
}

Value RuntimeBuilder::getAddress(func::FuncOp function) {
  return convert(func::ConstantOp::create(*this, function.getFunctionType(),
                                          function.getName()),
                 getPointerType());
}

Value RuntimeBuilder::getAddress(LLVM::GlobalOp global) {
  return LLVM::AddressOfOp::create(*this, global);
}

LLVM::GlobalOp RuntimeBuilder::addGlobal(const Twine &name, Type type,
                                         Attribute value, bool isConstant) {
  OpBuilder detached(getContext());
  auto global = LLVM::GlobalOp::create(detached, getLoc(), type, isConstant,
                                       LLVM::Linkage::Private,
                                       getUniqueName(name), value);
  symbols.insert(global, module.begin());
  return global;
}

Value RuntimeBuilder::getString(const std::string &text) {
  StringRef terminated(text.c_str(), text.size() + 1);
  LLVM::GlobalOp &global = strings[text];
  if (!global)
    global = addGlobal("braid.message",
                       LLVM::LLVMArrayType::get(getI8Type(), terminated.size()),
                       getStringAttr(terminated), /*isConstant=*/true);
  return getAddress(global);
}

Value RuntimeBuilder::call(StringRef name, Type result, ValueRange arguments) {
  SmallVector<Value> lowered(arguments);
  for (Value &argument : lowered)
    if (argument.getType().isIndex())
      argument = createOrFold<arith::IndexCastOp>(getI64Type(), argument);

  auto callee = symbols.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    OpBuilder detached(getContext());
    auto type = LLVM::LLVMFunctionType::get(
        result ? types.convertType(result)
               : LLVM::LLVMVoidType::get(getContext()),
        llvm::to_vector(ValueRange(lowered).getTypes()));
    callee = LLVM::LLVMFuncOp::create(detached, module.getLoc(), name, type);
    symbols.insert(callee, module.begin());
  }
  Value value = LLVM::CallOp::create(*this, callee, lowered).getResult();
  if (result && result.isIndex())
    return arith::IndexCastOp::create(*this, result, value);
  return value;
}

func::FuncOp RuntimeBuilder::beginFunction(const Twine &name,
                                           TypeRange arguments,
                                           TypeRange results) {
  auto function = func::FuncOp::create(getLoc(), getUniqueName(name),
                                       getFunctionType(arguments, results));
  function.setPrivate();
  symbols.insert(function);
  setInsertionPointToStart(function.addEntryBlock());
  return function;
}

SmallVector<Value> RuntimeBuilder::getDynamicSizes(Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  SmallVector<Value> sizes;
  for (int64_t d = 0; d < type.getRank(); ++d)
    if (type.isDynamicDim(d))
      sizes.push_back(createOrFold<memref::DimOp>(buffer, d));
  return sizes;
}

Value RuntimeBuilder::getBytes(MemRefType type, ValueRange dynamicSizes) {
  // Elements are as far apart as LLVM aligns them: a byte for i1.
  auto bytes = static_cast<int64_t>(llvm::PowerOf2Ceil(
      DataLayout().getTypeSize(types.convertType(type.getElementType()))));
  for (int64_t size : type.getShape())
    if (ShapedType::isStatic(size))
      bytes *= size;
  Value total = arith::ConstantIndexOp::create(*this, bytes);
  if (dynamicSizes.empty())
    return total;

  // A count that wrapped around would give a buffer that is too small.
  Value limit = arith::ConstantIndexOp::create(*this, runtime::kMaxBytes);
  Value zero = arith::ConstantIndexOp::create(*this, 0);
  for (Value size : dynamicSizes) {
    auto product = arith::MulUIExtendedOp::create(
        *this, createOrFold<arith::IndexCastOp>(getI64Type(), total),
        createOrFold<arith::IndexCastOp>(getI64Type(), size));
    auto toIndex = [&](Value half) -> Value {
      return arith::IndexCastOp::create(*this, getIndexType(), half);
    };
    Value fits = arith::CmpIOp::create(*this, arith::CmpIPredicate::eq,
                                       toIndex(product.getHigh()), zero);
    total = arith::SelectOp::create(
        *this, fits,
        arith::MinUIOp::create(*this, toIndex(product.getLow()), limit), limit);
  }
  return total;
}

Value RuntimeBuilder::toBuffer(Value pointer, MemRefType type,
                               ValueRange dynamicSizes) {
  auto baseType = MemRefType::get({}, type.getElementType());
  Value base = convert(MemRefDescriptor::fromStaticShape(*this, getLoc(), types,
                                                         baseType, pointer),
                       baseType);
  SmallVector<OpFoldResult> sizes =
      getMixedValues(type.getShape(), dynamicSizes, *this);
  // A stride must be an attribute exactly where the type's is static.
  SmallVector<int64_t> known = type.getStridesAndOffset().first;
  SmallVector<OpFoldResult> strides(sizes.size());
  auto value = [&](OpFoldResult size) {
    return getValueOrCreateConstantIndexOp(*this, getLoc(), size);
  };
  for (int64_t d = type.getRank() - 1; d >= 0; --d) {
    if (ShapedType::isStatic(known[d]))
      strides[d] = getIndexAttr(known[d]);
    else
      strides[d] = createOrFold<arith::MulIOp>(value(strides[d + 1]),
                                               value(sizes[d + 1]));
  }
  return memref::ReinterpretCastOp::create(*this, type, base, getIndexAttr(0),
                                           sizes, strides);
}

Value RuntimeBuilder::toPointer(Value buffer) {
  // Going through an integer would make LLVM assume that the buffer escapes.
  if (auto view = buffer.getDefiningOp<memref::ReinterpretCastOp>())
    if (auto base =
            view.getSource().getDefiningOp<UnrealizedConversionCastOp>())
      return MemRefDescriptor(base.getOperand(0)).alignedPtr(*this, getLoc());
  Value address = arith::IndexCastOp::create(
      *this, getI64Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(*this, buffer));
  return LLVM::IntToPtrOp::create(*this, getPointerType(), address);
}

} // namespace braid
