//===- GemmKernel.h - A micro kernel of your own ----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_GEMMKERNEL_H
#define BRAID_RUNTIME_GEMMKERNEL_H

// NOLINTBEGIN: this is C.

#include <stdint.h>

/// The type of a function that `#braid.call` names. For i < m and j < n, it
/// sets
///
///   c[i * cRow + j] = (accumulate ? c[i * cRow + j] : 0) + the sum over
///       r < batch and p < k of  a[r * aBatch + i * aRow + p * aStep] *
///                               b[r * bBatch + p * bStep + j]
///
/// and returns 0. Or it leaves `c` alone and returns anything else, and Braid's
/// own kernel takes this block.
///
/// Sizes are at least 1, and strides count elements. `c` overlaps neither `a`
/// nor `b`, and holds garbage unless `accumulate` is set. Nothing outside the
/// three blocks may be touched. Several threads call the function at once.
///
/// This type never changes; a later ABI would get a provider of its own.
typedef int32_t BraidGemmKernel(int64_t m, int64_t n, int64_t k, int64_t batch,
                                const float *a, int64_t aRow, int64_t aStep,
                                int64_t aBatch, const float *b, int64_t bStep,
                                int64_t bBatch, float *c, int64_t cRow,
                                int32_t accumulate);

// NOLINTEND

#endif // BRAID_RUNTIME_GEMMKERNEL_H
