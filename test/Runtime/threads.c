//===- threads.c - How many threads a call takes --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: braid-compile %S/Inputs/threads.mlir --emit=object -o kernels.o
// RUN: %cc -std=c11 -Wall -Wextra -Werror -I. %s kernels.o -rdynamic \
// RUN:   %braid_libs/libBraidRuntime.a -pthread -ldl -lm -o threads
// RUN: ./threads address-space
// RUN: env OMP_STACKSIZE=64M ./threads address-space
// RUN: env OMP_STACKSIZE=256 ./threads address-space
// RUN: ./threads processes
// RUN: env OMP_NUM_THREADS=1 ./threads one
// RUN: ./threads setting
// RUN: env OMP_PROC_BIND=true ./threads setting

#define _GNU_SOURCE
#include "kernels.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define EXPECT(condition)                                                      \
  ((condition) ? (void)0                                                       \
               : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))

enum { ITEMS = 4096 };

/// The threads of the process.
static int countThreads(void) {
  DIR *folder = opendir("/proc/self/task");
  int count = -2;
  while (readdir(folder))
    ++count;
  closedir(folder);
  return count;
}

/// Stands in for a limit on processes, which does not bind root.
static int mostThreads;
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                   void *(*run)(void *), void *data) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  if (mostThreads && countThreads() >= mostThreads)
    return EAGAIN;
  return create(thread, attributes, run, data);
}

static int (*getTeamSize)(void);
static void (*setThreads)(int);
static void (*parallel)(void (*)(void *), void *, unsigned, unsigned);

int32_t teamSize(void) { return getTeamSize(); }

/// The size of the team that runs a call in `context`.
static int call(BraidContext context) {
  static int32_t sizes[ITEMS];
  memset(sizes, 0, sizeof(sizes));
  BraidTensor output = {sizes, BRAID_I32, 1, (int64_t[]){ITEMS}, NULL};
  EXPECT(braid_teams(NULL, &output, &context) == BRAID_OK);
  for (int i = 0; i < ITEMS; ++i)
    EXPECT(sizes[i] > 0 && sizes[i] == sizes[0]);
  return sizes[0];
}

static int callOn(int threads) {
  return call((BraidContext){.threads = threads});
}

static void leaveAddressSpace(long megabytes) {
  long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  EXPECT(fscanf(file, "%ld", &pages) == 1);
  fclose(file);
  struct rlimit limit;
  getrlimit(RLIMIT_AS, &limit);
  limit.rlim_cur = megabytes
                       ? (rlim_t)(pages * getpagesize() + (megabytes << 20))
                       : limit.rlim_max;
  EXPECT(setrlimit(RLIMIT_AS, &limit) == 0);
}

static void testAddressSpace(void) {
  for (long megabytes = 1; megabytes < 8; ++megabytes) {
    leaveAddressSpace(megabytes);
    EXPECT(callOn(1024) < 1024);
  }
  leaveAddressSpace(100);
  int some = callOn(1024);
  EXPECT(some > 1 && some < 1024);
  leaveAddressSpace(0);
  EXPECT(callOn(some + 2) == some + 2);
}

static void doNothing(void *unused) { (void)unused; }

static void testProcesses(void) {
  for (mostThreads = 1; mostThreads <= 6; ++mostThreads)
    EXPECT(callOn(6) == mostThreads);
  // Another user of OpenMP shrinks the pool, and the room is gone meanwhile.
  parallel(doNothing, NULL, 2, 0);
  while (countThreads() > 2)
    sched_yield();
  mostThreads = 3;
  EXPECT(callOn(6) <= 3);
  mostThreads = 0;
  EXPECT(callOn(6) == 6 && callOn(3) == 3 && callOn(5) == 5);
}

static void testSetting(int allowed) {
  setThreads(1);
  BraidContext context = {0};
  EXPECT(braid_teams_sizes(NULL, NULL, &context.scratchBytes, &context) ==
         BRAID_OK);
  context.scratch = malloc(context.scratchBytes);
  EXPECT(call(context) == 1 && callOn(3) == 3);
  // Scratch that was measured under the limit serves without it.
  setThreads(ITEMS);
  EXPECT(call(context) == allowed);
  free(context.scratch);
}

/// braid::runtime::getAvailableCores.
int getAvailableCores(void) __asm__("_ZN5braid7runtime17getAvailableCoresEv");

int main(int count, char **arguments) {
  int allowed = getAvailableCores();
  // As an import of PyTorch does. OMP_PROC_BIND now binds this thread.
  void *openMp = dlopen("libgomp.so.1", RTLD_NOW);
  EXPECT(count == 2 && openMp);
  getTeamSize = dlsym(openMp, "omp_get_num_threads");
  setThreads = dlsym(openMp, "omp_set_num_threads");
  parallel = dlsym(openMp, "GOMP_parallel");
  if (!strcmp(arguments[1], "address-space"))
    testAddressSpace();
  else if (!strcmp(arguments[1], "processes"))
    testProcesses();
  else if (!strcmp(arguments[1], "one"))
    EXPECT(callOn(0) == 1 && countThreads() == 1);
  else
    testSetting(allowed);
}
