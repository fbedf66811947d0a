//===- Steps.h - The steps that give ops one spelling -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_IMPORT_STEPS_H
#define BRAID_LIB_TRANSFORMS_IMPORT_STEPS_H

#include "braid/Transforms/Import/Editing.h"

#include <string>

namespace braid::generics {

//===----------------------------------------------------------------------===//
// Contractions.cpp
//===----------------------------------------------------------------------===//

/// Makes a contraction start from zero and accumulate in f32 or f64. Returns
/// the pointwise op that then adds the old start and narrows, if one is needed.
linalg::GenericOp canonicalizeContraction(RewriterBase &rewriter,
                                          linalg::GenericOp op);

//===----------------------------------------------------------------------===//
// Generalize.cpp
//===----------------------------------------------------------------------===//

/// Inlines the calls under `module` that may hide part of a chain.
void inlineHelpers(Operation *module);

/// Replaces each `linalg.softmax` on tensors by `braid.softmax`.
void convertSoftmaxOps(RewriterBase &rewriter, Operation *root);

/// Turns named linalg ops, and arithmetic on whole tensors, into generics.
void generalize(RewriterBase &rewriter, Operation *root);

/// Removes the dimensions of size 1 from generics and softmaxes.
void dropUnitDims(RewriterBase &rewriter, Operation *root);

//===----------------------------------------------------------------------===//
// Sizes.cpp, Views.cpp, SplitLoops.cpp
//===----------------------------------------------------------------------===//

/// Gives dynamic sizes that are provably equal one value, and with that turns
/// `tensor.reshape` into views and gathers by loop indices into inputs.
void resolveSizes(RewriterBase &rewriter, Operation *root);

/// Rewrites a slice that takes one of several equal parts as a copy with a
/// constant subscript, which then folds into the maps of its readers. So
/// does a concatenation that only rearranges the halves of a tensor.
void convertSlices(RewriterBase &rewriter, Operation *root);

/// Spells a concatenation of the parts of packed codes, such as the halves of
/// each byte, as a choice by a new loop.
void selectCodeParts(RewriterBase &rewriter, Operation *root);

/// Patterns that compose reshapes and move them above padding.
void populateViewPatterns(RewritePatternSet &patterns);

/// Patterns that remove a reshape between two ops by splitting the loops of the
/// one that sees fewer dimensions.
void populateSplitLoopPatterns(RewritePatternSet &patterns);

//===----------------------------------------------------------------------===//
// Atoms.cpp, Softmax.cpp, Fuse.cpp
//===----------------------------------------------------------------------===//

/// Makes `op` read through transposes and broadcasts, and use the scalar of a
/// splat in place of the tensor.
void foldCopies(RewriterBase &rewriter, linalg::GenericOp op);

/// Splits pointwise work into atoms: generics of one scalar op each, over only
/// the loops that the op depends on. However a frontend grouped the scalar ops,
/// the atoms are the same. Contractions are canonicalised on the way.
void splitIntoAtoms(RewriterBase &rewriter, Operation *root);

/// Replaces the atoms and reductions of each softmax by `braid.softmax`.
void recognizeSoftmax(RewriterBase &rewriter, Operation *root);

/// Fuses pointwise ops into their readers where that repeats no costly work.
void fusePointwise(RewriterBase &rewriter, Operation *root);

} // namespace braid::generics

#endif // BRAID_LIB_TRANSFORMS_IMPORT_STEPS_H
