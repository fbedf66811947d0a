//===- Threads.h - The default thread pool ----------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_THREADS_H
#define BRAID_LIB_RUNTIME_THREADS_H

#include <cstdint>

namespace braid::runtime {

/// Whether GNU OpenMP is installed and safe to use. It is not in a forked
/// child, where it would wait for threads that were not copied.
bool canUseOpenMp();

/// A BraidPoolFunction. A team may be smaller than asked, so unlike a host's
/// pool this one can leave some workers out; worker 0 always runs.
void runOnOpenMp(void *pool, int32_t workers, void (*task)(void *, int32_t),
                 void *data);

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_THREADS_H
