//===- TensorMap.h - What a CUtensorMap holds here --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_TENSORMAP_H
#define BRAID_TEST_EMULATOR_TENSORMAP_H

#include <cstdint>

namespace braid::emulator {

struct TensorMap {
  static constexpr uint64_t kMagic = 0x70614d726f536e54;
  static constexpr unsigned kBytes = 128, kAlignment = 64, kMaxRank = 5;

  uint64_t base;
  /// Its bit 21 is zero, since callers clear that for some drivers.
  uint64_t magic;
  /// The innermost dimension is first. Strides are in bytes.
  uint64_t sizes[kMaxRank], strides[kMaxRank];
  uint16_t box[kMaxRank];
  uint8_t steps[kMaxRank];
  uint8_t rank, elementBytes;
  /// The span of the swizzle; 16 is none.
  uint8_t swizzleBytes;
  /// Whether its last element must be allocated even if no copy touches it.
  bool exact;
};
static_assert(sizeof(TensorMap) <= TensorMap::kBytes);

/// Where a swizzle of this span puts the byte at `address` of shared memory. It
/// permutes 16-byte chunks by the bits that count rows of 128 bytes.
inline uint64_t swizzle(uint64_t address, unsigned span) {
  return address ^ (address >> 3 & (span - 16));
}

} // namespace braid::emulator

#endif // BRAID_TEST_EMULATOR_TENSORMAP_H
