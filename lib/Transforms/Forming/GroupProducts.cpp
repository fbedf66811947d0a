//===- GroupProducts.cpp - Chains around contractions ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The unit is a strand: a contraction with the pointwise ops and softmaxes that
// only continue it. A chain starts from its last strand and takes in producers,
// the latest first, so that all of a producer's readers are settled before it.

#include "braid/Transforms/Import/Editing.h"

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Forming/Grouping.h"
#include "braid/Transforms/Forming/Passes.h"

#include <map>

namespace braid {
#define GEN_PASS_DEF_BRAIDGROUPPRODUCTS
#include "braid/Transforms/Forming/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

namespace {
using Strand = SmallVector<Operation *>;
/// The chain's loop for each of a stage's loops, or of a tensor's dimensions.
using LoopIds = SmallVector<unsigned>;
enum class LoopKind { Batch, Row, Column, Summed };
} // namespace

/// Whether `op` pads with zeros, by fixed amounts, for one contraction.
static bool isPadStage(Operation *op) {
  auto pad = dyn_cast<tensor::PadOp>(op);
  if (!pad || !pad.getLow().empty() || !pad.getHigh().empty() ||
      !pad->hasOneUse() || !isChainable(*pad->user_begin()))
    return false;
  auto isNegative = [](int64_t amount) { return amount < 0; };
  Value value = pad.getConstantPaddingValue();
  return value && isZero(value) &&
         llvm::none_of(pad.getStaticLow(), isNegative) &&
         llvm::none_of(pad.getStaticHigh(), isNegative);
}

/// Gives each contraction its own copy of a shared pad, which costs nothing.
static void unsharePads(RewriterBase &rewriter, Operation *root) {
  for (auto pad : collectFree<tensor::PadOp>(root)) {
    for (OpOperand &use : llvm::make_early_inc_range(pad->getUses())) {
      if (pad->hasOneUse() || !isChainable(use.getOwner()) ||
          !isZero(pad.getConstantPaddingValue()))
        continue;
      rewriter.setInsertionPoint(use.getOwner());
      use.set(rewriter.clone(*pad)->getResult(0));
    }
  }
}

static LoopKind getKind(GenericOp product, unsigned loop) {
  if (!getResultMap(product).isFunctionOfDim(loop))
    return LoopKind::Summed;
  if (isBatchLoop(product, loop))
    return LoopKind::Batch;
  return getMap(product->getOpOperand(0)).isFunctionOfDim(loop)
             ? LoopKind::Row
             : LoopKind::Column;
}

/// Whether `use` has heads or groups (batch loops) that are part of the rows or
/// columns of the product of `strand`, or the reverse. Apart from the attention
/// or the grouped convolution, such a projection is a plain 2-D product.
static bool regroupsHeads(const Strand &strand, OpOperand &use) {
  if (isPadStage(use.getOwner()))
    return regroupsHeads(strand, *use.getOwner()->use_begin());
  auto producer = cast<GenericOp>(strand.front());
  auto consumer = dyn_cast<GenericOp>(use.getOwner());
  if (!isContraction(consumer) ||
      llvm::any_of(strand, llvm::IsaPred<SoftmaxOp>))
    return false;
  AffineMap toProducer =
      inverseAndBroadcastProjectedPermutation(getResultMap(producer));
  for (Operation *stage : ArrayRef(strand).drop_back()) {
    OpOperand &next = *stage->use_begin();
    toProducer =
        toProducer.compose(getMap(next))
            .compose(inversePermutation(getResultMap(next.getOwner())));
  }
  SmallVector<std::pair<LoopKind, LoopKind>> kinds;
  for (auto [loop, expr] :
       llvm::enumerate(toProducer.compose(getMap(use)).getResults()))
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      kinds.emplace_back(getKind(producer, loop),
                         getKind(consumer, dim.getPosition()));
  for (auto [before, after] : kinds)
    for (auto [otherBefore, otherAfter] : kinds)
      if ((before == otherBefore && after == LoopKind::Batch &&
           otherAfter != LoopKind::Batch) ||
          (after == otherAfter && before == LoopKind::Batch &&
           otherBefore != LoopKind::Batch))
        return true;
  return false;
}

/// Wraps `stages` if the analysis accepts them, and returns its reason if not.
static std::optional<std::string> tryWrap(RewriterBase &rewriter,
                                          ArrayRef<Operation *> stages) {
  if (llvm::Error error = analyzeStages(stages).takeError())
    return llvm::toString(std::move(error));
  Location loc = (*llvm::find_if(stages, isContraction))->getLoc();
  mergeLoops(rewriter, wrapInChain(rewriter, stages, loc));
  return std::nullopt;
}

namespace {
/// Finds the chains of one block.
class ChainFinder {
public:
  explicit ChainFinder(Block &block) {
    for (Operation &op : block) {
      unsigned place = places.size();
      places[&op] = place;
      addToStrand(&op);
    }
  }

  /// The strands of each chain, the last strand first.
  SmallVector<SmallVector<Strand>> find(Block &block) {
    SmallVector<SmallVector<Strand>> chains;
    for (Operation &op : llvm::reverse(block)) {
      auto strand = strands.find(&op);
      if (strand != strands.end() && isChainable(strand->second.front()))
        chains.push_back(growFrom(&op));
    }
    return chains;
  }

  void sort(MutableArrayRef<Operation *> stages) {
    llvm::sort(stages, [&](Operation *a, Operation *b) {
      return places[a] < places[b];
    });
  }

private:
  void addToStrand(Operation *op) {
    if (isChainable(op) || isPadStage(op) || isDecoding(op)) {
      strands[op] = {op};
      return;
    }
    if (!isPointwise(op) && !(isa<SoftmaxOp>(op) && isOnDenseTensors(op)))
      return;
    Operation *latest = nullptr;
    for (OpOperand *input : getInputs(op)) {
      auto strand = strands.find(input->get().getDefiningOp());
      if (strand != strands.end() && isChainable(strand->second.front()) &&
          input->get().hasOneUse() && getMap(*input).isPermutation() &&
          (!latest || places[latest] < places[strand->first]))
        latest = strand->first;
    }
    Strand strand = latest ? takeStrand(latest) : Strand();
    strand.push_back(op);
    strands[op] = std::move(strand);
  }

  Strand takeStrand(Operation *last) {
    Strand strand = std::move(strands[last]);
    strands.erase(last);
    return strand;
  }

  SmallVector<Strand> growFrom(Operation *root) {
    loops.clear();
    SmallVector<Strand> chain;
    std::map<unsigned, Operation *> candidates;
    auto take = [&](Operation *last, const LoopIds &ids) {
      chain.push_back(takeStrand(last));
      for (Operation *stage : llvm::reverse(chain.back())) {
        nameLoops(stage, stage == last ? ids : *getReadIds(stage));
        for (OpOperand *input : getInputs(stage))
          if (Operation *producer = input->get().getDefiningOp();
              strands.contains(producer))
            candidates[places[producer]] = producer;
      }
    };
    take(root, LoopIds(getResultMap(root).getNumResults(), kFresh));
    while (!candidates.empty()) {
      Operation *last =
          candidates.extract(std::prev(candidates.end())).mapped();
      std::optional<LoopIds> ids = getReadIds(last);
      if (ids && canJoin(last, root))
        take(last, *ids);
    }
    return chain;
  }

  void nameLoops(Operation *stage, const LoopIds &resultIds) {
    AffineMap map = getResultMap(stage);
    LoopIds &ids = loops[stage] = LoopIds(map.getNumDims(), kFresh);
    for (auto [expr, id] : llvm::zip(map.getResults(), resultIds))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        ids[loop.getPosition()] = id;
    for (unsigned &id : ids)
      if (id == kFresh)
        id = ++numLoops;
  }

  /// The loops with which the chain reads the result of `producer`, if it reads
  /// all of it and all readers agree. A window or padding starts a new loop.
  std::optional<LoopIds> getReadIds(Operation *producer) {
    std::optional<LoopIds> agreed;
    for (OpOperand &use : producer->getUses()) {
      Operation *reader = use.getOwner();
      if (!loops.contains(reader))
        continue;
      // A stage that is broadcast, such as a per-channel gate, is small and
      // needed by every block.
      if (!llvm::is_contained(getInputs(reader), &use) ||
          (!isContraction(reader) && !getMap(use).isPermutation()))
        return std::nullopt;
      auto pad = dyn_cast<tensor::PadOp>(reader);
      LoopIds ids;
      for (auto [dim, expr] : llvm::enumerate(getMap(use).getResults())) {
        if (isa<AffineConstantExpr>(expr))
          return std::nullopt;
        auto loop = dyn_cast<AffineDimExpr>(expr);
        ids.push_back(loop && !(pad && pad.getPaddedDims()[dim])
                          ? loops[reader][loop.getPosition()]
                          : kFresh);
      }
      if (agreed && (ids != *agreed || llvm::is_contained(ids, kFresh)))
        return std::nullopt;
      agreed = ids;
    }
    return agreed;
  }

  bool canJoin(Operation *last, Operation *root) {
    const Strand &strand = strands[last];
    bool isResult = false;
    for (Operation *user : last->getUsers()) {
      if (loops.contains(user))
        continue;
      // A user before the chain's end may be one that the chain waits for.
      user = root->getBlock()->findAncestorOpInBlock(*user);
      if (user && places[user] <= places[root])
        return false;
      isResult = true;
    }
    // Blocks that overlap, or skip elements, do not write a result once.
    if (isResult && llvm::any_of(loops.keys(), [](Operation *stage) {
          return isContraction(stage) && hasWindow(cast<GenericOp>(stage));
        }))
      return false;

    if (isa<tensor::PadOp>(last) || isDecoding(last))
      return true;
    // Of the ops that continue no product, a chain takes scales and
    // activations. The end of a norm is better fused with its reduction.
    if (!isChainable(strand.front()))
      return !isResult && !constants.isConstant(last) &&
             getInputs(last).size() == 1 &&
             getUnusedDimsBitVector(getMap(last->getOpOperand(0))).none();
    // On a GPU, a depthwise convolution is a plain reduction, which cannot
    // stand beside a product.
    if (getGpu(root) && isProductStage(strand.front()) !=
                            llvm::any_of(loops.keys(), isProductStage))
      return false;
    return llvm::none_of(last->getUses(), [&](OpOperand &use) {
      return loops.contains(use.getOwner()) && regroupsHeads(strand, use);
    });
  }

  static constexpr unsigned kFresh = 0;
  DenseMap<Operation *, unsigned> places;
  ConstantAnalysis constants;
  /// The strands that no chain has taken yet, by their last op.
  DenseMap<Operation *, Strand> strands;
  /// The stages of the chain that is growing.
  DenseMap<Operation *, LoopIds> loops;
  unsigned numLoops = 0;
};
} // namespace

/// Wraps each chainable contraction, with its neighbours, in a chain.
static void groupProducts(RewriterBase &rewriter, Operation *root) {
  unsharePads(rewriter, root);
  llvm::SetVector<Block *> blocks;
  for (GenericOp op : collectGenerics(root))
    if (isChainable(op))
      blocks.insert(op->getBlock());

  for (Block *block : blocks) {
    ChainFinder finder(*block);
    for (ArrayRef<Strand> strands : finder.find(*block)) {
      Strand stages;
      for (const Strand &strand : strands)
        stages.append(strand);
      finder.sort(stages);
      std::optional<std::string> reason = tryWrap(rewriter, stages);
      if (!reason)
        continue;
      emitRemark(stages.back()->getLoc()) << "not one chain: " << *reason;
      for (const Strand &strand : strands)
        if (isChainable(strand.front()) && tryWrap(rewriter, strand))
          (void)tryWrap(rewriter, strand.front());
    }
  }
}

namespace {
class GroupProductsPass
    : public SimplifyingPass<
          braid::impl::BraidGroupProductsBase<GroupProductsPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          groupProducts(rewriter, function);
          cleanup.run(rewriter, function);
        });
    for (auto op : collectFree<linalg::LinalgOp>(getOperation()))
      if (std::string reason = explainSlowProduct(op); !reason.empty())
        emitRemark(op.getLoc())
            << "contraction is not in a chain of products: " << reason;
  }
};
} // namespace
