//===- DeviceArrays.cpp - Copies of a call's arrays on a GPU --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DeviceArrays.h"

using namespace llvm;

namespace braid {

Expected<std::shared_ptr<DeviceArrays>> DeviceArrays::open() {
  auto arrays = std::make_shared<DeviceArrays>();
  const runtime::Driver &driver = arrays->driver;
  if (driver.problem[0])
    return createStringError(Twine(driver.problem));
  if (runtime::DriverResult result =
          driver.cuDevicePrimaryCtxRetain(&arrays->context, /*ordinal=*/0))
    return createStringError(Twine("cannot make a CUDA context: ") +
                             driver.describe(result));
  return arrays;
}

DeviceArrays::~DeviceArrays() {
  for (void *address : allocations)
    consumeError(
        perform("free memory", [&] { return driver.cuMemFree(address); }));
}

Error DeviceArrays::perform(const Twine &doing,
                            function_ref<runtime::DriverResult()> call) {
  runtime::DriverResult result = driver.cuCtxPushCurrent(context);
  if (!result) {
    result = call();
    driver.cuCtxPopCurrent(&context);
  }
  if (!result)
    return Error::success();
  return createStringError("cannot " + doing +
                           " on the GPU: " + driver.describe(result));
}

Expected<void *> DeviceArrays::allocate(size_t bytes) {
  if (!bytes)
    return nullptr;
  void *address = nullptr;
  if (Error error = perform("allocate " + Twine(bytes) + " bytes", [&] {
        if (runtime::DriverResult result = driver.cuMemAlloc(&address, bytes))
          return result;
        allocations.push_back(address);
        return driver.cuMemsetD8Async(address, 0xff, bytes, nullptr);
      }))
    return error;
  return address;
}

Expected<void *> DeviceArrays::upload(ArrayRef<char> bytes) {
  Expected<void *> address = allocate(bytes.size());
  if (!address || bytes.empty())
    return address;
  if (Error error = perform("put an array", [&] {
        return driver.cuMemcpyHtoDAsync(*address, bytes.data(), bytes.size(),
                                        nullptr);
      }))
    return error;
  return address;
}

Error DeviceArrays::download(MutableArrayRef<char> bytes, const void *address) {
  if (bytes.empty())
    return Error::success();
  if (Error error = perform("read an array", [&] {
        return driver.cuMemcpyDtoHAsync(bytes.data(), address, bytes.size(),
                                        nullptr);
      }))
    return error;
  return wait();
}

Error DeviceArrays::wait() {
  return perform("finish the work",
                 [&] { return driver.cuStreamSynchronize(nullptr); });
}

} // namespace braid
