//===- StepEmitter.h - The steps of a nest as ops on blocks -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H
#define BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H

#include "Blocks.h"

namespace braid {

/// The type of the elements of `buffer`.
mlir::Type getElementType(const AnalyzedChain &analyzed,
                          const model::Buffer &buffer);

/// The loop of each dimension of `output`.
llvm::SmallVector<model::LoopId> loopsOf(const model::View &output);

/// Emits steps in the body of `work`, at the builder's insertion point.
class StepEmitter {
public:
  StepEmitter(IndexBuilder &b, WorkOp work, const AnalyzedChain &analyzed,
              const model::Schedule &schedule, const model::Nest &nest,
              llvm::ArrayRef<mlir::Value> extents, Blocks &blocks)
      : b(b), work(work), analyzed(analyzed), schedule(schedule), nest(nest),
        extents(extents), blocks(blocks) {}
  virtual ~StepEmitter() = default;

  void emit(llvm::ArrayRef<model::Step> steps);

protected:
  using Body = llvm::function_ref<mlir::Value(mlir::ValueRange)>;

  virtual void emitStep(const model::Step &step);
  void emitLoop(const model::Step &step);
  void emitPlace(const model::Step &step);
  void emitCopy(const model::Step &step);
  void emitClearPadding(const model::Step &step);
  void emitSlide(const model::Step &step);
  void emitProduct(const model::Step &step);
  void emitGemm(const model::Step &step, bool accumulates, mlir::Value isLast);
  void emitMap(const model::Step &step);
  void emitReduce(const model::Step &step);
  void emitNormalize(const model::Step &step);
  void emitMerge(const model::Step &step);

  mlir::AffineMap mapOf(const model::View &view,
                        llvm::ArrayRef<model::LoopId> loops);
  void buildRegion(mlir::Region &region, size_t loops,
                   mlir::ValueRange operands,
                   llvm::function_ref<llvm::SmallVector<mlir::Value>(
                       mlir::ValueRange, mlir::ValueRange)>
                       body);
  void
  map(mlir::ValueRange inputs, llvm::ArrayRef<mlir::AffineMap> maps,
      mlir::Value output,
      llvm::function_ref<mlir::Value(mlir::ValueRange, mlir::ValueRange)> body);
  void
  map(llvm::ArrayRef<model::View> inputs, const model::View &output,
      llvm::function_ref<mlir::Value(mlir::ValueRange, mlir::ValueRange)> body);
  /// For a `body` that takes no indices.
  void update(llvm::ArrayRef<model::View> inputs, const model::View &output,
              Body body) {
    map(inputs, output,
        [&](mlir::ValueRange, mlir::ValueRange x) { return body(x); });
  }
  void fill(mlir::Value block, mlir::Value value) {
    map({}, {}, block,
        [&](mlir::ValueRange, mlir::ValueRange) { return value; });
  }
  /// The lowest finite float. Starting a maximum there keeps a block whose keys
  /// are all masked from giving exp(-inf - -inf).
  mlir::Value lowest();
  mlir::Value constant(double value) {
    mlir::Type type = analyzed.computeType;
    return mlir::arith::ConstantOp::create(
        b, type.isInteger() ? b.getIntegerAttr(type, int64_t(value))
                            : mlir::TypedAttr(b.getFloatAttr(type, value)));
  }

  IndexBuilder &b;
  WorkOp work;
  const AnalyzedChain &analyzed;
  const model::Schedule &schedule;
  const model::Nest &nest;
  llvm::ArrayRef<mlir::Value> extents;
  Blocks &blocks;
  const model::Chain &chain = analyzed.chain;
  /// The provider of the step being emitted.
  mlir::Attribute provider = {};
  /// The open loops, each with the size of its block and how far it is into it.
  struct OpenLoop {
    model::Tile tile;
    mlir::Value size, offset;
  };
  llvm::SmallVector<OpenLoop> open = {};
  /// What the scores of a softmax have yet to be multiplied by.
  llvm::SmallDenseMap<model::StageId, double> scales;
};

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_TILING_STEPEMITTER_H
