//===- Roles.cpp - A warp that fetches, and warps that compute ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The producer runs the loops of the item with nothing but their fetches, and
// goes on into the block's next item. For the consumers, a fetch becomes the
// wait for its tile. Each slot of a ring has two mbarriers: one says that the
// tile has arrived, and one that all warps are done with it. Both roles count
// the tiles of each ring, modulo two rounds.
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kWarpThreads;

constexpr int64_t kGroupThreads = model::kGroupWarps * kWarpThreads,
                  kBarrierBytes = 8;

namespace {
/// What a barrier says of a slot.
enum State : uint8_t { kFull, kEmpty };

/// Tiles that are fetched one after the other for one reader, and so share
/// their barriers.
struct Ring {
  Values buffers;
  int64_t slots = 1, bytes = 0, barriers = 0;
  /// Whether the other block of the cluster writes to it too.
  bool isShared = false;
};

class RoleAssigner {
public:
  RoleAssigner(WorkOp work, PipelineAttr pipeline, SharedMemory &memory)
      : work(work), pipeline(pipeline), memory(memory),
        b(work.getLoc(), work.getOperation()),
        team(getLaunch(work).getThreads()),
        groups(team / kGroupThreads * (pipeline.getAlternate() ? 2 : 1)) {}
  int64_t run();

private:
  void findRings();
  RoleOp beginRole(int64_t threads, int64_t registers);
  void endRole(RoleOp role);
  /// The slot of the ring's next tile, and the parity of its round.
  std::pair<Int, Int> peek(size_t ring);
  std::pair<Int, Int> advance(size_t ring);
  Int getBarrier(size_t ring, State state, Int slot) {
    return slot * kBarrierBytes +
           (rings[ring].barriers + state * rings[ring].slots * kBarrierBytes);
  }
  void release(size_t ring, Int slot, Int condition);
  void cloneFetches(ArrayRef<Operation *> steps,
                    function_ref<void(size_t, ArrayRef<FetchOp>)> replace);
  SmallVector<std::pair<size_t, SmallVector<FetchOp, 2>>>
  findFetches(ArrayRef<Operation *> steps);
  void consume(size_t ring, ArrayRef<FetchOp> fetches);
  void produce(size_t ring, ArrayRef<FetchOp> fetches);
  void alternate(RoleOp consumers, ArrayRef<Operation *> steps);
  void setUp(bool takesTurns);

  WorkOp work;
  PipelineAttr pipeline;
  SharedMemory &memory;
  DeviceBuilder b;
  /// The threads that share a tile, and the warpgroups that multiply.
  int64_t team, groups;
  SmallVector<Ring> rings;
  DenseMap<Value, size_t> ringOf;
  /// In the current role: the count of each ring, and then of the items.
  Values counters;
};
} // namespace

/// The last op of its block that reads what `fetch` brings.
static Operation *findLastReader(FetchOp fetch) {
  Operation *last = fetch;
  for (Operation *op = fetch->getNextNode();
       op && !getWritten(op).contains(fetch.getTile()); op = op->getNextNode())
    last = getRead(op).contains(fetch.getTile()) ? op : last;
  return last;
}

void RoleAssigner::findRings() {
  work.walk([&](FetchOp fetch) {
    Operation *before = fetch->getPrevNode();
    while (before && !holdsUkernel(before))
      before = before->getPrevNode();
    auto partner = dyn_cast_if_present<FetchOp>(before);
    if (!partner || partner.getRing() != fetch.getRing() ||
        findLastReader(partner) != findLastReader(fetch))
      rings.push_back({{},
                       int64_t(fetch.getRing()),
                       0,
                       memory.allocate(2 * fetch.getRing() * kBarrierBytes)});
    Ring &ring = rings.back();
    MemRefType type = fetch.getTile().getType();
    ring.buffers.push_back(fetch.getTile());
    ring.bytes += type.getNumElements() * getStoredBytes(type.getElementType());
    ring.isShared |= fetch.getMulticast();
    ringOf[fetch.getTile()] = rings.size() - 1;
  });
}

RoleOp RoleAssigner::beginRole(int64_t threads, int64_t registers) {
  b.setInsertionPoint(work.getBody()->getTerminator());
  auto role = RoleOp::create(b, b.getI64IntegerAttr(threads),
                             groups > 1 ? b.getI64IntegerAttr(registers)
                                        : IntegerAttr());
  size_t count = rings.size() + pipeline.getAlternate();
  Block *body = b.createBlock(&role.getRegion(), {},
                              SmallVector<Type>(count, b.getI32Type()),
                              SmallVector<Location>(count, b.getLoc()));
  counters.clear();
  for (Value initial : body->getArguments()) {
    counters.push_back(
        memref::AllocaOp::create(b, MemRefType::get({}, b.getI32Type())));
    memref::StoreOp::create(b, initial, counters.back());
  }
  b.setInsertionPoint(NextOp::create(b, ValueRange()));
  return role;
}

void RoleAssigner::endRole(RoleOp role) {
  b.setInsertionPoint(role.getBody()->getTerminator());
  role.getBody()->getTerminator()->setOperands(
      llvm::map_to_vector(counters, [&](Value counter) -> Value {
        return memref::LoadOp::create(b, counter);
      }));
}

std::pair<Int, Int> RoleAssigner::peek(size_t ring) {
  Int count = b.of(Value(memref::LoadOp::create(b, counters[ring])));
  int64_t slots = rings[ring].slots;
  if (llvm::isPowerOf2_64(slots))
    return {count % slots, count / slots % 2};
  Int isSecond = count >= slots;
  return {isSecond.select(count - slots, count),
          isSecond.select(b.small(1), 0)};
}

std::pair<Int, Int> RoleAssigner::advance(size_t ring) {
  std::pair<Int, Int> own = peek(ring);
  Int next = b.of(Value(memref::LoadOp::create(b, counters[ring]))) + 1;
  // A count wraps around at a multiple of any power of two.
  int64_t period = 2 * rings[ring].slots;
  memref::StoreOp::create(
      b, llvm::isPowerOf2_64(period) ? next : (next < period).select(next, 0),
      counters[ring]);
  return own;
}

/// The first lanes tell the producers that the warp is done with a slot.
void RoleAssigner::release(size_t ring, Int slot, Int condition) {
  int64_t blocks = rings[ring].isShared ? pipeline.getCluster() : 1;
  Value barrier =
      b.shared(getBarrier(ring, kEmpty, blocks > 1 ? slot * 0 : slot));
  if (blocks > 1) {
    // The first barrier of the other block is found once, outside all loops.
    Type remote = LLVM::LLVMPointerType::get(
        b.getContext(), unsigned(NVVM::NVVMMemorySpace::SharedCluster));
    barrier =
        NVVM::MapaOp::create(b, remote, barrier, Value(b.lane() % blocks));
    barrier = LLVM::GEPOp::create(b, remote, b.getI64Type(), barrier,
                                  ValueRange{slot});
  }
  b.when(condition & (b.lane() < blocks), [&] { b.arrive(barrier); });
}

/// The runs of fetches under `steps` that each fill one slot of a ring.
SmallVector<std::pair<size_t, SmallVector<FetchOp, 2>>>
RoleAssigner::findFetches(ArrayRef<Operation *> steps) {
  SmallVector<std::pair<size_t, SmallVector<FetchOp, 2>>> runs;
  for (Operation *step : steps)
    step->walk([&](FetchOp fetch) {
      size_t ring = ringOf.at(fetch.getTile());
      if (rings[ring].buffers.front() == fetch.getTile())
        runs.push_back({ring, {}});
      runs.back().second.push_back(fetch);
    });
  return runs;
}

/// Builds `steps` with only their loops and fetches, and has `replace` take
/// each run of those.
void RoleAssigner::cloneFetches(
    ArrayRef<Operation *> steps,
    function_ref<void(size_t, ArrayRef<FetchOp>)> replace) {
  IRMapping mapping;
  Block *block = b.getBlock();
  auto keep = [](Operation *op) {
    if (op->getNumResults() || op->hasTrait<OpTrait::IsTerminator>() ||
        isa<FetchOp, scf::ForOp, scf::IfOp>(op))
      return WalkResult::advance();
    op->erase();
    return WalkResult::skip();
  };
  for (Operation *copy : llvm::map_to_vector(
           steps, [&](Operation *step) { return b.clone(*step, mapping); }))
    copy->walk<WalkOrder::PreOrder>(keep);
  OpBuilder::InsertionGuard guard(b);
  for (auto &[ring, fetches] : findFetches(getSteps(*block))) {
    b.setInsertionPoint(fetches.front());
    replace(ring, fetches);
  }
}

void RoleAssigner::produce(size_t ring, ArrayRef<FetchOp> fetches) {
  auto [slot, parity] = advance(ring);
  // Waiting for the phase before the first passes, as a new ring is empty.
  b.await(b.shared(getBarrier(ring, kEmpty, slot)), b.small(1) - parity);
  Int full = getBarrier(ring, kFull, slot);
  NVVM::MBarrierArriveExpectTxOp::create(
      b, Type(), b.shared(full), Value(b.small(rings[ring].bytes)),
      NVVM::MemScopeKind::CTA, /*relaxed=*/false, Value(b.elect()));
  for (FetchOp fetch : fetches) {
    fetch.getTileMutable().set(memory.getTile(b, fetch.getTile(), slot));
    fetch.getBarrierMutable().assign(full);
  }
}

/// The wait after which the product `gemm` is done, if its block has one.
static Operation *findWait(Operation *gemm) {
  int64_t later = -1;
  for (Operation *op = gemm; op; op = op->getNextNode()) {
    later += isa<NVVM::WgmmaGroupSyncAlignedOp>(op);
    if (auto wait = dyn_cast<NVVM::WgmmaWaitGroupSyncOp>(op);
        wait && int64_t(wait.getGroup()) <= std::max<int64_t>(later, 0))
      return op;
  }
  return nullptr;
}

void RoleAssigner::consume(size_t ring, ArrayRef<FetchOp> fetches) {
  Operation *reader = findLastReader(fetches.front());
  b.setInsertionPoint(fetches.front());
  auto [slot, parity] = advance(ring);
  Value full = b.shared(getBarrier(ring, kFull, slot));
  b.await(full, parity);
  for (FetchOp fetch : fetches) {
    Value buffer = fetch.getTile(), tile = memory.getTile(b, buffer, slot);
    for (Operation *op = fetch->getNextNode();
         reader != fetch && op != reader->getNextNode(); op = op->getNextNode())
      if (!isa<FetchOp>(op))
        retarget(op, buffer, tile);
  }

  auto loop = dyn_cast<scf::ForOp>(reader->getParentOp());
  bool isUnderWay = reader->hasAttr(kAsyncName) ||
                    (isa<scf::ForOp>(reader) &&
                     isa<NVVM::WgmmaWaitGroupSyncOp>(reader->getNextNode()));
  if (!isUnderWay) {
    b.setInsertionPointAfter(reader);
    b.syncWarp();
    release(ring, slot, b.truth(true));
  } else if (Operation *wait = findWait(reader)) {
    // This wait passes at once. Its loop keeps ptxas from lifting the product's
    // above the steps before it, which would then overlap nothing.
    b.setInsertionPoint(wait);
    if (isa<PinOp>(wait->getPrevNode()))
      b.await(full, parity);
    b.setInsertionPointAfter(wait->getNextNode());
    release(ring, slot, b.truth(true));
  } else {
    // The product is done only in the next step, or after the loop.
    auto previous = [&](Int own) {
      int64_t slots = rings[ring].slots;
      return llvm::isPowerOf2_64(slots)
                 ? (own + (slots - 1)) % slots
                 : (!own).select(b.small(slots), own) - 1;
    };
    Int first = b.of(loop.getLowerBound());
    b.setInsertionPoint(loop.getBody()->getTerminator());
    release(ring, previous(slot), first < b.of(loop.getInductionVar()));
    b.setInsertionPointAfter(findWait(loop)->getNextNode());
    release(ring, previous(peek(ring).first),
            first < b.of(loop.getUpperBound()));
  }
  for (FetchOp fetch : fetches)
    fetch.erase();
}

/// Each warpgroup takes every other item, and only counts the tiles of the
/// rest. It hands on its turn once it has started its last product.
void RoleAssigner::alternate(RoleOp consumers, ArrayRef<Operation *> steps) {
  b.setInsertionPoint(consumers.getBody()->getTerminator());
  Int turn = b.of(Value(memref::LoadOp::create(b, counters.back())));
  memref::StoreOp::create(b, b.small(1) - turn, counters.back());
  auto branch = scf::IfOp::create(b, Value(turn.equals(b.warpgroup())),
                                  /*withElseRegion=*/true);
  b.setInsertionPoint(branch.elseYield());
  cloneFetches(steps, [&](size_t ring, ArrayRef<FetchOp> fetches) {
    advance(ring);
    for (FetchOp fetch : fetches)
      fetch.erase();
  });
  b.setInsertionPoint(branch.thenYield());
  takeTurn(b);
  Operation *last = nullptr;
  for (Operation *step : steps) {
    step->moveBefore(branch.thenYield());
    step->walk([&](GemmOp) { last = step; });
  }
  b.setInsertionPointAfter(isa<NVVM::WgmmaWaitGroupSyncOp>(last->getNextNode())
                               ? last->getNextNode()->getNextNode()
                               : last);
  passTurn(b, groups);
}

void RoleAssigner::setUp(bool takesTurns) {
  b.createBlock(&OnceOp::create(b).getRegion());
  b.when(!b.thread(), [&] {
    for (auto [number, ring] : llvm::enumerate(rings))
      for (int64_t slot = 0; slot < ring.slots; ++slot)
        for (State state : {kFull, kEmpty})
          NVVM::MBarrierInitOp::create(
              b, b.shared(getBarrier(number, state, b.small(slot))),
              Value(b.small(
                  state == kFull
                      ? 1
                      : team / kWarpThreads *
                            (ring.isShared ? pipeline.getCluster() : 1))),
              /*predicate=*/Value());
    if (pipeline.getCluster() > 1)
      NVVM::FenceMbarrierInitOp::create(b);
    b.fenceAsync();
  });
  if (takesTurns)
    b.when(b.warpgroup().equals(groups - 1), [&] { passTurn(b, groups); });
}

int64_t RoleAssigner::run() {
  findRings();
  SmallVector<Operation *> steps = getSteps(*work.getBody());
  RoleOp consumers =
      beginRole(groups * kGroupThreads, model::getConsumerRegisters(groups));
  Values own = counters;
  Operation *next = consumers.getBody()->getTerminator(),
            *setUpEnd = next->getPrevNode();
  for (Operation *step : steps)
    step->moveBefore(next);

  // All lanes run the loops, and one is elected for each copy.
  RoleOp producer =
      beginRole(kWarpThreads, model::getProducerRegisters(groups));
  cloneFetches(steps, [&](size_t ring, ArrayRef<FetchOp> fetches) {
    produce(ring, fetches);
  });
  endRole(producer);

  counters = own;
  overlapProducts(consumers, pipeline.getAlternate());
  steps = llvm::to_vector(llvm::make_pointer_range(llvm::make_range(
      std::next(setUpEnd->getIterator()), next->getIterator())));
  insertBarriers(*consumers.getBody(), /*byEngine=*/true);
  if (pipeline.getAlternate())
    alternate(consumers, steps);
  for (auto &[ring, fetches] : findFetches(getSteps(*consumers.getBody())))
    consume(ring, fetches);
  endRole(consumers);

  b.setInsertionPoint(consumers);
  setUp(consumers
            .walk([](NVVM::BarrierArriveOp) { return WalkResult::interrupt(); })
            .wasInterrupted());
  // Registers can only be handed over by a whole warpgroup.
  return groups * kGroupThreads + (groups == 1 ? kWarpThreads : kGroupThreads);
}

int64_t device::assignRoles(WorkOp work, PipelineAttr pipeline,
                            SharedMemory &memory) {
  return RoleAssigner(work, pipeline, memory).run();
}
