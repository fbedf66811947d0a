//===- DirectCall.cpp - Calls of tiny kernels -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The runtime takes about 100 ns to check a call, rehearse it and place its
// buffers, which is longer than a product of 16 x 16 matrices. If a small
// function needs none of that, its entry point compares the descriptors with
// constants and runs the work itself. Any other call goes to the runtime, which
// also words the errors. Even these comparisons take as long as a product of
// 4 x 4 matrices, so a caller may ask for the work without them.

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
/// Scratch comes from the caller's stack.
constexpr int64_t kMostScratchBytes = 32 << 10;

namespace {
/// A call of braidRtRunWorkAt with constant sizes.
struct Work {
  func::FuncOp adapter;
  int64_t items, scratchBytes;
  bool isSerial;
};

class DirectCall {
public:
  DirectCall(RuntimeBuilder &b, func::FuncOp body, const Signature &signature)
      : b(b), body(body), signature(signature) {}

  bool isPossible();
  void emit(func::FuncOp entry);
  func::FuncOp emitUnchecked();

private:
  std::optional<Work> getWork(LLVM::CallOp call);
  bool needsNoRuntime(Operation *root);
  Value load(Value base, size_t offset, Type type);
  Value constant(Type type, int64_t value);
  void require(Predicate predicate, Value lhs, int64_t rhs);
  Value checkOperand(Value tensors, size_t index, const Parameter &parameter);
  void checkContext(Value context);
  void allocate();
  void run(const Work &work, Value record);
  void runBody(ValueRange inputs, ValueRange outputs);

  RuntimeBuilder &b;
  func::FuncOp body;
  const Signature &signature;
  Block *fallback = nullptr;
  Value scratch;
  /// From the values of the body to those of the function being built.
  IRMapping copies;
  int64_t scratchBytes = 0;
  bool isSerial = true;
};
} // namespace

static int64_t bytesOf(const Parameter &parameter) {
  return runtime::getElementBytes(parameter.type) *
         ShapedType::getNumElements(parameter.shape);
}

std::optional<Work> DirectCall::getWork(LLVM::CallOp call) {
  if (call.getCallee() != "braidRtRunWorkAt")
    return std::nullopt;
  std::optional<int64_t> items = getConstantIntValue(call.getOperand(2));
  std::optional<int64_t> bytes = getConstantIntValue(call.getOperand(3));
  if (!items || !bytes)
    return std::nullopt;
  auto address = call.getOperand(0)
                     .getDefiningOp()
                     ->getOperand(0)
                     .getDefiningOp<func::ConstantOp>();
  return Work{
      b.symbols.lookup<func::FuncOp>(address.getValue()), *items, *bytes,
      *items <= 1 || isConstantIntValue(call.getOperand(4), runtime::kSerial)};
}

bool DirectCall::needsNoRuntime(Operation *root) {
  WalkResult result = root->walk([](Operation *op) {
    return isa<CallOpInterface, cf::AssertOp, AssertOp>(op)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return !result.wasInterrupted();
}

bool DirectCall::isPossible() {
  if (!signature.needsNoDescriptors() || b.symbols.lookup(kInitializerName) ||
      b.symbols.lookup(kProgramName))
    return false;
  int64_t bytes = 0;
  for (const Parameter &operand :
       llvm::concat<const Parameter>(signature.inputs, signature.outputs)) {
    if (llvm::is_contained(operand.shape, 0) ||
        (bytes += bytesOf(operand)) > kMostOperandBytes)
      return false;
  }
  for (Operation &op : body.front()) {
    auto call = dyn_cast<LLVM::CallOp>(op);
    if (!call ? needsNoRuntime(&op)
              : call.getCallee() == "braidRtInput" ||
                    call.getCallee() == "braidRtOutput")
      continue;
    std::optional<Work> work = call ? getWork(call) : std::nullopt;
    if (!work || work->scratchBytes > kMostScratchBytes ||
        !needsNoRuntime(b.symbols.lookup(
            (*work->adapter.getOps<func::CallOp>().begin()).getCallee())))
      return false;
    scratchBytes = std::max(scratchBytes, work->scratchBytes);
    isSerial &= work->isSerial;
  }
  return true;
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

/// Leaves the call to the runtime unless the comparison holds.
void DirectCall::require(Predicate predicate, Value lhs, int64_t rhs) {
  constexpr std::pair<uint32_t, uint32_t> kLikely = {1000, 1};
  Value holds =
      LLVM::ICmpOp::create(b, predicate, lhs, constant(lhs.getType(), rhs));
  auto *next = new Block();
  next->insertBefore(fallback);
  LLVM::CondBrOp::create(b, holds, next, ValueRange(), fallback, ValueRange(),
                         kLikely);
  b.setInsertionPointToStart(next);
}

/// Returns the data of a dense, aligned operand of the expected type and sizes.
Value DirectCall::checkOperand(Value tensors, size_t index,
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
  for (auto [dim, size] : llvm::enumerate(parameter.shape))
    require(Predicate::eq, load(sizes, dim * sizeof(int64_t), i64), size);

  Value strides =
      load(tensors, start + offsetof(BraidTensor, strides), pointer);
  auto *given = new Block(), *dense = new Block();
  given->insertBefore(fallback);
  LLVM::CondBrOp::create(
      b, LLVM::ICmpOp::create(b, Predicate::eq, strides, b.getNull()), dense,
      given);
  b.setInsertionPointToStart(given);
  for (int64_t dim = rank, stride = 1; dim-- > 0;
       stride *= parameter.shape[dim])
    if (parameter.shape[dim] > 1)
      require(Predicate::eq, load(strides, dim * sizeof(int64_t), i64), stride);
  dense->insertBefore(fallback);
  LLVM::BrOp::create(b, dense);
  b.setInsertionPointToStart(dense);

  Value data = load(tensors, start + offsetof(BraidTensor, data), pointer);
  require(Predicate::ne, data, 0);
  require(Predicate::eq,
          LLVM::AndOp::create(
              b, LLVM::PtrToIntOp::create(b, i64, data),
              b.getInteger(runtime::getElementBytes(parameter.type) - 1)),
          0);
  return data;
}

void DirectCall::checkContext(Value context) {
  Value threads =
      load(context, offsetof(BraidContext, threads), b.getI32Type());
  if (isSerial)
    require(Predicate::ule, threads, runtime::kMaxThreads);
  else
    require(Predicate::eq, threads, 1);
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
void DirectCall::run(const Work &work, Value record) {
  auto index = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(b, value);
  };
  auto loop = scf::ForOp::create(b, index(0), index(work.items), index(1));
  OpBuilder inside = OpBuilder::atBlockBegin(loop.getBody());
  func::FuncOp adapter = work.adapter;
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

void DirectCall::runBody(ValueRange inputs, ValueRange outputs) {
  for (Operation &op : body.front().without_terminator()) {
    auto call = dyn_cast<LLVM::CallOp>(op);
    if (!call) {
      if (!isa<LLVM::AllocaOp>(op))
        b.clone(op, copies);
    } else if (std::optional<Work> work = getWork(call)) {
      run(*work, copies.lookup(call.getOperand(1)));
    } else {
      ValueRange operands =
          call.getCallee() == "braidRtInput" ? inputs : outputs;
      copies.map(call.getResult(),
                 operands[*getConstantIntValue(call.getOperand(0))]);
    }
  }
}

void DirectCall::emit(func::FuncOp entry) {
  Block *start = &entry.front();
  fallback = start->splitBlock(start->begin());
  b.setInsertionPointToStart(start);
  allocate();

  // 1. Check the arguments.
  for (BlockArgument argument : entry.getArguments())
    require(Predicate::ne, argument, 0);
  Value context = entry.getArgument(2);
  checkContext(context);
  SmallVector<Value> inputs, outputs;
  for (auto [index, parameter] : llvm::enumerate(signature.inputs))
    inputs.push_back(checkOperand(entry.getArgument(0), index, parameter));
  auto address = [&](Value data) -> Value {
    return LLVM::PtrToIntOp::create(b, b.getI64Type(), data);
  };
  for (auto [index, parameter] : llvm::enumerate(signature.outputs)) {
    outputs.push_back(checkOperand(entry.getArgument(1), index, parameter));
    // An output overlaps an input if its last byte is less than both their
    // lengths past the input's first.
    int64_t last = bytesOf(parameter) - 1;
    Value end =
        LLVM::AddOp::create(b, address(outputs.back()), b.getInteger(last));
    for (auto [data, input] : llvm::zip_equal(inputs, signature.inputs))
      require(Predicate::uge, LLVM::SubOp::create(b, end, address(data)),
              last + bytesOf(input));
  }

  // 2. Run the body.
  LLVM::StoreOp::create(
      b, constant(b.getI8Type(), 0),
      LLVM::GEPOp::create(
          b, b.getPointerType(), b.getI8Type(), context,
          ArrayRef<LLVM::GEPArg>(offsetof(BraidContext, message))));
  runBody(inputs, outputs);
  func::ReturnOp::create(b, constant(b.getI32Type(), BRAID_OK));
}

func::FuncOp DirectCall::emitUnchecked() {
  size_t inputs = signature.inputs.size();
  func::FuncOp function = b.beginFunction(
      body.getName() + ".unchecked",
      SmallVector<Type>(inputs + signature.outputs.size(), b.getPointerType()));
  allocate();
  runBody(function.getArguments().take_front(inputs),
          function.getArguments().drop_front(inputs));
  func::ReturnOp::create(b);
  return function;
}

void braid::addUncheckedCall(RuntimeBuilder &builder, StringRef name,
                             func::FuncOp body, const Signature &signature) {
  DirectCall call(builder, body, signature);
  func::FuncOp function = call.isPossible() ? call.emitUnchecked() : nullptr;
  builder.beginFunction(name, {}, builder.getPointerType()).setPublic();
  func::ReturnOp::create(builder, function ? builder.getAddress(function)
                                           : builder.getNull());
}

void braid::addDirectCall(RuntimeBuilder &builder, func::FuncOp entry,
                          func::FuncOp body, const Signature &signature) {
  if (DirectCall call(builder, body, signature); call.isPossible())
    call.emit(entry);
}
