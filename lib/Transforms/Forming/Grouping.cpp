//===- Grouping.cpp - Ops that become one chain ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Transforms/Forming/Grouping.h"

#include "braid/Analysis/Constants.h"
#include "braid/Analysis/Extents.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Transforms/Import/Editing.h"

#include <set>

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// Stages are not grouped if that leaves fewer rows to spread over the threads.
constexpr int64_t kLeastSharedRows = 4;

ChainOp braid::wrapInChain(RewriterBase &rewriter, ArrayRef<Operation *> stages,
                           Location loc) {
  SmallVector<Value> results = getResults(stages);
  rewriter.setInsertionPoint(stages.back());
  auto chain = ChainOp::create(rewriter, loc, ValueRange(results).getTypes());
  for (Operation *stage : stages)
    rewriter.moveOpBefore(stage, chain.getBody(), chain.getBody()->end());
  rewriter.replaceUsesWithIf(results, chain.getResults(), [&](OpOperand &use) {
    return !chain->isAncestor(use.getOwner());
  });
  rewriter.setInsertionPointToEnd(chain.getBody());
  YieldOp::create(rewriter, loc, results);
  return chain;
}

/// The loops that index the first result of `op`, with their extents.
static SmallVector<std::pair<AffineExpr, int64_t>> getRowLoops(Operation *op) {
  SmallVector<std::pair<AffineExpr, int64_t>> loops;
  for (auto [expr, size] :
       llvm::zip(getResultMap(op).getResults(),
                 getTensorType(op->getResult(0)).getShape()))
    if (size != 1)
      loops.emplace_back(expr, size);
  return loops;
}

static bool hasEnoughRows(Operation *op, size_t depth) {
  double rows = 1;
  for (auto [loop, size] : llvm::enumerate(getRowLoops(op)))
    if (loop < depth)
      rows *=
          ShapedType::isDynamic(size.second) ? kLeastSharedRows : size.second;
  return rows >= kLeastSharedRows;
}

/// How many leading loops the owner of `use` has in step with its producer.
static size_t countSharedLoops(OpOperand &use) {
  auto result = cast<OpResult>(use.get());
  auto producer = cast<GenericOp>(result.getOwner());
  AffineMap written = producer.getIndexingMapMatchingResult(result);
  size_t count = 0;
  for (auto [made, used] :
       llvm::zip(getRowLoops(producer), getRowLoops(use.getOwner()))) {
    if (getMap(use).getResult(*written.getResultPosition(made.first)) !=
        used.first)
      break;
    ++count;
  }
  return count;
}

/// The depth that `group`, whose stages are still in reverse order, is left
/// with if `producer` joins it; nothing if it cannot.
static std::optional<size_t>
getDepthWith(const RowGroup &group, Operation *producer,
             function_ref<bool(OpOperand &)> canFeed) {
  Operation *root = group.stages.front();
  size_t depth = group.depth;
  for (OpOperand &use : producer->getUses()) {
    Operation *user = root->getBlock()->findAncestorOpInBlock(*use.getOwner());
    if (!user || root->isBeforeInBlock(user))
      continue;
    if (!llvm::is_contained(group.stages, use.getOwner()) || !canFeed(use))
      return std::nullopt;
    depth = std::min(depth, countSharedLoops(use));
  }
  return hasEnoughRows(root, depth) ? std::optional(depth) : std::nullopt;
}

SmallVector<RowGroup>
braid::groupByRows(Block &block, function_ref<bool(Operation *)> isStage,
                   function_ref<bool(OpOperand &)> canFeed) {
  ConstantAnalysis constants;
  DenseSet<Operation *> ungrouped;
  for (GenericOp op : block.getOps<GenericOp>())
    if (isStage(op))
      ungrouped.insert(op);

  // A group grows from its last stage. The latest candidate comes first, so
  // that each is considered after all its readers.
  auto isLater = [](Operation *a, Operation *b) {
    return a != b && b->isBeforeInBlock(a);
  };
  SmallVector<RowGroup> groups;
  for (Operation &root : llvm::reverse(block)) {
    if (!ungrouped.contains(&root))
      continue;
    RowGroup &group = groups.emplace_back();
    std::set<Operation *, decltype(isLater)> candidates({&root}, isLater);
    while (!candidates.empty() && group.stages.size() < kMostStages) {
      Operation *op = candidates.extract(candidates.begin()).value();
      std::optional<size_t> depth = op == &root
                                        ? getRowLoops(op).size()
                                        : getDepthWith(group, op, canFeed);
      if (!depth || constants.isConstant(op) != constants.isConstant(&root))
        continue;
      group.depth = *depth;
      group.stages.push_back(op);
      ungrouped.erase(op);
      for (Value operand : op->getOperands())
        if (ungrouped.contains(operand.getDefiningOp()))
          candidates.insert(operand.getDefiningOp());
    }
    std::reverse(group.stages.begin(), group.stages.end());
  }
  std::reverse(groups.begin(), groups.end());
  return groups;
}

static void copyView(Value view, ArrayRef<OpOperand *> uses) {
  IndexBuilder b(view.getLoc(), view.getDefiningOp()->getNextNode());
  RankedTensorType type = getTensorType(view);
  SmallVector<Value> sizes;
  for (int64_t dim : llvm::seq(type.getRank()))
    if (type.isDynamicDim(dim))
      sizes.push_back(buildSize(b, view, dim));
  GenericOp copy = createPointwise(
      b, b.getLoc(), view, tensor::EmptyOp::create(b, type, sizes),
      SmallVector<AffineMap>(2, b.getMultiDimIdentityMap(type.getRank())),
      [](OpBuilder &, ValueRange elements) { return elements[0]; });
  for (OpOperand *use : uses)
    use->set(copy.getResult(0));
}

void braid::copyViews(Block &block,
                      function_ref<bool(OpOperand &)> needsMemory) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
    if (slice ? !slice.getOffsets().empty() || !slice.getStrides().empty()
              : !isPlainPad(&op))
      continue;
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : op.getUses())
      if (needsMemory(use))
        uses.push_back(&use);
    if (!uses.empty() && isOnDenseTensors(&op))
      copyView(op.getResult(0), uses);
  }
}

SmallVector<Block *> braid::getFunctionBlocks(Operation *root) {
  SmallVector<Block *> blocks;
  root->walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
    llvm::append_range(blocks, llvm::make_pointer_range(function.getBlocks()));
    function.walk([&](RaggedMapOp map) { blocks.push_back(map.getBody()); });
    return WalkResult::skip();
  });
  return blocks;
}
