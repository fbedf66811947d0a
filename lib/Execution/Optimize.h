//===- Optimize.h - LLVM's passes before code generation --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_EXECUTION_OPTIMIZE_H
#define BRAID_LIB_EXECUTION_OPTIMIZE_H

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace braid {

/// Cleans up a CPU's code, and vectorises its plain loops.
void optimize(llvm::Module &module, llvm::TargetMachine &machine);

} // namespace braid

#endif // BRAID_LIB_EXECUTION_OPTIMIZE_H
