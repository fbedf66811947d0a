//===- ExpandUkernels.cpp - Hands micro kernels to their providers --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Providers.h"
#include "braid/Target/Target.h"
#include "braid/Ukernels/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDEXPANDUKERNELS
#include "braid/Ukernels/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;

namespace {
struct VectorModel : Provider::ExternalModel<VectorModel, VectorProviderAttr> {
  LogicalResult expand(Attribute attr, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &machine) const {
    return expandToVector(builder, ukernel, machine,
                          cast<VectorProviderAttr>(attr));
  }
};

struct LinalgModel : Provider::ExternalModel<LinalgModel, LinalgProviderAttr> {
  LogicalResult expand(Attribute, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &) const {
    expandToLinalg(builder, ukernel);
    return success();
  }
};

struct ExpandUkernelsPass
    : braid::impl::BraidExpandUkernelsBase<ExpandUkernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (!provider.empty() && provider != "vector" && provider != "linalg") {
      emitError(getOperation()->getLoc())
          << "unknown provider '" << provider << "'; use vector or linalg";
      return signalPassFailure();
    }
    SmallVector<Operation *> ukernels;
    getOperation()->walk([&](Operation *op) {
      if (isa<GemmOp, MapOp, PackOp, SoftmaxStepOp>(op))
        ukernels.push_back(op);
    });
    for (Operation *ukernel : ukernels)
      if (failed(expand(ukernel)))
        return signalPassFailure();
  }

  LogicalResult expand(Operation *ukernel) {
    OpBuilder builder(ukernel);
    bool done = false;
    if (provider != "linalg") {
      FailureOr<model::Machine> machine = getMachine(ukernel);
      if (failed(machine))
        return failure();
      Attribute own = provider.empty() ? ukernel->getAttr("provider") : nullptr;
      if (own && !isa<Provider>(own))
        return emitError(ukernel->getLoc())
               << own << " is not a micro kernel provider";
      done = (own && succeeded(cast<Provider>(own).expand(builder, ukernel,
                                                          *machine))) ||
             succeeded(
                 expandToVector(builder, ukernel, *machine,
                                VectorProviderAttr::get(&getContext(), 0, 0)));
    }
    if (!done)
      expandToLinalg(builder, ukernel);
    ukernel->erase();
    return success();
  }
};
} // namespace

void braid::registerProviders(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, BraidDialect *) {
    VectorProviderAttr::attachInterface<VectorModel>(*context);
    LinalgProviderAttr::attachInterface<LinalgModel>(*context);
  });
}
