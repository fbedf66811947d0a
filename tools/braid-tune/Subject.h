//===- Subject.h - The program that a chain is timed in ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TOOLS_BRAID_TUNE_SUBJECT_H
#define BRAID_TOOLS_BRAID_TUNE_SUBJECT_H

#include "../common/Common.h"
#include "braid/Dialect/Braid.h"
#include "braid/Execution/Jit.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace braid {

/// The subject under one schedule, compiled and ready to run.
struct Trial {
  ScheduleAttr schedule;
  std::unique_ptr<Executable> executable;
  Invocation call;
};

/// A chain of static sizes is timed alone. Any other is timed inside its whole
/// program, whose inputs decide its sizes.
class Subject {
public:
  /// `chains` are equal chains of the function `entry`, with their schedules.
  Subject(mlir::func::FuncOp entry, llvm::ArrayRef<ChainOp> chains,
          const CommonOptions &options);

  /// Reads `files`, or else draws inputs with the dynamic `sizes`.
  llvm::Error makeInputs(llvm::ArrayRef<std::string> files,
                         llvm::ArrayRef<int64_t> sizes);

  /// Compiles the subject with `schedule` and runs it once. Reports a failure
  /// and returns null.
  std::unique_ptr<Trial> prepare(ScheduleAttr schedule);

  /// Fails unless `trial` has computed what `reference` does.
  llvm::Error check(const Trial &trial, const Trial &reference);

private:
  bool isolate(ChainOp chain);

  const CommonOptions &options;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::func::FuncOp function;
  /// The chains of `module` that take the schedule.
  llvm::SmallVector<ChainOp> tuned;
  bool isAlone = false;
  std::vector<Array> inputs;
};

} // namespace braid

#endif // BRAID_TOOLS_BRAID_TUNE_SUBJECT_H
