//===- Tokens.cpp - The positions that are computed -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tokens.h"

#include "braid/Transforms/Import/Editing.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;
using arith::CmpIPredicate;

SmallVector<unsigned> padding::getLayout(ArrayRef<Axis> dims) {
  auto positions = llvm::count(dims, Axis::Position);
  SmallVector<unsigned> layout;
  if (positions < 2)
    layout.push_back(
        llvm::find(dims, positions ? Axis::Position : Axis::Batch) -
        dims.begin());
  for (auto [dim, axis] : llvm::enumerate(dims))
    if (axis == Axis::Other || (axis == Axis::Position && positions > 1))
      layout.push_back(dim);
  return layout;
}

static OpFoldResult buildSize(OpBuilder &builder, Value tensor, unsigned dim) {
  RankedTensorType type = getTensorType(tensor);
  if (!type.isDynamicDim(dim))
    return builder.getIndexAttr(type.getDimSize(dim));
  return traceSize(tensor, dim).build(builder, tensor.getLoc());
}

SmallVector<OpFoldResult> padding::getPackedSizes(OpBuilder &builder,
                                                  Value tensor,
                                                  ArrayRef<Axis> dims,
                                                  Value tokens) {
  return llvm::map_to_vector(getLayout(dims), [&](unsigned dim) {
    return dims[dim] == Axis::Other ? buildSize(builder, tensor, dim) : tokens;
  });
}

static void check(OpBuilder &builder, Location loc, CmpIPredicate predicate,
                  const Size &lhs, const Size &rhs) {
  if (lhs == rhs)
    return;
  Value left = lhs.build(builder, loc), right = rhs.build(builder, loc);
  cf::AssertOp::create(
      builder, loc, arith::CmpIOp::create(builder, loc, predicate, left, right),
      "a tensor and its mask differ in their sequences or their length");
}

void Tokens::checkSizes(OpBuilder &builder, Location loc, Value tensor,
                        ArrayRef<Axis> dims) const {
  for (auto [dim, axis] : llvm::enumerate(dims))
    if (axis != Axis::Other)
      check(builder, loc, CmpIPredicate::eq, traceSize(tensor, dim),
            axis == Axis::Batch ? sequences : length);
}

/// Whether `mask` keeps the position `at` of the sequence `own`.
static Value buildKept(ImplicitLocOpBuilder &b, Mask mask, Value own,
                       Value at) {
  DenseMap<const Term *, Value> values;
  for (const Term *term : getPostOrder(mask.test)) {
    SmallVector<Value> operands = llvm::map_to_vector(
        term->operands, [&](const Term *x) { return values.at(x); });
    Value value = term->source;
    if (term->isConstant()) {
      value = arith::ConstantOp::create(b, term->constant);
    } else if (term->kind == Term::Kind::Symbol) {
      value = term->parts == Term::kBatch ? own : at;
    } else if (term->kind == Term::Kind::Element) {
      value = tensor::ExtractOp::create(b, term->source, operands);
    } else if (term->op) {
      Operation *copy = b.clone(*term->op);
      copy->setOperands(operands);
      value = copy->getResult(0);
    }
    values[term] = value;
  }
  Value test = values.at(mask.test);
  Value padding = arith::ConstantOp::create(b, mask.value->constant);
  if (isa<IntegerType>(test.getType()))
    return arith::CmpIOp::create(b, CmpIPredicate::ne, test, padding);
  return arith::CmpFOp::create(b,
                               mask.value->isConstant()
                                   ? arith::CmpFPredicate::UNE
                                   : arith::CmpFPredicate::UGT,
                               test, padding);
}

Tokens::Tokens(OpBuilder &builder, Location loc, const Proof &proof)
    : sequences(proof.sequences), length(proof.length) {
  ImplicitLocOpBuilder b(loc, builder);
  // The checks of the ops that read the mask may come later.
  for (const Term *term : getPostOrder(proof.mask.test))
    for (auto [dim, subscript] : llvm::enumerate(term->operands))
      if (term->kind == Term::Kind::Element && !subscript->isConstant())
        check(b, loc, CmpIPredicate::ule,
              subscript->parts == Term::kBatch ? sequences : length,
              traceSize(term->source, dim));

  Value zero = arith::ConstantIndexOp::create(b, 0);
  Value one = arith::ConstantIndexOp::create(b, 1);
  Value all = sequences.build(b, loc), each = length.build(b, loc);
  Value room = arith::MulIOp::create(b, all, each);
  Type integer = b.getI64Type();
  auto equals = [&](Value x, Value y) -> Value {
    return arith::CmpIOp::create(b, CmpIPredicate::eq, x, y);
  };
  auto put = [&](Value x, Value table, ValueRange at) -> Value {
    return tensor::InsertOp::create(
        b, arith::IndexCastOp::create(b, integer, x), table, at);
  };
  Value bounds = arith::AddIOp::create(b, all, one);
  Value starts = put(zero, createEmpty(b, loc, {bounds}, integer), zero);

  // Each position is written to the next free row, which it takes if it counts.
  auto outer = scf::ForOp::create(
      b, zero, all, one,
      ValueRange{zero, createEmpty(b, loc, {room}, integer),
                 createEmpty(b, loc, {room}, integer),
                 createEmpty(b, loc, {all, each}, integer),
                 createEmpty(b, loc, {all, each}, b.getI1Type()), starts});
  b.setInsertionPointToStart(outer.getBody());
  auto inner = scf::ForOp::create(
      b, zero, each, one, ValueRange(outer.getRegionIterArgs()).drop_back());
  b.setInsertionPointToStart(inner.getBody());
  Value own = outer.getInductionVar(), at = inner.getInductionVar();
  ValueRange state = inner.getRegionIterArgs();
  Value next = state[0], keeps = buildKept(b, proof.mask, own, at);
  Value counts = arith::OrIOp::create(b, keeps, equals(next, zero));
  for (OpFoldResult extra : proof.extras)
    counts = arith::OrIOp::create(
        b, counts, equals(at, getValueOrCreateConstantIndexOp(b, loc, extra)));
  Value after = arith::AddIOp::create(b, next, one);
  scf::YieldOp::create(
      b, ValueRange{arith::SelectOp::create(b, counts, after, next),
                    put(own, state[1], next), put(at, state[2], next),
                    put(arith::SelectOp::create(b, counts, next, zero),
                        state[3], {own, at}),
                    tensor::InsertOp::create(b, keeps, state[4],
                                             ValueRange{own, at})});
  b.setInsertionPointAfter(inner);
  SmallVector<Value> results = inner.getResults();
  Value following = arith::AddIOp::create(b, own, one);
  results.push_back(
      put(results[0], outer.getRegionIterArgs().back(), following));
  scf::YieldOp::create(b, results);

  b.setInsertionPointAfter(outer);
  count = outer.getResult(0);
  auto trim = [&](Value table) -> Value {
    return tensor::ExtractSliceOp::create(
        b, table, ArrayRef<OpFoldResult>{b.getIndexAttr(0)},
        ArrayRef<OpFoldResult>{count},
        ArrayRef<OpFoldResult>{b.getIndexAttr(1)});
  };
  sequence = trim(outer.getResult(1));
  position = trim(outer.getResult(2));
  row = outer.getResult(3);
  kept = outer.getResult(4);
  offsets = outer.getResult(5);
}

Value Tokens::gather(OpBuilder &builder, Location loc, Value tensor,
                     ArrayRef<Axis> dims, ValueRange tables) const {
  SmallVector<unsigned> layout = getLayout(dims);
  AffineMap loops = builder.getMultiDimIdentityMap(layout.size());
  auto getLoop = [&](unsigned dim) -> unsigned {
    return llvm::find_if(layout,
                         [&](unsigned own) {
                           return own == dim || (dims[dim] == Axis::Batch &&
                                                 dims[own] == Axis::Position);
                         }) -
           layout.begin();
  };
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  for (auto [dim, axis] : llvm::enumerate(dims)) {
    if (axis == Axis::Other)
      continue;
    inputs.push_back(tables[axis == Axis::Position]);
    maps.push_back(loops.getSubMap(getLoop(dim)));
  }
  maps.push_back(loops);
  Value tokens = traceSize(tables[1], 0).build(builder, loc);
  Value init =
      createEmpty(builder, loc, getPackedSizes(builder, tensor, dims, tokens),
                  getElementTypeOrSelf(tensor));
  auto read = [&](OpBuilder &b, ValueRange in) -> Value {
    SmallVector<Value> at;
    auto next = in.begin();
    for (auto [dim, axis] : llvm::enumerate(dims)) {
      if (axis == Axis::Other)
        at.push_back(linalg::IndexOp::create(b, loc, getLoop(dim)));
      else
        at.push_back(
            arith::IndexCastOp::create(b, loc, b.getIndexType(), *next++));
    }
    return tensor::ExtractOp::create(b, loc, tensor, at);
  };
  return createPointwise(builder, loc, inputs, init, maps, read).getResult(0);
}

Value Tokens::scatter(OpBuilder &builder, Location loc, Value rows, Value like,
                      ArrayRef<Axis> dims, TypedAttr fill) const {
  checkSizes(builder, loc, like, dims);
  SmallVector<OpFoldResult> sizes;
  SmallVector<AffineExpr> place(2, builder.getAffineConstantExpr(0));
  for (auto [dim, axis] : llvm::enumerate(dims)) {
    sizes.push_back(buildSize(builder, like, dim));
    if (axis != Axis::Other)
      place[axis == Axis::Position] = builder.getAffineDimExpr(dim);
  }
  AffineMap map = AffineMap::get(dims.size(), 0, place, builder.getContext());
  auto read = [&](OpBuilder &b, ValueRange in) -> Value {
    SmallVector<Value> at = {
        arith::IndexCastOp::create(b, loc, b.getIndexType(), in[0])};
    for (unsigned dim : llvm::drop_begin(getLayout(dims)))
      at.push_back(linalg::IndexOp::create(b, loc, dim));
    Value element = tensor::ExtractOp::create(b, loc, rows, at);
    if (!fill)
      return element;
    return arith::SelectOp::create(b, loc, in[1], element,
                                   arith::ConstantOp::create(b, loc, fill));
  };
  Value init = createEmpty(builder, loc, sizes, getElementTypeOrSelf(like));
  return createPointwise(
             builder, loc, {row, kept}, init,
             {map, map, builder.getMultiDimIdentityMap(dims.size())}, read)
      .getResult(0);
}

Value Tokens::split(OpBuilder &builder, Location loc, Value rows) const {
  RankedTensorType type = getTensorType(rows);
  DenseI64ArrayAttr typical;
  if (std::optional<int64_t> most =
          length.known ? getConstantIntValue(length.known) : std::nullopt) {
    SmallVector<int64_t> sizes(type.getNumDynamicDims());
    sizes.front() = llvm::divideCeilSigned(*most, 2);
    typical = builder.getDenseI64ArrayAttr(sizes);
  }
  return FromOffsetsOp::create(builder, loc,
                               RaggedType::get(builder.getContext(), type),
                               rows, offsets, typical);
}
