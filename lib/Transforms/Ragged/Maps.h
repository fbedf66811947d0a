//===- Maps.h - The two lowerings of a ragged map ---------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_RAGGED_MAPS_H
#define BRAID_LIB_TRANSFORMS_RAGGED_MAPS_H

#include "Segments.h"

namespace braid::ragged {

/// Whether `value` is defined outside the body of `map`.
inline bool isOutside(RaggedMapOp map, Value value) {
  return !map.getRegion().isAncestor(value.getParentRegion());
}

/// Moves what is the same for all segments out of `map`.
void hoistInvariants(RaggedMapOp map);

/// Replaces `op` by checks, and by gathers in the maps that take it.
void gatherPages(FromPagesOp op);

/// Runs the body of `map` on each segment in turn, and packs what it yields.
SmallVector<Segments> loopOverSlices(RaggedMapOp map,
                                     ArrayRef<Segments> inputs);

/// The op that keeps `map` from being flattened, or null.
Operation *findObstacle(RaggedMapOp map);

/// Makes each work op of `map` one over all segments. Consumes the body.
SmallVector<Segments> flatten(RaggedMapOp map, ArrayRef<Segments> inputs,
                              Layouts &layouts);

/// Whether the views that a work op takes of `buffer` can start elsewhere.
bool canRebase(Value buffer);

/// Replaces `buffer`, which is dense, by the part of `storage` that starts at
/// `start` and has `sizes`.
void rebase(TableBuilder &b, Value buffer, Value storage, Value start,
            ValueRange sizes);

/// The sizes of the result of a reshape or cast whose source has `sizes`.
/// `value` gives what stands for an operand.
SmallVector<Value> getReshapedSizes(TableBuilder &b, Operation *reshape,
                                    ValueRange sizes,
                                    function_ref<Value(OpFoldResult)> value);

} // namespace braid::ragged

#endif // BRAID_LIB_TRANSFORMS_RAGGED_MAPS_H
