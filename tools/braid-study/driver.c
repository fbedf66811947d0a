//===- driver.c - Calls a chain once, for a cache simulator ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Usage: driver KERNEL.so CALLS, then three sizes for each of the three inputs
// and the output. With CALLS at 0 it does all but the call, so the difference
// between two runs is the kernel's own.
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { kInputs = 3, kTensors = 4, kRank = 3, kAlignment = 64 };
// Enough for malloc to map new pages, and a multiple of the alignment.
enum { kFreshBytes = 1 << 20 };

int main(int argc, char **argv) {
  if (argc != 3 + kTensors * kRank) {
    fprintf(stderr, "usage: driver KERNEL.so CALLS SIZE...\n");
    return 1;
  }
  void *library = dlopen(argv[1], RTLD_NOW);
  void *function = library ? dlsym(library, "braid_main") : NULL;
  if (!function) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }

  int64_t sizes[kTensors][kRank];
  BraidTensor tensors[kTensors];
  for (int i = 0; i < kTensors; ++i) {
    size_t bytes = sizeof(float);
    for (int dim = 0; dim < kRank; ++dim)
      bytes *= sizes[i][dim] = atoll(argv[3 + i * kRank + dim]);
    // Fresh pages read as zeros, and no cache holds them yet.
    void *data = aligned_alloc(kAlignment, bytes + kFreshBytes);
    tensors[i] = (BraidTensor){data, BRAID_F32, kRank, sizes[i], NULL};
  }

  BraidContext context = {.threads = 1};
  if (atoi(argv[2]) &&
      ((BraidFunction *)function)(tensors, tensors + kInputs, &context)) {
    fprintf(stderr, "%s\n", context.message);
    return 1;
  }
  return 0;
}
