//===- Library.cpp - Compiled code for other programs to load -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Library.h"

#include "braid/Execution/Config.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace braid {

static void writeParameters(StringRef kind, ArrayRef<Parameter> parameters,
                            ArrayRef<std::string> names, raw_ostream &os) {
  for (auto [index, parameter] : enumerate(parameters)) {
    os << "/// " << kind << "[" << index << "]: " << parameter.str();
    if (index < names.size()) {
      os << ", \"";
      printEscapedString(names[index], os);
      os << "\"";
    }
    if (parameter.initialInput)
      os << ", inputs[" << *parameter.initialInput << "] once updated";
    os << "\n";
  }
}

Expected<std::string> findHeaderPath(StringRef library) {
  SmallString<128> path(library);
  sys::path::replace_extension(path, "h");
  auto old = MemoryBuffer::getFile(path);
  if (old && !(*old)->getBuffer().starts_with(kHeaderBanner))
    return createStringError("'" + path + "' exists and is not Braid's");
  return std::string(path);
}

void writeHeader(ArrayRef<EntryPoint> entries, raw_ostream &os,
                 ArrayRef<std::string> inputNames) {
  os << kHeaderBanner << "\n\n"
     << kAbiDeclarations << "\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n";
  for (const EntryPoint &entry : entries) {
    writeParameters("inputs", entry.signature.inputs, inputNames, os);
    writeParameters("outputs", entry.signature.outputs, {}, os);
    os << "BraidFunction " << entry.name << ";\nBraidSizesFunction "
       << getSizesName(entry.name) << ";\nextern const int32_t "
       << getAbiName(entry.name) << ";\n";
    std::string unchecked = getUncheckedName(entry.name);
    if (entry.signature.needsNoDescriptors() &&
        none_of(entries,
                [&](const EntryPoint &x) { return x.name == unchecked; })) {
      SmallVector<StringRef> types(entry.signature.inputs.size(),
                                   "const void *");
      types.append(entry.signature.outputs.size(), "void *");
      os << "void (*" << unchecked << "(void))(" << join(types, ", ") << ");\n";
    }
    os << "\n";
  }
  os << "#ifdef __cplusplus\n}\n#endif\n";
}

Error linkSharedLibrary(ArrayRef<StringRef> inputs, StringRef runtime,
                        StringRef command, raw_ostream &os,
                        ArrayRef<Link> links, StringRef triple) {
  BumpPtrAllocator allocator;
  StringSaver saver(allocator);
  SmallVector<const char *> words;
  cl::TokenizeGNUCommandLine(command.trim().empty() ? kLinkCommand : command,
                             saver, words);
  if (command.trim().empty() && !sys::fs::can_execute(words.front()))
    words = {"cc"};
  StringRef compiler = words.front();
  ErrorOr<std::string> program = sys::findProgramByName(compiler);
  if (!program)
    return createStringError("cannot find the C compiler '" + compiler +
                             "' to link with; install one, or name it by --cc");
  if (!sys::fs::exists(runtime))
    return createStringError("cannot find the runtime at '" + runtime + "'");
  SmallString<128> library;
  if (std::error_code code =
          sys::fs::createTemporaryFile("braid", "so", library))
    return createStringError("cannot create a temporary file: " +
                             code.message());
  FileRemover remover(library);
  SmallVector<StringRef> arguments(words.begin(), words.end());
  if (command.trim().empty() && !triple.empty())
    arguments.push_back(saver.save("--target=" + triple));
  arguments.append({"-shared", "-o", library});
  append_range(arguments, inputs);
  for (const Link &link : links) {
    if (link.kind != Link::Kind::Bitcode)
      arguments.push_back(link.path);
    // Unlike -Wl, this leaves a comma in the name alone.
    if (link.kind == Link::Kind::SharedLibrary)
      arguments.append({"-Xlinker", "-rpath", "-Xlinker",
                        sys::path::parent_path(link.path)});
  }
  // Two libraries may each bring a micro kernel of the same name.
  if (!links.empty())
    arguments.push_back("-Wl,-Bsymbolic-functions");
  arguments.append({runtime, "-pthread", "-ldl", "-lm"});
  if (sys::ExecuteAndWait(*program, arguments))
    return createStringError("linking with '" + compiler + "' failed");
  auto contents = MemoryBuffer::getFile(library, /*IsText=*/false,
                                        /*RequiresNullTerminator=*/false);
  if (!contents)
    return createFileError(library, contents.getError());
  os << (*contents)->getBuffer();
  return Error::success();
}

} // namespace braid
