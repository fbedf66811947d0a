//===- calling.c - Calls compiled kernels from C --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: braid-compile %S/Inputs/kernels.mlir --emit=object -o kernels.o
// RUN: %cc -std=c11 -Wall -Wextra -Werror -I. %s kernels.o \
// RUN:   %braid_libs/libBraidRuntime.a -pthread -ldl -lm -o calling
// RUN: ./calling

#include "kernels.h"

#include <fenv.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                      \
  ((condition) ? (void)0                                                       \
               : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

// Callers that were built against version 1 rely on these.
_Static_assert(BRAID_ABI_VERSION == 1 && BRAID_I64 == 9 &&
                   BRAID_OUT_OF_MEMORY == 3 && sizeof(BraidTensor) == 32 &&
                   offsetof(BraidContext, runOnPool) == 32 &&
                   offsetof(BraidContext, message) == 80 &&
                   sizeof(BraidContext) == 592,
               "the ABI has changed");

enum { ROWS = 501, DEPTH = 64, COLUMNS = 96, LENGTH = 100000, CALLERS = 4 };

static float x[ROWS][DEPTH];
static int64_t xSizes[] = {ROWS, DEPTH}, ySizes[] = {ROWS, COLUMNS};
static const BraidTensor input = {x, BRAID_F32, 2, xSizes, NULL};

/// Calls `project` with a result that is stored by columns or by rows.
static void project(BraidContext *context, int byColumns) {
  float *y = malloc(sizeof(float) * ROWS * COLUMNS);
  int64_t strides[] = {byColumns ? 1 : COLUMNS, byColumns ? ROWS : 1};
  BraidTensor output = {y, BRAID_F32, 2, ySizes, strides};
  EXPECT(braid_project(&input, &output, context) == BRAID_OK);
  for (int m = 0; m < ROWS; ++m)
    for (int n = 0; n < COLUMNS; ++n)
      EXPECT(y[m * strides[0] + n * strides[1]] == m * (m % DEPTH - n));
  free(y);
}

int32_t countRun(void) {
  static _Atomic int32_t runs;
  return ++runs;
}

static void *callRepeatedly(void *unused) {
  for (int i = 0; i < 5; ++i) {
    int32_t runs = 0;
    BraidTensor output = {&runs, BRAID_I32, 0, NULL, NULL};
    EXPECT(braid_runs(NULL, &output, NULL) == BRAID_OK && runs == 1);
    project(NULL, i % 2);
  }
  return unused;
}

static void testConcurrentFirstCalls(void) {
  pthread_t callers[CALLERS];
  for (int i = 0; i < CALLERS; ++i)
    EXPECT(pthread_create(&callers[i], NULL, callRepeatedly, NULL) == 0);
  for (int i = 0; i < CALLERS; ++i)
    pthread_join(callers[i], NULL);
}

static void testCallersScratch(void) {
  int64_t sizes[2];
  BraidTensor found = {.sizes = sizes};
  BraidContext context = {.threads = 3};
  BraidTensor shapeOnly = input;
  shapeOnly.data = NULL;
  EXPECT(braid_project_sizes(&shapeOnly, &found, &context.scratchBytes,
                             &context) == BRAID_OK);
  EXPECT(found.type == BRAID_F32 && found.rank == 2 && sizes[0] == ROWS &&
         sizes[1] == COLUMNS);

  char *memory = calloc(context.scratchBytes + 2, 1);
  context.scratch = memory + 1;
  project(&context, 0);
  EXPECT(memory[0] == 0 && memory[context.scratchBytes + 1] == 0);

  found.data = malloc(sizeof(float) * ROWS * COLUMNS);
  context.scratchBytes = 1;
  EXPECT(braid_project(&input, &found, &context) == BRAID_INVALID_ARGUMENT);
  EXPECT(strstr(context.message, "the scratch has 1 bytes"));
  free(found.data);
  free(memory);
}

static void runBackwards(void *pool, int32_t workers,
                         void (*task)(void *, int32_t), void *data) {
  *(int32_t *)pool = workers;
  while (workers--)
    task(data, workers);
}

static void testHostsPool(void) {
  int32_t workers = 0;
  BraidContext context = {
      .threads = 2, .runOnPool = runBackwards, .pool = &workers};
  fesetround(FE_UPWARD);
  project(&context, 0);
  EXPECT(workers == 2 && fegetround() == FE_UPWARD);
  fesetround(FE_TONEAREST);
}

static void testOutputOverInputAndFailedAssertion(void) {
  static float values[LENGTH];
  for (int i = 0; i < LENGTH; ++i)
    values[i] = (float)i;
  BraidTensor both = {values, BRAID_F32, 1, (int64_t[]){LENGTH}, NULL};
  BraidContext context = {.threads = 2};

  values[7] = -1;
  EXPECT(braid_reverse(&both, &both, &context) == BRAID_CHECK_FAILED);
  EXPECT(strstr(context.message, "a negative element"));
  values[7] = 7;
  EXPECT(braid_reverse(&both, &both, &context) == BRAID_OK);
  EXPECT(context.message[0] == '\0');
  for (int i = 0; i < LENGTH; ++i)
    EXPECT(values[i] == (float)(LENGTH - 1 - i));
}

static void expectRefusal(BraidTensor in, int64_t rows, BraidContext context,
                          const char *cause) {
  static float y[ROWS][COLUMNS];
  BraidTensor out = {y, BRAID_F32, 2, (int64_t[]){rows, COLUMNS}, NULL};
  EXPECT(braid_project(&in, &out, &context) == BRAID_INVALID_ARGUMENT);
  EXPECT(strstr(context.message, cause));
  EXPECT(y[1][0] == 0);
}

static void testRefusals(void) {
  BraidContext plain = {0};
  expectRefusal(input, ROWS - 1, plain,
                "dimension 0 of output 0 is 500, expected 501");
  expectRefusal((BraidTensor){x, BRAID_F64, 2, xSizes, NULL}, ROWS, plain,
                "input 0 has type f64 and rank 2, expected type f32");
  expectRefusal((BraidTensor){x, BRAID_F32, 2, ySizes, NULL}, ROWS, plain,
                "dimension 1 of input 0 is 96, expected 64");
  expectRefusal((BraidTensor){NULL, BRAID_F32, 2, xSizes, NULL}, ROWS, plain,
                "input 0 has no data");
  expectRefusal((BraidTensor){x, BRAID_F32, 2, (int64_t[]){-1, DEPTH}, NULL},
                ROWS, plain, "input 0 has a negative size");
  expectRefusal(
      (BraidTensor){x, BRAID_F32, 2, (int64_t[]){INT64_MAX, DEPTH}, NULL}, ROWS,
      plain, "more elements than can be addressed");
  expectRefusal(input, ROWS, (BraidContext){.threads = 1000000},
                "the thread count");
  expectRefusal(input, ROWS, (BraidContext){.reserved = {x}}, "reserved");
}

/// The bytes of both dense copies together would wrap around to zero.
static void testHugeBroadcasts(void) {
  int8_t element = 3, sum = 0;
  int64_t size = 5, stride = 0;
  BraidTensor one = {&element, BRAID_I8, 1, &size, &stride},
              both[] = {one, one};
  BraidTensor output = {&sum, BRAID_I8, 0, NULL, NULL};
  EXPECT(braid_firsts(both, &output, NULL) == BRAID_OK && sum == 6);
  size = INT64_MAX;
  EXPECT(braid_firsts(both, &output, NULL) == BRAID_OUT_OF_MEMORY);
}

int main(void) {
  for (int m = 0; m < ROWS; ++m)
    x[m][m % DEPTH] = (float)m;
  EXPECT(braid_project_abi == BRAID_ABI_VERSION);
  testConcurrentFirstCalls();
  testCallersScratch();
  testHostsPool();
  testOutputOverInputAndFailedAssertion();
  testRefusals();
  testHugeBroadcasts();
}
