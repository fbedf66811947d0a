//===- Host.cpp - Describing the machine that the compiler runs on --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"

#include "braid/Runtime/Runtime.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

#include <sys/prctl.h>

using namespace llvm;

namespace braid {

/// A property of one of the first core's caches, or "" if Linux gives none.
static std::string readCacheProperty(int index, StringRef name) {
  auto file = MemoryBuffer::getFileAsStream(
      formatv("/sys/devices/system/cpu/cpu0/cache/index{0}/{1}", index, name));
  return file ? (*file)->getBuffer().trim().str() : "";
}

static int64_t readCacheNumber(int index, StringRef name) {
  std::string text = readCacheProperty(index, name);
  StringRef rest = text;
  int64_t number = 0;
  if (rest.consumeInteger(10, number))
    return 0;
  return rest == "K" ? number << 10 : rest == "M" ? number << 20 : number;
}

/// Replaces the preset's cache geometry by what the system reports.
static void detectCaches(model::Machine &machine) {
  for (int index = 0; int64_t level = readCacheNumber(index, "level");
       ++index) {
    int64_t bytes = readCacheNumber(index, "size");
    if (readCacheProperty(index, "type") == "Instruction" || bytes <= 0 ||
        level > static_cast<int64_t>(machine.caches.size()))
      continue;
    model::Cache &cache = machine.caches[level - 1];
    cache.bytes = bytes;
    if (int64_t ways = readCacheNumber(index, "ways_of_associativity"))
      cache.ways = ways;
    if (int64_t line = readCacheNumber(index, "coherency_line_size"))
      machine.lineBytes = line;
  }
}

/// The features in which this machine differs from the typical `cpu`.
static std::string listOwnFeatures(StringRef cpu) {
  SmallVector<std::string> features;
  for (const auto &feature : sys::getHostCPUFeatures())
    features.push_back((feature.getValue() ? "+" : "-") +
                       feature.getKey().str());
  sort(features);

  Triple triple(sys::getProcessTriple());
  const Target *backend = findBackend(triple.str());
  if (!backend)
    return "";
  std::unique_ptr<MCSubtargetInfo> typical(
      backend->createMCSubtargetInfo(triple, cpu, ""));
  std::unique_ptr<MCSubtargetInfo> own(
      backend->createMCSubtargetInfo(triple, cpu, join(features, ",")));
  features.clear();
  for (const SubtargetFeatureKV &feature : own->getAllProcessorFeatures())
    if (bool has = own->hasFeature(feature.Value);
        has != typical->hasFeature(feature.Value))
      features.push_back((has ? "+" : "-") + std::string(feature.Key));
  return join(features, ",");
}

std::optional<TargetDescription> describeHost() {
  StringRef cpu = sys::getHostCPUName();
  if (cpu == "generic")
    cpu = Triple(sys::getProcessTriple()).isX86() ? "x86-64" : "cortex-a53";
  std::optional<TargetDescription> host =
      describeCpu(cpu, listOwnFeatures(cpu));
  if (!host)
    return std::nullopt;
  host->triple = sys::getProcessTriple();
  host->machine.threads = runtime::getAvailableCores();
  detectCaches(host->machine);
#ifdef __aarch64__
  // The system may run a process with shorter vectors than the core has.
  if (int length = prctl(PR_SVE_GET_VL); length > 0)
    host->machine.vectorBytes = length & PR_SVE_VL_LEN_MASK;
#endif
  return host;
}

} // namespace braid
