//===- Device.h - The state behind the driver's functions -------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TEST_EMULATOR_DEVICE_H
#define BRAID_TEST_EMULATOR_DEVICE_H

#include "Block.h"

#include <functional>
#include <mutex>

namespace braid::emulator {

/// The values of CUresult.
enum Result : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kNoBinaryForGpu = 209,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kAssert = 710,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureImplicit = 906,
  kInvalidClusterSize = 912
};

/// The values of CUstreamCaptureMode.
enum CaptureMode : int { kGlobalCapture, kThreadCapture, kRelaxedCapture };

using Work = std::function<void()>;
using Graph = std::vector<Work>;

struct Context {
  uint64_t id;
};

struct Stream {
  bool blocking = true;
  /// Set while it is being captured.
  std::unique_ptr<Graph> graph;
  CaptureMode mode = kGlobalCapture;
  bool invalidated = false;
};

/// Work runs as soon as it is queued, unless it is captured. A fault is printed
/// then, and as on the hardware, every later call returns it.
struct Device {
  static Device &get();

  /// Runs or captures `work`. `stream` is a handle as callers pass it.
  Result enqueue(Stream *stream, Work work);
  /// What a wait for `stream` returns, which a capture forbids.
  Result synchronize(Stream *stream);
  /// Refuses, during a capture, what a graph could not repeat.
  Result checkUnsafeCall();
  /// Null for the default streams.
  Stream *resolve(Stream *handle) const;
  uint32_t getMaxSharedBytes() const;

  std::recursive_mutex mutex;
  bool initialized = false;
  int capability = 0, processors = 0;
  Result fault = kSuccess;
  DeviceMemory memory;
  Context primary{1};
  uint64_t numContexts = 1;
  std::vector<std::unique_ptr<Stream>> streams;
};

/// The calling thread's stack of current contexts.
std::vector<Context *> &getContexts();
CaptureMode &getThreadCaptureMode();

/// Says on stderr what the real driver would leave to a code.
Result complain(Result result, const std::string &cause);

/// Runs `body` under the lock, if the thread has a context that has not
/// faulted.
template <typename F>
Result inContext(F body) {
  Device &device = Device::get();
  std::lock_guard lock(device.mutex);
  if (!device.initialized)
    return kNotInitialized;
  if (getContexts().empty())
    return kInvalidContext;
  return device.fault ? device.fault : body(device);
}

} // namespace braid::emulator

/// Declares a function of libcuda.so.1.
#define DRIVER_API extern "C" __attribute__((visibility("default"))) Result

#endif // BRAID_TEST_EMULATOR_DEVICE_H
