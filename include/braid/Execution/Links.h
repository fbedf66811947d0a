//===- Links.h - Code that the user links in --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_LINKS_H
#define BRAID_EXECUTION_LINKS_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace llvm {
class Module;
} // namespace llvm

namespace braid {

/// A file that defines functions which a module calls, such as a micro kernel.
struct Link {
  enum class Kind : uint8_t { Object, SharedLibrary, Bitcode };

  /// Tells the kind from the file's contents.
  static llvm::Expected<Link> open(llvm::StringRef path);

  Kind kind = Kind::Object;
  /// Absolute, so that a library is found from any folder.
  std::string path;
};

/// Moves into `module` what it needs of the bitcode among `links`.
llvm::Error linkBitcode(llvm::Module &module, llvm::ArrayRef<Link> links);

} // namespace braid

#endif // BRAID_EXECUTION_LINKS_H
