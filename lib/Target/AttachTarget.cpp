//===- AttachTarget.cpp - Attaching a target to a module ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Description.h"

#include "braid/Target/Gpu.h"
#include "braid/Target/Passes.h"
#include "mlir/Dialect/DLTI/DLTI.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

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
    if (needsGpu && target != "host" && !isGpuTarget(target))
      return emitError(UnknownLoc::get(&getContext()))
             << "'" << target << "' is no GPU; use 'sm_80' or 'sm_90a'";
    bool takesDefault = needsGpu && target == "host" && !getGpu(module);
    TargetDescription given;
    if (failed(attachGpu(module, takesDefault ? "sm_90a" : target.getValue(),
                         everyKey)) ||
        failed(readTarget(module, given)))
      return failure();
    bool isGpu = getGpu(module).has_value();
    if (target != "host" && !isGpu && !given.cpu.empty() && given.cpu != target)
      return emitError(module.getLoc())
             << "the module is already for '" << given.cpu << "', not '"
             << target << "'; retarget it with --braid-detach-target";

    std::string name = given.cpu.empty() ? target : given.cpu;
    // The host only launches kernels, so any CPU of this kind will do.
    if (isGpu && given.cpu.empty())
      name = llvm::Triple(llvm::sys::getProcessTriple()).isX86() ? "x86-64"
                                                                 : "cortex-a53";
    std::optional<TargetDescription> described =
        name == "host" && given.cpu.empty() ? describeHost()
                                            : describeCpu(name, given.features);
    if (!described)
      return emitError(UnknownLoc::get(&getContext()))
             << "unknown target '" << name
             << "'; use 'host' or LLVM's name for an x86-64 or AArch64 CPU, "
                "such as 'haswell' or 'neoverse-n1', or a GPU such as 'sm_90a'";
    if (threads)
      described->machine.threads = threads;
    if (failed(readTarget(module, *described)))
      return failure();
    writeTarget(module, *described, everyKey);
    return success();
  }
};

struct DetachTarget : impl::BraidDetachTargetBase<DetachTarget> {
  void runOnOperation() override {
    eraseTarget(getOperation());
    detachGpu(getOperation());
  }
};
} // namespace
} // namespace braid
