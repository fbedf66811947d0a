//===- Legality.h - Which loops a schedule may name, and where --*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_LIB_MODEL_CORE_LEGALITY_H
#define BRAID_LIB_MODEL_CORE_LEGALITY_H

#include "braid/Model/Nest.h"

namespace braid::model {

/// The stages that are computed in the tile of `stage`, in order: a product and
/// the pointwise stages that follow it in place, or else `stage` alone.
llvm::SmallVector<StageId> inPlaceGroup(const Chain &chain, StageId stage);

/// What the tiles of `tensor` hold. Beside products and softmaxes, a narrow
/// float is held in the type that they compute in.
Element tileElement(const Chain &chain, TensorId tensor);

/// Checks the rules that do not depend on where steps end up.
std::optional<Illegal> checkLoops(const Chain &chain, const Schedule &schedule);

/// The loop's name in quotes.
std::string quote(const Chain &chain, LoopId loop);

} // namespace braid::model

#endif // BRAID_LIB_MODEL_CORE_LEGALITY_H
