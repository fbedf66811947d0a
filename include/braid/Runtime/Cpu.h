//===- Cpu.h - Whether compiled code can run here ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_CPU_H
#define BRAID_RUNTIME_CPU_H

#include "braid/Runtime/Abi.h"

namespace braid::runtime {
extern "C" {

/// Returns BRAID_UNSUPPORTED_CPU, with the cause in `context` if there is one,
/// unless this CPU and its system run code that was compiled for `cpu`.
/// `features` holds LLVM's names, each with a space on both sides; those that
/// Braid never emits an instruction of are ignored. `sveBytes` is the vector
/// length that the code assumes, or zero.
int32_t braidRtCheckCpu(const char *cpu, const char *features, int64_t sveBytes,
                        BraidContext *context);
}
} // namespace braid::runtime

#endif // BRAID_RUNTIME_CPU_H
