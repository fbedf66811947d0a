//===- Frame.cpp - The state of generated code on one thread --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frame.h"

#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <ctime>

namespace braid::runtime {

static thread_local Frame *currentFrame = nullptr;

int64_t getNanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * int64_t{1000000000} + now.tv_nsec;
}

Frame &Frame::current() { return *currentFrame; }

bool Frame::run(void (*routine)(void *), void *data) {
  Frame *outer = currentFrame;
  currentFrame = this;
  if (_setjmp(exit) == 0)
    routine(data);
  currentFrame = outer;
  return status == BRAID_OK;
}

bool Frame::run(Routine *routine) {
  return run([](void *data) { reinterpret_cast<Routine *>(data)(); },
             reinterpret_cast<void *>(routine));
}

bool Frame::report(BraidStatus cause, const char *format, ...) {
  status = cause;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof(message), format, arguments);
  va_end(arguments);
  return false;
}

void Frame::unwind() { _longjmp(exit, 1); }

void *Frame::allocate(int64_t bytes) {
  if (void *pointer = arena.allocate(bytes))
    return pointer;
  report(BRAID_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes%s", bytes,
         bytes >= kMaxBytes ? " or more" : "");
  unwind();
}

void *braidRtAllocate(int64_t bytes) {
  return Frame::current().allocate(bytes);
}

void braidRtFree(void *pointer) { Frame::current().arena.release(pointer); }

void braidRtFail(const char *message, int64_t compared, int64_t lhs,
                 int64_t rhs) {
  Frame &frame = Frame::current();
  if (compared)
    frame.report(BRAID_CHECK_FAILED, "%s (%" PRId64 " against %" PRId64 ")",
                 message, lhs, rhs);
  else
    frame.report(BRAID_CHECK_FAILED, "%s", message);
  frame.unwind();
}

bool Frame::reportCheck(const char *pattern, const int64_t (&values)[4]) {
  char text[sizeof(message)] = "";
  for (int64_t value : values) {
    const char *hole = strstr(pattern, "{}");
    if (!hole)
      break;
    size_t used = strlen(text);
    snprintf(text + used, sizeof(text) - used, "%.*s%" PRId64,
             static_cast<int>(hole - pattern), pattern, value);
    pattern = hole + 2;
  }
  return report(BRAID_CHECK_FAILED, "%s%s", text, pattern);
}

void braidRtFailWith(const char *message, int64_t first, int64_t second,
                     int64_t third, int64_t fourth) {
  Frame &frame = Frame::current();
  frame.reportCheck(message, {first, second, third, fourth});
  frame.unwind();
}

} // namespace braid::runtime
