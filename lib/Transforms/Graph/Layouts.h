//===- Layouts.h - Choosing the layouts of tensors --------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_GRAPH_LAYOUTS_H
#define BRAID_LIB_TRANSFORMS_GRAPH_LAYOUTS_H

#include "braid/Transforms/Import/Editing.h"

namespace braid::generics {

/// Whether the first result of `op` can be written in another layout.
bool canPermuteResult(linalg::GenericOp op);

/// Makes dimension `i` of that result what `permutation` has there. Its readers
/// are left to the caller.
void permuteResult(RewriterBase &rewriter, linalg::GenericOp op,
                   AffineMap permutation);

/// Gives the tensors between convolutions their channels last.
void putChannelsLast(RewriterBase &rewriter, Operation *root);

} // namespace braid::generics

#endif // BRAID_LIB_TRANSFORMS_GRAPH_LAYOUTS_H
