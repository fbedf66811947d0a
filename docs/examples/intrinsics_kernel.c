// A micro kernel in AVX2 intrinsics, as an object, a library and bitcode.
//
// REQUIRES: avx2
// DEFINE: %{cc} = %cc -O2 -mavx2 -mfma -fPIC -I%braid_source/include %s
// DEFINE: %{run} = braid-run %S/attention.mlir --provider=call:my_gemm --check
// RUN: %{cc} -c -o %t.o && %{run} --link %t.o | FileCheck %s
// RUN: %{cc} -shared -o %t.so && %{run} --link %t.so | FileCheck %s
// RUN: %if clang %{ %{cc} -c -emit-llvm -o %t.bc && %{run} --link %t.bc %}
// CHECK: check passed

#include "braid/Runtime/GemmKernel.h"

#include <immintrin.h>

enum { kRows = 4, kVectors = 2, kLanes = 8 };

BraidGemmKernel my_gemm;

int32_t my_gemm(int64_t m, int64_t n, int64_t k, int64_t batch, const float *a,
                int64_t aRow, int64_t aStep, int64_t aBatch, const float *b,
                int64_t bStep, int64_t bBatch, float *c, int64_t cRow,
                int32_t accumulate) {
  if (m % kRows || n % (kVectors * kLanes) || batch > 1)
    return 1; // Braid's own kernel takes this block.
  for (int64_t j = 0; j < n; j += kVectors * kLanes) {
    for (int64_t i = 0; i < m; i += kRows) {
      __m256 sums[kRows][kVectors];
      float *out = c + i * cRow + j;
      for (int r = 0; r < kRows; ++r)
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = accumulate ? _mm256_loadu_ps(out + r * cRow + v * kLanes)
                                  : _mm256_setzero_ps();
      for (int64_t p = 0; p < k; ++p)
        for (int r = 0; r < kRows; ++r)
          for (int v = 0; v < kVectors; ++v)
            sums[r][v] = _mm256_fmadd_ps(
                _mm256_set1_ps(a[(i + r) * aRow + p * aStep]),
                _mm256_loadu_ps(b + p * bStep + j + v * kLanes), sums[r][v]);
      for (int r = 0; r < kRows; ++r)
        for (int v = 0; v < kVectors; ++v)
          _mm256_storeu_ps(out + r * cRow + v * kLanes, sums[r][v]);
    }
  }
  return 0;
}
