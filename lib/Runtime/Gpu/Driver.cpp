//===- Driver.cpp - The CUDA driver, loaded on demand ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Runtime/Driver.h"

#include <cstdio>
#include <dlfcn.h>
#include <pthread.h>

namespace braid::runtime {

static Driver driver;

static void load() {
  auto explain = [](const char *problem, const char *detail) {
    snprintf(driver.problem, sizeof(driver.problem), "%s: %s", problem, detail);
  };
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NODELETE);
  if (!library)
    return explain("this code needs an NVIDIA GPU, but there is no driver",
                   dlerror());
#define BRAID_FIND(name, suffix, ...)                                          \
  driver.name =                                                                \
      reinterpret_cast<decltype(driver.name)>(dlsym(library, #name #suffix));  \
  if (!driver.name)                                                            \
    return explain("the NVIDIA driver is older than CUDA 12.0",                \
                   "it lacks " #name);
  BRAID_DRIVER_FUNCTIONS(BRAID_FIND)
#undef BRAID_FIND
  if (DriverResult result = driver.cuInit(0))
    return explain("the NVIDIA driver finds no GPU that it can use",
                   driver.describe(result));
  driver.cuDriverGetVersion(&driver.version);
}

const Driver &Driver::get() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return driver;
}

const char *Driver::describe(DriverResult result) const {
  const char *text = nullptr;
  cuGetErrorString(result, &text);
  return text ? text : "an unknown error";
}

} // namespace braid::runtime
