//===- Crew.h - Threads that stay for a whole call --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_CPU_CREW_H
#define BRAID_LIB_RUNTIME_CPU_CREW_H

#include "braid/Runtime/Runtime.h"

#include <atomic>

namespace braid::runtime {

/// One team of OpenMP's, which is forked at a call's first parallel work op and
/// joined when the call ends. Only the calling thread may use it.
class Crew {
public:
  Crew() = default;
  Crew(const Crew &) = delete;
  Crew &operator=(const Crew &) = delete;
  ~Crew();

  /// How many threads it has or will have, the caller among them. The arguments
  /// are those of `prepareOpenMp`, and count only the first time.
  int32_t getSize(int32_t wanted, bool isDefault);

  /// Calls `task(data, 0)`, while each member below `workers` that turns up
  /// meanwhile calls it with its own number. Returns when those calls have.
  /// Worker 0 must therefore be able to do all the work alone.
  void run(int32_t workers, void (*task)(void *, int32_t), void *data);

private:
  struct Seat;
  void serve(int32_t member);

  int32_t size = 0;
  bool isStarted = false;

  /// All that a waiting member reads, which only the caller writes.
  struct alignas(kAlignment) Board {
    /// Odd while a task is open, and different for each; or `kDismissed`.
    std::atomic<uint32_t> state{0};
    int32_t workers;
    void (*task)(void *, int32_t);
    void *data;
  } board;

  /// These change only when a thread arrives, falls asleep or wakes.
  alignas(kAlignment) std::atomic<Seat *> seats{nullptr};
  std::atomic<int32_t> sleepingMembers{0}, sleepingCallers{0};
};

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_CPU_CREW_H
