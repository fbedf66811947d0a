//===- TransformOps.cpp - Scripting Braid ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/TransformOps/TransformOps.h"

#include "braid/Target/Target.h"
#include "braid/TransformOps/Extension.h"
#include "braid/Transforms/Forming/Passes.h"
#include "braid/Transforms/Planning/PlanChain.h"
#include "braid/Transforms/Tiling/TileChain.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/Threading.h"

using namespace mlir;
using namespace braid;
using mlir::transform::TransformResults;
using mlir::transform::TransformRewriter;
using mlir::transform::TransformState;
using Outcome = DiagnosedSilenceableFailure;

#define GET_OP_CLASSES
#include "braid/TransformOps/TransformOps.cpp.inc"

/// Runs `step`, which leaves the payload valid even if it fails, and turns its
/// errors into a silenceable failure.
static Outcome attempt(MLIRContext *context,
                       function_ref<LogicalResult()> step) {
  SmallVector<Diagnostic> errors;
  // Scripts may run on other functions at the same time.
  uint64_t thread = llvm::get_threadid();
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (llvm::get_threadid() != thread ||
        diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return failure();
    errors.push_back(std::move(diagnostic));
    return success();
  });
  return succeeded(step()) ? Outcome::success()
                           : Outcome::silenceableFailure(std::move(errors));
}

/// Takes `step` on each chain that `handle` holds, until one fails.
static Outcome forEachChain(Operation *script, Value handle,
                            TransformState &state,
                            function_ref<LogicalResult(ChainOp)> step) {
  return attempt(script->getContext(), [&]() -> LogicalResult {
    auto targets = llvm::to_vector(state.getPayloadOps(handle));
    for (Operation *target : targets) {
      if (isa<ChainOp>(target))
        continue;
      InFlightDiagnostic error = emitError(script->getLoc())
                                 << "expected a braid.chain, not "
                                 << target->getName();
      error.attachNote(target->getLoc()) << "the target";
      return error;
    }
    return success(llvm::all_of(targets, [&](Operation *target) {
      return succeeded(step(cast<ChainOp>(target)));
    }));
  });
}

static LogicalResult checkHasSchedule(Operation *script, ChainOp chain) {
  if (chain.getScheduleAttr())
    return success();
  InFlightDiagnostic error =
      emitError(script->getLoc())
      << "the chain has no schedule; apply transform.braid.schedule first";
  error.attachNote(chain.getLoc()) << "the chain";
  return error;
}

Outcome braid::transform::FormChainsOp::apply(TransformRewriter &,
                                              TransformResults &results,
                                              TransformState &state) {
  auto targets = llvm::to_vector(state.getPayloadOps(getTarget()));
  for (Operation *target : targets) {
    if (target->hasTrait<OpTrait::IsIsolatedFromAbove>())
      continue;
    Outcome error = emitSilenceableError()
                    << "expected a function or a module, not "
                    << target->getName();
    error.attachNote(target->getLoc()) << "the target";
    return error;
  }
  SmallVector<Operation *> chains;
  for (Operation *target : targets) {
    PassManager pm(target->getName());
    buildFormProductChainsPipeline(pm);
    if (failed(pm.run(target)))
      return Outcome::definiteFailure();
    target->walk([&](ChainOp chain) { chains.push_back(chain); });
  }
  results.set(cast<OpResult>(getTransformed()), targets);
  results.set(cast<OpResult>(getChains()), chains);
  return Outcome::success();
}

Outcome braid::transform::ScheduleOp::apply(TransformRewriter &rewriter,
                                            TransformResults &results,
                                            TransformState &state) {
  SmallVector<Operation *> scheduled;
  Outcome outcome = forEachChain(*this, getTarget(), state, [&](ChainOp chain) {
    ScheduleAttr before = chain.getScheduleAttr();
    if (getScheduleAttr())
      chain.setScheduleAttr(getScheduleAttr());
    FailureOr<SmallVector<ChainOp>> parts = planChain(rewriter, chain);
    if (succeeded(parts))
      llvm::append_range(scheduled, *parts);
    else if (getScheduleAttr())
      chain.setScheduleAttr(before);
    return LogicalResult(parts);
  });
  results.set(cast<OpResult>(getScheduled()), scheduled);
  return outcome;
}

LogicalResult braid::transform::SetProviderOp::verify() {
  if (!isa<Provider>(getProvider()))
    return emitOpError() << getProvider() << " is not a micro kernel provider";
  return success();
}

void braid::transform::SetProviderOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  mlir::transform::onlyReadsHandle(getTargetMutable(), effects);
  mlir::transform::modifiesPayload(effects);
}

Outcome braid::transform::SetProviderOp::apply(TransformRewriter &rewriter,
                                               TransformResults &,
                                               TransformState &state) {
  auto setProvider = [&](ChainOp chain) -> LogicalResult {
    if (failed(checkHasSchedule(*this, chain)))
      return failure();
    ScheduleAttr schedule = chain.getScheduleAttr();
    SmallVector<ProductAttr> products(schedule.getProducts());
    if (getProduct() && *getProduct() >= products.size())
      return mlir::emitError(getLoc())
             << "there is no product " << *getProduct() << "; the chain has "
             << products.size();
    for (auto [index, product] : llvm::enumerate(products))
      if (getProduct().value_or(index) == index)
        product = ProductAttr::get(getContext(), product.getNest(),
                                   product.getLanes(), product.getRows(),
                                   product.getPackLhs(), product.getPackRhs(),
                                   product.getKeepHalo(), getProvider());
    rewriter.modifyOpInPlace(chain, [&] {
      chain.setScheduleAttr(
          ScheduleAttr::get(getContext(), schedule.getParallel(), products,
                            schedule.getSerial(), schedule.getLanes()));
    });
    return success();
  };
  return forEachChain(*this, getTarget(), state, setProvider);
}

Outcome braid::transform::TileOp::apply(TransformRewriter &rewriter,
                                        TransformResults &results,
                                        TransformState &state) {
  SmallVector<Operation *> work;
  Outcome outcome = forEachChain(*this, getTarget(), state, [&](ChainOp chain) {
    if (failed(checkHasSchedule(*this, chain)))
      return failure();
    Block *block = chain->getBlock();
    Operation *before = chain->getPrevNode();
    Block::iterator end = std::next(chain->getIterator());
    FailureOr<model::Machine> machine = getMachine(chain);
    if (failed(machine) || failed(tileChain(rewriter, chain, *machine)))
      return failure();
    for (Operation &op : llvm::make_range(
             before ? std::next(before->getIterator()) : block->begin(), end))
      if (isa<WorkOp>(op))
        work.push_back(&op);
    return success();
  });
  results.set(cast<OpResult>(getWork()), work);
  return outcome;
}

namespace {
struct Extension : mlir::transform::TransformDialectExtension<Extension> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Extension)
  using Base::Base;

  void init() {
    declareDependentDialect<BraidDialect>();
    // No dialect can be loaded once a script runs.
    declareGeneratedDialect<affine::AffineDialect>();
    declareGeneratedDialect<bufferization::BufferizationDialect>();
    declareGeneratedDialect<cf::ControlFlowDialect>();
    declareGeneratedDialect<scf::SCFDialect>();
    registerTransformOps<
#define GET_OP_LIST
#include "braid/TransformOps/TransformOps.cpp.inc"
        >();
  }
};
} // namespace

void braid::registerTransformOps(DialectRegistry &registry) {
  registry.addExtensions<Extension>();
}
