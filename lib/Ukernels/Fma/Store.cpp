//===- Store.cpp - From a fragment to memory ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "braid/Gpu/BoxCopy.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// The 16-bit elements of the widest store.
constexpr int64_t kWideRun = 8;

/// Gives lane t of each quad word t of every lane of that quad.
static void transposeQuad(DeviceBuilder &b, Values &words) {
  for (int64_t distance : {1, 2}) {
    Int isLow = !(b.lane() & distance);
    for (int64_t low : {int64_t{0}, 3 - distance}) {
      Value &x = words[low], &y = words[low + distance];
      Value received = b.shuffle(b.select(isLow, y, x), distance);
      x = b.select(isLow, x, received);
      y = b.select(isLow, received, y);
    }
  }
}

static void storeByThreads(DeviceBuilder &b, StoreOp op, const Fragment &tile,
                           const Array &target) {
  Values elements = tile.load();
  ArrayRef<int64_t> permutation = op.getPermutation();
  bool isHalf = isa<Float16Type, BFloat16Type>(target.element);
  // The offset of an element, and whether there is one.
  auto locate = [&](int64_t i, Int column) {
    Int row = tile.rowOf(i), exists = tile.hasRow(i / 2, row);
    Point point = tile.locateRow(i / 2, row);
    if (tile.isMatrix())
      point.push_back(column);
    Point at(point.size());
    for (auto [dim, coordinate] : llvm::enumerate(point)) {
      Int &own = at[permutation[dim]] =
          b.of(op.getOffsets()[permutation[dim]]).narrow() + coordinate;
      if (llvm::is_contained(op.getOverhangs(), dim))
        exists = exists & (own < target.sizes[permutation[dim]].narrow());
    }
    return std::pair(target.locate(at), exists);
  };
  if (!tile.isMatrix()) {
    for (auto [i, element] : llvm::enumerate(elements)) {
      auto [at, exists] = locate(i, {});
      target.write(b, at, b.small(0), b.convert(element, target.element),
                   exists & !tile.columnOf(0));
    }
    return;
  }

  Int step = target.strides[permutation.back()];
  auto holdsRunsOf = [&](int64_t count) {
    return !llvm::is_contained(op.getOverhangs(), permutation.size() - 1) ||
           (target.sizes[permutation.back()].isMultipleOf(count) &&
            b.of(op.getOffsets()[permutation.back()]).isMultipleOf(count));
  };
  for (int64_t group = 0; group < tile.ownColumns; group += kWideRun) {
    int64_t end = std::min(group + kWideRun, tile.ownColumns);
    for (int64_t i = 0; i < tile.ownRows; ++i) {
      // A lane's pairs would fill half of each sector, so a quad trades them
      // for eight neighbours each where it can.
      auto [wide, hasWide] = locate(
          i, tile.firstColumn() + b.lane() % kQuad * kWideRun + group * kQuad);
      bool trades = isHalf && end - group == kWideRun &&
                    holdsRunsOf(kWideRun) && step.is(1) &&
                    target.isAligned(wide, kWideRun);
      Values words;
      for (int64_t j = group; j < end; j += 2) {
        Values two = {elements[tile.at(i, j)], elements[tile.at(i, j + 1)]};
        if (trades) {
          words.push_back(b.pack(two[0], two[1], target.element));
          continue;
        }
        Value both = isHalf ? b.pair(two[0], two[1], target.element) : Value();
        for (auto [half, value] : llvm::enumerate(two))
          value =
              both ? b.element(both, half) : b.convert(value, target.element);
        int64_t count = holdsRunsOf(2) ? 2 : 1;
        for (int64_t next = 0; next < 2; next += count) {
          auto [at, exists] = locate(i, tile.columnOf(j + next));
          target.write(b, at, step, ArrayRef(two).slice(next, count), exists);
        }
      }
      if (!trades)
        continue;
      transposeQuad(b, words);
      b.storeIf(hasWide, target.pointAt(b, wide), words);
    }
  }
}

/// Each warp puts a panel of its rows into a buffer of its own, and one
/// lane hands that on. So no warp waits for another, or for memory.
static void storeByEngine(DeviceBuilder &b, const Fragment &tile,
                          const Array &staging, const BoxCopy &copy) {
  constexpr int64_t kBlock = 16, kQuarter = 8;
  int64_t swizzle = staging.layout.getSwizzle(), width = copy.box[0];
  int64_t buffers = *staging.sizes[0].getConstant(), turn = 0;
  Values elements = tile.load();
  Value map = copy.describe(b, swizzle);
  // The copy engine takes only operands that ptxas knows all lanes to share.
  Int warp = b.uniform(b.thread() / model::kWarpThreads),
      warps = b.small(tile.layout.getRowWarps());
  for (int64_t block = 0; block < tile.ownRows / 2; ++block) {
    for (int64_t panel = 0; panel < tile.columns; panel += width, ++turn) {
      auto pointAt = [&](Int row, Int column) {
        return staging.pointAt(
            b, staging.locate({b.small(turn % buffers), warp, row, column}));
      };
      // The item before may have ended in any buffer.
      if (turn == 0 || turn >= buffers) {
        NVVM::CpAsyncBulkWaitGroupOp::create(b, turn ? buffers - 1 : 0,
                                             b.getUnitAttr());
        b.syncWarp();
      }
      for (int64_t column = 0; column < width; column += kBlock) {
        int64_t first = tile.at(2 * block, (panel + column) / kQuad);
        Values words = llvm::map_to_vector(llvm::seq(kQuad), [&](int64_t i) {
          return b.pack(elements[first + 2 * i], elements[first + 2 * i + 1],
                        staging.element);
        });
        NVVM::StMatrixOp::create(
            b,
            pointAt(b.lane() % kBlock, b.lane() / kBlock * kQuarter + column),
            words, NVVM::MMALayout::row,
            NVVM::LdStMatrixShapeAttr::get(b.getContext(), kQuarter, kQuarter),
            NVVM::LdStMatrixEltType::B16);
      }
      b.fenceAsync();
      b.syncWarp();
      Values coordinates = llvm::to_vector_of<Value>(copy.coordinates);
      coordinates[0] = copy.coordinates[0] + panel;
      coordinates[1] = copy.coordinates[1] +
                       (warps * block + warp % warps) * model::kWarpRows;
      // After a branch, ptxas would no longer know that all lanes run together.
      NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
          b, map, pointAt(b.small(0), b.small(0)), coordinates,
          /*l2CacheHint=*/Value(), NVVM::TMAStoreMode::TILE, Value(b.elect()));
      NVVM::CpAsyncBulkCommitGroupOp::create(b);
    }
  }
}

LogicalResult device::expandStore(DeviceBuilder &b, StoreOp op) {
  std::optional<Fragment> tile = Fragment::of(b, op.getTile());
  std::optional<Array> target = Array::of(b, op.getTarget());
  if (!tile || !target || op.getTile().getType().getShape() != tile->shape)
    return failure();
  if (!op.getStaging()) {
    storeByThreads(b, op, *tile, *target);
    return success();
  }
  std::optional<Array> staging = Array::of(b, op.getStaging());
  if (!staging || !staging->isShared() || staging->sizes.size() != 4 ||
      !staging->layout.getSwizzle() || staging->element != target->element ||
      staging->sizes[0].getConstant().value_or(0) < 1)
    return failure();
  int64_t width = staging->layout.getSwizzle() / 2;
  std::optional<BoxCopy> copy = BoxCopy::of(b, op, width);
  if (!copy || tile->columns % width)
    return failure();
  storeByEngine(b, *tile, *staging, *copy);
  return success();
}
