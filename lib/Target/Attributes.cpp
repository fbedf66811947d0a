//===- Attributes.cpp - A target as DLTI entries --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"
#include "Entries.h"

#include "braid/Target/Gpu.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/DLTI/DLTI.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Target/TargetMachine.h"

#include <cmath>

using namespace mlir;

namespace braid {

constexpr StringLiteral kDevice = "CPU";
constexpr size_t kCacheLevels = 3;
constexpr StringLiteral kVersionKey = "braid_version";

/// Calls `visit(key, field)` for each field of `target`.
template <typename Visitor>
static void forEachEntry(TargetDescription &target, Visitor visit) {
  model::Machine &machine = target.machine;
  visit(kVersionKey, target.version);
  visit("triple", target.triple);
  visit("cpu", target.cpu);
  visit("features", target.features);
  visit("threads", machine.threads);
  visit("gigahertz", machine.gigahertz);
  visit("vector_bytes", machine.vectorBytes);
  visit("vector_registers", machine.vectorRegisters);
  visit("fmas_per_cycle", machine.fmasPerCycle);
  visit("loads_per_cycle", machine.loadsPerCycle);
  visit("stores_per_cycle", machine.storesPerCycle);
  visit("fma_latency", machine.fmaLatency);
  visit("line_bytes", machine.lineBytes);
  for (auto [index, cache] : llvm::enumerate(machine.caches)) {
    std::string level = "L" + std::to_string(index + 1);
    visit(level + "_cache_size_in_bytes", cache.bytes);
    visit(level + "_cache_ways", cache.ways);
    visit(level + "_cache_bytes_per_cycle", cache.bytesPerCycle);
    visit(level + "_cache_shared", cache.shared);
  }
  visit("memory_bytes_per_cycle", machine.memoryBytesPerCycle);
  visit("load_latency", machine.loadLatency);
  visit("instructions_per_cycle", machine.instructionsPerCycle);
  visit("bf16_dot_products", machine.bf16DotProducts);
  visit("L3_cache_cores", machine.caches.back().cores);
  visit("total_memory_bytes_per_cycle", machine.totalMemoryBytesPerCycle);
  visit("byte_dot_products", machine.byteDotProducts);
  visit("byte_matrix_products", machine.byteMatrixProducts);
  visit("amx", machine.amx);
}

Attribute getTargetEntry(ModuleOp module, StringRef key) {
  return getEntry(module, kDevice, key);
}

LogicalResult readTarget(ModuleOp module, TargetDescription &target) {
  LogicalResult result = success();
  forEachEntry(target, [&](StringRef key, auto &field) {
    Attribute value = getTargetEntry(module, key);
    if (const char *expected = value ? decode(value, field) : nullptr)
      result = emitError(module.getLoc())
               << "the target's '" << key << "' must be " << expected;
  });
  if (target.version > kTargetVersion)
    return emitError(module.getLoc())
           << "the target's description has version " << target.version
           << ", but this release of Braid reads up to " << kTargetVersion;
  constexpr int64_t kMinVector = 8, kMaxVector = 256;
  int64_t vector = target.machine.vectorBytes;
  if (succeeded(result) && (!llvm::isPowerOf2_64(vector) ||
                            vector < kMinVector || vector > kMaxVector))
    return emitError(module.getLoc())
           << "the target's 'vector_bytes' must be a power of two from "
           << kMinVector << " to " << kMaxVector;
  return result;
}

void writeTarget(ModuleOp module, TargetDescription target, bool everyKey) {
  Builder builder(module);
  // The name and the features together imply all other keys.
  llvm::StringMap<Attribute> implied;
  std::optional<TargetDescription> typical =
      describeCpu(target.cpu, target.features);
  if (typical && !everyKey) {
    typical->features.clear();
    forEachEntry(*typical, [&](StringRef key, auto &field) {
      if (key != kVersionKey && key != "cpu" && key != "threads")
        implied[key] = encode(builder, field);
    });
  }
  SmallVector<DataLayoutEntryInterface> entries(getEntries(module, kDevice));
  forEachEntry(target, [&](StringRef key, auto &field) {
    Attribute value = encode(builder, field);
    if (!getTargetEntry(module, key) && implied.lookup(key) != value)
      entries.push_back(
          DataLayoutEntryAttr::get(builder.getStringAttr(key), value));
  });
  setEntries(module, kDevice, entries);
}

/// A description that has every key.
static TargetDescription getBlankTarget() {
  TargetDescription target;
  target.machine.caches.resize(kCacheLevels);
  return target;
}

void eraseTarget(ModuleOp module) {
  if (!getTargetEntry(module, kVersionKey))
    return;
  SmallVector<DataLayoutEntryInterface> entries(getEntries(module, kDevice));
  TargetDescription blank = getBlankTarget();
  forEachEntry(blank, [&](StringRef key, auto &) {
    llvm::erase_if(entries, [&](auto entry) { return hasKey(entry, key); });
  });
  setEntries(module, kDevice, entries);
}

/// The nearest module that describes a CPU, or null.
static ModuleOp findDescribingModule(Operation *op) {
  auto module =
      isa<ModuleOp>(op) ? cast<ModuleOp>(op) : op->getParentOfType<ModuleOp>();
  while (module && getEntries(module, kDevice).empty())
    module = module->getParentOfType<ModuleOp>();
  return module;
}

bool hasTarget(Operation *op) {
  ModuleOp module = findDescribingModule(op);
  return module && getTargetEntry(module, kVersionKey);
}

static FailureOr<TargetDescription> getTarget(Operation *op) {
  ModuleOp module = findDescribingModule(op);
  auto getText = [&](StringRef key) {
    auto text = dyn_cast_if_present<StringAttr>(getTargetEntry(module, key));
    return text ? text.getValue() : "";
  };
  std::optional<TargetDescription> target;
  if (hasTarget(op))
    target = describeCpu(getText("cpu"), getText("features"));
  if (!target)
    return emitError(op->getLoc())
           << "the module does not describe its target; run "
              "--braid-attach-target first";
  if (failed(readTarget(module, *target)))
    return failure();
  target->machine.isa = getIsa(target->triple, target->machine);
  return std::move(*target);
}

FailureOr<std::string> getCpuName(Operation *op) {
  FailureOr<TargetDescription> target = getTarget(op);
  if (failed(target))
    return failure();
  return std::move(target->cpu);
}

FailureOr<model::Machine> getMachine(Operation *op) {
  FailureOr<TargetDescription> target = getTarget(op);
  if (failed(target))
    return failure();
  target->machine.gpu = getGpu(op);
  return std::move(target->machine);
}

FailureOr<std::unique_ptr<llvm::TargetMachine>>
createTargetMachine(Operation *op) {
  FailureOr<TargetDescription> target = getTarget(op);
  if (failed(target))
    return failure();
  const llvm::Target *backend = findBackend(target->triple);
  if (!backend)
    return emitError(op->getLoc())
           << "LLVM cannot generate code for '" << target->triple << "'";
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      llvm::Triple(target->triple), target->cpu, target->features,
      llvm::TargetOptions(), llvm::Reloc::PIC_));
}

std::string listFeatures(const llvm::TargetMachine &machine) {
  std::string list = " ";
  for (const llvm::SubtargetFeatureKV &feature :
       machine.getMCSubtargetInfo()->getEnabledProcessorFeatures())
    list.append(feature.Key).push_back(' ');
  return list;
}

} // namespace braid
