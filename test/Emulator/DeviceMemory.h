//===- DeviceMemory.h - Allocations with exact bounds -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_DEVICEMEMORY_H
#define BRAID_TEST_EMULATOR_DEVICEMEMORY_H

#include <cstdint>
#include <memory>
#include <vector>

namespace braid::emulator {

/// Fresh memory is full of this, which is a NaN in every format.
constexpr uint8_t kPoison = 0xff;

/// Each allocation has a slot of addresses to itself, which is never reused and
/// means nothing to the host's processor.
class DeviceMemory {
public:
  /// Returns zero if that would pass the limit.
  uint64_t allocate(uint64_t bytes);
  /// Returns false if no allocation starts there.
  bool release(uint64_t address);
  bool contains(uint64_t address, uint64_t bytes = 1) const;
  /// Whether it has the form of an address here, allocated or not.
  static bool isDeviceAddress(uint64_t address) {
    return address >> kSlotBits >= kFirstSlot;
  }
  static bool shareSlot(uint64_t a, uint64_t b) {
    return getSlot(a) == getSlot(b);
  }

  /// Faults unless the range is within one allocation.
  uint8_t *at(uint64_t address, uint64_t bytes) const {
    if (!contains(address, bytes))
      failOutOfBounds(address, bytes);
    return allocations[getSlot(address)].data.get() + getOffset(address);
  }

  uint64_t limit = 0, used = 0;

private:
  static constexpr int kSlotBits = 38;
  static constexpr uint64_t kFirstSlot = uint64_t{1} << (62 - kSlotBits);
  /// Just short of a carry that 32-bit arithmetic on addresses would lose.
  static constexpr uint64_t kStart = (uint64_t{1} << 36) - 256;

  static uint64_t getSlot(uint64_t address) {
    return (address >> kSlotBits) - kFirstSlot;
  }
  static uint64_t getOffset(uint64_t address) {
    return address % (uint64_t{1} << kSlotBits) - kStart;
  }
  [[noreturn]] void failOutOfBounds(uint64_t address, uint64_t bytes) const;

  struct Allocation {
    std::unique_ptr<uint8_t[]> data;
    uint64_t bytes;
  };
  std::vector<Allocation> allocations;
};

inline bool DeviceMemory::contains(uint64_t address, uint64_t bytes) const {
  uint64_t slot = getSlot(address), offset = getOffset(address);
  return slot < allocations.size() && offset < allocations[slot].bytes &&
         bytes <= allocations[slot].bytes - offset;
}

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_DEVICEMEMORY_H
