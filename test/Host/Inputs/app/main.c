//===- main.c - Calls a compiled kernel -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "model.h"

#include <stdio.h>

int main(void) {
  float x[] = {1, 2, 3, 4}, y[4];
  int64_t sizes[] = {2, 2};
  BraidTensor input = {x, BRAID_F32, 2, sizes, NULL};
  BraidTensor output = {y, BRAID_F32, 2, sizes, NULL};
  BraidContext context = {0};
  if (braid_square(&input, &output, &context) != BRAID_OK) {
    fprintf(stderr, "%s\n", context.message);
    return 1;
  }
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
}
