//===- Progress.cpp - A sign of life during long work ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Progress.h"

#include <chrono>
#include <cstdio>
#include <unistd.h>

namespace braid {

Progress::Progress(const char *activity)
    : reporter([this, activity] { report(activity); }) {}

Progress::~Progress() {
  {
    std::scoped_lock lock(mutex);
    isDone = true;
  }
  finished.notify_one();
  reporter.join();
}

void Progress::report(const char *activity) {
  // A terminal's line is rewritten each second; a log gets a few lines.
  constexpr int kFirstSeconds = 2, kLogSeconds = 10;
  bool isTerminal = isatty(STDERR_FILENO);
  auto start = std::chrono::steady_clock::now();
  std::unique_lock lock(mutex);
  int seconds = kFirstSeconds;
  while (!finished.wait_until(lock, start + std::chrono::seconds(seconds),
                              [&] { return isDone; })) {
    std::fprintf(stderr, "%s (%d s)%c", activity, seconds,
                 isTerminal ? '\r' : '\n');
    seconds += isTerminal ? 1 : kLogSeconds;
  }
  if (isTerminal && seconds > kFirstSeconds)
    std::fputs("\033[K", stderr);
}

} // namespace braid
