//===- OutputFile.h - Files that appear whole or not at all -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_OUTPUTFILE_H
#define BRAID_EXECUTION_OUTPUTFILE_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <memory>
#include <optional>

namespace braid {

/// Writes beside the destination, which changes only on `commit`. A device, a
/// pipe or `-` for stdout is written directly.
class OutputFile {
public:
  static llvm::Expected<std::unique_ptr<OutputFile>> open(llvm::StringRef path);
  ~OutputFile();

  /// Whether `path` is one of those that are written directly.
  static bool isStream(llvm::StringRef path);

  llvm::raw_fd_ostream &os() { return *stream; }
  /// Of a file that is not written directly, until `commit`.
  int getDescriptor() const { return temporary ? temporary->FD : -1; }

  /// Reports a failure to write. Call it on all files before committing any.
  llvm::Error finish();
  llvm::Error commit();

private:
  llvm::Error describe(std::error_code code) const;

  std::string path;
  std::optional<llvm::sys::fs::TempFile> temporary;
  std::optional<llvm::raw_fd_ostream> stream;
};

} // namespace braid

#endif // BRAID_EXECUTION_OUTPUTFILE_H
