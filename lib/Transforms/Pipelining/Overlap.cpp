//===- Overlap.cpp - Products that run while other steps do ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A loop around one product starts the next step's before it waits for the
// last. A loop that computes weights and then adds their product is skewed by a
// step, as in FlashAttention 3:
//
//   head(0); wait; middle(0); late(0)
//   for i from 1:
//     start head(i); start tail(i - 1)
//     wait for head(i); middle(i)      while the tail runs
//     wait for tail(i - 1); late(i)    what touches the tail's registers
//   tail(last)
//
//===----------------------------------------------------------------------===//

#include "Pipelining.h"

#include "braid/Gpu/Product.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using Steps = SmallVector<Operation *>;

constexpr int64_t kGroupThreads = model::kGroupWarps * model::kWarpThreads;

void device::takeTurn(DeviceBuilder &b) {
  b.syncNamed(b.warpgroup() + kFirstTurnBarrier, 2 * kGroupThreads);
}

void device::passTurn(DeviceBuilder &b, int64_t groups) {
  NVVM::BarrierArriveOp::create(
      b, Value((b.warpgroup() + 1) % groups + kFirstTurnBarrier),
      Value(b.small(2 * kGroupThreads)));
}

static bool mayStayUnderWay(Operation *op) {
  DeviceBuilder b(op->getLoc(), op);
  std::optional<Product> product = Product::of(b, op);
  return product && product->isAsyncForWgmma();
}

static bool isMatrix(Value buffer) {
  auto layout = getSpace<FragmentAttr>(buffer);
  return layout && layout.getHolds() == Holding::Matrix;
}

static Values getMatrices(ArrayRef<Operation *> steps,
                          SetVector<Value> (*get)(Operation *)) {
  SetVector<Value> all;
  for (Operation *step : steps)
    all.insert_range(llvm::make_filter_range(get(step), isMatrix));
  return all.takeVector();
}

static void complete(DeviceBuilder &b, int64_t pending,
                     const Values &fragments) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, pending);
  PinOp::create(b, fragments);
}

/// Marks the products among `steps`, and commits them after the last.
static void start(DeviceBuilder &b, ArrayRef<Operation *> steps) {
  for (Operation *step : steps)
    if (isa<GemmOp>(step))
      step->setAttr(kAsyncName, b.getUnitAttr());
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
}

static void keepOneUnderWay(scf::ForOp loop, GemmOp gemm) {
  DeviceBuilder b(loop.getLoc(), loop.getOperation());
  PinOp::create(b, gemm.getOut());
  b.setInsertionPointAfter(gemm);
  start(b, gemm.getOperation());
  NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
  b.setInsertionPointAfter(loop);
  complete(b, 0, {gemm.getOut()});
}

namespace {
struct Skew {
  /// Fails unless `steps` have that form.
  static std::optional<Skew> of(ArrayRef<Operation *> steps);
  void apply(scf::ForOp loop, int64_t groups) const;

  Steps head, middle, late, tail;
};
} // namespace

std::optional<Skew> Skew::of(ArrayRef<Operation *> steps) {
  auto last = dyn_cast<GemmOp>(steps.consume_back());
  if (!last || !last.getAccumulate() || !mayStayUnderWay(last))
    return std::nullopt;
  Skew skew;
  SetVector<Value> touched = getRead(last);
  for (Operation *step : steps) {
    SetVector<Value> read = getRead(step), written = getWritten(step);
    auto touches = [&](Value buffer) { return touched.contains(buffer); };
    if (isa<FetchOp>(step)) {
      (touches(written[0]) ? skew.tail : skew.head).push_back(step);
    } else if (auto gemm = dyn_cast<GemmOp>(step)) {
      if (!skew.middle.empty() || gemm.getAccumulate() ||
          !mayStayUnderWay(step) || llvm::any_of(read, touches))
        return std::nullopt;
      skew.head.push_back(step);
    } else {
      if (step->walk([](GemmOp) { return WalkResult::interrupt(); })
              .wasInterrupted() ||
          !llvm::all_of(written,
                        [](Value x) { return getSpace<FragmentAttr>(x); }))
        return std::nullopt;
      bool isLate = !skew.late.empty() || llvm::any_of(read, touches) ||
                    llvm::any_of(written, touches);
      (isLate ? skew.late : skew.middle).push_back(step);
    }
  }
  skew.tail.push_back(last);
  if (skew.head.empty() || !isa<GemmOp>(skew.head.back()))
    return std::nullopt;
  return skew;
}

void Skew::apply(scf::ForOp loop, int64_t groups) const {
  DeviceBuilder b(loop.getLoc(), loop.getOperation());
  Int first = b.of(loop.getLowerBound()), end = b.of(loop.getUpperBound());
  bool takesTurns =
      groups > 1 && llvm::any_of(middle, llvm::IsaPred<SoftmaxStepOp>);
  Values scores = getMatrices(head, getWritten),
         operands = getMatrices(tail, getRead),
         sums = getMatrices(tail, getWritten),
         weights = getMatrices(middle, getWritten);
  auto add = [&](const Steps &steps, Int step) {
    return cloneSteps(b, loop, steps, step);
  };
  auto addMiddle = [&](Int step) {
    add(middle, step);
    if (!weights.empty())
      PinOp::create(b, weights);
  };
  // If ptxas sees that the steps are few, it unrolls them, sinks their
  // exponentials below the wait, and spills.
  Int hidden = end;
  if (std::optional<int64_t> known = end.getConstant()) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(loop->getParentOfType<WorkOp>().getBody());
    hidden = b.uniform(b.small(*known));
  }

  b.when(first < end, [&] {
    start(b, add(head, first));
    complete(b, 0, scores);
    addMiddle(first);
    add(late, first);
    b.repeat(first + 1, hidden, 1, [&](Int step) {
      PinOp::create(b, operands);
      Steps started = add(head, step);
      if (takesTurns) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPoint(*llvm::find_if(started, llvm::IsaPred<GemmOp>));
        takeTurn(b);
      }
      start(b, started);
      start(b, add(tail, step - 1));
      if (takesTurns)
        passTurn(b, groups);
      complete(b, 1, scores);
      addMiddle(step);
      complete(b, 0, sums);
      add(late, step);
    });
    PinOp::create(b, operands);
    start(b, add(tail, end - 1));
    complete(b, 0, sums);
  });
  loop.erase();
}

void device::overlapProducts(RoleOp role, bool alternate) {
  SmallVector<scf::ForOp> loops;
  role.walk([&](scf::ForOp loop) {
    if (isStreamed(loop))
      loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    Steps steps = getSteps(*loop.getBody());
    auto last = dyn_cast<GemmOp>(steps.back());
    if (last && last.getAccumulate() && mayStayUnderWay(last) &&
        llvm::all_of(ArrayRef(steps).drop_back(), llvm::IsaPred<FetchOp>))
      keepOneUnderWay(loop, last);
    else if (std::optional<Skew> skew = Skew::of(steps))
      skew->apply(loop, alternate ? 1 : role.getThreads() / kGroupThreads);
  }
}
