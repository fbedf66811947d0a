//===- TransformOps.h - Scripting Braid -------------------------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef BRAID_TRANSFORMOPS_TRANSFORMOPS_H
#define BRAID_TRANSFORMOPS_TRANSFORMOPS_H

#include "braid/Dialect/Braid.h"
#include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.h"

#define GET_OP_CLASSES
#include "braid/TransformOps/TransformOps.h.inc"

#endif // BRAID_TRANSFORMOPS_TRANSFORMOPS_H
