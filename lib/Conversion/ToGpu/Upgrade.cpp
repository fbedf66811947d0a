//===- Upgrade.cpp - Tensor maps in IR of version 1 -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernels.h"

#include "braid/Dialect/Buffers.h"
#include "braid/Gpu/BoxCopy.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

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
    copy.setAsmString(llvm::formatv("cp.async.bulk.tensor.4d.shared::cluster."
                                    "global.tile.mbarrier::complete_tx::bytes "
                                    "[$0], [$1, {{$2, $3, {0}, $4}], [$5];",
                                    kWrapRows)
                          .str());
  }
}

void braid::upgradeTensorMaps(WorkOp work) {
  work.walk([&](TensorMapOp map) {
    DeviceBuilder b(map.getLoc(), map.getOperation());
    std::optional<Array> storage =
        Array::of(b, getViewedBuffer(map.getBuffer()));
    if (!storage)
      return;
    Int pitch = b.wide(map.getPitch()),
        bytes = b.wide(getStoredBytes(storage->element));
    for (Int size : storage->sizes)
      bytes = bytes * size;
    Int rows = map.getRows() ? b.of(map.getRows()) : b.wide(kWrapRows);
    Int span = map.getRows()
                   ? (rows - 1) * pitch + int64_t(2 * map.getColumns())
                   : b.wide(0) - pitch;
    BoxCopy copy{storage->buffer,
                 {b.wide(map.getColumns()), rows},
                 {b.wide(2), pitch},
                 {},
                 {0, int64_t(map.getBox())},
                 {}};
    if (!map.getRows()) {
      copy.sizes.push_back(b.wide(kWrapRows + 1));
      copy.strides.push_back(b.wide(kWrapBytes) - pitch);
    }
    copy.sizes.push_back(
        (!bytes).select(b.wide(0), (bytes - span).max(0) / kVectorBytes + 1));
    copy.strides.push_back(b.wide(kVectorBytes));
    copy.box.resize(copy.sizes.size(), 1);
    copy.steps.resize(copy.sizes.size(), 1);
    Values replacements = {copy.describe(b, model::kWidestSwizzle),
                           storage->pointAt(b, b.wide(0))};
    if (!map.getRows())
      wrapCopies(b, map);
    map->replaceAllUsesWith(replacements);
    map.erase();
  });
}
