//===- eigen.cc - Eigen as a peer -----------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include <Eigen/Core>

using Matrix =
    Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// `sizes` holds M, N, K and the number of threads.
extern "C" void multiply(const int *sizes, const float *a, const float *b,
                         float *c) {
  int m = sizes[0], n = sizes[1], k = sizes[2];
  Eigen::setNbThreads(sizes[3]);
  Eigen::Map<Matrix>(c, m, n).noalias() =
      Eigen::Map<const Matrix>(a, m, k) * Eigen::Map<const Matrix>(b, k, n);
}
