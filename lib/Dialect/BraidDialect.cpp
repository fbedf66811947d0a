//===- BraidDialect.cpp - The braid dialect -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Ragged.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace braid;

#include "braid/Dialect/BraidDialect.cpp.inc"

/// Rises when a stored op, attribute or type changes its layout or its meaning.
constexpr uint64_t kBytecodeVersion = 1;

namespace {
/// Braid's ops may move into a caller, but a callee only into a ragged map.
struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *into, Region *from, bool,
                       IRMapping &) const final {
    return isa<RaggedMapOp>(into->getParentOp()) && from->hasOneBlock();
  }
  bool shouldAnalyzeRecursively(Operation *) const final { return false; }
};

/// The version of the dialect that a bytecode file was written with.
struct Version : DialectVersion {};

/// Attributes and types are stored as their text, and an op's properties in the
/// order of its definition. A file without a version has the layout of 1.
struct Bytecode : BytecodeDialectInterface {
  Bytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final {
    writer.writeVarInt(kBytecodeVersion);
  }

  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version > kBytecodeVersion) {
      reader.emitError() << "this file holds version " << version
                         << " of the braid dialect, but this release reads up "
                            "to version "
                         << kBytecodeVersion << "; use a newer Braid";
      return nullptr;
    }
    return std::make_unique<Version>();
  }
};
} // namespace

void BraidDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "braid/Dialect/BraidOps.cpp.inc"
      >();
  registerGpuOps();
  registerRagged();
  registerUkernelOps();
  registerAttributes();
  addInterfaces<Bytecode, Inliner>();
}
