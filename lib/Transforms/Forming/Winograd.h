//===- Winograd.h - 3x3 convolutions with fewer products --------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_TRANSFORMS_FORMING_WINOGRAD_H
#define BRAID_LIB_TRANSFORMS_FORMING_WINOGRAD_H

#include "braid/Analysis/Stages.h"

namespace braid {

/// A 3x3 convolution of f32 with a stride of 1, no groups and static images.
struct Convolution {
  mlir::linalg::GenericOp op;
  mlir::OpOperand *image, *filter;
  /// The loops over the result's rows and columns, and over the filter's.
  std::array<unsigned, 2> pixels = {}, taps = {};
  /// The loops over the channels that it reads and writes.
  unsigned channel = 0, feature = 0;
  /// Its one reader, if that is pointwise and has its channels last too.
  mlir::linalg::GenericOp epilogue = nullptr;

  mlir::linalg::GenericOp getLast() const { return epilogue ? epilogue : op; }
};

std::optional<Convolution> matchConvolution(mlir::linalg::GenericOp op);

/// The ops of Winograd's algorithm F(2x2, 3x3).
struct WinogradForm {
  /// The input transform, the product, and the output transform.
  Stages stages;
  /// The transposes into and out of the channels-last layout, where needed.
  Stages copies;
  mlir::Value result;
};

/// Builds what `convolution.getLast()` computes just before that op.
WinogradForm buildWinograd(const Convolution &convolution);

} // namespace braid

#endif // BRAID_LIB_TRANSFORMS_FORMING_WINOGRAD_H
