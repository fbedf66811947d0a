//===- LoopRoles.h - What each loop is to a product -------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_LOOPROLES_H
#define BRAID_LIB_MODEL_CORE_LOOPROLES_H

#include "braid/Model/Chain.h"

#include "llvm/ADT/STLExtras.h"

#include <array>

namespace braid::model {

/// Loops with the same role index the same operands, so that exchanging them
/// changes no reuse: a class of loop orders is an order of the roles.
enum class Role {
  /// Indexes the result and both operands.
  Batch,
  /// Indexes the result and only the first, or only the second operand.
  Lhs,
  Rhs,
  Reduction,
};
constexpr unsigned kRoles = 4;

class LoopRoles {
public:
  LoopRoles(const Chain &chain, const Stage &product) {
    llvm::SmallBitVector lhs = chain.loopsOf(product.inputs[0].indices);
    llvm::SmallBitVector rhs = chain.loopsOf(product.inputs[1].indices);
    for (LoopId loop : product.loops) {
      Role role = lhs[loop] == rhs[loop] ? Role::Batch
                  : lhs[loop]            ? Role::Lhs
                                         : Role::Rhs;
      loops[unsigned(role)].push_back(loop);
    }
    loops[unsigned(Role::Reduction)].assign(product.reductions.begin(),
                                            product.reductions.end());
  }

  llvm::ArrayRef<LoopId> operator[](Role role) const {
    return loops[unsigned(role)];
  }

  std::optional<Role> of(LoopId loop) const {
    for (unsigned role = 0; role < kRoles; ++role)
      if (llvm::is_contained(loops[role], loop))
        return Role(role);
    return std::nullopt;
  }

private:
  std::array<llvm::SmallVector<LoopId, 3>, kRoles> loops;
};

/// Whether `loop` is a sum over the taps of a filter.
inline bool isFilterLoop(const Stage &stage, LoopId loop) {
  if (!llvm::is_contained(stage.reductions, loop))
    return false;
  for (const Access &access : stage.inputs)
    for (const Index &index : access.indices)
      if (index.terms.size() > 1 && index.stepOf(loop))
        return true;
  return false;
}

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_LOOPROLES_H
