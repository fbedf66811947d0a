//===- Bytes.h - Products of four bytes in a word ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A product of 8-bit integers is kept as one of words that each hold four steps
// of the sum. To the planner and the tiler that is a product of 32 bits.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_ANALYSIS_BYTES_H
#define BRAID_ANALYSIS_BYTES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace braid {

constexpr int64_t kBytesInWord = 4;

/// Whether the bytes of each operand are unsigned.
using ByteSigns = std::array<bool, 2>;

/// Byte `number` of an i32, or of each in a vector, widened again.
mlir::Value buildByte(mlir::ImplicitLocOpBuilder &b, mlir::Value word,
                      int64_t number, bool isUnsigned);

/// `sum` plus the products of the four bytes of `lhs` with those of `rhs`.
mlir::Value buildByteProducts(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs,
                              mlir::Value rhs, mlir::Value sum,
                              ByteSigns signs);

/// The signs, if that is the body of `op`, or if it is a micro kernel on i32.
std::optional<ByteSigns> getByteSigns(mlir::Operation *op);

} // namespace braid

#endif // BRAID_ANALYSIS_BYTES_H
