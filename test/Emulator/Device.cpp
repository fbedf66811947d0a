//===- Device.cpp - The driver's devices and contexts ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Device.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

namespace braid::emulator {

Device &Device::get() {
  // Never destroyed: a library may call the driver while the process exits.
  static Device &device = *new Device;
  return device;
}

std::vector<Context *> &getContexts() {
  static thread_local std::vector<Context *> &contexts =
      *new std::vector<Context *>;
  return contexts;
}

Result complain(Result result, const std::string &cause) {
  fprintf(stderr, "emulator: %s\n", cause.c_str());
  return result;
}

uint32_t Device::getMaxSharedBytes() const {
  if (capability < 80)
    return 64 << 10;
  if (capability == 80 || capability == 87)
    return 163 << 10;
  return (capability >= 90 && capability < 120 ? 227 : 99) << 10;
}

static double getSetting(const char *name, double otherwise) {
  const char *text = getenv(name);
  return text && *text ? atof(text) : otherwise;
}

DRIVER_API cuInit(unsigned flags) {
  Device &device = Device::get();
  std::lock_guard lock(device.mutex);
  if (device.initialized)
    return kSuccess;
  if (const char *visible = getenv("CUDA_VISIBLE_DEVICES");
      visible && !*visible)
    return kNoDevice;
  device.capability =
      std::lround(10 * getSetting("BRAID_EMULATOR_CAPABILITY", 9));
  device.processors = getSetting("BRAID_EMULATOR_PROCESSORS", 3);
  device.memory.limit = getSetting("BRAID_EMULATOR_MEMORY", 0x1p34);
  device.initialized = true;
  return kSuccess;
}

DRIVER_API cuDriverGetVersion(int *version) {
  *version = 13000;
  return kSuccess;
}

DRIVER_API cuGetErrorName(Result result, const char **name) {
  static const std::map<Result, const char *> names = {
      {kSuccess, "CUDA_SUCCESS"},
      {kInvalidValue, "CUDA_ERROR_INVALID_VALUE"},
      {kOutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY"},
      {kNotInitialized, "CUDA_ERROR_NOT_INITIALIZED"},
      {kNoDevice, "CUDA_ERROR_NO_DEVICE"},
      {kInvalidDevice, "CUDA_ERROR_INVALID_DEVICE"},
      {kInvalidContext, "CUDA_ERROR_INVALID_CONTEXT"},
      {kNoBinaryForGpu, "CUDA_ERROR_NO_BINARY_FOR_GPU"},
      {kInvalidPtx, "CUDA_ERROR_INVALID_PTX"},
      {kInvalidHandle, "CUDA_ERROR_INVALID_HANDLE"},
      {kIllegalState, "CUDA_ERROR_ILLEGAL_STATE"},
      {kNotFound, "CUDA_ERROR_NOT_FOUND"},
      {kAssert, "CUDA_ERROR_ASSERT"},
      {kLaunchFailed, "CUDA_ERROR_LAUNCH_FAILED"},
      {kNotSupported, "CUDA_ERROR_NOT_SUPPORTED"},
      {kCaptureUnsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"},
      {kCaptureInvalidated, "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"},
      {kCaptureImplicit, "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT"},
      {kInvalidClusterSize, "CUDA_ERROR_INVALID_CLUSTER_SIZE"}};
  auto found = names.find(result);
  *name = found == names.end() ? nullptr : found->second;
  return *name ? kSuccess : kInvalidValue;
}

DRIVER_API cuGetErrorString(Result result, const char **text) {
  return cuGetErrorName(result, text);
}

static Result checkOrdinal(int ordinal) {
  return !Device::get().initialized ? kNotInitialized
         : ordinal                  ? kInvalidDevice
                                    : kSuccess;
}

DRIVER_API cuDeviceGetCount(int *count) {
  *count = 1;
  return checkOrdinal(0);
}

DRIVER_API cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return checkOrdinal(ordinal);
}

DRIVER_API cuDeviceGetName(char *name, int bytes, int ordinal) {
  snprintf(name, bytes, "Emulated GPU");
  return checkOrdinal(ordinal);
}

DRIVER_API cuDeviceGetAttribute(int *value, int attribute, int ordinal) {
  enum : uint8_t {
    kProcessors = 16,
    kMajor = 75,
    kMinor = 76,
    kSharedOptIn = 97
  };
  const Device &device = Device::get();
  switch (attribute) {
  case kProcessors:
    *value = device.processors;
    break;
  case kMajor:
    *value = device.capability / 10;
    break;
  case kMinor:
    *value = device.capability % 10;
    break;
  case kSharedOptIn:
    *value = device.getMaxSharedBytes();
    break;
  default:
    return complain(kInvalidValue, concat("unknown attribute ", attribute));
  }
  return checkOrdinal(ordinal);
}

DRIVER_API cuDevicePrimaryCtxRetain(Context **context, int ordinal) {
  *context = &Device::get().primary;
  return checkOrdinal(ordinal);
}

/// All contexts share the memory, but each has its own modules.
DRIVER_API cuCtxCreate_v2(Context **context, unsigned flags, int ordinal) {
  Device &device = Device::get();
  std::lock_guard lock(device.mutex);
  *context = new Context{++device.numContexts};
  getContexts().push_back(*context);
  return checkOrdinal(ordinal);
}

DRIVER_API cuCtxGetCurrent(Context **context) {
  *context = getContexts().empty() ? nullptr : getContexts().back();
  return checkOrdinal(0);
}

DRIVER_API cuCtxPushCurrent_v2(Context *context) {
  if (!context)
    return kInvalidContext;
  getContexts().push_back(context);
  return kSuccess;
}

DRIVER_API cuCtxPopCurrent_v2(Context **context) {
  if (getContexts().empty())
    return kInvalidContext;
  if (context)
    *context = getContexts().back();
  getContexts().pop_back();
  return kSuccess;
}

DRIVER_API cuCtxSetCurrent(Context *context) {
  cuCtxPopCurrent_v2(nullptr);
  return context ? cuCtxPushCurrent_v2(context) : kSuccess;
}

DRIVER_API cuCtxGetDevice(int *ordinal) {
  *ordinal = 0;
  return getContexts().empty() ? kInvalidContext : kSuccess;
}

DRIVER_API cuCtxGetId(Context *context, uint64_t *id) {
  if (!context && getContexts().empty())
    return kInvalidContext;
  *id = (context ? context : getContexts().back())->id;
  return kSuccess;
}

} // namespace braid::emulator
