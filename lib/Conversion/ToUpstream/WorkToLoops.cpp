//===- WorkToLoops.cpp - Work ops as upstream's parallel loops ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Upstream's parallel loop has no private memory, and OpenMP's lowering of it
// deals equal shares. So where either matters, it runs over workers instead:
//
//   %arena = memref.alloc(workers * bytes)
//   scf.parallel %worker < workers
//     %scratch = memref.view %arena[%worker * bytes]
//     scf.while (%item = atomic %next++) < items
//       the body
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"

#include "braid/Analysis/Describe.h"
#include "braid/Analysis/IndexMath.h"
#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Dialect/Rewriting.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tensor/Utils/Utils.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDWORKTOLOOPS
#include "braid/Conversion/Passes.h.inc"

constexpr int64_t kAlignment = 64;
/// The most workers, if the module has no target that says how many there are.
constexpr int64_t kUnplannedWorkers = 64;

static memref::AllocOp allocate(OpBuilder &builder, Location loc, Type type,
                                ValueRange sizes) {
  return memref::AllocOp::create(builder, loc, cast<MemRefType>(type), sizes,
                                 builder.getI64IntegerAttr(kAlignment));
}

/// Allocates a buffer that is freed just before `end`, in a way that upstream's
/// deallocation pipeline accepts.
static Value allocateUntil(IndexBuilder &b, Operation *end, MemRefType type,
                           ValueRange sizes) {
  memref::AllocOp buffer = allocate(b, b.getLoc(), type, sizes);
  OpBuilder later(end);
  auto release = memref::DeallocOp::create(later, b.getLoc(), buffer);
  for (Operation *op : {buffer.getOperation(), release.getOperation()})
    op->setAttr(bufferization::BufferizationDialect::kManualDeallocation,
                b.getUnitAttr());
  b.setInsertionPointAfter(buffer);
  return buffer;
}

namespace {
/// The scratch buffers of one worker, side by side.
class ScratchLayout {
public:
  ScratchLayout(IndexBuilder &b, WorkOp work) : bytes(b.index(0)) {
    DataLayout layout = DataLayout::closest(work);
    for (ScratchOp scratch : work.getOps<ScratchOp>()) {
      Slot &slot = slots.emplace_back(Slot{scratch, bytes, {}});
      Type element = scratch.getType().getElementType();
      Value size = b.index(llvm::PowerOf2Ceil(layout.getTypeSize(element)));
      for (int64_t extent : scratch.getType().getShape())
        if (ShapedType::isStatic(extent))
          size = b.mul(size, b.index(extent));
      for (Value extent : scratch.getDynamicSizes()) {
        slot.sizes.push_back(b.materialize(getAsOpFoldResult(extent)));
        size = b.mul(size, slot.sizes.back());
      }
      bytes =
          b.add(bytes, b.mul(b.ceilDiv(size, kAlignment), b.index(kAlignment)));
    }
  }

  bool empty() const { return slots.empty(); }

  /// Replaces the scratch ops by views of the part of `arena` for `worker`.
  void place(IndexBuilder &b, Value arena, Value worker) {
    for (Slot &slot : slots) {
      slot.op.replaceAllUsesWith(
          memref::ViewOp::create(b, slot.op.getType(), arena,
                                 b.add(b.mul(worker, bytes), slot.offset),
                                 slot.sizes)
              .getResult());
      slot.op.erase();
    }
  }

  Value bytes;

private:
  struct Slot {
    ScratchOp op;
    Value offset;
    SmallVector<Value> sizes;
  };
  SmallVector<Slot> slots;
};
} // namespace

/// Builds a loop that takes numbers from `counter` while they are below `end`,
/// moves into it, and returns the number.
static Value beginTaking(IndexBuilder &b, Value counter, Value end) {
  auto loop = scf::WhileOp::create(
      b, b.getIndexType(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Value taken = memref::AtomicRMWOp::create(
            b, arith::AtomicRMWKind::addi,
            b.materialize(b.getI64IntegerAttr(1)), counter, ValueRange());
        Value item = arith::IndexCastOp::create(b, b.getIndexType(), taken);
        scf::ConditionOp::create(
            b, arith::CmpIOp::create(b, arith::CmpIPredicate::slt, item, end),
            item);
      },
      [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(b); });
  b.setInsertionPointToStart(loop.getAfterBody());
  return loop.getAfterArguments().front();
}

/// Builds the loops over the items of `work` before it, moves into them, and
/// returns the item.
static Value beginItems(IndexBuilder &b, WorkOp work, int64_t threads) {
  ScratchLayout scratch(b, work);
  Value zero = b.index(0), one = b.index(1), items = work.getItems();
  bool isSerial = work.getSerial();
  bool deals = !isSerial && (!scratch.empty() || work.getHeaviestFirst());
  Value workers = deals ? b.max(b.min(items, b.index(threads)), one) : one;
  Value arena, counter;
  if (!scratch.empty()) {
    Value bytes = b.mul(workers, scratch.bytes);
    std::optional<int64_t> known = getConstantIntValue(bytes);
    arena = allocateUntil(
        b, work,
        MemRefType::get(known.value_or(ShapedType::kDynamic), b.getI8Type()),
        known ? ValueRange() : bytes);
  }
  if (deals) {
    counter = allocateUntil(b, work, MemRefType::get({}, b.getI64Type()), {});
    memref::StoreOp::create(b, b.materialize(b.getI64IntegerAttr(0)), counter);
  }

  Block *body =
      isSerial ? scf::ForOp::create(b, zero, items, one).getBody()
               : scf::ParallelOp::create(b, zero, deals ? workers : items, one)
                     .getBody();
  inheritAttributes(work, body->getParentOp());
  body->getParentOp()->setAttr(kInBoundsAttr, b.getUnitAttr());
  b.setInsertionPointToStart(body);
  scratch.place(b, arena, deals ? body->getArgument(0) : zero);
  return deals ? beginTaking(b, counter, items) : body->getArgument(0);
}

/// Upstream would cast a slice with gaps to the dense layout of a work op.
static Value copyIfSlice(OpBuilder &builder, Value tensor) {
  Value source = tensor;
  while (isa_and_nonnull<tensor::CastOp, tensor::ExpandShapeOp,
                         tensor::CollapseShapeOp>(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  if (!source.getDefiningOp<tensor::ExtractSliceOp>())
    return tensor;
  return bufferization::AllocTensorOp::create(
      builder, tensor.getLoc(), cast<RankedTensorType>(tensor.getType()),
      ValueRange(), tensor);
}

static void lowerToLoop(WorkOp work, int64_t threads) {
  IRRewriter rewriter(work);
  Location loc = work.getLoc();
  SmallVector<Value> buffers, results;
  for (auto [operand, argument] :
       llvm::zip_equal(work->getOpOperands().drop_front(), work.getBuffers())) {
    Value value = operand.get();
    if (!isa<TensorType>(value.getType())) {
      buffers.push_back(value);
    } else if (!work.isDpsInit(&operand)) {
      buffers.push_back(bufferization::ToBufferOp::create(
          rewriter, loc, argument.getType(), copyIfSlice(rewriter, value),
          /*read_only=*/true));
    } else {
      auto empty = value.getDefiningOp<tensor::EmptyOp>();
      buffers.push_back(allocate(
          rewriter, loc, argument.getType(),
          empty ? SmallVector<Value>(empty.getDynamicSizes())
                : tensor::createDynamicDimValues(rewriter, loc, value)));
      results.push_back(buffers.back());
    }
  }

  IndexBuilder b(loc, work);
  buffers.insert(buffers.begin(), beginItems(b, work, threads));
  for (auto [result, type] : llvm::zip_equal(results, work.getResultTypes()))
    result = bufferization::ToTensorOp::create(
        rewriter, loc, type, result, /*restrict=*/true, /*writable=*/true);

  rewriter.eraseOp(work.getBody()->getTerminator());
  rewriter.inlineBlockBefore(work.getBody(), b.getBlock()->getTerminator(),
                             buffers);
  rewriter.replaceOp(work, results);
}

/// `message` with a question mark for each number, which upstream cannot show.
static std::string dropHoles(StringRef message) {
  return llvm::join(llvm::split(message, "{}"), "?");
}

void lowerHints(Operation *root) {
  root->walk([](AssertOp op) {
    IRRewriter(op).replaceOpWithNewOp<cf::AssertOp>(op, op.getCondition(),
                                                    dropHoles(op.getMessage()));
  });
  root->walk([](Operation *op) {
    for (NamedAttribute attribute : llvm::to_vector(op->getDiscardableAttrs()))
      if (isa_and_nonnull<BraidDialect>(attribute.getNameDialect()))
        op->removeDiscardableAttr(attribute.getName());
  });
  eraseKernelNotes(root);
}

namespace {
struct WorkToLoops : impl::BraidWorkToLoopsBase<WorkToLoops> {
  void runOnOperation() override {
    if (failed(requireHostWork(getOperation())))
      return signalPassFailure();
    getOperation()->walk([&](WorkOp work) {
      model::Machine machine;
      machine.threads = kUnplannedWorkers;
      FailureOr<model::Machine> target =
          hasTarget(work) ? getMachine(work) : machine;
      if (failed(target))
        return signalPassFailure();
      lowerToLoop(work, target->threads);
    });
    getOperation()->walk(
        [](tensor::ExpandShapeOp op) { spellOutExpansion(op); });
    lowerHints(getOperation());
  }
};
} // namespace
} // namespace braid
