//===- Presets.cpp - Figures for named CPUs -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Config/Targets.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace llvm;

namespace braid {
namespace {
struct CachePreset {
  int64_t kibibytes, ways;
  double bytesPerCycle;
};

/// A family of cores, in its usual server configuration.
struct Preset {
  /// LLVM's names, separated by spaces.
  const char *cpus;
  double gigahertz;
  /// Bytes of vector that the core takes each cycle.
  double fmaBytes, loadBytes, storeBytes;
  int64_t fmaLatency, loadLatency;
  double instructionsPerCycle;
  CachePreset caches[3];
  /// The cores that share one last cache.
  int64_t cacheCores;
  /// For one core, and for a socket.
  double memoryBytesPerCycle, totalMemoryBytesPerCycle;
  /// The length of its vectors, if it has SVE.
  int64_t sveBytes = 16;
  int64_t lineBytes = 64;
};
} // namespace

// clang-format off
static const Preset presets[] = {
  {"znver1",        3.0,  32,  32, 16, 5,  8, 5, {{ 32,  8,  32}, { 512,  8, 24}, { 8192, 16, 16}},  4,  5,  40},
  {"znver2 znver3", 3.2,  64,  64, 32, 4,  8, 5, {{ 32,  8,  64}, { 512,  8, 32}, {32768, 16, 20}},  8,  6,  50},
  {"znver4",        3.7,  64,  64, 32, 4,  8, 6, {{ 32,  8,  64}, {1024,  8, 32}, {32768, 16, 20}},  8,  6,  95},
  {"znver5",        4.0, 128, 128, 64, 4,  8, 8, {{ 48, 12, 128}, {1024, 16, 48}, {32768, 16, 24}},  8,  8, 110},
  {"skylake-avx512 skx cascadelake cooperlake",
                    2.7, 128, 128, 64, 4,  8, 4, {{ 32,  8, 128}, {1024, 16, 48}, {32768, 11,  8}}, 28,  4,  40},
  {"icelake-client tigerlake rocketlake",
                    3.5,  64, 128, 64, 4,  8, 5, {{ 48, 12, 128}, { 512,  8, 48}, {12288, 12, 14}},  8,  5,  14},
  {"icelake-server",
                    2.9, 128, 128, 64, 4,  8, 5, {{ 48, 12, 128}, {1280, 20, 48}, {49152, 12,  8}}, 40,  4,  55},
  {"sapphirerapids emeraldrapids graniterapids",
                    2.9, 128, 128, 64, 4,  8, 6, {{ 48, 12, 128}, {2048, 16, 48}, {65536, 15,  8}}, 56,  4,  85},
  {"alderlake raptorlake meteorlake arrowlake",
                    4.0,  64,  96, 64, 4,  7, 6, {{ 48, 12,  96}, {1280, 10, 48}, {24576, 12, 16}}, 16,  6,  18},

  {"tsv110",        2.6,  32,  32, 16, 5,  5, 4, {{ 64,  4,  32}, { 512,  8, 24}, {32768, 15,  8}}, 32,  4,  60},
  {"neoverse-n1",   2.5,  32,  32, 16, 4,  5, 4, {{ 64,  4,  32}, {1024,  8, 24}, {32768, 16, 10}}, 64,  6,  65},
  {"neoverse-v1",   2.6,  64,  64, 32, 4,  6, 5, {{ 64,  4,  64}, {1024,  8, 32}, {32768, 16, 12}}, 64,  8,  95, 32},
  {"neoverse-v2 grace",
                    2.8,  64,  48, 32, 4,  6, 6, {{ 64,  4,  48}, {1024,  8, 32}, {36864, 12, 12}}, 72,  8, 140},
  // In these two, several cores share the second cache and there is no third.
  // One core's part of it stands as the second, and the whole as the third.
  {"apple-m1 apple-m2",
                    3.5,  64,  48, 32, 4,  5, 8, {{128,  8,  48}, {4096, 16, 24}, {16384, 16, 20}},  4, 14,  20, 16, 128},
  {"a64fx",         2.2, 128, 128, 32, 9, 11, 4, {{ 64,  4, 128}, { 512, 16, 32}, { 8192, 16, 32}}, 12,  9, 380, 64, 256},
};

// For any other CPU, by its instructions: Skylake server, Haswell, Neoverse N1.
static const Preset avx512 =
  {"",              2.7, 128, 128, 64, 4,  8, 4, {{ 32,  8, 128}, {1024, 16, 48}, {32768, 11,  8}}, 28,  4,  40};
static const Preset x86 =
  {"",              3.0,  64,  64, 32, 5,  7, 4, {{ 32,  8,  64}, { 256,  8, 24}, { 8192, 16, 12}},  8,  4,  14};
static const Preset arm =
  {"",              2.5,  32,  32, 16, 4,  5, 4, {{ 64,  4,  32}, {1024,  8, 24}, {32768, 16, 10}}, 64,  6,  65};
// clang-format on

/// A named target says nothing of the machine's size; this is a small server.
constexpr int64_t kDefaultThreads = 8;
/// No core issues more, however narrow its vectors.
constexpr double kMaxFmas = 2, kMaxArmFmas = 4, kMaxLoads = 3, kMaxStores = 2;

model::Isa getIsa(StringRef triple, const model::Machine &machine) {
  if (triple.starts_with("aarch64") || triple.starts_with("arm64"))
    return machine.vectorBytes > 16 ? model::Isa::Sve : model::Isa::Neon;
  return machine.vectorRegisters > 16 ? model::Isa::Avx512 : model::Isa::Avx;
}

const Target *findBackend(StringRef triple) {
  static std::once_flag once;
  std::call_once(once, [] {
  // Naming the back ends keeps the others out of a static link.
#define INITIALIZE(Name)                                                       \
  LLVMInitialize##Name##TargetInfo();                                          \
  LLVMInitialize##Name##Target();                                              \
  LLVMInitialize##Name##TargetMC();                                            \
  LLVMInitialize##Name##AsmPrinter();
#if LLVM_HAS_X86_TARGET
    INITIALIZE(X86)
#endif
#if LLVM_HAS_AARCH64_TARGET
    INITIALIZE(AArch64)
#endif
#if LLVM_HAS_NVPTX_TARGET
    INITIALIZE(NVPTX)
#endif
#undef INITIALIZE
  });
  std::string ignored;
  return TargetRegistry::lookupTarget(Triple(triple), ignored);
}

static model::Machine describeMachine(const MCSubtargetInfo &subtarget) {
  bool isX86 = subtarget.getTargetTriple().isX86();
  bool hasAvx512 = isX86 && subtarget.checkFeatures("+avx512f");
  bool hasAvx = isX86 && subtarget.checkFeatures("+avx");
  const Preset *preset = hasAvx512 ? &avx512 : isX86 ? &x86 : &arm;
  for (const Preset &candidate : presets)
    if (is_contained(split(candidate.cpus, ' '), subtarget.getCPU()))
      preset = &candidate;

  model::Machine machine;
  machine.threads = kDefaultThreads;
  machine.gigahertz = preset->gigahertz;
  machine.vectorBytes = hasAvx512 ? 64 : hasAvx ? 32 : 16;
  if (!isX86 && subtarget.checkFeatures("+sve"))
    machine.vectorBytes = preset->sveBytes;
  machine.vectorRegisters = isX86 && !hasAvx512 ? 16 : 32;
  machine.isa = getIsa(subtarget.getTargetTriple().str(), machine);
  machine.bf16DotProducts =
      subtarget.checkFeatures(isX86 ? "+avx512bf16" : "+bf16");
  machine.byteDotProducts = subtarget.checkFeatures(hasAvx512 ? "+avx512vnni"
                                                    : isX86   ? "+avxvnni"
                                                              : "+dotprod");
  machine.byteMatrixProducts = !isX86 && subtarget.checkFeatures("+i8mm");
  machine.amx = isX86 && subtarget.checkFeatures("+amx-int8,+amx-bf16");
  auto vector = static_cast<double>(machine.vectorBytes);
  machine.fmasPerCycle =
      std::min(isX86 ? kMaxFmas : kMaxArmFmas, preset->fmaBytes / vector);
  machine.loadsPerCycle = std::min(kMaxLoads, preset->loadBytes / vector);
  machine.storesPerCycle = std::min(kMaxStores, preset->storeBytes / vector);
  machine.fmaLatency = preset->fmaLatency;
  machine.loadLatency = preset->loadLatency;
  machine.instructionsPerCycle = preset->instructionsPerCycle;
  machine.lineBytes = preset->lineBytes;
  for (const CachePreset &cache : preset->caches)
    machine.caches.push_back(
        {cache.kibibytes * 1024, cache.ways, cache.bytesPerCycle, false});
  machine.caches.back().shared = true;
  machine.caches.back().cores = preset->cacheCores;
  machine.memoryBytesPerCycle = preset->memoryBytesPerCycle;
  machine.totalMemoryBytesPerCycle = preset->totalMemoryBytesPerCycle;
  return machine;
}

static std::optional<TargetDescription> askLlvm(StringRef cpu,
                                                StringRef features) {
  for (StringRef name :
       {"x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"}) {
    const Target *backend = findBackend(name);
    if (!backend)
      continue;
    Triple triple(name);
    auto create = [&](StringRef cpu, StringRef features) {
      return std::unique_ptr<MCSubtargetInfo>(
          backend->createMCSubtargetInfo(triple, cpu, features));
    };
    if (!create("", "")->isCPUStringValid(cpu))
      continue;
    std::unique_ptr<MCSubtargetInfo> subtarget = create(cpu, features);
    if (triple.isX86() && !subtarget->checkFeatures("+64bit"))
      continue;
    return TargetDescription{name.str(), cpu.str(), features.str(),
                             describeMachine(*subtarget)};
  }
  return std::nullopt;
}

std::optional<TargetDescription> describeCpu(StringRef cpu,
                                             StringRef features) {
  // Each pass asks for each op, and LLVM's tables are slow to set up.
  static std::mutex mutex;
  static StringMap<std::optional<TargetDescription>> known;
  std::lock_guard lock(mutex);
  auto [entry, fresh] = known.try_emplace((cpu + " " + features).str());
  if (fresh)
    entry->second = askLlvm(cpu, features);
  return entry->second;
}

} // namespace braid
