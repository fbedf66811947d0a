//===- GpuPlanner.cpp - Planning for a GPU --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Chains are cut by the same search as on a CPU. Only the price of a part
// differs, and what can be one.

#include "GpuPlanner.h"
#include "Report.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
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
    llvm::Expected<device::Plan> found =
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
    if (isContraction(&op) ||
        llvm::is_contained(op.getUsers(), body->getTerminator()) ||
        llvm::any_of(op.getOperands(), [&](Value x) {
          return computed.contains(x.getDefiningOp());
        }))
      computed.insert(&op);
  for (Operation &op : llvm::reverse(body->without_terminator()))
    if (!computed.contains(&op) &&
        llvm::any_of(op.getUsers(), [&](Operation *user) {
          return isContraction(user) || wanted.contains(user);
        }))
      wanted.insert(&op);
  for (Operation &op : llvm::make_early_inc_range(body->without_terminator()))
    if (wanted.contains(&op) &&
        !(isa<tensor::PadOp>(op) && llvm::all_of(op.getUsers(), isContraction)))
      rewriter.moveOpBefore(&op, chain);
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
    FailureOr<device::Plan> plan = device::getSchedule(*analyzed, gpu);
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
  for (auto [op, part] : llvm::zip_equal(chains, partition.parts)) {
    llvm::Expected<AnalyzedChain> analyzed = analyzeChain(op);
    llvm::Expected<device::Plan> plan =
        analyzed ? device::planChain(*analyzed, gpu, options)
                 : analyzed.takeError();
    if (!plan)
      return emitError(op.getLoc(), toString(plan.takeError()));
    device::setSchedule(*analyzed, plan->tiling);
    reporter.planned(*analyzed, *plan, gpu,
                     plan->tiling.l ? std::optional(part.unfused.cycles)
                                    : std::nullopt);
  }
  return chains;
}
