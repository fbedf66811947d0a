//===- Plugin.cpp - Braid inside a stock mlir-opt -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "braid/Pipelines/Pipelines.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"
#include "llvm/Config/llvm-config.h"

extern "C" mlir::DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "Braid", LLVM_VERSION_STRING,
      [](mlir::DialectRegistry *registry) { braid::registerBraid(*registry); }};
}

extern "C" mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Braid", LLVM_VERSION_STRING, [] {
            mlir::DialectRegistry unused;
            braid::registerBraid(unused);
          }};
}
