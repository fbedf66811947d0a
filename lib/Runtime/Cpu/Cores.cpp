//===- Cores.cpp - The cores that this process may use --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Runtime.h"
#include "braid/Runtime/Threads.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstdlib>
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
  return static_cast<int>(std::min<long>((quota - 1) / period + 1, INT_MAX));
}

static int tighter(int lhs, int rhs) {
  return lhs && rhs ? std::min(lhs, rhs) : lhs + rhs;
}

/// The limit of the cgroup at `path` below `top`; that of any ancestor holds
/// too. In a container, only the top may be visible.
static int readLimits(const char *top, const char *path) {
  char folder[PATH_MAX];
  if (snprintf(folder, sizeof(folder), "%s%s", top, path) >= PATH_MAX)
    return 0;
  int limit = readLimit(folder);
  while (char *end = strrchr(folder + strlen(top), '/')) {
    *end = '\0';
    limit = tighter(limit, readLimit(folder));
  }
  return limit;
}

/// Whether the list, which commas separate, names the controller `cpu`.
static bool hasCpu(const char *list) {
  for (;; ++list) {
    size_t length = strcspn(list, ",");
    if (length == 3 && !strncmp(list, "cpu", length))
      return true;
    if (!*(list += length))
      return false;
  }
}

/// The tightest of the limits that `visit` finds for the lines of a file.
template <typename Visit>
static int visitLines(const char *name, Visit visit) {
  FILE *file = fopen(name, "re");
  if (!file)
    return 0;
  int limit = 0;
  char *line = nullptr;
  for (size_t room = 0; getline(&line, &room, file) > 0;) {
    line[strcspn(line, "\n")] = '\0';
    limit = tighter(limit, visit(line));
  }
  free(line);
  fclose(file);
  return limit;
}

/// Undoes mountinfo's octal escapes, such as `\040` for a space.
static void unescape(char *text) {
  for (const char *from = text; (*text = *from); ++text, ++from)
    if (*from == '\\' &&
        sscanf(from + 1, "%3hho", reinterpret_cast<unsigned char *>(text)) == 1)
      from += strnlen(from + 1, 3);
}

/// The limit of the cgroup `path`, if a line of mountinfo shows its hierarchy.
static int readMount(char *line, bool isVersion2, const char *path) {
  // The line is `id parent device root point ... - type source options`.
  char *rest = strstr(line, " - ");
  if (!rest)
    return 0;
  *rest = '\0';
  rest += 3;
  const char *type = strsep(&rest, " ");
  strsep(&rest, " ");
  if (isVersion2 ? strcmp(type, "cgroup2") != 0
                 : strcmp(type, "cgroup") != 0 || !rest || !hasCpu(rest))
    return 0;
  for (int field = 0; field < 3; ++field)
    strsep(&line, " ");
  char *root = strsep(&line, " "), *point = strsep(&line, " ");
  if (!point)
    return 0;
  unescape(root);
  unescape(point);
  size_t length = strcmp(root, "/") ? strlen(root) : 0;
  bool isBelow =
      !strncmp(path, root, length) && (!path[length] || path[length] == '/');
  return isBelow ? readLimits(point, path + length) : 0;
}

int getCgroupCores(const char *membership, const char *root,
                   const char *mounts) {
  return visitLines(membership, [&](char *line) {
    // A line is `id:controllers:path`; version 2 lists no controllers.
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":"), *path = line;
    if (!path || (*controllers && !hasCpu(controllers)))
      return 0;
    int limit = visitLines(mounts, [&](char *mount) {
      return readMount(mount, !*controllers, path);
    });
    // A sandbox may show these folders without listing them as mounts.
    for (const char *name : {controllers, "cpu", "cpu,cpuacct"}) {
      char top[PATH_MAX];
      snprintf(top, sizeof(top), "%s/%s", root, name);
      limit = tighter(limit, readLimits(top, path));
      if (!*controllers)
        break;
    }
    return limit;
  });
}

int getAvailableCores() {
  int cores = getCoresBeforeBinding();
  cpu_set_t mask[kMaxThreads / CPU_SETSIZE];
  if (!cores)
    cores = sched_getaffinity(0, sizeof(mask), mask) == 0
                ? CPU_COUNT_S(sizeof(mask), mask)
                : static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return tighter(std::max(cores, 1),
                 getCgroupCores("/proc/self/cgroup", "/sys/fs/cgroup"));
}

} // namespace braid::runtime
