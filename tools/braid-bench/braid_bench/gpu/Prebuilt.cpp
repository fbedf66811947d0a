//===- Prebuilt.cpp - Braid's C API over libraries that are compiled ------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Linked into the Python package in place of the compiler, for a machine
// without MLIR. $BRAID_GRAPHS/TARGET holds, for each source NAME.mlir, its
// description NAME.json and its library NAME.so. A program is the path NAME.
//
//===----------------------------------------------------------------------===//

#include "braid/CAPI/Braid.h"

#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <string>

/// Its library stays loaded, as the GPU may still be running its kernels.
struct BraidKernel {
  BraidFunction *function;
  BraidSizesFunction *sizes;
};

static BraidBytes toBytes(const std::string &text) {
  return {strdup(text.c_str()), text.size()};
}

static std::string toString(const void *data, size_t size) {
  return {static_cast<const char *>(data), size};
}

/// Empty if there is no such file.
static std::string readFile(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

static BraidBytes succeed(const std::string &text, BraidBytes *messages) {
  *messages = toBytes("");
  return toBytes(text);
}

static BraidBytes fail(const std::string &cause, BraidBytes *messages) {
  *messages = toBytes(cause);
  return {};
}

const char *braidGetVersion() { return "prebuilt"; }

void braidFree(BraidBytes bytes) { free(bytes.data); }

BraidBytes braidDescribeTarget(const char *target, BraidBytes *messages) {
  return succeed(target, messages);
}

BraidBytes braidCompile(const void *source, size_t size,
                        const BraidOptions *options, BraidBytes *messages) {
  // No library has weights bound. The names count from 0.
  const char *folder = getenv("BRAID_GRAPHS");
  for (int number = 0; folder && !options->numWeights; ++number) {
    std::string name = std::string(folder) + "/" + options->target + "/" +
                       std::to_string(number);
    std::string kept = readFile(name + ".mlir");
    if (kept.empty())
      break;
    if (kept == toString(source, size))
      return succeed(name, messages);
  }
  return fail("the bundle has no library for this graph", messages);
}

BraidBytes braidCompileLibrary(const void *, size_t, const BraidOptions *,
                               BraidBytes *messages) {
  return fail("the bundle cannot export", messages);
}

int32_t braidWriteLibrary(const void *, size_t, const void *const *, int32_t,
                          const char *, const char *, BraidBytes *messages) {
  return !fail("the bundle cannot export", messages).data;
}

BraidBytes braidDescribeProgram(const void *program, size_t size,
                                BraidBytes *messages) {
  std::string path = toString(program, size) + ".json", text = readFile(path);
  return text.empty() ? fail("cannot read " + path, messages)
                      : succeed(text, messages);
}

BraidKernel *braidLoad(const void *program, size_t size, const void *const *,
                       int32_t, BraidBytes *messages) {
  void *library = dlopen((toString(program, size) + ".so").c_str(), RTLD_NOW);
  void *function = library ? dlsym(library, "braid_forward") : nullptr;
  void *sizes = function ? dlsym(library, "braid_forward_sizes") : nullptr;
  *messages = toBytes(sizes ? "" : dlerror());
  if (!sizes)
    return nullptr;
  return new BraidKernel{reinterpret_cast<BraidFunction *>(function),
                         reinterpret_cast<BraidSizesFunction *>(sizes)};
}

BraidFunction *braidGetFunction(const BraidKernel *kernel) {
  return kernel->function;
}

BraidSizesFunction *braidGetSizesFunction(const BraidKernel *kernel) {
  return kernel->sizes;
}

void braidUnload(BraidKernel *kernel) { delete kernel; }

// A GPU's kernels record no profile.
BraidProfile *braidCreateProfile() { return nullptr; }
BraidBytes braidWriteProfile(const BraidProfile *, int32_t) { return {}; }
void braidDestroyProfile(BraidProfile *) {}
