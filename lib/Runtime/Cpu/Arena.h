//===- Arena.h - Intermediate buffers in a block of scratch -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_CPU_ARENA_H
#define BRAID_LIB_RUNTIME_CPU_ARENA_H

#include "braid/Runtime/Runtime.h"

#include <cstdint>
#include <cstdlib>

namespace braid::runtime {

/// Hands out the lowest free range that fits. The same requests give the same
/// offsets, so a rehearsal without memory finds the size that a call needs.
/// What does not fit in the block comes from the heap.
class Arena {
public:
  Arena() = default;
  Arena(const Arena &) = delete;
  Arena &operator=(const Arena &) = delete;
  ~Arena();

  /// Frees everything, then serves from the `bytes` at `memory`.
  void reset(char *memory, int64_t bytes);
  /// Frees everything, then hands out addresses with no memory behind them.
  void rehearse();

  /// Returns null if memory has run out.
  void *allocate(int64_t bytes);
  void release(void *pointer);

  /// The size of a block that would have held everything since the reset.
  int64_t getPeak() const { return peak; }
  int64_t getOverflow() const { return peak - capacity; }

  int64_t align(int64_t bytes) const {
    return (bytes + alignment - 1) & -alignment;
  }

  /// A power of two.
  int64_t alignment = kAlignment;
  struct Heap {
    void *(*allocate)(void *owner, int64_t bytes);
    void (*release)(void *owner, void *pointer);
    void *owner;
  } heap{[](void *, int64_t bytes) { return allocateAligned(bytes); },
         [](void *, void *pointer) { free(pointer); }, nullptr};

private:
  struct Range {
    int64_t begin, end;
    void *pointer;
    bool onHeap;
  };
  static constexpr int kInlineRanges = 32;

  bool grow();

  char *block = nullptr;
  int64_t capacity = 0;
  int64_t peak = 0;
  /// The ranges in use, by offset.
  Range inlineRanges[kInlineRanges];
  Range *ranges = inlineRanges;
  int numRanges = 0;
  int maxRanges = kInlineRanges;
};

/// The library's own scratch, kept from call to call so that its pages stay
/// mapped. A call that finds it in use allocates another.
class SpareBlock {
public:
  SpareBlock() = default;
  SpareBlock(const SpareBlock &) = delete;
  SpareBlock &operator=(const SpareBlock &) = delete;
  ~SpareBlock();

  /// Returns null if memory has run out. Ends an earlier acquisition.
  char *acquire(int64_t bytes);
  /// The size of what is acquired, which may be more than was asked for.
  int64_t getBytes() const { return header ? *header : 0; }

private:
  /// The first cache line holds the size of the rest.
  int64_t *header = nullptr;
};

int64_t alignUp(int64_t bytes);

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_CPU_ARENA_H
