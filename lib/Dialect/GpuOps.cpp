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
                                 unsigned, unsigned cluster, bool) {
  if (threads == 0 || threads % kWarpThreads || threads > kMostThreads)
    return emitError() << "a block has from 1 to 32 whole warps";
  if (resident == 0)
    return emitError() << "at least one block must be resident";
  if (cluster < 1 || cluster > 2)
    return emitError() << "a cluster has one block or two";
  return success();
}

LogicalResult FragmentAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   unsigned rowWarps, unsigned columnWarps,
                                   Holding) {
  uint64_t warps = uint64_t{rowWarps} * columnWarps;
  if (warps == 0 || warps > kMostThreads / kWarpThreads)
    return emitError() << "a fragment has from 1 to 32 warps";
  return success();
}

LogicalResult SharedAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                 unsigned pitch, unsigned swizzle,
                                 unsigned rows) {
  if (pitch ? swizzle || rows
            : !llvm::is_contained({32U, 64U, 128U}, swizzle) || rows == 0 ||
                  rows % 8)
    return emitError() << "a tile has a pitch, or else a swizzle of 32, 64 or "
                          "128 bytes and a multiple of 8 rows";
  return success();
}

LogicalResult SharedTileOp::verify() {
  if (!getSpace<SharedAttr>(getResult()))
    return emitOpError("needs a type in #braid.shared");
  return success();
}

LogicalResult DescribeOp::verify() {
  constexpr size_t kMostDimensions = 5;
  size_t rank = getSizes().size();
  if (rank < 1 || rank > kMostDimensions || getBox().size() != rank ||
      getSteps().size() != rank)
    return emitOpError("needs from 1 to 5 dimensions in each list");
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
