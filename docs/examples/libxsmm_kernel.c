// LIBXSMM 1.17 as the micro kernel.
//
// REQUIRES: libxsmm, avx2
// RUN: %cc -O2 -shared -fPIC -I%braid_source/include %s -o %t.so \
// RUN:     -lxsmm -lxsmmnoblas -lm -pthread
// RUN: env LIBXSMM_VERBOSE=2 braid-run %S/attention.mlir --check \
// RUN:     --provider=call:xsmm_gemm --link %t.so 2>&1 | FileCheck %s
// CHECK-DAG: check passed
// CHECK-DAG: {{/SP +TRY +JIT}}

#include "braid/Runtime/GemmKernel.h"

#include <libxsmm.h>

BraidGemmKernel xsmm_gemm;

int32_t xsmm_gemm(int64_t m, int64_t n, int64_t k, int64_t batch,
                  const float *a, int64_t aRow, int64_t aStep, int64_t aBatch,
                  const float *b, int64_t bStep, int64_t bBatch, float *c,
                  int64_t cRow, int32_t accumulate) {
  // Its kernels address each block with 32 bits.
  const int64_t reach = INT32_MAX / sizeof(float);
  if (aStep != 1 || aRow < k || bStep < n || cRow < n || m * aRow > reach ||
      k * bStep > reach || m * cRow > reach)
    return 1;
  // Its matrices are column-major, so it multiplies b by a.
  const libxsmm_blasint lda = bStep, ldb = aRow, ldc = cRow;
  const float beta = accumulate;
  const int none = LIBXSMM_GEMM_PREFETCH_NONE;
  libxsmm_smmfunction first =
      libxsmm_smmdispatch(n, m, k, &lda, &ldb, &ldc, NULL, &beta, NULL, &none);
  libxsmm_smmfunction later =
      libxsmm_smmdispatch(n, m, k, &lda, &ldb, &ldc, NULL, NULL, NULL, &none);
  if (!first || !later)
    return 1;
  for (int64_t r = 0; r < batch; ++r)
    (r ? later : first)(b + r * bBatch, a + r * aBatch, c);
  return 0;
}
