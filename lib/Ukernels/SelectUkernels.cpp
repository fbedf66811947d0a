//===- SelectUkernels.cpp - Chooses the provider of each micro kernel -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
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
    Attribute byDefault = VectorProviderAttr::get(&getContext(), 0, 0);
    getOperation()->walk([&](Operation *op) {
      if (isUkernel(op) && (chosen || !op->hasAttr(kName)))
        op->setAttr(kName, chosen ? chosen : byDefault);
    });
  }

  Attribute chosen;
};
} // namespace
