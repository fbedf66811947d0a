//===- Inputs.h - The arrays that a function is run on ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_BRAID_RUN_INPUTS_H
#define BRAID_TOOLS_BRAID_RUN_INPUTS_H

#include "braid/Execution/Array.h"

#include <vector>

namespace braid {

/// Reads one .npy file for each parameter. A scalar may be a number instead.
llvm::Expected<std::vector<Array>>
readInputs(llvm::ArrayRef<Parameter> parameters,
           llvm::ArrayRef<std::string> files);

/// Draws seeded values. `sizes` gives each dynamic size in order, or one for
/// all of them.
llvm::Expected<std::vector<Array>>
drawInputs(llvm::ArrayRef<Parameter> parameters, llvm::ArrayRef<int64_t> sizes,
           uint64_t seed);

} // namespace braid

#endif // BRAID_TOOLS_BRAID_RUN_INPUTS_H
