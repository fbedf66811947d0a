//===- KeepRegisters.cpp - Keeps x86 register tiles from spilling ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A register tile fills nearly all registers. Two of LLVM's improvements each
// take a few more, and the IR says here what rules them out.
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;

static bool isMultiplyAdd(Operation *op) {
  return isa<LLVM::FMulAddOp, LLVM::FMAOp, LLVM::CallIntrinsicOp>(op);
}

/// Keeps a vector that several products use from being loaded early. Selection
/// gathers neighbouring loads unless they are volatile, which gains x86
/// nothing.
static void pin(LLVM::LoadOp load) {
  if (isa<VectorType>(load.getType()) && load.getResult().hasNUsesOrMore(2) &&
      llvm::all_of(load->getUsers(), isMultiplyAdd))
    load.setVolatile_(true);
}

/// A short vector uses the low lanes of a broadcast. The optimiser would make
/// that a second broadcast, which costs a shuffle and a register.
static void fence(LLVM::ShuffleVectorOp low) {
  auto wide = low.getV1().getDefiningOp<LLVM::ShuffleVectorOp>();
  if (!wide || low.getV2() != wide || !llvm::all_equal(wide.getMask()) ||
      low.getMask().size() >= wide.getMask().size() ||
      !llvm::all_of(low->getUsers(), isMultiplyAdd))
    return;
  ImplicitLocOpBuilder b(low.getLoc(), low);
  Value fenced = LLVM::CallIntrinsicOp::create(
                     b, wide.getType(),
                     b.getStringAttr("llvm.arithmetic.fence"), ValueRange(wide))
                     ->getResult(0);
  low->setOperands({fenced, fenced});
}

void braid::keepRegisters(Operation *root) {
  root->walk(pin);
  root->walk(fence);
}
