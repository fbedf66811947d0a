//===- GroupProducts.cpp - Chains around contractions ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The unit is a run: a contraction with the pointwise ops and softmaxes that
// only continue it. A chain starts from its last run and takes in producers,
// the latest first, so that all of a producer's readers are settled before it.

#include "braid/Transforms/Import/Editing.h"

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Transforms/Forming/Passes.h"

#include "mlir/IR/Matchers.h"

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
using Run = SmallVector<Operation *>;
/// The chain's loop for each of a stage's loops, or of a tensor's dimensions.
using LoopIds = SmallVector<unsigned>;
enum class Role { Batch, Row, Column, Summed };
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

static Role getRole(GenericOp product, unsigned loop) {
  if (!getResultMap(product).isFunctionOfDim(loop))
    return Role::Summed;
  if (isBatchLoop(product, loop))
    return Role::Batch;
  return getMap(product->getOpOperand(0)).isFunctionOfDim(loop) ? Role::Row
                                                                : Role::Column;
}

/// Whether `use` has heads (batch loops) that are part of the rows or columns
/// of the product of `run`, or the reverse. Apart from the attention, such a
/// projection is a plain 2-D product.
static bool regroupsHeads(const Run &run, OpOperand &use) {
  auto producer = cast<GenericOp>(run.front());
  auto consumer = dyn_cast<GenericOp>(use.getOwner());
  if (!isContraction(consumer) || hasWindow(consumer) || hasWindow(producer) ||
      llvm::any_of(run, llvm::IsaPred<SoftmaxOp>))
    return false;
  AffineMap toProducer =
      inverseAndBroadcastProjectedPermutation(getResultMap(producer));
  for (Operation *stage : ArrayRef(run).drop_back()) {
    OpOperand &next = *stage->use_begin();
    toProducer =
        toProducer.compose(getMap(next))
            .compose(inversePermutation(getResultMap(next.getOwner())));
  }
  SmallVector<std::pair<Role, Role>> roles;
  for (auto [loop, expr] :
       llvm::enumerate(toProducer.compose(getMap(use)).getResults()))
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      roles.emplace_back(getRole(producer, loop),
                         getRole(consumer, dim.getPosition()));
  for (auto [before, after] : roles)
    for (auto [otherBefore, otherAfter] : roles)
      if ((before == otherBefore && after == Role::Batch &&
           otherAfter != Role::Batch) ||
          (after == otherAfter && before == Role::Batch &&
           otherBefore != Role::Batch))
        return true;
  return false;
}

/// Moves `stages` into a new chain, which takes the place of the last one.
static ChainOp wrap(RewriterBase &rewriter, ArrayRef<Operation *> stages) {
  SmallPtrSet<Operation *, 8> inside(llvm::from_range, stages);
  auto isOutside = [&](OpOperand &use) {
    return !inside.contains(use.getOwner());
  };
  SmallVector<Value> results = {stages.back()->getResult(0)};
  for (Operation *stage : stages.drop_back())
    if (llvm::any_of(stage->getUses(), isOutside))
      results.push_back(stage->getResult(0));

  rewriter.setInsertionPoint(stages.back());
  Location loc = (*llvm::find_if(stages, isContraction))->getLoc();
  auto chain = ChainOp::create(rewriter, loc, ValueRange(results).getTypes());
  for (auto [from, to] : llvm::zip(results, chain.getResults()))
    rewriter.replaceUsesWithIf(from, to, isOutside);
  for (Operation *stage : stages)
    rewriter.moveOpBefore(stage, chain.getBody(), chain.getBody()->end());
  rewriter.setInsertionPointToEnd(chain.getBody());
  YieldOp::create(rewriter, loc, results);
  return chain;
}

/// Wraps `stages` if the analysis accepts them, and returns its reason if not.
static std::optional<std::string> tryWrap(RewriterBase &rewriter,
                                          ArrayRef<Operation *> stages) {
  SmallVector<Operation *> places = llvm::map_to_vector(
      stages, [](Operation *stage) { return stage->getNextNode(); });
  ChainOp chain = wrap(rewriter, stages);
  llvm::Error error = analyzeChain(chain).takeError();
  if (!error) {
    mergeLoops(rewriter, chain);
    return std::nullopt;
  }
  inlineChain(rewriter, chain);
  for (auto [stage, next] : llvm::reverse(llvm::zip_equal(stages, places)))
    rewriter.moveOpBefore(stage, next);
  return llvm::toString(std::move(error));
}

namespace {
/// Finds the chains of one block.
class Partitioner {
public:
  explicit Partitioner(Block &block) {
    for (Operation &op : block) {
      unsigned place = places.size();
      places[&op] = place;
      if (matchPattern(&op, m_Constant()) ||
          (op.getNumOperands() != 0 && isOnDenseTensors(&op) &&
           llvm::all_of(op.getOperands(), [&](Value operand) {
             Operation *source = operand.getDefiningOp();
             return constants.contains(source) ||
                    isa_and_present<tensor::EmptyOp>(source);
           })))
        constants.insert(&op);
      addToRun(&op);
    }
  }

  /// The runs of each chain, the last run first.
  SmallVector<SmallVector<Run>> partition(Block &block) {
    SmallVector<SmallVector<Run>> chains;
    for (Operation &op : llvm::reverse(block)) {
      auto run = runs.find(&op);
      if (run != runs.end() && isChainable(run->second.front()))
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
  void addToRun(Operation *op) {
    if (isChainable(op) || isPadStage(op)) {
      runs[op] = {op};
      return;
    }
    if (!isPointwise(op) && !(isa<SoftmaxOp>(op) && isOnDenseTensors(op)))
      return;
    Operation *latest = nullptr;
    for (OpOperand *input : getInputs(op)) {
      auto run = runs.find(input->get().getDefiningOp());
      if (run != runs.end() && isChainable(run->second.front()) &&
          input->get().hasOneUse() && getMap(*input).isPermutation() &&
          (!latest || places[latest] < places[run->first]))
        latest = run->first;
    }
    Run run = latest ? takeRun(latest) : Run();
    run.push_back(op);
    runs[op] = std::move(run);
  }

  Run takeRun(Operation *last) {
    Run run = std::move(runs[last]);
    runs.erase(last);
    return run;
  }

  SmallVector<Run> growFrom(Operation *root) {
    loops.clear();
    SmallVector<Run> chain;
    std::map<unsigned, Operation *> candidates;
    auto take = [&](Operation *last, const LoopIds &ids) {
      chain.push_back(takeRun(last));
      for (Operation *stage : llvm::reverse(chain.back())) {
        nameLoops(stage, stage == last ? ids : *getReadIds(stage));
        for (OpOperand *input : getInputs(stage))
          if (Operation *producer = input->get().getDefiningOp();
              runs.contains(producer))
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
    const Run &run = runs[last];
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

    if (isa<tensor::PadOp>(last))
      return true;
    // Of the ops that continue no product, a chain takes scales and
    // activations. The end of a norm is better fused with its reduction.
    if (!isChainable(run.front()))
      return !isResult && !constants.contains(last) &&
             getInputs(last).size() == 1 &&
             getUnusedDimsBitVector(getMap(last->getOpOperand(0))).none();
    return llvm::none_of(last->getUses(), [&](OpOperand &use) {
      return loops.contains(use.getOwner()) && regroupsHeads(run, use);
    });
  }

  static constexpr unsigned kFresh = 0;
  DenseMap<Operation *, unsigned> places;
  DenseSet<Operation *> constants;
  /// The runs that no chain has taken yet, by their last op.
  DenseMap<Operation *, Run> runs;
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
    Partitioner partitioner(*block);
    for (ArrayRef<Run> runs : partitioner.partition(*block)) {
      Run stages;
      for (const Run &run : runs)
        stages.append(run);
      partitioner.sort(stages);
      std::optional<std::string> reason = tryWrap(rewriter, stages);
      if (!reason)
        continue;
      emitRemark(stages.back()->getLoc()) << "not one chain: " << *reason;
      for (const Run &run : runs)
        if (isChainable(run.front()) && tryWrap(rewriter, run))
          (void)tryWrap(rewriter, run.front());
    }
  }
}

namespace {
class GroupProductsPass
    : public braid::impl::BraidGroupProductsBase<GroupProductsPass> {
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    Simplifier::addDependencies(registry);
  }

  LogicalResult initialize(MLIRContext *context) override {
    cleanup = Simplifier(context);
    return success();
  }

  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          groupProducts(rewriter, function);
          cleanup.run(rewriter, function);
        });
    for (auto op : collectFree<linalg::LinalgOp>(getOperation()))
      if (std::string reason = explainSlowProduct(op); !reason.empty())
        emitRemark(op.getLoc()) << "contraction is not in a chain: " << reason;
  }

  Simplifier cleanup;
};
} // namespace
