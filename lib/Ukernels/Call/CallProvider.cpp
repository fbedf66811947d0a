//===- CallProvider.cpp - Products by a C function ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The function sees two loops of the output and two of the sum. The other loops
// go around the call, and the scale and the epilogue become passes of their
// own.

#include "../Providers.h"
#include "../Vector/KernelBuilder.h"

#include "braid/Ukernels/VectorKernel.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/SymbolTable.h"

using namespace mlir;
using namespace braid;
using Values = KernelBuilder::Values;

/// `BraidGemmKernel` of GemmKernel.h.
static LLVM::LLVMFunctionType getKernelType(MLIRContext *context) {
  Type i32 = IntegerType::get(context, 32), i64 = IntegerType::get(context, 64);
  Type pointer = LLVM::LLVMPointerType::get(context);
  return LLVM::LLVMFunctionType::get(i32, {i64, i64, i64, i64, pointer, i64,
                                           i64, i64, pointer, i64, i64, pointer,
                                           i64, i32});
}

LogicalResult braid::declareKernel(Operation *root, Operation *ukernel,
                                   CallProviderAttr provider) {
  auto module = ukernel->getParentOfType<ModuleOp>();
  StringAttr name = provider.getFunction();
  LLVM::LLVMFunctionType type = getKernelType(root->getContext());
  if (!root->isAncestor(module))
    return emitError(ukernel->getLoc())
           << provider
           << " declares a function, so it must be expanded by a pass on the "
              "module";
  Operation *known = module.lookupSymbol(name);
  if (!known) {
    OpBuilder builder = OpBuilder::atBlockBegin(module.getBody());
    LLVM::LLVMFuncOp::create(builder, ukernel->getLoc(), name, type);
  } else if (auto function = dyn_cast<LLVM::LLVMFuncOp>(known);
             !function || function.getFunctionType() != type) {
    return emitError(ukernel->getLoc())
           << "the name " << name << " of the micro kernel is taken; rename it";
  }
  return success();
}

namespace {
/// The positions of the operands among the cursors.
enum : uint8_t { kA, kB, kC };
/// The loops that the function sees, in the order of its arguments.
enum : uint8_t { kM, kN, kK, kBatch, kNumLoops };

class CallEmitter {
public:
  CallEmitter(OpBuilder &builder, GemmOp op, const model::Machine &machine,
              StringAttr function)
      : b(builder, op.getLoc(), machine, builder.getF32Type()), op(op),
        function(function),
        maps(op.getIndexingMaps().getAsValueRange<AffineMapAttr>()) {}

  LogicalResult emit();

private:
  const char *chooseLoops();
  void expandByDefault(Operation *ukernel);
  void mapOutput(ValueRange inputs, size_t firstMap,
                 function_ref<void(Region &)> build);
  void prepareOutput();
  void call(ArrayRef<Cursor> at, bool accumulate);
  void multiplyByDefault(ArrayRef<Cursor> at, bool accumulate);
  Value strideOf(const Cursor &at, unsigned role) {
    return loops[role] ? at.strides[*loops[role]] : b.index(0);
  }

  KernelBuilder b;
  GemmOp op;
  StringAttr function;
  SmallVector<AffineMap> maps;
  /// The op's operand that is the function's `a`.
  unsigned first = 0;
  std::array<std::optional<unsigned>, kNumLoops> loops;
  SmallVector<unsigned> outerLoops;
  Values sizes;
};
} // namespace

/// Returns why the function cannot take this product, or null.
const char *CallEmitter::chooseLoops() {
  if (!llvm::all_of(op->getOperands().take_front(3), [](Value block) {
        return getElementTypeOrSelf(block).isF32();
      }))
    return "its operands are not f32";
  unsigned lanes = op.getLanes();
  for (auto [block, map] : llvm::zip(op->getOperands().take_front(3), maps))
    if (!KernelBuilder::isVectorizable(block, map, lanes))
      return "its blocks are not contiguous along the lanes";
  auto moves = [&](unsigned operand, unsigned loop) {
    return maps[operand].isFunctionOfDim(loop);
  };
  SmallVector<unsigned> reductions;
  for (unsigned loop = 0; loop < maps[kC].getNumDims(); ++loop)
    (moves(kC, loop) ? outerLoops : reductions).push_back(loop);

  std::optional<unsigned> rows = op.getRows();
  if (moves(kC, lanes)) {
    if (moves(0, lanes) == moves(1, lanes))
      return "it has no loop that moves just one operand and the result";
    first = moves(0, lanes);
    loops[kN] = lanes;
  } else {
    // Dot products are a matrix times one column.
    if (!rows && !outerLoops.empty())
      rows = outerLoops.back();
    first = rows && moves(1, *rows);
  }
  if (rows && !moves(1 - first, *rows))
    loops[kM] = rows;
  for (unsigned role : {kK, kBatch})
    if (!reductions.empty())
      loops[role] = reductions.pop_back_val();
  outerLoops.append(reductions);
  llvm::erase_if(outerLoops, [&](unsigned loop) {
    return llvm::is_contained(loops, loop);
  });
  return nullptr;
}

void CallEmitter::expandByDefault(Operation *ukernel) {
  OpBuilder before(ukernel);
  braid::expandByDefault(before, ukernel, b.machine);
  ukernel->erase();
}

/// Maps `inputs`, whose maps start at `firstMap`, and the output to the output.
void CallEmitter::mapOutput(ValueRange inputs, size_t firstMap,
                            function_ref<void(Region &)> build) {
  AffineMap toLoops = inverseAndBroadcastProjectedPermutation(maps[kC]);
  SmallVector<AffineMap> own;
  for (AffineMap map : ArrayRef(maps).slice(firstMap, inputs.size()))
    own.push_back(map.compose(toLoops));
  own.push_back(maps[kC].compose(toLoops));
  Values operands = inputs;
  operands.push_back(op.getOut());
  auto map = MapOp::create(b, operands, op.getOut(),
                           b.getAffineMapArrayAttr(own), Attribute());
  build(map.getRegion());
  expandByDefault(map);
}

/// Scales the output, or else zeroes it.
void CallEmitter::prepareOutput() {
  Values scale;
  if (op.getScale())
    scale.push_back(op.getScale());
  mapOutput(scale, kC + 1, [&](Region &region) {
    SmallVector<Type> types(maps[kC].getNumResults(), b.getIndexType());
    types.append(scale.size() + 1, b.getF32Type());
    OpBuilder::InsertionGuard guard(b);
    Block *body = b.createBlock(
        &region, {}, types, SmallVector<Location>(types.size(), b.getLoc()));
    Value result;
    if (scale.empty())
      result = arith::ConstantOp::create(b, b.getF32FloatAttr(0));
    else
      result = arith::MulFOp::create(b, body->getArguments().back(),
                                     body->getArgument(types.size() - 2));
    YieldOp::create(b, result);
  });
}

/// The generated kernel for exactly what `call` offers the function.
void CallEmitter::multiplyByDefault(ArrayRef<Cursor> at, bool accumulate) {
  const SmallVector<unsigned, 3> roles[] = {
      {kBatch, kM, kK}, {kBatch, kK, kN}, {kM, kN}};
  auto fold = [](Value value) { return getAsOpFoldResult(value); };
  Values blocks;
  SmallVector<AffineMap> own;
  for (auto [cursor, dims] : llvm::zip(at, roles)) {
    SmallVector<OpFoldResult> shape, strides;
    for (unsigned role : dims) {
      shape.push_back(fold(sizes[role]));
      strides.push_back(loops[role] ? fold(strideOf(cursor, role))
                                    : b.getIndexAttr(1));
    }
    auto layout = memref::ExtractStridedMetadataOp::create(b, cursor.memory);
    blocks.push_back(memref::ReinterpretCastOp::create(
        b, layout.getBaseBuffer(),
        OpFoldResult(b.add(layout.getOffset(), cursor.offset)), shape,
        strides));
    own.push_back(
        AffineMap::getMultiDimMapWithTargets(kNumLoops, dims, b.getContext()));
  }
  expandByDefault(GemmOp::create(
      b, blocks[kA], blocks[kB], blocks[kC], Value(), ValueRange(),
      b.getAffineMapArrayAttr(own), accumulate ? b.getUnitAttr() : UnitAttr(),
      b.getI64IntegerAttr(kN), b.getI64IntegerAttr(kM), IntegerAttr(),
      Attribute()));
}

void CallEmitter::call(ArrayRef<Cursor> at, bool accumulate) {
  Values arguments;
  auto integer = [&](Value index) {
    return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), index);
  };
  auto addBlock = [&](const Cursor &cursor, ArrayRef<unsigned> roles) {
    arguments.push_back(b.addressOf(cursor));
    for (unsigned role : roles)
      arguments.push_back(integer(strideOf(cursor, role)));
  };
  Value least = b.index(1);
  for (Value size : sizes) {
    arguments.push_back(integer(size));
    least = b.min(least, size);
  }
  addBlock(at[kA], {kM, kK, kBatch});
  addBlock(at[kB], {kK, kBatch});
  addBlock(at[kC], {kM});
  arguments.push_back(arith::ConstantIntOp::create(b, accumulate, 32));

  // An empty block counts as declined.
  Value declined = arith::ConstantIntOp::create(b, 1, 32);
  Value status = b.fold(b.index(0), least, 1, declined, [&](Value, ValueRange) {
    return Values{LLVM::CallOp::create(b, getKernelType(b.getContext()),
                                       function, arguments)
                      .getResult()};
  })[0];
  b.branch(arith::CmpIOp::create(b, arith::CmpIPredicate::ne, status,
                                 arith::ConstantIntOp::create(b, 0, 32)),
           [&] { multiplyByDefault(at, accumulate); });
}

LogicalResult CallEmitter::emit() {
  if (const char *reason = chooseLoops()) {
    emitWarning(op.getLoc())
        << function << " is not called for this product: " << reason;
    return failure();
  }
  Values extents = b.extentsOf(op->getOperands(), maps);
  for (std::optional<unsigned> loop : loops)
    sizes.push_back(loop ? extents[*loop] : b.index(1));
  bool sumsOutside = llvm::any_of(outerLoops, [&](unsigned loop) {
    return !maps[kC].isFunctionOfDim(loop);
  });
  if (op.getScale() || (sumsOutside && !op.getAccumulate()))
    prepareOutput();

  SmallVector<Cursor, 3> cursors;
  for (unsigned operand : {first, 1 - first, unsigned(kC)})
    cursors.push_back(b.cursorAt(op->getOperand(operand), maps[operand]));
  b.forEachPoint(outerLoops, extents, cursors, Values(extents.size()),
                 [&](ArrayRef<Cursor> at, const Values &) {
                   call(at, op.getAccumulate() || sumsOutside);
                 });

  if (!op.getEpilogue().empty())
    mapOutput(op.getExtras(), maps.size() - op.getExtras().size(),
              [&](Region &region) {
                IRMapping mapping;
                op.getEpilogue().cloneInto(&region, mapping);
              });
  return success();
}

namespace {
/// Nothing is known of the function, so it is taken to be as fast as Braid's
/// own code. It has no epilogue and no scale.
struct CallKernel : model::ProductKernel {
  /// Cycles to pass the arguments, and for the function to pick its code.
  static constexpr double kCallCycles = 50;

  bool takes(const model::ProductForm &form,
             const model::Machine &) const override {
    return form.chain.element == model::Element() &&
           (form.isDot() || form.givesVectors(0) != form.givesVectors(1));
  }
  model::BlockPrice price(const model::ProductBlock &block,
                          const model::Machine &machine) const override {
    model::BlockPrice price = VectorKernel().price(block, machine);
    price.cycles += kCallCycles;
    return price;
  }
  int64_t chooseSlab(int64_t columns, int64_t lanes,
                     const model::Machine &machine) const override {
    return VectorKernel().chooseSlab(columns, lanes, machine);
  }
};
} // namespace

std::shared_ptr<const model::ProductKernel> braid::createCallKernel() {
  return std::make_shared<CallKernel>();
}

LogicalResult braid::expandToCall(OpBuilder &builder, Operation *ukernel,
                                  const model::Machine &machine,
                                  CallProviderAttr provider) {
  auto op = dyn_cast<GemmOp>(ukernel);
  return op ? CallEmitter(builder, op, machine, provider.getFunction()).emit()
            : failure();
}
