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
    landCopies(warp, warp.index, warp.clock[warp.index], [&](PendingCopy copy) {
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
    for (int64_t at = first; at < first + rowBytes;
         at += kChunk, shared += kChunk)
      mover.move(swizzle(shared, map.swizzleBytes), start + at,
                 std::max<int64_t>(-at, 0),
                 inside ? std::min<int64_t>(limit - at, kChunk) : 0);
  }
}

static Action decodeBulkCopy(Decoder &d) {
  int rank =
      d.take("tensor") ? d.takeOneOf({"1d", "2d", "3d", "4d", "5d"}) + 1 : 0;
  d.take("tile");
  d.takeCacheHints();
  bool loading = d.takeSpace() == Space::Shared;
  if (d.takeSpace() != (loading ? Space::Global : Space::Shared) ||
      !d.take(loading ? "mbarrier::complete_tx::bytes" : "bulk_group"))
    d.unsupported();
  const Operand &to = d.next(), &from = d.next(), &far = loading ? from : to;
  Address shared = d.address(loading ? to : from), global = d.address(far);
  std::vector<Value> coordinates;
  if (far.items.size() > 1)
    for (const Operand &item : far.items[1].items)
      coordinates.push_back(d.source(item, kB32));
  if (coordinates.size() != static_cast<size_t>(rank))
    d.unsupported();
  Value size = rank ? Value{} : d.source(kB32);
  Address signal = loading ? d.address() : Address{};

  return [=](Warp &warp, Mask active) {
    Block &block = *warp.block;
    block.progressed = true;
    warp.requireEarlierKernels("copies");
    int line = warp.instruction->line;
    for (int lane : Lanes{active}) {
      Mbarrier *barrier = nullptr;
      Mover mover{
          block,
          {warp.clock, kStoreAgents + warp.index, warp.storeGroups + 1, line},
          loading};
      if (loading) {
        barrier =
            &block.getMbarrier(warp, Space::Shared, signal.of(warp, lane));
        mover.access.agent = barrier->agent;
        mover.access.time = barrier->lastCopy = barrier->now();
        barrier->lastCopyLine = line;
      } else {
        warp.lastStoreGroup = mover.access.time;
      }

      uint64_t inner = shared.of(warp, lane), outer = global.of(warp, lane);
      if (rank) {
        TensorMap map = readTensorMap(warp, lane, outer);
        if (map.rank != rank)
          fail("the tensor map has ", +map.rank, " dimensions, not ", rank);
        int32_t corner[TensorMap::kMaxRank];
        for (int i = 0; i < rank; ++i)
          corner[i] = static_cast<int32_t>(warp.get(coordinates[i], lane));
        moveBox(mover, map, corner, inner);
      } else {
        uint64_t bytes = warp.get(size, lane);
        if ((outer | bytes) % kChunk)
          fail("misaligned: a bulk copy moves aligned multiples of 16 bytes");
        for (uint64_t at = 0; at < bytes; at += kChunk)
          mover.move(inner + at, outer + at, 0, kChunk);
      }
      if (barrier)
        barrier->addBytes(-mover.moved);
    }
  };
}

static Action decodeBulk(Decoder &d) {
  d.require(90);
  if (d.take("commit_group"))
    return [](Warp &warp, Mask) { ++warp.storeGroups; };
  if (!d.take("wait_group"))
    return decodeBulkCopy(d);
  d.take("read");
  return [allowed = d.immediate()](Warp &warp, Mask) {
    uint32_t &done = warp.clock[kStoreAgents + warp.index];
    done = std::max<int64_t>(done, warp.storeGroups - allowed);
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
