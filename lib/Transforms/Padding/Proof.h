//===- Proof.h - Which ops need no padded position --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_PADDING_PROOF_H
#define BRAID_LIB_TRANSFORMS_PADDING_PROOF_H

#include "Axes.h"
#include "Elements.h"
#include "braid/Analysis/Sizes.h"
#include "braid/Dialect/Braid.h"

namespace braid::padding {

/// What may be skipped in one block, under one mask.
struct Proof {
  Mask mask;
  Size sequences, length;
  /// The ops that are needed only at kept positions.
  DenseSet<Operation *> packed;
  /// The uses that want a padded tensor and can do without its true padding,
  /// each with what to pad with. Null if it reads only `extras`.
  DenseMap<OpOperand *, TypedAttr> fills;
  /// The positions that are computed even where they are padding.
  SmallVector<OpFoldResult> extras;
  /// The last op that the mask, the sizes or `extras` need, if any.
  Operation *ready = nullptr;
  /// Whether enough is packed.
  bool isUseful = false;
  /// The op whose need for padding keeps a masked softmax padded, if any.
  Operation *obstacle = nullptr;
};

/// `mask` hides keys of `seed`, and `elements` assumes it. `unwanted` has the
/// results of the block whose padding may become zeros.
Proof prove(SoftmaxOp seed, Mask mask, AxisMap &axes, Elements &elements,
            const llvm::SmallBitVector &unwanted);

/// Replaces the packed ops by ones on the computed positions alone.
void pack(Block &block, const Proof &proof, AxisMap &axes);

} // namespace braid::padding

#endif // BRAID_LIB_TRANSFORMS_PADDING_PROOF_H
