//===- Abi.h - The C types of a compiled function's interface -----*- C -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// braid-compile copies what follows into each header that it writes.
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_ABI_H
#define BRAID_RUNTIME_ABI_H

#include <stddef.h>
#include <stdint.h>

// NOLINTBEGIN: this is C.

/// Rises only if a caller that was built against this header would break. Each
/// compiled function `f` exports the version that it follows as `f_abi`.
#define BRAID_ABI_VERSION 1

typedef enum BraidStatus {
  BRAID_OK = 0,
  /// A descriptor or the context does not fit the function.
  BRAID_INVALID_ARGUMENT = 1,
  /// Sizes disagree, or an assertion in the source does not hold.
  BRAID_CHECK_FAILED = 2,
  BRAID_OUT_OF_MEMORY = 3,
  /// There is no driver or no fitting GPU, or the driver reports an error.
  BRAID_GPU_ERROR = 4,
  /// This CPU lacks instructions that the code was compiled with.
  BRAID_UNSUPPORTED_CPU = 5
} BraidStatus;

/// Integers have no sign, `index` is BRAID_I64, and BRAID_I1 takes a byte.
typedef enum BraidType {
  BRAID_F32 = 1,
  BRAID_F64 = 2,
  BRAID_F16 = 3,
  BRAID_BF16 = 4,
  BRAID_I1 = 5,
  BRAID_I8 = 6,
  BRAID_I16 = 7,
  BRAID_I32 = 8,
  BRAID_I64 = 9
} BraidType;

/// A strided array. A scalar has rank 0.
typedef struct BraidTensor {
  /// The element at index (0, ..., 0), at any alignment.
  void *data;
  /// A BraidType.
  int32_t type;
  int32_t rank;
  int64_t *sizes;
  /// In elements, of any sign. Null means dense and row-major.
  const int64_t *strides;
} BraidTensor;

/// Calls `task(data, worker)` once for each `worker` below `workers`, on any
/// threads and in any order, and returns when all those calls have.
typedef void BraidPoolFunction(void *pool, int32_t workers,
                               void (*task)(void *data, int32_t worker),
                               void *data);

/// The size of a status record, which is aligned to 8 bytes.
#define BRAID_GPU_STATUS_BYTES 64

/// Records the time of each kernel; see braid/CAPI/Braid.h.
typedef struct BraidProfile BraidProfile;

/// The resources of one call. All zeros is a valid context.
typedef struct BraidContext {
  /// Zero means every core that the affinity mask and the cgroup allow, up to
  /// OpenMP's own setting. A call takes fewer if no more can be created.
  int32_t threads;
  /// Memory for intermediates. If null, the library keeps a block of its own.
  void *scratch;
  size_t scratchBytes;
  /// A CUstream or cudaStream_t. Code for a CPU ignores it.
  void *stream;
  /// The host's thread pool. If null, GNU OpenMP runs the workers.
  BraidPoolFunction *runOnPool;
  void *pool;
  /// Device memory in which a call on a GPU records a check that fails on its
  /// data. If null, a call that has such checks waits for them.
  void *gpuStatus;
  /// Set by a call on a GPU, for braidReadGpuStatus.
  const void *gpuProgram;
  /// If not null, a call on a CPU adds its kernels to this.
  BraidProfile *profile;
  /// For later releases; must be null.
  void *reserved[1];
  /// Receives the cause of a status other than BRAID_OK.
  char message[512];
} BraidContext;

/// Computes `outputs` from `inputs` and returns a BraidStatus.
typedef int32_t BraidFunction(const BraidTensor *inputs,
                              const BraidTensor *outputs,
                              BraidContext *context);

/// Sets the type, rank and sizes of each of `outputs` and the bytes of scratch
/// that a call with these inputs needs. Either destination may be null.
typedef int32_t BraidSizesFunction(const BraidTensor *inputs,
                                   BraidTensor *outputs, size_t *scratchBytes,
                                   BraidContext *context);

/// Waits for the context's stream, and returns the BraidStatus that its last
/// call, or a replay of it, has left in `gpuStatus`. Only a library for a GPU
/// defines this.
#ifdef __cplusplus
extern "C"
#endif
    int32_t braidReadGpuStatus(BraidContext *context);

// NOLINTEND

#endif // BRAID_RUNTIME_ABI_H
