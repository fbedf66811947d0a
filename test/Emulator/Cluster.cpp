//===- Cluster.cpp - What the blocks of a cluster share -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

namespace braid::emulator {

//===----------------------------------------------------------------------===//
// Another block's shared memory
//===----------------------------------------------------------------------===//

bool Block::hasExited() const {
  return std::none_of(warps.begin(), warps.end(),
                      [](const Warp &warp) { return warp.alive; });
}

Block &Block::getOwner(Space space, uint64_t address) {
  // The block's own memory reports an address that is in no block.
  uint64_t named = address >> kRankShift;
  if (space != Space::Cluster || named >= cluster.blocks.size())
    return *this;
  Block &owner = cluster.blocks[named];
  if (&owner != this && owner.hasExited())
    fail("uses the shared memory of the other block, which has exited");
  return owner;
}

SharedMemory &Block::visit(const Warp &warp, Space space, uint64_t address) {
  Block &owner = getOwner(space, address);
  if (&owner != this)
    owner.visits[{warp.agent, 0}] = {warp.clock[warp.agent],
                                     warp.instruction->line, 0};
  return owner.shared;
}

/// A visit that merely happened to come before the exit is a fault too.
void checkVisitsAreOver(const Block &block) {
  for (const auto &[key, visit] : block.visits) {
    auto [visitor, mbarrier] = key;
    bool over =
        mbarrier && block.mbarriers.at(mbarrier).phasesSeen >= visit.phases;
    for (const Warp &warp : block.warps)
      over |= warp.clock[visitor] >= visit.time;
    if (!over)
      fail("the block may have exited when warp ", visitor % kBlockAgents,
           " of the other block uses its ",
           mbarrier ? "mbarrier" : "shared memory", " at line ", visit.line);
  }
}

static Action decodeMapAddress(Decoder &d) {
  d.require(90);
  Space space = d.takeSpace();
  Type type = d.takeType();
  if (space != Space::Cluster && (space != Space::Generic || type.bits != 64))
    d.unsupported();
  Value result = d.destination(type), address = d.source(type);
  return [=, rank = d.source(kB32)](Warp &warp, Mask active) {
    size_t blocks = warp.block->cluster.blocks.size();
    for (int lane : Lanes{active}) {
      uint64_t named = warp.get(rank, lane);
      if (named >= blocks)
        fail("there is no rank ", named, " in a cluster of ", blocks);
      warp.set(result, lane, mapToRank(warp.get(address, lane), named));
    }
  };
}

//===----------------------------------------------------------------------===//
// The cluster's barrier
//===----------------------------------------------------------------------===//

void Cluster::releaseIfDue() {
  for (const Block &block : blocks)
    for (const Warp &warp : block.warps)
      if (warp.alive & ~warp.arrivedInCluster)
        return;
  completed = arriving;
  for (Block &block : blocks)
    for (Warp &warp : block.warps)
      warp.arrivedInCluster = 0;
}

static void arrive(Warp &warp, Mask active, bool relaxed) {
  if (active & warp.owingClusterWait)
    fail("arrives at the cluster's barrier again before waiting for it");
  Cluster &cluster = warp.block->cluster;
  warp.arrivedInCluster |= active;
  warp.owingClusterWait |= active;
  warp.release(cluster.arriving, relaxed);
  warp.block->progressed = true;
  cluster.releaseIfDue();
}

static Step wait(Warp &warp, Mask active) {
  if (active & ~warp.owingClusterWait)
    fail("deadlock: waits for the cluster's barrier without having arrived");
  if (active & warp.arrivedInCluster)
    return Step::Stall;
  warp.owingClusterWait &= ~active;
  warp.clock.join(warp.block->cluster.completed);
  return Step::Next;
}

static Action decodeClusterBarrier(Decoder &d) {
  d.require(90);
  if (d.take("aligned"))
    d.converge();
  if (d.take("wait")) {
    d.take("acquire");
    return &wait;
  }
  if (!d.take("arrive"))
    d.unsupported();
  bool relaxed = d.takeOneOf({"release", "relaxed"}) == 1;
  return [=](Warp &warp, Mask active) { arrive(warp, active, relaxed); };
}

Action decodeCluster(Decoder &d) {
  if (d.name == "mapa")
    return decodeMapAddress(d);
  if (d.name == "barrier" && d.take("cluster"))
    return decodeClusterBarrier(d);
  return {};
}

} // namespace braid::emulator
