//===- Export.h - From a program to a shared library ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CAPI_EXPORT_H
#define BRAID_LIB_CAPI_EXPORT_H

#include "Program.h"

namespace braid::capi {

/// `program` has its weights attached. See `braidWriteLibrary`.
llvm::Error writeLibrary(const Program &program, llvm::StringRef path,
                         llvm::StringRef runtimeFolder);

} // namespace braid::capi

#endif // BRAID_LIB_CAPI_EXPORT_H
