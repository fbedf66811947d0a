//===- Crew.cpp - Threads that stay for a whole call ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The caller opens a task on the board, works on it, closes it, and waits for
// the members that are busy. A member marks itself busy and then checks that
// the task is still open. All four accesses are sequentially consistent, so
// either the caller sees the mark or the member sees the task closed. A member
// that is asleep or has lost its core therefore delays no work op.
//
//===----------------------------------------------------------------------===//

#include "Crew.h"

#include "Frame.h"
#include "braid/Runtime/Threads.h"

#include <climits>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braid::runtime {

constexpr uint32_t kDismissed = UINT32_MAX - 1;

/// How long a thread spins before it offers its core to others. The caller is
/// slower to do so, since all else waits for it to get the core back.
constexpr int64_t kMemberSpinNanoseconds = 5'000;
constexpr int64_t kCallerSpinNanoseconds = 50'000;
/// When it goes to sleep. Waking takes tens of microseconds in a virtual
/// machine, which is little only beside a wait this long.
constexpr int64_t kAwakeNanoseconds = 1'000'000;

/// It lies on its member's stack, which lasts until the crew is dismissed.
struct Crew::Seat {
  alignas(kAlignment) std::atomic<uint32_t> isBusy{0};
  /// On a line that never changes, so that the caller's reads of all seats
  /// overlap.
  alignas(kAlignment) Seat *next = nullptr;
};

static void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

/// Returns the first value of `word` that is not `old`.
static uint32_t awaitChange(std::atomic<uint32_t> &word, uint32_t old,
                            std::atomic<int32_t> &sleepers,
                            int64_t spinNanoseconds) {
  constexpr int kSpinsPerRound = 64;
  for (int64_t start = 0;;) {
    for (int spin = 0; spin < kSpinsPerRound; ++spin) {
      if (uint32_t value = word.load(); value != old)
        return value;
      relax();
    }
    int64_t now = getNanoseconds();
    start = start ? start : now;
    if (now - start > kAwakeNanoseconds) {
      ++sleepers;
      if (word.load() == old)
        syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, old, nullptr);
      --sleepers;
    } else if (now - start > spinNanoseconds) {
      sched_yield();
    }
  }
}

static void change(std::atomic<uint32_t> &word, uint32_t value,
                   const std::atomic<int32_t> &sleepers) {
  word.store(value);
  if (sleepers.load())
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

int32_t Crew::getSize(int32_t wanted, bool isDefault) {
  if (!size)
    size = prepareOpenMp(wanted, isDefault);
  // A function that the source calls may fork in the middle of a call.
  return isForkedChild() ? 1 : size;
}

void Crew::serve(int32_t member) {
  Seat seat;
  seat.next = seats.load();
  while (!seats.compare_exchange_weak(seat.next, &seat))
    continue;
  for (uint32_t state = 0;;) {
    state = awaitChange(board.state, state, sleepingMembers,
                        kMemberSpinNanoseconds);
    if (state == kDismissed)
      return;
    if (state % 2 == 0)
      continue;
    seat.isBusy.store(1);
    if (board.state.load() == state && member < board.workers)
      board.task(board.data, member);
    change(seat.isBusy, 0, sleepingCallers);
  }
}

void Crew::run(int32_t workers, void (*task)(void *, int32_t), void *data) {
  board.workers = workers;
  board.task = task;
  board.data = data;
  uint32_t open =
      (board.state.load(std::memory_order_relaxed) + 1) % kDismissed;
  change(board.state, open, sleepingMembers);
  // OpenMP ends the threads that a smaller team leaves out, so it is always
  // asked for all of them.
  if (!isStarted) {
    isStarted = true;
    forkOpenMp(
        size,
        [](void *crew) { static_cast<Crew *>(crew)->serve(getOpenMpMember()); },
        this);
  }
  task(data, 0);
  board.state.store((open + 1) % kDismissed);
  for (Seat *seat = seats.load(); seat; seat = seat->next)
    awaitChange(seat->isBusy, 1, sleepingCallers, kCallerSpinNanoseconds);
}

Crew::~Crew() {
  if (!isStarted || isForkedChild())
    return;
  change(board.state, kDismissed, sleepingMembers);
  joinOpenMp();
}

} // namespace braid::runtime
