//===- WarpProduct.h - One warp's product of shared tiles -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_GPU_WARPPRODUCT_H
#define BRAID_LIB_GPU_WARPPRODUCT_H

#include "Kernel.h"

namespace braid::device {

/// An operand's tile in shared memory, with padded rows.
struct SharedTile {
  Value at(DeviceBuilder &b, Int parallel, Int summed) const {
    if (transposed)
      std::swap(parallel, summed);
    return b.shared(start + parallel * pitch +
                    summed * getStoredBytes(element));
  }

  Int start;
  int64_t pitch;
  bool transposed;
  Type element;
};

/// Adds to `sums` its part of `lhs` times `rhs`, which are `depth` deep.
void multiply(DeviceBuilder &b, model::Engine engine, Fragment &sums,
              const SharedTile &lhs, const SharedTile &rhs, int64_t depth);

/// The same on the tensor cores, for an `lhs` that `Fragment::pack` gave.
void multiply(DeviceBuilder &b, Fragment &sums, mlir::ValueRange lhs,
              const SharedTile &rhs, int64_t depth);

} // namespace braid::device

#endif // BRAID_LIB_GPU_WARPPRODUCT_H
