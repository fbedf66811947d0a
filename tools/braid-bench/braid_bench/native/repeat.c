//===- repeat.c - Calls a contender many times ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A small product takes less time than a call from Python.

#include <stdint.h>

/// A function of fewer pointers ignores the others, on x86-64 and on AArch64.
typedef void Function(void *, void *, void *, void *);

void repeat(int64_t count, Function *function, void *a, void *b, void *c,
            void *d) {
  while (count--)
    function(a, b, c, d);
}

typedef void Sgemm(int, int, int, int, int, int, float, const float *, int,
                   const float *, int, float, float *, int);

/// From cblas.h.
enum { kRowMajor = 101, kNoTranspose = 111, kTranspose = 112 };

void repeat_sgemm(int64_t count, Sgemm *sgemm, int m, int n, int k,
                  int transposeA, int transposeB, const float *a,
                  const float *b, float *c) {
  while (count--)
    sgemm(kRowMajor, transposeA ? kTranspose : kNoTranspose,
          transposeB ? kTranspose : kNoTranspose, m, n, k, 1, a,
          transposeA ? m : k, b, transposeB ? k : n, 0, c, n);
}
