//===- Gpu.cpp - Descriptions of GPUs -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Target/Gpu.h"
#include "Description.h"
#include "Entries.h"

#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace braid {

constexpr StringLiteral kDevice = "GPU";
constexpr StringLiteral kVersionKey = "braid_version";
constexpr StringLiteral kChipKey = "chip";

template <typename Visitor>
static void forEachEntry(model::Gpu &gpu, int64_t &version, Visitor visit) {
  visit(kVersionKey, version);
  visit(kChipKey, gpu.chip);
  visit("processors", gpu.processors);
  visit("gigahertz", gpu.gigahertz);
  visit("shared_bytes_per_block", gpu.sharedBytesPerBlock);
  visit("shared_bytes_per_processor", gpu.sharedBytesPerProcessor);
  visit("tensor_fmas_per_cycle", gpu.tensorFmasPerCycle);
  visit("fmas_per_cycle", gpu.fmasPerCycle);
  visit("processor_bytes_per_cycle", gpu.processorBytesPerCycle);
  visit("L2_cache_size_in_bytes", gpu.l2Bytes);
  visit("L2_cache_bytes_per_cycle", gpu.l2BytesPerCycle);
  visit("memory_bytes_per_cycle", gpu.memoryBytesPerCycle);
  visit("memory_latency", gpu.memoryLatency);
  visit("launch_cycles", gpu.launchCycles);
}

/// The A100 and the H100 SXM, by NVIDIA's data sheets. Code for sm_80 keeps to
/// the shared memory that every later chip has too.
static std::optional<model::Gpu> describeGpu(StringRef chip) {
  model::Gpu gpu;
  gpu.chip = chip.str();
  if (llvm::is_contained({"sm_80", "sm_86", "sm_89"}, chip))
    return gpu;
  if (chip != "sm_90" && chip != "sm_90a")
    return std::nullopt;
  gpu.processors = 132;
  gpu.gigahertz = 1.75;
  gpu.sharedBytesPerBlock = 227 << 10;
  gpu.sharedBytesPerProcessor = 228 << 10;
  gpu.tensorFmasPerCycle = 2048;
  gpu.fmasPerCycle = 128;
  gpu.l2Bytes = 50 << 20;
  // What GEMMs with 128 by 256 tiles and no multicast are reported to sustain.
  gpu.processorBytesPerCycle = 56;
  gpu.l2BytesPerCycle = 4800;
  // Kernels start while the one before still runs.
  gpu.launchCycles = 2000;
  gpu.memoryBytesPerCycle = 1700;
  return gpu;
}

bool isGpuTarget(StringRef name) { return name.starts_with("sm_"); }

std::optional<model::Gpu> getGpu(Operation *op) {
  auto module =
      isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  while (module && !getEntry(module, kDevice, kVersionKey))
    module = module->getParentOfType<ModuleOp>();
  if (!module)
    return std::nullopt;
  auto chip = dyn_cast_or_null<StringAttr>(getEntry(module, kDevice, kChipKey));
  model::Gpu gpu =
      describeGpu(chip ? chip.getValue() : "").value_or(model::Gpu());
  int64_t version = 0;
  // Attaching has reported any entry that is not valid.
  forEachEntry(gpu, version, [&](StringRef key, auto &field) {
    auto read = field;
    Attribute value = getEntry(module, kDevice, key);
    if (value && !decode(value, read))
      field = read;
  });
  return gpu;
}

std::unique_ptr<llvm::TargetMachine> createGpuMachine(const model::Gpu &gpu) {
  constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";
  const llvm::Target *backend = findBackend(kTriple);
  if (!backend)
    return nullptr;
  // PTX 8.0 has all that is used, and every driver since CUDA 12.0 reads it.
  return std::unique_ptr<llvm::TargetMachine>(
      backend->createTargetMachine(llvm::Triple(kTriple), gpu.chip, "+ptx80",
                                   llvm::TargetOptions(), std::nullopt));
}

LogicalResult attachGpu(ModuleOp module, StringRef name, bool everyKey) {
  auto given =
      dyn_cast_or_null<StringAttr>(getEntry(module, kDevice, kChipKey));
  bool isOurs = getEntry(module, kDevice, kVersionKey) != nullptr;
  if (!isGpuTarget(name) && !isOurs)
    return success();
  if (given && name != "host" && given != name)
    return emitError(module.getLoc())
           << "the module is already for '" << given.getValue() << "', not '"
           << name << "'; retarget it with --braid-detach-target";
  StringRef chip = given ? given.getValue() : name;
  std::optional<model::Gpu> gpu = describeGpu(chip);
  if (!gpu)
    return emitError(UnknownLoc::get(module.getContext()))
           << "unknown GPU '" << chip << "'; use 'sm_90a' for an H100 or H200, "
           << "or 'sm_80', whose code runs on every later chip too";

  Builder builder(module);
  SmallVector<DataLayoutEntryInterface> entries(getEntries(module, kDevice));
  LogicalResult result = success();
  int64_t version = kTargetVersion;
  forEachEntry(*gpu, version, [&](StringRef key, auto &field) {
    Attribute value = getEntry(module, kDevice, key);
    if (!value && (everyKey || key == kVersionKey || key == kChipKey))
      entries.push_back(DataLayoutEntryAttr::get(builder.getStringAttr(key),
                                                 encode(builder, field)));
    else if (const char *expected = value ? decode(value, field) : nullptr)
      result = emitError(module.getLoc())
               << "the GPU's '" << key << "' must be " << expected;
  });
  if (version > kTargetVersion)
    return emitError(module.getLoc())
           << "the GPU's description has version " << version
           << ", but this release of Braid reads up to " << kTargetVersion;
  setEntries(module, kDevice, entries);
  return result;
}

void detachGpu(ModuleOp module) {
  if (!getEntry(module, kDevice, kVersionKey))
    return;
  SmallVector<DataLayoutEntryInterface> entries(getEntries(module, kDevice));
  model::Gpu blank;
  int64_t version = 0;
  forEachEntry(blank, version, [&](StringRef key, auto &) {
    llvm::erase_if(entries, [&](auto entry) { return hasKey(entry, key); });
  });
  setEntries(module, kDevice, entries);
}

} // namespace braid
