//===- PipelineCopies.cpp - The braid-pipeline-copies pass ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "braid/Gpu/BoxCopy.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Pipelining/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/RegionUtils.h"

#include <numeric>

namespace braid {
#define GEN_PASS_DEF_BRAIDPIPELINECOPIES
#include "braid/Transforms/Pipelining/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::device;

constexpr int64_t kGroupThreads = model::kGroupWarps * model::kWarpThreads,
                  kMostGroups = 3;

Value SharedMemory::getTile(DeviceBuilder &b, Value buffer, Int slot) const {
  auto type = cast<MemRefType>(buffer.getType());
  return SharedTileOp::create(
      b, type, Value(slot * countSharedBytes(type) + offsets.at(buffer)));
}

/// Reports what only hand-written IR can hold, and the steps rely on.
static LogicalResult checkForm(WorkOp work) {
  DenseSet<Value> fetched;
  return failure(
      work.getBody()
          ->walk([&](Operation *op) -> WalkResult {
            if (isa<RoleOp, OnceOp>(op))
              return op->emitOpError(
                  "stands in a work op that is yet to be pipelined");
            if (auto scratch = dyn_cast<ScratchOp>(op);
                scratch &&
                (!scratch.getType().hasStaticShape() ||
                 !scratch.getType().getElementType().isIntOrIndexOrFloat() ||
                 !(getSpace<FragmentAttr>(scratch) ||
                   (getSpace<SharedAttr>(scratch) &&
                    scratch.getType().getRank() > 0) ||
                   (getSpace<SharedAttr>(scratch) &&
                    !getSpace<SharedAttr>(scratch).getSwizzle()))))
              return op->emitOpError("must be a fragment or a shared tile of "
                                     "static size on a GPU");
            if (auto fetch = dyn_cast<FetchOp>(op);
                fetch && (!fetch.getTile().getDefiningOp<ScratchOp>() ||
                          !fetched.insert(fetch.getTile()).second))
              return op->emitOpError("needs a braid.scratch of its own");
            auto loop = dyn_cast<scf::ForOp>(op);
            if (!isUkernel(op) && holdsUkernel(op) &&
                (op->getNumResults() ||
                 !(isa<scf::IfOp>(op) ||
                   (loop && loop.getInductionVar().getType().isIndex()))))
              return op->emitOpError("cannot hold micro kernels on a GPU");
            return WalkResult::advance();
          })
          .wasInterrupted());
}

static bool canUseCopyEngine(WorkOp work, PipelineAttr pipeline) {
  int64_t threads = getLaunch(work).getThreads();
  bool fetches = false, multiplies = false;
  work.walk([&](GemmOp) { multiplies = true; });
  return pipeline.getProducer() && multiplies && threads % kGroupThreads == 0 &&
         threads / kGroupThreads <=
             (pipeline.getAlternate() ? 1 : kMostGroups) &&
         !work.walk([&](FetchOp fetch) {
                DeviceBuilder b(fetch.getLoc(), fetch.getOperation());
                fetches = true;
                return BoxCopy::of(b, fetch) ? WalkResult::advance()
                                             : WalkResult::interrupt();
              })
              .wasInterrupted() &&
         fetches;
}

/// Gives the stores that the copy engine can do a tile for each warp and
/// buffer.
static void stageStores(WorkOp work, PipelineAttr pipeline,
                        SharedMemory &memory) {
  int64_t warps = getLaunch(work).getThreads() / model::kWarpThreads *
                  (pipeline.getAlternate() ? 2 : 1);
  int64_t buffers = std::min(pipeline.getStaging(), 2U);
  bool isTaken = buffers == 0;
  work.walk([&](StoreOp store) {
    DeviceBuilder b(store.getLoc(), store.getOperation());
    ArrayRef<int64_t> shape = store.getTile().getType().getShape();
    int64_t width =
        std::gcd(shape.empty() ? 1 : shape.back(), model::kStagingColumns);
    if (isTaken || width % model::kWarpRows || !BoxCopy::of(b, store, width))
      return;
    isTaken = true;
    auto type = MemRefType::get(
        {buffers, warps, model::kWarpRows, width},
        getElementTypeOrSelf(store.getTarget()), MemRefLayoutAttrInterface(),
        SharedAttr::get(b.getContext(), 0, 2 * width,
                        buffers * warps * model::kWarpRows));
    store.getStagingMutable().assign(SharedTileOp::create(
        b, type, Value(b.small(memory.allocate(countSharedBytes(type))))));
  });
}

LogicalResult braid::pipelineCopies(WorkOp work) {
  auto pipeline = work->getAttrOfType<PipelineAttr>(kPipelineName);
  LaunchAttr launch = getLaunch(work);
  std::optional<model::Gpu> gpu = getGpu(work);
  if (!pipeline || !launch || !gpu)
    return success();
  if (failed(checkForm(work)))
    return failure();
  normalizeLoops(work);
  bool byEngine = gpu->hasWgmma() && canUseCopyEngine(work, pipeline);
  int64_t cluster = byEngine && pipeline.getCluster() == 2 ? 2 : 1;
  pipeline = PipelineAttr::get(work.getContext(), byEngine, cluster,
                               byEngine && pipeline.getAlternate(),
                               byEngine ? pipeline.getStaging() : 0);

  // 1. Give each tile its place, those that are swizzled first.
  DenseMap<Value, int64_t> slots;
  work.walk([&](FetchOp fetch) {
    auto loop = dyn_cast<scf::ForOp>(fetch->getParentOp());
    slots[fetch.getTile()] =
        byEngine || (loop && isStreamed(loop)) ? fetch.getRing() : 1;
    fetch.setMulticast(fetch.getMulticast() && cluster > 1);
  });
  SharedMemory memory;
  auto tiles =
      llvm::filter_to_vector(work.getOps<ScratchOp>(), [](ScratchOp tile) {
        return getSpace<SharedAttr>(tile);
      });
  stageStores(work, pipeline, memory);
  for (bool isSwizzled : {true, false})
    for (ScratchOp tile : tiles)
      if ((getSpace<SharedAttr>(tile).getSwizzle() != 0) == isSwizzled)
        memory.offsets[tile] = memory.allocate(
            slots.lookup_or(tile, 1) * countSharedBytes(tile.getType()));
  std::optional<int64_t> exchange;
  work.walk([&](ReduceOp reduce) {
    exchange = exchange ? exchange : memory.allocate(model::kExchangeBytes);
    if (!byEngine)
      reduce->setAttr(kExchangeName,
                      Builder(work).getI64IntegerAttr(*exchange));
  });

  // 2. Order the steps.
  int64_t threads = launch.getThreads();
  if (byEngine)
    threads = assignRoles(work, pipeline, memory);
  else
    streamByThreads(work, memory);
  if (memory.bytes > gpu->sharedBytesPerBlock)
    return emitError(work.getLoc())
           << "its tiles take " << memory.bytes
           << " bytes of shared memory, but a block has "
           << gpu->sharedBytesPerBlock;
  for (ScratchOp tile : tiles) {
    DeviceBuilder b(tile.getLoc(), tile.getOperation());
    tile.replaceAllUsesWith(memory.getTile(b, tile, b.small(0)));
    tile.erase();
  }
  work->removeAttr(kPipelineName);
  work->setAttr(kLaunchName, LaunchAttr::get(work.getContext(), threads,
                                             memory.bytes, launch.getResident(),
                                             byEngine ? launch.getRun() : 0,
                                             cluster, launch.getDeals()));
  IRRewriter rewriter(work);
  DominanceInfo dominance;
  (void)runRegionDCE(rewriter, work->getRegions());
  eliminateCommonSubExpressions(rewriter, dominance, work);
  return success();
}

namespace {
struct PipelineCopiesPass
    : braid::impl::BraidPipelineCopiesBase<PipelineCopiesPass> {
  void runOnOperation() override {
    if (getOperation()
            ->walk(
                [](WorkOp work) -> WalkResult { return pipelineCopies(work); })
            .wasInterrupted())
      signalPassFailure();
  }
};
} // namespace
