//===- Subject.cpp - The program that a chain is timed in -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Subject.h"

#include "../braid-run/Inputs.h"
#include "../braid-run/Layouts.h"
#include "braid/Analysis/Constants.h"
#include "braid/Execution/Check.h"
#include "braid/Target/Gpu.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace braid;

constexpr StringLiteral kPrefix = "braid_";

static SetVector<Value> getUsedValues(Operation *op) {
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return used;
}

static void cloneWithOperands(OpBuilder &builder, Operation *op,
                              IRMapping &mapping) {
  for (Value used : getUsedValues(op))
    if (!mapping.contains(used))
      cloneWithOperands(builder, used.getDefiningOp(), mapping);
  builder.clone(*op, mapping);
}

/// Makes the subject a function of `chain` alone, if random values can stand
/// for its operands. Constants stay constants, as they are packed only once.
bool Subject::isolate(ChainOp chain) {
  auto isFixed = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.hasStaticShape() &&
           isa<FloatType>(tensor.getElementType());
  };
  ConstantAnalysis constants;
  SmallVector<Value> arguments =
      llvm::filter_to_vector(getUsedValues(chain), [&](Value value) {
        return !constants.isConstant(value);
      });
  TypeRange types = ValueRange(arguments).getTypes();
  if (!isa<func::FuncOp>(chain->getParentOp()) ||
      !llvm::all_of(types, isFixed) ||
      !llvm::all_of(chain.getResultTypes(), isFixed))
    return false;

  module = ModuleOp::create(chain.getLoc());
  (*module)->setAttrs(chain->getParentOfType<ModuleOp>()->getAttrDictionary());
  OpBuilder builder = OpBuilder::atBlockBegin(module->getBody());
  function = func::FuncOp::create(
      builder, chain.getLoc(), "chain",
      builder.getFunctionType(types, chain.getResultTypes()));
  builder.setInsertionPointToStart(function.addEntryBlock());
  IRMapping mapping;
  mapping.map(arguments, function.getArguments());
  cloneWithOperands(builder, chain, mapping);
  tuned = {cast<ChainOp>(mapping.lookup(chain.getOperation()))};
  func::ReturnOp::create(builder, chain.getLoc(), tuned.front().getResults());
  return true;
}

Subject::Subject(func::FuncOp entry, ArrayRef<ChainOp> chains,
                 const CommonOptions &options)
    : options(options) {
  isAlone = isolate(chains.front());
  if (isAlone)
    return;
  IRMapping mapping;
  module = cast<ModuleOp>(entry->getParentOp()->clone(mapping));
  function = cast<func::FuncOp>(mapping.lookup(entry.getOperation()));
  for (ChainOp chain : chains)
    tuned.push_back(cast<ChainOp>(mapping.lookup(chain.getOperation())));
  silence(*module);
}

llvm::Error Subject::makeInputs(ArrayRef<std::string> files,
                                ArrayRef<int64_t> sizes) {
  Signature signature = *getSignature(function);
  if (!isAlone && !files.empty())
    return readInputs(signature.inputs, files).moveInto(inputs);
  if (llvm::Error error =
          drawInputs(signature.inputs, isAlone ? sizes.take_front() : sizes,
                     /*seed=*/0)
              .moveInto(inputs))
    return error;
  drawLayouts(function, inputs, /*seed=*/0);
  return llvm::Error::success();
}

std::unique_ptr<Trial> Subject::prepare(ScheduleAttr schedule) {
  for (ChainOp chain : tuned)
    chain.setScheduleAttr(schedule);
  OwningOpRef<ModuleOp> copy = module->clone();
  auto trial = std::make_unique<Trial>();
  trial->schedule = schedule;
  if (failed(options.lower(*copy, kPrefix)))
    return nullptr;
  trial->executable =
      Executable::load(*copy, getEntryName(kPrefix, function.getName()),
                       *getSignature(function), options.links);
  if (!trial->executable ||
      failed(report(
          Invocation::prepare(*trial->executable, inputs, options.threads)
              .moveInto(trial->call))) ||
      failed(report(trial->call.run())))
    return nullptr;
  return trial;
}

llvm::Error Subject::check(const Trial &trial, const Trial &reference) {
  // TF32 has the digits of f16, and the tiles decide what is rounded to it.
  constexpr double kTf32Tolerance = 0x1p-8;
  double tolerance = std::max(
      getTolerance(*module),
      options.tf32 && isGpuTarget(options.target) ? kTf32Tolerance : 0);
  return checkOutputs(*reference.executable, inputs, trial.call.getOutputs(),
                      tolerance)
      .takeError();
}
