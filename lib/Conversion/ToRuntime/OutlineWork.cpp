//===- OutlineWork.cpp - Work ops as functions that the runtime calls -----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A work op's body becomes a function of the item, one pointer for each operand
// and scratch buffer, and the scalars that it uses. Separate pointers let LLVM
// know that they do not alias. The caller stores these arguments in a struct,
// from which a small adapter with the runtime's signature loads them.
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "RuntimeBuilder.h"

#include "braid/Analysis/Describe.h"
#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace braid {
namespace {
/// What a work op passes to its body, in the order of the arguments.
struct Arguments {
  /// A pointer to each operand, the offset of each scratch buffer, the dynamic
  /// sizes of the operands, then the captured values.
  SmallVector<Value> values;
  size_t numOperands = 0, numScratch = 0;
  SetVector<Value> captured;
  Value scratchBytes;
};

class Outliner {
public:
  explicit Outliner(RuntimeBuilder &builder) : builder(builder) {}
  void outline(WorkOp work);

private:
  Arguments collectArguments(WorkOp work);
  func::FuncOp createBody(WorkOp work, const Arguments &arguments);
  func::FuncOp createAdapter(func::FuncOp body, const Arguments &arguments,
                             Type record);
  func::FuncOp getAdapter(func::FuncOp body, const Arguments &arguments,
                          Type record);
  Value getField(Value pointer, Type record, size_t field);
  Value describeSite(WorkOp work, const Arguments &arguments);

  RuntimeBuilder &builder;
  FunctionPool bodies;
  DenseMap<func::FuncOp, func::FuncOp> adapters;
  /// Work ops share these, so that the stack does not grow with the model.
  DenseMap<std::pair<func::FuncOp, Type>, Value> records;
  int64_t numSites = 0;
};
} // namespace

/// Whether what `work` writes is certainly reached through no other argument.
static bool hasDistinctOutputs(WorkOp work, const Arguments &arguments) {
  if (llvm::any_of(arguments.captured, [](Value value) {
        return isa<BaseMemRefType>(value.getType());
      }))
    return false;
  DenseMap<Value, unsigned> uses;
  for (Value operand : work->getOperands().drop_front()) {
    Value source = getViewedBuffer(operand);
    // The cast is a pointer from the runtime, which keeps operands apart.
    if (!isa_and_nonnull<memref::GetGlobalOp, UnrealizedConversionCastOp>(
            source.getDefiningOp()))
      return false;
    ++uses[source];
  }
  return llvm::all_of(work.getOutputs(), [&](Value output) {
    return uses[getViewedBuffer(output)] == 1;
  });
}

Arguments Outliner::collectArguments(WorkOp work) {
  Arguments arguments;
  ValueRange operands = work->getOperands().drop_front();
  arguments.numOperands = operands.size();
  for (Value operand : operands)
    arguments.values.push_back(builder.toPointer(operand));

  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder, value);
  };
  Value offset = index(0);
  for (ScratchOp scratch : work.getOps<ScratchOp>()) {
    ++arguments.numScratch;
    arguments.values.push_back(offset);
    SmallVector<Value> sizes = scratch.getDynamicSizes();
    for (Value &size : sizes)
      if (std::optional<int64_t> constant = getConstantIntValue(size))
        size = index(*constant);
    Value end = builder.createOrFold<arith::AddIOp>(
        offset, builder.getBytes(scratch.getType(), sizes));
    offset = builder.createOrFold<arith::AndIOp>(
        builder.createOrFold<arith::AddIOp>(end,
                                            index(runtime::kAlignment - 1)),
        index(-runtime::kAlignment));
  }
  arguments.scratchBytes = offset;

  for (Value operand : operands)
    llvm::append_range(arguments.values, builder.getDynamicSizes(operand));

  // The body keeps its own constants, where they fold and count for equality.
  auto inside = OpBuilder::atBlockBegin(work.getBody());
  IRMapping constants;
  visitUsedValuesDefinedAbove(work->getRegions(), [&](OpOperand *use) {
    Value value = use->get();
    if (!matchPattern(value, m_Constant()))
      arguments.captured.insert(value);
    else if (!constants.contains(value))
      inside.clone(*value.getDefiningOp(), constants);
    use->set(constants.lookupOrDefault(value));
  });
  llvm::append_range(arguments.values, arguments.captured);
  return arguments;
}

func::FuncOp Outliner::createBody(WorkOp work, const Arguments &arguments) {
  size_t numPointers = arguments.numOperands + arguments.numScratch;
  SmallVector<Type> types(ValueRange(arguments.values).getTypes());
  std::fill_n(types.begin(), numPointers, builder.getPointerType());
  types.push_back(builder.getIndexType());
  func::FuncOp body = builder.beginFunction("braid.work", types);
  bool distinct = hasDistinctOutputs(work, arguments);
  for (size_t i = 0; i < numPointers; ++i) {
    bool isScratch = i >= arguments.numOperands;
    if (distinct || isScratch)
      body.setArgAttr(i, LLVM::LLVMDialect::getNoAliasAttrName(),
                      builder.getUnitAttr());
    if (isScratch)
      body.setArgAttr(i, LLVM::LLVMDialect::getAlignAttrName(),
                      builder.getI64IntegerAttr(runtime::kAlignment));
  }

  ValueRange pointers = body.getArguments().take_front(numPointers);
  ValueRange scalars = body.getArguments().drop_front(numPointers);
  SmallVector<Value> blockArguments = {scalars.back()};
  for (auto [buffer, pointer] : llvm::zip(work.getBuffers(), pointers)) {
    auto type = cast<MemRefType>(buffer.getType());
    size_t numSizes = type.getNumDynamicDims();
    blockArguments.push_back(
        builder.toBuffer(pointer, type, scalars.take_front(numSizes)));
    scalars = scalars.drop_front(numSizes);
  }
  IRMapping captured;
  captured.map(arguments.captured, scalars);
  visitUsedValuesDefinedAbove(work->getRegions(), [&](OpOperand *use) {
    use->set(captured.lookupOrDefault(use->get()));
  });
  func::ReturnOp end = func::ReturnOp::create(builder);

  IRRewriter rewriter(builder.getContext());
  for (auto [scratch, pointer] :
       llvm::zip_equal(llvm::to_vector(work.getOps<ScratchOp>()),
                       pointers.drop_front(arguments.numOperands))) {
    builder.setInsertionPoint(scratch);
    rewriter.replaceOp(scratch, builder.toBuffer(pointer, scratch.getType(),
                                                 scratch.getDynamicSizes()));
  }
  rewriter.eraseOp(work.getBody()->getTerminator());
  rewriter.inlineBlockBefore(work.getBody(), end, blockArguments);
  return body;
}

Value Outliner::getField(Value pointer, Type record, size_t field) {
  return LLVM::GEPOp::create(
      builder, builder.getPointerType(), record, pointer,
      ArrayRef<LLVM::GEPArg>{0, static_cast<int32_t>(field)});
}

func::FuncOp Outliner::createAdapter(func::FuncOp body,
                                     const Arguments &arguments, Type record) {
  Type pointer = builder.getPointerType();
  func::FuncOp adapter = builder.beginFunction(
      body.getName() + ".item", {pointer, builder.getIndexType(), pointer});
  SmallVector<Value> values;
  for (auto [i, type] :
       llvm::enumerate(cast<LLVM::LLVMStructType>(record).getBody())) {
    Value value = LLVM::LoadOp::create(
        builder, type, getField(adapter.getArgument(0), record, i));
    if (i >= arguments.numOperands &&
        i < arguments.numOperands + arguments.numScratch)
      value = LLVM::GEPOp::create(builder, pointer, builder.getI8Type(),
                                  adapter.getArgument(2), ValueRange(value));
    values.push_back(builder.convert(value, body.getArgumentTypes()[i]));
  }
  values.push_back(adapter.getArgument(1));
  func::CallOp::create(builder, body, values);
  func::ReturnOp::create(builder);
  return adapter;
}

func::FuncOp FunctionPool::intern(func::FuncOp function, Attribute tag) {
  constexpr auto kFlags = OperationEquivalence::IgnoreLocations;
  llvm::hash_code hash = llvm::hash_combine(function.getFunctionType(),
                                            function.getArgAttrsAttr(), tag);
  function.front().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, OperationEquivalence::computeHash(
                  op, OperationEquivalence::ignoreHashValue,
                  OperationEquivalence::ignoreHashValue, kFlags));
  });
  for (auto [other, otherTag] : known[hash])
    if (otherTag == tag &&
        other.getArgAttrsAttr() == function.getArgAttrsAttr() &&
        OperationEquivalence::isRegionEquivalentTo(&other.getBody(),
                                                   &function.getBody(), kFlags))
      return other;
  known[hash].emplace_back(function, tag);
  return function;
}

/// Drops `body` if there is an equal one, so that it is compiled once.
func::FuncOp Outliner::getAdapter(func::FuncOp body, const Arguments &arguments,
                                  Type record) {
  func::FuncOp first = bodies.intern(body, TypeAttr::get(record));
  if (first == body)
    adapters[body] = createAdapter(body, arguments, record);
  else
    builder.symbols.erase(body);
  return adapters[first];
}

/// The text by which a profile knows `work`. Its number keeps it apart from the
/// others that have the same location.
Value Outliner::describeSite(WorkOp work, const Arguments &arguments) {
  llvm::json::Object note = getKernelNote(work);
  size_t first = arguments.numOperands + arguments.numScratch;
  note["site"] = numSites++;
  note["first_size"] = first;
  note["num_sizes"] =
      arguments.values.size() - arguments.captured.size() - first;
  return builder.getString(
      llvm::formatv("{0}", llvm::json::Value(std::move(note))));
}

void Outliner::outline(WorkOp work) {
  builder.moveTo(work);
  Arguments arguments = collectArguments(work);
  SmallVector<Type> fields =
      llvm::map_to_vector(arguments.values, [&](Value value) {
        return builder.types.convertType(value.getType());
      });
  Type record = LLVM::LLVMStructType::getLiteral(builder.getContext(), fields);
  func::FuncOp adapter =
      getAdapter(createBody(work, arguments), arguments, record);

  auto function = work->getParentOfType<func::FuncOp>();
  builder.setInsertionPointToStart(&function.front());
  Value &storage = records[{function, record}];
  if (!storage)
    storage = LLVM::AllocaOp::create(builder, builder.getPointerType(), record,
                                     builder.getInteger(1));
  builder.setInsertionPoint(work);
  for (auto [i, value] : llvm::enumerate(arguments.values))
    LLVM::StoreOp::create(builder, builder.convert(value, fields[i]),
                          getField(storage, record, i));
  runtime::Order order = work.getSerial()          ? runtime::kSerial
                         : work.getHeaviestFirst() ? runtime::kHeaviestFirst
                                                   : runtime::kAnyOrder;
  builder.call("braidRtRunWorkAt", nullptr,
               {builder.getAddress(adapter), storage, work.getItems(),
                arguments.scratchBytes, builder.getInteger(order),
                describeSite(work, arguments)});
  work.erase();
}

void outlineWork(RuntimeBuilder &builder, ModuleOp module) {
  SmallVector<WorkOp> works;
  module.walk([&](WorkOp work) { works.push_back(work); });
  Outliner outliner(builder);
  for (WorkOp work : works)
    outliner.outline(work);
}

} // namespace braid
