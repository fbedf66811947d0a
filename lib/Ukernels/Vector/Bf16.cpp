//===- Bf16.cpp - Dot products of bf16 ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"
#include "braid/Ukernels/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace braid;

/// SVE's registers are a whole number of these.
constexpr int64_t kGranuleBits = 128;
constexpr StringLiteral kX86DotProducts = "llvm.x86.avx512bf16.dpbf16ps.";

static Value callIntrinsic(KernelBuilder &b, const Twine &name,
                           ValueRange arguments) {
  return LLVM::CallIntrinsicOp::create(b, arguments.front().getType(),
                                       b.getStringAttr(name), arguments)
      ->getResult(0);
}

/// The SVE register that `vector` fills.
static Value toScalable(KernelBuilder &b, Value vector) {
  Type element = getElementTypeOrSelf(vector);
  auto type = VectorType::get(kGranuleBits / element.getIntOrFloatBitWidth(),
                              element, /*scalableDims=*/true);
  return LLVM::vector_insert::create(b, LLVM::PoisonOp::create(b, type), vector,
                                     0);
}

Value braid::buildBf16DotProducts(KernelBuilder &b, Value lhs, Value rhs,
                                  Value sum) {
  switch (b.machine.isa) {
  case model::Isa::Avx:
  case model::Isa::Avx512:
    return callIntrinsic(b, kX86DotProducts + Twine(8 * b.machine.vectorBytes),
                         {sum, lhs, rhs});
  case model::Isa::Neon:
    return callIntrinsic(b, "llvm.aarch64.neon.bfdot", {sum, lhs, rhs});
  case model::Isa::Sve:
    return LLVM::vector_extract::create(
        b, sum.getType(),
        callIntrinsic(
            b, "llvm.aarch64.sve.bfdot",
            {toScalable(b, sum), toScalable(b, lhs), toScalable(b, rhs)}),
        0);
  }
  llvm_unreachable("an unknown instruction set");
}

static void useConversion(arith::TruncFOp op) {
  constexpr int64_t kLanes = 16;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (op.getType() != VectorType::get(kLanes, b.getBF16Type()) ||
      !getElementTypeOrSelf(op.getIn()).isF32() || op.getRoundingmode())
    return;
  auto widened = op.getIn().getDefiningOp<arith::ExtFOp>();
  op.replaceAllUsesWith(
      widened && widened.getIn().getType() == op.getType()
          ? widened.getIn()
          : LLVM::CallIntrinsicOp::create(
                b, op.getType(),
                b.getStringAttr("llvm.x86.avx512bf16.cvtneps2bf16.512"),
                ValueRange(op.getIn()))
                ->getResult(0));
  op.erase();
}

void braid::useBf16Conversions(Operation *root) {
  SetVector<Operation *> functions;
  root->walk([&](LLVM::CallIntrinsicOp call) {
    if (call.getIntrin().starts_with(kX86DotProducts))
      functions.insert(call->getParentOfType<FunctionOpInterface>());
  });
  for (Operation *function : functions)
    function->walk(useConversion);
}
