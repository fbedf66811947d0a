//===- Outline.cpp - Work ops as kernels and their launches ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A kernel takes what its work op uses from the host as parameters. It is
//
//   what each block does once, if that stays in shared memory
//   wait for the kernel before; exit if an earlier one has failed
//   what else each block does once; a barrier
//   for each role, on its threads:
//     for each of the block's items: the body, with that role alone

#include "../Lowering.h"
#include "Kernels.h"

#include "braid/Runtime/Gpu.h"
#include "braid/Target/Gpu.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

constexpr int64_t kSharedAlignment = 1024;
constexpr int64_t kMostBlocks = INT32_MAX;
constexpr StringLiteral kSharedName = "braid_shared";

namespace {
class Outliner {
public:
  Outliner(GpuHost &host, ModuleOp module, const DeviceCounts &counts,
           bool forRuntime);
  LogicalResult outline(WorkOp work);
  ModuleOp finish();

private:
  Value buildTensorMap(DescribeOp map);
  void launch(WorkOp work, GpuHost::Launch launch);

  Value obtain(WorkOp work, Value value, IRMapping &known);
  void cloneItem(WorkOp work, RoleOp role, Value item, Values &carried,
                 IRMapping known);
  void loopOverItems(WorkOp work, RoleOp role, IRMapping known);
  void dispatch(WorkOp work, ArrayRef<RoleOp> roles, int64_t first, Int thread,
                const IRMapping &known);
  void syncCluster();
  void awaitEarlierKernels(Value status, Value isFirst);
  void fill(WorkOp work, IRMapping known, Value status, Value isFirst);
  void lowerAssertion(Operation *op, Value status);
  LogicalResult lowerOps(func::FuncOp kernel, Value status);

  GpuHost &host;
  const DeviceCounts &counts;
  DeviceBuilder b;
  ModuleOp kernels;
  LLVM::GlobalOp shared;
  bool forRuntime, mayFail = false, startsEarly;
  FunctionPool pool;
  DenseMap<func::FuncOp, int64_t> numbers;
  llvm::MapVector<StringAttr, int64_t> messages;
};
} // namespace

Outliner::Outliner(GpuHost &host, ModuleOp module, const DeviceCounts &counts,
                   bool forRuntime)
    : host(host), counts(counts), b(module.getLoc(), module.getContext()),
      forRuntime(forRuntime),
      startsEarly(forRuntime && getGpu(module)->getCapability() >=
                                    runtime::kGpuEarlyStartCapability) {
  module.walk([&](Operation *op) {
    mayFail |= forRuntime && isa<cf::AssertOp, AssertOp>(op) &&
               op->getParentOfType<WorkOp>();
  });
  kernels = ModuleOp::create(module.getLoc(), kKernelsName);
  host.builder.symbols.insert(kernels);
  b.setInsertionPointToStart(kernels.getBody());
  shared = LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                                  /*isConstant=*/false, LLVM::Linkage::External,
                                  kSharedName, Attribute(), kSharedAlignment,
                                  unsigned(NVVM::NVVMMemorySpace::Shared));
}

ModuleOp Outliner::finish() {
  kernels->setAttr(kMessagesName, b.getArrayAttr(llvm::to_vector_of<Attribute>(
                                      llvm::make_first_range(messages))));
  return kernels;
}

//===----------------------------------------------------------------------===//
// The host's side
//===----------------------------------------------------------------------===//

Value Outliner::buildTensorMap(DescribeOp map) {
  b.restoreInsertionPoint(host.builder.saveInsertionPoint());
  Int largest = b.wide(0);
  for (Value size : map.getSizes())
    largest = largest.max(b.of(size));
  if (Int fits = largest <= INT32_MAX; !fits.is(1))
    cf::AssertOp::create(
        b, fits,
        "wgmma takes operands of under 32 GiB; compile for sm_90 instead");
  return host.describe(map);
}

/// Whether a block takes several items.
static bool persists(WorkOp work, const DeviceCounts &counts) {
  return getLaunch(work).getRun() || counts.contains(work);
}

/// Whether the kernel's only block can clear the status record, which saves the
/// call a step on the stream.
static bool canClearStatus(WorkOp work, const DeviceCounts &counts) {
  return isOneInteger(work.getItems()) && !persists(work, counts);
}

static bool writesBuffers(OnceOp once) {
  return once.walk([](memref::StoreOp) { return WalkResult::interrupt(); })
      .wasInterrupted();
}

void Outliner::launch(WorkOp work, GpuHost::Launch launch) {
  LaunchAttr shape = getLaunch(work);
  b.setInsertionPoint(work);
  Int blocks = b.of(work.getItems());
  if (persists(work, counts)) {
    Int room = b.of(host.countProcessors()) * shape.getResident();
    blocks =
        counts.contains(work)
            ? room
            : blocks.ceilDiv(std::max<int64_t>(shape.getRun(), 1)).min(room);
    blocks = blocks.max(blocks.min(1) * shape.getCluster()) /
             shape.getCluster() * shape.getCluster();
  } else if (Int fits = blocks <= kMostBlocks; !fits.is(1)) {
    cf::AssertOp::create(b, fits, "a GPU kernel takes at most 2^31 blocks");
  }
  // What is done once is done without items, too.
  if (llvm::any_of(work.getOps<OnceOp>(), writesBuffers))
    blocks = blocks.max(1);

  launch.blocks = blocks;
  launch.shape = !Dealer::deals(work)
                     ? shape
                     : LaunchAttr::get(b.getContext(), shape.getThreads(),
                                       shape.getShared() + Dealer::kBytes,
                                       shape.getResident(), shape.getRun());
  host.launch(launch);
}

//===----------------------------------------------------------------------===//
// The device's side
//===----------------------------------------------------------------------===//

/// Repeats the ops of the body that `value`, which no item changes, comes from.
Value Outliner::obtain(WorkOp work, Value value, IRMapping &known) {
  Operation *op = value.getDefiningOp();
  if (!known.contains(value) && op && work->isProperAncestor(op)) {
    SetVector<Value> inputs(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), inputs);
    for (Value input : inputs)
      obtain(work, input, known);
    b.clone(*op, known);
  }
  return known.lookup(value);
}

void Outliner::cloneItem(WorkOp work, RoleOp role, Value item, Values &carried,
                         IRMapping known) {
  known.map(work.getItem(), item);
  for (Operation &op : work.getBody()->without_terminator()) {
    if (&op == role) {
      known.map(role.getBody()->getArguments(), carried);
      for (Operation &inner : role.getBody()->without_terminator())
        b.clone(inner, known);
      carried = llvm::map_to_vector(role.getBody()->back().getOperands(),
                                    [&](Value x) { return known.lookup(x); });
    } else if (!isa<OnceOp, RoleOp>(op)) {
      b.clone(op, known);
    }
  }
}

void Outliner::loopOverItems(WorkOp work, RoleOp role, IRMapping known) {
  Values carried(role ? role.getBody()->getNumArguments() : 0, b.small(0));
  Value count = counts.lookup(work);
  Int items = b.of(obtain(work, count ? count : work.getItems(), known));
  if (!persists(work, counts))
    return b.when(b.block() < items, [&] {
      cloneItem(work, role, b.block().wide(), carried, known);
    });

  // Where items get lighter and there is no counter, every other turn takes
  // them backwards, which evens out the blocks' shares.
  int64_t run = std::max<int64_t>(getLaunch(work).getRun(), 1);
  auto getItem = [&](Int round) {
    Int turn = round / run, place = b.block();
    if (work.getHeaviestFirst())
      place = (!(turn % 2)).select(place, b.blocks() - 1 - place);
    return (turn.wide() * b.blocks() + place) * run + round % run;
  };
  Values start = join({{b.small(0), getItem(b.small(0))}, carried});
  if (Dealer::deals(work))
    start[1] = b.block().wide();
  scf::WhileOp::create(
      b, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(b, Value(b.of(state[1]) < items), state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        Int round = b.of(state[0]);
        carried = state.drop_front(2);
        cloneItem(work, role, state[1], carried, known);
        Int next = Dealer::deals(work)
                       ? Dealer(b, work, known.lookup(work.getOutputs().back()))
                             .next(role, round)
                             .wide()
                       : getItem(round + 1);
        scf::YieldOp::create(b, join({{round + 1, next}, carried}));
      });
}

void Outliner::syncCluster() {
  NVVM::ClusterArriveOp::create(b, UnitAttr());
  NVVM::ClusterWaitOp::create(b, UnitAttr());
}

/// The last role's branch also takes the threads that have no role, as their
/// warpgroup must give up its registers together.
void Outliner::dispatch(WorkOp work, ArrayRef<RoleOp> roles, int64_t first,
                        Int thread, const IRMapping &known) {
  RoleOp role = roles.front();
  int64_t end = first + role.getThreads();
  auto play = [&] {
    constexpr int64_t kRegisters = 1 << 16;
    if (std::optional<uint64_t> budget = role.getRegisters())
      NVVM::SetMaxRegisterOp::create(
          b, uint32_t(*budget),
          *budget *getLaunch(work).getThreads() > kRegisters
              ? NVVM::SetMaxRegisterAction::increase
              : NVVM::SetMaxRegisterAction::decrease);
    b.when(roles.size() > 1 ? b.truth(true) : thread < end,
           [&] { loopOverItems(work, role, known); });
    // Shared memory must outlast the copies from it, and the other block's
    // arrivals.
    if (role.walk([](NVVM::CpAsyncBulkCommitGroupOp) {
              return WalkResult::interrupt();
            })
            .wasInterrupted())
      NVVM::CpAsyncBulkWaitGroupOp::create(b, 0, UnitAttr());
    if (getLaunch(work).getCluster() > 1)
      syncCluster();
  };
  if (roles.size() == 1)
    return play();
  b.branch(thread < end, play,
           [&] { dispatch(work, roles.drop_front(), end, thread, known); });
}

void Outliner::awaitEarlierKernels(Value status, Value isFirst) {
  auto exitIf = [&](Int condition) {
    b.when(condition, [&] { NVVM::Exit::create(b); });
  };
  if (startsEarly) {
    // Compilers move loads of read-only data above the wait, but not above an
    // exit that depends on something read after it. The exit is never taken.
    NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
    NVVM::GriddepcontrolOp::create(b,
                                   NVVM::GridDepActionKind::launch_dependents);
    exitIf(b.of(Value(NVVM::Clock64Op::create(b, b.getI64Type()))) < 0);
  }
  if (!status)
    return;
  b.branch(
      isFirst ? b.of(isFirst) > 0 : b.truth(false),
      [&] {
        b.when(!b.thread(), [&] {
          b.store(status,
                  Value(arith::ConstantIntOp::create(b, b.getI64Type(), 0)));
        });
        b.syncBlock();
      },
      [&] {
        exitIf(b.of(Value(LLVM::LoadOp::create(b, b.getI64Type(), status,
                                               sizeof(int64_t),
                                               /*isVolatile=*/true))) > 0);
      });
}

void Outliner::fill(WorkOp work, IRMapping known, Value status, Value isFirst) {
  auto addOnce = [&](OnceOp once) {
    IRMapping own = known;
    visitUsedValuesDefinedAbove(once->getRegions(), [&](OpOperand *use) {
      obtain(work, use->get(), own);
    });
    for (Operation &op : *once.getBody())
      b.clone(op, own);
  };
  auto onces = llvm::to_vector(work.getOps<OnceOp>());
  llvm::for_each(llvm::make_filter_range(onces, std::not_fn(writesBuffers)),
                 addOnce);
  if (Dealer::deals(work))
    Dealer(b, work, nullptr).setUp();
  awaitEarlierKernels(status, isFirst);
  llvm::for_each(llvm::make_filter_range(onces, writesBuffers), addOnce);
  if (getLaunch(work).getCluster() > 1)
    syncCluster();
  else if (!onces.empty())
    b.syncBlock();
  auto roles = llvm::to_vector(work.getOps<RoleOp>());
  if (roles.empty())
    loopOverItems(work, nullptr, known);
  else
    dispatch(work, roles, 0, b.uniform(b.thread()), known);
  func::ReturnOp::create(b);
}

/// The first thread to fail fills the status record, and each that fails exits.
void Outliner::lowerAssertion(Operation *op, Value status) {
  Values values(op->getOperands().drop_front());
  auto own = dyn_cast<AssertOp>(op);
  std::string text = locateMessage(op, own ? own.getMessage()
                                           : cast<cf::AssertOp>(op).getMsg());
  int64_t number = messages.try_emplace(b.getStringAttr(text), messages.size())
                       .first->second;
  b.when(!b.of(op->getOperand(0)), [&] {
    auto word = [&](int64_t value) {
      return arith::ConstantIntOp::create(b, b.getI64Type(), value);
    };
    Value exchange = LLVM::AtomicCmpXchgOp::create(
        b, status, word(0), word(number + 1), LLVM::AtomicOrdering::monotonic,
        LLVM::AtomicOrdering::monotonic, "device");
    b.when(b.of(b.unpack(exchange)[1]), [&] {
      for (auto [i, value] : llvm::enumerate(values))
        b.store(b.advance(status, value.getType(),
                          b.small(runtime::kGpuFirstValue + i)),
                value);
    });
    NVVM::Exit::create(b);
  });
}

LogicalResult Outliner::lowerOps(func::FuncOp kernel, Value status) {
  return failure(
      kernel
          .walk([&](Operation *op) -> WalkResult {
            b.setInsertionPoint(op);
            b.setLoc(op->getLoc());
            if (isa<CallOpInterface>(op))
              return emitError(
                  op->getLoc(),
                  "a GPU kernel cannot call a function that is not inlined");
            if (isa<LLVM::AllocaOp, memref::AllocaOp>(op) &&
                llvm::all_of(op->getOperands(), isOneInteger)) {
              // Only the entry block's become registers.
              b.setInsertionPointToStart(&kernel.front());
              for (OpOperand &count : op->getOpOperands())
                count.set(b.clone(*count.get().getDefiningOp())->getResult(0));
              op->replaceAllUsesWith(b.clone(*op));
            } else if (status && isa<cf::AssertOp, AssertOp>(op)) {
              lowerAssertion(op, status);
            } else if (auto base = dyn_cast<SharedOp>(op)) {
              base.replaceAllUsesWith(
                  LLVM::AddressOfOp::create(b, shared).getResult());
            } else if (auto address = dyn_cast<AddressOp>(op)) {
              Value pointer =
                  getFirstElement(b, host.builder.types, address.getBuffer());
              address.replaceAllUsesWith(
                  LLVM::AddrSpaceCastOp::create(b, address.getType(), pointer)
                      .getResult());
            } else {
              return WalkResult::advance();
            }
            op->erase();
            return WalkResult::advance();
          })
          .wasInterrupted());
}

LogicalResult Outliner::outline(WorkOp work) {
  // 1. Find the parameters: tensor maps, the status record, and what is
  // captured.
  SmallVector<DescribeOp> maps;
  work.walk([&](DescribeOp map) { maps.push_back(map); });
  Values placeholders;
  for (DescribeOp map : maps) {
    if (llvm::any_of(map->getOperands(), [&](Value x) {
          return work.getRegion().isAncestor(x.getParentRegion());
        }))
      return map.emitOpError("depends on the item");
    placeholders.push_back(
        work.getBody()->addArgument(map.getType(), map.getLoc()));
    map.replaceAllUsesWith(placeholders.back());
    map->moveBefore(work);
  }
  for (auto [buffer, operand] :
       llvm::zip(work.getBuffers(), work->getOperands().drop_front()))
    buffer.replaceAllUsesWith(operand);
  for (WorkOp filler : fitParameters(host.builder, work))
    if (failed(outline(filler)))
      return failure();
  host.builder.moveTo(work);
  b.setLoc(work.getLoc());
  Values built;
  for (DescribeOp map : maps) {
    built.push_back(buildTensorMap(map));
    map.erase();
  }
  SetVector<Value> used;
  used.insert(work.getItems());
  if (Dealer::deals(work))
    used.insert(work.getOutputs().back());
  getUsedValuesDefinedAbove(work.getRegion(), used);
  Values captured = llvm::filter_to_vector(
      used, [](Value x) { return !matchPattern(x, m_Constant()); });

  // 2. Build the kernel.
  SmallVector<Type> types(maps.size(), host.builder.getPointerType());
  bool clears = mayFail && canClearStatus(work, counts);
  types.append(clears, host.builder.getI64Type());
  types.append(mayFail, host.builder.getPointerType());
  llvm::append_range(types, ValueRange(captured).getTypes());
  b.setInsertionPointToEnd(kernels.getBody());
  auto kernel =
      func::FuncOp::create(b, "braid_kernel_" + std::to_string(numbers.size()),
                           b.getFunctionType(types, {}));
  kernel->setAttr(
      NVVM::NVVMDialect::getMaxntidAttrName(),
      b.getDenseI32ArrayAttr({int32_t(getLaunch(work).getThreads()), 1, 1}));
  // Blocks with roles get equal shares of the items, so all must run at once.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(work.getOps<RoleOp>().empty()
                                          ? 1
                                          : getLaunch(work).getResident()));
  if (int32_t cluster = getLaunch(work).getCluster(); cluster > 1)
    kernel->setAttr(NVVM::NVVMDialect::getClusterDimAttrName(),
                    b.getDenseI32ArrayAttr({cluster, 1, 1}));
  for (unsigned i = 0; forRuntime && i < maps.size(); ++i) {
    kernel.setArgAttr(
        i, LLVM::LLVMDialect::getByValAttrName(),
        TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), kMapBytes)));
    kernel.setArgAttr(i, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kMapAlignment));
  }
  b.setInsertionPointToStart(kernel.addEntryBlock());
  IRMapping known;
  known.map(placeholders, kernel.getArguments());
  known.map(captured, kernel.getArguments().take_back(captured.size()));
  for (Value value : used)
    if (!known.contains(value))
      b.clone(*value.getDefiningOp(), known);
  for (Value map : kernel.getArguments().take_front(maps.size())) {
    if (forRuntime) {
      NVVM::PrefetchOp::create(b, /*cacheLevel=*/nullptr,
                               /*evictPriority=*/nullptr, map,
                               Value(!b.thread()), /*tensormap=*/true);
      continue;
    }
    // The copy engine may have cached an earlier map at this address.
    NVVM::FenceProxyAcquireOp::create(
        b, NVVM::MemScopeKindAttr::get(b.getContext(), NVVM::MemScopeKind::SYS),
        map, Value(b.small(kMapBytes)));
  }
  Value status = mayFail ? kernel.getArgument(maps.size() + clears) : Value();
  fill(work, known, status, clears ? kernel.getArgument(maps.size()) : Value());
  if (failed(lowerOps(kernel, status)))
    return failure();

  // 3. Launch it, or an equal one.
  func::FuncOp first = pool.intern(kernel, getLaunch(work));
  if (first == kernel)
    numbers.try_emplace(kernel, numbers.size());
  else
    kernel.erase();
  b.setLoc(work.getLoc());
  launch(work, {first, numbers[first], nullptr, nullptr, built, captured,
                mayFail, clears});
  work.erase();
  return success();
}

FailureOr<ModuleOp> braid::outlineKernels(GpuHost &host, ModuleOp module,
                                          const DeviceCounts &counts,
                                          bool forRuntime) {
  SmallVector<WorkOp> works;
  module.walk([&](WorkOp work) { works.push_back(work); });
  Outliner outliner(host, module, counts, forRuntime);
  for (WorkOp work : works)
    if (failed(outliner.outline(work)))
      return failure();
  return outliner.finish();
}
