//===- DeviceMemory.cpp - Allocations with exact bounds -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceMemory.h"
#include "Fault.h"

#include <cstring>

namespace braid::emulator {

uint64_t DeviceMemory::allocate(uint64_t bytes) {
  if (bytes > limit - used)
    return 0;
  std::unique_ptr<uint8_t[]> data(new (std::nothrow) uint8_t[bytes]);
  if (!data)
    return 0;
  memset(data.get(), kPoison, bytes);
  used += bytes;
  allocations.push_back({std::move(data), bytes});
  return ((kFirstSlot + allocations.size() - 1) << kSlotBits) + kStart;
}

bool DeviceMemory::release(uint64_t address) {
  if (!contains(address) || getOffset(address))
    return false;
  Allocation &allocation = allocations[getSlot(address)];
  used -= allocation.bytes;
  allocation = {};
  return true;
}

void DeviceMemory::failOutOfBounds(uint64_t address, uint64_t bytes) const {
  uint64_t slot = getSlot(address);
  if (slot >= allocations.size())
    fail("out of bounds: global address 0x", std::hex, address,
         " is in no allocation");
  if (!allocations[slot].data)
    fail("out of bounds: the allocation has been freed");
  fail("out of bounds: ", bytes, " bytes at offset ",
       static_cast<int64_t>(getOffset(address)), " of a global allocation of ",
       allocations[slot].bytes, " bytes");
}

} // namespace braid::emulator
