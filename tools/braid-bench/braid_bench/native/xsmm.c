//===- xsmm.c - LIBXSMM 1 or 2 as a peer ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include <libxsmm.h>

/// Fills `call` with the generated kernel of c = a b, then its arguments, which
/// hold until the next call. LIBXSMM's matrices are column-major, so it
/// multiplies b by a.
void prepare(int m, int n, int k, float *a, float *b, float *c, void **call) {
#if LIBXSMM_VERSION_MAJOR >= 2
  static libxsmm_gemm_param operands;
  libxsmm_datatype f32 = LIBXSMM_DATATYPE_F32;
  operands.a.primary = b, operands.b.primary = a, operands.c.primary = c;
  call[0] = (void *)libxsmm_dispatch_gemm(
      libxsmm_create_gemm_shape(n, m, k, n, k, n, f32, f32, f32, f32),
      LIBXSMM_GEMM_FLAG_BETA_0, LIBXSMM_GEMM_PREFETCH_NONE);
  call[1] = &operands;
#else
  const float beta = 0;
  const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
  call[0] = (void *)libxsmm_smmdispatch(n, m, k, NULL, NULL, NULL, NULL, &beta,
                                        NULL, &prefetch);
  call[1] = b, call[2] = a, call[3] = c;
#endif
}
