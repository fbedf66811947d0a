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

/// Of an argument: the result that it is updated into, and the dimensions in
/// which it may be cut from a larger array.
constexpr llvm::StringLiteral kTiedAttr = "braid.tied",
                              kStridedAttr = "braid.strided";
/// Once the entries are marked, such an argument is that larger array, and this
/// holds the declared shape. Its sizes are further arguments, after all others.
constexpr llvm::StringLiteral kShapeAttr = "braid.shape";
/// Bufferisation hides which arguments were memrefs, so the answer is recorded.
constexpr llvm::StringLiteral kWrittenAttr = "braid.written";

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
  /// The name of an 8-bit float, which travels as BRAID_I8.
  std::string narrowFloat = {};
  /// A bit for each dimension in which an input may be cut from a larger array.
  uint64_t cutDims = 0;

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

  /// Whether the operands are few and dense, and none is both read and written.
  bool hasFewPlainOperands() const;
  /// Whether their sizes are static too, so that pointers describe a call.
  bool needsNoDescriptors() const;
};

/// Emits an error if `function` has a type that an entry point cannot take.
mlir::FailureOr<Signature> getSignature(mlir::func::FuncOp function);

/// What holds an element of a tensor argument: integers lose their sign, and
/// take at least a byte.
mlir::Type getStoredElement(mlir::Type element);

/// `tensor`, of such elements, as one of `element` again.
mlir::Value fromStored(mlir::ImplicitLocOpBuilder &b, mlir::Value tensor,
                       mlir::Type element);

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
