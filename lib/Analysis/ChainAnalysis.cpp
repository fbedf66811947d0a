//===- ChainAnalysis.cpp - A chain op as the model sees it ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loops flow from the root to the producers: a dimension that the consumer
// subscripts with a loop shares it, and any other gets a window loop.
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/ChainAnalysis.h"

#include "braid/Analysis/Masks.h"
#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Ragged.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace braid;
using llvm::Error;
using model::Index;
using model::LoopId;
using model::Stage;

/// Vector instructions for a transcendental function or a division, and for
/// the whole step of an online softmax.
constexpr int64_t kTranscendentalInstructions = 12;
constexpr int64_t kSoftmaxInstructions = 13;
/// Keeps the search for constants from walking a whole model for each operand.
constexpr unsigned kDeepestConstant = 6;
/// Any shared cache holds the first of these amounts, and none the second.
constexpr int64_t kLeastOtherBytes = 1 << 20, kMostOtherBytes = 1 << 28;

static Error refuse(const Twine &reason) {
  return llvm::createStringError(reason);
}

static bool isZeroScalar(Value value) {
  return value && matchPattern(value, m_AnyZeroFloat());
}

static bool isZeroTensor(Value value) {
  if (auto fill = value.getDefiningOp<linalg::FillOp>())
    return isZeroScalar(fill.value());
  return isZeroScalar(value);
}

/// Whether `value` comes from constants alone, within a few pure ops.
static bool isConstant(Value value, unsigned depth = 0) {
  Operation *op = value.getDefiningOp();
  if (auto work = dyn_cast_if_present<WorkOp>(op))
    return work.getConstant();
  if (!op || depth > kDeepestConstant || isa<ChainOp>(op) ||
      op->getParentOfType<ChainOp>() || !isMemoryEffectFree(op))
    return false;
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  return llvm::all_of(
      used, [&](Value operand) { return isConstant(operand, depth + 1); });
}

/// The argument of a function that `value` is a view of, if any.
static BlockArgument getViewedArgument(Value value) {
  while (isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp, tensor::ExtractSliceOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.getOwner()->isEntryBlock() &&
                 isa_and_present<FunctionOpInterface>(
                     argument.getOwner()->getParentOp())
             ? argument
             : nullptr;
}

/// The bytes of the arguments of static shape beside those that `tensors` view,
/// rounded down to a power of two, so that equal chains stay equal.
static int64_t countOtherBytes(ArrayRef<Value> tensors) {
  SmallVector<BlockArgument> own =
      llvm::map_to_vector(tensors, getViewedArgument);
  llvm::erase(own, nullptr);
  if (own.empty())
    return 0;
  double bytes = 0;
  for (BlockArgument other : own.front().getOwner()->getArguments()) {
    auto type = dyn_cast<RankedTensorType>(other.getType());
    if (!type || !type.hasStaticShape() ||
        !type.getElementType().isIntOrFloat() || llvm::is_contained(own, other))
      continue;
    double elements = 1;
    for (int64_t size : type.getShape())
      elements *= static_cast<double>(size);
    bytes += elements * llvm::divideCeil(type.getElementTypeBitWidth(), 8);
    if (bytes >= kMostOtherBytes)
      return kMostOtherBytes;
  }
  return bytes < kLeastOtherBytes ? 0
                                  : static_cast<int64_t>(llvm::bit_floor(
                                        static_cast<uint64_t>(bytes)));
}

/// Whether the body is `out + ext(lhs) * ext(rhs)`, either way round.
static bool isMultiplyAdd(linalg::GenericOp op) {
  Block *body = op.getBody();
  if (op.getNumDpsInputs() != 2)
    return false;
  auto other = [](Operation *binary, function_ref<bool(Value)> isKnown) {
    for (unsigned side : {0U, 1U})
      if (binary && isKnown(binary->getOperand(side)))
        return binary->getOperand(1 - side);
    return Value();
  };
  auto extends = [](Value value, Value argument) {
    while (auto ext = value.getDefiningOp<arith::ExtFOp>())
      value = ext.getIn();
    return value == argument;
  };
  Value product =
      other(body->getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>(),
            [&](Value value) { return value == body->getArgument(2); });
  if (!product)
    return false;
  Value rhs = other(product.getDefiningOp<arith::MulFOp>(), [&](Value value) {
    return extends(value, body->getArgument(0));
  });
  return rhs && extends(rhs, body->getArgument(1));
}

/// Adds `factor * expr` to `index`; fails unless it is a sum with positive
/// steps.
static bool addTerms(AffineExpr expr, int64_t factor, ArrayRef<LoopId> loops,
                     Index &index) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr)) {
    index.offset += factor * constant.getValue();
    return true;
  }
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    LoopId loop = loops[dim.getPosition()];
    bool fresh = index.stepOf(loop) == 0;
    index.terms.push_back({loop, factor});
    return fresh && factor > 0;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (binary && expr.getKind() == AffineExprKind::Add)
    return addTerms(binary.getLHS(), factor, loops, index) &&
           addTerms(binary.getRHS(), factor, loops, index);
  if (binary && expr.getKind() == AffineExprKind::Mul)
    if (auto step = dyn_cast<AffineConstantExpr>(binary.getRHS()))
      return addTerms(binary.getLHS(), factor * step.getValue(), loops, index);
  return false;
}

namespace {
class Analyzer {
public:
  explicit Analyzer(ChainOp op) { result.op = op; }
  llvm::Expected<AnalyzedChain> run();

private:
  Error collectStages();
  Error addTensor(Value value, model::TensorId &id);
  Error addStage(model::StageId id);
  Error addAccess(model::StageId id, Value value, AffineMap map);
  Error nameLoops();
  void nameLoopsByRole();
  LoopId addLoop(int64_t extent, std::optional<Index> window = std::nullopt) {
    chain.loops.push_back({"", extent, std::move(window)});
    return chain.loops.size() - 1;
  }

  AnalyzedChain result;
  model::Chain &chain = result.chain;
  llvm::SmallBitVector reached;
};
} // namespace

Error Analyzer::collectStages() {
  for (Operation &op : result.op.getBody()->without_terminator()) {
    if (isa<tensor::PadOp>(op))
      continue;
    if (!isa<linalg::GenericOp, SoftmaxOp>(op) || op.getNumResults() != 1)
      return refuse("'" + op.getName().getStringRef() + "' is not a stage");
    result.stages.push_back(&op);
    Stage &stage = chain.stages.emplace_back();
    auto generic = dyn_cast<linalg::GenericOp>(op);
    if (!generic) {
      stage.kind = Stage::Kind::Softmax;
      continue;
    }
    if (generic.getNumReductionLoops() == 0)
      continue;
    stage.kind = Stage::Kind::Product;
    Type type = getElementTypeOrSelf(op.getResult(0));
    if (!isMultiplyAdd(generic) || !isZeroTensor(generic.getOutputs()[0]))
      return refuse("a reduction is not a sum of products that starts at zero");
    if (!type.isF32() && !type.isF64())
      return refuse("a product accumulates in neither f32 nor f64");
    if (result.computeType && result.computeType != type)
      return refuse("its products accumulate in different types");
    result.computeType = cast<FloatType>(type);
  }
  if (!result.computeType)
    return refuse("it has no contraction");
  chain.elementBytes = result.computeType.getWidth() / 8;
  chain.perSegment = result.op->getParentOfType<RaggedMapOp>() != nullptr;
  return Error::success();
}

Error Analyzer::addTensor(Value value, model::TensorId &id) {
  id = llvm::find(result.tensors, value) - result.tensors.begin();
  if (id < result.tensors.size())
    return Error::success();
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || type.getEncoding())
    return refuse("an operand is not a plain ranked tensor");
  if (llvm::is_contained(type.getShape(), 0))
    return refuse("an operand is empty");
  Type element = type.getElementType();
  if (!isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element) &&
      !llvm::any_of(ArrayRef<unsigned>{1, 8, 16, 32, 64}, [&](unsigned bits) {
        return element.isSignlessInteger(bits);
      }))
    return refuse("an operand's element type has no vector kernel");

  model::Tensor &tensor = chain.tensors.emplace_back();
  tensor.shape.assign(type.getShape().begin(), type.getShape().end());
  tensor.elementBytes = llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
  tensor.native = element == result.computeType;
  tensor.isFloat = isa<FloatType>(element);
  tensor.isBf16 = element.isBF16();
  tensor.constant = isConstant(value);
  tensor.isArgument = getViewedArgument(value) != nullptr;
  const auto *stage = llvm::find(result.stages, value.getDefiningOp());
  if (stage != result.stages.end())
    tensor.producer = stage - result.stages.begin();
  else if (value.getParentBlock() == result.op.getBody())
    return refuse("padding is used by something other than a contraction");
  result.tensors.push_back(value);
  return Error::success();
}

Error Analyzer::addAccess(model::StageId id, Value value, AffineMap map) {
  bool isProduct = chain.stages[id].kind == Stage::Kind::Product;
  model::Access access;
  for (AffineExpr expr : map.getResults()) {
    Index &index = access.indices.emplace_back();
    if (!addTerms(expr, 1, result.iterators[id], index) ||
        (!isProduct && !index.asLoop() && !index.terms.empty()))
      return refuse("a subscript is neither a loop nor a product's window");
  }
  for (LoopId loop : result.iterators[id])
    if (llvm::count_if(access.indices,
                       [&](const Index &i) { return i.stepOf(loop); }) > 1)
      return refuse("an operand is read along a diagonal");

  llvm::SmallBitVector paddedDims(access.indices.size());
  auto pad = value.getDefiningOp<tensor::PadOp>();
  if (pad && isProduct && pad->getParentOp() == result.op) {
    auto isFixed = [](int64_t amount) { return amount >= 0; };
    if (!isZeroScalar(pad.getConstantPaddingValue()) ||
        !llvm::all_of(pad.getStaticLow(), isFixed) ||
        !llvm::all_of(pad.getStaticHigh(), isFixed))
      return refuse("padding is not a fixed number of zeros");
    for (auto [index, low] : llvm::zip(access.indices, pad.getStaticLow()))
      index.offset -= low;
    paddedDims = pad.getPaddedDims();
    access.padded = paddedDims.any();
    for (unsigned dim : paddedDims.set_bits())
      access.padding.emplace_back(dim, pad.getStaticHigh()[dim]);
    value = pad.getSource();
  }
  if (Error error = addTensor(value, access.tensor))
    return error;

  const model::Tensor &tensor = chain.tensors[access.tensor];
  SmallVector<LoopId, 4> loops;
  for (auto [dim, index] : llvm::enumerate(access.indices)) {
    std::optional<LoopId> loop =
        paddedDims[dim] ? std::nullopt : index.asLoop();
    int64_t size = tensor.shape[dim];
    if (loop && size != model::kDynamic) {
      int64_t &extent = chain.loops[*loop].extent;
      if (extent != model::kDynamic && extent != size)
        return refuse("its sizes disagree");
      extent = size;
    }
    if (loop && !chain.loops[*loop].typical)
      chain.loops[*loop].typical = getTypicalSize(traceSize(value, dim));
    if (tensor.producer)
      loops.push_back(loop ? *loop : addLoop(size, index));
  }
  if (tensor.producer) {
    Stage &producer = chain.stages[*tensor.producer];
    if (reached[*tensor.producer] && producer.loops != loops)
      return refuse("the users of an intermediate index it by different loops");
    reached.set(*tensor.producer);
    producer.loops = loops;
  }
  chain.stages[id].inputs.push_back(std::move(access));
  return Error::success();
}

Error Analyzer::addStage(model::StageId id) {
  Stage &stage = chain.stages[id];
  Operation *op = result.stages[id];
  SmallVector<LoopId> &iterators = result.iterators[id];
  if (!reached[id])
    return refuse("a stage does not feed the last one");
  if (Error error = addTensor(op->getResult(0), stage.result))
    return error;

  if (auto softmax = dyn_cast<SoftmaxOp>(op)) {
    for (Value value : {softmax.getInput(), softmax.getResult()})
      if (getElementTypeOrSelf(value).getIntOrFloatBitWidth() >
          result.computeType.getWidth())
        return refuse("its softmax is wider than its products");
    iterators.assign(stage.loops.begin(), stage.loops.end());
    stage.reductions = {stage.loops[softmax.getDimension()]};
    stage.instructions = kSoftmaxInstructions;
    stage.masked = hasIndexMask(softmax);
    return addAccess(
        id, softmax.getInput(),
        AffineMap::getMultiDimIdentityMap(iterators.size(), op->getContext()));
  }

  auto generic = cast<linalg::GenericOp>(op);
  AffineMap outMap = generic.getIndexingMapsArray().back();
  if (!outMap.isProjectedPermutation() ||
      outMap.getNumResults() != generic.getNumParallelLoops())
    return refuse("a stage's result is not indexed by its parallel loops");
  for (auto [dim, extent] : llvm::enumerate(generic.getStaticLoopRanges())) {
    std::optional<unsigned> position =
        outMap.getResultPosition(getAffineDimExpr(dim, op->getContext()));
    iterators.push_back(position ? stage.loops[*position] : addLoop(extent));
    if (!position)
      stage.reductions.push_back(iterators.back());
  }
  for (OpOperand *input : generic.getDpsInputOperands())
    if (Error error =
            addAccess(id, input->get(), generic.getMatchingIndexingMap(input)))
      return error;

  if (stage.kind == Stage::Kind::Product) {
    // Sum in the order that walks the windowed operand, or else the first one,
    // through memory.
    auto isWindowed = [](const model::Access &access) {
      return llvm::any_of(access.indices,
                          [](const Index &i) { return i.terms.size() > 1; });
    };
    ArrayRef<Index> walked = stage.inputs[isWindowed(stage.inputs[1])].indices;
    auto position = [&](LoopId loop) {
      return llvm::find_if(walked,
                           [&](const Index &i) { return i.stepOf(loop); });
    };
    llvm::sort(stage.reductions, [&](LoopId a, LoopId b) {
      return std::pair(position(a), a) < std::pair(position(b), b);
    });
    return Error::success();
  }

  if (!generic.getRegionOutputArgs()[0].use_empty())
    return refuse("a pointwise stage reads its own output");
  for (Operation &scalar : generic.getBody()->without_terminator()) {
    if (!isa<linalg::IndexOp, arith::ConstantOp>(scalar) &&
        (!OpTrait::hasElementwiseMappableTraits(&scalar) ||
         !llvm::all_of(scalar.getResultTypes(),
                       [](Type type) { return type.isIntOrIndexOrFloat(); })))
      return refuse("a pointwise stage holds '" +
                    scalar.getName().getStringRef() + "'");
    bool costly = isa<arith::DivFOp>(scalar) ||
                  (isa<math::MathDialect>(scalar.getDialect()) &&
                   !isa<math::AbsFOp, math::FmaOp>(scalar));
    stage.instructions += costly ? kTranscendentalInstructions : 1;
  }
  return Error::success();
}

/// Uses the letters of `E[m, n] = (A[m, k] B[k, l]) D[l, n]`.
void Analyzer::nameLoopsByRole() {
  llvm::StringMap<unsigned> taken;
  auto name = [&](LoopId loop, StringRef role) {
    if (!chain.loops[loop].name.empty())
      return;
    unsigned count = ++taken[role];
    chain.loops[loop].name =
        role.str() + (count > 1 ? std::to_string(count) : "");
  };
  auto isComputed = [&](auto &self, const model::Access &access) -> bool {
    std::optional<model::StageId> id = chain.tensors[access.tensor].producer;
    return id && (chain.stages[*id].kind == Stage::Kind::Product ||
                  llvm::any_of(chain.stages[*id].inputs,
                               [&](auto &input) { return self(self, input); }));
  };
  for (const Stage &stage : llvm::reverse(chain.stages)) {
    if (stage.kind != Stage::Kind::Product)
      continue;
    bool side = !isComputed(isComputed, stage.inputs[0]) &&
                isComputed(isComputed, stage.inputs[1]);
    llvm::SmallBitVector rows = chain.loopsOf(stage.inputs[side].indices);
    llvm::SmallBitVector columns = chain.loopsOf(stage.inputs[!side].indices);
    for (LoopId loop : stage.loops)
      name(loop, !rows[loop] ? "n" : columns[loop] ? "b" : "m");
    for (LoopId loop : stage.reductions)
      name(loop, isComputed(isComputed, stage.inputs[side]) ? "l" : "k");
  }
}

Error Analyzer::nameLoops() {
  SmallVector<model::StageId> products = chain.products();
  if (ArrayAttr lists = result.op.getLoopsAttr()) {
    if (lists.size() != products.size())
      return refuse("'loops' needs one list for each contraction");
    for (auto [id, list] : llvm::zip(products, lists.getAsRange<ArrayAttr>())) {
      if (list.size() != result.iterators[id].size())
        return refuse("'loops' needs one name for each iterator");
      for (auto [loop, name] : llvm::zip(result.iterators[id],
                                         list.getAsValueRange<StringAttr>())) {
        std::string &own = chain.loops[loop].name;
        if (!own.empty() && own != name)
          return refuse("'loops' calls one loop both '" + own + "' and '" +
                        name + "'");
        own = name;
      }
    }
  } else {
    nameLoopsByRole();
  }
  llvm::StringSet<> names;
  unsigned others = 0;
  for (model::Loop &loop : chain.loops) {
    if (loop.name.empty())
      loop.name = "p" + std::to_string(++others);
    if (!names.insert(loop.name).second)
      return refuse("'loops' calls two loops '" + loop.name + "'");
  }
  return Error::success();
}

llvm::Expected<AnalyzedChain> Analyzer::run() {
  if (Error error = collectStages())
    return error;
  for (Value value : result.op.getBody()->getTerminator()->getOperands()) {
    model::TensorId id = 0;
    if (Error error = addTensor(value, id))
      return error;
    if (!chain.tensors[id].producer || llvm::is_contained(chain.results, id))
      return refuse("its results are not those of distinct stages");
    chain.results.push_back(id);
  }
  if (chain.tensors[chain.results[0]].producer != chain.root())
    return refuse("its first result is not that of its last stage");

  for (int64_t extent : chain.tensors[chain.results[0]].shape)
    chain.stages.back().loops.push_back(addLoop(extent));
  reached.resize(chain.stages.size());
  reached.set(chain.root());
  result.iterators.resize(chain.stages.size());
  for (model::StageId id : llvm::reverse(llvm::seq(chain.root() + 1)))
    if (Error error = addStage(id))
      return error;
  if (Error error = nameLoops())
    return error;
  chain.otherBytes = countOtherBytes(result.tensors);
  return std::move(result);
}

llvm::Expected<AnalyzedChain> braid::analyzeChain(ChainOp op) {
  return Analyzer(op).run();
}
