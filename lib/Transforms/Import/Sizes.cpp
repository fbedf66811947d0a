//===- Sizes.cpp - Dynamic sizes as products of symbols -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// With dynamic shapes torch-mlir spells a view as `tensor.reshape`, its sizes
// as the integer arithmetic that would infer a -1, and a broadcast that may do
// nothing as a gather. All three are plain once sizes can be compared.

#include "Steps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;

namespace {
/// A factor that is not negative, times sizes known only at run time.
struct Product {
  int64_t factor = 1;
  /// Sorted.
  SmallVector<unsigned, 4> symbols;

  bool operator==(const Product &other) const {
    return factor == other.factor && symbols == other.symbols;
  }
};
using Size = std::optional<Product>;
} // namespace

static Size constant(int64_t value) {
  return value < 0 ? Size() : Product{value, {}};
}

static bool areEqual(const Size &a, const Size &b) { return a && a == b; }

static Size multiply(const Size &a, const Size &b) {
  std::optional<int64_t> factor =
      a && b ? llvm::checkedMul(a->factor, b->factor) : std::nullopt;
  if (!factor)
    return std::nullopt;
  Product product{*factor, {}};
  std::merge(a->symbols.begin(), a->symbols.end(), b->symbols.begin(),
             b->symbols.end(), std::back_inserter(product.symbols));
  return product;
}

/// The quotient, if the division is exact.
static Size divide(const Size &a, const Size &b) {
  if (!a || !b || b->factor == 0 || a->factor % b->factor != 0)
    return std::nullopt;
  Product quotient{a->factor / b->factor, {}};
  std::set_difference(a->symbols.begin(), a->symbols.end(), b->symbols.begin(),
                      b->symbols.end(), std::back_inserter(quotient.symbols));
  return quotient.symbols.size() + b->symbols.size() == a->symbols.size()
             ? quotient
             : Size();
}

namespace {
/// Visits ops in program order. It erases none, since it remembers values.
class SizeResolver {
public:
  explicit SizeResolver(RewriterBase &rewriter) : rewriter(rewriter) {}

  void visit(Operation *op) {
    rewriter.setInsertionPoint(op);
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](arith::CmpIOp compare) { decide(compare); })
        .Case([&](arith::SelectOp select) { decide(select); })
        .Case([&](tensor::ReshapeOp reshape) { convert(reshape); })
        .Case([&](tensor::ExtractOp extract) { convert(extract); })
        .Default([&](Operation *) { evaluate(op); });
  }

private:
  Size get(OpFoldResult value) {
    if (std::optional<int64_t> known = getConstantIntValue(value))
      return constant(*known);
    return sizes.lookup(cast<Value>(value));
  }

  Size get(Value tensor, unsigned dim) {
    if (!getTensorType(tensor).isDynamicDim(dim))
      return constant(getTensorType(tensor).getDimSize(dim));
    Size size;
    if (auto empty = tensor.getDefiningOp<tensor::EmptyOp>()) {
      size = get(empty.getDynamicSize(dim));
    } else if (auto expand = tensor.getDefiningOp<tensor::ExpandShapeOp>()) {
      size = get(expand.getMixedOutputShape()[dim]);
    } else if (auto merge = tensor.getDefiningOp<tensor::CollapseShapeOp>()) {
      size = constant(1);
      ReassociationIndices group = merge.getReassociationIndices()[dim];
      for (int64_t part : group)
        size = multiply(size, get(merge.getSrc(), part));
    } else if (auto op = tensor.getDefiningOp<DestinationStyleOpInterface>()) {
      size = get(op.getTiedOpOperand(cast<OpResult>(tensor))->get(), dim);
    } else if (isa_and_present<SoftmaxOp, tensor::CastOp>(
                   tensor.getDefiningOp())) {
      Value source = tensor.getDefiningOp()->getOperand(0);
      if (isa<RankedTensorType>(source.getType()))
        size = get(source, dim);
    }
    if (size)
      return size;
    auto *known = symbols.try_emplace({tensor, dim}, symbols.size()).first;
    return Product{1, {known->second}};
  }

  Size get(AffineExpr expr, affine::AffineApplyOp apply) {
    if (auto known = dyn_cast<AffineConstantExpr>(expr))
      return constant(known.getValue());
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      return get(apply.getDimOperands()[dim.getPosition()]);
    if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
      return get(apply.getSymbolOperands()[symbol.getPosition()]);
    Size lhs = get(cast<AffineBinaryOpExpr>(expr).getLHS(), apply);
    Size rhs = get(cast<AffineBinaryOpExpr>(expr).getRHS(), apply);
    if (expr.getKind() == AffineExprKind::Mul)
      return multiply(lhs, rhs);
    return expr.getKind() == AffineExprKind::FloorDiv ? divide(lhs, rhs)
                                                      : Size();
  }

  /// Records the size that `op` computes. If that is just a dimension of some
  /// tensor, its users get `tensor.dim`, so that equal sizes are equal values.
  void evaluate(Operation *op) {
    if (op->getNumResults() != 1)
      return;
    Value result = op->getResult(0);
    if (!result.getType().isIndex() && !result.getType().isInteger(64))
      return;
    Size size;
    if (auto dim = dyn_cast<tensor::DimOp>(op)) {
      auto type = dyn_cast<RankedTensorType>(dim.getSource().getType());
      std::optional<int64_t> index = dim.getConstantIndex();
      if (type && index && *index >= 0 && *index < type.getRank())
        size = get(dim.getSource(), *index);
    } else if (auto apply = dyn_cast<affine::AffineApplyOp>(op)) {
      size = get(apply.getAffineMap().getResult(0), apply);
    } else if (isa<arith::IndexCastOp>(op)) {
      size = get(op->getOperand(0));
    } else if (isa<arith::MulIOp>(op)) {
      size = multiply(get(op->getOperand(0)), get(op->getOperand(1)));
    } else if (isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(op)) {
      size = divide(get(op->getOperand(0)), get(op->getOperand(1)));
    }
    if (!size)
      return;
    sizes[result] = size;
    if (result.getType().isIndex() && size->factor == 1 &&
        size->symbols.size() == 1)
      rewriter.replaceAllUsesWith(result, materialize(op->getLoc(), *size));
  }

  Value materialize(Location loc, const Product &size) {
    Value value = arith::ConstantIndexOp::create(rewriter, loc, size.factor);
    for (unsigned symbol : size.symbols) {
      auto [tensor, dim] = (symbols.begin() + symbol)->first;
      value = rewriter.createOrFold<arith::MulIOp>(
          loc, tensor::DimOp::create(rewriter, loc, tensor, dim), value);
    }
    sizes[value] = size;
    return value;
  }

  void decide(arith::CmpIOp compare) {
    using P = arith::CmpIPredicate;
    P predicate = compare.getPredicate();
    Size lhs = get(compare.getLhs()), rhs = get(compare.getRhs());
    if (!compare.getType().isInteger(1) || !lhs || lhs->symbols.empty())
      return;
    bool holds = predicate == P::eq || predicate == P::sge;
    if (predicate == P::eq
            ? lhs == rhs
            : (holds || predicate == P::slt) && rhs == constant(0))
      rewriter.replaceAllUsesWith(
          compare,
          arith::ConstantIntOp::create(rewriter, compare.getLoc(), holds, 1));
  }

  Size getLoopSize(linalg::IndexOp index) {
    Value tensor;
    unsigned dim = 0;
    auto op = index->getParentOfType<linalg::LinalgOp>();
    if (!isOnDenseTensors(op) || failed(op.mapIterationSpaceDimToOperandDim(
                                     index.getDim(), tensor, dim)))
      return std::nullopt;
    return get(tensor, dim);
  }

  void decide(arith::SelectOp select) {
    if (matchPattern(select.getCondition(), m_One()))
      return rewriter.replaceAllUsesWith(select, select.getTrueValue());
    if (matchPattern(select.getCondition(), m_Zero()))
      return rewriter.replaceAllUsesWith(select, select.getFalseValue());
    // `size == 1 ? 0 : i` is `i` in a loop of that size.
    auto isUnit = select.getCondition().getDefiningOp<arith::CmpIOp>();
    auto index = select.getFalseValue().getDefiningOp<linalg::IndexOp>();
    if (isUnit && index && isUnit.getPredicate() == arith::CmpIPredicate::eq &&
        matchPattern(isUnit.getRhs(), m_One()) &&
        matchPattern(select.getTrueValue(), m_Zero()) &&
        areEqual(get(isUnit.getLhs()), getLoopSize(index)))
      rewriter.replaceAllUsesWith(select, index);
  }

  /// Makes a tensor that a generic gathers by its own loops one of its inputs.
  void convert(tensor::ExtractOp extract) {
    auto op = dyn_cast<linalg::GenericOp>(extract->getParentOp());
    Value tensor = extract.getTensor();
    if (!op || !isOnDenseTensors(op) || getTensorType(tensor).getEncoding() ||
        tensor.getParentBlock() == op.getBody())
      return;
    SmallVector<AffineExpr> subscripts;
    for (auto [dim, value] : llvm::enumerate(extract.getIndices())) {
      auto index = value.getDefiningOp<linalg::IndexOp>();
      if (matchPattern(value, m_Zero()) && get(tensor, dim) == constant(1))
        subscripts.push_back(rewriter.getAffineConstantExpr(0));
      else if (index && index->getParentOp() == op &&
               areEqual(get(tensor, dim), getLoopSize(index)))
        subscripts.push_back(rewriter.getAffineDimExpr(index.getDim()));
      else
        return;
    }
    auto map = AffineMap::get(op.getNumLoops(), 0, subscripts, op.getContext());
    if (isPlain(map))
      rewriter.replaceAllUsesWith(extract, addInput(op, tensor, map));
  }

  /// Rewrites `reshape` as a collapse and an expansion, each in as many groups
  /// as can be shown to match.
  void convert(tensor::ReshapeOp reshape) {
    if (!isOnDenseTensors(reshape))
      return;
    Value source = reshape.getSource();
    auto type = cast<RankedTensorType>(reshape.getType());
    auto shape = reshape.getShape().getDefiningOp<tensor::FromElementsOp>();
    unsigned fromRank = getTensorType(source).getRank(),
             toRank = type.getRank();
    if (fromRank == 0 || toRank == 0 || (!shape && !type.hasStaticShape()))
      return;

    // The products of each side's leading sizes.
    SmallVector<Size> from = {constant(1)}, to = from, toSizes;
    for (unsigned dim : llvm::seq(fromRank))
      from.push_back(multiply(from.back(), get(source, dim)));
    for (auto [dim, size] : llvm::enumerate(type.getShape())) {
      toSizes.push_back(type.isDynamicDim(dim) ? get(shape.getElements()[dim])
                                               : constant(size));
      to.push_back(multiply(to.back(), toSizes.back()));
    }
    if (!areEqual(from.back(), to.back()) || to.back()->factor == 0)
      return;
    SmallVector<ReassociationIndices> merged, split;
    int64_t first = 0, toFirst = 0;
    auto addGroup = [&](int64_t end, int64_t toEnd) {
      llvm::append_range(merged.emplace_back(), llvm::seq(first, end));
      llvm::append_range(split.emplace_back(), llvm::seq(toFirst, toEnd));
      std::tie(first, toFirst) = std::pair(end, toEnd);
    };
    for (unsigned end : llvm::seq(1U, fromRank)) {
      auto *match =
          std::find(to.begin() + toFirst + 1, to.end() - 1, from[end]);
      if (match != to.end() - 1)
        addGroup(end, match - to.begin());
    }
    addGroup(fromRank, toRank);

    Location loc = reshape.getLoc();
    SmallVector<OpFoldResult> mixed;
    for (auto [dim, size] : llvm::enumerate(toSizes))
      mixed.push_back(type.isDynamicDim(dim)
                          ? OpFoldResult(materialize(loc, *size))
                          : rewriter.getIndexAttr(size->factor));
    if (merged.size() != fromRank)
      source = tensor::CollapseShapeOp::create(rewriter, loc, source, merged);
    source = rewriter.createOrFold<tensor::CastOp>(
        loc, tensor::CollapseShapeOp::inferCollapsedType(type, split), source);
    rewriter.replaceAllUsesWith(reshape,
                                createExpand(rewriter, source, split, mixed));
  }

  RewriterBase &rewriter;
  DenseMap<Value, Size> sizes;
  llvm::MapVector<std::pair<Value, unsigned>, unsigned> symbols;
};
} // namespace

void generics::resolveSizes(RewriterBase &rewriter, Operation *root) {
  SizeResolver resolver(rewriter);
  for (Operation *op : collectFree(root))
    resolver.visit(op);
}
