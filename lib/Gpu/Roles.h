//===- Roles.h - A chain as one or two matrix products ----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_GPU_ROLES_H
#define BRAID_LIB_GPU_ROLES_H

#include "braid/Analysis/ChainAnalysis.h"
#include "braid/Gpu/Arrays.h"

namespace braid::device {

/// Loops that run as one; the last is the fastest.
using LoopGroup = llvm::SmallVector<model::LoopId, 4>;

/// What each part of a chain is in `A[m, k] B[k, n]`, or in
/// `f(A[m, k] B[k, l]) D[l, n]`. A convolution's pixels make up m and its
/// window is part of k, so it needs no form of its own.
struct Roles {
  bool isChain() const { return first != last; }
  const model::Chain &getChain() const { return analyzed->chain; }
  Value getTensor(model::GpuOperand operand) const {
    return analyzed->tensors[operands[operand]->tensor];
  }
  llvm::ArrayRef<model::GpuOperand> getOperands() const;
  /// The loops of an operand that are not summed over, and those that are.
  const LoopGroup &getParallel(model::GpuOperand operand) const;
  const LoopGroup &getSummed(model::GpuOperand operand) const {
    return operand == model::kD ? l : k;
  }

  const AnalyzedChain *analyzed = nullptr;
  model::StageId first = 0, last = 0;
  std::optional<model::StageId> softmax;
  /// What the pointwise stages make of the first product: the softmax's input,
  /// or else the second product's.
  model::TensorId middle = 0;
  std::array<const model::Access *, model::kNumGpuOperands> operands = {};
  LoopGroup batch, m, n, k, l;
  /// The type in which factors are multiplied.
  Type factor;
};

/// Fails, with the reason, if no kernel has the form of the chain.
llvm::Expected<Roles> findRoles(const AnalyzedChain &analyzed);

/// The roles with one loop in each, as the copy engine needs them. Fails, with
/// the reason, if that cannot read some operand.
llvm::Expected<Roles> findWgmmaRoles(Roles roles);

/// How an operand lies in memory.
struct Layout {
  Layout(const Roles &roles, model::GpuOperand operand, const Array &array);

  /// How far each loop moves it, and where it is when all are zero.
  llvm::SmallVector<Int> strides;
  Int start;
  bool transposed = false;
  /// The loop that copies run along, if it is contiguous.
  std::optional<model::LoopId> along;
  /// The elements that one copy can certainly take, and if the sizes allow.
  int64_t width = 1, bestWidth = 1;
};

/// The problem for the model, with `sized` in place of dynamic sizes.
model::GpuProblem describeProblem(const Roles &roles,
                                  const model::Chain &sized);

} // namespace braid::device

#endif // BRAID_LIB_GPU_ROLES_H
