//===- Lowering.h - What the steps of the CPU lowering share ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_LOWERING_H
#define BRAID_LIB_CONVERSION_LOWERING_H

#include "braid/Conversion/Signature.h"
#include "braid/Dialect/Buffers.h"
#include "braid/Transforms/Bufferize/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace braid {
class RuntimeBuilder;

/// Marks the load of a scalar input, which sizes may depend on. It is in the
/// host's memory on any target.
constexpr llvm::StringLiteral kScalarInputAttr = "braid.scalar_input";

/// The message of the assertion `op`, after its location.
std::string locateMessage(mlir::Operation *op, llvm::StringRef text);

/// Remembers functions, so that equal ones are compiled once.
class FunctionPool {
public:
  /// An earlier function that equals `function`, or else that one. `tag` must
  /// be equal too.
  mlir::func::FuncOp intern(mlir::func::FuncOp function, mlir::Attribute tag);

private:
  llvm::DenseMap<
      llvm::hash_code,
      llvm::SmallVector<std::pair<mlir::func::FuncOp, mlir::Attribute>>>
      known;
};

/// Leaves only moves and bitcasts of the float types that LLVM lacks.
void expandNarrowFloats(mlir::Operation *root);

/// Has each function that may call itself check that there is stack left.
void checkRecursion(RuntimeBuilder &builder, mlir::ModuleOp module);

/// Has LLVM take any byte but zero for true, as NumPy and C do.
void loadBooleansAsBytes(mlir::Operation *root);

/// Puts a function in front of each entry point that runs on any CPU of the
/// architecture, and goes on only if this one has the instructions of `machine`
/// and, unless `sveBytes` is zero, vectors of that length.
void guardEntryPoints(mlir::ModuleOp module, const llvm::TargetMachine &machine,
                      int64_t sveBytes);

/// Rewrites an expansion into several dynamic sizes, on which upstream's
/// lowering crashes, as an op that it handles.
void spellOutExpansion(mlir::memref::ExpandShapeOp expand);
void spellOutExpansion(mlir::tensor::ExpandShapeOp expand);

/// Leaves nothing under `root` of Braid's assertions and attributes, which an
/// upstream tool could not parse.
void lowerHints(mlir::Operation *root);

/// Keeps LLVM from reading under the false lanes of a wide masked load on AVX2.
void hideMasks(mlir::func::FuncOp function);

/// Replaces each work op by a call to the runtime, with its body as a function.
void outlineWork(RuntimeBuilder &builder, mlir::ModuleOp module);

/// Turns `function` into one with no arguments or results, which asks the
/// runtime for its inputs and outputs. `isCalled` says that `function` itself
/// must stay.
mlir::FailureOr<mlir::func::FuncOp> createEntryBody(RuntimeBuilder &builder,
                                                    mlir::func::FuncOp function,
                                                    const Signature &signature,
                                                    bool isCalled);

/// Defines the C function `name` and its companion around `body`, whose work
/// ops and allocations must have become runtime calls.
void createEntryPoints(RuntimeBuilder &builder, llvm::StringRef name,
                       mlir::func::FuncOp body, const Signature &signature);

/// Has `entry`, which calls the runtime to run `body`, run it by itself where
/// the work is tiny and the arguments need no copy.
void addDirectCall(RuntimeBuilder &builder, mlir::func::FuncOp entry,
                   mlir::func::FuncOp body, mlir::func::FuncOp rehearsal,
                   const Signature &signature);

/// Defines the C function `name`. It returns a function that runs `body` on
/// plain pointers, or null if `body` needs the runtime.
void addUncheckedCall(RuntimeBuilder &builder, llvm::StringRef name,
                      mlir::func::FuncOp body, const Signature &signature);

/// Marks the LLVM dialect under `root` so that x86's register tiles do not
/// spill.
void keepRegisters(mlir::Operation *root);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_LOWERING_H
