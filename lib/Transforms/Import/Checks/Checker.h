//===- Checker.h - The vocabulary of run-time checks ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_IMPORT_CHECKS_CHECKER_H
#define BRAID_LIB_TRANSFORMS_IMPORT_CHECKS_CHECKER_H

#include "braid/Analysis/Ranges.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace braid::checks {

using Predicate = mlir::arith::CmpIPredicate;

/// The indices `first + i * steps[0].stride + j * steps[1].stride + ...`, where
/// `i` takes `steps[0].count` values, and so on.
struct Progression {
  struct Step {
    mlir::Value count, stride;
  };
  mlir::Value first;
  llvm::SmallVector<Step> steps;
};

/// The lowest and the highest of some indices: 0 and -1 if there are none.
struct Reach {
  mlir::Value lowest, highest;
};

/// Tells which scalars are computed in the same way from the same values.
class Numbering {
public:
  /// The first value that was asked for and equals `value`.
  mlir::Value get(mlir::Value value);

private:
  mlir::Value findEqual(mlir::OpResult result);

  llvm::DenseMap<mlir::Value, mlir::Value> firsts;
  llvm::DenseMap<llvm::hash_code, llvm::SmallVector<mlir::Operation *, 1>> ops;
};

/// Builds the assertions before one op after another, and leaves out those that
/// are proved or were made before.
class Checker : public mlir::ImplicitLocOpBuilder {
public:
  explicit Checker(mlir::MLIRContext *context);
  void moveTo(mlir::Operation *op);
  /// Takes note of an assertion that was there already.
  void learn(mlir::cf::AssertOp assertion);

  //===--------------------------------------------------------------------===//
  // Sizes, in Sizes.cpp
  //===--------------------------------------------------------------------===//

  /// A size in terms of those of the values that the function starts from, so
  /// that a check adds no use of an intermediate. Each is worked out once.
  mlir::OpFoldResult getSize(mlir::Value shaped, int64_t dimension);
  mlir::Value sizeOf(mlir::Value shaped, int64_t dimension) {
    return valueOf(getSize(shaped, dimension));
  }
  mlir::Value rankOf(mlir::Value shaped);
  /// The trip count of each loop of `op`.
  llvm::SmallVector<mlir::Value> getExtents(mlir::linalg::LinalgOp op);
  void resolve(mlir::tensor::DimOp dim);
  void resolveDimsBuiltBy(llvm::function_ref<void()> build);

  //===--------------------------------------------------------------------===//
  // Arithmetic
  //===--------------------------------------------------------------------===//

  mlir::Value index(int64_t number) { return valueOf(getIndexAttr(number)); }
  /// `number` as a value of type index.
  mlir::Value valueOf(mlir::OpFoldResult number);
  /// `number` as a scalar or in each lane, as `like` is.
  mlir::Value constantLike(mlir::Value like, const llvm::APInt &number);
  mlir::Value compare(Predicate predicate, mlir::Value lhs, mlir::Value rhs);
  /// These wrap around, as the source's own arithmetic does.
  mlir::Value add(mlir::Value lhs, mlir::Value rhs);
  mlir::Value sub(mlir::Value lhs, mlir::Value rhs);
  mlir::Value mul(mlir::Value lhs, mlir::Value rhs);
  /// These are unsigned, and give more than any size in place of overflowing.
  mlir::Value sum(mlir::Value lhs, mlir::Value rhs);
  mlir::Value product(mlir::Value lhs, mlir::Value rhs);

  /// Whether `indices` holds any.
  mlir::Value isTaken(const Progression &indices);
  Reach getReach(const Progression &indices);

  //===--------------------------------------------------------------------===//
  // Assertions
  //===--------------------------------------------------------------------===//

  /// Asserts `condition`, in all lanes if it is a vector. The message is
  /// `fault`, the op's name and `detail`.
  void require(mlir::Value condition, llvm::StringRef fault,
               const llvm::Twine &detail);
  void requireOfSizes(Predicate predicate, mlir::OpFoldResult lhs,
                      mlir::OpFoldResult rhs, const llvm::Twine &detail);
  /// Requires that `size` is not negative, nor above `kMostSize`.
  void requireSize(mlir::OpFoldResult size, llvm::StringRef what = "a size");
  /// Requires that `reach` lies within the `size` elements of `subject`.
  void requireCover(Reach reach, mlir::Value size, const llvm::Twine &subject,
                    llvm::StringRef what);

  RangeAnalysis ranges;

private:
  mlir::OpFoldResult deriveSize(mlir::Value shaped, int64_t dimension);
  mlir::Value cap(mlir::Value number, int64_t most);

  mlir::Operation *current = nullptr;
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, mlir::OpFoldResult> sizes;
  Numbering numbering;
  llvm::DenseSet<std::pair<mlir::Block *, mlir::Value>> facts;
};

constexpr llvm::StringLiteral kDisagree = "sizes disagree";

/// Names a dimension as the caller knows it, if it is an argument's.
std::string describe(mlir::OpOperand &operand, int64_t dimension);

/// The factors of the dimensions and symbols in `expr`, and then its constant,
/// if it is linear.
std::optional<llvm::SmallVector<int64_t>> getCoefficients(mlir::AffineExpr expr,
                                                          mlir::AffineMap map);

/// Moves `b` out of the loops around it for as long as `indices` stays a
/// progression, to which each loop adds its steps, and `size` stays the same.
/// Without a `size`, it leaves only loops in which the indices stay the same.
void leaveLoops(Checker &b, Progression &indices, mlir::Value *size);

/// Each builds the checks of one kind that `op` needs.
void checkShapes(Checker &b, mlir::Operation *op);
void checkAccesses(Checker &b, mlir::Operation *op);
void checkDivisors(Checker &b, mlir::Operation *op);

/// Turns each op that may divide by zero, but has no body to hold an assertion,
/// into a `linalg.generic`.
void exposeDivisions(mlir::Operation *root);

} // namespace braid::checks

#endif // BRAID_LIB_TRANSFORMS_IMPORT_CHECKS_CHECKER_H
