//===- Jit.h - Running a compiled function in this process ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_EXECUTION_JIT_H
#define BRAID_EXECUTION_JIT_H

#include "braid/Execution/Array.h"
#include "braid/Execution/CodeGen.h"
#include "mlir/IR/BuiltinOps.h"

#include <memory>
#include <vector>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace braid {

class DeviceArrays;

/// Emits an error unless `module`, the result of a pipeline, could run here.
mlir::LogicalResult checkLoadable(mlir::ModuleOp module,
                                  llvm::ArrayRef<Link> links = {});

/// Loaded code. It reads constant globals where they are, so what holds them,
/// such as the MLIR context, must outlive it.
class Executable {
public:
  /// Compiles `module`, the result of a pipeline, and finds `entry` in it.
  /// Emits an error and returns null on failure.
  static std::unique_ptr<Executable> load(mlir::ModuleOp module,
                                          llvm::StringRef entry,
                                          Signature signature,
                                          llvm::ArrayRef<Link> links = {});
  /// Finds `entry` in code that `emitObjects` gave, in any process.
  static llvm::Expected<std::unique_ptr<Executable>>
  load(llvm::ArrayRef<llvm::StringRef> objects,
       llvm::ArrayRef<GlobalData> globals, llvm::StringRef entry,
       llvm::ArrayRef<Link> links = {});
  ~Executable();

  /// Does the work on constants now, which the first call would.
  llvm::Error initialize();

  bool isForGpu() const { return onGpu; }
  BraidFunction *getFunction() const { return function; }
  BraidSizesFunction *getSizesFunction() const { return sizes; }

private:
  friend class Invocation;
  Executable();
  llvm::Error link(llvm::ArrayRef<llvm::StringRef> objects,
                   llvm::ArrayRef<GlobalData> globals, llvm::StringRef entry,
                   llvm::ArrayRef<Link> links);

  Signature signature;
  std::vector<Array> ownGlobals;
  std::unique_ptr<llvm::orc::LLJIT> jit;
  BraidFunction *function = nullptr;
  BraidSizesFunction *sizes = nullptr;
  bool onGpu = false;
};

/// A call with its outputs and scratch allocated, ready to run repeatedly. Code
/// for a GPU works on copies of the arrays there.
class Invocation {
public:
  /// `inputs` must outlive the result. Zero threads means all cores.
  static llvm::Expected<Invocation> prepare(const Executable &executable,
                                            llvm::ArrayRef<Array> inputs,
                                            unsigned threads);
  llvm::Error run();
  /// As `run`, so many `times`. A GPU is waited for only after the last, and
  /// keeps its results.
  llvm::Error repeat(int64_t times = 1);

  /// Has the calls from now on recorded in `profile`, unless that is null.
  void setProfile(BraidProfile *profile) { context.profile = profile; }

  llvm::ArrayRef<Array> getOutputs() const { return outputs; }
  size_t getScratchBytes() const { return context.scratchBytes; }

private:
  llvm::Error toError(int32_t status) const;
  llvm::Error describe(const Array &array, bool isInput);

  BraidFunction *function = nullptr;
  std::vector<Array> outputs;
  Array scratch;
  std::shared_ptr<DeviceArrays> device;
  std::vector<BraidTensor> inputDescriptors, outputDescriptors;
  BraidContext context{};
};

} // namespace braid

#endif // BRAID_EXECUTION_JIT_H
