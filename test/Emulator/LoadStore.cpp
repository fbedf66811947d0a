//===- LoadStore.cpp - Loads, stores and atomics --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

namespace braid::emulator {

Space Block::resolve(Space space, uint64_t &address) {
  if (space != Space::Generic)
    return space;
  for (Space inner : {Space::Cluster, Space::Local, Space::Param}) {
    if (address - getWindow(inner) <= UINT32_MAX) {
      address -= getWindow(inner);
      return inner;
    }
  }
  return Space::Global;
}

static void checkAligned(uint64_t address, unsigned bytes) {
  if (address & (bytes - 1))
    fail("misaligned: ", bytes, " bytes at an address that is ",
         address % bytes, " past a multiple of that");
}

static void checkWithin(uint64_t address, unsigned bytes, uint64_t size,
                        const char *space) {
  if (address >= size || bytes > size - address)
    fail("out of bounds: ", bytes, " bytes at offset ",
         static_cast<int64_t>(address), " of ", size, " bytes of ", space);
}

/// In global or local memory.
static uint8_t *locate(const Warp &warp, int lane, Space space,
                       uint64_t address, unsigned bytes) {
  Block &block = *warp.block;
  checkAligned(address, bytes);
  if (space == Space::Global) {
    warp.requireEarlierKernels("uses global memory");
    return block.global.at(address, bytes);
  }
  size_t size = block.launch.kernel->localBytes;
  checkWithin(address, bytes, size, "local memory");
  return &block.local[(warp.index * kLanes + lane) * size + address];
}

const uint8_t *Block::read(const Warp &warp, int lane, Space space,
                           uint64_t address, unsigned bytes, bool atomic) {
  space = resolve(space, address);
  if (isShared(space))
    return visit(warp, space, address)
        .read(address, bytes, warp.access(atomic));
  if (space != Space::Param)
    return locate(warp, lane, space, address, bytes);
  checkAligned(address, bytes);
  checkWithin(address, bytes, launch.parameters.size(), "parameters");
  return &launch.parameters[address];
}

uint8_t *Block::write(const Warp &warp, int lane, Space space, uint64_t address,
                      unsigned bytes, bool atomic) {
  progressed = true;
  space = resolve(space, address);
  if (isShared(space))
    return visit(warp, space, address)
        .write(address, bytes, warp.access(atomic));
  if (space == Space::Param)
    fail("writes to a kernel's parameter");
  return locate(warp, lane, space, address, bytes);
}

static std::vector<Value> decodeValues(Decoder &d, Type type, bool written) {
  std::vector<Value> values;
  for (const Operand &item : d.nextList())
    values.push_back(written ? d.destination(item, type, /*loose=*/true)
                             : d.source(item, type, /*loose=*/true));
  if (values.size() != size_t{1} << (d.takeOneOf({"v2", "v4"}) + 1) ||
      values.size() * type.bytes() > 16)
    d.unsupported();
  return values;
}

/// `T` is an element, signed if loading extends its sign.
template <typename T>
static Action decodeAccess(Decoder &d, Type type) {
  Space space = d.takeSpace();
  bool ordered = d.takeOrdering();
  d.takeCacheHints();
  if (d.name == "st") {
    Address address = d.address();
    return [=, values = decodeValues(d, type, /*written=*/false)](Warp &warp,
                                                                  Mask active) {
      for (int lane : Lanes{active}) {
        auto *to = reinterpret_cast<T *>(
            warp.block->write(warp, lane, space, address.of(warp, lane),
                              values.size() * sizeof(T), ordered));
        for (Value value : values)
          *to++ = static_cast<T>(warp.get(value, lane));
      }
    };
  }
  d.take("nc");
  std::vector<Value> values = decodeValues(d, type, /*written=*/true);
  return [=, address = d.address()](Warp &warp, Mask active) {
    for (int lane : Lanes{active}) {
      auto *from = reinterpret_cast<const T *>(
          warp.block->read(warp, lane, space, address.of(warp, lane),
                           values.size() * sizeof(T), ordered));
      for (Value value : values)
        warp.set(value, lane, *from++);
    }
    // It may be polling.
    return ordered ? Step::Yield : Step::Next;
  };
}

namespace {
enum class Atomic : uint8_t {
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Exch,
  Cas,
  Inc,
  Dec
};
} // namespace

static uint64_t addFloats(uint64_t a, uint64_t b, Type type) {
  if (type.pair) {
    Type half{type.kind, 16};
    return addFloats(a >> 16, b >> 16, half) << 16 | addFloats(a, b, half);
  }
  double sum = toDouble(a, type) + toDouble(b, type);
  return type.bits == 64 ? bitCast<uint64_t>(sum)
                         : Format::of(type).encode(sum);
}

static uint64_t update(Atomic op, Type type, uint64_t old, uint64_t b,
                       uint64_t c) {
  bool less = type.kind == Type::Signed
                  ? static_cast<int64_t>(old) < static_cast<int64_t>(b)
                  : old < b;
  switch (op) {
  case Atomic::Add:
    return type.isFloat() ? addFloats(old, b, type) : old + b;
  case Atomic::Min:
    return less ? old : b;
  case Atomic::Max:
    return less ? b : old;
  case Atomic::And:
    return old & b;
  case Atomic::Or:
    return old | b;
  case Atomic::Xor:
    return old ^ b;
  case Atomic::Exch:
    return b;
  case Atomic::Cas:
    return old == b ? c : old;
  case Atomic::Inc:
    return less ? old + 1 : 0;
  case Atomic::Dec:
    return old == 0 || old > b ? b : old - 1;
  }
  return old;
}

static Action decodeAtomic(Decoder &d) {
  Space space = d.takeSpace();
  d.takeOrdering();
  d.takeCacheHints();
  d.take("noftz");
  int index = d.takeOneOf(
      {"add", "min", "max", "and", "or", "xor", "exch", "cas", "inc", "dec"});
  auto op = static_cast<Atomic>(index);
  Type type = d.takeType();
  if (index < 0 || (type.isFloat() && op != Atomic::Add))
    d.unsupported();
  Value result = d.name == "atom" ? d.destination(type) : Value{kSink, false};
  Address address = d.address();
  Value b = d.source(type), c = op == Atomic::Cas ? d.source(type) : b;
  return [=](Warp &warp, Mask active) {
    Block &block = *warp.block;
    bool progressed = block.progressed;
    for (int lane : Lanes{active}) {
      uint8_t *at = block.write(warp, lane, space, address.of(warp, lane),
                                type.bytes(), /*atomic=*/true);
      uint64_t old = 0;
      memcpy(&old, at, type.bytes());
      uint64_t value =
          update(op, type, extend(old, type), extend(warp.get(b, lane), type),
                 warp.get(c, lane));
      progressed |= memcmp(at, &value, type.bytes()) != 0;
      memcpy(at, &value, type.bytes());
      warp.set(result, lane, old);
    }
    block.progressed = progressed;
    return Step::Yield;
  };
}

Action decodeLoadStore(Decoder &d) {
  if (d.name == "atom" || d.name == "red")
    return decodeAtomic(d);
  if (d.name == "prefetch") {
    d.takeSpace();
    d.takeCacheHints();
    d.takeOneOf({"L1", "L2", "tensormap"});
    d.address();
    return [](Warp &, Mask) {};
  }
  if (d.name == "createpolicy") {
    d.take("fractional");
    d.takeCacheHints();
    d.destination(d.takeType());
    if (d.hasOperand())
      d.source(kB32);
    return [](Warp &, Mask) {};
  }
  if (d.name != "ld" && d.name != "ldu" && d.name != "st")
    return {};
  Type type = d.takeType();
  bool isSigned = type.kind == Type::Signed;
  switch (type.bits) {
  case 8:
    return (isSigned ? decodeAccess<int8_t> : decodeAccess<uint8_t>)(d, type);
  case 16:
    return (isSigned ? decodeAccess<int16_t> : decodeAccess<uint16_t>)(d, type);
  case 32:
    return (isSigned ? decodeAccess<int32_t> : decodeAccess<uint32_t>)(d, type);
  default:
    return decodeAccess<uint64_t>(d, type);
  }
}

} // namespace braid::emulator
