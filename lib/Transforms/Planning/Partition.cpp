//===- Partition.cpp - Choosing where to cut a chain ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Each contraction forms a group with the stages around it. A group's parent is
// the first one that reads it, which makes a forest, and a part is a subtree.
// Going up from the leaves, each group keeps the best part that it is root of.
//
//===----------------------------------------------------------------------===//

#include "Partition.h"

#include "Report.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;

/// The most contractions in a part. Beyond that the operands of one crowd those
/// of the others out of the caches, and the search grows for nothing.
constexpr size_t kMostProducts = 4;
/// Recomputing less than this fraction is not worth naming as a cause.
constexpr double kNotableRecomputation = 0.01;

namespace {

struct Group {
  Operation *product;
  Stages stages;
  /// What is left of it as a chain of its own, if anything.
  std::optional<Part> alone = std::nullopt;
  /// Why that is not all of `stages`.
  std::string trimmed = "";
  std::optional<unsigned> parent = std::nullopt;
  SmallVector<unsigned, 2> children = {};
  /// Why it is not in its parent's part, should it not be.
  std::string reason = "";

  /// The best part with this root, its groups, and what it and the best
  /// parts below it achieve: softmaxes kept inside, and cycles saved.
  std::optional<Part> best = std::nullopt;
  SmallVector<unsigned, 4> members = {};
  size_t scores = 0;
  double gain = 0;
};

class Partitioner {
public:
  Partitioner(ChainOp chain, Planner &planner, Fusing fusing)
      : chain(chain), planner(planner), fusing(fusing) {}
  Partition run();

private:
  void formGroups();
  Partition planWhole();
  void weighPreparations(Group &group);
  void planAlone(Group &group);
  std::optional<Part> planTogether(ArrayRef<unsigned> members, double &gain);
  void growFrom(unsigned root);
  SmallVector<unsigned> below(ArrayRef<unsigned> members) const;

  ChainOp chain;
  Planner &planner;
  Fusing fusing;
  std::vector<Group> groups;
};

} // namespace

static void sortStages(Stages &stages) {
  llvm::sort(stages,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
}

void Partitioner::formGroups() {
  DenseMap<Operation *, unsigned> groupOf;
  // A stage follows the latest group that it reads, if it reads that one's end.
  // Padding belongs to the access of the contraction after it.
  for (Operation &op : chain.getBody()->without_terminator()) {
    if (isProductStage(&op)) {
      groupOf[&op] = groups.size();
      groups.push_back({&op, {&op}});
      continue;
    }
    std::optional<unsigned> latest;
    for (Value operand : op.getOperands())
      if (auto from = groupOf.find(operand.getDefiningOp());
          from != groupOf.end())
        latest = std::max(latest.value_or(0), from->second);
    if (latest && !isa<tensor::PadOp>(op) &&
        llvm::is_contained(groups[*latest].stages.back()->getUsers(), &op)) {
      groupOf[&op] = *latest;
      groups[*latest].stages.push_back(&op);
    }
  }
  auto firstReader = [&](Operation *op, std::optional<unsigned> except) {
    std::optional<unsigned> first;
    for (Operation *user : op->getUsers())
      if (auto to = groupOf.find(user);
          to != groupOf.end() && to->second != except)
        first = std::min(first.value_or(to->second), to->second);
    return first;
  };
  // Any other stage precedes the first group that reads it.
  for (Operation &op : llvm::reverse(chain.getBody()->without_terminator())) {
    if (groupOf.contains(&op))
      continue;
    if (std::optional<unsigned> reader = firstReader(&op, std::nullopt)) {
      groupOf[&op] = *reader;
      groups[*reader].stages.push_back(&op);
    }
  }
  for (auto [id, group] : llvm::enumerate(groups)) {
    sortStages(group.stages);
    std::optional<unsigned> reader = firstReader(group.stages.back(), id);
    if (reader && *reader > id) {
      group.parent = reader;
      groups[*reader].children.push_back(id);
    }
  }
}

/// On a GPU, each block that needs a tile of a prepared operand prepares it
/// again, so a kernel of its own may be faster.
void Partitioner::weighPreparations(Group &group) {
  Stages before, rest;
  SmallPtrSet<Operation *, 4> feeders = {group.product};
  for (Operation *op : llvm::reverse(group.stages)) {
    bool feeds = llvm::any_of(op->getUsers(), [&](Operation *user) {
      return feeders.contains(user);
    });
    if (feeds)
      feeders.insert(op);
    bool stays = !feeds || (isa<tensor::PadOp>(op) &&
                            llvm::is_contained(op->getUsers(), group.product));
    Stages &list = stays ? rest : before;
    list.insert(list.begin(), op);
  }
  if (before.empty())
    return;
  auto price = [&](ArrayRef<Operation *> stages) {
    std::optional<model::Plan> plan =
        llvm::expectedToOptional(planner.plan(stages));
    return plan ? plan->cost.cycles : std::numeric_limits<double>::infinity();
  };
  double together = price(group.stages), apart = price(rest);
  for (Operation *op : before)
    apart += isa<tensor::PadOp>(op) ? 0 : price(op);
  if (std::isfinite(together) &&
      (together <= apart || fusing == Fusing::WhereLegal))
    return;
  group.stages = rest;
  if (std::isfinite(together))
    group.trimmed = "preparing an operand in each block costs more than the "
                    "traffic it saves";
}

/// Drops what precedes the product, then stages from the end, until the rest
/// can be planned.
void Partitioner::planAlone(Group &group) {
  auto padsProduct = [&](Operation *op) {
    return isa<tensor::PadOp>(op) && llvm::all_equal(op->getUsers()) &&
           llvm::is_contained(op->getUsers(), group.product);
  };
  Stages core;
  for (Operation *op : group.stages)
    if (op == group.product || padsProduct(op) ||
        (llvm::is_contained(core, group.product) &&
         llvm::is_contained(core.back()->getUsers(), op)))
      core.push_back(op);

  SmallVector<Stages> attempts = {group.stages};
  for (Stages rest = core; llvm::is_contained(rest, group.product);
       rest.pop_back())
    attempts.push_back(rest);
  attempts.push_back({group.product});
  for (const Stages &stages : attempts) {
    llvm::Expected<model::Plan> plan = planner.plan(stages);
    if (plan) {
      group.alone = Part{stages, *plan};
      return;
    }
    std::string reason = llvm::toString(plan.takeError());
    if (group.trimmed.empty())
      group.trimmed = reason;
  }
}

std::string braid::describeLoss(const Part &part,
                                const model::Machine &machine) {
  const model::Cost &fused = part.plan.cost, &apart = *part.unfused;
  std::string times =
      llvm::formatv("{0} fused, {1} apart", formatTime(fused.cycles, machine),
                    formatTime(apart.cycles, machine));
  double again = fused.multiplyAdds / apart.multiplyAdds - 1;
  if (again > kNotableRecomputation)
    return llvm::formatv("recomputing (+{0:F0} % FLOPs) costs more than the "
                         "traffic it saves: {1}",
                         100 * again, times);
  if (fused.imbalance > apart.imbalance + kNotableRecomputation)
    return "the shared loops spread worse over the threads: " + times;
  return "sharing tiles costs more than the traffic it saves: " + times;
}

/// Plans `members` as one part, and sets `gain` to the cycles that this saves.
/// If it fails or saves none, the last member learns why.
std::optional<Part> Partitioner::planTogether(ArrayRef<unsigned> members,
                                              double &gain) {
  Part part{{}, {}, model::Cost()};
  for (unsigned member : members) {
    llvm::append_range(part.stages, groups[member].stages);
    if (groups[member].alone)
      *part.unfused += groups[member].alone->plan.cost;
  }
  sortStages(part.stages);
  std::string &reason = groups[members.back()].reason;
  llvm::Expected<model::Plan> plan = planner.plan(part.stages);
  if (!plan) {
    reason = llvm::toString(plan.takeError());
    return std::nullopt;
  }
  part.plan = *plan;
  gain = part.unfused->cycles - part.plan.cost.cycles;
  if (gain <= 0)
    reason = describeLoss(part, planner.getMachine());
  if (fusing == Fusing::WhereLegal)
    gain = members.size() - 1;
  return part;
}

/// The groups that feed `members` from outside.
SmallVector<unsigned> Partitioner::below(ArrayRef<unsigned> members) const {
  SmallVector<unsigned> feeders;
  for (unsigned member : members)
    for (unsigned child : groups[member].children)
      if (!llvm::is_contained(members, child))
        feeders.push_back(child);
  return feeders;
}

void Partitioner::growFrom(unsigned root) {
  // Scores grow with the square of the length, so a softmax between two
  // products stays between them whatever its time.
  auto holdsScores = [&](unsigned id) {
    return llvm::any_of(groups[id].stages, llvm::IsaPred<SoftmaxOp>);
  };
  Group &group = groups[root];
  std::pair<size_t, double> best = {0, 0};
  auto consider = [&](ArrayRef<unsigned> members, std::optional<Part> part,
                      double gain) {
    size_t scores = llvm::count_if(members.drop_front(), holdsScores);
    for (unsigned feeder : below(members)) {
      gain += groups[feeder].gain;
      scores += groups[feeder].scores;
    }
    if (members.size() > 1 && std::pair(scores, gain) <= best)
      return;
    best = {scores, gain};
    std::tie(group.scores, group.gain) = best;
    group.best = std::move(part);
    group.members.assign(members.begin(), members.end());
  };
  consider({root}, group.alone, 0);
  if (fusing == Fusing::Never)
    return;

  // Members descend, so that each subtree is reached once. A part that loses is
  // not grown.
  SmallVector<SmallVector<unsigned, 4>> open = {{root}};
  while (!open.empty()) {
    SmallVector<unsigned, 4> base = open.pop_back_val();
    for (unsigned feeder : below(base)) {
      if (feeder > base.back())
        continue;
      if (base.size() == kMostProducts) {
        groups[feeder].reason = llvm::formatv(
            "a chain holds at most {0} contractions", kMostProducts);
        continue;
      }
      SmallVector<unsigned, 4> members = base;
      members.push_back(feeder);
      double gain = 0;
      std::optional<Part> part = planTogether(members, gain);
      if (!part)
        continue;
      consider(members, std::move(part), gain);
      if (gain > 0 || holdsScores(feeder))
        open.push_back(std::move(members));
    }
  }
}

/// A chain without a product has nothing to gain from a cut, but its
/// intermediates may not fit a GPU's shared memory.
Partition Partitioner::planWhole() {
  Stages stages(
      llvm::make_pointer_range(chain.getBody()->without_terminator()));
  llvm::Expected<model::Plan> plan =
      stages.empty() ? llvm::createStringError("it has no stage")
                     : planner.plan(stages);
  if (plan)
    return {{{stages, *plan}}, {}};
  Partition apart{{}, {{chain.getLoc(), llvm::toString(plan.takeError())}}};
  for (Operation *stage : planner.getMachine().gpu ? stages : Stages())
    if (!isa<tensor::PadOp>(stage))
      if (std::optional<model::Plan> own =
              llvm::expectedToOptional(planner.plan(stage)))
        apart.parts.push_back({{stage}, *own});
  return apart;
}

Partition Partitioner::run() {
  formGroups();
  if (groups.empty())
    return planWhole();
  for (Group &group : groups) {
    if (planner.getMachine().gpu)
      weighPreparations(group);
    planAlone(group);
  }
  for (unsigned id = 0; id < groups.size(); ++id)
    growFrom(id);

  Partition partition;
  llvm::SmallBitVector taken(groups.size());
  for (unsigned id = groups.size(); id-- > 0;) {
    if (taken[id])
      continue;
    Group &group = groups[id];
    for (unsigned member : group.members)
      taken.set(member);
    Location at = group.product->getLoc();
    if (group.members.size() == 1 && !group.trimmed.empty())
      partition.cuts.push_back(
          {at, (group.best ? "some stages around this contraction stay plain "
                             "ops: "
                           : "this contraction stays a plain op: ") +
                   group.trimmed});
    if (group.parent && group.best)
      partition.cuts.push_back(
          {at, fusing == Fusing::Never ? "fusing is turned off"
               : group.reason.empty()
                   ? "fusing with other neighbours gains more"
                   : group.reason});
    if (group.best)
      partition.parts.push_back(std::move(*group.best));
  }
  std::reverse(partition.parts.begin(), partition.parts.end());
  std::reverse(partition.cuts.begin(), partition.cuts.end());
  return partition;
}

Partition braid::partitionChain(ChainOp chain, Planner &planner,
                                Fusing fusing) {
  return Partitioner(chain, planner, fusing).run();
}
