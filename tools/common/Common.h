//===- Common.h - What braid-run and braid-compile share --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_COMMON_COMMON_H
#define BRAID_TOOLS_COMMON_COMMON_H

#include "braid/Execution/Links.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Error.h"

namespace braid {

struct PipelineOptions;

/// The options that steer compilation. Make one, before parsing.
struct CommonOptions {
  CommonOptions();
  llvm::LogicalResult parse(int argc, char **argv, llvm::StringRef overview);

  void fill(PipelineOptions &options) const;

  /// Lowers `module` to the LLVM dialect, through Braid's steps or without.
  llvm::LogicalResult lower(mlir::ModuleOp module, llvm::StringRef prefix,
                            bool isReference = false) const;

  llvm::cl::OptionCategory category{"Options"};
  llvm::cl::cat shown{category};
  llvm::cl::opt<std::string> file, target, provider, records;
  llvm::cl::list<std::string> linkPaths;
  llvm::cl::opt<unsigned> threads;
  llvm::cl::opt<bool> explain, tf32, winograd;
  /// The files of `linkPaths`, once parsed.
  std::vector<Link> links;
};

/// Prints `error`, if it is one.
llvm::LogicalResult report(llvm::Error error);
llvm::LogicalResult reject(const llvm::Twine &problem);

} // namespace braid

#endif // BRAID_TOOLS_COMMON_COMMON_H
