//===- Modules.cpp - The driver's modules and launches --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Device.h"
#include "TensorMap.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace braid::emulator {

struct Function {
  Kernel kernel;
  const Context *context;
};

struct Module {
  std::vector<Function> functions;
};

static Result loadModule(Device &device, const char *ptx, Module &module) {
  ModuleSyntax syntax = parsePtx(ptx);
  if (syntax.exact ? device.capability != syntax.capability
                   : device.capability < syntax.capability)
    return kNoBinaryForGpu;
  Addresses globals;
  for (const Variable &variable : syntax.variables) {
    if (variable.space != Space::Global || !variable.bytes)
      continue;
    uint64_t address = device.memory.allocate(variable.bytes);
    if (!address)
      return kOutOfMemory;
    uint8_t *data = device.memory.at(address, variable.bytes);
    memset(data, 0, variable.bytes);
    std::copy(variable.contents.begin(), variable.contents.end(), data);
    globals[variable.name] = address;
  }
  for (const KernelSyntax &kernel : syntax.kernels)
    module.functions.push_back(
        {decodeKernel(syntax, kernel, globals), getContexts().back()});
  return kSuccess;
}

/// Keeps the text that a fault's line numbers refer to.
static void savePtx(const char *ptx) {
  const char *path = getenv("BRAID_EMULATOR_PTX");
  if (FILE *file = path ? fopen(path, "w") : nullptr) {
    fputs(ptx, file);
    fclose(file);
  }
}

DRIVER_API cuModuleLoadDataEx(Module **result, const char *ptx,
                              unsigned numOptions, const int *options,
                              void **values) {
  enum : uint8_t { kErrorLog = 5, kErrorLogBytes = 6 };
  char *log = nullptr;
  size_t logBytes = 0;
  for (unsigned i = 0; i < numOptions; ++i) {
    if (options[i] == kErrorLog)
      log = static_cast<char *>(values[i]);
    else if (options[i] == kErrorLogBytes)
      logBytes = reinterpret_cast<size_t>(values[i]);
  }
  return inContext([&](Device &device) {
    auto module = std::make_unique<Module>();
    try {
      if (Result status = loadModule(device, ptx, *module))
        return status;
    } catch (const Fault &fault) {
      savePtx(ptx);
      snprintf(log, log ? logBytes : 0, "%s", fault.cause.c_str());
      return complain(kInvalidPtx, fault.cause);
    }
    savePtx(ptx);
    *result = module.release();
    return kSuccess;
  });
}

DRIVER_API cuModuleLoadData(Module **result, const char *ptx) {
  return cuModuleLoadDataEx(result, ptx, 0, nullptr, nullptr);
}

DRIVER_API cuModuleUnload(Module *module) {
  return inContext([&](Device &) {
    delete module;
    return kSuccess;
  });
}

DRIVER_API cuModuleGetFunction(Function **result, Module *module,
                               const char *name) {
  for (Function &function : module->functions) {
    if (function.kernel.name == name) {
      *result = &function;
      return kSuccess;
    }
  }
  return kNotFound;
}

DRIVER_API cuFuncSetAttribute(Function *function, int attribute, int value) {
  enum : uint8_t { kMaxDynamicShared = 8, kCarveOut = 9 };
  return inContext([&](Device &device) {
    if (attribute == kCarveOut)
      return kSuccess;
    Kernel &kernel = function->kernel;
    if (attribute != kMaxDynamicShared || value < 0 ||
        kernel.dynamicSharedStart - kSharedStart + value >
            device.getMaxSharedBytes())
      return kInvalidValue;
    kernel.maxDynamicSharedBytes = value;
    return kSuccess;
  });
}

/// Returns what is wrong with `launch`, if anything.
static std::string checkLaunch(const Launch &launch) {
  const Kernel &kernel = *launch.kernel;
  auto [x, y, z] = launch.grid;
  if (!x || !y || !z || x > INT32_MAX || y > UINT16_MAX || z > UINT16_MAX)
    return concat("no grid has ", x, " x ", y, " x ", z, " blocks");
  uint64_t threads =
      uint64_t{launch.threads[0]} * launch.threads[1] * launch.threads[2];
  if (!threads || threads > (kernel.maxThreads ? kernel.maxThreads : 1024) ||
      (kernel.requiredThreads && threads != kernel.requiredThreads))
    return concat("it cannot have ", threads, " threads in a block");
  if (launch.dynamicSharedBytes > kernel.maxDynamicSharedBytes)
    return concat(launch.dynamicSharedBytes,
                  " bytes of shared memory pass its limit of ",
                  kernel.maxDynamicSharedBytes);
  return {};
}

/// Sets the size of the clusters from the kernel and from what the launch has
/// `asked` for. Returns what is wrong with it, if anything.
static std::string chooseCluster(Launch &launch,
                                 std::optional<std::array<uint32_t, 3>> asked) {
  const Kernel &kernel = *launch.kernel;
  if (asked && kernel.requiredCluster && asked != kernel.requiredCluster)
    return "the launch and the kernel disagree on the size of a cluster";
  if (!asked)
    asked = kernel.requiredCluster;
  if (!asked)
    return kernel.needsCluster ? "it needs the size of a cluster" : "";
  auto [x, y, z] = *asked;
  if (Device::get().capability < 90)
    return "clusters need compute capability 9.0";
  if (!x || x > kMaxClusterBlocks || y != 1 || z != 1)
    return concat("clusters of ", x, " x ", y, " x ", z,
                  " blocks are not emulated, only of one or two along x");
  if (launch.grid[0] % x)
    return concat("a grid of ", launch.grid[0],
                  " blocks along x is no multiple of a cluster of ", x);
  launch.clusterBlocks = x;
  return {};
}

namespace {
struct LaunchAttribute {
  int id;
  alignas(8) uint32_t values[16];
};

struct LaunchConfiguration {
  std::array<uint32_t, 3> grid, block;
  uint32_t sharedBytes;
  Stream *stream;
  const LaunchAttribute *attributes;
  unsigned numAttributes;
};
} // namespace

DRIVER_API cuLaunchKernelEx(const LaunchConfiguration *given,
                            Function *function, void **parameters,
                            void **extra) {
  enum : uint8_t { kClusterSize = 4, kProgrammaticSerialization = 6 };
  return inContext([&](Device &device) {
    if (!function || function->context != getContexts().back())
      return complain(kInvalidHandle,
                      "the kernel is not of the current context");
    const Kernel &kernel = function->kernel;
    Launch launch{&kernel, given->grid, given->block, given->sharedBytes, {}};
    std::optional<std::array<uint32_t, 3>> cluster;
    for (unsigned i = 0; i < given->numAttributes; ++i) {
      const auto &[id, values] = given->attributes[i];
      if (id == kClusterSize)
        cluster = {values[0], values[1], values[2]};
      else if (id == kProgrammaticSerialization)
        launch.startsEarly = values[0];
      else
        return complain(kInvalidValue, "this launch attribute is not emulated");
    }
    if (std::string problem = checkLaunch(launch); !problem.empty())
      return complain(kInvalidValue,
                      concat("kernel ", kernel.name, ": ", problem));
    if (std::string problem = chooseCluster(launch, cluster); !problem.empty())
      return complain(kInvalidClusterSize,
                      concat("kernel ", kernel.name, ": ", problem));
    launch.parameters.resize(kernel.parameterBytes);
    for (const Kernel::Parameter &parameter : kernel.parameters)
      memcpy(&launch.parameters[parameter.offset], *parameters++,
             parameter.bytes);
    return device.enqueue(
        given->stream, [&device, launch] { runKernel(launch, device.memory); });
  });
}

DRIVER_API cuTensorMapEncodeTiled(void *result, unsigned type, unsigned rank,
                                  uint64_t base, const uint64_t *sizes,
                                  const uint64_t *strides, const uint32_t *box,
                                  const uint32_t *steps, unsigned interleave,
                                  unsigned swizzle, unsigned promotion,
                                  unsigned fill) {
  // By CUtensorMapDataType, without the types that a copy changes.
  constexpr uint8_t kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
  auto refuse = [](const char *problem) {
    return complain(kInvalidValue, concat("cuTensorMapEncodeTiled: ", problem));
  };
  return inContext([&](Device &device) {
    if (device.capability < 90)
      return kNotSupported;
    if (type >= sizeof(kElementBytes) || interleave || swizzle > 3 ||
        promotion > 3 || fill)
      return refuse("this type, interleaving, swizzle or fill is not emulated");
    if (reinterpret_cast<uintptr_t>(result) % TensorMap::kAlignment)
      return refuse("the map must be aligned to 64 bytes");
    if (rank < 1 || rank > TensorMap::kMaxRank)
      return refuse("the rank must be from 1 to 5");
    if (!base || base % 16)
      return refuse("the address must be aligned to 16 bytes, and not null");

    TensorMap map{};
    map.magic = TensorMap::kMagic;
    map.base = base;
    map.rank = rank;
    map.elementBytes = kElementBytes[type];
    map.swizzleBytes = 16 << swizzle;
    const char *exact = getenv("BRAID_EMULATOR_EXACT_MAPS");
    map.exact = !exact || strcmp(exact, "0") != 0;
    for (unsigned i = 0; i < rank; ++i) {
      map.sizes[i] = sizes[i];
      map.strides[i] = i ? strides[i - 1] : 0;
      map.box[i] = box[i];
      map.steps[i] = steps[i];
      if (sizes[i] < 1 || sizes[i] > uint64_t{1} << 32)
        return refuse("sizes must be from 1 to 2^32");
      if (map.strides[i] % 16 || map.strides[i] >> 40)
        return refuse("strides must be multiples of 16 below 2^40");
      if (box[i] < 1 || box[i] > 256)
        return refuse("the sides of a box must be from 1 to 256");
      if (steps[i] < 1 || steps[i] > 8)
        return refuse("element strides must be from 1 to 8");
    }
    unsigned rowBytes = box[0] * map.elementBytes;
    if (rowBytes % 16 || (swizzle && rowBytes > map.swizzleBytes))
      return refuse(
          "a box's row must be a multiple of 16 bytes within the swizzle");
    memset(result, 0, TensorMap::kBytes);
    memcpy(result, &map, sizeof(map));
    return kSuccess;
  });
}

} // namespace braid::emulator
