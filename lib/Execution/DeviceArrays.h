//===- DeviceArrays.h - Copies of a call's arrays on a GPU ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_EXECUTION_DEVICEARRAYS_H
#define BRAID_LIB_EXECUTION_DEVICEARRAYS_H

#include "braid/Runtime/Driver.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <memory>
#include <vector>

namespace braid {

/// Owns memory on the first GPU, each array in an allocation of just its size.
class DeviceArrays {
public:
  static llvm::Expected<std::shared_ptr<DeviceArrays>> open();
  ~DeviceArrays();

  /// Both give null for no bytes. The first fills the memory with NaN.
  llvm::Expected<void *> allocate(size_t bytes);
  llvm::Expected<void *> upload(llvm::ArrayRef<char> bytes);
  llvm::Error download(llvm::MutableArrayRef<char> bytes, const void *address);
  /// Waits for the default stream.
  llvm::Error wait();

private:
  /// Calls the driver in the context, and leaves the thread's own as it was.
  llvm::Error perform(const llvm::Twine &doing,
                      llvm::function_ref<runtime::DriverResult()> call);

  const runtime::Driver &driver = runtime::Driver::get();
  void *context = nullptr;
  std::vector<void *> allocations;
};

} // namespace braid

#endif // BRAID_LIB_EXECUTION_DEVICEARRAYS_H
