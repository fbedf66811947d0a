//===- Passes.h - Forming passes --------------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMS_FORMING_PASSES_H
#define BRAID_TRANSFORMS_FORMING_PASSES_H

#include "braid/Dialect/Braid.h"

#include "mlir/Pass/Pass.h"

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Transforms/Forming/Passes.h.inc"

/// The passes that change which products there are. They need a target.
struct GraphOptions {
  bool rewritesWeights = false;
  bool winograd = false;
  bool unpads = false;
};

/// Adds the passes that put contractions, and their neighbours, in chains.
void buildFormProductChainsPipeline(mlir::OpPassManager &pm,
                                    GraphOptions options = {});

/// Adds the passes that put all other ops that compute in chains.
void buildFormOtherChainsPipeline(mlir::OpPassManager &pm);

/// Merges the loops of `chain` that index every tensor side by side, such as
/// the height and width of a 1x1 convolution, so that a micro kernel sees one
/// long loop. The op stays, with its operands and results reshaped outside it.
/// Returns whether it changed; a chain with a schedule or loop names does not.
bool mergeLoops(mlir::RewriterBase &rewriter, ChainOp chain);

} // namespace braid

#endif // BRAID_TRANSFORMS_FORMING_PASSES_H
