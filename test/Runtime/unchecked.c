//===- unchecked.c - Calls a tiny kernel on plain pointers ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: braid-compile %S/Inputs/tiny.mlir --threads 1 -o libtiny.so \
// RUN:   --header tiny.h
// RUN: %cc -std=c99 -Wall -Wextra -Werror -I. %s ./libtiny.so -o unchecked
// RUN: ./unchecked | FileCheck %s

#include "tiny.h"

#include <stdio.h>

int main(void) {
  float a[3][2] = {{1, 2}, {3, 4}, {5, 6}}, b[2][2] = {{1, 10}, {100, 1000}};
  float c[4][2] = {[3] = {-1, -1}};
  braid_tiny_unchecked()(a, b, c);
  // CHECK: 201 2010 605 6050 -1
  printf("%g %g %g %g %g\n", c[0][0], c[0][1], c[2][0], c[2][1], c[3][0]);

  // CHECK: asserting: none
  printf("asserting: %s\n", braid_asserting_unchecked() ? "some" : "none");

  int32_t x = 7, y = 0;
  BraidTensor input = {&x, BRAID_I32, 0, NULL, NULL}, output = input;
  output.data = &y;
  BraidStatus status = braid_named_unchecked(&input, &output, NULL);
  // CHECK: status 0, result 7
  printf("status %d, result %d\n", status, y);
}
