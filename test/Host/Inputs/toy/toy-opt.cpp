//===- toy-opt.cpp - A compiler that hosts Braid --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Pipelines/Pipelines.h"
#include "braid/Target/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

using namespace mlir;

namespace toy {

/// Hands on its operand. It may do anything else, as far as Braid can tell.
struct ProbeOp : Op<ProbeOp, OpTrait::OneOperand, OpTrait::OneResult> {
  using Op::Op;
  static StringRef getOperationName() { return "toy.probe"; }
  static ArrayRef<StringRef> getAttributeNames() { return {}; }
};

struct ToyDialect : Dialect {
  explicit ToyDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<ToyDialect>()) {
    addOperations<ProbeOp>();
  }
  static StringRef getDialectNamespace() { return "toy"; }
};

/// Runs Braid on the functions that are marked `toy.hot`.
struct Accelerate : PassWrapper<Accelerate, OperationPass<func::FuncOp>> {
  StringRef getArgument() const override { return "toy-accelerate"; }

  static OpPassManager buildPipeline() {
    OpPassManager pm(func::FuncOp::getOperationName());
    braid::buildToVectorPipeline(pm, braid::PipelineOptions());
    return pm;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    buildPipeline().getDependentDialects(registry);
  }

  void runOnOperation() override {
    OpPassManager pm = buildPipeline();
    if (getOperation()->hasAttr("toy.hot") &&
        failed(runPipeline(pm, getOperation())))
      signalPassFailure();
  }
};

struct RemoveProbes : PassWrapper<RemoveProbes, OperationPass<>> {
  StringRef getArgument() const override { return "toy-remove-probes"; }

  void runOnOperation() override {
    getOperation()->walk([](ProbeOp probe) {
      probe->replaceAllUsesWith(probe->getOperands());
      probe.erase();
    });
  }
};

static void buildPipeline(OpPassManager &pm) {
  pm.addPass(braid::createBraidAttachTarget());
  pm.addNestedPass<func::FuncOp>(std::make_unique<Accelerate>());
  pm.addPass(braid::createBraidDetachTarget());
}

} // namespace toy

int main(int argc, char **argv) {
  DialectRegistry registry;
  registry.insert<toy::ToyDialect>();
  braid::registerBraid(registry);
  PassRegistration<toy::RemoveProbes>();
  PassPipelineRegistration<>("toy-pipeline", "Accelerates the hot functions",
                             toy::buildPipeline);
  return asMainReturnCode(MlirOptMain(argc, argv, "Toy\n", registry));
}
