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
/// and returns how many `forkOpenMp` may ask for. That is 1 where OpenMP is
/// missing, or in a forked child, where it would wait for threads that were not
/// copied. `isDefault` subjects `wanted` to OpenMP's own setting.
int32_t prepareOpenMp(int32_t wanted, bool isDefault);

/// Has the other threads of a team of up to `threads` call `member`, and
/// returns at once.
void forkOpenMp(int32_t threads, void (*member)(void *), void *data);
/// Waits for those calls.
void joinOpenMp();
/// This thread's number in its team; the one that forked it has 0.
int32_t getOpenMpMember();

/// Whether this process is a copy of one that may have had threads.
bool isForkedChild();

} // namespace braid::runtime

#endif // BRAID_RUNTIME_THREADS_H
