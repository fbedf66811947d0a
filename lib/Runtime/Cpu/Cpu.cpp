//===- Cpu.cpp - Whether compiled code can run here -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Cpu.h"

#include <cinttypes>
#include <cstdio>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#include <sys/prctl.h>
#endif

namespace braid::runtime {
namespace {

#if defined(__x86_64__)

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };

/// The registers that the system must save, as bits of XCR0.
enum State : uint32_t {
  kBase = 0,
  kYmm = 0x6,
  kZmm = 0xe6,
  kTiles = 3 << 17,
  kApx = 1 << 19
};

constexpr unsigned kExtended = 0x80000001;

struct Feature {
  const char *name;
  unsigned leaf, subleaf;
  Register answer;
  unsigned bit;
  State state;

  bool isPresent() const {
    unsigned answers[4];
    return __get_cpuid_count(leaf, subleaf, &answers[kEax], &answers[kEbx],
                             &answers[kEcx], &answers[kEdx]) &&
           (answers[answer] >> bit & 1) && (getSavedState() & state) == state &&
           (state != kTiles || mayUseTiles());
  }

  /// Linux lets a process use them once it has asked.
  static bool mayUseTiles() {
    constexpr int kRequestPermission = 0x1023, kTileData = 18;
    return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }

  static uint32_t getSavedState() {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE))
      return 0;
    asm("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
  }
};

// clang-format off
constexpr Feature kFeatures[] = {
    {"avx",             1,         0, kEcx, 28, kYmm},
    {"avx2",            7,         0, kEbx,  5, kYmm},
    {"avx512f",         7,         0, kEbx, 16, kZmm},
    {"avx512dq",        7,         0, kEbx, 17, kZmm},
    {"avx512ifma",      7,         0, kEbx, 21, kZmm},
    {"avx512cd",        7,         0, kEbx, 28, kZmm},
    {"avx512bw",        7,         0, kEbx, 30, kZmm},
    {"avx512vl",        7,         0, kEbx, 31, kZmm},
    {"avx512vbmi",      7,         0, kEcx,  1, kZmm},
    {"avx512vbmi2",     7,         0, kEcx,  6, kZmm},
    {"avx512vnni",      7,         0, kEcx, 11, kZmm},
    {"avx512bitalg",    7,         0, kEcx, 12, kZmm},
    {"avx512vpopcntdq", 7,         0, kEcx, 14, kZmm},
    {"avx512fp16",      7,         0, kEdx, 23, kZmm},
    {"avx512bf16",      7,         1, kEax,  5, kZmm},
    {"avxvnni",         7,         1, kEax,  4, kYmm},
    {"avxifma",         7,         1, kEax, 23, kYmm},
    {"avxvnniint8",     7,         1, kEdx,  4, kYmm},
    {"avxneconvert",    7,         1, kEdx,  5, kYmm},
    {"avxvnniint16",    7,         1, kEdx, 10, kYmm},
    // Bit 1 of AVX10's version number, which is 1 or 2.
    {"avx10.2",         0x24,      0, kEbx,  1, kZmm},
    {"AMX",             7,         0, kEdx, 25, kTiles},
    {"egpr",            7,         1, kEdx, 21, kApx},
    {"ndd",             7,         1, kEdx, 21, kApx},
    {"fma",             1,         0, kEcx, 12, kYmm},
    {"f16c",            1,         0, kEcx, 29, kYmm},
    {"xop",             kExtended, 0, kEcx, 11, kYmm},
    {"fma4",            kExtended, 0, kEcx, 16, kYmm},
    {"gfni",            7,         0, kEcx,  8, kBase},
    {"sse3",            1,         0, kEcx,  0, kBase},
    {"ssse3",           1,         0, kEcx,  9, kBase},
    {"sse4.1",          1,         0, kEcx, 19, kBase},
    {"sse4.2",          1,         0, kEcx, 20, kBase},
    {"sse4a",           kExtended, 0, kEcx,  6, kBase},
    {"movbe",           1,         0, kEcx, 22, kBase},
    {"popcnt",          1,         0, kEcx, 23, kBase},
    {"lzcnt",           kExtended, 0, kEcx,  5, kBase},
    {"bmi",             7,         0, kEbx,  3, kBase},
    {"bmi2",            7,         0, kEbx,  8, kBase},
    {"tbm",             kExtended, 0, kEcx, 21, kBase},
};
// clang-format on

int64_t getSveBytes() { return 0; }

#elif defined(__aarch64__)

/// Older C libraries lack the names of the newer bits.
struct Feature {
  const char *name;
  unsigned long word;
  unsigned bit;

  bool isPresent() const { return getauxval(word) >> bit & 1; }
};

constexpr Feature kFeatures[] = {
    {"lse", AT_HWCAP, 8},      {"fullfp16", AT_HWCAP, 10},
    {"rdm", AT_HWCAP, 12},     {"complxnum", AT_HWCAP, 14},
    {"rcpc", AT_HWCAP, 15},    {"sha3", AT_HWCAP, 17},
    {"dotprod", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},
    {"fp16fml", AT_HWCAP, 23}, {"sve2", AT_HWCAP2, 1},
    {"i8mm", AT_HWCAP2, 13},   {"bf16", AT_HWCAP2, 14},
    {"cssc", AT_HWCAP2, 34},   {"sve2p1", AT_HWCAP2, 36},
    {"mops", AT_HWCAP2, 43}};

int64_t getSveBytes() { return prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK; }

#else
#error "Braid's runtime is for x86-64 and AArch64"
#endif

} // namespace

static bool lists(const char *features, const char *name) {
  char word[32];
  snprintf(word, sizeof(word), " %s ", name);
  return strstr(features, word);
}

int32_t braidRtCheckCpu(const char *cpu, const char *features, int64_t sveBytes,
                        BraidContext *context) {
  char *message = context ? context->message : nullptr;
  size_t room = context ? sizeof(context->message) : 0;
  for (const Feature &feature : kFeatures) {
    if (!lists(features, feature.name) || feature.isPresent())
      continue;
    snprintf(message, room,
             "code for '%s' cannot run on this CPU, which lacks %s", cpu,
             feature.name);
    return BRAID_UNSUPPORTED_CPU;
  }
  if (sveBytes && sveBytes != getSveBytes()) {
    snprintf(message, room,
             "code for '%s' cannot run on this CPU, whose vectors have %" PRId64
             " bytes and not %" PRId64,
             cpu, getSveBytes(), sveBytes);
    return BRAID_UNSUPPORTED_CPU;
  }
  return BRAID_OK;
}

} // namespace braid::runtime
