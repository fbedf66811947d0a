//===- Unpad.cpp - Padded batches as ragged ones --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Proof.h"
#include "braid/Target/Gpu.h"
#include "braid/Transforms/Import/Editing.h"
#include "braid/Transforms/Import/Passes.h"
#include "braid/Transforms/Padding/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDUNPAD
#include "braid/Transforms/Padding/Passes.h.inc"
} // namespace braid

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;

/// On a function: a unit, or the numbers of the results that it applies to.
static constexpr llvm::StringLiteral kSkipPaddingName = "braid.skip_padding";

namespace {
class Unpadder {
public:
  Unpadder(func::FuncOp function, llvm::SmallBitVector unwanted, bool isAsked)
      : function(function), unwanted(std::move(unwanted)), isAsked(isAsked) {}

  /// Packs what the mask of one softmax allows, if there is any such.
  bool packOnce();

  /// Why the latest attention stays padded, and where.
  std::optional<Location> obstacle;
  std::string reason;
  bool hasPacked = false;

private:
  bool tryAxes(SoftmaxOp seed, std::optional<unsigned> batchDim,
               Elements &elements);
  void blame(Operation *op);

  func::FuncOp function;
  llvm::SmallBitVector unwanted;
  bool isAsked;
  /// The layers of a model share their masks, and one proof covers them all.
  DenseSet<std::pair<const Term *, const Term *>> tried;
};
} // namespace

void Unpadder::blame(Operation *op) {
  if (obstacle || !op)
    return;
  obstacle = op->getLoc();
  reason = op->hasTrait<OpTrait::IsTerminator>()
               ? "the padded positions of a result are wanted"
               : ("'" + op->getName().getStringRef() +
                  "' may carry padded positions into kept ones")
                     .str();
}

bool Unpadder::tryAxes(SoftmaxOp seed, std::optional<unsigned> batchDim,
                       Elements &elements) {
  SmallVector<const Term *> at(seed.getType().getRank(), elements.unknown);
  at[seed.getDimension()] = elements.position;
  if (batchDim)
    at[*batchDim] = elements.batch;
  elements.assume({});
  for (Mask mask :
       elements.guessMasks(elements.getElement(seed.getInput(), at),
                           Term::kPosition | (batchDim ? Term::kBatch : 0))) {
    if (tried.contains({mask.test, mask.value}))
      continue;
    elements.assume(mask);
    if (!elements.isHidden(elements.getElement(seed.getInput(), at)))
      continue;
    tried.insert({mask.test, mask.value});
    AxisMap axes(seed.getInput(), batchDim, seed.getDimension());
    if (!axes.countPositions(axes.ofTensor(seed)))
      continue;
    Proof proof = prove(seed, mask, axes, elements, unwanted);
    if (proof.isUseful)
      obstacle.reset();
    if (!hasPacked || axes.countPositions(axes.ofTensor(seed)) > 1)
      blame(proof.obstacle);
    if (!proof.isUseful)
      continue;
    pack(function.front(), proof, axes);
    return hasPacked = true;
  }
  return false;
}

bool Unpadder::packOnce() {
  Elements elements(function.getContext(), isAsked);
  tried.clear();
  auto seeds = llvm::to_vector(function.front().getOps<SoftmaxOp>());
  for (SoftmaxOp seed : llvm::reverse(seeds)) {
    if (!isOnDenseTensors(seed))
      continue;
    for (unsigned dim : llvm::seq<unsigned>(seed.getType().getRank()))
      if (dim != seed.getDimension() && tryAxes(seed, dim, elements))
        return true;
    // A lone sequence seldom has padding.
    if (isAsked && tryAxes(seed, std::nullopt, elements))
      return true;
  }
  return false;
}

/// The results of `function` whose padding the attribute gives up.
static FailureOr<llvm::SmallBitVector> getUnwanted(func::FuncOp function,
                                                   Attribute given) {
  llvm::SmallBitVector unwanted(function.getNumResults(),
                                isa_and_present<UnitAttr>(given));
  if (!given || isa<UnitAttr>(given))
    return unwanted;
  auto numbers = dyn_cast<DenseI64ArrayAttr>(given);
  if (!numbers || llvm::any_of(numbers.asArrayRef(), [&](uint64_t number) {
        return number >= unwanted.size();
      }))
    return emitError(function.getLoc())
           << kSkipPaddingName
           << " must have no value, or an array<i64> of numbers of results";
  for (int64_t number : numbers.asArrayRef())
    unwanted.set(number);
  return unwanted;
}

namespace {
class UnpadPass : public braid::impl::BraidUnpadBase<UnpadPass> {
public:
  using Base::Base;

private:
  static OpPassManager getPreparation() {
    OpPassManager pm(ModuleOp::getOperationName());
    pm.addPass(createBraidCheckSizes());
    pm.addPass(createBraidGeneralize());
    pm.addPass(createBraidRecognizeSoftmax());
    return pm;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    getPreparation().getDependentDialects(registry);
  }

  LogicalResult initialize(MLIRContext *context) override {
    cleanup = Simplifier(context);
    return success();
  }

  FailureOr<bool> unpad(func::FuncOp function) {
    Attribute given = function->getAttr(kSkipPaddingName);
    if (!given && skipPadding && function.isPublic())
      given = UnitAttr::get(&getContext());
    FailureOr<llvm::SmallBitVector> unwanted = getUnwanted(function, given);
    if (failed(unwanted))
      return failure();
    if (!function.getBody().hasOneBlock() || getGpu(function))
      return false;

    Unpadder unpadder(function, *unwanted, bool(given));
    IRRewriter rewriter(function);
    // Each round takes a softmax into a map, or a product off padded rows.
    while (unpadder.packOnce())
      cleanup.run(rewriter, function);
    bool changed = unpadder.hasPacked;
    if (!given && prepared)
      return changed;
    if (unpadder.obstacle)
      emitRemark(*unpadder.obstacle)
          << "padding is computed: " << unpadder.reason;
    else if (!changed && !function.front().getOps<SoftmaxOp>().empty())
      emitRemark((*function.front().getOps<SoftmaxOp>().begin()).getLoc())
          << "no padding is skipped: no mask hides a key of this softmax from "
             "all queries";
    return changed;
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    OwningOpRef<Operation *> original;
    if (!prepared) {
      original = root->clone();
      OpPassManager pm = getPreparation();
      if (failed(runPipeline(pm, root)))
        return signalPassFailure();
    }
    bool changed = false;
    SmallVector<func::FuncOp> functions;
    root->walk([&](func::FuncOp function) { functions.push_back(function); });
    for (func::FuncOp function : functions) {
      FailureOr<bool> result = unpad(function);
      if (failed(result))
        return signalPassFailure();
      changed |= *result;
    }
    if (original && !changed)
      root->getRegion(0).takeBody(original->getRegion(0));
  }

  Simplifier cleanup;
};
} // namespace
