//===- Stack.cpp - Keeping buffers within the caller's stack --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Affine/IR/AffineMemoryOpInterfaces.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

/// The elements that the source's buffers may take of one function's frame.
constexpr int64_t kMostStackElements = 1024;

/// Whether one buffer can serve all iterations of the loops around `alloca`.
static bool isOnlyAccessed(memref::AllocaOp alloca) {
  return llvm::all_of(alloca->getUses(), [](OpOperand &use) {
    Operation *user = use.getOwner();
    auto store = dyn_cast<memref::StoreOp>(user);
    return store ? &use == &store.getMemrefMutable()
                 : isa<memref::LoadOp, memref::CopyOp, linalg::LinalgOp,
                       affine::AffineReadOpInterface,
                       affine::AffineWriteOpInterface>(user);
  });
}

void braid::limitStackBuffers(func::FuncOp function) {
  int64_t room = kMostStackElements;
  SmallVector<memref::AllocaOp> allocas;
  function.walk([&](memref::AllocaOp alloca) {
    if (!alloca->getParentOfType<WorkOp>())
      allocas.push_back(alloca);
  });
  for (memref::AllocaOp alloca : allocas) {
    MemRefType type = alloca.getType();
    // In a loop, each iteration would take more of the stack.
    bool runsOnce = alloca->getBlock() == &function.front();
    if (type.hasStaticShape() && type.getNumElements() <= room &&
        type.getElementType().isIntOrIndexOrFloat() &&
        (runsOnce || (!alloca->getNumOperands() && isOnlyAccessed(alloca)))) {
      room -= type.getNumElements();
      if (!runsOnce)
        alloca->moveBefore(&function.front().front());
      continue;
    }
    IRRewriter(alloca).replaceOpWithNewOp<memref::AllocOp>(
        alloca, type, alloca.getDynamicSizes(), alloca.getSymbolOperands());
  }
}
