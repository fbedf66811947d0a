//===- DotProducts.cpp - Instructions that take several steps of a sum ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "KernelBuilder.h"
#include "braid/Ukernels/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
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

/// Calls the instruction that NEON and SVE both have as `name`.
static Value callArm(KernelBuilder &b, StringRef name, Value lhs, Value rhs,
                     Value sum) {
  if (b.machine.isa == model::Isa::Neon)
    return callIntrinsic(b, "llvm.aarch64.neon." + name, {sum, lhs, rhs});
  return LLVM::vector_extract::create(
      b, sum.getType(),
      callIntrinsic(
          b, "llvm.aarch64.sve." + name,
          {toScalable(b, sum), toScalable(b, lhs), toScalable(b, rhs)}),
      0);
}

static Value toBytes(KernelBuilder &b, Value words) {
  return vector::BitCastOp::create(
      b, VectorType::get(kBytesInWord * b.lanes, b.getI8Type()), words);
}

Value braid::buildBf16DotProducts(KernelBuilder &b, Value lhs, Value rhs,
                                  Value sum) {
  if (b.machine.isArm())
    return callArm(b, "bfdot", lhs, rhs, sum);
  return callIntrinsic(b, kX86DotProducts + Twine(8 * b.machine.vectorBytes),
                       {sum, lhs, rhs});
}

Value braid::buildByteMatrixProducts(KernelBuilder &b, Value lhs, Value rhs,
                                     Value sum) {
  return callArm(b, "smmla", toBytes(b, lhs), toBytes(b, rhs), sum);
}

Value braid::buildSum(ImplicitLocOpBuilder &b, Value lhs, Value rhs) {
  if (getElementTypeOrSelf(lhs).isInteger())
    return arith::AddIOp::create(b, lhs, rhs);
  return arith::AddFOp::create(b, lhs, rhs);
}

/// Widens the even and the odd bytes to 16 bits. Unlike x86's products of
/// bytes, those of such pairs never saturate.
static Value multiplyHalves(KernelBuilder &b, std::array<Value, 2> words,
                            Value sum, ByteSigns signs) {
  auto type = VectorType::get(2 * b.lanes, b.getI16Type());
  Value eight = createScalarOrSplatConstant(b, b.getLoc(), type, 8);
  for (bool isOdd : {false, true}) {
    std::array<Value, 2> wide;
    for (auto [word, isUnsigned, own] : llvm::zip_equal(words, signs, wide)) {
      own = vector::BitCastOp::create(b, type, word);
      if (!isOdd)
        own = arith::ShLIOp::create(b, own, eight);
      own = isUnsigned ? Value(arith::ShRUIOp::create(b, own, eight))
                       : arith::ShRSIOp::create(b, own, eight);
      own = arith::ExtSIOp::create(b, type.clone(b.getI32Type()), own);
    }
    auto terms = vector::DeinterleaveOp::create(
        b, arith::MulIOp::create(b, wide[0], wide[1]));
    sum = buildSum(b, sum, buildSum(b, terms.getRes1(), terms.getRes2()));
  }
  return sum;
}

Value braid::buildByteDotProducts(KernelBuilder &b, Value lhs, Value rhs,
                                  Value sum, ByteSigns signs) {
  // A description of a target may ask for vectors that are no registers.
  int64_t bits = 8 * kBytesInWord * b.lanes;
  if (!b.machine.byteDotProducts || bits < kGranuleBits ||
      (b.machine.isa != model::Isa::Sve &&
       bits > (b.machine.isArm()                  ? 128
               : b.machine.isa == model::Isa::Avx ? 256
                                                  : 512)) ||
      (b.machine.isArm() ? signs[0] || signs[1] : signs[0] == signs[1]))
    return multiplyHalves(b, {lhs, rhs}, sum, signs);
  if (signs[1])
    std::swap(lhs, rhs);
  lhs = toBytes(b, lhs);
  rhs = toBytes(b, rhs);
  if (b.machine.isArm())
    return callArm(b, "sdot", lhs, rhs, sum);
  return callIntrinsic(b, "llvm.x86.avx512.vpdpbusd." + Twine(bits),
                       {sum, lhs, rhs});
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
