// Prints the embedding of one sentence, whose tokens are the arguments. The
// library and its header come from "Shipping to C" in docs/recipes.md.

#include "libembed.h"

#include <stdio.h>
#include <stdlib.h>

enum { kLongest = 512, kWidth = 384 };

int main(int argc, char **argv) {
  int64_t ids[kLongest], mask[kLongest], length = argc - 1;
  if (length < 1 || length > kLongest) {
    fprintf(stderr, "usage: embed TOKEN..., with at most %d\n", kLongest);
    return 1;
  }
  for (int i = 0; i < length; ++i) {
    ids[i] = atoll(argv[i + 1]);
    mask[i] = 1;
  }

  float embedding[kWidth];
  int64_t tokenSizes[] = {1, length}, embeddingSizes[] = {1, kWidth};
  BraidTensor inputs[] = {{ids, BRAID_I64, 2, tokenSizes, NULL},
                          {mask, BRAID_I64, 2, tokenSizes, NULL}};
  BraidTensor output = {embedding, BRAID_F32, 2, embeddingSizes, NULL};
  BraidContext context = {0};
  if (braid_forward(inputs, &output, &context) != BRAID_OK) {
    fprintf(stderr, "%s\n", context.message);
    return 1;
  }
  for (int i = 0; i < kWidth; ++i)
    printf("%g\n", embedding[i]);
  return 0;
}
