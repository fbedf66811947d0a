//===- OrderLoops.cpp - A contiguous innermost loop for plain reductions --===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Conversion/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDORDERLOOPS
#include "braid/Conversion/Passes.h.inc"

/// Whether `loop` indexes no dimension of any operand but the last.
static bool isContiguous(linalg::LinalgOp op, unsigned loop) {
  return llvm::none_of(op.getIndexingMapsArray(), [&](AffineMap map) {
    return !map.getResults().empty() &&
           llvm::any_of(map.getResults().drop_back(), [&](AffineExpr index) {
             return index.isFunctionOfDim(loop);
           });
  });
}

/// The longest contiguous loop. A parallel one wins unless it is too short for
/// a vector, since it leaves the order of each sum as it was.
static std::optional<unsigned> findInnermost(linalg::LinalgOp op) {
  constexpr uint64_t kShortLoop = 8;
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  std::optional<unsigned> best;
  std::pair<bool, uint64_t> bestRank(false, 1);
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    // As unsigned, a dynamic size is longer than any other.
    auto size = static_cast<uint64_t>(sizes[loop]);
    std::pair rank(linalg::isParallelIterator(kind) && size >= kShortLoop,
                   size);
    if (rank > bestRank && isContiguous(op, loop)) {
      best = loop;
      bestRank = rank;
    }
  }
  return best;
}

static void orderLoops(linalg::LinalgOp op) {
  std::optional<unsigned> innermost = findInnermost(op);
  if (!innermost || !op.getNumReductionLoops())
    return;
  // Only a sum may be reordered; a parallel loop may move in any reduction.
  bool isParallel =
      linalg::isParallelIterator(op.getIteratorTypesArray()[*innermost]);
  Operation *yield = op.getBlock()->getTerminator();
  auto sum = yield->getOperand(0).getDefiningOp<arith::AddFOp>();
  Value accumulator = op.getRegionOutputArgs().front();
  if (!isParallel && !(yield->getNumOperands() == 1 && sum &&
                       sum->hasOneUse() && accumulator.hasOneUse() &&
                       llvm::is_contained(sum->getOperands(), accumulator)))
    return;

  IRRewriter rewriter(op);
  auto generic = dyn_cast<linalg::GenericOp>(*op);
  if (!generic)
    generic = linalg::generalizeNamedOp(rewriter, op).value_or(nullptr);
  if (!generic)
    return;
  if (!isParallel)
    sum.setFastmath(sum.getFastmath() | arith::FastMathFlags::reassoc);
  auto order = llvm::to_vector(llvm::seq<unsigned>(generic.getNumLoops()));
  std::rotate(&order[*innermost], &order[*innermost] + 1, order.end());
  (void)linalg::interchangeGenericOp(rewriter, generic, order);
}

namespace {
struct OrderLoops : impl::BraidOrderLoopsBase<OrderLoops> {
  void runOnOperation() override { getOperation()->walk(orderLoops); }
};
} // namespace
} // namespace braid
