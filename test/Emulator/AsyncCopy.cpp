//===- AsyncCopy.cpp - cp.async and its bulk forms ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"
#include "TensorMap.h"

namespace braid::emulator {

constexpr unsigned kChunk = 16;

//===----------------------------------------------------------------------===//
// Copies by each thread
//===----------------------------------------------------------------------===//

static Action decodeThreadCopy(Decoder &d) {
  bool bypassesL1 = d.take("cg");
  d.takeCacheHints();
  if (d.takeSpace() != Space::Shared || d.takeSpace() != Space::Global)
    d.unsupported();
  Address to = d.address(), from = d.address();
  int64_t bytes = d.immediate();
  if (bytes != 16 && (bypassesL1 || (bytes != 4 && bytes != 8)))
    fail("this cp.async cannot copy ", bytes, " bytes");
  Value size = d.constant(bytes);
  Predicate ignored{d.constant(0).row, 0};
  if (d.hasOperand()) {
    if (d.getRegisterType(d.peek()).value_or(kB32).kind == Type::Pred)
      ignored = d.predicate();
    else
      size = d.source(kB32);
  }
  return [=](Warp &warp, Mask active) {
    Block &block = *warp.block;
    Access access = warp.access();
    access.time = kInFlight;
    warp.requireEarlierKernels("copies");
    for (int lane : Lanes{active}) {
      uint64_t target = to.of(warp, lane), source = from.of(warp, lane);
      int64_t given = warp.test(ignored) >> lane & 1 ? 0 : warp.get(size, lane);
      if (given > bytes)
        fail("the source size is ", given, " in a copy of ", bytes, " bytes");
      if (source % bytes)
        fail("misaligned: the source of a cp.async of ", bytes, " bytes is ",
             source % bytes, " past a multiple of that");
      uint8_t *data = block.shared.write(target, bytes, access);
      memset(data, 0, bytes);
      if (given)
        memcpy(data, block.global.at(source, given), given);
      warp.copies.push_back({static_cast<uint32_t>(target),
                             warp.copyGroups[lane], static_cast<uint8_t>(bytes),
                             static_cast<uint8_t>(lane)});
    }
  };
}

/// Hands the copies that `isDone` picks over to `agent`.
template <typename F>
static void landCopies(Warp &warp, int agent, uint32_t time, F isDone) {
  auto land = [&](const PendingCopy &copy) {
    if (!isDone(copy))
      return false;
    warp.block->shared.land(copy.address, copy.bytes, agent, time);
    return true;
  };
  warp.copies.erase(
      std::remove_if(warp.copies.begin(), warp.copies.end(), land),
      warp.copies.end());
}

static Action decodeThreadCopyWait(Decoder &d, bool all) {
  return [=, allowed = all ? 0 : d.immediate()](Warp &warp, Mask active) {
    landCopies(warp, warp.agent, warp.clock[warp.agent], [&](PendingCopy copy) {
      return (active >> copy.lane & 1) &&
             (all || copy.group + allowed < warp.copyGroups[copy.lane]);
    });
  };
}

static Action decodeThreadCopyArrive(Decoder &d) {
  bool counted = d.take("noinc");
  Space space = d.takeSpace();
  if (!d.take("arrive") || !d.take("b64"))
    d.unsupported();
  return [=, address = d.address()](Warp &warp, Mask active) {
    warp.block->progressed = true;
    for (int lane : Lanes{active}) {
      Mbarrier &barrier =
          warp.block->getMbarrier(warp, space, address.of(warp, lane));
      landCopies(warp, barrier.agent, barrier.now(),
                 [&](PendingCopy copy) { return copy.lane == lane; });
      if (counted)
        barrier.arrive(1);
    }
  };
}

//===----------------------------------------------------------------------===//
// Bulk copies
//===----------------------------------------------------------------------===//

namespace {
/// Moves chunks between global and shared memory for one bulk copy.
struct Mover {
  /// Whose shared memory it uses.
  Block &block;
  Access access;
  bool loading;
  int64_t moved = 0;

  /// Only the bytes from `begin` to `end` of the chunk exist at `global`.
  void move(uint64_t shared, uint64_t global, int64_t begin, int64_t end) {
    moved += kChunk;
    size_t bytes = std::max<int64_t>(end - begin, 0);
    uint8_t *outer = bytes ? block.global.at(global + begin, bytes) : nullptr;
    if (loading) {
      uint8_t *inner = block.shared.write(shared, kChunk, access);
      memset(inner, 0, kChunk);
      if (bytes)
        memcpy(inner + begin, outer, bytes);
    } else if (const uint8_t *inner = block.shared.read(shared, kChunk, access);
               bytes) {
      memcpy(outer, inner + begin, bytes);
    }
  }
};
} // namespace

static TensorMap readTensorMap(Warp &warp, int lane, uint64_t address) {
  if (address % TensorMap::kAlignment)
    fail("misaligned: a tensor map must be aligned to 64 bytes");
  uint64_t inner = address;
  Space space = Block::resolve(Space::Generic, inner);
  if (space != Space::Param && space != Space::Global)
    fail("a tensor map must be a grid constant or in global memory");
  uint8_t bytes[TensorMap::kBytes];
  for (unsigned i = 0; i < sizeof(bytes); i += kChunk)
    memcpy(bytes + i, warp.block->read(warp, lane, space, inner + i, kChunk),
           kChunk);
  TensorMap map;
  memcpy(&map, bytes, sizeof(map));
  if (map.magic != TensorMap::kMagic)
    fail("the tensor map was not made by cuTensorMapEncodeTiled");
  // The copy engine is reported to fault on it, whatever the box.
  if (!warp.block->global.contains(map.base))
    fail("out of bounds: the base of the tensor map is in no allocation");
  __uint128_t span = __uint128_t{map.sizes[0]} * map.elementBytes;
  for (int i = 1; i < map.rank; ++i)
    span += __uint128_t{map.sizes[i] - 1} * map.strides[i];
  // A longer one is taken to wrap around at 2^64 on purpose.
  constexpr uint64_t kLongestSpan = uint64_t{1} << 40;
  if (map.exact && span <= kLongestSpan &&
      !warp.block->global.contains(map.base, span))
    fail("out of bounds: the tensor map spans ", static_cast<uint64_t>(span),
         " bytes, which pass the end of its allocation");
  return map;
}

static void moveBox(Mover &mover, const TensorMap &map, const int32_t *corner,
                    uint64_t shared) {
  int64_t rowBytes = int64_t{map.box[0]} * map.elementBytes;
  int64_t first = int64_t{corner[0]} * map.elementBytes;
  int64_t limit = map.sizes[0] * map.elementBytes;
  if (shared % 128)
    fail("misaligned: a box in shared memory must be aligned to 128 bytes");
  if (first % kChunk)
    fail("misaligned: a box must start a multiple of 16 bytes into its row, "
         "not ",
         first);
  if (map.swizzleBytes != kChunk && rowBytes != map.swizzleBytes)
    fail("a box that is narrower than its swizzle is not emulated");
  if (!mover.loading && *std::min_element(corner, corner + map.rank) < 0)
    fail("a box that is stored cannot start below zero");

  int64_t counts[TensorMap::kMaxRank], rows = 1;
  for (int i = 1; i < map.rank; ++i)
    rows *= counts[i] = (map.box[i] + map.steps[i] - 1) / map.steps[i];
  for (int64_t row = 0; row < rows; ++row) {
    uint64_t start = map.base;
    bool inside = true;
    for (int64_t i = 1, rest = row; i < map.rank; rest /= counts[i++]) {
      uint64_t index = corner[i] + rest % counts[i] * map.steps[i];
      inside &= index < map.sizes[i];
      start += index * map.strides[i];
    }
    if (inside && first < limit && first + rowBytes > 0 &&
        !DeviceMemory::shareSlot(map.base, start + std::max<int64_t>(first, 0)))
      fail("out of bounds: a row of the box is outside the allocation of the "
           "tensor map's base");
    for (int64_t at = first; at < first + rowBytes;
         at += kChunk, shared += kChunk)
      mover.move(swizzle(shared, map.swizzleBytes), start + at,
                 std::max<int64_t>(-at, 0),
                 inside ? std::min<int64_t>(limit - at, kChunk) : 0);
  }
}

namespace {
struct BulkCopy {
  bool loading;
  Space space;
  Address shared, global, signal;
  /// Empty for a copy of `size` bytes with no tensor map.
  std::vector<Value> coordinates;
  Value size;
  /// A bit for each rank that a multicast reaches.
  std::optional<Value> receivers;

  void operator()(Warp &warp, Mask active) const;

private:
  void move(Warp &warp, int lane, Mover &mover, uint64_t inner) const;
  void load(Warp &warp, int lane, uint64_t inner, uint64_t signalled) const;
  void multicast(Warp &warp, int lane) const;
  void store(Warp &warp, int lane) const;
};
} // namespace

void BulkCopy::move(Warp &warp, int lane, Mover &mover, uint64_t inner) const {
  uint64_t outer = global.of(warp, lane);
  if (coordinates.empty()) {
    uint64_t bytes = warp.get(size, lane);
    if ((outer | bytes) % kChunk)
      fail("misaligned: a bulk copy moves aligned multiples of 16 bytes");
    for (uint64_t at = 0; at < bytes; at += kChunk)
      mover.move(inner + at, outer + at, 0, kChunk);
    return;
  }
  TensorMap map = readTensorMap(warp, lane, outer);
  if (map.rank != coordinates.size())
    fail("the tensor map has ", +map.rank, " dimensions, not ",
         coordinates.size());
  int32_t corner[TensorMap::kMaxRank];
  for (int i = 0; i < map.rank; ++i)
    corner[i] = static_cast<int32_t>(warp.get(coordinates[i], lane));
  moveBox(mover, map, corner, inner);
}

void BulkCopy::load(Warp &warp, int lane, uint64_t inner,
                    uint64_t signalled) const {
  Block &owner = warp.block->getOwner(space, inner);
  if (&owner != &warp.block->getOwner(space, signalled))
    fail("a copy must signal an mbarrier in the block that it writes to");
  Mbarrier &barrier = owner.getMbarrier(warp, space, signalled);
  int line = warp.instruction->line;
  Mover mover{
      owner,
      {warp.clock, warp.block->rank, barrier.agent, barrier.now(), line},
      /*loading=*/true};
  move(warp, lane, mover, inner);
  if (&owner != warp.block && warp.clock[barrier.agent] < barrier.phases)
    fail("race: the copy may count towards phase ", barrier.phases - 1,
         " of the other block's mbarrier, whose end nothing orders before it");
  barrier.lastCopy = barrier.now();
  barrier.lastCopyLine = line;
  barrier.addBytes(-mover.moved);
}

void BulkCopy::multicast(Warp &warp, int lane) const {
  Mask ranks = static_cast<uint16_t>(warp.get(*receivers, lane));
  size_t blocks = warp.block->cluster.blocks.size();
  if (!ranks || ranks >> blocks)
    fail("the mask of a multicast is ", ranks, " in a cluster of ", blocks);
  for (int rank : Lanes{ranks})
    load(warp, lane, mapToRank(shared.of(warp, lane), rank),
         mapToRank(signal.of(warp, lane), rank));
}

void BulkCopy::store(Warp &warp, int lane) const {
  warp.stores.push_back({++warp.numStores, warp.storeGroups[lane], lane});
  Mover mover{*warp.block,
              {warp.clock, warp.block->rank, warp.getStoreAgent(),
               warp.numStores, warp.instruction->line},
              /*loading=*/false};
  move(warp, lane, mover, shared.of(warp, lane));
}

void BulkCopy::operator()(Warp &warp, Mask active) const {
  warp.block->progressed = true;
  warp.requireEarlierKernels("copies");
  for (int lane : Lanes{active}) {
    if (receivers)
      multicast(warp, lane);
    else if (loading)
      load(warp, lane, shared.of(warp, lane), signal.of(warp, lane));
    else
      store(warp, lane);
  }
}

static Action decodeBulkCopy(Decoder &d) {
  size_t rank =
      d.take("tensor") ? d.takeOneOf({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  d.take("tile");
  d.takeCacheHints();
  BulkCopy copy{};
  copy.space = d.takeSpace();
  bool loading = copy.loading = isShared(copy.space);
  if (d.takeSpace() != (loading ? Space::Global : Space::Shared) ||
      !d.take(loading ? "mbarrier::complete_tx::bytes" : "bulk_group"))
    d.unsupported();
  const Operand &to = d.next(), &from = d.next(), &far = loading ? from : to;
  copy.shared = d.address(loading ? to : from);
  copy.global = d.address(far);
  if (far.items.size() > 1)
    for (const Operand &item : far.items[1].items)
      copy.coordinates.push_back(d.source(item, kB32));
  if (copy.coordinates.size() != rank)
    d.unsupported();
  if (!rank)
    copy.size = d.source(kB32);
  if (loading)
    copy.signal = d.address();
  if (copy.space == Space::Cluster && d.take("multicast::cluster"))
    copy.receivers = d.source({Type::Bits, 16});
  return copy;
}

/// Each thread has groups of its own, and waits only for those.
static Action decodeBulk(Decoder &d) {
  d.require(90);
  if (d.take("commit_group"))
    return [](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        ++warp.storeGroups[lane];
    };
  if (!d.take("wait_group"))
    return decodeBulkCopy(d);
  d.take("read");
  return [allowed = d.immediate()](Warp &warp, Mask active) {
    auto isDone = [&](PendingStore store) {
      return (active >> store.lane & 1) &&
             store.group + allowed < warp.storeGroups[store.lane];
    };
    std::vector<PendingStore> &stores = warp.stores;
    stores.erase(std::remove_if(stores.begin(), stores.end(), isDone),
                 stores.end());
    warp.clock[warp.getStoreAgent()] =
        stores.empty() ? warp.numStores : stores.front().time - 1;
  };
}

Action decodeAsyncCopy(Decoder &d) {
  if (d.name != "cp" || !d.take("async"))
    return {};
  if (d.take("bulk"))
    return decodeBulk(d);
  if (d.take("mbarrier"))
    return decodeThreadCopyArrive(d);
  if (d.take("commit_group"))
    return [](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        ++warp.copyGroups[lane];
    };
  if (int wait = d.takeOneOf({"wait_group", "wait_all"}); wait >= 0)
    return decodeThreadCopyWait(d, /*all=*/wait == 1);
  return decodeThreadCopy(d);
}

} // namespace braid::emulator
