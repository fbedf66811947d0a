//===- TileGpuResidual.cpp - Kernels for the ops outside chains -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuEmitter.h"

#include "braid/Analysis/Extents.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Forming/Grouping.h"
#include "braid/Transforms/Residual/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDTILEGPURESIDUAL
#include "braid/Transforms/Residual/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::residual;

static bool needsMemory(OpOperand &use) {
  return isa<WorkOp, tensor::PadOp, tensor::ExpandShapeOp,
             tensor::CollapseShapeOp>(use.getOwner()) ||
         use.getOwner()->hasTrait<OpTrait::ReturnLike>();
}

static void tileBlock(Block &block, const model::Gpu &gpu) {
  copyViews(block, needsMemory);

  // Stages refer to the original values, so those stay until all are emitted.
  SmallVector<std::pair<Value, Value>> replacements;
  DenseSet<Operation *> replaced;
  for (const RowGroup &rows : groupByRows(
           block, [](Operation *op) { return ResidualOp::get(op).has_value(); },
           [](OpOperand &) { return true; })) {
    Group group{{}, rows.depth};
    for (Operation *op : rows.stages)
      group.stages.push_back(*ResidualOp::get(op));
    for (const Group &part : splitForGpu(group)) {
      Operation *root = part.stages.back().op;
      IndexBuilder b(root->getLoc(), root);
      auto extents =
          llvm::map_to_vector(part.stages, [&](const ResidualOp &stage) {
            return buildExtents(b, stage.op);
          });
      emitForGpu(part, extents, gpu, replacements);
    }
    replaced.insert_range(rows.stages);
  }
  for (auto [original, replacement] : replacements)
    original.replaceAllUsesWith(replacement);
  for (Operation *stage : replaced)
    stage->dropAllReferences();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (replaced.contains(&op) || (!isa<WorkOp>(op) && isOpTriviallyDead(&op)))
      op.erase();
}

namespace {
struct TileGpuResidualPass
    : braid::impl::BraidTileGpuResidualBase<TileGpuResidualPass> {
  void runOnOperation() override {
    for (Block *block : getFunctionBlocks(getOperation()))
      if (std::optional<model::Gpu> gpu = getGpu(block->getParentOp()))
        tileBlock(*block, *gpu);
    eraseDeadConstants(getOperation());
  }
};
} // namespace
