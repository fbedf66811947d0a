//===- GpuSession.h - One call's use of a CUDA context ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_GPU_GPUSESSION_H
#define BRAID_LIB_RUNTIME_GPU_GPUSESSION_H

#include "../Cpu/Frame.h"
#include "braid/Runtime/Driver.h"
#include "braid/Runtime/Gpu.h"

namespace braid::runtime {

/// What the runtime keeps for a CUDA context, for the life of the process.
struct GpuDevice;
/// A program as it is loaded into one context.
struct GpuModule;

/// Each step returns false, or null, once it has reported a failure to the
/// frame. All work goes to the stream of the frame's context.
class GpuSession {
public:
  explicit GpuSession(Frame &frame)
      : frame(frame), stream(frame.context.stream) {}
  GpuSession(const GpuSession &) = delete;
  GpuSession &operator=(const GpuSession &) = delete;
  ~GpuSession();

  bool loadDriver();
  /// The device that `address` is on, or -1 if the driver knows of none.
  int locate(const void *address) const;
  bool isManaged(const void *address) const;

  /// Uses the thread's current context. Without one it uses that of `address`,
  /// which may be null, or else the first device's.
  bool open(const void *address);
  bool isOpen() const { return device; }
  bool isCapturing() const { return capturing; }
  int getOrdinal() const;
  int64_t getProcessors() const;

  /// Loads `program` if this is its first call in the context.
  GpuModule *load(GpuProgram &program);
  bool launch(GpuModule &module, int64_t kernel, int64_t blocks,
              int64_t threads, int64_t sharedBytes, void **parameters);
  void *getGlobal(GpuModule &module, const void *host, int64_t bytes);
  bool encodeTensorMap(GpuModule &module, void *map, const void *base,
                       int64_t rank, const int64_t *sizes,
                       const int64_t *strides, const int64_t *box,
                       const int64_t *every, int64_t swizzle);

  /// Both take effect in the order of the stream, so calls on different streams
  /// never share memory, and a graph owns what it captures.
  void *allocate(int64_t bytes);
  void release(void *address);

  bool fill(void *to, unsigned char value, int64_t bytes);
  bool copy(void *to, const void *from, int64_t bytes);
  /// Copies between `strided` and a dense array, unless the status record at
  /// `unless`, which may be null, is set by then.
  bool copyStrided(const BraidTensor &strided, void *dense, bool toDense,
                   const void *unless);
  /// Waits for the stream.
  bool read(void *host, const void *from, int64_t bytes);
  /// Waits for the stream, and fails if the record at `status` is set.
  bool checkStatus(const GpuProgram &program, const void *status);

private:
  class Setup;

  /// `doing` completes "cannot ...".
  bool check(DriverResult result, const char *doing);
  bool enterContext(const void *address);
  bool addDevice(uint64_t id);
  bool checkCapability(const GpuProgram &program);
  GpuModule *addModule(GpuProgram &program);

  Frame &frame;
  void *stream;
  const Driver *driver = nullptr;
  GpuDevice *device = nullptr;
  bool pushed = false, capturing = false;
};

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_GPU_GPUSESSION_H
