//===- GpuSession.cpp - One call's use of a CUDA context ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// What outlasts a call is in lists that only grow, at the front and under one
// lock, so a call that finds what it needs takes no lock.

#include "GpuSession.h"

#include <algorithm>
#include <cinttypes>
#include <cstring>
#include <pthread.h>

namespace braid::runtime {
namespace {
/// Values from the driver's enumerations.
enum : uint8_t {
  kErrorOutOfMemory = 2,
  kErrorPtxTooNew = 222,
  kDeviceProcessors = 16,
  kDeviceMajor = 75,
  kDeviceMinor = 76,
  kPointerContext = 1,
  kPointerMemoryType = 2,
  kPointerIsManaged = 8,
  kPointerOrdinal = 9,
  kMemoryOnDevice = 2,
  kJitErrorLog = 5,
  kJitErrorLogBytes = 6,
  kFunctionMaxDynamicShared = 8,
  kPoolReleaseThreshold = 4,
  kStreamNonBlocking = 1,
  kCaptureRelaxed = 2,
  kMapOf16Bits = 1,
  kMapSwizzle32 = 1,
  kMapPromote128 = 2
};

/// A CUmemPoolProps for memory on one device.
struct PoolProperties {
  int pinned = 1, handleTypes = 0, onDevice = 1, ordinal = 0;
  char rest[72] = {};
};

/// A CUlaunchAttribute that lets a kernel start before the one ahead has ended.
struct EarlyStart {
  int id = 6;
  alignas(8) int values[16] = {1};
};

/// A CUlaunchConfig for a line of blocks.
struct LaunchConfiguration {
  unsigned grid[3], block[3], sharedBytes;
  void *stream;
  const EarlyStart *attributes;
  unsigned numAttributes;
};

struct Primary {
  Primary *next;
  int ordinal;
  void *context;
};

struct Global {
  Global *next;
  const void *host;
  void *copy;
};

struct Function {
  void *handle;
  /// The most that it has been allowed.
  int64_t sharedBytes;
};
} // namespace

struct GpuDevice {
  GpuDevice *next;
  /// Unlike its handle, this differs once a context has been made anew.
  uint64_t contextId;
  int ordinal, capability, processors;
  void *pool;
  /// For uploads, which must happen once and not at each replay of a graph.
  void *uploads;
};

struct GpuModule {
  GpuModule *next;
  const GpuDevice *device;
  const GpuProgram *program;
  Global *globals;
  Function *functions;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Primary *primaries;
static GpuDevice *devices;

template <typename Node, typename F>
static Node *find(Node *&list, F matches) {
  Node *node = __atomic_load_n(&list, __ATOMIC_ACQUIRE);
  while (node && !matches(*node))
    node = node->next;
  return node;
}

template <typename Node>
static Node *add(Frame &frame, Node *&list, Node value) {
  auto *node = static_cast<Node *>(malloc(sizeof(Node)));
  if (!node)
    return frame.report(BRAID_OUT_OF_MEMORY, "the host has no memory"), nullptr;
  *node = value;
  node->next = list;
  __atomic_store_n(&list, node, __ATOMIC_RELEASE);
  return node;
}

/// Holds the lock, and lets work that is done once go past any graph's capture.
class GpuSession::Setup {
public:
  explicit Setup(const GpuSession &session) : driver(*session.driver) {
    pthread_mutex_lock(&mutex);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
  }
  ~Setup() {
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    pthread_mutex_unlock(&mutex);
  }

  /// Finds a node of `list`, or else calls `make` as the only thread that does.
  template <typename Node, typename Matches, typename Make>
  static Node *once(const GpuSession &session, Node *&list, Matches matches,
                    Make make) {
    if (Node *node = find(list, matches))
      return node;
    Setup setup(session);
    Node *node = find(list, matches);
    return node ? node : make();
  }

private:
  const Driver &driver;
  int mode = kCaptureRelaxed;
};

GpuSession::~GpuSession() {
  void *context = nullptr;
  if (pushed)
    driver->cuCtxPopCurrent(&context);
}

bool GpuSession::check(DriverResult result, const char *doing) {
  return !result ||
         frame.report(result == kErrorOutOfMemory ? BRAID_OUT_OF_MEMORY
                                                  : BRAID_GPU_ERROR,
                      "cannot %s: %s", doing, driver->describe(result));
}

//===----------------------------------------------------------------------===//
// Contexts
//===----------------------------------------------------------------------===//

bool GpuSession::loadDriver() {
  driver = &Driver::get();
  return !driver->problem[0] ||
         frame.report(BRAID_GPU_ERROR, "%s", driver->problem);
}

int GpuSession::locate(const void *address) const {
  int type = 0, ordinal = -1;
  if (!driver->cuPointerGetAttribute(&type, kPointerMemoryType, address) &&
      type == kMemoryOnDevice)
    driver->cuPointerGetAttribute(&ordinal, kPointerOrdinal, address);
  return ordinal;
}

bool GpuSession::isManaged(const void *address) const {
  unsigned managed = 0;
  driver->cuPointerGetAttribute(&managed, kPointerIsManaged, address);
  return managed;
}

bool GpuSession::enterContext(const void *address) {
  void *context = nullptr;
  if (!check(driver->cuCtxGetCurrent(&context), "find the CUDA context"))
    return false;
  if (context)
    return true;
  // Memory from a pool has a device but no context.
  int ordinal = address ? locate(address) : -1;
  if (ordinal >= 0)
    driver->cuPointerGetAttribute(&context, kPointerContext, address);
  if (!context) {
    ordinal = std::max(ordinal, 0);
    Primary *primary = Setup::once(
        *this, primaries,
        [&](Primary &node) { return node.ordinal == ordinal; },
        [&] {
          return check(driver->cuDevicePrimaryCtxRetain(&context, ordinal),
                       "make a CUDA context")
                     ? add(frame, primaries, {nullptr, ordinal, context})
                     : nullptr;
        });
    if (!primary)
      return false;
    context = primary->context;
  }
  return pushed =
             check(driver->cuCtxPushCurrent(context), "enter the CUDA context");
}

bool GpuSession::addDevice(uint64_t id) {
  GpuDevice fresh{};
  fresh.contextId = id;
  auto ask = [&](int &value, int attribute) {
    return check(driver->cuDeviceGetAttribute(&value, attribute, fresh.ordinal),
                 "query the GPU");
  };
  int major = 0, minor = 0;
  if (!check(driver->cuCtxGetDevice(&fresh.ordinal), "query the GPU") ||
      !ask(major, kDeviceMajor) || !ask(minor, kDeviceMinor) ||
      !ask(fresh.processors, kDeviceProcessors))
    return false;
  fresh.capability = 10 * major + minor;
  return add(frame, devices, fresh);
}

bool GpuSession::open(const void *address) {
  uint64_t id = 0;
  int capture = 0;
  if (!enterContext(address) ||
      !check(driver->cuCtxGetId(nullptr, &id), "use the CUDA context") ||
      !check(driver->cuStreamIsCapturing(stream, &capture), "use the stream"))
    return false;
  capturing = capture;
  device = Setup::once(
      *this, devices, [&](GpuDevice &node) { return node.contextId == id; },
      [&] { return addDevice(id) ? devices : nullptr; });
  return device;
}

int GpuSession::getOrdinal() const { return device->ordinal; }
int64_t GpuSession::getProcessors() const { return device->processors; }

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

bool GpuSession::checkCapability(const GpuProgram &program) {
  auto needed = static_cast<int>(program.capability);
  int actual = device->capability;
  if (program.exact ? actual == needed : actual >= needed)
    return true;
  char name[128] = "";
  driver->cuDeviceGetName(name, sizeof(name), device->ordinal);
  return frame.report(BRAID_GPU_ERROR,
                      "code for sm_%d%s needs compute capability %d.%d%s, but "
                      "GPU %d (%s) has %d.%d%s",
                      needed, program.exact ? "a" : "", needed / 10,
                      needed % 10, program.exact ? "" : " or later",
                      device->ordinal, name, actual / 10, actual % 10,
                      actual >= 80 ? "; compile for sm_80" : "");
}

static GpuModule *&getModules(GpuProgram &program) {
  return reinterpret_cast<GpuModule *&>(program.state);
}

GpuModule *GpuSession::addModule(GpuProgram &program) {
  if (!checkCapability(program))
    return nullptr;
  char log[256] = "";
  int options[] = {kJitErrorLog, kJitErrorLogBytes};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  void *handle = nullptr;
  if (DriverResult result =
          program.numKernels ? driver->cuModuleLoadDataEx(&handle, program.ptx,
                                                          2, options, values)
                             : 0) {
    frame.report(result == kErrorOutOfMemory ? BRAID_OUT_OF_MEMORY
                                             : BRAID_GPU_ERROR,
                 "cannot load the kernels%s: %s%s%s",
                 result == kErrorPtxTooNew ? ", which need a newer driver" : "",
                 driver->describe(result), log[0] ? ": " : "", log);
    return nullptr;
  }

  auto *functions =
      static_cast<Function *>(calloc(program.numKernels + 1, sizeof(Function)));
  bool found =
      functions || frame.report(BRAID_OUT_OF_MEMORY, "the host has no memory");
  for (int64_t i = 0; found && i < program.numKernels; ++i)
    found = check(driver->cuModuleGetFunction(&functions[i].handle, handle,
                                              program.kernels[i]),
                  "load a kernel");
  if (!found)
    return free(functions), nullptr;
  return add(frame, getModules(program),
             {nullptr, device, &program, nullptr, functions});
}

GpuModule *GpuSession::load(GpuProgram &program) {
  return Setup::once(
      *this, getModules(program),
      [&](GpuModule &node) { return node.device == device; },
      [&] { return addModule(program); });
}

bool GpuSession::launch(GpuModule &module, int64_t kernel, int64_t blocks,
                        int64_t threads, int64_t sharedBytes,
                        void **parameters) {
  if (blocks <= 0)
    return true;
  const char *name = module.program->kernels[kernel];
  if (blocks > INT32_MAX)
    return frame.report(BRAID_INVALID_ARGUMENT,
                        "kernel %s would need %" PRId64
                        " blocks, more than a GPU can launch",
                        name, blocks);
  Function &function = module.functions[kernel];
  if (sharedBytes > __atomic_load_n(&function.sharedBytes, __ATOMIC_ACQUIRE)) {
    Setup setup(*this);
    int64_t bytes = std::max(sharedBytes, function.sharedBytes);
    if (DriverResult result = driver->cuFuncSetAttribute(
            function.handle, kFunctionMaxDynamicShared,
            static_cast<int>(bytes)))
      return frame.report(BRAID_GPU_ERROR,
                          "this GPU cannot give kernel %s %" PRId64
                          " bytes of shared memory: %s",
                          name, bytes, driver->describe(result));
    __atomic_store_n(&function.sharedBytes, bytes, __ATOMIC_RELEASE);
  }
  // Graphs capture an early start from CUDA 12.3 on.
  EarlyStart early;
  LaunchConfiguration configuration{{unsigned(blocks), 1, 1},
                                    {unsigned(threads), 1, 1},
                                    unsigned(sharedBytes),
                                    stream,
                                    &early,
                                    module.program->capability >=
                                            kGpuEarlyStartCapability &&
                                        driver->version >= 12030};
  DriverResult result = driver->cuLaunchKernelEx(
      &configuration, function.handle, parameters, nullptr);
  return !result || frame.report(BRAID_GPU_ERROR, "cannot launch kernel %s: %s",
                                 name, driver->describe(result));
}

void *GpuSession::getGlobal(GpuModule &module, const void *host,
                            int64_t bytes) {
  auto upload = [&]() -> Global * {
    const char *doing = "copy constants to the GPU";
    void *&uploads = device->uploads, *copy = nullptr;
    if ((!uploads &&
         !check(driver->cuStreamCreate(&uploads, kStreamNonBlocking), doing)) ||
        !check(driver->cuMemAlloc(&copy, std::max<int64_t>(bytes, 1)), doing))
      return nullptr;
    if (!check(driver->cuMemcpyHtoDAsync(copy, host, bytes, uploads), doing) ||
        !check(driver->cuStreamSynchronize(uploads), doing))
      return driver->cuMemFree(copy), nullptr;
    return add(frame, module.globals, {nullptr, host, copy});
  };
  Global *global = Setup::once(
      *this, module.globals, [&](Global &node) { return node.host == host; },
      upload);
  return global ? global->copy : nullptr;
}

bool GpuSession::encodeTensorMap(GpuModule &module, void *map, const void *base,
                                 int64_t rank, const int64_t *sizes,
                                 const int64_t *strides, const int64_t *box,
                                 const int64_t *every, int64_t swizzle) {
  constexpr int kMaxRank = 5, kElementBytes = 2;
  // The driver takes no empty array, so one zero stands in for it.
  static const char zeros[kGpuAlignment] = {};
  bool empty = *std::min_element(sizes, sizes + rank) <= 0;
  if (empty && !(base = getGlobal(module, zeros, sizeof(zeros))))
    return false;

  uint64_t extents[kMaxRank], pitches[kMaxRank];
  uint32_t sides[kMaxRank], steps[kMaxRank];
  for (int d = 0; d < rank; ++d) {
    extents[d] = empty ? 1 : sizes[d];
    pitches[d] = d == 0 ? kElementBytes : empty ? kGpuAlignment : strides[d];
    sides[d] = box[d];
    steps[d] = every[d];
  }
  if (!check(driver->cuTensorMapEncodeTiled(map, kMapOf16Bits, rank, base,
                                            extents, pitches + 1, sides, steps,
                                            /*interleave=*/0,
                                            kMapSwizzle32 + int(swizzle / 64),
                                            kMapPromote128, /*fill=*/0),
             "describe an operand to the GPU's copy engine"))
    return false;

  // Drivers up to CUDA 13.1 can set a bit that is wrong for an array of less
  // than 128 KiB; CUTLASS and Triton clear it too. Dimensions may overlap or
  // wrap around, so only the last one is sure to be there.
  constexpr uint64_t kSmallBytes = 128 << 10;
  if (driver->version <= 13010 &&
      (extents[rank - 1] - 1) * pitches[rank - 1] < kSmallBytes)
    static_cast<uint64_t *>(map)[1] &= ~(uint64_t{1} << 21);
  return true;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

void *GpuSession::allocate(int64_t bytes) {
  if (!__atomic_load_n(&device->pool, __ATOMIC_ACQUIRE)) {
    // The device's default pool would give its memory back at every wait.
    Setup setup(*this);
    PoolProperties properties;
    properties.ordinal = device->ordinal;
    void *pool = device->pool;
    uint64_t kept = UINT64_MAX;
    if (!pool && !check(driver->cuMemPoolCreate(&pool, &properties),
                        "make a memory pool, which a call needs unless it is "
                        "given scratch"))
      return nullptr;
    driver->cuMemPoolSetAttribute(pool, kPoolReleaseThreshold, &kept);
    __atomic_store_n(&device->pool, pool, __ATOMIC_RELEASE);
  }
  void *address = nullptr;
  DriverResult result =
      driver->cuMemAllocFromPoolAsync(&address, bytes, device->pool, stream);
  if (result == kErrorOutOfMemory)
    frame.report(BRAID_OUT_OF_MEMORY,
                 "cannot allocate %" PRId64 " bytes on GPU %d", bytes,
                 device->ordinal);
  else if (check(result, "allocate on the GPU"))
    return address;
  return nullptr;
}

void GpuSession::release(void *address) {
  driver->cuMemFreeAsync(address, stream);
}

bool GpuSession::fill(void *to, unsigned char value, int64_t bytes) {
  return check(driver->cuMemsetD8Async(to, value, bytes, stream),
               "fill memory on the GPU");
}

bool GpuSession::copy(void *to, const void *from, int64_t bytes) {
  return check(driver->cuMemcpyDtoDAsync(to, from, bytes, stream),
               "copy on the GPU");
}

bool GpuSession::read(void *host, const void *from, int64_t bytes) {
  if (capturing)
    return frame.report(BRAID_INVALID_ARGUMENT,
                        "a graph cannot capture this call, which waits for a "
                        "value from the GPU");
  const char *doing = "finish the work on the GPU";
  return (!bytes ||
          check(driver->cuMemcpyDtoHAsync(host, from, bytes, stream), doing)) &&
         check(driver->cuStreamSynchronize(stream), doing);
}

bool GpuSession::checkStatus(const GpuProgram &program, const void *status) {
  struct {
    int64_t message, values[kNumGpuStatusFields - kGpuFirstValue];
  } record;
  static_assert(sizeof(record) <= BRAID_GPU_STATUS_BYTES);
  if (!read(&record, status, sizeof(record)))
    return false;
  if (record.message < 0 || record.message > program.numMessages)
    return frame.report(
        BRAID_INVALID_ARGUMENT,
        "the status record is not from this context's last call");
  return !record.message ||
         frame.reportCheck(program.messages[record.message - 1], record.values);
}

} // namespace braid::runtime
