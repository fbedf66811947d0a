//===- GpuOps.cpp - The ops of work items on a GPU ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Gpu.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace braid;

#define GET_OP_CLASSES
#include "braid/Dialect/GpuOps.cpp.inc"

constexpr int64_t kWarpThreads = 32;
constexpr int64_t kMostThreads = 1024;

void BraidDialect::registerGpuOps() {
  addOperations<
#define GET_OP_LIST
#include "braid/Dialect/GpuOps.cpp.inc"
      >();
}

LogicalResult LaunchAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 unsigned threads, unsigned, unsigned resident,
                                 unsigned run) {
  if (threads == 0 || threads % kWarpThreads || threads > kMostThreads)
    return emitError() << "a block has from 1 to 32 whole warps";
  if (resident == 0)
    return emitError() << "at least one block must be resident";
  return success();
}

static LogicalResult verifyInLaunch(Operation *op) {
  auto work = dyn_cast<WorkOp>(op->getParentOp());
  if (!work || !getLaunch(work))
    return op->emitOpError("must stand directly in a braid.work that has a '")
           << kLaunchName << "'";
  return success();
}

LogicalResult OnceOp::verify() { return verifyInLaunch(*this); }

LogicalResult RoleOp::verify() {
  if (getThreads() == 0 || getThreads() % kWarpThreads)
    return emitOpError("takes whole warps");
  auto next =
      getBody()->empty() ? nullptr : dyn_cast<NextOp>(getBody()->back());
  if (!next ||
      !llvm::equal(next.getOperandTypes(), getBody()->getArgumentTypes()))
    return emitOpError(
        "must end in a braid.gpu.next with a value for each argument");
  return verifyInLaunch(*this);
}
