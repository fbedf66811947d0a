//===- Wgmma.cpp - Products by Hopper's warpgroups ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The right factor is read from shared memory through a descriptor. So is the
// left one, unless it is a fragment, or a window slides over it: then it comes
// from registers.
//
//===----------------------------------------------------------------------===//

#include "../Providers.h"

#include "braid/Gpu/Product.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using model::kGroupWarps;
using model::kWarpRows;

constexpr int64_t kDepth = 16, kElementBytes = 2;
/// The terms whose left factor is loaded to registers at once.
constexpr int64_t kLoadedTerms = 64;

/// The descriptor of the sixteen terms from `term` on: of all columns, or of
/// the warpgroup's `block`th 64 rows.
static Value describe(const Product &product, const Factor &factor,
                      const Point &taps, int64_t block, int64_t term) {
  constexpr int64_t kLeadingShift = 16, kStrideShift = 32, kSwizzleShift = 62,
                    kAddressMask = 0x3FFF;
  DeviceBuilder &b = product.b;
  const Array &tile = *factor.tile;
  int64_t swizzle = tile.layout.getSwizzle(),
          panelBytes = tile.layout.getRows() * swizzle;
  bool isTransposed = product.isTransposed(factor);
  // The bytes to a row or column of the tile, each a whole number of patterns.
  auto toRow = [&](auto row) { return row * swizzle; };
  auto toColumn = [&](auto column) {
    return column * kElementBytes / swizzle * panelBytes;
  };

  // All that no step changes comes first. In a cluster, the high bits of an
  // address tell the block.
  Int units = b.of(Value(LLVM::PtrToIntOp::create(b, b.getI32Type(),
                                                  b.shared(b.small(0))))) /
                  kVectorBytes &
              kAddressMask;
  int64_t within = isTransposed
                       ? toRow(term)
                       : toColumn(term) + term * kElementBytes % swizzle;
  if (&factor == &product.left) {
    int64_t groups = product.sums.layout.getRowWarps() / kGroupWarps,
            rows = kGroupWarps * kWarpRows;
    int64_t groupBytes = isTransposed ? toColumn(rows) : toRow(rows);
    if (groups > 1)
      units = units + b.warpgroup() * (groupBytes / kVectorBytes);
    within += block * groups * groupBytes;
  }
  int64_t leading = isTransposed ? panelBytes / kVectorBytes : 1;
  int64_t stride = model::kSwizzleRows * swizzle / kVectorBytes;
  uint64_t mode = 1 + llvm::Log2_64(model::kWidestSwizzle / swizzle);
  Int low = units +
            (tile.start + toRow(factor.locate(taps) / Array::kSwizzledPitch)) /
                kVectorBytes +
            ((leading << kLeadingShift) + within / kVectorBytes);
  Int bits = b.of(Value(arith::ExtUIOp::create(b, b.getI64Type(), Value(low))));
  return bits | int64_t(mode << kSwizzleShift | stride << kStrideShift);
}

static void issueFromShared(const Product &product, MutableArrayRef<Value> sums,
                            Value lhs, Value rhs, bool accumulates) {
  using NVVM::MMALayout;
  DeviceBuilder &b = product.b;
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(sums.size(), b.getF32Type()));
  Value record = LLVM::PoisonOp::create(b, type);
  for (auto [i, sum] :
       llvm::enumerate(accumulates ? sums : MutableArrayRef<Value>()))
    record = LLVM::InsertValueOp::create(b, record, sum, int64_t(i));
  NVVM::WGMMATypes kind = product.left.element.isF16() ? NVVM::WGMMATypes::f16
                                                       : NVVM::WGMMATypes::bf16;
  llvm::copy(
      b.unpack(NVVM::WgmmaMmaAsyncOp::create(
          b, type, record, lhs, rhs,
          NVVM::MMAShapeAttr::get(b.getContext(), kGroupWarps * kWarpRows,
                                  product.sums.columns, kDepth),
          kind, kind, NVVM::WGMMATypes::f32,
          accumulates ? NVVM::WGMMAScaleOut::one : NVVM::WGMMAScaleOut::zero,
          NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
          product.isTransposed(product.left) ? MMALayout::col : MMALayout::row,
          product.isTransposed(product.right) ? MMALayout::row : MMALayout::col,
          /*satfinite=*/nullptr)),
      sums.begin());
}

/// The nvvm dialect has no op for this form.
static void issueFromRegisters(const Product &product,
                               MutableArrayRef<Value> sums, const Values &lhs,
                               Value rhs, bool accumulates) {
  auto list = [](int64_t first, int64_t count) {
    auto name = [](int64_t i) { return "$" + std::to_string(i); };
    return "{" +
           llvm::join(llvm::map_range(llvm::seq(first, first + count), name),
                      ", ") +
           "}";
  };
  SmallVector<std::string> constraints(sums.size(), "=f");
  Values operands;
  for (auto [i, sum] :
       llvm::enumerate(accumulates ? sums : MutableArrayRef<Value>())) {
    constraints.push_back(std::to_string(i));
    operands.push_back(sum);
  }
  std::string text = llvm::formatv(
      "wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {2}, {3}, ${4}, "
      "{5}, 1, 1, {6};",
      product.sums.columns, product.left.element, list(0, sums.size()),
      list(constraints.size(), lhs.size()), constraints.size() + lhs.size(),
      int(accumulates), int(product.isTransposed(product.right)));
  constraints.append(lhs.size(), "r");
  constraints.push_back("l");
  llvm::copy(product.b.assemble(
                 text, llvm::join(constraints, ","),
                 join({operands, lhs, {rhs}}),
                 SmallVector<Type>(sums.size(), product.b.getF32Type())),
             sums.begin());
}

/// Starts the instructions of the terms from `first` to `end` of one tap.
static void issue(const Product &product, const Point &taps, int64_t first,
                  int64_t end, Values &values, bool accumulates) {
  int64_t blocks = product.sums.ownRows / 2, size = values.size() / blocks;
  bool isDescribed = product.isDescribable(product.left);
  SmallVector<Values> loaded;
  for (int64_t term = first; term < end && !isDescribed; term += kDepth)
    for (int64_t block = 0; block < blocks; ++block)
      loaded.push_back(product.loadLeft(taps, block, term));
  NVVM::WgmmaFenceAlignedOp::create(product.b);
  const Values *next = loaded.begin();
  for (int64_t term = first; term < end; term += kDepth, accumulates = true) {
    Value rhs = describe(product, product.right, taps, 0, term);
    for (int64_t block = 0; block < blocks; ++block) {
      MutableArrayRef<Value> sums =
          MutableArrayRef(values).slice(block * size, size);
      if (isDescribed)
        issueFromShared(product, sums,
                        describe(product, product.left, taps, block, term), rhs,
                        accumulates);
      else
        issueFromRegisters(product, sums, *next++, rhs, accumulates);
    }
  }
}

LogicalResult braid::expandToWgmma(OpBuilder &builder, Operation *ukernel) {
  DeviceBuilder b(ukernel->getLoc(), builder);
  std::optional<Product> found = Product::of(b, ukernel);
  if (!found || !found->fitsTensorCores() ||
      !found->isDescribable(found->right))
    return failure();
  const Product &product = *found;
  const Fragment &sums = product.sums;
  if (sums.layout.getRowWarps() % kGroupWarps ||
      sums.layout.getColumnWarps() > 1 || sums.columns > model::kWidestBox)
    return failure();

  // All instructions can be under way at once, unless they wait for loads.
  if (product.isAsyncForWgmma()) {
    bool isAsync = ukernel->hasAttr(kAsyncName);
    if (!isAsync && product.accumulates)
      sums.pin();
    if (!isAsync && product.left.fragment)
      product.left.fragment->pin();
    Values values = product.start();
    for (int64_t tap = 0; tap < product.countTaps(); ++tap)
      issue(product, product.locateTap(b.small(tap)), 0, product.terms(),
            values, product.accumulates || tap > 0);
    sums.store(values);
    if (!isAsync) {
      NVVM::WgmmaGroupSyncAlignedOp::create(b);
      NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
      sums.pin();
    }
    return success();
  }

  sums.store(product.start());
  product.forEachTap({}, [&](const Point &taps, const Values &) {
    for (int64_t term = 0; term < product.terms(); term += kLoadedTerms) {
      sums.pin();
      Values values = sums.load();
      issue(product, taps, term, std::min(term + kLoadedTerms, product.terms()),
            values, /*accumulates=*/true);
      sums.store(values);
      NVVM::WgmmaGroupSyncAlignedOp::create(b);
      NVVM::WgmmaWaitGroupSyncOp::create(b, 0);
    }
    sums.pin();
    return Values();
  });
  return success();
}
