//===- Links.cpp - Code that the user links in ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Links.h"

#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/Module.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Transforms/IPO/Internalize.h"

using namespace llvm;
using namespace braid;

Expected<Link> Link::open(StringRef path) {
  SmallString<128> absolute(path);
  file_magic magic;
  if (std::error_code code = identify_magic(path, magic))
    return createFileError(path, code);
  if (std::error_code code = sys::fs::make_absolute(absolute))
    return createFileError(path, code);
  switch (magic) {
  case file_magic::elf_relocatable:
    return Link{Kind::Object, std::string(absolute)};
  case file_magic::elf_shared_object:
    return Link{Kind::SharedLibrary, std::string(absolute)};
  case file_magic::bitcode:
    return Link{Kind::Bitcode, std::string(absolute)};
  default:
    return createStringError(
        "'" + path + "' is not an object, a shared library or LLVM bitcode");
  }
}

static Error linkOne(Module &module, const std::string &path) {
  auto contents = MemoryBuffer::getFile(path);
  if (!contents)
    return errorCodeToError(contents.getError());
  Expected<std::unique_ptr<Module>> code =
      parseBitcodeFile(**contents, module.getContext());
  if (!code)
    return code.takeError();
  const Triple &triple = (*code)->getTargetTriple();
  if (triple.getArch() != module.getTargetTriple().getArch())
    return createStringError("it is for " + triple.getArchName() + ", not " +
                             module.getTargetTriple().getArchName());
  for (Function &function : **code)
    if (Function *wanted = module.getFunction(function.getName());
        wanted && !function.isDeclaration() && !function.hasLocalLinkage() &&
        wanted->getFunctionType() != function.getFunctionType())
      return createStringError("'" + function.getName() +
                               "' has other parameters than it is called with");

  // Unless it has a handler, LLVM ends the process on an error.
  std::string problem;
  module.getContext().setDiagnosticHandlerCallBack(
      [](const DiagnosticInfo *info, void *text) {
        raw_string_ostream os(*static_cast<std::string *>(text));
        DiagnosticPrinterRawOStream printer(os);
        if (info->getSeverity() == DS_Error)
          info->print(printer);
      },
      &problem);
  bool failed = Linker::linkModules(
      module, std::move(*code), Linker::LinkOnlyNeeded,
      [](Module &linked, const StringSet<> &added) {
        internalizeModule(linked, [&](const GlobalValue &value) {
          return !added.contains(value.getName());
        });
      });
  module.getContext().setDiagnosticHandlerCallBack(nullptr);
  return failed ? createStringError(problem) : Error::success();
}

Error braid::linkBitcode(Module &module, ArrayRef<Link> links) {
  for (const Link &link : links)
    if (link.kind == Link::Kind::Bitcode)
      if (Error error = linkOne(module, link.path))
        return createFileError(link.path, std::move(error));
  return Error::success();
}
