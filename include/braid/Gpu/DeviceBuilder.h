//===- DeviceBuilder.h - A vocabulary for GPU code --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_GPU_DEVICEBUILDER_H
#define BRAID_GPU_DEVICEBUILDER_H

#include "braid/Analysis/IndexMath.h"
#include "braid/Model/Gpu.h"

namespace braid::device {

using mlir::Type;
using mlir::Value;
using model::kVectorBytes;
using Values = llvm::SmallVector<Value>;

/// `lists`, one after another.
inline Values join(llvm::ArrayRef<Values> lists) {
  Values all;
  for (const Values &list : lists)
    all.append(list);
  return all;
}

class DeviceBuilder;

/// An i1, i32 or index whose operators build ops, and fold them. Positions
/// within a kernel are i32, and offsets into memory are `wide`; the two mix to
/// the wide type. Division is of numbers that are not negative.
class Int {
public:
  Int() = default;
  Int(DeviceBuilder &b, Value value) : b(&b), value(value) {}

  operator Value() const { return value; }
  explicit operator bool() const { return bool(value); }
  std::optional<int64_t> getConstant() const;
  bool is(int64_t constant) const { return getConstant() == constant; }
  /// Whether the ops that compute it prove that `factor`, a power of two,
  /// divides it.
  bool isMultipleOf(int64_t factor) const;

  /// A value, and the constant that is added to it last.
  std::pair<Int, int64_t> splitConstant() const;

  /// `other`, with the same builder.
  Int rebind(Value other) const { return {*b, other}; }
  Int wide() const;
  Int narrow() const;

  template <typename T>
  Int operator+(T y) const {
    return apply(Add, lift(y));
  }
  template <typename T>
  Int operator-(T y) const {
    return apply(Sub, lift(y));
  }
  template <typename T>
  Int operator*(T y) const {
    return apply(Mul, lift(y));
  }
  template <typename T>
  Int operator/(T y) const {
    return apply(Div, lift(y));
  }
  template <typename T>
  Int operator%(T y) const {
    return apply(Rem, lift(y));
  }
  template <typename T>
  Int operator&(T y) const {
    return apply(And, lift(y));
  }
  template <typename T>
  Int operator|(T y) const {
    return apply(Or, lift(y));
  }
  template <typename T>
  Int operator<(T y) const {
    return apply(Less, lift(y));
  }
  template <typename T>
  Int operator>(T y) const {
    return lift(y) < *this;
  }
  template <typename T>
  Int operator<=(T y) const {
    return apply(AtMost, lift(y));
  }
  template <typename T>
  Int operator>=(T y) const {
    return lift(y) <= *this;
  }
  template <typename T>
  Int equals(T y) const {
    return apply(Equal, lift(y));
  }
  template <typename T>
  Int min(T y) const {
    return apply(Min, lift(y));
  }
  template <typename T>
  Int max(T y) const {
    return apply(Max, lift(y));
  }
  template <typename T>
  Int ceilDiv(T y) const {
    return (*this + (y - 1)) / y;
  }
  /// Whether it is from zero to below `y`.
  template <typename T>
  Int within(T y) const {
    return apply(Within, lift(y));
  }
  Int operator!() const { return equals(0); }
  /// `x` if this condition holds, else `y`.
  template <typename T>
  Int select(Int x, T y) const {
    return pick(x, x.lift(y));
  }

private:
  enum Kind : uint8_t {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Min,
    Max,
    Less,
    AtMost,
    Equal,
    Within
  };
  Int lift(Int y) const { return y; }
  Int lift(int64_t y) const;
  Int apply(Kind kind, Int y) const;
  Int pick(Int x, Int y) const;

  DeviceBuilder *b = nullptr;
  Value value;
};

/// Builds the code of one thread.
class DeviceBuilder : public IndexBuilder {
public:
  using IndexBuilder::IndexBuilder;

  Int of(Value value) { return {*this, value}; }
  Int of(mlir::OpFoldResult value);
  Int small(int64_t value);
  Int wide(int64_t value) { return of(index(value)); }
  Int truth(bool value);

  Int thread();
  Int lane() { return thread() % model::kWarpThreads; }
  /// The thread's warpgroup, as a value that the assembler knows to be the same
  /// in all lanes. It is computed once for each item.
  Int warpgroup();
  Int block();
  Int blocks();

  /// A loop that carries `initial`; just its body if it has one trip.
  Values iterate(Int begin, Int end, int64_t step, mlir::ValueRange initial,
                 llvm::function_ref<Values(Int, Values)> body);
  void repeat(Int begin, Int end, int64_t step,
              llvm::function_ref<void(Int)> body);
  void when(Int condition, llvm::function_ref<void()> body) {
    branch(condition, body);
  }
  Values choose(Int condition, llvm::function_ref<Values()> ifTrue,
                llvm::function_ref<Values()> ifFalse);

  void syncBlock();
  void syncWarp();
  /// Arrives at the mbarrier in the shared memory of this block or its cluster.
  void arrive(Value barrier);
  /// Waits until its phase of that `parity` is complete.
  void await(Value barrier, Int parity);
  /// Waits until so many `threads` have come to the barrier with that `number`.
  void syncNamed(Int number, int64_t threads);
  /// Lets the copy engine and wgmma see this thread's writes to shared memory.
  void fenceAsync();
  /// The `value` of the lane whose number differs by the bits of `distance`.
  Value shuffle(Value value, int64_t distance);
  /// The 32-bit `value` of another `lane`.
  Value fromLane(Value value, Int lane);
  /// The `value` of lane 0, which tells the assembler that all lanes agree.
  Int uniform(Int value);
  /// Holds in one lane. Unlike a test of the lane, it tells the assembler so.
  Int elect();
  /// A bit for each lane in which `condition` holds.
  Int ballot(Int condition);

  /// An address in the block's shared memory.
  Value shared(Int bytes);
  Value advance(Value pointer, Type element, Int elements);
  /// `count` elements, which must be aligned to their whole size. They are
  /// `constant` if the kernel never writes them.
  Values load(Value pointer, Type element, int64_t count = 1,
              bool constant = false);
  void store(Value pointer, mlir::ValueRange elements);
  /// The same in global memory, without the branch that would keep the loads
  /// around it from overlapping.
  void storeIf(Int condition, Value pointer, mlir::ValueRange elements);

  /// PTX that has no op in the nvvm dialect. It keeps its place among all
  /// accesses to memory.
  Values assemble(const llvm::Twine &text, const llvm::Twine &constraints,
                  mlir::ValueRange operands, mlir::TypeRange results = {});
  Values unpack(Value record);

  Value real(Type type, double value);
  Value convert(Value value, Type type);
  /// Two values as a vector of the 16-bit float `type`. One instruction rounds
  /// both: ptxas serialises all of a kernel's wgmmas if one that rounds a
  /// single value reads a sum.
  Value pair(Value first, Value second, Type type);
  /// The same as an i32, the first lowest.
  Value pack(Value first, Value second, Type type);
  Value element(Value vector, int64_t position);
  Value plus(Value x, Value y);
  Value minus(Value x, Value y);
  Value times(Value x, Value y);
  Value fma(Value x, Value y, Value z);
  /// The larger, or the one that is not NaN.
  Value larger(Value x, Value y);
  Int compare(mlir::arith::CmpFPredicate predicate, Value x, double y);
  /// To two units in the last place, and zero where that would be subnormal.
  Value exp2(Value x);
};

/// The coordinates of `index` among `extents`, of which the last is fastest.
/// The first that is not one takes whatever is left.
llvm::SmallVector<Int> delinearize(Int index, llvm::ArrayRef<Int> extents);

/// The threads that run `op` together: those of its role, or else of its block.
int64_t countThreads(mlir::Operation *op);

/// The bytes between elements of `type` in memory.
int64_t getStoredBytes(Type type);

} // namespace braid::device

#endif // BRAID_GPU_DEVICEBUILDER_H
