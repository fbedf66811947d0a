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
// It ends the process if it cannot create a thread. So before its pool grows,
// the same threads are created here on trial, and it is asked only for as many
// as could be.
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Threads.h"

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace braid::runtime {

constexpr char kOpenMpName[] = "libgomp.so.1";

static void (*gompParallelStart)(void (*)(void *), void *, unsigned),
    (*gompParallelEnd)();
static int (*ompGetThreadNum)(), (*ompGetNumThreads)(), (*ompGetMaxThreads)(),
    (*ompGetLevel)(), (*ompGetActiveLevel)(), (*ompGetMaxActiveLevels)();
static std::atomic<bool> forked{false};

__attribute__((constructor)) static void watchForks() {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
}

bool isForkedChild() { return forked.load(std::memory_order_relaxed); }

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

template <typename Function>
static bool find(void *library, const char *name, Function *&function) {
  return (function = reinterpret_cast<Function *>(dlsym(library, name)));
}

static void loadOpenMp() {
  void *library = dlopen(kOpenMpName, RTLD_NOW | RTLD_NODELETE);
  if (library && !isForkWithoutExec() &&
      find(library, "omp_get_thread_num", ompGetThreadNum) &&
      find(library, "omp_get_num_threads", ompGetNumThreads) &&
      find(library, "omp_get_max_threads", ompGetMaxThreads) &&
      find(library, "omp_get_level", ompGetLevel) &&
      find(library, "omp_get_active_level", ompGetActiveLevel) &&
      find(library, "omp_get_max_active_levels", ompGetMaxActiveLevels) &&
      find(library, "GOMP_parallel_end", gompParallelEnd))
    find(library, "GOMP_parallel_start", gompParallelStart);
}

int getCoresBeforeBinding() {
  void *library = dlopen(kOpenMpName, RTLD_NOW | RTLD_NOLOAD);
  if (!library)
    return 0;
  int (*countPlaces)() = nullptr, (*countProcessors)() = nullptr;
  int cores = find(library, "omp_get_num_places", countPlaces) &&
                      find(library, "omp_get_num_procs", countProcessors) &&
                      countPlaces()
                  ? countProcessors()
                  : 0;
  dlclose(library);
  return cores;
}

/// The stack that OpenMP gives each thread, or zero for the system's default.
static size_t getStackBytes() {
  for (const char *name : {"OMP_STACKSIZE", "GOMP_STACKSIZE"}) {
    const char *text = getenv(name);
    char *end = nullptr;
    if (size_t number = text ? strtoull(text, &end, 10) : 0) {
      int unit = tolower(end[strspn(end, " \t")]);
      return number << (unit == 'b'   ? 0
                        : unit == 'm' ? 20
                        : unit == 'g' ? 30
                                      : 10);
    }
  }
  return 0;
}

static long getThreadId() { return syscall(SYS_gettid); }

/// Whether the kernel still counts this thread of the process.
static bool isAlive(long id) {
  return syscall(SYS_tgkill, getpid(), id, 0) == 0;
}

/// How many of `count` more threads the process can have at once.
static int32_t tryThreads(int32_t count) {
  // OpenMP and the C library also end the process if a small allocation fails.
  constexpr size_t kSpareBytes = 2 << 20, kSpareBytesEach = 32 << 10;
  struct Trial {
    pthread_t thread;
    pthread_mutex_t *gate;
    long id;
  };
  size_t bytes = kSpareBytes + count * kSpareBytesEach;
  void *spare = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (spare == MAP_FAILED)
    return 0;
  auto *trials = static_cast<Trial *>(spare);

  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (size_t stackBytes = getStackBytes())
    pthread_attr_setstacksize(&attributes, stackBytes);
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  auto wait = [](void *data) -> void * {
    auto *trial = static_cast<Trial *>(data);
    trial->id = getThreadId();
    pthread_mutex_lock(trial->gate);
    pthread_mutex_unlock(trial->gate);
    return nullptr;
  };
  pthread_mutex_lock(&gate);
  int32_t made = 0;
  for (; made < count; ++made) {
    trials[made].gate = &gate;
    if (pthread_create(&trials[made].thread, &attributes, wait, trials + made))
      break;
  }
  pthread_mutex_unlock(&gate);
  for (int32_t i = 0; i < made; ++i) {
    pthread_join(trials[i].thread, nullptr);
    // A joined thread counts against the limit on processes a moment longer.
    while (isAlive(trials[i].id))
      sched_yield();
  }
  pthread_attr_destroy(&attributes);
  munmap(spare, bytes);
  return made;
}

int32_t prepareOpenMp(int32_t wanted, bool isDefault) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (isForkedChild())
    return 1;
  pthread_once(&once, loadOpenMp);
  if (!gompParallelStart || ompGetActiveLevel() >= ompGetMaxActiveLevels())
    return 1;
  if (isDefault)
    wanted = std::min(wanted, ompGetMaxThreads());
  if (wanted <= 1)
    return 1;
  // A nested team has no pool.
  if (ompGetLevel())
    return 1 + tryThreads(wanted - 1);

  // Each calling thread has a pool. Whenever anyone asks it for a smaller team,
  // it ends its last threads.
  static thread_local struct {
    int32_t threads;
    long last;
  } pool;
  int32_t threads = pool.threads > 1 && isAlive(pool.last) ? pool.threads : 1;
  if (threads == wanted)
    return threads;
  // Two callers must not both count on the same room.
  static pthread_mutex_t growth = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&growth);
  int32_t next =
      wanted < threads ? wanted : threads + tryThreads(wanted - threads);
  if (next != threads) {
    pool.threads = next;
    auto enroll = [](void *last) {
      if (ompGetThreadNum() == ompGetNumThreads() - 1)
        *static_cast<long *>(last) = getThreadId();
    };
    forkOpenMp(next, enroll, &pool.last);
    enroll(&pool.last);
    joinOpenMp();
  }
  pthread_mutex_unlock(&growth);
  return next;
}

void forkOpenMp(int32_t threads, void (*member)(void *), void *data) {
  gompParallelStart(member, data, threads);
}

void joinOpenMp() { gompParallelEnd(); }

int32_t getOpenMpMember() { return ompGetThreadNum(); }

} // namespace braid::runtime
