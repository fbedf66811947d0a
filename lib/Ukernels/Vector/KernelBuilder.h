//===- KernelBuilder.h - The vocabulary of vector micro kernels -*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_UKERNELS_VECTOR_KERNELBUILDER_H
#define BRAID_LIB_UKERNELS_VECTOR_KERNELBUILDER_H

#include "braid/Analysis/Bytes.h"
#include "braid/Analysis/IndexMath.h"
#include "braid/Dialect/Braid.h"
#include "braid/Ukernels/RegisterTile.h"

namespace braid {

/// A place in a block, and how far each loop of the kernel moves it. Layouts,
/// transpositions and windows all come down to these strides.
struct Cursor {
  /// The block's memory, as one dimension.
  mlir::Value memory;
  mlir::Value offset;
  llvm::SmallVector<mlir::Value, 6> strides;
  /// How many elements `memory` has.
  mlir::Value length = {};
  /// Whether its bytes stand for i1.
  bool isBoolean = false;
  /// The bytes of the buffer that the block is a part of. Dynamic sizes count
  /// as infinite.
  double bytesAround = 0;

  bool movesWith(unsigned loop) const {
    return !mlir::isZeroInteger(strides[loop]);
  }
};

/// Adjacent vectors, of which the last may be only partly there.
struct Panel {
  /// The lane that it starts at.
  mlir::Value offset;
  int64_t vectors = 1;
  /// How many lanes the last vector has, and their mask; null if it has all.
  mlir::Value lastLanes = {}, lastMask = {};

  mlir::Value maskOf(int64_t vector) const {
    return vector == vectors - 1 ? lastMask : mlir::Value();
  }
};

class KernelBuilder : public IndexBuilder {
public:
  using Values = llvm::SmallVector<Value>;

  /// Vectors will have as many lanes as a register has room for `element`.
  KernelBuilder(mlir::OpBuilder &builder, mlir::Location loc,
                const model::Machine &machine, mlir::Type element);

  /// Whether a cursor can walk `block` through `map`.
  static bool isAddressable(Value block, mlir::AffineMap map);
  /// Whether it is also contiguous along `loop`, or does not depend on it.
  static bool isVectorizable(Value block, mlir::AffineMap map, unsigned loop);
  /// Whether `body` is made of ops that also take vectors.
  static bool isVectorizable(mlir::Block &body);

  /// The extent of each loop of `maps`, which subscript `blocks`.
  Values extentsOf(mlir::ValueRange blocks,
                   llvm::ArrayRef<mlir::AffineMap> maps);
  Cursor cursorAt(Value block, mlir::AffineMap map);
  Cursor advance(Cursor cursor, unsigned loop, Value steps);
  Cursor advance(Cursor cursor, unsigned loop, int64_t steps) {
    return advance(std::move(cursor), loop, index(steps));
  }

  /// An LLVM pointer to the element at `at`.
  Value addressOf(const Cursor &at);

  mlir::VectorType vectorOf(mlir::Type element) const {
    return mlir::VectorType::get(lanes, element);
  }
  Value splat(Value value);
  Value splat(mlir::Type element, double value);
  Value loadScalar(const Cursor &at);
  void storeScalar(Value value, const Cursor &at);
  /// Lanes outside `mask` are zero, and their memory is not touched.
  Value loadVector(const Cursor &at, Value mask);
  void storeVector(Value value, const Cursor &at, Value mask);
  /// The same with two neighbouring elements for each lane.
  Value loadPairs(const Cursor &at, Value mask);
  void storePairs(Value value, const Cursor &at, Value mask);
  /// Any number of neighbouring elements.
  Value loadElements(const Cursor &at, int64_t count);
  /// The `length` elements of `vector` from `first` on, `times` over.
  Value repeat(Value vector, int64_t first, int64_t length, int64_t times);
  /// Asks the cache of `level` for the line at `at`, which may be outside its
  /// block.
  void prefetch(const Cursor &at, unsigned level = 2);
  /// A vector whose lanes are steps of `loop`, however far apart they lie, or a
  /// scalar if `loop` does not move the cursor.
  Value load(const Cursor &at, unsigned loop, Value mask);
  void store(Value value, const Cursor &at, unsigned loop, Value mask);
  /// The elements that lie `offsets`, a vector, from `at`.
  Value gather(const Cursor &at, Value offsets, Value mask);
  /// `first`, `first + step` and so on.
  Value ramp(Value first, Value step);
  /// Takes no more lanes than a loop of `size` iterations can fill.
  void fitLanes(Value size);
  /// Returns what the scalar `body` yields. What depends on a vector becomes a
  /// vector. So does `laneArgument`, an index that counts up from lane to lane.
  Values evaluate(mlir::Block &body, mlir::ValueRange arguments, Value mask,
                  std::optional<unsigned> laneArgument);

  /// Asks the cache for the floats that `body` would look up. Its arguments may
  /// lie past their ends.
  void fetchLookups(mlir::Block &body, mlir::ValueRange arguments);

  /// Calls `body` under a test for each constant that `size` can be, or once
  /// with nothing if it can be anything.
  void forEachChoice(Value size,
                     llvm::function_ref<void(std::optional<int64_t>)> body);
  /// Covers `size` lanes with panels of at most `widest(vectors)` vectors,
  /// where `vectors` is how many there are in all, or kDynamic.
  void forEachPanel(Value size, llvm::function_ref<int64_t(int64_t)> widest,
                    llvm::function_ref<void(const Panel &)> body);
  void forEachPanel(Value size, int64_t widest,
                    llvm::function_ref<void(const Panel &)> body) {
    forEachPanel(size, [&](int64_t) { return widest; }, body);
  }
  /// Covers lanes from `begin` with the panels of `pieces`, of which the last
  /// ends at `size` if it would pass that. Returns the lane after them.
  int64_t forEachPanelOf(int64_t begin, int64_t size, model::Pieces pieces,
                         llvm::function_ref<void(const Panel &)> body);
  /// Covers `size` rows with groups of at most `tallest`. If `size` can be
  /// anything, the remainder takes groups of each of `shorter`, ending in 1.
  /// Each group gets what the one before it returned, or `start`.
  void forEachRowGroup(
      Value size, int64_t tallest, llvm::ArrayRef<int64_t> shorter,
      mlir::ValueRange start,
      llvm::function_ref<Values(Value, int64_t, mlir::ValueRange)> body);
  /// Loops over `loops`, passing `cursors` moved there and each loop's index.
  void forEachPoint(
      llvm::ArrayRef<unsigned> loops, mlir::ValueRange extents,
      llvm::ArrayRef<Cursor> cursors, Values indices,
      llvm::function_ref<void(llvm::ArrayRef<Cursor>, const Values &)> body);
  /// A loop that carries values.
  Values fold(Value begin, Value end, int64_t step, mlir::ValueRange start,
              llvm::function_ref<Values(Value, mlir::ValueRange)> body);
  Value maskOfFirst(Value count);

  const model::Machine &machine;
  /// Of the vectors that are built now; fewer for the end of a row.
  int64_t lanes;
};

inline unsigned bitsOf(mlir::Type element) {
  return element.isIndex() ? mlir::IndexType::kInternalStorageBitWidth
                           : element.getIntOrFloatBitWidth();
}

inline int64_t elementsInLine(const KernelBuilder &b, const Cursor &at) {
  return std::max<int64_t>(8 * b.machine.lineBytes /
                               bitsOf(mlir::getElementTypeOrSelf(at.memory)),
                           1);
}

/// Whether the steps of `loop` take `at` to rows that the hardware will not
/// have fetched.
inline bool hasFarRows(const KernelBuilder &b, const Cursor &at,
                       unsigned loop) {
  int64_t pitch = mlir::getConstantIntValue(at.strides[loop]).value_or(0) *
                  b.machine.lineBytes / elementsInLine(b, at);
  return at.movesWith(loop) &&
         model::fetchesNextRows(b.machine, pitch, at.bytesAround);
}

/// `exp(x)` for a vector of f32 or f64. What would be subnormal is zero, so it
/// is never slow. If `notPositive`, `x` must be at most 0, or NaN.
mlir::Value buildExp(mlir::ImplicitLocOpBuilder &b, mlir::Value x,
                     bool notPositive);

/// Adds to each lane of `sum` the products of its two bf16 in `lhs` and `rhs`.
mlir::Value buildBf16DotProducts(KernelBuilder &b, mlir::Value lhs,
                                 mlir::Value rhs, mlir::Value sum);

/// The same for the four bytes in each lane of vectors of i32.
mlir::Value buildByteDotProducts(KernelBuilder &b, mlir::Value lhs,
                                 mlir::Value rhs, mlir::Value sum,
                                 ByteSigns signs);

/// Arm's `smmla`, on vectors of i32.
mlir::Value buildByteMatrixProducts(KernelBuilder &b, mlir::Value lhs,
                                    mlir::Value rhs, mlir::Value sum);

/// `lhs + rhs`, of floats or of integers.
mlir::Value buildSum(mlir::ImplicitLocOpBuilder &b, mlir::Value lhs,
                     mlir::Value rhs);

mlir::LogicalResult emitGemm(KernelBuilder &b, GemmOp op,
                             VectorProviderAttr options, MapOp decoding = {});
mlir::LogicalResult emitMap(KernelBuilder &b, MapOp op);
mlir::LogicalResult emitReduce(KernelBuilder &b, ReduceOp op);
mlir::LogicalResult emitPack(KernelBuilder &b, PackOp op);
mlir::LogicalResult emitSoftmaxStep(KernelBuilder &b, SoftmaxStepOp op);

} // namespace braid

#endif // BRAID_LIB_UKERNELS_VECTOR_KERNELBUILDER_H
