//===- Cores.cpp - The cores that this process may use --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>
#include <sched.h>
#include <unistd.h>

namespace braid::runtime {

/// Reads up to two numbers from `folder`/`name`, and returns how many it found.
static int readNumbers(const char *folder, const char *name, long &first,
                       long &second) {
  char path[PATH_MAX + NAME_MAX];
  snprintf(path, sizeof(path), "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file)
    return 0;
  int count = fscanf(file, "%ld %ld", &first, &second);
  fclose(file);
  return count;
}

/// The limit that one cgroup sets, in either version's files, or zero.
static int readLimit(const char *folder) {
  long quota = 0, period = 0, unused = 0;
  if (readNumbers(folder, "cpu.max", quota, period) != 2) {
    readNumbers(folder, "cpu.cfs_quota_us", quota, unused);
    readNumbers(folder, "cpu.cfs_period_us", period, unused);
  }
  if (quota <= 0 || period <= 0)
    return 0;
  return static_cast<int>((quota + period - 1) / period);
}

static int tighter(int lhs, int rhs) {
  return lhs && rhs ? std::min(lhs, rhs) : lhs + rhs;
}

int getCgroupCores(const char *membership, const char *root) {
  FILE *file = fopen(membership, "re");
  if (!file)
    return 0;
  int limit = 0;
  // A line is `id:controllers:path`; version 2 lists no controllers.
  char line[PATH_MAX / 2];
  while (fgets(line, sizeof(line), file)) {
    line[strcspn(line, "\n")] = '\0';
    char *controllers = strchr(line, ':');
    char *path = controllers ? strchr(++controllers, ':') : nullptr;
    if (!path)
      continue;
    *path++ = '\0';
    // The limit of any ancestor holds too. In a container, only the root of
    // the hierarchy may be visible.
    for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
      *end = '\0';
      char folder[PATH_MAX];
      snprintf(folder, sizeof(folder), "%s/%s%s", root, controllers, path);
      limit = tighter(limit, readLimit(folder));
    }
  }
  fclose(file);
  return limit;
}

int getAvailableCores() {
  cpu_set_t mask;
  int cores = sched_getaffinity(0, sizeof(mask), &mask) == 0
                  ? CPU_COUNT(&mask)
                  : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return tighter(std::max(cores, 1),
                 getCgroupCores("/proc/self/cgroup", "/sys/fs/cgroup"));
}

} // namespace braid::runtime
