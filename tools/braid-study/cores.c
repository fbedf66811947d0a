//===- cores.c - Plays many cores, for a cache simulator ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Usage: cores CORES SHARERS, then the shape of each input and of the output,
// such as 64x32. It deals each work op out to CORES as the runtime does, and
// runs the items of the first SHARERS side by side, as the cores behind one
// cache. With no SHARERS it runs every item, and has each counted by itself.
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Abi.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

enum { kMostTensors = 8, kMostRank = 4, kMostSharers = 256, kAlignment = 64 };
// Enough for malloc to map new pages, and a multiple of the alignment.
enum { kFreshBytes = 1 << 20 };
// The runtime's `kSerial`.
enum { kSerial = 1 };

typedef void WorkFunction(const int64_t *arguments, int64_t item,
                          void *scratch);
BraidFunction braid_main;

static int64_t cores, sharers;
static int phase;
static pthread_barrier_t start;

/// The items that one core starts with.
typedef struct Core {
  pthread_t thread;
  WorkFunction *function;
  const int64_t *arguments;
  int64_t begin, end;
  void *scratch;
  int64_t scratchBytes;
} Core;
static Core group[kMostSharers];

/// Fresh pages read as zeros, and no cache holds them yet.
static void *allocate(size_t bytes) {
  return aligned_alloc(kAlignment, (bytes + kFreshBytes) & -kAlignment);
}

static void *runCore(void *data) {
  Core *core = data;
  pthread_barrier_wait(&start);
  for (int64_t item = core->begin; item < core->end; ++item)
    core->function(core->arguments, item, core->scratch);
  return NULL;
}

/// Reports the counts since the last report, and what they are for.
static void report(int64_t first, int64_t second) {
  char label[64];
  snprintf(label, sizeof(label), "%d %lld %lld", phase, (long long)first,
           (long long)second);
  CALLGRIND_DUMP_STATS_AT(label);
}

/// The linker puts this in place of the runtime's.
// NOLINTNEXTLINE
void __wrap_braidRtRunWorkAt(WorkFunction *function, const int64_t *arguments,
                             int64_t items, int64_t scratchBytes,
                             int64_t order) {
  ++phase;
  int64_t workers = order == kSerial ? 1 : items < cores ? items : cores;
  if (!sharers) {
    void *scratch = allocate(scratchBytes);
    for (int64_t item = 0; item < items; ++item) {
      CALLGRIND_ZERO_STATS;
      function(arguments, item, scratch);
      report(item, workers);
    }
    free(scratch);
    return;
  }

  int64_t count = workers < sharers ? workers : sharers, end = 0;
  pthread_barrier_init(&start, NULL, count);
  CALLGRIND_ZERO_STATS;
  for (Core *core = group; core < group + count; ++core) {
    if (core->scratchBytes < scratchBytes) {
      free(core->scratch);
      core->scratch = allocate(core->scratchBytes = scratchBytes);
    }
    core->function = function;
    core->arguments = arguments;
    core->begin = end;
    core->end = end += items / workers + (core - group < items % workers);
    pthread_create(&core->thread, NULL, runCore, core);
  }
  for (Core *core = group; core < group + count; ++core)
    pthread_join(core->thread, NULL);
  pthread_barrier_destroy(&start);
  report(end, items);
}

int main(int argc, char **argv) {
  int count = argc - 3;
  if (count < 1 || count > kMostTensors || (cores = atoi(argv[1])) < 1 ||
      (sharers = atoi(argv[2])) < 0 || sharers > kMostSharers) {
    fprintf(stderr, "usage: cores CORES SHARERS SHAPE...\n");
    return 1;
  }
  int64_t sizes[kMostTensors][kMostRank];
  BraidTensor tensors[kMostTensors];
  for (int i = 0; i < count; ++i) {
    size_t bytes = sizeof(float);
    int rank = 0;
    for (char *size = strtok(argv[3 + i], "x"); size && rank < kMostRank;
         size = strtok(NULL, "x"))
      bytes *= sizes[i][rank++] = atoll(size);
    tensors[i] =
        (BraidTensor){allocate(bytes), BRAID_F32, rank, sizes[i], NULL};
  }

  // The model predicts a call that follows another.
  BraidContext context = {.threads = 1};
  for (int call = sharers ? 0 : 1; call < 2; ++call) {
    phase = 0;
    if (braid_main(tensors, tensors + count - 1, &context)) {
      fprintf(stderr, "%s\n", context.message);
      return 1;
    }
  }
  return 0;
}
