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
#include "../ToRuntime/RuntimeBuilder.h"
#include "Kernels.h"

#include "braid/Runtime/Gpu.h"
#include "braid/Target/Gpu.h"
#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

constexpr int64_t kMapBytes = 128, kMapAlignment = 64, kMapUnit = 16;
constexpr int64_t kWrapRows = int64_t{1} << 30, kWrapBytes = int64_t{1} << 35;
constexpr int64_t kSharedAlignment = 1024;
constexpr int64_t kMostBlocks = INT32_MAX;
constexpr StringLiteral kSharedName = "braid_shared";

namespace {
class Outliner {
public:
  Outliner(RuntimeBuilder &host, ModuleOp module, const DeviceCounts &counts);
  LogicalResult outline(WorkOp work);
  void finish();

private:
  Value allocate(Operation *user, Type type, int64_t count,
                 unsigned alignment = 0);
  Value storeAll(Operation *user, ValueRange values);
  Value buildTensorMap(WorkOp work, TensorMapOp map);
  void launch(WorkOp work, int64_t number, ValueRange maps,
              ValueRange captured);

  Value obtain(WorkOp work, Value value, IRMapping &known);
  void cloneItem(WorkOp work, RoleOp role, Value item, Values &carried,
                 IRMapping known);
  void loopOverItems(WorkOp work, RoleOp role, IRMapping known);
  void dispatch(WorkOp work, ArrayRef<RoleOp> roles, int64_t first, Int thread,
                const IRMapping &known);
  void awaitEarlierKernels(Value status, Value isFirst);
  void fill(WorkOp work, IRMapping known, Value status, Value isFirst);
  void lowerAssertion(Operation *op, Value status);
  LogicalResult lowerOps(func::FuncOp kernel, Value status);

  RuntimeBuilder &host;
  const DeviceCounts &counts;
  DeviceBuilder b;
  ModuleOp kernels;
  LLVM::GlobalOp shared;
  bool mayFail = false, startsEarly;
  FunctionPool pool;
  DenseMap<func::FuncOp, int64_t> numbers;
  llvm::MapVector<StringAttr, int64_t> messages;
  using SlotKind = std::tuple<func::FuncOp, Type, int64_t>;
  DenseMap<SlotKind, Values> slots;
  DenseMap<SlotKind, size_t> slotsInUse;
};
} // namespace

Outliner::Outliner(RuntimeBuilder &host, ModuleOp module,
                   const DeviceCounts &counts)
    : host(host), counts(counts), b(module.getLoc(), module.getContext()),
      startsEarly(getGpu(module)->getCapability() >=
                  runtime::kGpuEarlyStartCapability) {
  module.walk([&](Operation *op) {
    mayFail |= isa<cf::AssertOp, AssertOp>(op) && op->getParentOfType<WorkOp>();
  });
  kernels = ModuleOp::create(module.getLoc(), kKernelsName);
  host.symbols.insert(kernels);
  b.setInsertionPointToStart(kernels.getBody());
  shared = LLVM::GlobalOp::create(b, LLVM::LLVMArrayType::get(b.getI8Type(), 0),
                                  /*isConstant=*/false, LLVM::Linkage::External,
                                  kSharedName, Attribute(), kSharedAlignment,
                                  unsigned(NVVM::NVVMMemorySpace::Shared));
  host.addGlobal(
          kProgramName,
          LLVM::LLVMArrayType::get(b.getI8Type(), sizeof(runtime::GpuProgram)),
          Attribute(), /*isConstant=*/false)
      .setLinkage(LLVM::Linkage::External);
}

void Outliner::finish() {
  kernels->setAttr(kMessagesName, b.getArrayAttr(llvm::to_vector_of<Attribute>(
                                      llvm::make_first_range(messages))));
}

//===----------------------------------------------------------------------===//
// The host's side
//===----------------------------------------------------------------------===//

/// Memory on the host's stack that lasts until the next launch.
Value Outliner::allocate(Operation *user, Type type, int64_t count,
                         unsigned alignment) {
  auto function = user->getParentOfType<func::FuncOp>();
  SlotKind kind = {function, type, count};
  Values &known = slots[kind];
  size_t number = slotsInUse[kind]++;
  if (number == known.size()) {
    OpBuilder::InsertionGuard guard(host);
    host.setInsertionPointToStart(&function.front());
    known.push_back(LLVM::AllocaOp::create(host, host.getPointerType(), type,
                                           host.getInteger(count), alignment));
  }
  return known[number];
}

/// An array of `values`, which have one type.
Value Outliner::storeAll(Operation *user, ValueRange values) {
  if (values.empty())
    return host.getNull();
  Type type = host.types.convertType(values.front().getType());
  Value array = allocate(user, type, values.size());
  for (auto [i, value] : llvm::enumerate(values))
    LLVM::StoreOp::create(
        host, host.convert(value, type),
        LLVM::GEPOp::create(host, host.getPointerType(), type, array,
                            ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(i)}));
  return array;
}

/// Gives each copy through `map` the coordinates of a map that wraps around.
static void wrapCopies(DeviceBuilder &b, TensorMapOp map) {
  constexpr unsigned kRowOperand = 3;
  for (Operation *user : map.getMap().getUsers()) {
    auto copy = dyn_cast<LLVM::InlineAsmOp>(user);
    if (!copy || copy.getNumOperands() <= kRowOperand)
      continue;
    b.setInsertionPoint(copy);
    OpOperand &row = copy->getOpOperand(kRowOperand);
    row.set(b.of(row.get()) + (kWrapRows - int64_t(map.getBox())));
    copy.setAsmString(
        getBoxCopy({"$2", "$3", std::to_string(kWrapRows), "$4"}));
  }
}

/// A matrix that ends at the last coordinate starts before the buffer, but the
/// copy engine may fault on a base that is not mapped. So such a map has 2^30
/// rows from the buffer's start on, and one more dimension, in which 2^30 steps
/// go back by as many rows, modulo 2^64. Triton's ragged maps do the same.
Value Outliner::buildTensorMap(WorkOp work, TensorMapOp map) {
  auto storage = cast<BlockArgument>(getViewedBuffer(map.getBuffer()));
  b.setInsertionPoint(map);
  map.getOrigin().replaceAllUsesWith(
      AddressOp::create(b, map.getOrigin().getType(), storage));

  Value buffer = work->getOperand(storage.getArgNumber());
  b.setInsertionPoint(work);
  Int pitch = b.wide(map.getPitch()), box = b.wide(map.getBox());
  Int bytes = b.of(host.getBytes(cast<MemRefType>(buffer.getType()),
                                 host.getDynamicSizes(buffer)));
  Int units = (bytes + pitch) / kMapUnit + 1, fits = units <= INT32_MAX;
  if (!fits.is(1))
    cf::AssertOp::create(
        b, fits,
        "wgmma takes operands of under 32 GiB; compile for sm_90 instead");
  Values sizes = {b.wide(map.getColumns())}, strides = {b.wide(0), pitch},
         extents = {b.wide(model::kPanelColumns), box};
  if (Value rows = map.getRows()) {
    std::optional<int64_t> constant = b.of(rows).getConstant();
    sizes.push_back(constant ? b.wide(*constant) : rows);
  } else {
    sizes.append({b.wide(kWrapRows), b.wide(kWrapRows + 1)});
    strides.push_back(b.wide(kWrapBytes) - pitch);
    extents.push_back(b.wide(1));
  }
  sizes.push_back((!bytes).select(b.wide(0), units));
  strides.push_back(b.wide(kMapUnit));
  extents.push_back(b.wide(1));
  Value result = allocate(work, host.getI8Type(), kMapBytes, kMapAlignment);
  host.call("braidRtGpuTensorMap", nullptr,
            {result, host.toPointer(buffer), host.getInteger(sizes.size()),
             storeAll(work, sizes), storeAll(work, strides),
             storeAll(work, extents)});
  if (!map.getRows())
    wrapCopies(b, map);
  return result;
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

void Outliner::launch(WorkOp work, int64_t number, ValueRange maps,
                      ValueRange captured) {
  LaunchAttr shape = getLaunch(work);
  b.setInsertionPoint(work);
  Int blocks = b.of(work.getItems());
  if (persists(work, counts)) {
    Int room =
        b.of(host.call("braidRtGpuProcessors", host.getIndexType(), {})) *
        shape.getResident();
    blocks =
        counts.contains(work)
            ? room
            : blocks.ceilDiv(std::max<int64_t>(shape.getRun(), 1)).min(room);
  } else if (Int fits = blocks <= kMostBlocks; !fits.is(1)) {
    cf::AssertOp::create(b, fits, "a GPU kernel takes at most 2^31 blocks");
  }
  // What is done once is done without items, too.
  if (llvm::any_of(work.getOps<OnceOp>(), writesBuffers))
    blocks = blocks.max(1);

  Values parameters(maps), scalars;
  if (mayFail && canClearStatus(work, counts))
    scalars.push_back(
        host.call("braidRtGpuClaimStatus", host.getI64Type(), {}));
  if (mayFail)
    scalars.push_back(host.call("braidRtGpuStatus", host.getPointerType(), {}));
  for (Value value : captured) {
    auto type = dyn_cast<MemRefType>(value.getType());
    if (!type)
      scalars.push_back(value);
    else
      MemRefDescriptor::unpack(
          host, host.getLoc(),
          host.convert(value, host.types.convertType(type)), type, scalars);
  }
  for (Value scalar : scalars)
    parameters.push_back(storeAll(work, scalar));
  host.call("braidRtGpuLaunch", nullptr,
            {host.getInteger(number), blocks,
             host.getInteger(shape.getThreads()),
             host.getInteger(shape.getShared()), storeAll(work, parameters)});
  slotsInUse.clear();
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

  // Where items get lighter, every other turn deals them backwards, which evens
  // out the blocks' shares without a counter to contend for.
  int64_t run = std::max<int64_t>(getLaunch(work).getRun(), 1);
  auto getItem = [&](Int round) {
    Int turn = round / run, place = b.block();
    if (work.getHeaviestFirst())
      place = (!(turn % 2)).select(place, b.blocks() - 1 - place);
    return (turn.wide() * b.blocks() + place) * run + round % run;
  };
  Values start = join({{b.small(0)}, carried});
  scf::WhileOp::create(
      b, ValueRange(start).getTypes(), start,
      [&](OpBuilder &, Location, ValueRange state) {
        scf::ConditionOp::create(b, Value(getItem(b.of(state[0])) < items),
                                 state);
      },
      [&](OpBuilder &, Location, ValueRange state) {
        carried = state.drop_front();
        cloneItem(work, role, getItem(b.of(state[0])), carried, known);
        scf::YieldOp::create(b, join({{b.of(state[0]) + 1}, carried}));
      });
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
    Values time = b.assemble("griddepcontrol.wait;\ngriddepcontrol.launch_"
                             "dependents;\nmov.u64 $0, %clock64;",
                             "=l", {}, b.getI64Type());
    exitIf(b.of(time[0]) < 0);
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
  awaitEarlierKernels(status, isFirst);
  llvm::for_each(llvm::make_filter_range(onces, writesBuffers), addOnce);
  if (!onces.empty())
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
            if (isa<cf::AssertOp, AssertOp>(op)) {
              lowerAssertion(op, status);
            } else if (auto base = dyn_cast<SharedOp>(op)) {
              base.replaceAllUsesWith(
                  LLVM::AddressOfOp::create(b, shared).getResult());
            } else if (auto address = dyn_cast<AddressOp>(op)) {
              Value pointer =
                  getFirstElement(b, host.types, address.getBuffer());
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
  host.moveTo(work);
  b.setLoc(work.getLoc());
  SmallVector<TensorMapOp> maps;
  work.walk([&](TensorMapOp map) { maps.push_back(map); });
  Values built = llvm::map_to_vector(
      maps, [&](TensorMapOp map) { return buildTensorMap(work, map); });
  Values placeholders;
  for (TensorMapOp map : maps) {
    placeholders.push_back(
        work.getBody()->addArgument(map.getMap().getType(), map.getLoc()));
    map.getMap().replaceAllUsesWith(placeholders.back());
    map.erase();
  }
  for (auto [buffer, operand] :
       llvm::zip(work.getBuffers(), work->getOperands().drop_front()))
    buffer.replaceAllUsesWith(operand);
  for (WorkOp filler : fitParameters(host, work)) {
    // The maps must outlast this launch.
    llvm::SaveAndRestore saved(slotsInUse);
    if (failed(outline(filler)))
      return failure();
  }
  host.moveTo(work);
  SetVector<Value> used;
  used.insert(work.getItems());
  getUsedValuesDefinedAbove(work.getRegion(), used);
  Values captured = llvm::filter_to_vector(
      used, [](Value x) { return !matchPattern(x, m_Constant()); });

  // 2. Build the kernel.
  SmallVector<Type> types(maps.size(), host.getPointerType());
  bool clears = mayFail && canClearStatus(work, counts);
  types.append(clears, host.getI64Type());
  types.append(mayFail, host.getPointerType());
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
  for (unsigned i = 0; i < maps.size(); ++i) {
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
  for (Value map : kernel.getArguments().take_front(maps.size()))
    b.assemble("@$0 prefetch.tensormap [$1];", "b,l", {!b.thread(), map});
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
  launch(work, numbers[first], built, captured);
  work.erase();
  return success();
}

LogicalResult braid::outlineKernels(RuntimeBuilder &builder, ModuleOp module,
                                    const DeviceCounts &counts) {
  SmallVector<WorkOp> works;
  module.walk([&](WorkOp work) { works.push_back(work); });
  Outliner outliner(builder, module, counts);
  for (WorkOp work : works)
    if (failed(outliner.outline(work)))
      return failure();
  outliner.finish();
  return success();
}
