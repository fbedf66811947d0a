//===- braid-compile.cpp - Compiles a module ahead of time ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../common/Common.h"

#include "../common/Progress.h"
#include "braid/Conversion/Passes.h"
#include "braid/Execution/CodeGen.h"
#include "braid/Execution/Library.h"
#include "braid/Execution/OutputFile.h"
#include "braid/Execution/Source.h"
#include "braid/Target/Target.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir;
using namespace braid;
namespace cl = llvm::cl;

namespace {
enum class Emit : uint8_t { Shared, Object, Assembly, Ptx };

struct Options : CommonOptions {
  cl::opt<std::string> output{"o", cl::Required, cl::value_desc("OUT"),
                              cl::desc("The file to write"), shown};
  cl::opt<Emit> emit{
      "emit", cl::desc("What to write"), cl::init(Emit::Shared), shown,
      cl::values(
          clEnumValN(Emit::Shared, "shared", "A shared library (default)"),
          clEnumValN(Emit::Object, "object",
                     "An object, to link with libBraidRuntime.a"),
          clEnumValN(Emit::Assembly, "asm", "Assembly"),
          clEnumValN(Emit::Ptx, "ptx", "The kernels of a GPU"))};
  cl::opt<std::string> header{
      "header", cl::value_desc("FILE"), shown,
      cl::desc("Where to write the C header (default: OUT, ending in .h)")};
  cl::opt<std::string> entry{
      "entry", cl::value_desc("NAME"), shown,
      cl::desc("The function to compile (default: every public one)")};
  cl::opt<std::string> prefix{
      "prefix", cl::value_desc("TEXT"), cl::init("braid_"), shown,
      cl::desc("What the C names start with (default: braid_)")};
  cl::opt<bool> seedWeights{
      "seed-weights", cl::desc("Give seeded values to elided weights"), shown};
  cl::opt<std::string> compiler{
      "cc", cl::value_desc("COMMAND"), shown,
      cl::desc("The C compiler that links a shared library")};
  cl::opt<std::string> runtime{
      "runtime", cl::value_desc("FILE"), shown,
      cl::desc("The libBraidRuntime.a to link, if not this build's")};
};
} // namespace

static FailureOr<SmallVector<EntryPoint, 1>>
findEntries(ModuleOp module, const Options &options) {
  auto isEntry = [](func::FuncOp f) { return f.isPublic() && !f.isExternal(); };
  auto functions = module.getOps<func::FuncOp>();
  if ((!options.entry.empty() || llvm::none_of(functions, isEntry)) &&
      failed(selectEntry(module, options.entry)))
    return failure();
  SmallVector<EntryPoint, 1> entries;
  for (func::FuncOp function : llvm::make_filter_range(functions, isEntry)) {
    FailureOr<Signature> signature = getSignature(function);
    if (failed(signature))
      return failure();
    entries.push_back(
        {getEntryName(options.prefix, function.getName()), *signature});
  }
  return entries;
}

static LogicalResult emitShared(ModuleOp module, const Options &options,
                                const char *argv0, llvm::raw_ostream &os) {
  auto machine = createTargetMachine(module);
  if (failed(machine))
    return failure();
  const llvm::Triple &triple = (*machine)->getTargetTriple();
  bool isForeign =
      triple.getArch() != llvm::Triple(llvm::sys::getProcessTriple()).getArch();

  SmallString<128> runtime(options.runtime), object;
  if (runtime.empty()) {
    std::string self = llvm::sys::fs::getMainExecutable(
        argv0, reinterpret_cast<void *>(&report));
    runtime = llvm::sys::path::parent_path(llvm::sys::path::parent_path(self));
    llvm::sys::path::append(runtime, "lib",
                            isForeign ? triple.getArchName() : "",
                            "libBraidRuntime.a");
    if (isForeign && !llvm::sys::fs::exists(runtime))
      return reject("this Braid has no runtime for " + triple.getArchName() +
                    ", so a shared library needs that architecture's --cc and "
                    "--runtime; --emit=object and --emit=asm do not");
  }
  if (std::error_code code =
          llvm::sys::fs::createTemporaryFile("braid", "o", object))
    return reject("cannot create a temporary file: " + code.message());
  llvm::FileRemover remover(object);
  std::unique_ptr<OutputFile> file;
  if (failed(report(OutputFile::open(object).moveInto(file))) ||
      failed(emitCode(module, llvm::CodeGenFileType::ObjectFile, file->os(),
                      options.links)) ||
      failed(report(file->commit())))
    return failure();
  return report(linkSharedLibrary({object}, runtime, options.compiler, os,
                                  options.links,
                                  isForeign ? triple.str() : ""));
}

/// Empty if no header is wanted.
static FailureOr<std::string> getHeaderPath(const Options &options) {
  if (options.header.getNumOccurrences() || options.emit == Emit::Ptx ||
      OutputFile::isStream(options.output))
    return std::string(options.header);
  llvm::Expected<std::string> path = findHeaderPath(options.output);
  if (!path)
    return reject(toString(path.takeError()) + "; name another --header");
  return *path;
}

static LogicalResult compile(const Options &options, const char *argv0) {
  FailureOr<std::string> headerPath = getHeaderPath(options);
  if (failed(headerPath))
    return failure();
  if (*headerPath == options.output ||
      llvm::sys::fs::equivalent(options.file, options.output) ||
      llvm::sys::fs::equivalent(options.file, *headerPath))
    return reject("the source, the output and the header must be three files");
  for (const Link &link : options.links) {
    if (llvm::sys::fs::equivalent(link.path, options.output))
      return reject("the output '" + options.output + "' is also linked in");
    if (link.kind != Link::Kind::Bitcode && options.emit != Emit::Shared)
      return reject("only bitcode can become part of an object or of assembly; "
                    "give '" +
                    link.path + "' to your linker");
  }
  std::unique_ptr<OutputFile> output, header;
  if (failed(report(OutputFile::open(options.output).moveInto(output))) ||
      (!headerPath->empty() &&
       failed(report(OutputFile::open(*headerPath).moveInto(header)))))
    return failure();

  Progress progress("compiling");
  Session session;
  OwningOpRef<ModuleOp> module = loadModule(options.file, session.getContext());
  if (!module)
    return failure();
  if (options.seedWeights)
    seedWeights(*module, /*seed=*/0, /*includeSplats=*/false);
  auto entries = findEntries(*module, options);
  if (failed(entries) || failed(options.lower(*module, options.prefix)))
    return failure();

  if (options.emit == Emit::Ptx) {
    std::optional<StringRef> ptx = getPtx(*module);
    if (!ptx)
      return reject("--emit=ptx needs a GPU as --target, such as sm_90a");
    output->os() << *ptx;
  } else if (options.emit == Emit::Shared) {
    if (failed(emitShared(*module, options, argv0, output->os())))
      return failure();
  } else if (options.emit == Emit::Object && !output->os().supportsSeeking()) {
    llvm::buffer_ostream seekable(output->os());
    if (failed(emitCode(*module, llvm::CodeGenFileType::ObjectFile, seekable,
                        options.links)))
      return failure();
  } else if (failed(emitCode(*module,
                             options.emit == Emit::Object
                                 ? llvm::CodeGenFileType::ObjectFile
                                 : llvm::CodeGenFileType::AssemblyFile,
                             output->os(), options.links))) {
    return failure();
  }
  if (failed(report(output->finish())))
    return failure();
  if (header) {
    writeHeader(*entries, header->os());
    if (failed(report(header->commit())))
      return failure();
  }
  return report(output->commit());
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  return failed(options.parse(
             argc, argv,
             "Compiles linalg IR to a library with a C header\n")) ||
         failed(compile(options, argv[0]));
}
