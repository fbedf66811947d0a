//===- AttachTarget.cpp - Attaching a target to a module ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"

#include "braid/Target/Passes.h"
#include "mlir/Dialect/DLTI/DLTI.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDATTACHTARGET
#define GEN_PASS_DEF_BRAIDDETACHTARGET
#include "braid/Target/Passes.h.inc"

namespace {
struct AttachTarget : impl::BraidAttachTargetBase<AttachTarget> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(attach(getOperation())))
      signalPassFailure();
  }

  LogicalResult attach(ModuleOp module) {
    TargetDescription given;
    if (failed(readTarget(module, given)))
      return failure();
    if (target != "host" && !given.cpu.empty() && given.cpu != target)
      return emitError(module.getLoc())
             << "the module is already for '" << given.cpu << "', not '"
             << target << "'; retarget it with --braid-detach-target";

    std::string name = given.cpu.empty() ? target : given.cpu;
    std::optional<TargetDescription> described =
        name == "host" && given.cpu.empty() ? describeHost()
                                            : describeCpu(name, given.features);
    if (!described)
      return emitError(UnknownLoc::get(&getContext()))
             << "unknown target '" << name
             << "'; use 'host' or LLVM's name for an x86-64 or AArch64 CPU, "
                "such as 'haswell' or 'neoverse-n1'";
    if (threads)
      described->machine.threads = threads;
    if (failed(readTarget(module, *described)))
      return failure();
    writeTarget(module, *described);
    return success();
  }
};

struct DetachTarget : impl::BraidDetachTargetBase<DetachTarget> {
  void runOnOperation() override { eraseTarget(getOperation()); }
};
} // namespace
} // namespace braid
