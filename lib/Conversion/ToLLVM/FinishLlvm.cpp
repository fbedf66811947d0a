//===- FinishLlvm.cpp - A module that any LLVM can compile ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"

#include "braid/Conversion/Passes.h"
#include "braid/Dialect/Rewriting.h"
#include "braid/Target/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;

namespace braid {
#define GEN_PASS_DEF_BRAIDFINISHLLVM
#include "braid/Conversion/Passes.h.inc"

/// Why the code generator would fail on `op`, or abort; empty if it would not.
static std::string explainFailure(Operation *op, bool hasSve) {
  auto isScalable = [](Type type) {
    auto vector = dyn_cast<VectorType>(type);
    return vector && vector.isScalable();
  };
  if (!hasSve &&
      (isa<LLVM::vscale>(op) || llvm::any_of(op->getResultTypes(), isScalable)))
    return "this op needs scalable vectors, which the target lacks; use "
           "vectors of a fixed length, or a target with SVE";
  if (isa_and_present<LLVM::LLVMDialect>(op->getDialect()) ||
      isa<ModuleOp, UnrealizedConversionCastOp>(op))
    return "";
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "Braid cannot compile '" << op->getName() << "'";
  if (op->getNumOperands())
    llvm::interleaveComma(op->getOperandTypes(), os << " on ");
  return text + " for this target; lower it to simpler ops first";
}

static LogicalResult checkLowered(ModuleOp module, bool hasSve) {
  Operation *cast = nullptr;
  WalkResult result =
      module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
        if (!cast && isa<UnrealizedConversionCastOp>(op))
          cast = op;
        std::string problem = explainFailure(op, hasSve);
        return problem.empty() ? WalkResult::advance()
                               : WalkResult(emitError(op->getLoc(), problem));
      });
  // A cast is mostly the trace of another op, which says more.
  if (cast && !result.wasInterrupted())
    return emitError(cast->getLoc())
           << "Braid cannot convert " << cast->getOperandTypes() << " to "
           << cast->getResultTypes();
  return failure(result.wasInterrupted());
}

void loadBooleansAsBytes(Operation *root) {
  root->walk([](LLVM::LoadOp load) {
    if (!load.getType().isInteger(1))
      return;
    ImplicitLocOpBuilder b(load.getLoc(), load->getNextNode());
    load.getResult().setType(b.getI8Type());
    auto isSet =
        LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ne, load,
                             LLVM::ConstantOp::create(b, b.getI8Type(), 0));
    load.getResult().replaceAllUsesExcept(isSet, isSet);
  });
}

/// SVE has no masked access to a bf16 vector of fixed length.
static void accessAsIntegers(Operation *op) {
  if (!isa<LLVM::MaskedLoadOp, LLVM::MaskedStoreOp>(op))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  auto getBits = [&](Value value) {
    return getElementTypeOrSelf(value).isBF16()
               ? withElement(value.getType(), b.getI16Type())
               : nullptr;
  };
  for (OpOperand &operand : op->getOpOperands())
    if (Type bits = getBits(operand.get()))
      operand.set(LLVM::BitcastOp::create(b, bits, operand.get()));
  b.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    if (Type bits = getBits(result)) {
      auto floats = LLVM::BitcastOp::create(b, result.getType(), result);
      result.replaceAllUsesExcept(floats, floats);
      result.setType(bits);
    }
  }
}

/// Has any tool compile for the CPU that the guard asks for, and keep vectors
/// of its length whole.
static void describeTarget(ModuleOp module, const llvm::TargetMachine &target,
                           int64_t vectorBytes, bool hasSve) {
  constexpr int64_t kSveGranuleBytes = 16;
  Builder builder(module);
  module->setAttr(LLVM::LLVMDialect::getTargetTripleAttrName(),
                  builder.getStringAttr(target.getTargetTriple().str()));
  module->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                  builder.getStringAttr(
                      target.createDataLayout().getStringRepresentation()));
  auto features = LLVM::TargetFeaturesAttr::get(
      module.getContext(), target.getTargetFeatureString());
  IntegerAttr granules = builder.getI32IntegerAttr(
      static_cast<int32_t>(vectorBytes / kSveGranuleBytes));
  for (auto function : module.getOps<LLVM::LLVMFuncOp>()) {
    if (function.isExternal())
      continue;
    function.setTargetCpu(target.getTargetCPU());
    if (!features.nullOrEmpty())
      function.setTargetFeaturesAttr(features);
    function.setPreferVectorWidth(std::to_string(8 * vectorBytes));
    if (hasSve)
      function.setVscaleRangeAttr(
          LLVM::VScaleRangeAttr::get(module.getContext(), granules, granules));
  }
}

namespace {
struct FinishLlvm : impl::BraidFinishLlvmBase<FinishLlvm> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<model::Machine> machine = getMachine(module);
    if (failed(machine))
      return signalPassFailure();
    bool hasSve = machine->isa == model::Isa::Sve;
    auto target = createTargetMachine(module);
    if (failed(target) || failed(checkLowered(module, hasSve)))
      return signalPassFailure();
    loadBooleansAsBytes(module);
    if ((*target)->getTargetTriple().isX86())
      keepRegisters(module);
    else
      module.walk(accessAsIntegers);
    describeTarget(module, **target, machine->vectorBytes, hasSve);
    guardEntryPoints(module, **target, hasSve ? machine->vectorBytes : 0);
  }
};
} // namespace
} // namespace braid
