//===- EntryPoints.cpp - The C functions around a public function ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"
#include "RuntimeBuilder.h"

#include "braid/Runtime/Runtime.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace braid {

/// The dense buffer that holds a value of `type`.
static MemRefType getDenseType(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer ? MemRefType::get(buffer.getShape(), buffer.getElementType())
                : MemRefType::get({}, type);
}

/// The memory for an output.
static Value getOutput(RuntimeBuilder &builder, int64_t index, MemRefType type,
                       ValueRange sizes) {
  Value pointer =
      builder.call("braidRtOutput", builder.getPointerType(),
                   {builder.getInteger(index), builder.getBytes(type, sizes)});
  return builder.toBuffer(pointer, type, sizes);
}

static void reportSizes(RuntimeBuilder &builder, int64_t index, Value buffer) {
  auto type = cast<MemRefType>(buffer.getType());
  for (int64_t d = 0; d < type.getRank(); ++d)
    if (type.isDynamicDim(d))
      builder.call("braidRtOutputSize", nullptr,
                   {builder.getInteger(index), builder.getInteger(d),
                    builder.createOrFold<memref::DimOp>(buffer, d)});
}

static Value getArgument(RuntimeBuilder &builder, const Signature &signature,
                         unsigned index, Type type) {
  MemRefType dense = getDenseType(type);
  SmallVector<Value> sizes;
  for (int64_t d = 0; d < dense.getRank(); ++d)
    if (dense.isDynamicDim(d))
      sizes.push_back(builder.call(
          signature.inputs[index].cutDims >> std::min<int64_t>(d, 63) & 1
              ? "braidRtInputPitch"
              : "braidRtInputSize",
          builder.getIndexType(),
          {builder.getInteger(index), builder.getInteger(d)}));

  const Parameter *output = llvm::find_if(
      signature.outputs, [&](auto &p) { return p.initialInput == index; });
  Value buffer;
  if (output != signature.outputs.end()) {
    buffer =
        getOutput(builder, output - signature.outputs.begin(), dense, sizes);
    reportSizes(builder, output - signature.outputs.begin(), buffer);
  } else {
    buffer =
        builder.toBuffer(builder.call("braidRtInput", builder.getPointerType(),
                                      builder.getInteger(index)),
                         dense, sizes);
  }
  if (isa<MemRefType>(type))
    return builder.createOrFold<memref::CastOp>(type, buffer);
  auto load = memref::LoadOp::create(builder, buffer, ValueRange());
  load->setAttr(kScalarInputAttr, builder.getUnitAttr());
  return load;
}

/// The allocation of `block` that `result` is all of, in the same order.
static memref::AllocOp findAllocation(Value result, Block *block) {
  while (isa_and_nonnull<memref::CastOp, memref::CollapseShapeOp,
                         memref::ExpandShapeOp>(result.getDefiningOp()))
    result = result.getDefiningOp()->getOperand(0);
  auto alloc = result.getDefiningOp<memref::AllocOp>();
  return alloc && alloc->getBlock() == block &&
                 getDenseType(alloc.getType()) == alloc.getType()
             ? alloc
             : nullptr;
}

/// Has the function compute each result in the caller's memory if it can.
static void deliverResults(RuntimeBuilder &builder, func::ReturnOp end,
                           const Signature &signature, ValueRange arguments) {
  // Any result may lie in a tied argument, so those are overwritten last.
  SmallVector<std::pair<Value, Value>> late;
  for (unsigned index = 0; index < end.getNumOperands(); ++index) {
    builder.moveTo(end);
    Value result = end.getOperand(index);
    MemRefType dense = getDenseType(result.getType());
    if (!isa<MemRefType>(result.getType())) {
      memref::StoreOp::create(
          builder, result, getOutput(builder, index, dense, {}), ValueRange());
      continue;
    }
    reportSizes(builder, index, result);
    if (std::optional<unsigned> tied = signature.outputs[index].initialInput) {
      if (result == arguments[*tied])
        continue;
      Value copy = memref::AllocOp::create(builder, dense,
                                           builder.getDynamicSizes(result));
      memref::CopyOp::create(builder, result, copy);
      late.emplace_back(copy, arguments[*tied]);
    } else if (memref::AllocOp alloc =
                   findAllocation(result, end->getBlock())) {
      builder.moveTo(alloc);
      alloc.replaceAllUsesWith(
          getOutput(builder, index, alloc.getType(), alloc.getDynamicSizes()));
      alloc.erase();
    } else {
      memref::CopyOp::create(
          builder, result,
          getOutput(builder, index, dense, builder.getDynamicSizes(result)));
    }
  }
  builder.moveTo(end);
  for (auto [copy, argument] : late)
    memref::CopyOp::create(builder, copy, argument);
  end->setOperands({});
}

FailureOr<func::FuncOp> createEntryBody(RuntimeBuilder &builder,
                                        func::FuncOp function,
                                        const Signature &signature,
                                        bool isCalled) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isa<MemRefType>(type) &&
        !memref::CastOp::areCastCompatible(getDenseType(type), type))
      return emitError(function.getLoc())
             << "argument " << index << " has type " << type
             << ", whose layout rules out a dense buffer; use the identity "
                "layout or dynamic strides";

  builder.setLoc(function.getLoc());
  func::FuncOp body = builder.beginFunction(function.getName() + ".body", {});
  SmallVector<Value> arguments;
  for (unsigned index : llvm::seq(signature.inputs.size()))
    arguments.push_back(getArgument(builder, signature, index,
                                    function.getArgumentTypes()[index]));
  for (auto [index, input] : llvm::enumerate(signature.inputs))
    for (uint64_t dims = input.cutDims; dims; dims &= dims - 1)
      arguments.push_back(
          builder.call("braidRtInputSize", builder.getIndexType(),
                       {builder.getInteger(index),
                        builder.getInteger(llvm::countr_zero(dims))}));
  if (isCalled || !function.getBody().hasOneBlock()) {
    function.setPrivate();
    function.removeArgAttrsAttr();
    function.removeResAttrsAttr();
    func::ReturnOp::create(
        builder,
        func::CallOp::create(builder, function, arguments).getResults());
  } else {
    IRRewriter(builder.getContext())
        .mergeBlocks(&function.front(), &body.front(), arguments);
    builder.symbols.erase(function);
  }
  deliverResults(builder, cast<func::ReturnOp>(body.front().getTerminator()),
                 signature, arguments);
  return body;
}

/// Clones the part of `block` that depends on sizes and scalars alone: checks,
/// allocations and the sizes of results. `isComplete` is cleared if the size of
/// a result depends on more.
static void rehearse(RuntimeBuilder &builder, Block &block, IRMapping &mapping,
                     bool &isComplete) {
  auto isKnown = [&](Value value) { return mapping.contains(value); };
  for (Operation &op : block.without_terminator()) {
    if (auto branch = dyn_cast<scf::IfOp>(op);
        branch && !op.getNumResults() && isKnown(branch.getCondition())) {
      auto copy =
          scf::IfOp::create(builder, mapping.lookup(branch.getCondition()),
                            /*withElseRegion=*/true);
      OpBuilder::InsertionGuard guard(builder);
      for (auto [from, to] :
           llvm::zip_equal(op.getRegions(), copy->getRegions())) {
        builder.setInsertionPointToStart(&to.front());
        for (Block &inner : from)
          rehearse(builder, inner, mapping, isComplete);
      }
      continue;
    }
    auto call = dyn_cast<LLVM::CallOp>(op);
    StringRef callee = call ? call.getCallee().value_or("") : "";
    if (callee == "braidRtRunWorkAt") {
      // Neither the function nor its arguments matter to the memory it takes.
      ValueRange sizes = op.getOperands().slice(2, 3);
      if (llvm::all_of(sizes, isKnown))
        builder.call("braidRtReserveWork", nullptr,
                     llvm::map_to_vector(
                         sizes, [&](Value v) { return mapping.lookup(v); }));
      continue;
    }
    if (callee.starts_with("braidRtGpu"))
      continue;
    if (!callee.starts_with("braidRt") && !isa<cf::AssertOp>(op) &&
        !op.removeAttr(kScalarInputAttr) && !isMemoryEffectFree(&op))
      continue;
    SetVector<Value> inputs(op.operand_begin(), op.operand_end());
    getUsedValuesDefinedAbove(op.getRegions(), inputs);
    if (llvm::all_of(inputs, isKnown))
      builder.clone(op, mapping);
    else if (callee == "braidRtOutputSize")
      isComplete = false;
  }
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*builder.getBlock())))
    if (isOpTriviallyDead(&op))
      op.erase();
}

static func::FuncOp createRehearsal(RuntimeBuilder &builder, func::FuncOp body,
                                    bool &isComplete) {
  func::FuncOp rehearsal = builder.beginFunction(body.getName() + ".sizes", {});
  IRMapping mapping;
  rehearse(builder, body.front(), mapping, isComplete);
  func::ReturnOp::create(builder);
  return rehearsal;
}

/// The table that Runtime.h describes.
static SmallVector<int64_t> encode(const Signature &signature,
                                   bool sizesNeedData) {
  SmallVector<int64_t> table(runtime::kNumSignatureFields);
  table[runtime::kRuntimeVersion] = runtime::kVersion;
  table[runtime::kNumInputs] = static_cast<int64_t>(signature.inputs.size());
  table[runtime::kNumOutputs] = static_cast<int64_t>(signature.outputs.size());
  table[runtime::kSizesNeedData] = sizesNeedData;
  for (const Parameter &parameter :
       llvm::concat<const Parameter>(signature.inputs, signature.outputs)) {
    table.push_back(parameter.type);
    table.push_back(static_cast<int64_t>(parameter.shape.size()));
    table.push_back(
        parameter.initialInput ? static_cast<int64_t>(*parameter.initialInput)
        : parameter.cutDims    ? static_cast<int64_t>(parameter.cutDims)
                               : runtime::kNone);
    for (int64_t size : parameter.shape)
      table.push_back(ShapedType::isDynamic(size) ? runtime::kNone : size);
  }
  return table;
}

void createEntryPoints(RuntimeBuilder &builder, StringRef name,
                       func::FuncOp body, const Signature &signature) {
  builder.setLoc(body.getLoc());
  bool isComplete = true;
  func::FuncOp rehearsal = createRehearsal(builder, body, isComplete);
  SmallVector<int64_t> table = encode(signature, !isComplete);
  Type i64 = builder.getI64Type();
  LLVM::GlobalOp tableGlobal = builder.addGlobal(
      name + ".signature", LLVM::LLVMArrayType::get(i64, table.size()),
      builder.getI64TensorAttr(table), /*isConstant=*/true);

  auto initializer = builder.symbols.lookup<func::FuncOp>(kInitializerName);
  auto flag = builder.symbols.lookup<LLVM::GlobalOp>(kInitializedName);
  if (initializer && !flag)
    flag =
        builder.addGlobal(kInitializedName, i64, builder.getI64IntegerAttr(0),
                          /*isConstant=*/false);

  auto program = builder.symbols.lookup<LLVM::GlobalOp>(kProgramName);
  std::string scalars;
  for (const Parameter &input : signature.inputs)
    scalars += input.isScalar ? '1' : '0';

  auto define = [&](StringRef symbol, StringRef callee, size_t numArguments) {
    func::FuncOp entry = builder.beginFunction(
        symbol, SmallVector<Type>(numArguments, builder.getPointerType()),
        builder.getI32Type());
    entry.setPublic();
    SmallVector<Value> arguments(entry.getArguments());
    arguments.append({builder.getAddress(tableGlobal), builder.getAddress(body),
                      builder.getAddress(rehearsal)});
    if (program)
      arguments.append(
          {builder.getAddress(program), builder.getString(scalars)});
    else if (initializer)
      arguments.append(
          {builder.getAddress(initializer), builder.getAddress(flag)});
    else
      arguments.append(2, builder.getNull());
    func::ReturnOp::create(
        builder, builder.call(callee, builder.getI32Type(), arguments));
    return entry;
  };
  func::FuncOp entry = define(name, program ? "braidRtGpuCall" : "braidRtCall",
                              /*numArguments=*/3);
  addDirectCall(builder, entry, body, rehearsal, signature);
  define(getSizesName(name), program ? "braidRtGpuSizes" : "braidRtSizes",
         /*numArguments=*/4);
  builder
      .addGlobal(getAbiName(name), builder.getI32Type(),
                 builder.getI32IntegerAttr(BRAID_ABI_VERSION),
                 /*isConstant=*/true)
      .setLinkage(LLVM::Linkage::External);
}

} // namespace braid
