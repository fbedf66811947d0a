//===- Fetch.cpp - From memory to a shared tile ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fma.h"

#include "braid/Gpu/BoxCopy.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

#include <numeric>

using namespace mlir;
using namespace braid;
using namespace braid::device;

/// cp.async takes no less.
constexpr int64_t kLeastAsyncBytes = 4;
/// Copies are unrolled up to this many, and loads wait together in such groups.
constexpr int64_t kMostUnrolled = 16, kLoadsInFlight = 4;

/// One lane of the warp starts a copy for each panel. In a cluster, each block
/// starts half of them, or of their rows, for both.
static void fetchByEngine(DeviceBuilder &b, FetchOp op, const Array &tile,
                          BoxCopy copy) {
  constexpr int64_t kBothBlocks = 3;
  int64_t swizzle = tile.layout.getSwizzle(), width = swizzle / 2;
  int64_t panels = copy.box[0] / width,
          panelBytes = tile.layout.getRows() * swizzle;
  int64_t rows = llvm::product_of(ArrayRef(copy.box).drop_front());
  size_t outermost = copy.box.size() - 1;
  while (outermost > 0 && copy.box[outermost] == 1)
    --outermost;
  Int start = tile.start;
  Value mask;
  if (op.getMulticast() && !copy.wraps &&
      (panels % 2 == 0 || (outermost > 0 && copy.box[outermost] % 2 == 0 &&
                           rows % (2 * model::kSwizzleRows) == 0))) {
    mask = arith::ConstantIntOp::create(b, b.getI16Type(), kBothBlocks);
    Int rank = b.of(Value(NVVM::ClusterId::create(b, b.getI32Type())));
    size_t dim = panels % 2 == 0 ? 0 : outermost;
    copy.box[dim] /= 2;
    copy.coordinates[dim] =
        copy.coordinates[dim] + rank * (copy.box[dim] * copy.steps[dim]);
    start = start +
            rank * (dim == 0 ? panels / 2 * panelBytes : rows / 2 * swizzle);
  }
  Value map = copy.describe(b, swizzle), isElected = b.elect();
  Type inCluster = LLVM::LLVMPointerType::get(
      b.getContext(), unsigned(NVVM::NVVMMemorySpace::SharedCluster));
  for (int64_t panel = 0; panel < copy.box[0] / width; ++panel) {
    Values coordinates = llvm::to_vector_of<Value>(copy.coordinates);
    coordinates[0] = copy.coordinates[0] + panel * width;
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        b,
        LLVM::AddrSpaceCastOp::create(b, inCluster,
                                      b.shared(start + panel * panelBytes)),
        map, coordinates, b.shared(b.of(Value(op.getBarrier()))),
        /*im2colOffsets=*/ValueRange(), mask,
        /*l2CacheHint=*/Value(), NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false,
        /*group=*/nullptr, isElected);
  }
}

namespace {
/// All threads copy pieces of the tile, with zeros where there are none.
class ThreadFetch {
public:
  ThreadFetch(DeviceBuilder &b, FetchOp op, const Array &source,
              const Array &tile);
  void emit();

private:
  int64_t stepOf(int64_t dim) {
    return op.getSteps().empty() ? 1 : op.getSteps()[dim];
  }
  std::tuple<Value, Value, Int> locate(Int line, Int position);
  void copy(int64_t width);

  DeviceBuilder &b;
  FetchOp op;
  const Array &source, &tile;
  ArrayRef<int64_t> shape, permutation;
  int64_t threads;
  /// The dimension of the tile that pieces run along.
  int64_t along;
  /// Where the tile starts in the source.
  Int corner;
};
} // namespace

ThreadFetch::ThreadFetch(DeviceBuilder &b, FetchOp op, const Array &source,
                         const Array &tile)
    : b(b), op(op), source(source), tile(tile),
      shape(op.getTile().getType().getShape()),
      permutation(op.getPermutation()), threads(countThreads(op)),
      along(shape.size() - 1),
      corner(source.locate(llvm::map_to_vector(
          op.getOffsets(), [&](Value x) { return b.of(x); }))) {
  for (auto [dim, size] : llvm::enumerate(shape))
    if (size > 1 && source.strides[permutation[dim]].is(1))
      along = dim;
}

/// Where a piece goes, where it is, and whether it exists.
std::tuple<Value, Value, Int> ThreadFetch::locate(Int line, Int position) {
  Point counts = tile.sizes;
  counts[along] = b.small(1);
  Point point = delinearize(line, counts);
  point[along] = position;
  Int within = b.wide(0), exists = b.truth(true);
  int64_t constant = 0;
  for (auto [dim, coordinate] : llvm::enumerate(point)) {
    int64_t own = permutation[dim];
    Int stride = source.strides[own] * stepOf(dim);
    auto [varying, fixed] = stride.getConstant()
                                ? coordinate.splitConstant()
                                : std::pair(coordinate, int64_t(0));
    within = within + varying * stride;
    constant += fixed * stride.getConstant().value_or(0);
    if (llvm::is_contained(op.getOverhangs(), dim))
      exists = exists &
               (b.of(op.getOffsets()[own]).narrow() + coordinate * stepOf(dim))
                   .within(source.sizes[own].narrow());
  }
  // What changes least comes first, so that it leaves the loop. Constants come
  // last, where the instruction takes them.
  Value first = b.advance(source.pointAt(b, within), source.element, corner);
  return {tile.pointAt(b, tile.locate(point)),
          b.advance(first, source.element, b.wide(constant)), exists};
}

void ThreadFetch::copy(int64_t width) {
  int64_t bytes = width * getStoredBytes(source.element),
          perLine = shape[along] / width;
  int64_t pieces = llvm::product_of(shape) / width,
          trips = llvm::divideCeil(pieces, threads);
  bool isAsync = source.element == tile.element && bytes >= kLeastAsyncBytes;
  int64_t together = isAsync && trips <= kMostUnrolled
                         ? trips
                         : std::gcd(trips, kLoadsInFlight);
  b.repeat(b.small(0), b.small(trips), together, [&](Int first) {
    SmallVector<std::tuple<Int, Value, Value>> loaded;
    for (int64_t i = 0; i < together; ++i) {
      Int trip = first + i, piece = b.thread() + trip * threads;
      Int isOwn = pieces % threads == 0 ||
                          trip.getConstant().value_or(trips) < trips - 1
                      ? b.truth(true)
                      : piece < pieces;
      auto [to, from, exists] =
          threads % perLine
              ? locate(piece / perLine, piece % perLine * width)
              : locate(b.thread() / perLine + trip * (threads / perLine),
                       b.thread() % perLine * width);
      if (!isAsync) {
        Values value = b.choose(
            exists & isOwn,
            [&, from = from] {
              return b.load(from, source.element, 1, source.isConstant);
            },
            [&]() -> Values {
              return {b.materialize(b.getZeroAttr(source.element))};
            });
        loaded.emplace_back(isOwn, to, b.convert(value[0], tile.element));
        continue;
      }
      Value size =
          exists.is(1) ? Value() : Value(exists.select(b.small(bytes), 0));
      b.when(isOwn, [&, to = to, from = from] {
        NVVM::CpAsyncOp::create(b, to, from, bytes,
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

void ThreadFetch::emit() {
  int64_t own = permutation[along], bytes = getStoredBytes(source.element);
  if (size_t(along) + 1 < shape.size() || stepOf(along) > 1 ||
      !source.strides[own].is(1) || source.element != tile.element)
    return copy(1);

  // A piece must be aligned, and must not straddle the end of a row.
  Point multiples = {corner, b.of(op.getOffsets()[own]), b.small(shape[along]),
                     b.small(tile.layout.getPitch() / bytes)};
  if (llvm::is_contained(op.getOverhangs(), along))
    multiples.push_back(source.sizes[own]);
  for (auto [dim, size] : llvm::enumerate(shape.drop_back()))
    if (size > 1)
      multiples.push_back(source.strides[permutation[dim]] * stepOf(dim));
  int64_t sure = 1, best = 1;
  for (int64_t wider = 2; wider * bytes <= kVectorBytes; wider *= 2) {
    if (llvm::any_of(multiples, [&](Int x) {
          return x.getConstant().value_or(0) % wider;
        }))
      break;
    best = wider;
    if (llvm::all_of(multiples, [&](Int x) { return x.isMultipleOf(wider); }))
      sure = wider;
  }
  if (sure == best)
    return copy(sure);
  // Dynamic sizes are mostly aligned after all.
  Int bits = b.small(0);
  for (Int multiple : multiples)
    bits = multiple.isMultipleOf(best) ? bits : bits | multiple.narrow();
  b.branch(!(bits % best), [&] { copy(best); }, [&] { copy(sure); });
}

LogicalResult device::expandFetch(DeviceBuilder &b, FetchOp op) {
  std::optional<Array> source = Array::of(b, op.getSource()),
                       tile = Array::of(b, op.getTile());
  if (!source || !tile || tile->buffer != op.getTile() || tile->sizes.empty())
    return failure();
  if (!op.getBarrier()) {
    ThreadFetch(b, op, *source, *tile).emit();
    return success();
  }
  std::optional<BoxCopy> copy = BoxCopy::of(b, op);
  if (copy)
    fetchByEngine(b, op, *tile, *copy);
  return success(copy.has_value());
}
