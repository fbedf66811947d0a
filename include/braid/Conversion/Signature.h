//===- Signature.h - The inputs and outputs of an entry point ---*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_CONVERSION_SIGNATURE_H
#define BRAID_CONVERSION_SIGNATURE_H

#include "braid/Runtime/Abi.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <optional>
#include <string>

namespace braid {

/// An input or output. A scalar has an empty shape.
struct Parameter {
  BraidType type;
  /// Dynamic sizes are ShapedType::kDynamic.
  llvm::SmallVector<int64_t> shape;
  bool isUnsigned = false;
  /// For an output that is a written memref argument, that argument.
  std::optional<unsigned> initialInput;
  /// Not an array of rank zero. As an input it is in the host's memory.
  bool isScalar = false;

  /// Nothing if an entry point cannot take `type`.
  static std::optional<Parameter> of(mlir::Type type);
  /// As in MLIR, such as `?x64xf32`.
  std::string str() const;
};

struct Signature {
  /// The arguments.
  llvm::SmallVector<Parameter> inputs;
  /// The results, then the memref arguments that the function writes.
  llvm::SmallVector<Parameter> outputs;

  /// Whether the operands are few, and none is both read and written.
  bool hasFewPlainOperands() const;
  /// Whether their sizes are static too, so that pointers describe a call.
  bool needsNoDescriptors() const;
};

/// Emits an error if `function` has a type that an entry point cannot take.
mlir::FailureOr<Signature> getSignature(mlir::func::FuncOp function);

/// The C name of the entry point of `function`.
std::string getEntryName(llvm::StringRef prefix, llvm::StringRef function);

/// The C name of the companion of `entry` that gives sizes.
inline std::string getSizesName(llvm::StringRef entry) {
  return (entry + "_sizes").str();
}

/// The C name of the companion of `entry` that finds its unchecked form.
inline std::string getUncheckedName(llvm::StringRef entry) {
  return (entry + "_unchecked").str();
}

/// The C name of the constant that gives the ABI version of `entry`.
inline std::string getAbiName(llvm::StringRef entry) {
  return (entry + "_abi").str();
}

} // namespace braid

#endif // BRAID_CONVERSION_SIGNATURE_H
