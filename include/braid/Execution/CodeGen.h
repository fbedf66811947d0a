//===- CodeGen.h - From the LLVM dialect to machine code --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_CODEGEN_H
#define BRAID_EXECUTION_CODEGEN_H

#include "braid/Execution/Links.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/CodeGen.h"
#include "llvm/Support/raw_ostream.h"

#include <string>
#include <vector>

namespace braid {

/// A large global, which LLVM's passes never see the contents of.
struct GlobalData {
  std::string name;
  size_t bytes = 0;
  size_t alignment = 1;
  /// The contents repeat these bytes, which the MLIR context owns. If there are
  /// none, the contents are undefined.
  llvm::ArrayRef<char> pattern;
  bool isConstant = false;
  /// Whether only the work on constants, which runs once, uses it.
  bool isOnlyForInitializer = false;

  void copyTo(char *destination) const;
};

/// Writes an object or assembly for `module`, which is in the LLVM dialect and
/// is consumed. The bitcode among `links` becomes part of the result.
llvm::LogicalResult emitCode(mlir::ModuleOp module, llvm::CodeGenFileType type,
                             llvm::raw_pwrite_stream &os,
                             llvm::ArrayRef<Link> links = {});

/// Object files, and the large or writable globals that they leave undefined.
struct ObjectCode {
  std::vector<std::string> objects;
  std::vector<GlobalData> globals;
};

/// The same in parts, which the threads of the context compile at once.
mlir::FailureOr<ObjectCode> emitObjects(mlir::ModuleOp module,
                                        llvm::ArrayRef<Link> links = {});

} // namespace braid

#endif // BRAID_EXECUTION_CODEGEN_H
