//===- Legalize.cpp - Expanding what upstream lowers slowly or inexactly --===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Rewriting.h"
#include "braid/Ukernels/Passes.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Conversion/MathToFuncs/MathToFuncs.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Utils/MemRefUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDLEGALIZE
#include "braid/Conversion/Passes.h.inc"

/// Upstream copies a strided buffer with a function of its test runner.
static void expandStridedCopy(memref::CopyOp copy) {
  if (llvm::all_of(copy->getOperandTypes(), [](Type type) {
        auto buffer = dyn_cast<MemRefType>(type);
        return !buffer || buffer.getLayout().isIdentity() ||
               (buffer.hasStaticShape() && buffer.getNumElements() > 0 &&
                memref::isStaticShapeAndContiguousRowMajor(buffer));
      }))
    return;
  IRRewriter rewriter(copy);
  rewriter.replaceOpWithNewOp<linalg::CopyOp>(copy, copy.getSource(),
                                              copy.getTarget());
}

static bool isMath(Operation *op) {
  return isa_and_nonnull<math::MathDialect>(op->getDialect());
}

static void expandVectorMath(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isMath(op) && isa<VectorType>(op->getResult(0).getType()))
      ops.push_back(op);
  });
  RewritePatternSet patterns(root->getContext());
  populateVectorMathPatterns(patterns);
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

/// Expands rounding divisions, which LLVM lacks, and bf16 casts, which it does
/// with a call for each lane or by flushing denormals. Reshapes become casts.
static void expandArithmetic(Operation *root) {
  RewritePatternSet patterns(root->getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  arith::populateExpandBFloat16Patterns(patterns);
  memref::populateExpandOpsPatterns(patterns);
  walkAndApplyPatterns(root, std::move(patterns));
}

/// LLVM 22's loop vectoriser drops the last elements of some `maxnum` and
/// `minnum` reductions (llvm/llvm-project#209159). It leaves alone the same
/// reduction by comparisons, and loops that hold vectors already.
static void expandScalarExtrema(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (!isa<arith::MaxNumFOp, arith::MinNumFOp>(op))
      return;
    auto shaped = dyn_cast<ShapedType>(op->getResult(0).getType());
    if (!shaped || (isa<VectorType>(shaped) && shaped.getNumElements() == 1))
      ops.push_back(op);
  });
  applyTo(ops, arith::populateArithExpandOpsPatterns);
}

/// LLVM has no intrinsic for these, or upstream uses a formula that cancels.
static bool needsLibm(Operation *op) {
  return isa<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp,
             math::ErfOp, math::ErfcOp, math::ExpM1Op, math::Log1pOp>(op);
}

static LogicalResult callLibm(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (needsLibm(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return success();
  ConversionTarget target(*module.getContext());
  target.markUnknownOpDynamicallyLegal(std::not_fn(needsLibm));
  RewritePatternSet patterns(module.getContext());
  populateMathToLibmConversionPatterns(patterns);
  return applyPartialConversion(ops, target, std::move(patterns));
}

namespace {
/// The rarer things that a module may hold, each of which costs a pass.
struct Needs {
  bool narrowMath = true, integerPowers = true, bf16 = true, complex = true;
};

struct Legalize : impl::BraidLegalizeBase<Legalize> {
  static OpPassManager buildExpansions(Needs needs) {
    OpPassManager pm;
    if (needs.complex)
      pm.addPass(createConvertComplexToStandardPass());
    if (needs.narrowMath)
      pm.addPass(math::createMathExtendToSupportedTypes());
    if (needs.integerPowers)
      pm.addPass(createConvertMathToFuncs());
    if (needs.bf16)
      pm.addPass(arith::createArithEmulateUnsupportedFloats({{"bf16"}, "f32"}));
    return pm;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    registry
        .insert<affine::AffineDialect, func::FuncDialect, linalg::LinalgDialect,
                LLVM::LLVMDialect, vector::VectorDialect>();
    buildExpansions({}).getDependentDialects(registry);
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    auto module = dyn_cast<ModuleOp>(root);
    root->walk(expandStridedCopy);
    root->walk([](memref::ExpandShapeOp op) { spellOutExpansion(op); });
    Needs needs{false, false, false, false};
    root->walk([&](Operation *op) {
      needs.integerPowers |= module && isa<math::IPowIOp, math::FPowIOp>(op);
      for (Type type : op->getOperandTypes()) {
        type = getElementTypeOrSelf(type);
        needs.complex |= isa<ComplexType>(type);
        needs.bf16 |= type.isBF16();
        needs.narrowMath |= isMath(op) && (type.isF16() || type.isBF16());
      }
    });
    OpPassManager expansions = buildExpansions(needs);
    if (failed(runPipeline(expansions, root)))
      return signalPassFailure();
    expandVectorMath(root);
    useBf16Conversions(root);
    expandArithmetic(root);
    expandScalarExtrema(root);
    root->walk(hideMasks);
    if (module && failed(callLibm(module)))
      signalPassFailure();
  }
};
} // namespace
} // namespace braid
