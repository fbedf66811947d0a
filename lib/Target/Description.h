//===- Description.h - A target, outside the IR -----------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TARGET_DESCRIPTION_H
#define BRAID_LIB_TARGET_DESCRIPTION_H

#include "braid/Model/Machine.h"
#include "mlir/IR/BuiltinOps.h"

#include <optional>
#include <string>

namespace llvm {
class Target;
} // namespace llvm

namespace braid {

/// Rises only if a key changes its meaning. A new key needs no new version, as
/// an older description is completed from its CPU's name.
constexpr int64_t kTargetVersion = 1;

struct TargetDescription {
  std::string triple;
  std::string cpu;
  /// LLVM features to turn on or off beyond those that `cpu` implies.
  std::string features;
  model::Machine machine;
  /// The version of the keys' meanings.
  int64_t version = kTargetVersion;
};

/// Null if LLVM has no code generator for `triple`.
const llvm::Target *findBackend(llvm::StringRef triple);

/// The family of instructions, which the architecture and the registers imply.
model::Isa getIsa(llvm::StringRef triple, const model::Machine &machine);

/// The typical machine with that CPU, or nothing if LLVM does not know it.
std::optional<TargetDescription> describeCpu(llvm::StringRef cpu,
                                             llvm::StringRef features = "");

/// The machine that this process runs on.
std::optional<TargetDescription> describeHost();

/// The value that `module` gives for `key` of its target, or null.
mlir::Attribute getTargetEntry(mlir::ModuleOp module, llvm::StringRef key);

/// Overrides `target` with the entries of `module`, emitting an error for one
/// that is not valid.
llvm::LogicalResult readTarget(mlir::ModuleOp module,
                               TargetDescription &target);

/// Adds the entries of `target` that `module` lacks: its name, its threads, and
/// `everyKey` or only those that differ from what the name implies.
void writeTarget(mlir::ModuleOp module, TargetDescription target,
                 bool everyKey);

/// Removes the entries that `writeTarget` adds, if it has run.
void eraseTarget(mlir::ModuleOp module);

} // namespace braid

#endif // BRAID_LIB_TARGET_DESCRIPTION_H
