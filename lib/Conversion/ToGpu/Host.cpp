//===- Host.cpp - How the host's code reaches a GPU -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Host.h"

using namespace mlir;
using namespace braid;

Value GpuHost::allocate(Type type, int64_t count, unsigned alignment) {
  auto function =
      builder.getBlock()->getParent()->getParentOfType<func::FuncOp>();
  SlotKind kind = {function, type, count};
  device::Values &known = slots[kind];
  size_t number = slotsInUse[kind]++;
  if (number == known.size()) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(&function.front());
    known.push_back(LLVM::AllocaOp::create(builder, builder.getPointerType(),
                                           type, builder.getInteger(count),
                                           alignment));
  }
  return known[number];
}

Value GpuHost::storeAll(ValueRange values) {
  if (values.empty())
    return builder.getNull();
  Type type = builder.types.convertType(values.front().getType());
  Value array = allocate(type, values.size());
  for (auto [i, value] : llvm::enumerate(values))
    LLVM::StoreOp::create(
        builder,
        value.getType().isIndex()
            ? arith::IndexCastOp::create(builder, type, value)
            : builder.convert(value, type),
        LLVM::GEPOp::create(builder, builder.getPointerType(), type, array,
                            ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(i)}));
  return array;
}

Value GpuHost::storeAll(ArrayRef<int64_t> values, Type type) {
  return storeAll(llvm::map_to_vector(values, [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, type, value);
  }));
}
