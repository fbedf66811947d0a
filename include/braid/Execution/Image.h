//===- Image.h - A shared library that holds its packed weights -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_IMAGE_H
#define BRAID_EXECUTION_IMAGE_H

#include "braid/Execution/CodeGen.h"

namespace braid {

/// The symbol of the JSON with which Python calls a library.
constexpr llvm::StringLiteral kDescriptionName = "braidDescription";

struct Image {
  llvm::ArrayRef<llvm::StringRef> objects;
  llvm::ArrayRef<GlobalData> globals;
  llvm::StringRef entry, description;
  /// The archive to link, and the triple if it is not this machine's.
  llvm::StringRef runtime, triple;
  /// Whether the work on constants is done now. If not, the first call does it.
  bool runsHere;
};

/// Links `image` into the empty, regular file `descriptor`. Its globals are a
/// part of the file, which the dynamic loader maps. They never pass through
/// the linker, and this process holds few of their pages at a time.
llvm::Error writeImage(const Image &image, int descriptor);

} // namespace braid

#endif // BRAID_EXECUTION_IMAGE_H
