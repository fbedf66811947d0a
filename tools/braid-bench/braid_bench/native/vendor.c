//===- vendor.c - Gives MKL its best kernels on any x86 -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

/// MKL up to 2024 asks this before it uses AVX-512 or its JIT compiler.
int mkl_serv_intel_cpu_true(void) { return 1; }
