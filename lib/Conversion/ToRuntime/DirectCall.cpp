//===- DirectCall.cpp - Calls of tiny kernels -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The runtime takes 100 to 200 ns to check a call, rehearse it and place its
// buffers, which is longer than a product of 16 x 16 matrices. So the entry
// point of a short function checks the descriptors and rehearses by itself, and
// runs the work if that is small and needs only a little stack. Any other call
// goes to the runtime, which also words the errors. Even these comparisons take
// as long as a product of 4 x 4 matrices, so a caller may ask for the work
// without them.

#include "../Lowering.h"
#include "../ToGpu/Kernels.h"
#include "RuntimeBuilder.h"

#include "braid/Conversion/Signature.h"
#include "braid/Dialect/Braid.h"
#include "braid/Runtime/Runtime.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace braid;
using Predicate = LLVM::ICmpPredicate;

/// With more to read than this, the runtime's share of a call is negligible.
constexpr int64_t kMostOperandBytes = 1 << 20;
/// Scratch comes from the stack, unless the context has more.
constexpr int64_t kMostScratchBytes = 32 << 10;
/// The entry point holds a second copy of the code around each work op.
constexpr int64_t kMostWorkOps = 32;

namespace {
/// The caller's dense array.
struct Operand {
  Value data, bytes;
  SmallVector<Value, 4> sizes;
};

class DirectCall {
public:
  DirectCall(RuntimeBuilder &b, func::FuncOp body, const Signature &signature)
      : b(b), body(body), signature(signature) {}

  bool isPossible();
  /// Whether it is possible for some calls only.
  bool needsChecks() const { return numChecks || mayNotFit; }
  /// Whether `rehearsal` has all that must be checked before any work runs.
  bool isCompleteIn(func::FuncOp rehearsal) const;

  void emit(func::FuncOp entry, func::FuncOp rehearsal);
  func::FuncOp emitUnchecked();

private:
  func::FuncOp getAdapter(LLVM::CallOp work);
  bool isPossible(Block &block);
  Value load(Value base, size_t offset, Type type);
  Value constant(Type type, int64_t value);
  Value compare(Predicate predicate, Value lhs, int64_t rhs);
  Block *addBlock();
  void require(Value holds);
  void require(Predicate predicate, Value lhs, int64_t rhs);
  Operand checkOperand(Value tensors, size_t index, const Parameter &parameter);
  void checkContext(Value context);
  void allocate();
  void chooseScratch(Value context);
  void run(LLVM::CallOp work);
  void replaceCall(LLVM::CallOp call, bool isRehearsal);
  void copy(Block &block, bool isRehearsal);

  RuntimeBuilder &b;
  func::FuncOp body;
  const Signature &signature;
  Block *fallback = nullptr;
  Value scratch, room, threads;
  SmallVector<Operand, 4> inputs, outputs;
  /// From the values of the body to those of the function being built.
  IRMapping copies;
  int64_t scratchBytes = 0, numWorkOps = 0, numChecks = 0, numAllocations = 0;
  bool mayNotFit = false;
};
} // namespace

static StringRef getCallee(Operation *op) {
  auto call = dyn_cast<LLVM::CallOp>(op);
  return call ? call.getCallee().value_or("") : "";
}

static bool isCheck(Operation *op) {
  return isa<cf::AssertOp>(op) || getCallee(op) == "braidRtOutputSize";
}

static bool needsRuntime(Operation *root) {
  WalkResult result = root->walk([](Operation *op) {
    return isa<CallOpInterface, cf::AssertOp, AssertOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return result.wasInterrupted();
}

func::FuncOp DirectCall::getAdapter(LLVM::CallOp work) {
  auto address = work.getOperand(0)
                     .getDefiningOp()
                     ->getOperand(0)
                     .getDefiningOp<func::ConstantOp>();
  return b.symbols.lookup<func::FuncOp>(address.getValue());
}

/// A branch may hold what only the runtime can do, and is then left to it.
bool DirectCall::isPossible(Block &block) {
  bool isBranch = &block != &body.front();
  for (Operation &op : block) {
    StringRef callee = getCallee(&op);
    if (isCheck(&op)) {
      ++numChecks;
    } else if (isa<scf::IfOp>(op) && !op.getNumResults()) {
      for (Region &region : op.getRegions())
        if (!region.empty() && !isPossible(region.front()))
          return false;
    } else if (callee == "braidRtRunWorkAt") {
      std::optional<int64_t> bytes = getConstantIntValue(op.getOperand(3));
      func::FuncOp adapter = getAdapter(cast<LLVM::CallOp>(op));
      if ((bytes > kMostScratchBytes && !isBranch) ||
          ++numWorkOps > kMostWorkOps ||
          needsRuntime(b.symbols.lookup(
              (*adapter.getOps<func::CallOp>().begin()).getCallee())))
        return false;
      if (bytes > kMostScratchBytes || !bytes)
        mayNotFit = true;
      if (bytes <= kMostScratchBytes)
        scratchBytes =
            std::max(scratchBytes, bytes.value_or(kMostScratchBytes));
    } else if (isBranch &&
               (callee == "braidRtAllocate" || callee == "braidRtFree")) {
      mayNotFit = true;
      ++numAllocations;
    } else if (needsRuntime(&op) && callee != "braidRtInput" &&
               callee != "braidRtInputSize" && callee != "braidRtOutput") {
      return false;
    }
  }
  return true;
}

bool DirectCall::isPossible() {
  if (!signature.hasFewPlainOperands() || b.symbols.lookup(kInitializerName) ||
      b.symbols.lookup(kProgramName))
    return false;
  int64_t bytes = 0;
  for (const Parameter &operand :
       llvm::concat<const Parameter>(signature.inputs, signature.outputs)) {
    int64_t least = runtime::getElementBytes(operand.type);
    for (int64_t size : operand.shape)
      if (size == 0 || size > kMostOperandBytes ||
          (least *= std::max<int64_t>(size, 1)) > kMostOperandBytes)
        return false;
    bytes += least;
  }
  return bytes <= kMostOperandBytes && isPossible(body.front());
}

bool DirectCall::isCompleteIn(func::FuncOp rehearsal) const {
  int64_t missing = numChecks + numWorkOps + numAllocations;
  rehearsal.walk([&](Operation *op) {
    missing -=
        isCheck(op) || llvm::is_contained({"braidRtReserveWork",
                                           "braidRtAllocate", "braidRtFree"},
                                          getCallee(op));
  });
  return missing == 0;
}

Value DirectCall::load(Value base, size_t offset, Type type) {
  return LLVM::LoadOp::create(
      b, type,
      LLVM::GEPOp::create(
          b, b.getPointerType(), b.getI8Type(), base,
          ArrayRef<LLVM::GEPArg>(static_cast<int32_t>(offset))));
}

Value DirectCall::constant(Type type, int64_t value) {
  return type.isInteger() ? LLVM::ConstantOp::create(b, type, value).getResult()
                          : b.getNull();
}

Value DirectCall::compare(Predicate predicate, Value lhs, int64_t rhs) {
  return LLVM::ICmpOp::create(b, predicate, lhs, constant(lhs.getType(), rhs));
}

/// A new block after the one that is being built.
Block *DirectCall::addBlock() {
  auto *block = new Block();
  block->insertAfter(b.getBlock());
  return block;
}

/// Leaves the call to the runtime unless `holds`.
void DirectCall::require(Value holds) {
  constexpr int32_t kLikely[] = {1000, 1};
  Block *next = addBlock();
  cf::CondBranchOp::create(b, holds, next, ValueRange(), fallback, ValueRange(),
                           kLikely);
  b.setInsertionPointToStart(next);
}

void DirectCall::require(Predicate predicate, Value lhs, int64_t rhs) {
  require(compare(predicate, lhs, rhs));
}

/// Requires a small, dense and aligned operand of the expected type and sizes.
Operand DirectCall::checkOperand(Value tensors, size_t index,
                                 const Parameter &parameter) {
  Type pointer = b.getPointerType(), i64 = b.getI64Type();
  size_t start = index * sizeof(BraidTensor);
  auto rank = static_cast<int64_t>(parameter.shape.size());
  // Both supported architectures are little-endian.
  static_assert(offsetof(BraidTensor, rank) == offsetof(BraidTensor, type) + 4);
  require(Predicate::eq,
          load(tensors, start + offsetof(BraidTensor, type), i64),
          rank << 32 | parameter.type);
  Value sizes = load(tensors, start + offsetof(BraidTensor, sizes), pointer);
  if (rank > 0)
    require(Predicate::ne, sizes, 0);
  Operand operand;
  operand.bytes = b.getInteger(runtime::getElementBytes(parameter.type));
  for (auto [dim, known] : llvm::enumerate(parameter.shape)) {
    Value size = load(sizes, dim * sizeof(int64_t), i64);
    if (ShapedType::isStatic(known)) {
      require(Predicate::eq, size, known);
      size = b.getInteger(known);
    } else {
      require(Predicate::ult, LLVM::SubOp::create(b, size, b.getInteger(1)),
              kMostOperandBytes);
    }
    operand.sizes.push_back(size);
    operand.bytes = b.createOrFold<arith::MulIOp>(operand.bytes, size);
    if (!getConstantIntValue(operand.bytes))
      require(Predicate::ule, operand.bytes, kMostOperandBytes);
  }

  Value strides =
      load(tensors, start + offsetof(BraidTensor, strides), pointer);
  Block *dense = addBlock(), *given = addBlock();
  cf::CondBranchOp::create(b, compare(Predicate::eq, strides, 0), dense, given);
  b.setInsertionPointToStart(given);
  Value stride = b.getInteger(1);
  for (int64_t dim = rank; dim-- > 0;) {
    Value size = operand.sizes[dim];
    require(LLVM::OrOp::create(
        b, compare(Predicate::eq, size, 1),
        LLVM::ICmpOp::create(b, Predicate::eq, stride,
                             load(strides, dim * sizeof(int64_t), i64))));
    stride = b.createOrFold<arith::MulIOp>(stride, size);
  }
  cf::BranchOp::create(b, dense);
  b.setInsertionPointToStart(dense);

  operand.data = load(tensors, start + offsetof(BraidTensor, data), pointer);
  require(Predicate::ne, operand.data, 0);
  require(Predicate::eq,
          LLVM::AndOp::create(
              b, LLVM::PtrToIntOp::create(b, i64, operand.data),
              b.getInteger(runtime::getElementBytes(parameter.type) - 1)),
          0);
  return operand;
}

void DirectCall::checkContext(Value context) {
  threads = load(context, offsetof(BraidContext, threads), b.getI32Type());
  require(Predicate::ule, threads, runtime::kMaxThreads);
  // Only the runtime can fill a profile.
  Value reserved =
      load(context, offsetof(BraidContext, profile), b.getI64Type());
  for (size_t offset = 0; offset < sizeof(BraidContext::reserved);
       offset += sizeof(void *))
    reserved = LLVM::OrOp::create(
        b, reserved,
        load(context, offsetof(BraidContext, reserved) + offset,
             b.getI64Type()));
  require(Predicate::eq, reserved, 0);
}

/// Inlines the adapter, so that the record of arguments stays in registers.
void DirectCall::run(LLVM::CallOp work) {
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  Value record = copies.lookup(work.getOperand(1));
  Value items = b.createOrFold<arith::IndexCastOp>(
      b.getIndexType(), copies.lookup(work.getOperand(2)));
  auto loop = scf::ForOp::create(b, index(0), items, index(1));
  OpBuilder inside = OpBuilder::atBlockBegin(loop.getBody());
  func::FuncOp adapter = getAdapter(work);
  IRMapping mapping;
  mapping.map(adapter.getArguments(),
              ArrayRef<Value>{record, loop.getInductionVar(), scratch});
  for (Operation &op : adapter.front().without_terminator())
    inside.clone(op, mapping);
}

void DirectCall::allocate() {
  scratch = b.getNull();
  if (scratchBytes)
    scratch =
        LLVM::AllocaOp::create(b, b.getPointerType(), b.getI8Type(),
                               b.getInteger(scratchBytes), runtime::kAlignment);
  for (auto storage : body.getOps<LLVM::AllocaOp>())
    copies.map(storage.getResult(),
               LLVM::AllocaOp::create(b, b.getPointerType(),
                                      storage.getElemType(), b.getInteger(1)));
}

void DirectCall::chooseScratch(Value context) {
  room = b.getInteger(scratchBytes);
  if (!mayNotFit)
    return;
  Type i64 = b.getI64Type();
  Value given =
      load(context, offsetof(BraidContext, scratch), b.getPointerType());
  Value bytes = load(context, offsetof(BraidContext, scratchBytes), i64);
  Value padding = LLVM::AndOp::create(
      b,
      LLVM::SubOp::create(b, b.getInteger(0),
                          LLVM::PtrToIntOp::create(b, i64, given)),
      b.getInteger(runtime::kAlignment - 1));
  Value isLarger = LLVM::AndOp::create(
      b, compare(Predicate::ne, given, 0),
      compare(Predicate::ugt, bytes, scratchBytes + runtime::kAlignment));
  Value aligned = LLVM::GEPOp::create(b, b.getPointerType(), b.getI8Type(),
                                      given, ValueRange(padding));
  scratch = LLVM::SelectOp::create(b, isLarger, aligned, scratch);
  room = LLVM::SelectOp::create(b, isLarger,
                                LLVM::SubOp::create(b, bytes, padding), room);
}

/// Does what the runtime would do for `call`.
void DirectCall::replaceCall(LLVM::CallOp call, bool isRehearsal) {
  StringRef callee = getCallee(call);
  auto number = [&](unsigned i) {
    return *getConstantIntValue(call.getOperand(i));
  };
  auto value = [&](unsigned i) { return copies.lookup(call.getOperand(i)); };
  if (callee == "braidRtRunWorkAt") {
    run(call);
  } else if (callee == "braidRtInput") {
    copies.map(call.getResult(), inputs[number(0)].data);
  } else if (callee == "braidRtInputSize") {
    copies.map(call.getResult(), inputs[number(0)].sizes[number(1)]);
  } else if (callee == "braidRtOutput") {
    copies.map(call.getResult(), outputs[number(0)].data);
  } else if (callee == "braidRtOutputSize" && isRehearsal) {
    require(LLVM::ICmpOp::create(b, Predicate::eq, value(2),
                                 outputs[number(0)].sizes[number(1)]));
  } else if (callee == "braidRtReserveWork") {
    require(LLVM::ICmpOp::create(b, Predicate::ule, value(1), room));
    if (number(2) != runtime::kSerial)
      require(LLVM::OrOp::create(b, compare(Predicate::sle, value(0), 1),
                                 compare(Predicate::eq, threads, 1)));
  } else if (callee == "braidRtAllocate") {
    // The rehearsal leaves here, so the body never comes this way.
    if (isRehearsal)
      require(constant(b.getI1Type(), 0));
    copies.map(call.getResult(), b.getNull());
  }
}

/// Builds a block of the rehearsal, which only checks, or one of the body,
/// which then need not.
void DirectCall::copy(Block &block, bool isRehearsal) {
  for (Operation &op : block.without_terminator()) {
    if (auto call = dyn_cast<LLVM::CallOp>(op)) {
      replaceCall(call, isRehearsal);
    } else if (auto check = dyn_cast<cf::AssertOp>(op)) {
      if (isRehearsal)
        require(copies.lookup(check.getArg()));
    } else if (isa<scf::IfOp>(op) && needsRuntime(&op)) {
      Block *after = addBlock();
      std::array<Block *, 2> arms = {addBlock(), addBlock()};
      cf::CondBranchOp::create(b, copies.lookup(op.getOperand(0)), arms[0],
                               arms[1]);
      for (auto [region, arm] : llvm::zip_equal(op.getRegions(), arms)) {
        b.setInsertionPointToStart(arm);
        for (Block &inner : region)
          copy(inner, isRehearsal);
        cf::BranchOp::create(b, after);
      }
      b.setInsertionPointToStart(after);
    } else if (!isa<LLVM::AllocaOp>(op)) {
      b.clone(op, copies);
    }
  }
}

void DirectCall::emit(func::FuncOp entry, func::FuncOp rehearsal) {
  Block *start = &entry.front();
  fallback = start->splitBlock(start->begin());
  b.setInsertionPointToStart(start);
  allocate();

  // 1. Check the arguments.
  for (BlockArgument argument : entry.getArguments())
    require(Predicate::ne, argument, 0);
  Value context = entry.getArgument(2);
  checkContext(context);
  chooseScratch(context);
  for (auto [index, parameter] : llvm::enumerate(signature.inputs))
    inputs.push_back(checkOperand(entry.getArgument(0), index, parameter));
  auto address = [&](Value data) -> Value {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), data);
  };
  for (auto [index, parameter] : llvm::enumerate(signature.outputs)) {
    outputs.push_back(checkOperand(entry.getArgument(1), index, parameter));
    // An output overlaps an input if its last byte is less than both their
    // lengths past the input's first.
    Value last = LLVM::SubOp::create(b, outputs.back().bytes, b.getInteger(1));
    Value end = LLVM::AddOp::create(b, address(outputs.back().data), last);
    for (const Operand &input : inputs)
      require(LLVM::ICmpOp::create(
          b, Predicate::uge, LLVM::SubOp::create(b, end, address(input.data)),
          LLVM::AddOp::create(b, last, input.bytes)));
  }
  copy(rehearsal.front(), /*isRehearsal=*/true);

  // 2. Run the body.
  LLVM::StoreOp::create(
      b, constant(b.getI8Type(), 0),
      LLVM::GEPOp::create(
          b, b.getPointerType(), b.getI8Type(), context,
          ArrayRef<LLVM::GEPArg>(offsetof(BraidContext, message))));
  copy(body.front(), /*isRehearsal=*/false);
  func::ReturnOp::create(b, constant(b.getI32Type(), BRAID_OK));
}

func::FuncOp DirectCall::emitUnchecked() {
  size_t numInputs = signature.inputs.size();
  func::FuncOp function =
      b.beginFunction(body.getName() + ".unchecked",
                      SmallVector<Type>(numInputs + signature.outputs.size(),
                                        b.getPointerType()));
  allocate();
  for (BlockArgument data : function.getArguments())
    (data.getArgNumber() < numInputs ? inputs : outputs)
        .push_back({data, {}, {}});
  copy(body.front(), /*isRehearsal=*/false);
  func::ReturnOp::create(b);
  return function;
}

void braid::addUncheckedCall(RuntimeBuilder &builder, StringRef name,
                             func::FuncOp body, const Signature &signature) {
  DirectCall call(builder, body, signature);
  func::FuncOp function =
      call.isPossible() && !call.needsChecks() ? call.emitUnchecked() : nullptr;
  builder.beginFunction(name, {}, builder.getPointerType()).setPublic();
  func::ReturnOp::create(builder, function ? builder.getAddress(function)
                                           : builder.getNull());
}

void braid::addDirectCall(RuntimeBuilder &builder, func::FuncOp entry,
                          func::FuncOp body, func::FuncOp rehearsal,
                          const Signature &signature) {
  if (DirectCall call(builder, body, signature);
      call.isPossible() && call.isCompleteIn(rehearsal))
    call.emit(entry, rehearsal);
}
