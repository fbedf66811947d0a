//===- CpuGuard.h - Refusing a CPU that lacks instructions ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_EXECUTION_CPUGUARD_H
#define BRAID_LIB_EXECUTION_CPUGUARD_H

#include <string>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace braid {

/// The features of `machine`, as braidRtCheckCpu takes them.
std::string listFeatures(const llvm::TargetMachine &machine);

/// Puts a function in front of each entry point that runs on any CPU of the
/// architecture, and goes on only if this one has the instructions of
/// `machine`.
void guardEntryPoints(llvm::Module &module, const llvm::TargetMachine &machine);

} // namespace braid

#endif // BRAID_LIB_EXECUTION_CPUGUARD_H
