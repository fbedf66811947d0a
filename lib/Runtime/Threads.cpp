//===- Threads.cpp - The default thread pool ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// GNU OpenMP is opened by its soname. That finds the copy which the process
// already uses, such as PyTorch's, and never LLVM's `libgomp.so`, a link to an
// OpenMP whose threads would spin against it.
//
//===----------------------------------------------------------------------===//

#include "Threads.h"

#include <atomic>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>

namespace braid::runtime {

static void (*gompParallel)(void (*)(void *), void *, unsigned, unsigned);
static int (*ompGetThreadNum)();
static std::atomic<bool> forked{false};

__attribute__((constructor)) static void watchForks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

/// Catches a fork that came before this library was loaded.
static bool isForkWithoutExec() {
  constexpr unsigned kForkNoExec = 0x40; // Linux's PF_FORKNOEXEC.
  FILE *file = fopen("/proc/self/stat", "re");
  if (!file)
    return false;
  char line[256];
  const char *name = fgets(line, sizeof(line), file);
  fclose(file);
  name = name ? strrchr(line, ')') : nullptr;
  unsigned flags = 0;
  return name && sscanf(name, ") %*c %*d %*d %*d %*d %*d %u", &flags) == 1 &&
         (flags & kForkNoExec);
}

static void loadOpenMp() {
  void *library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!library || isForkWithoutExec())
    return;
  ompGetThreadNum = reinterpret_cast<decltype(ompGetThreadNum)>(
      dlsym(library, "omp_get_thread_num"));
  gompParallel =
      reinterpret_cast<decltype(gompParallel)>(dlsym(library, "GOMP_parallel"));
}

bool canUseOpenMp() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (forked.load(std::memory_order_relaxed))
    return false;
  pthread_once(&once, loadOpenMp);
  return gompParallel && ompGetThreadNum;
}

void runOnOpenMp(void *, int32_t workers, void (*task)(void *, int32_t),
                 void *data) {
  struct Closure {
    void (*task)(void *, int32_t);
    void *data;
  } closure{task, data};
  auto member = [](void *opaque) {
    auto *closure = static_cast<Closure *>(opaque);
    closure->task(closure->data, ompGetThreadNum());
  };
  gompParallel(member, &closure, workers, /*flags=*/0);
}

} // namespace braid::runtime
