//===- deployment.c - Two compiled libraries in one program ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Both sources name their function, its helper and its weights alike.
// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: sed s/WEIGHT/2.0/ %S/Inputs/layer.mlir > two.mlir
// RUN: sed s/WEIGHT/3.0/ %S/Inputs/layer.mlir > three.mlir

// RUN: braid-compile two.mlir --prefix two_ -o libtwo.so --header two.h
// RUN: braid-compile three.mlir --prefix three_ -o libthree.so --header three.h
// RUN: %cc -std=c11 -Wall -Wextra -Werror -I. %s -L. -ltwo -lthree -pthread \
// RUN:   -Wl,-rpath,%t -o shared
// RUN: ./shared | FileCheck %s

// RUN: braid-compile two.mlir --prefix two_ --emit=object -o two.o
// RUN: braid-compile three.mlir --prefix three_ --emit=object -o three.o
// DEFINE: %{link} = %cc -I. %s two.o three.o %braid_libs/libBraidRuntime.a \
// DEFINE:   -pthread -ldl -lm -o objects
// RUN: %{link}
// RUN: ./objects | FileCheck %s
// CHECK: two: right
// CHECK: three: right

// No CPU of today has all the instructions of these.
// RUN: braid-compile three.mlir --prefix three_ --emit=object -o three.o \
// RUN:   --target %if x86_64 %{ bdver2 %} %else %{ fujitsu-monaka %}
// RUN: %{link}
// RUN: ./objects | FileCheck %s --check-prefix=REFUSED
// REFUSED: two: right
// REFUSED: three: code for '{{.*}}' cannot run on this CPU

// An emulated CPU stops at any instruction that it lacks.
// RUN: %if x86_64 && qemu %{ \
// RUN:   braid-compile two.mlir --prefix two_ --emit=object -o two.o \
// RUN:     --target haswell && \
// RUN:   braid-compile three.mlir --prefix three_ --emit=object -o three.o \
// RUN:     --target skylake-avx512 && %{link} && \
// RUN:   qemu-x86_64 -cpu Haswell objects > haswell && \
// RUN:   qemu-x86_64 -cpu Nehalem objects > nehalem && \
// RUN:   cat haswell nehalem | FileCheck %s --check-prefix=OLD %}
// OLD: two: right
// OLD: three: code for 'skylake-avx512' {{.*}} which lacks avx512f
// OLD: two: code for 'haswell' {{.*}} which lacks avx
// OLD: three: code for 'skylake-avx512' {{.*}} which lacks avx

#include "three.h"
#include "two.h"

#include <pthread.h>
#include <stdio.h>

enum { ROWS = 201, DEPTH = 32, CALLERS = 6 };

typedef struct Caller {
  BraidFunction *function;
  BraidSizesFunction *sizes;
  float weight;
  const char *verdict;
  BraidContext context;
  pthread_t thread;
  float x[ROWS][DEPTH], y[ROWS][DEPTH];
} Caller;

static const char *call(Caller *caller) {
  int64_t sizes[] = {ROWS, DEPTH};
  BraidTensor x = {caller->x, BRAID_F32, 2, sizes, NULL};
  BraidTensor y = {caller->y, BRAID_F32, 2, sizes, NULL};
  int32_t status = caller->function(&x, &y, &caller->context);
  if (status != caller->sizes(&x, NULL, NULL, NULL))
    return "the statuses differ";
  if (status == BRAID_UNSUPPORTED_CPU)
    return caller->context.message;
  for (int m = 0; m < ROWS; ++m)
    for (int n = 0; n < DEPTH; ++n)
      if (caller->y[m][n] != caller->weight * caller->x[m][0])
        return "wrong";
  return "right";
}

static void *callRepeatedly(void *opaque) {
  Caller *caller = opaque;
  for (int round = 0; round < 5; ++round) {
    for (int m = 0; m < ROWS; ++m)
      caller->x[m][0] += caller->weight + (float)m;
    caller->verdict = call(caller);
    if (caller->verdict[0] != 'r')
      break;
  }
  return NULL;
}

int main(void) {
  static Caller callers[CALLERS];
  for (int i = 0; i < CALLERS; ++i) {
    Caller *caller = &callers[i];
    caller->function = i % 2 ? three_forward : two_forward;
    caller->sizes = i % 2 ? three_forward_sizes : two_forward_sizes;
    caller->weight = (float)(2 + i % 2);
    caller->x[0][0] = (float)i;
    pthread_create(&caller->thread, NULL, callRepeatedly, caller);
  }
  for (int i = 0; i < CALLERS; ++i)
    pthread_join(callers[i].thread, NULL);
  for (int i = 2; i < CALLERS; ++i)
    if (callers[i].verdict[0] != callers[i % 2].verdict[0])
      return 1;
  printf("two: %s\nthree: %s\n", callers[0].verdict, callers[1].verdict);
}
