//===- Wgmma.cpp - The provider for Hopper --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// One warp has the copy engine fill rings of tiles, and runs ahead into the
// block's next item. Each warpgroup multiplies 64 rows. In a chain it starts
// the next tile's first product and the last tile's second one together, and
// takes the softmax while those run; warpgroups take turns at the tensor cores.

#include "Kernel.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

constexpr int64_t kGroupThreads = kGroupWarps * kWarpThreads;
constexpr int64_t kGroupRows = kGroupWarps * kWarpRows, kDepth = 16;
constexpr int64_t kElementBytes = 2, kBarrierBytes = 8;
/// Addresses in descriptors, and a tensor map's last coordinate, count these.
constexpr int64_t kUnitBytes = 16;
/// The swizzle repeats after eight rows.
constexpr int64_t kSwizzleRows = 8;
/// What the producer's warpgroup keeps beside two, and three, that multiply.
constexpr int64_t kProducerRegisters[] = {40, 32};

namespace {
/// What a barrier says of a tile.
enum State : uint8_t { kFull, kEmpty };

class WgmmaEmitter {
public:
  explicit WgmmaEmitter(Kernel &kernel)
      : kernel(kernel), b(kernel.b), roles(kernel.roles), t(kernel.tiling),
        f(kernel.footprint), groups(t.m / kGroupRows) {}
  WorkOp emit();

private:
  // Tiles are numbered through all of a block's items.
  Int getAddress(Int bytes);
  Int getTile(GpuOperand operand, Int number);
  Value getBarrier(GpuOperand operand, State state, Int number);
  void await(GpuOperand operand, State state, Int number);
  void release(GpuOperand operand, Int number, Int condition);
  void release(GpuOperand operand, Int number) {
    release(operand, number, b.truth(true));
  }
  void addRole(int64_t threads, int64_t registers,
               function_ref<void(Int tiles, Int items)> body);

  void setUp();
  void claim(GpuOperand operand, Int number, int64_t bytes);
  void copy(GpuOperand operand, Int number, Int parallel, Int summed,
            GpuOperand signalled);
  void produce(Int tiles, Int items);

  Value describe(GpuOperand operand, Int number, int64_t k);
  void pin(Values &values);
  void issue(Fragment &sums, GpuOperand rhs, Int lhsNumber, Int rhsNumber,
             ValueRange registers, bool accumulates);
  void complete(int64_t pending, Fragment &sums);
  void roundInPairs(ValueRange sums);
  Values hold(Fragment &scores);
  Values toWeights(const Values &held);
  void takeTurn();
  void passTurn();
  Fragment makeFragment(int64_t columns);
  void consumeProduct(Int tiles);
  void consumeChain(Int tiles, Int items);

  Kernel &kernel;
  DeviceBuilder &b;
  const Roles &roles;
  const GpuTiling &t;
  const GpuFootprint &f;
  int64_t groups;
  SmallVector<Layout, kNumGpuOperands> layouts;
  Int steps, group;
};
} // namespace

Int WgmmaEmitter::getAddress(Int bytes) {
  return b.of(Value(LLVM::PtrToIntOp::create(b, b.getI32Type(),
                                             b.shared(b.small(0))))) +
         bytes;
}

Int WgmmaEmitter::getTile(GpuOperand operand, Int number) {
  const SharedRing &ring = f.rings[operand];
  return getAddress(number % ring.tiles * ring.tileBytes + ring.offset);
}

Value WgmmaEmitter::getBarrier(GpuOperand operand, State state, Int number) {
  int64_t first =
      f.barrierOffset + (2 * operand + state) * t.stages * kBarrierBytes;
  return getAddress(number % f.rings[operand].tiles * kBarrierBytes + first);
}

void WgmmaEmitter::await(GpuOperand operand, State state, Int number) {
  // Waiting for the phase before the first passes, as a new ring is empty.
  Int parity = (number / f.rings[operand].tiles + int64_t(state == kEmpty)) % 2;
  b.assemble("{\n.reg .pred done;\nagain:\n"
             "mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1;\n@!done "
             "bra again;\n}",
             "r,r", {getBarrier(operand, state, number), parity});
}

void WgmmaEmitter::release(GpuOperand operand, Int number, Int condition) {
  b.assemble("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", "b,r",
             {condition & !b.lane(), getBarrier(operand, kEmpty, number)});
}

/// `body` receives how many streamed tiles, and items with any, came before.
void WgmmaEmitter::addRole(int64_t threads, int64_t registers,
                           function_ref<void(Int, Int)> body) {
  auto role = RoleOp::create(b, b.getI64IntegerAttr(threads),
                             groups > 1 ? b.getI64IntegerAttr(registers)
                                        : IntegerAttr());
  OpBuilder::InsertionGuard guard(b);
  Block *block =
      b.createBlock(&role.getRegion(), {}, {b.getI32Type(), b.getI32Type()},
                    {b.getLoc(), b.getLoc()});
  Int tiles = b.of(Value(block->getArgument(0))),
      items = b.of(Value(block->getArgument(1)));
  body(tiles, items);
  NextOp::create(b, ValueRange{(tiles + steps) % (2 * t.stages),
                               (items + steps.min(1)) % 2});
}

void WgmmaEmitter::setUp() {
  OpBuilder::InsertionGuard guard(b);
  b.createBlock(&OnceOp::create(b).getRegion());
  b.when(!b.thread(), [&] {
    for (GpuOperand operand : roles.getOperands())
      for (int64_t tile = 0; tile < f.rings[operand].tiles; ++tile)
        for (State state : {kFull, kEmpty})
          b.assemble("mbarrier.init.shared::cta.b64 [$0], $1;", "r,r",
                     {getBarrier(operand, state, b.small(tile)),
                      b.small(state == kFull ? 1 : t.rowWarps)});
    b.assemble("fence.proxy.async.shared::cta;", "", {});
  });
  group = b.thread() / kGroupThreads;
  b.when(group.equals(groups - 1), [&] { passTurn(); });
}

/// Waits until a tile is free, and announces `bytes` for it.
void WgmmaEmitter::claim(GpuOperand operand, Int number, int64_t bytes) {
  await(operand, kEmpty, number);
  b.assemble("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;", "r,r",
             {getBarrier(operand, kFull, number), b.small(bytes)});
}

void WgmmaEmitter::copy(GpuOperand operand, Int number, Int parallel,
                        Int summed, GpuOperand signalled) {
  const Layout &layout = layouts[operand];
  const SharedRing &ring = f.rings[operand];
  const Array &array = *kernel.arrays[roles.operands[operand]->tensor];
  const Chain &chain = roles.getChain();
  LoopId rowLoop = (layout.transposed ? roles.getSummed(operand)
                                      : roles.getParallel(operand))[0];
  Int row = layout.transposed ? summed : parallel,
      column = layout.transposed ? parallel : summed;
  Int rows = kernel.count({rowLoop});
  int64_t pitch = *layout.strides[rowLoop].getConstant() * kElementBytes;
  bool isRagged = chain.perSegment && !rows.getConstant();

  Type generic = LLVM::LLVMPointerType::get(b.getContext());
  auto map =
      TensorMapOp::create(b, generic, array.pointer.getType(), array.buffer,
                          isRagged ? Value() : Value(rows),
                          chain.loops[*layout.along].extent, pitch, ring.rows);
  auto toInteger = [&](Value pointer) {
    return b.of(Value(arith::IndexCastOp::create(
        b, b.getIndexType(),
        LLVM::PtrToIntOp::create(b, b.getI64Type(), pointer))));
  };
  Int start = layout.start;
  for (LoopId loop : roles.batch)
    start = start + kernel.origin[loop] * layout.strides[loop];
  start = ((toInteger(array.pointer) - toInteger(map.getOrigin()) +
            start * kElementBytes) /
           kUnitBytes)
              .narrow();
  if (isRagged) {
    // The next segment's rows must read as zeros: zero times NaN is NaN.
    Int own = (rows.narrow() - row).min(ring.rows);
    start = start + (row + own) * (pitch / kUnitBytes);
    row = b.small(ring.rows) - own;
  }
  for (int64_t panel = 0; panel < ring.columns / kPanelColumns; ++panel)
    b.assemble(getBoxCopy({"$2", "$3", "$4"}), "r,l,r,r,r,r",
               {getTile(operand, number) + panel * ring.rows * ring.pitch,
                map.getMap(), column + panel * kPanelColumns, row, start,
                getBarrier(signalled, kFull, number)});
}

void WgmmaEmitter::produce(Int tiles, Int items) {
  auto fetch = [&](GpuOperand operand, Int number, Int parallel, Int summed) {
    claim(operand, number, f.rings[operand].tileBytes);
    copy(operand, number, parallel, summed, operand);
  };
  // Unlike a test of the lane, this tells the assembler that one thread runs.
  b.when(
      b.of(Value(NVVM::ElectSyncOp::create(b, b.getI1Type(), Value()))), [&] {
        b.repeat(b.small(0), steps, 1, [&](Int step) {
          Int number = tiles + step, position = kernel.firstStep + step;
          if (!roles.isChain()) {
            claim(kB, number, f.rings[kA].tileBytes + f.rings[kB].tileBytes);
            copy(kA, number, kernel.firstRow, position * t.k, kB);
            copy(kB, number, kernel.firstColumn, position * t.k, kB);
            return;
          }
          // A is the last to be freed by the item before.
          fetch(kB, number, position * t.l, b.small(0));
          b.when(!step, [&] { fetch(kA, items, kernel.firstRow, b.small(0)); });
          fetch(kD, number, kernel.firstColumn, position * t.l);
        });
      });
}

/// The descriptor of the 16 terms from `k` on: of this warpgroup's rows for A,
/// and of all columns otherwise.
Value WgmmaEmitter::describe(GpuOperand operand, Int number, int64_t k) {
  constexpr int64_t kLeadingShift = 16, kStrideShift = 32,
                    kSwizzle128 = int64_t{1} << 62;
  constexpr int64_t kAddressMask = 0x3FFF;
  const SharedRing &ring = f.rings[operand];
  bool transposed = layouts[operand].transposed;
  int64_t panelBytes = ring.rows * ring.pitch;
  Int address = getTile(operand, number);
  if (operand == kA)
    address =
        address + group * (transposed ? panelBytes : kGroupRows * ring.pitch);
  int64_t within = transposed ? k * ring.pitch
                              : k / kPanelColumns * panelBytes +
                                    k % kPanelColumns * kElementBytes;
  int64_t leading = transposed ? panelBytes / kUnitBytes : 1;
  int64_t stride = kSwizzleRows * ring.pitch / kUnitBytes;
  Int low = (address / kUnitBytes & kAddressMask) +
            ((leading << kLeadingShift) + within / kUnitBytes);
  Int bits = b.of(Value(arith::ExtUIOp::create(b, b.getI64Type(), Value(low))));
  return bits | (kSwizzle128 | stride << kStrideShift);
}

/// Keeps LLVM from moving the uses of registers across this point, as it does
/// not know that wgmma reads and writes them later.
void WgmmaEmitter::pin(Values &values) {
  for (Value &value : values)
    value = b.assemble("", value.getType().isF32() ? "=f,0" : "=r,0", value,
                       value.getType())[0];
}

/// Starts a product, whose left operand is `registers` or else A. The nvvm
/// dialect has no op for the former.
void WgmmaEmitter::issue(Fragment &sums, GpuOperand rhs, Int lhsNumber,
                         Int rhsNumber, ValueRange registers,
                         bool accumulates) {
  int64_t size = sums.values.size();
  auto list = [](int64_t first, int64_t count) {
    auto name = [](int64_t i) { return "$" + std::to_string(i); };
    return "{" +
           llvm::join(llvm::map_range(llvm::seq(first, first + count), name),
                      ", ") +
           "}";
  };
  NVVM::WgmmaFenceAlignedOp::create(b);
  for (int64_t k = 0; k < (rhs == kD ? t.l : t.k);
       k += kDepth, accumulates = true) {
    SmallVector<std::string> constraints(size, "=f");
    Values operands;
    for (int64_t i = 0; i < size && accumulates; ++i) {
      constraints.push_back(std::to_string(i));
      operands.push_back(sums.values[i]);
    }
    int64_t next = constraints.size();
    std::string lhs, flags = std::to_string(layouts[rhs].transposed);
    if (registers.empty()) {
      lhs = "$" + std::to_string(next);
      flags = std::to_string(layouts[kA].transposed) + ", " + flags;
      constraints.push_back("l");
      operands.push_back(describe(kA, lhsNumber, k));
    } else {
      lhs = list(next, 4);
      constraints.append(4, "r");
      llvm::append_range(operands, registers.slice(k / 4, 4));
    }
    std::string text = llvm::formatv(
        "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, ${4}, "
        "{5}, 1, 1, {6};",
        sums.columns, roles.factor.isF16() ? "f16" : "bf16", list(0, size), lhs,
        constraints.size(), int(accumulates), flags);
    constraints.push_back("l");
    operands.push_back(describe(rhs, rhsNumber, k));
    sums.values = b.assemble(text, llvm::join(constraints, ","), operands,
                             SmallVector<Type>(size, b.getF32Type()));
  }
  NVVM::WgmmaGroupSyncAlignedOp::create(b);
}

/// Waits for `sums`, after which `pending` products were started.
void WgmmaEmitter::complete(int64_t pending, Fragment &sums) {
  NVVM::WgmmaWaitGroupSyncOp::create(b, pending);
  pin(sums.values);
}

/// The op, if `value` is an f32 that is rounded to the nearest 16-bit float.
static arith::TruncFOp getRounding(Value value) {
  auto op = value.getDefiningOp<arith::TruncFOp>();
  return op && !op.getRoundingmode() && op.getIn().getType().isF32() &&
                 isa<Float16Type, BFloat16Type>(op.getType())
             ? op
             : nullptr;
}

/// ptxas serialises all products if a scalar `cvt` reads an accumulator, so
/// this has each rounding of `sums` take a half of one that rounds a pair.
void WgmmaEmitter::roundInPairs(ValueRange sums) {
  OpBuilder::InsertionGuard guard(b);
  for (size_t first = 0; first < sums.size(); first += 2) {
    b.setInsertionPointAfterValue(sums[first + 1]);
    llvm::SmallDenseMap<Type, Value> pairs;
    for (int64_t half : {0, 1})
      for (Operation *user : llvm::to_vector(sums[first + half].getUsers())) {
        if (user->getNumResults() != 1 || user->use_empty() ||
            !getRounding(user->getResult(0)))
          continue;
        Type type = user->getResult(0).getType();
        Value &pair = pairs[type];
        if (!pair)
          pair = LLVM::BitcastOp::create(
              b, VectorType::get(2, type),
              b.assemble(llvm::formatv("cvt.rn.{0}x2.f32 $0, $2, $1;", type),
                         "=r,f,f", sums.slice(first, 2), b.getI32Type())[0]);
        user->replaceAllUsesWith(
            LLVM::ExtractElementOp::create(b, pair, Value(b.small(half))));
      }
  }
}

/// Finishes the weights, but for a last instruction, while the product that
/// reads those of the step before still runs.
Values WgmmaEmitter::hold(Fragment &scores) {
  Values held = scores.values;
  if (llvm::all_of(held, getRounding))
    for (Value &value : held)
      value = getRounding(value).getIn();
  else if (!held.front().getType().isF32())
    held = scores.pack(b, roles.factor);
  pin(held);
  return held;
}

/// That last instruction. Without one, ptxas would compute the weights in the
/// registers that the running product reads, and then serialise it.
Values WgmmaEmitter::toWeights(const Values &held) {
  constexpr int32_t kNegativeZeros = int32_t(0x80008000);
  Values weights;
  if (held.front().getType().isF32())
    for (size_t i = 0; i < held.size(); i += 2)
      weights.push_back(b.pack(held[i], held[i + 1], roles.factor));
  else
    for (Value pair : held)
      weights.append(b.assemble(
          llvm::formatv("add.rn.{0}x2 $0, $1, $2;", roles.factor), "=r,r,r",
          {pair, b.small(kNegativeZeros)}, pair.getType()));
  return weights;
}

void WgmmaEmitter::takeTurn() {
  if (groups > 1 && roles.softmax)
    b.assemble("bar.sync $0, $1;", "r,n",
               {group + 1, b.small(2 * kGroupThreads)});
}

void WgmmaEmitter::passTurn() {
  if (groups > 1 && roles.softmax)
    NVVM::BarrierArriveOp::create(b, Value((group + 1) % groups + 1),
                                  Value(b.small(2 * kGroupThreads)));
}

Fragment WgmmaEmitter::makeFragment(int64_t columns) {
  return Fragment(b, b.getF32Type(), b.thread() / kWarpThreads * kWarpRows,
                  b.small(0), kWarpRows, columns);
}

void WgmmaEmitter::consumeProduct(Int tiles) {
  Fragment sums = makeFragment(t.n);
  pin(sums.values);
  // Adding two rings' worth keeps the number of the tile before from being -1.
  Int before = tiles + (2 * t.stages - 1);
  sums.values = b.iterate(
      b.small(0), steps, 1, sums.values, [&](Int step, Values partial) {
        sums.values = std::move(partial);
        await(kB, kFull, tiles + step);
        issue(sums, kB, tiles + step, tiles + step, {}, /*accumulates=*/true);
        NVVM::WgmmaWaitGroupSyncOp::create(b, 1);
        release(kB, before + step, step > 0);
        return sums.values;
      });
  complete(0, sums);
  release(kB, before + steps, steps > 0);
  kernel.finish(sums, {});
}

void WgmmaEmitter::consumeChain(Int tiles, Int items) {
  Fragment sums = makeFragment(t.n), scores = makeFragment(t.l);
  Statistics statistics = kernel.getInitialStatistics(sums);
  Values weights;
  size_t numSums = sums.values.size(), numStatistics = statistics.size();
  auto save = [&] { return join({sums.values, statistics, weights}); };
  auto restore = [&](ArrayRef<Value> state) {
    sums.values.assign(state.take_front(numSums));
    statistics.assign(state.slice(numSums, numStatistics));
    weights.assign(state.drop_front(numSums + numStatistics));
  };
  Values held;
  auto weigh = [&](Int step, int64_t pending) {
    complete(pending, scores);
    release(kB, tiles + step);
    release(kA, items, (step + 1).equals(steps));
    Values product = scores.values;
    Values decays = kernel.weigh(scores, kernel.firstStep + step, statistics);
    held = hold(scores);
    roundInPairs(product);
    return decays;
  };
  auto issueSums = [&](Int step) {
    await(kD, kFull, tiles + step);
    issue(sums, kD, {}, tiles + step, weights, /*accumulates=*/true);
  };

  Values nothing = save();
  auto run = [&] {
    await(kB, kFull, tiles);
    await(kA, kFull, items);
    issue(scores, kB, items, tiles, {}, /*accumulates=*/false);
    weigh(b.small(0), 0);
    weights = toWeights(held);

    // If ptxas sees that the steps are few, it unrolls them, sinks their
    // exponentials below the wait, and spills.
    Int end = steps.getConstant() > 1 ? b.uniform(steps) : steps;
    restore(b.iterate(
        b.small(1), end, 1, save(), [&](Int step, const Values &state) {
          restore(state);
          pin(sums.values);
          pin(weights);
          await(kB, kFull, tiles + step);
          takeTurn();
          issue(scores, kB, items, tiles + step, {}, /*accumulates=*/false);
          issueSums(step - 1);
          passTurn();
          Values decays = weigh(step, 1);
          // This wait passes at once. Its loop keeps ptxas from lifting the
          // next one above the exponentials, which would then overlap nothing.
          await(kD, kFull, tiles + step - 1);
          complete(0, sums);
          release(kD, tiles + step - 1);
          sums.scale(b, decays);
          weights = toWeights(held);
          return save();
        }));

    pin(sums.values);
    pin(weights);
    issueSums(steps - 1);
    complete(0, sums);
    release(kD, tiles + steps - 1);
    weights.clear();
    return save();
  };
  restore(b.choose(steps > 0, run, [&] { return nothing; }));
  kernel.finish(sums, statistics);
}

WorkOp WgmmaEmitter::emit() {
  WorkOp work = kernel.begin(/*persists=*/true);
  for (GpuOperand operand : roles.getOperands())
    layouts.emplace_back(roles, operand,
                         *kernel.arrays[roles.operands[operand]->tensor]);
  steps = kernel.endStep - kernel.firstStep;
  setUp();
  addRole(groups * kGroupThreads, f.registerBudget, [&](Int tiles, Int items) {
    group = groups == 1 ? b.small(0) : b.uniform(b.thread() / kGroupThreads);
    if (roles.isChain())
      consumeChain(tiles, items);
    else
      consumeProduct(tiles);
  });
  addRole(kWarpThreads, kProducerRegisters[groups > 2],
          [&](Int tiles, Int items) { produce(tiles, items); });
  return work;
}

WorkOp device::emitWgmma(Kernel &kernel) { return WgmmaEmitter(kernel).emit(); }
