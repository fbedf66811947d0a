//===- Contractions.cpp - What counts as a contraction --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/Contractions.h"

#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/Generics.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Target/Gpu.h"
#include "mlir/Dialect/Linalg/Utils/Utils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::generics;
using linalg::LinalgOp;

/// The term that the body of `op` adds to its accumulator, if that is all it
/// does with it.
static Value getSummand(LinalgOp op) {
  if (op->getNumResults() != 1 || op.getNumReductionLoops() == 0)
    return nullptr;
  Value accumulator = op.getRegionOutputArgs()[0];
  Operation *add = op.getBlock()->back().getOperand(0).getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::AddIOp>(add) ||
      !accumulator.hasOneUse() ||
      !llvm::is_contained(add->getOperands(), accumulator))
    return nullptr;
  return add->getOperand(add->getOperand(0) == accumulator ? 1 : 0);
}

static Value skipExtensions(Value value) {
  while (auto extension = value.getDefiningOp<arith::ExtFOp>())
    value = extension.getIn();
  return value;
}

bool braid::looksLikeContraction(LinalgOp op) {
  Value summand = isOnDenseTensors(op) ? getSummand(op) : nullptr;
  if (!summand || op.getNumDpsInputs() < 2)
    return false;
  if (getByteSigns(op))
    return true;
  Operation *product = summand.getDefiningOp();
  if (isa_and_present<CastOpInterface>(product))
    product = product->getOperand(0).getDefiningOp();
  return isa_and_present<arith::MulFOp, arith::MulIOp>(product) &&
         product->getOperand(0) != product->getOperand(1);
}

/// Whether `expr` is a sum of loops times positive steps, none of them `seen`.
static bool isWindow(AffineExpr expr, llvm::SmallBitVector &seen) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    bool fresh = !seen.test(dim.getPosition());
    seen.set(dim.getPosition());
    return fresh;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return false;
  if (expr.getKind() == AffineExprKind::Add)
    return isWindow(binary.getLHS(), seen) && isWindow(binary.getRHS(), seen);
  auto step = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return expr.getKind() == AffineExprKind::Mul && step && step.getValue() > 0 &&
         isWindow(binary.getLHS(), seen);
}

static bool hasStageMaps(LinalgOp op) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    llvm::SmallBitVector seen(op.getNumLoops());
    for (AffineExpr expr : getMap(*input).getResults())
      if (!isa<AffineConstantExpr>(expr) && !isWindow(expr, seen))
        return false;
  }
  AffineMap result = getResultMap(op);
  if (!result.isProjectedPermutation(/*allowZeroInResults=*/true))
    return false;
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
    if (countInputsWith(op, loop) == 0 ||
        result.isFunctionOfDim(loop) != linalg::isParallelIterator(iterator))
      return false;
  // A constant subscript leaves part of a larger result as it was.
  for (auto [expr, size] : llvm::zip(
           result.getResults(), getTensorType(op->getResult(0)).getShape()))
    if (isa<AffineConstantExpr>(expr) && size != 1)
      return false;
  return true;
}

static std::string explainElements(LinalgOp op) {
  for (Type type : op->getOperandTypes()) {
    Type element = getElementTypeOrSelf(type);
    if (!isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element))
      return llvm::formatv("there is no tuned kernel for {0}", element);
  }
  return "";
}

/// Why `op`, which looks like a contraction, cannot be a stage; empty if it
/// can.
static std::string explainRefusal(LinalgOp op) {
  if (getByteSigns(op) && hasStageMaps(op))
    return "";
  if (std::string reason = explainElements(op); !reason.empty())
    return reason;
  auto product = getSummand(op).getDefiningOp<arith::MulFOp>();
  Block *body = op.getBlock();
  if (!product || op.getNumDpsInputs() != 2 ||
      !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      !llvm::all_of(body->without_terminator(), isScalarMath) ||
      !llvm::all_of(op.getRegionInputArgs(), [&](Value element) {
        return skipExtensions(product.getLhs()) == element ||
               skipExtensions(product.getRhs()) == element;
      }))
    return "its body does more than widen two elements and add their product";
  if (!hasStageMaps(op))
    return "a subscript is not a loop, a constant or a window, or a loop "
           "indexes neither input";
  return "";
}

std::string braid::explainSlowProduct(LinalgOp op) {
  if (looksLikeContraction(op))
    return explainRefusal(op);
  bool pools = op.getNumDpsInputs() > 1 &&
               !op.payloadUsesValueFromOperand(op.getDpsInputOperand(1));
  if (pools || !op.getNumReductionLoops() ||
      !(linalg::isaContractionOpInterface(op) ||
        isa<linalg::ConvolutionOpInterface>(*op) ||
        (op.getNumDpsInputs() > 1 && linalg::isaConvolutionOpInterface(op))))
    return "";
  for (Type type : op->getOperandTypes()) {
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && tensor.getEncoding())
      return llvm::formatv("Braid cannot tell how the encoding {0} lays out a "
                           "tensor; drop it if the tensor is dense",
                           tensor.getEncoding());
    if (auto buffer = dyn_cast<MemRefType>(type);
        buffer && buffer.getMemorySpace())
      return "the tuned kernels read the default memory space only";
  }
  if (std::string reason = explainElements(op); !reason.empty())
    return reason;
  if (!op.hasPureTensorSemantics())
    return "on memrefs, the tuned kernels need an output that is no input, and "
           "braid-raise-contractions";
  return "its body does more than widen two elements and add their product";
}

bool braid::isContraction(Operation *op) {
  auto linalgOp = dyn_cast_if_present<LinalgOp>(op);
  return linalgOp && looksLikeContraction(linalgOp) &&
         explainRefusal(linalgOp).empty();
}

bool braid::mayMultiplyBytes(Operation *op) {
  auto linalgOp = dyn_cast<LinalgOp>(op);
  return linalgOp && looksLikeContraction(linalgOp) &&
         getElementTypeOrSelf(op->getResult(0)).isSignlessInteger(32) &&
         !getByteSigns(op) && hasStageMaps(linalgOp) && !getGpu(op);
}

static bool isNarrow(Value tensor) {
  Type type = getElementTypeOrSelf(tensor);
  return type.isIntOrFloat() && !type.isInteger(1) &&
         type.getIntOrFloatBitWidth() <= 8;
}

static bool isDecodedWithin(Value tensor, unsigned depth) {
  // More ops than any format takes, and few enough to search at each product.
  constexpr unsigned kMostDepth = 10;
  Operation *op = tensor.getDefiningOp();
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (depth > kMostDepth ||
      !(generic ? !generic.getNumReductionLoops()
                : isa_and_present<tensor::CollapseShapeOp,
                                  tensor::ExpandShapeOp, tensor::CastOp>(op)))
    return false;
  return llvm::any_of(
      generic ? generic.getInputs() : op->getOperands(), [&](Value input) {
        return isa<RankedTensorType>(input.getType()) &&
               (isNarrow(input) ||
                (!isNarrow(tensor) && isDecodedWithin(input, depth + 1)));
      });
}

bool braid::isDecoded(Value tensor) { return isDecodedWithin(tensor, 0); }

/// Whether `op` makes a segment from tables alone, as from pages.
static bool gathersRows(linalg::GenericOp op) {
  return op.getInputs().empty() && op->getParentOfType<RaggedMapOp>() &&
         op.getBody()->back().getOperand(0).getDefiningOp<tensor::ExtractOp>();
}

bool braid::isDecoding(Operation *op) {
  auto generic = dyn_cast_if_present<linalg::GenericOp>(op);
  if (!generic || !op->hasOneUse() || op->getNumResults() != 1 ||
      generic.getNumReductionLoops() || !getResultMap(op).isPermutation() ||
      !generic.getRegionOutputArgs()[0].use_empty() ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))) ||
      (llvm::none_of(generic.getInputs(), isNarrow) && !gathersRows(generic)))
    return false;
  OpOperand &use = *op->use_begin();
  return isa<linalg::GenericOp>(use.getOwner()) &&
         isChainable(use.getOwner()) && getMap(use).isProjectedPermutation() &&
         !hasWindow(cast<linalg::GenericOp>(use.getOwner())) && !getGpu(op);
}

bool braid::isChainable(Operation *op) {
  return isContraction(op) && llvm::any_of(getInputs(op), [](OpOperand *input) {
           AffineMap map = getMap(*input);
           return !isPlain(map) || getUnusedDimsBitVector(map).any();
         });
}
