//===- Streams.cpp - The driver's streams, graphs and memory --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Device.h"

#include <cfenv>
#include <cstring>

namespace braid::emulator {

CaptureMode &getThreadCaptureMode() {
  static thread_local CaptureMode mode = kGlobalCapture;
  return mode;
}

Stream *Device::resolve(Stream *handle) const {
  constexpr uintptr_t kLastDefaultStream = 2;
  return reinterpret_cast<uintptr_t>(handle) <= kLastDefaultStream ? nullptr
                                                                   : handle;
}

/// Invalidates the captures that `isBroken` picks, and returns whether any was.
template <typename F>
static bool invalidate(Device &device, F isBroken) {
  bool any = false;
  for (const std::unique_ptr<Stream> &stream : device.streams)
    if (stream->graph && isBroken(*stream))
      any = stream->invalidated = true;
  return any;
}

Result Device::enqueue(Stream *handle, Work work) {
  Stream *stream = resolve(handle);
  if (!stream &&
      invalidate(*this, [](Stream &other) { return other.blocking; }))
    return complain(kCaptureImplicit,
                    "the default stream is used during a capture");
  if (stream && stream->graph) {
    stream->graph->push_back(std::move(work));
    return stream->invalidated ? kCaptureInvalidated : kSuccess;
  }
  // The caller may flush denormals, or round another way.
  fenv_t callers;
  fegetenv(&callers);
  fesetenv(FE_DFL_ENV);
  try {
    work();
  } catch (const Fault &cause) {
    fault = complain(cause.isAssertion ? kAssert : kLaunchFailed, cause.cause);
  }
  fesetenv(&callers);
  return kSuccess;
}

Result Device::synchronize(Stream *stream) {
  if (invalidate(*this, [&](Stream &other) { return &other == stream; }))
    return complain(kCaptureUnsupported,
                    "a wait for a stream during its capture");
  return enqueue(stream, [] {});
}

Result Device::checkUnsafeCall() {
  if (getThreadCaptureMode() != kRelaxedCapture &&
      invalidate(*this,
                 [](Stream &other) { return other.mode != kRelaxedCapture; }))
    return complain(kCaptureUnsupported, "a call that a capture forbids");
  return kSuccess;
}

//===----------------------------------------------------------------------===//
// Streams, events and graphs
//===----------------------------------------------------------------------===//

DRIVER_API cuStreamCreate(Stream **stream, unsigned nonBlocking) {
  return inContext([&](Device &device) {
    *stream = device.streams.emplace_back(std::make_unique<Stream>()).get();
    (*stream)->blocking = !nonBlocking;
    return kSuccess;
  });
}

DRIVER_API cuStreamDestroy_v2(Stream *stream) { return kSuccess; }

DRIVER_API cuStreamSynchronize(Stream *stream) {
  return inContext([&](Device &device) {
    Result result = device.synchronize(stream);
    return result ? result : device.checkUnsafeCall();
  });
}

DRIVER_API cuCtxSynchronize() {
  return inContext([&](Device &device) {
    return invalidate(device, [](Stream &) { return true; })
               ? complain(kCaptureUnsupported,
                          "a wait for the device during a capture")
               : kSuccess;
  });
}

/// Work has run by the time that it is queued, so an event holds nothing.
struct Event {};

DRIVER_API cuEventCreate(Event **event, unsigned flags) {
  return inContext([&](Device &) {
    *event = new Event;
    return kSuccess;
  });
}

DRIVER_API cuEventSynchronize(Event *event) {
  return inContext([&](Device &) { return event ? kSuccess : kInvalidHandle; });
}

DRIVER_API cuEventRecord(Event *event, Stream *stream) {
  return cuEventSynchronize(event);
}

DRIVER_API cuStreamWaitEvent(Stream *stream, Event *event, unsigned flags) {
  return cuEventSynchronize(event);
}

DRIVER_API cuEventDestroy_v2(Event *event) {
  Result result = cuEventSynchronize(event);
  delete event;
  return result;
}

DRIVER_API cuThreadExchangeStreamCaptureMode(CaptureMode *mode) {
  std::swap(*mode, getThreadCaptureMode());
  return kSuccess;
}

DRIVER_API cuStreamBeginCapture_v2(Stream *handle, CaptureMode mode) {
  return inContext([&](Device &device) {
    Stream *stream = device.resolve(handle);
    if (!stream || stream->graph)
      return stream ? kIllegalState : kCaptureUnsupported;
    *stream = {stream->blocking, std::make_unique<Graph>(), mode, false};
    return kSuccess;
  });
}

DRIVER_API cuStreamIsCapturing(Stream *handle, int *status) {
  return inContext([&](Device &device) {
    Stream *stream = device.resolve(handle);
    *status = stream && stream->graph ? 1 + stream->invalidated : 0;
    return kSuccess;
  });
}

DRIVER_API cuStreamEndCapture(Stream *handle, Graph **graph) {
  return inContext([&](Device &device) {
    Stream *stream = device.resolve(handle);
    if (!stream || !stream->graph)
      return kIllegalState;
    std::unique_ptr<Graph> captured = std::move(stream->graph);
    *graph = stream->invalidated ? nullptr : captured.release();
    return *graph ? kSuccess : kCaptureInvalidated;
  });
}

DRIVER_API cuGraphInstantiateWithFlags(Graph **executable, Graph *graph,
                                       uint64_t flags) {
  *executable = new Graph(*graph);
  return kSuccess;
}

DRIVER_API cuGraphLaunch(Graph *executable, Stream *stream) {
  return inContext([&](Device &device) {
    return device.enqueue(stream, [graph = *executable] {
      for (const Work &work : graph)
        work();
    });
  });
}

DRIVER_API cuGraphDestroy(Graph *graph) {
  delete graph;
  return kSuccess;
}

DRIVER_API cuGraphExecDestroy(Graph *graph) { return cuGraphDestroy(graph); }

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

static Result allocate(Device &device, uint64_t *address, size_t bytes) {
  if (!bytes)
    return kInvalidValue;
  *address = device.memory.allocate(bytes);
  return *address ? kSuccess : kOutOfMemory;
}

DRIVER_API cuMemAlloc_v2(uint64_t *address, size_t bytes) {
  return inContext([&](Device &device) {
    Result result = device.checkUnsafeCall();
    return result ? result : allocate(device, address, bytes);
  });
}

DRIVER_API cuMemFree_v2(uint64_t address) {
  return inContext([&](Device &device) {
    if (Result result = device.checkUnsafeCall())
      return result;
    return !address || device.memory.release(address) ? kSuccess
                                                      : kInvalidValue;
  });
}

/// A graph's allocation holds nothing at the start of each launch.
DRIVER_API cuMemAllocAsync(uint64_t *address, size_t bytes, Stream *stream) {
  return inContext([&](Device &device) {
    if (Result result = allocate(device, address, bytes))
      return result;
    return device.enqueue(stream, [&device, at = *address, bytes] {
      memset(device.memory.at(at, bytes), kPoison, bytes);
    });
  });
}

DRIVER_API cuMemFreeAsync(uint64_t address, Stream *handle) {
  return inContext([&](Device &device) {
    Stream *stream = device.resolve(handle);
    bool known = stream && stream->graph ? device.memory.contains(address)
                                         : device.memory.release(address);
    return known ? kSuccess : kInvalidValue;
  });
}

DRIVER_API cuMemPoolCreate(void **pool, const void *properties) {
  *pool = &Device::get();
  return inContext([](Device &device) { return device.checkUnsafeCall(); });
}

DRIVER_API cuMemPoolSetAttribute(void *pool, int attribute, void *value) {
  return pool ? kSuccess : kInvalidValue;
}

DRIVER_API cuMemAllocFromPoolAsync(uint64_t *address, size_t bytes, void *pool,
                                   Stream *stream) {
  return pool ? cuMemAllocAsync(address, bytes, stream) : kInvalidValue;
}

DRIVER_API cuMemGetInfo_v2(size_t *free, size_t *total) {
  return inContext([&](Device &device) {
    *total = device.memory.limit;
    *free = *total - device.memory.used;
    return kSuccess;
  });
}

DRIVER_API cuPointerGetAttribute(void *value, int attribute, uint64_t address) {
  enum : uint8_t {
    kContext = 1,
    kMemoryType = 2,
    kManaged = 8,
    kOrdinal = 9,
    kOnDevice = 2
  };
  Device &device = Device::get();
  std::lock_guard lock(device.mutex);
  if (!device.memory.contains(address))
    return kInvalidValue;
  if (attribute == kContext)
    *static_cast<Context **>(value) = &device.primary;
  else if (attribute == kMemoryType)
    *static_cast<int *>(value) = kOnDevice;
  else if (attribute == kManaged || attribute == kOrdinal)
    *static_cast<int *>(value) = 0;
  else
    return complain(kInvalidValue, concat("unknown attribute ", attribute));
  return kSuccess;
}

/// Queues `work` on the `bytes` at `address`.
template <typename F>
static Result enqueueOn(uint64_t address, size_t bytes, Stream *stream,
                        F work) {
  return inContext([&](Device &device) {
    if (!bytes)
      return kSuccess;
    if (!device.memory.contains(address, bytes))
      return complain(kInvalidValue, "a copy or a fill is out of bounds");
    return device.enqueue(
        stream, [=, &device] { work(device.memory.at(address, bytes)); });
  });
}

DRIVER_API cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t bytes,
                                Stream *stream) {
  return enqueueOn(to, bytes, stream,
                   [=](uint8_t *data) { memcpy(data, from, bytes); });
}

DRIVER_API cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t bytes,
                                Stream *stream) {
  return enqueueOn(from, bytes, stream,
                   [=](uint8_t *data) { memcpy(to, data, bytes); });
}

DRIVER_API cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                                Stream *stream) {
  return enqueueOn(to, bytes, stream, [=](uint8_t *data) {
    memmove(data, Device::get().memory.at(from, bytes), bytes);
  });
}

/// Tells the direction from the addresses.
DRIVER_API cuMemcpyAsync(void *to, const void *from, size_t bytes,
                         Stream *stream) {
  auto target = reinterpret_cast<uint64_t>(to);
  auto source = reinterpret_cast<uint64_t>(from);
  if (DeviceMemory::isDeviceAddress(target))
    return DeviceMemory::isDeviceAddress(source)
               ? cuMemcpyDtoDAsync_v2(target, source, bytes, stream)
               : cuMemcpyHtoDAsync_v2(target, from, bytes, stream);
  if (DeviceMemory::isDeviceAddress(source))
    return cuMemcpyDtoHAsync_v2(to, source, bytes, stream);
  return inContext([&](Device &device) {
    return device.enqueue(stream, [=] { memmove(to, from, bytes); });
  });
}

template <typename T>
static Result fill(uint64_t to, T value, size_t count, Stream *stream) {
  if (to % sizeof(T))
    return complain(kInvalidValue, "a fill is misaligned");
  return enqueueOn(to, count * sizeof(T), stream, [=](uint8_t *data) {
    std::fill_n(reinterpret_cast<T *>(data), count, value);
  });
}

DRIVER_API cuMemsetD8Async(uint64_t to, uint8_t value, size_t count,
                           Stream *stream) {
  return fill(to, value, count, stream);
}

DRIVER_API cuMemsetD16Async(uint64_t to, uint16_t value, size_t count,
                            Stream *stream) {
  return fill(to, value, count, stream);
}

DRIVER_API cuMemsetD32Async(uint64_t to, uint32_t value, size_t count,
                            Stream *stream) {
  return fill(to, value, count, stream);
}

DRIVER_API cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
  return cuMemcpyHtoDAsync_v2(to, from, bytes, nullptr);
}

DRIVER_API cuMemcpyDtoH_v2(void *to, uint64_t from, size_t bytes) {
  return cuMemcpyDtoHAsync_v2(to, from, bytes, nullptr);
}

} // namespace braid::emulator
