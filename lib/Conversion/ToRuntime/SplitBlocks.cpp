//===- SplitBlocks.cpp - Long blocks as calls of short functions ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A whole model is one block, with a branch for each check. Lowering those
// branches, selecting instructions and allocating registers all take time and
// memory that grow with the square of a function's length.

#include "../Lowering.h"
#include "RuntimeBuilder.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDSPLITBLOCKS
#include "braid/Conversion/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;

/// The ops of one part, nested ones included. Calling it costs next to nothing.
constexpr int64_t kPartOps = 1000;
/// A block of fewer ops is short, however much they hold.
constexpr unsigned kFewestOps = 200;

using Part = SmallVector<Operation *, 0>;

static int64_t countOps(Operation *op) {
  int64_t count = 0;
  op->walk([&](Operation *) { ++count; });
  return count;
}

static bool isConstant(Operation *op) {
  return op && op->hasTrait<OpTrait::ConstantLike>();
}

/// Memory on the stack must outlast the part that first uses it.
static bool isOnStack(Operation *op) {
  return isa<LLVM::AllocaOp, memref::AllocaOp>(op);
}

static bool canWait(Operation *op) {
  auto call = dyn_cast<LLVM::CallOp>(op);
  return call ? call.getCallee().value_or("").starts_with("braidRtInput")
              : !op->getNumRegions() && isMemoryEffectFree(op);
}

/// Cuts `block` into runs of ops. An op without effects then moves on to the
/// first part that uses it, so that no part passes on the weights of all.
static std::vector<Part> cut(Block &block) {
  DenseMap<Operation *, size_t> places;
  int64_t count = 0;
  for (Operation &op : block.without_terminator()) {
    if (!isConstant(&op) && !isOnStack(&op)) {
      places[&op] = count / kPartOps;
      count += std::min(countOps(&op), kPartOps);
    }
  }
  std::vector<Part> parts(count / kPartOps + 1);
  for (Operation &op : llvm::reverse(block)) {
    auto place = places.find(&op);
    if (place == places.end())
      continue;
    if (canWait(&op) && !op.use_empty()) {
      place->second = parts.size() - 1;
      for (Operation *user : op.getUsers())
        place->second = std::min(
            place->second, places.lookup_or(block.findAncestorOpInBlock(*user),
                                            place->second));
    }
    parts[place->second].push_back(&op);
  }
  for (Part &part : parts)
    std::reverse(part.begin(), part.end());
  return parts;
}

/// Replaces `part` by a call at the end of its block.
static void outline(RuntimeBuilder &builder, const Part &part) {
  Operation *end = part.front()->getBlock()->getTerminator();
  builder.moveTo(part.front());
  func::FuncOp function = builder.beginFunction("braid.part", {});
  Block &body = function.front();
  for (Operation *op : part)
    op->moveBefore(&body, body.end());
  auto isInside = [&](Region *region) {
    return function.getBody().isAncestor(region);
  };

  IRMapping inside;
  SmallVector<Value> arguments, results;
  for (Operation *op : part) {
    op->walk([&](Operation *user) {
      for (OpOperand &use : user->getOpOperands()) {
        Value value = use.get();
        if (isInside(value.getParentRegion()))
          continue;
        if (!inside.contains(value) && isConstant(value.getDefiningOp())) {
          OpBuilder::atBlockBegin(&body).clone(*value.getDefiningOp(), inside);
        } else if (!inside.contains(value)) {
          inside.map(value, body.addArgument(value.getType(), value.getLoc()));
          arguments.push_back(value);
        }
        use.set(inside.lookup(value));
      }
    });
    for (Value result : op->getResults())
      if (!llvm::all_of(result.getUsers(), [&](Operation *user) {
            return isInside(user->getParentRegion());
          }))
        results.push_back(result);
  }
  function.setType(builder.getFunctionType(body.getArgumentTypes(),
                                           ValueRange(results).getTypes()));
  builder.setInsertionPoint(end);
  auto call = func::CallOp::create(builder, function, arguments);
  for (auto [result, returned] : llvm::zip_equal(results, call.getResults()))
    result.replaceUsesWithIf(returned, [&](OpOperand &use) {
      return !isInside(use.getOwner()->getParentRegion());
    });
  builder.setInsertionPointToEnd(&body);
  func::ReturnOp::create(builder, results);
}

static bool shouldSplit(Block &block) {
  if (!isa<func::FuncOp, scf::ForOp, scf::IfOp, scf::WhileOp>(
          block.getParentOp()) ||
      !block.getParent()->hasOneBlock() ||
      !llvm::hasNItemsOrMore(block, kFewestOps))
    return false;
  int64_t count = 0;
  WalkResult result = block.walk([&](Operation *op) -> WalkResult {
    ++count;
    // A micro kernel looks at where the sizes of its blocks come from.
    return failure(
        isa_and_present<BraidDialect>(op->getDialect()) ||
        (isOnStack(op) && !llvm::all_of(op->getOperands(), [](Value size) {
           return isConstant(size.getDefiningOp());
         })));
  });
  return !result.wasInterrupted() && count >= 2 * kPartOps;
}

static void splitLongBlocks(RuntimeBuilder &builder, ModuleOp module) {
  SmallVector<Block *> blocks;
  for (auto function : module.getOps<func::FuncOp>())
    function.walk([&](Block *block) {
      if (shouldSplit(*block))
        blocks.push_back(block);
    });
  for (Block *block : blocks)
    for (const Part &part : cut(*block))
      if (!part.empty())
        outline(builder, part);
}

/// Leaves only the entry points visible to the linker.
static void hideSymbols(RuntimeBuilder &builder, ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isPublic() && !function.isExternal())
      function->setAttr("llvm.linkage",
                        LLVM::LinkageAttr::get(builder.getContext(),
                                               LLVM::Linkage::Internal));
  for (auto global : module.getOps<memref::GlobalOp>())
    if (!global.isExternal())
      global.setPrivate();
}

namespace {
struct SplitBlocks : braid::impl::BraidSplitBlocksBase<SplitBlocks> {
  void runOnOperation() override {
    RuntimeBuilder builder(getOperation());
    splitLongBlocks(builder, getOperation());
    hideSymbols(builder, getOperation());
  }
};
} // namespace
