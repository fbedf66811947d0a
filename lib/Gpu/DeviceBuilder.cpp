//===- DeviceBuilder.cpp - A vocabulary for GPU code ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Gpu/DeviceBuilder.h"

#include "braid/Dialect/Gpu.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace braid;
using namespace braid::device;
using arith::CmpIPredicate;

constexpr int64_t kAllLanes = -1, kLastLane = 31;
/// Bounds the search for factors, which may meet one value many times.
constexpr unsigned kDeepestFactor = 14;

std::optional<int64_t> Int::getConstant() const {
  std::optional<int64_t> constant = getConstantIntValue(value);
  return constant && value.getType().isInteger(1) ? *constant != 0 : constant;
}

/// How many of the lowest bits of `value` are zero, up to `enough`.
static int countZeros(Value value, int enough, unsigned depth = 0) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return std::min(enough, llvm::countr_zero(uint64_t(*constant)));
  Operation *op = value.getDefiningOp();
  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return countZeros(loop.getLowerBound(), countZeros(loop.getStep(), enough),
                      depth + 1);
  if (!op || enough == 0 || depth > kDeepestFactor)
    return 0;
  auto of = [&](unsigned operand, int wanted) {
    return countZeros(op->getOperand(operand), wanted, depth + 1);
  };
  if (isa<arith::IndexCastOp>(op))
    return of(0, enough);
  if (isa<arith::SelectOp>(op))
    return of(1, of(2, enough));
  if (isa<arith::MulIOp>(op)) {
    int right = of(1, enough);
    return right + of(0, enough - right);
  }
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp,
          arith::RemUIOp>(op))
    return of(0, of(1, enough));
  return 0;
}

bool Int::isMultipleOf(int64_t factor) const {
  int bits = llvm::Log2_64(factor);
  return countZeros(value, bits) == bits;
}

std::pair<Int, int64_t> Int::splitConstant() const {
  Value rest = value;
  int64_t constant = 0;
  while (auto add = rest.getDefiningOp<arith::AddIOp>()) {
    std::optional<int64_t> own = getConstantIntValue(add.getRhs());
    if (!own)
      break;
    constant += *own;
    rest = add.getLhs();
  }
  return {rebind(rest), constant};
}

Int Int::wide() const {
  if (value.getType().isIndex())
    return *this;
  return b->of(b->createOrFold<arith::IndexCastOp>(b->getIndexType(), value));
}

Int Int::narrow() const {
  if (!value.getType().isIndex())
    return *this;
  if (std::optional<int64_t> constant = getConstant())
    return b->small(*constant);
  return b->of(Value(arith::IndexCastOp::create(*b, b->getI32Type(), value)));
}

Int Int::lift(int64_t y) const {
  return b->of(Value(
      arith::ConstantOp::create(*b, b->getIntegerAttr(value.getType(), y))));
}

Int Int::apply(Kind kind, Int other) const {
  bool mixed = value.getType() != other.value.getType();
  Value x = mixed ? wide() : *this, y = mixed ? other.wide() : other;
  auto compare = [&](CmpIPredicate predicate) {
    return b->of(b->createOrFold<arith::CmpIOp>(predicate, x, y));
  };
  switch (kind) {
  case Add:
    return b->of(b->add(x, y));
  case Sub:
    return b->of(b->sub(x, y));
  case Mul:
    return b->of(b->mul(x, y));
  case Div:
    return b->of(b->div(x, y));
  case Rem:
    return b->of(b->rem(x, y));
  case And:
    return b->of(b->createOrFold<arith::AndIOp>(x, y));
  case Or:
    return b->of(b->createOrFold<arith::OrIOp>(x, y));
  case Min:
    return b->of(b->min(x, y));
  case Max:
    return b->of(b->max(x, y));
  case Less:
    return compare(CmpIPredicate::slt);
  case AtMost:
    return compare(CmpIPredicate::sle);
  case Equal:
    return compare(CmpIPredicate::eq);
  case Within:
    return compare(CmpIPredicate::ult);
  }
  llvm_unreachable("unknown operator");
}

Int Int::pick(Int x, Int y) const { return b->of(b->select(value, x, y)); }

SmallVector<Int> device::delinearize(Int index, ArrayRef<Int> extents) {
  SmallVector<Int> coordinates(extents.size(), index * 0);
  size_t first =
      llvm::find_if(extents, [](Int extent) { return !extent.is(1); }) -
      extents.begin();
  for (size_t i = extents.size(); i-- > first + 1;) {
    // A division by zero must not exist even where no thread reaches it.
    Int extent = extents[i].max(1);
    coordinates[i] = index % extent;
    index = index / extent;
  }
  if (first < extents.size())
    coordinates[first] = index;
  return coordinates;
}

int64_t device::countThreads(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  return role ? role.getThreads()
              : getLaunch(op->getParentOfType<WorkOp>()).getThreads();
}

int64_t device::getStoredBytes(Type type) {
  return type.isIndex() ? 8
                        : llvm::PowerOf2Ceil(llvm::divideCeil(
                              type.getIntOrFloatBitWidth(), 8));
}

Int DeviceBuilder::of(OpFoldResult value) {
  std::optional<int64_t> constant = getConstantIntValue(value);
  return constant ? wide(*constant) : of(cast<Value>(value));
}

Int DeviceBuilder::small(int64_t value) {
  return of(Value(arith::ConstantOp::create(*this, getI32IntegerAttr(value))));
}

Int DeviceBuilder::truth(bool value) {
  return of(Value(arith::ConstantOp::create(*this, getBoolAttr(value))));
}

Int DeviceBuilder::thread() {
  return of(Value(NVVM::ThreadIdXOp::create(*this, getI32Type())));
}
Int DeviceBuilder::warpgroup() {
  constexpr StringLiteral kName = "braid.warpgroup";
  Block *body = getBlock()->getParent()->getParentOfType<WorkOp>().getBody();
  for (auto known : body->getOps<NVVM::ShflOp>())
    if (known->hasAttr(kName))
      return of(Value(known));
  InsertionGuard guard(*this);
  setInsertionPointToStart(body);
  Value group = uniform(thread() / (model::kGroupWarps * model::kWarpThreads));
  group.getDefiningOp()->setAttr(kName, getUnitAttr());
  return of(group);
}
Int DeviceBuilder::block() {
  return of(Value(NVVM::BlockIdXOp::create(*this, getI32Type())));
}
Int DeviceBuilder::blocks() {
  return of(Value(NVVM::GridDimXOp::create(*this, getI32Type())));
}

Values DeviceBuilder::iterate(Int begin, Int end, int64_t step,
                              ValueRange initial,
                              function_ref<Values(Int, Values)> body) {
  std::optional<int64_t> first = begin.getConstant(), last = end.getConstant();
  if (first && last && *last <= *first + step)
    return *last <= *first ? Values(initial) : body(begin, initial);
  bool isWide =
      Value(begin).getType().isIndex() || Value(end).getType().isIndex();
  Value from = isWide ? begin.wide() : begin, to = isWide ? end.wide() : end;
  Value by = isWide ? wide(step) : small(step);
  // The body may look for the ops around it, so the loop is in place first.
  auto loop =
      scf::ForOp::create(*this, from, to, by, initial,
                         [](OpBuilder &, Location, Value, ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(*this, body(of(loop.getInductionVar()),
                                   ValueRange(loop.getRegionIterArgs())));
  return loop.getResults();
}

void DeviceBuilder::repeat(Int begin, Int end, int64_t step,
                           function_ref<void(Int)> body) {
  iterate(begin, end, step, {}, [&](Int i, const Values &) {
    body(i);
    return Values();
  });
}

Values DeviceBuilder::choose(Int condition, function_ref<Values()> ifTrue,
                             function_ref<Values()> ifFalse) {
  if (std::optional<int64_t> known = condition.getConstant())
    return *known ? ifTrue() : ifFalse();
  return scf::IfOp::create(
             *this, Value(condition),
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, ifTrue());
             },
             [&](OpBuilder &, Location) {
               scf::YieldOp::create(*this, ifFalse());
             })
      .getResults();
}

void DeviceBuilder::syncBlock() { NVVM::Barrier0Op::create(*this); }

void DeviceBuilder::syncWarp() {
  NVVM::SyncWarpOp::create(*this, Value(small(kAllLanes)));
}

void DeviceBuilder::syncNamed(Int number, int64_t threads) {
  NVVM::BarrierOp::create(*this, TypeRange(), Value(number),
                          Value(small(threads)), NVVM::BarrierReductionAttr(),
                          Value());
}

void DeviceBuilder::arrive(Value barrier) {
  NVVM::MBarrierArriveOp::create(*this, Type(), barrier, /*count=*/Value());
}

void DeviceBuilder::await(Value barrier, Int parity) {
  // The op that holds this loop keeps ptxas from using its uniform registers.
  scf::WhileOp::create(
      *this, TypeRange(), ValueRange(),
      [&](OpBuilder &, Location, ValueRange) {
        Value isDone = NVVM::MBarrierTryWaitOp::create(
            *this, getI1Type(), barrier, Value(parity), /*ticks=*/Value());
        scf::ConditionOp::create(*this, Value(!of(isDone)), ValueRange());
      },
      [&](OpBuilder &, Location, ValueRange) { scf::YieldOp::create(*this); });
}

void DeviceBuilder::fenceAsync() {
  NVVM::FenceProxyOp::create(
      *this, NVVM::ProxyKind::async_shared,
      NVVM::SharedSpaceAttr::get(getContext(), NVVM::SharedSpace::shared_cta));
}

static Value shuffleWord(DeviceBuilder &b, Value word, Value source,
                         NVVM::ShflKind kind) {
  Value all = b.small(kAllLanes), last = b.small(kLastLane);
  return NVVM::ShflOp::create(b, word.getType(), all, word, source, last, kind,
                              UnitAttr());
}

Value DeviceBuilder::shuffle(Value value, int64_t distance) {
  Type type = value.getType(), word = getI32Type(), pair = getI64Type();
  if (type == word || type.isF32())
    return shuffleWord(*this, value, small(distance), NVVM::ShflKind::bfly);
  if (type.isIndex())
    return arith::IndexCastOp::create(
        *this, type,
        shuffle(arith::IndexCastOp::create(*this, pair, value), distance));
  if (isa<FloatType>(type)) {
    Value bits = arith::BitcastOp::create(
        *this, getIntegerType(type.getIntOrFloatBitWidth()), value);
    return arith::BitcastOp::create(*this, type, shuffle(bits, distance));
  }
  if (type.getIntOrFloatBitWidth() < 32)
    return arith::TruncIOp::create(
        *this, type,
        shuffle(arith::ExtUIOp::create(*this, word, value), distance));
  Value result = arith::ConstantOp::create(*this, getZeroAttr(type));
  for (unsigned bit = 0; bit < type.getIntOrFloatBitWidth(); bit += 32) {
    Value by = arith::ConstantOp::create(*this, getIntegerAttr(type, bit));
    Value part = arith::TruncIOp::create(
        *this, word, arith::ShRUIOp::create(*this, value, by));
    part = arith::ExtUIOp::create(*this, type, shuffle(part, distance));
    result = arith::OrIOp::create(*this, result,
                                  arith::ShLIOp::create(*this, part, by));
  }
  return result;
}

Value DeviceBuilder::fromLane(Value value, Int lane) {
  return shuffleWord(*this, value, lane, NVVM::ShflKind::idx);
}

Int DeviceBuilder::uniform(Int value) { return of(fromLane(value, small(0))); }

Int DeviceBuilder::elect() {
  return of(Value(NVVM::ElectSyncOp::create(*this, getI1Type(), Value())));
}

Int DeviceBuilder::ballot(Int condition) {
  return of(Value(
      NVVM::VoteSyncOp::create(*this, getI32Type(), Value(small(kAllLanes)),
                               Value(condition), NVVM::VoteSyncKind::ballot)));
}

Value DeviceBuilder::shared(Int bytes) {
  Type type = LLVM::LLVMPointerType::get(
      getContext(), unsigned(NVVM::NVVMMemorySpace::Shared));
  return advance(SharedOp::create(*this, type), getI8Type(), bytes);
}

static Type getStoredType(Type element) {
  return IntegerType::get(element.getContext(), 8 * getStoredBytes(element));
}

Value DeviceBuilder::advance(Value pointer, Type element, Int elements) {
  if (elements.is(0))
    return pointer;
  // A constant that stands apart becomes the immediate offset of an access.
  Value offset = elements;
  auto sum = offset.getDefiningOp<arith::AddIOp>();
  if (sum && of(Value(sum.getRhs())).getConstant())
    return advance(advance(pointer, element, of(Value(sum.getLhs()))), element,
                   of(Value(sum.getRhs())));
  if (offset.getType().isIndex())
    offset = createOrFold<arith::IndexCastOp>(getI64Type(), offset);
  return LLVM::GEPOp::create(*this, pointer.getType(), getStoredType(element),
                             pointer, ValueRange(offset));
}

/// What an element is read and written as.
static Type getAccessType(Type element) {
  // LLVM has no float of one byte.
  return isa<FloatType>(element) && getStoredBytes(element) > 1
             ? element
             : getStoredType(element);
}

static Value fromAccessType(DeviceBuilder &b, Value stored, Type element) {
  if (stored.getType() == element)
    return stored;
  if (element.isIndex())
    return arith::IndexCastOp::create(b, element, stored);
  // Any byte but zero is true.
  if (element.isInteger(1))
    return arith::CmpIOp::create(
        b, arith::CmpIPredicate::ne, stored,
        arith::ConstantIntOp::create(b, stored.getType(), 0));
  Type bits = b.getIntegerType(element.getIntOrFloatBitWidth());
  if (bits != stored.getType())
    stored = arith::TruncIOp::create(b, bits, stored);
  return b.createOrFold<arith::BitcastOp>(element, stored);
}

static Value toAccessType(DeviceBuilder &b, Value element) {
  Type stored = getAccessType(element.getType());
  if (element.getType() == stored)
    return element;
  if (element.getType().isIndex())
    return arith::IndexCastOp::create(b, stored, element);
  Value bits = b.createOrFold<arith::BitcastOp>(
      b.getIntegerType(element.getType().getIntOrFloatBitWidth()), element);
  return bits.getType() == stored ? bits
                                  : arith::ExtUIOp::create(b, stored, bits);
}

Values DeviceBuilder::load(Value pointer, Type element, int64_t count,
                           bool constant) {
  Type stored = getAccessType(element);
  Value all = LLVM::LoadOp::create(
      *this, count == 1 ? stored : VectorType::get(count, stored), pointer,
      count * getStoredBytes(element),
      /*isVolatile=*/false, /*isNonTemporal=*/false, constant);
  Values elements;
  for (int64_t i = 0; i < count; ++i) {
    Value one = count == 1 ? all
                           : LLVM::ExtractElementOp::create(*this, all,
                                                            Value(small(i)));
    elements.push_back(fromAccessType(*this, one, element));
  }
  return elements;
}

/// `elements` as the one value that memory holds.
static Value gather(DeviceBuilder &b, ValueRange elements) {
  Type stored = getAccessType(elements.front().getType());
  Value all;
  if (elements.size() > 1)
    all = LLVM::PoisonOp::create(b, VectorType::get(elements.size(), stored));
  for (auto [i, given] : llvm::enumerate(elements)) {
    Value one = toAccessType(b, given);
    all = all ? LLVM::InsertElementOp::create(b, all, one, Value(b.small(i)))
              : one;
  }
  return all;
}

void DeviceBuilder::store(Value pointer, ValueRange elements) {
  LLVM::StoreOp::create(*this, gather(*this, elements), pointer,
                        elements.size() *
                            getStoredBytes(elements.front().getType()));
}

void DeviceBuilder::storeIf(Int condition, Value pointer, ValueRange elements) {
  int64_t bytes = elements.size() * getStoredBytes(elements.front().getType());
  if (condition.is(1) || bytes == 1)
    return when(condition, [&] { store(pointer, elements); });
  Values operands = {condition, pointer};
  Value all = gather(*this, elements);
  if (bytes <= 4) {
    operands.push_back(
        createOrFold<LLVM::BitcastOp>(getIntegerType(8 * bytes), all));
    assemble(llvm::formatv("@$0 st.global.b{0} [$1], $2;", 8 * bytes),
             bytes == 2 ? "b,l,h" : "b,l,r", operands);
    return;
  }
  all = createOrFold<LLVM::BitcastOp>(VectorType::get(bytes / 4, getI32Type()),
                                      all);
  for (int64_t word = 0; word < bytes / 4; ++word)
    operands.push_back(
        LLVM::ExtractElementOp::create(*this, all, Value(small(word))));
  if (bytes == 8)
    assemble("@$0 st.global.v2.b32 [$1], {$2, $3};", "b,l,r,r", operands);
  else
    assemble("@$0 st.global.v4.b32 [$1], {$2, $3, $4, $5};", "b,l,r,r,r,r",
             operands);
}

Values DeviceBuilder::assemble(const Twine &text, const Twine &constraints,
                               ValueRange operands, TypeRange results) {
  Type type = results.size() == 1 ? results.front() : Type();
  if (results.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(getContext(),
                                            llvm::to_vector(results));
  Value result =
      LLVM::InlineAsmOp::create(
          *this, type, operands, text.str(), constraints.str(),
          /*has_side_effects=*/true, /*is_align_stack=*/false,
          LLVM::TailCallKind::None, LLVM::AsmDialectAttr(), ArrayAttr())
          .getRes();
  return results.empty() ? Values() : unpack(result);
}

Values DeviceBuilder::unpack(Value record) {
  auto type = dyn_cast<LLVM::LLVMStructType>(record.getType());
  if (!type)
    return {record};
  Values fields;
  for (int64_t field = 0; field < int64_t(type.getBody().size()); ++field)
    fields.push_back(LLVM::ExtractValueOp::create(*this, record, field));
  return fields;
}

Value DeviceBuilder::real(Type type, double value) {
  return arith::ConstantOp::create(*this, getFloatAttr(type, value));
}

Value DeviceBuilder::convert(Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (value.getType().getIntOrFloatBitWidth() == type.getIntOrFloatBitWidth())
    return convert(convert(value, getF32Type()), type);
  if (value.getType().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(*this, type, value);
  return arith::TruncFOp::create(*this, type, value);
}

Value DeviceBuilder::pair(Value first, Value second, Type type) {
  if (!first.getType().isF32())
    return gather(*this, {convert(first, type), convert(second, type)});
  auto both = VectorType::get(2, type);
  if (type.isF16())
    return NVVM::ConvertF32x2ToF16x2Op::create(
        *this, both, second, first, Value(), NVVM::FPRoundingMode::RN);
  return NVVM::ConvertF32x2ToBF16x2Op::create(
      *this, both, second, first, Value(), NVVM::FPRoundingMode::RN);
}

Value DeviceBuilder::pack(Value first, Value second, Type type) {
  return LLVM::BitcastOp::create(*this, getI32Type(),
                                 pair(first, second, type));
}

Value DeviceBuilder::element(Value vector, int64_t position) {
  return LLVM::ExtractElementOp::create(*this, vector, Value(small(position)));
}

Value DeviceBuilder::plus(Value x, Value y) {
  return arith::AddFOp::create(*this, x, y);
}
Value DeviceBuilder::minus(Value x, Value y) {
  return arith::SubFOp::create(*this, x, y);
}
Value DeviceBuilder::times(Value x, Value y) {
  return arith::MulFOp::create(*this, x, y);
}
Value DeviceBuilder::fma(Value x, Value y, Value z) {
  return math::FmaOp::create(*this, x, y, z);
}
Value DeviceBuilder::larger(Value x, Value y) {
  return arith::MaxNumFOp::create(*this, x, y);
}

Int DeviceBuilder::compare(arith::CmpFPredicate predicate, Value x, double y) {
  return of(
      Value(arith::CmpFOp::create(*this, predicate, x, real(x.getType(), y))));
}

Value DeviceBuilder::exp2(Value x) {
  if (!x.getType().isF32())
    return math::Exp2Op::create(*this, x);
  return LLVM::CallIntrinsicOp::create(
             *this, x.getType(), getStringAttr("llvm.nvvm.ex2.approx.ftz"), x)
      .getResult(0);
}
