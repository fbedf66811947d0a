//===- MlirRuntime.cpp - What MLIR's own GPU host code calls --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The `mgpu` functions over the CUDA driver, real or emulated. Their callers
// take no status, so any error ends the process.

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {
using Handle = void *;

/// CUlaunchAttribute.
struct LaunchAttribute {
  int id;
  alignas(8) std::array<uint32_t, 16> values;
};

/// CUlaunchConfig.
struct LaunchConfiguration {
  std::array<uint32_t, 3> grid, block;
  uint32_t sharedBytes;
  Handle stream;
  const LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// The start of a ranked memref's descriptor. Its sizes and strides follow.
struct MemrefHeader {
  void *allocated, *aligned;
  int64_t offset;
};
} // namespace

// The build does not need the toolkit's header. A device address is passed as a
// pointer, which has its size.
extern "C" {
int cuInit(unsigned);
int cuGetErrorName(int, const char **);
int cuDeviceGet(int *, int);
int cuDevicePrimaryCtxRetain(Handle *, int);
int cuCtxGetCurrent(Handle *);
int cuCtxSetCurrent(Handle);
int cuModuleLoadDataEx(Handle *, const void *, unsigned, const int *, void **);
int cuModuleUnload(Handle);
int cuModuleGetFunction(Handle *, Handle, const char *);
int cuFuncSetAttribute(Handle, int, int);
int cuLaunchKernelEx(const LaunchConfiguration *, Handle, void **, void **);
int cuStreamCreate(Handle *, unsigned);
int cuStreamDestroy_v2(Handle);
int cuStreamSynchronize(Handle);
int cuStreamWaitEvent(Handle, Handle, unsigned);
int cuEventCreate(Handle *, unsigned);
int cuEventDestroy_v2(Handle);
int cuEventRecord(Handle, Handle);
int cuEventSynchronize(Handle);
int cuMemAlloc_v2(void **, size_t);
int cuMemFree_v2(void *);
int cuMemcpyAsync(void *, const void *, size_t, Handle);
int cuMemsetD16Async(void *, uint16_t, size_t, Handle);
int cuMemsetD32Async(void *, uint32_t, size_t, Handle);
int cuTensorMapEncodeTiled(void *, int, uint32_t, void *, const uint64_t *,
                           const uint64_t *, const uint32_t *, const uint32_t *,
                           int, int, int, int);
}

/// Runs no destructors, since those that unload modules would fail again.
[[noreturn]] static void die(const char *what, const char *why) {
  fprintf(stderr, "mlir_cuda_runtime: %s: %s\n", what, why);
  fflush(nullptr);
  _Exit(EXIT_FAILURE);
}

static void check(int result, const char *what) {
  if (!result)
    return;
  const char *name = nullptr;
  cuGetErrorName(result, &name);
  die(what, name ? name : "unknown error");
}

#define CHECKED(function, ...) check(function(__VA_ARGS__), #function)

static void useDevice(int ordinal) {
  int device;
  Handle context;
  CHECKED(cuInit, 0);
  CHECKED(cuDeviceGet, &device, ordinal);
  CHECKED(cuDevicePrimaryCtxRetain, &context, device);
  CHECKED(cuCtxSetCurrent, context);
}

/// A thread with no context gets that of the first device.
static void requireContext() {
  Handle context = nullptr;
  if (cuCtxGetCurrent(&context) || !context)
    useDevice(0);
}

#define CALL(function, ...) (requireContext(), CHECKED(function, __VA_ARGS__))
#define RUNTIME_API extern "C" __attribute__((visibility("default")))

RUNTIME_API void mgpuSetDefaultDevice(int32_t ordinal) { useDevice(ordinal); }

//===----------------------------------------------------------------------===//
// Modules and launches
//===----------------------------------------------------------------------===//

RUNTIME_API Handle mgpuModuleLoadJIT(const void *image, int optimization) {
  enum : uint8_t { kErrorLog = 5, kErrorLogBytes = 6, kOptimization = 7 };
  char log[4096] = "";
  const int options[] = {kErrorLog, kErrorLogBytes, kOptimization};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log)),
                    reinterpret_cast<void *>(intptr_t{optimization})};
  requireContext();
  Handle module;
  int result =
      cuModuleLoadDataEx(&module, image, std::size(options), options, values);
  if (result && *log)
    fprintf(stderr, "%s\n", log);
  check(result, "cuModuleLoadDataEx");
  return module;
}

RUNTIME_API Handle mgpuModuleLoad(const void *image, size_t bytes) {
  Handle module;
  CALL(cuModuleLoadDataEx, &module, image, 0, nullptr, nullptr);
  return module;
}

RUNTIME_API void mgpuModuleUnload(Handle module) {
  // At exit the driver may have shut down first.
  constexpr int kDeinitialized = 4;
  Handle context;
  if (cuCtxGetCurrent(&context) != kDeinitialized)
    CALL(cuModuleUnload, module);
}

RUNTIME_API Handle mgpuModuleGetFunction(Handle module, const char *name) {
  Handle function;
  CALL(cuModuleGetFunction, &function, module, name);
  return function;
}

static std::array<uint32_t, 3> narrow(intptr_t x, intptr_t y, intptr_t z) {
  if (static_cast<uint64_t>(x | y | z) > UINT32_MAX)
    die("a launch", "a size does not fit in 32 bits");
  return {static_cast<uint32_t>(x), static_cast<uint32_t>(y),
          static_cast<uint32_t>(z)};
}

static void launch(Handle function, const LaunchConfiguration &configuration,
                   void **parameters, void **extra) {
  // Static shared memory counts towards the default limit too, so even a small
  // dynamic size may need this.
  constexpr int kMaxDynamicSharedBytes = 8;
  if (configuration.sharedBytes)
    CALL(cuFuncSetAttribute, function, kMaxDynamicSharedBytes,
         configuration.sharedBytes);
  CALL(cuLaunchKernelEx, &configuration, function, parameters, extra);
}

RUNTIME_API void mgpuLaunchKernel(Handle function, intptr_t gridX,
                                  intptr_t gridY, intptr_t gridZ,
                                  intptr_t blockX, intptr_t blockY,
                                  intptr_t blockZ, uint32_t sharedBytes,
                                  Handle stream, void **parameters,
                                  void **extra, size_t numParameters) {
  launch(function,
         {narrow(gridX, gridY, gridZ), narrow(blockX, blockY, blockZ),
          sharedBytes, stream, nullptr, 0},
         parameters, extra);
}

/// The grid counts blocks, not clusters.
RUNTIME_API void mgpuLaunchClusterKernel(Handle function, intptr_t clusterX,
                                         intptr_t clusterY, intptr_t clusterZ,
                                         intptr_t gridX, intptr_t gridY,
                                         intptr_t gridZ, intptr_t blockX,
                                         intptr_t blockY, intptr_t blockZ,
                                         uint32_t sharedBytes, Handle stream,
                                         void **parameters, void **extra) {
  constexpr int kClusterSize = 4;
  auto [x, y, z] = narrow(clusterX, clusterY, clusterZ);
  LaunchAttribute cluster{kClusterSize, {x, y, z}};
  launch(function,
         {narrow(gridX, gridY, gridZ), narrow(blockX, blockY, blockZ),
          sharedBytes, stream, &cluster, 1},
         parameters, extra);
}

//===----------------------------------------------------------------------===//
// Streams and events
//===----------------------------------------------------------------------===//

RUNTIME_API Handle mgpuStreamCreate() {
  constexpr unsigned kNonBlocking = 1;
  Handle stream;
  CALL(cuStreamCreate, &stream, kNonBlocking);
  return stream;
}

RUNTIME_API void mgpuStreamDestroy(Handle stream) {
  CALL(cuStreamDestroy_v2, stream);
}

RUNTIME_API void mgpuStreamSynchronize(Handle stream) {
  CALL(cuStreamSynchronize, stream);
}

RUNTIME_API void mgpuStreamWaitEvent(Handle stream, Handle event) {
  CALL(cuStreamWaitEvent, stream, event, 0);
}

RUNTIME_API Handle mgpuEventCreate() {
  constexpr unsigned kNoTiming = 2;
  Handle event;
  CALL(cuEventCreate, &event, kNoTiming);
  return event;
}

RUNTIME_API void mgpuEventDestroy(Handle event) {
  CALL(cuEventDestroy_v2, event);
}

RUNTIME_API void mgpuEventRecord(Handle event, Handle stream) {
  CALL(cuEventRecord, event, stream);
}

RUNTIME_API void mgpuEventSynchronize(Handle event) {
  CALL(cuEventSynchronize, event);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

RUNTIME_API void *mgpuMemAlloc(uint64_t bytes, Handle stream,
                               uint8_t hostShared) {
  if (hostShared)
    die("mgpuMemAlloc", "memory that the host shares is not supported");
  void *address = nullptr;
  if (bytes)
    CALL(cuMemAlloc_v2, &address, bytes);
  return address;
}

RUNTIME_API void mgpuMemFree(void *address, Handle stream) {
  CALL(cuStreamSynchronize, stream);
  CALL(cuMemFree_v2, address);
}

RUNTIME_API void mgpuMemcpy(void *to, const void *from, size_t bytes,
                            Handle stream) {
  CALL(cuMemcpyAsync, to, from, bytes, stream);
}

RUNTIME_API void mgpuMemset16(void *to, uint16_t value, size_t count,
                              Handle stream) {
  CALL(cuMemsetD16Async, to, value, count, stream);
}

RUNTIME_API void mgpuMemset32(void *to, uint32_t value, size_t count,
                              Handle stream) {
  CALL(cuMemsetD32Async, to, value, count, stream);
}

RUNTIME_API void
mgpuTensorMapEncodeTiled(void *map, int type, uint32_t rank, void *base,
                         const uint64_t *sizes, const uint64_t *strides,
                         const uint32_t *box, const uint32_t *steps,
                         int interleave, int swizzle, int promotion, int fill) {
  CALL(cuTensorMapEncodeTiled, map, type, rank, base, sizes, strides, box,
       steps, interleave, swizzle, promotion, fill);
}

/// Returns a map in device memory, which nothing frees. `sides` is in the order
/// of the memref's dimensions.
RUNTIME_API void *
mgpuTensorMapEncodeTiledMemref(int64_t rank, const MemrefHeader *memref,
                               int type, int interleave, int swizzle,
                               int promotion, int fill, const int64_t *sides) {
  // By CUtensorMapDataType.
  constexpr int kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  constexpr int kMaxRank = 5;
  if (rank < 1 || rank > kMaxRank ||
      static_cast<size_t>(type) >= std::size(kElementBytes))
    die(__func__, "no tensor map has this rank or type");
  const auto *shape = reinterpret_cast<const int64_t *>(memref + 1);
  // Upstream's function ignores both, so to honour them would hide a bug.
  if (memref->offset || shape[2 * rank - 1] != 1)
    die(__func__, "the memref needs an offset of 0 and a last stride of 1");

  uint64_t sizes[kMaxRank], strides[kMaxRank];
  uint32_t box[kMaxRank], steps[kMaxRank];
  for (int64_t i = 0, axis = rank - 1; i < rank; ++i, --axis) {
    sizes[i] = shape[axis];
    strides[i] = shape[rank + axis] * kElementBytes[type];
    box[i] = sides[axis];
    steps[i] = 1;
  }
  alignas(64) char map[128];
  mgpuTensorMapEncodeTiled(map, type, rank, memref->aligned, sizes, strides + 1,
                           box, steps, interleave, swizzle, promotion, fill);
  void *copy = mgpuMemAlloc(sizeof(map), nullptr, /*hostShared=*/false);
  mgpuMemcpy(copy, map, sizeof(map), nullptr);
  mgpuStreamSynchronize(nullptr);
  return copy;
}
