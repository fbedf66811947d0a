//===- Gpu.h - What GPU code calls on the host ------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_GPU_H
#define BRAID_RUNTIME_GPU_H

// The host side of a function for a GPU is compiled as for a CPU, but its
// buffers are device memory: in a call that began at braidRtGpuCall,
// braidRtInput, braidRtOutput and braidRtAllocate hand out device addresses.
// They are dense and aligned to kGpuAlignment. Everything is queued on the
// context's stream.

#include "braid/Runtime/Runtime.h"

namespace braid::runtime {

/// What asynchronous copies ask of an address.
constexpr int64_t kGpuAlignment = 16;

/// The kernels of a program for this compute capability, or a later one, may
/// start before the kernel ahead of them ends, and wait for it themselves.
constexpr int64_t kGpuEarlyStartCapability = 90;

/// The words of the record that a kernel fills when a check on its data fails.
/// Each call clears the first word, and kernels exit once it is set.
enum GpuStatusField : uint8_t {
  /// One more than the index of a message of the program.
  kGpuMessage,
  /// What the `{}` of the message stand for.
  kGpuFirstValue,
  kNumGpuStatusFields = kGpuFirstValue + 4
};

/// The device code of a compiled module. Each field takes eight bytes.
struct GpuProgram {
  /// PTX, as text that ends with a zero.
  const char *ptx;
  /// The compute capability that it needs, such as 80.
  int64_t capability;
  /// Whether it runs on that capability alone, as code for sm_90a does.
  int64_t exact;
  const char *const *kernels;
  int64_t numKernels;
  const char *const *messages;
  int64_t numMessages;
  /// The runtime's; null at first.
  void *state;
};

extern "C" {

/// As braidRtCall and braidRtSizes. `scalars` has a character for each input:
/// '1' if it is a scalar, whose value is in host memory, and '0' if it is an
/// array on the device. All outputs are on the device.
int32_t braidRtGpuCall(const BraidTensor *inputs, const BraidTensor *outputs,
                       BraidContext *context, const int64_t *signature,
                       Routine *body, Routine *measure, GpuProgram *program,
                       const char *scalars);
int32_t braidRtGpuSizes(const BraidTensor *inputs, BraidTensor *outputs,
                        size_t *scratchBytes, BraidContext *context,
                        const int64_t *signature, Routine *body,
                        Routine *measure, GpuProgram *program,
                        const char *scalars);

/// Queues a kernel on a line of `blocks`; none is no error. `parameters` is as
/// cuLaunchKernel takes it.
void braidRtGpuLaunch(int64_t kernel, int64_t blocks, int64_t threads,
                      int64_t sharedBytes, void **parameters);

/// The device's multiprocessors.
int64_t braidRtGpuProcessors();

/// The device address of this call's status record.
void *braidRtGpuStatus();

/// Whether no kernel of this call has used the record yet. If so, the next one
/// must clear it.
int64_t braidRtGpuClaimStatus();

/// The device's copy of a global, which is uploaded once for each device.
void *braidRtGpuGlobal(const void *host, int64_t bytes);

/// Waits for the stream, and ends the call if the status record is set. Then
/// copies from the device. A graph cannot capture this.
void braidRtGpuRead(void *host, const void *device, int64_t bytes);

/// Writes a CUtensorMap to the 128 bytes at `map`, which are aligned to 64. It
/// describes an array of 16-bit elements that is read in boxes with the
/// 128-byte swizzle, and as zeros out of bounds. The arrays start with the
/// innermost dimension, whose stride is ignored; strides are in bytes. A size
/// of zero is allowed: the kernel then reads nothing through the map.
void braidRtGpuTensorMap(void *map, const void *base, int64_t rank,
                         const int64_t *sizes, const int64_t *strides,
                         const int64_t *box);

/// The same with a `swizzle` of 32, 64 or 128 bytes, for boxes that take one of
/// each `steps` elements.
void braidRtGpuDescribe(void *map, const void *base, int64_t rank,
                        const int64_t *sizes, const int64_t *strides,
                        const int64_t *box, const int64_t *steps,
                        int64_t swizzle);
}

} // namespace braid::runtime

#endif // BRAID_RUNTIME_GPU_H
