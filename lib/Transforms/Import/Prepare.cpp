//===- Prepare.cpp - From a frontend's module to plain linalg -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Frontends.h"

#include "braid/Transforms/Import/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Interfaces/AlignmentAttrInterface.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDPREPARE
#include "braid/Transforms/Import/Passes.h.inc"

/// Within these limits, no count of elements or bytes overflows.
static LogicalResult checkStaticSizes(Value value) {
  constexpr unsigned kSizeBits = 40, kElementBits = 56;
  auto type = dyn_cast<ShapedType>(value.getType());
  if (!type || !type.hasRank())
    return success();
  uint64_t elements = 1;
  for (int64_t size : type.getShape()) {
    // A dynamic size is negative.
    elements = llvm::SaturatingMultiply<uint64_t>(elements,
                                                  std::max<int64_t>(size, 1));
    if (size > int64_t{1} << kSizeBits || elements > uint64_t{1}
                                                         << kElementBits)
      return emitError(value.getLoc())
             << type << " is too large: the limits are 2^" << kSizeBits
             << " for a size and 2^" << kElementBits << " for their product";
  }
  return success();
}

static LogicalResult checkStaticSizes(ModuleOp module) {
  auto fits = [](Value value) { return succeeded(checkStaticSizes(value)); };
  WalkResult result = module.walk([&](Block *block) -> WalkResult {
    return success(llvm::all_of(block->getArguments(), fits) &&
                   llvm::all_of(*block, [&](Operation &op) {
                     return llvm::all_of(op.getResults(), fits);
                   }));
  });
  return failure(result.wasInterrupted());
}

/// Upstream's analyses of loops take time that grows with a power of the depth.
static LogicalResult checkNesting(Operation *op, int depth = 0) {
  // The module and the function do not count.
  constexpr int kMostDepth = 256, kOuter = 2;
  if (op->getNumRegions() && depth >= kOuter + kMostDepth)
    return emitError(op->getLoc())
           << "this is nested too deeply: the limit is " << kMostDepth
           << " regions within a function";
  for (Region &region : op->getRegions())
    for (Operation &inner : region.getOps())
      if (failed(checkNesting(&inner, depth + 1)))
        return failure();
  return success();
}

/// Weights must be constants to be packed once.
static void foldImmutableGlobals(ModuleOp module) {
  SymbolTableCollection tables;
  auto fold = [&](auto load) {
    ml_program::GlobalOp global = load.getGlobalOp(tables);
    auto value = dyn_cast_or_null<ElementsAttr>(global.getValueAttr());
    if (!global.getIsMutable() && value && value.getType() == load.getType())
      IRRewriter(load).replaceOpWithNewOp<arith::ConstantOp>(load, value);
  };
  module.walk([&](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(fold);
  });
}

/// A caller's arrays may have any alignment, on which an aligned load faults.
static void forgetAlignment(Operation *op) {
  if (auto promise = dyn_cast<memref::AssumeAlignmentOp>(op))
    IRRewriter(op).replaceOp(op, promise.getMemref());
  else if (isa<AlignmentAttrOpInterface>(op) &&
           !isa<memref::AllocOp, memref::AllocaOp, memref::GlobalOp,
                memref::ReallocOp>(op))
    op->removeAttr("alignment");
}

namespace {
struct Prepare : impl::BraidPrepareBase<Prepare> {
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm(ModuleOp::getOperationName());
    addTosaLowering(pm);
    pm.getDependentDialects(registry);
    registry.insert<affine::AffineDialect, linalg::LinalgDialect,
                    scf::SCFDialect>();
  }

  void runOnOperation() override {
    if (failed(checkNesting(getOperation())) ||
        failed(checkStaticSizes(getOperation())))
      return signalPassFailure();
    foldImmutableGlobals(getOperation());

    bool hasTosa = false, hasCalls = false;
    // Upstream cannot tell what an unregistered op with a region refers to.
    bool knowsSymbols = true;
    getOperation().walk([&](Operation *op) {
      hasTosa |= op->getName().getDialectNamespace() == "tosa";
      hasCalls |= isa<CallOpInterface>(op);
      knowsSymbols &= op->isRegistered() || op->getNumRegions() == 0;
    });
    OpPassManager pm(ModuleOp::getOperationName());
    if (knowsSymbols)
      pm.addPass(createSymbolDCEPass());
    if (hasTosa) {
      widenUnsignedTosa(getOperation());
      addTosaLowering(pm);
    }
    // No canonicalisation: it would drop sizes that have yet to be checked.
    if (hasCalls && knowsSymbols)
      pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
    if (failed(runPipeline(pm, getOperation())) ||
        failed(decomposeWinograd(getOperation())))
      return signalPassFailure();
    getOperation().walk(normalizeIntegers);
    spellOutTensorOps(getOperation());
    getOperation().walk(forgetAlignment);
  }
};
} // namespace
} // namespace braid
