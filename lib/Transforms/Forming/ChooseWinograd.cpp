//===- ChooseWinograd.cpp - Winograd's algorithm where it gains -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Winograd.h"

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Model/Solver.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Forming/Grouping.h"
#include "braid/Transforms/Forming/Passes.h"
#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDCHOOSEWINOGRAD
#include "braid/Transforms/Forming/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::GenericOp;

/// A function or a module that has this attribute overrules the model.
constexpr StringLiteral kWinogradName = "braid.winograd";
/// A convolution gives up fusing with its neighbours, and some accuracy, only
/// if that leaves at most this share of its time.
constexpr double kMostTime = 0.9;
/// With fewer channels than this, the transforms cost more than they can save.
constexpr int64_t kFewestChannels = 16;

namespace {
class Chooser {
public:
  /// Without a `machine`, every convolution is rewritten.
  Chooser(MLIRContext *context, std::optional<model::Machine> machine)
      : rewriter(context, &constants), machine(std::move(machine)) {}
  /// Returns whether it changed the IR.
  bool visit(GenericOp op);

private:
  double price(ArrayRef<Operation *> stages);
  bool gains(const Convolution &convolution, const WinogradForm &form);

  ConstantAnalysis constants;
  IRRewriter rewriter;
  std::optional<model::Machine> machine;
  /// A network repeats a few layers.
  DenseMap<std::tuple<Type, Type, Attribute>, bool> known;
};
} // namespace

double Chooser::price(ArrayRef<Operation *> stages) {
  if (std::optional<AnalyzedChain> analyzed =
          llvm::expectedToOptional(analyzeStages(stages, {{}, &constants}))) {
    auto solved = model::solve(analyzed->chain, *machine);
    if (const auto *plan = std::get_if<model::Plan>(&solved))
      return plan->cost.cycles;
  }
  return std::numeric_limits<double>::infinity();
}

bool Chooser::gains(const Convolution &convolution, const WinogradForm &form) {
  double cycles = price(form.stages);
  for (Operation *copy : form.copies)
    cycles += price(copy);
  Stages direct = {convolution.op};
  if (convolution.epilogue)
    direct.push_back(convolution.epilogue);
  return std::isfinite(cycles) && cycles <= kMostTime * price(direct);
}

bool Chooser::visit(GenericOp op) {
  std::optional<Convolution> convolution = matchConvolution(op);
  if (!convolution || op->hasAttr(kProviderName) ||
      !constants.isConstant(convolution->filter->get()))
    return false;
  std::tuple<Type, Type, Attribute> key = {convolution->image->get().getType(),
                                           op.getType(0),
                                           op.getIndexingMapsAttr()};
  SmallVector<int64_t> extents = op.getStaticLoopRanges();
  if (machine && (std::min(extents[convolution->channel],
                           extents[convolution->feature]) < kFewestChannels ||
                  !known.lookup_or(key, true)))
    return false;

  Operation *last = convolution->getLast(), *before = last->getPrevNode();
  WinogradForm form = buildWinograd(*convolution);
  if (machine && !known.contains(key))
    known[key] = gains(*convolution, form);
  if (!known.lookup_or(key, true) ||
      llvm::errorToBool(
          analyzeStages(form.stages, {{}, &constants}).takeError())) {
    while (last->getPrevNode() != before)
      rewriter.eraseOp(last->getPrevNode());
    return false;
  }
  rewriter.replaceAllUsesWith(convolution->getLast().getResult(0), form.result);
  wrapInChain(rewriter, form.stages, op.getLoc());
  if (convolution->epilogue)
    rewriter.eraseOp(convolution->epilogue);
  rewriter.eraseOp(op);
  return true;
}

/// The choice that the nearest op around `op` makes, if any does.
static FailureOr<BoolAttr> findChoice(Operation *op) {
  for (; op; op = op->getParentOp()) {
    Attribute choice = op->getAttr(kWinogradName);
    if (!choice)
      continue;
    if (auto flag = dyn_cast<BoolAttr>(choice))
      return flag;
    return emitError(op->getLoc())
           << "'" << kWinogradName << "' must be true or false";
  }
  return BoolAttr();
}

namespace {
class ChooseWinogradPass
    : public SimplifyingPass<
          braid::impl::BraidChooseWinogradBase<ChooseWinogradPass>> {
  void runOnOperation() override {
    forEachFunctionWithProducts(
        getOperation(), [&](RewriterBase &rewriter, Operation *function) {
          if (failed(rewrite(rewriter, function)))
            signalPassFailure();
        });
  }

  LogicalResult rewrite(RewriterBase &rewriter, Operation *function) {
    FailureOr<BoolAttr> choice = findChoice(function);
    FailureOr<model::Machine> machine = getMachine(function);
    if (failed(choice) || failed(machine))
      return failure();
    if (machine->gpu || (*choice && !choice->getValue()))
      return success();
    // Only in the entry block does work on constants run once.
    Chooser chooser(&getContext(),
                    *choice ? std::nullopt : std::optional(*machine));
    bool changed = false;
    for (GenericOp op : llvm::filter_to_vector(
             function->getRegion(0).front().getOps<GenericOp>(), isMultiplyAdd))
      changed |= chooser.visit(op);
    if (changed)
      cleanup.run(rewriter, function);
    return success();
  }
};
} // namespace
