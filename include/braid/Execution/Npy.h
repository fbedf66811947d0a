//===- Npy.h - NumPy's .npy files -------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_NPY_H
#define BRAID_EXECUTION_NPY_H

#include "braid/Execution/Array.h"
#include "llvm/Support/raw_ostream.h"

namespace braid {

/// Decodes a file of any version, byte order and element order, if its type and
/// shape fit `expected`. NumPy has no bf16, so a file of f32 is rounded.
llvm::Expected<Array> parseNpy(llvm::StringRef file, const Parameter &expected);

/// Writes bf16 as f32.
void writeNpy(const Array &array, llvm::raw_ostream &os);

} // namespace braid

#endif // BRAID_EXECUTION_NPY_H
