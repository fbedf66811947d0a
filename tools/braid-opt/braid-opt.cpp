//===- braid-opt.cpp - mlir-opt with Braid's dialect and passes -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Pipelines/Pipelines.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllPasses();
  braid::registerBraid(registry);
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Braid's optimiser\n", registry));
}
