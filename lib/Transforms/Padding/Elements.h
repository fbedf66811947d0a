//===- Elements.h - Elements of tensors as expressions ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An element is followed back through pointwise ops, views and gathers. Equal
// expressions are one object, so a mask is recognised wherever it is read, and
// can be assumed to say "padding".
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PADDING_ELEMENTS_H
#define BRAID_LIB_TRANSFORMS_PADDING_ELEMENTS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <map>

namespace braid::padding {
using namespace mlir;

struct Term {
  enum class Kind : uint8_t {
    Constant,
    /// A large negative constant plus ordinary numbers.
    Low,
    /// A variable, or what cannot be followed.
    Symbol,
    /// A scalar from outside the linalg op.
    Scalar,
    Element,
    Op
  };
  /// What a term may depend on.
  enum Part : uint8_t {
    kBatch = 1,
    kPosition = 2,
    kUnknown = 4,
    kProbe = 8,
    kData = 16
  };

  Kind kind;
  unsigned parts = 0;
  Type type = {};
  TypedAttr constant = {};
  /// The scalar, or the tensor of an element.
  Value source = {};
  Operation *op = nullptr;
  /// Or subscripts.
  SmallVector<const Term *, 3> operands = {};

  bool isConstant() const { return kind == Kind::Constant; }
  /// The number of a constant or low float.
  std::optional<double> getNumber() const;
};

/// A position is padding where `test` is `value`, or below it if that is low.
struct Mask {
  const Term *test = nullptr, *value = nullptr;
};

class Elements {
public:
  /// With `allowsFinite`, a score of `kLow` or less hides its key.
  Elements(MLIRContext *context, bool allowsFinite);

  static constexpr double kLow = -1000;

  /// From now on, terms are simplified for a position that `mask` hides.
  void assume(Mask mask);

  const Term *getElement(Value tensor, ArrayRef<const Term *> subscripts);
  /// What `op` yields at `loops`. The probe stands for the operand `probed`.
  SmallVector<const Term *> getYields(linalg::GenericOp op,
                                      ArrayRef<const Term *> loops,
                                      OpOperand *probed = nullptr);
  /// Whether a softmax gives `score` no weight.
  bool isHidden(const Term *score) const;
  /// The masks of which `score` reads the test, the smallest tests first.
  SmallVector<Mask> guessMasks(const Term *score, unsigned parts);

  const Term *batch, *position, *unknown, *probe;

private:
  const Term *intern(Term term);
  const Term *getConstant(TypedAttr value);
  const Term *getLow(Type type, double value, unsigned parts);
  const Term *getScalar(OpFoldResult scalar);
  const Term *getSubscript(AffineExpr expr, ArrayRef<const Term *> loops);
  const Term *follow(Value tensor, ArrayRef<const Term *> subscripts);
  const Term *apply(Operation *op, ArrayRef<const Term *> operands);
  const Term *simplifyInteger(Operation *op, ArrayRef<const Term *> operands);
  const Term *simplifyFloat(Operation *op, ArrayRef<const Term *> operands);

  using Key = SmallVector<const void *>;
  std::map<Key, Term> terms;
  std::map<Key, const Term *> elements;
  Builder builder;
  bool allowsFinite;
  Mask assumed;
  unsigned depth = 0;
};

/// The parts of `term` and then itself, each once.
SmallVector<const Term *> getPostOrder(const Term *term);

} // namespace braid::padding

#endif // BRAID_LIB_TRANSFORMS_PADDING_ELEMENTS_H
