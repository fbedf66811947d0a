//===- capi.c - Compiles, loads and calls from C --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// RUN: %braid_build/test/CAPI/braid-capi-test | FileCheck %s

#include "braid/CAPI/Braid.h"

#include <stdio.h>
#include <string.h>

static const char source[] =
    "func.func @scale(%x: tensor<2xf32>, %w: tensor<2xf32>) -> tensor<2xf32> {"
    "  %y = arith.mulf %x, %w : tensor<2xf32>"
    "  return %y : tensor<2xf32>"
    "}";

static void report(const void *result, const BraidBytes *messages) {
  printf("%s: %s\n", result ? "passed" : "failed", messages->data);
  braidFree(*messages);
}

int main(void) {
  BraidBytes messages;
  int64_t size = 2;
  BraidWeight weight = {"w", {NULL, BRAID_F32, 1, &size, NULL}};
  BraidOptions options = {
      .fileName = "scale.mlir", .numWeights = 1, .weights = &weight};

  // CHECK: failed: scale.mlir:1:{{[0-9]+}}: error:
  report(braidCompile(source, 100, &options, &messages).data, &messages);
  // CHECK: failed: error: unknown target 'z80'
  report(braidDescribeTarget("z80", &messages).data, &messages);

  // CHECK: "inputs":[{"name":"x",{{.*}}"weights":[{"name":"w",
  BraidBytes program = braidCompile(source, strlen(source), &options, NULL);
  BraidBytes text = braidDescribeProgram(program.data, program.size, NULL);
  puts(text.data);
  braidFree(text);

  // CHECK: failed: error: the program takes 1 weights, not 0
  report(braidLoad(program.data, program.size, NULL, 0, &messages), &messages);
  // CHECK: failed: error: the program is damaged
  report(braidLoad(program.data, program.size / 2, NULL, 0, &messages),
         &messages);

  // CHECK: status 0: 3 8
  // CHECK: status 0: 5 12
  const float weights[2][2] = {{3, 4}, {5, 6}};
  for (int i = 0; i < 2; ++i) {
    const void *data = weights[i];
    BraidKernel *kernel = braidLoad(program.data, program.size, &data, 1, NULL);
    float x[] = {1, 2}, y[2];
    BraidTensor input = {x, BRAID_F32, 1, &size, NULL};
    BraidTensor output = {y, BRAID_F32, 1, &size, NULL};
    int status = braidGetFunction(kernel)(&input, &output, NULL);
    printf("status %d: %g %g\n", status, y[0], y[1]);
    braidUnload(kernel);
  }
  braidFree(program);
}
