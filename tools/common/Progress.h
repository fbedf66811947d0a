//===- Progress.h - A sign of life during long work -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_COMMON_PROGRESS_H
#define BRAID_TOOLS_COMMON_PROGRESS_H

#include <condition_variable>
#include <mutex>
#include <thread>

namespace braid {

/// While it lives, says on stderr what is going on and for how long, if that is
/// more than a moment.
class Progress {
public:
  explicit Progress(const char *activity);
  ~Progress();

private:
  void report(const char *activity);

  std::mutex mutex;
  std::condition_variable finished;
  bool isDone = false;
  std::thread reporter;
};

} // namespace braid

#endif // BRAID_TOOLS_COMMON_PROGRESS_H
