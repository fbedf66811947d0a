//===- Export.cpp - From a program to a shared library --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Export.h"

#include "braid/Execution/Image.h"
#include "braid/Execution/Library.h"
#include "braid/Execution/OutputFile.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;

Error braid::capi::writeLibrary(const Program &program, StringRef path,
                                StringRef runtimeFolder) {
  json::Value parsed = cantFail(json::parse(program.description));
  json::Object &description = *parsed.getAsObject();
  json::Object *library = description.getObject("library");
  if (!library)
    return createStringError("the program was not compiled for a library");
  auto getText = [&](StringRef key) {
    return library->getString(key).value_or("").str();
  };
  std::string declarations = getText("header");
  Triple triple(getText("triple"));
  bool isForeign =
      triple.getArch() != Triple(sys::getProcessTriple()).getArch();
  SmallString<128> runtime(runtimeFolder);
  sys::path::append(runtime, isForeign ? triple.getArchName() : "",
                    "libBraidRuntime.a");

  std::string headerPath;
  if (Error error = findHeaderPath(path).moveInto(headerPath))
    return error;
  if (OutputFile::isStream(path) || headerPath == path)
    return createStringError("'" + path +
                             "' cannot be a library; name a file such as "
                             "model.so");
  std::unique_ptr<OutputFile> output, header;
  if (Error error = OutputFile::open(path).moveInto(output))
    return error;
  if (Error error = OutputFile::open(headerPath).moveInto(header))
    return error;

  library->erase("header");
  description["weights"] = json::Array();
  std::string text = formatv("{0}", parsed);
  if (Error error =
          writeImage({program.objects, program.globals, program.entry, text,
                      runtime, isForeign ? StringRef(triple.str()) : "",
                      library->getBoolean("runs_here").value_or(false)},
                     output->getDescriptor()))
    return createFileError(path, std::move(error));
  header->os() << declarations;
  if (Error error = header->commit())
    return error;
  return output->commit();
}
