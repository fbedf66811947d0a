//===- Layout.h - Strided arrays and their dense copies ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_CPU_LAYOUT_H
#define BRAID_LIB_RUNTIME_CPU_LAYOUT_H

#include "braid/Runtime/Abi.h"

#include <cstdint>

namespace braid::runtime {

/// The bytes of a dense copy, or -1 if that number overflows.
int64_t getDenseBytes(const BraidTensor &tensor);

/// Whether generated code can use `tensor` where it lies: it is dense,
/// row-major and aligned for one element.
bool isDense(const BraidTensor &tensor);

/// A size of the dense array that `tensor` is a corner of, and that is larger
/// only in `cutDims`; kNone if there is no such array.
int64_t getPitch(const BraidTensor &tensor, int64_t cutDims, int64_t dimension);

/// Whether the address ranges that the two arrays span meet.
bool overlap(const BraidTensor &lhs, const BraidTensor &rhs);

void copyToDense(const BraidTensor &source, void *dense);
void copyFromDense(void *dense, const BraidTensor &target);

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_CPU_LAYOUT_H
