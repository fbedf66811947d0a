//===- Compile.h - From source to a program ---------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CAPI_COMPILE_H
#define BRAID_LIB_CAPI_COMPILE_H

#include "braid/CAPI/Braid.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/raw_ostream.h"

#include <optional>
#include <string>

namespace braid::capi {

// Each prints its errors to `messages`, and gives nothing if there was one.

std::optional<std::string> describeTarget(llvm::StringRef target,
                                          llvm::raw_ostream &messages);

/// Only a program for a library may be for another machine.
std::optional<std::string> compileProgram(llvm::StringRef source,
                                          const BraidOptions &options,
                                          bool forLibrary,
                                          llvm::raw_ostream &messages);

} // namespace braid::capi

#endif // BRAID_LIB_CAPI_COMPILE_H
