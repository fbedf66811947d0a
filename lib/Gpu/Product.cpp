//===- Product.cpp - A product of tiles, as matrices ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/Product.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// The side of the blocks that one ldmatrix reads four quarters of.
constexpr int64_t kBlock = 16, kQuarter = 8;

Int Factor::locate(ArrayRef<Int> point) const {
  // A constant comes last, where it becomes the immediate offset of a load.
  Int at = tile->offset;
  int64_t constant = 0;
  for (auto [coordinate, stride] : llvm::zip_equal(point, strides)) {
    auto sum = Value(coordinate).getDefiningOp<arith::AddIOp>();
    std::optional<int64_t> known = coordinate.getConstant();
    if (known) {
      constant += *known * stride;
      continue;
    }
    known = sum ? getConstantIntValue(sum.getRhs()) : std::nullopt;
    constant += known.value_or(0) * stride;
    at = at + (known ? coordinate.rebind(sum.getLhs()) : coordinate) * stride;
  }
  return at + constant;
}

static std::optional<Factor> findFactor(DeviceBuilder &b, Value block,
                                        AffineMap map) {
  Factor factor{getElementTypeOrSelf(block),
                Array::of(b, block),
                Fragment::of(b, block),
                {}};
  auto type = cast<MemRefType>(block.getType());
  if (!type.hasStaticShape() ||
      !(factor.fragment || (factor.tile && factor.tile->isShared())))
    return std::nullopt;
  SmallVector<int64_t> point(map.getNumDims());
  if (llvm::is_contained(type.getShape(), 0) ||
      llvm::any_of(map.compose(point),
                   [](int64_t first) { return first != 0; }))
    return std::nullopt;
  for (int64_t &coordinate : point) {
    coordinate = 1;
    int64_t stride = 0;
    for (auto [dim, step] : llvm::enumerate(map.compose(point)))
      stride +=
          step * (factor.tile
                      ? factor.tile->strides[dim].getConstant().value_or(0)
                      : llvm::product_of(type.getShape().drop_front(dim + 1)));
    factor.strides.push_back(stride);
    coordinate = 0;
  }
  return factor;
}

/// Whether the rows of `factor` are those of the sums, `pitch` elements apart.
static bool hasRowsOfSums(const Product &product, const Factor &factor,
                          int64_t pitch) {
  for (unsigned loop = product.columnLoop(); loop-- > 0;
       pitch *= product.extents[loop])
    if (product.extents[loop] > 1 && factor.strideOf(loop) != pitch)
      return false;
  return true;
}

std::optional<Product> Product::of(DeviceBuilder &b, Operation *op) {
  auto gemm = dyn_cast<GemmOp>(op);
  if (!gemm || gemm.getScale() || !gemm.getEpilogue().empty())
    return std::nullopt;
  SmallVector<AffineMap> maps(
      gemm.getIndexingMaps().getAsValueRange<AffineMapAttr>());
  std::optional<Fragment> sums = Fragment::of(b, gemm.getOut());
  std::optional<Factor> left = findFactor(b, gemm.getLhs(), maps[0]),
                        right = findFactor(b, gemm.getRhs(), maps[1]);
  if (!sums || !sums->isMatrix() || !left || !right ||
      cast<MemRefType>(gemm.getOut().getType()).getShape() != sums->shape ||
      maps[2] != AffineMap::getMultiDimIdentityMap(maps[2].getNumDims(),
                                                   b.getContext())
                     .getSliceMap(0, sums->shape.size()))
    return std::nullopt;

  Product product{b,
                  *sums,
                  *left,
                  *right,
                  gemm.getAccumulate(),
                  SmallVector<int64_t>(maps[2].getNumDims()),
                  std::nullopt};
  for (auto [block, map] : llvm::zip(op->getOperands(), maps))
    for (auto [expr, size] : llvm::zip(
             map.getResults(), cast<MemRefType>(block.getType()).getShape()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        product.extents[loop.getPosition()] = size;
  for (unsigned loop = sums->shape.size(); loop < product.extents.size();
       ++loop) {
    AffineExpr own = b.getAffineDimExpr(loop);
    if (llvm::is_contained(maps[0].getResults(), own) &&
        llvm::is_contained(maps[1].getResults(), own) &&
        (!product.depth || left->strideOf(loop) == 1 ||
         right->strideOf(loop) == 1 ||
         (product.extents[loop] % kBlock == 0 && product.terms() % kBlock)) &&
        (!product.depth || product.extents[loop] > 1))
      product.depth = loop;
  }
  unsigned columns = product.columnLoop();
  if (product.left.strideOf(columns))
    std::swap(product.left, product.right);
  if (product.left.strideOf(columns) || !product.right.tile)
    return std::nullopt;
  for (unsigned loop = 0; loop < columns; ++loop)
    if (product.extents[loop] > 1 && product.right.strideOf(loop))
      return std::nullopt;
  if (const std::optional<Fragment> &own = product.left.fragment)
    if (!own->isMatrix() || own->rows != sums->rows ||
        own->layout != sums->layout || own->layout.getColumnWarps() > 1 ||
        own->columns != product.terms() ||
        !hasRowsOfSums(product, product.left, own->columns))
      return std::nullopt;
  return product;
}

Values Product::start() const {
  return accumulates ? sums.load()
                     : Values(sums.size(), b.real(sums.element, 0));
}

Point Product::locate(const Point &taps, int64_t block, Int row, Int column,
                      Int term) const {
  Point point = taps;
  llvm::copy(sums.locateRow(block, row), point.begin());
  point[columnLoop()] = column;
  if (depth)
    point[*depth] = term;
  return point;
}

int64_t Product::countTaps() const {
  return llvm::product_of(ArrayRef(extents).drop_front(sums.shape.size())) /
         terms();
}

Point Product::locateTap(Int number) const {
  Point counts;
  for (auto [loop, extent] : llvm::enumerate(extents))
    counts.push_back(
        b.small(loop < sums.shape.size() || loop == depth ? 1 : extent));
  return delinearize(number, counts);
}

Values
Product::forEachTap(Values values,
                    function_ref<Values(const Point &, Values)> body) const {
  return b.iterate(b.small(0), b.small(countTaps()), 1, values,
                   [&](Int tap, Values partial) {
                     return body(locateTap(tap), std::move(partial));
                   });
}

bool Product::fitsTensorCores() const {
  if (!depth || terms() % kBlock || left.element != right.element ||
      !isa<Float16Type, BFloat16Type>(left.element) || !sums.element.isF32())
    return false;
  return llvm::all_of(std::array{&left, &right}, [&](const Factor *factor) {
    if (!factor->tile)
      return true;
    // The rows of a transposed left factor must be all of one loop's.
    for (auto [loop, stride] : llvm::enumerate(factor->strides)) {
      bool runs = !isTransposed(*factor) ? loop == *depth
                  : factor == &right
                      ? loop == columnLoop()
                      : loop < columnLoop() && extents[loop] == sums.rows &&
                            sums.rows % kBlock == 0;
      if (extents[loop] > 1 && (runs ? stride != 1 : stride % kQuarter))
        return false;
    }
    return factor->tile->offset.isMultipleOf(kQuarter) &&
           (!isTransposed(*factor) || factor == &right || sums.rows > 1);
  });
}

bool Product::isDescribable(const Factor &factor) const {
  if (!factor.tile || !factor.tile->layout.getSwizzle() ||
      !factor.tile->offset.is(0))
    return false;
  constexpr int64_t kPitch = Array::kSwizzledPitch;
  // A tap must not move the swizzle.
  for (unsigned loop = sums.shape.size(); loop < extents.size(); ++loop)
    if (loop != *depth && extents[loop] > 1 &&
        factor.strideOf(loop) % (model::kSwizzleRows * kPitch))
      return false;
  if (isTransposed(factor))
    return factor.strideOf(*depth) == kPitch &&
           (&factor == &right ||
            sums.rows % (kBlock * sums.layout.getRowWarps()) == 0);
  if (&factor == &right)
    return factor.strideOf(columnLoop()) == kPitch;
  int64_t last = sums.ownRows / 2 * kBlock * sums.layout.getRowWarps();
  for (unsigned loop = sums.shape.size(); loop < extents.size(); ++loop)
    last += (extents[loop] - 1) * (factor.strideOf(loop) / kPitch);
  return hasRowsOfSums(*this, factor, kPitch) &&
         last <= factor.tile->layout.getRows();
}

/// Each lane points at a line of one of the four quarters.
static Values loadBlock(const Product &product, const Factor &factor,
                        const Point &point) {
  DeviceBuilder &b = product.b;
  Type type = LLVM::LLVMStructType::getLiteral(
      b.getContext(), SmallVector<Type>(4, b.getI32Type()));
  return b.unpack(NVVM::LdMatrixOp::create(
      b, type, factor.tile->pointAt(b, factor.locate(point)), 4,
      product.isTransposed(factor) ? NVVM::MMALayout::col
                                   : NVVM::MMALayout::row,
      NVVM::LdStMatrixShapeAttr::get(b.getContext(), kQuarter, kQuarter),
      NVVM::LdStMatrixEltType::B16));
}

/// The quarters go down, and then across.
Values Product::loadLeft(const Point &taps, int64_t block, int64_t term) const {
  if (left.fragment)
    return left.fragment->loadWords((block * terms() + term) / 4, 4);
  Int line = b.lane() % kQuarter, row = b.lane() / kQuarter % 2 * kQuarter,
      within = b.lane() / kBlock * kQuarter;
  Int &lined = isTransposed(left) ? within : row;
  lined = lined + line;
  Int first =
      sums.firstRow(0) + row + block * kBlock * sums.layout.getRowWarps();
  // A transposed line is eight rows, so padding repeats whole blocks.
  if (isTransposed(left) && !sums.hasRow(block, first).is(1))
    first = first % sums.rows;
  return loadBlock(*this, left,
                   locate(taps, block, first, b.small(0), within + term));
}

/// The quarters go across, and then down.
Values Product::loadRight(const Point &taps, int64_t column,
                          int64_t term) const {
  Int line = b.lane() % kQuarter, within = b.lane() / kQuarter % 2 * kQuarter,
      own = b.lane() / kBlock * kQuarter;
  Int &lined = isTransposed(right) ? within : own;
  lined = lined + line;
  return loadBlock(*this, right,
                   locate(taps, 0, b.small(0),
                          sums.firstColumn() + own + column, within + term));
}
