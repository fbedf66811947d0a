//===- Move.cpp - Moves, selections and comparisons -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanewise.h"

namespace braid::emulator {

/// `mov` between a register and a list of its parts.
static Action decodeParts(Decoder &d, Type type, const Operand &whole,
                          const Operand &list, bool packing) {
  Type part{Type::Bits, static_cast<uint8_t>(type.bits / list.items.size())};
  Value all = packing ? d.destination(whole, type) : d.source(whole, type);
  std::vector<Value> parts;
  for (const Operand &item : list.items)
    parts.push_back(packing ? d.source(item, part) : d.destination(item, part));
  return [=](Warp &warp, Mask active) {
    for (int lane : Lanes{active}) {
      uint64_t bits = packing ? 0 : warp.get(all, lane);
      for (size_t i = 0; i < parts.size(); ++i) {
        if (packing)
          bits |= extend(warp.get(parts[i], lane), part) << i * part.bits;
        else
          warp.set(parts[i], lane, bits >> i * part.bits);
      }
      if (packing)
        warp.set(all, lane, bits);
    }
  };
}

template <typename T>
static Action copy(Row to, Row from) {
  return [=](Warp &warp, Mask active) {
    if (to != from)
      storeLanes(warp.row<T>(to), warp.row<T>(from), active);
  };
}

static Action decodeMov(Decoder &d) {
  Type type = d.takeType();
  const Operand &to = d.next(), &from = d.next();
  if (type.kind == Type::Pred)
    return [result = d.predicateResult(to),
            source = d.predicate(from)](Warp &warp, Mask active) {
      warp.setPredicate(result, active, warp.test(source));
    };
  if (to.kind == Operand::List)
    return decodeParts(d, type, from, to, /*packing=*/false);
  if (from.kind == Operand::List)
    return decodeParts(d, type, to, from, /*packing=*/true);
  d.instruction->kind = Instruction::Copy;
  return (type.bits == 64 ? copy<uint64_t>
                          : copy<uint32_t>)(d.destination(to, type).row,
                                            d.source(from, type).row);
}

template <typename T>
static Action decodeSelect(Decoder &d, Type type) {
  Row result = d.destination(type).row;
  Row a = d.source(type).row, b = d.source(type).row;
  return [=, choice = d.predicate()](Warp &warp, Mask active) {
    Mask first = warp.test(choice);
    T values[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      T x = warp.row<T>(a)[lane], y = warp.row<T>(b)[lane];
      values[lane] = first >> lane & 1 ? x : y;
    }
    storeLanes(warp.row<T>(result), values, active);
  };
}

namespace {
/// The lanes where one operand is less than, equal to and greater than another.
struct Order {
  Mask less = 0, equal = 0, greater = 0;
};

/// A comparison as the outcomes that satisfy it.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
} // namespace

template <typename Get>
static Order compare(Row a, Row b, Get get) {
  Order order;
  for (int lane = 0; lane < kLanes; ++lane) {
    auto x = get(a, lane), y = get(b, lane);
    order.less |= Mask{x < y} << lane;
    order.equal |= Mask{x == y} << lane;
    order.greater |= Mask{x > y} << lane;
  }
  return order;
}

template <typename T>
static Order compareAs(const Warp &warp, Row a, Row b) {
  return compare(a, b, [&](Row row, int lane) {
    return static_cast<T>(warp.row<Stored<T>>(row)[lane]);
  });
}

/// Null for what the host has no type for.
static auto getComparer(Type type) -> Order (*)(const Warp &, Row, Row) {
  if (type.isHalf())
    return nullptr;
  if (type.isFloat())
    return type.bits == 32 ? compareAs<float> : compareAs<double>;
  bool isSigned = type.kind == Type::Signed;
  if (type.bits == 16)
    return isSigned ? compareAs<int16_t> : compareAs<uint16_t>;
  if (type.bits == 32)
    return isSigned ? compareAs<int32_t> : compareAs<uint32_t>;
  return isSigned ? compareAs<int64_t> : compareAs<uint64_t>;
}

static Action decodeSetp(Decoder &d) {
  // Each name stands at the index that its outcomes add up to.
  int outcomes = d.takeOneOf({"", "lt", "eq", "le", "gt", "ne", "ge", "num",
                              "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (outcomes < 0)
    outcomes = d.takeOneOf({"", "lo", "", "ls", "hi", "", "hs"});
  if (outcomes < 0)
    d.unsupported();
  int combine = d.takeOneOf({"and", "or", "xor"});
  Type type = d.takeType();
  bool flushing = d.take("ftz");
  double smallest = flushing ? Format::of(type).smallestNormal() : 0;
  std::vector<Row> results;
  for (const Operand &result : d.nextList())
    results.push_back(d.predicateResult(result));
  Row a = d.source(type).row, b = d.source(type).row;
  Predicate with =
      combine < 0 ? Predicate{d.constant(0).row, 0} : d.predicate();
  auto comparer = flushing ? nullptr : getComparer(type);

  return [=](Warp &warp, Mask active) {
    Mask other = warp.test(with);
    // The second result is of the upper halves, or else the first's opposite.
    for (size_t i = 0; i < results.size(); ++i) {
      int shift = type.pair && i ? 16 : 0;
      Order order =
          comparer
              ? comparer(warp, a, b)
              : compare(a, b, [&](Row row, int lane) {
                  return flushBelow(
                      toDouble(warp.row(row)[lane] >> shift, type), smallest);
                });
      Mask unordered = ~(order.less | order.equal | order.greater);
      Mask holds = (outcomes & kLess ? order.less : 0) |
                   (outcomes & kEqual ? order.equal : 0) |
                   (outcomes & kGreater ? order.greater : 0) |
                   (outcomes & kUnordered ? unordered : 0);
      if (i && !type.pair)
        holds = ~holds;
      warp.setPredicate(results[i], active,
                        combine == 0   ? holds & other
                        : combine == 1 ? holds | other
                                       : holds ^ other);
    }
  };
}

static Action decodeCvta(Decoder &d) {
  bool toSpace = d.take("to");
  uint64_t window = getWindow(d.takeSpace());
  if (d.takeType().bits != 64)
    d.unsupported();
  return lanewise<uint64_t, uint64_t>(d, [shift = toSpace ? -window : window](
                                             uint64_t a) { return a + shift; });
}

Action decodeMove(Decoder &d) {
  if (d.name == "mov")
    return decodeMov(d);
  if (d.name == "setp")
    return decodeSetp(d);
  if (d.name == "cvta")
    return decodeCvta(d);
  if (d.name != "selp")
    return {};
  Type type = d.takeType();
  return (type.bits == 64 ? decodeSelect<uint64_t>
                          : decodeSelect<uint32_t>)(d, type);
}

} // namespace braid::emulator
