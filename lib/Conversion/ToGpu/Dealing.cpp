//===- Dealing.cpp - Dealing items as blocks become free ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Where warps have roles, the last runs ahead. It takes each item, and leaves
// it for the others in one of two slots, which mbarriers guard as they do a
// tile.
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kWarpThreads;

/// Each list has eight bytes for each slot.
constexpr int64_t kSlots = 2, kSlotBytes = 8, kFull = 0, kEmpty = 16,
                  kItems = 32;

Dealer::Dealer(DeviceBuilder &b, WorkOp work, Value counter)
    : b(b), counter(counter),
      start(llvm::alignTo(getLaunch(work).getShared(), kSlotBytes)),
      roles(work.getOps<RoleOp>()) {}

void Dealer::setUp() {
  if (roles.empty())
    return;
  int64_t readers = 0;
  for (RoleOp role : ArrayRef(roles).drop_back())
    readers += role.getThreads() / kWarpThreads;
  b.when(!b.thread(), [&] {
    for (int64_t slot = 0; slot < kSlots; ++slot)
      for (int64_t state : {kFull, kEmpty})
        NVVM::MBarrierInitOp::create(
            b, b.shared(b.small(start + state + slot * kSlotBytes)),
            Value(b.small(state == kFull ? 1 : readers)),
            /*predicate=*/Value());
  });
}

Int Dealer::take() {
  return b.of(Value(memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::addi,
                                                Value(b.small(1)), counter,
                                                ValueRange()))) +
         b.blocks();
}

Int Dealer::next(RoleOp role, Int round) {
  auto at = [&](int64_t list) {
    return b.shared(round % kSlots * kSlotBytes + (start + list));
  };
  auto read = [&] { return b.of(b.load(at(kItems), b.getI32Type())[0]); };
  Int parity = round / kSlots % 2;
  if (!role) {
    // The next round's barrier comes between this read and the slot's reuse.
    b.when(!b.thread(), [&] { b.store(at(kItems), Value(take())); });
    b.syncBlock();
    return read();
  }
  if (role != roles.back()) {
    b.await(at(kFull), parity);
    Int item = b.uniform(read());
    b.when(!b.lane(), [&] { b.arrive(at(kEmpty)); });
    return item;
  }
  Values item = b.choose(
      !b.lane(),
      [&]() -> Values {
        Int own = take();
        b.await(at(kEmpty), b.small(1) - parity);
        b.store(at(kItems), Value(own));
        b.arrive(at(kFull));
        return {own};
      },
      [&]() -> Values { return {b.small(0)}; });
  return b.uniform(b.of(item[0]));
}
