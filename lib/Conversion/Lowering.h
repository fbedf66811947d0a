//===- Lowering.h - What the steps of the CPU lowering share ----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_LOWERING_H
#define BRAID_LIB_CONVERSION_LOWERING_H

#include "braid/Conversion/Signature.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace braid {
class RuntimeBuilder;

/// The function that holds a module's work on constants.
constexpr llvm::StringLiteral kInitializerName = "braid.initialize";

/// Marks the load of a scalar input, which sizes may depend on. It is in the
/// host's memory on any target.
constexpr llvm::StringLiteral kScalarInputAttr = "braid.scalar_input";

/// The message of the assertion `op`, after its location.
std::string locateMessage(mlir::Operation *op, llvm::StringRef text);

/// Replaces each very long block by calls of functions that hold its parts.
void splitLongBlocks(RuntimeBuilder &builder, mlir::ModuleOp module);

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

/// Adds the passes from TOSA to linalg.
void addTosaLowering(mlir::OpPassManager &pm);

/// Gives TOSA's ops on unsigned integers, which upstream refuses or takes for
/// signed ones, the same numbers in a wider type.
void widenUnsignedTosa(mlir::Operation *root);

/// Replaces gathers, scatters, bitcasts and generated tensors by generics and
/// loops, and leaves only pads that add a constant.
void spellOutTensorOps(mlir::Operation *root);

/// Replaces `op`, whose sizes must have been checked, by a generic.
void spellOutTiling(mlir::linalg::PackOp op);
void spellOutTiling(mlir::linalg::UnPackOp op);

/// Replaces Winograd's transforms by loops of products.
mlir::LogicalResult decomposeWinograd(mlir::Operation *root);

/// Leaves only moves and bitcasts of the float types that LLVM lacks.
void expandNarrowFloats(mlir::Operation *root);

/// Moves the buffers of `function` that could overflow the stack to the heap.
void limitStackBuffers(mlir::func::FuncOp function);

/// Has each function that may call itself check that there is stack left.
void checkRecursion(RuntimeBuilder &builder, mlir::ModuleOp module);

/// Has LLVM take any byte but zero for true, as NumPy and C do.
void loadBooleansAsBytes(mlir::Operation *root);

/// Puts a function in front of each entry point that runs on any CPU of the
/// architecture, and goes on only if this one has the instructions of `machine`
/// and, unless `sveBytes` is zero, vectors of that length.
void guardEntryPoints(mlir::ModuleOp module, const llvm::TargetMachine &machine,
                      int64_t sveBytes);

/// The buffer that `view` is a part, reshape or cast of.
mlir::Value getViewedBuffer(mlir::Value view);

/// Replaces `op`, which is on memrefs, by the same op on tensors, whose results
/// are written to its destinations.
mlir::Operation *raiseToTensors(mlir::DestinationStyleOpInterface op);

/// Replaces a cast that bufferisation made of a slice with gaps by a copy.
void copyInsteadOfCasting(mlir::memref::CastOp cast);

/// Rewrites an expansion into several dynamic sizes, on which upstream's
/// lowering crashes, as an op that it handles.
void spellOutExpansion(mlir::memref::ExpandShapeOp expand);
void spellOutExpansion(mlir::tensor::ExpandShapeOp expand);

/// Frees each buffer that `function` allocates once it is no longer used.
void freeBuffers(mlir::func::FuncOp function);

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
/// the function is tiny and the arguments need no copy.
void addDirectCall(RuntimeBuilder &builder, mlir::func::FuncOp entry,
                   mlir::func::FuncOp body, const Signature &signature);

/// Defines the C function `name`. It returns a function that runs `body` on
/// plain pointers, or null if `body` needs the runtime.
void addUncheckedCall(RuntimeBuilder &builder, llvm::StringRef name,
                      mlir::func::FuncOp body, const Signature &signature);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_LOWERING_H
