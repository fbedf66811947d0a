//===- Frame.h - The state of generated code on one thread ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_RUNTIME_CPU_FRAME_H
#define BRAID_LIB_RUNTIME_CPU_FRAME_H

#include "Arena.h"
#include "braid/Runtime/Runtime.h"

#include <csetjmp>

namespace braid::runtime {

class Call;

/// One thread's part in a call: where it allocates and where it unwinds to.
class Frame {
public:
  explicit Frame(const BraidContext &context) : context(context) {}

  /// The frame of the generated code that is running on this thread.
  static Frame &current();

  /// Runs `routine`, which must hold nothing with a destructor, in this frame.
  /// Returns false if it unwound.
  bool run(void (*routine)(void *), void *data);
  bool run(Routine *routine);

  /// Records a failure, and returns false.
  bool report(BraidStatus cause, const char *format, ...)
      __attribute__((format(printf, 3, 4)));
  /// Records a failed check. Each `{}` of `pattern` stands for the next value.
  bool reportCheck(const char *pattern, const int64_t (&values)[4]);
  /// Leaves the routine that `run` started, after a `report`.
  [[noreturn]] void unwind();

  /// Unwinds if memory has run out.
  void *allocate(int64_t bytes);

  const BraidContext &context;
  /// Null in a worker, which has no operands of its own and starts no threads.
  Call *call = nullptr;
  /// Whether it is doing the module's work on constants.
  bool initializing = false;
  Arena arena;
  BraidStatus status = BRAID_OK;
  char message[sizeof(BraidContext::message)];

private:
  std::jmp_buf exit;
};

/// The monotonic clock.
int64_t getNanoseconds();

} // namespace braid::runtime

#endif // BRAID_LIB_RUNTIME_CPU_FRAME_H
