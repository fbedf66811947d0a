//===- Profile.h - Where the time of calls goes -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_PROFILE_H
#define BRAID_EXECUTION_PROFILE_H

#include "braid/Runtime/Runtime.h"
#include "llvm/Support/JSON.h"

#include <memory>

namespace braid {

/// Records the kernels of each call whose context points to it. Several threads
/// may use it at once.
class Profile : public BraidProfile {
public:
  Profile();
  ~Profile();

  /// The calls, and a row for each place that runs a kernel and each set of
  /// sizes that it runs with, in the order in which they first ran.
  llvm::json::Object summarize() const;
  /// The same for people.
  void printTable(llvm::raw_ostream &os) const;
  /// Each run of each kernel, in Chrome's trace event format.
  void writeTrace(llvm::raw_ostream &os) const;

private:
  struct Records;
  std::unique_ptr<Records> records;
};

} // namespace braid

#endif // BRAID_EXECUTION_PROFILE_H
