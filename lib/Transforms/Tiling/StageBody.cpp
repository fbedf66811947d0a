//===- StageBody.cpp - The scalar code of a stage, on blocks --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StageBody.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using model::LoopId;

Value braid::convertFloat(IndexBuilder &b, Value value, Type type) {
  return convertScalarToDtype(b, b.getLoc(), value, type,
                              /*isUnsignedCast=*/false);
}

static bool isElementwise(const model::Access &access) {
  return !access.indirect && !access.isStart;
}

StageBody::StageBody(IndexBuilder &b, const AnalyzedChain &analyzed,
                     Blocks &blocks, const model::Step &step)
    : b(b), analyzed(analyzed), blocks(blocks), step(step),
      stage(analyzed.chain.stages[step.stage]) {
  for (const model::Index &index : step.output.indices)
    loops.push_back(*index.asLoop());
  loops.append(stage.reductions);
  for (LoopId loop : loops)
    offsets.push_back(blocks.spanOf(loop).offset);
}

SmallVector<model::View> StageBody::getInputs() const {
  SmallVector<model::View> views;
  for (auto [access, view] : llvm::zip_equal(stage.inputs, step.inputs))
    if (isElementwise(access))
      views.push_back(view);
  return views;
}

Value StageBody::lookUp(const OperandSource &source, ValueRange position) {
  const model::Access &access = stage.inputs[*source.input];
  SmallVector<Value> indices =
      llvm::map_to_vector(source.subscripts, [&](AffineExpr subscript) {
        return b.apply(subscript, position);
      });
  Value table = blocks.whole(step.inputs[*source.input].buffer);
  return LookupOp::create(
      b, getElementTypeOrSelf(table), table, indices,
      access.padded ? b.materialize(analyzed.fillers[access.filler]) : nullptr,
      SmallVector<int64_t>(llvm::make_first_range(access.padding)));
}

Value StageBody::lookUp(tensor::ExtractOp extract, const IRMapping &mapping) {
  const model::Access *table =
      llvm::find_if(stage.inputs, [&](const model::Access &access) {
        return access.indirect &&
               analyzed.tensors[access.tensor] == extract.getTensor();
      });
  auto at = llvm::map_to_vector(extract.getIndices(), [&](Value index) {
    return mapping.lookupOrDefault(index);
  });
  return LookupOp::create(
      b, extract.getLoc(), extract.getType(),
      blocks.whole(step.inputs[table - stage.inputs.begin()].buffer), at,
      /*filler=*/Value(), ArrayRef<int64_t>());
}

SmallVector<Value> StageBody::emit(ValueRange indices, ValueRange elements,
                                   ValueRange carried) {
  auto op = cast<linalg::GenericOp>(analyzed.stages[step.stage]);
  SmallVector<Value> position;
  for (LoopId loop : analyzed.iterators[step.stage]) {
    size_t own = llvm::find(loops, loop) - loops.begin();
    auto as = [&](Type type, Value value) {
      return isNarrow ? b.createOrFold<arith::IndexCastOp>(type, value) : value;
    };
    Value index = as(b.getI32Type(), indices[own]),
          offset = as(b.getI32Type(), offsets[own]);
    position.push_back(as(b.getIndexType(),
                          b.createOrFold<arith::AddIOp>(
                              index, offset,
                              isNarrow ? arith::IntegerOverflowFlags::nsw
                                       : arith::IntegerOverflowFlags::none)));
  }

  IRMapping mapping;
  mapping.map(op.getRegionOutputArgs(), carried);
  auto next = elements.begin();
  for (auto [argument, source] :
       llvm::zip(op.getRegionInputArgs(), analyzed.sources[step.stage])) {
    // A tile may hold a narrow float widened, so narrowing it again is exact.
    if (source.scalar)
      mapping.map(argument, b.materialize(source.scalar));
    else if (source.input)
      mapping.map(argument, isElementwise(stage.inputs[*source.input])
                                ? convertFloat(b, *next++, argument.getType())
                                : lookUp(source, position));
  }
  for (Operation &scalar : op.getBody()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(scalar)) {
      mapping.map(index.getResult(), position[index.getDim()]);
    } else if (auto found = bypassed.find(&scalar); found != bypassed.end()) {
      mapping.map(scalar.getResult(0),
                  mapping.lookupOrDefault(scalar.getOperand(found->second)));
    } else if (auto extract = dyn_cast<tensor::ExtractOp>(scalar)) {
      mapping.map(extract.getResult(), lookUp(extract, mapping));
    } else {
      b.clone(scalar, mapping)->walk([&](tensor::ExtractOp nested) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPoint(nested);
        nested.replaceAllUsesWith(lookUp(nested, {}));
        nested.erase();
      });
    }
  }
  // A position that nothing uses would keep the kernel from merging its loops.
  SmallVector<Value> results = llvm::map_to_vector(
      op.getBody()->getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); });
  for (Value value : position)
    if (Operation *sum = value.getDefiningOp();
        sum && sum->use_empty() && sum->getBlock() == b.getBlock() &&
        !llvm::is_contained(results, value))
      sum->erase();
  return results;
}
