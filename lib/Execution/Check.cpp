//===- Check.cpp - Comparing results with the reference's -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Execution/Check.h"

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using llvm::Error;
using llvm::Expected;

namespace braid {

/// The wide types allow for the reordering of long sums. Sums of the narrow
/// ones are done in f32, so those allow four units in the last place.
constexpr double kF64Tolerance = 1e-12, kF32Tolerance = 1e-4,
                 kF16Tolerance = 0x1p-8, kBF16Tolerance = 0x1p-5;

/// The runs that sample the reference's noise, and the multiple of the largest
/// sample that counts as within it.
constexpr int kNoiseRuns = 3;
constexpr double kNoiseMargin = 4;

double getTolerance(ModuleOp module) {
  double tolerance = kF64Tolerance;
  module.walk([&](Operation *op) {
    if (!op->hasTrait<OpTrait::Elementwise>() &&
        !isa<SoftmaxOp, linalg::SoftmaxOp, linalg::WinogradFilterTransformOp,
             linalg::WinogradInputTransformOp,
             linalg::WinogradOutputTransformOp>(op) &&
        op->getName().getDialectNamespace() != "tosa")
      return;
    for (Type result : op->getResultTypes()) {
      Type type = getElementTypeOrSelf(result);
      tolerance = std::max(tolerance, type.isBF16()  ? kBF16Tolerance
                                      : type.isF16() ? kF16Tolerance
                                      : type.isF32() ? kF32Tolerance
                                                     : 0);
    }
  });
  return tolerance;
}

/// The op that gave `operand` its memory, if nothing has written that since.
static Operation *findUninitialized(OpOperand &operand) {
  Operation *source = operand.get().getDefiningOp();
  if (isa_and_present<memref::AllocOp, memref::AllocaOp>(source)) {
    Block *block = source->getBlock();
    Operation *reader = block->findAncestorOpInBlock(*operand.getOwner());
    auto isLater = [&](Operation *user) {
      Operation *beside = block->findAncestorOpInBlock(*user);
      return user == operand.getOwner() || isa<memref::DimOp>(user) ||
             (beside && reader && reader->isBeforeInBlock(beside));
    };
    return llvm::all_of(source->getUsers(), isLater) ? source : nullptr;
  }
  while (isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp, tensor::ExtractSliceOp>(source))
    source = source->getOperand(0).getDefiningOp();
  auto allocation = dyn_cast_if_present<bufferization::AllocTensorOp>(source);
  return isa_and_present<tensor::EmptyOp>(source) ||
                 (allocation && !allocation.getCopy())
             ? source
             : nullptr;
}

std::optional<UndefinedRead> findUndefinedRead(ModuleOp module) {
  std::optional<UndefinedRead> found;
  module.walk([&](linalg::LinalgOp op) {
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
      if (Operation *source = findUninitialized(*operand);
          source && !found && op.payloadUsesValueFromOperand(operand))
        found = {op.getLoc(), source->getLoc(), op.isDpsInit(operand)};
  });
  return found;
}

void UndefinedRead::report() const {
  InFlightDiagnostic error = emitError(reader);
  error << "check failed: this op "
        << (isAccumulator ? "adds to an uninitialised accumulator"
                          : "reads uninitialised values")
        << ", so its result is undefined";
  error.attachNote(source) << "these values are never set; use linalg.fill";
}

static bool isPrint(Operation *op) {
  auto call = dyn_cast<func::CallOp>(op);
  return isa<vector::PrintOp>(op) ||
         (call && call.getCallee().starts_with("print") &&
          call.getNumResults() == 0 &&
          cast<func::FuncOp>(call.resolveCallable()).isExternal());
}

void returnPrintedTensors(func::FuncOp function) {
  auto end = dyn_cast<func::ReturnOp>(function.front().getTerminator());
  if (!end || !SymbolTable::symbolKnownUseEmpty(function.getOperation(),
                                                function->getParentOp()))
    return;
  for (auto call : function.front().getOps<func::CallOp>()) {
    if (!isPrint(call) || call.getNumOperands() != 1)
      continue;
    auto cast = call.getOperand(0).getDefiningOp<tensor::CastOp>();
    if (!cast || !Parameter::of(cast.getSource().getType()))
      continue;
    end.getOperandsMutable().append(cast.getSource());
    (void)function.insertResult(function.getNumResults(),
                                cast.getSource().getType(), nullptr);
  }
}

void silence(ModuleOp module) {
  module.walk([](Operation *op) {
    if (isPrint(op))
      op->erase();
  });
}

/// The median of `magnitude(i)` where it is not zero, from a sample. A mask's
/// lowest float and what is not finite say nothing of the other values.
static double getTypical(int64_t count,
                         function_ref<double(int64_t)> magnitude) {
  constexpr int64_t kSamples = 1 << 16;
  constexpr double kMaskMagnitude = FLT_MAX / 4;
  Random random(0);
  std::vector<double> sample;
  for (int64_t i = 0; i < std::min(count, kSamples); ++i) {
    double value = magnitude(
        count <= kSamples ? i : static_cast<int64_t>(random.next() % count));
    if (value > 0 && value < kMaskMagnitude)
      sample.push_back(value);
  }
  if (sample.empty())
    return 0;
  auto middle = sample.begin() + static_cast<int64_t>(sample.size() / 2);
  std::nth_element(sample.begin(), middle, sample.end());
  return *middle;
}

/// Zero for equal values, NaNs included, and infinite if only one is finite.
static double getDistance(const Array &lhs, const Array &rhs, int64_t index) {
  if (!lhs.isFloat())
    return lhs.getInteger(index) == rhs.getInteger(index)
               ? 0
               : std::max(1.0, std::fabs(lhs.get(index) - rhs.get(index)));
  double a = lhs.get(index), b = rhs.get(index);
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::fabs(a - b) : INFINITY;
}

/// Moves floats by one unit in the last place. Whole numbers stay, as they may
/// be masks or counts that are compared exactly.
static void perturb(Array &array, Random &random) {
  for (int64_t i = 0; array.isFloat() && i < array.size(); ++i) {
    double value = array.get(i);
    if (std::isfinite(value) && value != std::floor(value))
      array.setInteger(i, array.getInteger(i) + (random.next() % 2 ? 1 : -1));
  }
}

/// For each output, how far each value moves when the inputs are perturbed.
static Expected<std::vector<std::vector<double>>>
measureNoise(const Executable &reference, ArrayRef<Array> inputs,
             ArrayRef<Array> expected) {
  std::vector<std::vector<double>> noise;
  for (const Array &output : expected)
    noise.emplace_back(output.size());
  Random random(0);
  for (int run = 0; run < kNoiseRuns; ++run) {
    std::vector<Array> perturbed(inputs.size());
    for (auto [copy, input] : llvm::zip(perturbed, inputs)) {
      if (Error error = input.clone().moveInto(copy))
        return error;
      perturb(copy, random);
    }
    Invocation call;
    if (Error error =
            Invocation::prepare(reference, perturbed, 1).moveInto(call))
      return error;
    if (Error error = call.run())
      return error;
    for (auto [moves, moved, output] :
         llvm::zip(noise, call.getOutputs(), expected))
      for (int64_t i = 0;
           moved.getShape() == output.getShape() && i < output.size(); ++i)
        if (double distance = getDistance(moved, output, i);
            std::isfinite(distance))
          moves[i] = std::max(moves[i], distance);
  }
  return noise;
}

static Error describeMismatch(size_t output, const Array &actual,
                              const Array &expected, int64_t first,
                              int64_t count) {
  SmallVector<int64_t> index =
      delinearize(first, computeStrides(actual.getShape()));
  return llvm::createStringError(llvm::formatv(
      "check failed: {0} of the {1} values of output {2} differ from the "
      "reference; the first, at [{3}], is {4} and should be {5}",
      count, actual.size(), output,
      llvm::make_range(index.begin(), index.end()),
      llvm::format("%.9g", actual.get(first)),
      llvm::format("%.9g", expected.get(first))));
}

Expected<CheckReport> checkOutputs(const Executable &reference,
                                   ArrayRef<Array> inputs,
                                   ArrayRef<Array> outputs, double tolerance) {
  Invocation call;
  if (Error error = Invocation::prepare(reference, inputs, 1).moveInto(call))
    return error;
  if (Error error = call.run())
    return error;

  CheckReport report;
  report.tolerance = tolerance;
  std::vector<std::vector<double>> noise;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const Array &actual = outputs[output];
    const Array &expected = call.getOutputs()[output];
    if (actual.getShape() != expected.getShape())
      return llvm::createStringError(llvm::formatv(
          "check failed: output {0} is {1}, but the reference's is {2}", output,
          actual.getParameter().str(), expected.getParameter().str()));

    // Below the smallest normal number, a float has no relative precision.
    double floor = actual.getType() == BRAID_F16   ? 0x1p-14
                   : actual.getType() == BRAID_F64 ? DBL_MIN / tolerance
                                                   : FLT_MIN / tolerance;
    double typical = getTypical(
        actual.size(), [&](int64_t i) { return std::fabs(expected.get(i)); });
    std::optional<double> typicalNoise;
    int64_t mismatches = 0, first = 0;
    for (int64_t i = 0; i < actual.size(); ++i) {
      report.nonFinite += !std::isfinite(expected.get(i));
      double distance = getDistance(actual, expected, i);
      if (distance == 0)
        continue;
      double scale = std::fabs(expected.get(i)) + typical + floor;
      double allowed = actual.isFloat() ? tolerance * scale : 0;
      if (std::isfinite(distance) && distance > allowed) {
        if (noise.empty())
          if (Error error = measureNoise(reference, inputs, call.getOutputs())
                                .moveInto(noise))
            return error;
        if (!typicalNoise)
          typicalNoise = getTypical(
              actual.size(), [&](int64_t j) { return noise[output][j]; });
        allowed += kNoiseMargin *
                   (noise[output][i] + (actual.isFloat() ? *typicalNoise : 0));
        report.withinNoise += distance <= allowed;
      }
      if (std::isfinite(distance) && distance <= allowed)
        report.largestError = std::max(report.largestError, distance / scale);
      else if (mismatches++ == 0)
        first = i;
    }
    if (mismatches)
      return describeMismatch(output, actual, expected, first, mismatches);
    report.total += actual.size();
  }
  return report;
}

} // namespace braid
