//===- Parts.h - A module in parts, for several threads ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_EXECUTION_PARTS_H
#define BRAID_LIB_EXECUTION_PARTS_H

#include "llvm/ADT/SmallString.h"
#include "llvm/IR/Module.h"

namespace braid {

/// Unlike `llvm::SplitModule`, this leaves each part the private constants,
/// whose elements can then fold, and does the copying in the parts' threads.
class Parts {
public:
  /// Shares the functions of `module` among at most `most` parts. If there is
  /// more than one, its private functions and variables become public.
  Parts(llvm::Module &module, unsigned most);

  size_t size() const { return count; }
  /// Any thread may call this, if there is more than one part.
  std::unique_ptr<llvm::Module> read(size_t number,
                                     llvm::LLVMContext &context) const;

private:
  size_t count = 1;
  llvm::StringMap<size_t> owners;
  llvm::SmallString<0> bitcode;
};

} // namespace braid

#endif // BRAID_LIB_EXECUTION_PARTS_H
