//===- Library.h - Compiled code for other programs to load -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_LIBRARY_H
#define BRAID_EXECUTION_LIBRARY_H

#include "braid/Conversion/Signature.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

namespace braid {

struct EntryPoint {
  std::string name;
  Signature signature;
};

/// Writes a C header that declares `entries` and needs no other of Braid's.
void writeHeader(llvm::ArrayRef<EntryPoint> entries, llvm::raw_ostream &os);

/// Links `object` and the runtime's archive into a shared library, with the C
/// compiler `command` or else this build's, and writes that to `os`.
llvm::Error linkSharedLibrary(llvm::StringRef object, llvm::StringRef runtime,
                              llvm::StringRef command, llvm::raw_ostream &os);

} // namespace braid

#endif // BRAID_EXECUTION_LIBRARY_H
