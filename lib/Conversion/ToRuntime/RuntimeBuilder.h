//===- RuntimeBuilder.h - Building calls to the runtime ---------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_TORUNTIME_RUNTIMEBUILDER_H
#define BRAID_LIB_CONVERSION_TORUNTIME_RUNTIMEBUILDER_H

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/BuiltinOps.h"

namespace braid {

/// A builder with a vocabulary for the functions of Runtime.h, which take
/// pointers and 64-bit integers where the IR has memrefs and indices.
class RuntimeBuilder : public mlir::ImplicitLocOpBuilder {
public:
  explicit RuntimeBuilder(mlir::ModuleOp module);

  /// Builds before `op`, with its location.
  void moveTo(mlir::Operation *op);

  mlir::Type getPointerType();
  mlir::Value getInteger(int64_t value);
  mlir::Value getNull();
  mlir::Value getAddress(mlir::func::FuncOp function);
  mlir::Value getAddress(mlir::LLVM::GlobalOp global);
  mlir::Value getString(const std::string &text);

  /// Calls `name`, declaring it on first use. `result` may be null, and either
  /// it or an argument may be an index.
  mlir::Value call(llvm::StringRef name, mlir::Type result,
                   mlir::ValueRange arguments);

  /// Adds a private global under a unique name.
  mlir::LLVM::GlobalOp addGlobal(const llvm::Twine &name, mlir::Type type,
                                 mlir::Attribute value, bool isConstant);
  /// Adds a private function under a unique name, and builds at its start.
  mlir::func::FuncOp beginFunction(const llvm::Twine &name,
                                   mlir::TypeRange arguments,
                                   mlir::TypeRange results = {});

  /// The dynamic sizes of `buffer`.
  llvm::SmallVector<mlir::Value> getDynamicSizes(mlir::Value buffer);
  /// The bytes of a dense buffer, or runtime::kMaxBytes if they are more.
  mlir::Value getBytes(mlir::MemRefType type, mlir::ValueRange dynamicSizes);
  /// Views the memory at `pointer` as a dense buffer.
  mlir::Value toBuffer(mlir::Value pointer, mlir::MemRefType type,
                       mlir::ValueRange dynamicSizes);
  mlir::Value toPointer(mlir::Value buffer);
  /// A cast that the conversion to LLVM removes.
  mlir::Value convert(mlir::Value value, mlir::Type type);

  mlir::SymbolTable symbols;
  mlir::LLVMTypeConverter types;

private:
  mlir::ModuleOp module;
  llvm::StringMap<mlir::LLVM::GlobalOp> strings;
  llvm::StringMap<unsigned> nameCounts;

  std::string getUniqueName(const llvm::Twine &name);
};

} // namespace braid

#endif // BRAID_LIB_CONVERSION_TORUNTIME_RUNTIMEBUILDER_H
