//===- Selection.h - Steering LLVM's instruction selection ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_EXECUTION_SELECTION_H
#define BRAID_LIB_EXECUTION_SELECTION_H

namespace llvm {
class Module;
} // namespace llvm

namespace braid {

/// Rewrites what instruction selection would do badly, or not at all. It must
/// come after all optimisation, which could undo it.
void prepareForSelection(llvm::Module &module);

} // namespace braid

#endif // BRAID_LIB_EXECUTION_SELECTION_H
