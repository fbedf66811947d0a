//===- Plan.cpp - The braid-plan pass -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "GpuPlanner.h"
#include "Partition.h"
#include "Report.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Target/Gpu.h"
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
/// of it, so threads are better given whole segments.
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
      *analyzed,
      model::estimateCost(sized, found->first, found->second, machine),
      std::nullopt);
  return success();
}

/// Replaces `chain` by the parts that the model prefers, each with a schedule.
static FailureOr<SmallVector<ChainOp>>
planChain(RewriterBase &rewriter, ChainOp chain, Planner &planner,
          Fusing fusing, Reporter &reporter, const Records *records = nullptr) {
  Partition partition = partitionChain(chain, planner, fusing);
  for (const Cut &cut : partition.cuts)
    reporter.notFused(chain, cut.stage, cut.reason);

  SmallVector<ChainOp> chains =
      splitChain(rewriter, chain,
                 llvm::map_to_vector(partition.parts, [](const Part &part) {
                   return part.stages;
                 }));
  for (auto [op, part] : llvm::zip_equal(chains, partition.parts)) {
    // Its stages have passed already, so only the user's names can be at fault.
    llvm::Expected<AnalyzedChain> analyzed = analyzeChain(op);
    if (!analyzed)
      return emitError(op.getLoc(), llvm::toString(analyzed.takeError()));
    setSchedule(*analyzed, part.plan.schedule);
    FailureOr<bool> isTuned =
        records ? records->apply(*analyzed, planner.getMachine()) : false;
    if (failed(isTuned) ||
        (*isTuned && failed(keepSchedule(op, planner.getMachine(), reporter))))
      return failure();
    if (!*isTuned)
      reporter.planned(*analyzed, part.plan.cost,
                       part.plan.schedule.products.size() > 1
                           ? std::optional(part.unfused)
                           : std::nullopt);
    if (records)
      reporter.lookedUp(*isTuned);
  }
  return chains;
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
  if (std::optional<model::Gpu> gpu = getGpu(chain))
    return planForGpu(rewriter, chain, *gpu, {}, Fusing::WhereItGains,
                      /*os=*/nullptr);
  FailureOr<model::Machine> machine = getPlanningMachine(chain);
  if (failed(machine))
    return failure();
  Planner planner(*machine, /*seed=*/0);
  Reporter reporter(*machine, /*os=*/nullptr);
  if (!chain.getSchedule())
    return planChain(rewriter, chain, planner, Fusing::WhereItGains, reporter);
  if (failed(keepSchedule(chain, *machine, reporter)))
    return failure();
  return SmallVector<ChainOp>{chain};
}

namespace {
struct PlanPass : impl::BraidPlanBase<PlanPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    if (records.empty())
      return success();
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
    machine->threads = llvm::divideCeilSigned(machine->threads, copies);
    Planner planner(*machine, randomSeed);
    Reporter reporter(*machine, os);
    IRRewriter rewriter(&getContext());
    Fusing fusing = !fuse        ? Fusing::Never
                    : randomSeed ? Fusing::WhereLegal
                                 : Fusing::WhereItGains;
    bool ok = true;
    std::optional<model::Gpu> gpu = getGpu(chains.front());
    for (ChainOp chain : chains)
      ok &=
          gpu ? succeeded(planForGpu(rewriter, chain, *gpu, {tf32, randomSeed},
                                     fusing, os))
          : chain.getSchedule()
              ? succeeded(keepSchedule(chain, *machine, reporter))
              : succeeded(planChain(rewriter, chain, planner, fusing, reporter,
                                    measured ? &*measured : nullptr));
    return success(ok);
  }

  std::optional<Records> measured;
};
} // namespace
} // namespace braid
