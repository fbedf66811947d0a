//===- Activations.h - Activations without a division -----------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_CONVERSION_TONVVM_ACTIVATIONS_H
#define BRAID_LIB_CONVERSION_TONVVM_ACTIVATIONS_H

#include "braid/Gpu/DeviceBuilder.h"

namespace braid {

/// Computes `op`, a `math.erf` or `math.tanh` of f32, to a few units in the
/// last place: of its result, or of one if it is only added to one.
mlir::Value buildSigmoidal(device::DeviceBuilder &b, mlir::Operation *op);

/// An exact division takes some twenty instructions and a branch. This turns
/// into a multiplication each one whose last place is lost anyway: to the
/// approximate function that it feeds or follows, or to a 16-bit result.
void relaxDivisions(mlir::Operation *root);

} // namespace braid

#endif // BRAID_LIB_CONVERSION_TONVVM_ACTIVATIONS_H
