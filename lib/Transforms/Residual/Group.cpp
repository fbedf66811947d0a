//===- Group.cpp - Stages that share work items ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Group.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/Support/MathExtras.h"

#include <set>

using namespace mlir;
using namespace braid;
using namespace braid::residual;

/// Stages are not grouped if that leaves fewer rows to spread over the threads.
constexpr int64_t kMinSharedRows = 4;
/// The time to compile a group grows with the square of its stages.
constexpr size_t kMaxStages = 64;
/// Work that is shorter than this does not repay waking other threads.
constexpr double kMinThreadedCycles = 10000;
/// Several items for each thread even out their finishing times.
constexpr int64_t kItemsPerThread = 4;
/// A rough cost of exp, erf and their like, in plain instructions.
constexpr double kMathInstructions = 12;
/// Vectors are sized for 32-bit lanes; LLVM splits wider ones into registers.
constexpr int64_t kLaneBytes = 4;

bool Group::escapes(Value result) const {
  return llvm::any_of(result.getUsers(), [&](Operation *user) {
    return llvm::none_of(stages,
                         [&](const Stage &stage) { return stage.op == user; });
  });
}

//===----------------------------------------------------------------------===//
// Vectorisation
//===----------------------------------------------------------------------===//

/// In memory, a vector of i1 is packed into bits and a memref of i1 is not.
static bool hasWholeBytes(Value tensor) {
  Type type = getElementTypeOrSelf(tensor);
  return type.isIndex() || (type.getIntOrFloatBitWidth() >= 8 &&
                            llvm::isPowerOf2_32(type.getIntOrFloatBitWidth()));
}

static bool hasVectorBody(const Stage &stage) {
  return llvm::all_of(stage.tables, hasWholeBytes) &&
         llvm::all_of(
             stage.op.getBody()->without_terminator(), [](Operation &op) {
               return OpTrait::hasElementwiseMappableTraits(&op) ||
                      op.hasTrait<OpTrait::ConstantLike>() ||
                      isa<linalg::IndexOp, tensor::ExtractOp, cf::AssertOp>(op);
             });
}

/// Estimates the instructions of one iteration, or fails if some access cannot
/// be spread over the lanes.
static std::optional<double> estimateInstructions(const Stage &stage,
                                                  Vectorization lanes) {
  double instructions = 0;
  for (Operation &op : *stage.op.getBody())
    instructions +=
        isa<math::MathDialect>(op.getDialect()) ? kMathInstructions : 1;

  double reductionTrips = 1;
  for (unsigned loop : stage.reductionLoops)
    reductionTrips *= stage.estimateExtent(loop);
  auto charge = [&](const Access &access, int64_t maxStep, double count) {
    if (!access.tensor)
      return true;
    ArrayRef<int64_t> shape =
        cast<ShapedType>(access.tensor.getType()).getShape();
    std::optional<int64_t> step =
        lanes.width == 1 ? 0 : getStep(access.subscripts, shape, lanes.loop);
    if (!step || (*step != 0 && !hasWholeBytes(access.tensor)))
      return false;
    bool contiguous = *step >= 0 && *step <= maxStep;
    instructions +=
        count * (contiguous ? std::max<int64_t>(*step, 1) : lanes.width);
    return true;
  };
  for (auto [index, read] : llvm::enumerate(stage.reads)) {
    bool isInput = static_cast<int64_t>(index) < stage.op.getNumDpsInputs();
    if (!charge(read, kMaxLoadStep, isInput ? 1 : 1 / reductionTrips))
      return std::nullopt;
  }
  // A store costs about two loads, so that a transpose gathers, not scatters.
  for (const Access &write : stage.writes)
    if (!charge(write, 1, 2 / reductionTrips))
      return std::nullopt;
  return instructions;
}

static double estimateCycles(const Stage &stage, Vectorization lanes) {
  std::optional<double> instructions = estimateInstructions(stage, lanes);
  if (!instructions)
    return std::numeric_limits<double>::infinity();
  double iterations = stage.estimateIterations();
  if (lanes.width > 1) {
    int64_t extent = stage.estimateExtent(lanes.loop);
    iterations *= double(llvm::divideCeil(extent, lanes.width)) / extent;
  }
  return iterations * *instructions;
}

static Vectorization chooseVectorization(const Stage &stage,
                                         const model::Machine &machine) {
  Vectorization best;
  if (!hasVectorBody(stage))
    return best;
  // Two registers of partial results hide the latency of a reduction's step.
  int64_t registers = stage.reductionLoops.empty() ? 1 : 2;
  auto consider = [&](ArrayRef<unsigned> loops) {
    for (unsigned loop : llvm::reverse(loops)) {
      Vectorization candidate{
          loop,
          std::min<int64_t>(registers * machine.vectorBytes / kLaneBytes,
                            llvm::PowerOf2Ceil(stage.estimateExtent(loop)))};
      if (estimateCycles(stage, candidate) < estimateCycles(stage, best))
        best = candidate;
    }
  };
  consider(stage.parallelLoops);
  if (llvm::all_of(llvm::seq(stage.op->getNumResults()),
                   [&](unsigned result) { return stage.getCombiner(result); }))
    consider(stage.reductionLoops);
  return best;
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

static double estimateRows(const Stage &stage, size_t depth) {
  double rows = 1;
  for (unsigned loop : ArrayRef(stage.parallelLoops).take_front(depth))
    rows *= stage.estimateExtent(loop);
  return rows;
}

/// Tiles the `depth` shared loops from the inside out, until an item's share of
/// the largest stage fills the first cache.
static void chooseTiles(Group &group, size_t depth,
                        const model::Machine &machine) {
  double cycles = 0;
  size_t largest = 0;
  for (auto [index, stage] : llvm::enumerate(group.stages)) {
    group.vectorizations.push_back(chooseVectorization(stage, machine));
    cycles += estimateCycles(stage, group.vectorizations.back());
    if (stage.estimateIterations() >=
        group.stages[largest].estimateIterations())
      largest = index;
  }
  const Stage &stage = group.stages[largest];
  Vectorization lanes = group.vectorizations[largest];
  bool isStatic = llvm::none_of(stage.extents, ShapedType::isDynamic);
  group.serial = isStatic && (cycles < kMinThreadedCycles || depth == 0);

  double budget = double(machine.caches.front().bytes) / kLaneBytes;
  if (isStatic && !group.serial)
    budget = std::min(budget, stage.estimateIterations() /
                                  double(kItemsPerThread * machine.threads));
  double iterations = stage.estimateIterations() / estimateRows(stage, depth);
  group.tiles.resize(depth);
  for (size_t shared : llvm::reverse(llvm::seq(depth))) {
    unsigned loop = stage.parallelLoops[shared];
    int64_t extent = stage.estimateExtent(loop);
    int64_t multiple = loop == lanes.loop ? lanes.width : 1;
    int64_t tile =
        llvm::alignTo(std::max<int64_t>(budget / iterations, 1), multiple);
    if (ShapedType::isStatic(stage.extents[loop])) {
      int64_t even = llvm::divideCeil(extent, llvm::divideCeil(extent, tile));
      tile = std::min<int64_t>(extent, llvm::alignTo(even, multiple));
    }
    group.tiles[shared] = tile;
    iterations *= std::min(tile, extent);
  }
}

//===----------------------------------------------------------------------===//
// Grouping
//===----------------------------------------------------------------------===//

/// How many leading parallel loops `consumer` has in step with `producer` when
/// it reads `use`.
static size_t countSharedLoops(const Stage &producer, const Stage &consumer,
                               OpOperand &use) {
  const Access &write =
      producer.writes[cast<OpResult>(use.get()).getResultNumber()];
  AffineMap read = consumer.op.getMatchingIndexingMap(&use);
  size_t count = 0;
  for (auto [made, used] :
       llvm::zip(producer.parallelLoops, consumer.parallelLoops)) {
    const AffineExpr *position =
        llvm::find(write.subscripts, getAffineDimExpr(made, read.getContext()));
    if (read.getResult(position - write.subscripts.begin()) !=
        getAffineDimExpr(used, read.getContext()))
      break;
    ++count;
  }
  return count;
}

namespace {

/// Grows groups from their last stage towards its producers.
class Grouper {
public:
  explicit Grouper(Block &block) : constants(block) {
    for (Operation &op : block)
      if (std::optional<Stage> stage = Stage::get(&op))
        ungrouped.try_emplace(&op, std::move(*stage));
  }

  std::optional<Group> grow(Operation *root, const model::Machine &machine);

private:
  std::optional<size_t> getDepthWith(const Group &group, size_t depth,
                                     const Stage &producer);

  ConstantAnalysis constants;
  DenseMap<Operation *, Stage> ungrouped;
};

} // namespace

/// The number of shared loops left if `producer` joins, provided that it can.
/// The stages of `group` are still in reverse order.
std::optional<size_t> Grouper::getDepthWith(const Group &group, size_t depth,
                                            const Stage &producer) {
  const Stage &root = group.stages.front();
  if (constants.isConstant(producer.op) != group.constant)
    return std::nullopt;
  for (OpOperand &use : producer.op->getUses()) {
    Operation *user =
        root.op->getBlock()->findAncestorOpInBlock(*use.getOwner());
    if (!user || root.op->isBeforeInBlock(user))
      continue;
    const Stage *consumer =
        llvm::find_if(group.stages, [&](const Stage &stage) {
          return stage.op == use.getOwner();
        });
    if (consumer == group.stages.end())
      return std::nullopt;
    depth = std::min(depth, countSharedLoops(producer, *consumer, use));
  }
  if (estimateRows(root, depth) < kMinSharedRows)
    return std::nullopt;
  return depth;
}

std::optional<Group> Grouper::grow(Operation *root,
                                   const model::Machine &machine) {
  if (!ungrouped.contains(root))
    return std::nullopt;
  Group group;
  group.constant = constants.isConstant(root);
  size_t depth = ungrouped.at(root).parallelLoops.size();

  // Latest first, so that a stage is considered after all its consumers.
  auto isLater = [](Operation *a, Operation *b) {
    return a != b && b->isBeforeInBlock(a);
  };
  std::set<Operation *, decltype(isLater)> candidates({root}, isLater);
  while (!candidates.empty() && group.stages.size() < kMaxStages) {
    Operation *op = candidates.extract(candidates.begin()).value();
    if (op != root) {
      std::optional<size_t> left = getDepthWith(group, depth, ungrouped.at(op));
      if (!left)
        continue;
      depth = *left;
    }
    group.stages.push_back(ungrouped.at(op));
    ungrouped.erase(op);
    for (const Access &read : group.stages.back().reads)
      if (read.tensor && ungrouped.contains(read.tensor.getDefiningOp()))
        candidates.insert(read.tensor.getDefiningOp());
  }
  std::reverse(group.stages.begin(), group.stages.end());
  chooseTiles(group, depth, machine);
  return group;
}

std::vector<Group> residual::planGroups(Block &block,
                                        const model::Machine &machine) {
  Grouper grouper(block);
  std::vector<Group> groups;
  for (Operation &op : llvm::reverse(block))
    if (std::optional<Group> group = grouper.grow(&op, machine))
      groups.push_back(std::move(*group));
  std::reverse(groups.begin(), groups.end());
  return groups;
}
