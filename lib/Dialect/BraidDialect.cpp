//===- BraidDialect.cpp - The braid dialect -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Ragged.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace braid;

#include "braid/Dialect/BraidDialect.cpp.inc"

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
} // namespace

void BraidDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "braid/Dialect/BraidOps.cpp.inc"
      >();
  registerRagged();
  registerUkernelOps();
  registerAttributes();
  addInterfaces<Inliner>();
}
