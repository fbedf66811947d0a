//===- VectorKernel.h - The vector provider, to the planner -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_UKERNELS_VECTORKERNEL_H
#define BRAID_UKERNELS_VECTORKERNEL_H

#include "braid/Model/ProductKernel.h"

namespace braid {

/// The kernel of `#braid.vector`. A provider that differs from it in a few
/// answers can derive from it.
class VectorKernel : public model::ProductKernel {
public:
  /// A side of `limit` that is not 0 replaces that of the schedule.
  explicit VectorKernel(model::RegisterTile limit = {0, 0}) : limit(limit) {}

  model::OperandLayout layoutOf(const model::ProductForm &form,
                                unsigned operand,
                                const model::Machine &machine) const override;
  model::BlockPrice price(const model::ProductBlock &block,
                          const model::Machine &machine) const override;
  bool takesEpilogue(const model::ProductForm &form,
                     const model::Stage &stage) const override;
  bool takesDecoding(const model::ProductForm &form, int64_t uses,
                     const model::Machine &machine) const override;
  bool takesScale() const override { return true; }
  int64_t chooseSlab(int64_t columns, int64_t lanes,
                     const model::Machine &machine) const override;
  bool fetchesNextColumns(const model::ProductBlock &block, int64_t pitch,
                          double bytes,
                          const model::Machine &machine) const override;
  bool fetchesNextRows(int64_t pitch, double bytes,
                       const model::Machine &machine) const override;
  int64_t widestLimit(const model::Machine &machine) const override;

private:
  model::RegisterTile limit;
};

} // namespace braid

#endif // BRAID_UKERNELS_VECTORKERNEL_H
