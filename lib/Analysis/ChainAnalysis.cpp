//===- ChainAnalysis.cpp - A chain op as the model sees it ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Loops flow from the root to the producers. A dimension of an intermediate
// shares the loop that its readers subscript it with. If one reader slides a
// window over it, it gets a loop that follows the window. If several readers
// disagree, it gets a free loop, which runs whole before any of them:
//
//   c[m, p] = x[m, p] - mean[m]        p is free
//   var[m]  = sum over r of c[m, r]^2
//   y[m, n] = c[m, n] / sqrt(var[m])
//
//===----------------------------------------------------------------------===//

#include "braid/Analysis/ChainAnalysis.h"

#include "LoopNames.h"
#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/Contractions.h"
#include "braid/Analysis/Generics.h"
#include "braid/Analysis/Masks.h"
#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Ragged.h"
#include "braid/Target/Gpu.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace braid;
using linalg::GenericOp;
using llvm::Error;
using model::Index;
using model::LoopId;
using model::Stage;
using model::StageId;

/// Vector instructions for the whole step of an online softmax.
constexpr int64_t kSoftmaxInstructions = 13;
/// Any shared cache holds the first of these amounts, and none the second.
constexpr int64_t kLeastOtherBytes = 1 << 20, kMostOtherBytes = 1 << 28;

static Error refuse(const Twine &reason) {
  return llvm::createStringError(reason);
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

static model::Element describeElement(Type type) {
  using Kind = model::Element::Kind;
  if (type.isIndex())
    return {Kind::Integer, IndexType::kInternalStorageBitWidth};
  return {type.isBF16()          ? Kind::BFloat
          : isa<FloatType>(type) ? Kind::Float
                                 : Kind::Integer,
          type.getIntOrFloatBitWidth()};
}

/// The value of all elements of `operand`, if it has just one.
static OpFoldResult getUniformValue(Value operand) {
  Value whole = getSlicedTensor(operand, /*contiguous=*/false);
  if (whole.getDefiningOp<tensor::EmptyOp>())
    return Builder(operand.getContext())
        .getZeroAttr(getElementTypeOrSelf(operand));
  return whole.getDefiningOp<GenericOp>() ? nullptr : generics::getSplat(whole);
}

namespace {
class Analyzer {
public:
  Analyzer(ArrayRef<Operation *> ops, const AnalysisOptions &options)
      : ops(ops), options(options),
        onGpu(llvm::any_of(ops, isProductStage) && getGpu(ops.back())) {}
  /// `given` is the chain whose attributes and results apply, if any.
  llvm::Expected<AnalyzedChain> run(ChainOp given);

private:
  Error collectStages(ScheduleAttr schedule);
  void findProviders(ScheduleAttr schedule);
  Error addTensor(Value value, model::TensorId &id);
  Error chooseLoops(StageId id);
  Error addIterators(StageId id, GenericOp op);
  Error addStage(StageId id);
  Error addOperand(StageId id, Value value, AffineMap map, bool isStart);
  Error addPadding(StageId id, tensor::PadOp pad, model::Access &access,
                   OperandSource &source);
  Error addTable(StageId id, Value table);
  Error bindSizes(const model::Access &access);
  LoopId addLoop(int64_t extent, std::optional<Index> window = std::nullopt) {
    chain.loops.push_back({"", extent, std::move(window)});
    return chain.loops.size() - 1;
  }

  ArrayRef<Operation *> ops;
  const AnalysisOptions &options;
  /// Around its products, a GPU takes only the plainest stages, as it computes
  /// them for the padding of a tile too.
  bool onGpu;
  ConstantAnalysis ownConstants;
  AnalyzedChain result;
  model::Chain &chain = result.chain;
  /// The loops that a stage's first reader asks for, and the dimensions in
  /// which a later one asks for others.
  struct Readers {
    std::optional<SmallVector<LoopId, 4>> loops;
    llvm::SmallBitVector disputed;
    bool padded = false;
  };
  SmallVector<Readers, 0> readers;
};
} // namespace

Error Analyzer::collectStages(ScheduleAttr schedule) {
  // A schedule may treat a sum without reuse as a product, too.
  bool takesAll = schedule && schedule.getProducts().size() ==
                                  size_t(llvm::count_if(ops, isMultiplyAdd));
  bool hasDoubles = false;
  for (Operation *op : ops) {
    if (isa<tensor::PadOp>(op))
      continue;
    if (!isa<GenericOp, SoftmaxOp>(op) || !generics::isOnDenseTensors(op))
      return refuse("'" + op->getName().getStringRef() + "' is not a stage");
    result.stages.push_back(op);
    Stage &stage = chain.stages.emplace_back();
    Type type = getElementTypeOrSelf(op->getResult(0));
    auto generic = dyn_cast<GenericOp>(op);
    if (!generic) {
      stage.kind = Stage::Kind::Softmax;
      hasDoubles |=
          type.isF64() || getElementTypeOrSelf(op->getOperand(0)).isF64();
    } else if (takesAll ? isMultiplyAdd(op) : isProductStage(op)) {
      stage.kind = Stage::Kind::Product;
      if (!type.isF32() && !type.isF64() && !getByteSigns(op))
        return refuse("a product accumulates in neither f32 nor f64");
      if (result.computeType && result.computeType != type)
        return refuse("its products accumulate in different types");
      result.computeType = type;
    } else if (op->getNumResults() > 1 ||
               !generic.getRegionOutputArgs()[0].use_empty() ||
               getUnusedDimsBitVector(generics::getResultMap(op)).any()) {
      stage.kind = Stage::Kind::Reduction;
      if (onGpu)
        return refuse(
            "a reduction is not a sum of products that starts at zero");
      if (generic.getNumReductionLoops() &&
          llvm::any_of(generic.getRegionOutputArgs(), [](Value sum) {
            return sum.getType().isF16() || sum.getType().isBF16();
          }))
        return refuse("a reduction accumulates in f16 or bf16");
    }
  }
  if (result.stages.empty())
    return refuse("it has no contraction");
  if (!result.computeType) {
    Builder builder(ops.back());
    result.computeType =
        hasDoubles ? builder.getF64Type() : builder.getF32Type();
  }
  chain.element = describeElement(result.computeType);
  chain.perSegment = ops.back()->getParentOfType<RaggedMapOp>() != nullptr;
  return Error::success();
}

/// An op's own attribute outranks the schedule. A stage that names no provider
/// goes with the product at or before it, or else with the first.
void Analyzer::findProviders(ScheduleAttr schedule) {
  auto getKernel = [](Attribute attribute) {
    auto provider = dyn_cast_if_present<Provider>(attribute);
    return provider ? provider.getKernel() : nullptr;
  };
  Attribute byDefault = VectorProviderAttr::get(ops.back()->getContext(), 0, 0);
  chain.defaultKernel = getKernel(byDefault);
  result.providers.assign(chain.stages.size(), options.provider);
  for (auto [number, id] : llvm::enumerate(chain.products())) {
    Attribute chosen = result.stages[id]->getAttr(kProviderName);
    if (!chosen && schedule && number < schedule.getProducts().size())
      chosen = schedule.getProducts()[number].getProvider();
    if (!chosen && onGpu && schedule && !schedule.getProducts().empty())
      chosen = schedule.getProducts().back().getProvider();
    if (!chosen)
      chosen = options.provider;
    if (chosen != byDefault)
      chain.stages[id].kernel = getKernel(chosen);
    std::fill(result.providers.begin() + (number ? id : 0),
              result.providers.end(), chosen);
  }
  for (auto [op, provider] : llvm::zip_equal(result.stages, result.providers))
    if (Attribute own = op->getAttr(kProviderName))
      provider = own;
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
  bool isCommon =
      isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element) ||
      llvm::any_of(ArrayRef<unsigned>{1, 8, 16, 32, 64}, [&](unsigned bits) {
        return element.isSignlessInteger(bits);
      });
  isCommon |=
      isa<FloatType>(element) && element.getIntOrFloatBitWidth() == 8 && !onGpu;
  if (!element.isSignlessIntOrIndexOrFloat() ||
      (!isCommon &&
       (chain.has(Stage::Kind::Product) || chain.has(Stage::Kind::Softmax))))
    return refuse("an operand's element type has no vector kernel");

  model::Tensor &tensor = chain.tensors.emplace_back();
  tensor.shape.assign(type.getShape().begin(), type.getShape().end());
  tensor.element = describeElement(element);
  tensor.isArgument = getViewedArgument(value) != nullptr;
  const auto *stage = llvm::find(result.stages, value.getDefiningOp());
  if (stage != result.stages.end())
    tensor.producer = stage - result.stages.begin();
  else if (llvm::is_contained(ops, value.getDefiningOp()))
    return refuse("padding is used by something that cannot read it in place");
  else
    tensor.constant = (options.constants ? *options.constants : ownConstants)
                          .isConstant(value);
  result.tensors.push_back(value);
  return Error::success();
}

/// Gives the loops of `access` their extents, and notes what it asks of its
/// producer.
Error Analyzer::bindSizes(const model::Access &access) {
  const model::Tensor &tensor = chain.tensors[access.tensor];
  Readers *asked = tensor.producer ? &readers[*tensor.producer] : nullptr;
  bool isFirst = asked && !asked->loops;
  if (isFirst) {
    asked->loops.emplace();
    asked->disputed.resize(access.indices.size());
  }
  for (auto [dim, index] : llvm::enumerate(access.indices)) {
    bool isPadded =
        llvm::is_contained(llvm::make_first_range(access.padding), dim);
    std::optional<LoopId> loop = isPadded ? std::nullopt : index.asLoop();
    int64_t size = tensor.shape[dim];
    if (loop && size != model::kDynamic) {
      int64_t &extent = chain.loops[*loop].extent;
      if (extent != model::kDynamic && extent != size)
        return refuse("its sizes disagree");
      extent = size;
    }
    if (loop && !chain.loops[*loop].typical)
      chain.loops[*loop].typical =
          getTypicalSize(traceSize(result.tensors[access.tensor], dim));
    if (isFirst)
      asked->loops->push_back(loop ? *loop : addLoop(size, index));
    else if (asked && (*asked->loops)[dim] != loop)
      asked->disputed.set(dim);
  }
  if (asked)
    asked->padded |= access.padded;
  return Error::success();
}

Error Analyzer::addPadding(StageId id, tensor::PadOp pad, model::Access &access,
                           OperandSource &source) {
  OpFoldResult filler = isPlainPad(pad) ? getFiller(pad) : nullptr;
  bool isProduct = chain.stages[id].kind == Stage::Kind::Product;
  bool isIntermediate = llvm::is_contained(
      result.stages, lookInside(ops, pad.getSource()).getDefiningOp());
  auto isFixed = [](int64_t amount) { return amount >= 0; };
  if (!filler || (isProduct && !generics::isZero(filler)) ||
      ((isProduct || isIntermediate) &&
       (!llvm::all_of(pad.getStaticLow(), isFixed) ||
        !llvm::all_of(pad.getStaticHigh(), isFixed))))
    return refuse("padding is not a fixed number of zeros");
  for (auto [index, subscript, low] :
       llvm::zip(access.indices, source.subscripts, pad.getStaticLow())) {
    index.offset -= low;
    subscript = subscript - low;
  }
  llvm::SmallBitVector paddedDims = pad.getPaddedDims();
  access.padded = paddedDims.any();
  for (unsigned dim : paddedDims.set_bits())
    access.padding.emplace_back(dim, pad.getStaticHigh()[dim]);
  if (!isProduct) {
    access.filler = result.fillers.size();
    result.fillers.push_back(filler);
  }
  // A product copies a padded block, as it reads each element many times.
  access.indirect |= access.padded && !isProduct && !isIntermediate;
  return Error::success();
}

Error Analyzer::addOperand(StageId id, Value value, AffineMap map,
                           bool isStart) {
  Stage &stage = chain.stages[id];
  ArrayRef<LoopId> iterators = result.iterators[id];
  OperandSource &source = result.sources[id].back();
  bool isFlexible = !onGpu && stage.kind != Stage::Kind::Product &&
                    stage.kind != Stage::Kind::Softmax;
  if (isFlexible && (source.scalar = getUniformValue(value)))
    return Error::success();

  model::Access access;
  access.isStart = isStart;
  source.subscripts.assign(map.getResults().begin(), map.getResults().end());
  for (auto [dim, expr] : llvm::enumerate(map.getResults())) {
    Index &index = access.indices.emplace_back();
    if (isStart) {
      index = Index::of(stage.loops[dim]);
    } else if (!addTerms(expr, 1, iterators, index)) {
      access.indirect = true;
      index = {};
      for (auto [iterator, loop] : llvm::enumerate(iterators))
        if (expr.isFunctionOfDim(iterator))
          index.terms.push_back({loop, 1});
    }
    if (!isFlexible &&
        (access.indirect || (stage.kind != Stage::Kind::Product &&
                             !index.asLoop() && !index.terms.empty())))
      return refuse("a subscript is neither a loop nor a product's window");
  }
  for (LoopId loop : iterators)
    access.indirect |= llvm::count_if(access.indices, [&](const Index &index) {
                         return index.stepOf(loop);
                       }) > 1;
  if (access.indirect && !isFlexible)
    return refuse("an operand is read along a diagonal");

  auto pad = value.getDefiningOp<tensor::PadOp>();
  if (pad && !isStart &&
      (isFlexible ? isPlainPad(pad)
                  : stage.kind == Stage::Kind::Product &&
                        llvm::is_contained(ops, pad))) {
    if (Error error = addPadding(id, pad, access, source))
      return error;
    value = pad.getSource();
  }
  if (Error error = addTensor(lookInside(ops, value), access.tensor))
    return error;
  if (access.indirect && chain.tensors[access.tensor].producer)
    return refuse("a stage gathers from an intermediate");
  if (!access.indirect)
    if (Error error = bindSizes(access))
      return error;
  source.input = stage.inputs.size();
  stage.inputs.push_back(std::move(access));
  return Error::success();
}

/// The model takes the rows of a table to line up with those of the stage, and
/// a branch that reads one to be rare.
Error Analyzer::addTable(StageId id, Value table) {
  model::Access access;
  access.indirect = true;
  if (Error error = addTensor(lookInside(ops, table), access.tensor))
    return error;
  const model::Tensor &tensor = chain.tensors[access.tensor];
  if (tensor.producer)
    return refuse("a stage gathers from an intermediate");
  access.indices.resize(tensor.shape.size());
  if (llvm::any_of(table.getUsers(), [&](Operation *user) {
        return user->getParentOp() == result.stages[id];
      }))
    for (auto [index, loop] : llvm::zip(llvm::reverse(access.indices),
                                        llvm::reverse(chain.stages[id].loops)))
      index = Index::of(loop);
  chain.stages[id].inputs.push_back(std::move(access));
  return Error::success();
}

/// Settles the loops of a stage's result, once all its readers are known.
Error Analyzer::chooseLoops(StageId id) {
  Stage &stage = chain.stages[id];
  const Readers &asked = readers[id];
  if (!asked.loops)
    return refuse("a stage does not feed the last one");
  stage.loops = *asked.loops;
  for (auto [dim, loop] : llvm::enumerate(stage.loops)) {
    // A window may skip elements, which a result must have.
    bool isWhole = llvm::is_contained(chain.results, stage.result) && !onGpu &&
                   chain.loops[loop].window;
    if (!asked.disputed[dim] && !isWhole)
      continue;
    if (onGpu || asked.padded)
      return refuse("the users of an intermediate index it by different loops");
    // The loop of a window is this stage's own, unless a reader has it too.
    if (chain.loops[loop].window &&
        llvm::none_of(ArrayRef(chain.stages).drop_front(id + 1),
                      [&, loop = loop](const Stage &reader) {
                        return llvm::is_contained(reader.loops, loop);
                      }))
      chain.loops[loop].window.reset();
    else
      loop = addLoop(chain.tensors[stage.result].shape[dim]);
  }
  return Error::success();
}

Error Analyzer::addIterators(StageId id, GenericOp op) {
  Stage &stage = chain.stages[id];
  AffineMap map = generics::getResultMap(op);
  bool fits = onGpu ? map.isProjectedPermutation() : generics::isPlain(map);
  for (auto [expr, size] :
       llvm::zip(map.getResults(), chain.tensors[stage.result].shape))
    fits &= isa<AffineDimExpr>(expr) || size == 1;
  if (!fits)
    return refuse("a stage's result is not indexed by its parallel loops");
  for (OpResult sibling : op->getResults().drop_front()) {
    if (id != chain.root() || op.getIndexingMapMatchingResult(sibling) != map ||
        generics::getTensorType(sibling).getShape() !=
            ArrayRef(chain.tensors[stage.result].shape))
      return refuse(
          "only the last stage may have several results, of one shape");
    if (Error error = addTensor(sibling, stage.siblings.emplace_back()))
      return error;
    if (!llvm::is_contained(chain.results, stage.siblings.back()))
      return refuse("it does not yield all results of its last stage");
  }
  for (auto [dim, extent] : llvm::enumerate(op.getStaticLoopRanges())) {
    if (extent == 0)
      return refuse("an operand is empty");
    std::optional<unsigned> position =
        map.getResultPosition(getAffineDimExpr(dim, op.getContext()));
    result.iterators[id].push_back(position ? stage.loops[*position]
                                            : addLoop(extent));
    if (!position)
      stage.reductions.push_back(result.iterators[id].back());
  }
  return Error::success();
}

/// Has a product sum in the order that walks its windowed operand, or else its
/// first one, through memory.
static void orderSum(Stage &product) {
  auto isWindowed = [](const model::Access &access) {
    return llvm::any_of(access.indices,
                        [](const Index &i) { return i.terms.size() > 1; });
  };
  ArrayRef<Index> walked =
      product.inputs[isWindowed(product.inputs[1])].indices;
  auto position = [&](LoopId loop) {
    return llvm::find_if(walked,
                         [&](const Index &i) { return i.stepOf(loop); });
  };
  llvm::sort(product.reductions, [&](LoopId a, LoopId b) {
    return std::pair(position(a), a) < std::pair(position(b), b);
  });
}

/// Moves the short loops that pick a part of a stored code, such as the half of
/// a byte, to the inside of the sum. Unrolled, they cost no instruction.
static void orderDecodedSum(const model::Chain &chain, Stage &product) {
  for (const model::Access &input : product.inputs) {
    const Stage *decoding = chain.decodingOf(input);
    SmallVector<LoopId> parts;
    llvm::erase_if(product.reductions, [&](LoopId loop) {
      int64_t extent = chain.loops[loop].extent;
      if (!decoding || extent < 1 || extent > model::kMostCodeParts ||
          llvm::any_of(decoding->inputs,
                       [&](const model::Access &x) { return x.moves(loop); }))
        return false;
      parts.push_back(loop);
      return true;
    });
    product.reductions.append(parts);
  }
}

Error Analyzer::addStage(StageId id) {
  Stage &stage = chain.stages[id];
  Operation *op = result.stages[id];
  if (Error error = addTensor(op->getResult(0), stage.result))
    return error;
  if (Error error = chooseLoops(id))
    return error;

  if (auto softmax = dyn_cast<SoftmaxOp>(op)) {
    if (!chain.element.isFloat())
      return refuse("it has a softmax beside a product of integers");
    for (Value value : {softmax.getInput(), softmax.getResult()})
      if (getElementTypeOrSelf(value).getIntOrFloatBitWidth() >
          result.computeType.getIntOrFloatBitWidth())
        return refuse("its softmax is wider than its products");
    result.iterators[id].assign(stage.loops.begin(), stage.loops.end());
    stage.reductions = {stage.loops[softmax.getDimension()]};
    stage.instructions = kSoftmaxInstructions;
    stage.masked = hasIndexMask(softmax);
    result.sources[id].emplace_back();
    return addOperand(id, softmax.getInput(), generics::getResultMap(op),
                      /*isStart=*/false);
  }

  auto generic = cast<GenericOp>(op);
  if (Error error = addIterators(id, generic))
    return error;
  for (OpOperand &operand : op->getOpOperands()) {
    result.sources[id].emplace_back();
    if (!getElementTypeOrSelf(operand.get()).isSignlessIntOrIndexOrFloat())
      return refuse("an operand's element type has no vector kernel");
    // A reduction over nothing gives its start.
    bool isStart = generic.isDpsInit(&operand);
    if (isStart ? stage.kind == Stage::Kind::Reduction
                : onGpu || generic.payloadUsesValueFromOperand(&operand))
      if (Error error =
              addOperand(id, operand.get(), generics::getMap(operand), isStart))
        return error;
  }
  if (stage.kind == Stage::Kind::Product) {
    orderSum(stage);
    return Error::success();
  }

  SetVector<Value> tables;
  if (Error error = describeBody(generic, stage, tables))
    return error;
  if (onGpu)
    for (Operation &scalar : generic.getBody()->without_terminator())
      if (!generics::isScalarMath(scalar))
        return refuse("a stage holds '" + scalar.getName().getStringRef() +
                      "'");
  stage.decodes = isDecoding(op);
  stage.body.isCopy = generics::isCopy(generic) && tables.empty() &&
                      generic.getBody()->without_terminator().empty() &&
                      stage.inputs.size() == 1 && !stage.inputs[0].padded;
  for (Value table : tables)
    if (Error error = addTable(id, table))
      return error;
  return Error::success();
}

llvm::Expected<AnalyzedChain> Analyzer::run(ChainOp given) {
  ScheduleAttr schedule = given ? given.getScheduleAttr() : nullptr;
  result.op = dyn_cast<ChainOp>(ops.back()->getParentOp());
  result.fillers.emplace_back();
  if (Error error = collectStages(schedule))
    return error;
  findProviders(schedule);
  for (Value value :
       given
           ? SmallVector<Value>(given.getBody()->getTerminator()->getOperands())
           : getResults(ops)) {
    model::TensorId id = 0;
    if (Error error = addTensor(value, id))
      return error;
    if (!chain.tensors[id].producer || llvm::is_contained(chain.results, id))
      return refuse("its results are not those of distinct stages");
    chain.results.push_back(id);
  }
  if (result.tensors[0] != result.stages.back()->getResult(0))
    return refuse("its first result is not that of its last stage");

  readers.resize(chain.stages.size());
  readers.back().loops = llvm::map_to_vector<4>(
      chain.tensors[0].shape, [&](int64_t extent) { return addLoop(extent); });
  readers.back().disputed.resize(chain.loops.size());
  result.iterators.resize(chain.stages.size());
  result.sources.resize(chain.stages.size());
  for (StageId id : llvm::reverse(llvm::seq(chain.root() + 1)))
    if (Error error = addStage(id))
      return error;
  for (StageId id : chain.products())
    orderDecodedSum(chain, chain.stages[id]);
  if (Error error = nameLoops(result, given ? given.getLoopsAttr() : nullptr))
    return error;
  if (chain.has(Stage::Kind::Product))
    chain.otherBytes = countOtherBytes(result.tensors);
  return std::move(result);
}

llvm::Expected<AnalyzedChain>
braid::analyzeChain(ChainOp op, const AnalysisOptions &options) {
  Stages ops(llvm::make_pointer_range(op.getBody()->without_terminator()));
  if (ops.empty())
    return refuse("it has no stage");
  return Analyzer(ops, options).run(op);
}

llvm::Expected<AnalyzedChain>
braid::analyzeStages(ArrayRef<Operation *> stages,
                     const AnalysisOptions &options) {
  if (!canMoveTogether(stages))
    return refuse(
        "another stage needs an intermediate before the chain would end");
  return Analyzer(stages, options).run(nullptr);
}
