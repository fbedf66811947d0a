//===- Arena.cpp - Intermediate buffers in a block of scratch -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Arena.h"

#include "braid/Runtime/Runtime.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace braid::runtime {

int64_t alignUp(int64_t bytes) {
  return (bytes + kAlignment - 1) / kAlignment * kAlignment;
}

constexpr size_t kHugePage = size_t{2} << 20;

void braidRtPreferHugePages(void *pointer, int64_t bytes) {
  // Neighbouring buffers share the pages at their ends.
  size_t skew = reinterpret_cast<uintptr_t>(pointer) % sysconf(_SC_PAGESIZE);
  madvise(static_cast<char *>(pointer) - skew, bytes + skew, MADV_HUGEPAGE);
}

void *allocateAligned(size_t bytes) {
  bool huge = bytes >= kHugePage;
  void *memory = nullptr;
  if (posix_memalign(&memory, huge ? kHugePage : kAlignment,
                     std::max<size_t>(bytes, 1)))
    return nullptr;
  if (huge)
    braidRtPreferHugePages(memory, static_cast<int64_t>(bytes));
  return memory;
}

Arena::~Arena() {
  reset(nullptr, 0);
  if (ranges != inlineRanges)
    free(ranges);
}

void Arena::reset(char *memory, int64_t bytes) {
  for (int i = 0; i < numRanges; ++i)
    if (ranges[i].onHeap)
      heap.release(heap.owner, ranges[i].pointer);
  numRanges = 0;
  peak = 0;
  block = memory;
  capacity = bytes;
}

void Arena::rehearse() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): any address but null will do.
  reset(reinterpret_cast<char *>(kAlignment), INT64_MAX);
}

bool Arena::grow() {
  auto *larger = static_cast<Range *>(malloc(sizeof(Range) * maxRanges * 2));
  if (!larger)
    return false;
  std::copy_n(ranges, numRanges, larger);
  if (ranges != inlineRanges)
    free(ranges);
  ranges = larger;
  maxRanges *= 2;
  return true;
}

void *Arena::allocate(int64_t bytes) {
  if (bytes < 0 || bytes >= kMaxBytes || peak >= kMaxBytes ||
      (numRanges == maxRanges && !grow()))
    return nullptr;
  // An empty buffer still needs an address of its own to be released by.
  bytes = std::max(align(bytes), alignment);

  int position = 0;
  int64_t begin = 0;
  while (position < numRanges && ranges[position].begin - begin < bytes)
    begin = ranges[position++].end;
  bool onHeap = begin + bytes > capacity;
  void *pointer = onHeap ? heap.allocate(heap.owner, bytes) : block + begin;
  if (!pointer)
    return nullptr;
  std::copy_backward(ranges + position, ranges + numRanges,
                     ranges + numRanges + 1);
  ranges[position] = {begin, begin + bytes, pointer, onHeap};
  ++numRanges;
  peak = std::max(peak, begin + bytes);
  return pointer;
}

void Arena::release(void *pointer) {
  Range *end = ranges + numRanges;
  Range *range = std::find_if(
      ranges, end, [&](const Range &r) { return r.pointer == pointer; });
  if (range == end)
    return;
  if (range->onHeap)
    heap.release(heap.owner, pointer);
  std::copy(range + 1, end, range);
  --numRanges;
}

static std::atomic<int64_t *> spare{nullptr};

__attribute__((destructor)) static void freeSpare() {
  free(spare.exchange(nullptr));
}

SpareBlock::~SpareBlock() {
  if (header)
    free(spare.exchange(header));
}

char *SpareBlock::acquire(int64_t bytes) {
  if (!header)
    header = spare.exchange(nullptr);
  if (!header || *header < bytes) {
    free(header);
    header = static_cast<int64_t *>(allocateAligned(kAlignment + bytes));
    if (!header)
      return nullptr;
    *header = bytes;
  }
  return reinterpret_cast<char *>(header) + kAlignment;
}

} // namespace braid::runtime
