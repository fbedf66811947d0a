//===- arm_driver.c - Calls a kernel under emulation ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Usage: arm_driver LIBRARY ENTRY THREADS OUTPUTS AT_END < inputs > outputs
//
// A tensor travels as 64-bit integers (type, rank, bytes, sizes) and its bytes.
// As in harness.py, each operand ends or starts at an inaccessible page, inputs
// are read-only, and outputs and scratch start as NaN.

#define _DEFAULT_SOURCE

#include "braid/Runtime/Abi.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kMostOperands = 64, kMostRank = 16 };
/// By BraidType.
static const int64_t kElementBytes[] = {0, 4, 8, 2, 2, 1, 1, 2, 4, 8};

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

/// Memory beside an inaccessible page, filled from `source` and read-only, or
/// else filled with NaN.
static void *guarded(size_t bytes, int atEnd, FILE *source) {
  size_t page = sysconf(_SC_PAGESIZE), room = (bytes / page + 1) * page;
  char *first = mmap(NULL, room + 2 * page, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED ||
      mprotect(first += page, room, PROT_READ | PROT_WRITE))
    fail("cannot map an operand");
  char *data = atEnd ? first + room - bytes : first;
  if (!source)
    return memset(data, 0xff, bytes);
  if (fread(data, 1, bytes, source) != bytes ||
      mprotect(first, room, PROT_READ))
    fail("cannot read an input");
  return data;
}

static int64_t bytesOf(const BraidTensor *tensor) {
  int64_t bytes = kElementBytes[tensor->type];
  for (int d = 0; d < tensor->rank; ++d)
    bytes *= tensor->sizes[d];
  return bytes;
}

int main(int argc, char **argv) {
  static BraidTensor inputs[kMostOperands], outputs[kMostOperands];
  static int64_t sizes[2][kMostOperands][kMostRank];
  void *library = argc == 6 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library)
    fail(argc == 6 ? dlerror() : "expected five arguments");
  char name[256];
  snprintf(name, sizeof(name), "%s_sizes", argv[2]);
  BraidFunction *function = (BraidFunction *)dlsym(library, argv[2]);
  BraidSizesFunction *findSizes = (BraidSizesFunction *)dlsym(library, name);
  if (!function || !findSizes)
    fail("the library has no such entry");
  BraidContext context = {.threads = atoi(argv[3])};
  int numOutputs = atoi(argv[4]), atEnd = atoi(argv[5]);

  int64_t head[3];
  for (int i = 0; fread(head, sizeof(head), 1, stdin) == 1; ++i) {
    if (fread(sizes[0][i], sizeof(int64_t), head[1], stdin) != (size_t)head[1])
      fail("cannot read an input's sizes");
    inputs[i] = (BraidTensor){guarded(head[2], atEnd, stdin), head[0], head[1],
                              sizes[0][i], NULL};
  }
  for (int i = 0; i < numOutputs; ++i)
    outputs[i].sizes = sizes[1][i];
  if (findSizes(inputs, outputs, &context.scratchBytes, &context))
    fail(context.message);
  for (int i = 0; i < numOutputs; ++i)
    outputs[i].data = guarded(bytesOf(&outputs[i]), atEnd, NULL);
  context.scratch = guarded(context.scratchBytes, atEnd, NULL);
  if (function(inputs, outputs, &context))
    fail(context.message);

  for (BraidTensor *output = outputs; output < outputs + numOutputs; ++output) {
    fwrite((int64_t[]){output->type, output->rank, bytesOf(output)},
           sizeof(head), 1, stdout);
    fwrite(output->sizes, sizeof(int64_t), output->rank, stdout);
    fwrite(output->data, 1, bytesOf(output), stdout);
  }
  return 0;
}
