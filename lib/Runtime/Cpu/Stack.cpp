//===- Stack.cpp - How much of this thread's stack is left ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"

#include <cstddef>
#include <pthread.h>

namespace braid::runtime {

/// Room for the frames of one more function, its work and the runtime.
constexpr size_t kReserveBytes = 128 << 10;

/// The lowest address of this thread's stack, or zero if it is not known.
static uintptr_t findStackEnd() {
  pthread_attr_t attributes;
  void *end = nullptr;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes))
    return 0;
  pthread_attr_getstack(&attributes, &end, &bytes);
  pthread_attr_destroy(&attributes);
  return reinterpret_cast<uintptr_t>(end);
}

void braidRtCheckStack(const char *message) {
  static thread_local uintptr_t end = 0;
  if (!end)
    end = findStackEnd();
  // A coroutine's stack lies elsewhere, which wraps around to a large distance.
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - end <
      kReserveBytes)
    braidRtFail(message, /*compared=*/0, 0, 0);
}

} // namespace braid::runtime
