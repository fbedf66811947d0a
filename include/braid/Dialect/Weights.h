//===- Weights.h - Constants whose values come later ------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_DIALECT_WEIGHTS_H
#define BRAID_DIALECT_WEIGHTS_H

#include "llvm/ADT/StringRef.h"

namespace braid {

/// The attribute in which a module lists the resources that get their elements
/// only when it is loaded. No pass may read those.
constexpr llvm::StringLiteral kWeightsName = "braid.weights";

} // namespace braid

#endif // BRAID_DIALECT_WEIGHTS_H
