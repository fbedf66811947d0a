//===- Work.cpp - Handing work items to threads ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Neighbouring items share operands, so each worker starts on a contiguous
// range of its own. One that finishes early takes items from the others.
// Items that come heaviest first form one range, which all workers share.
//
//===----------------------------------------------------------------------===//

#include "Call.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <new>

namespace braid::runtime {
namespace {
/// The items that one worker starts with, on a cache line of their own.
struct alignas(kAlignment) Share {
  std::atomic<int64_t> next;
  int64_t end;
};

/// How one work op is spread, and the memory that takes.
struct Team {
  /// The most threads that the call may use, of which `workers` have items.
  int32_t threads = 1;
  int32_t workers = 1;
  int64_t scratchStride;

  Team(const Frame &frame, int64_t items, int64_t scratchBytes, bool serial)
      : scratchStride(alignUp(scratchBytes)) {
    if (serial || items <= 1 || !frame.call)
      return;
    threads = frame.context.threads;
    if (threads == 0)
      threads = getDefaultThreads();
    workers = static_cast<int32_t>(std::min<int64_t>(threads, items));
  }

  int64_t getBytes() const {
    int64_t each = scratchStride + static_cast<int64_t>(sizeof(Share));
    return each < kMaxBytes / kMaxThreads ? workers * each : kMaxBytes;
  }

  /// Fixed at first use, so that a size measured once stays enough, whatever
  /// limit OpenMP is given later.
  static int32_t getDefaultThreads() {
    static std::atomic<int32_t> cores{0};
    if (cores.load(std::memory_order_relaxed) == 0)
      cores = std::min(getAvailableCores(), kMaxThreads);
    return cores.load(std::memory_order_relaxed);
  }
};

struct Job {
  Frame &caller;
  const Team &team;
  WorkFunction *function;
  const int64_t *arguments;
  Share *shares;
  char *scratch;
  bool heaviestFirst;
  /// The caller's rounding and denormal modes. Workers adopt them, since a
  /// result must not depend on which thread computed it.
  femode_t modes{};
  std::atomic<bool> failed{false};

  void takeItems(int32_t worker);
  void runWorker(int32_t worker);
};
} // namespace

void Job::takeItems(int32_t worker) {
  // Tiny items are taken a few at a time, to keep the counter's cost small.
  constexpr int64_t kTakesPerShare = 256;
  int64_t batch = shares[0].end / kTakesPerShare + 1;
  char *ownScratch = scratch + worker * team.scratchStride;
  for (int32_t i = 0; i < team.workers; ++i) {
    Share &share = shares[(worker + i) % team.workers];
    while (share.next.load(std::memory_order_relaxed) < share.end &&
           !failed.load(std::memory_order_relaxed)) {
      // The items before this one are no lighter, so such a take holds a small
      // part of the work however unequal they are.
      if (heaviestFirst)
        batch = share.next.load(std::memory_order_relaxed) /
                    (kTakesPerShare * team.workers) +
                1;
      int64_t item = share.next.fetch_add(batch, std::memory_order_relaxed);
      for (int64_t end = std::min(item + batch, share.end); item < end; ++item)
        function(arguments, item, ownScratch);
    }
  }
}

void Job::runWorker(int32_t worker) {
  if (worker >= team.workers)
    return;
  femode_t ownModes;
  fegetmode(&ownModes);
  fesetmode(&modes);
  auto take = [&] { takeItems(worker); };
  Frame frame(caller.context);
  bool passed = frame.run(
      [](void *data) { (*static_cast<decltype(take) *>(data))(); }, &take);
  fesetmode(&ownModes);
  if (!passed && !failed.exchange(true))
    caller.report(frame.status, "%s", frame.message);
}

/// Returns the number of workers.
static int32_t runWork(Frame &frame, WorkFunction *function,
                       const int64_t *arguments, int64_t items,
                       int64_t scratchBytes, int64_t order) {
  const BraidContext &context = frame.context;
  Team team(frame, items, scratchBytes, order == kSerial);
  auto *shares = static_cast<Share *>(frame.allocate(team.getBytes()));
  auto *scratch = reinterpret_cast<char *>(shares + team.workers);

  if (team.workers > 1 && !context.runOnPool)
    team.workers = std::min(
        team.workers, frame.call->crew.getSize(team.threads, !context.threads));
  if (team.workers == 1) {
    for (int64_t item = 0; item < items; ++item)
      function(arguments, item, scratch);
    frame.arena.release(shares);
    return 1;
  }

  int64_t begin = 0;
  for (int32_t i = 0; i < team.workers; ++i) {
    int64_t end = begin + items / team.workers + (i < items % team.workers);
    if (order == kHeaviestFirst)
      end = items;
    new (shares + i) Share{{begin}, end};
    begin = end;
  }
  Job job{frame,
          team,
          function,
          arguments,
          shares,
          scratch,
          order == kHeaviestFirst};
  fegetmode(&job.modes);
  auto task = [](void *data, int32_t worker) {
    static_cast<Job *>(data)->runWorker(worker);
  };
  if (context.runOnPool)
    context.runOnPool(context.pool, team.workers, task, &job);
  else
    frame.call->crew.run(team.workers, task, &job);
  if (job.failed)
    frame.unwind();
  frame.arena.release(shares);
  return team.workers;
}

/// The threads that a work op with enough items would get.
static int32_t countThreads(Frame &frame) {
  const BraidContext &context = frame.context;
  int32_t threads =
      context.threads ? context.threads : Team::getDefaultThreads();
  return threads == 1 || context.runOnPool
             ? threads
             : frame.call->crew.getSize(threads, !context.threads);
}

void braidRtRunWorkAt(WorkFunction *function, const int64_t *arguments,
                      int64_t items, int64_t scratchBytes, int64_t order,
                      const char *site) {
  Frame &frame = Frame::current();
  BraidProfile *profile = frame.call ? frame.context.profile : nullptr;
  int64_t begin = profile ? getNanoseconds() : 0;
  int32_t workers =
      runWork(frame, function, arguments, items, scratchBytes, order);
  if (profile)
    profile->record(profile,
                    {begin, getNanoseconds(), site, arguments, items,
                     countThreads(frame), workers, frame.initializing});
}

void braidRtRunWork(WorkFunction *function, const int64_t *arguments,
                    int64_t items, int64_t scratchBytes, int64_t order) {
  braidRtRunWorkAt(function, arguments, items, scratchBytes, order, "{}");
}

void braidRtReserveWork(int64_t items, int64_t scratchBytes, int64_t order) {
  Frame &frame = Frame::current();
  Team team(frame, items, scratchBytes, order == kSerial);
  frame.arena.release(frame.allocate(team.getBytes()));
}

} // namespace braid::runtime
