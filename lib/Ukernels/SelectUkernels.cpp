//===- SelectUkernels.cpp - Chooses the provider of each micro kernel -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Gpu.h"
#include "braid/Ukernels/Passes.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDSELECTUKERNELS
#include "braid/Ukernels/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;

namespace {
struct SelectUkernelsPass
    : braid::impl::BraidSelectUkernelsBase<SelectUkernelsPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    FailureOr<Attribute> named = parseProvider(provider, context);
    chosen = named.value_or(nullptr);
    return named;
  }

  void runOnOperation() override {
    constexpr StringLiteral kName = "provider";
    bool isForGpu = chosen && cast<Provider>(chosen).getEngine();
    getOperation()->walk([&](Operation *op) {
      if (!isUkernel(op))
        return;
      auto work = op->getParentOfType<WorkOp>();
      bool onGpu = work && getLaunch(work);
      Attribute own = op->getAttr(kName);
      // A GPU's plan has filled in the parameters of the provider.
      if (chosen && isForGpu == onGpu &&
          !(onGpu && own && own.getTypeID() == chosen.getTypeID()))
        own = chosen;
      if (!own)
        own = onGpu ? Attribute(FmaProviderAttr::get(&getContext(), 0, 0, 0))
                    : VectorProviderAttr::get(&getContext(), 0, 0);
      op->setAttr(kName, own);
    });
  }

  Attribute chosen;
};
} // namespace
