//===- Braid.cpp - Compiling and loading kernels from C -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/CAPI/Braid.h"

#include "Compile.h"
#include "Derived.h"
#include "Export.h"
#include "Program.h"
#include "braid/Execution/Config.h"
#include "braid/Execution/Jit.h"
#include "braid/Execution/Profile.h"

using namespace braid;
using namespace braid::capi;
using llvm::StringRef;

static BraidBytes toBytes(std::optional<StringRef> text) {
  char *data =
      text ? static_cast<char *>(calloc(text->size() + 1, 1)) : nullptr;
  if (!data)
    return {};
  llvm::copy(*text, data);
  return {data, text->size()};
}

static StringRef toString(const void *data, size_t size) {
  return data ? StringRef(static_cast<const char *>(data), size) : "";
}

namespace {
/// Hands what was printed to the caller when it ends.
class Messages {
public:
  explicit Messages(BraidBytes *destination) : destination(destination) {}
  ~Messages() {
    if (destination)
      *destination = toBytes(text);
  }

  /// Prints `error`, and says whether there was one.
  bool report(llvm::Error error) {
    if (!error)
      return false;
    os << "error: " << llvm::toString(std::move(error)) << "\n";
    return true;
  }

  std::string text;
  llvm::raw_string_ostream os{text};

private:
  BraidBytes *destination;
};
} // namespace

struct BraidKernel {
  SharedArrays derived;
  std::unique_ptr<Executable> executable;
};

const char *braidGetVersion() { return kVersion; }

void braidFree(BraidBytes bytes) { free(bytes.data); }

BraidBytes braidDescribeTarget(const char *target, BraidBytes *messages) {
  Messages log(messages);
  return toBytes(describeTarget(target ? target : "host", log.os));
}

BraidBytes braidCompile(const void *source, size_t size,
                        const BraidOptions *options, BraidBytes *messages) {
  Messages log(messages);
  return toBytes(compileProgram(toString(source, size),
                                options ? *options : BraidOptions{},
                                /*forLibrary=*/false, log.os));
}

BraidBytes braidCompileLibrary(const void *source, size_t size,
                               const BraidOptions *options,
                               BraidBytes *messages) {
  Messages log(messages);
  return toBytes(compileProgram(toString(source, size),
                                options ? *options : BraidOptions{},
                                /*forLibrary=*/true, log.os));
}

BraidBytes braidDescribeProgram(const void *bytes, size_t size,
                                BraidBytes *messages) {
  Messages log(messages);
  Program program;
  if (log.report(readProgram(toString(bytes, size)).moveInto(program)))
    return {};
  return toBytes(program.description);
}

static llvm::Error attachWeights(Program &program, const void *const *weights,
                                 int32_t count) {
  if (static_cast<size_t>(count) != program.weights.size() ||
      (count && !weights))
    return llvm::createStringError("the program takes %zu weights, not %d",
                                   program.weights.size(), weights ? count : 0);
  for (auto [weight, index] : llvm::enumerate(program.weights)) {
    if (index < 0)
      continue;
    if (!weights[weight])
      return llvm::createStringError("weight %zu has no data", weight);
    GlobalData &global = program.globals[index];
    global.pattern = {static_cast<const char *>(weights[weight]), global.bytes};
  }
  return llvm::Error::success();
}

BraidKernel *braidLoad(const void *bytes, size_t size,
                       const void *const *weights, int32_t numWeights,
                       BraidBytes *messages) {
  Messages log(messages);
  Program program;
  auto kernel = std::make_unique<BraidKernel>();
  if (log.report(readProgram(toString(bytes, size)).moveInto(program)) ||
      log.report(attachWeights(program, weights, numWeights)) ||
      log.report(shareDerived(program, weights).moveInto(kernel->derived)) ||
      log.report(
          Executable::load(program.objects, program.globals, program.entry)
              .moveInto(kernel->executable)))
    return nullptr;
  return kernel.release();
}

int32_t braidWriteLibrary(const void *bytes, size_t size,
                          const void *const *weights, int32_t numWeights,
                          const char *path, const char *runtimeFolder,
                          BraidBytes *messages) {
  Messages log(messages);
  Program program;
  return log.report(readProgram(toString(bytes, size)).moveInto(program)) ||
         log.report(attachWeights(program, weights, numWeights)) ||
         log.report(writeLibrary(program, path, runtimeFolder));
}

BraidFunction *braidGetFunction(const BraidKernel *kernel) {
  return kernel->executable->getFunction();
}

BraidSizesFunction *braidGetSizesFunction(const BraidKernel *kernel) {
  return kernel->executable->getSizesFunction();
}

void braidUnload(BraidKernel *kernel) { delete kernel; }

BraidProfile *braidCreateProfile() { return new Profile(); }

BraidBytes braidWriteProfile(const BraidProfile *opaque, int32_t format) {
  const auto &profile = static_cast<const Profile &>(*opaque);
  std::string text;
  llvm::raw_string_ostream os(text);
  if (format == BRAID_PROFILE_TABLE)
    profile.printTable(os);
  else if (format == BRAID_PROFILE_JSON)
    os << llvm::json::Value(profile.summarize());
  else if (format == BRAID_PROFILE_TRACE)
    profile.writeTrace(os);
  else
    return {};
  return toBytes(text);
}

void braidDestroyProfile(BraidProfile *profile) {
  delete static_cast<Profile *>(profile);
}
