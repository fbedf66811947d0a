//===- Sync.cpp - Barriers, fences and exchanges between lanes ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Lanewise.h"

namespace braid::emulator {

//===----------------------------------------------------------------------===//
// Between lanes
//===----------------------------------------------------------------------===//

static Action decodeShuffle(Decoder &d) {
  enum Mode : int8_t { kUp, kDown, kButterfly, kIndex };
  int mode = d.takeOneOf({"up", "down", "bfly", "idx"});
  if (mode < 0 || !d.take("sync") || !d.take("b32"))
    d.unsupported();
  std::vector<Operand> results = d.nextList();
  Row result = d.destination(results[0], kB32).row;
  Row valid = results.size() > 1 ? d.predicateResult(results[1]) : Row{kSink};
  Row a = d.source(kB32).row, b = d.source(kB32).row, c = d.source(kB32).row;
  return [=, members = d.convergeOnMask()](Warp &warp, Mask active) {
    uint32_t values[kLanes];
    Mask inRange = 0;
    for (int lane : Lanes{active}) {
      int by = warp.row(b)[lane] & 31, segment = warp.row(c)[lane] >> 8 & 31;
      int bound = (lane & segment) | (warp.row(c)[lane] & 31 & ~segment);
      int from = mode == kUp          ? lane - by
                 : mode == kDown      ? lane + by
                 : mode == kButterfly ? lane ^ by
                                      : (lane & segment) | (by & ~segment);
      bool inside = mode == kUp ? from >= bound : from <= bound;
      from = inside ? from : lane;
      inRange |= Mask{inside} << lane;
      bool present = (active & warp.row(members)[lane]) >> from & 1;
      values[lane] = present ? warp.row(a)[from] : UINT32_MAX;
    }
    storeLanes(warp.row(result), values, active);
    warp.setPredicate(valid, active, inRange);
  };
}

static Action decodeVote(Decoder &d) {
  enum Mode : int8_t { kAll, kAny, kUniform, kBallot };
  int mode = d.takeOneOf({"all", "any", "uni", "ballot"});
  if (mode < 0 || !d.take("sync"))
    d.unsupported();
  Row result = d.destination(d.takeType()).row;
  Predicate source = d.predicate();
  return [=, members = d.convergeOnMask()](Warp &warp, Mask active) {
    Mask votes = warp.test(source);
    for (int lane : Lanes{active}) {
      Mask voters = warp.row(members)[lane] & active, ayes = votes & voters;
      bool holds = mode == kAny ? ayes != 0
                                : ayes == voters || (mode == kUniform && !ayes);
      if (mode == kBallot)
        warp.row(result)[lane] = ayes;
      else
        warp.setPredicate(result, Mask{1} << lane, holds ? kAllLanes : 0);
    }
  };
}

static Action decodeRedux(Decoder &d) {
  int op = d.takeOneOf({"add", "min", "max", "and", "or", "xor"});
  if (op < 0 || !d.take("sync"))
    d.unsupported();
  Type type = d.takeType();
  Row result = d.destination(type).row, source = d.source(type).row;
  return [=, members = d.convergeOnMask()](Warp &warp, Mask active) {
    uint32_t values[kLanes];
    for (int lane : Lanes{active}) {
      auto get = [&](int from) -> int64_t {
        return extend(warp.row(source)[from], type);
      };
      int64_t a = get(lane);
      for (int other :
           Lanes{warp.row(members)[lane] & active & ~(1u << lane)}) {
        int64_t b = get(other);
        a = std::array{a + b, std::min(a, b), std::max(a, b),
                       a & b, a | b,          a ^ b}[op];
      }
      values[lane] = a;
    }
    storeLanes(warp.row(result), values, active);
  };
}

static Action decodeElect(Decoder &d) {
  d.require(90);
  d.take("sync");
  std::vector<Operand> results = d.nextList();
  Value leader = d.destination(results.front(), kB32);
  Row elected = d.predicateResult(results.back());
  d.convergeOnMask();
  return [=](Warp &warp, Mask active) {
    for (int lane : Lanes{active})
      warp.set(leader, lane, *Lanes{active});
    warp.setPredicate(elected, active, active & -active);
  };
}

//===----------------------------------------------------------------------===//
// Named barriers
//===----------------------------------------------------------------------===//

void Block::releaseIfDue(Barrier &barrier) {
  auto isAbsent = [&](const Warp &warp) {
    return warp.alive && !(barrier.arrived >> warp.index & 1);
  };
  uint32_t threads = __builtin_popcount(barrier.arrived) * kLanes;
  if (!threads ||
      (barrier.threads ? threads < barrier.threads
                       : std::any_of(warps.begin(), warps.end(), isAbsent)))
    return;
  for (int index : Lanes{barrier.waiting}) {
    Warp &warp = warps[index];
    warp.clock.join(barrier.clock);
    warp.votesFor = barrier.votesFor;
    warp.votesAgainst = barrier.votesAgainst;
    warp.meeting = Warp::kReleased;
  }
  barrier = {};
}

static void arriveAt(Warp &warp, uint32_t id, uint32_t threads, bool waits,
                     Mask active, Mask votes) {
  Block &block = *warp.block;
  if (id >= block.barriers.size() || threads % kLanes)
    fail("there is no barrier ", id, " for ", threads, " threads");
  Barrier &barrier = block.barriers[id];
  uint32_t own = 1u << warp.index;
  if (barrier.arrived & own)
    fail("arrives at barrier ", id, " again before it has completed");
  if (barrier.arrived && barrier.threads != threads)
    fail("barrier ", id, " is in use with another count of threads");
  barrier.threads = threads;
  barrier.arrived |= own;
  barrier.votesFor += __builtin_popcount(active & votes);
  barrier.votesAgainst += __builtin_popcount(active & ~votes);
  if (waits) {
    barrier.waiting |= own;
    warp.meeting = Warp::kWaiting;
  }
  warp.release(barrier.clock);
  block.progressed = true;
  block.releaseIfDue(barrier);
}

static Action decodeBarrier(Decoder &d) {
  if (d.take("warp") && d.take("sync")) {
    d.convergeOnMask();
    return [](Warp &, Mask) {};
  }
  enum Mode : int8_t { kSync, kArrive, kReduce };
  int mode = d.takeOneOf({"sync", "arrive", "red"});
  int reduction = d.takeOneOf({"popc", "and", "or"});
  if (mode < 0 || (mode == kReduce) != (reduction >= 0))
    d.unsupported();
  d.take("cta");
  d.take("aligned");
  d.converge();
  Value result = mode == kReduce ? d.destination(d.takeType()) : Value{};
  Value id = d.source(kB32), threads = d.constant(0);
  if (d.hasOperand() && d.getRegisterType(d.peek()).value_or(kB32).bits == 32)
    threads = d.source(kB32);
  Predicate vote = mode == kReduce ? d.predicate() : Predicate{kSink, 0};

  return [=](Warp &warp, Mask active) {
    if (warp.meeting == Warp::kAway)
      arriveAt(warp, warp.getUniform(id, active, "the barrier"),
               warp.getUniform(threads, active, "the count of threads"),
               mode != kArrive, active, warp.test(vote));
    if (warp.meeting == Warp::kWaiting)
      return Step::Stall;
    warp.meeting = Warp::kAway;
    if (reduction == 0)
      for (int lane : Lanes{active})
        warp.set(result, lane, warp.votesFor);
    else if (reduction > 0)
      warp.setPredicate(
          result.row, active,
          (reduction == 1 ? !warp.votesAgainst : warp.votesFor > 0) ? kAllLanes
                                                                    : 0);
    return Step::Next;
  };
}

//===----------------------------------------------------------------------===//
// mbarriers
//===----------------------------------------------------------------------===//

constexpr int64_t kMaxMbarrierCount = (1 << 20) - 1;

void Mbarrier::completeIfDue() {
  if (pending || bytes)
    return;
  arriving[agent] = ++phases;
  completed = arriving;
  pending = expected;
}

void Mbarrier::arrive(int64_t count) {
  if (phasesSeen < phases)
    fail("arrives in phase ", phases,
         " of an mbarrier, but no wait has seen "
         "the phase before it complete");
  if (count > pending)
    fail("more arrivals than the mbarrier expects");
  pending -= count;
  completeIfDue();
}

void Mbarrier::addBytes(int64_t count) {
  bytes += count;
  if (std::abs(bytes) > kMaxMbarrierCount)
    fail("an mbarrier cannot count ", bytes, " bytes");
  completeIfDue();
}

Mbarrier &Block::getMbarrier(const Warp &warp, Space space, uint64_t address) {
  space = resolve(space, address);
  if (isShared(space) && &getOwner(Space::Cluster, address) != this)
    fail("the mbarrier is in another block, which this instruction cannot "
         "reach");
  auto found = mbarriers.find(address);
  if (!isShared(space) || found == mbarriers.end())
    fail("no mbarrier has been initialised at shared offset ",
         getSharedOffset(address),
         warp.block == this ? "" : " of the other block");
  // Its initialisation must be ordered before this, and nothing written since.
  Access access = warp.access();
  access.ofMbarrier = true;
  const uint8_t *word = shared.read(address, 8, access);
  if (*reinterpret_cast<const uint64_t *>(word) != address)
    fail("the mbarrier has been overwritten");
  return found->second;
}

static Action decodeMbarrierInit(Decoder &d, Space space) {
  Address address = d.address();
  return [=, count = d.source(kB32)](Warp &warp, Mask active) {
    Block &block = *warp.block;
    for (int lane : Lanes{active}) {
      uint64_t at = address.of(warp, lane);
      auto expected = static_cast<int64_t>(warp.get(count, lane));
      if (!isShared(Block::resolve(space, at)) || expected < 1 ||
          expected > kMaxMbarrierCount)
        fail("an mbarrier needs shared memory, and a count from 1 to 2^20 - 1");
      memcpy(block.shared.write(at, 8, warp.access()), &at, 8);
      Mbarrier &barrier = block.mbarriers[at] = {};
      barrier.agent =
          block.rank * kBlockAgents + kMbarrierAgents + block.numMbarriers++;
      barrier.expected = barrier.pending = expected;
      if (barrier.agent % kBlockAgents == kFencedWarps)
        fail("the emulator cannot follow so many mbarriers in one block");
    }
  };
}

static Action decodeMbarrierWait(Decoder &d, Space space) {
  bool byParity = d.take("parity");
  Row result = d.predicateResult(d.next());
  Address address = d.address();
  Value phase = d.source(byParity ? kB32 : kB64);
  if (d.hasOperand())
    d.source(kB32);
  return [=](Warp &warp, Mask active) {
    Mask done = 0;
    for (Mask left = active; left;) {
      // Lanes nearly always ask the same, so each question is answered once.
      uint64_t at = address.of(warp, *Lanes{left});
      uint64_t asked = warp.get(phase, *Lanes{left});
      Mask same = 0;
      for (int lane : Lanes{left})
        same |=
            Mask{address.of(warp, lane) == at && warp.get(phase, lane) == asked}
            << lane;
      left &= ~same;
      if (byParity && asked > 1)
        fail("a parity must be 0 or 1, not ", asked);
      Mbarrier &barrier = warp.block->getMbarrier(warp, space, at);
      if ((barrier.phases ^ asked) & 1) {
        done |= same;
        barrier.phasesSeen = barrier.phases;
        warp.clock.join(barrier.completed);
      }
    }
    warp.setPredicate(result, active, done);
    return done == active ? Step::Next : Step::Yield;
  };
}

static Action decodeMbarrier(Decoder &d) {
  Space space = d.takeSpace();
  bool relaxed = d.take("relaxed");
  d.takeOrdering();
  d.take("b64");
  if (d.take("init"))
    return decodeMbarrierInit(d, space);
  if (d.takeOneOf({"try_wait", "test_wait"}) >= 0)
    return decodeMbarrierWait(d, space);
  if (d.take("inval"))
    return [=, address = d.address()](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        *warp.block->write(warp, lane, space, address.of(warp, lane), 8) =
            kPoison;
    };

  bool arrives = d.take("arrive"), expects = d.take("expect_tx");
  if (!arrives && !expects)
    d.unsupported();
  Value state = arrives ? d.destination(kB64) : Value{};
  Address address = d.address();
  Value count = d.hasOperand() ? d.source(kB32) : d.constant(1);
  return [=](Warp &warp, Mask active) {
    warp.block->progressed = true;
    for (int lane : Lanes{active}) {
      uint64_t at = address.of(warp, lane);
      Space resolved = Block::resolve(space, at);
      Block &owner = warp.block->getOwner(resolved, at);
      Mbarrier &barrier = owner.getMbarrier(warp, resolved, at);
      if (&owner != warp.block) {
        if (state.row != kSink)
          fail("an arrival in another block cannot return a state");
        owner.visits[{warp.agent, at}] = {
            warp.clock[warp.agent], warp.instruction->line, barrier.now()};
      }
      auto amount = static_cast<int64_t>(warp.get(count, lane));
      if (expects)
        barrier.addBytes(amount);
      if (!arrives)
        continue;
      warp.set(state, lane, barrier.phases);
      warp.release(barrier.arriving, relaxed);
      barrier.arrive(expects ? 1 : amount);
    }
  };
}

//===----------------------------------------------------------------------===//
// The rest
//===----------------------------------------------------------------------===//

static Action decodeFence(Decoder &d) {
  bool releases = !d.take("acquire");
  d.takeOrdering();
  // It covers only the mbarriers that this very thread has initialised.
  if (d.take("mbarrier_init")) {
    d.require(90);
    return [](Warp &warp, Mask) {
      warp.fenced[kInitialisingWarps + warp.agent] = warp.clock[warp.agent]++;
    };
  }
  if (d.take("proxy")) {
    d.require(90);
    // Tensor maps are never cached here.
    if (d.take("tensormap::generic")) {
      if (releases)
        d.unsupported();
      d.address();
      d.immediate();
      return [](Warp &, Mask) {};
    }
    if (!d.take("async"))
      d.unsupported();
    if (d.takeSpace() != Space::Global)
      return [](Warp &warp, Mask) {
        for (int first = 0; first < kClockSize; first += kBlockAgents)
          std::copy_n(&warp.clock[first + kWarpAgents], kWgmmaAgents,
                      &warp.clock[first + kFencedWarps]);
        ++warp.clock[warp.agent];
      };
  } else if (releases) {
    return [](Warp &warp, Mask) { warp.release(warp.fenced); };
  }
  return [](Warp &, Mask) {};
}

/// Warps share the registers that the block was launched with.
static Action decodeSetMaxRegisters(Decoder &d) {
  d.require(90, /*exact=*/true);
  int grows = d.takeOneOf({"dec", "inc"});
  if (grows < 0 || !d.take("sync") || !d.take("aligned") || !d.take("u32"))
    d.unsupported();
  int64_t count = d.immediate();
  if (count < 24 || count > 256 || count % 8)
    fail("setmaxnreg takes a multiple of 8 from 24 to 256");
  if (!d.kernel.registersPerThread)
    fail("setmaxnreg needs a bound on the kernel's registers or threads");
  d.converge();
  return [=](Warp &warp, Mask) {
    Block &block = *warp.block;
    int64_t more = count - warp.registersPerThread;
    if (grows ? more < 0 : more > 0)
      fail("setmaxnreg cannot go that way from ", warp.registersPerThread,
           " registers to ", count);
    if (more > block.spareRegisters)
      return Step::Stall;
    block.spareRegisters -= more;
    block.progressed = true;
    warp.registersPerThread = count;
    return Step::Next;
  };
}

Action decodeSync(Decoder &d) {
  static const std::map<std::string_view, Action (*)(Decoder &)> decoders = {
      {"shfl", decodeShuffle},      {"vote", decodeVote},
      {"redux", decodeRedux},       {"elect", decodeElect},
      {"bar", decodeBarrier},       {"barrier", decodeBarrier},
      {"mbarrier", decodeMbarrier}, {"fence", decodeFence},
      {"membar", decodeFence},      {"setmaxnreg", decodeSetMaxRegisters}};
  if (auto found = decoders.find(d.name); found != decoders.end())
    return found->second(d);
  if (d.name == "trap")
    return [](Warp &, Mask) { fail("trap"); };
  if (d.name == "activemask")
    return [result = d.destination(d.takeType())](Warp &warp, Mask active) {
      for (int lane : Lanes{active})
        warp.set(result, lane, active);
    };
  if (d.name == "nanosleep") {
    d.source(d.takeType());
    return [](Warp &, Mask) { return Step::Yield; };
  }
  if (d.name == "griddepcontrol") {
    d.require(90);
    if (d.take("wait"))
      return [](Warp &warp, Mask) { warp.isEarly = false; };
    if (d.take("launch_dependents"))
      return [](Warp &, Mask) {};
  }
  return {};
}

} // namespace braid::emulator
