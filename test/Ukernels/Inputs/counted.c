// The ABI's definition as a kernel, which counts its calls.

#include "braid/Runtime/GemmKernel.h"

#include <stdatomic.h>

atomic_long taken, declined;

BraidGemmKernel counted;

int32_t counted(int64_t m, int64_t n, int64_t k, int64_t batch, const float *a,
                int64_t aRow, int64_t aStep, int64_t aBatch, const float *b,
                int64_t bStep, int64_t bBatch, float *c, int64_t cRow,
                int32_t accumulate) {
  if (m < 1 || n < 1 || k < 1 || batch < 1)
    __builtin_trap();
  // Every third block goes back to Braid.
  if ((taken + declined) % 3 == 2)
    return ++declined, 1;
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      float sum = accumulate ? c[i * cRow + j] : 0;
      for (int64_t r = 0; r < batch; ++r)
        for (int64_t p = 0; p < k; ++p)
          sum += a[r * aBatch + i * aRow + p * aStep] *
                 b[r * bBatch + p * bStep + j];
      c[i * cRow + j] = sum;
    }
  }
  return ++taken, 0;
}
