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

  void copyTo(char *destination) const;
};

/// Writes an object or assembly for `module`, which is in the LLVM dialect and
/// is consumed. If `external` is given, large globals are left undefined and
/// listed there. The bitcode among `links` becomes part of the result.
llvm::LogicalResult emitCode(mlir::ModuleOp module, llvm::CodeGenFileType type,
                             llvm::raw_pwrite_stream &os,
                             std::vector<GlobalData> *external = nullptr,
                             llvm::ArrayRef<Link> links = {});

} // namespace braid

#endif // BRAID_EXECUTION_CODEGEN_H
