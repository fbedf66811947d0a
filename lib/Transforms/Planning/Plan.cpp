//===- Plan.cpp - The braid-plan pass -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Branch.h"
#include "GpuChains.h"
#include "Join.h"
#include "Report.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Planning/Passes.h"
#include "braid/Transforms/Planning/PlanChain.h"
#include "braid/Transforms/Planning/Records.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/Remarks.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDPLAN
#include "braid/Transforms/Planning/Passes.h.inc"

/// The segments that a batch is taken to have, as its size is run-time data.
constexpr int64_t kTypicalSegments = 16;

/// Whether `chain` reduces each segment of a batch to a result of a fixed size,
/// as decoding does. Items within a segment would then interleave their reads
/// of it, so threads are better given whole segments, or long runs of their
/// rows.
static bool reducesSegments(ChainOp chain) {
  return chain->getParentOfType<RaggedMapOp>() &&
         llvm::all_of(chain.getResultTypes(),
                      [](Type type) {
                        return cast<ShapedType>(type).hasStaticShape();
                      }) &&
         chain
             .walk([](linalg::LinalgOp stage) {
               return stage.hasDynamicShape() ? WalkResult::interrupt()
                                              : WalkResult::advance();
             })
             .wasInterrupted();
}

/// Checks the schedule that the user gave `chain`, and reports its cost.
static LogicalResult keepSchedule(ChainOp chain, const model::Machine &machine,
                                  Reporter &reporter) {
  llvm::Expected<AnalyzedChain> analyzed = analyzeChain(chain);
  if (!analyzed)
    return emitError(chain.getLoc(), "cannot apply the schedule: ")
           << llvm::toString(analyzed.takeError());
  auto found = getSchedule(*analyzed, machine);
  if (failed(found))
    return failure();
  model::Chain sized =
      model::withNominalSizes(analyzed->chain, model::Nominal::Long);
  reporter.planned(
      *analyzed, found->second,
      model::estimateCost(sized, found->first, found->second, machine),
      std::nullopt);
  return success();
}

/// Replaces `chain` by the parts that the model prefers, and adds them to
/// `planned`.
static void cutChain(RewriterBase &rewriter, ChainOp chain, Planner &planner,
                     Fusing fusing, SmallVectorImpl<PlannedChain> &planned) {
  if (planner.getMachine().gpu)
    inlineStages(rewriter, chain);
  Partition partition = partitionChain(chain, planner, fusing);
  planned.push_back({nullptr, {}, std::move(partition.cuts)});
  SmallVector<ChainOp> chains =
      splitChain(rewriter, chain,
                 llvm::map_to_vector(partition.parts, [](const Part &part) {
                   return part.stages;
                 }));
  for (auto [op, part] : llvm::zip_equal(chains, partition.parts))
    planned.push_back({op, std::move(part)});
}

/// Gives the dynamic sizes at which the plan `first` is slow copies of the
/// chain with plans of their own. Returns all copies.
static SmallVector<ChainOp>
planOtherSizes(RewriterBase &rewriter, const AnalyzedChain &analyzed,
               const model::Plan &first, Planner &planner, Reporter &reporter) {
  // A chain in a loop is likely a block that another tool has cut to its size.
  if (!planner.getMachine().gpu &&
      analyzed.op->getParentOfType<LoopLikeOpInterface>())
    return SmallVector<ChainOp>{analyzed.op};
  ArrayRef<model::Variant> variants = planner.planVariants(analyzed, first);
  if (variants.size() == 1)
    return SmallVector<ChainOp>{analyzed.op};
  SmallVector<ChainOp> copies = branchOnSizes(rewriter, analyzed, variants);
  for (auto [copy, variant] :
       llvm::drop_begin(llvm::zip_equal(copies, variants))) {
    AnalyzedChain own = llvm::cantFail(analyzeChain(copy));
    setSchedule(own, variant.plan.schedule, planner.getProvider());
    reporter.plannedVariant(own, getSchedule(own, planner.getMachine())->second,
                            variant);
  }
  return copies;
}

/// Gives a chain the schedule of its plan or of its record, reports it, and
/// adds it to `scheduled`.
static LogicalResult attachSchedule(RewriterBase &rewriter,
                                    const PlannedChain &planned,
                                    Planner &planner, Reporter &reporter,
                                    const Records *records,
                                    SmallVectorImpl<ChainOp> &scheduled) {
  // Its stages have passed already, so only the user's names can be at fault.
  llvm::Expected<AnalyzedChain> analyzed =
      analyzeChain(planned.op, {planner.getProvider()});
  if (!analyzed)
    return emitError(planned.op->getLoc(),
                     llvm::toString(analyzed.takeError()));
  const model::Plan &plan = planned.part.plan;
  const model::Machine &machine = planner.getMachine();
  setSchedule(*analyzed, plan.schedule, planner.getProvider());
  if (plan.schedule.products.empty())
    records = nullptr;
  FailureOr<bool> isTuned =
      records ? records->apply(*analyzed, machine) : false;
  if (failed(isTuned) ||
      (*isTuned && failed(keepSchedule(planned.op, machine, reporter))))
    return failure();
  if (!*isTuned) {
    auto read = getSchedule(*analyzed, machine);
    if (failed(read))
      return failure();
    reporter.planned(*analyzed, read->second, plan.cost, planned.part.unfused);
  }
  if (records)
    reporter.lookedUp(*isTuned);
  if (planner.choosesAtRunTime && !*isTuned && !planner.drawsAtRandom())
    scheduled.append(
        planOtherSizes(rewriter, *analyzed, plan, planner, reporter));
  else
    scheduled.push_back(planned.op);
  return success();
}

static bool hasRecord(ChainOp chain, const Records &records) {
  llvm::Expected<AnalyzedChain> analyzed = analyzeChain(chain);
  if (llvm::errorToBool(analyzed.takeError()))
    return false;
  FailureOr<Record> wanted = describeForRecord(*analyzed);
  return succeeded(wanted) && records.find(*wanted);
}

/// Cuts and joins `chains`, and gives each a schedule. One that has a schedule
/// is checked and kept.
static FailureOr<SmallVector<ChainOp>>
planChains(RewriterBase &rewriter, ArrayRef<ChainOp> chains, Planner &planner,
           Fusing fusing, Reporter &reporter,
           const Records *records = nullptr) {
  SmallVector<PlannedChain, 0> planned;
  SmallVector<Operation *> scopes;
  for (ChainOp chain : chains) {
    Operation *scope = chain->getParentOp();
    if (chain.getSchedule())
      planned.push_back({chain, {}, {}, /*isFixed=*/true});
    else
      cutChain(rewriter, chain, planner, fusing, planned);
    scopes.resize(planned.size(), scope);
  }
  for (PlannedChain &chain : planned)
    chain.isFixed |= records && chain.op && hasRecord(chain.op, *records);
  if (!planner.getMachine().gpu)
    joinChains(rewriter, planned, planner, fusing);

  SmallVector<ChainOp> scheduled;
  bool ok = true;
  for (auto [chain, scope] : llvm::zip_equal(planned, scopes)) {
    for (const Cut &cut : chain.cuts)
      reporter.notFused(scope, cut.stage, cut.reason);
    if (!chain.op)
      continue;
    if (chain.op.getSchedule()) {
      ok &= succeeded(keepSchedule(chain.op, planner.getMachine(), reporter));
      scheduled.push_back(chain.op);
    } else {
      ok &= succeeded(attachSchedule(rewriter, chain, planner, reporter,
                                     records, scheduled));
    }
  }
  if (!ok)
    return failure();
  return scheduled;
}

FailureOr<model::Machine> getPlanningMachine(ChainOp chain) {
  FailureOr<model::Machine> machine = getMachine(chain);
  if (succeeded(machine) && reducesSegments(chain))
    machine->threads =
        llvm::divideCeilSigned(machine->threads, kTypicalSegments);
  return machine;
}

FailureOr<SmallVector<ChainOp>> planChain(RewriterBase &rewriter,
                                          ChainOp chain) {
  FailureOr<model::Machine> machine = getPlanningMachine(chain);
  if (failed(machine))
    return failure();
  Planner planner(*machine, /*seed=*/0);
  // A script for a CPU goes on with one chain for each part.
  planner.choosesAtRunTime = machine->gpu.has_value();
  Reporter reporter(*machine, /*os=*/nullptr);
  return planChains(rewriter, chain, planner, Fusing::WhereItGains, reporter);
}

namespace {
struct PlanPass : impl::BraidPlanBase<PlanPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    FailureOr<Attribute> named = parseProvider(provider, context);
    chosen = named.value_or(nullptr);
    if (hasBlockSettings(chosen))
      return emitError(UnknownLoc::get(context))
             << "the planner chooses the warps, stages and clusters of "
             << chosen << "; to fix them, write them in a schedule";
    if (failed(named) || records.empty())
      return named;
    if (llvm::Error error = Records::read(records).moveInto(measured))
      return emitError(UnknownLoc::get(context), toString(std::move(error)));
    return success();
  }

  void runOnOperation() override {
    // Nested modules may have targets of their own.
    llvm::MapVector<std::pair<ModuleOp, unsigned>, SmallVector<ChainOp>> chains;
    getOperation()->walk([&](ChainOp chain) {
      unsigned copies = reducesSegments(chain) ? kTypicalSegments : 1;
      chains[{chain->getParentOfType<ModuleOp>(), copies}].push_back(chain);
    });
    // One write keeps the plans of functions that run in parallel apart.
    std::string text;
    llvm::raw_string_ostream os(text);
    auto remark = remark::analysis(
        getOperation()->getLoc(),
        remark::RemarkOpts::name("Explanation").category("braid-explain"));
    for (auto &[key, own] : chains)
      if (failed(planAll(own, key.second, explain || remark ? &os : nullptr)))
        signalPassFailure();
    remark << remark::metric("Text", text);
    if (explain && !text.empty())
      (llvm::outs() << text).flush();
  }

  /// Plans `chains`, of each of which `copies` run at once.
  LogicalResult planAll(ArrayRef<ChainOp> chains, int64_t copies,
                        llvm::raw_ostream *os) {
    FailureOr<model::Machine> machine = getMachine(chains.front());
    if (failed(machine))
      return failure();
    bool splits = copies > 1 && machine->threads > 1 && !machine->gpu;
    machine->threads = llvm::divideCeilSigned(machine->threads, copies);
    // A provider for another kind of target declines everything.
    std::optional<model::Engine> engine =
        chosen ? cast<Provider>(chosen).getEngine() : std::nullopt;
    if (machine->gpu) {
      machine->gpu->tf32 = tf32;
      machine->gpu->engine = engine;
    }
    Planner planner(*machine, randomSeed,
                    engine.has_value() == machine->gpu.has_value() ? chosen
                                                                   : nullptr);
    planner.splitsSegments = splits;
    Reporter reporter(*machine, os);
    IRRewriter rewriter(&getContext(), &planner.constants);
    Fusing fusing = !fuse                   ? Fusing::Never
                    : randomSeed || fuseAll ? Fusing::WhereLegal
                                            : Fusing::WhereItGains;
    return planChains(rewriter, chains, planner, fusing, reporter,
                      measured ? &*measured : nullptr);
  }

  std::optional<Records> measured;
  Attribute chosen;
};
} // namespace
} // namespace braid
