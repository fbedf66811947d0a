//===- Offload.cpp - Moving the host's accesses to the GPU ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// After bufferisation the host still fills, copies, and builds the tables of
// ragged maps, in memory that is now the device's. Neighbouring such ops become
// one kernel. Their results are *device values*, as is all that is computed
// from them. That arithmetic is repeated wherever it is needed, from a load of
// a table or of a slot in which the kernel has left the result.

#include "../Lowering.h"
#include "Kernels.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// The blocks of a bulk op that a multiprocessor holds.
constexpr int64_t kResident = 8;
/// The results that a loop on one thread can hand to the others.
constexpr size_t kMostResults = 32;

static bool isBuffer(Value value) {
  return isa<BaseMemRefType>(value.getType());
}

static bool holds(Operation *op, function_ref<bool(Operation *)> matches) {
  return op
      ->walk([&](Operation *inner) {
        return matches(inner) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

static bool isHostOnly(Operation *op) {
  return op->hasAttr(kScalarInputAttr) ||
         isa<LLVM::LLVMDialect>(op->getDialect()) ||
         op->getName().getDialectNamespace() == "gpu" ||
         isa<WorkOp, CallOpInterface, memref::AllocOp, memref::DeallocOp,
             vector::PrintOp>(op);
}

static bool touchesMemory(Operation *op) {
  return !op->hasTrait<OpTrait::IsTerminator>() && !isMemoryEffectFree(op) &&
         llvm::any_of(op->getOperands(), isBuffer);
}

/// Whether `load` reads a table that nothing writes afterwards.
static bool readsFinalTable(memref::LoadOp load) {
  auto table = load.getMemRef().getDefiningOp<memref::AllocOp>();
  Block *block = load->getBlock();
  if (!table || !load.getType().isIndex() || load.getIndices().size() != 1 ||
      table->getBlock() != block || !isa<func::FuncOp>(block->getParentOp()))
    return false;
  return llvm::all_of(table->getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner(),
              *beside = block->findAncestorOpInBlock(*user);
    auto work = dyn_cast<WorkOp>(user);
    return isa<memref::LoadOp, memref::DeallocOp, memref::DimOp>(user) ||
           (work && !work.isDpsInit(&use)) ||
           (isa<memref::StoreOp>(user) && beside &&
            beside->isBeforeInBlock(load));
  });
}

namespace {
class Offloader {
public:
  Offloader(GpuHost &host, func::FuncOp function, const model::Gpu &gpu,
            DeviceCounts &counts)
      : host(host), function(function), gpu(gpu), counts(counts),
        b(function.getLoc(), function.getContext()) {}
  void run();

private:
  bool usesDeviceValue(Operation *op);
  Value getSlot(OpResult result);
  Value readOnHost(Value buffer, Value position);
  /// Builds `value` at `b`, within `work` or else on the host.
  Value obtain(Value value, WorkOp work, IRMapping &known);
  void obtainInputs(Operation *op, WorkOp work, IRMapping &known);

  WorkOp openKernel(Operation *before, Value items, int64_t sharedBytes,
                    unsigned run);
  void delayOpenKernel(Operation *to);
  void closeKernel();
  void addStatement(Operation *op);
  void addBulk(Operation *op);
  void addLoopOfBulk(scf::ForOp loop);
  Value hoist(Value value, WorkOp work, IRMapping &onHost);
  void adopt(WorkOp work, IRMapping &onHost);
  void setItems(WorkOp work, IRMapping &known);
  void visit(Block &block, IRMapping onHost);

  GpuHost &host;
  func::FuncOp function;
  const model::Gpu &gpu;
  DeviceCounts &counts;
  DeviceBuilder b;

  DenseSet<Value> deviceValues;
  DenseMap<Value, Value> slots;
  /// The ops that give device values but stay on the host, until they are
  /// erased.
  SmallVector<Operation *> repeated;
  SmallVector<Block *> sequences;

  /// The last kernel, while later ops can still join it: the buffers that it
  /// writes, how many statements it has if it is made of those, what they have
  /// obtained, and the frees since.
  WorkOp open;
  SmallVector<Value> written;
  size_t statements = 0;
  IRMapping inOpen;
  SmallVector<Operation *> frees;
};
} // namespace

bool Offloader::usesDeviceValue(Operation *op) {
  return holds(op, [&](Operation *inner) {
    return llvm::any_of(inner->getOperands(),
                        [&](Value x) { return deviceValues.contains(x); });
  });
}

Value Offloader::getSlot(OpResult result) {
  Value &slot = slots[result];
  if (slot)
    return slot;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&function.front());
  slot = memref::AllocOp::create(b, MemRefType::get({1}, result.getType()));
  b.setInsertionPointAfter(result.getOwner());
  memref::StoreOp::create(b, result, slot, b.index(0));
  return slot;
}

Value Offloader::readOnHost(Value buffer, Value position) {
  host.builder.setLoc(b.getLoc());
  host.builder.restoreInsertionPoint(b.saveInsertionPoint());
  return host.read(buffer, position);
}

Value Offloader::obtain(Value value, WorkOp work, IRMapping &known) {
  if (!deviceValues.contains(value) || known.contains(value))
    return known.lookupOrDefault(value);
  Operation *op = value.getDefiningOp();
  auto home = op->getParentOfType<WorkOp>();
  if (home && home == work)
    return value;
  auto load = dyn_cast<memref::LoadOp>(op);
  if (home || load) {
    Value buffer = home ? getSlot(cast<OpResult>(value)) : load.getMemRef();
    Value position =
        home ? b.index(0) : obtain(load.getIndices()[0], work, known);
    known.map(value, work ? memref::LoadOp::create(b, buffer, position)
                          : readOnHost(buffer, position));
    return known.lookup(value);
  }
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  for (Value input : inputs)
    obtain(input, work, known);
  b.clone(*op, known);
  return known.lookup(value);
}

/// Replaces the device values that `op` uses, itself or in its regions.
void Offloader::obtainInputs(Operation *op, WorkOp work, IRMapping &known) {
  op->walk([&](Operation *inner) {
    for (OpOperand &use : inner->getOpOperands())
      if (deviceValues.contains(use.get()))
        use.set(obtain(use.get(), work, known));
  });
}

void Offloader::closeKernel() {
  open = nullptr;
  statements = 0;
  written.clear();
  inOpen.clear();
  frees.clear();
}

WorkOp Offloader::openKernel(Operation *before, Value items,
                             int64_t sharedBytes, unsigned run) {
  closeKernel();
  b.setInsertionPoint(before);
  open = WorkOp::create(b, items, ValueRange(), ValueRange());
  open->setAttr(kLaunchName, LaunchAttr::get(b.getContext(), kStatementThreads,
                                             sharedBytes, kResident, run));
  return open;
}

/// Launches the open kernel just before `to`, whose operands then exist.
void Offloader::delayOpenKernel(Operation *to) {
  open->moveBefore(to);
  for (Operation *free : frees)
    free->moveBefore(to);
}

void Offloader::addStatement(Operation *op) {
  if (statements == 0 || statements == kMostStatements) {
    b.setInsertionPoint(op);
    sequences.push_back(
        openKernel(op, b.index(1), kStatementBytes, /*run=*/0).getBody());
  }
  ++statements;
  delayOpenKernel(op);
  op->moveBefore(open.getBody()->getTerminator());
  b.setInsertionPoint(op);
  obtainInputs(op, open, inOpen);
  deviceValues.insert_range(op->getResults());
}

void Offloader::addBulk(Operation *op) {
  Value target =
      getViewedBuffer(cast<linalg::LinalgOp>(op).getDpsInits().front());
  if (op->hasAttr(kIndependentName) && llvm::is_contained(written, target)) {
    // Horizontal fusion: the blocks of the last kernel do this first.
    delayOpenKernel(op);
  } else {
    int64_t most = kResident * gpu.processors;
    b.setInsertionPoint(op);
    Int blocks =
        usesDeviceValue(op)
            ? b.wide(gpu.processors)
            : countElements(b, op).ceilDiv(kStatementThreads).min(most);
    openKernel(op, blocks, /*sharedBytes=*/0, /*run=*/0);
    written = {target};
  }
  b.setInsertionPointToStart(open.getBody());
  Block *body = b.createBlock(&OnceOp::create(b).getRegion());
  op->moveBefore(body, body->end());
  b.setInsertionPoint(op);
  IRMapping known;
  obtainInputs(op, open, known);
  Int threads = b.wide(getLaunch(open).getThreads());
  spreadBulk(b, op, b.block() * threads + b.thread(), b.blocks() * threads);
}

void Offloader::setItems(WorkOp work, IRMapping &known) {
  b.setInsertionPointToStart(work.getBody());
  if (!deviceValues.contains(work.getItems()))
    return;
  counts[work] = obtain(work.getItems(), work, known);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(work);
  work.getItemsMutable().assign(b.index(0));
}

/// Gives each iteration a block.
void Offloader::addLoopOfBulk(scf::ForOp loop) {
  WorkOp work =
      openKernel(loop, loop.getUpperBound(), kStatementBytes, /*run=*/1);
  closeKernel();
  IRMapping known;
  setItems(work, known);
  Block *body = work.getBody();
  loop.getInductionVar().replaceAllUsesWith(work.getItem());
  for (Operation &op :
       llvm::make_early_inc_range(loop.getBody()->without_terminator())) {
    op.moveBefore(body->getTerminator());
    b.setInsertionPoint(&op);
    obtainInputs(&op, work, known);
  }
  loop.erase();
  sequences.push_back(body);
}

/// Computes before `work` a `value` of its body that no item changes.
Value Offloader::hoist(Value value, WorkOp work, IRMapping &onHost) {
  if (!work.getRegion().isAncestor(value.getParentRegion()))
    return obtain(value, nullptr, onHost);
  Operation *op = value.getDefiningOp();
  if (!op)
    return value.getParentBlock() == work.getBody() && value != work.getItem()
               ? work->getOperand(cast<BlockArgument>(value).getArgNumber())
               : value;
  IRMapping mapping;
  for (Value operand : op->getOperands())
    mapping.map(operand, hoist(operand, work, onHost));
  return b.clone(*op, mapping)
      ->getResult(cast<OpResult>(value).getResultNumber());
}

void Offloader::adopt(WorkOp work, IRMapping &onHost) {
  closeKernel();
  b.setInsertionPoint(work);
  for (OpOperand &operand : work->getOpOperands().drop_front())
    operand.set(obtain(operand.get(), nullptr, onHost));
  // The host builds the tensor maps.
  work.walk([&](DescribeOp map) {
    for (OpOperand &operand : map->getOpOperands())
      operand.set(hoist(operand.get(), work, onHost));
  });
  IRMapping known;
  setItems(work, known);
  obtainInputs(work, work, known);
  open = work;
  written = llvm::map_to_vector(work.getOutputs(), getViewedBuffer);
}

void Offloader::visit(Block &block, IRMapping onHost) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    b.setLoc(op->getLoc());
    bool isTerminator = op->hasTrait<OpTrait::IsTerminator>();
    auto load = dyn_cast<memref::LoadOp>(op);
    auto loop = dyn_cast<scf::ForOp>(op);
    if (auto work = dyn_cast<WorkOp>(op)) {
      adopt(work, onHost);
      continue;
    }
    if ((load && readsFinalTable(load)) ||
        (!isTerminator && isMemoryEffectFree(op) && usesDeviceValue(op))) {
      repeated.push_back(op);
      deviceValues.insert_range(op->getResults());
      continue;
    }

    bool canMove = !isTerminator && !holds(op, isHostOnly) &&
                   op->getNumResults() <= kMostResults &&
                   llvm::all_of(op->getResultTypes(), [](Type type) {
                     return type.isIntOrIndexOrFloat();
                   });
    if (canMove && isBulk(op)) {
      addBulk(op);
    } else if (canMove && loop && loop->hasAttr(kIndependentName) &&
               holds(op, isBulk)) {
      addLoopOfBulk(loop);
    } else if (canMove && !holds(op, isBulk) &&
               (holds(op, touchesMemory) || usesDeviceValue(op))) {
      addStatement(op);
    } else if (isa<memref::DeallocOp>(op) && !usesDeviceValue(op)) {
      frees.push_back(op);
    } else {
      // A kernel may be delayed past whatever does not look at memory.
      bool waits = llvm::any_of(
          op->getOperands(), [&](Value x) { return deviceValues.contains(x); });
      if (waits || isa<func::CallOp>(op) ||
          (op->getNumRegions() && !isMemoryEffectFree(op)))
        closeKernel();
      b.setInsertionPoint(op);
      for (OpOperand &operand : op->getOpOperands())
        operand.set(obtain(operand.get(), nullptr, onHost));
      if (!isMemoryEffectFree(op))
        for (Region &region : op->getRegions())
          for (Block &inner : region)
            visit(inner, onHost);
    }
  }
  closeKernel();
}

void Offloader::run() {
  for (Block *block : getBlocksSortedByDominance(function.getBody()))
    visit(*block, {});
  for (Operation *op : llvm::reverse(repeated)) {
    // A table that is read later than it seemed is freed with the call.
    if (auto load = dyn_cast<memref::LoadOp>(op))
      for (Operation *user :
           llvm::make_early_inc_range(load.getMemRef().getUsers()))
        if (isa<memref::DeallocOp>(user))
          user->erase();
    op->erase();
  }
  for (Block *block : sequences)
    shareStatements(*block);
}

/// The store joins the statements before it, which build the list of items.
static void addCounter(WorkOp work) {
  DeviceBuilder b(work.getLoc(), work.getOperation());
  auto type = MemRefType::get({}, b.getI32Type());
  Operation *first = work;
  while (first->getPrevNode() &&
         (isa<memref::AllocOp, memref::LoadOp>(first->getPrevNode()) ||
          isMemoryEffectFree(first->getPrevNode())))
    first = first->getPrevNode();
  b.setInsertionPoint(first);
  Value counter = memref::AllocOp::create(b, type);
  memref::StoreOp::create(b, b.small(0), counter);
  work.getOutputsMutable().append(counter);
  work.getBody()->addArgument(type, work.getLoc());
}

/// Has every buffer of `function` be the device's, and every copy a linalg op.
static void prepare(GpuHost &host, func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    if (auto copy = dyn_cast<memref::CopyOp>(op)) {
      rewriter.replaceOpWithNewOp<linalg::CopyOp>(op, copy.getSource(),
                                                  copy.getTarget());
    } else if (auto expand = dyn_cast<memref::ExpandShapeOp>(op)) {
      spellOutExpansion(expand);
    } else if (auto work = dyn_cast<WorkOp>(op); work && getLaunch(work)) {
      upgradeTensorMaps(work);
      if (Dealer::deals(work))
        addCounter(work);
    } else if (auto stack = dyn_cast<memref::AllocaOp>(op);
               stack && !op->getParentOfType<RoleOp>()) {
      rewriter.replaceOpWithNewOp<memref::AllocOp>(op, stack.getType(),
                                                   stack.getDynamicSizes());
    } else if (auto get = dyn_cast<memref::GetGlobalOp>(op)) {
      host.builder.setLoc(op->getLoc());
      host.builder.setInsertionPointToStart(&function.front());
      rewriter.replaceOp(op, host.upload(get));
    }
  });
}

/// Reports what is left on the host although it needs the device's memory.
static LogicalResult checkHost(RuntimeBuilder &host, func::FuncOp function) {
  return failure(
      function
          .walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
            if (auto work = dyn_cast<WorkOp>(op))
              return getLaunch(work)
                         ? WalkResult::skip()
                         : WalkResult(emitError(
                               op->getLoc(), "this work was tiled for a CPU, "
                                             "but the target is a GPU"));
            auto call = dyn_cast<func::CallOp>(op);
            bool isForeign =
                call && host.symbols.lookup<func::FuncOp>(call.getCallee())
                            .isExternal();
            if (touchesMemory(op) &&
                (isForeign ||
                 (!isHostOnly(op) && !isa<RegionBranchOpInterface>(op))))
              return emitError(op->getLoc())
                     << "'" << op->getName()
                     << "' cannot run on a GPU, and its operands are in the "
                        "GPU's memory";
            return WalkResult::advance();
          })
          .wasInterrupted());
}

FailureOr<DeviceCounts> braid::offload(GpuHost &host, ModuleOp module,
                                       const model::Gpu &gpu) {
  DeviceCounts counts;
  for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (function.isExternal())
      continue;
    prepare(host, function);
    Offloader(host, function, gpu, counts).run();
    if (failed(checkHost(host.builder, function)))
      return failure();
  }
  return counts;
}

LogicalResult braid::requireHostWork(Operation *root) {
  return failure(
      root->walk([](WorkOp work) -> WalkResult {
            if (!getLaunch(work))
              return WalkResult::advance();
            return emitError(
                work.getLoc(),
                "this work was tiled for a GPU, and cannot run on a CPU");
          })
          .wasInterrupted());
}
