//===- Statements.cpp - Sequential code on a block ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// What only reads runs on every thread, which then all have its results.
// Independent loops and bulk ops are spread over the threads, and anything else
// runs on the first. A barrier follows each op that writes or may fail.

#include "Kernels.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/TilingInterface.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kWarpThreads;

/// Shared memory holds a word for each op, which is set if it fails, and then
/// the values that threads exchange.
constexpr int64_t kFlagBytes = 4,
                  kExchangeOffset = kMostStatements * kFlagBytes;
constexpr int64_t kExchangeBytes = kVectorBytes;
[[maybe_unused]] constexpr size_t kMostExchanged =
    (kStatementBytes - kExchangeOffset) / kExchangeBytes;

/// The loops of `op` in which no two iterations write the same element.
static SmallVector<unsigned> getSpreadLoops(linalg::LinalgOp op) {
  SmallVector<unsigned> loops;
  op.getParallelDims(loops);
  llvm::erase_if(loops, [&](unsigned loop) {
    return llvm::any_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
      return !op.getMatchingIndexingMap(&init).getResultPosition(
          getAffineDimExpr(loop, op.getContext()));
    });
  });
  return loops;
}

bool braid::isBulk(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && isa<TilingInterface>(op) &&
         !op->walk([&](Operation *inner) {
              return inner == op || isMemoryEffectFree(inner) ||
                             isa<memref::LoadOp, cf::AssertOp>(inner)
                         ? WalkResult::advance()
                         : WalkResult::interrupt();
            }).wasInterrupted();
}

static SmallVector<Int> getExtents(DeviceBuilder &b, Operation *op) {
  return llvm::map_to_vector(cast<TilingInterface>(op).getIterationDomain(b),
                             [&](Range range) { return b.of(range.size); });
}

Int braid::countElements(DeviceBuilder &b, Operation *op) {
  b.setInsertionPoint(op);
  SmallVector<Int> extents = getExtents(b, op);
  Int total = b.wide(1);
  for (unsigned loop : getSpreadLoops(cast<linalg::LinalgOp>(op)))
    total = total * extents[loop];
  return total;
}

void braid::spreadBulk(DeviceBuilder &b, Operation *op, Int first, Int step) {
  SmallVector<unsigned> spread = getSpreadLoops(cast<linalg::LinalgOp>(op));
  Int total = countElements(b, op);
  SmallVector<Int> extents = getExtents(b, op);
  auto outer = scf::ForOp::create(b, Value(first.wide()), Value(total),
                                  Value(step.wide()));
  b.setInsertionPointToStart(outer.getBody());
  Values point(extents.size());
  auto sizes =
      llvm::map_to_vector(spread, [&](unsigned loop) { return extents[loop]; });
  for (auto [loop, coordinate] : llvm::zip_equal(
           spread, delinearize(b.of(outer.getInductionVar()), sizes)))
    point[loop] = coordinate;
  for (auto [coordinate, extent] : llvm::zip_equal(point, extents)) {
    if (coordinate)
      continue;
    auto inner = scf::ForOp::create(b, b.index(0), Value(extent), b.index(1));
    b.setInsertionPointToStart(inner.getBody());
    coordinate = inner.getInductionVar();
  }
  // It fails only on tensors.
  (void)cast<TilingInterface>(op).generateScalarImplementation(b, op->getLoc(),
                                                               point);
  b.setInsertionPointAfter(outer);
  op->erase();
}

/// The sum of `value` over the threads up to this one, and over all of them.
static std::pair<Int, Int> scanBlock(DeviceBuilder &b, Int value) {
  Int prefix = value, total = value;
  for (int64_t distance = 1; distance < kWarpThreads; distance *= 2) {
    Int other = b.of(b.shuffle(total, distance));
    prefix = (!(b.lane() & distance)).select(prefix, prefix + other);
    total = total + other;
  }
  Int warp = b.thread() / kWarpThreads, all = b.wide(0);
  auto slot = [&](Int number) {
    return b.shared(number * kExchangeBytes + kExchangeOffset);
  };
  b.when(!b.lane(), [&] { b.store(slot(warp), Value(total)); });
  b.syncBlock();
  for (int64_t other = 0; other < kStatementThreads / kWarpThreads; ++other) {
    Int part = b.of(b.load(slot(b.small(other)), b.getIndexType())[0]);
    prefix = prefix + (warp > other).select(part, 0);
    all = all + part;
  }
  b.syncBlock();
  return {prefix, all};
}

/// `loop` adds each entry of a table, whose first is zero, to the next.
static void scan(DeviceBuilder &b, scf::ForOp loop) {
  Value table = (*loop.getOps<memref::StoreOp>().begin()).getMemRef();
  Int count = b.of(loop.getUpperBound());
  b.iterate(b.wide(0), count, kStatementThreads, b.index(0),
            [&](Int first, const Values &before) -> Values {
              Int position = first + b.thread() + 1;
              Value own = b.choose(
                  position <= count,
                  [&]() -> Values {
                    return {memref::LoadOp::create(b, table, Value(position))};
                  },
                  [&]() -> Values { return {b.index(0)}; })[0];
              std::pair<Int, Int> sums = scanBlock(b, b.of(own));
              b.when(position <= count, [&] {
                memref::StoreOp::create(b, sums.first + b.of(before[0]), table,
                                        Value(position));
              });
              return {sums.second + b.of(before[0])};
            });
  loop.erase();
}

static void runOnFirstThread(DeviceBuilder &b, Operation *op) {
  assert(op->getNumResults() <= kMostExchanged);
  auto slot = [&](OpResult result) {
    return b.shared(
        b.small(kExchangeOffset + result.getResultNumber() * kExchangeBytes));
  };
  Operation *copy = nullptr;
  b.when(!b.thread(), [&] {
    copy = b.clone(*op);
    for (OpResult result : copy->getResults())
      b.store(slot(result), result);
  });
  if (op->getNumResults())
    b.syncBlock();
  for (OpResult result : op->getResults())
    result.replaceAllUsesWith(b.load(slot(result), result.getType())[0]);
  op->erase();
}

/// Has each assertion under `op` set the word at `flag` before it fails.
static bool raiseFlag(DeviceBuilder &b, Operation *op, int64_t flag) {
  bool mayFail = false;
  op->walk([&](Operation *assertion) {
    if (assertion == op || !isa<cf::AssertOp, AssertOp>(assertion))
      return;
    mayFail = true;
    b.setInsertionPoint(assertion);
    b.when(!b.of(assertion->getOperand(0)), [&] {
      LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::_or,
                                b.shared(b.small(flag)), Value(b.small(1)),
                                LLVM::AtomicOrdering::monotonic);
    });
  });
  return mayFail;
}

static bool writes(Operation *op) {
  std::optional<SmallVector<MemoryEffects::EffectInstance>> effects =
      getEffectsRecursively(op);
  return !effects ||
         llvm::any_of(*effects,
                      [](const MemoryEffects::EffectInstance &effect) {
                        return !isa<MemoryEffects::Read>(effect.getEffect());
                      });
}

void braid::shareStatements(Block &block) {
  DeviceBuilder b(block.getParentOp()->getLoc(),
                  block.getParentOp()->getContext());
  int64_t flag = 0;
  bool hasRead = false;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(block.without_terminator()))) {
    // An assertion on its own fails on all threads at once.
    if (isa<cf::AssertOp, AssertOp>(op) || !writes(op)) {
      hasRead |= hasEffect<MemoryEffects::Read>(op) || op->getNumRegions();
      continue;
    }
    b.setLoc(op->getLoc());
    bool mayFail = raiseFlag(b, op, flag);
    Operation *next = op->getNextNode();
    b.setInsertionPoint(op);
    if (std::exchange(hasRead, false))
      b.syncBlock();
    auto loop = dyn_cast<scf::ForOp>(op);
    if (isBulk(op)) {
      spreadBulk(b, op, b.thread(), b.small(kStatementThreads));
    } else if (loop && op->hasAttr(kScanName)) {
      scan(b, loop);
    } else if (loop && op->removeAttr(kIndependentName)) {
      Int step = b.of(loop.getStep());
      loop.setLowerBound(b.of(loop.getLowerBound()) + step * b.thread());
      loop.setStep(step * kStatementThreads);
    } else {
      runOnFirstThread(b, op);
    }
    b.setInsertionPoint(next);
    b.syncBlock();
    if (!mayFail)
      continue;
    b.when(b.of(b.load(b.shared(b.small(flag)), b.getI32Type())[0]) > 0,
           [&] { NVVM::Exit::create(b); });
    flag += kFlagBytes;
  }
  if (!flag)
    return;
  b.setInsertionPointToStart(&block);
  b.store(b.shared(b.thread() * kFlagBytes), Value(b.small(0)));
  b.syncBlock();
}
