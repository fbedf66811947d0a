//===- Passes.h - Micro kernel passes ---------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_UKERNELS_PASSES_H
#define BRAID_UKERNELS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace braid {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "braid/Ukernels/Passes.h.inc"

/// Implements `braid::Provider` for Braid's own provider attributes.
void registerProviders(mlir::DialectRegistry &registry);

/// Expands the math ops on f32 vectors that would otherwise become one libm
/// call for each lane, keeping NaN and infinity.
void populateVectorMathPatterns(mlir::RewritePatternSet &patterns);

/// Rounds to bf16 by x86's instruction in the functions that use its dot
/// products. Both take subnormal numbers for zero.
void useBf16Conversions(mlir::Operation *root);

} // namespace braid

#endif // BRAID_UKERNELS_PASSES_H
