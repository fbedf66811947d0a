//===- Bufferization.cpp - Bufferises braid.work --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Dialect/Braid.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace braid;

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
      FailureOr<Value> laidOut = castOrReallocMemRefValue(
          rewriter, *buffer, cast<MemRefType>(argument.getType()), options);
      if (failed(laidOut))
        return op->emitOpError("cannot pass a buffer of type ")
               << buffer->getType();
      passed = *laidOut;
      if (!work.isDpsInit(&operand))
        continue;
      results.push_back(*buffer);
      if (passed != *buffer && !passed.getDefiningOp<memref::CastOp>())
        writeBacks.emplace_back(passed, *buffer);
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
