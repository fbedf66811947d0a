//===- Prepare.cpp - From a frontend's module to plain linalg -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToMLProgram/TosaToMLProgram.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDPREPARE
#include "braid/Conversion/Passes.h.inc"

static void addTosaLowering(OpPassManager &pm) {
  pm.addNestedPass<func::FuncOp>(createTosaToSCFPass());
  tosa::addTosaToLinalgPasses(pm, {}, {}, /*validationOptions=*/std::nullopt);
  pm.addPass(createTosaToMLProgram());
  OpPassManager &functions = pm.nest<func::FuncOp>();
  functions.addPass(createTosaToArithPass({/*includeApplyRescale=*/true}));
  functions.addPass(createTosaToTensorPass());
  functions.addPass(createCanonicalizerPass());
}

namespace {
struct Prepare : impl::BraidPrepareBase<Prepare> {
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm(ModuleOp::getOperationName());
    addTosaLowering(pm);
    pm.getDependentDialects(registry);
  }

  void runOnOperation() override {
    bool hasTosa = false, hasCalls = false;
    getOperation().walk([&](Operation *op) {
      hasTosa |= op->getName().getDialectNamespace() == "tosa";
      hasCalls |= isa<CallOpInterface>(op);
    });
    OpPassManager pm(ModuleOp::getOperationName());
    pm.addPass(createSymbolDCEPass());
    if (hasTosa)
      addTosaLowering(pm);
    // No canonicalisation: it would drop sizes that have yet to be checked.
    if (hasCalls)
      pm.addPass(createInlinerPass({}, [](OpPassManager &) {}));
    if (failed(runPipeline(pm, getOperation())))
      signalPassFailure();
  }
};
} // namespace
} // namespace braid
