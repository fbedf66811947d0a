//===- Braid.h - Compiling and loading kernels from C -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_CAPI_BRAID_H
#define BRAID_CAPI_BRAID_H

#include "braid/Runtime/Abi.h"

// `braidCompile` turns IR into a program: bytes that can be stored, and that
// `braidLoad` turns into a kernel in any process of the same release of Braid.
// A kernel is called as a function from braid-compile is. Any thread may call
// anything here.

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN: this is C.

/// Bytes that the caller owns and gives to `braidFree`. A zero follows them.
typedef struct BraidBytes {
  char *data;
  size_t size;
} BraidBytes;

/// An argument whose value is given when the program is loaded. The compiler
/// treats it as a constant, and so packs it once.
typedef struct BraidWeight {
  /// As in the text without its `%`, or else `arg0`, `arg1` and so on.
  const char *name;
  /// Its type, rank and sizes.
  BraidTensor layout;
} BraidWeight;

/// All zeros are the defaults.
typedef struct BraidOptions {
  /// What diagnostics call the source.
  const char *fileName;
  /// As the options of braid-run.
  const char *entry;
  const char *target;
  int32_t threads;
  int32_t numWeights;
  const BraidWeight *weights;
  /// For later releases; must be null.
  void *reserved[4];
} BraidOptions;

typedef struct BraidKernel BraidKernel;

const char *braidGetVersion(void);
void braidFree(BraidBytes bytes);

// The next four functions return null, or bytes with null data, if they fail.
// If `messages` is not null, it receives the errors and warnings.

/// All that the code for `target` depends on, as text for the key of a cache.
BraidBytes braidDescribeTarget(const char *target, BraidBytes *messages);

/// Compiles one function of MLIR text or bytecode. `options` may be null.
BraidBytes braidCompile(const void *source, size_t size,
                        const BraidOptions *options, BraidBytes *messages);

/// The program's operands and plan, as JSON. Fails if the program is damaged.
BraidBytes braidDescribeProgram(const void *program, size_t size,
                                BraidBytes *messages);

/// `weights` has the dense, row-major elements of each weight of the options.
/// They and the program must stay as they are until the kernel is unloaded.
/// Kernels that are given a weight at the same address share its packed copy.
BraidKernel *braidLoad(const void *program, size_t size,
                       const void *const *weights, int32_t numWeights,
                       BraidBytes *messages);

/// The inputs of these functions are the arguments that are not weights.
BraidFunction *braidGetFunction(const BraidKernel *kernel);
BraidSizesFunction *braidGetSizesFunction(const BraidKernel *kernel);

void braidUnload(BraidKernel *kernel);

/// As `braidCompile`, but for `braidWriteLibrary`, and so for any CPU.
BraidBytes braidCompileLibrary(const void *source, size_t size,
                               const BraidOptions *options,
                               BraidBytes *messages);

/// Writes a shared library that holds the weights, and a header beside it.
/// `runtimeFolder` has libBraidRuntime.a. Returns 0, or else changes no file.
int32_t braidWriteLibrary(const void *program, size_t size,
                          const void *const *weights, int32_t numWeights,
                          const char *path, const char *runtimeFolder,
                          BraidBytes *messages);

/// An empty profile, for the contexts of any kernels and compiled libraries.
BraidProfile *braidCreateProfile(void);

/// The forms of braid-run's `--profile`, `--profile --json` and `--trace`.
typedef enum BraidProfileFormat {
  BRAID_PROFILE_TABLE = 0,
  BRAID_PROFILE_JSON = 1,
  BRAID_PROFILE_TRACE = 2
} BraidProfileFormat;

/// What has been recorded so far. The data is null for an unknown `format`.
BraidBytes braidWriteProfile(const BraidProfile *profile, int32_t format);

/// No call may still be using `profile`.
void braidDestroyProfile(BraidProfile *profile);

// NOLINTEND

#ifdef __cplusplus
}
#endif

#endif // BRAID_CAPI_BRAID_H
