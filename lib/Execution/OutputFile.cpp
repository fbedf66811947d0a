//===- OutputFile.cpp - Files that appear whole or not at all -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/OutputFile.h"

#include "llvm/ADT/SmallString.h"

using namespace llvm;

namespace braid {

Error OutputFile::describe(std::error_code code) const {
  if (!code)
    return Error::success();
  return createStringError("cannot write '" + path + "': " + code.message());
}

bool OutputFile::isStream(StringRef path) {
  return path == "-" ||
         (sys::fs::exists(path) && !sys::fs::is_regular_file(path));
}

Expected<std::unique_ptr<OutputFile>> OutputFile::open(StringRef path) {
  auto file = std::make_unique<OutputFile>();
  file->path = path;
  std::error_code code;
  if (isStream(path)) {
    file->stream.emplace(path, code);
  } else {
    // A link keeps pointing to the file.
    SmallString<128> real;
    if (sys::fs::is_symlink_file(path) && !sys::fs::real_path(path, real))
      file->path = real.str();
    code = errorToErrorCode(sys::fs::TempFile::create(file->path + ".%%%%%%")
                                .moveInto(file->temporary));
    if (!code)
      file->stream.emplace(file->temporary->FD, /*shouldClose=*/false);
  }
  if (code)
    return file->describe(code);
  return file;
}

OutputFile::~OutputFile() {
  consumeError(finish());
  if (temporary)
    consumeError(temporary->discard());
}

Error OutputFile::finish() {
  if (!stream)
    return Error::success();
  stream->flush();
  std::error_code code = stream->error();
  stream->clear_error();
  stream.reset();
  return describe(code);
}

Error OutputFile::commit() {
  if (Error error = finish())
    return error;
  if (!temporary)
    return Error::success();
  std::error_code code = errorToErrorCode(temporary->keep(path));
  temporary.reset();
  return describe(code);
}

} // namespace braid
