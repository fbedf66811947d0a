//===- Runtime.h - What generated code calls --------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The runtime needs only the C library, so that it can be linked into any
// compiled library. A call's state lives in a thread-local frame, and a failure
// unwinds straight to the entry, which frees what the call held. Generated code
// therefore carries no context and checks no status.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_RUNTIME_H
#define BRAID_RUNTIME_RUNTIME_H

#include "braid/Runtime/Abi.h"

#include <cstddef>
#include <cstdint>

namespace braid::runtime {

/// The alignment of every buffer that the runtime hands out: a cache line.
constexpr int64_t kAlignment = 64;

/// No allocation of this size can succeed, and a few such sizes can be added.
constexpr int64_t kMaxBytes = int64_t{1} << 56;

constexpr int32_t kMaxThreads = 4096;

/// The version of what this header declares. An object that was compiled for
/// another one reports that when it is called.
constexpr int64_t kVersion = 1;

/// A signature is a table of integers: the fields below, then for each input
/// and each output its type, its rank, the input whose contents it starts with
/// (or kNone), and its sizes (kNone where dynamic). In place of that input, an
/// input has a bit for each dimension in which it may be cut from a larger
/// array.
enum SignatureField : uint8_t {
  kRuntimeVersion,
  kNumInputs,
  kNumOutputs,
  /// Whether the results' sizes are known only once the function has run.
  kSizesNeedData,
  kNumSignatureFields
};
constexpr int64_t kNone = -1;

constexpr int64_t getElementBytes(int32_t type) {
  switch (type) {
  case BRAID_F64:
  case BRAID_I64:
    return 8;
  case BRAID_F32:
  case BRAID_I32:
    return 4;
  case BRAID_F16:
  case BRAID_BF16:
  case BRAID_I16:
    return 2;
  default:
    return 1;
  }
}

/// The type's name in MLIR.
const char *getTypeName(int32_t type);

/// The cores that this process may use, by its affinity mask and its cgroups.
int getAvailableCores();

/// The cores' worth of time allowed by the cgroups that the file `membership`
/// lists, in the hierarchies below `root` and those that the file `mounts`
/// lists. Zero means no limit.
int getCgroupCores(const char *membership, const char *root,
                   const char *mounts = "/proc/self/mountinfo");

/// Allocates memory that `free` releases, on huge pages if it is large.
void *allocateAligned(size_t bytes);

/// How the items of one work op are handed out.
enum Order : uint8_t { kAnyOrder, kSerial, kHeaviestFirst };

using Routine = void();
using WorkFunction = void(const int64_t *arguments, int64_t item,
                          void *scratch);

/// What a profile is told of a work op that has run, or of a whole call.
struct Event {
  /// Nanoseconds on the monotonic clock.
  int64_t begin, end;
  /// What the compiler noted of the work op; null for a call.
  const char *site = nullptr;
  const int64_t *arguments = nullptr;
  int64_t items = 0;
  /// The threads that the call may use, and those that the op had.
  int32_t threads = 0, workers = 0;
  /// Whether it is work on constants, which only the first call does.
  bool isOnce = false;
};

extern "C" {

/// The two entry points of a function. `measure` makes the same calls to the
/// runtime as `body` but touches no tensor. `initialize` may be null; it runs
/// while `*initialized` is zero.
int32_t braidRtCall(const BraidTensor *inputs, const BraidTensor *outputs,
                    BraidContext *context, const int64_t *signature,
                    Routine *body, Routine *measure, Routine *initialize,
                    int64_t *initialized);
int32_t braidRtSizes(const BraidTensor *inputs, BraidTensor *outputs,
                     size_t *scratchBytes, BraidContext *context,
                     const int64_t *signature, Routine *body, Routine *measure,
                     Routine *initialize, int64_t *initialized);

/// An input's elements, dense and row-major.
void *braidRtInput(int64_t input);
int64_t braidRtInputSize(int64_t input, int64_t dimension);
/// The size of the dense array that the input is read as a corner of.
int64_t braidRtInputPitch(int64_t input, int64_t dimension);
/// Where to write an output of `bytes`, dense and row-major.
void *braidRtOutput(int64_t output, int64_t bytes);
/// Reports a dynamic size of an output.
void braidRtOutputSize(int64_t output, int64_t dimension, int64_t size);

void *braidRtAllocate(int64_t bytes);
void braidRtFree(void *pointer);
/// Asks for huge pages under memory that has not been touched yet.
void braidRtPreferHugePages(void *pointer, int64_t bytes);

/// Runs `function` on each item, giving each worker `scratchBytes` of its own.
void braidRtRunWork(WorkFunction *function, const int64_t *arguments,
                    int64_t items, int64_t scratchBytes, int64_t order);
/// The same, with the text by which a profile knows this call site.
void braidRtRunWorkAt(WorkFunction *function, const int64_t *arguments,
                      int64_t items, int64_t scratchBytes, int64_t order,
                      const char *site);
/// Counts the memory that braidRtRunWork would take.
void braidRtReserveWork(int64_t items, int64_t scratchBytes, int64_t order);

/// Ends the call with BRAID_CHECK_FAILED. The message holds `lhs` and `rhs`
/// if `compared` is not zero.
[[noreturn]] void braidRtFail(const char *message, int64_t compared,
                              int64_t lhs, int64_t rhs);

/// Ends the call with BRAID_CHECK_FAILED. Each `{}` in the message stands for
/// the next of the four values.
[[noreturn]] void braidRtFailWith(const char *message, int64_t first,
                                  int64_t second, int64_t third,
                                  int64_t fourth);

/// Ends the call with BRAID_CHECK_FAILED if this thread's stack is nearly full.
void braidRtCheckStack(const char *message);

/// LLVM calls these, which libgcc lacks before version 13. The bf16 result
/// travels in the low bits of a floating-point register.
// NOLINTBEGIN
float __truncsfbf2(float value);
float __truncdfbf2(double value);
// NOLINTEND
}

} // namespace braid::runtime

struct BraidProfile {
  void (*record)(BraidProfile *self, const braid::runtime::Event &event);
};

#endif // BRAID_RUNTIME_RUNTIME_H
