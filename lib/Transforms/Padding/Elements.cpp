//===- Elements.cpp - Elements of tensors as expressions ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Elements.h"

#include "Axes.h"
#include "braid/Analysis/Generics.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace braid;
using namespace braid::generics;
using namespace braid::padding;
using Kind = Term::Kind;

static constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::optional<double> Term::getNumber() const {
  auto number = dyn_cast_if_present<FloatAttr>(constant);
  return number ? std::optional(number.getValueAsDouble()) : std::nullopt;
}

SmallVector<const Term *> padding::getPostOrder(const Term *term) {
  SetVector<const Term *> order;
  SmallVector<const Term *> stack = {term};
  while (!stack.empty()) {
    ArrayRef<const Term *> operands = stack.back()->operands;
    const auto *next = llvm::find_if(
        operands, [&](const Term *x) { return !order.contains(x); });
    if (next == operands.end())
      order.insert(stack.pop_back_val());
    else
      stack.push_back(*next);
  }
  return SmallVector<const Term *>(order.getArrayRef());
}

Elements::Elements(MLIRContext *context, bool allowsFinite)
    : builder(context), allowsFinite(allowsFinite) {
  batch = intern({Kind::Symbol, Term::kBatch});
  position = intern({Kind::Symbol, Term::kPosition});
  unknown = intern({Kind::Symbol, Term::kUnknown});
  probe = intern({Kind::Symbol, Term::kProbe});
}

void Elements::assume(Mask mask) {
  assumed = mask;
  elements.clear();
}

const Term *Elements::intern(Term term) {
  for (const Term *operand : term.operands)
    term.parts |= operand->parts;
  Key key = {builder.getI32IntegerAttr(int(term.kind) << 8 | int(term.parts))
                 .getAsOpaquePointer(),
             term.type.getAsOpaquePointer(), term.constant.getAsOpaquePointer(),
             term.source.getAsOpaquePointer()};
  if (term.op)
    key.append({term.op->getName().getAsOpaquePointer(),
                term.op->getAttrDictionary().getAsOpaquePointer()});
  llvm::append_range(key, term.operands);
  const Term *own = &terms.try_emplace(key, std::move(term)).first->second;
  return own == assumed.test ? assumed.value : own;
}

const Term *Elements::getConstant(TypedAttr value) {
  return intern({Kind::Constant, 0, value.getType(), value});
}

const Term *Elements::getLow(Type type, double value, unsigned parts) {
  if (value == -kInfinity)
    return getConstant(builder.getFloatAttr(type, value));
  if (!allowsFinite || !(value <= kLow))
    return nullptr;
  return intern({Kind::Low, parts | Term::kUnknown, type,
                 builder.getFloatAttr(type, value)});
}

const Term *Elements::getScalar(OpFoldResult scalar) {
  auto value = dyn_cast<Value>(scalar);
  TypedAttr constant;
  if (!value)
    return getConstant(cast<TypedAttr>(cast<Attribute>(scalar)));
  if (matchPattern(value, m_Constant(&constant)))
    return getConstant(constant);
  return intern({Kind::Scalar, Term::kData, value.getType(), {}, value});
}

const Term *Elements::getSubscript(AffineExpr expr,
                                   ArrayRef<const Term *> loops) {
  if (auto loop = dyn_cast<AffineDimExpr>(expr))
    return loops[loop.getPosition()];
  auto fixed = dyn_cast<AffineConstantExpr>(expr);
  return fixed ? getConstant(builder.getIndexAttr(fixed.getValue())) : unknown;
}

bool Elements::isHidden(const Term *score) const {
  return score->getNumber().value_or(0) <= (allowsFinite ? kLow : -kInfinity);
}

//===----------------------------------------------------------------------===//
// Scalar ops
//===----------------------------------------------------------------------===//

static bool isInteger(const Term *term, int value) {
  auto integer = dyn_cast_if_present<IntegerAttr>(term->constant);
  return integer && integer.getValue().trySExtValue() == value;
}

const Term *Elements::simplifyInteger(Operation *op,
                                      ArrayRef<const Term *> operands) {
  const Term *first = operands.front(), *last = operands.back();
  if (isa<arith::IndexCastOp>(op) &&
      isa_and_present<arith::IndexCastOp>(first->op) &&
      first->type.isInteger(64))
    return first->operands.front();
  // A gather asks whether its subscript counts from the end.
  if (auto compare = dyn_cast<arith::CmpIOp>(op);
      compare && compare.getPredicate() == arith::CmpIPredicate::slt &&
      (first == batch || first == position) && isInteger(last, 0))
    return getConstant(builder.getBoolAttr(false));
  for (auto [x, y] : {std::pair(first, last), std::pair(last, first)}) {
    if ((isa<arith::AndIOp, arith::MulIOp>(op) && isInteger(x, 0)) ||
        (isa<arith::OrIOp>(op) && isInteger(x, -1)))
      return x;
    if ((isa<arith::AddIOp, arith::OrIOp>(op) && isInteger(x, 0)) ||
        (isa<arith::AndIOp>(op) && isInteger(x, -1)))
      return y;
  }
  return nullptr;
}

/// Takes what is not known to be finite.
const Term *Elements::simplifyFloat(Operation *op,
                                    ArrayRef<const Term *> operands) {
  const Term *first = operands.front(), *last = operands.back();
  Type type = op->getResult(0).getType();
  unsigned parts = first->parts | last->parts;
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) && first->getNumber())
    return getLow(type, *first->getNumber(), parts);
  if (isa<arith::SubFOp>(op) && (first->getNumber() || last->getNumber()))
    return getLow(
        type, first->getNumber().value_or(0) - last->getNumber().value_or(0),
        parts);
  if (isa<arith::DivFOp>(op) && first->getNumber() == 0)
    return first;
  if (isa<arith::DivFOp>(op) && first->getNumber() && last->isConstant())
    return getLow(type, *first->getNumber() / *last->getNumber(), parts);

  bool isMaximum = isa<arith::MaximumFOp, arith::MaxNumFOp>(op);
  for (auto [x, y] : {std::pair(first, last), std::pair(last, first)}) {
    if (!x->getNumber())
      continue;
    double number = *x->getNumber();
    if ((isa<arith::AddFOp>(op) && number == 0) ||
        (isMaximum && number == -kInfinity))
      return y;
    if (isa<arith::AddFOp>(op))
      return getLow(type, number + y->getNumber().value_or(0), parts);
    if (isa<arith::MulFOp>(op) && number == 0)
      return x;
    if (isa<arith::MulFOp>(op) && y->isConstant())
      return getLow(type, number * *y->getNumber(), parts);
    if (isMaximum && y->getNumber())
      return getLow(type, std::max(number, *y->getNumber()), parts);
  }
  return nullptr;
}

/// A folder may change its op, so it gets a copy.
static TypedAttr fold(Operation *op, ArrayRef<const Term *> operands) {
  if (!llvm::all_of(operands, [](const Term *x) { return x->isConstant(); }))
    return nullptr;
  Block constants;
  OwningOpRef<Operation *> copy = op->clone();
  SmallVector<Attribute> values;
  for (auto [use, term] : llvm::zip_equal(copy->getOpOperands(), operands)) {
    use.set(constants.addArgument(use.get().getType(), op->getLoc()));
    values.push_back(term->constant);
  }
  SmallVector<OpFoldResult> results;
  if (failed(copy->fold(values, results)) || results.empty())
    return nullptr;
  if (auto same = dyn_cast<Value>(results[0]))
    return operands[cast<BlockArgument>(same).getArgNumber()]->constant;
  return dyn_cast<TypedAttr>(cast<Attribute>(results[0]));
}

const Term *Elements::apply(Operation *op, ArrayRef<const Term *> operands) {
  Type type = op->getResult(0).getType();
  if (TypedAttr constant = fold(op, operands))
    return getConstant(constant);
  const Term *simple = nullptr;
  if (isa<arith::SelectOp>(op)) {
    const Term *yes = operands[1], *no = operands[2];
    if (operands[0]->isConstant())
      return isInteger(operands[0], 0) ? no : yes;
    if (yes == no && yes->isConstant())
      return yes;
    if (yes->getNumber() && no->getNumber())
      simple = getLow(type, std::max(*yes->getNumber(), *no->getNumber()),
                      operands[0]->parts | yes->parts | no->parts);
  } else if (!operands.empty()) {
    simple = isa<FloatType>(type) ? simplifyFloat(op, operands)
                                  : simplifyInteger(op, operands);
  }
  return simple ? simple
                : intern({Kind::Op,
                          0,
                          type,
                          {},
                          {},
                          op,
                          llvm::to_vector<3>(operands)});
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

SmallVector<const Term *> Elements::getYields(linalg::GenericOp op,
                                              ArrayRef<const Term *> loops,
                                              OpOperand *probed) {
  DenseMap<Value, const Term *> values;
  auto lookup = [&](Value value) {
    const Term *known = values.lookup(value);
    return known ? known : getScalar(value);
  };
  for (OpOperand &operand : op->getOpOperands()) {
    const Term *&term = values[op.getMatchingBlockArgument(&operand)];
    if (&operand == probed)
      term = probe;
    else if (op.isDpsInit(&operand))
      term = unknown;
    else if (op.isScalar(&operand))
      term = getScalar(operand.get());
    else
      term = getElement(operand.get(),
                        llvm::map_to_vector(getMap(operand).getResults(),
                                            [&](AffineExpr expr) {
                                              return getSubscript(expr, loops);
                                            }));
  }
  const Term *opaque = intern({Kind::Symbol, Term::kUnknown | Term::kProbe});
  for (Operation &inner : op.getBody()->without_terminator()) {
    const Term *term = opaque;
    if (auto index = dyn_cast<linalg::IndexOp>(inner))
      term = loops[index.getDim()];
    else if (auto read = dyn_cast<tensor::ExtractOp>(inner))
      term = getElement(read.getTensor(),
                        llvm::map_to_vector(read.getIndices(), lookup));
    else if (isScalarMath(inner) && inner.getNumResults() == 1 &&
             !inner.getNumRegions())
      term = apply(&inner, llvm::map_to_vector(inner.getOperands(), lookup));
    for (Value result : inner.getResults())
      values[result] = term;
  }
  return llvm::map_to_vector(op.getBody()->back().getOperands(), lookup);
}

/// The element in terms of the operands of its op, if that can be said.
const Term *Elements::follow(Value tensor, ArrayRef<const Term *> subscripts) {
  if (OpFoldResult splat = getSplat(tensor))
    return getScalar(splat);
  Operation *op = tensor.getDefiningOp();
  if (auto softmax = dyn_cast_if_present<SoftmaxOp>(op))
    return isHidden(getElement(softmax.getInput(), subscripts)) &&
                   subscripts[softmax.getDimension()] == position
               ? getConstant(builder.getZeroAttr(getElementTypeOrSelf(tensor)))
               : nullptr;
  std::optional<Nest> nest = op ? getNest(op) : std::nullopt;
  if (!nest || nest->reduced.any() || isa<tensor::ConcatOp>(op))
    return nullptr;

  unsigned number = cast<OpResult>(tensor).getResultNumber();
  SmallVector<const Term *> loops(nest->reduced.size(), unknown);
  for (auto [loop, subscript] :
       llvm::zip_equal(nest->results[number].loops, subscripts))
    if (loop != kNoLoop)
      loops[loop] = subscript;
  if (auto generic = dyn_cast<linalg::GenericOp>(op))
    return generic.getIndexingMapMatchingResult(cast<OpResult>(tensor))
                   .isPermutation()
               ? getYields(generic, loops)[number]
               : nullptr;

  const Access &source = nest->reads.front();
  SmallVector<const Term *> before;
  for (auto [loop, size] :
       llvm::zip_equal(source.loops, getTensorType(source.tensor).getShape())) {
    if (loop == kNoLoop && size != 1)
      return nullptr;
    before.push_back(size == 1 && loop == kNoLoop
                         ? getConstant(builder.getIndexAttr(0))
                         : loops[loop]);
  }
  return getElement(source.tensor, before);
}

const Term *Elements::getElement(Value tensor,
                                 ArrayRef<const Term *> subscripts) {
  // Masks take a few ops. This stops a walk down a residual stream.
  constexpr unsigned kMostDepth = 24;
  Key key = {tensor.getAsOpaquePointer()};
  llvm::append_range(key, subscripts);
  if (auto known = elements.find(key); known != elements.end())
    return known->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  const Term *term = depth < kMostDepth ? follow(tensor, subscripts) : nullptr;
  if (!term) {
    bool isPlain = llvm::all_of(subscripts, [&](const Term *x) {
      return x == batch || x == position || x->isConstant();
    });
    term = intern({Kind::Element,
                   unsigned(isPlain ? Term::kData : Term::kUnknown),
                   getElementTypeOrSelf(tensor),
                   {},
                   tensor,
                   nullptr,
                   llvm::to_vector<3>(subscripts)});
  }
  return elements[key] = term;
}

SmallVector<Mask> Elements::guessMasks(const Term *score, unsigned parts) {
  SmallVector<Mask> masks;
  for (const Term *test : getPostOrder(score)) {
    if (test->parts != (parts | Term::kData) || !test->type.isIntOrFloat())
      continue;
    // What is computed is low only through a part, which has its own guess.
    if (isa<FloatType>(test->type) && test->kind == Kind::Element) {
      for (double value : {kLow, -kInfinity})
        if (const Term *low = getLow(test->type, value, 0))
          masks.push_back({test, low});
    } else if (test->type.isInteger(1)) {
      masks.push_back({test, getConstant(builder.getBoolAttr(true))});
    }
    masks.push_back({test, getConstant(builder.getZeroAttr(test->type))});
  }
  return masks;
}
