//===- Bufferization.cpp - Bufferises braid.work --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Buffers.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace braid;

bool braid::isDense(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset = 0;
  return type.getLayout().isIdentity() ||
         (succeeded(type.getStridesAndOffset(strides, offset)) && offset == 0 &&
          type.areTrailingDimsContiguous(type.getRank()));
}

Value braid::getViewedBuffer(Value view) {
  while (auto op = view.getDefiningOp<ViewLikeOpInterface>())
    view = op.getViewSource();
  return view;
}

Value braid::allocateLike(OpBuilder &builder, MemRefType type, Value buffer) {
  Location loc = buffer.getLoc();
  SmallVector<Value> sizes;
  for (int64_t i = 0; i < type.getRank(); ++i)
    if (type.isDynamicDim(i))
      sizes.push_back(builder.createOrFold<memref::DimOp>(loc, buffer, i));
  return memref::AllocOp::create(builder, loc, type, sizes);
}

namespace {
struct WorkModel : DstBufferizableOpInterfaceExternalModel<WorkModel, WorkOp> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return !cast<WorkOp>(op).isDpsInit(&operand);
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    auto work = cast<WorkOp>(op);
    SmallVector<Value> operands, results;
    SmallVector<std::pair<Value, Value>> writeBacks;
    for (auto [operand, argument] :
         llvm::zip_equal(op->getOpOperands().drop_front(), work.getBuffers())) {
      Value &passed = operands.emplace_back(operand.get());
      if (!isa<TensorType>(passed.getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, passed, options, state);
      if (failed(buffer))
        return failure();
      // The body fixes the layout, so another one costs a copy.
      auto given = cast<MemRefType>(buffer->getType());
      auto wanted = cast<MemRefType>(argument.getType());
      bool isOutput = work.isDpsInit(&operand);
      if (isOutput)
        results.push_back(*buffer);
      if (isDense(given) && memref::CastOp::areCastCompatible(given, wanted)) {
        passed = rewriter.createOrFold<memref::CastOp>(op->getLoc(), wanted,
                                                       *buffer);
        continue;
      }
      passed = allocateLike(rewriter, wanted, *buffer);
      if (isOutput)
        writeBacks.emplace_back(passed, *buffer);
      else
        memref::CopyOp::create(rewriter, op->getLoc(), *buffer, passed);
    }

    size_t inputs = work.getInputs().size();
    auto replacement = WorkOp::create(
        rewriter, op->getLoc(), TypeRange(), work.getItems(),
        ValueRange(operands).take_front(inputs),
        ValueRange(operands).drop_front(inputs), work.getSerial(),
        work.getConstant(), work.getHeaviestFirst());
    replacement->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    rewriter.inlineRegionBefore(work.getRegion(), replacement.getRegion(),
                                replacement.getRegion().end());
    for (auto [from, to] : writeBacks)
      if (failed(options.createMemCpy(rewriter, op->getLoc(), from, to)))
        return failure();
    replaceOpWithBufferizedValues(rewriter, op, results);
    return success();
  }
};
} // namespace

void braid::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, BraidDialect *) {
    WorkOp::attachInterface<WorkModel>(*context);
  });
}
