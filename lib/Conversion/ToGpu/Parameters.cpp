//===- Parameters.cpp - Fitting a kernel's parameters into a launch -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A launch passes at most 4 KiB. A buffer that a kernel only addresses takes
// one pointer of that. What still does not fit goes into a table in scratch,
// which small kernels fill from their own parameters: unlike a copy from the
// host, that can be captured in a graph.

#include "Kernels.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// Leaves room for the tensor maps, the status record and the table's address.
constexpr int64_t kMostBytes = 3072;
constexpr int64_t kWordBytes = 8;

Value braid::getFirstElement(ImplicitLocOpBuilder &b,
                             const LLVMTypeConverter &types, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  Value fields =
      UnrealizedConversionCastOp::create(b, types.convertType(type), buffer)
          .getResult(0);
  return MemRefDescriptor(fields).bufferPtr(b, b.getLoc(), types, type);
}

/// Has the host find the addresses and sizes of its own buffers.
static void passAddresses(RuntimeBuilder &host, WorkOp work) {
  DenseMap<std::pair<Value, int64_t>, Value> sizes;
  work.walk([&](memref::DimOp dim) {
    std::optional<int64_t> axis = dim.getConstantIndex();
    if (!axis || work.getRegion().isAncestor(dim.getSource().getParentRegion()))
      return;
    Value &size = sizes[{dim.getSource(), *axis}];
    size =
        size ? size : host.createOrFold<memref::DimOp>(dim.getSource(), *axis);
    dim.replaceAllUsesWith(size);
    dim.erase();
  });
  DenseMap<Value, Value> pointers;
  SmallVector<AddressOp> addresses;
  work.walk([&](AddressOp address) {
    if (!work.getRegion().isAncestor(address.getBuffer().getParentRegion()))
      addresses.push_back(address);
  });
  for (AddressOp address : addresses) {
    Value &pointer = pointers[address.getBuffer()];
    if (!pointer)
      pointer = getFirstElement(host, host.types, address.getBuffer());
    // A pointer from the table then takes a register only where it is needed.
    for (OpOperand &use : llvm::make_early_inc_range(address->getUses())) {
      OpBuilder b(use.getOwner());
      use.set(LLVM::AddrSpaceCastOp::create(b, address.getLoc(),
                                            address.getType(), pointer));
    }
    address.erase();
  }
}

SmallVector<WorkOp> braid::fitParameters(RuntimeBuilder &host, WorkOp work) {
  host.moveTo(work);
  passAddresses(host, work);

  // 1. Find what does not fit.
  auto getBytes = [&](Value value) {
    return int64_t(llvm::alignTo(
        DataLayout().getTypeSize(host.types.convertType(value.getType())),
        kWordBytes));
  };
  llvm::MapVector<Value, SmallVector<OpOperand *>> uses;
  visitUsedValuesDefinedAbove(work.getRegion(), work.getRegion(),
                              [&](OpOperand *use) {
                                if (!matchPattern(use->get(), m_Constant()))
                                  uses[use->get()].push_back(use);
                              });
  int64_t passed = 0, tableBytes = 0;
  uses.remove_if([&](auto &entry) {
    int64_t bytes = getBytes(entry.first);
    bool fits = passed == 0 || passed + bytes <= kMostBytes;
    (fits ? passed : tableBytes) += bytes;
    return fits;
  });
  if (uses.empty())
    return {};

  // 2. Store each of those in the table, and load it at each use.
  Value table = memref::AllocOp::create(
      host, MemRefType::get({tableBytes}, host.getI8Type()));
  Value start = getFirstElement(host, host.types, table);
  DeviceBuilder b(work.getLoc(), work.getContext());
  SmallVector<WorkOp> fillers;
  int64_t offset = 0, room = 0;
  for (auto &[value, users] : uses) {
    Type type = host.types.convertType(value.getType());
    auto getSlot = [&] {
      return b.advance(start, b.getI8Type(), b.wide(offset));
    };
    if (getBytes(value) > room) {
      b.setInsertionPoint(work);
      fillers.push_back(
          WorkOp::create(b, b.index(1), ValueRange(), ValueRange()));
      fillers.back()->setAttr(
          kLaunchName, LaunchAttr::get(b.getContext(), model::kWarpThreads,
                                       /*shared=*/0, /*resident=*/1,
                                       /*run=*/0));
      room = kMostBytes - kWordBytes;
    }
    b.setInsertionPoint(fillers.back().getBody()->getTerminator());
    LLVM::StoreOp::create(
        b, UnrealizedConversionCastOp::create(b, type, value).getResult(0),
        getSlot(), kWordBytes);
    for (OpOperand *use : users) {
      b.setInsertionPoint(use->getOwner());
      Value stored = LLVM::LoadOp::create(b, type, getSlot(), kWordBytes);
      use->set(UnrealizedConversionCastOp::create(b, value.getType(), stored)
                   .getResult(0));
    }
    offset += getBytes(value);
    room -= getBytes(value);
  }
  b.setInsertionPointAfter(work);
  memref::DeallocOp::create(b, table);
  return fillers;
}
