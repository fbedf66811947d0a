//===- Source.h - Reading a program -----------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_SOURCE_H
#define BRAID_EXECUTION_SOURCE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/SourceMgr.h"

namespace braid {

/// A context with every dialect that the pipelines take, which prints its
/// diagnostics with the source line they refer to.
class Session {
public:
  explicit Session(llvm::raw_ostream &diagnostics = llvm::errs());
  mlir::MLIRContext *getContext() { return &context; }

private:
  mlir::MLIRContext context;
  llvm::SourceMgr sources;
  mlir::SourceMgrDiagnosticHandler handler;
};

/// Parses and verifies the text or bytecode at `path`, or on stdin for `-`.
/// Emits an error and returns null if that fails or it defines no function.
mlir::OwningOpRef<mlir::ModuleOp> loadModule(llvm::StringRef path,
                                             mlir::MLIRContext *context);

/// The same for the contents of a file, which must end with a zero.
mlir::OwningOpRef<mlir::ModuleOp>
loadModule(std::unique_ptr<llvm::MemoryBuffer> file, llvm::StringRef path,
           mlir::MLIRContext *context);

/// Makes the function `name` the only public one. Without a name that is
/// `main`, or the one public function that no other calls.
mlir::FailureOr<mlir::func::FuncOp> selectEntry(mlir::ModuleOp module,
                                                llvm::StringRef name);

/// Gives seeded values to the constants whose values were elided. With
/// `includeSplats`, also to the tensors of one repeated nonzero float.
void seedWeights(mlir::ModuleOp module, uint64_t seed, bool includeSplats);

} // namespace braid

#endif // BRAID_EXECUTION_SOURCE_H
