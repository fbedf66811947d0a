//===- Threads.h - The default thread pool ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_RUNTIME_THREADS_H
#define BRAID_RUNTIME_THREADS_H

#include <cstdint>

namespace braid::runtime {

/// The cores that the process had before GNU OpenMP bound its threads to single
/// ones. Zero if it has bound none.
int getCoresBeforeBinding();

/// Has GNU OpenMP start a team of up to `wanted` threads for the calling one,
/// and returns how many `runOnOpenMp` may ask for. That is 1 where OpenMP is
/// missing, or in a forked child, where it would wait for threads that were not
/// copied. `isDefault` subjects `wanted` to OpenMP's own setting.
int32_t prepareOpenMp(int32_t wanted, bool isDefault);

/// A team may be smaller than asked, so unlike a host's pool this one can leave
/// some workers out; worker 0 always runs.
void runOnOpenMp(int32_t workers, void (*task)(void *, int32_t), void *data);

} // namespace braid::runtime

#endif // BRAID_RUNTIME_THREADS_H
