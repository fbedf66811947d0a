//===- FuseRows.cpp - Runs row-wise work once over all segments -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// CoRa's loop fusion: (segment, row) becomes one loop over all rows. The ops
// that need a whole segment are left in smaller maps, between the dense ones.

#include "Maps.h"
#include "RowOps.h"

#include "braid/Dialect/Braid.h"
#include "braid/Dialect/Provenance.h"
#include "braid/Transforms/Ragged/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace braid {
#define GEN_PASS_DEF_BRAIDFUSEROWS
#include "braid/Transforms/Ragged/Passes.h.inc"
} // namespace braid

using namespace mlir;
using namespace braid;
using namespace braid::ragged;

static bool isAssertion(Operation &op) {
  return isa<cf::AssertOp, AssertOp>(op);
}

/// Gives all lengths that come from the same offsets one value.
static void unifyLengths(RaggedMapOp map) {
  DenseMap<Value, Value> lengths;
  auto builder = OpBuilder::atBlockBegin(map.getBody());
  map.walk([&](tensor::DimOp dim) {
    Size size = traceSize(dim.getResult());
    FromOffsetsOp source = getRowSource(size);
    if (!source || size.tensor.getParentBlock() != map.getBody())
      return;
    Value &length = lengths[source.getOffsets()];
    if (!length)
      length = size.build(builder, dim.getLoc());
    dim.replaceAllUsesWith(length);
  });
  for (auto dim : llvm::to_vector(map.getOps<tensor::DimOp>()))
    if (dim->use_empty())
      dim.erase();
}

namespace {

class RowFuser {
public:
  RowFuser(RaggedMapOp map, DenseSet<Operation *> rowOps)
      : map(map), rowOps(std::move(rowOps)), b(map.getLoc(), map) {}

  void run();

private:
  FromOffsetsOp getLayout(FromOffsetsOp source) {
    return layouts.try_emplace(source.getOffsets(), source).first->second;
  }
  Value getRows(FromOffsetsOp source) {
    return traceSize(getLayout(source).getValues(), 0).build(b, b.getLoc());
  }
  Value toRagged(Value tensor);
  Value toRows(Value tensor, Value ragged);
  Value getAllRows(Value tensor);
  void moveOut(Operation *op);
  RaggedMapOp extractMap(ValueRange yielded, TypeRange types,
                         ArrayRef<Operation *> also);

  RaggedMapOp map;
  DenseSet<Operation *> rowOps;
  ImplicitLocOpBuilder b;
  /// For each vector of offsets, the op whose rows the dense tensors have.
  DenseMap<Value, FromOffsetsOp> layouts;
  /// For a tensor of the body, the one that holds it for all segments.
  DenseMap<Value, Value> allRows;
};

} // namespace

Value RowFuser::toRagged(Value tensor) {
  FromOffsetsOp source = getRowSource(map, tensor);
  auto type = cast<RankedTensorType>(tensor.getType());
  DenseI64ArrayAttr typical;
  if (source.getTypical()) {
    SmallVector<int64_t> sizes(type.getNumDynamicDims());
    sizes.front() = source.getTypical()->front();
    typical = b.getDenseI64ArrayAttr(sizes);
  }
  return FromOffsetsOp::create(b, RaggedType::get(b.getContext(), type),
                               allRows.at(tensor), source.getOffsets(),
                               typical);
}

/// The rows of `ragged`, whose segments are `tensor`.
Value RowFuser::toRows(Value tensor, Value ragged) {
  FromOffsetsOp source = getRowSource(map, tensor);
  auto type = cast<RankedTensorType>(tensor.getType());
  if (auto from = ragged.getDefiningOp<FromOffsetsOp>();
      from && traceSize(from.getValues(), 0) ==
                  traceSize(getLayout(source).getValues(), 0))
    return b.createOrFold<tensor::CastOp>(type, from.getValues());
  SmallVector<Value> sizes = {getRows(source)};
  for (int64_t dim : llvm::seq<int64_t>(1, type.getRank()))
    if (type.isDynamicDim(dim))
      sizes.push_back(traceSize(tensor, dim).build(b, b.getLoc()));
  return ToOffsetsOp::create(b, type, ragged, source.getOffsets(), sizes);
}

Value RowFuser::getAllRows(Value tensor) {
  if (Value known = allRows.lookup(tensor))
    return known;
  Value ragged = getRaggedSource({{}, tensor, 0});
  if (!ragged) {
    Type type = RaggedType::get(b.getContext(),
                                cast<RankedTensorType>(tensor.getType()));
    ragged = extractMap(tensor, type, {}).getResult(0);
  }
  Value rows = toRows(tensor, ragged);
  return allRows[tensor] = rows;
}

void RowFuser::moveOut(Operation *op) {
  IRMapping mapping;
  for (Value operand : op->getOperands())
    if (!isOutside(map, operand))
      mapping.map(operand, operand.getType().isIndex()
                               ? getRows(getRowSource(traceSize(operand)))
                               : getAllRows(operand));
  Operation *dense = b.clone(*op, mapping);
  for (auto [own, all] : llvm::zip_equal(op->getResults(), dense->getResults()))
    allRows[own] = all;
}

/// A map that computes `yielded` and runs `also`, from what is known so far.
RaggedMapOp RowFuser::extractMap(ValueRange yielded, TypeRange types,
                                 ArrayRef<Operation *> also) {
  SmallVector<Value> inputs = map.getInputs(), slices(map.getSlices());
  DenseSet<Operation *> needed;
  SetVector<Value> values(yielded.begin(), yielded.end());
  auto need = [&](Operation *op) {
    needed.insert(op);
    values.insert_range(op->getOperands());
    getUsedValuesDefinedAbove(op->getRegions(), values);
  };
  llvm::for_each(also, need);
  for (size_t i = 0; i < values.size(); ++i) {
    Value value = values[i];
    Operation *op = value.getDefiningOp();
    if (!op || isOutside(map, value))
      continue;
    if (!allRows.contains(value) || makesRows(map, op)) {
      need(op);
      continue;
    }
    inputs.push_back(toRagged(value));
    slices.push_back(value);
  }

  auto part = RaggedMapOp::create(b, types, inputs);
  part->setDiscardableAttrs(map->getDiscardableAttrDictionary());
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&part.getRegion());
  slices.insert(slices.begin(), map.getSegment());
  IRMapping mapping;
  for (Value slice : slices)
    mapping.map(slice, body->addArgument(slice.getType(), slice.getLoc()));
  for (Operation &op : *map.getBody())
    if (needed.contains(&op))
      b.clone(op, mapping);
  YieldOp::create(b, llvm::map_to_vector(yielded, [&](Value value) {
                    return mapping.lookupOrDefault(value);
                  }));
  return part;
}

void RowFuser::run() {
  SmallVector<Operation *> assertions;
  for (Operation &op : *map.getBody()) {
    if (rowOps.contains(&op))
      moveOut(&op);
    else if (isAssertion(op))
      assertions.push_back(&op);
  }
  SmallVector<Value> results, yielded;
  for (auto [result, tensor] :
       llvm::zip_equal(map.getResults(), map.getYield()->getOperands())) {
    if (isa<RaggedType>(result.getType()) && allRows.contains(tensor)) {
      result.replaceAllUsesWith(toRagged(tensor));
      continue;
    }
    results.push_back(result);
    yielded.push_back(tensor);
  }
  if (!results.empty() || !assertions.empty()) {
    RaggedMapOp rest =
        extractMap(yielded, ValueRange(results).getTypes(), assertions);
    for (auto [from, to] : llvm::zip_equal(results, rest.getResults()))
      from.replaceAllUsesWith(to);
  }
  map.erase();
}

namespace {

struct FuseRowsPass : braid::impl::BraidFuseRowsBase<FuseRowsPass> {
  void runOnOperation() override {
    getOperation()->walk([](RaggedMapOp map) {
      hoistInvariants(map);
      unifyLengths(map);
      if (!llvm::all_of(*map.getBody(), [](Operation &op) {
            return isMemoryEffectFree(&op) || isAssertion(op);
          }))
        return;
      if (DenseSet<Operation *> rowOps = selectRowOps(map); !rowOps.empty())
        RowFuser(map, std::move(rowOps)).run();
    });
    eraseDeadConstants(getOperation());
  }
};

} // namespace
