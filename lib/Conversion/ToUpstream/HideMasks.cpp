//===- HideMasks.cpp - Guards masked loads against a fault of LLVM --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

/// The registers whose masked loads test only the top bit of each lane.
constexpr int64_t kAvxBytes = 32;

/// A value that is false, though no optimisation can tell.
static Value buildHiddenFalse(ImplicitLocOpBuilder &b) {
  Value zero = arith::ConstantIntOp::create(b, 0, 32);
  auto copy = LLVM::InlineAsmOp::create(
      b, zero.getType(), zero, /*asm_string=*/"", /*constraints=*/"=r,0",
      /*has_side_effects=*/false, /*is_align_stack=*/false,
      LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(),
      ArrayAttr());
  return arith::TruncIOp::create(b, b.getI1Type(), copy.getRes());
}

static bool isHidden(Value mask) {
  return matchPattern(
      mask, m_Op<arith::OrIOp>(matchers::m_Any(),
                               m_Op<vector::BroadcastOp>(m_Op<arith::TruncIOp>(
                                   m_Op<LLVM::InlineAsmOp>()))));
}

// LLVM 22 splits a load that is wider than a register. If it then finds the
// mask of one piece to be all false, it may rewrite those lanes to 1, whose top
// bit is as clear, and later take them for true and load the whole piece.
void braid::hideMasks(func::FuncOp function) {
  SmallVector<vector::MaskedLoadOp> wide;
  function.walk([&](vector::MaskedLoadOp load) {
    VectorType type = load.getVectorType();
    int64_t bits = type.getElementType().isIndex()
                       ? IndexType::kInternalStorageBitWidth
                       : type.getElementTypeBitWidth();
    if (type.getNumElements() * bits > 8 * kAvxBytes &&
        !matchPattern(load.getMask(), m_Constant()) &&
        !isHidden(load.getMask()))
      wide.push_back(load);
  });
  if (wide.empty() ||
      getMachine(function).value_or(model::Machine()).vectorBytes != kAvxBytes)
    return;

  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  Value hidden = buildHiddenFalse(b);
  for (vector::MaskedLoadOp load : wide) {
    b.setInsertionPoint(load);
    Value none =
        vector::BroadcastOp::create(b, load.getMaskVectorType(), hidden);
    load.getMaskMutable().assign(arith::OrIOp::create(b, load.getMask(), none));
  }
}
