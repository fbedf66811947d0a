//===- Program.h - The stored form of compiled code -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CAPI_PROGRAM_H
#define BRAID_LIB_CAPI_PROGRAM_H

#include "braid/Execution/CodeGen.h"
#include "braid/Transforms/Bufferize/Recipes.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace braid::capi {

/// A view of what is needed to load one function.
struct Program {
  /// The JSON that `braidDescribeProgram` gives.
  llvm::StringRef description;
  llvm::StringRef entry;
  std::vector<llvm::StringRef> objects;
  std::vector<GlobalData> globals;
  /// For each weight, its index in `globals`, or -1 if no code reads it.
  std::vector<int64_t> weights;
  /// The globals that are made from weights, by their index.
  std::vector<std::pair<size_t, Recipe>> derived;
};

std::string writeProgram(const Program &program);

/// The result refers to `bytes`. Fails if any of them is not as it was written.
llvm::Expected<Program> readProgram(llvm::StringRef bytes);

} // namespace braid::capi

#endif // BRAID_LIB_CAPI_PROGRAM_H
