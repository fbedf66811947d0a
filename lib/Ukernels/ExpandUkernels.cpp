//===- ExpandUkernels.cpp - Hands micro kernels to their providers --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Providers.h"
#include "braid/Gpu/Fragment.h"
#include "braid/Target/Target.h"
#include "braid/Transforms/Pipelining/Passes.h"
#include "braid/Ukernels/Passes.h"
#include "braid/Ukernels/VectorKernel.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDEXPANDUKERNELS
#include "braid/Ukernels/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;

namespace {
struct VectorModel : Provider::ExternalModel<VectorModel, VectorProviderAttr> {
  LogicalResult expand(Attribute attr, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &machine) const {
    return expandToVector(builder, ukernel, machine,
                          cast<VectorProviderAttr>(attr));
  }
  std::shared_ptr<const model::ProductKernel> getKernel(Attribute attr) const {
    auto own = cast<VectorProviderAttr>(attr);
    return std::make_shared<VectorKernel>(
        model::RegisterTile{own.getRows(), own.getVectors()});
  }
};

struct LinalgModel : Provider::ExternalModel<LinalgModel, LinalgProviderAttr> {
  LogicalResult expand(Attribute, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &) const {
    expandToLinalg(builder, ukernel);
    return success();
  }
};

struct AmxModel : Provider::ExternalModel<AmxModel, AmxProviderAttr> {
  LogicalResult expand(Attribute, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &machine) const {
    return expandToAmx(builder, ukernel, machine);
  }
  std::shared_ptr<const model::ProductKernel> getKernel(Attribute) const {
    return createAmxKernel();
  }
};

struct CallModel : Provider::ExternalModel<CallModel, CallProviderAttr> {
  LogicalResult expand(Attribute attr, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &machine) const {
    return expandToCall(builder, ukernel, machine,
                        cast<CallProviderAttr>(attr));
  }
  std::shared_ptr<const model::ProductKernel> getKernel(Attribute) const {
    return createCallKernel();
  }
};

template <typename Attr>
struct GpuModel : Provider::ExternalModel<GpuModel<Attr>, Attr> {
  LogicalResult expand(Attribute attr, OpBuilder &builder, Operation *ukernel,
                       const model::Machine &machine) const {
    model::Engine engine = *getEngine(attr);
    if (engine == model::Engine::Wgmma)
      return success(machine.gpu->hasWgmma() &&
                     succeeded(expandToWgmma(builder, ukernel)));
    return engine == model::Engine::Fma
               ? expandToFma(builder, ukernel)
               : expandToMma(builder, ukernel, engine == model::Engine::Tf32);
  }
  std::optional<model::Engine> getEngine(Attribute attr) const {
    if (auto mma = dyn_cast<MmaProviderAttr>(attr))
      return mma.getTf32() ? model::Engine::Tf32 : model::Engine::Mma;
    return isa<WgmmaProviderAttr>(attr) ? model::Engine::Wgmma
                                        : model::Engine::Fma;
  }
};

struct ExpandUkernelsPass
    : braid::impl::BraidExpandUkernelsBase<ExpandUkernelsPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    FailureOr<Attribute> named = parseProvider(provider, context);
    chosen = named.value_or(nullptr);
    return named;
  }

  void runOnOperation() override {
    if (getOperation()
            ->walk([&](WorkOp work) -> WalkResult {
              return getLaunch(work) ? expandForGpu(work) : success();
            })
            .wasInterrupted())
      return signalPassFailure();
    if (onlyGpu)
      return;

    SmallVector<Operation *> ukernels;
    getOperation()->walk([&](Operation *op) {
      if (isUkernel(op) &&
          (!onlyAsserting || op->walk([](cf::AssertOp) {
                                 return WalkResult::interrupt();
                               }).wasInterrupted()))
        ukernels.push_back(op);
    });
    Operation *done = nullptr;
    for (Operation *ukernel : ukernels) {
      if (Operation *product = expandOnLoad(ukernel))
        done = product;
      else if (ukernel != done && failed(expand(ukernel)))
        return signalPassFailure();
      ukernel->erase();
    }
    // A provider may copy the body of a micro kernel as it is.
    getOperation()->walk<WalkOrder::PreOrder>([](Operation *op) {
      auto lookup = dyn_cast<LookupOp>(op);
      if (lookup)
        expandToLoad(lookup);
      return lookup || isUkernel(op) ? WalkResult::skip()
                                     : WalkResult::advance();
    });
  }

  LogicalResult expandForGpu(WorkOp work) {
    SmallVector<Operation *> ops;
    if (failed(pipelineCopies(work)))
      return failure();
    work.walk([&](Operation *op) {
      if (isUkernel(op) || isa<PinOp>(op))
        ops.push_back(op);
    });
    if (ops.empty())
      return success();
    FailureOr<model::Machine> machine = getMachine(work);
    if (failed(machine))
      return failure();
    if (!machine->gpu || isa_and_present<LinalgProviderAttr>(chosen))
      return emitError(
          work.getLoc(),
          "this work was tiled for a GPU, and cannot run on a CPU");
    for (Operation *op : ops) {
      device::DeviceBuilder b(op->getLoc(), op);
      auto own = dyn_cast_if_present<Provider>(
          chosen ? chosen : op->getAttr("provider"));
      if (auto pin = dyn_cast<PinOp>(op)) {
        for (Value block : pin.getFragments())
          if (std::optional<device::Fragment> fragment =
                  device::Fragment::of(b, block))
            fragment->pin();
      } else if (!(own && own.getEngine() &&
                   succeeded(own.expand(b, op, *machine))) &&
                 failed(expandToMma(b, op, /*tf32=*/false)) &&
                 failed(expandToFma(b, op))) {
        return op->emitOpError(
            "cannot run on a GPU with its blocks laid out like this");
      }
      op->erase();
    }
    IRRewriter rewriter(work);
    (void)runRegionDCE(rewriter, work->getRegions());
    device::allocateFragments(work);
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, work);
    return success();
  }

  FailureOr<model::Machine> getMachineFor(Operation *ukernel) {
    FailureOr<model::Machine> machine = getMachine(ukernel);
    if (succeeded(machine) && !intrinsics)
      machine->bf16DotProducts = machine->byteDotProducts =
          machine->byteMatrixProducts = machine->amx = false;
    return machine;
  }

  /// Expands a map and the product behind it as one, if it can, and returns
  /// that product.
  Operation *expandOnLoad(Operation *ukernel) {
    auto map = dyn_cast<MapOp>(ukernel);
    auto product = dyn_cast_if_present<GemmOp>(ukernel->getNextNode());
    if (!map || !product || !map->hasAttr(kOnLoadName) || !hasTarget(map))
      return nullptr;
    Attribute own = chosen ? chosen : product.getProviderAttr();
    auto options = own ? dyn_cast<VectorProviderAttr>(own)
                       : VectorProviderAttr::get(&getContext(), 0, 0);
    FailureOr<model::Machine> machine = getMachineFor(map);
    OpBuilder builder(map);
    return options && succeeded(machine) &&
                   succeeded(expandWithDecoding(builder, product, map, *machine,
                                                options))
               ? product
               : nullptr;
  }

  LogicalResult expand(Operation *ukernel) {
    OpBuilder builder(ukernel);
    if (isa<FetchOp, StoreOp>(ukernel) ||
        llvm::any_of(ukernel->getOperands(), [](Value block) {
          return getSpace<SharedAttr>(block) || getSpace<FragmentAttr>(block);
        }))
      return ukernel->emitOpError("is for a GPU, but in no work op with a '")
             << kLaunchName << "'";
    // This one needs no target.
    if (isa_and_present<LinalgProviderAttr>(chosen)) {
      expandToLinalg(builder, ukernel);
      return success();
    }
    FailureOr<model::Machine> machine = getMachineFor(ukernel);
    if (failed(machine))
      return failure();
    Attribute own = chosen ? chosen : ukernel->getAttr("provider");
    if (own && !isa<Provider>(own))
      return emitError(ukernel->getLoc())
             << own << " is not a micro kernel provider";
    if (auto call = dyn_cast_if_present<CallProviderAttr>(own);
        call && isa<GemmOp>(ukernel) &&
        failed(declareKernel(getOperation(), ukernel, call)))
      return failure();
    if (!own || cast<Provider>(own).getEngine() ||
        failed(cast<Provider>(own).expand(builder, ukernel, *machine)))
      expandByDefault(builder, ukernel, *machine);
    return success();
  }

  /// What the option names, if anything.
  Attribute chosen;
};
} // namespace

void braid::expandByDefault(OpBuilder &builder, Operation *ukernel,
                            const model::Machine &machine) {
  if (failed(
          expandToVector(builder, ukernel, machine,
                         VectorProviderAttr::get(builder.getContext(), 0, 0))))
    expandToLinalg(builder, ukernel);
}

void braid::registerProviders(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, BraidDialect *) {
    VectorProviderAttr::attachInterface<VectorModel>(*context);
    AmxProviderAttr::attachInterface<AmxModel>(*context);
    CallProviderAttr::attachInterface<CallModel>(*context);
    LinalgProviderAttr::attachInterface<LinalgModel>(*context);
    WgmmaProviderAttr::attachInterface<GpuModel<WgmmaProviderAttr>>(*context);
    MmaProviderAttr::attachInterface<GpuModel<MmaProviderAttr>>(*context);
    FmaProviderAttr::attachInterface<GpuModel<FmaProviderAttr>>(*context);
  });
}
