//===- Driver.h - The CUDA driver, loaded on demand -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_DRIVER_H
#define BRAID_RUNTIME_DRIVER_H

#include <cstddef>
#include <cstdint>

namespace braid::runtime {

/// A CUresult.
using DriverResult = int;

/// The driver's functions that Braid uses, as of CUDA 12.0. Handles and device
/// addresses are both pointers here.
#define BRAID_DRIVER_FUNCTIONS(F)                                              \
  F(cuCtxGetCurrent, , void **context)                                         \
  F(cuCtxGetDevice, , int *ordinal)                                            \
  F(cuCtxGetId, , void *context, uint64_t *id)                                 \
  F(cuCtxPopCurrent, _v2, void **context)                                      \
  F(cuCtxPushCurrent, _v2, void *context)                                      \
  F(cuDeviceGetAttribute, , int *value, int attribute, int ordinal)            \
  F(cuDeviceGetName, , char *name, int bytes, int ordinal)                     \
  F(cuDevicePrimaryCtxRetain, , void **context, int ordinal)                   \
  F(cuDriverGetVersion, , int *version)                                        \
  F(cuFuncSetAttribute, , void *function, int attribute, int value)            \
  F(cuGetErrorString, , DriverResult result, const char **text)                \
  F(cuInit, , unsigned flags)                                                  \
  F(cuLaunchKernelEx, , const void *configuration, void *function,             \
    void **parameters, void **extra)                                           \
  F(cuMemAlloc, _v2, void **address, size_t bytes)                             \
  F(cuMemAllocFromPoolAsync, , void **address, size_t bytes, void *pool,       \
    void *stream)                                                              \
  F(cuMemFree, _v2, void *address)                                             \
  F(cuMemFreeAsync, , void *address, void *stream)                             \
  F(cuMemPoolCreate, , void **pool, const void *properties)                    \
  F(cuMemPoolSetAttribute, , void *pool, int attribute, void *value)           \
  F(cuMemcpyDtoDAsync, _v2, void *to, const void *from, size_t bytes,          \
    void *stream)                                                              \
  F(cuMemcpyDtoHAsync, _v2, void *to, const void *from, size_t bytes,          \
    void *stream)                                                              \
  F(cuMemcpyHtoDAsync, _v2, void *to, const void *from, size_t bytes,          \
    void *stream)                                                              \
  F(cuMemsetD8Async, , void *to, unsigned char value, size_t bytes,            \
    void *stream)                                                              \
  F(cuModuleGetFunction, , void **function, void *module, const char *name)    \
  F(cuModuleLoadDataEx, , void **module, const void *image, unsigned options,  \
    int *names, void **values)                                                 \
  F(cuPointerGetAttribute, , void *value, int attribute, const void *address)  \
  F(cuStreamCreate, , void **stream, unsigned flags)                           \
  F(cuStreamIsCapturing, , void *stream, int *status)                          \
  F(cuStreamSynchronize, , void *stream)                                       \
  F(cuTensorMapEncodeTiled, , void *map, int type, uint32_t rank,              \
    const void *base, const uint64_t *sizes, const uint64_t *strides,          \
    const uint32_t *box, const uint32_t *steps, int interleave, int swizzle,   \
    int promotion, int fill)                                                   \
  F(cuThreadExchangeStreamCaptureMode, , int *mode)

struct Driver {
#define BRAID_DECLARE(name, suffix, ...) DriverResult (*name)(__VA_ARGS__);
  BRAID_DRIVER_FUNCTIONS(BRAID_DECLARE)
#undef BRAID_DECLARE

  /// Opens and starts libcuda.so.1 at the first call.
  static const Driver &get();

  const char *describe(DriverResult result) const;

  /// As 13000 for CUDA 13.0.
  int version;
  /// Why the driver cannot be used; empty if it can.
  char problem[400];
};

} // namespace braid::runtime

#endif // BRAID_RUNTIME_DRIVER_H
