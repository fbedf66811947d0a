//===- Derived.h - Memory that loaded programs share ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CAPI_DERIVED_H
#define BRAID_LIB_CAPI_DERIVED_H

#include "Program.h"
#include "braid/Execution/Array.h"

#include <memory>

namespace braid::capi {

using SharedArrays = std::vector<std::shared_ptr<Array>>;

/// Places each global that `program` makes from `weights` where the loaded
/// programs that make the same have it. The result keeps that memory alive.
llvm::Expected<SharedArrays> shareDerived(Program &program,
                                          const void *const *weights);

} // namespace braid::capi

#endif // BRAID_LIB_CAPI_DERIVED_H
