//===- GpuPlanner.cpp - Planning for a GPU --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Chains are cut by the same search as on a CPU. Only the price of a part
// differs, and what can be one.

#include "GpuPlanner.h"
#include "Report.h"

#include "braid/Analysis/Extents.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace braid;

namespace {
class GpuPlanner : public Planner {
public:
  GpuPlanner(const model::Machine &clock, const model::Gpu &gpu,
             device::PlanOptions options)
      : Planner(clock, options.seed), gpu(gpu), options(options) {}

private:
  llvm::Expected<model::Plan> solve(const AnalyzedChain &analyzed) override {
    llvm::Expected<device::GpuPlan> found =
        device::planChain(analyzed, gpu, options);
    if (!found)
      return found.takeError();
    model::Plan plan;
    plan.cost.cycles = found->cost.cycles;
    plan.cost.multiplyAdds = found->cost.multiplyAdds;
    return plan;
  }

  const model::Gpu &gpu;
  device::PlanOptions options;
};
} // namespace

/// Moves the stages that only prepare an operand of a product out of `chain`.
/// Operands are copied to shared memory as they are.
static void hoistPreparations(RewriterBase &rewriter, ChainOp chain) {
  Block *body = chain.getBody();
  DenseSet<Operation *> computed, wanted;
  for (Operation &op : body->without_terminator())
    if (isProductStage(&op) ||
        llvm::is_contained(op.getUsers(), body->getTerminator()) ||
        llvm::any_of(op.getOperands(), [&](Value x) {
          return computed.contains(x.getDefiningOp());
        }))
      computed.insert(&op);
  for (Operation &op : llvm::reverse(body->without_terminator()))
    if (!computed.contains(&op) &&
        llvm::any_of(op.getUsers(), [&](Operation *user) {
          return isProductStage(user) || wanted.contains(user);
        }))
      wanted.insert(&op);
  for (Operation &op : llvm::make_early_inc_range(body->without_terminator()))
    if (wanted.contains(&op) && !(isa<tensor::PadOp>(op) &&
                                  llvm::all_of(op.getUsers(), isProductStage)))
      rewriter.moveOpBefore(&op, chain);
}

/// Replaces the chain by a copy for each of `plans`, in branches that take the
/// first to fill the chip. All compute into the same tensors.
static SmallVector<ChainOp> branchOnSizes(RewriterBase &rewriter,
                                          const AnalyzedChain &analyzed,
                                          ArrayRef<device::GpuPlan> plans,
                                          const model::Gpu &gpu) {
  ChainOp chain = analyzed.op;
  if (plans.size() == 1)
    return SmallVector<ChainOp>{chain};
  IndexBuilder b(chain.getLoc(), rewriter);
  b.setInsertionPoint(chain);
  SmallVector<Value> extents = buildExtents(b, analyzed);
  SmallVector<Value> destinations;
  for (auto [id, type] :
       llvm::zip_equal(analyzed.chain.results, chain.getResultTypes())) {
    auto tensorType = cast<RankedTensorType>(type);
    SmallVector<Value> sizes;
    for (auto [dim, loop] : llvm::enumerate(
             analyzed.chain.stages[*analyzed.chain.tensors[id].producer].loops))
      if (tensorType.isDynamicDim(dim))
        sizes.push_back(extents[loop]);
    destinations.push_back(tensor::EmptyOp::create(b, tensorType, sizes));
  }

  SmallVector<ChainOp> copies;
  auto addCopy = [&] {
    copies.push_back(cast<ChainOp>(b.clone(*chain)));
    SmallVector<Value> results;
    for (auto [result, destination] :
         llvm::zip_equal(copies.back().getResults(), destinations))
      results.push_back(bufferization::MaterializeInDestinationOp::create(
                            b, result, destination)
                            .getResult());
    scf::YieldOp::create(b, results);
  };
  scf::IfOp outermost;
  for (const device::GpuPlan &plan : plans.drop_back()) {
    auto branch = scf::IfOp::create(
        b, chain.getResultTypes(),
        device::buildFillsChip(b, analyzed, extents, plan.tiling, gpu),
        /*withElseRegion=*/true);
    if (outermost)
      scf::YieldOp::create(b, branch.getResults());
    else
      outermost = branch;
    b.setInsertionPointToStart(branch.thenBlock());
    addCopy();
    b.setInsertionPointToStart(branch.elseBlock());
  }
  addCopy();
  rewriter.replaceOp(chain, outermost);
  return copies;
}

FailureOr<SmallVector<ChainOp>>
braid::planForGpu(RewriterBase &rewriter, ChainOp chain, const model::Gpu &gpu,
                  device::PlanOptions options, Fusing fusing,
                  llvm::raw_ostream *os) {
  model::Machine clock;
  clock.gigahertz = gpu.gigahertz;
  Reporter reporter(clock, os);
  if (chain.getSchedule()) {
    llvm::Expected<AnalyzedChain> analyzed = analyzeChain(chain);
    if (!analyzed)
      return emitError(chain.getLoc(), "cannot apply the schedule: ")
             << toString(analyzed.takeError());
    FailureOr<device::GpuPlan> plan = device::getSchedule(*analyzed, gpu);
    if (failed(plan))
      return failure();
    reporter.planned(*analyzed, *plan, gpu, std::nullopt);
    return SmallVector<ChainOp>{chain};
  }

  hoistPreparations(rewriter, chain);
  GpuPlanner planner(clock, gpu, options);
  Partition partition = partitionChain(chain, planner, fusing);
  for (const Cut &cut : partition.cuts)
    reporter.notFused(chain, cut.stage, cut.reason);
  SmallVector<ChainOp> chains =
      splitChain(rewriter, chain,
                 llvm::map_to_vector(partition.parts, [](const Part &part) {
                   return part.stages;
                 }));
  SmallVector<ChainOp> planned;
  for (auto [op, part] : llvm::zip_equal(chains, partition.parts)) {
    llvm::Expected<AnalyzedChain> analyzed = analyzeChain(op);
    llvm::Expected<device::GpuPlan> plan =
        analyzed ? device::planChain(*analyzed, gpu, options)
                 : analyzed.takeError();
    if (!plan)
      return emitError(op.getLoc(), toString(plan.takeError()));
    SmallVector<device::GpuPlan, 1> plans =
        device::planSmallerSizes(*analyzed, *plan, gpu, options);
    SmallVector<ChainOp> copies =
        branchOnSizes(rewriter, *analyzed, plans, gpu);
    for (auto [copy, own] : llvm::zip_equal(copies, plans)) {
      AnalyzedChain again = llvm::cantFail(analyzeChain(copy));
      device::setSchedule(again, own.tiling);
      reporter.planned(again, own, gpu,
                       part.unfused && !own.isForSmallerSizes
                           ? std::optional(part.unfused->cycles)
                           : std::nullopt);
    }
    llvm::append_range(planned, copies);
  }
  return planned;
}
