//===- Mma.cpp - The provider for any GPU from sm_80 on -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// All threads copy, a few steps ahead, and all multiply. A step is one tile of
// k; a chain takes several for each tile of l, and fetches D with the first.

#include "Kernel.h"
#include "WarpProduct.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace braid;
using namespace braid::device;
using namespace braid::model;

/// cp.async takes no less.
constexpr int64_t kLeastAsyncBytes = 4;
/// Copies are unrolled up to this many, and loads wait together in such groups.
constexpr int64_t kMostUnrolled = 16, kLoadsInFlight = 4;

namespace {
class MmaEmitter {
public:
  explicit MmaEmitter(Kernel &kernel)
      : kernel(kernel), b(kernel.b), roles(kernel.roles), t(kernel.tiling),
        f(kernel.footprint) {}
  WorkOp emit();

private:
  const Array &getArray(GpuOperand operand) {
    return *kernel.arrays[roles.operands[operand]->tensor];
  }
  SharedTile getTile(GpuOperand operand, Int number) {
    const SharedRing &ring = f.rings[operand];
    return {number % ring.tiles * ring.tileBytes + ring.offset, ring.pitch,
            layouts[operand].transposed, roles.factor};
  }
  std::pair<Value, Int> findSource(GpuOperand operand, Int parallel,
                                   Int summed);
  void copyWith(int64_t width, GpuOperand operand, const SharedTile &tile,
                Int parallel, Int summed);
  void copy(GpuOperand operand, Int number, Int parallel, Int summed);
  void fetch(Int step);
  void multiplyStep(Fragment &sums, Int step);
  void multiplyMiddle(Fragment &sums, Fragment &weights, Int tile);

  Kernel &kernel;
  DeviceBuilder &b;
  const Roles &roles;
  const GpuTiling &t;
  const GpuFootprint &f;
  SmallVector<Layout, kNumGpuOperands> layouts;
  /// The steps for each tile of l, and of the item, which count from zero.
  Int stepsPerTile, steps;
};
} // namespace

/// The address of an element of `operand`, and whether there is one.
std::pair<Value, Int> MmaEmitter::findSource(GpuOperand operand, Int parallel,
                                             Int summed) {
  bool isLast = operand == (roles.isChain() ? kD : kB);
  const Axis &outer = operand == kA ? kernel.m : isLast ? kernel.n : kernel.l;
  const Axis &inner = operand == kD ? kernel.l : kernel.k;
  Int exists = outer.contains(parallel, operand == kA ? t.m
                                        : isLast      ? t.n
                                                      : t.l) &
               inner.contains(summed, operand == kD ? t.l : t.k);
  Point point = kernel.origin;
  outer.place(parallel, point);
  inner.place(summed, point);

  const Array &array = getArray(operand);
  const Access &access = *roles.operands[operand];
  for (auto [dim, past] : access.padding) {
    Int subscript = b.small(access.indices[dim].offset);
    for (Index::Term term : access.indices[dim].terms)
      subscript = subscript + point[term.loop] * term.step;
    exists = exists & subscript.within(array.sizes[dim].narrow());
  }
  // What changes least comes first, so that it leaves the loop.
  const Layout &layout = layouts[operand];
  Value pointer = b.advance(array.pointer, array.element, layout.start);
  bool streamsRows = operand == kB && roles.isChain();
  for (const Axis *axis :
       {&std::as_const(kernel.batch), streamsRows ? &inner : &outer,
        streamsRows ? &outer : &inner}) {
    Int offset = b.wide(0);
    for (LoopId loop : axis->loops)
      offset = offset + point[loop] * layout.strides[loop];
    pointer = b.advance(pointer, array.element, offset);
  }
  return {pointer, exists};
}

/// Fills `tile` in pieces of `width` elements, with zeros where there are none.
void MmaEmitter::copyWith(int64_t width, GpuOperand operand,
                          const SharedTile &tile, Int parallel, Int summed) {
  const SharedRing &ring = f.rings[operand];
  Type element = getArray(operand).element;
  int64_t bytes = width * getStoredBytes(element),
          perRow = ring.columns / width;
  int64_t pieces = ring.rows * perRow,
          trips = llvm::divideCeil(pieces, f.threads);
  bool isAsync = element == roles.factor && bytes >= kLeastAsyncBytes;

  // Returns where a trip's piece goes, where it is, and whether it exists.
  auto locate = [&](Int trip) {
    Int piece = b.thread() + trip * f.threads;
    Int row = piece / perRow, column = piece % perRow * width;
    if (f.threads % perRow == 0) {
      row = b.thread() / perRow + trip * (f.threads / perRow);
      column = b.thread() % perRow * width;
    }
    if (tile.transposed)
      std::swap(row, column);
    auto [source, exists] =
        findSource(operand, parallel + row, summed + column);
    return std::tuple(tile.at(b, row, column), source, exists);
  };
  auto isOwn = [&](Int trip) {
    return pieces % f.threads == 0 ||
                   trip.getConstant().value_or(trips) < trips - 1
               ? b.truth(true)
               : b.thread() + trip * f.threads < pieces;
  };

  int64_t together = isAsync && trips <= kMostUnrolled
                         ? trips
                         : std::gcd(trips, kLoadsInFlight);
  b.repeat(b.small(0), b.small(trips), together, [&](Int first) {
    SmallVector<std::tuple<Int, Value, Value>> loaded;
    for (int64_t i = 0; i < together; ++i) {
      Int own = isOwn(first + i);
      auto [target, source, exists] = locate(first + i);
      if (!isAsync) {
        Values value = b.choose(
            exists & own,
            [&, source = source] {
              return b.load(source, element, 1, /*constant=*/true);
            },
            [&]() -> Values { return {b.real(element, 0)}; });
        loaded.emplace_back(own, target, b.convert(value[0], roles.factor));
        continue;
      }
      Value size =
          exists.is(1) ? Value() : Value(exists.select(b.small(bytes), 0));
      b.when(own, [&, target = target, source = source] {
        NVVM::CpAsyncOp::create(b, target, source, bytes,
                                bytes == kVectorBytes
                                    ? NVVM::LoadCacheModifierKind::CG
                                    : NVVM::LoadCacheModifierKind::CA,
                                size);
      });
    }
    for (auto &entry : loaded)
      b.when(std::get<0>(entry),
             [&] { b.store(std::get<1>(entry), std::get<2>(entry)); });
  });
}

void MmaEmitter::copy(GpuOperand operand, Int number, Int parallel,
                      Int summed) {
  const Layout &layout = layouts[operand];
  SharedTile tile = getTile(operand, number);
  if (layout.width == layout.bestWidth)
    return copyWith(layout.width, operand, tile, parallel, summed);

  // Dynamic sizes are mostly aligned after all.
  const Array &array = getArray(operand);
  Value address = LLVM::PtrToIntOp::create(b, b.getI32Type(), array.pointer);
  Int bits =
      b.of(address) / getStoredBytes(array.element) | layout.start.narrow();
  for (const Axis *axis :
       {&kernel.batch, &kernel.m, &kernel.n, &kernel.k, &kernel.l})
    for (auto [loop, extent] : llvm::zip_equal(axis->loops, axis->extents))
      bits = bits |
             (loop == layout.along ? extent : layout.strides[loop].narrow());
  b.branch(
      !(bits % layout.bestWidth),
      [&] { copyWith(layout.bestWidth, operand, tile, parallel, summed); },
      [&] { copyWith(layout.width, operand, tile, parallel, summed); });
}

/// Starts the copies of `step`, if there is one, as one group.
void MmaEmitter::fetch(Int step) {
  b.when(step < steps, [&] {
    if (!roles.isChain()) {
      Int k = (kernel.firstStep + step) * t.k;
      copy(kA, step, kernel.firstRow, k);
      copy(kB, step, kernel.firstColumn, k);
      return;
    }
    Int tile = step / stepsPerTile, k = step % stepsPerTile * t.k;
    Int l = (kernel.firstStep + tile) * t.l;
    if (f.rings[kA].tiles > 1)
      copy(kA, step, kernel.firstRow, k);
    copy(kB, step, l, k);
    b.when(!k, [&] { copy(kD, tile, kernel.firstColumn, l); });
  });
  NVVM::CpAsyncCommitGroupOp::create(b);
}

void MmaEmitter::multiplyStep(Fragment &sums, Int step) {
  // The barrier publishes this step's tiles, and frees the last step's.
  NVVM::CpAsyncWaitGroupOp::create(b, t.stages - 2);
  b.syncBlock();
  fetch(step + (t.stages - 1));
  multiply(b, t.engine, sums, getTile(kA, step), getTile(kB, step), t.k);
}

void MmaEmitter::multiplyMiddle(Fragment &sums, Fragment &weights, Int tile) {
  if (!f.middle.tiles)
    return multiply(b, sums, weights.pack(b, roles.factor), getTile(kD, tile),
                    t.l);
  SharedTile middle{b.small(f.middle.offset), f.middle.pitch, false,
                    roles.factor};
  for (int64_t i = 0; i < weights.ownRows(); ++i)
    for (int64_t j = 0; j < weights.ownColumns(); j += 2)
      b.store(middle.at(b, weights.rowOf(b, i), weights.columnOf(b, j)),
              {b.convert(weights.at(i, j), roles.factor),
               b.convert(weights.at(i, j + 1), roles.factor)});
  b.syncBlock();
  multiply(b, t.engine, sums, middle, getTile(kD, tile), t.l);
}

WorkOp MmaEmitter::emit() {
  WorkOp work = kernel.begin(/*persists=*/false);
  for (GpuOperand operand : roles.getOperands())
    layouts.emplace_back(roles, operand, getArray(operand));
  Int tiles = kernel.endStep - kernel.firstStep;
  stepsPerTile =
      roles.isChain() ? kernel.k.extent.ceilDiv(t.k).max(1) : b.small(1);
  steps = tiles * stepsPerTile;

  Int warp = b.thread() / kWarpThreads;
  auto makeFragment = [&](int64_t columns) {
    int64_t ownRows = t.m / t.rowWarps, ownColumns = columns / t.columnWarps;
    return Fragment(b, kernel.accumulator, warp / t.columnWarps * ownRows,
                    warp % t.columnWarps * ownColumns, ownRows, ownColumns);
  };
  Fragment sums = makeFragment(t.n);
  size_t size = sums.values.size();

  if (f.rings[kA].tiles == 1)
    copy(kA, b.small(0), kernel.firstRow, b.small(0));
  b.repeat(b.small(0), b.small(t.stages - 1), 1,
           [&](Int step) { fetch(step); });
  Values state = sums.values;
  state.append(kernel.getInitialStatistics(sums));
  state = b.iterate(
      b.small(0), tiles, 1, state, [&](Int tile, const Values &carried) {
        sums.values.assign(carried.begin(), carried.begin() + size);
        if (!roles.isChain()) {
          multiplyStep(sums, tile);
          return sums.values;
        }
        Fragment scores = makeFragment(t.l);
        scores.values =
            b.iterate(b.small(0), stepsPerTile, 1, scores.values,
                      [&](Int step, Values partial) {
                        scores.values = std::move(partial);
                        multiplyStep(scores, tile * stepsPerTile + step);
                        return scores.values;
                      });
        Statistics statistics(carried.begin() + size, carried.end());
        sums.scale(b,
                   kernel.weigh(scores, kernel.firstStep + tile, statistics));
        multiplyMiddle(sums, scores, tile);
        return join({sums.values, statistics});
      });
  sums.values.assign(state.begin(), state.begin() + size);
  kernel.finish(sums, Statistics(state.begin() + size, state.end()));

  // The block's next item must find shared memory free.
  NVVM::CpAsyncWaitGroupOp::create(b, 0);
  b.syncBlock();
  return work;
}

WorkOp device::emitMma(Kernel &kernel) { return MmaEmitter(kernel).emit(); }
